"""The records that a RUN directory stores. docs/formats.md describes their JSON keys."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from platform import python_version
from typing import Any, NamedTuple, Self, TypedDict

import numpy as np

from synclm_fairseq import __version__
from synclm_fairseq.evaluation.metrics import (
    CORRELATION_COLUMNS,
    RATIO_COLUMNS,
    SufficientStatistics,
    compute_scores,
)
from synclm_fairseq.formats import FORMAT_VERSION

_METRIC_SELECTION_FLAGS = ("--methods",)  # they choose which scores are computed, and change none


class DisplayExample(NamedTuple):
    """An example's `text` and `gold` answer as a report shows them. Stored as a JSON array."""

    text: str
    gold: str


class ModelDescription(TypedDict):
    """A model's canonical name, and the checksum of its weights."""

    name: str
    checksum: str


class DataDescription(TypedDict):
    """The paths of the data files, and the checksum of their parsed content."""

    files: list[str]
    checksum: str


def get_library_versions() -> dict[str, str]:
    """Return the versions of this package, of Python and of the libraries that affect scores."""
    libraries = {name: version(name) for name in ("torch", "transformers", "tokenizers", "numpy")}
    return {"synclm_fairseq": __version__, "python": python_version(), **libraries}


@dataclass(frozen=True)
class RunMetadata:
    """The contents of result.json.

    Attributes:
        task: The task's name, such as "blimp" or "cola".
        label: The title of the task's columns in a report.
        metrics: The metrics that a report shows.
        split: "test", or "valid" if the scored examples also selected the model.
        name: The model's row in a report. If empty, the row takes the model's name.
        model: The evaluated model.
        data: The evaluated data.
        settings: The options that all trials share, mostly by flag.
        planned_trials: The names of all trials, finished or not.
        variant: Results on the same data are comparable only if this is equal too.
        versions: The library versions.
        format_version: The version of the stored format.
    """

    task: str
    label: str
    metrics: list[str]
    split: str
    name: str
    model: ModelDescription
    data: DataDescription
    settings: dict[str, Any]
    planned_trials: list[str]
    variant: str = ""
    versions: dict[str, str] = field(default_factory=get_library_versions)
    format_version: int = FORMAT_VERSION

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object of result.json."""
        return {
            "task": self.task,
            "label": self.label,
            "metrics": self.metrics,
            "split": self.split,
            "name": self.name,
            "model": self.model,
            "data": self.data,
            "settings": self.settings,
            "planned": self.planned_trials,
            "variant": self.variant,
            "versions": self.versions,
            "format": self.format_version,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Build the metadata from `stored`, the JSON object of result.json."""
        return cls(
            task=stored["task"],
            label=stored["label"],
            metrics=stored["metrics"],
            split=stored["split"],
            name=stored["name"],
            model={"name": stored["model"]["name"], "checksum": stored["model"]["checksum"]},
            data={"files": stored["data"]["files"], "checksum": stored["data"]["checksum"]},
            settings=stored["settings"],
            planned_trials=stored["planned"],
            variant=stored.get("variant", ""),
            versions=stored["versions"],
            format_version=stored["format"],
        )

    def get_identity(self) -> dict[str, Any]:
        """Return what all trials of one directory must share, by its name in a message."""
        return {
            "the task": self.task,
            "the model": self.model["checksum"],
            "the data": self.data["checksum"],
            **self.settings,
        }

    def get_conditions(self) -> dict[str, Any]:
        """Return the settings that can change a score."""
        return {
            key: value for key, value in self.settings.items() if key not in _METRIC_SELECTION_FLAGS
        }


@dataclass(frozen=True)
class TrialResult:
    """The contents of trials/NAME.json: one hyperparameter setting with one seed.

    Attributes:
        statistics: (examples, columns) for each metric.
        is_correct: Whether each example was predicted correctly.
        predictions: Each example's prediction as a report shows it.
        setting: The hyperparameters. Trials with the same setting differ only in `seed`.
        seed: The random seed.
        validation_score: The score that selects the best setting.
        details: Further JSON values, which depend on the task.
    """

    statistics: SufficientStatistics
    is_correct: list[bool]
    predictions: list[str]
    setting: str = ""
    seed: int = 0
    validation_score: float = 0.0
    details: dict[str, Any] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object of a trial file. "scores" is derived, and is never read back."""
        return {
            "scores": compute_scores(self.statistics),
            "tallies": {metric: rows.tolist() for metric, rows in self.statistics.items()},
            "right": self.is_correct,
            "predictions": self.predictions,
            "setting": self.setting,
            "seed": self.seed,
            "validation": self.validation_score,
            "details": self.details,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Build a result from `stored`, the JSON object of a trial file.

        Raises:
            ValueError: If a per-example value has the wrong shape.
        """
        example_count = len(stored["right"])
        if len(stored["predictions"]) != example_count:
            raise ValueError(f"'predictions' must have {example_count} entries, as 'right' has")
        valid_shapes = [(example_count, RATIO_COLUMNS), (example_count, CORRELATION_COLUMNS)]
        statistics = {metric: np.array(rows, float) for metric, rows in stored["tallies"].items()}
        for metric, rows in statistics.items():
            if rows.shape not in valid_shapes:
                raise ValueError(
                    f"the 'tallies' of {metric} have the shape {rows.shape}, not "
                    f"{valid_shapes[0]} or {valid_shapes[1]}"
                )
        return cls(
            statistics=statistics,
            is_correct=stored["right"],
            predictions=stored["predictions"],
            setting=stored["setting"],
            seed=stored["seed"],
            validation_score=stored["validation"],
            details=stored["details"],
        )
