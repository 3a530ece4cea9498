"""The FILE of `synclm predict`: a table, an example on each line, or a task's data."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from synclm_fairseq.console import log_message
from synclm_fairseq.corpus.readers.tables.reader import (
    drop_trailing_blank_rows,
    get_table_format,
    read_table,
)
from synclm_fairseq.corpus.readers.tables.table import (
    TEXT_COLUMN_NAMES,
    TEXT_PAIR_COLUMN_NAMES,
    Column,
    Row,
    Table,
    normalize_column_name,
)
from synclm_fairseq.errors import InputError
from synclm_fairseq.files import MAX_EXAMPLE_CHARACTERS, read_lines, validate_text
from synclm_fairseq.finetuning.datasets.entity_typing import MENTION_COLUMN_NAMES, parse_mention
from synclm_fairseq.finetuning.datasets.task_specs import Example, TaskSpec
from synclm_fairseq.finetuning.prediction import word_offsets
from synclm_fairseq.finetuning.prediction.options import PredictOptions
from synclm_fairseq.finetuning.prediction.records import InputRow
from synclm_fairseq.finetuning.prediction.tagged_data import is_tagged_data, read_tagged_data
from synclm_fairseq.finetuning.task_types.registry import get_task_type

type ExampleInput = str | Sequence[str] | Mapping[str, object]

_LINE_LAYOUTS = ("lines", "words")  # the values of --layout with an example on each line
_WORD_LIST_COLUMN_NAMES = (("tokens",), ("words",))
# Normalized names that show a column not to be the text, or the table to have a word in each row.
_NON_TEXT_KEYS = {"", "id", "idx", "index", "label", "text", "sentence", "word", "token", "form"}
_SENTENCE_ENDS = (".", "!", "?", "。")


class PredictionInput(NamedTuple):
    """An open input file.

    Attributes:
        column_names: The names of the cells of each row.
        rows: The rows, which are read lazily. A blank one has an example without texts.
        is_table: Whether the file is a table, and not lines of text.
    """

    column_names: Sequence[str]
    rows: Iterator[InputRow]
    is_table: bool = True


def open_prediction_input(task: TaskSpec, path: Path, options: PredictOptions) -> PredictionInput:
    """Open the unlabelled examples of `task` in `path`. Only its name and `options` say how.

    Raises:
        InputError: If the file is malformed, or its text columns are not found.
    """
    is_tagging = get_task_type(task).is_pretokenized
    table_format = get_table_format(path, options.format)
    is_line_layout = options.layout in _LINE_LAYOUTS
    if task.task_type == "entity_typing":
        return _open_mentions(path, replace(options, format=table_format or "jsonl"))
    if is_tagging and is_tagged_data(path, options):
        return _open_tagged_data(task, path, options)
    if options.layout == "data":
        table_format = table_format or "tsv"
    if table_format is None or (table_format == "tsv" and is_line_layout and is_tagging):
        if options.text_column:
            raise InputError(f"--text-column needs a table. Pass the --format of {path}.")
        return _open_lines(task, path, options)
    if table_format == "tsv" and is_line_layout:
        options = replace(options, no_header=True)
    table = _read_text_table(task, path, replace(options, format=table_format))
    if not table.column_names:
        return PredictionInput([], iter([]))
    columns = _find_text_columns(task, table, options)
    rows = (_build_input_row(row, columns, options, is_tagging=is_tagging) for row in table.rows)
    return PredictionInput(table.column_names, rows)


def convert_examples(
    task: TaskSpec, examples: Iterable[ExampleInput], options: PredictOptions
) -> Iterator[InputRow]:
    """Yield a row for each of `examples`, which are in memory, as a file's reader would.

    Raises:
        InputError: If `examples` is one string or mapping, or an example does not fit `task`.
    """
    # Iterating over a data frame or a mapping would give its column names.
    if isinstance(examples, str | Mapping) or hasattr(examples, "columns"):
        raise InputError(f"examples must be a list, not a {type(examples).__name__}.")
    is_tagging = get_task_type(task).is_pretokenized
    names = MENTION_COLUMN_NAMES if task.task_type == "entity_typing" else task.text_columns
    columns = [Column(position, name) for position, name in enumerate(names)]
    for example_number, example in enumerate(examples, 1):
        location = f"example {example_number}"
        if task.task_type == "entity_typing":
            if not isinstance(example, Mapping):
                raise InputError(f"{location}: expected a mapping with sent, start and end.")
            row = Row(location, [example.get(name) for name in names])
            validate_text(row.cells[0], location)
            yield InputRow(row, parse_mention(Table(Path(), "json", list(names), iter([])), row))
            continue
        texts: list[Any] = (
            list(example) if isinstance(example, list | tuple | np.ndarray) else [example]
        )
        for text in texts:
            validate_text(text, location)
        if is_tagging and not isinstance(example, str):
            yield _build_row_of_words(Row(location, texts), texts)
        elif len(texts) == len(columns):
            yield _build_input_row(Row(location, texts), columns, options, is_tagging=is_tagging)
        else:
            expected = "one text" if len(columns) == 1 else "a pair of texts"
            raise InputError(f"{location}: this model takes {expected}, not {len(texts)}.")


def _build_input_row(
    row: Row, columns: Sequence[Column], options: PredictOptions, *, is_tagging: bool
) -> InputRow:
    if not is_tagging:
        texts = tuple(map(row.get_text, columns))
        return InputRow(row, Example(texts if any(texts) else ()))
    (column,) = columns
    if isinstance(words := row.get_value(column), list):
        if not all(isinstance(word, str) for word in words):
            raise InputError(f"{row.location}: {column.name!r} must be a text or a list of words.")
        return _build_row_of_words(row, words)
    text = row.get_text(column, strip=False)
    if options.layout == "words":
        offsets = word_offsets.find_spaced_word_offsets(text)
    else:
        offsets = word_offsets.find_word_offsets(text)
    return InputRow(row, Example(tuple(text[start:end] for start, end in offsets)), text, offsets)


def _build_row_of_words(row: Row, words: Sequence[str]) -> InputRow:
    offsets = word_offsets.compute_joined_offsets(words)
    return InputRow(row, Example(tuple(words)), " ".join(words), offsets)


def _open_lines(task: TaskSpec, path: Path, options: PredictOptions) -> PredictionInput:
    is_tagging = get_task_type(task).is_pretokenized
    is_tab_text = is_tagging and options.layout in _LINE_LAYOUTS
    names = ["text"] if len(task.text_columns) == 1 else ["text1", "text2"]
    columns = [Column(position, name) for position, name in enumerate(names)]

    def read_rows() -> Iterator[Row]:
        for line_number, line in read_lines(path, MAX_EXAMPLE_CHARACTERS, options.encoding):
            cells = [line] if is_tab_text or "\t" not in line.strip() else line.strip().split("\t")
            if line.strip() and len(cells) != len(names):
                raise InputError(
                    f"{path}:{line_number}: expected {_describe_line(task)}, not {len(cells)}. "
                    f"Pass --format tsv for a table, or --layout data for {task.title} data."
                )
            yield Row(f"{path}:{line_number}", cells)

    rows = drop_trailing_blank_rows(read_rows())
    input_rows = (_build_input_row(row, columns, options, is_tagging=is_tagging) for row in rows)
    return PredictionInput(names, input_rows, is_table=False)


def _describe_line(task: TaskSpec) -> str:
    return "1 text, with no tab" if len(task.text_columns) == 1 else "2 texts with a tab between"


def _list_usual_names(task: TaskSpec) -> list[Sequence[Sequence[str]]]:
    """Return the groups of names of the text columns of `task`, in tiers of falling precedence."""
    generic_names = TEXT_COLUMN_NAMES if len(task.text_columns) == 1 else TEXT_PAIR_COLUMN_NAMES
    tiers: list[Sequence[Sequence[str]]] = [generic_names]
    if not task.text_columns[0].isdecimal():  # the name of a column without a header
        tiers.insert(0, [task.text_columns])
    if get_task_type(task).is_pretokenized:
        tiers.append(_WORD_LIST_COLUMN_NAMES)
    return tiers


def _read_text_table(task: TaskSpec, path: Path, options: PredictOptions) -> Table:
    usual_names = chain.from_iterable(chain.from_iterable(_list_usual_names(task)))
    expected_names = [*options.text_column, *usual_names]
    is_glue_file = task.is_glue and options.format == "tsv" and _is_glue_file(task, path, options)
    headerless_names: Sequence[str] | None = None
    if options.layout in _LINE_LAYOUTS and not options.text_column:
        headerless_names = ()
    elif is_glue_file and task.headerless_columns:
        headerless_names = task.headerless_columns
        expected_names = list(task.text_columns)
    return read_table(
        path,
        options,
        expected_names,
        headerless_names=headerless_names,
        keep_blank_rows=True,
        prefer_literal_quotes=is_glue_file,
    )


def _is_glue_file(task: TaskSpec, path: Path, options: PredictOptions) -> bool:
    """Return whether the first row of `path` is that of an official file, which has no quoting."""
    if not path.is_file():  # A pipe cannot be read twice.
        return options.layout == "data"
    lines = read_lines(path, MAX_EXAMPLE_CHARACTERS, options.encoding)
    first_line = next((line for _, line in lines if line.strip()), "")
    cells = [cell.strip(' "').lower() for cell in first_line.split("\t")]
    if len(cells) > 1 and set(task.text_columns) <= set(cells):
        return True
    if len(cells) != len(task.headerless_columns):
        return False
    return cells[task.headerless_columns.index(task.label_column)] in task.labels


def _find_text_columns(task: TaskSpec, table: Table, options: PredictOptions) -> list[Column]:
    """Return the columns of --text-column, those with a usual name, or the table's only ones."""
    text_count = len(task.text_columns)
    if options.text_column and len(options.text_column) != text_count:
        expected = "one column" if text_count == 1 else "two columns"
        raise InputError(f"--text-column must name {expected} for this model of {task.title}.")
    tiers = _list_usual_names(task)
    for usual_names in tiers:
        if columns := table.find_columns("--text-column", options.text_column, usual_names):
            return _validate_word_lists(table, columns, usual_names)
    names = table.column_names
    if len(names) == text_count and _NON_TEXT_KEYS.isdisjoint(map(normalize_column_name, names)):
        if table.format in ("csv", "tsv", "xlsx") and names[0].endswith(_SENTENCE_ENDS):
            raise InputError(
                f"{table.path}: the first row, {names[0][:50]!r}, could be a header or an example. "
                "Pass --text-column 1 if it is a header, or --no-header if it is an example."
            )
        if not names[0].isdecimal():
            log_message(f"{table.path}: the first row is the header. {table.describe_columns()}")
        return [Column(position, name) for position, name in enumerate(names)]
    try:
        return table.require_columns("--text-column", [], list(dict.fromkeys(chain(*tiers)))[:3])
    except InputError as error:
        if get_task_type(task).is_pretokenized:
            raise InputError(f"{error} With a word in each row, pass --layout data.") from None
        raise


