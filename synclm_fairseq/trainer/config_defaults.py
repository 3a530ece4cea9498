"""Completing fairseq's configuration for the model and the machine."""

import logging
import math
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from hydra.core.hydra_config import HydraConfig

from synclm_fairseq import hardware
from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.encoder.config import EncoderConfig
from synclm_fairseq.resource_limits import get_memory_limit
from synclm_fairseq.trainer.optimizer import OPTIMIZER_NAME, FusedAdamWConfig, parse_betas
from synclm_fairseq.trainer.resume import LAST_CHECKPOINT_FILE

FAIRSEQ_DEFAULT_LR = 0.25
PAPER_LR = 3e-5
DEFAULT_SAVE_INTERVAL_UPDATES = 1000
# By device type, the number of tokens in a batch above which throughput no longer rises.
_SATURATING_BATCH_TOKENS = {"cpu": 4096, "cuda": 32768}
_USABLE_MEMORY_FRACTION = 0.7
_BYTES_PER_PARAMETER = 24  # the weight, its gradient and Adam's moments in fp32, plus copies

logger = logging.getLogger(__name__)


def get_training_device(common_config: Any) -> torch.device:
    """Return the device that `common_config`, fairseq's `common` section or its flags, selects."""
    return torch.device("cpu") if common_config.cpu else hardware.get_default_device()


def reject_tpu_flags(common_config: Any) -> None:
    """Raise `InputError` if `common_config`, fairseq's `common` section or flags, selects a TPU."""
    if common_config.tpu or common_config.bf16:
        raise InputError("fairseq's --bf16 and --tpu mean a TPU. Use --precision bf16.")


def resolve_user_path(name: str, *, must_exist: bool = False) -> str:
    """Resolve a relative path against the user's working directory, which Hydra has left.

    Args:
        name: A path from the configuration.
        must_exist: Return `name` unchanged if there is no such path, as for a Hugging Face name.
    """
    if not name or not HydraConfig.initialized():
        return name
    path = Path(HydraConfig.get().runtime.cwd, name)
    if must_exist and not path.exists():
        return name
    return str(path)


def _get_optimizer_arguments(optimizer_config: Any) -> dict[str, Any]:
    """Return the settings that `optimizer_config` has, under torch's argument names."""
    arguments = {}
    if hasattr(optimizer_config, "weight_decay"):
        arguments["weight_decay"] = optimizer_config.weight_decay
    if hasattr(optimizer_config, "adam_betas"):
        arguments["betas"] = parse_betas(optimizer_config.adam_betas)
    if hasattr(optimizer_config, "adam_eps"):
        arguments["eps"] = optimizer_config.adam_eps
    return arguments


def get_hyperparameters(fairseq_config: Any) -> dict[str, Any]:
    """Return the settings in `fairseq_config` that a resumed run may change with a warning.

    Checkpoints store the result, so the keys must not change.
    """
    optimizer_arguments = _get_optimizer_arguments(fairseq_config.optimizer)
    batch_size = fairseq_config.dataset.max_tokens or fairseq_config.dataset.batch_size
    accumulation_steps = fairseq_config.optimization.update_freq[-1]
    world_size = fairseq_config.distributed_training.distributed_world_size
    return {
        "--lr": fairseq_config.optimization.lr[0],
        "--clip-norm": fairseq_config.optimization.clip_norm,
        "--weight-decay": optimizer_arguments.get("weight_decay"),
        "--adam-betas": optimizer_arguments.get("betas"),
        "--adam-eps": optimizer_arguments.get("eps"),
        "--optimizer": fairseq_config.optimizer._name,
        "--dropout": fairseq_config.model.dropout,
        "--attention-dropout": fairseq_config.model.attention_dropout,
        "the global batch": batch_size * accumulation_steps * world_size,
    }


def apply_training_defaults(fairseq_config: Any) -> None:
    """Replace the defaults in `fairseq_config` that would diverge, lose work or fill the disk."""
    reject_tpu_flags(fairseq_config.common)
    _apply_optimizer_defaults(fairseq_config)
    data = fairseq_config.task.data
    data_paths = [data] if os.path.isdir(resolve_user_path(data)) else data.split(os.pathsep)
    fairseq_config.task.data = os.pathsep.join(map(resolve_user_path, data_paths))
    _apply_checkpoint_defaults(fairseq_config.checkpoint, fairseq_config.optimizer)


