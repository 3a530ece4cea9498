"""The clustering and its loss, against brute force."""

from itertools import pairwise, product

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from synclm_fairseq.analysis.constituents.clustering import (
    Merge,
    cluster_adjacent_words,
    compute_clustering_loss,
    compute_cosine_distances,
)


@given(st.lists(st.integers(3, 7), min_size=1, max_size=3), st.integers(0, 99))
def test_compute_clustering_loss_and_gradient_match_definition(word_counts, seed):
    torch.manual_seed(seed)
    shape = (len(word_counts), max(word_counts), 4)
    points = torch.randn(shape, dtype=torch.double, requires_grad=True)
    distances = compute_cosine_distances(points)
    spans = []
    span_losses = []
    for sentence_index, word_count in enumerate(word_counts):
        for start in range(word_count):
            for stop in range(start + 2, word_count + 1):
                inside_words = list(range(start, stop))
                outside_words = [index for index in range(word_count) if index not in inside_words]
                if not outside_words:
                    continue
                rows = distances[sentence_index, inside_words]
                spans.append((sentence_index, start, stop))
                span_losses.append(
                    (rows[:, inside_words].max() + 1) / (rows[:, outside_words].min() + 1)
                )
    expected = torch.stack(span_losses)

    actual = compute_clustering_loss(distances, torch.tensor(word_counts), torch.tensor(spans))

    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual.sum(), points, retain_graph=True),
        torch.autograd.grad(expected.sum(), points),
    )


@given(st.integers(1, 10), st.integers(0, 999))
def test_cluster_adjacent_words_matches_brute_force_single_linkage(word_count, seed):
    rng = np.random.default_rng(seed)
    distances = rng.integers(0, 20, (word_count, word_count)).astype(float)  # Integers give ties.
    distances += distances.T
    clusters = [[word_index] for word_index in range(word_count)]
    expected = []
    while len(clusters) > 1:
        linkages = [
            min(distances[pair] for pair in product(left, right))
            for left, right in pairwise(clusters)
        ]
        index = linkages.index(min(linkages))
        left, right = clusters[index : index + 2]
        expected.append(Merge(left[0], right[0], right[-1] + 1, linkages[index]))
        clusters[index : index + 2] = [left + right]
    assert cluster_adjacent_words(distances) == expected
