"""The input and the labels of the error detection objective: corrupted sentences."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from random import Random
from typing import Any, NamedTuple

import numpy as np

from synclm_fairseq.arrays import BoolArray, IntArray
from synclm_fairseq.syntax.blocks import BOUNDARY_TOKEN_COUNT
from synclm_fairseq.syntax.corruption.corrupter import CorruptedSentence, Corrupter
from synclm_fairseq.syntax.corruption.distribution import Distribution
from synclm_fairseq.syntax.corruption.labels import Label
from synclm_fairseq.syntax.corruption.lexicon import Lexicon
from synclm_fairseq.syntax.corruption.words import DecodedSentence, WordDecoder, join_words
from synclm_fairseq.syntax.sampling.batch import Array, Sample
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from synclm_fairseq.syntax.sampling.rng import CounterBasedRng
from synclm_fairseq.syntax.symbols import BOS, EOS
from synclm_fairseq.syntax.tree_batch import TreeBatch

MAX_SEQUENCE_LENGTH = 128  # a longer corrupted sentence is dropped
# A longer sentence is sampled in inverse proportion to its length, for more sentence labels
# per token.
FULL_RATE_SENTENCE_WORDS = 14
FRAGMENT_WEIGHT = 0.15  # of a sentence without a verb, such as a heading
_RESAMPLING_WEIGHT = 0.5  # the factor on a sentence's weight each time that it is sampled
SENTENCE_LOSS_WEIGHT = 0.2  # of the mean sentence term, relative to the mean word term


class DetectionSample[ArrayT](Sample[ArrayT]):
    """Corrupted sentences as packed sequences. A term is a word's first token, or an `<s>`.

    Attributes:
        tokens: (tokens,) the tokenizer's ids for each corrupted text, between `<s>` and `</s>`.
        lengths: The length of each sequence.
        rows: (terms,) the index of each term in `tokens`.
        labels: (terms,) its `Label`.
        is_sentence: (terms,) whether it is an `<s>`.
        scales: (terms,) its weight within its block.
    """

    tokens: ArrayT
    lengths: list[int]
    rows: ArrayT
    labels: ArrayT
    is_sentence: ArrayT
    scales: ArrayT


@dataclass(frozen=True)
class CorruptionState:
    """What the sampler derives from a corpus once: its `corrupter`, and a caching `decoder`."""

    decoder: WordDecoder
    corrupter: Corrupter


def build_corruption_state(
    batches: Iterable[tuple[IntArray, TreeBatch]], decoder: WordDecoder, options: ObjectiveOptions
) -> CorruptionState:
    """Count the words in `batches` of token ids and trees, which `decoder` decodes."""
    lexicon = Lexicon(
        sentence.words for batch in batches for sentence in decoder.decode_sentences(*batch)
    )
    return CorruptionState(decoder, Corrupter(lexicon, use_random_edits=options.edits == "random"))


def find_sentence_candidates(tree_batch: TreeBatch, options: ObjectiveOptions) -> IntArray:
    """Return the first token of each sentence of `tree_batch` that has a dependency tree."""
    is_sentence_start = tree_batch.sentence_start == np.arange(len(tree_batch.sentence_start))
    return np.flatnonzero(is_sentence_start & tree_batch.has_heads)


def select_corrupted_blocks(
    tree_batch: TreeBatch, options: ObjectiveOptions, epoch: int, block_indices: IntArray
) -> BoolArray:
    """Return (blocks,) whether corrupted sentences replace each block in `epoch`.

    The other blocks are evenly spaced in the corpus and move by one in each epoch, so that a small
    corpus has both kinds. A block without a dependency tree is never replaced.
    """
    if not options.detection_weight:
        return np.zeros(len(block_indices), bool)
    clean_fraction = 1 - options.corrupted_fraction
    positions = block_indices + epoch
    is_clean = np.ceil((positions + 1) * clean_fraction) > np.ceil(positions * clean_fraction)
    has_candidates = tree_batch.count_per_block(find_sentence_candidates(tree_batch, options)) > 0
    return ~is_clean & has_candidates


class CorruptedSequence(NamedTuple):
    """A corrupted `sentence`, the `first_token` of its original, and its tokenization.

    Attributes:
        token_ids: The tokenizer's ids for the whole corrupted text.
        word_tokens: The index in `token_ids` of each word's first token.
    """

    first_token: int
    sentence: CorruptedSentence
    token_ids: list[int]
    word_tokens: list[int]


def _weigh_sentence(sentence: DecodedSentence) -> float:
    is_clause = any(word.upos in ("VERB", "AUX", "_") for word in sentence.words)
    length_weight = min(FULL_RATE_SENTENCE_WORDS / len(sentence.words), 1)
    return length_weight if is_clause else FRAGMENT_WEIGHT * length_weight


def _corrupt_block(
    sentences: Sequence[DecodedSentence],
    block_length: int,
    rng: Random,
    corrupter: Corrupter,
    tokenizer: Any,
) -> Iterator[CorruptedSequence]:
    """Corrupt `sentences`, sampled with replacement, up to about `block_length` tokens."""
    weights = dict(enumerate(map(_weigh_sentence, sentences)))
    # No sequence is longer than its block, so that it fits the model as the block does.
    max_length = min(MAX_SEQUENCE_LENGTH, block_length)
    remaining_tokens = block_length
    while remaining_tokens > 0:
        index = Distribution(weights).sample(rng)
        weights[index] *= _RESAMPLING_WEIGHT
        first_token, words = sentences[index]
        sentence = corrupter.corrupt_sentence(words, rng)
        text, word_starts = join_words(sentence.words)
        encoding = tokenizer.encode(text)
        length = len(encoding) + BOUNDARY_TOKEN_COUNT
        # The last sequence is kept if most of it fits, so the mean total is `block_length`.
        if len(encoding) and length <= min(max_length, 2 * remaining_tokens):
            word_tokens = find_first_tokens(encoding.offsets, word_starts)
            yield CorruptedSequence(first_token, sentence, encoding.ids, word_tokens)
        remaining_tokens -= length


def corrupt_blocks(
    tokens: IntArray,
    tree_batch: TreeBatch,
    rng: CounterBasedRng,
    state: CorruptionState,
    tokenizer: Any,
) -> Iterator[CorruptedSequence]:
    """Yield the sequences that replace each block of `tokens` that has a dependency tree."""
    seeds = (rng.sample_uniform("corruption", tree_batch.offsets[:-1]) * 2**32).astype(np.int64)
    for block_index, sentences in groupby(
        state.decoder.decode_sentences(tokens, tree_batch),
        lambda sentence: int(tree_batch.block_index[sentence.first_token]),
    ):
        block_length = int(tree_batch.lengths[block_index])
        block_rng = Random(int(seeds[block_index]))
        yield from _corrupt_block(
            list(sentences), block_length, block_rng, state.corrupter, tokenizer
        )


def find_first_tokens(
    token_offsets: Sequence[tuple[int, int]], word_starts: Sequence[int]
) -> list[int]:
    """Return the token that holds each of `word_starts`, given the tokens' character spans."""
    token_ends = [end for _, end in token_offsets]
    return [min(bisect_right(token_ends, start), len(token_ends) - 1) for start in word_starts]


