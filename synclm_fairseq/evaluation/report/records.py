"""The typed result of `synclm report`. Each `to_dict` gives its part of the `--json` object."""

from dataclasses import dataclass
from typing import Any

from synclm_fairseq.evaluation.report.bootstrap import Difference
from synclm_fairseq.evaluation.result_records import DisplayExample


@dataclass(frozen=True)
class ScoreCell:
    """One metric of one model on one data set.

    Attributes:
        score: The median or mean of `seed_scores`.
        std: Their sample standard deviation, or None with one seed.
        seed_scores: The score of each seed of the best setting.
        comparison: The test against the baseline. None for the baseline itself, or if it has no
            such score.
    """

    score: float
    std: float | None
    seed_scores: list[float]
    comparison: Difference | None

    def to_dict(self) -> dict[str, Any]:
        """Return `tasks[label].metrics[metric][model]`."""
        cell = {"score": self.score, "spread": self.std, "seeds": self.seed_scores}
        if self.comparison is None:
            return cell
        return cell | self.comparison.to_dict()


@dataclass(frozen=True)
class DisagreementExample:
    """An `example` with one model's `correct_prediction` and another's `incorrect_prediction`."""

    example: DisplayExample
    correct_prediction: str
    incorrect_prediction: str

    def to_dict(self) -> dict[str, str]:
        """Return an element of `tasks[label].cases[index].examples`."""
        return {
            "text": self.example.text,
            "gold": self.example.gold,
            "right": self.correct_prediction,
            "wrong": self.incorrect_prediction,
        }


@dataclass(frozen=True)
class Disagreement:
    """The examples on which most seeds of one model are correct, and most of another's are not.

    Attributes:
        correct_model: The row name of the first model.
        incorrect_model: The row name of the second model.
        example_count: The number of such examples.
        examples: Up to `--examples` of them, the most consistent over seeds first.
    """

    correct_model: str
    incorrect_model: str
    example_count: int
    examples: list[DisagreementExample]

    def to_dict(self) -> dict[str, Any]:
        """Return an element of `tasks[label].cases`."""
        return {
            "right": self.correct_model,
            "wrong": self.incorrect_model,
            "count": self.example_count,
            "examples": [example.to_dict() for example in self.examples],
        }


@dataclass(frozen=True)
class TaskComparison:
    """All models' results on one data set.

    Attributes:
        task: The task's name.
        split: "test", or "valid" if the scored examples also selected the model.
        best_settings: The selected hyperparameters, by model.
        metrics: The cells by metric, then by model.
        disagreements: Each model against the baseline, in both directions.
    """

    task: str
    split: str
    best_settings: dict[str, str]
    metrics: dict[str, dict[str, ScoreCell]]
    disagreements: list[Disagreement]

    def to_dict(self) -> dict[str, Any]:
        """Return `tasks[label]`."""
        return {
            "task": self.task,
            "split": self.split,
            "settings": self.best_settings,
            "metrics": {
                metric: {model: cell.to_dict() for model, cell in cells.items()}
                for metric, cells in self.metrics.items()
            },
            "cases": [disagreement.to_dict() for disagreement in self.disagreements],
        }


@dataclass(frozen=True)
class Report:
    """A comparison of models over data sets.

    Attributes:
        max_examples: The value of `--examples`.
        baseline: The row name that the other rows are tested against.
        center: How scores are aggregated over seeds: "median" or "mean".
        models: The row names, the baseline first.
        tasks: The results on each data set, by its label.
        warnings: Messages on missing results and on settings that differ between models.
    """

    max_examples: int
    baseline: str
    center: str
    models: list[str]
    tasks: dict[str, TaskComparison]
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Return the `--json` object."""
        return {
            "examples": self.max_examples,
            "baseline": self.baseline,
            "center": self.center,
            "models": self.models,
            "tasks": {label: task.to_dict() for label, task in self.tasks.items()},
            "problems": self.warnings,
        }
