#!/usr/bin/env bash
# Fine-tunes a model on GLUE, and ends in a report. Run it again to resume.
#
#   [OUT=directory] bash recipes/glue.sh MODEL GLUE_DIR [TASK...] [synclm finetune flags]
#
# With no TASK it runs all eight. --sweep gives the paper's 6 settings and 5 seeds.
# OUT is results/MODEL. The files for GLUE's leaderboard go to OUT/submission.
set -euo pipefail
source "$(dirname "$0")/evaluation.bash"
initialize_recipe 2 "$@"
model=$1 data=$2
shift 2

tasks=()
while [[ $# -gt 0 && $1 != -* ]]; do
  tasks+=("$(tr -d _- <<<"$1" | tr '[:upper:]' '[:lower:]')")
  shift
done
[[ ${#tasks[@]} -gt 0 ]] || tasks=("${GLUE_TASKS[@]}")

for task in "${tasks[@]}"; do
  run_step "$task" finetune "$task" "$model" "$data" --schedule plain "$@"
  for file in "$OUT/$task"/predictions/*.tsv; do
    [[ ! -e $file ]] || { mkdir -p "$OUT/submission" && cp "$file" "$OUT/submission/"; }
  done
done
print_report
