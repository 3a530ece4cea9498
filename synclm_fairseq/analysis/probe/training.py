"""Train Hewitt and Manning's distance and depth probes on all layers at once.

Each layer has separate weights and a separate learning rate schedule. Only the batches are shared.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from synclm_fairseq.analysis.embedding_store import EmbeddingStore
from synclm_fairseq.analysis.options import LinearMapOptions
from synclm_fairseq.analysis.probe.losses import (
    LossAndGradient,
    ProbeBatch,
    ProbeTargets,
    compute_depth_loss,
    compute_distance_loss,
    read_batch,
)
from synclm_fairseq.arrays import IntArray
from synclm_fairseq.batching import find_batch_stops
from synclm_fairseq.console import create_progress_bar

SENTENCES_PER_BATCH = 20
LEARNING_RATE = 1e-3
INITIAL_WEIGHT_BOUND = 0.05
# Each plateau divides the learning rate by 10. After this many, updates are negligible.
MAX_PLATEAUS = 3
_MIN_LOSS_IMPROVEMENT = 1e-4


class ProbeWeights(NamedTuple):
    """The linear maps of the `distance` and `depth` probes, each (layers, hidden_size, rank)."""

    distance: Tensor
    depth: Tensor


class _Adam:
    """torch's fused Adam for the tensor `weights`, with its default hyperparameters.

    It calls the functional form, because `torch.optim.Adam` imports the slow `torch._dynamo`.
    """

    def __init__(self, weights: Tensor) -> None:
        self.lr = LEARNING_RATE
        self._weights = weights
        self._first_moment = torch.zeros_like(weights)
        self._second_moment = torch.zeros_like(weights)
        self._step_count = weights.new_zeros(())

    def step(self, gradient: Tensor) -> None:
        """Update the weights in place with `gradient`."""
        adam(
            params=[self._weights],
            grads=[gradient],
            exp_avgs=[self._first_moment],
            exp_avg_sqs=[self._second_moment],
            max_exp_avg_sqs=[],
            state_steps=[self._step_count],
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.lr,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )


class _ProbeTrainer:
    """Trains one probe for each layer on the same loss function.

    Attributes:
        best_weights: (layers, hidden_size, rank) each layer's weights at its best validation loss.
        active_layers: The indices of the layers that have not stopped early.
    """

    def __init__(
        self,
        loss_function: Callable[[ProbeBatch, Tensor], LossAndGradient],
        embedding_store: EmbeddingStore,
        options: LinearMapOptions,
    ) -> None:
        num_layers = embedding_store.num_layers
        generator = torch.Generator().manual_seed(options.seed)
        uniform_samples = torch.rand(embedding_store.hidden_size, options.rank, generator=generator)
        initial_weights = (2 * uniform_samples - 1) * INITIAL_WEIGHT_BOUND
        self._loss_function = loss_function
        self._weights = initial_weights.repeat(num_layers, 1, 1).to(embedding_store.device)
        self._best_losses = [math.inf] * num_layers
        self._plateau_counts = [0] * num_layers
        self._optimizers = [_Adam(layer_weights) for layer_weights in self._weights]
        self.best_weights = self._weights.clone()
        self.active_layers = list(range(num_layers))

    def _select_active_layers(self, tensor: Tensor) -> Tensor:
        # Indexing would copy the tensor even when it selects every layer.
        return tensor if len(self.active_layers) == len(tensor) else tensor[self.active_layers]

    def _project(self, word_vectors: Tensor) -> Tensor:
        """(active_layers, words, hidden_size) -> (active_layers, words, rank), in fp32."""
        weights = self._select_active_layers(self._weights).to(word_vectors.dtype)
        return (word_vectors @ weights).float()

    def compute_loss(self, batch: ProbeBatch) -> Tensor:
        """Return (active_layers,) losses, summed over the sentences of `batch`."""
        word_vectors = self._select_active_layers(batch.word_vectors)
        return self._loss_function(batch, self._project(word_vectors)).loss

    def update_weights(self, batch: ProbeBatch) -> None:
        """Take one optimizer step for each active layer on the mean loss of `batch`."""
        word_vectors = self._select_active_layers(batch.word_vectors)
        grad_projected = self._loss_function(batch, self._project(word_vectors)).grad_projected
        grad_projected = (grad_projected / len(batch.word_counts)).to(word_vectors.dtype)
        grad_weights = (word_vectors.mT @ grad_projected).float()
        for layer_index, gradient in zip(self.active_layers, grad_weights, strict=True):
            self._optimizers[layer_index].step(gradient)

    def end_epoch(self, validation_losses: Tensor) -> None:
        """Update the best weights and the schedules from `validation_losses`, (active_layers,)."""
        for layer_index, loss in zip(self.active_layers, validation_losses.tolist(), strict=True):
            if loss < self._best_losses[layer_index] - _MIN_LOSS_IMPROVEMENT:
                self._best_losses[layer_index] = loss
                self.best_weights[layer_index] = self._weights[layer_index]
            else:
                self._plateau_counts[layer_index] += 1
                self._optimizers[layer_index].lr /= 10
        self.active_layers = [
            layer_index
            for layer_index in self.active_layers
            if self._plateau_counts[layer_index] < MAX_PLATEAUS
        ]


def _iterate_batches(
    embedding_store: EmbeddingStore, targets: Sequence[ProbeTargets], sentence_order: IntArray
) -> Iterator[ProbeBatch]:
    word_counts = embedding_store.word_counts[sentence_order]
    batch_stops = find_batch_stops(word_counts, max_count=SENTENCES_PER_BATCH, max_tokens=None)
    for sentence_indices in np.split(sentence_order, batch_stops[:-1]):
        yield read_batch(embedding_store, targets, sentence_indices)


def train_probes(
    train_embeddings: EmbeddingStore,
    train_targets: Sequence[ProbeTargets],
    valid_embeddings: EmbeddingStore,
    valid_targets: Sequence[ProbeTargets],
    options: LinearMapOptions,
) -> ProbeWeights:
    """Train both probes on every stored layer.

    Args:
        train_embeddings: The word vectors of the training sentences.
        train_targets: Their targets, in the same order.
        valid_embeddings: The word vectors of the validation sentences.
        valid_targets: Their targets, in the same order.
        options: The rank, the epoch limit and the seed.

    Returns:
        For each probe and layer, the weights of the epoch with the best validation loss.
    """
    distance_trainer = _ProbeTrainer(compute_distance_loss, train_embeddings, options)
    depth_trainer = _ProbeTrainer(compute_depth_loss, train_embeddings, options)
    rng = np.random.default_rng(options.seed)
    valid_order = np.argsort(valid_embeddings.word_counts)
    with create_progress_bar("Probing", "epochs at most", options.max_epoch) as progress_bar:
        for _ in range(options.max_epoch):
            active_trainers = [
                trainer for trainer in (distance_trainer, depth_trainer) if trainer.active_layers
            ]
            if not active_trainers:
                break
            train_order = rng.permutation(len(train_targets))
            for batch in _iterate_batches(train_embeddings, train_targets, train_order):
                for trainer in active_trainers:
                    trainer.update_weights(batch)

            batch_losses: dict[_ProbeTrainer, list[Tensor]] = {
                trainer: [] for trainer in active_trainers
            }
            for batch in _iterate_batches(valid_embeddings, valid_targets, valid_order):
                for trainer in active_trainers:
                    batch_losses[trainer].append(trainer.compute_loss(batch))
            for trainer, losses in batch_losses.items():
                trainer.end_epoch(torch.stack(losses).sum(0) / len(valid_targets))
            progress_bar.update()
    return ProbeWeights(distance_trainer.best_weights, depth_trainer.best_weights)
