"""What `synclm finetune` has read: the files and columns, the counts, the labels and an example."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from synclm_fairseq.console import format_table, strip_control_characters
from synclm_fairseq.corpus.readers.splits import count_overlaps
from synclm_fairseq.finetuning.datasets.data_file import DataFile
from synclm_fairseq.finetuning.datasets.loading import Dataset, list_inputs
from synclm_fairseq.finetuning.datasets.task_specs import SPLITS, Example
from synclm_fairseq.finetuning.task_types.base import TaskType
from synclm_fairseq.finetuning.task_types.registry import get_task_type

_MAX_LISTED_LABELS = 20
_MAX_LISTED_NAMES = 5
_MAX_EXAMPLE_CHARACTERS = 300


@dataclass(frozen=True)
class SplitSummary:
    """The contents of one split.

    Attributes:
        files: Its files. Empty if it was held out from the training set.
        example_count: The number of examples.
        word_count: The number of words. Those of a text are counted at whitespace.
        label_counts: The number of examples, words or spans by label, or None if it is unlabelled.
    """

    files: list[DataFile]
    example_count: int
    word_count: int
    label_counts: Counter[str] | None


@dataclass(frozen=True)
class DataSummary:
    """A description of `dataset`, which `--dry-run` returns.

    Attributes:
        dataset: The data.
        splits: The counts of each split.
        overlap_counts: By an earlier and a later split, the later one's examples that are in both.
        example_text: The input of a training example, as a report shows it.
        example_answer: Its gold answer, likewise.
    """

    dataset: Dataset
    splits: dict[str, SplitSummary]
    overlap_counts: dict[tuple[str, str], int]
    example_text: str
    example_answer: str

    @property
    def _has_entities(self) -> bool:
        return self.dataset.task.task_type == "entity_recognition"

    def _describe_split(self, summary: SplitSummary) -> dict[str, Any]:
        description: dict[str, Any] = {
            "examples": summary.example_count,
            "words": summary.word_count,
        }
        if summary.label_counts is not None:
            if self._has_entities:
                description["entities"] = summary.label_counts.total()
            description["label_counts"] = dict(summary.label_counts.most_common())
        files = [{"path": str(file.path), "columns": file.columns} for file in summary.files]
        return description | {"files": files}

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--dry-run --json` prints."""
        return {
            "task": self.dataset.task.name,
            "type": self.dataset.task.task_type,
            "splits": {split: self._describe_split(value) for split, value in self.splits.items()},
            "labels": self.dataset.labels,
            "overlap": {
                f"{later}_in_{earlier}": count
                for (earlier, later), count in self.overlap_counts.items()
            },
            "example": {"text": self.example_text, "answer": self.example_answer},
            "unused_files": list(map(str, self.dataset.unused_files)),
        }

    def _format_split(self, split: str) -> str:
        summary = self.splits[split]
        counts = f"{summary.example_count:,} examples, {summary.word_count:,} words"
        if summary.label_counts is None:
            counts += ", no labels"
        elif self._has_entities:
            counts += f", {summary.label_counts.total():,} entities"
        sources = "; ".join(map(_format_file, summary.files)) or "the training file, held out"
        return f"{split}: {counts}, from {sources}"

    def _format_label_distribution(self) -> list[str]:
        if self.dataset.task.task_type == "regression":
            scores = np.array([example.gold for example in self.dataset.splits["train"]])
            return [
                f"Training scores: from {scores.min():g} to {scores.max():g}, with mean "
                f"{scores.mean():.4g} and standard deviation {scores.std():.4g}"
            ]
        counts_by_split = {
            split: summary.label_counts
            for split, summary in self.splits.items()
            if summary.label_counts is not None
        }
        total_counts = sum(counts_by_split.values(), Counter[str]())
        rows = [
            [label, *(f"{counts[label]:,}" for counts in counts_by_split.values())]
            for label, _ in total_counts.most_common(_MAX_LISTED_LABELS)
        ]
        lines = format_table(["label", *counts_by_split], rows).splitlines() if rows else []
        if len(total_counts) > len(rows):
            lines.append(f"and {len(total_counts) - len(rows):,} rarer labels")
        if unseen := [label for label in total_counts if label not in counts_by_split["train"]]:
            lines.append(f"Labels without a training example: {_format_names(unseen)}")
        return lines

    def format_text(self) -> str:
        """Return the summary as lines of text."""
        task = self.dataset.task
        lines = [f"{self.dataset.title} ({task.task_type.replace('_', ' ')})"]
        lines += map(self._format_split, self.splits)
        if self.dataset.unused_files:
            names = [path.name for path in self.dataset.unused_files]
            lines.append(f"Not read: {_format_names(names)}")
        lines += self._format_label_distribution()
        overlaps = [
            f"{count:,} {later} examples are in {earlier}"
            for (earlier, later), count in self.overlap_counts.items()
            if count
        ]
        lines.append(f"Overlap between splits: {', '.join(overlaps) or 'none'}")
        lines.append(f"Example: {self.example_text[:_MAX_EXAMPLE_CHARACTERS]}")
        lines.append(f"Its answer: {self.example_answer[:_MAX_EXAMPLE_CHARACTERS]}")
        return "\n".join(map(strip_control_characters, lines))


def _format_names(names: Sequence[str]) -> str:
    remainder = len(names) - _MAX_LISTED_NAMES
    suffix = f" and {remainder:,} more" if remainder > 0 else ""
    return ", ".join(names[:_MAX_LISTED_NAMES]) + suffix


def _format_file(data_file: DataFile) -> str:
    columns = [f"{role} column {' and '.join(names)}" for role, names in data_file.columns.items()]
    return f"{data_file.path} ({', '.join(columns)})" if columns else str(data_file.path)


def _summarize_split(
    task_type: TaskType, files: list[DataFile], examples: Sequence[Example]
) -> SplitSummary:
    if task_type.is_pretokenized:
        word_count = sum(len(example.texts) for example in examples)
    else:
        word_count = sum(len(text.split()) for example in examples for text in example.texts)
    label_counts = None
    if examples[0].gold is not None:
        label_counts = Counter(
            label
            for example in examples
            for _, label in task_type.list_labelled_items(example.gold)
        )
    return SplitSummary(files, len(examples), word_count, label_counts)


def summarize_dataset(dataset: Dataset) -> DataSummary:
    """Count the contents of `dataset`, and select its first training example that has a label."""
    task_type = get_task_type(dataset.task)
    train_examples = dataset.splits["train"]
    example = next(
        (example for example in train_examples if task_type.list_labelled_items(example.gold)),
        train_examples[0],
    )
    return DataSummary(
        dataset=dataset,
        splits={
            split: _summarize_split(task_type, dataset.data_files.get(split, []), examples)
            for split in SPLITS
            if (examples := dataset.splits.get(split))
        },
        overlap_counts=count_overlaps(list_inputs(dataset.splits)),
        example_text=task_type.format_input(example),
        example_answer=task_type.format_answer(example, example.gold),
    )
