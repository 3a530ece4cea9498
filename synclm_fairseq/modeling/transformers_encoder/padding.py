"""Conversion between packed sequences and the padded batches that transformers takes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from synclm_fairseq.modeling.encoder.packing import copy_to_device, gather_rows

# The padding that costs as much as one more forward pass, in tokens. On a GPU a pass is bound by
# its kernel launches, so a few long batches are faster than many short ones.
_PASS_COST_TOKENS = {"cpu": 128, "cuda": 8192}


class PaddedGroup(NamedTuple):
    """Sequences of similar length.

    Attributes:
        token_indices: (sequences, length) indices into the packed tokens. Padding repeats the last.
        attention_mask: (sequences, length) 1 at tokens and 0 at padding.
        unpadded_indices: (tokens,) the indices of its tokens in the flattened group.
    """

    token_indices: Tensor
    attention_mask: Tensor
    unpadded_indices: Tensor

    def pad(self, values: Tensor, padding_value: int) -> Tensor:
        """Map the packed `values` (tokens,) to (sequences, length), with `padding_value`."""
        return values[self.token_indices].masked_fill(self.attention_mask == 0, padding_value)


class PaddedBatches:
    """The sequences of `lengths` on `device`, in as few groups as their padding justifies.

    Attributes:
        groups: The groups, longest first.
    """

    def __init__(self, lengths: Sequence[int], device: torch.device) -> None:
        all_lengths = np.array(lengths)
        starts = np.cumsum(all_lengths) - all_lengths
        order = np.argsort(-all_lengths, kind="stable")
        pass_cost = _PASS_COST_TOKENS.get(device.type, _PASS_COST_TOKENS["cuda"])
        self.groups = []
        token_order = []
        for indices in np.split(order, _find_group_starts(all_lengths[order], pass_cost)):
            last_positions = all_lengths[indices, None] - 1
            positions = np.arange(last_positions.max() + 1)
            is_token = positions <= last_positions
            token_indices = starts[indices, None] + np.minimum(positions, last_positions)
            token_order.append(token_indices[is_token])
            arrays = (token_indices, is_token.astype(np.int64), np.flatnonzero(is_token))
            self.groups.append(PaddedGroup(*(copy_to_device(array, device) for array in arrays)))
        self._token_ranks = copy_to_device(np.argsort(np.concatenate(token_order)), device)
        self._sequence_ranks = copy_to_device(np.argsort(order), device)

    def pack_tokens(self, outputs: Sequence[Tensor]) -> Tensor:
        """Map each group's `outputs` (sequences, length, size) to (tokens, size), as packed."""
        unpadded_outputs = [
            gather_rows(output.flatten(0, 1), group.unpadded_indices)
            for output, group in zip(outputs, self.groups, strict=True)
        ]
        return gather_rows(torch.cat(unpadded_outputs), self._token_ranks)

    def pack_sequences(self, outputs: Sequence[Tensor]) -> Tensor:
        """Concatenate each group's `outputs` (sequences, size) in the order of `lengths`."""
        return gather_rows(torch.cat(list(outputs)), self._sequence_ranks)


def _find_group_starts(descending_lengths: np.ndarray, pass_cost: int) -> list[int]:
    """Start a group wherever that saves the remaining sequences `pass_cost` tokens of padding."""
    group_starts = []
    group_length = descending_lengths[0]
    padding_count = 0
    for index, length in enumerate(descending_lengths):
        padding_count += group_length - length
        remaining_count = len(descending_lengths) - index
        if min(padding_count, (group_length - length) * remaining_count) > pass_cost:
            group_starts.append(index)
            group_length = length
            padding_count = 0
    return group_starts
