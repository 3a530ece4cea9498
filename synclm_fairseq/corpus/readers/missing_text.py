"""Refusal of treebanks that are distributed with placeholders for their words."""

import re
from collections.abc import Iterator

from synclm_fairseq.corpus.readers.excerpt import Excerpt
from synclm_fairseq.corpus.readers.treebank import Paragraph
from synclm_fairseq.errors import InputError

_PLACEHOLDER = r"(?:_+|\[WORD\])"
# For each format, a word and a placeholder.
_CONLLU_PATTERNS = (
    re.compile(rf"^\d+[\t ]+(?!{_PLACEHOLDER}\s)\S", re.MULTILINE),
    re.compile(rf"^\d+[\t ]+{_PLACEHOLDER}\s", re.MULTILINE),
)
_TREE_PATTERNS = (
    re.compile(rf"(?<!-NONE-)\s(?!{_PLACEHOLDER}\s*\))[^\s()]+\s*\)"),
    re.compile(rf"\s{_PLACEHOLDER}\s*\)"),
)
# Real text has rules of underscores, so only a run of sentences with several each is refused.
_MIN_PLACEHOLDER_COUNT = 3
_MIN_RUN_LENGTH = 3


def reject_missing_text(paragraphs: Iterator[Paragraph]) -> Iterator[Paragraph]:
    """Yield the `paragraphs` of one file.

    Raises:
        InputError: If the whole file, or a run of its sentences, has only placeholders as words.
    """
    run: list[Excerpt] = []
    has_words = False
    for paragraph in paragraphs:
        for entry in paragraph.entries:
            excerpt = entry.conllu or entry.tree
            assert excerpt is not None
            word_pattern, placeholder_pattern = _CONLLU_PATTERNS if entry.conllu else _TREE_PATTERNS
            if word_pattern.search(excerpt.text):
                has_words = True
                run = []
            elif len(placeholder_pattern.findall(excerpt.text)) >= _MIN_PLACEHOLDER_COUNT:
                run.append(excerpt)
                if len(run) >= _MIN_RUN_LENGTH:
                    raise _make_error(run[0])
        yield paragraph
    if run and not has_words:
        raise _make_error(run[0])


def _make_error(excerpt: Excerpt) -> InputError:
    return InputError(
        f"{excerpt.path}:{excerpt.line_number}: the words are placeholders, because this treebank "
        "is distributed without its text. Restore the text with the treebank's own script, or "
        "leave out the file."
    )
