"""The paired bootstrap, against a t-test and against known seed variance."""

import numpy as np
import pytest
from scipy import stats

from synclm_fairseq.evaluation.metrics import make_ratio_statistics
from synclm_fairseq.evaluation.report.bootstrap import (
    Difference,
    resample_scores,
    summarize_difference,
)


def compare_accuracies(baseline_seeds, model_seeds):
    """Test two models, each given as one boolean array (examples,) per seed."""
    statistics_by_model = [
        [make_ratio_statistics(is_correct) for is_correct in seeds]
        for seeds in (baseline_seeds, model_seeds)
    ]
    baseline_scores, model_scores = resample_scores(statistics_by_model, np.mean)
    observed = np.mean(model_seeds) - np.mean(baseline_seeds)
    return summarize_difference(observed, model_scores - baseline_scores)


def test_bootstrap_with_one_seed_matches_paired_t_test():
    rng = np.random.default_rng(0)
    baseline = rng.random(2000) < 0.7
    is_changed = rng.random(2000) < 0.06
    model = np.where(is_changed, rng.random(2000) < 0.8, baseline)
    actual = compare_accuracies([baseline], [model])
    expected = stats.ttest_rel(model.astype(float), baseline.astype(float))
    assert actual.interval == pytest.approx(expected.confidence_interval(), abs=1e-3)
    assert actual.p == pytest.approx(expected.pvalue, abs=0.03)
    assert compare_accuracies([baseline], [baseline]) == Difference(0, interval=(0, 0), p=1)


def test_bootstrap_finds_gain_of_single_seed_insignificant():
    quantiles = np.arange(5000) / 5000
    baseline_seeds = [quantiles < 0.7] * 3
    consistent_seeds = [quantiles < 0.72] * 3
    variable_seeds = [quantiles < accuracy for accuracy in (0.69, 0.69, 0.78)]
    assert compare_accuracies(baseline_seeds, consistent_seeds).p < 0.01
    assert compare_accuracies(baseline_seeds, variable_seeds).p > 0.3
