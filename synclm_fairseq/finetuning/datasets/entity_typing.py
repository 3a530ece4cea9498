"""OpenEntity's format: a mention in a sentence, with its entity types."""

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from synclm_fairseq.corpus.readers.tables.reader import get_table_format, read_table
from synclm_fairseq.corpus.readers.tables.table import Column, Row, Table
from synclm_fairseq.errors import InputError
from synclm_fairseq.finetuning.datasets.data_file import DataFile, LabelMode
from synclm_fairseq.finetuning.datasets.options import DataOptions
from synclm_fairseq.finetuning.datasets.task_specs import Example, TaskSpec
from synclm_fairseq.finetuning.datasets.text_labels import is_list_cell, parse_label_set

MENTION_MARKER = "@"
MENTION_COLUMN_NAMES = ("sent", "start", "end")
# Two letters or digits. The scripts from Thai onwards include those that have no spaces.
_WORD_INTERIOR_PATTERN = re.compile(r"[^\W_\u0e00-\U0010ffff]{2}")


class MarkedSentence(NamedTuple):
    """A sentence with `MENTION_MARKER` on both sides of its mention, as the model reads it."""

    text: str
    start_marker_offset: int
    end_marker_offset: int


def _get_named_value(table: Table, row: Row, name: str) -> object:
    column = table.find_column("--text-column", "", [name])
    return None if column is None else row.get_value(column)


def parse_mention(table: Table, row: Row) -> Example:
    """Return the unlabelled example in the `MENTION_COLUMN_NAMES` of `row`, from `table`."""
    text, *offsets = (_get_named_value(table, row, name) for name in MENTION_COLUMN_NAMES)
    digits = [str(offset).strip() for offset in offsets]  # CSV has no integers
    if not (isinstance(text, str) and all(re.fullmatch("-?[0-9]{1,9}", item) for item in digits)):
        raise InputError(
            f"{row.location}: expected a string in sent, and integers in start and end."
        )
    start, end = map(int, digits)
    if not (0 <= start < end <= len(text) and text[start:end].strip()):
        raise InputError(
            f"{row.location}: characters {start} to {end} are not a mention in a text of "
            f"{len(text)} characters."
        )
    return Example((text,), mention=(start, end))


def _cuts_word(example: Example) -> bool:
    """Return whether the mention of `example` starts or ends inside a word."""
    assert example.mention is not None
    (text,) = example.texts
    return any(
        _WORD_INTERIOR_PATTERN.fullmatch(text[max(offset - 1, 0) : offset + 1])
        for offset in example.mention
    )


def _parse_entity_types(row: Row, column: Column, options: DataOptions) -> list[str]:
    value = row.get_value(column)
    try:
        if not (options.label_separator or is_list_cell(value)):
            raise ValueError("labels must be a list of types, or take --label-separator")
        labels = parse_label_set(value, options.label_separator, options.label_names)
    except ValueError as error:
        raise InputError(f"{row.location}: {error}.") from None
    return sorted({label.lower() for label in labels})


def read_mentions(task: TaskSpec, path: Path, options: DataOptions, mode: LabelMode) -> DataFile:
    """Read the table `path` for `task`. A file without a table's extension is JSON.

    Args:
        task: The typing task.
        path: The file, with the columns `MENTION_COLUMN_NAMES` and `labels`.
        options: Its format, and the column and the form of its labels.
        mode: What to do with the labels.

    Raises:
        InputError: If a row is malformed, or the offsets evidently count words.
    """
    if options.text_column:
        raise InputError("Typing takes the columns sent, start and end. Omit --text-column.")
    options = replace(options, format=get_table_format(path, options.format) or "jsonl")
    table = read_table(path, options, MENTION_COLUMN_NAMES)
    rows = list(table.rows)
    examples = [parse_mention(table, row) for row in rows]
    cut_indices = [index for index, example in enumerate(examples) if _cuts_word(example)]
    if 2 * len(cut_indices) > len(examples):
        raise InputError(
            f"{rows[cut_indices[0]].location}: this mention and most others cut a word. start and "
            "end must count characters, not words."
        )
    columns = {"text": [MENTION_COLUMN_NAMES[0]]}
    label_column = None
    if rows and mode is not LabelMode.IGNORED:
        find_column = table.find_column if mode is LabelMode.OPTIONAL else table.require_column
        label_column = find_column("--label-column", options.label_column, ["labels", "label"])
    if label_column is not None:
        columns["label"] = [label_column.name]
        examples = [
            example._replace(gold=_parse_entity_types(row, label_column, options))
            for row, example in zip(rows, examples, strict=True)
        ]
    return DataFile(path, task, examples, columns)


def mark_mention(example: Example) -> MarkedSentence:
    """Insert the markers around `example.mention`, and return their character offsets too."""
    assert example.mention is not None
    text = example.texts[0]
    start, end = example.mention
    left_context = f"{text[:start].strip()} ".lstrip()
    prefix = f"{left_context}{MENTION_MARKER} {text[start:end].strip()} {MENTION_MARKER}"
    return MarkedSentence(
        text=f"{prefix} {text[end:].strip()}".rstrip(),
        start_marker_offset=len(left_context),
        end_marker_offset=len(prefix) - 1,
    )
