"""Sampling by frequency, identically in every Python version."""

from bisect import bisect_right
from collections.abc import Hashable, Mapping
from itertools import accumulate
from random import Random


class Distribution[T]:
    """The keys of `weights`, to sample in proportion to their values."""

    def __init__(self, weights: Mapping[T, float]) -> None:
        self.values = list(weights)
        self._cumulative_weights = list(accumulate(weights.values()))

    def sample(self, rng: Random) -> T:
        """Return one value. Only `Random.random` is the same in every Python version."""
        threshold = rng.random() * self._cumulative_weights[-1]
        return self.values[
            bisect_right(self._cumulative_weights, threshold, hi=len(self.values) - 1)
        ]


def build_distributions[K: Hashable, T](
    counts: Mapping[K, Mapping[T, float]], min_values: int = 1
) -> dict[K, Distribution[T]]:
    """Return a distribution for each key of `counts` that has at least `min_values` values."""
    return {
        key: Distribution(values) for key, values in counts.items() if len(values) >= min_values
    }
