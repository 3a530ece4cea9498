"""Anchors, positives and negatives of the tree objective."""

import numpy as np

from synclm_fairseq.arrays import IntArray
from synclm_fairseq.syntax.sampling.batch import Array, Sample
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from synclm_fairseq.syntax.sampling.rng import CounterBasedRng, scale_to_integers
from synclm_fairseq.syntax.tree_batch import TreeBatch, rank_within_groups
from synclm_fairseq.syntax.trees import NO_PARENT

MAX_REPLACED_TOKENS = 3


class SubtreeSample[ArrayT](Sample[ArrayT]):
    """Each anchor's subtree (the positive), and corrupted copies of it (the negatives).

    Attributes:
        slots: (terms, slots) the subtree's tokens, anchor first, then the adjacent tokens.
        sets: (terms, 1 + negatives, slots) which slots the positive and each negative contain.
    """

    slots: ArrayT
    sets: ArrayT


def _list_descendants(tree_batch: TreeBatch, max_depth: int) -> tuple[IntArray, IntArray]:
    """Return all (ancestor, descendant) pairs at most `max_depth` arcs apart.

    Each token is its own descendant, and those pairs come first.
    """
    ancestors = descendants = np.flatnonzero(tree_batch.has_heads)
    ancestors_by_depth = [ancestors]
    descendants_by_depth = [descendants]
    while len(ancestors) and len(ancestors_by_depth) <= max_depth:
        parents = tree_batch.parent[ancestors]
        has_parent = parents != NO_PARENT
        ancestors = parents[has_parent]
        descendants = descendants[has_parent]
        ancestors_by_depth.append(ancestors)
        descendants_by_depth.append(descendants)
    return np.concatenate(ancestors_by_depth), np.concatenate(descendants_by_depth)


def find_subtrees(
    tree_batch: TreeBatch, options: ObjectiveOptions
) -> tuple[IntArray, IntArray, IntArray]:
    """Find the subtrees of `tree_batch` with `options.min_subtree` to `max_subtree` tokens.

    Returns:
        The roots (subtrees,), the sizes (subtrees,), and the members (subtrees, max_size). A row
        of members starts with its root and is padded with it.
    """
    # A subtree deeper than the size limit already exceeds the limit within that depth.
    ancestors, descendants = _list_descendants(tree_batch, options.max_subtree)
    sizes = np.bincount(ancestors, minlength=len(tree_batch.parent))
    has_valid_size = (sizes >= options.min_subtree) & (sizes <= options.max_subtree)
    roots = np.flatnonzero(has_valid_size)

    is_valid_pair = has_valid_size[ancestors]
    subtree_indices = (np.cumsum(has_valid_size) - 1)[ancestors[is_valid_pair]]
    order = np.argsort(subtree_indices, kind="stable")
    subtree_indices = subtree_indices[order]
    max_size = min(options.max_subtree, int(tree_batch.lengths.max()))
    members = np.repeat(roots[:, None], max_size, axis=1)
    columns = rank_within_groups(subtree_indices)
    members[subtree_indices, columns] = descendants[is_valid_pair][order]

    # A negative needs a token of the sentence before or after the subtree.
    span_lengths = members.max(1) + 1 - members.min(1)
    has_neighbor = span_lengths < (tree_batch.sentence_stop - tree_batch.sentence_start)[roots]
    return roots[has_neighbor], sizes[roots][has_neighbor], members[has_neighbor]


def find_subtree_candidates(tree_batch: TreeBatch, options: ObjectiveOptions) -> IntArray:
    """Return the roots of the subtrees of `tree_batch` whose size `options` allows."""
    return find_subtrees(tree_batch, options)[0]


def sample_subtrees(
    tree_batch: TreeBatch, rng: CounterBasedRng, options: ObjectiveOptions
) -> SubtreeSample[Array]:
    """Sample anchors, and negatives that replace members of each subtree by adjacent tokens.

    Args:
        tree_batch: The packed blocks.
        rng: The batch's generator.
        options: Gives `min_subtree`, `max_subtree`, `tree_anchors` and `negatives`.
    """
    candidates, candidate_sizes, candidate_members = find_subtrees(tree_batch, options)
    anchors = rng.sample_anchors("tree", candidates, options.tree_anchors)
    candidate_indices = np.searchsorted(candidates, anchors)
    members = candidate_members[candidate_indices]
    sizes = candidate_sizes[candidate_indices, None]

    sentence_first = tree_batch.sentence_start[anchors, None]
    sentence_last = tree_batch.sentence_stop[anchors, None] - 1
    span_first = members.min(1, keepdims=True)
    span_last = members.max(1, keepdims=True)
    distances = np.arange(1, MAX_REPLACED_TOKENS + 1)
    left_neighbors = np.maximum(span_first - distances, sentence_first)
    right_neighbors = np.minimum(span_last + distances, sentence_last)
    slots = np.hstack([members, left_neighbors, right_neighbors])

    # (anchors, negatives): the number of replaced tokens, and of new tokens on each side.
    uniform = rng.sample_uniform("replace", anchors, 3, options.negatives)
    left_available = span_first - sentence_first
    right_available = sentence_last - span_last
    max_replaced = np.minimum(
        np.minimum(sizes - 1, left_available + right_available), MAX_REPLACED_TOKENS
    )
    replaced_count = 1 + scale_to_integers(uniform[:, 0], max_replaced)
    min_left = np.maximum(replaced_count - right_available, 0)
    max_left = np.minimum(replaced_count, left_available)
    left_count = min_left + scale_to_integers(uniform[:, 1], max_left - min_left + 1)
    right_count = replaced_count - left_count

    # Remove `replaced_count` consecutive members, cyclically from a random offset.
    # Column 0, the anchor, is never removed.
    columns = np.arange(members.shape[1])
    is_member = (columns < sizes)[:, None]  # (anchors, 1, members)
    shifts = scale_to_integers(uniform[:, 2], sizes - 1)[..., None]
    cyclic_ranks = (columns + shifts) % (sizes[..., None] - 1)
    is_retained = (columns == 0) | (cyclic_ranks >= replaced_count[..., None])

    sets = np.zeros((len(anchors), 1 + options.negatives, slots.shape[1]), dtype=bool)
    sets[:, :1, : len(columns)] = is_member
    sets[:, 1:] = np.concatenate(
        [
            is_member & is_retained,
            distances <= left_count[..., None],
            distances <= right_count[..., None],
        ],
        axis=2,
    )
    return {"anchors": anchors, "slots": slots, "sets": sets}
