#!/usr/bin/env bash
# The paper's corpus, parsed and binarized. Run it again to resume. It prints the DATA argument.
#
#   bash recipes/wikipedia_bookcorpus.sh WIKIPEDIA BOOKS OUT [synclm parse flags]
#
# WIKIPEDIA: WikiExtractor's output directory, or Parquet or JSON Lines with a `text` field, as from
#   hf download wikimedia/wikipedia --repo-type dataset --include '20231101.en/*' --local-dir DIR
# BOOKS: your copy of BookCorpus, in its original case: a text file, or a record, for each book.
# On Slurm, add: --cluster slurm --workers 20 --cluster-options gpus_per_node=1,cpus_per_task=4
set -euo pipefail

if [[ $# -lt 3 ]]; then
  sed -n '2,9s/^# \{0,1\}//p' "$0" >&2
  exit 2
fi
wikipedia=$1 books=$2 out=$3
shift 3

prepare_corpus() {
  local name=$1 input=$2
  shift 2
  synclm parse --train "$input" --hold-out --lang en --tokenizer FacebookAI/roberta-base \
    --out "$out/$name" "$@" >&2
  synclm binarize "$out/$name" --destdir "$out/$name/data" >&2
}

prepare_corpus wikipedia "$wikipedia" --layout paragraphs "$@"
prepare_corpus books "$books" "$@"
echo "$out/wikipedia/data:$out/books/data"
