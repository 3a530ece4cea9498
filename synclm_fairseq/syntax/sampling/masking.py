"""Whole-word masking."""

import numpy as np

from synclm_fairseq.arrays import IntArray
from synclm_fairseq.syntax.sampling.options import MaskingOptions
from synclm_fairseq.syntax.sampling.rng import CounterBasedRng, scale_to_integers
from synclm_fairseq.syntax.symbols import SPECIAL_SYMBOLS
from synclm_fairseq.syntax.tree_batch import TreeBatch

_NOT_SELECTED = -1.0


def mask_words(
    tokens: IntArray,
    tree_batch: TreeBatch,
    rng: CounterBasedRng,
    options: MaskingOptions,
    mask_id: int,
    vocabulary_size: int,
) -> tuple[IntArray, IntArray]:
    """Select words to predict, and mask, replace or keep all tokens of each.

    Args:
        tokens: (tokens,) the original ids.
        tree_batch: Gives the word boundaries.
        rng: The batch's generator.
        options: The probability of each action.
        mask_id: The id of `<mask>`.
        vocabulary_size: Random replacements are below this, and are never special tokens.

    Returns:
        The input ids (tokens,), and the indices of the tokens to predict.
    """
    word_starts = np.flatnonzero(tree_batch.is_word_start)
    word_counts = tree_batch.count_per_block(word_starts)
    selected_starts = rng.sample_subset("mask", word_starts, options.mask_prob, word_counts)

    # One uniform number for each selected word decides the action for all of its tokens.
    word_indices = np.cumsum(tree_batch.is_word_start)
    word_actions = np.full(len(word_starts) + 1, _NOT_SELECTED)
    word_actions[word_indices[selected_starts]] = rng.sample_uniform("fate", selected_starts)
    masked_indices = np.flatnonzero(tree_batch.is_text & (word_actions[word_indices] >= 0))
    mask_actions = word_actions[word_indices[masked_indices]]

    input_ids = tokens.copy()
    becomes_mask = mask_actions >= options.leave_unmasked_prob + options.random_token_prob
    input_ids[masked_indices[becomes_mask]] = mask_id
    replaced_indices = masked_indices[mask_actions < options.random_token_prob]
    regular_token_count = vocabulary_size - len(SPECIAL_SYMBOLS) - 1
    uniform = rng.sample_uniform("replacement", replaced_indices)
    random_ids = len(SPECIAL_SYMBOLS) + scale_to_integers(uniform, regular_token_count)
    input_ids[replaced_indices] = random_ids + (random_ids >= mask_id)
    return input_ids, masked_indices
