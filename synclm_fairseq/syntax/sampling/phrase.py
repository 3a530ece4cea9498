"""Anchors, positives and negatives of the phrase objective."""

import numpy as np

from synclm_fairseq.arrays import BoolArray, IntArray
from synclm_fairseq.syntax.sampling.batch import Array, Sample
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from synclm_fairseq.syntax.sampling.rng import CounterBasedRng, scale_to_integers
from synclm_fairseq.syntax.symbols import INSIDE_WORD, NO_HEAD, SENTENCE_START
from synclm_fairseq.syntax.tree_batch import TreeBatch, find_segments, rank_within_groups
from synclm_fairseq.syntax.trees import compute_gap_heights

ROW_MULTIPLE = 32  # rounding the row count keeps the number of distinct shapes small


class PhraseSample[ArrayT](Sample[ArrayT]):
    """The tokens whose attention distributions the phrase loss compares.

    Attributes:
        rows: (blocks, rows) the sampled tokens of each block, padded with its `<s>`.
        tuples: (terms, 2 + negatives) anchor, positive and negatives, indexing the flat `rows`.
    """

    rows: ArrayT
    tuples: ArrayT


def find_phrases(tree_batch: TreeBatch, max_height: int) -> tuple[IntArray, IntArray, IntArray]:
    """Find the maximal multi-word constituents of `tree_batch` of at most `max_height`.

    A whole sentence is not a phrase.

    Returns:
        The indices of the tokens inside a phrase, and the start and the stop of each one's phrase.
    """
    continues_phrase = (
        tree_batch.has_heights
        & (tree_batch.height <= max_height)
        & (tree_batch.height < tree_batch.sentence_height)
        & (tree_batch.sentence_start < np.arange(len(tree_batch.height)))
    )
    span_indices, span_starts, span_stops = find_segments(~continues_phrase)
    is_multi_word = np.logical_or.reduceat(continues_phrase & tree_batch.is_word_start, span_starts)
    token_indices = np.flatnonzero(is_multi_word[span_indices])
    phrase_indices = span_indices[token_indices]
    return token_indices, span_starts[phrase_indices], span_stops[phrase_indices]


def build_same_phrase_mask(gap_depths: list[int], max_height: int) -> BoolArray:
    """Return (words, words): whether two distinct words of a sentence lie in the same phrase.

    Args:
        gap_depths: The sentence's constituency tree.
        max_height: The maximum height of a phrase.
    """
    heights = compute_gap_heights(gap_depths)
    join_ids = np.array([SENTENCE_START, *(INSIDE_WORD + height for height in heights)])
    word_count = len(join_ids)
    head_ids = np.full(word_count, NO_HEAD)
    tree_batch = TreeBatch(head_ids, join_ids, np.array([word_count]), np.array([False]))
    words, phrase_starts, _ = find_phrases(tree_batch, max_height)
    is_same_phrase = phrase_starts == phrase_starts[:, None]
    mask = np.zeros((word_count, word_count), bool)
    mask[np.ix_(words, words)] = is_same_phrase & (words != words[:, None])
    return mask


def find_phrase_candidates(tree_batch: TreeBatch, options: ObjectiveOptions) -> IntArray:
    """Return the tokens of `tree_batch` inside a phrase of at most `options.phrase_height`."""
    return find_phrases(tree_batch, options.phrase_height)[0]


def sample_phrases(
    tree_batch: TreeBatch, rng: CounterBasedRng, options: ObjectiveOptions
) -> PhraseSample[Array]:
    """Sample anchors, a positive inside each one's phrase, and negatives from outside it.

    Args:
        tree_batch: The packed blocks.
        rng: The batch's generator.
        options: Gives `phrase_height`, `phrase_anchors` and `negatives`.
    """
    candidates, candidate_starts, candidate_stops = find_phrases(tree_batch, options.phrase_height)
    anchors = rng.sample_anchors("phrase", candidates, options.phrase_anchors)
    candidate_indices = np.searchsorted(candidates, anchors)
    phrase_starts = candidate_starts[candidate_indices]
    phrase_sizes = candidate_stops[candidate_indices] - phrase_starts

    uniform = rng.sample_uniform("positive", anchors)
    positives = phrase_starts + scale_to_integers(uniform, phrase_sizes - 1)
    positives += positives >= anchors  # skips the anchor
    negatives = _sample_negatives(
        tree_batch, rng, anchors, phrase_starts[:, None], phrase_sizes[:, None], options.negatives
    )

    sampled_tokens, inverse_indices = np.unique(
        np.column_stack([anchors, positives, negatives]), return_inverse=True
    )
    block_indices = tree_batch.block_index[sampled_tokens]
    row_indices = rank_within_groups(block_indices)
    row_count = (row_indices.max(initial=0) // ROW_MULTIPLE + 1) * ROW_MULTIPLE
    rows = np.repeat(tree_batch.offsets[:-1, None], row_count, axis=1)
    rows[block_indices, row_indices] = sampled_tokens
    flat_indices = block_indices * row_count + row_indices
    tuples = flat_indices[inverse_indices].reshape(-1, 2 + options.negatives)
    return {"anchors": anchors, "rows": rows, "tuples": tuples}


def _sample_negatives(
    tree_batch: TreeBatch,
    rng: CounterBasedRng,
    anchors: IntArray,
    phrase_starts: IntArray,
    phrase_sizes: IntArray,
    count: int,
) -> IntArray:
    """Return (anchors, count) tokens of each anchor's sentence that lie outside its phrase.

    Stratified sampling with a random cyclic shift: each negative is uniform, and they are distinct
    whenever at least `count` tokens lie outside the phrase.
    """
    sentence_starts = tree_batch.sentence_start[anchors, None]
    outside_counts = tree_batch.sentence_stop[anchors, None] - sentence_starts - phrase_sizes
    uniform = rng.sample_uniform("negatives", anchors, count + 1)
    stratum_bounds = np.arange(count + 1) * outside_counts // count
    offsets = stratum_bounds[:, :-1] + scale_to_integers(uniform[:, 1:], np.diff(stratum_bounds))
    shifts = scale_to_integers(uniform[:, :1], outside_counts)
    negatives = sentence_starts + (offsets + shifts) % outside_counts
    return negatives + (negatives >= phrase_starts) * phrase_sizes  # skips the phrase
