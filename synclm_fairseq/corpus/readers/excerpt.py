"""The source text of one treebank sentence, and the limit on its size."""

from pathlib import Path
from typing import NamedTuple

from synclm_fairseq.errors import InputError

MAX_ENTRY_CHARACTERS = 2_000_000  # of one sentence's tree or CoNLL-U lines


class Excerpt(NamedTuple):
    """One sentence of a treebank file, as CoNLL-U or as a bracketed tree.

    Attributes:
        path: The file.
        line_number: The sentence's first line.
        text: Its source text, with as many lines as it has in the file.
        lacks_spacing: Whether it is CoNLL-U whose tokens must be detokenized.
        is_document_start: Whether markup outside `text` starts a document here.
        markup_line_count: The count of adjacent SGML lines that were dropped.
    """

    path: str
    line_number: int
    text: str
    lacks_spacing: bool = False
    is_document_start: bool = False
    markup_line_count: int = 0


def check_entry_size(character_count: int, path: Path, line_number: int) -> None:
    """Raise `InputError` at `path` and `line_number` if `character_count` exceeds the limit."""
    if character_count > MAX_ENTRY_CHARACTERS:
        raise InputError(
            f"{path}:{line_number}: this sentence takes more than {MAX_ENTRY_CHARACTERS:,} "
            "characters. Is a closing bracket or a blank line missing?"
        )
