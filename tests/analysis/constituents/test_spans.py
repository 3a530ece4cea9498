"""The gold spans of constituency and dependency trees, against brute force."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from synclm_fairseq.syntax.trees import find_constituent_spans, find_subtree_spans
from tests.support import oracles


def select_contiguous_spans(word_sets):
    """Return the spans of the `word_sets` that have two or more words and no gap."""
    spans = set()
    for word_indices in word_sets:
        start = min(word_indices)
        stop = max(word_indices) + 1
        if len(word_indices) > 1 and len(word_indices) == stop - start:
            spans.add((start, stop))
    return spans


@given(st.integers(1, 10).flatmap(oracles.constituency_trees))
def test_find_constituent_spans_matches_tree_nodes(tree):
    expected = select_contiguous_spans(map(oracles.list_leaves, oracles.list_nodes(tree)))
    assert find_constituent_spans(oracles.compute_gap_depths(tree)) == expected


@given(st.integers(1, 10).flatmap(oracles.dependency_trees))
def test_find_subtree_spans_matches_contiguous_subtrees(heads):
    distances = oracles.compute_tree_distances(heads)
    depths = distances[heads.index(-1)]
    # A word is in a subtree if its path to the tree's root passes through the subtree's root.
    subtrees = [
        np.flatnonzero(depths == depths[root_index] + distances[root_index])
        for root_index in range(len(heads))
    ]
    assert find_subtree_spans(heads) == select_contiguous_spans(subtrees)
