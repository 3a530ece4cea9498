"""`synclm detect` as a function, and a detector that stays loaded."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, overload

from synclm_fairseq.api.keywords import OptionValue, build_options, document_options
from synclm_fairseq.call_context import enter_call
from synclm_fairseq.detection.detector import load_detector
from synclm_fairseq.detection.find_errors import LineResult, find_errors, number_texts, scan_file
from synclm_fairseq.detection.inference import SentenceScorer
from synclm_fairseq.detection.options import DetectOptions
from synclm_fairseq.detection.task_scores import TaskScores, score_labelled_file
from synclm_fairseq.errors import InputError
from synclm_fairseq.options import PathLike


class Detector:
    """A grammatical error detector, loaded once.

    Args:
        run: The output directory of `pretrain`, its detector, or a fairseq checkpoint.
        threshold: The minimum error probability that counts as an error.
        precision: The compute dtype: "auto", "fp32", "bf16" or "fp16".
        cpu: Use the CPU even where there is a GPU.
    """

    def __init__(
        self,
        run: PathLike,
        *,
        threshold: float = DetectOptions.threshold,
        precision: str = DetectOptions.precision,
        cpu: bool = False,
    ) -> None:
        keywords = {"threshold": threshold, "precision": precision, "cpu": cpu}
        options = build_options(DetectOptions, keywords)  # type: ignore[arg-type]
        self._threshold = options.threshold
        with enter_call():
            self._scorer = SentenceScorer(load_detector(Path(run)), options)

    def __call__(self, sentences: Iterable[str]) -> list[LineResult]:
        """Return a result for each of `sentences`, in order. A blank one has no errors.

        Raises:
            InputError: If `sentences` is one string, or a sentence is not a valid text.
        """
        if isinstance(sentences, str):
            raise InputError("sentences must be a list of strings, not one string.")
        return list(find_errors(self._scorer, number_texts(sentences), self._threshold))

    def scan_file(self, file: PathLike) -> Iterator[LineResult]:
        """Lazily yield a result for each non-blank line of `file`, where "-" is standard input."""
        return scan_file(self._scorer, Path(file), self._threshold)


@overload
def detect_errors(
    run: PathLike, file: PathLike, *, task: Literal["ged", "cola"], **options: OptionValue
) -> TaskScores: ...
@overload
def detect_errors(
    run: PathLike,
    file: PathLike | None = None,
    *,
    text: str | Sequence[str] | None = None,
    task: None = None,
    **options: OptionValue,
) -> list[LineResult]: ...
@document_options(DetectOptions)  # type: ignore[misc]
def detect_errors(
    run: PathLike,
    file: PathLike | None = None,
    *,
    text: str | Sequence[str] | None = None,
    verbose: bool = False,
    **options: OptionValue,
) -> list[LineResult] | TaskScores:
    """Find grammatical errors in text, or with `task`, score the detector on a labelled file.

    Args:
        run: The output directory of `pretrain`, its detector, or a fairseq checkpoint.
        file: Text with one sentence on each line, or the labelled file.
        text: One or several sentences, instead of `file`.
        verbose: Print progress to standard error.
    """
    detect_options = build_options(DetectOptions, options)
    with enter_call(verbose=verbose):
        if task := detect_options.task:
            # The task's reader opens the file more than once, so it cannot be a pipe.
            if (
                file is None
                or text is not None
                or (Path(file).exists() and not Path(file).is_file())
            ):
                raise InputError(f"--task {task} needs a labelled FILE that is a regular file.")
            return score_labelled_file(Path(run), Path(file), detect_options)
        if (file is None) == (text is None):
            raise InputError("Give either FILE or --text.")
        detector = Detector(
            run,
            threshold=detect_options.threshold,
            precision=detect_options.precision,
            cpu=detect_options.cpu,
        )
        if text is None:
            return list(detector.scan_file(file or ""))
        return detector([text] if isinstance(text, str) else text)
