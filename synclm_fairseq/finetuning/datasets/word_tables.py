"""The rows and the header of a file of tagged words, in a table or in CoNLL's column format."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

from synclm_fairseq.corpus.readers.file_formats import get_uncompressed_name
from synclm_fairseq.corpus.readers.tables.binary_formats import read_worksheet_rows
from synclm_fairseq.corpus.readers.tables.delimited import read_delimited_rows
from synclm_fairseq.corpus.readers.tables.reader import get_table_format, read_table
from synclm_fairseq.corpus.readers.tables.table import Row, is_empty_cell, normalize_column_name
from synclm_fairseq.files import MAX_EXAMPLE_CHARACTERS, read_lines
from synclm_fairseq.finetuning.datasets.options import DataOptions

WORD_COLUMN_NAMES = ("word", "words", "token", "tokens", "form", "forms")
CONLLU_FORMAT = "conllu"
_CONLLU_COLUMNS = "ID FORM LEMMA UPOS XPOS FEATS HEAD DEPREL DEPS MISC"
_CONLLU_COLUMNS_COMMENT = "# global.columns ="
_TAG_COLUMN_PATTERN = re.compile(r".*(tag|label)s?|ner|bio|entity|[ux]?pos")  # normalized names
_HEAD_ROW_COUNT = 25
_SPACES_PATTERN = re.compile(" +")  # any other whitespace character is part of a word

# What follows the path in a row's location, and its cells without trailing empty ones. A plain
# tuple, since a corpus has one for each word.
type WordRow = tuple[str, list[Any]]


@dataclass
class WordTable:
    """An open file of tagged words.

    Attributes:
        path: The file.
        format: A table format, `CONLLU_FORMAT`, or "text" for CoNLL's column format.
        column_names: The header, or empty if the file has none.
        rows: The rows below the header, with blank ones. A cell is a string or a list.
        class_names: By column name, the names of integer tags in a Parquet file.
    """

    path: Path
    format: str
    column_names: list[str]
    rows: Iterator[WordRow]
    class_names: dict[str, list[str]] = field(default_factory=dict)


def _trim_cells(cells: list[Any]) -> list[Any]:
    while cells and is_empty_cell(cells[-1]):
        cells.pop()
    return cells


def _convert_rows(path: Path, rows: Iterator[Row]) -> Iterator[WordRow]:
    path_length = len(str(path))
    for row in rows:
        cells = [
            cell if isinstance(cell, list) else "" if cell is None else str(cell).strip(" ")
            for cell in row.cells
        ]
        yield row.location[path_length:], _trim_cells(cells)


def _read_tab_separated_lines(path: Path, encoding: str) -> Iterator[WordRow]:
    for line_number, line in read_lines(path, MAX_EXAMPLE_CHARACTERS, encoding):
        yield f":{line_number}", _trim_cells([cell.strip(" ") for cell in line.split("\t")])


def _split_at_spaces(cells: list[Any], *, has_tabs: bool = False) -> list[Any]:
    """Split the `cells` of a row that has no tab, unless it is a comment.

    In a file that `has_tabs` a comment starts with `#`. In others it also has a key and a value.
    """
    if len(cells) != 1 or (cells[0].startswith("#") and (has_tabs or " = " in cells[0])):
        return cells
    return _SPACES_PATTERN.split(cells[0])


def _is_header(cells: Sequence[str], options: DataOptions, *, is_table: bool) -> bool:
    keys = set(map(normalize_column_name, cells))
    references = (*options.text_column, options.label_column, options.sentence_column)
    flag_keys = {normalize_column_name(name) for name in references if not name.isdecimal()} - {""}
    if flag_keys and flag_keys <= keys:
        return True
    has_word_name = not keys.isdisjoint(WORD_COLUMN_NAMES)
    if len(cells) == 1:
        return is_table and (has_word_name or keys <= flag_keys)
    has_tag_name = any(map(_TAG_COLUMN_PATTERN.fullmatch, keys))
    return has_tag_name and (has_word_name or "text" in keys)


def _find_header(
    head_rows: Sequence[WordRow], options: DataOptions, *, is_table: bool
) -> tuple[int, list[str]]:
    """Return the number of `head_rows` up to the header's end, and the header, which may be empty.

    Only comments and titles, which have fewer cells, may precede the header.
    """
    max_title_width = 0
    for row_count, (_, cells) in enumerate(head_rows, 1):
        if not cells:
            continue
        names = cells if is_table else _split_at_spaces(cells)
        width = sum(map(bool, cells))
        if width > max_title_width and _is_header(names, options, is_table=is_table):
            return row_count, names
        if not cells[0].startswith("#"):
            max_title_width = max(max_title_width, width)
    return 0, []


def _open_conllu(path: Path, encoding: str) -> WordTable:
    rows = _read_tab_separated_lines(path, encoding)
    head_rows = list(islice(rows, 1))
    first_line = " ".join(cell for _, cells in head_rows for cell in cells)
    has_names = first_line.startswith(_CONLLU_COLUMNS_COMMENT)
    names = first_line.removeprefix(_CONLLU_COLUMNS_COMMENT) if has_names else _CONLLU_COLUMNS
    word_rows = (
        (location, _split_at_spaces(cells))
        for location, cells in chain(head_rows, rows)
        if not (cells and cells[0].startswith("#"))
    )
    return WordTable(path, CONLLU_FORMAT, names.split(), word_rows)


def open_word_table(path: Path, options: DataOptions) -> WordTable:
    """Open `path`, in the format that its extension or `options` give, and read its header.

    `read_table` would take comments and rows with spaces for malformed, so where the header is a
    row this uses only its readers of each format.
    """
    suffix = get_uncompressed_name(path).suffix.lower()
    if options.format == "auto" and suffix in (".conllu", ".conllup"):
        return _open_conllu(path, options.encoding)
    file_format = get_table_format(path, options.format) or "text"
    if file_format in ("json", "jsonl", "parquet"):
        table = read_table(path, options, keep_blank_rows=True)
        rows = _convert_rows(path, table.rows)
        return WordTable(path, file_format, table.column_names, rows, dict(table.class_names))
    expected_keys = set(map(normalize_column_name, (*WORD_COLUMN_NAMES, *options.text_column)))
    if file_format == "text":
        rows = _read_tab_separated_lines(path, options.encoding)
    elif file_format == "xlsx":
        sheet_rows = read_worksheet_rows(path, options.sheet, expected_keys, MAX_EXAMPLE_CHARACTERS)
        rows = _convert_rows(path, sheet_rows)
    else:
        table_rows = read_delimited_rows(
            path,
            file_format,
            options,
            expected_keys,
            MAX_EXAMPLE_CHARACTERS,
            prefer_literal_quotes=True,
        )
        rows = _convert_rows(path, table_rows)

    is_table = file_format in ("csv", "xlsx")
    head_rows = list(islice(rows, _HEAD_ROW_COUNT))
    header_candidates = [] if options.no_header else head_rows
    skipped_count, header = _find_header(header_candidates, options, is_table=is_table)
    rows = chain(head_rows[skipped_count:], rows)
    if not is_table:
        has_tabs = any(len(cells) > 1 for _, cells in head_rows)
        rows = ((location, _split_at_spaces(cells, has_tabs=has_tabs)) for location, cells in rows)
    if len(header) > 1:  # Concatenated files repeat their header, which then ends a sentence.
        rows = ((location, [] if cells == header else cells) for location, cells in rows)
    if header[:1] == [""]:  # pandas writes an unnamed index, also in a blank row
        rows = ((location, cells if len(cells) > 1 else []) for location, cells in rows)
    return WordTable(path, file_format, header, rows)
