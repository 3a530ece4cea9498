"""Scoring a task's predictions against its gold answers."""

from collections.abc import Sequence

import numpy as np

from synclm_fairseq.evaluation.metrics import SufficientStatistics
from synclm_fairseq.evaluation.result_records import DisplayExample
from synclm_fairseq.finetuning.datasets.task_specs import Answer, Example, TaskSpec
from synclm_fairseq.finetuning.task_types.registry import get_task_type


def compute_statistics(
    task: TaskSpec, examples: Sequence[Example], predictions: Sequence[Answer]
) -> SufficientStatistics:
    """Return the statistics of each metric of `task`, for the `predictions` of `examples`."""
    return get_task_type(task).compute_statistics(examples, predictions)


def compute_validation_score(task: TaskSpec, scores: dict[str, float]) -> float:
    """Return the mean of `task.selection_metrics` in `scores`. The highest selects the model."""
    return float(np.mean([scores[metric] for metric in task.selection_metrics]))


def build_display_examples(task: TaskSpec, examples: Sequence[Example]) -> list[DisplayExample]:
    """Format the text and gold answer of the labelled `examples` of `task` for a report."""
    task_type = get_task_type(task)
    return [
        DisplayExample(
            task_type.format_input(example), task_type.format_answer(example, example.gold)
        )
        for example in examples
    ]
