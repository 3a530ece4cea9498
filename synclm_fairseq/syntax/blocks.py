"""Splitting streams into blocks (training sequences), packing blocks, and sliding windows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from synclm_fairseq.arrays import IntArray
from synclm_fairseq.syntax.symbols import BOS, EOS, SENTENCE_START
from synclm_fairseq.syntax.tree_batch import JOIN_STREAM, TOKENS_STREAM, TreeBatch

BREAK_MODES = ("complete", "complete_doc", "none")
BOUNDARY_TOKEN_COUNT = 2  # the `<s>` and `</s>` that each block is given


def find_block_bounds(
    join: NDArray[np.integer], max_tokens: int, mode: str
) -> tuple[IntArray, IntArray]:
    """Greedily split a slice of the join stream into blocks.

    Each text token is in exactly one block. No block starts or ends with a line's `</s>`.

    Args:
        join: (tokens,) ids of the join stream. The slice may start or end inside a sentence.
        max_tokens: The maximum length of a block, without its `<s>` and `</s>`.
        mode: One of `BREAK_MODES`. "complete" splits a sentence only if it exceeds `max_tokens`,
            "complete_doc" also ends a block at a document's end, and "none" splits any sentence.

    Returns:
        The blocks' starts and exclusive stops in `join`, both (blocks,).
    """
    sentence_starts, sentence_stops = _find_sentence_bounds(join)
    sentence_count = len(sentence_starts)

    # For a block that starts in each sentence, the last sentence that it may include.
    last_allowed = np.full(sentence_count, sentence_count - 1)
    if mode == "complete_doc":
        # A document ends with a blank line, which is a second `</s>`.
        precedes_blank_line = sentence_starts[1:] - sentence_stops[:-1] > 1
        document_ends = np.append(np.flatnonzero(precedes_blank_line), sentence_count - 1)
        last_allowed = document_ends[np.searchsorted(document_ends, np.arange(sentence_count))]

    bounds = []
    first_sentence = 0
    stop = 0
    while first_sentence < sentence_count:
        start = max(int(sentence_starts[first_sentence]), stop)
        max_stop = start + max_tokens
        # The first sentence that does not end in this block.
        next_sentence = min(
            int(sentence_stops.searchsorted(max_stop, "right")),
            int(last_allowed[first_sentence]) + 1,
        )
        may_split = mode == "none" or next_sentence == first_sentence
        has_next = next_sentence < sentence_count
        if may_split and has_next and sentence_starts[next_sentence] < max_stop:
            stop = max_stop
        else:
            stop = int(sentence_stops[next_sentence - 1])
        bounds.append((start, stop))
        first_sentence = next_sentence
    bounds_array = np.array(bounds, dtype=np.int64).reshape(-1, 2)
    return bounds_array[:, 0], bounds_array[:, 1]


def _find_sentence_bounds(join: NDArray[np.integer]) -> tuple[IntArray, IntArray]:
    boundaries = np.flatnonzero(join <= SENTENCE_START)  # sentence starts and line ends
    if not len(boundaries) or boundaries[0] != 0:  # the slice starts inside a sentence
        boundaries = np.concatenate([[0], boundaries])
    is_text = join[boundaries] != EOS
    return boundaries[is_text], np.append(boundaries[1:], len(join))[is_text]


def pack_blocks(
    sources: Sequence[Mapping[str, NDArray[np.integer]]],
    stream_names: Sequence[str],
    starts: IntArray,
    lengths: IntArray,
) -> tuple[IntArray, TreeBatch]:
    """Concatenate blocks, each between `<s>` and `</s>`, without padding.

    Args:
        sources: For each block, the streams that contain it, by name.
        stream_names: The streams to pack. They include the required ones.
        starts: (blocks,) the index of each block's first token in its source.
        lengths: (blocks,) token counts, including `<s>` and `</s>`.

    Returns:
        The token ids (tokens,), and the trees with all the packed streams.
    """
    offsets = np.cumsum(lengths) - lengths
    packed_streams = {name: np.full(lengths.sum(), EOS) for name in stream_names}
    for packed_ids in packed_streams.values():
        packed_ids[offsets] = BOS

    ends_mid_sentence = np.zeros(len(lengths), dtype=bool)
    blocks = zip(sources, starts.tolist(), lengths.tolist(), offsets.tolist(), strict=True)
    for block_index, (source, start, length, offset) in enumerate(blocks):
        stop = start + length - BOUNDARY_TOKEN_COUNT
        for name, packed_ids in packed_streams.items():
            packed_ids[offset + 1 : offset + length - 1] = source[name][start:stop]
        ends_mid_sentence[block_index] = source[JOIN_STREAM][stop] > SENTENCE_START
    tree_batch = TreeBatch.from_streams(packed_streams, lengths, ends_mid_sentence)
    return packed_streams[TOKENS_STREAM], tree_batch


class Window(NamedTuple):
    """One forward pass over part of a long sequence.

    Attributes:
        input_slice: The tokens of the sequence that are the model's input.
        output_slice: The tokens of that input whose outputs are used.
    """

    input_slice: slice
    output_slice: slice


def split_into_windows(token_count: int, window_size: int) -> list[Window]:
    """Cover `token_count` tokens with overlapping windows of at most `window_size` tokens.

    Each token is in one `output_slice`, with a quarter of a window as context on both sides
    wherever the sequence has that much.
    """
    margin = window_size // 4
    windows = []
    output_start = 0
    while output_start < token_count:
        start = max(min(output_start - margin, token_count - window_size), 0)
        stop = min(start + window_size, token_count)
        output_stop = stop if stop == token_count else stop - margin
        windows.append(Window(slice(start, stop), slice(output_start - start, output_stop - start)))
        output_start = output_stop
    return windows
