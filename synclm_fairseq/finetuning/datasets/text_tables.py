"""A table with a text or a pair of texts in each row: GLUE's files, and the user's own."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from synclm_fairseq.console import log_message
from synclm_fairseq.corpus.readers.tables.reader import get_table_format, read_table
from synclm_fairseq.corpus.readers.tables.table import (
    TEXT_COLUMN_NAMES,
    TEXT_PAIR_COLUMN_NAMES,
    Column,
    Row,
    Table,
    resolve_name_or_position,
)
from synclm_fairseq.errors import InputError
from synclm_fairseq.finetuning.datasets import text_labels
from synclm_fairseq.finetuning.datasets.data_file import DataFile, LabelMode
from synclm_fairseq.finetuning.datasets.labels import PLACEHOLDER_LABELS
from synclm_fairseq.finetuning.datasets.options import NO_LABEL_SEPARATOR, DataOptions
from synclm_fairseq.finetuning.datasets.task_specs import Answer, Example, TaskSpec

_MULTI_LABEL_TYPE = "multi_label_classification"
_LABEL_NAMES = ("label", "labels")
_OTHER_LABEL_NAMES = ("class", "category", "target", "sentiment", "gold_label")
_SCORE_NAMES = ("label", "score", "target", "rating")
_IDENTIFIER_NAME_PATTERN = re.compile(r"(.*[ _-])?(id|idx|index)|unnamed.*|", re.IGNORECASE)

type NameGroups = Sequence[Sequence[str]]
type AnswerParser = Callable[[Row], Answer]


def _list_text_name_tiers(task: TaskSpec, mode: LabelMode) -> list[NameGroups]:
    """Return the usual names of the text columns, in tiers of falling precedence."""
    if task.is_general and mode is LabelMode.DEFINE_TASK:
        return [TEXT_COLUMN_NAMES + TEXT_PAIR_COLUMN_NAMES]
    task_names = [names for names in (task.text_columns, task.alternative_text_columns) if names]
    is_pair = len(task.text_columns) == 2
    return [task_names, TEXT_PAIR_COLUMN_NAMES if is_pair else TEXT_COLUMN_NAMES]


def _list_label_name_tiers(task: TaskSpec) -> list[Sequence[str]]:
    tiers = [_SCORE_NAMES] if task.task_type == "regression" else [_LABEL_NAMES, _OTHER_LABEL_NAMES]
    return [*tiers] if task.is_general else [(task.label_column,), *tiers]


def _find_label_columns(
    task: TaskSpec, table: Table, options: DataOptions, mode: LabelMode
) -> list[Column]:
    """Return the label column, or the columns of 0 and 1 that --label-column lists, or none."""
    if mode is LabelMode.IGNORED:
        return []
    references = [options.label_column] if options.label_column else []
    if task.name == "classify" and references and references[0] not in table.column_names:
        references = options.label_column.split(",")
    tiers = [[(name,) for name in names] for names in _list_label_name_tiers(task)]
    is_absent = references and not resolve_name_or_position(references[0], table.column_names)
    if is_absent and mode is LabelMode.OPTIONAL:
        return []
    for usual_names in tiers:
        if columns := table.find_columns("--label-column", references, usual_names):
            return columns
    if mode is LabelMode.OPTIONAL:
        return []
    return table.require_columns("--label-column", [], tiers[0])


def _find_text_columns(
    task: TaskSpec,
    table: Table,
    options: DataOptions,
    mode: LabelMode,
    label_columns: Sequence[Column],
) -> list[Column]:
    tiers = _list_text_name_tiers(task, mode)
    text_count = len(task.text_columns)
    if not task.is_general and len(options.text_column) not in (0, text_count):
        expected = "one column" if text_count == 1 else "two columns"
        raise InputError(f"--text-column must name {expected} for {task.title}.")
    for usual_names in tiers:
        if columns := table.find_columns("--text-column", options.text_column, usual_names):
            if not set(columns).isdisjoint(label_columns):
                raise InputError(f"{table.path}: --text-column and --label-column are one column.")
            return columns
    other_columns = [
        Column(position, name)
        for position, name in enumerate(table.column_names)
        if Column(position, name) not in label_columns
    ]
    is_only_other = label_columns and len(other_columns) == text_count == 1
    if is_only_other and not _IDENTIFIER_NAME_PATTERN.fullmatch(other_columns[0].name):
        return other_columns
    return table.require_columns("--text-column", [], tiers[0][:3])


def _resolve_task(
    task: TaskSpec,
    options: DataOptions,
    rows: Sequence[Row],
    text_columns: Sequence[Column],
    label_columns: Sequence[Column],
) -> TaskSpec:
    """Give the general `task` the text columns of its training file, and several labels if any."""
    task = replace(task, text_columns=tuple(column.name for column in text_columns))
    if task.task_type != "classification" or options.label_separator == NO_LABEL_SEPARATOR:
        return task
    has_lists = any(text_labels.is_list_cell(row.get_value(label_columns[0])) for row in rows)
    if has_lists or options.label_separator or len(label_columns) > 1:
        return task.with_task_type(_MULTI_LABEL_TYPE)
    return task


def _create_answer_parser(
    task: TaskSpec, table: Table, options: DataOptions, label_columns: Sequence[Column]
) -> AnswerParser:
    if not label_columns:
        return lambda row: None
    if len(label_columns) > 1:
        names = [column.name for column in label_columns]
        return lambda row: text_labels.parse_indicators([*map(row.get_value, label_columns)], names)
    (column,) = label_columns
    label_names = options.label_names or table.class_names.get(column.name, ())
    if task.task_type == "regression":
        return lambda row: text_labels.parse_score(task, row.get_value(column))
    if task.task_type == _MULTI_LABEL_TYPE:
        separator = options.label_separator
        return lambda row: text_labels.parse_label_set(
            row.get_value(column), separator, label_names
        )
    if task.is_general:
        return lambda row: text_labels.parse_class(row.get_value(column), label_names)
    return lambda row: text_labels.parse_preset_label(task, row.get_value(column), label_names)


def _are_labels_withheld(rows: Sequence[Row], label_columns: Sequence[Column]) -> bool:
    values = (row.get_value(column) for row in rows for column in label_columns)
    return all(
        value is None or str(value).strip().removesuffix(".0") in PLACEHOLDER_LABELS
        for value in values
    )


def _reject_ambiguous_labels(
    data_file: DataFile, options: DataOptions, rows: Sequence[Row], column: Column
) -> None:
    if data_file.task.task_type == "regression":
        if score := text_labels.find_ambiguous_score(row.get_value(column) for row in rows):
            raise InputError(
                f"{data_file.path}: the comma in the score {score} could mark decimals or "
                "thousands. Write the scores with a decimal point and no digit grouping."
            )
        scores = [example.gold for example in data_file.examples]
        last_text = "".join(data_file.examples[-1].texts).lower()
        if re.search(r"^(grand )?(total|sum)", last_text) and math.isclose(
            2 * scores[-1], sum(scores), rel_tol=1e-3
        ):
            raise InputError(
                f"{rows[-1].location}: this row is a total, not an example. Delete it."
            )
    elif data_file.task.task_type == "classification" and not options.label_separator:
        labels = (example.gold for example in data_file.examples)
        if combined := text_labels.find_combined_label(labels):
            label, separator = combined
            raise InputError(
                f"{data_file.path}: {label[:50]!r} could be one label or several. Pass "
                f"--label-separator {separator!r} or --label-separator {NO_LABEL_SEPARATOR}."
            )


def _report_malformed_rows(errors: Sequence[str], *, skip_bad_rows: bool) -> None:
    if errors and skip_bad_rows:
        log_message(f"Skipped {len(errors):,} malformed rows, such as {errors[0]}")
    elif errors:
        remainder = f" {len(errors) - 1:,} more rows are malformed." if len(errors) > 1 else ""
        raise InputError(f"{errors[0]}{remainder} For a training file, there is --skip-bad-rows.")


def _get_part(task: TaskSpec, path: Path) -> str:
    if not task.has_parts:
        return ""
    match = re.search("(mis)?matched", path.name.lower())
    return match[0] if match else "matched"


def _open_table(
    task: TaskSpec, path: Path, options: DataOptions, mode: LabelMode, errors: list[str]
) -> Table:
    """Open `path`, and append the message of each row of the wrong width to `errors`."""
    if task.is_glue and options.format == "auto" and get_table_format(path) is None:
        options = replace(options, format="tsv")
    expected_names = [
        *options.text_column,
        options.label_column,
        *chain.from_iterable(chain.from_iterable(_list_text_name_tiers(task, mode))),
        *_list_label_name_tiers(task)[0],
    ]
    has_column_flags = options.text_column or options.label_column
    return read_table(
        path,
        options,
        expected_names,
        headerless_names=None if has_column_flags else task.headerless_columns or None,
        prefer_literal_quotes=task.is_glue,
        on_malformed_row=lambda error: errors.append(str(error)),
    )


def read_text_table(task: TaskSpec, path: Path, options: DataOptions, mode: LabelMode) -> DataFile:
    """Read a table for a classification or regression `task`.

    Args:
        task: The task, which gives the usual names of the columns, and the valid labels.
        path: The file. For a GLUE task, one without a table's extension is TSV.
        options: The format, the columns, and whether to skip malformed rows.
        mode: What to do with the labels.

    Raises:
        InputError: If a column is missing or ambiguous, or a row is malformed and not skipped.
    """
    errors: list[str] = []
    table = _open_table(task, path, options, mode, errors)
    rows = list(table.rows)
    if not (rows or errors):
        return DataFile(path, task, [], {})
    label_columns = _find_label_columns(task, table, options, mode)
    text_columns = _find_text_columns(task, table, options, mode, label_columns)
    if mode is LabelMode.OPTIONAL and _are_labels_withheld(rows, label_columns):
        label_columns = []
    defines_task = task.is_general and mode is LabelMode.DEFINE_TASK
    if defines_task:
        task = _resolve_task(task, options, rows, text_columns, label_columns)

    parse_answer = _create_answer_parser(task, table, options, label_columns)
    part = _get_part(task, path)
    examples = []
    for row in rows:
        texts = tuple(map(row.get_text, text_columns))
        try:
            if task.is_general and label_columns and not any(texts):
                raise ValueError("the text is empty")
            examples.append(Example(texts, parse_answer(row), part=part))
        except ValueError as error:
            errors.append(f"{row.location}: {error}.")

    columns = {"text": [column.name for column in text_columns]}
    if label_columns:
        columns["label"] = [column.name for column in label_columns]
    data_file = DataFile(path, task, examples, columns)
    # First, because an empty cell is not malformed if a cell can have several labels.
    if defines_task and examples:
        _reject_ambiguous_labels(data_file, options, rows, label_columns[0])
    _report_malformed_rows(errors, skip_bad_rows=options.skip_bad_rows)
    return data_file
