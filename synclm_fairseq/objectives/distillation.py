"""Hidden-state distillation from the frozen initial model, which limits forgetting."""

import torch
from torch import Tensor

from synclm_fairseq.modeling.encoder.config import EncoderConfig
from synclm_fairseq.modeling.encoder.packing import Packing
from synclm_fairseq.objectives.base import Objective, ObjectiveContext, ObjectiveOutput
from synclm_fairseq.objectives.metrics import MetricSum
from synclm_fairseq.syntax.sampling.batch import Sample
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions

EPSILON = 1e-6  # lower bound of a block's variance


def compute_distillation_loss(
    hidden_states: Tensor, teacher_hidden_states: Tensor, packing: Packing
) -> Tensor:
    """Return each block's squared error, divided by the teacher's variance in that block.

    Args:
        hidden_states: (tokens, hidden_size).
        teacher_hidden_states: (tokens, hidden_size), without gradient.
        packing: The layout of the tokens.

    Returns:
        (blocks,), in fp32.
    """
    block_indices = (packing.positions == 0).cumsum(0) - 1
    targets = teacher_hidden_states.float()

    def sum_per_block(values: Tensor) -> Tensor:
        sums = values.new_zeros(len(packing.lengths), *values.shape[1:])
        return sums.index_add(0, block_indices, values)

    target_means = sum_per_block(targets) / packing.offsets.diff()[:, None]
    squared_deviations = sum_per_block((targets - target_means[block_indices]).square().sum(1))
    squared_errors = sum_per_block((hidden_states.float() - targets).square().sum(1))
    return squared_errors / squared_deviations.clamp_min(EPSILON)


class Distillation(Objective, name="distillation"):
    """The normalized MSE of the last layer against the teacher's, on the same masked input."""

    uses_teacher = True

    def __init__(self, options: ObjectiveOptions, config: EncoderConfig) -> None:
        super().__init__(options, config)
        self.layers = [config.num_layers]

    def forward(self, context: ObjectiveContext, sample: Sample[Tensor]) -> ObjectiveOutput:
        assert context.teacher is not None
        with torch.no_grad():
            teacher_outputs = context.teacher.encode(context.tokens, context.packing, self.layers)
        (layer,) = self.layers
        losses = compute_distillation_loss(
            context.layer_outputs[layer].hidden_states,
            teacher_outputs[layer].hidden_states,
            context.packing,
        )
        return ObjectiveOutput(losses)

    def compute_metrics(
        self, output: ObjectiveOutput, term_weights: Tensor
    ) -> dict[str, MetricSum]:
        """Log `drift`, the mean loss over masked tokens. It is a ratio, so it is not in bits."""
        total = (output.losses.detach() * term_weights).sum()
        return {"drift": MetricSum(total, term_weights.sum())}
