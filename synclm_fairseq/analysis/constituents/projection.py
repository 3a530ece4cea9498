"""A linear map of all of a frozen model's layers, in whose output constituents are clusters."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from torch import Tensor

from synclm_fairseq.analysis.constituents.clustering import (
    Merge,
    cluster_adjacent_words,
    compute_cosine_distances,
)
from synclm_fairseq.analysis.constituents.spans import SpansByMethod
from synclm_fairseq.analysis.embedding_store import IndexedWordVectors
from synclm_fairseq.syntax.trees import Span

# Clustering with the trained and with the initial weights. The values are `--json` keys.
TRAINED_METHOD = "space"
UNTRAINED_METHOD = "untrained"


@dataclass(frozen=True)
class ConstituentProjection:
    """The map `(features - feature_mean) @ weights`. A word's features concatenate its layers.

    Attributes:
        feature_mean: (features,) the mean over training words.
        trained_weights: (features, rank), which include the division by each feature's std.
        initial_weights: (features, rank) the same before training, which serve as a baseline.
    """

    feature_mean: Tensor
    trained_weights: Tensor
    initial_weights: Tensor

    def cluster_words(self, word_vectors: Tensor, *, trained: bool = True) -> list[Merge]:
        """Return the merges that build one sentence's binary tree.

        Args:
            word_vectors: (words, layers, hidden_size).
            trained: Whether to project with the trained weights, rather than the initial weights.
        """
        device = word_vectors.device
        weights = self.trained_weights if trained else self.initial_weights
        centered_features = word_vectors.flatten(1).float() - self.feature_mean.to(device)
        distances = compute_cosine_distances(centered_features @ weights.to(device))
        return cluster_adjacent_words(distances.cpu().numpy())

    def predict_spans(
        self,
        word_vectors: Iterable[IndexedWordVectors],
        methods: Sequence[str] = (TRAINED_METHOD, UNTRAINED_METHOD),
    ) -> SpansByMethod:
        """Return the spans of each sentence's clusters, in the order of the sentence indices.

        Args:
            word_vectors: Each sentence's index and vectors, in any order. It is iterated once.
            methods: `TRAINED_METHOD`, `UNTRAINED_METHOD` or both.
        """
        spans = {}
        for sentence_index, vectors in word_vectors:
            spans[sentence_index] = {
                method: self._find_cluster_spans(vectors, method) for method in methods
            }
        return {method: [spans[index][method] for index in sorted(spans)] for method in methods}

    def _find_cluster_spans(self, word_vectors: Tensor, method: str) -> set[Span]:
        merges = self.cluster_words(word_vectors, trained=method == TRAINED_METHOD)
        return {(merge.start, merge.stop) for merge in merges}
