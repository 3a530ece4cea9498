"""Self-attention within each packed block, with dropout, by the fastest kernel of the device.

Every kernel takes the first three arguments of `attend`, and returns the same result.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from synclm_fairseq.modeling.encoder.blockwise_attention import compute_blockwise_attention
from synclm_fairseq.modeling.encoder.dropout import dropout
from synclm_fairseq.modeling.encoder.packing import Packing, gather_rows

_MIN_BLOCKWISE_MEAN_LENGTH = 40  # below this, a loop over blocks costs more than padding them
_FLASH_HEAD_SIZE_MULTIPLE = 8
_FLASH_MAX_HEAD_SIZE = 128
_FLASH_MIN_CAPABILITY = (8, 0)


def attend(
    qkv: Tensor, packing: Packing, dropout_rate: float, gate: Tensor | None = None
) -> Tensor:
    """Compute scaled dot-product attention within each block.

    Args:
        qkv: (tokens, 3, num_heads, head_size) the queries, keys and values. On a CPU, rows of
            padding may follow the last block, and their output is 0.
        packing: The layout of the tokens.
        dropout_rate: The probability of dropping an attention weight.
        gate: (tokens, 1) for SLA, the weight of attention within `packing.local_mask`. Global
            attention has the weight `1 - gate`.

    Returns:
        (tokens, num_heads, head_size).
    """
    if gate is not None:
        return compute_grouped_attention(qkv, packing, dropout_rate, gate)
    if qkv.is_cpu:
        if len(qkv) < _MIN_BLOCKWISE_MEAN_LENGTH * len(packing.lengths):
            return compute_grouped_attention(qkv, packing, dropout_rate)
        return compute_blockwise_attention(qkv, packing, dropout_rate)
    if _supports_flash_attention(qkv):
        return compute_flash_attention(qkv, packing, dropout_rate)
    return compute_padded_attention(qkv, packing, dropout_rate)


def _supports_flash_attention(qkv: Tensor) -> bool:
    head_size = qkv.shape[-1]
    return (
        qkv.dtype != torch.float32
        and head_size % _FLASH_HEAD_SIZE_MULTIPLE == 0
        and head_size <= _FLASH_MAX_HEAD_SIZE
        and torch.version.hip is None
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(qkv.device) >= _FLASH_MIN_CAPABILITY
    )


def compute_flash_attention(qkv: Tensor, packing: Packing, dropout_rate: float) -> Tensor:
    """`attend` by variable-length FlashAttention, for `qkv` in bf16 or fp16 on a GPU.

    This calls a private operator, because its public wrapper, `varlen_attn`, has no dropout.
    """
    queries, keys, values = qkv.unbind(1)
    max_length = max(packing.lengths)
    outputs = torch.ops.aten._flash_attention_forward(
        queries,
        keys,
        values,
        cum_seq_q=packing.offsets,
        cum_seq_k=packing.offsets,
        max_q=max_length,
        max_k=max_length,
        dropout_p=dropout_rate,
        is_causal=False,
        return_debug_mask=False,
    )
    return outputs[0]


def compute_padded_attention(qkv: Tensor, packing: Packing, dropout_rate: float) -> Tensor:
    """`attend` by torch's fused kernel on padded blocks, for GPUs without FlashAttention."""
    padded_indices, is_token = packing.build_padded_indices(qkv.dtype)
    # Each is (blocks, num_heads, max_length, head_size).
    queries, keys, values = gather_rows(qkv, padded_indices).permute(2, 0, 3, 1, 4)
    padded_context = functional.scaled_dot_product_attention(
        queries, keys, values, attn_mask=is_token[:, None, None], dropout_p=dropout_rate
    )
    block_indices = (packing.positions == 0).cumsum(0) - 1
    token_indices = block_indices * is_token.shape[1] + packing.positions
    return gather_rows(padded_context.transpose(1, 2).flatten(0, 1), token_indices)


def compute_grouped_attention(
    qkv: Tensor, packing: Packing, dropout_rate: float, gate: Tensor | None = None
) -> Tensor:
    """`attend` by batched matmuls over blocks of similar length. Only this kernel has SLA."""
    buckets = packing.get_length_buckets()
    bucket_sizes = [key_mask.numel() for key_mask in buckets.key_masks]
    bucket_qkvs = gather_rows(qkv, buckets.token_indices).split(bucket_sizes)
    bucket_gates = None
    if gate is not None:
        bucket_gates = gather_rows(gate, buckets.token_indices).split(bucket_sizes)

    contexts = []
    for index, key_mask in enumerate(buckets.key_masks):
        bucket_shape = (len(key_mask), key_mask.shape[-1])
        projections = bucket_qkvs[index].unflatten(0, bucket_shape).unbind(2)
        # Each is (blocks, num_heads, length, head_size).
        queries, keys, values = (projection.transpose(1, 2) for projection in projections)
        scores = (queries * qkv.shape[-1] ** -0.5) @ keys.mT + make_attention_bias(key_mask, qkv)
        weights = scores.softmax(-1)  # (blocks, num_heads, length, length)
        if bucket_gates is not None and buckets.local_masks is not None:
            local_bias = make_attention_bias(buckets.local_masks[index], qkv)
            local_weights = (scores + local_bias).softmax(-1)
            bucket_gate = bucket_gates[index].unflatten(0, bucket_shape)[:, None]
            weights = torch.lerp(weights, local_weights, bucket_gate)
        contexts.append((dropout(weights, dropout_rate) @ values).transpose(1, 2).flatten(0, 1))

    context = gather_rows(torch.cat(contexts), buckets.inverse_indices)
    padding_row_count = len(qkv) - len(context)
    return functional.pad(context, (0, 0, 0, 0, 0, padding_row_count))


def make_attention_bias(is_allowed: Tensor, like: Tensor) -> Tensor:
    """Return 0 where `is_allowed` is true and -inf elsewhere, in the dtype of `like`."""
    return torch.where(is_allowed, 0.0, -math.inf).to(like.dtype)
