"""The training schedule: the plain one, or the one for a small training set.

With few updates, a new head spends the whole run learning the label frequencies, and a tagger
then predicts no entity. The small-data schedule initializes the output bias from those
frequencies, gives the output layer a higher learning rate, and takes more and smaller steps.
"""

import math
from dataclasses import dataclass

from synclm_fairseq.finetuning.datasets.task_specs import TaskSpec
from synclm_fairseq.finetuning.options import FinetuneOptions

DEFAULT_EPOCH_COUNT = 10
MIN_PLAIN_UPDATES = 500  # a plain schedule with fewer is replaced by the small-data schedule
MIN_UPDATES = 100
SMALL_DATA_BATCH_SIZE = 8
SMALL_DATA_LR = 5e-5
HEAD_LR_MULTIPLIER = 20.0


@dataclass(frozen=True)
class TrialLength:
    """The total number of updates of a trial, and the number of epochs between its validations."""

    update_count: int
    validation_interval: int


@dataclass(frozen=True)
class Schedule:
    """The settings that depend on the size of the training set.

    Attributes:
        is_small_data: Whether this is the small-data schedule.
        lr: The learning rate, unless --lr is given.
        batch_size: The batch size, unless --batch-size is given.
        epoch_count: The number of epochs, unless they give fewer than `min_updates`.
        min_updates: The minimum number of updates.
        max_updates: The maximum number of updates, or 0 for no limit.
    """

    is_small_data: bool
    lr: float
    batch_size: int
    epoch_count: int
    min_updates: int
    max_updates: int

    def compute_trial_length(self, sequence_count: int, batch_size: int) -> TrialLength:
        """Return the length of a trial on `sequence_count` sequences in batches of `batch_size`.

        Epochs that are added to reach `min_updates` give at most `DEFAULT_EPOCH_COUNT` validations.
        """
        updates_per_epoch = math.ceil(sequence_count / batch_size)
        min_epoch_count = math.ceil(self.min_updates / updates_per_epoch)
        update_count = max(self.epoch_count, min_epoch_count) * updates_per_epoch
        if self.max_updates:
            update_count = min(update_count, self.max_updates)
        return TrialLength(update_count, max(math.ceil(min_epoch_count / DEFAULT_EPOCH_COUNT), 1))


def is_training_set_small(task: TaskSpec, options: FinetuneOptions, example_count: int) -> bool:
    """Return whether `options` select the small-data schedule for `example_count` examples.

    The result depends on the default batch size of `task`, so it is the same for all trials.
    """
    if options.schedule != "auto":
        return options.schedule == "small-data"
    epoch_count = options.max_epoch or DEFAULT_EPOCH_COUNT
    plain_update_count = epoch_count * math.ceil(example_count / task.batch_size)
    return plain_update_count < MIN_PLAIN_UPDATES and not options.sweep


def resolve_schedule(task: TaskSpec, options: FinetuneOptions, *, is_small_data: bool) -> Schedule:
    """Return the small-data schedule of `task` if `is_small_data`, and else the plain one.

    An explicit --max-epoch or --max-update in `options` is never exceeded.
    """
    batch_size = task.batch_size
    if is_small_data and SMALL_DATA_BATCH_SIZE % options.gradient_accumulation == 0:
        batch_size = SMALL_DATA_BATCH_SIZE
    default_epoch_count = task.small_data_epoch_count if is_small_data else DEFAULT_EPOCH_COUNT
    has_explicit_length = bool(options.max_epoch or options.max_update)
    return Schedule(
        is_small_data=is_small_data,
        lr=SMALL_DATA_LR if is_small_data else task.lr,
        batch_size=batch_size,
        epoch_count=options.max_epoch or default_epoch_count,
        min_updates=MIN_UPDATES if is_small_data and not has_explicit_length else 0,
        max_updates=options.max_update,
    )
