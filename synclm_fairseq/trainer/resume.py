"""Resolve the initial weights from `--init-from` or a checkpoint.

Random initialization is an error.
"""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.checkpoints.loading import canonicalize_name, load_model
from synclm_fairseq.modeling.checkpoints.pretrained_model import PretrainedModel, hash_weights
from synclm_fairseq.modeling.checkpoints.run_record import SavedRun, extract_saved_run
from synclm_fairseq.modeling.checkpoints.safe_load import read_checkpoint
from synclm_fairseq.options import format_flag

LAST_CHECKPOINT_FILE = "checkpoint_last.pt"
_RESET_OPTIONS = ("reset_optimizer", "reset_lr_scheduler", "reset_meters", "reset_dataloader")
_OBJECTIVES_PREFIX = "objectives."  # of the objectives' keys in a checkpoint's state dict
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ResumeState:
    """The state from which this launch trains.

    Attributes:
        model: The checkpoint's model, or the initial model in a new run.
        initial_model_name: The canonical name of the MODEL that initialized the run.
        restore_file: The canonical `--restore-file` of the run's first launch, or "".
        checkpoint_path: The checkpoint that fairseq will load, or None in a new run.
        saved_run: The run in that checkpoint, or None in a new run.
        update_count: The number of completed updates. `--reset-optimizer` makes it 0.
        epoch: The current epoch, from 1. `--reset-dataloader` makes it 1.
    """

    model: PretrainedModel
    initial_model_name: str
    restore_file: str = ""
    checkpoint_path: Path | None = None
    saved_run: SavedRun | None = None
    update_count: int = 0
    epoch: int = 1

    def load_initial_model(self) -> PretrainedModel:
        """Return the MODEL that initialized the run. A resumed run has to import it again.

        Raises:
            InputError: If its weights have changed since the run began.
        """
        if self.saved_run is None:
            return self.model
        initial_model = load_model(self.initial_model_name)
        expected_checksum = self.saved_run.record.initial_model_checksum
        if expected_checksum not in (None, hash_weights(initial_model.weights)):
            raise InputError(
                f"{self.initial_model_name} has changed since {self.checkpoint_path} was "
                "initialized from it, and --distillation-weight needs the original weights. "
                "Restore them, or start a new run."
            )
        return initial_model


def resolve_resume_state(init_from: str, checkpoint_config: Any) -> ResumeState:
    """Choose the weights to train from, and make fairseq load the same checkpoint.

    By default, fairseq trains from random weights if `--restore-file` is missing, and returns to
    that file on every restart if it exists.

    Args:
        init_from: The value of `--init-from`, or "".
        checkpoint_config: fairseq's `checkpoint` section. Its restore and reset options are
            rewritten in place.

    Raises:
        InputError: If there is no source of weights, there are several, or the checkpoint cannot
            be resumed.
    """
    model_name, restore_file = _resolve_weight_sources(init_from, checkpoint_config)
    initial_model_name = canonicalize_name(model_name)
    canonical_restore_file = canonicalize_name(restore_file)

    last_file_name = f"checkpoint_last{checkpoint_config.checkpoint_suffix}.pt"
    checkpoint_path = Path(checkpoint_config.save_dir) / last_file_name
    saved_run = None
    if checkpoint_path.exists():
        saved_run = _read_saved_run(checkpoint_path)
        if saved_run is None:
            raise InputError(
                f"{checkpoint_path} was not trained by this task. Choose another --save-dir."
            )

    checkpoint_config.restore_file = LAST_CHECKPOINT_FILE
    checkpoint_config.finetune_from_model = None
    checkpoint_config.continue_once = None
    is_already_restored = saved_run and saved_run.record.restore_file == canonical_restore_file
    if restore_file and not is_already_restored:
        checkpoint_config.restore_file = restore_file
        checkpoint_path = Path(restore_file)
        saved_run = _read_saved_run(checkpoint_path)
    elif model_name or restore_file:
        _clear_reset_options(checkpoint_config, is_resuming=saved_run is not None)

    if saved_run is None:
        if not model_name:
            raise InputError(
                "Give --init-from MODEL, such as FacebookAI/roberta-base: this task continues a "
                f"trained model, and {checkpoint_path} does not exist."
            )
        return ResumeState(load_model(model_name), initial_model_name)

    if not saved_run.has_optimizer_state and not checkpoint_config.reset_optimizer:
        raise InputError(
            f"{checkpoint_path} was saved with no optimizer state, so it cannot be resumed. "
            "Start a new run from it: give it to --init-from, with another --save-dir."
        )
    return ResumeState(
        model=load_model(str(checkpoint_path)),
        initial_model_name=initial_model_name or saved_run.record.initial_model_name,
        restore_file=canonical_restore_file or saved_run.record.restore_file,
        checkpoint_path=checkpoint_path,
        saved_run=saved_run,
        update_count=0 if checkpoint_config.reset_optimizer else saved_run.update_count,
        epoch=1 if checkpoint_config.reset_dataloader else saved_run.epoch,
    )


def _read_saved_run(checkpoint_path: Path) -> SavedRun | None:
    return extract_saved_run(read_checkpoint(checkpoint_path))


def _resolve_weight_sources(init_from: str, checkpoint_config: Any) -> tuple[str, str]:
    """Return the MODEL to initialize from and the checkpoint to restore. Either may be ""."""
    restore_file = checkpoint_config.restore_file
    if restore_file == LAST_CHECKPOINT_FILE:  # fairseq's default
        restore_file = checkpoint_config.continue_once
    model_names = [name for name in (init_from, checkpoint_config.finetune_from_model) if name]
    if restore_file:
        if not Path(restore_file).is_file():
            raise InputError(f"--restore-file {restore_file} does not exist.")
        if checkpoint_config.reset_optimizer or _read_saved_run(Path(restore_file)) is None:
            # Only its weights can be used, so it is equivalent to --init-from.
            model_names.append(restore_file)
            restore_file = None
    if len({canonicalize_name(name) for name in model_names}) > 1:
        raise InputError(
            f"Both {model_names[0]} and {model_names[-1]} are given as the initial model. Give one."
        )
    model_name = model_names[0] if model_names else ""
    return model_name, restore_file or ""


def _clear_reset_options(checkpoint_config: Any, *, is_resuming: bool) -> None:
    """Disable `--reset-*`, which would discard progress each time that the command is repeated."""
    for name in _RESET_OPTIONS:
        if not getattr(checkpoint_config, name):
            continue
        setattr(checkpoint_config, name, False)
        if is_resuming:
            logger.warning(
                "resuming without %s, which applies to the first launch only", format_flag(name)
            )


def read_objective_weights(checkpoint_path: Path) -> dict[str, Tensor]:
    """Return the state dict of the `TotalLoss` in the checkpoint at `checkpoint_path`."""
    return {
        key.removeprefix(_OBJECTIVES_PREFIX): tensor
        for key, tensor in read_checkpoint(checkpoint_path)["model"].items()
        if key.startswith(_OBJECTIVES_PREFIX)
    }
