"""Treebank sentences with the annotations that the analyses and SLA need besides the trees."""

import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from synclm_fairseq.corpus.readers import brackets, conllu
from synclm_fairseq.corpus.readers.bracket_dialects import standardize_tree
from synclm_fairseq.corpus.readers.excerpt import Excerpt
from synclm_fairseq.corpus.readers.sources import find_sources, read_treebank_source
from synclm_fairseq.corpus.readers.treebank import Entry, read_sentence
from synclm_fairseq.errors import InputError
from synclm_fairseq.syntax.trees import Sentence


@dataclass(slots=True)
class AnnotatedSentence:
    """A sentence with its trees and its CoNLL-U columns. A missing column value is `_`.

    Attributes:
        location: Where the sentence comes from, usually `file:line`, for messages.
        text: The sentence as a tokenizer receives it.
        word_ends: The character offset in `text` at which each word ends.
        forms: The form of each word.
        heads: The dependency tree, as defined in `syntax.trees`.
        gap_depths: The constituency tree, as defined in `syntax.trees`.
        upos_tags: The upper-case UPOS of each word. If the source has no tags, punctuation is
            recognized by its characters.
        relations: The lower-case DEPREL of each word.
        misc: The MISC column of each word.
    """

    location: str
    text: str
    word_ends: list[int]
    forms: list[str]
    heads: list[int] | None
    gap_depths: list[int] | None
    upos_tags: list[str]
    relations: list[str]
    misc: list[str]

    @property
    def is_punctuation(self) -> list[bool]:
        """For each word, whether its tag is punctuation in UD or in the older universal tagset."""
        return [tag in ("PUNCT", ".") for tag in self.upos_tags]

    def get_character_spans(self) -> list[tuple[int, int]]:
        """Return each word's (start, stop) in `text`, including the whitespace before it.

        A word without characters, such as the "le" of French "du", has an empty span.
        """
        return list(pairwise([0, *self.word_ends]))


def build_annotated_sentence(
    sentence: Sentence, forms: Sequence[str], location: str = ""
) -> AnnotatedSentence:
    """Wrap `sentence`, which has the words `forms` and no CoNLL-U columns, from `location`."""
    return AnnotatedSentence(
        location=location,
        text=sentence.text,
        word_ends=sentence.word_ends,
        forms=list(forms),
        heads=sentence.heads,
        gap_depths=sentence.gap_depths,
        upos_tags=[_guess_upos_tag(form) for form in forms],
        relations=["_"] * len(forms),
        misc=["_"] * len(forms),
    )


def _guess_upos_tag(form: str) -> str:
    is_punctuation = all(
        unicodedata.category(character)[0] == "P" or character == "`" for character in form
    )
    return "PUNCT" if is_punctuation else "_"


def parse_annotated_sentence(conllu_text: str) -> AnnotatedSentence:
    """Parse `conllu_text`, one sentence of a parser's CoNLL-U output."""
    return _parse_entry(Entry(Excerpt("the parser's output", 1, conllu_text), None))


def read_annotated_sentences(
    patterns: Sequence[str], needs: str, *, detokenize: bool = True
) -> list[AnnotatedSentence]:
    """Read every non-empty sentence of a treebank.

    Args:
        patterns: Files, directories or globs.
        needs: What each sentence must have: "heads" for a dependency tree, in which case bracket
            files are not read, or "trees" for either a dependency or a constituency tree.
        detokenize: Whether to restore the spacing of a CoNLL-U file that lacks it.

    Raises:
        InputError: If a file is no treebank, a sentence is malformed or lacks the required tree,
            or there is no sentence.
    """
    requires_heads = needs == "heads"
    sentences: list[AnnotatedSentence] = []
    for source in find_sources(patterns, "train"):
        if not source.is_treebank or (requires_heads and source.format != "conllu"):
            expected_formats = "CoNLL-U" if requires_heads else "CoNLL-U or bracketed trees"
            raise InputError(f"{source.path} is not {expected_formats}.")
        if requires_heads:
            source = source._replace(tree_path=None)
        paragraphs = read_treebank_source(source, detokenize=detokenize)
        entries = (entry for paragraph in paragraphs for entry in paragraph.entries)
        sentences += (sentence for sentence in map(_parse_entry, entries) if sentence.text)
    for sentence in sentences:
        if sentence.heads is None and (requires_heads or sentence.gap_depths is None):
            raise InputError(f"{sentence.location}: this sentence has no tree. Parse or remove it.")
    if not sentences:
        raise InputError(f"{', '.join(patterns)} holds no sentence.")
    return sentences


def _parse_entry(entry: Entry) -> AnnotatedSentence:
    sentence = read_sentence(entry)
    excerpt = entry.conllu or entry.tree
    assert excerpt is not None
    location = f"{excerpt.path}:{excerpt.line_number}"
    if not entry.conllu:
        words = brackets.parse_tree(standardize_tree(excerpt.text)).words
        return build_annotated_sentence(sentence, words, location)

    table = conllu.parse_table(excerpt.text)
    lines = excerpt.text.split("\n")
    rows = [conllu.split_columns(lines[row_index]) for row_index in table.word_rows]
    annotated = build_annotated_sentence(sentence, table.forms, location)
    # Tags and relations have few distinct values, so interning them saves memory.
    if any(row[conllu.UPOS_COLUMN] != "_" for row in rows):
        annotated.upos_tags = [sys.intern(row[conllu.UPOS_COLUMN].upper()) for row in rows]
    annotated.relations = [sys.intern(row[conllu.DEPREL_COLUMN].lower()) for row in rows]
    annotated.misc = [row[conllu.MISC_COLUMN] for row in rows]
    return annotated
