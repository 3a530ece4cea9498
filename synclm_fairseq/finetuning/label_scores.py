"""Scores by label, and the confusion matrix."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from synclm_fairseq.evaluation.metrics import LabelledItem
from synclm_fairseq.finetuning.datasets.labels import sort_labels


class LabelScores(NamedTuple):
    """The scores of one label. `support` is its number of gold occurrences. The keys are stored."""

    precision: float
    recall: float
    f1: float
    support: int


@dataclass(frozen=True)
class LabelReport:
    """The scores of a trial by label.

    Attributes:
        scores: By label, for those that are gold or predicted at least once.
        confusion: The nonzero counts, by gold label and then by predicted label. Empty unless each
            example or word has exactly one label.
    """

    scores: dict[str, LabelScores]
    confusion: dict[str, dict[str, int]]

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, which `--json` prints too."""
        classes = {label: scores._asdict() for label, scores in self.scores.items()}
        return {"classes": classes} | ({"confusion": self.confusion} if self.confusion else {})

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "LabelReport":
        """Build the report from `stored`. Without the keys of `to_dict`, it is empty."""
        classes = stored.get("classes", {})
        scores = {label: LabelScores(**values) for label, values in classes.items()}
        return cls(scores, stored.get("confusion", {}))


def compute_label_report(
    gold: Sequence[Sequence[LabelledItem]],
    predicted: Sequence[Sequence[LabelledItem]],
    *,
    are_aligned: bool,
) -> LabelReport:
    """Score the `predicted` items of each example against its `gold` items, by label.

    Args:
        gold: The items of each example.
        predicted: Likewise.
        are_aligned: Whether both have the same keys in the same order, which gives a confusion
            matrix.
    """
    gold_counts = Counter(label for items in gold for _, label in items)
    predicted_counts = Counter(label for items in predicted for _, label in items)
    match_counts: Counter[str] = Counter()
    confusion: dict[str, dict[str, int]] = {}
    for gold_items, predicted_items in zip(gold, predicted, strict=True):
        match_counts.update(label for _, label in set(gold_items) & set(predicted_items))
        if are_aligned:
            for (_, expected), (_, actual) in zip(gold_items, predicted_items, strict=True):
                counts = confusion.setdefault(expected, {})
                counts[actual] = counts.get(actual, 0) + 1
    scores = {
        label: LabelScores(
            precision=match_counts[label] / max(predicted_counts[label], 1),
            recall=match_counts[label] / max(gold_counts[label], 1),
            f1=2 * match_counts[label] / (gold_counts[label] + predicted_counts[label]),
            support=gold_counts[label],
        )
        for label in sort_labels(gold_counts | predicted_counts)
    }
    return LabelReport(scores, confusion)
