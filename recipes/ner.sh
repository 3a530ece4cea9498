#!/usr/bin/env bash
# Named entities in CoNLL-2003 or a corpus like it, over five seeds as in the paper. Run it again to resume.
#
#   [OUT=directory] bash recipes/ner.sh MODEL DATA_DIR [synclm finetune flags]
set -euo pipefail
source "$(dirname "$0")/evaluation.bash"
initialize_recipe 2 "$@"
run_step "ner-$(basename "$2")" finetune ner "$1" "$2" --seed 1 2 3 4 5 "${@:3}"
print_report --center mean
