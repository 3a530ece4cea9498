"""The fairseq-train flags of `synclm pretrain`, with defaults from the corpus and the machine.

Each `add_*_flags` function puts defaults before the user's flags, and omits those that the user
has given.
"""

import contextlib
import io
import math
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from synclm_fairseq.errors import InputError
from synclm_fairseq.options import extract_options, format_flag, get_aliases
from synclm_fairseq.pretraining.budget import RunBudget
from synclm_fairseq.syntax.sampling.batch_builder import SAMPLERS
from synclm_fairseq.syntax.sampling.options import (
    DEFAULT_OBJECTIVE,
    NAMED_OBJECTIVES,
    MaskingOptions,
    ObjectiveOptions,
)
from synclm_fairseq.trainer.config_defaults import reject_tpu_flags
from synclm_fairseq.trainer.options import DEFAULT_SEQUENCE_LENGTH, TaskOptions
from synclm_fairseq.training_server import USER_DIR

TARGET_UPDATES = 500  # The batch size is about the token budget divided by this.
MAX_UPDATES = 300_000
MIN_BATCH_TOKENS = 1024
MAX_BATCH_TOKENS = 512 * 512
SMALL_BATCH_TOKENS = 8192  # A batch below this size has blocks of SHORT_SEQUENCE_LENGTH.
SHORT_SEQUENCE_LENGTH = 128
DEFAULT_LR = 5e-5
DETECTION_LR = 6e-5
DISTILLATION_LR = 2e-4
FULL_LR_MAX_LAYERS = 6  # A deeper model gets a lower learning rate.
WARMUP_FRACTION = 0.08
UPDATES_PER_VALIDATION_BATCH = 10  # so that validation takes a few percent of a run
MIN_VALIDATION_BATCHES = 16
# In epochs. It disables saving and validation after each epoch, which a small corpus makes short.
UNREACHABLE_EPOCH_INTERVAL = 1_000_000
_RESERVED_FLAGS = (
    "--save-dir",
    "--log-format",
    "--no-save",
    "--no-last-checkpoints",
    "--user-dir",
    "--checkpoint-suffix",
)


def build_base_flags(data: str, model_name: str) -> list[str]:
    """Return the arguments that select our task, for the DATA `data` and the MODEL `model_name`."""
    values = {
        "--user-dir": USER_DIR,
        "--task": "syntax_masked_lm",
        "--criterion": "synclm",
        "--arch": "roberta_base",
        "--init-from": model_name,
    }
    return [data, *_format_flags(values)]


def _format_flags(values: Mapping[str, object]) -> list[str]:
    flags = []
    for flag, value in values.items():
        flags += [flag, str(value)]
    return flags


def _has_flag(flags: Sequence[str], *spellings: str) -> bool:
    return any(argument.partition("=")[0] in spellings for argument in flags)


def _add_default_flags(defaults: Mapping[str, object], flags: Sequence[str]) -> list[str]:
    missing = {flag: value for flag, value in defaults.items() if not _has_flag(flags, flag)}
    return [*_format_flags(missing), *flags]


def parse_training_flags(flags: Sequence[str]) -> Namespace:
    """Parse `flags` as fairseq-train will, so that an error is found before the corpus is parsed.

    Raises:
        InputError: If a flag is unknown, has an invalid value, or is set by `synclm pretrain`.
    """
    from fairseq.options import get_training_parser, parse_args_and_arch

    import synclm_fairseq.tasks  # noqa: F401

    for flag in _RESERVED_FLAGS:
        if _has_flag(flags, flag):
            raise InputError(f"`synclm pretrain` sets {flag} itself. Run fairseq-train for that.")
    if _has_flag(flags, "--distributed-world-size"):
        raise InputError("`synclm pretrain` takes --processes for --distributed-world-size.")
    # fairseq accepts the flags of an optimizer or scheduler only if it is the selected one.
    base_flags = build_base_flags("DATA", "MODEL")
    base_flags += ["--optimizer", "fused_adamw", "--lr-scheduler", "polynomial_decay"]
    stderr = io.StringIO()
    try:
        with contextlib.redirect_stderr(stderr):
            arguments = parse_args_and_arch(get_training_parser(), [*base_flags, *flags])
    except SystemExit:
        cause = stderr.getvalue().strip().rpartition("error: ")[2]
        raise InputError(f"Neither synclm nor fairseq-train takes these flags: {cause}") from None
    reject_tpu_flags(arguments)
    for options_class in (TaskOptions, MaskingOptions, ObjectiveOptions):
        extract_options(options_class, arguments)  # The constructor validates the values.
    return arguments


def infer_objective_name(flags: Sequence[str]) -> str:
    """Return the objective of a new run that has `flags` and no `--objective`.

    The weight of a syntactic loss selects `paper`, so that it has the same effect as in
    fairseq-train. The distillation weight selects `arc`, which has that loss, and the detection
    weight selects the default.
    """
    if _has_flag(flags, "--detection-weight"):
        return DEFAULT_OBJECTIVE
    if _has_flag(flags, *(format_flag(f"{name}_weight") for name in SAMPLERS)):
        return "paper"
    return "arc" if _has_flag(flags, "--distillation-weight", "--tether") else DEFAULT_OBJECTIVE


def add_objective_flags(flags: Sequence[str], objective_name: str) -> list[str]:
    """Add to `flags` each weight of `objective_name` that they do not set under any spelling."""
    overridden_names = {
        name
        for alias, name in get_aliases(ObjectiveOptions).items()
        if _has_flag(flags, format_flag(alias))
    }
    defaults = {
        format_flag(name): value
        for name, value in NAMED_OBJECTIVES[objective_name].items()
        if name not in overridden_names
    }
    return _add_default_flags(defaults, flags)


