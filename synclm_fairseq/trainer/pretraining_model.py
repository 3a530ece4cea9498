"""Either backend's encoder as the model of `--arch roberta_base`."""

from argparse import Namespace
from contextlib import nullcontext
from typing import Any, TypedDict, overload

import torch
from fairseq.models import BaseFairseqModel
from fairseq.models.roberta import RobertaModel, base_architecture
from omegaconf import OmegaConf, open_dict
from torch import Tensor, nn

from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.backends import build_encoder, start_training_step
from synclm_fairseq.modeling.checkpoints.fairseq_import import (
    ROBERTA_FIXED_ARGS,
    get_fairseq_size_args,
)
from synclm_fairseq.modeling.checkpoints.pretrained_model import PretrainedModel
from synclm_fairseq.modeling.encoder.config import RuntimeConfig
from synclm_fairseq.modeling.encoder.packing import Packing
from synclm_fairseq.objectives.base import Encoder
from synclm_fairseq.objectives.total_loss import LossOutput, TotalLoss
from synclm_fairseq.options import format_flag
from synclm_fairseq.syntax.sampling.batch import PretrainingBatch
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from synclm_fairseq.syntax.symbols import PAD

_UNSUPPORTED_OPTIONS = (
    "encoder_layerdrop",
    "encoder_layers_to_keep",
    "quant_noise_pq",
    "quant_noise_scalar",
    "checkpoint_activations",
    "mha_heads_to_keep",
    "ffn_blocks_to_remove",
)
_DISABLED_VALUES = (None, 0, -1, "")
_DROPOUT_OPTIONS = ("dropout", "attention_dropout", "activation_dropout")


def apply_encoder_config(model_args: Any, model: PretrainedModel) -> None:
    """Set the architecture in `model_args`, fairseq's `model` section, to that of `model`.

    Raises:
        InputError: If a flag contradicts `model`, is unsupported, or is out of range.
    """
    if not str(getattr(model_args, "_name", "")).startswith(("roberta", "xlm")):
        raise InputError(
            "Give --arch roberta_base for every family: the model sets the architecture."
        )
    default_args = Namespace(max_positions=None)
    base_architecture(default_args)
    # The section is a DictConfig under Hydra, and otherwise a Namespace.
    with open_dict(model_args) if OmegaConf.is_config(model_args) else nullcontext():
        for name in _UNSUPPORTED_OPTIONS:
            if getattr(model_args, name, None) not in _DISABLED_VALUES:
                raise InputError(f"{format_flag(name)} is not supported by this task.")
        for name, value in (get_fairseq_size_args(model.config) | ROBERTA_FIXED_ARGS).items():
            requested_value = getattr(model_args, name, None)
            if requested_value not in (None, value, getattr(default_args, name)):
                raise InputError(
                    f"Shape mismatch: the flags ask for {name}={requested_value}, and {model.name} "
                    f"has {value}. Give --arch roberta_base alone: the model sets the architecture."
                )
            setattr(model_args, name, value)
        base_architecture(model_args)
    for name in _DROPOUT_OPTIONS:
        if not 0 <= getattr(model_args, name) < 1:
            raise InputError(f"{format_flag(name)} must be at least 0 and below 1.")


class ExtraOutputs(TypedDict):
    """The second result of fairseq's `RobertaModel.forward`.

    Attributes:
        inner_states: If requested, (length, batch, hidden_size) for the embeddings and each layer.
    """

    inner_states: list[Tensor] | None


class PretrainingModel(RobertaModel):
    """The encoder and the objectives' parameters, in one module for one distributed wrapper.

    Args:
        args: fairseq's `model` section, after `apply_encoder_config`.
        model: The encoder's sizes and weights. Without weights, a checkpoint must supply them.
        dtype: The compute dtype of the matmuls.
        compiled: Whether to run the layers through `torch.compile`.
        objective: Selects and weights the losses beside MLM.
    """

    def __init__(
        self,
        args: Any,
        model: PretrainedModel,
        dtype: torch.dtype,
        *,
        compiled: bool,
        objective: ObjectiveOptions,
    ) -> None:
        BaseFairseqModel.__init__(self)  # `RobertaModel.__init__` would draw random weights.
        runtime_config = RuntimeConfig(
            dtype,
            compiled=compiled,
            dropout=args.dropout,
            attention_dropout=args.attention_dropout,
            activation_dropout=args.activation_dropout,
        )
        # Cloned, because the weights may be memory-mapped from a file that the run will replace.
        weights = {name: tensor.clone() for name, tensor in model.weights.items()}
        self.args = args
        self.encoder = build_encoder(model.config, weights or None, runtime_config)
        self.classification_heads = nn.ModuleDict()
        self.objectives = TotalLoss(objective, model.config)

    @overload
    def forward(
        self, src_tokens: PretrainingBatch[Tensor], *, teacher: Encoder | None = None
    ) -> LossOutput: ...

    @overload
    def forward(self, src_tokens: Tensor, **kwargs: Any) -> tuple[Tensor, ExtraOutputs]: ...

    def forward(
        self,
        src_tokens: PretrainingBatch[Tensor] | Tensor,
        *,
        teacher: Encoder | None = None,
        **kwargs: Any,
    ) -> LossOutput | tuple[Tensor, ExtraOutputs]:
        """Compute the loss of a training batch, or run padded tokens as fairseq's RoBERTa does.

        Both go through `forward`, because a distributed wrapper intercepts no other method.

        Args:
            src_tokens: A packed batch, or (batch, length) padded token ids. fairseq fixes the name.
            teacher: For a packed batch, the frozen initial model, if an objective needs it.
            kwargs: For padded tokens, the keyword arguments of `RobertaModel.forward`.
        """
        if isinstance(src_tokens, Tensor):
            return self._forward_padded(src_tokens, **kwargs)
        return self.objectives(start_training_step(self.encoder), src_tokens, teacher)

    def _forward_padded(
        self,
        padded_tokens: Tensor,
        *,
        features_only: bool = False,
        return_all_hiddens: bool = False,
        classification_head_name: str | None = None,
        masked_tokens: Tensor | None = None,
        **unused: Any,
    ) -> tuple[Tensor, ExtraOutputs]:
        is_token = padded_tokens != PAD

        def pad_states(hidden_states: Tensor) -> Tensor:
            """(tokens, hidden_size) -> (batch, length, hidden_size), with zeros at the padding."""
            padded_states = hidden_states.new_zeros(*is_token.shape, hidden_states.shape[-1])
            return padded_states.masked_scatter(is_token[..., None], hidden_states)

        encoder = self.encoder
        last_layer = encoder.config.num_layers
        output_layers = range(0 if return_all_hiddens else last_layer, last_layer + 1)
        layer_outputs = encoder.encode(*Packing.from_padded(padded_tokens), output_layers)
        output = pad_states(layer_outputs[last_layer].hidden_states)
        if classification_head_name is not None:
            output = self.classification_heads[classification_head_name](output)
        elif not features_only:
            if masked_tokens is not None:
                output = output[masked_tokens]
            logits = encoder.compute_lm_logits(output.flatten(0, -2))
            output = logits.unflatten(0, output.shape[:-1])
        inner_states = [
            pad_states(layer_output.hidden_states).transpose(0, 1)
            for layer_output in layer_outputs.values()
        ]
        return output, {"inner_states": inner_states if return_all_hiddens else None}

    def max_positions(self) -> int:
        """Return the maximum sequence length."""
        return self.encoder.config.max_positions
