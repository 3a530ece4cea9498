"""Check that a command continues the run in a checkpoint, rather than defining another one."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, NamedTuple

from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.checkpoints.run_record import RunRecord, SettingValue
from synclm_fairseq.objectives.total_loss import TotalLoss
from synclm_fairseq.options import format_flag
from synclm_fairseq.trainer.resume import ResumeState, read_objective_weights

logger = logging.getLogger(__name__)


class SettingChange(NamedTuple):
    """A setting whose value differs between the checkpoint and the current command."""

    name: str
    saved_value: object
    current_value: object

    def __str__(self) -> str:
        return f"{self.name} from {self.saved_value} to {self.current_value}"


def collect_settings(option_groups: Sequence[Any]) -> dict[str, SettingValue]:
    """Return the value of each field of the dataclasses `option_groups`, by flag."""
    return {
        format_flag(name): value
        for options in option_groups
        for name, value in asdict(options).items()
    }


def collect_default_settings(option_groups: Sequence[Any]) -> dict[str, Any]:
    """Return the default of each field of the dataclasses `option_groups`, by flag."""
    return {
        format_flag(option.name): option.default
        for options in option_groups
        for option in fields(options)
    }


def is_run_finished(resume_state: ResumeState, fairseq_config: Any) -> bool:
    """Return whether the resumed `resume_state` meets a stopping criterion in `fairseq_config`."""
    assert resume_state.saved_run is not None
    optimization = fairseq_config.optimization  # a limit of 0 or less is disabled
    if 0 < optimization.max_epoch < resume_state.epoch:
        return True
    if not resume_state.update_count:  # --reset-optimizer restarts the other counters
        return False
    saved_run = resume_state.saved_run
    validations_without_improvement = saved_run.record.early_stopping_state.get("num_runs", 0)
    return (
        0 < optimization.max_update <= resume_state.update_count
        or 0 < optimization.stop_time_hours < saved_run.training_hours
        or 0 < fairseq_config.checkpoint.patience <= validations_without_improvement
    )


def _find_changes(
    saved: Mapping[str, object], current: Mapping[str, object]
) -> list[SettingChange]:
    """Compare the keys that both mappings have."""
    return [
        SettingChange(name, saved_value, current[name])
        for name, saved_value in saved.items()
        if name in current and current[name] != saved_value
    ]


def find_setting_changes(
    saved_record: RunRecord,
    current_record: RunRecord,
    default_settings: Mapping[str, SettingValue],
) -> list[SettingChange]:
    """Return the changes to the initial model, the settings and the data.

    Args:
        saved_record: The checkpoint's record, which an earlier release may have written.
        current_record: The current command's record. An option that it lacks has been removed,
            and counts as a change unless it was off (0, "" or False).
        default_settings: By flag, the value of an option that `saved_record` lacks.
    """

    def build_comparison_values(
        record: RunRecord, fallback_settings: Mapping[str, SettingValue]
    ) -> dict[str, object]:
        return {
            "the initial model": record.initial_model_name,
            **fallback_settings,
            **record.settings,
            "the data's checksum": record.data_checksum,
        }

    disabled_settings = {flag: type(value)() for flag, value in saved_record.settings.items()}
    return _find_changes(
        build_comparison_values(saved_record, default_settings),
        build_comparison_values(current_record, disabled_settings),
    )


def require_same_run(
    resume_state: ResumeState,
    current_record: RunRecord,
    default_settings: Mapping[str, SettingValue],
    *,
    is_finished: bool,
    allow_changes: bool,
) -> None:
    """Reject the changes that a resumed run must not make, and log the others.

    Args:
        resume_state: The state of a resumed run.
        current_record: The current command's record.
        default_settings: By flag, the value of an option that the checkpoint's record lacks.
        is_finished: Whether a stopping criterion is already met. No change is accepted then.
        allow_changes: Accept changes to the initial model, the settings and the data. Changes to
            hyperparameters other than `--optimizer` are always accepted.

    Raises:
        InputError: If a change is not accepted.
    """
    assert resume_state.saved_run is not None
    checkpoint_path = resume_state.checkpoint_path
    saved_record = resume_state.saved_run.record
    setting_changes = find_setting_changes(saved_record, current_record, default_settings)
    hyperparameter_changes = _find_changes(
        saved_record.hyperparameters, current_record.hyperparameters
    )
    all_changes = setting_changes + hyperparameter_changes

    changes_optimizer = any(change.name == "--optimizer" for change in hyperparameter_changes)
    if changes_optimizer and resume_state.update_count:
        raise InputError(
            f"{checkpoint_path} holds the state of another --optimizer. Start a new run from it: "
            "give it to --init-from, with another output directory."
        )
    if resume_state.update_count and any(change.name == "--embeddings" for change in all_changes):
        raise InputError(
            f"{checkpoint_path} holds the optimizer state of another --embeddings. Start a new run "
            "from it: give it to --init-from, with another output directory."
        )
    if is_finished and all_changes:
        raise InputError(
            f"{checkpoint_path} is a finished run, and this command changes "
            f"{_format_changes(all_changes)}. Choose another output directory for a new run."
        )
    if setting_changes and not allow_changes:
        raise InputError(
            f"{checkpoint_path} is from a different run: this one changes "
            f"{_format_changes(setting_changes)}. Choose another output directory, or pass "
            "--allow-changes to resume anyway."
        )
    for change in all_changes:
        logger.warning("resuming with a change to %s", change)


def _format_changes(changes: Sequence[SettingChange]) -> str:
    return "; ".join(str(change) for change in changes)


def require_same_objective_parameters(checkpoint_path: Path, total_loss: TotalLoss) -> None:
    """Raise `InputError` unless `checkpoint_path` has exactly the parameters of `total_loss`.

    A missing parameter is never initialized randomly, even with `--allow-changes`.
    """
    expected_keys = total_loss.state_dict().keys()
    saved_keys = read_objective_weights(checkpoint_path).keys()
    missing_keys = sorted(expected_keys - saved_keys)
    unexpected_keys = sorted(saved_keys - expected_keys)
    if missing_keys or unexpected_keys:
        raise InputError(
            f"Cannot resume {checkpoint_path}: objective parameters differ (missing "
            f"{missing_keys}, unexpected {unexpected_keys}). Start a new run with --init-from."
        )
