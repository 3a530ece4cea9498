"""Grouping the rows of a file of tagged words into sentences."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from synclm_fairseq.corpus.readers.tables.table import Column
from synclm_fairseq.errors import InputError
from synclm_fairseq.finetuning.datasets.word_tables import WordRow, WordTable

MAX_TAGGED_WORDS = 1_000_000
_PARTIAL_ID_PATTERN = re.compile(r"\d+[-.]\d+")  # CoNLL-U's multiword tokens and empty nodes

type RowGroup = list[WordRow]


def get_cell(cells: Sequence[str], position: int) -> str:
    """Return the cell at `position` in `cells`, which lack their trailing empty ones."""
    return cells[position] if position < len(cells) else ""


def count_columns(rows: Iterable[WordRow]) -> int:
    """Return the most frequent number of cells in `rows`, and of those the largest."""
    counts = Counter(len(cells) for _, cells in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _split_at_blank_rows(table: WordTable) -> list[RowGroup]:
    """Group the rows between blank ones, or in a double-spaced file between several blank ones.

    A file is double-spaced if it was converted to CRLF twice. No two words are then adjacent.
    """
    groups: list[RowGroup] = []
    gaps = []  # the number of blank rows before each group
    blank_count = 2
    for row in table.rows:
        _, cells = row
        if not cells or cells[0].upper().startswith("-DOCSTART-"):
            blank_count += 1
            continue
        if blank_count:
            groups.append([])
            gaps.append(blank_count)
            blank_count = 0
        groups[-1].append(row)
        if len(groups[-1]) > MAX_TAGGED_WORDS:
            location, _ = groups[-1][0]
            raise InputError(
                f"{table.path}{location}: this sentence has more than {MAX_TAGGED_WORDS:,} words. "
                "Put a blank line after each sentence."
            )
    is_double_spaced = all(len(group) == 1 for group in groups) and 1 in gaps and max(gaps) > 2
    if not is_double_spaced:
        return groups
    sentences: list[RowGroup] = []
    for gap, group in zip(gaps, groups, strict=True):
        if gap > 1:
            sentences.append([])
        sentences[-1] += group
    return sentences


def _split_by_column(table: WordTable, column: Column) -> list[RowGroup]:
    """Start a sentence where the value in `column` changes. An empty cell continues one."""
    sentences: list[RowGroup] = []
    sentence_id = ""
    for row in table.rows:
        _, cells = row
        if not cells:
            continue
        row_id = get_cell(cells, column.position) or sentence_id
        if row_id != sentence_id or not sentences:
            sentences.append([])
            sentence_id = row_id
        sentences[-1].append(row)
    return sentences


def _remove_non_words(sentences: Sequence[RowGroup]) -> list[RowGroup]:
    """Drop comments, and in a file with word indices the rows of multiword tokens.

    `#` is also a word, so a comment is a row that does not have the layout of the others.
    """
    plain_rows = [row for rows in sentences for row in rows if not row[1][0].startswith("#")]
    width = count_columns(plain_rows)
    has_indices = width > 2 and all(cells[0][:1].isdecimal() for _, cells in plain_rows)

    def is_word(cells: list[str]) -> bool:
        if has_indices:
            return not (cells[0].startswith("#") or _PARTIAL_ID_PATTERN.fullmatch(cells[0]))
        if not cells[0].startswith("#"):
            return True
        if " " in cells[0]:
            return False
        return len(cells) == width or not (cells[0] == "#" or "=" in cells[0])

    word_rows = ([row for row in rows if is_word(row[1])] for rows in sentences)
    return [rows for rows in word_rows if rows]


def read_sentence_rows(table: WordTable, sentence_column: Column | None) -> list[RowGroup]:
    """Return the rows of the words of each sentence in `table`.

    Args:
        table: A file with a word in each row.
        sentence_column: The column that identifies a word's sentence. With None, blank rows
            separate the sentences.

    Raises:
        InputError: If a sentence is too long.
    """
    if sentence_column is None:
        return _remove_non_words(_split_at_blank_rows(table))
    return _split_by_column(table, sentence_column)
