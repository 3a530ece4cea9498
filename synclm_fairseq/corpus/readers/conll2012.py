"""The columns of the CoNLL-2011 and CoNLL-2012 shared tasks (OntoNotes), as bracketed trees."""

import re
from collections.abc import Iterator
from pathlib import Path

from synclm_fairseq.corpus.readers.brackets import UNPARSED_LABEL
from synclm_fairseq.corpus.readers.detokenize import escape_leaf
from synclm_fairseq.corpus.readers.excerpt import Excerpt, check_entry_size
from synclm_fairseq.errors import InputError
from synclm_fairseq.files import read_lines

# The document id, the part number, the word index from 0, the word, its tag and the parse bit.
_ROW_PATTERN = re.compile(
    r"(\S+)\s+\d+\s+(\d{1,9})\s+(\S+)(?:\s+\S+\s+((?:\([^\s()*]+)*\*\)*|[-_])(?!\S))", re.ASCII
)
_SPEECH_PUNCTUATION = {"/.": ".", "/?": "?", "/-": "-"}
_FILLED_PAUSE_PATTERN = re.compile(r"%([A-Za-z]+)")  # as in %um
_ARABIC_ANALYSIS_PATTERN = re.compile(r"([\u0600-\u06ff][^#]*)(?:#[^#]*){3}")  # word#lemma#...


def split_trees(path: Path) -> Iterator[Excerpt]:
    """Yield each sentence of the file `path` as a bracketed tree, with a line for each word.

    The parts of a document are one document.

    Raises:
        InputError: If a line is not a row of this format, or a word index is out of sequence.
    """
    excerpt = Excerpt(str(path), 0, "")
    rows: list[tuple[str, str]] = []
    character_count = 0
    previous_document_id = None
    for line_number, line in read_lines(path):
        line = line.strip()
        if not line or line.startswith("#"):
            continue
        if not (match := _ROW_PATTERN.match(line)):
            raise InputError(
                f"{path}:{line_number}: expected the CoNLL-2012 columns (document, part, word "
                f"index, word, tag, parse bit), not {line[:60]!r}."
            )
        document_id, word_index, word, parse_bit = match.groups()
        if int(word_index) == 0:
            if rows:
                yield excerpt._replace(text=_format_tree(rows))
            is_document_start = document_id != previous_document_id
            excerpt = Excerpt(str(path), line_number, "", is_document_start=is_document_start)
            previous_document_id = document_id
            rows = []
            character_count = 0
        elif int(word_index) != len(rows):
            raise InputError(
                f"{path}:{line_number}: the word index is {word_index} where {len(rows)} is "
                "expected."
            )
        rows.append((word, parse_bit))
        character_count += len(word) + len(parse_bit)
        check_entry_size(character_count, path, excerpt.line_number)
    if rows:
        yield excerpt._replace(text=_format_tree(rows))


def _format_tree(rows: list[tuple[str, str]]) -> str:
    """Return the tree of `rows`, each of which is a word and its parse bit."""
    lines = []
    for word, parse_bit in rows:
        if match := _ARABIC_ANALYSIS_PATTERN.fullmatch(word) or _FILLED_PAUSE_PATTERN.fullmatch(
            word
        ):
            word = match[1]
        opening_brackets, _, closing_brackets = parse_bit.strip("-_").partition("*")
        leaf = escape_leaf(_SPEECH_PUNCTUATION.get(word, word))
        lines.append(f"{opening_brackets} (X {leaf}){closing_brackets}")
    tree_text = "\n".join(lines)
    if any("(" in parse_bit for _, parse_bit in rows):
        return tree_text
    return f"({UNPARSED_LABEL} {tree_text})"
