#!/usr/bin/env bash
# Entity typing in OpenEntity, over five seeds as in the paper. Run it again to resume.
#
#   [OUT=directory] bash recipes/typing.sh MODEL DATA_DIR [synclm finetune flags]
set -euo pipefail
source "$(dirname "$0")/evaluation.bash"
initialize_recipe 2 "$@"
run_step "typing-$(basename "$2")" finetune typing "$1" "$2" --seed 1 2 3 4 5 "${@:3}"
print_report --center mean
