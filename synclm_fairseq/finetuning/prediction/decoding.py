"""From logits to the output's columns: labels, spans and their probabilities."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import torch

from synclm_fairseq.finetuning.datasets.task_specs import Answer
from synclm_fairseq.finetuning.prediction.records import (
    InputRow,
    Prediction,
    TaggedSpan,
    TextPrediction,
)
from synclm_fairseq.finetuning.task_types.base import Logits, TaskType

_DECIMAL_COUNT = 6


def get_field_names(task_type: TaskType) -> list[str]:
    """Return the names of the columns that the output of `task_type` appends to the input's."""
    if task_type.is_pretokenized:
        return ["spans"]
    if task_type.hf_problem_type == "regression":
        return ["prediction"]
    return ["prediction", "probability"]


def build_empty_prediction(task_type: TaskType, source: InputRow) -> Prediction:
    """Return the output of `task_type` for the row `source`, which has no text."""
    if task_type.is_pretokenized:
        return Prediction(source, [], [[]])
    return Prediction(source, None, [None] * len(get_field_names(task_type)))


def build_text_prediction(task_type: TaskType, prediction: Prediction) -> TextPrediction:
    """Convert the columns of `prediction`, from a model of `task_type`, to named fields."""
    if task_type.is_pretokenized:
        return TextPrediction(spans=[TaggedSpan(**span) for span in prediction.fields[0]])
    if prediction.answer is None:
        return TextPrediction()
    if task_type.hf_problem_type == "regression":
        return TextPrediction(score=prediction.fields[0])
    if task_type.hf_problem_type == "multi_label_classification":
        return TextPrediction(labels=dict(zip(*prediction.fields, strict=True)))
    return TextPrediction(*prediction.fields)


def decode_predictions(
    task_type: TaskType,
    labels: Sequence[str],
    sources: Sequence[InputRow],
    logits: Logits,
    threshold: float,
) -> list[Prediction]:
    """Return a prediction for each of `sources`.

    Args:
        task_type: The model's task.
        labels: The names of the head's outputs.
        sources: Rows that have text.
        logits: (rows, num_labels), with a row for each source, or for each of their words.
        threshold: The value of --threshold.
    """
    examples = [source.example for source in sources]
    answers = task_type.decode_logits(logits, labels, examples, threshold)
    pairs = list(zip(sources, answers, strict=True))
    if task_type.hf_problem_type == "regression":
        return [
            Prediction(source, score, [round(score, _DECIMAL_COUNT)]) for source, score in pairs
        ]
    is_multi_label = task_type.hf_problem_type == "multi_label_classification"
    scores = torch.from_numpy(logits)
    probability_rows = iter((scores.sigmoid() if is_multi_label else scores.softmax(1)).numpy())
    label_indices = {label: index for index, label in enumerate(labels)}

    def pop_probabilities(row_labels: Sequence[str]) -> list[float]:
        """Return the probabilities of `row_labels` in the next row of `logits`."""
        row = next(probability_rows)
        return [round(float(row[label_indices[label]]), _DECIMAL_COUNT) for label in row_labels]

    predictions = []
    for source, answer in pairs:
        fields: list[Any]
        if task_type.is_pretokenized:
            probabilities = [pop_probabilities([tag])[0] for tag in answer]
            spans = _find_spans(task_type, source, answer, probabilities)
            fields = [[span._asdict() for span in spans]]
        elif is_multi_label:
            fields = [answer, pop_probabilities(answer)]
        else:
            fields = [answer, *pop_probabilities([answer])]
        predictions.append(Prediction(source, answer, fields))
    return predictions


def _find_spans(
    task_type: TaskType, source: InputRow, tags: Answer, probabilities: Sequence[float]
) -> list[TaggedSpan]:
    """Return the spans that `tags` mark in `source`. A tag that marks none spans its own word."""
    spans = []
    # A position is a word's index, or the start and stop indices of several.
    items: Sequence[tuple[Any, str]] = task_type.list_labelled_items(tags)
    for position, label in items:
        start_word, stop_word = (position, position + 1) if isinstance(position, int) else position
        start, _ = source.word_offsets[start_word]
        _, end = source.word_offsets[stop_word - 1]
        probability = round(fmean(probabilities[start_word:stop_word]), _DECIMAL_COUNT)
        spans.append(TaggedSpan(start, end, source.text[start:end], label, probability))
    return spans
