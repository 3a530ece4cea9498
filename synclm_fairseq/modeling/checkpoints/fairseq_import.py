"""Import of a fairseq checkpoint: this package's, a published one, or one from `masked_lm`.

fairseq itself is imported on use, so that reading a checkpoint of this package does not need it.
"""

import json
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from synclm_fairseq.corpus.tokenizers import byte_level_bpe, unigram
from synclm_fairseq.corpus.tokenizers.vocabulary import (
    Vocabulary,
    add_special_symbols,
    read_dictionary,
)
from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.checkpoints.pretrained_model import PretrainedModel
from synclm_fairseq.modeling.checkpoints.run_record import extract_saved_run
from synclm_fairseq.modeling.checkpoints.safe_load import read_checkpoint
from synclm_fairseq.modeling.encoder.config import EncoderConfig
from synclm_fairseq.modeling.encoder.roberta import (
    FIRST_POSITION,
    POSITION_EMBEDDINGS_KEY,
    TOKEN_EMBEDDINGS_KEY,
)

# The source of GPT-2's merges. fairseq's published directories have no tokenizer files.
GPT2_MERGES_MODEL = "FacebookAI/roberta-base"
MODEL_METADATA_KEY = "synclm_model"  # of `PretrainedModel.to_metadata` in a `task_state`

# The arguments of fairseq's RoBERTa that change its mathematics, with the only supported values.
ROBERTA_FIXED_ARGS = {
    "activation_fn": "gelu",
    "encoder_normalize_before": False,
    "layernorm_embedding": True,
    "no_scale_embedding": True,
    "no_token_positional_embeddings": False,
    "encoder_learned_pos": True,
    "untie_weights_roberta": False,
}


def get_fairseq_size_args(config: EncoderConfig) -> dict[str, int]:
    """Return the sizes in `config` under the argument names of fairseq's RoBERTa."""
    return {
        "encoder_layers": config.num_layers,
        "encoder_embed_dim": config.hidden_size,
        "encoder_ffn_embed_dim": config.intermediate_size,
        "encoder_attention_heads": config.num_heads,
        "max_positions": config.max_positions,
    }


def build_fairseq_dictionary(vocabulary: Vocabulary) -> Any:
    """Return a fairseq `Dictionary` whose indices are the token ids of `vocabulary`."""
    from fairseq.data import Dictionary

    dictionary = Dictionary()
    for symbol in vocabulary.symbols:
        dictionary.add_symbol(symbol)
    return dictionary


def read_vocabulary(checkpoint_path: Path) -> Vocabulary:
    """Read the vocabulary from the checkpoint at `checkpoint_path`, or from the files beside it."""
    checkpoint = read_checkpoint(checkpoint_path)
    if metadata := _get_model_metadata(checkpoint):
        return PretrainedModel.from_metadata(str(checkpoint_path), metadata, {}).vocabulary
    return _read_external_vocabulary(checkpoint_path, checkpoint)


def read_model(checkpoint_path: Path) -> PretrainedModel:
    """Import the checkpoint at `checkpoint_path`.

    Unless this package wrote it, its logits are checked against fairseq's RoBERTa.

    Raises:
        InputError: If it is not a plain RoBERTa with an LM head, or its dictionary does not match.
    """
    model_name = str(checkpoint_path)
    checkpoint = read_checkpoint(checkpoint_path)
    weights = _convert_state_dict(checkpoint["model"])
    output_embeddings = weights.pop("lm_head.weight", None)
    if metadata := _get_model_metadata(checkpoint):
        model = PretrainedModel.from_metadata(model_name, metadata, weights)
        return replace(model, saved_run=extract_saved_run(checkpoint))

    model_args = _get_config_section(checkpoint, "model")
    _validate_architecture(checkpoint_path, model_args, weights, output_embeddings)
    vocabulary = _read_external_vocabulary(checkpoint_path, checkpoint)
    config = _infer_encoder_config(weights, model_args["encoder_attention_heads"])
    if config.vocabulary_size != len(vocabulary.symbols):
        raise InputError(
            f"{checkpoint_path} has {config.vocabulary_size:,} embeddings, but its dict.txt gives "
            f"{len(vocabulary.symbols):,} symbols. Use the dictionary that the model was trained "
            "with."
        )
    model = PretrainedModel(model_name, config, vocabulary, weights)
    model.build_encoder()  # reports a wrong key as an InputError, before fairseq would raise
    fairseq_model = _build_fairseq_model(model, model_args, checkpoint["model"])
    model.check_logits(lambda tokens: fairseq_model(tokens)[0], "fairseq's RoBERTa")
    return model


