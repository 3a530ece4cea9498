"""A paired bootstrap test over examples and seeds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from synclm_fairseq.arrays import FloatArray
from synclm_fairseq.evaluation.metrics import compute_metric
from synclm_fairseq.evaluation.summary import SeedAggregator

RESAMPLE_COUNT = 2000
_MAX_CHUNK_WEIGHTS = 4_000_000  # bounds the memory of a (resamples, examples) matrix


class Difference(NamedTuple):
    """A model's score minus the baseline's.

    Attributes:
        difference: The observed difference.
        interval: Its 95% percentile interval.
        p: The two-sided p-value.
    """

    difference: float
    interval: tuple[float, float]
    p: float

    def to_dict(self) -> dict[str, Any]:
        """Return the keys that a comparison adds to a cell of the `--json` object."""
        return {"difference": self.difference, "interval": list(self.interval), "p": self.p}


def _resample_examples(statistics: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Map `statistics` (examples, trials, columns) to scores (resamples, trials)."""
    example_count = len(statistics)
    chunk_size = max(_MAX_CHUNK_WEIGHTS // example_count, 1)
    chunk_scores = []
    for start in range(0, RESAMPLE_COUNT, chunk_size):
        row_count = min(chunk_size, RESAMPLE_COUNT - start)
        example_indices = rng.integers(example_count, size=(row_count, example_count))
        # Offset each row, so that one bincount gives every example's count in every resample.
        flat_indices = example_indices + example_count * np.arange(row_count)[:, None]
        counts = np.bincount(flat_indices.ravel(), minlength=flat_indices.size)
        weights = counts.reshape(row_count, example_count).astype(float)
        chunk_scores.append(compute_metric(np.tensordot(weights, statistics, 1)))
    return np.concatenate(chunk_scores)


def resample_scores(
    statistics_by_model: Sequence[Sequence[FloatArray]], aggregate_seeds: SeedAggregator
) -> FloatArray:
    """Compute each model's score in each bootstrap resample.

    In a resample all models get the same examples, which pairs them. Each model's seeds are
    resampled independently.

    Args:
        statistics_by_model: For each model, one (examples, columns) array per seed.
        aggregate_seeds: Combines the scores of a model's seeds.

    Returns:
        (models, resamples)
    """
    rng = np.random.default_rng(0)
    all_trials = [rows for seed_statistics in statistics_by_model for rows in seed_statistics]
    trial_scores = _resample_examples(np.stack(all_trials, 1), rng)
    seed_counts = [len(seed_statistics) for seed_statistics in statistics_by_model]
    model_scores = []
    for seed_scores in np.split(trial_scores, np.cumsum(seed_counts)[:-1], axis=1):
        seed_indices = rng.integers(seed_scores.shape[1], size=seed_scores.shape)
        resampled_scores = np.take_along_axis(seed_scores, seed_indices, axis=1)
        model_scores.append(aggregate_seeds(resampled_scores, axis=1))
    return np.stack(model_scores)


def compute_interval(resampled: FloatArray) -> tuple[float, float]:
    """Return the 95% percentile interval of `resampled` (resamples,)."""
    lower_bound, upper_bound = np.quantile(resampled, [0.025, 0.975]).tolist()
    return lower_bound, upper_bound


def summarize_difference(observed: float, resampled: FloatArray) -> Difference:
    """Add an interval and a p-value to `observed`, from its `resampled` values (resamples,)."""
    tail_count = min(int((resampled <= 0).sum()), int((resampled >= 0).sum()))
    p_value = min(2 * (tail_count + 1) / (len(resampled) + 1), 1.0)
    return Difference(observed, compute_interval(resampled), p_value)
