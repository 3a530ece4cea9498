"""The part of an import that needs transformers: the description, and the reference model."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor

from synclm_fairseq.corpus.tokenizers.vocabulary import Vocabulary
from synclm_fairseq.errors import InputError, summarize_error
from synclm_fairseq.modeling.checkpoints.hf_config import convert_config, validate_encoder_config
from synclm_fairseq.modeling.checkpoints.hf_tokenizer import read_tokenizer
from synclm_fairseq.modeling.checkpoints.hf_weights import (
    ImportedWeights,
    add_base_prefix,
    get_architecture,
    make_missing_weight_error,
)
from synclm_fairseq.modeling.checkpoints.hub import load_pretrained
from synclm_fairseq.modeling.checkpoints.pretrained_model import PretrainedModel
from synclm_fairseq.modeling.encoder.config import HF_KEY_PREFIX, EncoderConfig
from synclm_fairseq.modeling.families.registry import get_family
from synclm_fairseq.modeling.transformers_encoder.encoder import HeadlessModel
from synclm_fairseq.syntax.symbols import PAD


def describe_model(model_name: str) -> tuple[EncoderConfig, Vocabulary]:
    """Import the configuration and the tokenizer of the name or directory `model_name`.

    Raises:
        InputError: If the model is not an encoder, or its tokenizer does not match it.
    """
    hf_config = load_pretrained(transformers.AutoConfig, model_name)
    validate_encoder_config(model_name, hf_config)
    vocabulary, has_pair_token_types = read_tokenizer(model_name, hf_config.vocab_size)
    config = convert_config(hf_config, has_pair_token_types=has_pair_token_types)
    return replace(config, special_ids=vocabulary.special_ids), vocabulary


def load_hf_model(model_name: str, *, has_lm_head: bool) -> tuple[Any, dict[str, Any]]:
    """Return transformers' masked or base model of `model_name` in fp32, and its loading report."""
    auto_class = transformers.AutoModelForMaskedLM if has_lm_head else transformers.AutoModel
    return load_pretrained(auto_class, model_name, dtype=torch.float32, output_loading_info=True)


def load_transformers_weights(
    model_name: str, config: EncoderConfig, file_weights: Mapping[str, Tensor]
) -> ImportedWeights:
    """Import `model_name`, whose files hold `file_weights`, for the transformers backend `config`.

    Raises:
        InputError: If a weight is missing. A whole MLM head may be missing.
    """
    hf_model, loading_info = load_hf_model(model_name, has_lm_head=True)
    base_prefix = hf_model.base_model_prefix
    missing_keys = sorted(loading_info["missing_keys"])
    has_lm_head = "MaskedLM" in get_architecture(config) or not missing_keys
    for key in missing_keys:
        if has_lm_head or (key.startswith(f"{base_prefix}.") and "pooler" not in key):
            raise make_missing_weight_error(model_name, key)

    # transformers does not report the unused weights that match these patterns.
    unused_patterns = ["pooler", *(hf_model._keys_to_ignore_on_load_unexpected or ())]
    unused_keys = {key.removeprefix(f"{base_prefix}.") for key in loading_info["unexpected_keys"]}
    if not has_lm_head:
        unused_keys.update(key for key in hf_model.state_dict() if not key.startswith(base_prefix))
        hf_model = HeadlessModel(hf_model.base_model)
        if get_family(config.model_type).token_head_module:
            config = replace(config, has_token_classifier=False)
    weights = hf_model.state_dict(prefix=HF_KEY_PREFIX)
    extra_weights = {
        key: tensor.clone()
        for key, tensor in add_base_prefix(file_weights, base_prefix).items()
        if HF_KEY_PREFIX + key not in weights
        and (
            key.removeprefix(f"{base_prefix}.") in unused_keys
            or any(re.search(pattern, key) for pattern in unused_patterns)
        )
    }
    return ImportedWeights(replace(config, has_lm_head=has_lm_head), weights, extra_weights)


def _compute_reference_logits(hf_model: Any, config: EncoderConfig, tokens: Tensor) -> Tensor:
    """Padded token ids (blocks, length) -> logits, or without an MLM head the hidden states."""
    source_ids = config.build_source_ids()
    output = hf_model(source_ids[tokens], attention_mask=(tokens != PAD).long())
    return output.logits[..., source_ids] if config.has_lm_head else output.last_hidden_state


def check_against_transformers(model: PretrainedModel, location: str, reference_name: str) -> float:
    """Compare the logits of `model` with those of the name or directory `location`.

    Returns:
        The largest absolute difference.

    Raises:
        InputError: If rounding does not explain it. The message names `reference_name`.
    """
    hf_model, _ = load_hf_model(location, has_lm_head=model.config.has_lm_head)
    reference = partial(_compute_reference_logits, hf_model, model.config)
    try:
        return model.check_logits(reference, reference_name)
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        if isinstance(error, InputError) or not model.config.uses_transformers:
            raise
        raise InputError(
            f"{model.name}: the transformers backend cannot run a {model.config.model_type} "
            f"model: {summarize_error(error)}"
        ) from error
