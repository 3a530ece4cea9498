"""The total loss of a batch: MLM plus the weighted objectives."""

import importlib
import pkgutil
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.encoder.config import EncoderConfig
from synclm_fairseq.modeling.encoder.interface import LayerOutput, StepEncoder
from synclm_fairseq.modeling.encoder.packing import Packing, gather_rows
from synclm_fairseq.objectives.base import (
    OBJECTIVES,
    Encoder,
    EncoderInput,
    Objective,
    ObjectiveContext,
)
from synclm_fairseq.objectives.metrics import MetricSum, convert_to_bits, flatten_metrics
from synclm_fairseq.syntax.sampling.batch import PretrainingBatch
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions

# Importing a module of this package registers its objectives.
for _module in pkgutil.iter_modules([str(Path(__file__).parent)]):
    importlib.import_module(f"{__package__}.{_module.name}")


class LossOutput(NamedTuple):
    """The result of one batch.

    Attributes:
        loss: The summed loss, in nats.
        sample_size: The batch's `sample_size`, which divides the gradient.
        metric_sums: Scalars that add up over batches, for `average_metrics`.
    """

    loss: Tensor
    sample_size: int
    metric_sums: dict[str, Tensor | float]


def _encode_together(
    model: StepEncoder, inputs: Sequence[EncoderInput], output_layers: Collection[int]
) -> list[Mapping[int, LayerOutput]]:
    """Run all `inputs` in one forward pass, and return the `output_layers` of each.

    Separate passes would each launch every kernel, and compute a gradient of every weight.
    """
    tokens = torch.cat([item.tokens for item in inputs])
    lengths = [length for item in inputs for length in item.lengths]
    layer_outputs = model.encode(
        tokens, Packing.from_lengths(lengths, tokens.device), output_layers
    )
    offsets = accumulate((sum(item.lengths) for item in inputs), initial=0)
    return [
        {
            layer: output.select_tokens(slice(start, stop), max(item.lengths, default=0))
            for layer, output in layer_outputs.items()
        }
        for item, (start, stop) in zip(inputs, pairwise(offsets), strict=True)
    ]


class TotalLoss(nn.ModuleDict):
    """The enabled objectives, by name. It holds their parameters, and not the model's.

    Args:
        options: Selects and weights the objectives.
        config: The encoder's sizes.

    Attributes:
        uses_teacher: Whether `forward` needs the frozen initial model.

    Raises:
        InputError: If `options` names a layer or an objective that the encoder lacks.
    """

    def __init__(self, options: ObjectiveOptions, config: EncoderConfig) -> None:
        objectives = {name: OBJECTIVES[name](options, config) for name in options.weights}
        if not config.has_lm_head and objectives.keys() <= {"distillation"}:
            raise InputError(
                "The model has no MLM head, and no syntactic objective is enabled, so nothing "
                "would be trained. Choose another --objective."
            )
        super().__init__(objectives)
        self._has_lm_head = config.has_lm_head
        self.uses_teacher = any(objective.uses_teacher for objective in objectives.values())
        self._weights = options.weights
        self._last_layer = config.num_layers
        self._output_layers = {self._last_layer}.union(
            *(objective.layers for objective in objectives.values())
        )

    def forward(
        self,
        model: StepEncoder,
        batch: PretrainingBatch[Tensor],
        teacher: Encoder | None = None,
    ) -> LossOutput:
        """Run `model` on `batch`. `teacher` is required if `uses_teacher` is set."""
        tokens = batch["tokens"]
        if not self._has_lm_head:  # such a model has never seen `<mask>`
            tokens = tokens.index_copy(0, batch["masked"], batch["targets"])
        packing = Packing(batch["positions"], batch["offsets"], batch["lengths"])
        extra_inputs = {
            name: extra_input
            for name, objective in self.items()
            if (extra_input := cast(Objective, objective).get_extra_input(batch["samples"][name]))
        }
        if extra_inputs:
            inputs = [EncoderInput(tokens, packing.lengths), *extra_inputs.values()]
            layer_outputs, *outputs = _encode_together(model, inputs, self._output_layers)
        else:
            layer_outputs, outputs = model.encode(tokens, packing, self._output_layers), []
        extra_outputs = dict(zip(extra_inputs, outputs, strict=True))
        context = ObjectiveContext(tokens, packing, layer_outputs, model, teacher, extra_outputs)

        objective_losses = []
        metrics = {}
        for name, weight in self._weights.items():
            objective = cast(Objective, self[name])
            output = objective(context, batch["samples"][name])
            term_weights = batch["term_weights"][name].float()
            objective_losses.append(weight * (output.losses * term_weights).sum())
            metrics.update(objective.compute_metrics(output, term_weights))

        if self._has_lm_head:
            # Last, so that every forward pass shares the output layer's embedding gradient.
            last_states = layer_outputs[self._last_layer].hidden_states
            masked_states = gather_rows(last_states, batch["masked"])
            mlm_loss = model.compute_mlm_loss(masked_states, batch["targets"])
            mlm_metric = MetricSum(convert_to_bits(mlm_loss), len(batch["masked"]))
            metrics = {"mlm_loss": mlm_metric} | metrics
            loss = sum(objective_losses, start=mlm_loss)
        else:
            # The last layer is in every loss, so that no parameter lacks a gradient.
            loss = sum(
                objective_losses, start=layer_outputs[self._last_layer].hidden_states[:0].sum()
            )
        sample_size = batch["sample_size"]
        loss_metric = MetricSum(convert_to_bits(loss), sample_size)
        return LossOutput(loss, sample_size, flatten_metrics({"loss": loss_metric} | metrics))
