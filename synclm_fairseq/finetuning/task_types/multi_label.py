"""Task types with a set of labels for each example: for a text, or for a mention in a sentence."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from synclm_fairseq.evaluation.metrics import (
    LabelledItem,
    SufficientStatistics,
    make_macro_f1_statistics,
    make_multi_label_mcc_statistics,
    make_ratio_statistics,
    make_retrieval_statistics,
)
from synclm_fairseq.finetuning.datasets.data_file import DataFile, LabelMode
from synclm_fairseq.finetuning.datasets.entity_typing import mark_mention, read_mentions
from synclm_fairseq.finetuning.datasets.labels import unify_label_case
from synclm_fairseq.finetuning.datasets.options import DataOptions
from synclm_fairseq.finetuning.datasets.task_specs import Example
from synclm_fairseq.finetuning.sequences import InputSequence, SequenceBuilder
from synclm_fairseq.finetuning.task_types.base import ExportSample
from synclm_fairseq.finetuning.task_types.candidates import Candidates
from synclm_fairseq.finetuning.task_types.sequence_level import SequenceLevelTask

MAX_PREDICTED_LABELS = 100  # for one example

type LabelSet = list[str]


class MultiLabelClassification(SequenceLevelTask):
    """An answer is a list of labels. Each label has a sigmoid of its own."""

    hf_problem_type = "multi_label_classification"

    def resolve_labels(self, examples: list[Example]) -> list[str]:
        label_sets = [example.gold for example in examples if example.gold is not None]
        spellings = unify_label_case(label for label_set in label_sets for label in label_set)
        for label_set in label_sets:
            label_set[:] = sorted({spellings[label] for label in label_set})
        return sorted(set(spellings.values()))

    def encode_targets(self, golds: Sequence[LabelSet], labels: Sequence[str]) -> NDArray[Any]:
        """Return sparse targets: (positive cells, 2) pairs of a row index and a label index."""
        label_indices = {label: index for index, label in enumerate(labels)}
        cells = [(row, label_indices[label]) for row, gold in enumerate(golds) for label in gold]
        return np.array(cells, np.int64).reshape(-1, 2)

    def compute_prior_bias(
        self, targets: NDArray[Any], row_count: int, label_count: int
    ) -> NDArray[Any]:
        positive_counts = np.bincount(targets[:, 1], minlength=label_count)
        return np.log((positive_counts + 1) / (row_count - positive_counts + 1))

    def compute_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        cell_indices = targets[:, 0] * logits.shape[1] + targets[:, 1]
        dense_targets = logits.new_zeros(logits.numel()).index_fill_(0, cell_indices, 1)
        return functional.binary_cross_entropy_with_logits(
            logits, dense_targets.view_as(logits), reduction="sum"
        )

    def has_threshold(self, labels: Sequence[str]) -> bool:
        return True

    def select_candidates(self, logits: Tensor) -> Candidates:
        scores, label_indices = torch.topk(logits, min(logits.shape[1], MAX_PREDICTED_LABELS))
        return Candidates(label_indices, scores)

    def decode_candidates(
        self,
        candidates: Candidates,
        labels: Sequence[str],
        examples: Sequence[Example],
        threshold: float,
    ) -> list[LabelSet]:
        rows = zip(
            candidates.label_indices.numpy(), candidates.is_accepted(threshold).numpy(), strict=True
        )
        return [
            [labels[index] for index in sorted(label_indices[is_accepted].tolist())]
            for label_indices, is_accepted in rows
        ]

    def list_labelled_items(self, answer: LabelSet) -> list[LabelledItem]:
        return [(label, label) for label in answer]

    def compute_statistics(
        self, examples: Sequence[Example], predictions: Sequence[LabelSet]
    ) -> SufficientStatistics:
        golds = [example.gold for example in examples]
        pairs = zip(golds, predictions, strict=True)
        return {
            "accuracy": make_ratio_statistics([set(gold) == set(answer) for gold, answer in pairs]),
            "macro_f1": make_macro_f1_statistics(golds, predictions),
            "mcc": make_multi_label_mcc_statistics(golds, predictions),
            "f1": make_retrieval_statistics(golds, predictions)["f1"],
        }

    def format_answer(self, example: Example, answer: LabelSet) -> str:
        return ", ".join(answer) or "none"

    def format_predictions(
        self, examples: Sequence[Example], predictions: Sequence[LabelSet]
    ) -> str:
        return "".join(f"{json.dumps(answer, ensure_ascii=False)}\n" for answer in predictions)


class EntityTyping(MultiLabelClassification):
    """The labels are the entity types of a mention, which is marked in its sentence."""

    def _read_file(self, path: Path, options: DataOptions, mode: LabelMode) -> DataFile:
        return read_mentions(self.spec, path, options, mode)

    def build_sequences(
        self, examples: Sequence[Example], builder: SequenceBuilder
    ) -> Iterator[InputSequence]:
        return builder.build_from_mentions(examples)

    def compute_statistics(
        self, examples: Sequence[Example], predictions: Sequence[LabelSet]
    ) -> SufficientStatistics:
        statistics = make_retrieval_statistics([example.gold for example in examples], predictions)
        return {metric: statistics[metric] for metric in self.spec.metrics}

    def format_input(self, example: Example) -> str:
        return mark_mention(example).text

    def build_export_sample(self, words: Sequence[str]) -> ExportSample:
        example = Example((" ".join(words),), mention=(0, len(words[0])))
        return ExportSample(example, {"text": mark_mention(example).text})
