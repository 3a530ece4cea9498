"""`synclm predict`: a fine-tuned model's answers for new text."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from synclm_fairseq.console import create_progress_bar, guard_standard_output, log_message
from synclm_fairseq.errors import InputError
from synclm_fairseq.finetuning.datasets.task_specs import TaskSpec
from synclm_fairseq.finetuning.finetuned_model import FinetunedModel
from synclm_fairseq.finetuning.prediction import writers
from synclm_fairseq.finetuning.prediction.decoding import build_text_prediction, get_field_names
from synclm_fairseq.finetuning.prediction.inputs import PredictionInput, open_prediction_input
from synclm_fairseq.finetuning.prediction.options import PredictOptions
from synclm_fairseq.finetuning.prediction.predictor import CHUNK_ROWS, Predictor
from synclm_fairseq.finetuning.prediction.records import InputRow, Prediction, TextPrediction
from synclm_fairseq.finetuning.task_types.registry import get_task_type

_STANDARD_INPUT_PATH = Path("/dev/stdin")
_JSON_KEYS = {"probability": "probabilities", "spans": "spans"}  # by field name


@dataclass(frozen=True)
class PredictionResult:
    """The output `rows` of a model of `task` for one file."""

    task: TaskSpec
    rows: list[Prediction]

    @property
    def predictions(self) -> list[TextPrediction]:
        """The prediction for each of `rows`."""
        task_type = get_task_type(self.task)
        return [build_text_prediction(task_type, row) for row in self.rows]

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        result = {
            "task": self.task.name,
            "texts": [prediction.source.example.texts for prediction in self.rows],
            "predictions": [prediction.answer for prediction in self.rows],
        }
        for index, name in enumerate(get_field_names(get_task_type(self.task))):
            if key := _JSON_KEYS.get(name):
                result[key] = [prediction.fields[index] for prediction in self.rows]
        return result


def _open_input(task: TaskSpec, path: Path, options: PredictOptions) -> PredictionInput:
    """Open `path`, in which `-` is standard input, and refuse it if no row has a text."""
    file = open_prediction_input(task, _STANDARD_INPUT_PATH if str(path) == "-" else path, options)
    head_rows = []
    for row in file.rows:
        head_rows.append(row)
        if row.example.texts:
            return file._replace(rows=chain(head_rows, file.rows))
    raise InputError(f"{path} contains no text.")


def _get_unaligned_rows(file: PredictionInput) -> Iterator[InputRow]:
    """Yield the rows of `file` for an output without them, which omits a blank line of text."""
    is_logged = False
    for row in file.rows:
        if file.is_table or row.example.texts:
            yield row
        elif not is_logged:
            log_message(
                f"{row.row.location}: a blank line gets no prediction, so later ones do not line "
                "up with the file's lines. --out writes a row for each line."
            )
            is_logged = True


def collect_predictions(
    run_path: Path, input_path: Path, options: PredictOptions
) -> PredictionResult:
    """Return the predictions for `input_path` in memory. See `write_predictions`."""
    model = FinetunedModel.load(run_path)
    rows = _get_unaligned_rows(_open_input(model.task, input_path, options))
    chunks = Predictor(model, options).predict_chunks(rows)
    return PredictionResult(model.task, list(chain.from_iterable(chunks)))


def write_predictions(
    run_path: Path, input_path: Path, output_path: Path | None, options: PredictOptions
) -> int:
    """Stream a prediction for each row of a file.

    Args:
        run_path: The output directory of `synclm finetune`, or the model's file.
        input_path: The file of examples, or `-` for standard input.
        output_path: The file to write atomically, or None for standard output.
        options: The formats, the threshold, the device, and the parser for a model with SLA.

    Returns:
        The number of rows.
    """
    output_format = writers.resolve_output_format(output_path, options)
    model = FinetunedModel.load(run_path)
    task_type = get_task_type(model.task)
    field_names = get_field_names(task_type)
    if output_path is not None:
        writers.validate_output_path(output_path, input_path, field_names, options)
    predictor = Predictor(model, options)
    file = _open_input(model.task, input_path, options)
    rows = _get_unaligned_rows(file) if output_format == "plain" else file.rows
    is_interactive = str(input_path) == "-" and sys.stdin.isatty()
    row_count = 0

    def count_rows(chunks: Iterable[Sequence[Prediction]]) -> Iterator[Sequence[Prediction]]:
        nonlocal row_count
        with create_progress_bar("Written", "rows") as progress_bar:
            for chunk in chunks:
                yield chunk
                row_count += len(chunk)
                if output_path is not None:
                    progress_bar.update(len(chunk))

    chunks = count_rows(predictor.predict_chunks(rows, 1 if is_interactive else CHUNK_ROWS))
    with writers.open_output(output_path) if output_path else guard_standard_output() as output:
        if output_format == "plain":
            writers.write_plain(output, chunks, task_type)
        elif output_format == "jsonl":
            writers.write_json_lines(output, chunks, file.column_names, field_names)
        else:
            delimiter = "," if output_format == "csv" else "\t"
            writers.write_delimited(output, chunks, file.column_names, field_names, delimiter)
    return row_count
