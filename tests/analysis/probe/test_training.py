"""Probe training on synthetic word vectors that encode the trees exactly."""

import pytest
import torch

from synclm_fairseq.analysis.options import LinearMapOptions
from synclm_fairseq.analysis.probe.losses import ProbeTargets
from synclm_fairseq.analysis.probe.metrics import apply_probes, evaluate_predictions
from synclm_fairseq.analysis.probe.training import LEARNING_RATE, _Adam, train_probes
from synclm_fairseq.evaluation.metrics import compute_scores
from tests.support.task_files import SENTENCES, build_embedding_store

TREE_DIMENSIONS = 40
NOISE_DIMENSIONS = 8


def embed_tree(heads):
    """Give each arc an orthogonal unit vector, and each word the sum along its path to the root."""
    arc_vectors = torch.eye(TREE_DIMENSIONS)[torch.randperm(TREE_DIMENSIONS)]
    embeddings = torch.zeros(len(heads), TREE_DIMENSIONS)
    for word_index in range(len(heads)):
        ancestor_index = word_index
        while heads[ancestor_index] >= 0:
            embeddings[word_index] += arc_vectors[ancestor_index]
            ancestor_index = heads[ancestor_index]
    return embeddings


@pytest.mark.slow
def test_train_probes_recovers_embedded_trees_but_not_shuffled_ones():
    torch.manual_seed(0)
    hidden_size = TREE_DIMENSIONS + NOISE_DIMENSIONS
    mixing_matrix = torch.randn(hidden_size, hidden_size).svd().U * 4
    word_vectors = []
    for sentence in SENTENCES:
        word_count = len(sentence.heads)
        tree_embeddings = embed_tree(sentence.heads)
        noise = 3 * torch.randn(word_count, NOISE_DIMENSIONS)
        intact_layer = torch.cat([tree_embeddings, noise], 1) @ mixing_matrix
        shuffled_layer = intact_layer[torch.randperm(word_count)]
        word_vectors.append(torch.stack([intact_layer, shuffled_layer], 1))
    targets = [ProbeTargets.from_heads(sentence.heads) for sentence in SENTENCES]

    weights = train_probes(
        train_embeddings=build_embedding_store(word_vectors[60:]),
        train_targets=targets[60:],
        valid_embeddings=build_embedding_store(word_vectors[30:60]),
        valid_targets=targets[30:60],
        options=LinearMapOptions(),
    )

    predictions = apply_probes(build_embedding_store(word_vectors[:30]), weights)
    intact, shuffled = evaluate_predictions(SENTENCES[:30], targets[:30], predictions)
    assert min(compute_scores(intact.statistics).values()) > 0.95
    assert max(compute_scores(shuffled.statistics).values()) < 0.35


def test_adam_matches_torch_optimizer():
    torch.manual_seed(0)
    actual = torch.randn(5, 3)
    expected = actual.clone()
    optimizer = _Adam(actual)
    reference_optimizer = torch.optim.Adam([expected], LEARNING_RATE, fused=True)
    for gradient in torch.randn(4, 5, 3):
        optimizer.step(gradient)
        expected.grad = gradient
        reference_optimizer.step()
    assert torch.equal(actual, expected)
