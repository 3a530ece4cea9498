"""Decode a probe's distances and depths, and score them by UUAS, Spearman and root accuracy."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch

from synclm_fairseq.analysis.embedding_store import EmbeddingStore
from synclm_fairseq.analysis.probe.losses import ProbeTargets, compute_squared_distances
from synclm_fairseq.analysis.probe.results import ArcBreakdown, ArcGroupScore, Edge, ProbeScores
from synclm_fairseq.analysis.probe.training import ProbeWeights
from synclm_fairseq.arrays import FloatArray, IntArray
from synclm_fairseq.corpus.readers.annotated_sentence import AnnotatedSentence
from synclm_fairseq.evaluation.metrics import (
    SufficientStatistics,
    compute_ranks,
    compute_scores,
    make_ratio_statistics,
)
from synclm_fairseq.evaluation.report.bootstrap import compute_interval, resample_scores
from synclm_fairseq.syntax.trees import NO_PARENT

SPEARMAN_SENTENCE_LENGTHS = range(5, 51)
_POOLED_ARC_LENGTH = 8  # Arcs of this length or more form one group.


class ProbePrediction(NamedTuple):
    """The probes' output for one sentence.

    Attributes:
        distances: (layers, words, words) the predicted tree distances.
        depths: (layers, words) values that rank the words by their predicted depth.
    """

    distances: FloatArray
    depths: FloatArray


class LayerEvaluation(NamedTuple):
    """One layer's predictions for a list of sentences.

    Attributes:
        statistics: Each metric's sufficient statistics, with a row for each sentence.
        predicted_trees: The predicted edges of each sentence.
    """

    statistics: SufficientStatistics
    predicted_trees: list[list[Edge]]


class _SentenceEvaluation(NamedTuple):
    predicted_trees: list[list[Edge]]  # One for each layer.
    correct_arc_counts: list[int]  # (layers,)
    correlations: FloatArray  # (layers,)
    is_root_correct: FloatArray  # (layers,)
    gold_arc_count: int
    has_scored_word: bool  # False if the sentence is all punctuation.


def compute_probe_scores(statistics: SufficientStatistics) -> ProbeScores:
    """Reduce the per-sentence `statistics` of one layer to its three scores."""
    return ProbeScores.from_dict(compute_scores(statistics))


def compute_score_intervals(
    evaluations: Sequence[LayerEvaluation],
) -> list[dict[str, tuple[float, float]]]:
    """Return each metric's 95% bootstrap interval over sentences, for each of `evaluations`."""
    intervals: list[dict[str, tuple[float, float]]] = [{} for _ in evaluations]
    for metric in evaluations[0].statistics:
        statistics = [[evaluation.statistics[metric]] for evaluation in evaluations]
        for layer_index, resampled_scores in enumerate(resample_scores(statistics, np.mean)):
            intervals[layer_index][metric] = compute_interval(resampled_scores)
    return intervals


def find_minimum_spanning_trees(distances: FloatArray) -> IntArray:
    """Run Prim's algorithm on a batch of complete graphs.

    Args:
        distances: (graphs, words, words) symmetric edge weights.

    Returns:
        (graphs, words - 1, 2) the edges, each with the smaller word index first.
    """
    graph_count, word_count, _ = distances.shape
    graph_indices = np.arange(graph_count)
    # For each word outside the tree: the nearest word in the tree, and the distance to it.
    nearest_words = np.zeros((graph_count, word_count), np.int64)
    nearest_distances = distances[:, 0].copy()
    is_outside_tree = np.tile(np.arange(word_count) > 0, (graph_count, 1))
    edges = np.empty((graph_count, word_count - 1, 2), np.int64)
    for edge_index in range(word_count - 1):
        added_words = np.where(is_outside_tree, nearest_distances, np.inf).argmin(1)
        edges[:, edge_index, 0] = nearest_words[graph_indices, added_words]
        edges[:, edge_index, 1] = added_words
        is_outside_tree[graph_indices, added_words] = False
        added_distances = distances[graph_indices, added_words]
        is_nearer = added_distances < nearest_distances
        nearest_words = np.where(is_nearer, added_words[:, None], nearest_words)
        nearest_distances = np.minimum(added_distances, nearest_distances)
    return np.sort(edges, -1)


def compute_mean_spearman(predicted: FloatArray, gold: FloatArray) -> FloatArray:
    """Correlate each word's predicted and gold distances, and average over the words.

    Args:
        predicted: (layers, words, words) predicted distances.
        gold: (words, words) gold distances.

    Returns:
        (layers,) mean Spearman correlations.
    """
    mean_rank = (len(gold) + 1) / 2
    predicted_ranks = compute_ranks(predicted) - mean_rank
    gold_ranks = compute_ranks(gold) - mean_rank
    norm_products = np.sqrt((predicted_ranks**2).sum(-1) * (gold_ranks**2).sum(-1))
    return ((predicted_ranks * gold_ranks).sum(-1) / np.maximum(norm_products, 1e-9)).mean(-1)


def find_gold_arcs(sentence: AnnotatedSentence) -> dict[Edge, str]:
    """Map each arc of `sentence` that touches no punctuation to its relation, without subtype."""
    is_punctuation = sentence.is_punctuation
    gold_arcs = {}
    for word_index, head_index in enumerate(sentence.heads or ()):
        if head_index == NO_PARENT or is_punctuation[word_index] or is_punctuation[head_index]:
            continue
        edge = (min(word_index, head_index), max(word_index, head_index))
        gold_arcs[edge] = sentence.relations[word_index].partition(":")[0]
    return gold_arcs


