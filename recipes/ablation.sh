#!/usr/bin/env bash
# Trains every objective at one budget, evaluates each, and ends in a report. Run it again to resume.
#
#   bash recipes/ablation.sh MODEL CORPUS TOKENS DATA_DIR [synclm pretrain flags]
#
# CORPUS is an IN of `synclm parse`. Each arm trains on TOKENS tokens, repeating a smaller corpus.
# DATA_DIR holds any of blimp/, glue/CoLA/, realec/, wnut17/, wikitext/ with a *test* file, and ewt/
# with *train.conllu and *dev.conllu. These variables change the run:
#   OUT          the directory for one MODEL, CORPUS and TOKENS (ablation); scores go to OUT/results
#   ARMS         mlm phrase tree paper seprem arc detection random; the last is detection with random edits
#   SEEDS        1 2 3: for SEEDED_ARMS and the pretrained baseline's fine-tuning. Other arms run the first.
#   SEEDED_ARMS  mlm detection random
#   DICTIONARY   Hunspell's, the baseline of a detector on the second half of realec/ (en_GB)
#   JOBS         models at a time, which share the cores (1)
#   PARSE_FLAGS, PROBE_FLAGS, PREFIX_FLAGS, SENTENCE_FLAGS, COLA_FLAGS, TAGGING_FLAGS, TEXT_FLAGS
#                go to those steps; docs/results.md has values for a CPU.
set -euo pipefail
source "$(dirname "$0")/evaluation.bash"
OUT=${OUT:-ablation}
initialize_recipe 4 "$@"
initial_model=$1 corpus=$2 tokens=$3 data=$4 output_root=$OUT jobs=${JOBS:-1}
shift 4
training_flags=("$@")
read -ra arms <<<"${ARMS:-mlm phrase tree paper seprem arc detection random}"
read -ra seeds <<<"${SEEDS:-1 2 3}"
((jobs == 1)) || export OMP_NUM_THREADS=$((($(nproc) + jobs - 1) / jobs))

