"""Slow reference implementations, written from the definitions, and strategies for random trees.

Here a constituency tree is a word index or a list of trees. A dependency tree is a list with the
index of each word's head.
"""

import math
from itertools import pairwise

import numpy as np
import torch
from hypothesis import strategies as st
from scipy.sparse.csgraph import shortest_path

from synclm_fairseq.syntax.symbols import BOS, EOS, HEAD_SYMBOLS, JOIN_SYMBOLS
from synclm_fairseq.syntax.tree_batch import TreeBatch
from synclm_fairseq.syntax.trees import NO_PARENT


@st.composite
def dependency_trees(draw, word_count):
    """Draw a dependency tree over `word_count` words, projective or not."""
    attachment_order = draw(st.permutations(range(word_count)))
    heads = [NO_PARENT] * word_count
    for index, word in enumerate(attachment_order[1:], 1):
        heads[word] = attachment_order[draw(st.integers(max(0, index - 3), index - 1))]
    return heads


dependency_forests = st.lists(st.integers(1, 14).flatmap(dependency_trees), min_size=1, max_size=3)


@st.composite
def constituency_trees(draw, stop, start=0):
    """Draw a constituency tree over the words `range(start, stop)`, with some unary nodes."""
    if stop - start == 1:
        tree = start
    else:
        split_points = draw(st.sets(st.integers(start + 1, stop - 1), min_size=1, max_size=3))
        tree = [
            draw(constituency_trees(child_stop, child_start))
            for child_start, child_stop in pairwise([start, *sorted(split_points), stop])
        ]
    has_unary_parent = draw(st.integers(0, 4)) == 0
    return [tree] if has_unary_parent else tree


def list_leaves(tree):
    """Return the words of the constituency `tree`, from left to right."""
    if isinstance(tree, int):
        return [tree]
    return [leaf for child in tree for leaf in list_leaves(child)]


def list_nodes(tree):
    """Return the internal nodes of the constituency `tree`, in preorder."""
    if isinstance(tree, int):
        return []
    return [tree] + [node for child in tree for node in list_nodes(child)]


def compute_height(tree):
    """Return the height of the constituency `tree`. A word has 0, and a unary node adds nothing."""
    if isinstance(tree, int):
        return 0
    max_child_height = max(map(compute_height, tree))
    return max_child_height + 1 if len(tree) > 1 else max_child_height


def compute_joins(tree):
    """Return the height of the lowest node over each two adjacent words of `tree`."""
    constituents = [(compute_height(node), set(list_leaves(node))) for node in list_nodes(tree)]
    return [
        min(height for height, words in constituents if {left, right} <= words)
        for left, right in pairwise(list_leaves(tree))
    ]


def compute_gap_depths(tree):
    """Return the depth of the lowest node over each two adjacent words of `tree`."""
    return [
        sum({left, right} <= set(list_leaves(node)) for node in list_nodes(tree))
        for left, right in pairwise(list_leaves(tree))
    ]


def prune_tree(tree, remaining_words):
    """Return the constituency `tree` with only `remaining_words`, or None if it has none."""
    if isinstance(tree, int):
        return tree if tree in remaining_words else None
    pruned_children = [prune_tree(child, remaining_words) for child in tree]
    return [child for child in pruned_children if child is not None] or None


def format_brackets(tree, words):
    """Return the constituency `tree` in brackets, with `words[index]` at each leaf."""
    if isinstance(tree, int):
        return f"(T {words[tree]})"
    return f"(X {' '.join(format_brackets(child, words) for child in tree)})"


def find_phrases(tree, max_height):
    """Return the maximal constituents of `tree` up to `max_height`, as sorted tuples of words.

    A phrase has at least two words, and is not the whole sentence.
    """
    word_count = len(list_leaves(tree))
    candidates = {
        tuple(list_leaves(node))
        for node in list_nodes(tree)
        if compute_height(node) <= max_height and 2 <= len(list_leaves(node)) < word_count
    }
    return sorted(
        phrase for phrase in candidates if not any(set(phrase) < set(other) for other in candidates)
    )


def find_subtree(parents, token):
    """Return the set of `token` and its descendants in the dependency tree `parents`."""
    subtree = {token}
    for child, parent in enumerate(parents):
        if parent == token:
            subtree |= find_subtree(parents, child)
    return subtree


def compute_tree_distances(heads):
    """Return the (words, words) shortest path lengths in `heads`, with a node above all roots."""
    # That node is the last row and column, which NO_PARENT indexes.
    adjacency = np.zeros((len(heads) + 1, len(heads) + 1))
    adjacency[np.arange(len(heads)), heads] = 1
    return shortest_path(adjacency, directed=False, unweighted=True)[:-1, :-1].astype(int)


def concatenate_trees(trees):
    """Return the heads of the dependency `trees` as one forest, and each word's sentence index."""
    heads = []
    sentence_indices = []
    for sentence_index, tree in enumerate(trees):
        offset = len(heads)
        heads += [NO_PARENT if head == NO_PARENT else offset + head for head in tree]
        sentence_indices += [sentence_index] * len(tree)
    return heads, sentence_indices


def build_tree_batch(head_symbols, join_symbols):
    """Return a `TreeBatch` of one block, from its `head_symbols` and `join_symbols`."""
    head_ids = np.array([BOS, *(HEAD_SYMBOLS.index(str(symbol)) for symbol in head_symbols), EOS])
    join_ids = np.array([BOS, *(JOIN_SYMBOLS.index(str(symbol)) for symbol in join_symbols), EOS])
    return TreeBatch(head_ids, join_ids, np.array([len(head_ids)]), np.array([False]))


def compute_info_nce(positive, negatives, temperature):
    """Return Eq. 1 for the similarities `positive` and `negatives`, at `temperature`."""
    numerator = torch.exp(positive / temperature)
    denominator = numerator + sum(torch.exp(negative / temperature) for negative in negatives)
    return -torch.log(numerator / denominator)


def compute_phrase_similarity(first_row, second_row):
    """Return Eq. 2, the negative Jensen-Shannon divergence of two head-averaged attention rows."""
    mean_row = (first_row + second_row) / 2
    first_divergence = (first_row * (first_row / mean_row).log()).sum()
    second_divergence = (second_row * (second_row / mean_row).log()).sum()
    return -(first_divergence + second_divergence) / 2


def compute_tree_similarity(hidden_states, anchor, members):
    """Return Eq. 3 for the rows `anchor` and `members` of (tokens, hidden_size) `hidden_states`."""
    anchor_state = hidden_states[anchor]
    weights = [torch.exp(anchor_state @ hidden_states[member]) for member in members]
    pooled_state = sum(
        weight / sum(weights) * hidden_states[member]
        for weight, member in zip(weights, members, strict=True)
    )
    return anchor_state @ pooled_state / anchor_state.norm() / pooled_state.norm()


def compute_attention(qkv, keep_mask, dropout_probability):
    """Compute self-attention with dropout for one block.

    Args:
        qkv: (tokens, 3, num_heads, head_size) queries, keys and values.
        keep_mask: (num_heads, tokens, tokens), nonzero for the weights that dropout retains.
        dropout_probability: The rate by which the retained weights are rescaled.

    Returns:
        (tokens, num_heads, head_size).
    """
    queries, keys, values = qkv.permute(1, 2, 0, 3)
    weights = (queries @ keys.mT / math.sqrt(qkv.shape[-1])).softmax(-1)
    return ((weights * keep_mask / (1 - dropout_probability)) @ values).transpose(0, 1)
