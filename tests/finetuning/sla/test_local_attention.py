"""The mask and the gated attention of SLA, against their definitions."""

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from synclm_fairseq.modeling.encoder.attention import attend
from synclm_fairseq.modeling.encoder.packing import Packing
from synclm_fairseq.syntax.distances import (
    GLOBAL_ATTENTION,
    DependencyTrees,
    build_local_attention_mask,
)
from tests.support import oracles
from tests.support.parity import assert_tensors_close

NUM_HEADS = 2
HEAD_SIZE = 8


@given(oracles.dependency_forests, st.integers(0, 4), st.data())
def test_build_local_attention_mask_matches_definition(sentence_trees, threshold, data):
    heads, sentence_indices = oracles.concatenate_trees(sentence_trees)
    # Any subset of the words may remain after truncation.
    word_indices = data.draw(st.lists(st.integers(GLOBAL_ATTENTION, len(heads) - 1), max_size=20))
    distances = oracles.compute_tree_distances(heads)
    trees = DependencyTrees(np.array(heads), np.array(sentence_indices))
    mask = build_local_attention_mask(trees, np.array(word_indices, int), threshold)
    for (row, query_word), (column, key_word) in product(enumerate(word_indices), repeat=2):
        if GLOBAL_ATTENTION in (query_word, key_word):
            assert mask[row, column]
            continue
        neighbors = [
            word
            for word in range(len(heads))
            if abs(word - query_word) <= 1
            and sentence_indices[word] == sentence_indices[query_word]
        ]
        assert mask[row, column] == (distances[neighbors, key_word].min() <= threshold)


def compute_reference_attention(qkv, gate, local_mask):
    """One sequence: (length, 3, num_heads, head_size) -> (length, num_heads, head_size)."""
    queries, keys, values = qkv.permute(1, 2, 0, 3)
    scores = queries @ keys.mT / HEAD_SIZE**0.5
    local_weights = scores.masked_fill(~local_mask[: len(qkv), : len(qkv)], -torch.inf).softmax(-1)
    weights = gate * local_weights + (1 - gate) * scores.softmax(-1)
    return (weights @ values).transpose(0, 1)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("lengths", [[5, 40, 17, 3], [9, 9], [70]])
def test_attend_mixes_local_and_global_attention_by_gate(lengths, device):
    torch.manual_seed(0)
    with torch.device(device):
        qkv = torch.randn(sum(lengths), 3, NUM_HEADS, HEAD_SIZE, requires_grad=True)
        gate = torch.rand(sum(lengths), 1, requires_grad=True)
        local_masks = torch.rand(len(lengths), max(lengths), max(lengths)) < 0.3
    local_masks[..., 0] = True
    sequences = zip(qkv.split(lengths), gate.split(lengths), local_masks, strict=True)
    expected = torch.cat([compute_reference_attention(*sequence) for sequence in sequences])
    actual = attend(qkv, Packing.from_lengths(lengths, torch.device(device), local_masks), 0, gate)
    assert_tensors_close(actual, expected, torch.float32)

    actual_gradients = torch.autograd.grad(actual.sin().sum(), (qkv, gate))
    expected_gradients = torch.autograd.grad(expected.sin().sum(), (qkv, gate))
    torch.testing.assert_close(actual_gradients, expected_gradients, atol=1e-4, rtol=1e-4)
