"""A tagger's input in the layout of its training data, such as a word on each line."""

import re
from dataclasses import asdict
from itertools import islice
from pathlib import Path

from synclm_fairseq.corpus.readers.file_formats import get_uncompressed_name
from synclm_fairseq.corpus.readers.tables.options import TextColumnOptions
from synclm_fairseq.corpus.readers.tables.reader import get_table_format
from synclm_fairseq.errors import InputError
from synclm_fairseq.files import MAX_EXAMPLE_CHARACTERS, read_lines
from synclm_fairseq.finetuning.datasets.options import DataOptions
from synclm_fairseq.finetuning.datasets.task_specs import Example, TaskSpec
from synclm_fairseq.finetuning.prediction.options import PredictOptions
from synclm_fairseq.finetuning.task_types.registry import get_task_type
from synclm_fairseq.options import extract_options

_DATA_SUFFIXES = (".conll", ".conllu", ".bio", ".iob", ".iob2", ".bmes", ".m2")
_TAG_PATTERN = re.compile(r"[^a-z]+|[A-Z][-_].+|[ci]")
_HEAD_LINE_COUNT = 200
_MIN_TAGGED_FRACTION = 0.9


def is_tagged_data(path: Path, options: PredictOptions) -> bool:
    """Return whether `options`, or else the extension of `path`, select the task's data layout."""
    if options.layout == "auto":
        return options.format == "auto" and _has_data_suffix(path)
    return options.layout == "data"


def _has_data_suffix(path: Path) -> bool:
    return get_uncompressed_name(path).suffix.lower() in _DATA_SUFFIXES


def _reject_prose(path: Path, encoding: str) -> None:
    """Raise `InputError` if most lines have several words, but are not columns that end in a tag.

    Only the first word of each would be tagged.
    """
    lines = islice(read_lines(path, MAX_EXAMPLE_CHARACTERS, encoding), _HEAD_LINE_COUNT)
    rows = [line for _, line in lines if line.strip() and not line.startswith("# ")]
    wide_rows = [cells for row in rows if "\t" not in row and len(cells := row.split()) > 2]
    if 2 * len(wide_rows) <= len(rows):
        return
    tagged_count = sum(
        len(cells) == len(wide_rows[-1]) and bool(_TAG_PATTERN.fullmatch(cells[-1]))
        for cells in wide_rows
    )
    if tagged_count < _MIN_TAGGED_FRACTION * len(wide_rows):
        raise InputError(
            f"{path}: --layout data takes a word and its tags on each line, and these lines are "
            "sentences. Pass --layout lines, or --text-column 1 if they are columns."
        )


def read_tagged_data(task: TaskSpec, path: Path, options: PredictOptions) -> list[Example]:
    """Read the words in `path` as `synclm finetune` does for `task`, with the flags `options`."""
    is_described = get_table_format(path, options.format) or options.text_column
    if path.is_file() and not (is_described or _has_data_suffix(path)):
        _reject_prose(path, options.encoding)
    data_options = DataOptions(**asdict(extract_options(TextColumnOptions, options)))
    return get_task_type(task).read_examples(path, labelled=False, options=data_options)
