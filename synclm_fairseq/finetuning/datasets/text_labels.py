"""The gold answer in a row of a table of texts: a class, a set of classes, or a score."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from synclm_fairseq.finetuning.datasets.labels import parse_label, parse_list_cell
from synclm_fairseq.finetuning.datasets.options import NO_LABEL_SEPARATOR
from synclm_fairseq.finetuning.datasets.task_specs import TaskSpec

_BINARY_ALIASES = {"false": "0", "negative": "0", "no": "0"}
_BINARY_ALIASES |= {"true": "1", "positive": "1", "yes": "1"}
_USUAL_SEPARATORS = ("|", ";", ",", " ")
_THOUSANDS_PATTERN = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_MAX_SCORE = 1e30  # scores are trained and predicted in fp32


def parse_preset_label(task: TaskSpec, value: object, label_names: Sequence[str]) -> str:
    """Return the label of the GLUE `task` in the cell `value`, or raise `ValueError`.

    An integer is an index into `label_names`, or else follows Hugging Face's order of the classes,
    which is that of `task.labels`.
    """
    label = parse_label(value, label_names or task.labels).lower().replace(" ", "_")
    if label in task.label_aliases:
        return task.labels[task.label_aliases.index(label)]
    if (label := _BINARY_ALIASES.get(label, label)) in task.labels:
        return label
    raise ValueError(f"the label is {parse_label(value)[:30]!r}, not {' or '.join(task.labels)}")


def parse_class(value: object, label_names: Sequence[str]) -> str:
    """Return the one label in the cell `value`, with `label_names` for integers."""
    if label := parse_label(value, label_names):
        return label
    raise ValueError("the label is empty")


def parse_label_set(value: object, separator: str, label_names: Sequence[str]) -> list[str]:
    """Return the sorted labels in the cell `value`: a list, or a text with `separator` in it.

    Integers are indices into `label_names`, if there are any.
    """
    items = parse_list_cell(value)
    if items is None:
        is_separated = isinstance(value, str) and separator not in ("", NO_LABEL_SEPARATOR)
        items = str(value).split(separator) if is_separated else [value]
    if len(items) > 2 and all(str(item) in ("0", "1", "0.0", "1.0") for item in items):
        if len(label_names) != len(items):
            raise ValueError(
                f"the labels are a vector of 0 and 1. Pass {len(items)} names with --label-names"
            )
        return parse_indicators(items, label_names)
    return sorted({parse_label(item, label_names) for item in items} - {""})


def parse_indicators(values: Sequence[object], label_names: Sequence[str]) -> list[str]:
    """Return the sorted `label_names` whose cell in `values` is 1 or true, and not 0 or empty."""
    labels = []
    for name, value in zip(label_names, values, strict=True):
        indicator = parse_label(value).lower()
        indicator = _BINARY_ALIASES.get(indicator, indicator)
        if indicator not in ("", "0", "1"):
            raise ValueError(f"{name!r} is {indicator[:30]!r}, not 0 or 1")
        if indicator == "1":
            labels.append(name)
    return sorted(labels)


def is_list_cell(value: object) -> bool:
    """Return whether the cell `value` holds a list, even a malformed one."""
    try:
        return parse_list_cell(value) is not None
    except ValueError:
        return True


def find_combined_label(labels: Iterable[str]) -> tuple[str, str] | None:
    """Return one of `labels` that may be several, and its separator, or None if there is none.

    Each part of such a label is a label too or, except between spaces, part of another label.
    """
    distinct_labels = dict.fromkeys(labels)
    for separator in _USUAL_SEPARATORS:
        parts_by_label = {
            label: {part.strip() for part in label.split(separator)} for label in distinct_labels
        }
        part_counts = Counter(part for parts in parts_by_label.values() for part in parts)
        for label, parts in parts_by_label.items():
            if separator == " ":
                is_combined = all(part in distinct_labels for part in parts)
            else:
                is_combined = any(part_counts[part] > 1 for part in parts)
            if len(parts) > 1 and is_combined:
                return label, separator
    return None


def parse_score(task: TaskSpec, value: object) -> float:
    """Return the score in the cell `value`, which may have a decimal comma, or raise `ValueError`.

    It must be finite, and within the `score_range` of `task`.
    """
    min_score, max_score = task.score_range
    text = "" if value is None else str(value).strip()
    with suppress(ValueError):
        score = float(text.replace(",", "."))
        if min_score <= score <= max_score and abs(score) < _MAX_SCORE:
            return score
    expected = "a number" if task.is_general else f"from {min_score:g} to {max_score:g}"
    raise ValueError(f"the score is {text[:30]!r}, not {expected}")


def find_ambiguous_score(values: Iterable[Any]) -> str | None:
    """Return a cell such as `1,250`, unless another of `values` shows a comma to be decimal."""
    texts = [value.strip() for value in values if isinstance(value, str) and "," in value]
    return texts[0] if texts and all(map(_THOUSANDS_PATTERN.fullmatch, texts)) else None
