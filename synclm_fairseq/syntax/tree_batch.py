"""The words, sentences and trees of a batch, decoded from its streams."""

from collections.abc import Mapping

import numpy as np

from synclm_fairseq.arrays import BoolArray, IntArray
from synclm_fairseq.errors import InputError
from synclm_fairseq.syntax.symbols import INSIDE_WORD, NO_HEAD, NO_JOIN, ROOT, SENTENCE_START
from synclm_fairseq.syntax.trees import NO_PARENT

# The names of the required streams. They are also file suffixes and directory names.
TOKENS_STREAM = "tokens"
HEAD_STREAM = "head"
JOIN_STREAM = "join"


def find_segments(is_start: BoolArray) -> tuple[IntArray, IntArray, IntArray]:
    """Partition an array into contiguous segments.

    Args:
        is_start: (items,) whether a segment starts at each item. The first item must start one.

    Returns:
        Each item's segment index (items,), and the segments' starts and exclusive stops, both
        (segments,).
    """
    starts = np.flatnonzero(is_start)
    stops = np.append(starts[1:], len(is_start))
    return np.cumsum(is_start) - 1, starts, stops


def rank_within_groups(group_indices: IntArray) -> IntArray:
    """Return each item's index within its group, given sorted `group_indices` (items,)."""
    group_sizes = np.bincount(group_indices)
    group_starts = np.cumsum(group_sizes) - group_sizes
    return np.arange(len(group_indices)) - group_starts[group_indices]


class TreeBatch:
    """Packed blocks, each from `<s>` to `</s>`, with the trees that their streams encode.

    Token indices refer to the packed batch. Arrays are (tokens,) unless stated otherwise.

    Attributes:
        streams: The packed ids of each available stream, by name. A batch from a `BlockIndex` has
            all of its `stream_names`, and `tokens` holds the ids before masking.
        lengths: (blocks,) token counts, including `<s>` and `</s>`.
        offsets: (blocks + 1,) the index of each block's first token, then the total token count.
        block_index: The block that contains the token.
        position: The token's index within its block.
        is_text: Whether the token is neither `<s>` nor `</s>`.
        is_word_start: Whether the token is the first of a word.
        sentence_start: The index of the first token of the token's sentence.
        sentence_stop: The exclusive end index of the token's sentence.
        has_heights: Whether the sentence is complete in its block and has a constituency tree.
        height: The height of the lowest constituent over this token and the previous one.
        sentence_height: The height of the sentence's root constituent.
        has_heads: Whether the sentence is complete in its block and has a dependency tree.
        parent: The index of the token's dependency head, or `NO_PARENT`.
    """

    def __init__(
        self, head: IntArray, join: IntArray, lengths: IntArray, ends_mid_sentence: BoolArray
    ) -> None:
        """Decode the trees.

        Args:
            head: (tokens,) packed ids of the head stream.
            join: (tokens,) packed ids of the join stream.
            lengths: (blocks,) token counts, including `<s>` and `</s>`.
            ends_mid_sentence: (blocks,) whether the block's last sentence is truncated.

        Raises:
            InputError: A dependency head is outside its sentence.
        """
        self.streams: Mapping[str, IntArray] = {HEAD_STREAM: head, JOIN_STREAM: join}
        token_indices = np.arange(len(join))
        self._ends_mid_sentence = ends_mid_sentence
        self.lengths = lengths
        self.offsets = np.concatenate([[0], np.cumsum(lengths)])
        self.block_index = np.repeat(np.arange(len(lengths)), lengths)
        self.position = token_indices - self.offsets[self.block_index]
        self.is_text = join >= SENTENCE_START
        follows_special = ~np.roll(self.is_text, 1)
        self.is_word_start = self.is_text & ((join != INSIDE_WORD) | follows_special)

        # Each special token is a segment by itself, and counts as an incomplete sentence.
        sentence_index, starts, stops = find_segments((join <= SENTENCE_START) | follows_special)
        is_complete = join[starts] == SENTENCE_START  # (sentences,)
        last_text_tokens = self.offsets[1:] - 2  # (blocks,)
        is_complete[sentence_index[last_text_tokens[ends_mid_sentence]]] = False
        self.sentence_start = starts[sentence_index]
        self.sentence_stop = stops[sentence_index]

        lacks_constituents = np.logical_or.reduceat(join == NO_JOIN, starts)  # (sentences,)
        self.has_heights = (is_complete & ~lacks_constituents)[sentence_index]
        self.height = np.maximum(join - INSIDE_WORD, 0)
        self.sentence_height = np.maximum.reduceat(self.height, starts)[sentence_index]

        self.has_heads = is_complete[sentence_index] & (head > NO_HEAD)
        has_parent = self.has_heads & (head != ROOT)
        self.parent = np.where(has_parent, token_indices + head - ROOT, NO_PARENT)
        is_outside = (self.parent < self.sentence_start) | (self.parent >= self.sentence_stop)
        if (has_parent & is_outside).any():
            raise InputError(
                "a head lies outside its sentence: the head and join streams do not match. "
                "Write them again with `synclm parse`."
            )

    @classmethod
    def from_streams(
        cls, streams: Mapping[str, IntArray], lengths: IntArray, ends_mid_sentence: BoolArray
    ) -> "TreeBatch":
        """Like the constructor, but keep all of `streams`: packed ids (tokens,) by stream name."""
        tree_batch = cls(streams[HEAD_STREAM], streams[JOIN_STREAM], lengths, ends_mid_sentence)
        tree_batch.streams = streams
        return tree_batch

    def clear_blocks(self, is_cleared: BoolArray) -> tuple["TreeBatch", BoolArray]:
        """Reduce each block that `is_cleared` (blocks,) to its `<s>` and `</s>`.

        Returns:
            The reduced batch, and (tokens,) whether it has each token of this one.
        """
        is_kept = ~is_cleared[self.block_index]
        is_kept[self.offsets[:-1]] = True
        is_kept[self.offsets[1:] - 1] = True
        if is_kept.all():
            return self, is_kept
        streams = {name: ids[is_kept] for name, ids in self.streams.items()}
        lengths = self.count_per_block(np.flatnonzero(is_kept))
        return self.from_streams(streams, lengths, self._ends_mid_sentence & ~is_cleared), is_kept

    def count_per_block(self, token_indices: IntArray) -> IntArray:
        """Return how many of `token_indices` each block contains, as (blocks,)."""
        return np.bincount(self.block_index[token_indices], minlength=len(self.lengths))
