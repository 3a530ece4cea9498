"""Parquet files through pyarrow, and xlsx files through openpyxl."""

import io
import json
import warnings
from collections.abc import Iterator, Set
from contextlib import contextmanager
from itertools import dropwhile, islice
from pathlib import Path
from typing import IO, Any

from xopen import xopen

from synclm_fairseq.corpus.readers.tables.header import (
    HEAD_ROW_COUNT,
    find_header_index,
    has_expected_name,
)
from synclm_fairseq.corpus.readers.tables.table import (
    Row,
    normalize_column_name,
    resolve_name_or_position,
)
from synclm_fairseq.errors import InputError, summarize_error
from synclm_fairseq.files import COMPRESSION_SUFFIXES

_PARQUET_BATCH_SIZE = 64


@contextmanager
def _open_seekable(path: Path, format_name: str) -> Iterator[IO[bytes]]:
    """Open `path` for random access, and report a library's errors in the block as bad input."""
    try:
        if path.suffix.lower() in COMPRESSION_SUFFIXES or not path.is_file():
            with xopen(path, "rb", threads=0) as stream:
                content = stream.read()
            yield io.BytesIO(content)
        else:
            with path.open("rb") as file:
                yield file
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file.") from error
    except Exception as error:  # A damaged file raises many classes, from several libraries.
        raise InputError(
            f"{path}: cannot be read as {format_name}: {summarize_error(error)}"
        ) from error


def _build_row(location: str, cells: list[Any], max_length: int) -> Row:
    if any(isinstance(cell, str) and len(cell) > max_length for cell in cells):
        raise InputError(f"{location}: a text is longer than {max_length:,} characters.")
    return Row(location, cells)


def read_parquet_rows(
    path: Path,
    selected_keys: Set[str],
    column_names: list[str],
    class_names: dict[str, list[str]],
    max_length: int,
) -> Iterator[Row]:
    """Yield the rows of a Parquet file.

    Args:
        path: The file.
        selected_keys: The normalized names of the columns to read. If none matches, all are read.
        column_names: Receives the names of the columns, before the first row is yielded.
        class_names: Likewise receives the names of each `ClassLabel` column's classes.
        max_length: The maximum number of characters in a cell.
    """
    from pyarrow import parquet

    with _open_seekable(path, "Parquet") as file:
        parquet_file = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        all_names = parquet_file.schema_arrow.names
        selected_names = [
            name for name in all_names if normalize_column_name(name) in selected_keys
        ]
        column_names += selected_names or all_names
        class_names |= _get_class_names(parquet_file.schema_arrow.metadata or {})
        row_number = 0
        batches = parquet_file.iter_batches(
            _PARQUET_BATCH_SIZE, columns=selected_names or None, use_threads=False
        )
        for batch in batches:
            for cells in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                row_number += 1
                yield _build_row(f"{path}: row {row_number}", list(cells), max_length)


def _get_class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    features = json.loads(metadata.get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    class_names = {}
    for column_name, feature in features.items():
        # A list of labels is described as `[feature]` or as `{"feature": feature}`.
        element = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(element, dict) and element.get("_type") == "ClassLabel":
            class_names[column_name] = list(map(str, element["names"]))
    return class_names


def read_worksheet_rows(
    path: Path, sheet_reference: str, expected_keys: Set[str], max_length: int
) -> Iterator[Row]:
    """Yield every row of a worksheet, with the stored result in place of each formula.

    Args:
        path: An xlsx file.
        sheet_reference: The value of `--sheet`. If it is empty, exactly one visible sheet must have
            a header with one of `expected_keys`, or else any data.
        expected_keys: The normalized column names that identify the header.
        max_length: The maximum number of characters in a cell.
    """
    from openpyxl import load_workbook
    from openpyxl.utils.escape import unescape

    with _open_seekable(path, "xlsx") as file:
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
            workbook = load_workbook(file, read_only=True, data_only=True, keep_links=False)
        for sheet in workbook.worksheets:
            sheet.reset_dimensions()  # Some programs store wrong ones, which would truncate it.
        sheet = _select_worksheet(path, workbook.worksheets, sheet_reference, expected_keys)
        for row_number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            cells = [unescape(value) if isinstance(value, str) else value for value in values]
            yield _build_row(f"{path}: row {row_number}", cells, max_length)


def _select_worksheet(
    path: Path, sheets: list[Any], reference: str, expected_keys: Set[str]
) -> Any:
    titles = [sheet.title for sheet in sheets]
    if reference:
        candidates = [sheets[index] for index in resolve_name_or_position(reference, titles)]
    else:
        sheets_with_data = []
        sheets_with_header = []
        for sheet in (sheet for sheet in sheets if sheet.sheet_state == "visible"):
            rows = (Row("", cells) for cells in sheet.iter_rows(values_only=True))
            head_rows = list(islice(dropwhile(lambda row: row.is_blank, rows), HEAD_ROW_COUNT))
            if (header_index := find_header_index(head_rows, expected_keys)) is not None:
                sheets_with_data.append(sheet)
                if has_expected_name(head_rows[header_index], expected_keys):
                    sheets_with_header.append(sheet)
        candidates = sheets_with_header or sheets_with_data or sheets[:1]
    if len(candidates) != 1:
        raise InputError(
            f"{path} has the worksheets {', '.join(map(repr, titles))}. Select one with --sheet."
        )
    return candidates[0]
