# What the evaluation recipes share. It is sourced, not run.

GLUE_TASKS=(cola mrpc rte stsb sst2 qnli qqp mnli)
failed_steps=()

# initialize_recipe COUNT "$@": prints the recipe's header comment unless it has COUNT arguments, and sets OUT.
initialize_recipe() {
  if (($# <= $1)); then
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0" >&2
    exit 2
  fi
  local name
  name=$(sed -E 's|^[./]+||; s|/+$||; s|[^[:alnum:]._-]+|-|g' <<<"$2")
  [[ " $* " != *" --sla "* ]] || name+=-sla
  OUT=${OUT:-results/$name}
}

log_command() { printf '\n$ synclm%s\n' "$(printf ' %q' "$@")" >&2; }

# run_step NAME COMMAND...: one evaluation, into OUT/NAME. If it fails the others still run.
run_step() {
  local name=$1 status=0
  shift
  log_command "$@" --out "$OUT/$name"
  synclm "$@" --out "$OUT/$name" >&2 || status=$?
  ((status < 2)) || exit "$status"  # a signal, or a flag that no step would take
  ((status == 0)) || failed_steps+=("$name")
}

exit_on_failed_steps() {
  if ((${#failed_steps[@]})); then
    echo "error: these did not finish, for the reasons above: ${failed_steps[*]}" >&2
    exit 1
  fi
}

# print_report [RUN...]: the report, with these runs first, and then what failed.
print_report() {
  [[ ! -d $OUT ]] || synclm report "$@" "$OUT"
  exit_on_failed_steps
}
