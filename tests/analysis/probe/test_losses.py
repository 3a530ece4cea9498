"""The probes' closed-form losses and gradients, against autograd on the definitions."""

import numpy as np
import torch

from synclm_fairseq.analysis.probe.losses import (
    ProbeTargets,
    compute_depth_loss,
    compute_distance_loss,
    read_batch,
)
from tests.support import oracles
from tests.support.task_files import SENTENCES, build_embedding_store


def test_probe_losses_and_gradients_match_definition():
    word_counts = [len(sentence.word_ends) for sentence in SENTENCES]
    sentence_indices = np.argsort(word_counts)[[0, 50, -1, 100]]
    embedding_store = build_embedding_store([torch.zeros(count, 2, 4) for count in word_counts])
    targets = [ProbeTargets.from_heads(sentence.heads) for sentence in SENTENCES]
    batch = read_batch(embedding_store, targets, sentence_indices)
    projected = torch.randn(2, batch.word_vectors.shape[1], 5, requires_grad=True)

    distance_loss = 0
    depth_loss = 0
    points_by_sentence = projected.split(batch.word_counts.tolist(), 1)
    for sentence_index, points in zip(sentence_indices, points_by_sentence, strict=True):
        heads = SENTENCES[sentence_index].heads
        gold_distances = torch.from_numpy(oracles.compute_tree_distances(heads))
        gold_depths = gold_distances[heads.index(-1)]
        squared_distances = (points[:, :, None] - points[:, None]).square().sum(-1)
        distance_loss += (squared_distances - gold_distances).abs().sum((1, 2)) / len(heads) ** 2
        depth_loss += (points.square().sum(-1) - gold_depths).abs().sum(1) / len(heads)

    for loss_function, expected_loss in (
        (compute_distance_loss, distance_loss),
        (compute_depth_loss, depth_loss),
    ):
        (expected_gradient,) = torch.autograd.grad(
            expected_loss.sum(), projected, retain_graph=True
        )
        actual = loss_function(batch, projected.detach())
        torch.testing.assert_close(actual.loss, expected_loss, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(actual.grad_projected, expected_gradient, atol=1e-4, rtol=1e-4)