def add_lr_and_dropout_flags(
    flags: Sequence[str], objective_name: str, num_layers: int
) -> list[str]:
    """Add to `flags` the rate, dropout and freezing of `objective_name` at `num_layers`."""
    no_dropout = {"--dropout": 0, "--attention-dropout": 0}
    depth_factor = min(FULL_LR_MAX_LAYERS / num_layers, 1) ** 0.5
    if objective_name == "detection":
        learning_rate = DETECTION_LR * depth_factor
        defaults = {"--lr": f"{learning_rate:.2g}", "--embeddings": "frozen", **no_dropout}
        return _add_default_flags(defaults, flags)
    if objective_name != "arc":
        return _add_default_flags({"--lr": DEFAULT_LR}, flags)
    # The distillation term limits drift, so the run can use a high learning rate and no dropout.
    learning_rate = DISTILLATION_LR * depth_factor
    defaults = {"--lr": f"{learning_rate:.2g}", **no_dropout}
    return _add_default_flags(defaults, flags)


class _BatchPlan(NamedTuple):
    """The size of an update.

    Attributes:
        sequence_length: The maximum number of tokens in a block.
        tokens_per_update: The tokens of one update over all processes, if every block is full.
        default_flags: The batch flags to add.
    """

    sequence_length: int
    tokens_per_update: int
    default_flags: dict[str, object]


def _plan_batch(
    arguments: Namespace,
    training_tokens: int,
    max_positions: int,
    process_count: int,
    *,
    has_update_freq: bool,
) -> _BatchPlan:
    target_tokens = 2 ** math.floor(math.log2(training_tokens / TARGET_UPDATES))
    target_tokens = min(max(target_tokens, MIN_BATCH_TOKENS), MAX_BATCH_TOKENS)
    is_small_batch = target_tokens < SMALL_BATCH_TOKENS
    default_length = SHORT_SEQUENCE_LENGTH if is_small_batch else DEFAULT_SEQUENCE_LENGTH
    sequence_length = arguments.tokens_per_sample or min(default_length, max_positions)

    default_flags: dict[str, object] = {"--tokens-per-sample": sequence_length}
    batches_per_update = arguments.update_freq[-1] * process_count
    if arguments.global_batch:
        tokens_per_update = arguments.global_batch * sequence_length
    elif arguments.batch_size or arguments.max_tokens:
        batch_tokens = arguments.max_tokens or arguments.batch_size * sequence_length
        tokens_per_update = batch_tokens * batches_per_update
    else:
        batch_size = math.ceil(target_tokens / sequence_length / process_count)
        if has_update_freq:  # --global-batch cannot be combined with it.
            default_flags["--batch-size"] = batch_size
        else:
            default_flags["--global-batch"] = batch_size * process_count
        tokens_per_update = batch_size * sequence_length * batches_per_update
    return _BatchPlan(sequence_length, tokens_per_update, default_flags)


def _choose_intervals(arguments: Namespace, total_updates: int) -> dict[str, object]:
    save_interval = min(max(total_updates // 5, 100), 1000)
    return {
        "--save-interval-updates": save_interval,
        "--validate-interval-updates": arguments.save_interval_updates or save_interval,
        "--save-interval": UNREACHABLE_EPOCH_INTERVAL,
        "--validate-interval": UNREACHABLE_EPOCH_INTERVAL,
        "--max-valid-steps": max(
            save_interval // UPDATES_PER_VALIDATION_BATCH, MIN_VALIDATION_BATCHES
        ),
        "--log-interval": min(max(total_updates // 20, 1), 20),
    }


def add_schedule_flags(
    flags: Sequence[str],
    budget: RunBudget,
    count_blocks: Callable[[int], int],
    max_positions: int,
    process_count: int,
) -> list[str]:
    """Add the batch size, the number of updates, the optimizer, its schedule and the intervals.

    Args:
        flags: The user's flags for fairseq-train.
        budget: The length of the run, unless `flags` has `--max-update` or `--max-epoch`.
        count_blocks: Returns the number of training blocks at a sequence length. It reads the
            corpus, so it is called only for `--max-epoch`.
        max_positions: The model's maximum sequence length.
        process_count: The number of data-parallel processes.
    """
    arguments = parse_training_flags(flags)
    batch_plan = _plan_batch(
        arguments,
        budget.training_tokens,
        max_positions,
        process_count,
        has_update_freq=_has_flag(flags, "--update-freq"),
    )
    defaults = dict(batch_plan.default_flags)

    if arguments.max_epoch:
        blocks_per_update = max(batch_plan.tokens_per_update // batch_plan.sequence_length, 1)
        updates_per_epoch = math.ceil(count_blocks(batch_plan.sequence_length) / blocks_per_update)
        total_updates = arguments.max_epoch * updates_per_epoch
    else:
        total_updates = math.ceil(budget.training_tokens / batch_plan.tokens_per_update)
        total_updates = min(max(total_updates, budget.min_updates), MAX_UPDATES)
        defaults["--max-update"] = total_updates
    total_updates = arguments.max_update or total_updates

    defaults |= {"--optimizer": "fused_adamw", "--clip-norm": 1.0}
    if arguments.lr_scheduler == "polynomial_decay":
        defaults |= {
            "--lr-scheduler": arguments.lr_scheduler,
            "--total-num-update": total_updates,
            "--warmup-updates": max(
                int(WARMUP_FRACTION * total_updates), budget.min_warmup_updates
            ),
        }
    return _add_default_flags(defaults | _choose_intervals(arguments, total_updates), flags)
