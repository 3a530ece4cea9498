"""The state of the head before the first update, where it is not just random."""

from dataclasses import replace

import torch

from synclm_fairseq.finetuning.schedule import HEAD_LR_MULTIPLIER, Schedule
from synclm_fairseq.finetuning.task_types.registry import get_task_type
from synclm_fairseq.finetuning.trial_inputs import TrialInputs


def initialize_head(inputs: TrialInputs, schedule: Schedule) -> TrialInputs:
    """Return `inputs` with the output bias and the head's learning rate of `schedule`.

    The scores of `regress` may be in any unit, so they are standardized first.
    """
    if inputs.task.is_general and inputs.task.task_type == "regression":
        inputs = inputs.standardize_targets()
    if not schedule.is_small_data:
        return inputs
    encoded = inputs.encoded_splits["train"]
    bias = get_task_type(inputs.task).compute_prior_bias(
        encoded.targets, encoded.row_count, len(inputs.labels)
    )
    head_weights = {"out_proj.bias": torch.tensor(bias, dtype=torch.float32)}
    return replace(inputs, head_weights=head_weights, head_lr_multiplier=HEAD_LR_MULTIPLIER)
