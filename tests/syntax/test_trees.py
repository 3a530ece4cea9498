"""Constituent heights, against their definition."""

from hypothesis import given
from hypothesis import strategies as st

from synclm_fairseq.corpus.readers.brackets import parse_tree
from synclm_fairseq.syntax.trees import NO_PARENT, compute_dependency_gaps, compute_gap_heights
from tests.support import oracles


@given(st.integers(1, 14).flatmap(oracles.constituency_trees))
def test_compute_gap_heights_matches_oracle(tree):
    words = ["word"] * len(oracles.list_leaves(tree))
    gap_depths = parse_tree(oracles.format_brackets([tree], words)).gap_depths
    assert compute_gap_heights(gap_depths) == oracles.compute_joins(tree)


@given(st.integers(1, 12).flatmap(oracles.constituency_trees))
def test_compute_dependency_gaps_gives_subtree_heights_of_projective_tree(tree):
    heads = [NO_PARENT] * len(oracles.list_leaves(tree))

    def assign_heads(node):
        """Make the last word of `node` its head. Return that word and its dependency subtree."""
        if isinstance(node, int):
            return node, [node]
        *dependents, (head, head_subtree) = map(assign_heads, node)
        for dependent, _ in dependents:
            heads[dependent] = head
        return head, [subtree for _, subtree in dependents] + head_subtree

    _, root_subtree = assign_heads(tree)
    gap_depths = compute_dependency_gaps(heads)
    assert compute_gap_heights(gap_depths) == oracles.compute_joins(root_subtree)