def _get_model_metadata(checkpoint: Mapping[str, Any]) -> Mapping[str, Any] | None:
    return (checkpoint.get("task_state") or {}).get(MODEL_METADATA_KEY)


def _get_config_section(checkpoint: Mapping[str, Any], section_name: str) -> dict[str, Any]:
    """Return a section of `cfg`, or the flat `args` of a checkpoint that predates Hydra."""
    section = checkpoint.get("args") or (checkpoint.get("cfg") or {}).get(section_name) or {}
    return dict(vars(section) if isinstance(section, Namespace) else section)


def _convert_state_dict(state_dict: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the masked LM's weights in fp32 under the keys of `Roberta`, without other heads.

    Old checkpoints have the prefix `decoder`, the name `emb_layer_norm`, and one fused `in_proj`
    for the query, key and value projections.
    """
    weights = {}
    for stored_key, tensor in state_dict.items():
        upgraded_key = stored_key.replace(".emb_layer_norm.", ".layernorm_embedding.")
        prefix, _, key = upgraded_key.partition(".")
        if prefix not in ("encoder", "decoder") or key.endswith(".version"):
            continue
        if "in_proj_" in key:
            for projection, chunk in zip("qkv", tensor.float().chunk(3), strict=True):
                weights[key.replace("in_proj_", f"{projection}_proj.")] = chunk.clone()
        else:
            weights[key] = tensor.float()
    return weights


def _validate_architecture(
    checkpoint_path: Path,
    model_args: Mapping[str, Any],
    weights: Mapping[str, Tensor],
    output_embeddings: Tensor | None,
) -> None:
    if TOKEN_EMBEDDINGS_KEY not in weights or "encoder_attention_heads" not in model_args:
        raise InputError(
            f"{checkpoint_path} is not a RoBERTa. No other model of fairseq can be imported."
        )
    if output_embeddings is None:
        raise InputError(f"{checkpoint_path} has no LM head, so it would train from random values.")
    if not torch.equal(output_embeddings, weights[TOKEN_EMBEDDINGS_KEY]):
        model_args = {**model_args, "untie_weights_roberta": True}
    for name, expected_value in ROBERTA_FIXED_ARGS.items():
        if model_args.get(name) not in (expected_value, None):
            raise InputError(
                f"{checkpoint_path} has {name}={model_args[name]!r}; "
                f"RoBERTa has {expected_value!r}."
            )


def _infer_encoder_config(weights: Mapping[str, Tensor], num_heads: int) -> EncoderConfig:
    vocabulary_size, hidden_size = weights[TOKEN_EMBEDDINGS_KEY].shape
    feed_forward_biases = [tensor for key, tensor in weights.items() if key.endswith("fc1.bias")]
    return EncoderConfig(
        vocabulary_size=vocabulary_size,
        num_layers=len(feed_forward_biases),
        hidden_size=hidden_size,
        intermediate_size=len(feed_forward_biases[0]),
        num_heads=num_heads,
        max_positions=len(weights[POSITION_EMBEDDINGS_KEY]) - FIRST_POSITION,
    )


def _build_fairseq_model(
    model: PretrainedModel, model_args: dict[str, Any], state_dict: Mapping[str, Tensor]
) -> Any:
    """Return fairseq's RoBERTa with the unconverted `state_dict`, as the parity reference."""
    from fairseq.models.roberta import RobertaModel

    task = SimpleNamespace(source_dictionary=build_fairseq_dictionary(model.vocabulary))
    overrides = {**get_fairseq_size_args(model.config), "encoder_layers_to_keep": None}
    fairseq_model = RobertaModel.build_model(Namespace(**model_args | overrides), task)
    fairseq_model.load_state_dict(
        {key: tensor for key, tensor in state_dict.items() if "classification_heads" not in key}
    )
    return fairseq_model.eval()


def _read_external_vocabulary(checkpoint_path: Path, checkpoint: Mapping[str, Any]) -> Vocabulary:
    """Read the dict.txt beside the checkpoint or in its training data, and the tokenizer files."""
    model_directory = checkpoint_path.parent
    data_argument = str(_get_config_section(checkpoint, "task").get("data"))
    data_directory = Path(data_argument.split(":")[0])
    for dictionary_path in (model_directory / "dict.txt", data_directory / "dict.txt"):
        if dictionary_path.exists():
            symbols = add_special_symbols(read_dictionary(dictionary_path))
            return _read_tokenizer(model_directory, symbols)
    raise InputError(f"{checkpoint_path} needs its dict.txt in the same directory.")


def _read_tokenizer(directory: Path, symbols: list[str]) -> Vocabulary:
    sentencepiece_path = directory / unigram.SENTENCEPIECE_FILE
    if sentencepiece_path.exists():
        return unigram.read_unigram_vocabulary(symbols, sentencepiece_path)

    merges = _read_merges(directory)
    # Hugging Face's vocab.json holds final ids, not dict.txt's symbols, so it is never read.
    encoder_path = directory / "encoder.json"
    if encoder_path.exists():
        bpe_ids = json.loads(encoder_path.read_bytes())
    else:
        bpe_ids = byte_level_bpe.derive_gpt2_ids(merges)
    _validate_bpe_ids(directory, symbols, bpe_ids, merges)
    return byte_level_bpe.build_byte_level_vocabulary(symbols, bpe_ids, merges)


def _validate_bpe_ids(
    directory: Path, symbols: list[str], bpe_ids: Mapping[str, int], merges: byte_level_bpe.Merges
) -> None:
    """Raise `InputError` unless `symbols` has each id that the BPE can produce, and no other id."""
    listed_ids = {symbol for symbol in symbols if symbol.isdigit()}
    # The other tokens of `bpe_ids` are special, and occur in no encoded text.
    text_tokens = byte_level_bpe.derive_gpt2_ids(merges).keys() - {"<|endoftext|>"}
    required_ids = {str(bpe_ids[token]) for token in text_tokens & bpe_ids.keys()}
    tokenizer_files = f"the model's encoder.json and vocab.bpe, or {unigram.SENTENCEPIECE_FILE},"
    if not listed_ids or not listed_ids <= {str(bpe_id) for bpe_id in bpe_ids.values()}:
        raise InputError(
            f"{directory}: dict.txt does not list the {len(bpe_ids):,} ids of its byte-level BPE. "
            f"Put {tokenizer_files} beside it."
        )
    if not required_ids <= listed_ids:
        raise InputError(
            f"{directory}: dict.txt lists only {len(required_ids & listed_ids):,} of the "
            f"{len(required_ids):,} ids of its byte-level BPE, as fairseq-preprocess does without "
            "--srcdict. fairseq reads the other tokens as <unk>, which a byte-level tokenizer "
            "cannot reproduce, so this model cannot be imported. If it has a smaller tokenizer of "
            f"its own, put {tokenizer_files} beside it."
        )


def _read_merges(directory: Path) -> byte_level_bpe.Merges:
    """Return the BPE merges in `directory`, or GPT-2's if it has none."""
    for file_name in ("vocab.bpe", "merges.txt"):
        if (directory / file_name).exists():
            return byte_level_bpe.read_merges(directory / file_name)
    from synclm_fairseq.modeling.checkpoints import hugging_face

    try:
        return hugging_face.read_vocabulary(GPT2_MERGES_MODEL).tokenizer_model["merges"]
    except InputError as error:
        raise InputError(
            f"{directory} has no tokenizer files, and RoBERTa's could not be downloaded. "
            f"Put merges.txt from {GPT2_MERGES_MODEL}, or GPT-2's vocab.bpe, in that directory."
        ) from error
