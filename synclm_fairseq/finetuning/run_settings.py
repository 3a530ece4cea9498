"""The settings that all trials of a run share. A resumed run keeps those that it began with."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from synclm_fairseq.evaluation.result_store import METADATA_FILE, ResultStore
from synclm_fairseq.finetuning.datasets.loading import Dataset
from synclm_fairseq.finetuning.datasets.task_specs import TaskSpec
from synclm_fairseq.finetuning.options import FinetuneOptions
from synclm_fairseq.finetuning.schedule import Schedule, is_training_set_small, resolve_schedule

# A run without these keys has the plain schedule, and tokenizes word by word.
_SCHEDULE_KEY = "--schedule"
_TOKENIZATION_KEY = "the tokenization"


@dataclass(frozen=True)
class RunSettings:
    """The `task`, as the data has resolved it, its `schedule`, and the other `options`."""

    task: TaskSpec
    schedule: Schedule
    options: FinetuneOptions

    def to_dict(self) -> dict[str, Any]:
        """Return the settings that a run stores, mostly by flag."""
        settings: dict[str, Any] = {
            "--max-epoch": self.schedule.epoch_count,
            "--max-update": self.options.max_update,
            "--warmup": self.options.warmup,
            "--weight-decay": self.options.weight_decay,
            "--dropout": self.options.dropout,
            "--train-size": self.options.train_size,
            "--sla": self.options.sla,
        }
        if self.options.sla:
            settings["--sla-threshold"] = self.options.sla_threshold
        if self.schedule.is_small_data:
            settings[_SCHEDULE_KEY] = "small-data"
            settings["the minimum number of updates"] = self.schedule.min_updates
        if self.task.tokenization != "words":
            settings[_TOKENIZATION_KEY] = self.task.tokenization
        return settings


def resolve_run_settings(
    dataset: Dataset, options: FinetuneOptions, output_directory: Path
) -> RunSettings:
    """Choose the settings for `dataset` and `options`, or keep those of `output_directory`."""
    task = dataset.task
    is_small_data = is_training_set_small(task, options, len(dataset.splits["train"]))
    if (output_directory / METADATA_FILE).exists() and not options.overwrite:
        stored_settings = ResultStore(output_directory).metadata.settings
        task = replace(task, tokenization=stored_settings.get(_TOKENIZATION_KEY, "words"))
        if options.schedule == "auto" and _SCHEDULE_KEY not in stored_settings:
            is_small_data = False
    return RunSettings(task, resolve_schedule(task, options, is_small_data=is_small_data), options)
