"""The options of `synclm predict`."""

from dataclasses import dataclass

from synclm_fairseq.corpus.readers.tables.options import TextColumnOptions
from synclm_fairseq.finetuning.options import ParserOptions
from synclm_fairseq.options import DeviceOptions, define_option, validate_option

OUTPUT_TABLE_FORMATS = ("csv", "tsv", "jsonl")


@dataclass(frozen=True)
class PredictOptions(TextColumnOptions, ParserOptions, DeviceOptions):
    """The options of `synclm predict`."""

    layout: str = define_option(
        "auto",
        "what FILE holds: the task's data, one example per line, or for tagging one pretokenized "
        "sentence per line; auto is a table or one example per line, by the extension",
        "auto",
        "data",
        "lines",
        "words",
    )
    threshold: float = define_option(
        0.5, "probability above which a label is predicted; lower raises recall"
    )
    output_format: str = define_option(
        "auto",
        "auto follows the extension of --out, and is plain on standard output",
        "auto",
        "plain",
        *OUTPUT_TABLE_FORMATS,
    )
    overwrite: bool = define_option(False, "replace an --out that holds no earlier predictions")

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_option(self, 0 <= self.threshold <= 1, "threshold", "from 0 to 1")
