"""The output formats of `synclm predict`."""

import csv
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from xopen import xopen

from synclm_fairseq.corpus.readers.tables.options import TableOptions
from synclm_fairseq.corpus.readers.tables.reader import get_table_format, read_table
from synclm_fairseq.errors import InputError
from synclm_fairseq.files import write_atomically
from synclm_fairseq.finetuning.prediction.options import OUTPUT_TABLE_FORMATS, PredictOptions
from synclm_fairseq.finetuning.prediction.records import Prediction
from synclm_fairseq.finetuning.task_types.base import TaskType

_FORMULA_PATTERN = re.compile(r"\s*[=+\-@]|[\t\r]")
_NEGATIVE_NUMBER_PATTERN = re.compile(r"-[0-9]+([.,][0-9]+)?([eE][+-]?[0-9]+)?")

type PredictionChunks = Iterable[Sequence[Prediction]]


def resolve_output_format(output_path: Path | None, options: PredictOptions) -> str:
    """Return "plain" or a table format: that of `options`, or else that of `output_path`."""
    if options.output_format != "auto":
        return options.output_format
    if output_path is None:
        return "plain"
    table_format = get_table_format(output_path)
    if table_format not in OUTPUT_TABLE_FORMATS:
        raise InputError(
            f"--out {output_path} must end in .csv, .tsv or .jsonl, or have an --output-format."
        )
    return table_format


def validate_output_path(
    output_path: Path, input_path: Path, field_names: Sequence[str], options: PredictOptions
) -> None:
    """Raise `InputError` if writing `output_path` would destroy anything but earlier predictions.

    Args:
        output_path: The value of --out.
        input_path: The file of examples.
        field_names: The columns that predictions end in.
        options: Has --overwrite and --output-format.
    """
    if not output_path.exists():
        return
    if not output_path.is_file():
        raise InputError(f"--out {output_path} exists, and is not a regular file.")
    if input_path.exists() and output_path.samefile(input_path):
        raise InputError(f"--out {output_path} is the input file. Give another name.")
    if options.overwrite or output_path.stat().st_size == 0:
        return
    with suppress(InputError):
        table_options = TableOptions(format=resolve_output_format(output_path, options))
        last_names = read_table(output_path, table_options).column_names[-len(field_names) :]
        if [name.rstrip("_") for name in last_names] == list(field_names):
            return
    raise InputError(
        f"--out {output_path} exists, and is not a table of predictions. --overwrite replaces it."
    )


@contextmanager
def open_output(path: Path) -> Iterator[TextIO]:
    """Open `path` for UTF-8 text, compressed as its suffix says. It appears only if complete."""
    with (
        write_atomically(path) as temporary_path,
        xopen(temporary_path, "wt", threads=0, newline="") as file,
    ):
        yield file


def write_plain(file: TextIO, chunks: PredictionChunks, task_type: TaskType) -> None:
    """Write to `file` a line for each row of `chunks`, or for each word if `task_type` tags."""
    separator = ""
    for chunk in chunks:
        for source, answer, _ in chunk:
            if answer is None:
                file.write("\n")
            else:
                file.write(separator + task_type.format_predictions([source.example], [answer]))
            separator = "\n" if task_type.is_pretokenized else ""
        file.flush()


def _make_names_unique(field_names: Sequence[str], column_names: Iterable[str]) -> list[str]:
    """Append underscores to `field_names` until none is among the input's `column_names`."""
    used_names = {name.casefold() for name in column_names}
    names = list(field_names)
    while not used_names.isdisjoint(names):
        names = [f"{name}_" for name in names]
    return names


def _replace_non_finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _format_json(value: Any) -> str:
    """Return strict JSON, in which NaN is null and a date or a decimal is a string."""
    return json.dumps(_replace_non_finite(value), ensure_ascii=False, default=str)


def write_json_lines(
    file: TextIO, chunks: PredictionChunks, column_names: Sequence[str], field_names: Sequence[str]
) -> None:
    """Write an object for each row.

    Args:
        file: The output.
        chunks: The predictions. `file` is flushed after each chunk.
        column_names: The input's columns. One whose name is taken gets underscores appended.
        field_names: The names of `Prediction.fields`.
    """
    keys: dict[str, None] = {}
    for name in column_names:
        while name in keys:
            name += "_"
        keys[name] = None
    for chunk in chunks:
        names = _make_names_unique(field_names, column_names)  # JSON input may have added columns
        for source, _, fields in chunk:
            record = source.row.json_object
            if record is None:
                cells = [*source.row.cells, *[None] * len(keys)]
                record = dict(zip(keys, cells, strict=False))
            file.write(_format_json({**record, **dict(zip(names, fields, strict=True))}) + "\n")
        file.flush()


def format_spreadsheet_cell(value: Any) -> str:
    """Return `value` as a cell. An apostrophe precedes a text that would be run as a formula."""
    if isinstance(value, list | tuple | dict):
        return _format_json(value)
    if _replace_non_finite(value) is None:
        return ""
    text = str(value)
    is_formula = _FORMULA_PATTERN.match(text) and not _NEGATIVE_NUMBER_PATTERN.fullmatch(text)
    return f"'{text}" if is_formula else text


def write_delimited(
    file: TextIO,
    chunks: PredictionChunks,
    column_names: Sequence[str],
    field_names: Sequence[str],
    delimiter: str,
) -> None:
    """Write a header and the rows, as `write_json_lines` does, with `delimiter` between cells.

    Raises:
        InputError: If JSON input has a new key after the first chunk, which fixes the header.
    """
    writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    column_count = None
    for chunk in chunks:
        if column_count is None:
            column_count = len(column_names)
            header = [*column_names, *_make_names_unique(field_names, column_names)]
            writer.writerow(map(format_spreadsheet_cell, header))
        for source, _, fields in chunk:
            cells = source.row.cells
            if len(cells) > column_count:
                raise InputError(
                    f"{source.row.location}: the key {column_names[column_count]!r} is in none of "
                    "the first rows, which gave the output's header. Write a .jsonl file instead."
                )
            padding = [None] * (column_count - len(cells))
            writer.writerow(map(format_spreadsheet_cell, [*cells, *padding, *fields]))
        file.flush()