def sample_corruptions(
    tokens: IntArray,
    tree_batch: TreeBatch,
    rng: CounterBasedRng,
    state: CorruptionState,
    tokenizer: Any,
) -> DetectionSample[Array]:
    """Replace each block by corrupted sentences, and tokenize each whole text.

    Args:
        tokens: (tokens,) the packed ids, before masking.
        tree_batch: Their trees and annotation.
        rng: The batch's generator.
        state: The corpus's statistics.
        tokenizer: The model's tokenizer.
    """
    # The first sequence is empty and has no term, so that no batch lacks a forward pass.
    input_ids = [BOS, EOS]
    lengths = [len(input_ids)]
    anchors = []
    rows: list[int] = []
    labels: list[int] = []
    sentence_terms = []
    for first_token, sentence, token_ids, word_tokens in corrupt_blocks(
        tokens, tree_batch, rng, state, tokenizer
    ):
        sequence_labels = {0: sentence.get_sentence_label()}
        for token_index, label in zip(word_tokens, sentence.labels, strict=True):
            # Of two words that share a token, the edited one gives the label.
            if sequence_labels.get(token_index + 1, Label.CORRECT) == Label.CORRECT:
                sequence_labels[token_index + 1] = label
        sentence_terms.append(len(rows))
        anchors += [first_token] * len(sequence_labels)
        rows += [len(input_ids) + position for position in sequence_labels]
        labels += sequence_labels.values()
        input_ids += [BOS, *token_ids, EOS]
        lengths.append(len(token_ids) + BOUNDARY_TOKEN_COUNT)

    anchor_array = np.array(anchors, np.int64)
    sentence_anchors = anchor_array[sentence_terms]
    sentence_counts = tree_batch.count_per_block(sentence_anchors)
    word_counts = tree_batch.count_per_block(anchor_array) - sentence_counts
    sentence_blocks = tree_batch.block_index[sentence_anchors]
    scales = np.ones(len(anchors), np.float32)
    scales[sentence_terms] = (
        SENTENCE_LOSS_WEIGHT * word_counts[sentence_blocks] / sentence_counts[sentence_blocks]
    )
    return {
        "anchors": anchor_array,
        "tokens": np.array(input_ids, np.int64),
        "lengths": lengths,
        "rows": np.array(rows, np.int64),
        "labels": np.array(labels, np.int64),
        "is_sentence": np.isin(np.arange(len(anchors)), sentence_terms),
        "scales": scales,
    }
