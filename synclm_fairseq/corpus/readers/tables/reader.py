"""Opens a table in any format.

Name the columns that you will look up, so that titles above the header can be told from it:

    expected_names = [*options.text_column, options.label_column, "text", "sentence", "label"]
    table = read_table(path, options, expected_names)
    text_columns = table.require_columns("--text-column", options.text_column, TEXT_COLUMN_NAMES)
    label_column = table.require_column("--label-column", options.label_column, ["label"])
    for row in table.rows:
        texts = [row.get_text(column) for column in text_columns]
        label = row.get_value(label_column)  # a string, or in typed formats a number or a list
"""

from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import chain, dropwhile, islice
from pathlib import Path

from synclm_fairseq.console import log_message
from synclm_fairseq.corpus.readers.tables import header
from synclm_fairseq.corpus.readers.tables.binary_formats import (
    read_parquet_rows,
    read_worksheet_rows,
)
from synclm_fairseq.corpus.readers.tables.delimited import read_delimited_rows
from synclm_fairseq.corpus.readers.tables.json_rows import read_json_rows
from synclm_fairseq.corpus.readers.tables.options import TABLE_FORMATS, TableOptions
from synclm_fairseq.corpus.readers.tables.table import Row, Table, normalize_column_name
from synclm_fairseq.errors import InputError
from synclm_fairseq.files import COMPRESSION_SUFFIXES, MAX_EXAMPLE_CHARACTERS, MAX_LINE_CHARACTERS

FORMAT_BY_SUFFIX = {f".{name}": name for name in TABLE_FORMATS} | {".ndjson": "jsonl"}


def get_table_format(path: Path, requested_format: str = "auto") -> str | None:
    """Return the table format of `path`, or None if it is not a table. The file is not read.

    Args:
        path: A file, whose extension is taken from before any compression suffix.
        requested_format: The value of `--format`, which overrides the extension.
    """
    if requested_format != "auto":
        return requested_format if requested_format in TABLE_FORMATS else None
    name = Path(path.stem) if path.suffix.lower() in COMPRESSION_SUFFIXES else path
    return FORMAT_BY_SUFFIX.get(name.suffix.lower())


def read_table(
    path: Path,
    options: TableOptions,
    expected_names: Iterable[str] = (),
    *,
    headerless_names: Sequence[str] | None = None,
    keep_blank_rows: bool = False,
    allow_short_rows: bool = False,
    prefer_literal_quotes: bool = False,
    on_malformed_row: header.MalformedRowHandler | None = None,
    is_corpus: bool = False,
) -> Table:
    """Open a table, which may be compressed, and read its header.

    Args:
        path: The file.
        options: Its format, encoding and other flags.
        expected_names: The column names that the caller will look up. A row with one of them is
            the header, even below a title. Otherwise the header is the first row.
        headerless_names: If given, a CSV, TSV or xlsx file without an expected name has no header,
            and its columns get these names. If the sequence is empty, they are named "1", "2"...
        keep_blank_rows: Whether `Table.rows` includes the blank rows between other rows.
        allow_short_rows: Whether a CSV or TSV row may omit its last cells.
        prefer_literal_quotes: For TSV files that by convention have no quoting, such as GLUE's or
            a word on each line. Quotes are then text, unless a spreadsheet evidently added them.
        on_malformed_row: Receives the error for each row with the wrong number of cells, which is
            then skipped. By default the error is raised.
        is_corpus: Whether a text may be as long as a line of a corpus, and have half a surrogate
            pair. Of a Parquet file, only the columns with `expected_names` are then read, if any.

    Raises:
        InputError: If the format is unknown or the file is malformed. `Table.rows` raises it too.
    """
    table_format = get_table_format(path, options.format)
    if table_format is None:
        raise InputError(
            f"{path}: the extension is not that of a table. "
            f"Pass --format with one of {', '.join(TABLE_FORMATS)}."
        )
    max_length = MAX_LINE_CHARACTERS if is_corpus else MAX_EXAMPLE_CHARACTERS
    expected_keys = {normalize_column_name(name) for name in expected_names if not name.isdecimal()}
    expected_keys.discard("")
    column_names: list[str] = []
    class_names: dict[str, list[str]] = {}
    if table_format == "parquet":
        selected_keys = expected_keys if is_corpus else set()
        rows = read_parquet_rows(path, selected_keys, column_names, class_names, max_length)
    elif table_format in ("json", "jsonl"):
        rows = read_json_rows(path, options.encoding, column_names, validate_strings=not is_corpus)
    elif table_format == "xlsx":
        rows = read_worksheet_rows(path, options.sheet, expected_keys, max_length)
    else:
        rows = read_delimited_rows(
            path,
            table_format,
            options,
            expected_keys,
            max_length,
            prefer_literal_quotes=prefer_literal_quotes,
        )
    has_header_row = table_format in ("csv", "tsv", "xlsx")
    if has_header_row:
        rows = dropwhile(lambda row: row.is_blank, rows)
    head_rows = list(islice(rows, header.HEAD_ROW_COUNT))
    if has_header_row and head_rows:
        column_names = _pop_header(head_rows, expected_keys, headerless_names, options)
        # A worksheet stores no trailing empty cells.
        named_count = header.count_used_columns([Row("", column_names)])
        min_cell_count = 0 if allow_short_rows or table_format == "xlsx" else named_count
        all_rows = chain(head_rows, rows)
        rows = header.check_rows(all_rows, column_names, min_cell_count, on_malformed_row)
    else:
        rows = chain(head_rows, rows)
    if not keep_blank_rows:
        rows = (row for row in rows if not row.is_blank)
    elif table_format != "parquet":
        rows = drop_trailing_blank_rows(rows)
    return Table(path, table_format, column_names, rows, class_names)


def _pop_header(
    head_rows: list[Row],
    expected_keys: Set[str],
    headerless_names: Sequence[str] | None,
    options: TableOptions,
) -> list[str]:
    """Return the column names, and delete the header and any titles from `head_rows`."""
    header_index = header.find_header_index(head_rows, expected_keys) or 0
    header_row = head_rows[header_index]
    is_recognized = header.has_expected_name(header_row, expected_keys)
    if options.no_header or (headerless_names is not None and not is_recognized):
        column_count = header.count_used_columns(head_rows)
        return list(headerless_names or map(str, range(1, column_count + 1)))
    if header_index:
        log_message(f"{header_row.location}: this row is the header. Those above it are skipped.")
    column_count = header.count_used_columns(head_rows[header_index:])
    del head_rows[: header_index + 1]
    return header.get_cell_names(header_row)[:column_count]


def drop_trailing_blank_rows(rows: Iterable[Row]) -> Iterator[Row]:
    """Yield `rows` without the padding at the file's end. A JSON object is never padding."""
    pending_rows = []
    for row in rows:
        pending_rows.append(row)
        if row.json_object or not row.is_blank:
            yield from pending_rows
            pending_rows = []
