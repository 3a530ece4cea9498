"""Metrics as functions of sums over examples, so that one bootstrap serves them all.

A metric's sufficient statistics have one row per example. A ratio of sums has the two columns
(numerator, denominator), and a correlation has the six columns (1, x, y, xx, yy, xy).

Macro-F1 and multi-class MCC would need columns for each class. They are linearized instead, as is
RMSE: the mean of the rows is the exact metric, and their bootstrap is the delta method's.
"""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from synclm_fairseq.arrays import FloatArray

SufficientStatistics = dict[str, FloatArray]  # (examples, columns), by metric name
LabelledItem = tuple[Any, str]  # a hashable key, such as a word's index or a span, and its label
RATIO_COLUMNS = 2
CORRELATION_COLUMNS = 6


def make_ratio_statistics(numerators: ArrayLike, denominators: ArrayLike = 1) -> FloatArray:
    """Return (examples, 2) for the metric `sum(numerators) / sum(denominators)`."""
    return np.column_stack(np.broadcast_arrays(numerators, denominators)).astype(float)


def make_correlation_statistics(first: ArrayLike, second: ArrayLike) -> FloatArray:
    """Return (examples, 6) for the Pearson correlation of the series `first` and `second`.

    For binary series this is the Matthews correlation, and for ranks it is Spearman's.
    """
    x = np.asarray(first, float)
    y = np.asarray(second, float)
    # After this shift a constant series has a variance of exactly 0.
    x = x - x[0]
    y = y - y[0]
    return np.column_stack([np.ones_like(x), x, y, x * x, y * y, x * y])


def compute_ranks(values: ArrayLike) -> FloatArray:
    """Return the one-based ranks along the last axis of `values`. Ties get their mean rank."""
    values = np.asarray(values)
    order = np.argsort(values, axis=-1)
    sorted_values = np.take_along_axis(values, order, axis=-1)
    starts_group = np.ones(values.shape, dtype=bool)  # a group is a run of equal values
    starts_group[..., 1:] = sorted_values[..., 1:] != sorted_values[..., :-1]
    group_starts = np.flatnonzero(starts_group)
    group_sizes = np.diff(group_starts, append=values.size)
    mean_ranks = group_starts % values.shape[-1] + (group_sizes + 1) / 2
    ranks = np.empty(values.shape)
    np.put_along_axis(ranks, order, mean_ranks.repeat(group_sizes).reshape(values.shape), axis=-1)
    return ranks


def make_retrieval_statistics(
    gold: Sequence[Collection[Hashable]], predicted: Sequence[Collection[Hashable]]
) -> SufficientStatistics:
    """Return micro-averaged precision, recall, F1 and F0.5 of `predicted` sets against `gold`."""
    set_pairs = zip(map(set, gold), map(set, predicted), strict=True)
    match_counts = np.array([len(expected & actual) for expected, actual in set_pairs])
    gold_counts = np.array([len(set(labels)) for labels in gold])
    predicted_counts = np.array([len(set(labels)) for labels in predicted])
    return {
        "precision": make_ratio_statistics(match_counts, predicted_counts),
        "recall": make_ratio_statistics(match_counts, gold_counts),
        "f1": make_ratio_statistics(2 * match_counts, gold_counts + predicted_counts),
        "f05": make_ratio_statistics(1.25 * match_counts, 0.25 * gold_counts + predicted_counts),
    }


def _make_linearized_statistics(metric: float, influences: ArrayLike) -> FloatArray:
    """Return (examples, 2) for `metric`, from its derivatives by the examples' weights.

    The `influences` (examples,) sum to 0, because scaling all weights changes no metric.
    """
    influences = np.asarray(influences, float)
    return make_ratio_statistics(metric + len(influences) * influences)