datasets=(ewt blimp glue/CoLA realec wnut17 wikitext) missing_datasets=()
for dataset in "${datasets[@]}"; do [[ -d $data/$dataset ]] || missing_datasets+=("$dataset"); done
if ((${#missing_datasets[@]} == ${#datasets[@]})); then
  echo "error: $data holds none of ${datasets[*]}." >&2
  exit 1
fi
((${#missing_datasets[@]} == 0)) || echo "Skipped, as $data lacks them: ${missing_datasets[*]}" >&2

# run_evaluation DATASET NAME FLAGS COMMAND...: one evaluation of the row, if DATA_DIR has its data.
run_evaluation() {
  local dataset=$1 name=$2 flags
  read -ra flags <<<"$3"
  shift 3
  [[ ! -d $data/$dataset ]] || run_step "$name" "$@" --name "$row" "${flags[@]}"
}

# evaluate_model ROW MODEL SEED...
evaluate_model() {
  local row=$1 model=$2 detector=$2 small_data_flags=(--train-size 500)
  shift 2
  # A detector scores sentences itself, and fine-tuning for the grammar tasks starts from its head.
  [[ $row == untouched || ! -d ${model%/*}/detector ]] || detector=${model%/*}/detector
  run_evaluation wikitext text "${TEXT_FLAGS:-}" perplexity "$model" "$data"/wikitext/*test* --layout words
  run_evaluation ewt probe "${PROBE_FLAGS:-}" probe "$model" \
    --train "$data"/ewt/*train.conllu --test "$data"/ewt/*dev.conllu
  # The objectives' settings were chosen on the first 200 pairs.
  run_evaluation blimp prefix "${PREFIX_FLAGS:-}" blimp "$model" "$data/blimp" --skip 200 --methods prefix
  run_evaluation blimp sentence "${SENTENCE_FLAGS:-}" blimp "$detector" "$data/blimp" --skip 200 --methods sentence
  run_evaluation glue/CoLA cola "${COLA_FLAGS:-}" finetune cola "$detector" "$data/glue/CoLA/train.tsv" \
    --test "$data/glue/CoLA/dev.tsv" --seed "$@"
  run_evaluation realec ged "${TAGGING_FLAGS:-}" finetune ged "$detector" "$data/realec" "${small_data_flags[@]}" --seed "$@"
  run_evaluation wnut17 ner "${TAGGING_FLAGS:-}" finetune ner "$model" "$data/wnut17" "${small_data_flags[@]}" --seed "$@"
  exit_on_failed_steps
}

# run_arm OBJECTIVE SEED
run_arm() {
  trap 'exit 130' TERM  # which bash runs once the current command has saved its work
  if [[ $1 == untouched ]]; then
    OUT=$output_root/results/untouched evaluate_model untouched "$initial_model" "${seeds[@]}"
    return
  fi
  local run_directory=$output_root/runs/$1-$2 objective_flags=(--objective "$1")
  [[ $1 != random ]] || objective_flags=(--objective detection --edits random)
  synclm pretrain --data "$output_root/data" --init-from "$initial_model" --out "$run_directory" "${objective_flags[@]}" \
    --train-tokens "$tokens" --seed "$2" "${training_flags[@]}" >&2 &&
    OUT=$output_root/results/$1-$2 evaluate_model "$1" "$run_directory/model" "$2"
}

# `synclm pretrain` would take a larger budget as more training for a finished model.
if [[ -d $output_root/runs && $(<"$output_root/tokens") != "$tokens" ]]; then
  echo "error: $output_root holds runs of $(<"$output_root/tokens") tokens. Set OUT to another directory." >&2
  exit 1
fi
mkdir -p "$output_root"
echo "$tokens" >"$output_root/tokens"

read -ra flags <<<"${PARSE_FLAGS:-}"
synclm parse --train "$corpus" --hold-out --tokenizer "$initial_model" --out "$output_root/streams" "${flags[@]}" >&2
synclm binarize "$output_root/streams" --destdir "$output_root/data" >&2

queue=("untouched 0") rows=("$output_root/results/untouched")
for name in "${arms[@]}"; do
  arm_seeds=("${seeds[0]}")
  [[ " ${SEEDED_ARMS:-mlm detection random default} " != *" $name "* ]] || arm_seeds=("${seeds[@]}")
  for seed in "${arm_seeds[@]}"; do
    queue+=("$name $seed") rows+=("$output_root/results/$name-$seed")
  done
done

set -m  # each job is a process group, which a signal to this script then reaches entirely
trap 'for group in $(jobs -p); do kill -- "-$group"; done; wait; exit 130' INT TERM
running_count=0 has_failure=0
for job in "${queue[@]}"; do
  if ((running_count == jobs)); then wait -n || has_failure=1; else running_count=$((running_count + 1)); fi
  run_arm "${job% *}" "${job#* }" </dev/null &
done
for ((; running_count; running_count--)); do wait -n || has_failure=1; done
if ((has_failure)); then
  echo "error: some arms did not finish, for the reasons above. Run this again to resume." >&2
  exit 1
fi

for baseline in untouched mlm; do
  [[ " untouched ${arms[*]} " == *" $baseline "* ]] || continue
  log_command report "${rows[@]}" --center mean --baseline "$baseline"
  synclm report "${rows[@]}" --center mean --baseline "$baseline"
done

detectors=()
for job in "${queue[@]}"; do
  detector=$output_root/runs/${job/ /-}/detector
  [[ ! -d $detector ]] || detectors+=("${job% *}=$detector")
done
((${#detectors[@]})) || exit 0
compare_detectors=(python "$(dirname "$0")/compare_detectors.py")
if [[ -d $data/glue/CoLA ]]; then
  "${compare_detectors[@]}" cola "$data/glue/CoLA/dev.tsv" "$initial_model" "${detectors[@]}"
fi
if [[ -d $data/realec ]] && command -v hunspell >/dev/null; then
  # The settings were chosen on the first half.
  "${compare_detectors[@]}" ged "$data"/realec/*dev.tsv "${DICTIONARY:-en_GB}" "${detectors[@]}" --skip-fraction 0.5
elif [[ -d $data/realec ]]; then
  echo "The detectors were not compared with Hunspell, which is not installed." >&2
fi
