"""Task types with one answer for a text or a pair of texts: classification and regression."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from synclm_fairseq.evaluation.metrics import (
    LabelledItem,
    SufficientStatistics,
    compute_ranks,
    make_correlation_statistics,
    make_macro_f1_statistics,
    make_multi_class_mcc_statistics,
    make_ratio_statistics,
    make_rmse_statistics,
)
from synclm_fairseq.finetuning.datasets.data_file import DataFile, LabelMode
from synclm_fairseq.finetuning.datasets.glue import (
    write_submission,
)
from synclm_fairseq.finetuning.datasets.labels import sort_labels, unify_label_case
from synclm_fairseq.finetuning.datasets.options import DataOptions
from synclm_fairseq.finetuning.datasets.task_specs import Answer, Example
from synclm_fairseq.finetuning.datasets.text_tables import read_text_table
from synclm_fairseq.finetuning.sequences import InputSequence, SequenceBuilder
from synclm_fairseq.finetuning.task_types.base import ExportSample, TaskType
from synclm_fairseq.finetuning.task_types.candidates import (
    Candidates,
    decode_against_first_label,
    select_against_first_label,
    select_argmax,
)

_POSITIVE_LABEL = "1"  # for F1 and MCC


class SequenceLevelTask(TaskType):
    """A table with one or two text columns and a label column."""

    def _format_submission_cell(self, prediction: Answer) -> str:
        """Return `prediction` as GLUE's leaderboard takes it."""
        return str(prediction)

    def _read_file(self, path: Path, options: DataOptions, mode: LabelMode) -> DataFile:
        return read_text_table(self.spec, path, options, mode)

    def build_sequences(
        self, examples: Sequence[Example], builder: SequenceBuilder
    ) -> Iterator[InputSequence]:
        return builder.build_from_texts(examples)

    def format_input(self, example: Example) -> str:
        return " | ".join(example.texts)

    def write_test_predictions(
        self, examples: Sequence[Example], predictions: Sequence[Answer], output_directory: Path
    ) -> None:
        if not self.spec.is_glue:
            super().write_test_predictions(examples, predictions, output_directory)
            return
        cells = [self._format_submission_cell(prediction) for prediction in predictions]
        write_submission(self.spec, examples, cells, output_directory)

    def build_export_sample(self, words: Sequence[str]) -> ExportSample:
        middle = len(words) // 2
        text = " ".join(words[:middle])
        text_pair = " ".join(words[middle:])
        return ExportSample(Example((text, text_pair)), {"text": text, "text_pair": text_pair})


