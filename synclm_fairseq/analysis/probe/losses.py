"""Hewitt and Manning's distance and depth losses, with gradients in closed form."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from synclm_fairseq.analysis.embedding_store import EmbeddingStore
from synclm_fairseq.arrays import IntArray
from synclm_fairseq.modeling.encoder.packing import pad_rows
from synclm_fairseq.syntax.distances import compute_tree_distances
from synclm_fairseq.syntax.trees import compute_word_depths

_BUCKET_LENGTH_MULTIPLE = 16


class ProbeTargets(NamedTuple):
    """What the probes learn to predict for one sentence.

    Attributes:
        distances: (words, words) the number of arcs between two words in the dependency tree.
        depths: (words,) each word's depth in the tree. The root's is 0.
    """

    distances: Tensor
    depths: Tensor

    @classmethod
    def from_heads(cls, heads: list[int]) -> Self:
        """Compute the targets from `heads`, the index of each word's head."""
        distances = compute_tree_distances(np.array(heads), np.arange(len(heads)))
        depths = torch.tensor(compute_word_depths(heads)) - 1
        return cls(torch.from_numpy(distances).short(), depths)


class ProbeBatch(NamedTuple):
    """Sentences concatenated along the word axis.

    Attributes:
        word_vectors: (layers, words, hidden_size). Zero rows may pad it after the last sentence.
        word_counts: (sentences,) the number of words in each sentence.
        targets: Each sentence's targets.
    """

    word_vectors: Tensor
    word_counts: IntArray
    targets: list[ProbeTargets]


class LossAndGradient(NamedTuple):
    """A loss of a batch, summed over its sentences.

    Attributes:
        loss: (layers,) each layer's loss.
        grad_projected: (layers, words, rank) its gradient with respect to the projected vectors.
    """

    loss: Tensor
    grad_projected: Tensor


class _LengthBucket(NamedTuple):
    """The sentences of a batch that pad to the same length."""

    word_indices: Tensor  # (sentences, length) into the batch; padding repeats the last word
    gold_distances: Tensor  # (sentences, length, length)
    pair_weights: Tensor  # (sentences, length, length), 0 for padding


def read_batch(
    embedding_store: EmbeddingStore, targets: Sequence[ProbeTargets], sentence_indices: IntArray
) -> ProbeBatch:
    """Build the batch of `sentence_indices`, which index both `embedding_store` and `targets`."""
    vectors = embedding_store.read_vectors(sentence_indices)  # (words, layers, hidden_size)
    padded_vectors = pad_rows(vectors.flatten(1), vectors.dtype).unflatten(1, vectors.shape[1:])
    return ProbeBatch(
        word_vectors=padded_vectors.transpose(0, 1).contiguous(),
        word_counts=embedding_store.word_counts[sentence_indices],
        targets=[targets[sentence_index] for sentence_index in sentence_indices],
    )


def compute_squared_distances(projected: Tensor) -> Tensor:
    """Return the squared distances within `projected`: (..., words, rank) -> (..., words, words).

    The Gram matrix avoids materializing the (words, words, rank) differences.
    """
    gram_matrix = projected @ projected.mT
    squared_norms = gram_matrix.diagonal(dim1=-2, dim2=-1)
    return (squared_norms[..., None] + squared_norms[..., None, :]).sub_(gram_matrix, alpha=2)


def _bucket_by_length(batch: ProbeBatch) -> Iterator[_LengthBucket]:
    device = batch.word_vectors.device
    word_counts = batch.word_counts
    word_offsets = np.cumsum(word_counts) - word_counts
    padded_lengths = word_counts + -word_counts % _BUCKET_LENGTH_MULTIPLE
    for padded_length in np.unique(padded_lengths).tolist():
        sentence_indices = np.flatnonzero(padded_lengths == padded_length)
        positions = np.minimum(np.arange(padded_length), word_counts[sentence_indices, None] - 1)
        word_indices = word_offsets[sentence_indices, None] + positions
        gold_distances = torch.zeros(len(sentence_indices), padded_length, padded_length)
        pair_weights = torch.zeros_like(gold_distances)
        for row, sentence_index in enumerate(sentence_indices):
            word_count = int(word_counts[sentence_index])
            gold_distances[row, :word_count, :word_count] = batch.targets[sentence_index].distances
            pair_weights[row, :word_count, :word_count] = word_count**-2
        yield _LengthBucket(
            torch.as_tensor(word_indices, device=device),
            gold_distances.to(device),
            pair_weights.to(device),
        )


def compute_distance_loss(batch: ProbeBatch, projected: Tensor) -> LossAndGradient:
    """Compute the L1 error of squared distances, averaged over each sentence's pairs of words.

    Args:
        batch: The sentences and their targets.
        projected: (layers, words, rank) the batch's word vectors after the probe's linear map.
    """
    loss = projected.new_zeros(len(projected))
    grad_projected = torch.zeros_like(projected)
    for bucket in _bucket_by_length(batch):
        flat_indices = bucket.word_indices.flatten()
        # (layers, sentences, length, rank)
        points = projected.index_select(1, flat_indices).unflatten(1, bucket.word_indices.shape)
        # (layers, sentences, length, length), symmetric
        errors = compute_squared_distances(points).sub_(bucket.gold_distances)
        error_gradients = errors.sign().mul_(bucket.pair_weights)
        loss += errors.mul_(error_gradients).sum((1, 2, 3))
        # With G = error_gradients, point i has the gradient 4 * sum_j G[i, j] * (p[i] - p[j]).
        # Subtracting G's row sums from its diagonal turns that into -4 * G @ p.
        error_gradients.diagonal(dim1=-2, dim2=-1).sub_(error_gradients.sum(-1))
        grad_projected.index_add_(
            1, flat_indices, (error_gradients @ points).flatten(1, 2), alpha=-4
        )
    return LossAndGradient(loss, grad_projected)


def compute_depth_loss(batch: ProbeBatch, projected: Tensor) -> LossAndGradient:
    """Compute the L1 error of squared norms against depths, averaged over each sentence's words.

    Args:
        batch: The sentences and their targets.
        projected: (layers, words, rank) the batch's word vectors after the probe's linear map.
    """
    word_counts = batch.word_counts
    unpadded_count = int(word_counts.sum())
    gold_depths = torch.zeros(projected.shape[1])
    gold_depths[:unpadded_count] = torch.cat([targets.depths for targets in batch.targets])
    word_weights = torch.zeros(projected.shape[1])
    word_weights[:unpadded_count] = torch.from_numpy(np.repeat(1 / word_counts, word_counts))

    errors = projected.square().sum(-1) - gold_depths.to(projected.device)  # (layers, words)
    error_gradients = errors.sign() * word_weights.to(projected.device)
    return LossAndGradient(
        loss=(errors * error_gradients).sum(1),
        grad_projected=projected * (2 * error_gradients[..., None]),
    )
