"""The interface of a task type."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from synclm_fairseq.errors import InputError
from synclm_fairseq.evaluation.metrics import LabelledItem, SufficientStatistics
from synclm_fairseq.files import write_text
from synclm_fairseq.finetuning.datasets.data_file import DataFile, LabelMode
from synclm_fairseq.finetuning.datasets.options import DataOptions
from synclm_fairseq.finetuning.datasets.task_specs import Answer, Example, TaskSpec
from synclm_fairseq.finetuning.sequences import InputSequence, SequenceBuilder
from synclm_fairseq.finetuning.task_types.candidates import (
    DEFAULT_THRESHOLD,
    Candidates,
    select_argmax,
)

type Logits = NDArray[np.float32]


class ExportSample(NamedTuple):
    """An example, and the keyword arguments that give its tokens in a transformers tokenizer."""

    example: Example
    tokenizer_arguments: dict[str, Any]


class TaskType(ABC):
    """Everything that depends on the form of a task's input and answer.

    To add a task type, subclass this and list the class in `registry.TASK_TYPES`. A "row" is a
    token at which the head predicts: `<s>`, or the first token of each word.

    Attributes:
        spec: The task.
        has_pooler: Whether the head has a hidden layer, as a head for whole sequences does.
        is_pretokenized: Whether `Example.texts` are the words of one sentence.
        has_confusion_matrix: Whether each example or word has exactly one label.
        hf_problem_type: The `problem_type` in the exported configuration.
    """

    has_pooler: ClassVar[bool] = True
    is_pretokenized: ClassVar[bool] = False
    has_confusion_matrix: ClassVar[bool] = False
    hf_problem_type: ClassVar[str | None] = None

    def __init__(self, spec: TaskSpec) -> None:
        self.spec = spec

    # Reading

    def read_file(self, path: Path, options: DataOptions, mode: LabelMode) -> DataFile:
        """Read the data file `path` with the flags `options`, and its labels as `mode` says.

        Raises:
            InputError: If the file is malformed, ambiguous or empty.
        """
        data_file = self._read_file(path, options, mode)
        if not data_file.examples:
            raise InputError(f"{path} contains no examples.")
        return data_file

    @abstractmethod
    def _read_file(self, path: Path, options: DataOptions, mode: LabelMode) -> DataFile:
        """Implement `read_file`. The result may have no examples."""

    def read_examples(
        self, path: Path, *, labelled: bool, options: DataOptions | None = None
    ) -> list[Example]:
        """Return the examples in `path`, read with `options`, and with labels if `labelled`."""
        mode = LabelMode.REQUIRED if labelled else LabelMode.IGNORED
        return self.read_file(path, options or DataOptions(), mode).examples

    def resolve_labels(self, examples: list[Example]) -> list[str]:
        """Return the names of the head's outputs, given the `examples` of all splits.

        This may normalize the gold answers in place. An empty list means nothing can be learned.
        """
        return list(self.spec.labels)

    # Encoding, loss and decoding

    @abstractmethod
    def build_sequences(
        self, examples: Sequence[Example], builder: SequenceBuilder
    ) -> Iterator[InputSequence]:
        """Tokenize `examples` with the method of `builder` that fits their form."""

    @abstractmethod
    def encode_targets(self, golds: Sequence[Answer], labels: Sequence[str]) -> NDArray[Any]:
        """Convert the `golds` of all examples to targets (rows, ...), for the outputs `labels`."""

    def compute_prior_bias(
        self, targets: NDArray[Any], row_count: int, label_count: int
    ) -> NDArray[Any]:
        """Return the output bias (label_count,) that best fits the `targets` of `row_count` rows.

        This default is for a softmax: the log frequencies of the labels, with add-one smoothing.
        """
        log_counts = np.log(np.bincount(targets, minlength=label_count) + 1)
        return log_counts - log_counts.mean()

    @abstractmethod
    def compute_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Return the summed loss of `logits` (rows, num_labels) against `targets` (rows, ...)."""

    def has_threshold(self, labels: Sequence[str]) -> bool:
        """Return whether decoding a head with the outputs `labels` depends on a threshold."""
        return False

    def select_candidates(self, logits: Tensor) -> Candidates:
        """Reduce `logits` (rows, num_labels) to what `decode_candidates` needs."""
        return select_argmax(logits)

    def allocate_candidates(
        self, row_count: int, label_count: int, device: torch.device | None = None
    ) -> Candidates:
        """Return uninitialized candidates on `device` for logits (`row_count`, `label_count`)."""
        shape = (row_count, self.select_candidates(torch.zeros(1, label_count)).scores.shape[1])
        label_indices = torch.empty(shape, dtype=torch.int64, device=device)
        return Candidates(label_indices, torch.empty(shape, device=device))

    @abstractmethod
    def decode_candidates(
        self,
        candidates: Candidates,
        labels: Sequence[str],
        examples: Sequence[Example],
        threshold: float,
    ) -> list[Answer]:
        """Convert `candidates`, on the CPU, to an answer for each of `examples`.

        Args:
            candidates: The result of `select_candidates` for the rows of all examples.
            labels: The names of the head's outputs.
            examples: The examples.
            threshold: The probability that a label must exceed, if `has_threshold(labels)`.
        """

    def decode_logits(
        self,
        logits: Logits,
        labels: Sequence[str],
        examples: Sequence[Example],
        threshold: float = DEFAULT_THRESHOLD,
    ) -> list[Answer]:
        """Like `decode_candidates`, from `logits` (rows, num_labels)."""
        candidates = self.select_candidates(torch.from_numpy(logits))
        return self.decode_candidates(candidates, labels, examples, threshold)

    # Scoring

    @abstractmethod
    def compute_statistics(
        self, examples: Sequence[Example], predictions: Sequence[Answer]
    ) -> SufficientStatistics:
        """Return each metric's statistics of `predictions` against the labelled `examples`."""

    def list_labelled_items(self, answer: Answer) -> list[LabelledItem]:
        """Return the items of `answer` that label distributions and scores by label count."""
        return []

    def is_correct(self, gold: Answer, prediction: Answer) -> bool:
        """Return whether a report's case study counts `prediction` as matching `gold`."""
        return bool(gold == prediction)

    # Output

    @abstractmethod
    def format_input(self, example: Example) -> str:
        """Return the text of `example` as a report shows it."""

    @abstractmethod
    def format_answer(self, example: Example, answer: Answer) -> str:
        """Return `answer`, the gold answer or a prediction for `example`, as a report shows it."""

    @abstractmethod
    def format_predictions(self, examples: Sequence[Example], predictions: Sequence[Answer]) -> str:
        """Return the lines that `synclm predict` prints for the `predictions` of `examples`."""

    def write_test_predictions(
        self, examples: Sequence[Example], predictions: Sequence[Answer], output_directory: Path
    ) -> None:
        """Write the `predictions` for the test set `examples` into `output_directory`."""
        write_text(output_directory / "test.txt", self.format_predictions(examples, predictions))

    @abstractmethod
    def build_export_sample(self, words: Sequence[str]) -> ExportSample:
        """Make an input from two or more `words`, on which an export's logits are checked."""
