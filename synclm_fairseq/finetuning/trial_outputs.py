"""The files that a trial's fairseq-train writes. They are deleted when the trial ends."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from safetensors.torch import load_file, save_file
from torch import Tensor

from synclm_fairseq.files import write_atomically, write_text
from synclm_fairseq.finetuning.task_types.candidates import Candidates

_HISTORY_FILE = "history.json"
_BEST_EPOCH_FILE = "best.safetensors"
# In `_BEST_EPOCH_FILE`, beside the weights that gave them.
_CANDIDATE_KEYS = ("validation label indices", "validation scores")
_LOGITS_KEY = "validation logits"  # in their place, in a trial that version 0.3.0 interrupted


@dataclass(frozen=True)
class ValidationRecord:
    """The result of one validation.

    Attributes:
        update: The number of updates before it.
        validation_score: The score that selects the model.
        scores: The score of each metric.
    """

    update: int
    validation_score: float
    scores: dict[str, float]

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, which a trial's result also holds under "history"."""
        return {"update": self.update, "score": self.validation_score, **self.scores}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "ValidationRecord":
        """Build a record from `stored`, the result of `to_dict`."""
        scores = {key: value for key, value in stored.items() if key not in ("update", "score")}
        return cls(update=stored["update"], validation_score=stored["score"], scores=scores)


class BestEpoch(NamedTuple):
    """The classifier's state dict at its best validation, and its output there, if stored."""

    weights: dict[str, Tensor]
    valid_candidates: Candidates | None


def read_history(trial_directory: Path) -> list[ValidationRecord]:
    """Return the validations recorded so far in `trial_directory`, in order."""
    path = trial_directory / _HISTORY_FILE
    if not path.exists():
        return []
    return [ValidationRecord.from_dict(stored) for stored in json.loads(path.read_bytes())]


def write_history(trial_directory: Path, history: Iterable[ValidationRecord]) -> None:
    """Replace the validations recorded in `trial_directory` with `history`."""
    stored = [record.to_dict() for record in history]
    write_text(trial_directory / _HISTORY_FILE, json.dumps(stored))


def read_best_epoch(trial_directory: Path) -> BestEpoch:
    """Read what `write_best_epoch` wrote into `trial_directory`."""
    tensors = load_file(trial_directory / _BEST_EPOCH_FILE)
    if tensors.pop(_LOGITS_KEY, None) is not None:
        return BestEpoch(tensors, None)
    candidates = Candidates(*(tensors.pop(key) for key in _CANDIDATE_KEYS))
    return BestEpoch(tensors, candidates)


def write_best_epoch(trial_directory: Path, best_epoch: BestEpoch) -> None:
    """Write `best_epoch` into `trial_directory`, atomically."""
    candidates = dict(zip(_CANDIDATE_KEYS, best_epoch.valid_candidates or (), strict=True))
    with write_atomically(trial_directory / _BEST_EPOCH_FILE) as temporary_path:
        save_file(best_epoch.weights | candidates, temporary_path)
