"""Building transformers' models from an `EncoderConfig` and weights in memory."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor

from synclm_fairseq.call_context import restore_after_call
from synclm_fairseq.errors import InputError, summarize_error
from synclm_fairseq.modeling.encoder.config import HF_KEY_PREFIX, EncoderConfig, RuntimeConfig

# The model classes of each task, by the suffix of their names. "" is the base model.
MODEL_MAPPINGS = {
    "": transformers.MODEL_MAPPING,
    "ForMaskedLM": transformers.MODEL_FOR_MASKED_LM_MAPPING,
    "ForSequenceClassification": transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING,
    "ForTokenClassification": transformers.MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING,
}
# The names that families give to each dropout rate of `RuntimeConfig`.
_DROPOUT_NAMES = {
    "dropout": ("hidden_dropout_prob", "dropout", "embedding_dropout", "mlp_dropout"),
    "attention_dropout": ("attention_probs_dropout_prob", "attention_dropout"),
    "activation_dropout": ("activation_dropout",),
}


class BuiltModel(NamedTuple):
    """A transformers model, and the keys of those of its weights that are random."""

    hf_model: Any
    missing_keys: list[str]


def configure_logging() -> None:
    """Silence transformers' warnings and progress bars. The callers report what matters."""
    restore_after_call(transformers.logging.set_verbosity, transformers.logging.get_verbosity())
    if transformers.logging.is_progress_bar_enabled():
        restore_after_call(transformers.logging.enable_progress_bar)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def build_hf_config(config: EncoderConfig, **config_values: Any) -> Any:
    """Return the transformers configuration that `config` stores, with `config_values` changed."""
    return transformers.AutoConfig.for_model(**json.loads(config.hf_config) | config_values)


def get_model_class(hf_config: Any, class_suffix: str) -> Any:
    """Return the class of the family `hf_config` whose name ends in `class_suffix`.

    Raises:
        InputError: If transformers has none.
    """
    mapping = MODEL_MAPPINGS[class_suffix]
    if type(hf_config) not in mapping:
        raise InputError(f"transformers has no {hf_config.model_type} model {class_suffix}.")
    return mapping[type(hf_config)]


def build_hf_model(
    hf_config: Any, class_suffix: str, weights: Mapping[str, Tensor], runtime_config: RuntimeConfig
) -> BuiltModel:
    """Build a transformers model with fp32 weights.

    Args:
        hf_config: Its configuration, whose dropout rates are replaced in place.
        class_suffix: A key of `MODEL_MAPPINGS`.
        weights: Tensors by `HF_KEY_PREFIX` and their keys in transformers. Unused ones are ignored,
            and missing ones are sampled from torch's global RNG.
        runtime_config: Gives the dropout rates.

    Raises:
        InputError: If a weight has the wrong shape.
    """
    configure_logging()
    for rate_name, config_names in _DROPOUT_NAMES.items():
        for config_name in config_names:
            if hasattr(hf_config, config_name):
                setattr(hf_config, config_name, getattr(runtime_config, rate_name))
    state_dict = {key.removeprefix(HF_KEY_PREFIX): tensor for key, tensor in weights.items()}
    try:
        hf_model, loading_info = get_model_class(hf_config, class_suffix).from_pretrained(
            None,
            config=hf_config,
            state_dict=state_dict,
            dtype=torch.float32,
            output_loading_info=True,
        )
    except RuntimeError as error:
        raise InputError(
            f"The weights do not fit a {hf_config.model_type} model: {summarize_error(error)}"
        ) from error
    return BuiltModel(hf_model, sorted(loading_info["missing_keys"]))


def create_autocast(parameter: Tensor, dtype: torch.dtype) -> torch.autocast:
    """Return the context for matmuls in `dtype`, in a model that has `parameter`."""
    is_enabled = dtype != torch.float32 and parameter.dtype == torch.float32
    return torch.autocast(parameter.device.type, dtype if is_enabled else None, enabled=is_enabled)
