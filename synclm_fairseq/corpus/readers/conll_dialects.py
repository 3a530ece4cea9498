"""Conversion of CoNLL-U Plus, CoNLL-2009 and eight-column CoNLL-X to CoNLL-U's ten columns."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from synclm_fairseq.errors import InputError
from synclm_fairseq.files import read_lines

_CONLLU_NAMES = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
# Its tags and features are not those of Universal Dependencies, and its P columns are predicted.
_CONLL_2009_NAMES = ("ID", "FORM", "LEMMA", "", "XPOS", "", "", "", "HEAD", "", "DEPREL", "")
_CONLL_X_NAMES = _CONLLU_NAMES[:8]
_HEADER_PATTERN = re.compile(r"#\s*global\.columns\s*=(.*)")
_BROKEN_ROW_PATTERN = re.compile(r"\d+\t\s*")  # its FORM is whitespace with a line break
_MAX_BROKEN_ROW_LINES = 100

NumberedLines = Iterator[tuple[int, str]]


class _ColumnLayout(NamedTuple):
    """Where a dialect has the columns of CoNLL-U.

    Attributes:
        indices: The index of each CoNLL-U column, or None if the dialect lacks it.
        column_count: The minimum count of columns in a row. Further columns are ignored.
    """

    indices: list[int | None]
    column_count: int


def read_conllu_lines(path: Path) -> NumberedLines:
    """Yield the numbered lines of `path`, with every word's row in the ten columns of CoNLL-U.

    The layout is that of the latest `# global.columns` comment, or else that of the first row.

    Raises:
        InputError: If `# global.columns` lacks FORM, or a row lacks a column of its dialect.
    """
    layout = None
    is_layout_known = False
    word_count = 0
    lines = read_lines(path)
    for line_number, line in lines:
        if not line or line.isspace():
            word_count = 0
        elif line[0] == "#":
            if match := _HEADER_PATTERN.match(line):
                names = tuple(match[1].upper().split())
                if "FORM" not in names:
                    raise InputError(f"{path}:{line_number}: global.columns has no FORM column.")
                layout = _build_layout(names)
                is_layout_known = True
        elif line[-1].isspace() and _BROKEN_ROW_PATTERN.fullmatch(line):
            line = _join_broken_row(line, lines)
        else:
            if not is_layout_known:
                layout = _build_layout(_infer_column_names(split_row(line)))
                is_layout_known = True
            if layout:
                word_count += 1
                line = _convert_row(line, layout, word_count, f"{path}:{line_number}")
        yield line_number, line


def split_row(line: str) -> list[str]:
    """Split `line`, without its trailing whitespace, at tabs or, if it has none, at spaces."""
    return line.rstrip().split("\t" if "\t" in line else None)


def _infer_column_names(columns: list[str]) -> tuple[str, ...]:
    """Return the column names of a file without a header, whose first row has `columns`."""
    if len(columns) >= len(_CONLL_2009_NAMES):
        head = columns[_CONLL_2009_NAMES.index("HEAD")]
        if head.isdecimal() and not columns[_CONLLU_NAMES.index("HEAD")].isdecimal():
            return _CONLL_2009_NAMES
    if len(columns) > len(_CONLLU_NAMES):
        return (*_CONLLU_NAMES, "")
    return _CONLL_X_NAMES if len(columns) == len(_CONLL_X_NAMES) else _CONLLU_NAMES


def _build_layout(names: tuple[str, ...]) -> _ColumnLayout | None:
    """Return the layout of the columns `names`, or None if rows need no conversion."""
    if names == _CONLLU_NAMES:
        return None
    indices = [names.index(name) if name in names else None for name in _CONLLU_NAMES]
    return _ColumnLayout(indices, 1 + max(index for index in indices if index is not None))


def _convert_row(line: str, layout: _ColumnLayout, word_number: int, location: str) -> str:
    """Return `line` in CoNLL-U's columns. `word_number` is its ID, if `layout` has none."""
    columns = split_row(line)
    if len(columns) < layout.column_count:
        raise InputError(
            f"{location}: {len(columns)} columns where the file's other rows or its "
            f"global.columns have at least {layout.column_count}."
        )
    converted = ["_" if index is None else columns[index] for index in layout.indices]
    if layout.indices[0] is None:
        converted[0] = str(word_number)
    return "\t".join(converted)


def _join_broken_row(first_line: str, lines: NumberedLines) -> str:
    """Complete the row of a line break, which spaCy writes unescaped, from the next `lines`.

    The word has no characters and is followed by a space.
    """
    fragments = [first_line]
    for _, line in islice(lines, _MAX_BROKEN_ROW_LINES):
        fragments.append(line)
        if line.strip():
            break
    if not fragments[-1][:1].isspace():  # the row is truncated, which `parse_table` reports
        return "\n".join(fragments)
    padding = "\n" * (len(fragments) - 1)  # keeps the line numbers of the later rows
    return "".join(fragments).replace("SpaceAfter=No", "_") + padding
