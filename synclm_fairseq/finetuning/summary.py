"""The scores of a fine-tuning run: those of its best setting, over that setting's seeds."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from synclm_fairseq.evaluation.metrics import compute_scores
from synclm_fairseq.evaluation.result_records import TrialResult
from synclm_fairseq.evaluation.result_store import ResultStore
from synclm_fairseq.evaluation.summary import select_best_setting
from synclm_fairseq.finetuning.finetuned_model import read_saved_rank
from synclm_fairseq.finetuning.label_scores import LabelReport
from synclm_fairseq.finetuning.threshold import ThresholdChoice


@dataclass(frozen=True)
class SettingScores:
    """The scores of one setting.

    Attributes:
        setting: Its hyperparameters, as flags.
        seeds: The seeds of its finished trials.
        scores_by_metric: Each metric's score for each of `seeds`.
        medians: Each metric's median over the seeds.
    """

    setting: str
    seeds: list[int]
    scores_by_metric: dict[str, list[float]]
    medians: dict[str, float]


@dataclass(frozen=True)
class SweepSummary:
    """The state of a fine-tuning run.

    Attributes:
        task_name: The task.
        dataset_title: The data set's heading in a report.
        split: The split that was scored.
        finished_trial_count: The number of trials with a result.
        missing_trials: The names of the planned trials without one.
        best: The scores of the best setting, or None if no trial has finished.
        label_report: The best model's scores by label.
        threshold_choice: The best model's best validation threshold, if its task has one.
    """

    task_name: str
    dataset_title: str
    split: str
    finished_trial_count: int
    missing_trials: list[str]
    best: SettingScores | None
    label_report: LabelReport | None = None
    threshold_choice: ThresholdChoice | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `synclm finetune --json` prints."""
        progress = {
            "task": self.task_name,
            "split": self.split,
            "trials": self.finished_trial_count,
            "missing": self.missing_trials,
        }
        if self.best is None:
            return progress
        return {
            **self.best.medians,
            **progress,
            "setting": self.best.setting,
            "seeds": self.best.seeds,
            "by_seed": self.best.scores_by_metric,
            **(self.label_report.to_dict() if self.label_report else {}),
            **({"threshold": self.threshold_choice.threshold} if self.threshold_choice else {}),
        }


def _collect_setting_scores(trials: list[TrialResult]) -> SettingScores:
    trial_scores = [compute_scores(trial.statistics) for trial in trials]
    scores_by_metric = {
        metric: [scores[metric] for scores in trial_scores] for metric in trial_scores[0]
    }
    return SettingScores(
        setting=trials[0].setting,
        seeds=[trial.seed for trial in trials],
        scores_by_metric=scores_by_metric,
        medians={metric: float(np.median(scores)) for metric, scores in scores_by_metric.items()},
    )


def summarize_sweep(store: ResultStore) -> SweepSummary:
    """Summarize the finished trials in `store`, and the trial that gave its saved model."""
    trials = store.read_trials()
    details = {}
    saved_rank = read_saved_rank(store.directory)
    if saved_rank is not None and store.has_trial(saved_rank.trial_name):
        details = store.read_trial(saved_rank.trial_name).details
    label_report = LabelReport.from_dict(details)
    stored_threshold = details.get("best_threshold")
    return SweepSummary(
        task_name=store.metadata.task,
        dataset_title=store.metadata.label,
        split=store.metadata.split,
        finished_trial_count=len(trials),
        missing_trials=store.find_missing_trials(),
        best=_collect_setting_scores(select_best_setting(trials)) if trials else None,
        label_report=label_report if label_report.scores else None,
        threshold_choice=ThresholdChoice(**stored_threshold) if stored_threshold else None,
    )
