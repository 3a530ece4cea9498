"""Random numbers that depend only on (seed, epoch, block index), for a whole batch at once.

Each number is a hash of a counter, so a block gets the same masks and samples in any batch, in any
worker, and whichever other objectives are enabled.
"""

import math
import zlib

import numpy as np
from numpy.typing import NDArray

from synclm_fairseq.arrays import FloatArray, IntArray
from synclm_fairseq.syntax.tree_batch import TreeBatch, rank_within_groups

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def _hash_counter(state: NDArray[np.uint64], counter: IntArray | int) -> NDArray[np.uint64]:
    """Return output number `counter` of the SplitMix64 generator that starts at `state`."""
    bits = state + (np.atleast_1d(counter) + 1).astype(np.uint64) * _GOLDEN_RATIO
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


class CounterBasedRng:
    """The only source of randomness in masking and sampling.

    Every method takes a `key`, a string that is hashed into the generator's state. Different keys
    give independent numbers, so renaming a key changes the samples of every stored run.

    Args:
        tree_batch: The packed blocks.
        seed: The run's seed.
        epoch: The epoch's number.
        block_indices: (blocks,) each block's index in the corpus.
    """

    def __init__(
        self, tree_batch: TreeBatch, seed: int, epoch: int, block_indices: IntArray
    ) -> None:
        self._tree_batch = tree_batch
        epoch_state = _hash_counter(_hash_counter(np.zeros(1, np.uint64), seed), epoch)
        self._block_states = _hash_counter(epoch_state, block_indices)

    def sample_uniform(self, key: str, token_indices: IntArray, *shape: int) -> FloatArray:
        """Return `shape` numbers in [0, 1) for each of `token_indices`: (tokens, *shape)."""
        block_states = _hash_counter(self._block_states, zlib.crc32(key.encode()))
        token_states = block_states[self._tree_batch.block_index[token_indices], None]
        size = math.prod(shape)
        counters = self._tree_batch.position[token_indices, None] * size + np.arange(size)
        bits = _hash_counter(token_states, counters) >> np.uint64(32)
        return (bits / 2.0**32).reshape(len(token_indices), *shape)

    def sample_subset(
        self, key: str, candidates: IntArray, fraction: float, totals: IntArray
    ) -> IntArray:
        """Sample `fraction * totals[block]` candidates of each block, without replacement.

        The count is rounded stochastically. It is at least one, and at most all candidates.

        Args:
            key: Selects the random sequence.
            candidates: (candidates,) sorted token indices.
            fraction: The sampling rate.
            totals: (blocks,) the counts that `fraction` applies to.

        Returns:
            The sampled token indices, sorted.
        """
        rounding_noise = self.sample_uniform(f"{key} count", self._tree_batch.offsets[:-1])
        counts = np.maximum(np.floor(fraction * totals + rounding_noise), 1)
        block_indices = self._tree_batch.block_index[candidates]
        order = np.argsort(block_indices + self.sample_uniform(key, candidates), kind="stable")
        is_selected = rank_within_groups(block_indices) < counts[block_indices]
        return candidates[np.sort(order[is_selected])]

    def sample_anchors(self, key: str, candidates: IntArray, fraction: float) -> IntArray:
        """Sample `fraction * token_count` anchors per block from `candidates`."""
        token_counts = self._tree_batch.count_per_block(np.flatnonzero(self._tree_batch.is_text))
        return self.sample_subset(key, candidates, fraction, token_counts)


def scale_to_integers(uniform: FloatArray, bound: IntArray | int) -> IntArray:
    """Map `uniform` numbers in [0, 1) to integers in [0, `bound`)."""
    return (uniform * bound).astype(np.int64)
