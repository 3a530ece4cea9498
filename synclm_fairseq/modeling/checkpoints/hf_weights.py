"""Reading the weight files of a Hugging Face directory, and converting them for the fast encoder.

Nothing here imports transformers.
"""

import json
import re
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor

from synclm_compat.legacy_serialization import enable_legacy_loading
from synclm_fairseq.errors import InputError, summarize_error
from synclm_fairseq.modeling.checkpoints.key_mapping import LM_HEAD_KEY_PREFIX, build_key_mapping
from synclm_fairseq.modeling.encoder.config import EncoderConfig
from synclm_fairseq.modeling.encoder.roberta import POSITION_EMBEDDINGS_KEY, TOKEN_EMBEDDINGS_KEY
from synclm_fairseq.modeling.families.registry import get_fast_layout

WEIGHTS_FILE = "model.safetensors"
_WEIGHT_FILES = (WEIGHTS_FILE, "pytorch_model.bin")  # in transformers' order of preference
_LEGACY_NAME_PATTERN = re.compile(r"(?<=LayerNorm\.)(gamma|beta)$")
_LEGACY_NAMES = {"gamma": "weight", "beta": "bias"}
_ROBERTA_TOKEN_TYPES_KEY = "roberta.embeddings.token_type_embeddings.weight"
_ROBERTA_POSITIONS_KEY = "roberta.embeddings.position_embeddings.weight"


class ImportedWeights(NamedTuple):
    """The attributes of a `PretrainedModel` that its weight files determine."""

    config: EncoderConfig
    weights: dict[str, Tensor]
    extra_weights: dict[str, Tensor]


def find_weight_files(directory: Path) -> list[Path]:
    """Return the weight file in `directory`, or its shards, or nothing if any is absent."""
    for file_name in _WEIGHT_FILES:
        if (directory / file_name).is_file():
            return [directory / file_name]
        if (index_path := directory / f"{file_name}.index.json").is_file():
            try:
                shard_names = set(json.loads(index_path.read_bytes())["weight_map"].values())
            except (KeyError, TypeError, ValueError) as error:
                raise InputError(f"{index_path} is damaged: {summarize_error(error)}") from error
            shard_paths = [directory / name for name in sorted(shard_names)]
            return shard_paths if all(map(Path.is_file, shard_paths)) else []
    return []


def read_weight_files(paths: list[Path]) -> dict[str, Tensor]:
    """Return the floating-point tensors of `paths` in fp32, with LayerNorm's current names.

    Raises:
        InputError: If a file is damaged, or holds a pickled object other than tensors.
    """
    weights = {}
    for path in paths:
        try:
            if path.suffix == ".safetensors":
                tensors = load_file(path)
            else:
                enable_legacy_loading()
                tensors = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
            for key, tensor in tensors.items():
                if tensor.is_floating_point():
                    new_key = _LEGACY_NAME_PATTERN.sub(lambda match: _LEGACY_NAMES[match[0]], key)
                    weights[new_key] = tensor.float()
        except Exception as error:  # a damaged pickle can raise any exception
            # torch's message would recommend an unrestricted load.
            raise InputError(
                f"{path} cannot be loaded: it is damaged, or holds more than tensors."
            ) from error
    return weights


def add_base_prefix(hf_weights: Mapping[str, Tensor], base_prefix: str) -> dict[str, Tensor]:
    """Give `hf_weights` the keys of a task model, if they are those of a bare base model."""
    if any(key.startswith(f"{base_prefix}.") for key in hf_weights):
        return dict(hf_weights)
    return {f"{base_prefix}.{key}": tensor for key, tensor in hf_weights.items()}


def get_architecture(config: EncoderConfig) -> str:
    """Return the transformers class that the model `config` was saved from, or "" if unknown."""
    class_names = json.loads(config.hf_config or "{}").get("architectures")
    return class_names[0] if class_names else ""


def make_missing_weight_error(model_name: str, key: str) -> InputError:
    """Return the error for the model `model_name`, whose files lack the weight `key`."""
    return InputError(
        f"{model_name} has weights missing ({key}), so it would train from random values. Use "
        "the model that it was derived from."
    )


