"""The decision threshold with the best validation score."""

from collections.abc import Sequence
from typing import NamedTuple

from synclm_fairseq.evaluation.metrics import compute_scores
from synclm_fairseq.finetuning.datasets.task_specs import Example
from synclm_fairseq.finetuning.scoring import compute_validation_score
from synclm_fairseq.finetuning.task_types.base import TaskType
from synclm_fairseq.finetuning.task_types.candidates import DEFAULT_THRESHOLD, Candidates

# By distance from the default, which then wins a tie. A finer grid would fit the set's noise.
_THRESHOLDS = sorted(
    (step / 20 for step in range(1, 20)), key=lambda value: abs(value - DEFAULT_THRESHOLD)
)


class ThresholdChoice(NamedTuple):
    """A value for `synclm predict --threshold`. The keys are stored.

    Attributes:
        threshold: The best threshold.
        validation_score: The validation score with it.
        default_validation_score: The validation score with the default threshold.
    """

    threshold: float
    validation_score: float
    default_validation_score: float


def find_best_threshold(
    task_type: TaskType, labels: Sequence[str], examples: Sequence[Example], candidates: Candidates
) -> ThresholdChoice | None:
    """Return the best threshold, or None if `task_type` has none for `labels`.

    Args:
        task_type: The task, whose selection metrics are maximized.
        labels: The names of the head's outputs.
        examples: The validation examples.
        candidates: The model's output for them.
    """
    if not task_type.has_threshold(labels):
        return None
    validation_scores = {}
    for threshold in _THRESHOLDS:
        predictions = task_type.decode_candidates(candidates, labels, examples, threshold)
        scores = compute_scores(task_type.compute_statistics(examples, predictions))
        validation_scores[threshold] = compute_validation_score(task_type.spec, scores)
    best_threshold = max(validation_scores, key=validation_scores.__getitem__)
    return ThresholdChoice(
        best_threshold, validation_scores[best_threshold], validation_scores[DEFAULT_THRESHOLD]
    )
