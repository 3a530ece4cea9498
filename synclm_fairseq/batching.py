"""Greedy batching of consecutive items by their size."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from synclm_fairseq.arrays import IntArray


def find_batch_stops(
    lengths: NDArray[np.integer], max_count: int | None, max_tokens: int | None
) -> list[int]:
    """Return the exclusive end index of each batch of consecutive sequences.

    Args:
        lengths: (sequences,) token counts. Batches are packed, so padding is not counted.
        max_count: The most sequences in a batch, or None for no limit.
        max_tokens: The most tokens in a batch, or None. A longer sequence is a batch of its own.
    """
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    stops = [0]
    while (start := stops[-1]) < len(lengths):
        stop = min(start + (max_count or len(lengths)), len(lengths))
        if max_tokens:
            stop = min(stop, int(offsets.searchsorted(offsets[start] + max_tokens, "right")) - 1)
        stops.append(max(stop, start + 1))
    return stops[1:]


def batch_by_length(lengths: IntArray, max_tokens: int) -> list[IntArray]:
    """Group the indices of `lengths` into batches of at most `max_tokens`, longest first."""
    order = np.argsort(-lengths, kind="stable")
    return np.split(order, find_batch_stops(lengths[order], None, max_tokens))[:-1]


def batch_stream[T](
    items: Iterable[T], get_size: Callable[[T], int], target_size: int
) -> Iterator[list[T]]:
    """Lazily group `items`. A batch ends once its `get_size` values sum to `target_size`."""
    batch: list[T] = []
    batch_size = 0
    for item in items:
        batch.append(item)
        batch_size += get_size(item)
        if batch_size >= target_size:
            yield batch
            batch = []
            batch_size = 0
    if batch:
        yield batch
