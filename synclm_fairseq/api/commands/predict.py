"""`synclm predict` as a function, and a fine-tuned model that stays loaded."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

from synclm_fairseq.api.keywords import OptionValue, build_options, document_options
from synclm_fairseq.call_context import enter_call
from synclm_fairseq.finetuning.finetuned_model import FinetunedModel
from synclm_fairseq.finetuning.prediction import predictor
from synclm_fairseq.finetuning.prediction.command import (
    PredictionResult,
    collect_predictions,
    write_predictions,
)
from synclm_fairseq.finetuning.prediction.decoding import build_text_prediction
from synclm_fairseq.finetuning.prediction.inputs import ExampleInput, convert_examples
from synclm_fairseq.finetuning.prediction.options import PredictOptions
from synclm_fairseq.finetuning.prediction.records import TextPrediction
from synclm_fairseq.options import PathLike


@dataclass(frozen=True)
class PredictionFile:
    """The file `path` that `predict` wrote, which has `row_count` rows."""

    path: Path
    row_count: int

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        return {"out": str(self.path), "rows": self.row_count}


@overload
def predict(
    run: PathLike, file: PathLike, *, out: None = None, **options: OptionValue
) -> PredictionResult: ...
@overload
def predict(
    run: PathLike, file: PathLike, *, out: PathLike, **options: OptionValue
) -> PredictionFile: ...
@document_options(PredictOptions)  # type: ignore[misc]
def predict(
    run: PathLike,
    file: PathLike,
    *,
    out: PathLike | None = None,
    verbose: bool = False,
    **options: OptionValue,
) -> PredictionResult | PredictionFile:
    """Label the examples in a file with a fine-tuned model. `Predictor` takes them in memory.

    Args:
        run: The output directory of `finetune`.
        file: A table, a text on each line, or the task's data.
        out: A .csv, .tsv or .jsonl file for the rows with their predictions, which are then
            streamed to it and not returned.
        verbose: Print progress to standard error.
    """
    predict_options = build_options(PredictOptions, options)
    with enter_call(verbose=verbose):
        if out is None:
            return collect_predictions(Path(run), Path(file), predict_options)
        row_count = write_predictions(Path(run), Path(file), Path(out), predict_options)
    return PredictionFile(Path(out), row_count)


class Predictor:
    """A fine-tuned model, loaded once, that labels examples in memory.

    Args:
        run: The output directory of `finetune`.
        options: `threshold`, `precision` and `cpu`, and the parser's options for a model with SLA.

    Attributes:
        labels: The names of the model's classes or tags.
    """

    def __init__(self, run: PathLike, **options: OptionValue) -> None:
        self._options = build_options(PredictOptions, options)
        with enter_call():
            model = FinetunedModel.load(Path(run))
            self._predictor = predictor.Predictor(model, self._options)
        self._task = model.task
        self.labels = list(model.labels)

    def __call__(self, examples: Iterable[ExampleInput]) -> list[TextPrediction]:
        """Return a prediction for each of `examples`, in order.

        An example is a text, or a pair of texts if the model takes pairs. For a tagger it may be
        a list of words. For entity typing it is a mapping with `sent`, `start` and `end`.

        Raises:
            InputError: If `examples` is one string, or an example does not fit the model's task.
        """
        rows = convert_examples(self._task, examples, self._options)
        with enter_call():
            return [
                build_text_prediction(self._predictor.task_type, prediction)
                for chunk in self._predictor.predict_chunks(rows)
                for prediction in chunk
            ]
