"""Conversion of a transformers configuration to an `EncoderConfig`, which selects the backend."""

import copy
import json
from dataclasses import replace
from typing import Any

import torch

from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.encoder.config import EncoderConfig
from synclm_fairseq.modeling.encoder.roberta import FIRST_POSITION
from synclm_fairseq.modeling.families.base import FastLayout
from synclm_fairseq.modeling.families.registry import get_family
from synclm_fairseq.modeling.transformers_encoder.construction import (
    MODEL_MAPPINGS,
    get_model_class,
)

# A path, a reference to remote code, and values that describe the files instead of the model.
_OMITTED_CONFIG_KEYS = ("_name_or_path", "auto_map", "dtype", "torch_dtype", "transformers_version")
_REQUIRED_SIZES = ("vocab_size", "num_hidden_layers", "hidden_size", "max_position_embeddings")


def validate_encoder_config(model_name: str, hf_config: Any) -> None:
    """Raise `InputError` unless `hf_config`, of the model `model_name`, is a text encoder's."""
    is_decoder = any(getattr(hf_config, name, 0) for name in ("is_decoder", "is_encoder_decoder"))
    has_sizes = all(isinstance(getattr(hf_config, name, None), int) for name in _REQUIRED_SIZES)
    if is_decoder or not has_sizes or type(hf_config) not in MODEL_MAPPINGS["ForMaskedLM"]:
        description = "decoder" if is_decoder else "model"
        raise InputError(
            f"{model_name} is a {hf_config.model_type} {description}. Only an encoder, such as "
            "RoBERTa, BERT or ModernBERT, can be trained."
        )


def convert_config(hf_config: Any, *, has_pair_token_types: bool = False) -> EncoderConfig:
    """Describe the encoder `hf_config`, assuming that it has an MLM head and fairseq's special ids.

    Args:
        hf_config: A configuration that passes `validate_encoder_config`.
        has_pair_token_types: Whether its tokenizer gives a pair's second text the token type 1.
    """
    stored_values = json.loads(hf_config.to_json_string(use_diff=False))
    for key in _OMITTED_CONFIG_KEYS:
        stored_values.pop(key, None)
    type_count = getattr(hf_config, "type_vocab_size", 0)
    hidden_size = hf_config.hidden_size
    config = EncoderConfig(
        vocabulary_size=hf_config.vocab_size,
        num_layers=hf_config.num_hidden_layers,
        hidden_size=hidden_size,
        intermediate_size=stored_values.get("hidden_dim")
        or getattr(hf_config, "intermediate_size", 4 * hidden_size),
        num_heads=getattr(hf_config, "num_attention_heads", 1),
        max_positions=hf_config.max_position_embeddings,
        layer_norm_eps=getattr(hf_config, "layer_norm_eps", EncoderConfig.layer_norm_eps),
        model_type=hf_config.model_type,
        has_pair_token_types=has_pair_token_types and type_count > 1,
        hf_config=json.dumps(stored_values),
    )
    layout = get_family(hf_config.model_type).fast_layout
    if layout is None or not _has_required_values(hf_config, layout):
        return _describe_transformers_model(hf_config, config)
    first_position = FIRST_POSITION if layout.is_roberta else 0
    embedding_size = hidden_size
    if "project_embeddings" in layout.encoder_modules:
        embedding_size = hf_config.embedding_size
    has_token_types = "embed_token_types" in layout.encoder_modules
    if layout.is_roberta:
        has_token_types = config.has_pair_token_types
    return replace(
        config,
        max_positions=config.max_positions - first_position,
        layer_norm_eps=layout.fixed_layer_norm_eps or config.layer_norm_eps,
        first_position=first_position,
        embedding_size=0 if embedding_size == hidden_size else embedding_size,
        num_token_types=type_count if has_token_types else 0,
        has_pair_token_types=config.has_pair_token_types and has_token_types,
    )


def _has_required_values(hf_config: Any, layout: FastLayout) -> bool:
    return all(
        getattr(hf_config, name, value) == value
        for name, value in layout.required_config_values.items()
    )


def _describe_transformers_model(hf_config: Any, config: EncoderConfig) -> EncoderConfig:
    """Complete `config` with what only the modules of the model `hf_config` show."""
    has_token_classifier = type(hf_config) in MODEL_MAPPINGS["ForTokenClassification"]
    class_suffix = "ForTokenClassification" if has_token_classifier else ""
    with torch.device("meta"):
        hf_model = get_model_class(hf_config, class_suffix)(copy.deepcopy(hf_config))
    own_modules = {key.partition(".")[0] for key, _ in hf_model.named_parameters()}
    own_modules -= {hf_model.base_model_prefix, get_family(config.model_type).token_head_module}
    # RoBERTa's kin leave the position embeddings up to the padding index unused.
    embeddings = getattr(hf_model.base_model, "embeddings", None)
    padding_index = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
    first_position = 0 if padding_index is None else padding_index + 1
    return replace(
        config,
        max_positions=config.max_positions - first_position,
        first_position=first_position,
        uses_transformers=True,
        has_token_classifier=own_modules == {"classifier"}
        and isinstance(hf_model.classifier, torch.nn.Linear),
    )
