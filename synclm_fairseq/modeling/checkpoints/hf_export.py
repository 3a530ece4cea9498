"""Export to Hugging Face's format, as the class and with the tokenizer that the model came with."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import transformers
from torch import Tensor

from synclm_fairseq.corpus.tokenizers.vocabulary import SAMPLE_TEXT, Vocabulary
from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.checkpoints import hugging_face
from synclm_fairseq.modeling.checkpoints.hf_reference import check_against_transformers
from synclm_fairseq.modeling.checkpoints.hf_tokenizer import TOKENIZER_CONFIG_FILE
from synclm_fairseq.modeling.checkpoints.hf_weights import (
    WEIGHTS_FILE,
    convert_to_hf,
    get_architecture,
)
from synclm_fairseq.modeling.checkpoints.key_mapping import map_parameter_keys
from synclm_fairseq.modeling.checkpoints.loading import load_model, locate_model
from synclm_fairseq.modeling.checkpoints.pretrained_model import PretrainedModel
from synclm_fairseq.modeling.checkpoints.safetensors_io import save_tensors
from synclm_fairseq.modeling.encoder.classifier import ENCODER_KEY_PREFIX, ClassifierConfig
from synclm_fairseq.modeling.encoder.config import EncoderConfig, RuntimeConfig
from synclm_fairseq.modeling.families.registry import get_fast_layout
from synclm_fairseq.modeling.transformers_encoder.classifier import TransformersClassifier
from synclm_fairseq.modeling.transformers_encoder.construction import (
    build_hf_config,
    get_model_class,
)
from synclm_fairseq.modeling.transformers_encoder.encoder import TransformersEncoder


def _build_export_config(
    config: EncoderConfig,
    vocabulary: Vocabulary,
    hf_weights: Mapping[str, Tensor],
    **config_values: Any,
) -> Any:
    if config.hf_config:
        return build_hf_config(config, **config_values)
    # The model came from fairseq, or from a release that did not store the configuration.
    is_unigram = vocabulary.tokenizer_model["type"] == "Unigram"
    return transformers.AutoConfig.for_model(
        "xlm-roberta" if is_unigram else "roberta",
        vocab_size=config.vocabulary_size,
        num_hidden_layers=config.num_layers,
        hidden_size=config.hidden_size,
        intermediate_size=config.intermediate_size,
        num_attention_heads=config.num_heads,
        max_position_embeddings=config.first_position + config.max_positions,
        layer_norm_eps=config.layer_norm_eps,
        type_vocab_size=len(hf_weights["roberta.embeddings.token_type_embeddings.weight"]),
        **config_values,
    )


def _get_untied_weights(hf_model: Any) -> dict[str, Tensor]:
    """Return the state dict of `hf_model`, without the keys that transformers ties on loading."""
    tied_keys = getattr(hf_model, "all_tied_weights_keys", {})
    return {key: tensor for key, tensor in hf_model.state_dict().items() if key not in tied_keys}


def _write_files(
    directory: Path,
    hf_config: Any,
    hf_weights: Mapping[str, Tensor],
    vocabulary: Vocabulary,
    max_length: int,
) -> None:
    tensors = {key: tensor.contiguous() for key, tensor in hf_weights.items()}
    save_tensors(directory / WEIGHTS_FILE, tensors, {"format": "pt"})
    hf_config.save_pretrained(directory)
    tokenizer_config = vocabulary.settings | {"model_max_length": max_length}
    (directory / "tokenizer.json").write_text(vocabulary.definition, encoding="utf-8")
    (directory / TOKENIZER_CONFIG_FILE).write_text(
        json.dumps(tokenizer_config, indent=2), encoding="utf-8"
    )


def write_model_files(model: PretrainedModel, directory: Path) -> None:
    """Write the weights, configuration and tokenizer of `model` to `directory`, unchecked."""
    config = model.config
    if config.uses_transformers:
        encoder = TransformersEncoder.from_weights(config, model.weights, RuntimeConfig())
        hf_weights = model.extra_weights | _get_untied_weights(encoder.hf_model)
    else:
        hf_weights = convert_to_hf(config, model.weights, model.extra_weights)
    hf_config = _build_export_config(config, model.vocabulary, hf_weights)
    base_class = get_model_class(hf_config, "")
    if get_architecture(config) == base_class.__name__:
        base_prefix = f"{base_class.base_model_prefix}."
        hf_weights = {key.removeprefix(base_prefix): tensor for key, tensor in hf_weights.items()}
    elif config.has_lm_head and not hf_config.architectures:
        hf_config.architectures = [get_model_class(hf_config, "ForMaskedLM").__name__]
    _write_files(directory, hf_config, hf_weights, model.vocabulary, config.max_positions)


@contextmanager
def open_hf_location(model_name: str) -> Iterator[str]:
    """Yield the MODEL `model_name` for `from_pretrained`. A checkpoint is exported temporarily."""
    location = locate_model(model_name)
    if isinstance(location, str):
        yield location
        return
    with tempfile.TemporaryDirectory() as directory:
        write_model_files(load_model(model_name), Path(directory))
        yield directory


def write_classifier_files(
    config: ClassifierConfig,
    weights: Mapping[str, Tensor],
    vocabulary: Vocabulary,
    directory: Path,
    labels: list[str],
    problem_type: str | None = None,
) -> None:
    """Write a classifier as its family's sequence or token classifier, without checking it.

    Args:
        config: The classifier's architecture, without SLA.
        weights: Its state dict.
        vocabulary: Its tokenizer.
        directory: An existing directory.
        labels: The name of each output.
        problem_type: transformers' name for the loss of a sequence classifier.
    """
    encoder_config = config.encoder
    if encoder_config.uses_transformers:
        hf_weights = TransformersClassifier(config, weights, RuntimeConfig()).get_hf_weights()
    else:
        head_modules: Mapping[str, str] = {"out_proj": "classifier"}
        if config.has_pooler:
            head_modules = get_fast_layout(encoder_config.model_type).sequence_head_modules
        head_weights = {
            hf_key: weights[key] for key, hf_key in map_parameter_keys(head_modules).items()
        }
        encoder_weights = {
            key: tensor for key, tensor in weights.items() if key.startswith(ENCODER_KEY_PREFIX)
        }
        hf_weights = convert_to_hf(encoder_config, encoder_weights, head_weights)
    hf_config = _build_export_config(
        encoder_config,
        vocabulary,
        hf_weights,
        id2label=dict(enumerate(labels)),
        label2id={label: index for index, label in enumerate(labels)},
        problem_type=problem_type,
    )
    hf_config.architectures = [get_model_class(hf_config, config.class_suffix).__name__]
    _write_files(directory, hf_config, hf_weights, vocabulary, encoder_config.max_positions)


def write_model(model: PretrainedModel, directory: Path) -> float:
    """Write `model` to `directory`, reload it with transformers, and compare the logits.

    Returns:
        The largest absolute logit difference.

    Raises:
        InputError: If the reloaded tokenizer or logits differ.
    """
    write_model_files(model, directory)
    exported_tokenizer = hugging_face.read_vocabulary(str(directory)).tokenizer
    tokenizer = model.vocabulary.tokenizer
    if (
        exported_tokenizer.get_vocab() != tokenizer.get_vocab()
        or exported_tokenizer.encode(SAMPLE_TEXT).ids != tokenizer.encode(SAMPLE_TEXT).ids
    ):
        raise InputError(f"{model.name}: transformers reads the exported tokenizer differently.")
    return check_against_transformers(model, str(directory), "the export")
