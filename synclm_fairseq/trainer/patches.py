"""Workarounds for fairseq's trainer. Each has its reason here, and a test.

The patches without which fairseq cannot be imported are in `synclm_compat`.
"""

import logging
import math
import os
import sys
import warnings
from collections.abc import Callable, Mapping
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager
from fairseq.optim.amp_optimizer import AMPOptimizer
from torch import Tensor

from synclm_fairseq.errors import InputError, report_full_disk
from synclm_fairseq.files import link_or_copy, write_atomically
from synclm_fairseq.modeling.checkpoints.safe_load import register_safe_globals
from synclm_fairseq.trainer import signals
from synclm_fairseq.trainer.hydra_keys import add_validated_defaults

PRETRAINING_TASK_NAME = "syntax_masked_lm"
FINETUNING_TASK_NAME = "synclm_finetune"
# Hydra's warnings about the calls with which fairseq converts its flags. No user can act on them.
_HYDRA_DEPRECATION_PATTERN = (
    r"\s*(hydra\.experimental\.|The version_base parameter|The strict flag"
    r"|In 'config': Usage of deprecated keyword|'config' is validated against ConfigStore)"
)

logger = logging.getLogger(__name__)
_fairseq_call_main = distributed_utils.call_main
_fairseq_save_checkpoint = checkpoint_utils.save_checkpoint


def apply_launch_patches() -> None:
    """Patch what every fairseq command that imports the user-dir needs."""
    register_safe_globals()  # torch's restricted unpickler refuses the Namespace in a checkpoint.
    distributed_utils.call_main = _call_main
    warnings.filterwarnings("ignore", _HYDRA_DEPRECATION_PATTERN, UserWarning)
    if hydra_train := sys.modules.get("fairseq_cli.hydra_train"):
        vars(hydra_train)["add_defaults"] = exit_on_input_error(add_validated_defaults)


@cache
def apply_training_patches() -> None:
    """Patch checkpointing and fp16 loss scaling, for training with one of our tasks."""
    checkpoint_utils.save_checkpoint = _save_checkpoint
    checkpoint_utils.torch_persistent_save = _write_checkpoint
    PathManager.copy = staticmethod(_copy_checkpoint)
    AMPOptimizer.clip_grad_norm = unscale_and_clip


# Errors


def make_exit_error(message: str) -> SystemExit:
    """Return an exit with `message`. fairseq and Hydra add no traceback or crash checkpoint."""
    return SystemExit(f"error: {message}")


def make_divergence_error(cause: str) -> SystemExit:
    """Return the exit of a run that has diverged. The clause `cause` says what is not finite."""
    return make_exit_error(
        f"{cause}, so training stopped without saving. Earlier checkpoints are intact. Run again "
        "with a lower --lr, more warm-up, or --precision fp32."
    )