def _apply_optimizer_defaults(fairseq_config: Any) -> None:
    if fairseq_config.lr_scheduler is None:
        # Hydra has no default. This is the one of fairseq-train.
        fairseq_config.lr_scheduler = {"_name": "fixed"}
    if fairseq_config.optimizer is None:
        fairseq_config.optimizer = asdict(FusedAdamWConfig()) | {"_name": OPTIMIZER_NAME}
    if list(fairseq_config.optimization.lr) == [FAIRSEQ_DEFAULT_LR]:
        for section_name in ("optimization", "optimizer", "lr_scheduler"):  # Each has a copy.
            fairseq_config[section_name].lr = [PAPER_LR]
        logger.info("no --lr was given, so it is the paper's, %g", PAPER_LR)


def _apply_checkpoint_defaults(checkpoint_config: Any, optimizer_config: Any) -> None:
    checkpoint_config.save_dir = resolve_user_path(checkpoint_config.save_dir)
    if checkpoint_config.restore_file != LAST_CHECKPOINT_FILE:
        checkpoint_config.restore_file = resolve_user_path(checkpoint_config.restore_file)
    if not checkpoint_config.save_interval_updates:
        checkpoint_config.save_interval_updates = DEFAULT_SAVE_INTERVAL_UPDATES
    for retention_option in ("keep_interval_updates", "keep_last_epochs"):
        if checkpoint_config[retention_option] < 0:
            checkpoint_config[retention_option] = 1
    if checkpoint_config.optimizer_overrides == "{}":
        # Otherwise the values in a resumed checkpoint take precedence over the flags.
        checkpoint_config.optimizer_overrides = repr(_get_optimizer_arguments(optimizer_config))
    # fairseq's asynchronous writer is not atomic.
    checkpoint_config.write_checkpoints_asynchronously = False
    # The alternative, a broadcast from rank 0, is slow and unpickles more than the checkpoint.
    checkpoint_config.load_checkpoint_on_all_dp_ranks = True


def resolve_dtype(fairseq_config: Any, precision: str) -> torch.dtype:
    """Return the compute dtype of the matmuls, and enable fairseq's loss scaling for fp16.

    Args:
        fairseq_config: Its `common` section is read and updated.
        precision: The value of `--precision`.

    Raises:
        InputError: If `precision` contradicts `--fp16` or `--amp`, or does not suit the device.
    """
    common_config = fairseq_config.common
    device = get_training_device(common_config)
    if common_config.fp16 or (common_config.amp and device.type == "cuda"):
        if precision not in ("auto", "fp16"):
            raise InputError(f"--precision {precision} contradicts --fp16 and --amp.")
        precision = "fp16"
    if common_config.fp16:  # Unlike --precision fp16, this also runs on a CPU.
        dtype = torch.float16
        common_config.amp = False
        if device.type == "cpu":
            common_config.fp16_no_flatten_grads = True  # Flattening queries the current GPU.
    else:
        _, dtype = hardware.resolve_device_and_dtype(precision, cpu=common_config.cpu)
        common_config.amp = dtype == torch.float16
    precision_name = hardware.get_precision_name(dtype)
    logger.info("matrix products are in %s on the %s", precision_name, device.type)
    return dtype


def _estimate_parameter_count(config: EncoderConfig) -> int:
    per_layer = (4 * config.hidden_size + 2 * config.intermediate_size) * config.hidden_size
    return config.vocabulary_size * config.hidden_size + config.num_layers * per_layer


def _estimate_bytes_per_token(
    config: EncoderConfig, sequence_length: int, device: torch.device, dtype: torch.dtype
) -> int:
    """Estimate the memory of one token's activations in a forward and backward pass."""
    attention_scores = config.num_heads * sequence_length
    activation_count = 8 * config.hidden_size + 2 * config.intermediate_size
    if config.uses_transformers:  # It saves more, as for gated activations and under autocast.
        activation_count = 2 * (activation_count + 4 * attention_scores)
    elif device.type != "cuda":  # A GPU's attention kernel does not store the scores.
        activation_count += 2 * attention_scores
    bytes_per_layer = dtype.itemsize * activation_count + 14 * config.hidden_size
    loss_bytes = 3 * config.vocabulary_size + 12 * attention_scores
    return config.num_layers * bytes_per_layer + loss_bytes


