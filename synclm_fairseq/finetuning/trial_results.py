"""The stored result of a finished trial."""

from collections.abc import Mapping, Sequence
from typing import Any

from synclm_fairseq.evaluation.result_records import TrialResult
from synclm_fairseq.finetuning.datasets.task_specs import Answer, Example
from synclm_fairseq.finetuning.finetuned_model import FinetunedModel
from synclm_fairseq.finetuning.label_scores import compute_label_report
from synclm_fairseq.finetuning.task_types.registry import get_task_type
from synclm_fairseq.finetuning.trial import TrialConfig


def build_trial_result(
    model: FinetunedModel,
    trial_config: TrialConfig,
    examples: Sequence[Example],
    predictions: Sequence[Answer],
    details: Mapping[str, Any],
) -> TrialResult:
    """Score a trial.

    Args:
        model: The trial's best model.
        trial_config: Its hyperparameters.
        examples: The scored split.
        predictions: The answers of `model` for `examples`.
        details: JSON values to store beside the scores by label.
    """
    task_type = get_task_type(model.task)
    pairs = list(zip(examples, predictions, strict=True))
    label_report = compute_label_report(
        [task_type.list_labelled_items(example.gold) for example in examples],
        [task_type.list_labelled_items(answer) for answer in predictions],
        are_aligned=task_type.has_confusion_matrix,
    )
    return TrialResult(
        statistics=task_type.compute_statistics(examples, predictions),
        is_correct=[task_type.is_correct(example.gold, answer) for example, answer in pairs],
        predictions=[task_type.format_answer(example, answer) for example, answer in pairs],
        setting=trial_config.setting,
        seed=trial_config.seed,
        validation_score=model.validation_score,
        details={**details, **label_report.to_dict()},
    )
