"""Tokenization of a line of sentences: the input of every stream's encoding function."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, repeat
from typing import NamedTuple

from synclm_fairseq.corpus.readers.treebank import Entry
from synclm_fairseq.corpus.tokenizers.vocabulary import Vocabulary
from synclm_fairseq.syntax.alignment import align_sentences, count_tokens_per_word, join_sentences
from synclm_fairseq.syntax.annotation_symbols import AnnotationIds, encode_annotation
from synclm_fairseq.syntax.trees import Sentence


class SourcedSentence(NamedTuple):
    """A sentence with its source.

    Attributes:
        sentence: The text, word boundaries and unlabelled trees.
        entry: The CoNLL-U rows or brackets that it was read from, which hold any other
            annotation. None for a sentence that was given in memory.
    """

    sentence: Sentence
    entry: Entry | None = None


class TokenizedLine(NamedTuple):
    """A line's tokens, aligned with its sentences. Each list of integers is (tokens,).

    Attributes:
        sentences: The line's sentences, each with at least one word.
        token_ids: The tokenizer's ids for the whole text.
        token_starts: Each token's character offset in the text that `join_sentences` returns.
        head_ids: The dependency trees, as ids of `HEAD_SYMBOLS`.
        join_ids: The constituency trees, as ids of `JOIN_SYMBOLS`.
        annotation_ids: The Universal Dependencies columns of each token's word.
    """

    sentences: Sequence[SourcedSentence]
    token_ids: list[int]
    token_starts: list[int]
    head_ids: list[int]
    join_ids: list[int]
    annotation_ids: list[AnnotationIds]


def tokenize_line(
    sourced_sentences: Sequence[SourcedSentence], vocabulary: Vocabulary, counts: Counter[str]
) -> TokenizedLine:
    """Tokenize the sentences as one text, and align their trees with the tokens.

    Args:
        sourced_sentences: The sentences of one line. Those without words are dropped.
        vocabulary: Provides the tokenizer.
        counts: Incremented by the counts of words and of sentences without a tree.
    """
    nonempty_sentences = [sourced for sourced in sourced_sentences if sourced.sentence.word_ends]
    if not nonempty_sentences:
        return TokenizedLine([], [], [], [], [], [])
    sentences = [sourced.sentence for sourced in nonempty_sentences]
    encoding = vocabulary.tokenizer.encode(join_sentences(sentences))
    token_starts = [start for start, _ in encoding.offsets]
    head_ids, join_ids = align_sentences(sentences, token_starts, counts)
    annotation_ids = _align_annotations(sentences, token_starts)
    return TokenizedLine(
        nonempty_sentences, encoding.ids, token_starts, head_ids, join_ids, annotation_ids
    )


def _align_annotations(
    sentences: Sequence[Sentence], token_starts: Sequence[int]
) -> list[AnnotationIds]:
    """Repeat each word's ids for its tokens. A merged word has those of its member with tokens."""
    word_ids: list[AnnotationIds] = []
    for sentence in sentences:
        if sentence.annotations is None:
            word_ids += [AnnotationIds()] * len(sentence.word_ends)
        else:
            word_ids += map(encode_annotation, sentence.annotations)
    token_counts = count_tokens_per_word(sentences, token_starts)
    return list(chain.from_iterable(map(repeat, word_ids, token_counts)))
