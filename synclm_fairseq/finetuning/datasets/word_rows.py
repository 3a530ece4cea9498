"""The words and the unconverted tags of a file with a word, or a list of words, in each row."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from synclm_fairseq.console import log_message
from synclm_fairseq.corpus.readers.tables.table import Column, Table
from synclm_fairseq.errors import InputError
from synclm_fairseq.finetuning.datasets import word_columns
from synclm_fairseq.finetuning.datasets.data_file import LabelMode
from synclm_fairseq.finetuning.datasets.labels import parse_list_cell
from synclm_fairseq.finetuning.datasets.options import DataOptions
from synclm_fairseq.finetuning.datasets.task_specs import TaskSpec
from synclm_fairseq.finetuning.datasets.word_columns import WordColumns
from synclm_fairseq.finetuning.datasets.word_sentences import (
    RowGroup,
    count_columns,
    get_cell,
    read_sentence_rows,
)
from synclm_fairseq.finetuning.datasets.word_tables import WordRow, WordTable, open_word_table

_HEAD_ROW_COUNT = 50
_MAX_LONE_SENTENCE_WORDS = 100  # a file's only sentence, if longer, is several without breaks
_MIN_WORDS_TO_SUSPECT_HEADER = 20
_LANGUAGE_PREFIX_PATTERN = re.compile(r"[a-z]{2,3}(-[a-z]+)*:|simple:")  # as in WikiANN
_QUOTED_COMMA_PATTERN = re.compile('"([^",]*,[^"]*)"')  # Excel quotes a comma even between tabs
_ESCAPED_QUOTES = {'\\"': '"', '""""': '"'}  # as FCE and as a spreadsheet write a quote


class TaggedSentence(NamedTuple):
    """A sentence's `words`, their `tags` (empty if it has none), and their rows' `locations`."""

    words: tuple[str, ...]
    tags: list[str]
    locations: list[str]


class TaggedRows(NamedTuple):
    """A file's `sentences`, its `columns` by role, and any `class_names` of its integer tags."""

    sentences: list[TaggedSentence]
    columns: dict[str, list[str]]
    class_names: Sequence[str]


def _parse_sequence_cell(cell: Any) -> list[Any]:
    items = parse_list_cell(cell)
    return cell.split() if items is None else items


def _has_sentence_in_each_row(head_rows: Sequence[WordRow], columns: WordColumns) -> bool:
    """Return whether the words are lists, or most words and tags are several, with spaces."""
    rows = [cells for _, cells in head_rows if cells]
    if any(isinstance(cell, list) for cells in rows for cell in cells):
        return True
    if columns.word is None:
        return False
    words = [get_cell(cells, columns.word.position) for cells in rows]
    if words and all(word.startswith(("['", '["')) for word in words):
        return True
    positions = [column.position for column in columns if column is not None]
    spaced_count = sum(all(" " in get_cell(cells, index) for index in positions) for cells in rows)
    return 2 * spaced_count > len(rows)


def _read_token_lists(table: WordTable, word: Column, tag: Column | None) -> list[TaggedSentence]:
    sentences = []
    for location, cells in table.rows:
        try:
            words = _parse_sequence_cell(get_cell(cells, word.position))
            tags = [] if tag is None else _parse_sequence_cell(get_cell(cells, tag.position))
            if not all(isinstance(item, str | int | float) for item in (*words, *tags)):
                raise ValueError("the words and the tags must be lists of strings or numbers")
            if tags and len(tags) != len(words):
                raise ValueError(f"{len(words)} words have {len(tags)} tags")
        except ValueError as error:
            raise InputError(f"{table.path}{location}: {error}.") from None
        if words:
            tags = list(map(str, tags)) or [""] * len(words)
            sentences.append(TaggedSentence(tuple(map(str, words)), tags, [location] * len(words)))
    return sentences


def _unquote_word(cell: str) -> str:
    if match := _QUOTED_COMMA_PATTERN.fullmatch(cell):
        return match[1]
    return _ESCAPED_QUOTES.get(cell, cell)


def _extract_sentence(
    table: WordTable, rows: RowGroup, word: Column, tag: Column | None, width: int
) -> TaggedSentence:
    for location, cells in rows:
        if len(cells) > width:
            raise InputError(
                f"{table.path}{location}: {len(cells)} columns where the other rows have {width}."
            )
        if not get_cell(cells, word.position):
            raise InputError(f"{table.path}{location}: expected a word, and its cell is empty.")
    words = [cells[word.position] for _, cells in rows]
    if table.format in ("text", "tsv"):
        words = list(map(_unquote_word, words))
    tags = ["" if tag is None else get_cell(cells, tag.position) for _, cells in rows]
    return TaggedSentence(tuple(words), tags, [location for location, _ in rows])


