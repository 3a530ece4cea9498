"""Tokenizing examples into input sequences that fit the model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, chain, pairwise
from typing import NamedTuple

import numpy as np
from tokenizers import Encoding, Tokenizer

from synclm_fairseq.arrays import IntArray
from synclm_fairseq.corpus.readers.word_tokenizer import join_words
from synclm_fairseq.corpus.tokenizers.vocabulary import Vocabulary
from synclm_fairseq.finetuning.datasets.entity_typing import MarkedSentence, mark_mention
from synclm_fairseq.finetuning.datasets.task_specs import Example
from synclm_fairseq.finetuning.sla.token_trees import ExampleTrees, to_nonspace_offsets
from synclm_fairseq.syntax.blocks import split_into_windows
from synclm_fairseq.syntax.distances import GLOBAL_ATTENTION
from synclm_fairseq.syntax.sampling.detection import find_first_tokens
from synclm_fairseq.syntax.symbols import BOS, EOS, UNK

_TOKENIZER_BATCH_SIZE = 4096  # examples
_SPECIAL_TOKENS_PER_TEXT = 2


class InputSequence(NamedTuple):
    """One input of the model.

    Attributes:
        token_ids: The tokens, with the special ones.
        row_positions: The positions at which the head predicts. A position is repeated for words
            that start in the same token.
        word_indices: For SLA, each token's index in `ExampleTrees.trees`. Otherwise empty.
        is_truncated: Whether tokens of the example were dropped.
    """

    token_ids: list[int]
    row_positions: list[int]
    word_indices: list[int]
    is_truncated: bool = False


class _TokenizedWords(NamedTuple):
    """A sentence's tokens, each word's first token (words,), and each token's word (tokens,)."""

    token_ids: list[int]
    first_token_indices: IntArray
    token_word_indices: IntArray


def _align_words(text: str, word_ends: Sequence[int], encoding: Encoding) -> _TokenizedWords:
    """Align `encoding`, the tokens of `text`, with the words that end at `word_ends`."""
    token_offsets = encoding.offsets or [(0, len(text))]  # a normalizer may delete the whole text
    word_starts = [end - len(text[start:end].lstrip()) for start, end in pairwise([0, *word_ends])]
    token_starts = [start for start, _ in token_offsets]
    return _TokenizedWords(
        token_ids=encoding.ids or [UNK],
        first_token_indices=np.array(find_first_tokens(token_offsets, word_starts)),
        token_word_indices=np.searchsorted(word_ends[:-1], token_starts, "right"),
    )


