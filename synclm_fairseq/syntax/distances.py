"""Distances in a dependency tree, and the mask of syntax-aware local attention (SLA).

The distance between two nodes is the count of arcs between them, in either direction. All roots
are children of one virtual node, so nodes of different trees have a distance too.
"""

from typing import NamedTuple

import numpy as np

from synclm_fairseq.arrays import BoolArray, IntArray
from synclm_fairseq.syntax.trees import NO_PARENT

# The word index of a token that attends to, and is attended to by, every other token.
GLOBAL_ATTENTION = -1


class DependencyTrees(NamedTuple):
    """The dependency trees of consecutive sentences, concatenated.

    Attributes:
        parents: (words,) the index of each word's head among all words, or `NO_PARENT`.
        sentence_indices: (words,) the index of each word's sentence.
    """

    parents: IntArray
    sentence_indices: IntArray


def compute_tree_distances(parents: IntArray, nodes: IntArray) -> IntArray:
    """Compute the distance between every two of `nodes`.

    Args:
        parents: (all_nodes,) the index of each node's parent, or `NO_PARENT`.
        nodes: (nodes,) indices into `parents`.

    Returns:
        (nodes, nodes) distances.
    """
    # Level k holds each node's k-th ancestor, for the nodes that have one, and that node's row.
    ancestor_levels = [nodes]
    row_levels = [np.arange(len(nodes))]
    while len(ancestor_levels[-1]):
        next_ancestors = parents[ancestor_levels[-1]]
        has_ancestor = next_ancestors != NO_PARENT
        ancestor_levels.append(next_ancestors[has_ancestor])
        row_levels.append(row_levels[-1][has_ancestor])
    ancestors, columns = np.unique(np.concatenate(ancestor_levels), return_inverse=True)
    is_ancestor = np.zeros((len(nodes), len(ancestors)), np.float32)  # float, for a BLAS matmul
    is_ancestor[np.concatenate(row_levels), columns] = 1
    # The count of common ancestors is the depth of the lowest one.
    common_depths = (is_ancestor @ is_ancestor.T).astype(np.int64)
    depths = common_depths.diagonal()
    return depths[:, None] + depths - 2 * common_depths


def compute_pair_distances(
    parents: IntArray, first_nodes: IntArray, second_nodes: IntArray, max_distance: int
) -> IntArray:
    """Compute the distances of the given pairs only, which scales to a forest of any size.

    Args:
        parents: (all_nodes,) the index of each node's parent, or `NO_PARENT`.
        first_nodes: (pairs,) indices into `parents`.
        second_nodes: (pairs,) indices into `parents`.
        max_distance: Larger distances are clipped to this value.

    Returns:
        (pairs,) distances.
    """
    # The extra last entry, which NO_PARENT indexes, is the virtual node above all roots.
    depths = np.append(np.ones(len(parents), np.int64), 0)
    parents = np.append(parents, NO_PARENT)
    ancestors = parents
    while (ancestors != NO_PARENT).any():  # pointer jumping
        depths = depths + depths[ancestors]
        ancestors = ancestors[ancestors]

    distances = np.zeros(len(first_nodes), np.int64)
    for _ in range(max_distance):  # the deeper node of each pair ascends, until the two meet
        is_distinct = first_nodes != second_nodes
        is_first_deeper = depths[first_nodes] >= depths[second_nodes]
        distances += is_distinct
        first_nodes = np.where(is_distinct & is_first_deeper, parents[first_nodes], first_nodes)
        second_nodes = np.where(is_distinct & ~is_first_deeper, parents[second_nodes], second_nodes)
    return distances


def build_local_attention_mask(
    trees: DependencyTrees, word_indices: IntArray, threshold: int
) -> BoolArray:
    """Build the SLA mask of one sequence.

    Word i may attend to word j if j is within `threshold` arcs of i, or of a word that is
    adjacent to i in its sentence.

    Args:
        trees: The trees of the text. They may include words that truncation removed.
        word_indices: (tokens,) each token's word in `trees`, or `GLOBAL_ATTENTION`.
        threshold: The largest tree distance that counts as local.

    Returns:
        (tokens, tokens), True where the row's token may attend to the column's token.
    """
    local_tokens = np.flatnonzero(word_indices != GLOBAL_ATTENTION)
    words = word_indices[local_tokens]
    # (3, local_tokens): the previous word, the word itself and the next word
    window_words = np.clip(words + np.array([[-1], [0], [1]]), 0, len(trees.parents) - 1)
    is_same_sentence = trees.sentence_indices[window_words] == trees.sentence_indices[words]
    window_words = np.where(is_same_sentence, window_words, words)
    nodes, node_indices = np.unique(window_words, return_inverse=True)
    node_indices = node_indices.reshape(window_words.shape)
    is_near = compute_tree_distances(trees.parents, nodes) <= threshold  # (nodes, nodes)
    is_near_window = np.logical_or.reduce(is_near[node_indices])  # (local_tokens, nodes)
    mask = np.ones((len(word_indices), len(word_indices)), bool)
    mask[np.ix_(local_tokens, local_tokens)] = is_near_window[:, node_indices[1]]
    return mask