def estimate_max_batch_size(
    config: EncoderConfig, sequence_length: int, device: torch.device, dtype: torch.dtype
) -> int:
    """Return the number of blocks in a batch that fits in memory, by a conservative estimate.

    Args:
        config: The encoder's sizes.
        sequence_length: The maximum number of tokens in a block.
        device: The device to train on.
        dtype: The compute dtype of the matmuls.
    """
    if device.type == "cuda":
        total_bytes = torch.cuda.get_device_properties(device).total_memory
    else:
        total_bytes = get_memory_limit()
    parameter_bytes = _BYTES_PER_PARAMETER * _estimate_parameter_count(config)
    available_bytes = _USABLE_MEMORY_FRACTION * total_bytes - parameter_bytes
    max_tokens = available_bytes / _estimate_bytes_per_token(config, sequence_length, device, dtype)
    batch_tokens = int(min(max_tokens, _SATURATING_BATCH_TOKENS[device.type]))
    return max(batch_tokens // sequence_length, 1)


def resolve_batch_size(fairseq_config: Any, global_batch: int, max_batch_size: int) -> None:
    """Set the batch size of one device and the gradient accumulation steps.

    Args:
        fairseq_config: Its `dataset` and `optimization` sections are read and updated.
        global_batch: The number of blocks in an update over all devices, or 0 if not given.
        max_batch_size: The limit of one batch, unless the user has given `--batch-size`.

    Raises:
        InputError: If `global_batch` conflicts with other flags or with the number of devices.
    """
    dataset_config = fairseq_config.dataset
    if global_batch:
        _split_global_batch(fairseq_config, global_batch, max_batch_size)
    elif not dataset_config.batch_size and not dataset_config.max_tokens:
        dataset_config.batch_size = max_batch_size
    if not dataset_config.batch_size_valid and not dataset_config.max_tokens_valid:
        dataset_config.batch_size_valid = dataset_config.batch_size


def estimate_device_tokens(fairseq_config: Any, sequence_length: int, epoch_tokens: int) -> float:
    """Return the most tokens that one device trains on, which is infinite if the run has no end.

    Args:
        fairseq_config: A configuration that `resolve_batch_size` has completed.
        sequence_length: The maximum length of a block.
        epoch_tokens: The tokens in the training split.
    """
    dataset_config = fairseq_config.dataset
    optimization = fairseq_config.optimization
    batch_tokens = dataset_config.max_tokens or dataset_config.batch_size * sequence_length
    update_limit = optimization.max_update * batch_tokens * max(optimization.update_freq)
    world_size = fairseq_config.distributed_training.distributed_world_size
    epoch_limit = optimization.max_epoch * epoch_tokens / world_size
    return min(update_limit or math.inf, epoch_limit or math.inf)


def _split_global_batch(fairseq_config: Any, global_batch: int, max_batch_size: int) -> None:
    dataset_config = fairseq_config.dataset
    if dataset_config.max_tokens or list(fairseq_config.optimization.update_freq) != [1]:
        raise InputError("--global-batch cannot be combined with --max-tokens or --update-freq.")
    world_size = fairseq_config.distributed_training.distributed_world_size
    blocks_per_device, remainder = divmod(global_batch, world_size)
    if remainder or blocks_per_device < 1:
        raise InputError(f"--global-batch {global_batch} is not divisible by {world_size} devices.")

    size_limit = min(dataset_config.batch_size or max_batch_size, blocks_per_device)
    batch_size = max(size for size in range(1, size_limit + 1) if blocks_per_device % size == 0)
    accumulation_steps = blocks_per_device // batch_size
    dataset_config.batch_size = batch_size
    fairseq_config.optimization.update_freq = [accumulation_steps]
    logger.info(
        "global batch of %d blocks, %d on each device: --batch-size %d, --update-freq %d",
        global_batch,
        blocks_per_device,
        batch_size,
        accumulation_steps,
    )
