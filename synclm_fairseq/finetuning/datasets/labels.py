"""The names of labels: their form in a cell, their spelling and their order."""

import ast
import json
import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from synclm_fairseq.corpus.readers.tables.table import is_empty_cell

# What a test file has in place of a withheld label. Hugging Face writes -1.
PLACEHOLDER_LABELS = frozenset(["", "-1", "_", "-", "?"])
_INTEGRAL_DECIMAL_PATTERN = re.compile(r"(-?\d+)(\.0+|,00?)")
_MAX_INDEX_DIGITS = 9  # int() rejects a very long string


def parse_label(value: object, label_names: Sequence[str] = ()) -> str:
    """Return the label in the cell `value`, the same from every format: 1.0 is "1", TRUE is "true".

    Args:
        value: A string, a number, a Boolean or None. An empty cell gives an empty label.
        label_names: If given, an integer is an index into these.

    Raises:
        ValueError: If `value` is of another type, or is an integer that has no name.
    """
    if isinstance(value, list | dict | bytes):
        raise ValueError(f"the label is of type {type(value).__name__}, not a text or a number")
    label = "" if is_empty_cell(value) else " ".join(str(value).split())
    if match := _INTEGRAL_DECIMAL_PATTERN.fullmatch(label):
        label = match[1]
    elif label.lower() in ("true", "false"):
        label = label.lower()
    if label_names and label.removeprefix("-").isdecimal():
        if len(label) > _MAX_INDEX_DIGITS or not 0 <= int(label) < len(label_names):
            raise ValueError(
                f"the label is {label[:30]}, and only 0 to {len(label_names) - 1} have names"
            )
        label = label_names[int(label)]
    return sys.intern(label)


def parse_list_cell(value: object) -> list[Any] | None:
    """Return the list in the cell `value`, also as JSON or Python writes it, or None if it is none.

    Raises:
        ValueError: If `value` starts as a list of strings does, and is not one.
    """
    if isinstance(value, list):
        return value
    if not (isinstance(value, str) and value.startswith("[") and value.endswith("]")):
        return None
    with suppress(ValueError, RecursionError):
        return list(json.loads(value))
    if not value.startswith(("['", '["')):
        return None
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        items = ast.literal_eval(value)
        # NumPy writes no commas, and Python would then concatenate the strings.
        if isinstance(items, list) and repr(items).replace(" ", "") == value.replace(" ", ""):
            return items
    raise ValueError(f"{value[:30]!r} is not a list with commas. Save the data as JSON Lines")


def unify_label_case(labels: Iterable[str]) -> dict[str, str]:
    """Map each of `labels` to the first that differs at most in letter case and Unicode form."""
    first_spellings: dict[str, str] = {}
    return {
        label: first_spellings.setdefault(unicodedata.normalize("NFKC", label).casefold(), label)
        for label in dict.fromkeys(labels)
    }


def sort_labels(labels: Iterable[str]) -> list[str]:
    """Return the distinct `labels`, by value if all are numbers, and otherwise alphabetically."""
    sorted_labels = sorted(set(labels), key=lambda label: (label.casefold(), label))
    try:
        return sorted(sorted_labels, key=float)
    except ValueError:
        return sorted_labels
