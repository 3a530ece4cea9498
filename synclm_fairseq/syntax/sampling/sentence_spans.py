"""The sentence around each query token, for objectives that score a token against its sentence."""

from typing import TypedDict

from synclm_fairseq.arrays import IntArray
from synclm_fairseq.syntax.sampling.batch import Array
from synclm_fairseq.syntax.tree_batch import TreeBatch


class SentenceSpans[ArrayT](TypedDict):
    """Four arrays of shape (queries,). All positions count from the start of the block.

    Attributes:
        block_indices: The query's block in the batch.
        positions: The query's position.
        sentence_starts: The first position of its sentence.
        sentence_stops: The position after its sentence.
    """

    block_indices: ArrayT
    positions: ArrayT
    sentence_starts: ArrayT
    sentence_stops: ArrayT


def locate_sentences(tree_batch: TreeBatch, token_indices: IntArray) -> SentenceSpans[Array]:
    """Return the block, position and sentence of each of `token_indices` in `tree_batch`."""
    block_offsets = token_indices - tree_batch.position[token_indices]
    return {
        "block_indices": tree_batch.block_index[token_indices],
        "positions": tree_batch.position[token_indices],
        "sentence_starts": tree_batch.sentence_start[token_indices] - block_offsets,
        "sentence_stops": tree_batch.sentence_stop[token_indices] - block_offsets,
    }
