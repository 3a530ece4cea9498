"""A table in any format: its column names, its rows, and the look-up of columns."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from synclm_fairseq.console import strip_control_characters
from synclm_fairseq.errors import InputError

# The usual names of one text column, and of the two columns of a pair.
TEXT_COLUMN_NAMES = (("text",), ("sentence",))
TEXT_PAIR_COLUMN_NAMES = (
    ("text", "text_pair"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("sentence1", "sentence2"),
    ("sentence_a", "sentence_b"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
)
_NAME_SEPARATOR_PATTERN = re.compile(r"[\s_\-\ufeff]+")
_MAX_LISTED_CHARACTERS = 300


def normalize_column_name(name: str) -> str:
    """Drop the letter case, spaces, hyphens and underscores of `name`, for comparison."""
    return _NAME_SEPARATOR_PATTERN.sub("", name).casefold()


def is_empty_cell(value: object) -> bool:
    """Return whether the cell `value` is null, NaN, or a string of whitespace."""
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


def resolve_name_or_position(reference: str, names: Sequence[str]) -> list[int]:
    """Return the indices in `names` that `reference` selects, as a name or a position from 1."""
    if reference in names:
        return [index for index, name in enumerate(names) if name == reference]
    key = normalize_column_name(reference)
    indices = [index for index, name in enumerate(names) if normalize_column_name(name) == key]
    return indices or [index for index in range(len(names)) if str(index + 1) == reference]


class Column(NamedTuple):
    """A column: its `position` in `Row.cells`, from 0, and its `name` as the file spells it."""

    position: int
    name: str


class Row(NamedTuple):
    """One row of a table, or one JSON object.

    Attributes:
        location: The file, and the row's first line or its number, for messages.
        cells: The value in each column. CSV and TSV give strings. The other formats keep their
            types, such as numbers, lists and None.
        json_object: The object as the file has it, if the format is JSON.
    """

    location: str
    cells: Sequence[Any]
    json_object: Mapping[str, Any] | None = None

    @property
    def is_blank(self) -> bool:
        """Whether every cell is empty."""
        return all(map(is_empty_cell, self.cells))

    def get_value(self, column: Column) -> Any:
        """Return the value in `column`, or None if the row has none."""
        return self.cells[column.position] if column.position < len(self.cells) else None

    def get_text(self, column: Column, *, strip: bool = True) -> str:
        """Return the value in `column` as a string, which is empty for null.

        Args:
            column: A column of this row's table.
            strip: Whether to remove leading and trailing whitespace.

        Raises:
            InputError: If the value is a list, an object or binary data.
        """
        value = self.get_value(column)
        if isinstance(value, list | dict | bytes):
            raise InputError(
                f"{self.location}: {column.name!r} holds a value of type {type(value).__name__}, "
                "where a text is expected. Each JSON object must be one row, as pandas writes it "
                'with orient="records".'
            )
        if not isinstance(value, str):
            return "" if is_empty_cell(value) else str(value)
        return value.strip() if strip else value


@dataclass
class Table:
    """An open table.

    Attributes:
        path: The file.
        format: One of `options.TABLE_FORMATS`.
        column_names: The header. A JSON key that first occurs late is appended as `rows` advances.
        rows: The rows below the header. They are read lazily, and only once.
        class_names: By column name, the names of the integer labels of a Parquet file that Hugging
            Face's `datasets` wrote.
    """

    path: Path
    format: str
    column_names: list[str]
    rows: Iterator[Row]
    class_names: Mapping[str, list[str]] = field(default_factory=dict)

    def find_columns(
        self, flag: str, references: Sequence[str], usual_names: Iterable[Sequence[str]]
    ) -> list[Column] | None:
        """Return the columns that the user selected, or else those with usual names.

        Args:
            flag: The flag that selects these columns, such as `--text-column`, for messages.
            references: The flag's values, each a name or a position from 1. May be empty.
            usual_names: Alternative groups of names, such as `[("text",), ("text1", "text2")]`.
                A group matches if the table has all of it. One that is part of a larger matching
                group is ignored.

        Returns:
            The columns, or None if `references` is empty and no group matches.

        Raises:
            InputError: If a reference selects no column, or several readings are possible.
        """
        if references:
            return [self._resolve_column(flag, reference) for reference in references]
        present_keys = set(map(normalize_column_name, self.column_names))
        groups = dict.fromkeys(tuple(map(normalize_column_name, names)) for names in usual_names)
        matches = [group for group in groups if present_keys.issuperset(group)]
        readings = [
            [self._resolve_column(flag, key, by_key=True) for key in group]
            for group in matches
            if not any(set(group) < set(other_group) for other_group in matches)
        ]
        if len(readings) > 1:
            alternatives = " or ".join(
                " with ".join(repr(column.name) for column in columns) for columns in readings
            )
            raise InputError(f"{self.path}: the column could be {alternatives}. Pass {flag}.")
        return readings[0] if readings else None

    def require_columns(
        self, flag: str, references: Sequence[str], usual_names: Sequence[Sequence[str]]
    ) -> list[Column]:
        """Like `find_columns`, but raise `InputError` if no group of `usual_names` matches."""
        columns = self.find_columns(flag, references, usual_names)
        if columns is None:
            expected_names = " or ".join(" with ".join(map(repr, names)) for names in usual_names)
            raise InputError(
                f"{self.path}: no column is named {expected_names}. {self.describe_columns()} "
                f"Pass {flag} with a name or a position from 1{self._get_header_hint()}."
            )
        return columns

    def find_column(self, flag: str, reference: str, usual_names: Iterable[str]) -> Column | None:
        """Like `find_columns`, for one column. An empty `reference` means that none is given."""
        groups = [(name,) for name in usual_names]
        columns = self.find_columns(flag, [reference] if reference else [], groups)
        return columns[0] if columns else None

    def require_column(self, flag: str, reference: str, usual_names: Iterable[str]) -> Column:
        """Like `require_columns`, for one column. An empty `reference` means that none is given."""
        groups = [(name,) for name in usual_names]
        return self.require_columns(flag, [reference] if reference else [], groups)[0]

    def describe_columns(self) -> str:
        """Return a sentence that lists the column names, for an error message."""
        if not self.column_names:
            return "The file has no rows."
        names = strip_control_characters(", ".join(map(repr, self.column_names)))
        if len(names) > _MAX_LISTED_CHARACTERS:
            names = f"{names[:_MAX_LISTED_CHARACTERS]}..."
        return f"The columns are {names}."

    def _get_header_hint(self) -> str:
        has_header_row = self.format in ("csv", "tsv", "xlsx")
        return ", and --no-header if the first row is data" if has_header_row else ""

    def _resolve_column(self, flag: str, reference: str, *, by_key: bool = False) -> Column:
        names = self.column_names
        candidates = [normalize_column_name(name) for name in names] if by_key else names
        indices = resolve_name_or_position(reference, candidates)
        if not indices:
            raise InputError(
                f"{self.path}: {flag} {reference} selects no column. {self.describe_columns()}"
            )
        if len(indices) > 1:
            positions = " and ".join(str(index + 1) for index in indices)
            raise InputError(
                f"{self.path}: the columns {positions} are all named {names[indices[0]]!r}. "
                f"Pass {flag} with a position."
            )
        return Column(indices[0], names[indices[0]])
