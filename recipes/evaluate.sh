#!/usr/bin/env bash
# Runs every data set that it finds in a directory, and ends in a report. Run it again to resume.
#
#   [OUT=directory] [BASELINE=MODEL] bash recipes/evaluate.sh MODEL DATA_DIR [synclm finetune flags]
#
# BASELINE is evaluated in the same way, and MODEL is tested against it. So is the control, if MODEL
# comes from `synclm pretrain --control`. BLIMP_FLAGS and PROBE_FLAGS go to those two commands.
#
# It looks for these directories in DATA_DIR and in DATA_DIR/glue*/, in any letter case:
#   blimp*                                           minimal pairs
#   CoLA MRPC RTE STS-B SST-2 QNLI QQP MNLI          GLUE, each with a train.tsv
#   *conll* wnut* wikigold* ner*                     named entities
#   fce* realec* ged*                                grammatical error detection
#   open*entity* typing*                             entity typing
#   any other name, with one *train*.conllu file     the structural probe
set -euo pipefail
source "$(dirname "$0")/evaluation.bash"
requested_out=${OUT:-}
initialize_recipe 2 "$@"
model=$1 data=$2
shift 2
shopt -s nocasematch nocaseglob nullglob
read -ra blimp_flags <<<"${BLIMP_FLAGS:-}"
read -ra probe_flags <<<"${PROBE_FLAGS:-}"

evaluate_model() {
  local model=$1 directory name task has_dataset=0
  shift
  for directory in "$data"/*/ "$data"/glue*/*/; do
    directory=${directory%/} name=$(basename "$directory") task=
    local train_files=("$directory"/train.tsv*) treebank=("$directory"/*train*.conllu*)
    case $name in
      blimp*) run_step "$name" blimp "$model" "$directory" "${blimp_flags[@]}" && has_dataset=1 ;;
      *conll* | wnut* | wikigold* | ner*) task=ner ;;
      fce* | realec* | ged*) task=ged ;;
      open*entity* | typing*) task=typing ;;
      cola | mrpc | rte | sts-b | sst-2 | qnli | qqp | mnli)
        if ((${#train_files[@]})); then
          task=$(tr -d - <<<"$name" | tr '[:upper:]' '[:lower:]')
          run_step "$task" finetune "$task" "$model" "$directory" "$@" && has_dataset=1 task=
        else
          echo "Skipped $directory: it has no train.tsv." >&2
        fi
        ;;
      *)
        if ((${#treebank[@]} == 1)); then
          local held_out=("$directory"/*dev*.conllu* "$directory"/*test*.conllu*) splits=()
          ((${#held_out[@]} < 2)) || splits+=(--valid "${held_out[0]}")
          ((${#held_out[@]} < 1)) || splits+=(--test "${held_out[-1]}")
          run_step "probe-$name" probe "$model" --train "${treebank[0]}" "${splits[@]}" \
            "${probe_flags[@]}" && has_dataset=1
        elif [[ $name != glue* ]]; then
          echo "Skipped $directory: run this script without arguments for the names that it looks for." >&2
        fi
        ;;
    esac
    [[ -z $task ]] || { run_step "$task-$name" finetune "$task" "$model" "$directory" "$@" && has_dataset=1; }
  done
  if ((!has_dataset)); then
    echo "error: $data holds no data set." >&2
    sed -n '/^# It looks for/,/^[^#]/s/^# //p' "$0" >&2
    exit 1
  fi
}

baseline_out=()
if [[ -n ${BASELINE:-} ]]; then
  model_out=$OUT OUT=${requested_out:+$requested_out/baseline}
  initialize_recipe 1 "$BASELINE" "$@"
  evaluate_model "$BASELINE" "$@"
  baseline_out=("$OUT") OUT=$model_out
fi
evaluate_model "$model" "$@"

control=${model%/} control=${control%/model}/control/model
if [[ -d $control ]]; then
  OUT=$OUT/control evaluate_model "$control" "$@"
  if [[ -z ${BASELINE:-} ]]; then
    baseline_out=("$OUT/control")
  else
    synclm report "$OUT/control" "$OUT"
    echo
  fi
fi
print_report "${baseline_out[@]}"