def exit_on_input_error[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate `function`, which fairseq calls, so that an `InputError` exits with its message."""

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except InputError as error:
            raise make_exit_error(str(error)) from None

    return wrapper


# Distributed launch


def _call_main(fairseq_config: Any, main: Callable[..., None], **kwargs: Any) -> None:
    """Replace fairseq's `call_main`, which supports neither torchrun nor Gloo without a GPU."""
    task_name = getattr(fairseq_config.task, "_name", None)
    if task_name in (PRETRAINING_TASK_NAME, FINETUNING_TASK_NAME):
        # These tasks read every part of a split. fairseq's check would split a path at its colons.
        fairseq_config.dataset.ignore_unused_valid_subsets = True
    if task_name == PRETRAINING_TASK_NAME:
        if fairseq_config.dataset.batch_size is None:  # under Hydra
            fairseq_config.dataset.batch_size = 0  # fairseq requires a value; 0 fits the device
        _read_torchrun_environment(fairseq_config.distributed_training)
        _configure_distributed_launch(fairseq_config)
    _fairseq_call_main(fairseq_config, partial(_run_main, main), **kwargs)


@exit_on_input_error
def _run_main(main: Callable[..., None], fairseq_config: Any, **kwargs: Any) -> None:
    """Call the command's `main` in each process, so that no `InputError` gives a traceback."""
    with report_full_disk(f"A file in {fairseq_config.checkpoint.save_dir}"):
        main(fairseq_config, **kwargs)


def _read_torchrun_environment(distributed_config: Any) -> None:
    """Set the rank and the world size. Under torchrun, fairseq would divide by its GPU count."""
    world_size = int(os.environ.get("WORLD_SIZE", 1))
    if "RANK" in os.environ and world_size > 1:
        local_rank = os.environ.get("LOCAL_RANK", distributed_config.device_id)
        distributed_config.distributed_world_size = world_size
        distributed_config.distributed_rank = int(os.environ["RANK"])
        distributed_config.device_id = int(local_rank)
        distributed_config.distributed_init_method = "env://"
        distributed_config.distributed_no_spawn = True
    elif "TORCHELASTIC_RUN_ID" in os.environ:
        distributed_config.distributed_world_size = 1


def _configure_distributed_launch(fairseq_config: Any) -> None:
    distributed_config = fairseq_config.distributed_training
    has_several_processes = distributed_config.distributed_world_size > 1
    if not (has_several_processes or distributed_config.distributed_init_method):
        return
    fairseq_spawns = not distributed_config.distributed_no_spawn
    if fairseq_config.common.cpu or not torch.cuda.is_available():
        if fairseq_spawns:  # It spawns one process for each GPU, which is none.
            raise make_exit_error(
                "fairseq cannot start several CPU processes itself. Use: torchrun --standalone "
                "--nproc-per-node N --no-python fairseq-train ..."
            )
        # NCCL and fairseq's default DDP wrapper both need a GPU.
        distributed_config.distributed_backend = "gloo"
        distributed_config.ddp_backend = "legacy_ddp"
    elif fairseq_spawns:
        signals.forward_signals_to_children()


# Loss scaling


def unscale_and_clip(
    amp_optimizer: AMPOptimizer,
    max_norm: float,
    aggregate_norm_fn: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """Replace `AMPOptimizer.clip_grad_norm`, with which the gradients are unscaled twice.

    fairseq unscales torch's optimizer and steps its wrapper, which the scaler takes for a second
    optimizer. As the loss scale grows, the gradients fall below Adam's epsilon and learning stalls.

    Args:
        amp_optimizer: The method's `self`.
        max_norm: The maximum total norm. 0 disables clipping.
        aggregate_norm_fn: Combines the norms of a sharded model's processes.

    Returns:
        The norm of the unscaled gradients, before clipping.
    """
    amp_optimizer.scaler.unscale_(amp_optimizer.fp32_optimizer)
    norm = amp_optimizer.fp32_optimizer.clip_grad_norm(max_norm, aggregate_norm_fn)
    if not norm.isfinite() and amp_optimizer.next_loss_scale <= amp_optimizer.min_loss_scale:
        raise FloatingPointError("the gradient overflows at the minimum loss scale")
    return norm


# Early stopping


def _get_early_stopping_attributes() -> dict[str, Any]:
    """Return the attributes of `should_stop_early`, where fairseq keeps state that it never saves.

    A process that does not run fairseq's training loop has none.
    """
    train_module = sys.modules.get("fairseq_cli.train") or sys.modules["__main__"]
    if should_stop_early := getattr(train_module, "should_stop_early", None):
        return vars(should_stop_early)
    return {}


def get_early_stopping_state() -> dict[str, float]:
    """Return fairseq's best validation score, `best`, and the validations since, `num_runs`."""
    attributes = _get_early_stopping_attributes()
    return {name: value for name, value in attributes.items() if not name.startswith("_")}


def restore_early_stopping_state(state: Mapping[str, float]) -> None:
    """Restore `state`, the result of `get_early_stopping_state`."""
    _get_early_stopping_attributes().update(state)


# Checkpoints


def force_epoch_checkpoint(fairseq_config: Any) -> None:
    """Set `fairseq_config` to validate and save at the end of the current epoch.

    fairseq ends at `--max-epoch` without saving, unless `--save-interval` divides it.
    """
    fairseq_config.checkpoint.save_interval = 1
    fairseq_config.dataset.validate_interval = 1


@torch.no_grad()
def _has_finite_parameters(model: torch.nn.Module) -> bool:
    return all(parameter.sum(dtype=torch.float32).isfinite() for parameter in model.parameters())


def _save_checkpoint(
    checkpoint_config: Any, trainer: Any, epoch_iterator: Any, validation_loss: float | None
) -> Any:
    """Wrap fairseq's `save_checkpoint`: refuse a diverged model, and exit after a stop signal."""
    if not (math.isfinite(validation_loss or 0) and _has_finite_parameters(trainer.get_model())):
        raise make_divergence_error("The weights or the validation loss are not finite")
    saved_path = _fairseq_save_checkpoint(
        checkpoint_config, trainer, epoch_iterator, validation_loss
    )
    if signals.is_stop_scheduled:
        if torch.distributed.is_initialized():
            torch.distributed.barrier()  # No process may exit before rank 0 has saved.
        logger.warning("stopped by a signal at update %d", trainer.get_num_updates())
        raise SystemExit(signals.EXIT_STATUS)
    return saved_path


@exit_on_input_error
def _write_checkpoint(state: Any, filename: str, *, async_write: bool = False) -> None:
    """Replace fairseq's writer, which does not fsync, and retries by appending to the same file."""
    path = Path(filename)
    if path.name == "crash.pt":  # fairseq writes it while it handles an error. It is not resumable.
        if isinstance(sys.exception(), FloatingPointError):
            raise make_divergence_error("The loss or its gradient is not finite")
        return
    for stale_path in path.parent.glob(".partial.checkpoint*"):  # left by a killed process
        stale_path.unlink()
    try:
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            torch.save(state, file)
    except OSError as error:
        raise _make_save_error(path, error) from None
    except RuntimeError as error:
        # torch raises this while it handles the OSError of a failed write.
        if not isinstance(error.__context__, OSError):
            raise
        raise _make_save_error(path, error.__context__) from None


@exit_on_input_error
def _copy_checkpoint(source: str, target: str, *, overwrite: bool = False) -> bool:
    """Replace fairseq's copy over `checkpoint_last.pt`, which a kill would leave truncated."""
    try:
        link_or_copy(Path(source), Path(target))
    except OSError as error:
        raise _make_save_error(Path(target), error) from None
    return True


def _make_save_error(path: Path, error: OSError) -> SystemExit:
    return make_exit_error(
        f"{path} could not be saved: {error.strerror}. The last checkpoint is intact. Run the same "
        "command to resume from it."
    )
