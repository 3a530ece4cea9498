"""Sentences as annotated words, decoded from the streams of a batch."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from synclm_fairseq.arrays import IntArray
from synclm_fairseq.syntax.annotation_symbols import (
    FEATURES_STREAM,
    LEMMA_STREAM,
    MISSING_ID,
    RELATION_STREAM,
    RELATION_SYMBOLS,
    UPOS_STREAM,
    UPOS_SYMBOLS,
)
from synclm_fairseq.syntax.symbols import UNK
from synclm_fairseq.syntax.tree_batch import TreeBatch
from synclm_fairseq.syntax.trees import NO_PARENT

CLOSED_CLASSES = frozenset(["ADP", "AUX", "CCONJ", "DET", "PART", "PRON", "SCONJ"])
OPEN_CLASSES = frozenset(["ADJ", "ADV", "NOUN", "VERB"])
_MAX_CACHED_WORDS = 500_000


class Word(NamedTuple):
    """One word of a sentence.

    Attributes:
        form: Its text, without surrounding whitespace.
        has_space_before: Whether whitespace precedes it. True for a sentence's first word.
        upos: Its UPOS tag, or `_`.
        relation: Its dependency relation without subtype, or `_`.
        features: The id of its feature set.
        lemma: The id of its lemma, or `MISSING_ID`.
        head: The index of its head in the sentence, or `NO_PARENT`.
        is_bound: Whether it is written together with another word, as both parts of "don't" are.
            Its form may then not exist alone, so it is neither edited nor counted.
    """

    form: str
    has_space_before: bool = True
    upos: str = "_"
    relation: str = "_"
    features: int = MISSING_ID
    lemma: int = MISSING_ID
    head: int = NO_PARENT
    is_bound: bool = False


class DecodedSentence(NamedTuple):
    """The `words` of the sentence that starts at the token `first_token` of a batch."""

    first_token: int
    words: list[Word]


def join_words(words: Sequence[Word]) -> tuple[str, list[int]]:
    """Return the text of `words`, and the character offset at which each one starts."""
    text = ""
    word_starts = []
    for word in words:
        if text and word.has_space_before:
            text += " "
        word_starts.append(len(text))
        text += word.form
    return text, word_starts


class WordDecoder:
    """Recovers words from token ids. `decode_tokens` gives their text with its leading space."""

    def __init__(self, decode_tokens: Callable[[Sequence[int]], str]) -> None:
        self._decode_tokens = decode_tokens
        self._cache: dict[tuple[int, ...], str] = {}

    @classmethod
    def from_tokenizer(cls, tokenizer: Any) -> "WordDecoder":
        """Decode with `tokenizer`, the model's `tokenizers.Tokenizer`."""
        return cls(partial(_decode_after_prefix, tokenizer, tokenizer.encode("a").ids))

    def _decode_word(self, token_ids: tuple[int, ...]) -> str:
        if (text := self._cache.get(token_ids)) is None:
            if len(self._cache) >= _MAX_CACHED_WORDS:
                self._cache.clear()
            text = self._decode_tokens(token_ids)
            self._cache[token_ids] = text
        return text

    def decode_sentences(
        self, tokens: IntArray, tree_batch: TreeBatch
    ) -> Iterator[DecodedSentence]:
        """Yield each sentence of the packed `tokens` that has a dependency tree in `tree_batch`.

        A sentence with `<unk>` is skipped, because its text cannot be recovered.
        """
        word_starts = np.flatnonzero(tree_batch.is_word_start & tree_batch.has_heads)
        sentence_starts = tree_batch.sentence_start[word_starts]
        sentence_stops = tree_batch.sentence_stop[word_starts]
        word_stops = np.minimum(np.append(word_starts[1:], len(tokens)), sentence_stops)
        first_words = np.searchsorted(word_starts, sentence_starts)
        parents = tree_batch.parent[word_starts]
        heads = np.where(
            parents == NO_PARENT, NO_PARENT, np.searchsorted(word_starts, parents) - first_words
        ).tolist()

        def read_column(name: str) -> list[int]:
            if name not in tree_batch.streams:
                return [MISSING_ID] * len(word_starts)
            return tree_batch.streams[name][word_starts].tolist()

        upos_ids = read_column(UPOS_STREAM)
        relation_ids = read_column(RELATION_STREAM)
        feature_ids = read_column(FEATURES_STREAM)
        lemma_ids = read_column(LEMMA_STREAM)
        token_ids = tokens.tolist()
        texts = [
            self._decode_word(tuple(token_ids[start:stop]))
            for start, stop in zip(word_starts.tolist(), word_stops.tolist(), strict=True)
        ]
        bounds = [*np.unique(first_words).tolist(), len(word_starts)]
        for first_word, stop_word in pairwise(bounds):
            first_token = int(sentence_starts[first_word])
            sentence_texts = texts[first_word:stop_word]
            has_unknown = UNK in token_ids[first_token : sentence_stops[first_word]]
            if has_unknown or not all(text.strip() for text in sentence_texts):
                continue
            is_bound = _find_bound_words(sentence_texts)
            words = [
                Word(
                    texts[index].strip(),
                    index == first_word or texts[index][0].isspace(),
                    UPOS_SYMBOLS[upos_ids[index]],
                    RELATION_SYMBOLS[relation_ids[index]],
                    feature_ids[index],
                    lemma_ids[index],
                    heads[index],
                    is_bound[index - first_word],
                )
                for index in range(first_word, stop_word)
            ]
            yield DecodedSentence(first_token, words)


def _decode_after_prefix(tokenizer: Any, prefix_ids: list[int], token_ids: Sequence[int]) -> str:
    """Decode `token_ids` as a text's second word, since some decoders strip the first's space."""
    return tokenizer.decode([*prefix_ids, *token_ids]).removeprefix(tokenizer.decode(prefix_ids))


def _find_bound_words(texts: Sequence[str]) -> list[bool]:
    """Mark adjacent `texts` that both have letters or digits and no space between them."""
    is_bound = [False] * len(texts)
    if not any(text[0].isspace() for text in texts[1:]):  # a script without spaces
        return is_bound
    for index in range(1, len(texts)):
        is_attached = not texts[index][0].isspace()
        if is_attached and _has_alphanumeric(texts[index - 1]) and _has_alphanumeric(texts[index]):
            is_bound[index - 1] = is_bound[index] = True
    return is_bound


def _has_alphanumeric(text: str) -> bool:
    return any(map(str.isalnum, text))
