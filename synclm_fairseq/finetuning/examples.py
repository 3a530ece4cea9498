"""Encoded examples, and batches of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NotRequired

import numpy as np
from numpy.typing import NDArray

from synclm_fairseq.arrays import BoolArray, IntArray
from synclm_fairseq.modeling.encoder.classifier import ClassifierBatch
from synclm_fairseq.syntax.distances import DependencyTrees, build_local_attention_mask


class FinetuningBatch[Array](ClassifierBatch[Array]):
    """The classifier's input, with what the loss and the predictions need.

    Attributes:
        row_indices: (rows,) the index of each row among all rows of the split.
        targets: The targets, if the examples are labelled, as in `EncodedExamples`.
        ntokens: The number of tokens, which the trainer's collater adds.
        nsentences: The number of sequences, likewise.
    """

    row_indices: Array
    targets: NotRequired[Array]
    ntokens: NotRequired[int]
    nsentences: NotRequired[int]


def _concatenate_ranges(starts: IntArray, counts: IntArray) -> IntArray:
    """Concatenate `range(start, start + count)` for each start and count."""
    output_starts = np.cumsum(counts) - counts
    return np.repeat(starts - output_starts, counts) + np.arange(counts.sum())


@dataclass
class EncodedExamples:
    """The input sequences of a split, concatenated. A row is a token at which the head predicts.

    Attributes:
        tokens: (tokens,) token ids.
        is_row: (tokens,) whether each token is a row.
        lengths: (sequences,) token counts.
        targets: (rows,) label indices, (rows, 1) scores, or for several labels in a row (cells, 2)
            sorted pairs of a row index and a label index. Empty if the examples are unlabelled.
        word_indices: (tokens,) each token's word, or `GLOBAL_ATTENTION`. Empty without SLA.
        parents: (words,) each word's head. Empty without SLA.
        sentence_indices: (words,) a value that identifies each word's sentence. Empty without SLA.
        repeated_rows: The index of a token for each row that it has beyond its first. Two words
            that start in one token are two rows.
    """

    tokens: IntArray
    is_row: BoolArray
    lengths: IntArray
    targets: NDArray[Any]
    word_indices: IntArray
    parents: IntArray
    sentence_indices: IntArray
    repeated_rows: IntArray = field(default_factory=lambda: np.empty(0, np.int64))
    _sequence_starts: IntArray = field(init=False, repr=False)  # (sequences,)
    _row_counts: IntArray = field(init=False, repr=False)  # (tokens,)
    _row_starts: IntArray = field(init=False, repr=False)  # (tokens,)
    _target_starts: IntArray | None = field(init=False, repr=False)  # (rows + 1,), if sparse

    def __post_init__(self) -> None:
        self._sequence_starts = np.cumsum(self.lengths) - self.lengths
        self._row_counts = self.is_row + np.bincount(self.repeated_rows, minlength=len(self.tokens))
        self._row_starts = np.cumsum(self._row_counts) - self._row_counts
        self._target_starts = None
        if self.targets.shape[1:] == (2,) and self.targets.dtype.kind == "i":
            self._target_starts = self.targets[:, 0].searchsorted(np.arange(self.row_count + 1))

    @property
    def row_count(self) -> int:
        """The number of rows in all sequences."""
        return int(self._row_counts.sum())

    def to_dict(self) -> dict[str, NDArray[Any]]:
        """Return the arrays under the keys that a trial's input file stores."""
        return {
            "tokens": self.tokens,
            "is_row": self.is_row,
            "lengths": self.lengths,
            "targets": self.targets,
            "words": self.word_indices,
            "parents": self.parents,
            "sentences": self.sentence_indices,
            "repeated_rows": self.repeated_rows,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, NDArray[Any]]) -> "EncodedExamples":
        """Build the examples from `stored`, the result of `to_dict`."""
        return cls(
            tokens=stored["tokens"],
            is_row=stored["is_row"],
            lengths=stored["lengths"],
            targets=stored["targets"],
            word_indices=stored["words"],
            parents=stored["parents"],
            sentence_indices=stored["sentences"],
            repeated_rows=stored.get("repeated_rows", np.empty(0, np.int64)),
        )

    def build_batch(
        self, sequence_indices: IntArray, sla_threshold: int
    ) -> FinetuningBatch[NDArray[Any]]:
        """Pack sequences into a batch of NumPy arrays.

        Args:
            sequence_indices: (batch_size,) the sequences to pack.
            sla_threshold: The maximum tree distance of local attention. Unused without SLA.
        """
        starts = self._sequence_starts[sequence_indices]
        lengths = self.lengths[sequence_indices]
        token_indices = _concatenate_ranges(starts, lengths)
        row_counts = self._row_counts[token_indices]
        batch: FinetuningBatch[NDArray[Any]] = {
            "tokens": self.tokens[token_indices],
            "lengths": lengths.tolist(),
            "rows": np.repeat(np.arange(len(token_indices)), row_counts),
            "row_indices": _concatenate_ranges(self._row_starts[token_indices], row_counts),
        }
        if self._target_starts is not None:
            target_starts = self._target_starts[batch["row_indices"]]
            target_counts = self._target_starts[batch["row_indices"] + 1] - target_starts
            batch["targets"] = self.targets[_concatenate_ranges(target_starts, target_counts)]
            batch["targets"][:, 0] = np.repeat(np.arange(len(target_counts)), target_counts)
        elif len(self.targets):
            batch["targets"] = self.targets[batch["row_indices"]]
        if len(self.word_indices):
            batch["local_mask"] = self._build_local_masks(starts, lengths, sla_threshold)
        return batch

    def _build_local_masks(self, starts: IntArray, lengths: IntArray, threshold: int) -> BoolArray:
        trees = DependencyTrees(self.parents, self.sentence_indices)
        max_length = lengths.max()
        masks = np.ones((len(lengths), max_length, max_length), bool)
        for mask, start, length in zip(masks, starts, lengths, strict=True):
            word_indices = self.word_indices[start : start + length]
            mask[:length, :length] = build_local_attention_mask(trees, word_indices, threshold)
        return masks
