#!/usr/bin/env bash
# Error detection in FCE or a corpus like it, over five seeds as in the paper. Run it again to resume.
#
#   [OUT=directory] bash recipes/ged.sh MODEL DATA_DIR [synclm finetune flags]
set -euo pipefail
source "$(dirname "$0")/evaluation.bash"
initialize_recipe 2 "$@"
run_step "ged-$(basename "$2")" finetune ged "$1" "$2" --seed 1 2 3 4 5 "${@:3}"
print_report --center mean
