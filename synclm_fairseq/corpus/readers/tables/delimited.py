"""CSV and TSV files, through the standard library's `csv`."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from synclm_fairseq.console import log_message
from synclm_fairseq.corpus.readers.tables.header import find_header_index, has_expected_name
from synclm_fairseq.corpus.readers.tables.options import TableOptions
from synclm_fairseq.corpus.readers.tables.table import Row
from synclm_fairseq.errors import InputError
from synclm_fairseq.files import MAX_LINE_CHARACTERS, read_lines

_CSV_DELIMITERS = (",", ";", "\t")
_NO_DELIMITER = "\x1f"  # occurs in no text, so that each row is one cell
_HEAD_LINE_COUNT = 200
_MAX_CELL_LINES = 100_000
_SEP_LINE_PATTERN = re.compile(r'"?sep=([^"\w])"?[,;\t]*', re.IGNORECASE)
# A TSV row as a writer that quotes would produce it: no cell has a quote unless it is enclosed.
_QUOTED_CELL = r'(?:"(?:[^"]|"")*+"|[^"\t]*+)'
_QUOTED_ROW_PATTERN = re.compile(rf"{_QUOTED_CELL}(?:\t{_QUOTED_CELL})*+")

type NumberedLine = tuple[int, str]


def read_delimited_rows(
    path: Path,
    table_format: str,
    options: TableOptions,
    expected_keys: Set[str],
    max_length: int,
    *,
    prefer_literal_quotes: bool,
) -> Iterator[Row]:
    """Yield every row of a CSV or TSV file, its header and blank rows included.

    Args:
        path: The file.
        table_format: "tsv", or "csv", whose delimiter is the one that splits its header.
        options: The encoding, and the meaning of quotes.
        expected_keys: The normalized column names that identify the header.
        max_length: The maximum number of characters in a line or a cell.
        prefer_literal_quotes: See `reader.read_table`.
    """
    csv.field_size_limit(MAX_LINE_CHARACTERS)  # global, so `_parse_rows` applies `max_length`
    lines = read_lines(path, max_length, options.encoding)
    head_lines = list(islice(lines, _HEAD_LINE_COUNT))
    has_quoting = options.quotes != "text"
    if head_lines and (sep_match := _SEP_LINE_PATTERN.fullmatch(head_lines[0][1].strip(" "))):
        delimiter = sep_match[1]
        del head_lines[0]
    elif table_format == "tsv" and (
        options.no_header or any("\t" in line for _, line in head_lines)
    ):
        delimiter = "\t"
    else:
        scores = _score_delimiters(head_lines, expected_keys, has_quoting=has_quoting)
        delimiter = _choose_delimiter(path, table_format, scores)
    if delimiter == "\t" and options.quotes == "auto":
        if path.is_file():
            all_lines = read_lines(path, max_length, options.encoding)
            has_quoting = _is_tsv_quoted(path, all_lines, prefer_literal=prefer_literal_quotes)
        else:  # A pipe cannot be read twice.
            has_quoting = not prefer_literal_quotes
    yield from _parse_rows(
        path, chain(head_lines, lines), delimiter, max_length, has_quoting=has_quoting
    )


def _parse_rows(
    path: Path, lines: Iterable[NumberedLine], delimiter: str, max_length: int, *, has_quoting: bool
) -> Iterator[Row]:
    first_line_number = 0  # of the row that is being parsed, or 0 between rows
    row_length = 0

    def iterate_lines() -> Iterator[str]:
        nonlocal first_line_number, row_length
        for line_number, line in lines:
            first_line_number = first_line_number or line_number
            row_length += len(line)
            if row_length > max_length:
                raise csv.Error(f"a quoted cell is not closed within {max_length:,} characters")
            yield f"{line}\n"

    reader = csv.reader(
        iterate_lines(),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if has_quoting else csv.QUOTE_NONE,
        skipinitialspace=delimiter not in "\t ",
        strict=True,
    )
    try:
        for cells in reader:
            yield Row(f"{path}:{first_line_number}", cells)
            first_line_number = row_length = 0
    except csv.Error as error:
        cause = str(error)
        if "expected after" in cause:
            cause = 'text follows the quote that closes a cell. Write a quote inside a cell as ""'
        elif "end of data" in cause:
            cause = "a quote opens a cell and is never closed. Close it"
        raise InputError(
            f"{path}:{first_line_number}: {cause}, or pass --quotes text if no cell is quoted."
        ) from None


class _DelimiterScore(NamedTuple):
    """How well a delimiter splits the first lines. Scores compare in the order of these fields."""

    has_expected_name: bool
    fitting_row_fraction: float
    column_count: int


def _score_delimiters(
    head_lines: Sequence[NumberedLine], expected_keys: Set[str], *, has_quoting: bool
) -> dict[str, _DelimiterScore]:
    scores = {}
    for delimiter in _CSV_DELIMITERS:
        # Not strict: `head_lines` may end inside a cell, and errors are reported by `_parse_rows`.
        reader = csv.reader(
            (f"{line}\n" for _, line in head_lines),
            delimiter=delimiter,
            quoting=csv.QUOTE_MINIMAL if has_quoting else csv.QUOTE_NONE,
            skipinitialspace=delimiter != "\t",
        )
        rows = [Row("", cells) for cells in reader]
        header_index = find_header_index(rows, expected_keys)
        if header_index is None:
            continue
        header = rows[header_index]
        width = len(header.cells)
        fits = [len(row.cells) == width > 1 for row in rows[header_index:] if not row.is_blank]
        is_expected = has_expected_name(header, expected_keys)
        scores[delimiter] = _DelimiterScore(is_expected, sum(fits) / len(fits), width)
    return scores


def _choose_delimiter(path: Path, table_format: str, scores: dict[str, _DelimiterScore]) -> str:
    """Return the delimiter with the best of `scores`.

    A TSV file with no tab has one column, unless another delimiter fits its header and every row.
    """
    best_score = max(scores.values(), default=_DelimiterScore(False, 0, 1))
    if table_format == "tsv" and best_score[:2] != (True, 1):
        return "\t"
    if best_score.column_count == 1:
        return _NO_DELIMITER
    delimiters = [delimiter for delimiter, score in scores.items() if score == best_score]
    if len(delimiters) > 1:
        raise InputError(
            f"{path}: the delimiter could be {' or '.join(map(repr, delimiters))}. "
            f"Insert a first line that names it, such as sep={delimiters[0]}"
        )
    return delimiters[0]


def _is_tsv_quoted(path: Path, lines: Iterable[NumberedLine], *, prefer_literal: bool) -> bool:
    """Return whether the quotes in `lines` are a spreadsheet's, which TSV leaves unspecified.

    They are if all of them enclose cells or are doubled inside such cells. With `prefer_literal`,
    one must also be doubled, or the whole first row be enclosed.

    Raises:
        InputError: If a quoted cell spans what could equally be several rows.
    """
    row_lines: list[str] = []
    quote_count = 0
    has_evidence = not prefer_literal
    opens_cell = False
    ambiguous_line_number = 0
    for line_number, line in lines:
        if not row_lines and '"' not in line:
            continue
        row_lines.append(line)
        quote_count += line.count('"')
        first_line_number = line_number - len(row_lines) + 1
        opens_cell = opens_cell or line.startswith('"') or '\t"' in line
        # With an odd count a cell is still open, so the row is valid if a quote could close it.
        if quote_count % 2 and len(row_lines) > 1:
            if len(row_lines) > _MAX_CELL_LINES:
                break
            continue
        row_text = "\n".join(row_lines)
        if not _QUOTED_ROW_PATTERN.fullmatch(row_text + '"' * (quote_count % 2)):
            break
        if quote_count % 2:
            continue
        cells = next(csv.reader([row_text], delimiter="\t"))
        is_enclosed_header = first_line_number == 1 and quote_count == 2 * len(cells)
        has_evidence = has_evidence or is_enclosed_header or any('"' in cell for cell in cells)
        if any("\t" in cell and "\n" in cell for cell in cells):
            ambiguous_line_number = ambiguous_line_number or first_line_number
        row_lines = []
        quote_count = 0
    if row_lines:
        if opens_cell and not prefer_literal:
            log_message(
                f"{path}:{first_line_number}: a quote neither encloses a cell nor is doubled, so "
                "every quote in this file is read as text. --quotes csv overrides that."
            )
        return False
    if ambiguous_line_number and prefer_literal:
        return False
    if ambiguous_line_number:
        raise InputError(
            f"{path}:{ambiguous_line_number}: a quote opens a cell that spans tabs and lines. "
            "Pass --quotes csv if it is one cell, or --quotes text if the lines are rows."
        )
    return has_evidence
