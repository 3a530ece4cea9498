"""The options of `synclm detect`."""

from dataclasses import dataclass

from synclm_fairseq.options import DeviceOptions, define_option, validate_option


@dataclass(frozen=True)
class DetectOptions(DeviceOptions):
    """The options of `synclm detect`."""

    threshold: float = define_option(0.5, "minimum error probability that counts as an error")
    task: str = define_option("", "score FILE against its labels for this task", "ged", "cola")

    def __post_init__(self) -> None:
        validate_option(self, 0 <= self.threshold <= 1, "threshold", "from 0 to 1")