class Classification(SequenceLevelTask):
    """An answer is one of the task's labels."""

    has_confusion_matrix = True
    hf_problem_type = "single_label_classification"

    def resolve_labels(self, examples: list[Example]) -> list[str]:
        if self.spec.labels:
            return list(self.spec.labels)
        spellings = unify_label_case(example.gold for example in examples if example.gold)
        examples[:] = [example._replace(gold=spellings.get(example.gold)) for example in examples]
        return sort_labels(spellings.values())

    def encode_targets(self, golds: Sequence[str], labels: Sequence[str]) -> NDArray[Any]:
        label_indices = {label: index for index, label in enumerate(labels)}
        return np.array([label_indices[gold] for gold in golds])

    def compute_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(logits, targets, reduction="sum")

    def has_threshold(self, labels: Sequence[str]) -> bool:
        return len(labels) == 2

    def select_candidates(self, logits: Tensor) -> Candidates:
        is_binary = logits.shape[1] == 2
        return select_against_first_label(logits) if is_binary else select_argmax(logits)

    def decode_candidates(
        self,
        candidates: Candidates,
        labels: Sequence[str],
        examples: Sequence[Example],
        threshold: float,
    ) -> list[str]:
        if self.has_threshold(labels):
            return [labels[index] for index in decode_against_first_label(candidates, threshold)]
        return [labels[index] for index in candidates.label_indices[:, 0].tolist()]

    def list_labelled_items(self, answer: str) -> list[LabelledItem]:
        return [(0, answer)]

    def compute_statistics(
        self, examples: Sequence[Example], predictions: Sequence[str]
    ) -> SufficientStatistics:
        if self.spec.is_glue:
            return self._compute_glue_statistics(examples, predictions)
        golds = [example.gold for example in examples]
        pairs = zip(golds, predictions, strict=True)
        return {
            "accuracy": make_ratio_statistics([gold == label for gold, label in pairs]),
            "macro_f1": make_macro_f1_statistics(
                [[gold] for gold in golds], [[label] for label in predictions]
            ),
            "mcc": make_multi_class_mcc_statistics(golds, predictions),
        }

    def _compute_glue_statistics(
        self, examples: Sequence[Example], predictions: Sequence[str]
    ) -> SufficientStatistics:
        gold_labels = np.array([example.gold for example in examples])
        predicted_labels = np.array(predictions)
        is_correct = gold_labels == predicted_labels
        gold_positives = (gold_labels == _POSITIVE_LABEL).astype(int)
        predicted_positives = (predicted_labels == _POSITIVE_LABEL).astype(int)
        true_positives = gold_positives * predicted_positives
        statistics = {
            "mcc": make_correlation_statistics(gold_positives, predicted_positives),
            "accuracy": make_ratio_statistics(is_correct),
            "f1": make_ratio_statistics(2 * true_positives, gold_positives + predicted_positives),
        }
        parts = np.array([example.part for example in examples])
        for part in np.unique(parts):
            is_in_part = parts == part
            statistics[f"accuracy_{part}"] = make_ratio_statistics(
                is_correct & is_in_part, is_in_part
            )
        reported_metrics = {"accuracy", *self.spec.metrics}
        return {metric: rows for metric, rows in statistics.items() if metric in reported_metrics}

    def format_answer(self, example: Example, answer: str) -> str:
        return answer

    def format_predictions(self, examples: Sequence[Example], predictions: Sequence[str]) -> str:
        return "".join(f"{label}\n" for label in predictions)


class Regression(SequenceLevelTask):
    """An answer is a score. Gold scores are within the task's `score_range`."""

    hf_problem_type = "regression"

    def _format_submission_cell(self, prediction: float) -> str:
        min_score, max_score = self.spec.score_range
        return f"{min(max(prediction, min_score), max_score):.3f}"

    def encode_targets(self, golds: Sequence[float], labels: Sequence[str]) -> NDArray[Any]:
        return np.array(golds, np.float32)[:, None]

    def compute_prior_bias(
        self, targets: NDArray[Any], row_count: int, label_count: int
    ) -> NDArray[Any]:
        return np.asarray(targets.mean(0))

    def compute_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.mse_loss(logits, targets, reduction="sum")

    def decode_candidates(
        self,
        candidates: Candidates,
        labels: Sequence[str],
        examples: Sequence[Example],
        threshold: float,
    ) -> list[float]:
        return candidates.scores[:, 0].tolist()

    def compute_statistics(
        self, examples: Sequence[Example], predictions: Sequence[float]
    ) -> SufficientStatistics:
        golds = [example.gold for example in examples]
        gold_ranks = compute_ranks(golds)
        statistics = {
            "pearson": make_correlation_statistics(golds, predictions),
            "spearman": make_correlation_statistics(gold_ranks, compute_ranks(predictions)),
            "rmse": make_rmse_statistics(golds, predictions),
        }
        return {metric: statistics[metric] for metric in self.spec.metrics}

    def is_correct(self, gold: float, prediction: float) -> bool:
        return abs(gold - prediction) <= self.spec.score_tolerance

    def format_answer(self, example: Example, answer: float) -> str:
        return f"{answer:.2f}" if self.spec.is_glue else f"{answer:.7g}"

    def format_predictions(self, examples: Sequence[Example], predictions: Sequence[float]) -> str:
        number_format = ".3f" if self.spec.is_glue else ".7g"
        return "".join(f"{score:{number_format}}\n" for score in predictions)
