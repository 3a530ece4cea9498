"""`synclm demo`: what a run on the bundled corpus has learned, shown on its held-out documents."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from synclm_fairseq.corpus.readers.annotated_sentence import read_annotated_sentences
from synclm_fairseq.detection.options import DetectOptions
from synclm_fairseq.pretraining.demo_detection import DetectionDemo, compare_detections
from synclm_fairseq.pretraining.demo_parsing import ParsingDemo, compare_parses
from synclm_fairseq.pretraining.options import DEMO_CORPUS_DIRECTORY
from synclm_fairseq.pretraining.pipeline import PretrainResult


@dataclass(frozen=True)
class DemoComparison:
    """The initial and the trained model on held-out sentences.

    Attributes:
        detection: The errors that each finds. None if the run has no detector.
        parsing: The dependency trees that each gives. None if the run has no arc head.
    """

    detection: DetectionDemo | None
    parsing: ParsingDemo | None


@dataclass(frozen=True)
class DemoResult:
    """The outcome of `synclm demo`: the `pretrained` model, and its closing `comparison`."""

    pretrained: PretrainResult
    comparison: DemoComparison

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        parts = {"detection": self.comparison.detection, "parsing": self.comparison.parsing}
        return self.pretrained.to_dict() | {
            name: part.to_dict() for name, part in parts.items() if part is not None
        }


def compare_demo_models(model_name: str, result: PretrainResult, *, cpu: bool) -> DemoComparison:
    """Compare the MODEL `model_name` with `result`, a run from it on the bundled corpus.

    `cpu` selects the CPU even where there is a GPU.
    """
    options = DetectOptions(cpu=cpu)
    detection = None
    if result.detector_directory is not None:
        detection = compare_detections(
            model_name, result.detector_directory, Path(result.data), options
        )
    sentences = read_annotated_sentences([str(DEMO_CORPUS_DIRECTORY / "valid")], "heads")
    parsing = compare_parses(model_name, result.checkpoint_path, sentences, options)
    return DemoComparison(detection, parsing)
