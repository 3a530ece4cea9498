"""RoBERTa's byte-level BPE, whose fairseq symbols are GPT-2's token ids in decimal."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from synclm_fairseq.corpus.tokenizers.vocabulary import Vocabulary, build_vocabulary
from synclm_fairseq.errors import InputError
from synclm_fairseq.files import read_lines

Merges = Sequence[Sequence[str]]  # pairs of tokens, in order of priority


def derive_gpt2_ids(merges: Merges) -> dict[str, int]:
    """Reconstruct GPT-2's encoder.json from `merges`: the bytes, each merge, the end of text."""
    byte_tokens = sorted(pre_tokenizers.ByteLevel.alphabet())
    merged_tokens = ["".join(pair) for pair in merges]
    unique_tokens = dict.fromkeys([*byte_tokens, *merged_tokens, "<|endoftext|>"])
    return {token: gpt2_id for gpt2_id, token in enumerate(unique_tokens)}


def read_merges(path: Path) -> Merges:
    """Read the merges of `path`, a vocab.bpe or merges.txt file."""
    merges = []
    for line_number, line in read_lines(path):
        pair = line.split()
        if not pair or line.startswith("#version"):
            continue
        if len(pair) != 2:
            raise InputError(f"{path}:{line_number}: expected two tokens, not {line[:40]!r}.")
        merges.append(pair)
    return merges


def build_byte_level_vocabulary(
    symbols: list[str], gpt2_ids: Mapping[str, int], merges: Merges
) -> Vocabulary:
    """Build the tokenizer of a fairseq model.

    Args:
        symbols: The model's symbols, which list the GPT-2 ids in the order of its embeddings.
        gpt2_ids: The GPT-2 id of each token, as in encoder.json.
        merges: The BPE merges.
    """
    token_by_symbol = {str(gpt2_id): token for token, gpt2_id in gpt2_ids.items()}
    token_ids = {
        token_by_symbol.get(symbol, symbol): token_id for token_id, symbol in enumerate(symbols)
    }
    tokenizer = Tokenizer(models.BPE(token_ids, [(left, right) for left, right in merges]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return build_vocabulary(tokenizer, "RobertaTokenizer", symbols)


def format_encoder_json(vocabulary: Vocabulary) -> str:
    """Return the GPT-2 id of each token of `vocabulary` as JSON, which is `{}` unless it is BPE."""
    gpt2_ids = {}
    if vocabulary.tokenizer_model["type"] == "BPE":
        for token, token_id in vocabulary.tokenizer_model["vocab"].items():
            if (symbol := vocabulary.symbols[token_id]).isdecimal():
                gpt2_ids[token] = int(symbol)
    return json.dumps(gpt2_ids)


def serialize_byte_level_files(vocabulary: Vocabulary) -> dict[str, bytes]:
    """Return the files of `vocabulary` that fairseq's `--bpe gpt2` reads, by file name."""
    merges = vocabulary.tokenizer_model["merges"]
    merge_lines = "".join(f"{left} {right}\n" for left, right in merges)
    return {
        "encoder.json": format_encoder_json(vocabulary).encode(),
        "vocab.bpe": f"#version: 0.2\n{merge_lines}".encode(),
    }