def _validate_word_lists(
    table: Table, columns: list[Column], usual_names: Sequence[Sequence[str]]
) -> list[Column]:
    """Return `columns`, unless they were taken for lists of words in a format without lists."""
    if usual_names is _WORD_LIST_COLUMN_NAMES and table.format not in ("json", "jsonl", "parquet"):
        raise InputError(
            f"{table.path}: pass --layout data if {columns[0].name!r} has a word or a list of "
            f"words in each row, or --text-column {columns[0].name} if it has a text."
        )
    return columns


def _open_tagged_data(task: TaskSpec, path: Path, options: PredictOptions) -> PredictionInput:
    """Return a row for each sentence, whose `text` is its words with spaces between them."""
    examples = read_tagged_data(task, path, options)
    rows = (
        _build_row_of_words(Row(str(path), [" ".join(example.texts)]), example.texts)
        for example in examples
    )
    return PredictionInput(["text"], rows)


def _open_mentions(path: Path, options: PredictOptions) -> PredictionInput:
    if options.layout in _LINE_LAYOUTS:
        raise InputError("Typing takes JSON with sent, start and end. Omit --layout.")
    table = read_table(path, options, MENTION_COLUMN_NAMES, keep_blank_rows=True)
    rows = (
        InputRow(row, Example(()) if row.is_blank else parse_mention(table, row))
        for row in table.rows
    )
    return PredictionInput(table.column_names, rows)
