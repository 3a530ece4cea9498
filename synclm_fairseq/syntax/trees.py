"""A sentence with its dependency and constituency trees, and algorithms on those trees.

A dependency tree is a list `heads` with the index of each word's head, or `NO_PARENT` for a root.

An unlabelled constituency tree is a list `gap_depths`. Gap i lies between words i and i + 1, and
its depth is that of the lowest constituent that covers both words.
"""

from dataclasses import dataclass
from itertools import pairwise

NO_PARENT = -1
_VISITING = -1  # in place of a depth: the word is on the path that is being followed
_END_GAP_DEPTH = -1  # a sentinel after the last word, which closes every open constituent

Span = tuple[int, int]  # word indices: start, and exclusive stop


class TreeError(ValueError):
    """A malformed sentence.

    Attributes:
        row_index: Where the error is: a zero-based line of the sentence's source text or, in an
            error about a bare list of heads, a word index.
    """

    def __init__(self, message: str, row_index: int = 0) -> None:
        super().__init__(message)
        self.row_index = row_index


# The LEMMA, UPOS, FEATS and DEPREL columns of a word.
WordAnnotation = tuple[str, str, str, str]


@dataclass(slots=True)
class Sentence:
    """The text of a sentence, its word boundaries and its trees.

    Attributes:
        text: The sentence as a tokenizer receives it.
        word_ends: The character offset in `text` at which each word ends. A word with no
            characters has the same offset as the previous word.
        heads: The dependency tree, if there is one.
        gap_depths: The constituency tree, if there is one.
        space_after: The whitespace between this sentence and the next one in its paragraph.
        no_tree_reason: Why the sentence has neither tree, if that is known.
        annotations: The Universal Dependencies columns of each word, if the source has them.
    """

    text: str
    word_ends: list[int]
    heads: list[int] | None = None
    gap_depths: list[int] | None = None
    space_after: str = " "
    no_tree_reason: str | None = None
    annotations: list[WordAnnotation] | None = None


def compute_word_depths(heads: list[int]) -> list[int]:
    """Return the depth of each word in the dependency tree `heads`. A root has depth 1.

    Raises:
        TreeError: If the heads form a cycle. Its `row_index` is a word of the cycle.
    """
    depths = [0] * (len(heads) + 1)  # the extra last entry is the depth of NO_PARENT
    for start_word in range(len(heads)):
        path = []
        word = start_word
        while word != NO_PARENT and depths[word] == 0:
            depths[word] = _VISITING
            path.append(word)
            word = heads[word]
        depth = depths[word]
        if depth == _VISITING:
            raise TreeError(f"the heads form a cycle through word {word + 1}", word)
        for word in reversed(path):
            depth += 1
            depths[word] = depth
    return depths[:-1]


def compute_dependency_gaps(heads: list[int]) -> list[int]:
    """Return the gap depths of the tree whose constituents are the subtrees of `heads`."""
    depths = [*compute_word_depths(heads), 0]  # the extra last entry is the depth of NO_PARENT
    gap_depths = []
    for left_word, right_word in pairwise(range(len(heads))):
        while left_word != right_word:  # ascend to the lowest common ancestor
            if depths[left_word] < depths[right_word]:
                right_word = heads[right_word]
            else:
                left_word = heads[left_word]
        gap_depths.append(depths[left_word])
    return gap_depths


def compute_gap_heights(gap_depths: list[int]) -> list[int]:
    """Return the height of the lowest constituent over each gap of the tree `gap_depths`.

    A word has height 0, and a constituent is one higher than its highest child. Unary chains
    add nothing.
    """
    heights = [0] * len(gap_depths)
    # The open constituents: depth, height of the highest child so far, gaps between children.
    stack: list[tuple[int, int, list[int]]] = []
    for gap_index, depth in enumerate([*gap_depths, _END_GAP_DEPTH]):
        height = 0
        while stack and stack[-1][0] > depth:
            _, max_child_height, gap_indices = stack.pop()
            height = max(height, max_child_height) + 1
            for closed_gap_index in gap_indices:
                heights[closed_gap_index] = height
        gap_indices = []
        if stack and stack[-1][0] == depth:
            _, max_child_height, gap_indices = stack.pop()
            height = max(height, max_child_height)
        gap_indices.append(gap_index)
        stack.append((depth, height, gap_indices))
    return heights


def merge_heads(heads: list[int], merged_indices: list[int]) -> list[int]:
    """Return the dependency tree over merged words.

    A merged word takes the head of its shallowest member, which cannot create a cycle.

    Args:
        heads: The dependency tree over the original words.
        merged_indices: For each original word, the index of the merged word that contains it.
    """
    depths = compute_word_depths(heads)
    shallowest_members: dict[int, int] = {}
    for word, merged_index in enumerate(merged_indices):
        if depths[word] < depths[shallowest_members.setdefault(merged_index, word)]:
            shallowest_members[merged_index] = word
    return [
        NO_PARENT if heads[word] == NO_PARENT else merged_indices[heads[word]]
        for word in shallowest_members.values()
    ]


def select_leaves(gap_depths: list[int], word_indices: list[int]) -> list[int]:
    """Return the tree `gap_depths` restricted to the words `word_indices`, which are sorted."""
    return [min(gap_depths[left:right]) for left, right in pairwise(word_indices)]


def find_constituent_spans(gap_depths: list[int]) -> set[Span]:
    """Return the span of each constituent of two or more words in the tree `gap_depths`."""
    spans = set()
    stack: list[tuple[int, int]] = []  # the open constituents: depth and first word
    for word, depth in enumerate([*gap_depths, _END_GAP_DEPTH]):
        start = word
        while stack and stack[-1][0] > depth:
            _, start = stack.pop()
            spans.add((start, word + 1))
        if not stack or stack[-1][0] < depth:
            stack.append((depth, start))
    return spans


def find_subtree_spans(heads: list[int]) -> set[Span]:
    """Return the span of each contiguous subtree of two or more words in the tree `heads`."""
    word_count = len(heads)
    starts = list(range(word_count))
    stops = list(range(1, word_count + 1))
    subtree_sizes = [1] * word_count
    depths = compute_word_depths(heads)
    for word in sorted(range(word_count), key=depths.__getitem__, reverse=True):
        if (head := heads[word]) != NO_PARENT:
            starts[head] = min(starts[head], starts[word])
            stops[head] = max(stops[head], stops[word])
            subtree_sizes[head] += subtree_sizes[word]
    return {
        (start, stop)
        for start, stop, subtree_size in zip(starts, stops, subtree_sizes, strict=True)
        if subtree_size > 1 and stop - start == subtree_size
    }