def convert_from_hf(
    model_name: str, config: EncoderConfig, file_weights: Mapping[str, Tensor]
) -> ImportedWeights:
    """Convert `file_weights`, read from the model `model_name`, for the fast encoder `config`.

    Raises:
        InputError: If a weight is missing or has the wrong size. A whole MLM head may be missing.
    """
    layout = get_fast_layout(config.model_type)
    hf_weights = add_base_prefix(file_weights, layout.base_prefix)
    key_mapping = build_key_mapping(config)
    head_keys = [
        hf_key for key, hf_key in key_mapping.items() if key.startswith(LM_HEAD_KEY_PREFIX)
    ]
    # A file may hold a tied tensor under either of its keys, or under both.
    for name, key in (("weight", TOKEN_EMBEDDINGS_KEY), ("bias", f"{LM_HEAD_KEY_PREFIX}bias")):
        if (tensor := hf_weights.pop(f"{layout.lm_output_module}.{name}", None)) is not None:
            hf_weights.setdefault(key_mapping[key], tensor)
    if hf_weights.keys().isdisjoint(head_keys) and "MaskedLM" not in get_architecture(config):
        config = replace(config, has_lm_head=False)
        key_mapping = build_key_mapping(config)
    required_keys = [*key_mapping.values(), *[_ROBERTA_TOKEN_TYPES_KEY] * layout.is_roberta]
    if missing_keys := sorted(set(required_keys) - hf_weights.keys()):
        raise make_missing_weight_error(model_name, missing_keys[0])

    weights = {key: hf_weights.pop(hf_key) for key, hf_key in key_mapping.items()}
    extra_weights = {key: tensor.clone() for key, tensor in hf_weights.items()}
    if _ROBERTA_TOKEN_TYPES_KEY in extra_weights:
        # fairseq has no token types. Every token has type 0, so that row is added to the positions.
        type_embedding = extra_weights[_ROBERTA_TOKEN_TYPES_KEY][0]
        if type_embedding.any():  # subtracting it again would round
            extra_weights[_ROBERTA_POSITIONS_KEY] = weights[POSITION_EMBEDDINGS_KEY].clone()
            weights[POSITION_EMBEDDINGS_KEY] = weights[POSITION_EMBEDDINGS_KEY] + type_embedding
    for key in _list_vocabulary_keys(weights):
        if len(weights[key]) != config.vocabulary_size:
            raise InputError(
                f"{model_name} cannot be loaded: {key_mapping[key]} has {len(weights[key]):,} "
                f"rows, and config.json has vocab_size={config.vocabulary_size}."
            )
        weights[key] = _reorder_rows(weights[key], config.build_source_ids())
    return ImportedWeights(config, weights, extra_weights)


def convert_to_hf(
    config: EncoderConfig, weights: Mapping[str, Tensor], extra_weights: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Invert `convert_from_hf`. Those `weights` that the encoder `config` lacks are ignored."""
    weights = dict(weights)
    hf_weights = dict(extra_weights)
    for key in _list_vocabulary_keys(weights):
        weights[key] = _reorder_rows(weights[key], torch.argsort(config.build_source_ids()))
    if get_fast_layout(config.model_type).is_roberta and not config.num_token_types:
        type_count = json.loads(config.hf_config or "{}").get("type_vocab_size", 1)
        zeros = torch.zeros(type_count, config.hidden_size)
        type_embedding = hf_weights.setdefault(_ROBERTA_TOKEN_TYPES_KEY, zeros)[0]
        sums = weights[POSITION_EMBEDDINGS_KEY]
        positions = sums - type_embedding
        if (imported := hf_weights.get(_ROBERTA_POSITIONS_KEY)) is not None:
            positions = torch.where(imported + type_embedding == sums, imported, positions)
        weights[POSITION_EMBEDDINGS_KEY] = positions
    for key, hf_key in build_key_mapping(config).items():
        if key in weights:
            hf_weights[hf_key] = weights[key]
    return hf_weights


def _list_vocabulary_keys(weights: Mapping[str, Tensor]) -> list[str]:
    """Return the keys of `weights` whose tensors have one row for each token."""
    return [key for key in (TOKEN_EMBEDDINGS_KEY, f"{LM_HEAD_KEY_PREFIX}bias") if key in weights]


def _reorder_rows(tensor: Tensor, indices: Tensor) -> Tensor:
    """Return `tensor[indices]`, without a copy if the order is unchanged."""
    return tensor if indices.diff().eq(1).all() else tensor[indices]
