"""Raw text as passages: plain files, tables, and fairseq's binarized text."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from synclm_fairseq.console import log_message
from synclm_fairseq.corpus.readers.options import TextOptions
from synclm_fairseq.corpus.readers.tables.reader import read_table
from synclm_fairseq.corpus.readers.tables.table import (
    TEXT_COLUMN_NAMES,
    Column,
    Row,
    Table,
    normalize_column_name,
)
from synclm_fairseq.corpus.readers.wikiextractor import remove_wiki_markup
from synclm_fairseq.corpus.streams.mmap_file import MmapFile
from synclm_fairseq.corpus.tokenizers.vocabulary import (
    Vocabulary,
    add_special_symbols,
    read_dictionary,
)
from synclm_fairseq.errors import InputError
from synclm_fairseq.files import SURROGATE_PATTERN, read_lines
from synclm_fairseq.syntax.symbols import UNK

MAX_PARAGRAPH_CHARACTERS = 20_000  # Stanza's memory grows with the longest paragraph of a batch
_LAYOUT_SAMPLE_LINES = 1000
_MIN_WRAP_WIDTH = 30
_MAX_WRAP_WIDTH = 132
_FULL_LINE_FRACTION = 0.85  # of the wrap width
_LINE_BREAK_PATTERN = re.compile(r"\r\n|\r|\n")
_SENTENCE_END_PATTERN = re.compile(r"""(?:[.!?…]["'”’)\]]*(?=\s|$)|[。！？])""")

LineIterator = Iterator[str | None]  # None marks the end of a table's row


class Passage(NamedTuple):
    """A paragraph of raw text, or a chunk of a long one. It becomes one line of the streams."""

    is_document_start: bool
    text: str

    @property
    def size(self) -> int:
        """The character count, by which shards are sized."""
        return len(self.text)


def read_plain_lines(path: Path, encoding: str) -> LineIterator:
    """Yield the lines of the plain text file `path`, which is in `encoding`."""
    return (line for _, line in read_lines(path, encoding=encoding))


def read_table_lines(path: Path, options: TextOptions) -> LineIterator:
    """Yield the lines of the text in each row of the table `path`, as `options` say, then None."""
    reference = options.text_column
    table = read_table(
        path,
        options,
        [reference] if reference else chain(*TEXT_COLUMN_NAMES),
        is_corpus=True,
    )
    if not table.column_names:
        return
    # `text` takes precedence, so a table that also has `sentence` is not ambiguous.
    column = table.find_column("--text-column", reference, ["text"])
    column = column or table.require_columns("--text-column", [], TEXT_COLUMN_NAMES)[0]
    for row in table.rows:
        if text := _get_corpus_text(table, row, column):
            yield from _LINE_BREAK_PATTERN.split(text.removeprefix("\ufeff"))
        yield None


def _get_corpus_text(table: Table, row: Row, column: Column) -> str:
    value = row.get_value(column)
    keys = row.json_object or ()
    if value is None and keys:
        if normalize_column_name(column.name) not in map(normalize_column_name, keys):
            raise InputError(f"{row.location}: the record has no field {column.name!r}.")
    elif table.format != "xlsx" and not isinstance(value, str | None):
        raise InputError(f"{row.location}: the field {column.name!r} is not a string.")
    text = row.get_text(column, strip=False)
    if "revid" in keys:  # from WikiExtractor's --json
        text = remove_wiki_markup(text)
    text, surrogate_count = SURROGATE_PATTERN.subn("\ufffd", text)
    if surrogate_count:
        log_message(f"{row.location}: replaced half of a surrogate pair with U+FFFD.")
    return text


def read_binarized_lines(path: Path, vocabulary: Vocabulary) -> LineIterator:
    """Decode `path`, which was binarized for fairseq's `masked_lm` task, with `vocabulary`."""
    dictionary_path = path.with_name("dict.txt")
    file_symbols = add_special_symbols(read_dictionary(dictionary_path))
    token_id_by_symbol = {symbol: token_id for token_id, symbol in enumerate(vocabulary.symbols)}
    # The tokenizer's id for each id of the file, or -1 if the tokenizer lacks the symbol.
    id_map = np.array([token_id_by_symbol.get(symbol, -1) for symbol in file_symbols])
    for line_number, file_ids in enumerate(MmapFile.open(path).iter_lines(), 1):
        if file_ids.max(initial=0) >= len(id_map) or id_map[file_ids].min(initial=0) < 0:
            raise InputError(
                f"{path}:{line_number}: a symbol of {dictionary_path} is not in the tokenizer's "
                "vocabulary. Give the MODEL that this corpus was binarized for."
            )
        token_ids = id_map[file_ids]
        text = vocabulary.tokenizer.decode(token_ids[token_ids > UNK].tolist())
        yield from _LINE_BREAK_PATTERN.split(text)


def read_passages(
    lines: LineIterator, layout: str, path: Path, *, has_records: bool
) -> Iterator[Passage]:
    """Group lines into passages of at most `MAX_PARAGRAPH_CHARACTERS`.

    Args:
        lines: The lines of one file.
        layout: The value of `--layout`. With "wrapped", consecutive lines are joined.
        path: The file, for log messages.
        has_records: Whether `lines` marks the ends of records, each of which is a document.
            Otherwise a blank line ends a document, unless the text is wrapped.
    """
    is_wrapped = layout == "wrapped"
    if layout == "auto":
        sample_lines = list(islice(lines, _LAYOUT_SAMPLE_LINES))
        lines = chain(sample_lines, lines)
        is_wrapped = _is_hard_wrapped(sample_lines)
        if is_wrapped:
            log_message(f"{path} is read as hard-wrapped text. --layout paragraphs turns that off.")
    if is_wrapped:
        lines = _insert_paragraph_breaks(lines)

    is_document_start = True
    pending_lines: list[str] = []
    pending_characters = 0
    for line in chain(lines, [None]):
        if text := (line or "").strip():
            pending_lines.append(text)
            pending_characters += len(text)
        chunks = []
        if text and is_wrapped:
            if pending_characters > MAX_PARAGRAPH_CHARACTERS / 2:
                # The paragraph continues, so its last sentence may be incomplete: force a split,
                # and leave the last chunk pending.
                paragraph = " ".join(pending_lines)
                max_length = min(len(paragraph) - 1, MAX_PARAGRAPH_CHARACTERS)
                *chunks, last_chunk = _split_paragraph(paragraph, max_length)
                pending_lines = [last_chunk]
                pending_characters = len(last_chunk)
        elif pending_lines:
            chunks = _split_paragraph(" ".join(pending_lines), MAX_PARAGRAPH_CHARACTERS)
            pending_lines = []
            pending_characters = 0
        for chunk in chunks:
            yield Passage(is_document_start, chunk)
            is_document_start = False
        if line is None or not (text or has_records or is_wrapped):
            is_document_start = True


def _is_hard_wrapped(lines: Iterable[str | None]) -> bool:
    """Return whether most line breaks are mid-sentence, where the next word would not fit."""
    stripped_lines = [(line or "").rstrip() for line in lines]
    line_pairs = [pair for pair in pairwise(stripped_lines) if all(pair)]
    if len(line_pairs) < 2:
        return False
    wrap_width = int(np.percentile([len(line) for line, _ in line_pairs], 95, method="higher"))
    if not _MIN_WRAP_WIDTH <= wrap_width <= _MAX_WRAP_WIDTH:
        return False
    forced_break_count = sum(
        len(line) + len(next_line.split()[0]) >= _FULL_LINE_FRACTION * wrap_width
        and not next_line[0].isupper()
        and not _is_sentence_end(line)
        for line, next_line in line_pairs
    )
    return forced_break_count > len(line_pairs) / 2


def _is_sentence_end(line: str) -> bool:
    return any(match.end() == len(line) for match in _SENTENCE_END_PATTERN.finditer(line))


def _insert_paragraph_breaks(lines: LineIterator) -> LineIterator:
    """Insert a blank line before each indent, which in books is often the only paragraph mark."""
    previous_line = ""
    for line in lines:
        is_indented = line and _measure_indent(line) > _measure_indent(previous_line)
        if is_indented and _is_sentence_end(previous_line.rstrip()):
            yield ""
        yield line
        previous_line = line or ""


def _measure_indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _split_paragraph(text: str, max_length: int) -> list[str]:
    """Split `text` into chunks of at most `max_length`: after a sentence, or else at a space."""
    chunks = []
    start = 0
    while len(text) - start > max_length:
        window = text[start : start + max_length]
        sentence_ends = [
            match.end()
            for match in _SENTENCE_END_PATTERN.finditer(window)
            if match.end() < max_length
        ]
        if sentence_ends:
            chunk_length = sentence_ends[-1]
        elif " " in window:
            chunk_length = window.rindex(" ") + 1
        else:
            chunk_length = max_length
        if chunk := window[:chunk_length].strip():
            chunks.append(chunk)
        start += chunk_length
    chunks.append(text[start:].strip())
    return chunks