def apply_probes(
    embedding_store: EmbeddingStore, weights: ProbeWeights
) -> Iterator[ProbePrediction]:
    """Yield the prediction of the probes `weights` for each sentence of `embedding_store`."""
    for _, vectors in embedding_store.iterate_sentences():
        word_vectors = vectors.float().transpose(0, 1)  # (layers, words, hidden_size)
        distances = compute_squared_distances((word_vectors @ weights.distance).double())
        depths = torch.linalg.vector_norm(word_vectors @ weights.depth, dim=-1)
        yield ProbePrediction(distances.cpu().numpy(), depths.cpu().numpy())


def predict_chain_baseline(sentences: Sequence[AnnotatedSentence]) -> Iterator[ProbePrediction]:
    """Yield a one-layer prediction for each of `sentences`: each word's head is the previous."""
    for sentence in sentences:
        positions = np.arange(len(sentence.word_ends), dtype=float)
        yield ProbePrediction(np.abs(positions - positions[:, None])[None], positions[None])


def _evaluate_sentence(
    sentence: AnnotatedSentence, targets: ProbeTargets, prediction: ProbePrediction
) -> _SentenceEvaluation:
    num_layers = len(prediction.distances)
    scored_words = np.flatnonzero(~np.array(sentence.is_punctuation))
    if len(scored_words):
        scored_distances = prediction.distances[:, scored_words[:, None], scored_words]
        trees = scored_words[find_minimum_spanning_trees(scored_distances)].tolist()
        predicted_trees = [[(left, right) for left, right in tree] for tree in trees]
        predicted_roots = scored_words[prediction.depths[:, scored_words].argmin(1)]
        is_root_correct = targets.depths.numpy()[predicted_roots] == 0
    else:
        predicted_trees = [[] for _ in range(num_layers)]
        is_root_correct = np.zeros(num_layers)
    if len(sentence.word_ends) in SPEARMAN_SENTENCE_LENGTHS:
        correlations = compute_mean_spearman(prediction.distances, targets.distances.numpy())
    else:
        correlations = np.zeros(num_layers)
    gold_edges = set(find_gold_arcs(sentence))
    return _SentenceEvaluation(
        predicted_trees=predicted_trees,
        correct_arc_counts=[len(gold_edges.intersection(tree)) for tree in predicted_trees],
        correlations=correlations,
        is_root_correct=is_root_correct,
        gold_arc_count=len(gold_edges),
        has_scored_word=len(scored_words) > 0,
    )


def evaluate_predictions(
    sentences: Sequence[AnnotatedSentence],
    targets: Sequence[ProbeTargets],
    predictions: Iterable[ProbePrediction],
) -> list[LayerEvaluation]:
    """Return an evaluation for each layer. `targets` and `predictions` parallel `sentences`."""
    evaluations = [
        _evaluate_sentence(sentence, sentence_targets, prediction)
        for sentence, sentence_targets, prediction in zip(
            sentences, targets, predictions, strict=True
        )
    ]
    # (layers, sentences)
    correct_arc_counts = np.array([evaluation.correct_arc_counts for evaluation in evaluations]).T
    correlations = np.array([evaluation.correlations for evaluation in evaluations]).T
    is_root_correct = np.array([evaluation.is_root_correct for evaluation in evaluations]).T
    # (sentences,)
    gold_arc_counts = [evaluation.gold_arc_count for evaluation in evaluations]
    has_scored_word = [evaluation.has_scored_word for evaluation in evaluations]
    lengths = np.array([len(sentence.word_ends) for sentence in sentences])
    # Spearman is macro-averaged over sentence lengths, so each length has a total weight of 1.
    length_weights = np.isin(lengths, SPEARMAN_SENTENCE_LENGTHS) / np.bincount(lengths)[lengths]

    layer_evaluations = []
    for layer_index in range(len(correlations)):
        weighted_correlations = length_weights * correlations[layer_index]
        statistics = {
            "uuas": make_ratio_statistics(correct_arc_counts[layer_index], gold_arc_counts),
            "spearman": make_ratio_statistics(weighted_correlations, length_weights),
            "root_accuracy": make_ratio_statistics(is_root_correct[layer_index], has_scored_word),
        }
        predicted_trees = [evaluation.predicted_trees[layer_index] for evaluation in evaluations]
        layer_evaluations.append(LayerEvaluation(statistics, predicted_trees))
    return layer_evaluations


def compute_arc_breakdown(
    sentences: Sequence[AnnotatedSentence], predicted_trees: Sequence[list[Edge]]
) -> ArcBreakdown:
    """Score the `predicted_trees` of `sentences` by the relation and the length of gold arcs."""
    relations = []
    length_groups = []
    is_correct = []
    for sentence, predicted_edges in zip(sentences, map(set, predicted_trees), strict=True):
        for (left, right), relation in find_gold_arcs(sentence).items():
            length = right - left
            is_pooled = length >= _POOLED_ARC_LENGTH
            relations.append(relation)
            length_groups.append(f"{_POOLED_ARC_LENGTH}+" if is_pooled else str(length))
            is_correct.append((left, right) in predicted_edges)
    return ArcBreakdown(
        by_relation=_score_arc_groups(relations, is_correct),
        by_length=dict(sorted(_score_arc_groups(length_groups, is_correct).items())),
    )


def _score_arc_groups(
    group_names: Sequence[str], is_correct: Sequence[bool]
) -> dict[str, ArcGroupScore]:
    """Score each group, the largest first. Both arguments have an entry for each gold arc."""
    correct_counts = Counter(compress(group_names, is_correct))
    return {
        name: ArcGroupScore(correct_counts[name] / arc_count, arc_count)
        for name, arc_count in Counter(group_names).most_common()
    }
