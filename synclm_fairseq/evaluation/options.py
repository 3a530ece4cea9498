"""The options of the commands that score a model or compare scores."""

from dataclasses import dataclass

from synclm_fairseq.corpus.readers.options import TextOptions
from synclm_fairseq.corpus.readers.tables.options import PairColumnOptions
from synclm_fairseq.options import DeviceOptions, define_option, validate_option


def _validate_non_negative(options: object, *names: str) -> None:
    for name in names:
        validate_option(options, is_valid=getattr(options, name) >= 0, name=name, rule="0 or more")


@dataclass(frozen=True)
class ResultOptions(DeviceOptions):
    """The options of every command that stores a result in `--out`."""

    name: str = define_option(
        "", "the model's row in a report; results with the same name are pooled as seeds"
    )
    overwrite: bool = define_option(False, "replace the results in --out")


@dataclass(frozen=True)
class SizeOptions:
    """Subsampling of the training and validation splits."""

    train_size: int = define_option(0, "train on this many random examples; 0 uses all")
    valid_size: int = define_option(0, "validate on this many random examples; 0 uses all")

    def __post_init__(self) -> None:
        _validate_non_negative(self, "train_size", "valid_size")

    @property
    def sizes(self) -> dict[str, int]:
        """The maximum number of examples, by split. 0 is no limit."""
        return {"train": self.train_size, "valid": self.valid_size}


@dataclass(frozen=True)
class BlimpOptions(PairColumnOptions, ResultOptions):
    """The options of `synclm blimp`."""

    pll: str = define_option(
        "original",
        "pseudo-log-likelihood of a masked model: mask one token, or also the rest of its word",
        "original",
        "within-word",
    )
    methods: str = define_option("all", "which accuracies to compute", "all", "sentence", "prefix")
    skip: int = define_option(0, "skip this many pairs at the start of each paradigm")
    first: int = define_option(0, "use only this many pairs of each paradigm; 0 uses all")
    sample: int = define_option(0, "sample this many pairs from each paradigm; 0 uses all")
    seed: int = define_option(1, "random seed of --sample")

    def __post_init__(self) -> None:
        _validate_non_negative(self, "skip", "first", "sample", "seed")


@dataclass(frozen=True)
class PerplexityOptions(TextOptions, ResultOptions):
    """The options of `synclm perplexity`."""

    sample: int = define_option(0, "sample this many paragraphs; 0 uses all")
    seed: int = define_option(1, "random seed of --sample and of the masks")

    def __post_init__(self) -> None:
        _validate_non_negative(self, "sample", "seed")


@dataclass(frozen=True)
class ReportOptions:
    """The options of `synclm report`."""

    baseline: str = define_option(
        "", "name, MODEL or RUN of the row to test against (default: the first row)"
    )
    center: str = define_option("median", "how scores are aggregated over seeds", "median", "mean")
    format: str = define_option("text", "output format", "text", "markdown", "latex", "json")
    examples: int = define_option(
        0, "list this many examples that only one of two models predicts correctly"
    )

    def __post_init__(self) -> None:
        _validate_non_negative(self, "examples")