def make_macro_f1_statistics(
    gold: Sequence[Collection[str]], predicted: Sequence[Collection[str]]
) -> FloatArray:
    """Return (examples, 2) for the mean F1 of the labels in any `gold` or `predicted` set."""
    pairs = list(zip(gold, predicted, strict=True))
    matches = [[label for label in expected if label in actual] for expected, actual in pairs]
    match_counts = Counter(label for labels in matches for label in labels)
    counts = Counter(label for expected, actual in pairs for label in (*expected, *actual))
    f1_scores = {label: 2 * match_counts[label] / count for label, count in counts.items()}
    influences = [
        sum(2 / counts[label] for label in matched_labels)
        - sum(f1_scores[label] / counts[label] for label in (*expected, *actual))
        for matched_labels, (expected, actual) in zip(matches, pairs, strict=True)
    ]
    label_count = max(len(counts), 1)
    macro_f1 = sum(f1_scores.values()) / label_count
    return _make_linearized_statistics(macro_f1, np.array(influences) / label_count)


def make_multi_class_mcc_statistics(gold: Sequence[str], predicted: Sequence[str]) -> FloatArray:
    """Return (examples, 2) for the Matthews correlation of `gold` and `predicted` labels."""
    count = len(gold)
    labels, label_indices = np.unique(np.array([*gold, *predicted], object), return_inverse=True)
    gold_indices, predicted_indices = np.split(label_indices, 2)
    gold_counts = np.bincount(gold_indices, minlength=len(labels)).astype(float)
    predicted_counts = np.bincount(predicted_indices, minlength=len(labels)).astype(float)
    is_correct = gold_indices == predicted_indices
    gold_variance = count**2 - gold_counts @ gold_counts
    predicted_variance = count**2 - predicted_counts @ predicted_counts
    if not (gold_variance and predicted_variance):
        return make_ratio_statistics(np.zeros(count))
    scale = math.sqrt(gold_variance * predicted_variance)
    mcc = (is_correct.sum() * count - gold_counts @ predicted_counts) / scale
    covariance_derivatives = (
        is_correct * count
        + is_correct.sum()
        - gold_counts[predicted_indices]
        - predicted_counts[gold_indices]
    )
    log_scale_derivatives = (count - gold_counts[gold_indices]) / gold_variance
    log_scale_derivatives += (count - predicted_counts[predicted_indices]) / predicted_variance
    influences = covariance_derivatives / scale - mcc * log_scale_derivatives
    return _make_linearized_statistics(mcc, influences)


def make_multi_label_mcc_statistics(
    gold: Sequence[Collection[str]], predicted: Sequence[Collection[str]]
) -> FloatArray:
    """Return (examples, 6) for the Matthews correlation over all pairs of an example and a label.

    The labels are those in any `gold` or `predicted` set.
    """
    label_count = len({label for labels in (*gold, *predicted) for label in labels})
    rows = []
    for expected, actual in zip(map(set, gold), map(set, predicted), strict=True):
        sizes = (len(expected), len(actual))
        rows.append((label_count, *sizes, *sizes, len(expected & actual)))
    return np.array(rows, float)


def make_rmse_statistics(gold: ArrayLike, predicted: ArrayLike) -> FloatArray:
    """Return (examples, 2) for the root mean squared error of `predicted` against `gold`."""
    squared_errors = (np.asarray(gold, float) - np.asarray(predicted, float)) ** 2
    rmse = math.sqrt(squared_errors.mean())
    influences = (squared_errors - rmse**2) / (2 * (rmse or 1) * len(squared_errors))
    return _make_linearized_statistics(rmse, influences)


def compute_metric(sums: FloatArray) -> FloatArray:
    """Map `sums` of statistics (..., columns) to the metric (...).

    An undefined metric, such as precision without any prediction, is 0.
    """
    columns = np.moveaxis(sums, -1, 0)
    if len(columns) == RATIO_COLUMNS:
        numerator, denominator = columns
    else:
        count, x, y, xx, yy, xy = columns
        numerator = count * xy - x * y
        variance_product = (count * xx - x * x) * (count * yy - y * y)
        denominator = np.sqrt(np.maximum(variance_product, 0))
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)


def compute_scores(statistics: SufficientStatistics) -> dict[str, float]:
    """Return each metric of `statistics` over all examples."""
    return {metric: float(compute_metric(rows.sum(0))) for metric, rows in statistics.items()}
