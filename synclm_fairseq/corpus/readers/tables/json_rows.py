"""JSON and JSON Lines files, as rows."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any

from synclm_fairseq.corpus.readers.tables.table import Row, normalize_column_name
from synclm_fairseq.errors import InputError
from synclm_fairseq.files import (
    MAX_EXAMPLE_CHARACTERS,
    MAX_LINE_CHARACTERS,
    SURROGATE_PATTERN,
    read_lines,
)

_DECODER = json.JSONDecoder(strict=False)  # accepts a tab or a newline inside a string
_WHITESPACE_PATTERN = re.compile(r"\s*")
_MAX_COLUMN_COUNT = 16_384  # a spreadsheet's limit. Each row takes time linear in the count.


def read_json_rows(
    path: Path, encoding: str, column_names: list[str], *, validate_strings: bool
) -> Iterator[Row]:
    """Yield a row for each object in a file, and an empty row for each blank line of JSON Lines.

    Args:
        path: A file with an object on each line, which is streamed, or with an array of objects or
            indented objects, which is loaded whole.
        encoding: Its character encoding.
        column_names: Receives each key as it first occurs. Keys that differ only in letter case
            share a column, unless one object has both.
        validate_strings: Whether to refuse a string that is too long for an example, or that has
            half a surrogate pair.
    """
    index_by_key: dict[str, int] = {}
    index_by_normalized_key: dict[str, int] = {}
    for location, json_object in _read_json_values(path, encoding):
        if not isinstance(json_object, dict):
            raise InputError(
                f"{location}: expected a JSON object with named fields, such as "
                f'{{"text": ...}}, but found a value of type {type(json_object).__name__}.'
            )
        if validate_strings:
            _validate_strings(location, json_object)
        cells: list[Any] = [None] * len(column_names)
        for key, value in json_object.items():
            if key not in index_by_key:
                index = index_by_normalized_key.setdefault(normalize_column_name(key), len(cells))
                if index == len(cells) or column_names[index] in json_object:
                    index = len(cells)
                    column_names.append(key)
                    cells.append(None)
                index_by_key[key] = index
            cells[index_by_key[key]] = value
        if len(column_names) > _MAX_COLUMN_COUNT:
            raise InputError(f"{location}: the objects have over {_MAX_COLUMN_COUNT:,} keys.")
        yield Row(location, cells, json_object)


def _read_json_values(path: Path, encoding: str) -> Iterator[tuple[str, Any]]:
    """Yield the location and the value of each record. A blank line gives an empty object."""
    all_lines = read_lines(path, MAX_LINE_CHARACTERS, encoding)
    lines = dropwhile(lambda numbered_line: not numbered_line[1].strip(), all_lines)
    head_lines = list(islice(lines, 2))
    numbered_lines = chain(head_lines, lines)
    if head_lines and _is_multiline_value([line for _, line in head_lines]):
        text = "\n".join(line for _, line in numbered_lines)
        yield from _parse_values(text, path, head_lines[0][0])
        return
    for line_number, line in numbered_lines:
        yield from _parse_values(line if line.strip() else "{}", path, line_number)


def _is_multiline_value(head_lines: Sequence[str]) -> bool:
    """Return whether the first two lines start an array or an indented object.

    JSON Lines with a damaged first line does not, so it is refused without being loaded.
    """
    first_line = head_lines[0].strip()
    if first_line.startswith("{"):
        return not (first_line.endswith("}") or head_lines[-1].startswith('{"'))
    return first_line.startswith("[")


def _parse_values(text: str, path: Path, line_number: int) -> Iterator[tuple[str, Any]]:
    """Yield the top-level values of `text`, which starts at `line_number`, or an array's items."""
    end = 0
    counted_end = 0
    while (start := _WHITESPACE_PATTERN.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line_number += text.count("\n", counted_end, start)
        counted_end = start
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            line_number += text.count("\n", start, error.pos)
            raise InputError(
                f"{path}:{line_number}: not JSON: {error.msg} (column {error.colno})."
            ) from None
        except (RecursionError, ValueError):
            raise InputError(
                f"{path}:{line_number}: the JSON nests too deep, or has too long an integer."
            ) from None
        if isinstance(value, list):
            for item_number, item in enumerate(value, 1):
                yield f"{path}: item {item_number}", item
        else:
            yield f"{path}:{line_number}", value


def _validate_strings(location: str, json_object: dict[str, Any]) -> None:
    pending: list[Iterable[Any]] = [json_object, json_object.values()]
    while pending:
        for value in pending.pop():
            if isinstance(value, str):
                if len(value) > MAX_EXAMPLE_CHARACTERS:
                    raise InputError(
                        f"{location}: a text is longer than {MAX_EXAMPLE_CHARACTERS:,} characters."
                    )
                if not value.isascii() and SURROGATE_PATTERN.search(value):
                    raise InputError(f"{location}: a \\u escape is half of a surrogate pair.")
            elif isinstance(value, list):
                pending.append(value)
            elif isinstance(value, dict):
                pending += [value, value.values()]
