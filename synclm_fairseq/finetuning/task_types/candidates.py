"""The part of the logits that decoding needs. Its size does not grow with the number of labels."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

DEFAULT_THRESHOLD = 0.5


class Candidates(NamedTuple):
    """The labels that each row can be given, under any threshold.

    Attributes:
        label_indices: (rows, candidates) indices into the labels.
        scores: (rows, candidates) the log-odds that a threshold is applied to, if there is one.
    """

    label_indices: Tensor
    scores: Tensor

    def store_rows(self, row_indices: Tensor, source: "Candidates") -> None:
        """Copy the rows of `source` to `row_indices` (source rows,), in place."""
        row_indices = row_indices.to(self.scores.device)
        self.label_indices[row_indices] = source.label_indices.to(self.scores.device)
        self.scores[row_indices] = source.scores.to(self.scores.device)

    def is_accepted(self, threshold: float) -> Tensor:
        """Return (rows, candidates) whether each candidate's probability exceeds `threshold`."""
        if not 0 < threshold < 1:
            return torch.full_like(self.scores, threshold <= 0, dtype=torch.bool)
        return self.scores > math.log(threshold / (1 - threshold))


def select_argmax(logits: Tensor) -> Candidates:
    """Return the label with the highest of `logits` (rows, num_labels), and that logit."""
    scores, label_indices = logits.max(1, keepdim=True)
    return Candidates(label_indices, scores)


def select_against_first_label(logits: Tensor) -> Candidates:
    """Return the best label other than label 0 in `logits`, and its log-odds against label 0."""
    label_indices, scores = select_argmax(logits[:, 1:])
    return Candidates(label_indices + 1, scores - logits[:, :1])


def decode_against_first_label(candidates: Candidates, threshold: float) -> list[int]:
    """Return the label index in each row of `candidates`, or 0 if `threshold` rejects it."""
    return (candidates.label_indices * candidates.is_accepted(threshold))[:, 0].tolist()
