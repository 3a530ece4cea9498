"""Finding the column of the words and the column of the tags: by flag, by name, or by content."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from synclm_fairseq.corpus.readers.tables.table import Column, Table, resolve_name_or_position
from synclm_fairseq.errors import InputError
from synclm_fairseq.finetuning.datasets import tag_schemes
from synclm_fairseq.finetuning.datasets.data_file import LabelMode
from synclm_fairseq.finetuning.datasets.labels import PLACEHOLDER_LABELS
from synclm_fairseq.finetuning.datasets.options import DataOptions
from synclm_fairseq.finetuning.datasets.tag_schemes import TagCounts
from synclm_fairseq.finetuning.datasets.task_specs import TaskSpec
from synclm_fairseq.finetuning.datasets.word_sentences import RowGroup, get_cell
from synclm_fairseq.finetuning.datasets.word_tables import CONLLU_FORMAT, WORD_COLUMN_NAMES

_SENTENCE_COLUMN_NAMES = ("sentence_id", "sent_id", "sentence #", "sentence_idx", "sentence")
_TAG_NAMES = ("tag", "tags", "label", "labels")
_ENTITY_TAG_NAMES = ("ner", "ner_tag", "ner_tags", "bio", "entity")
_OTHER_TAG_NAMES = ("pos", "pos_tag", "pos_tags", "upos", "xpos", "chunk_tags")
_NUMBER_PATTERN = re.compile(r"\d+([-.]\d+)?")
_MIN_WORDS_FOR_STATISTICS = 50


class WordColumns(NamedTuple):
    """The columns of the words and of the tags. Either is None if it is absent or not yet known."""

    word: Column | None
    tag: Column | None


def find_sentence_column(header: Table, options: DataOptions) -> Column | None:
    """Return the column of `header` that `options` or its name mark as identifying a sentence."""
    return header.find_column("--sentence-column", options.sentence_column, _SENTENCE_COLUMN_NAMES)


def find_named_columns(
    task: TaskSpec, header: Table, options: DataOptions, mode: LabelMode
) -> WordColumns:
    """Return the columns of `header` that `options` select, or that have usual names for `task`.

    Unless `mode` requires tags, the column of --label-column may be absent.
    """
    if len(options.text_column) > 1:
        raise InputError(f"--text-column must name one column for {task.title}.")
    word_column = header.find_column(
        "--text-column", "".join(options.text_column), WORD_COLUMN_NAMES
    ) or header.find_column("--text-column", "", ["text"])
    reference = options.label_column
    is_absent = reference and not resolve_name_or_position(reference, header.column_names)
    if mode is LabelMode.IGNORED or (mode is LabelMode.OPTIONAL and is_absent):
        return WordColumns(word_column, None)
    tiers: list[Sequence[str]] = [_TAG_NAMES]
    if task.name == "ner":
        tiers.insert(0, _ENTITY_TAG_NAMES)
    elif task.is_general:
        is_conllu = header.format == CONLLU_FORMAT
        tiers.append(["upos"] if is_conllu else _ENTITY_TAG_NAMES + _OTHER_TAG_NAMES)
    for names in tiers:
        if tag_column := header.find_column("--label-column", reference, names):
            return WordColumns(word_column, tag_column)
    return WordColumns(word_column, None)


def _is_numeric(value_counts: TagCounts) -> bool:
    return all(_NUMBER_PATTERN.fullmatch(value) for value in value_counts if value)


def _are_tags(value_counts: TagCounts) -> bool:
    return tag_schemes.are_span_tags(value_counts) or value_counts.keys() <= {"c", "i"}


def _select_word_column(counts_by_column: dict[Column, TagCounts]) -> Column:
    """Return the first column that holds neither numbers nor the tags of spans or errors."""
    for column, counts in counts_by_column.items():
        if not (_is_numeric(counts) or _are_tags(counts)):
            return column
    return next(iter(counts_by_column))


def _list_tag_columns(task: TaskSpec, counts_by_column: dict[Column, TagCounts]) -> list[Column]:
    """Return those of `counts_by_column` that could hold the tags of `task`."""
    columns = list(counts_by_column)

    def prefer(is_preferred: dict[Column, bool]) -> list[Column]:
        return [column for column in columns if is_preferred[column]] or columns

    items = counts_by_column.items()
    columns = prefer({column: not counts.keys() <= PLACEHOLDER_LABELS for column, counts in items})
    columns = prefer({column: not _is_numeric(counts) for column, counts in items})
    if not task.is_general:
        are_valid = tag_schemes.are_mostly_error_tags
        if task.task_type == "entity_recognition":
            are_valid = tag_schemes.are_mostly_entity_tags
        columns = [col for col in columns if are_valid(counts_by_column[col])] or columns[-1:]
        columns = prefer({col: not tag_schemes.are_chunk_tags(counts) for col, counts in items})
    return prefer({column: counts.keys() != {"O"} for column, counts in items})


def _validate_word_column(
    header: Table, sentences: Sequence[RowGroup], word_column: Column
) -> None:
    """Raise `InputError` if `word_column` is constant in most sentences, as an identifier is."""
    value_counts = [
        len({get_cell(cells, word_column.position) for _, cells in rows})
        for rows in sentences
        if len(rows) > 1
    ]
    if len(header.column_names) > 2 and 2 * value_counts.count(1) > len(value_counts):
        raise InputError(
            f"{header.path}: column {word_column.name} has one value for a whole sentence, so it "
            "does not hold the words. Pass --text-column."
        )


def infer_columns(
    task: TaskSpec,
    header: Table,
    sentences: Sequence[RowGroup],
    known_columns: WordColumns,
    sentence_column: Column | None,
    *,
    needs_tags: bool,
) -> tuple[Column, Column | None]:
    """Return the columns of the words and the tags, from `known_columns` or from the contents.

    Args:
        task: The task, which decides what a tag looks like.
        header: The file's columns, which are named by position if it has no header.
        sentences: Its rows.
        known_columns: The result of `find_named_columns`.
        sentence_column: The column that identifies the sentences, if any.
        needs_tags: Whether to look for the tags too. The result has none if no column is left.

    Raises:
        InputError: If several columns could hold the tags, or the words are not found.
    """
    word_column, tag_column = known_columns
    if word_column is not None and (tag_column is not None or not needs_tags):
        return word_column, tag_column
    counts_by_column = {
        Column(position, name): Counter(
            get_cell(cells, position) for rows in sentences for _, cells in rows
        )
        for position, name in enumerate(header.column_names)
        if Column(position, name) not in (*known_columns, sentence_column)
    }
    word_type_count = 0
    if word_column is None:
        if not counts_by_column:
            raise InputError(f"{header.path}: --label-column selects the file's only column.")
        word_column = _select_word_column(counts_by_column)
        _validate_word_column(header, sentences, word_column)
        word_type_count = len(counts_by_column.pop(word_column))
    if tag_column is not None or not needs_tags:
        return word_column, tag_column

    counts_by_column = {  # Numbers before the words are indices.
        column: counts
        for column, counts in counts_by_column.items()
        if column.position > word_column.position or not _is_numeric(counts)
    }
    tag_columns = _list_tag_columns(task, counts_by_column)
    if len(tag_columns) > 1:
        descriptions = []
        for column in tag_columns:
            tags = ", ".join(tag[:20] for tag, _ in counts_by_column[column].most_common(3))
            descriptions.append(f"column {column.name} ({tags})")
        raise InputError(
            f"{header.path}: the tags could be in {' or '.join(descriptions[:8])}. "
            "Pass --label-column."
        )
    if not tag_columns:
        return word_column, None
    tag_counts = counts_by_column[tag_columns[0]]
    may_be_swapped = task.is_general and 0 < word_type_count < len(tag_counts)
    is_large = tag_counts.total() >= _MIN_WORDS_FOR_STATISTICS
    if may_be_swapped and is_large and not tag_schemes.are_span_tags(tag_counts):
        raise InputError(
            f"{header.path}: column {tag_columns[0].name} has more distinct values than column "
            f"{word_column.name}, so either could hold the words. Pass --text-column."
        )
    return word_column, tag_columns[0]
