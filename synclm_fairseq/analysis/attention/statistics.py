"""Measure what fraction of word-to-word attention goes to syntactically related words."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from synclm_fairseq.arrays import BoolArray, FloatArray
from synclm_fairseq.console import log_message
from synclm_fairseq.corpus.readers.annotated_sentence import AnnotatedSentence
from synclm_fairseq.modeling.inference.base import InferenceModel
from synclm_fairseq.modeling.inference.word_pooling import compute_word_attention
from synclm_fairseq.syntax.distances import compute_tree_distances
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from synclm_fairseq.syntax.sampling.phrase import build_same_phrase_mask
from synclm_fairseq.syntax.trees import compute_dependency_gaps

# The target types: an attending word's head and dependents, the other words of its phrase, and
# the words on either side of it. The values are `--json` keys.
DEPENDENCY_TARGET = "neighbours"
PHRASE_TARGET = "phrase"
ADJACENT_TARGET = "adjacent"
TARGET_TYPES = (DEPENDENCY_TARGET, PHRASE_TARGET, ADJACENT_TARGET)

# For each target type, the fraction of a word's attention to other words that goes to its targets,
# averaged over the words that have such a target. A type that no word has is absent.
TargetFractions = dict[str, float]

_EPSILON = 1e-30


@dataclass(frozen=True)
class AttentionStatistics:
    """A model's attention to each target type over a treebank.

    Attributes:
        overall: The fractions of the attention averaged over the selected layers.
        by_layer: The fractions of each selected layer, keyed by its index from 1.
        uniform_baseline: The fractions that equal attention to all other words would give.
        sentence_count: The number of sentences that fit the model and were measured.
    """

    overall: TargetFractions
    by_layer: dict[int, TargetFractions]
    uniform_baseline: TargetFractions
    sentence_count: int

    def to_dict(self) -> dict[str, Any]:
        """Return the keys that `--treebank` adds to a model's `--json` object."""
        return {
            **self.overall,
            "layers": [{"layer": layer, **fractions} for layer, fractions in self.by_layer.items()],
            "uniform": self.uniform_baseline,
            "sentences": self.sentence_count,
        }


def normalize_rows(weights: FloatArray) -> FloatArray:
    """Scale each row of `weights`, (..., words, words), to sum to 1. A zero row stays zero."""
    return weights / np.maximum(weights.sum(-1, keepdims=True), _EPSILON)


def _build_target_masks(sentence: AnnotatedSentence) -> dict[str, BoolArray]:
    """Return a (words, words) mask for each target type: is the column a target of the row?"""
    word_indices = np.arange(len(sentence.word_ends))
    gap_depths = sentence.gap_depths
    if gap_depths is None:
        gap_depths = compute_dependency_gaps(sentence.heads or [])
    target_masks = {
        PHRASE_TARGET: build_same_phrase_mask(gap_depths, ObjectiveOptions.phrase_height),
        ADJACENT_TARGET: np.abs(word_indices - word_indices[:, None]) == 1,
    }
    if sentence.heads is not None:
        tree_distances = compute_tree_distances(np.array(sentence.heads), word_indices)
        target_masks[DEPENDENCY_TARGET] = tree_distances == 1
    return target_masks


def measure_attention(
    model: InferenceModel,
    sentences: Sequence[AnnotatedSentence],
    layers: Sequence[int],
    head_indices: Sequence[int],
) -> AttentionStatistics:
    """Measure the attention to each target type. Sentences too long for the model are skipped.

    Args:
        model: The frozen encoder.
        sentences: Sentences with a dependency tree, a constituency tree or both.
        layers: The layers to measure, from 1.
        head_indices: The attention heads to average, from 0. Empty means all.
    """
    # One attention map for each layer, then their mean, then the uniform baseline.
    map_count = len(layers) + 2
    layer_indices = [layer - 1 for layer in layers]
    fraction_sums: dict[str, FloatArray] = defaultdict(lambda: np.zeros(map_count))
    word_counts: Counter[str] = Counter()
    sentence_count = 0
    for sentence_index, weights in compute_word_attention(model, sentences, head_indices):
        layer_maps = weights[layer_indices].double().cpu().numpy()  # (layers, words, words)
        off_diagonal = 1 - np.eye(layer_maps.shape[1])
        attention_maps = np.stack([*layer_maps, layer_maps.mean(0), off_diagonal])
        attention_maps = normalize_rows(attention_maps * off_diagonal)
        for target_type, is_target in _build_target_masks(sentences[sentence_index]).items():
            fraction_sums[target_type] += (attention_maps * is_target).sum((1, 2))
            word_counts[target_type] += int(is_target.any(1).sum())
        sentence_count += 1
    if skipped_count := len(sentences) - sentence_count:
        log_message(f"Sentences skipped as too long for {model.name}: {skipped_count:,}")

    def average_fractions(map_index: int) -> TargetFractions:
        return {
            target_type: float(fraction_sums[target_type][map_index] / word_counts[target_type])
            for target_type in TARGET_TYPES
            if word_counts[target_type]
        }

    *layer_fractions, overall, uniform_baseline = map(average_fractions, range(map_count))
    by_layer = dict(zip(layers, layer_fractions, strict=True))
    return AttentionStatistics(overall, by_layer, uniform_baseline, sentence_count)
