"""The choice between the fast encoder and transformers, which is imported only if it is needed."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.encoder.classifier import (
    Classifier,
    ClassifierConfig,
    initialize_head_weights,
)
from synclm_fairseq.modeling.encoder.config import EncoderConfig, RuntimeConfig
from synclm_fairseq.modeling.encoder.frozen_linear import FrozenLinear
from synclm_fairseq.modeling.encoder.interface import PretrainedEncoder, StepEncoder
from synclm_fairseq.modeling.encoder.roberta import Roberta
from synclm_fairseq.modeling.encoder.training_step import TrainingStep

if TYPE_CHECKING:
    from synclm_fairseq.modeling.transformers_encoder.classifier import TransformersClassifier


def build_encoder(
    config: EncoderConfig, weights: Mapping[str, Tensor] | None, runtime_config: RuntimeConfig
) -> PretrainedEncoder:
    """Build the encoder `config` around `weights`, or with None for a checkpoint to load later.

    `runtime_config` gives the compute dtype, and the dropout rates in training mode.
    """
    if not config.uses_transformers:
        return Roberta(config, weights, runtime_config)
    from synclm_fairseq.modeling.transformers_encoder.encoder import TransformersEncoder

    return TransformersEncoder.from_weights(config, weights, runtime_config).train()


def start_training_step(encoder: PretrainedEncoder) -> StepEncoder:
    """Return `encoder` as the losses of one training step use it."""
    if isinstance(encoder, Roberta):
        return TrainingStep(encoder)
    assert isinstance(encoder, StepEncoder)
    return encoder


def validate_sla_support(config: EncoderConfig) -> None:
    """Raise `InputError` if the encoder `config` cannot have syntax-aware local attention."""
    if config.uses_transformers:
        raise InputError(
            f"--sla changes the attention of the fast encoder, and this {config.model_type} model "
            "runs on transformers. Omit --sla."
        )


def add_head_weights(
    config: ClassifierConfig, pretrained_weights: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Return `pretrained_weights`, and those that the classifier `config` adds, sampled anew."""
    if not config.encoder.uses_transformers:
        return {**initialize_head_weights(config), **pretrained_weights}
    from synclm_fairseq.modeling.transformers_encoder.classifier import TransformersClassifier

    classifier = TransformersClassifier(
        config, pretrained_weights, RuntimeConfig(), has_new_head=True
    )
    return classifier.state_dict()


def build_classifier(
    config: ClassifierConfig, weights: Mapping[str, Tensor], runtime_config: RuntimeConfig
) -> "Classifier | TransformersClassifier":
    """Build the classifier `config` around `weights`. It maps a `ClassifierBatch` to logits.

    Raises:
        InputError: If `weights` lacks a parameter.
    """
    if not config.encoder.uses_transformers:
        return Classifier(config, weights, runtime_config)
    from synclm_fairseq.modeling.transformers_encoder.classifier import TransformersClassifier

    return TransformersClassifier(config, weights, runtime_config)


def freeze_model[Model: nn.Module](model: Model, device: torch.device, dtype: torch.dtype) -> Model:
    """Put `model` on `device` in evaluation mode, without gradients, and return it.

    The fast encoder's linear layers are cast to `dtype` once, instead of in every forward pass.
    """
    model.to(device).eval().requires_grad_(False)
    if isinstance(model, Roberta | Classifier):
        for name, module in list(model.named_modules()):
            is_fp32_layer = "." not in name or name.endswith(".gate")  # a task's head, SLA's gate
            if isinstance(module, nn.Linear) and not is_fp32_layer:
                model.set_submodule(name, FrozenLinear(module.to(dtype)))
    return model
