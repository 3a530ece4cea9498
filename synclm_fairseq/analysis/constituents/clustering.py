"""Agglomerative clustering of adjacent words, and the loss that trains a projection for it."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from synclm_fairseq.arrays import FloatArray

_MASK_DISTANCE = 3.0  # Greater than any cosine distance.


class Merge(NamedTuple):
    """One clustering step, which joins the words [start, split) with the words [split, stop).

    Attributes:
        start: The index of the left cluster's first word.
        split: The index of the right cluster's first word.
        stop: The exclusive end index of the right cluster.
        distance: The smallest distance between a word of one cluster and a word of the other.
    """

    start: int
    split: int
    stop: int
    distance: float

    def to_dict(self) -> dict[str, Any]:
        """Return an entry of "merges" in the `--json` output."""
        return {
            "start": self.start,
            "middle": self.split,
            "stop": self.stop,
            "distance": self.distance,
        }


def compute_cosine_distances(points: Tensor) -> Tensor:
    """Return the cosine distances within `points`: (..., words, rank) -> (..., words, words)."""
    unit_vectors = functional.normalize(points, dim=-1)
    return 1 - unit_vectors @ unit_vectors.mT


def compute_clustering_loss(distances: Tensor, word_counts: Tensor, spans: Tensor) -> Tensor:
    """Compute (largest distance inside + 1) / (smallest distance to the outside + 1) for each span.

    Cumulative minima and maxima along each word's row replace a search over each span's pairs.

    Args:
        distances: (sentences, words, words) cosine distances, padded to the longest sentence.
        word_counts: (sentences,) the unpadded lengths.
        spans: (spans, 3) each span's sentence index, start and stop.

    Returns:
        (spans,) the losses.
    """
    positions = torch.arange(distances.shape[1], device=distances.device)
    is_padding = positions >= word_counts[:, None, None]
    # An extra column on each side gives a value to a span at the edge of its sentence.
    masked_distances = functional.pad(
        distances.masked_fill(is_padding, _MASK_DISTANCE), (1, 1), value=_MASK_DISTANCE
    )
    # [sentence, i, start]: the minimum from word i to the words before start.
    prefix_minima = masked_distances.cummin(-1).values
    # [sentence, i, stop + 1]: the minimum from word i to the words from stop on.
    suffix_minima = masked_distances.flip(-1).cummin(-1).values.flip(-1)
    # [sentence, i, stop - 1]: the maximum from word i to the words between i and stop.
    forward_maxima = distances.triu(1).cummax(-1).values

    sentence_indices, starts, stops = spans.T
    # (spans, words)
    is_outside = (positions < starts[:, None]) | (positions >= stops[:, None])
    outside_minima = torch.minimum(
        prefix_minima[sentence_indices, :, starts], suffix_minima[sentence_indices, :, stops + 1]
    )
    inside_maxima = forward_maxima[sentence_indices, :, stops - 1]
    # (spans,)
    max_inside_distances = inside_maxima.masked_fill(is_outside, 0).amax(1)
    min_outside_distances = outside_minima.masked_fill(is_outside, _MASK_DISTANCE).amin(1)
    return (max_inside_distances + 1) / (min_outside_distances + 1)


def cluster_adjacent_words(distances: FloatArray) -> list[Merge]:
    """Run single-linkage clustering in which only adjacent clusters can merge.

    Args:
        distances: (words, words) symmetric distances.

    Returns:
        The `words - 1` merges in order. A tie goes to the leftmost pair.
    """
    # Cluster i is the words [boundaries[i], boundaries[i + 1]).
    boundaries = list(range(len(distances) + 1))
    # linkages[i] is the distance between clusters i and i + 1.
    linkages = distances.diagonal(1).tolist()
    merges = []
    while linkages:
        index = int(np.argmin(linkages))
        start, split, stop = boundaries[index : index + 3]
        merges.append(Merge(start, split, stop, linkages.pop(index)))
        del boundaries[index + 1]
        # Each neighbor's linkage already covers the adjacent part of the merged cluster.
        if index > 0:
            left_distance = distances[boundaries[index - 1] : start, split:stop].min()
            linkages[index - 1] = min(linkages[index - 1], float(left_distance))
        if index < len(linkages):
            right_distance = distances[start:split, stop : boundaries[index + 2]].min()
            linkages[index] = min(linkages[index], float(right_distance))
    return merges
