"""The record of a pre-training run, which its checkpoints store for resuming and for the card."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

RUN_RECORD_KEY = "synclm_run"  # in a checkpoint's `task_state`
_DATA_CHECKSUM_KEY = "the data's checksum"
_STORED_FLAGS = {"--distillation-weight": "--tether"}
_CURRENT_FLAGS = {stored_flag: flag for flag, stored_flag in _STORED_FLAGS.items()}
_SECONDS_PER_HOUR = 3600

type SettingValue = bool | int | float | str
type HyperparameterValue = float | str | tuple[float, ...] | None


@dataclass(frozen=True)
class RunRecord:
    """What defines a pre-training run.

    Attributes:
        initial_model_name: The canonical name of the MODEL that initialized the weights.
        restore_file: The canonical `--restore-file` of the first launch, or "".
        settings: The objective, masking, block and seed options, by flag. Changing one on resume
            requires `--allow-changes`.
        data_checksum: The checksum of the training split.
        hyperparameters: The optimizer and dropout options by flag, and the stored key
            "the global batch". They may change on resume.
        corpus_summary: The size and source of the training data, for the model card.
        initial_model_checksum: `hash_weights` of the initial model, if it is the teacher.
        validation_scores: The latest validation scores and their `num_updates`, if any.
        early_stopping_state: fairseq's best score and its count of validations without
            improvement (`num_runs`).
    """

    initial_model_name: str
    restore_file: str
    settings: Mapping[str, SettingValue]
    data_checksum: str
    hyperparameters: Mapping[str, HyperparameterValue]
    corpus_summary: Mapping[str, str] = field(default_factory=dict)
    initial_model_checksum: str | None = None
    validation_scores: Mapping[str, float] = field(default_factory=dict)
    early_stopping_state: dict[str, float] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, which consists of plain containers only."""
        settings = {_STORED_FLAGS.get(flag, flag): value for flag, value in self.settings.items()}
        stored: dict[str, Any] = {
            "origin": self.initial_model_name,
            "restored": self.restore_file,
            "settings": settings | {_DATA_CHECKSUM_KEY: self.data_checksum},
            "tuning": dict(self.hyperparameters),
            "corpus": dict(self.corpus_summary),
            "patience": dict(self.early_stopping_state),
        }
        if self.initial_model_checksum is not None:
            stored["origin_checksum"] = self.initial_model_checksum
        if self.validation_scores:
            stored["scores"] = dict(self.validation_scores)
        return stored

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "RunRecord":
        """Build a record from `stored`, the result of `to_dict` in this or an earlier release."""
        settings = {
            _CURRENT_FLAGS.get(flag, flag): value
            for flag, value in stored["settings"].items()
            if flag != _DATA_CHECKSUM_KEY
        }
        return cls(
            initial_model_name=stored["origin"],
            restore_file=stored["restored"],
            settings=settings,
            data_checksum=stored["settings"][_DATA_CHECKSUM_KEY],
            hyperparameters=stored["tuning"],
            corpus_summary=stored.get("corpus", {}),
            initial_model_checksum=stored.get("origin_checksum"),
            validation_scores=stored.get("scores", {}),
            early_stopping_state=stored["patience"],
        )


@dataclass(frozen=True)
class SavedRun:
    """A run's record, and its progress when the checkpoint was saved.

    Attributes:
        record: What defines the run.
        update_count: The number of completed updates.
        epoch: The current epoch, from 1.
        training_hours: The training time over all launches.
        has_optimizer_state: False after `--no-save-optimizer-state`.
    """

    record: RunRecord
    update_count: int
    epoch: int
    training_hours: float
    has_optimizer_state: bool


def extract_saved_run(checkpoint: Mapping[str, Any]) -> SavedRun | None:
    """Return the run in the loaded `checkpoint`, or None unless `syntax_masked_lm` trained it."""
    stored_record = (checkpoint.get("task_state") or {}).get(RUN_RECORD_KEY)
    if not stored_record:
        return None
    extra_state = checkpoint["extra_state"]
    return SavedRun(
        record=RunRecord.from_dict(stored_record),
        update_count=checkpoint["optimizer_history"][-1]["num_updates"],
        epoch=extra_state["train_iterator"]["epoch"],
        training_hours=extra_state.get("previous_training_time", 0) / _SECONDS_PER_HOUR,
        has_optimizer_state="last_optimizer_state" in checkpoint,
    )
