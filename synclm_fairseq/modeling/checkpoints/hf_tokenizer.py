"""Import of a transformers tokenizer: its special tokens, its pair template and its symbols."""

import json
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import transformers

from synclm_fairseq.corpus.tokenizers.byte_level_bpe import derive_gpt2_ids
from synclm_fairseq.corpus.tokenizers.renumbering import build_source_ids, invert_ids
from synclm_fairseq.corpus.tokenizers.vocabulary import Vocabulary, assign_symbols
from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.checkpoints.hub import load_pretrained
from synclm_fairseq.syntax.symbols import BOS, EOS

TOKENIZER_CONFIG_FILE = "tokenizer_config.json"
_SPECIAL_TOKEN_NAMES = ("cls_token", "pad_token", "sep_token", "unk_token", "mask_token")
_LOADING_SETTINGS = ("auto_map", "is_local", "local_files_only", "name_or_path")
_SAMPLE_WORD = "a"


class ImportedTokenizer(NamedTuple):
    """A `vocabulary`, and whether its tokenizer gives a pair's second text the token type 1."""

    vocabulary: Vocabulary
    has_pair_token_types: bool


def read_tokenizer(model_name: str, embedding_count: int) -> ImportedTokenizer:
    """Import the tokenizer of `model_name`, a model with `embedding_count` token embeddings.

    Raises:
        InputError: If the tokenizer is absent, does not match the model, or has no usual template.
    """
    tokenizer = load_pretrained(transformers.AutoTokenizer, model_name)
    source_ids = tokenizer.get_vocab()
    _validate_tokenizer(model_name, tokenizer, source_ids, embedding_count)
    definition = tokenizer.backend_tokenizer.to_str()
    parsed_definition = json.loads(definition)
    special_ids = [getattr(tokenizer, f"{name}_id") for name in _SPECIAL_TOKEN_NAMES]
    # CamemBERT lists `<unk>` twice, and its model produces the first.
    if (unknown_id := parsed_definition["model"].get("unk_id")) is not None:
        special_ids[_SPECIAL_TOKEN_NAMES.index("unk_token")] = unknown_id
    if None in special_ids or len(set(special_ids)) < len(special_ids):
        listed_ids = ", ".join(map("{}_id={}".format, _SPECIAL_TOKEN_NAMES, special_ids))
        raise InputError(f"{model_name} needs five distinct special tokens, and has {listed_ids}.")
    mask_id = special_ids.pop()
    separator_count, has_token_types = _read_pair_template(model_name, tokenizer, special_ids)

    token_ids = invert_ids(build_source_ids(special_ids, embedding_count))
    symbols = assign_symbols(
        {token: token_ids[source_id] for token, source_id in source_ids.items()},
        _derive_gpt2_symbols(parsed_definition),
        token_ids[mask_id],
        embedding_count,
    )
    settings = _read_settings(tokenizer)
    vocabulary = Vocabulary(definition, settings, symbols, tuple(special_ids), separator_count)
    return ImportedTokenizer(vocabulary, has_token_types)


def _validate_tokenizer(
    model_name: str, tokenizer: Any, token_ids: dict[str, int], embedding_count: int
) -> None:
    if len(token_ids) <= len(tokenizer.all_special_ids):
        raise InputError(
            f"{model_name} has no tokenizer files. Save its tokenizer in the same directory."
        )
    if not tokenizer.is_fast:
        raise InputError(
            f"{model_name} has a {type(tokenizer).__name__}, which gives no character offsets, so "
            "trees cannot be aligned with its tokens."
        )
    out_of_range_tokens = [
        (token_id, token) for token, token_id in token_ids.items() if token_id >= embedding_count
    ]
    if out_of_range_tokens:
        token_id, token = min(out_of_range_tokens)
        raise InputError(
            f"{model_name}: the token {token!r} has id {token_id}, but the model has only "
            f"{embedding_count:,} embeddings. Call resize_token_embeddings() and save the model "
            "again."
        )


def _read_pair_template(
    model_name: str, tokenizer: Any, special_ids: list[int]
) -> tuple[int, bool]:
    """Return the number of separators between two texts, and whether the second has type 1."""
    word_ids = tokenizer(_SAMPLE_WORD, add_special_tokens=False)["input_ids"]
    first_text = [special_ids[BOS], *word_ids, special_ids[EOS]]
    pair = tokenizer(_SAMPLE_WORD, _SAMPLE_WORD)
    separator_count = pair["input_ids"].count(special_ids[EOS]) - 1
    second_text = [special_ids[EOS]] * (separator_count - 1) + first_text[1:]
    token_types = pair.get("token_type_ids", [])
    has_token_types = any(token_types)
    if (
        tokenizer(_SAMPLE_WORD)["input_ids"] != first_text
        or pair["input_ids"] != first_text + second_text
        or (has_token_types and token_types != [0] * len(first_text) + [1] * len(second_text))
    ):
        tokens = " ".join(tokenizer.convert_ids_to_tokens(pair["input_ids"]))
        raise InputError(
            f"{model_name} encodes a pair as `{tokens}`, with token types {token_types}. Only "
            "BERT's and RoBERTa's templates are supported."
        )
    return separator_count, has_token_types


def _read_settings(tokenizer: Any) -> dict[str, Any]:
    """Return the tokenizer_config.json of `tokenizer`, which holds values such as lower-casing."""
    with tempfile.TemporaryDirectory() as directory:
        tokenizer.save_pretrained(directory)
        settings = json.loads(Path(directory, TOKENIZER_CONFIG_FILE).read_bytes())
    return {
        name: value
        for name, value in settings.items()
        if name not in _LOADING_SETTINGS and not name.endswith("_file")
    }


def _derive_gpt2_symbols(definition: dict[str, Any]) -> dict[str, str]:
    """Map each token of a byte-level BPE to fairseq's symbol, its GPT-2 id. Else return {}."""
    is_byte_level = "ByteLevel" in json.dumps(definition["pre_tokenizer"])
    if definition["model"]["type"] != "BPE" or not is_byte_level:
        return {}
    gpt2_ids = derive_gpt2_ids(definition["model"]["merges"])
    return {token: str(gpt2_id) for token, gpt2_id in gpt2_ids.items()}
