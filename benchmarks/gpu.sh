#!/usr/bin/env bash
# The GPU tests and benchmarks, with no network and no pretrained weights.
#
#   bash benchmarks/gpu.sh [OUT [PART...]]
#
# The parts run in this order, the most informative first. Each is stopped after PART_TIMEOUT
# seconds (570), and writes OUT/gpu-PART.txt. With no PART, all run.
#   tests       the tests that need a GPU
#   base        RoBERTa-base at 512 tokens: synclm, stock fairseq and transformers
#   objectives  the overhead of each objective
#   finetuning  the fine-tuning tests, which use a GPU where there is one
#   short, uneven, large   the other pre-training workloads
#
# For an offline machine that has torch and transformers, first run `bash benchmarks/gpu.sh --fetch`
# with a network. It fills .wheels/ for Python 3.12 (or PYTHON_VERSION). This script then installs
# those wheels into the environment that it runs in, and runs the source from this checkout.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

if [[ ${1:-} == --fetch ]]; then
  python -m pip wheel --quiet --no-deps --wheel-dir .wheels antlr4-python3-runtime==4.9.3 &&
    python -m pip download --quiet --no-deps --dest .wheels --only-binary :all: \
      --python-version "${PYTHON_VERSION:-3.12}" --requirement benchmarks/offline-requirements.txt
  exit
fi
if ! python -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then
  echo "error: torch finds no GPU." >&2
  exit 1
fi
if [[ -d .wheels ]]; then
  python -m pip install --quiet --no-index --no-deps .wheels/*.whl || exit
fi

output_directory=${1:-.}
parts=("${@:2}")
((${#parts[@]})) || parts=(tests base objectives finetuning short uneven large)
mkdir -p "$output_directory"
export HF_HUB_OFFLINE=1 PYTHONPATH=$PWD PYTHONUNBUFFERED=1

status=0
for part in "${parts[@]}"; do
  case $part in
    tests) arguments=(-m pytest --quiet --tb short --numprocesses 4 -m gpu) ;;
    finetuning) arguments=(-m pytest --quiet --tb short --numprocesses 4 tests/end_to_end/test_finetun*.py) ;;
    objectives) arguments=(benchmarks/objectives.py) ;;
    base | short | uneven | large)
      arguments=(benchmarks/pretrain.py --scenarios "$part" --json "$output_directory/gpu-$part.json") ;;
    *) echo "error: $part is not a part. The header of $0 lists them." >&2; exit 2 ;;
  esac
  timeout "${PART_TIMEOUT:-570}" python "${arguments[@]}" 2>&1 |
    tee "$output_directory/gpu-$part.txt" || status=$?
done
exit "$status"
