"""A trial: one learning rate, batch size and seed, trained by fairseq-train."""

from itertools import product
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from synclm_fairseq import fairseq_launcher
from synclm_fairseq.errors import InputError
from synclm_fairseq.finetuning.datasets.task_specs import TaskSpec
from synclm_fairseq.finetuning.options import FinetuneOptions
from synclm_fairseq.finetuning.schedule import Schedule, TrialLength
from synclm_fairseq.finetuning.task_types.candidates import Candidates
from synclm_fairseq.finetuning.trial_inputs import TrialInputs
from synclm_fairseq.finetuning.trial_outputs import ValidationRecord, read_best_epoch, read_history
from synclm_fairseq.modeling.inference.base import BATCH_TOKENS
from synclm_fairseq.training_server import USER_DIR

_PAPER_LEARNING_RATES = (1e-5, 2e-5, 3e-5)
_PAPER_BATCH_SIZES = (16, 32)
_PAPER_SEEDS = (1, 2, 3, 4, 5)
_MAX_LOG_INTERVAL = 10  # in updates
_MIN_LOG_RECORDS = 20  # so that a short trial has a training curve too


class TrialConfig(NamedTuple):
    """The hyperparameters that vary within a sweep."""

    lr: float
    batch_size: int
    seed: int

    @property
    def setting(self) -> str:
        """The stored label of all trials that differ from this one only in their seed."""
        return f"--lr {self.lr:g} --batch-size {self.batch_size}"

    @property
    def name(self) -> str:
        """The stored name of the trial and of its files."""
        return f"lr{self.lr:g}-batch{self.batch_size}-seed{self.seed}"


class TrainingOutput(NamedTuple):
    """The outcome of a trial's training.

    Attributes:
        weights: The classifier's state dict at its best validation.
        valid_candidates: The output of those weights for the validation set, if it was stored.
        history: Every validation, in order.
    """

    weights: dict[str, Tensor]
    valid_candidates: Candidates | None
    history: list[ValidationRecord]


def plan_trials(schedule: Schedule, options: FinetuneOptions) -> list[TrialConfig]:
    """Return each distinct combination of the learning rates, batch sizes and seeds in `options`.

    Those that `options` lacks are the paper's with --sweep, and otherwise those of `schedule`.

    Raises:
        InputError: If --gradient-accumulation does not divide a batch size.
    """
    if options.sweep:
        learning_rates = options.lr or _PAPER_LEARNING_RATES
        batch_sizes = options.batch_size or _PAPER_BATCH_SIZES
        seeds = options.seed or _PAPER_SEEDS
    else:
        learning_rates = options.lr or (schedule.lr,)
        batch_sizes = options.batch_size or (schedule.batch_size,)
        seeds = options.seed or (1,)
    for batch_size in batch_sizes:
        if batch_size % options.gradient_accumulation:
            raise InputError(
                f"--gradient-accumulation {options.gradient_accumulation} must divide the batch "
                f"size, {batch_size}."
            )
    combinations = dict.fromkeys(product(learning_rates, batch_sizes, seeds))
    return [TrialConfig(lr, batch_size, seed) for lr, batch_size, seed in combinations]


def build_training_flags(
    task: TaskSpec,
    trial_config: TrialConfig,
    options: FinetuneOptions,
    device: torch.device,
    length: TrialLength,
    trial_directory: Path,
) -> list[str]:
    """Return the arguments of fairseq-train for a trial.

    Args:
        task: The task.
        trial_config: The trial's learning rate, batch size and seed.
        options: The hyperparameters that all trials share.
        device: The device to train on.
        length: The number of updates, and the interval of the validations.
        trial_directory: The directory with the trial's inputs, which also gets its checkpoints.
    """
    flag_values = {
        "--user-dir": USER_DIR,
        "--task": "synclm_finetune",
        "--criterion": "synclm_finetune",
        "--arch": "roberta_base",
        "--dropout": options.dropout,
        "--attention-dropout": options.dropout,
        "--precision": options.precision,
        "--seed": trial_config.seed,
        "--batch-size": trial_config.batch_size // options.gradient_accumulation,
        "--update-freq": options.gradient_accumulation,
        "--batch-size-valid": BATCH_TOKENS[device.type],
        "--max-tokens-valid": BATCH_TOKENS[device.type],
        "--num-workers": 1 if device.type == "cuda" else 0,
        "--optimizer": "fused_adamw",
        "--weight-decay": options.weight_decay,
        "--clip-norm": task.clip_norm,
        "--lr": trial_config.lr,
        "--lr-scheduler": "polynomial_decay",
        "--warmup-updates": int(options.warmup * length.update_count),
        "--total-num-update": length.update_count,
        "--max-update": length.update_count,
        "--validate-interval": length.validation_interval,
        "--save-dir": trial_directory,
        "--log-format": "json",
        "--log-interval": min(max(length.update_count // _MIN_LOG_RECORDS, 1), _MAX_LOG_INTERVAL),
    }
    if options.tensorboard_logdir:
        log_directory = Path(options.tensorboard_logdir).expanduser().absolute()
        flag_values["--tensorboard-logdir"] = log_directory / trial_config.name
    arguments = [str(trial_directory)]
    for flag, value in flag_values.items():
        arguments += [flag, str(value)]
    arguments.append("--no-epoch-checkpoints")
    if device.type == "cpu":
        arguments.append("--cpu")
    return arguments


def train_trial(
    inputs: TrialInputs,
    trial_config: TrialConfig,
    schedule: Schedule,
    options: FinetuneOptions,
    device: torch.device,
    trial_directory: Path,
    log_path: Path,
) -> TrainingOutput:
    """Train a trial in a subprocess, or resume it. Finished training is not repeated.

    Args:
        inputs: The model and the data.
        trial_config: The trial's learning rate, batch size and seed.
        schedule: The length of the training.
        options: The other hyperparameters that all trials share.
        device: The device to train on.
        trial_directory: The directory for the trial's temporary files.
        log_path: The file to which fairseq's output is appended.

    Raises:
        InputError: If fairseq-train fails.
    """
    sequence_count = len(inputs.encoded_splits["train"].lengths)
    length = schedule.compute_trial_length(sequence_count, trial_config.batch_size)
    update_count = length.update_count
    history = read_history(trial_directory)
    if not history or history[-1].update != update_count:
        inputs.prune_embeddings().save(trial_directory)
        arguments = build_training_flags(
            inputs.task, trial_config, options, device, length, trial_directory
        )
        fairseq_launcher.run_fairseq_train(arguments, 1, update_count, log_path, trial_config.name)
        history = read_history(trial_directory)
    best_epoch = read_best_epoch(trial_directory)
    weights = inputs.restore_target_scale(inputs.restore_embeddings(best_epoch.weights))
    return TrainingOutput(weights, best_epoch.valid_candidates, history)
