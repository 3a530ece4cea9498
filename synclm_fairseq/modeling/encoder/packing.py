"""The layout of blocks that are concatenated without padding, so that no compute is wasted."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from synclm_fairseq.syntax.symbols import PAD

_CPU_BUCKET_LENGTH_MULTIPLE = 16
_CPU_BF16_SIZE_MULTIPLE = 32


class LengthBuckets(NamedTuple):
    """Blocks padded to a few lengths, so that attention is one batched matmul for each length.

    Attributes:
        token_indices: (padded_tokens,) the tokens of all buckets, concatenated. Each block is
            padded with its last token.
        inverse_indices: (tokens,) each token's index in `token_indices`.
        key_masks: For each bucket, (blocks, 1, 1, length), false at padding.
        local_masks: For each bucket, (blocks, 1, length, length) of `Packing.local_mask`, if any.
    """

    token_indices: Tensor
    inverse_indices: Tensor
    key_masks: list[Tensor]
    local_masks: list[Tensor] | None


@dataclass
class Packing:
    """The block boundaries of a packed batch.

    Attributes:
        positions: (tokens,) each token's position in its block, from 0.
        offsets: (blocks + 1,) in int32, each block's first token index, then the token count.
        lengths: Each block's length. A list, so that reading it never synchronizes with a GPU.
        local_mask: (blocks, max_length, max_length) for SLA, the keys that each query attends to.
        token_types: (tokens,) 1 in the second text of a pair. None is 0 for every token.
    """

    positions: Tensor
    offsets: Tensor
    lengths: list[int]
    local_mask: Tensor | None = None
    token_types: Tensor | None = None
    _length_buckets: LengthBuckets | None = field(
        default=None, init=False, repr=False, compare=False
    )

    @classmethod
    def from_lengths(
        cls, lengths: Sequence[int], device: torch.device, local_mask: Tensor | None = None
    ) -> "Packing":
        """Build the packing of blocks of `lengths` on `device`, with SLA's `local_mask`, if any."""
        offsets = np.cumsum([0, *lengths])
        positions = np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)
        return cls(
            positions=copy_to_device(positions, device),
            offsets=copy_to_device(offsets.astype(np.int32), device),
            lengths=list(lengths),
            local_mask=local_mask,
        )

    @classmethod
    def from_padded(cls, padded_tokens: Tensor) -> tuple[Tensor, "Packing"]:
        """Remove the padding of `padded_tokens` (blocks, length): (tokens,), and their packing."""
        is_token = padded_tokens != PAD
        lengths = is_token.sum(1).tolist()
        return padded_tokens[is_token], cls.from_lengths(lengths, padded_tokens.device)

    def build_padded_indices(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Build the indices that pad every block to one length, for matmuls in `dtype`.

        Returns:
            (blocks, max_length) each block's token indices, padded with its last, and a mask of the
            same shape that is false at padding. `max_length` is rounded by `round_up_size`.
        """
        max_length = round_up_size(max(self.lengths), self.offsets, dtype)
        indices = self.offsets[:-1, None] + torch.arange(max_length, device=self.offsets.device)
        block_stops = self.offsets[1:, None]
        return torch.minimum(indices, block_stops - 1), indices < block_stops

    def get_length_buckets(self) -> LengthBuckets:
        """Return the blocks bucketed by length. It is cached, since every layer needs it."""
        if self._length_buckets is None:
            self._length_buckets = self._build_length_buckets()
        return self._length_buckets

    def _build_length_buckets(self) -> LengthBuckets:
        device = self.offsets.device
        lengths = np.array(self.lengths)
        block_starts = np.cumsum(lengths) - lengths
        if self.offsets.is_cpu and lengths.min() < lengths.max():
            padded_lengths = lengths + -lengths % _CPU_BUCKET_LENGTH_MULTIPLE
        else:
            padded_lengths = np.full_like(lengths, lengths.max())

        bucket_token_indices = []
        key_masks = []
        local_masks = []
        for padded_length in np.unique(padded_lengths).tolist():
            block_indices = np.flatnonzero(padded_lengths == padded_length)
            positions = np.arange(padded_length)
            last_positions = lengths[block_indices, None] - 1
            key_masks.append(positions <= last_positions)
            bucket_token_indices.append(
                block_starts[block_indices, None] + np.minimum(positions, last_positions)
            )
            if self.local_mask is not None:
                local_mask = self.local_mask[copy_to_device(block_indices, device)]
                local_masks.append(_resize_local_mask(local_mask, padded_length))

        token_indices = np.concatenate(bucket_token_indices, axis=None)
        is_token = np.concatenate(key_masks, axis=None)
        inverse_indices = np.flatnonzero(is_token)[np.argsort(token_indices[is_token])]
        return LengthBuckets(
            token_indices=copy_to_device(token_indices, device),
            inverse_indices=copy_to_device(inverse_indices, device),
            key_masks=[copy_to_device(mask[:, None, None], device) for mask in key_masks],
            local_masks=local_masks or None,
        )


def copy_to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    """Return `array` as a tensor on `device`."""
    # A blocking copy would wait for every kernel that is queued on the GPU.
    return torch.as_tensor(array, device="cpu").to(device, non_blocking=True)


def _resize_local_mask(local_mask: Tensor, length: int) -> Tensor:
    """Crop or pad `local_mask` to (blocks, 1, length, length).

    The padding is true, so that no softmax row is empty.
    """
    padding = length - local_mask.shape[1]
    return functional.pad(local_mask, (0, padding, 0, padding), value=True)[:, None]


def gather_rows(rows: Tensor, indices: Tensor) -> Tensor:
    """Return `rows[indices]`, with a backward pass that is deterministic on a CPU."""
    return rows.index_select(0, indices.flatten()).unflatten(0, indices.shape)


def round_up_size(size: int, like: Tensor, dtype: torch.dtype) -> int:
    """Round the matmul dimension `size` up to a multiple of 32, if `dtype` is bf16 on a CPU.

    There oneDNN builds and caches a kernel for each shape. New shapes in every step cost time, and
    their long-lived allocations fragment the heap until it is gigabytes larger. The device is that
    of `like`.
    """
    if like.is_cpu and dtype == torch.bfloat16:
        return size + -size % _CPU_BF16_SIZE_MULTIPLE
    return size


def pad_rows(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """Append rows of zeros to `matrix` (rows, columns), up to `round_up_size` for `dtype`."""
    padding_row_count = round_up_size(len(matrix), matrix, dtype) - len(matrix)
    if padding_row_count == 0:
        return matrix
    return functional.pad(matrix, (0, 0, 0, padding_row_count))
