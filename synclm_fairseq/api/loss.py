"""The total loss, for a transformers model in a training loop of the user's own."""

import copy
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.checkpoints.hf_config import convert_config, validate_encoder_config
from synclm_fairseq.modeling.encoder.config import EncoderConfig
from synclm_fairseq.modeling.tensors import to_tensors
from synclm_fairseq.modeling.transformers_encoder.construction import get_model_class
from synclm_fairseq.modeling.transformers_encoder.encoder import TransformersEncoder
from synclm_fairseq.objectives.metrics import average_metrics, list_metric_names
from synclm_fairseq.objectives.total_loss import TotalLoss
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions


class _WrappedEncoder(TransformersEncoder):
    """The user's `hf_model` for one step, whose first forward pass goes through `wrapper`.

    A wrapper such as DistributedDataParallel prepares the backward pass when it is called.
    """

    def __init__(
        self, config: EncoderConfig, hf_model: Any, dtype: torch.dtype, wrapper: Any
    ) -> None:
        super().__init__(config, hf_model, dtype)
        self._pending_wrappers = [] if wrapper is hf_model else [wrapper]

    def run_base_model(self, **inputs: Any) -> Any:
        if not self._pending_wrappers:
            return super().run_base_model(**inputs)
        outputs = []

        def capture_output(module: nn.Module, arguments: Any, output: Any) -> Any:
            """Keep the base model's `output`, and give the head only one position."""
            outputs.append(output)
            return type(output)(**{**output, "last_hidden_state": output[0][:, :1]})

        with self.hf_model.base_model.register_forward_hook(capture_output):
            self._pending_wrappers.pop()(**inputs)
        return outputs[0]


def unwrap_model(model: nn.Module) -> Any:
    """Return the outermost transformers model in `model`."""
    return next(
        module for module in model.modules() if isinstance(module, transformers.PreTrainedModel)
    )


class SynclmLoss(nn.Module):
    """MLM plus the enabled objectives. Its parameters belong in the optimizer too.

    Args:
        model: A transformers encoder. Unless it is a masked language model, there is no MLM loss.
            The teacher for distillation is a copy of it, so create the loss before any training.
        objective: Selects and weights the objectives.
    """

    def __init__(self, model: Any, objective: ObjectiveOptions) -> None:
        super().__init__()
        validate_encoder_config("The model", model.config)
        has_lm_head = isinstance(model, get_model_class(model.config, "ForMaskedLM"))
        self._config = replace(convert_config(model.config), has_lm_head=has_lm_head)
        validated_objective = replace(objective)  # its fields may have been assigned
        self.objectives = TotalLoss(validated_objective, self._config).to(model.device)
        # A list keeps the teacher out of `parameters()` and `state_dict()`.
        self._teachers = []
        if self.objectives.uses_teacher:
            self._teachers.append(copy.deepcopy(model.base_model).requires_grad_(False).eval())

    def forward(self, model: Any, batch: Mapping[str, Any]) -> tuple[Tensor, dict[str, float]]:
        """Run `model` on `batch`, which is moved to the model's device.

        Args:
            model: The model in training. It may be wrapped, as by DistributedDataParallel.
            batch: An item of `Corpus.batches`, built for the same objective.

        Returns:
            The loss per masked token in nats, and the metrics of the training log.
        """
        if missing_names := [name for name in self.objectives if name not in batch["samples"]]:
            raise InputError(f"The batch was not made for the {missing_names[0]} objective.")
        max_positions = self._config.max_positions
        if max(batch["lengths"]) > max_positions:
            raise InputError(
                f"The corpus's block_length is above the model's limit, {max_positions}."
            )
        device = next(model.parameters()).device
        device_batch = to_tensors(dict(batch), device)
        special_ids = tuple(batch.get("special_ids", self._config.special_ids))
        config = replace(self._config, special_ids=special_ids)
        dtype = torch.float32
        if torch.is_autocast_enabled(device.type):
            dtype = torch.get_autocast_dtype(device.type)
        encoder = _WrappedEncoder(config, unwrap_model(model), dtype, wrapper=model)
        teacher = None
        if self._teachers:
            teacher = TransformersEncoder(config, self._teachers[0].to(device), dtype)
        with torch.autocast(device.type, enabled=False):  # the losses are in fp32
            output = self.objectives(encoder, device_batch, teacher)
        metrics = {name: mean for name, (mean, _) in average_metrics(output.metric_sums).items()}
        # A batch of corrupted sentences alone has no masked tokens and no arcs.
        undefined_metrics = dict.fromkeys(list_metric_names(output.metric_sums), math.nan)
        return output.loss / output.sample_size, undefined_metrics | metrics
