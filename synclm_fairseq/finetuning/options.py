"""The options of `synclm finetune`."""

import math
from dataclasses import dataclass

from synclm_fairseq.evaluation.options import ResultOptions, SizeOptions
from synclm_fairseq.finetuning.datasets.options import DataOptions
from synclm_fairseq.options import define_option, validate_option
from synclm_fairseq.preprocessing.options import StanzaOptions

_MAX_SEED = 2**31 - 1


@dataclass(frozen=True)
class ParserOptions(StanzaOptions):
    """The source of SLA's dependency trees."""

    parses: tuple[str, ...] = define_option(
        (), "CoNLL-U files or directories with SLA's dependency trees; else Stanza parses the text"
    )


@dataclass(frozen=True)
class FinetuneOptions(SizeOptions, ParserOptions, ResultOptions, DataOptions):
    """The options of `synclm finetune`. Each combination of lr, batch size and seed is a trial."""

    lr: tuple[float, ...] = define_option((), "learning rates to try; else the task's default")
    batch_size: tuple[int, ...] = define_option((), "batch sizes to try; else the task's default")
    seed: tuple[int, ...] = define_option((), "seeds to run each setting with; else 1")
    sweep: bool = define_option(False, "the paper's 3 learning rates, 2 batch sizes and 5 seeds")
    max_epoch: int = define_option(
        0, "number of epochs; else 10, or as the small-data schedule chooses"
    )
    schedule: str = define_option(
        "auto",
        "the task's plain settings, or those for a small training set; auto chooses by its size",
        "auto",
        "plain",
        "small-data",
    )
    max_update: int = define_option(0, "stop after this many updates, if that is sooner")
    warmup: float = define_option(0.06, "fraction of the updates with learning rate warm-up")
    weight_decay: float = define_option(0.1, "decoupled weight decay")
    dropout: float = define_option(0.1, "dropout probability of hidden states and attention")
    gradient_accumulation: int = define_option(
        1, "split each batch into this many accumulation steps, to save memory", alias="passes"
    )
    processes: int = define_option(0, "trials to run in parallel; 0 is one for each GPU")
    shard: str = define_option("1/1", "run only the I-th of every N trials, as I/N")
    tensorboard_logdir: str = define_option(
        "", "write TensorBoard logs into a subdirectory of this directory for each trial"
    )
    sla: bool = define_option(False, "add syntax-aware local attention to each layer")
    sla_threshold: int = define_option(3, "maximum tree distance of local attention, in arcs")
    parse_cache: str = define_option("~/.cache/synclm/parses", "directory for Stanza's parses")

    def __post_init__(self) -> None:
        SizeOptions.__post_init__(self)
        DataOptions.__post_init__(self)
        for name in ("lr", "batch_size"):
            are_positive = all(0 < value < math.inf for value in getattr(self, name))
            validate_option(self, are_positive, name, "above 0")
        are_seeds_valid = all(0 <= seed <= _MAX_SEED for seed in self.seed)
        validate_option(self, are_seeds_valid, "seed", f"from 0 to {_MAX_SEED}")
        validate_option(self, self.gradient_accumulation > 0, "gradient_accumulation", "above 0")
        for name in ("max_epoch", "max_update", "weight_decay", "processes", "sla_threshold"):
            validate_option(self, getattr(self, name) >= 0, name, "0 or more")
        for name in ("warmup", "dropout"):
            validate_option(self, 0 <= getattr(self, name) < 1, name, "at least 0 and below 1")
        self.get_shard_slice()
        for name in ("parses", "sla_threshold"):
            is_default = getattr(self, name) == getattr(FinetuneOptions, name)
            validate_option(self, self.sla or is_default, name, "given with --sla")

    def get_shard_slice(self) -> slice:
        """Return the slice of the planned trials that `shard` selects, or raise `InputError`."""
        shard_number, _, shard_count = self.shard.partition("/")
        is_numeric = shard_number.isdecimal() and shard_count.isdecimal()
        is_valid = is_numeric and 1 <= int(shard_number) <= int(shard_count)
        validate_option(self, is_valid, "shard", "I/N, with I from 1 to N")
        return slice(int(shard_number) - 1, None, int(shard_count))