def _allocate_lengths(lengths: Sequence[int], budget: int) -> list[int]:
    """Divide `budget` tokens between one or two texts. The longer text is truncated first."""
    if len(lengths) == 1:
        return [budget]
    first_length, second_length = lengths
    shorter_length = min(first_length, second_length, budget // 2)
    if first_length <= second_length:
        return [shorter_length, budget - shorter_length]
    return [budget - shorter_length, shorter_length]


def _find_token_offsets(text: str, encoding: Encoding) -> IntArray:
    return to_nonspace_offsets(text, [start for start, _ in encoding.offsets])


def _add_special_positions(word_indices: IntArray) -> list[int]:
    """Add the entries of the special tokens on both sides of a text."""
    return [GLOBAL_ATTENTION, *word_indices.tolist(), GLOBAL_ATTENTION]


@dataclass(frozen=True)
class SequenceBuilder:
    """Builds the sequences of each form of input.

    Attributes:
        vocabulary: The model's tokenizer and its template for pairs.
        max_length: The maximum number of tokens in a sequence, with the special ones.
        trees: For SLA, the trees of the examples that will be passed, in the same order.
    """

    vocabulary: Vocabulary
    max_length: int
    trees: ExampleTrees | None

    @property
    def tokenizer(self) -> Tokenizer:
        """The model's tokenizer, which adds no special tokens."""
        return self.vocabulary.tokenizer

    def build_from_texts(self, examples: Sequence[Example]) -> Iterator[InputSequence]:
        """Yield `<s> A </s>` or the model's template for a pair, for each of `examples`."""
        for batch in batched(enumerate(examples), _TOKENIZER_BATCH_SIZE):
            texts = [text for _, example in batch for text in example.texts]
            encodings = iter(self.tokenizer.encode_batch(texts))
            for example_index, example in batch:
                text_encodings = [next(encodings) for _ in example.texts]
                yield self._build_text_sequence(example_index, example.texts, text_encodings)

    def _build_text_sequence(
        self, example_index: int, texts: Sequence[str], encodings: Sequence[Encoding]
    ) -> InputSequence:
        lengths = [len(encoding) for encoding in encodings]
        # A pair is `<s> A </s></s> B </s>` for RoBERTa, and `<s> A </s> B </s>` for BERT.
        prefixes = [[BOS], [EOS] * (self.vocabulary.pair_separator_count - 1)][: len(texts)]
        budget = self.max_length - sum(len(prefix) + 1 for prefix in prefixes)
        token_ids = []
        word_indices = []
        for text_index, length in enumerate(_allocate_lengths(lengths, budget)):
            encoding = encodings[text_index]
            prefix = prefixes[text_index]
            token_ids += [*prefix, *encoding.ids[:length], EOS]
            if self.trees is not None:
                offsets = _find_token_offsets(texts[text_index], encoding)[:length]
                text_word_indices = self.trees.find_word_indices(example_index, text_index, offsets)
                word_indices += [GLOBAL_ATTENTION] * len(prefix)
                word_indices += [*text_word_indices.tolist(), GLOBAL_ATTENTION]
        return InputSequence(token_ids, [0], word_indices, is_truncated=sum(lengths) > budget)

    def build_from_mentions(self, examples: Sequence[Example]) -> Iterator[InputSequence]:
        """Yield the marked sentence of each of `examples`, truncated around its mention."""
        for batch in batched(enumerate(examples), _TOKENIZER_BATCH_SIZE):
            sentences = [mark_mention(example) for _, example in batch]
            encodings = self.tokenizer.encode_batch([sentence.text for sentence in sentences])
            for (index, _), sentence, encoding in zip(batch, sentences, encodings, strict=True):
                yield self._build_mention_sequence(index, sentence, encoding)

    def _build_mention_sequence(
        self, example_index: int, sentence: MarkedSentence, encoding: Encoding
    ) -> InputSequence:
        offsets = _find_token_offsets(sentence.text, encoding)
        start_marker, end_marker = to_nonspace_offsets(
            sentence.text, [sentence.start_marker_offset, sentence.end_marker_offset]
        )
        first_token, last_token = np.searchsorted(offsets, [start_marker, end_marker])
        budget = self.max_length - _SPECIAL_TOKENS_PER_TEXT
        centered_start = (first_token + last_token + 1 - budget) // 2
        start = int(max(min(first_token, centered_start, len(offsets) - budget), 0))
        window = slice(start, start + budget)
        word_indices = []
        if self.trees is not None:
            offsets = offsets[window]
            # The trees are of the sentence without its markers.
            unmarked_offsets = offsets - (offsets > start_marker) - (offsets > end_marker)
            text_word_indices = self.trees.find_word_indices(example_index, 0, unmarked_offsets)
            text_word_indices[(offsets == start_marker) | (offsets == end_marker)] = (
                GLOBAL_ATTENTION
            )
            word_indices = _add_special_positions(text_word_indices)
        token_ids = [BOS, *encoding.ids[window], EOS]
        return InputSequence(token_ids, [0], word_indices, is_truncated=len(encoding) > budget)

    def build_from_words(self, examples: Sequence[Example]) -> Iterator[InputSequence]:
        """Yield sequences with a row at the first token of each word in `examples`.

        A long sentence gives several overlapping windows, and each word has a row in one of them.
        """
        token_ids_by_word: dict[str, list[int]] = {}
        for batch in batched(enumerate(examples), _TOKENIZER_BATCH_SIZE):
            batch_words = {word for _, example in batch for word in example.texts}
            new_words = list(batch_words - token_ids_by_word.keys())
            # A space before each word, as with `add_prefix_space` in transformers.
            encodings = self.tokenizer.encode_batch_fast([f" {word}" for word in new_words])
            for word, encoding in zip(new_words, encodings, strict=True):
                token_ids_by_word[word] = encoding.ids or [UNK]
            for example_index, example in batch:
                word_token_ids = [token_ids_by_word[word] for word in example.texts]
                token_counts = list(map(len, word_token_ids))
                tokenized = _TokenizedWords(
                    token_ids=list(chain.from_iterable(word_token_ids)),
                    first_token_indices=np.cumsum([0, *token_counts[:-1]]),
                    token_word_indices=np.repeat(np.arange(len(token_counts)), token_counts),
                )
                yield from self._build_word_sequences(example_index, example.texts, tokenized)

    def build_from_joined_words(self, examples: Sequence[Example]) -> Iterator[InputSequence]:
        """Like `build_from_words`, but detokenize each of `examples` and tokenize it as a whole."""
        for batch in batched(enumerate(examples), _TOKENIZER_BATCH_SIZE):
            sentences = [join_words(example.texts) for _, example in batch]
            encodings = self.tokenizer.encode_batch([sentence.text for sentence in sentences])
            for (index, example), sentence, encoding in zip(
                batch, sentences, encodings, strict=True
            ):
                tokenized = _align_words(sentence.text, sentence.word_ends, encoding)
                yield from self._build_word_sequences(index, example.texts, tokenized)

    def _build_word_sequences(
        self, example_index: int, words: Sequence[str], tokenized: _TokenizedWords
    ) -> Iterator[InputSequence]:
        token_ids = tokenized.token_ids
        first_token_indices = tokenized.first_token_indices
        token_word_indices = None
        if self.trees is not None:
            word_offsets = np.cumsum([0, *(len("".join(word.split())) for word in words[:-1])])
            token_offsets = word_offsets[tokenized.token_word_indices]
            token_word_indices = self.trees.find_word_indices(example_index, 0, token_offsets)
        budget = self.max_length - _SPECIAL_TOKENS_PER_TEXT
        for input_slice, output_slice in split_into_windows(len(token_ids), budget):
            start_word, stop_word = first_token_indices.searchsorted(
                [input_slice.start + output_slice.start, input_slice.start + output_slice.stop]
            )
            if start_word == stop_word:
                continue  # the window is inside one long word
            row_positions = first_token_indices[start_word:stop_word] - input_slice.start + 1
            word_indices = []
            if token_word_indices is not None:
                word_indices = _add_special_positions(token_word_indices[input_slice])
            window_token_ids = [BOS, *token_ids[input_slice], EOS]
            yield InputSequence(window_token_ids, row_positions.tolist(), word_indices)
