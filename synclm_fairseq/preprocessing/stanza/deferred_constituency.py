"""Parses whose constituency trees were skipped, and can be added later.

Each of their sentences has a comment in the position of the tree, so that the state stays with the
file wherever it is copied.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

from synclm_fairseq.corpus.readers import conllu
from synclm_fairseq.corpus.readers.treebank import Paragraph

SKIPPED_COMMENT_LINE = "# constituency_skipped"


def is_constituency_skipped(sentence_text: str) -> bool:
    """Return whether the CoNLL-U sentence `sentence_text` awaits its constituency tree."""
    return f"{SKIPPED_COMMENT_LINE}\n" in sentence_text


def count_skipped_sentences(paragraphs: Iterable[Paragraph]) -> int:
    """Count the sentences of `paragraphs` that await their constituency trees."""
    return sum(map(is_constituency_skipped, list_sentence_texts(paragraphs)))


def has_skipped_constituency(conllu_path: Path) -> bool:
    """Return whether the file `conllu_path` awaits constituency trees, by its first parse."""
    for _, sentence_text in conllu.split_sentences(conllu_path):
        if not conllu.has_comment(sentence_text, conllu.UNPARSED_COMMENT):
            return is_constituency_skipped(sentence_text)
    return False


def list_sentence_texts(paragraphs: Iterable[Paragraph]) -> list[str]:
    """Return the CoNLL-U of each entry of `paragraphs` that has one."""
    entries = (entry for paragraph in paragraphs for entry in paragraph.entries)
    return [entry.conllu.text for entry in entries if entry.conllu]


def replace_sentence_texts(
    paragraphs: Sequence[Paragraph], sentence_texts: Iterable[str]
) -> list[Paragraph]:
    """Return `paragraphs` with `sentence_texts` as the CoNLL-U of those entries that have one."""
    texts = iter(sentence_texts)
    return [
        paragraph._replace(
            entries=[
                entry._replace(conllu=entry.conllu and entry.conllu._replace(text=next(texts)))
                for entry in paragraph.entries
            ]
        )
        for paragraph in paragraphs
    ]
