"""The CPU attention kernel for long blocks. It takes one block at a time, to stay in cache.

torch's fused CPU kernel has no dropout, and is slower than these matmuls in bf16.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from synclm_fairseq.modeling.encoder.dropout import pack_mask, sample_keep_mask, unpack_mask
from synclm_fairseq.modeling.encoder.packing import Packing, round_up_size


def compute_blockwise_attention(qkv: Tensor, packing: Packing, dropout_rate: float) -> Tensor:
    """Attend within each block of `packing`, and drop attention weights at `dropout_rate`.

    `qkv` (tokens, 3, num_heads, head_size) -> (tokens, num_heads, head_size).
    """
    return _BlockwiseAttention.apply(qkv, packing.lengths, dropout_rate)


class _SavedBlock(NamedTuple):
    """The activations of one block that the backward pass needs."""

    queries: Tensor  # already scaled
    keys: Tensor
    values: Tensor
    weights: Tensor  # before dropout
    packed_keep_mask: Tensor | None


class _BlockwiseAttention(torch.autograd.Function):
    """The scores, softmax, dropout and weighted sum as one operator."""

    @staticmethod
    def forward(ctx: Any, qkv: Tensor, lengths: list[int], dropout_rate: float) -> Tensor:
        context = torch.empty_like(qkv[:, 0])
        saved_tensors: list[Tensor | None] = []
        for block_qkv, block_context in _split_blocks(qkv, context, lengths):
            length = len(block_qkv)
            queries, keys, values = _copy_head_major(block_qkv)  # (num_heads, length, head_size)
            queries *= qkv.shape[-1] ** -0.5
            scores = queries @ keys.mT  # (num_heads, length, length)
            scores[..., length:] = -math.inf
            weights = scores.softmax(-1)
            keep_mask = None
            dropped_weights = weights
            if dropout_rate:
                keep_mask = sample_keep_mask(weights.shape, dropout_rate)
                dropped_weights = scores.copy_(keep_mask).mul_(weights)  # reuses the buffer
            weighted_sum = (dropped_weights @ values)[:, :length]
            torch.div(weighted_sum, 1 - dropout_rate, out=block_context.transpose(0, 1))
            if ctx.needs_input_grad[0]:
                packed_keep_mask = None if keep_mask is None else pack_mask(keep_mask)
                saved_tensors += _SavedBlock(queries, keys, values, weights, packed_keep_mask)
        ctx.save_for_backward(*saved_tensors)
        ctx.lengths = lengths
        ctx.dropout_rate = dropout_rate
        return context

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None]:
        token_count, num_heads, head_size = grad_output.shape
        dtype = grad_output.dtype
        grad_qkv = grad_output.new_empty(token_count, 3, num_heads, head_size)
        saved_tensors = ctx.saved_tensors
        field_count = len(_SavedBlock._fields)
        block_pairs = _split_blocks(grad_output, grad_qkv, ctx.lengths)
        for index, (block_grad_output, block_grad_qkv) in enumerate(block_pairs):
            saved = _SavedBlock(*saved_tensors[index * field_count : (index + 1) * field_count])
            length = len(block_grad_output)
            grad_queries, grad_keys, grad_values = block_grad_qkv.movedim(0, -2)
            grad_context = _copy_head_major(block_grad_output).div_(1 - ctx.dropout_rate)
            grad_weights = grad_context @ saved.values.mT
            dropped_weights = saved.weights
            if saved.packed_keep_mask is not None:
                keep_mask = unpack_mask(saved.packed_keep_mask, saved.weights.shape).to(dtype)
                grad_weights *= keep_mask
                dropped_weights = keep_mask.mul_(saved.weights)
            grad_values.copy_((dropped_weights.mT @ grad_context)[:, :length])
            grad_scores = torch.ops.aten._softmax_backward_data(
                grad_weights, saved.weights, -1, dtype
            )
            torch.mul((grad_scores @ saved.keys)[:, :length], head_size**-0.5, out=grad_queries)
            grad_keys.copy_((grad_scores.mT @ saved.queries)[:, :length])
        return grad_qkv, None, None


def _split_blocks(
    inputs: Tensor, outputs: Tensor, lengths: list[int]
) -> Iterator[tuple[Tensor, Tensor]]:
    """Pair each block's rows of `inputs` and `outputs`, and zero the padding rows of `outputs`."""
    token_count = sum(lengths)
    outputs[token_count:] = 0
    input_blocks = inputs[:token_count].split(lengths)
    output_blocks = outputs[:token_count].split(lengths)
    return zip(input_blocks, output_blocks, strict=True)


def _copy_head_major(block: Tensor) -> Tensor:
    """`block` (length, ..., head_size) -> contiguous (..., padded_length, head_size)."""
    length = len(block)
    padded_length = round_up_size(length, block, block.dtype)
    head_major = block.new_empty(*block.shape[1:-1], padded_length, block.shape[-1])
    head_major[..., :length, :] = block.movedim(0, -2)
    head_major[..., length:, :] = 0
    return head_major
