"""The attention kernels that run on a CPU, against the definition."""

import pytest
import torch

from synclm_fairseq.modeling.encoder.attention import (
    compute_grouped_attention,
    compute_padded_attention,
)
from synclm_fairseq.modeling.encoder.blockwise_attention import compute_blockwise_attention
from synclm_fairseq.modeling.encoder.dropout import sample_keep_mask
from synclm_fairseq.modeling.encoder.packing import Packing
from tests.support import oracles
from tests.support.parity import assert_tensors_close

CPU = torch.device("cpu")
NUM_HEADS = 2
HEAD_SIZE = 8


def compute_reference_attention(qkv, lengths, keep_masks, dropout_rate):
    contexts = [
        oracles.compute_attention(block_qkv, keep_mask, dropout_rate)
        for block_qkv, keep_mask in zip(qkv.split(lengths), keep_masks, strict=True)
    ]
    return torch.cat(contexts)


def test_grouped_attention_with_dropout_matches_definition():
    lengths = [7, 7, 7]
    qkv = torch.randn(sum(lengths), 3, NUM_HEADS, HEAD_SIZE, dtype=torch.float64)
    torch.manual_seed(1)
    actual = compute_grouped_attention(qkv, Packing.from_lengths(lengths, CPU), 0.3)
    torch.manual_seed(1)
    keep_masks = sample_keep_mask(torch.Size([len(lengths), NUM_HEADS, 7, 7]), 0.3)
    expected = compute_reference_attention(qkv, lengths, keep_masks, 0.3)
    assert_tensors_close(actual, expected, torch.float64)


@pytest.mark.parametrize(
    ("kernel", "dropout_rate"),
    [
        (compute_blockwise_attention, 0),
        (compute_blockwise_attention, 0.3),
        (compute_grouped_attention, 0),
        (compute_padded_attention, 0),
    ],
)
def test_attention_kernel_matches_definition(kernel, dropout_rate):
    lengths = [5, 1, 17, 17]
    qkv = torch.randn(sum(lengths), 3, NUM_HEADS, HEAD_SIZE, dtype=torch.float64).requires_grad_()
    grad_output = torch.randn(sum(lengths), NUM_HEADS, HEAD_SIZE, dtype=torch.float64)
    torch.manual_seed(1)
    actual = kernel(qkv, Packing.from_lengths(lengths, CPU), dropout_rate)
    torch.manual_seed(1)
    keep_masks = [
        sample_keep_mask(torch.Size([NUM_HEADS, length, length]), dropout_rate)
        for length in lengths
    ]
    expected = compute_reference_attention(qkv, lengths, keep_masks, dropout_rate)
    assert_tensors_close(actual, expected, torch.float64)

    (actual_gradient,) = torch.autograd.grad(actual, qkv, grad_output)
    (expected_gradient,) = torch.autograd.grad(expected, qkv, grad_output)
    assert_tensors_close(actual_gradient, expected_gradient, torch.float64)