def _validate_sentences(
    table: WordTable, sentences: Sequence[TaggedSentence], options: DataOptions, mode: LabelMode
) -> None:
    word_count = sum(len(sentence.words) for sentence in sentences)
    location = f"{table.path}{sentences[0].locations[0]}"
    # A word may contain one space, as in Vietnamese or in "10 000".
    phrase_count = sum(word.count(" ") > 1 for words, _, _ in sentences for word in words)
    if 2 * phrase_count > word_count:
        raise InputError(
            f"{location}: expected a word on each row, not a sentence. If spaces separate the "
            "columns, pass --format text."
        )
    if mode is LabelMode.IGNORED:
        return
    if len(sentences) == 1 and word_count > _MAX_LONE_SENTENCE_WORDS:
        raise InputError(
            f"{location}: the file has {word_count:,} words and no sentence breaks. Put a blank "
            "line after each sentence, or pass --sentence-column."
        )
    could_have_header = table.format in ("csv", "tsv", "xlsx") and not options.no_header
    if could_have_header and not table.column_names and word_count >= _MIN_WORDS_TO_SUSPECT_HEADER:
        tag_counts = Counter(tag for sentence in sentences for tag in sentence.tags)
        first_tag = sentences[0].tags[0]
        is_like_name = len(first_tag) > 1 and first_tag.isalpha() and not first_tag.isupper()
        if is_like_name and tag_counts[first_tag] == 1:
            raise InputError(
                f"{location}: {first_tag[:30]!r} could be a tag or the name of a column. Pass "
                "--label-column with that name, or --no-header."
            )


def _remove_language_prefix(path: Path, sentences: list[TaggedSentence]) -> list[TaggedSentence]:
    match = _LANGUAGE_PREFIX_PATTERN.match(sentences[0].words[0])
    words = [word for sentence in sentences for word in sentence.words]
    if match is None or not all(word.startswith(match[0]) and word != match[0] for word in words):
        return sentences
    log_message(f"{path}: every word starts with the language code {match[0]!r}, which is removed.")
    return [
        sentence._replace(words=tuple(word[match.end() :] for word in sentence.words))
        for sentence in sentences
    ]


def _build_header(table: WordTable, width: int) -> Table:
    """Return the columns of `table`, or without a header `width` columns named by position."""
    names = table.column_names or [str(position) for position in range(1, width + 1)]
    return Table(table.path, table.format, names, iter(()))


def read_tagged_rows(
    task: TaskSpec, path: Path, options: DataOptions, mode: LabelMode
) -> TaggedRows:
    """Read the words and tags of `path` for `task`, with the flags `options`, as `mode` requires.

    Raises:
        InputError: If the file is malformed, or its columns are ambiguous.
    """
    table = open_word_table(path, options)
    head_rows = list(islice(table.rows, _HEAD_ROW_COUNT))
    table.rows = chain(head_rows, table.rows)
    header = _build_header(table, count_columns(row for row in head_rows if row[1]))
    columns = WordColumns(None, None)
    if table.column_names:
        columns = word_columns.find_named_columns(task, header, options, mode)
    sentence_column = None
    if _has_sentence_in_each_row(head_rows, columns):
        word_column = columns.word or header.require_column("--text-column", "", ["tokens"])
        tag_column = columns.tag
        if tag_column is None and mode in (LabelMode.DEFINE_TASK, LabelMode.REQUIRED):
            tag_column = header.require_column("--label-column", "", ["tags"])
        sentences = _read_token_lists(table, word_column, tag_column)
    else:
        sentence_column = word_columns.find_sentence_column(header, options)
        row_groups = read_sentence_rows(table, sentence_column)
        if not row_groups:
            return TaggedRows([], {}, ())
        if not table.column_names:
            header = _build_header(table, count_columns(chain.from_iterable(row_groups)))
            columns = word_columns.find_named_columns(task, header, options, mode)
        needs_tags = mode is not LabelMode.IGNORED and not options.label_column
        word_column, tag_column = word_columns.infer_columns(
            task, header, row_groups, columns, sentence_column, needs_tags=needs_tags
        )
        width = len(header.column_names)
        sentences = [
            _extract_sentence(table, rows, word_column, tag_column, width) for rows in row_groups
        ]
        _validate_sentences(table, sentences, options, mode)
        sentences = _remove_language_prefix(path, sentences)
    roles = {"text": word_column, "label": tag_column, "sentence": sentence_column}
    names = {role: [column.name] for role, column in roles.items() if column is not None}
    class_names = table.class_names.get(tag_column.name, []) if tag_column else []
    return TaggedRows(sentences, names, class_names)
