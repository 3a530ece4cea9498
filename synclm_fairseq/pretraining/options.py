"""The options that `synclm pretrain` does not pass on to the parser or to fairseq-train."""

from dataclasses import dataclass
from pathlib import Path

from synclm_fairseq.options import define_option, validate_option
from synclm_fairseq.syntax.sampling.options import NAMED_OBJECTIVES

DEMO_CORPUS_DIRECTORY = Path(__file__).parent.parent / "demo"
DEMO_MODEL = "distilbert/distilroberta-base"
DEMO_OUTPUT_DIRECTORY = "demo-run"


@dataclass(frozen=True)
class PretrainOptions:
    """The objective, length and parallelism of a run. The constructor validates them."""

    objective: str = define_option(
        "",
        "losses beside MLM; by default detection, or paper if a weight like --tree-weight is set",
        *NAMED_OBJECTIVES,
    )
    train_tokens: int = define_option(
        0, "tokens to train on; 0 is three epochs, on a CPU at most 2 million tokens per core"
    )
    processes: int = define_option(0, "training processes; 0 is one for each GPU")
    control: bool = define_option(
        False, "also train MLM alone, on the same data for as many updates, into RUN/control"
    )

    def __post_init__(self) -> None:
        for name in ("train_tokens", "processes"):
            validate_option(self, getattr(self, name) >= 0, name, "0 or more")
