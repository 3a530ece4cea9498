"""The length of a `synclm pretrain` run, and `budget.json`, which stores it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from synclm_fairseq.errors import InputError
from synclm_fairseq.files import write_text

BUDGET_FILE = "budget.json"
DEFAULT_EPOCHS = 3
DEFAULT_MIN_UPDATES = 60
MIN_WARMUP_UPDATES = 20  # a shorter run never reaches the full learning rate
MAX_TOKENS_PER_CORE = 2_000_000  # about an hour of RoBERTa-base on a CPU


def compute_default_token_budget(corpus_tokens: int, core_count: int | None) -> int:
    """Return the number of tokens to train on when `--train-tokens` is not given.

    Args:
        corpus_tokens: The size of the training split.
        core_count: The number of CPU cores to train on, or None on a GPU.
    """
    token_budget = DEFAULT_EPOCHS * corpus_tokens
    if core_count is None:
        return token_budget
    return min(token_budget, MAX_TOKENS_PER_CORE * core_count)


@dataclass(frozen=True)
class RunBudget:
    """What a run's first invocation chose, stored so that the run can resume on another machine.

    Attributes:
        training_tokens: The number of tokens to train on.
        objective_name: A key of `NAMED_OBJECTIVES`.
        min_updates: The lower bound of the number of updates that `training_tokens` gives.
        min_warmup_updates: The lower bound of `--warmup-updates`.
    """

    training_tokens: int
    objective_name: str
    min_updates: int = DEFAULT_MIN_UPDATES
    min_warmup_updates: int = MIN_WARMUP_UPDATES

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `budget.json`."""
        return {
            "training_tokens": self.training_tokens,
            "objective": self.objective_name,
            "min_updates": self.min_updates,
            "min_warmup_updates": self.min_warmup_updates,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "RunBudget":
        """Build a budget from `stored`, the content of a `budget.json` of any release."""
        objective_name = stored.get("objective", "paper")  # the only one before version 0.3
        return cls(
            training_tokens=stored["training_tokens"],
            objective_name="arc" if objective_name == "default" else objective_name,  # in 0.3
            min_updates=stored.get("min_updates", DEFAULT_MIN_UPDATES),
            min_warmup_updates=stored.get("min_warmup_updates", 0),
        )

    def write(self, path: Path) -> None:
        """Write the budget to `path` atomically."""
        write_text(path, json.dumps(self.to_dict()))

    @classmethod
    def read(cls, path: Path) -> "RunBudget":
        """Read the budget in `path`, or raise `InputError` if that file is damaged."""
        try:
            return cls.from_dict(json.loads(path.read_bytes()))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} is damaged. Delete it, and give the run's --objective and --train-tokens."
            ) from error
