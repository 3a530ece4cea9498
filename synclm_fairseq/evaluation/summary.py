"""Aggregation over seeds, and selection of the best hyperparameter setting."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from synclm_fairseq.console import format_percent
from synclm_fairseq.evaluation.result_records import TrialResult

SeedAggregator = Callable[..., Any]  # a NumPy reduction that takes `axis`
SEED_AGGREGATORS: dict[str, SeedAggregator] = {"median": np.median, "mean": np.mean}
SPLIT_NAMES = {"test": "test set", "valid": "validation set, which also chose the model"}
UNSCALED_METRICS = ("loss", "rmse")  # all others are fractions, and are shown as percentages
_METRIC_TITLES = {
    "one_prefix": "1P",
    "two_prefix": "2P",
    "prefix": "Prefixes",
    "accuracy": "Acc",
    "mcc": "MCC",
    "macro_f1": "Macro-F1",
    "rmse": "RMSE",
    "f05": "F0.5",
    "accuracy_matched": "m",
    "accuracy_mismatched": "mm",
    "precision": "P",
    "recall": "R",
    "uuas": "UUAS",
    "root_accuracy": "Root",
}


def get_metric_title(metric: str) -> str:
    """Return the name of `metric` in the heading of a table or a plot."""
    return _METRIC_TITLES.get(metric, metric.capitalize())


def format_score(metric: str, score: float) -> str:
    """Format the `score` of `metric`: as a percentage without the sign, or else in its own unit."""
    return f"{score:.6g}" if metric in UNSCALED_METRICS else format_percent(score)


def select_best_setting(trials: Sequence[TrialResult], center: str = "median") -> list[TrialResult]:
    """Return the trials of the best setting, among the settings that have the most seeds.

    Trials of different precision are different settings.

    Args:
        trials: At least one trial.
        center: The key in `SEED_AGGREGATORS` that combines a setting's validation scores.
    """
    trials_by_setting = defaultdict(list)
    for trial in trials:
        trials_by_setting[trial.setting, trial.details.get("precision")].append(trial)

    def rank_setting(seed_trials: list[TrialResult]) -> tuple[int, float]:
        validation_scores = [trial.validation_score for trial in seed_trials]
        return len(seed_trials), float(SEED_AGGREGATORS[center](validation_scores))

    return max(trials_by_setting.values(), key=rank_setting)
