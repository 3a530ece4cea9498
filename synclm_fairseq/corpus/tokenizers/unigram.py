"""XLM-R's unigram sentencepiece vocabulary, whose fairseq symbols are its pieces."""

import base64
import json
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from sentencepiece import sentencepiece_model_pb2
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from synclm_fairseq.corpus.tokenizers.vocabulary import MASK_SYMBOL, Vocabulary, build_vocabulary
from synclm_fairseq.errors import InputError
from synclm_fairseq.syntax.symbols import SPECIAL_SYMBOLS, UNK

SENTENCEPIECE_FILE = "sentencepiece.bpe.model"
_ModelProto: Any = sentencepiece_model_pb2.ModelProto  # type: ignore[attr-defined]
# XLM-R's settings, which are sentencepiece's defaults. transformers tokenizes this way whatever
# the model file specifies.
_REQUIRED_SETTINGS = {
    "trainer_spec": {
        "split_by_whitespace": True,
        "treat_whitespace_as_suffix": False,
        "byte_fallback": False,
    },
    "normalizer_spec": {"add_dummy_prefix": True, "remove_extra_whitespaces": True},
}


def read_unigram_vocabulary(symbols: list[str], path: Path) -> Vocabulary:
    """Build the tokenizer of a fairseq model from its `symbols` and sentencepiece model `path`.

    Raises:
        InputError: If the file is not a supported model, or has pieces that `symbols` lacks.
    """
    model_proto = _read_model_proto(path)
    scores = {piece.piece: piece.score for piece in model_proto.pieces}
    if missing_pieces := scores.keys() - set(symbols):
        raise InputError(
            f"{path}: the model's dict.txt lacks {len(missing_pieces):,} of its pieces."
        )
    # fairseq's placeholder symbols are not pieces. With a space appended, no text matches them.
    valid_pieces = {*scores, *SPECIAL_SYMBOLS, MASK_SYMBOL}
    scored_pieces = [
        (symbol if symbol in valid_pieces else f"{symbol} ", scores.get(symbol, 0.0))
        for symbol in symbols
    ]
    tokenizer = Tokenizer(models.Unigram(scored_pieces, unk_id=UNK, byte_fallback=False))
    if character_map := model_proto.normalizer_spec.precompiled_charsmap:
        tokenizer.normalizer = normalizers.Precompiled(character_map)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    tokenizer.decoder = decoders.Metaspace()
    return build_vocabulary(tokenizer, "XLMRobertaTokenizer", symbols)


def _read_model_proto(path: Path) -> Any:
    """Read the sentencepiece model `path`, and check its algorithm and settings."""
    try:
        model_proto = _ModelProto.FromString(path.read_bytes())
    except DecodeError as error:
        raise InputError(f"{path}: not a sentencepiece model.") from error
    if model_proto.trainer_spec.model_type != model_proto.trainer_spec.UNIGRAM:
        raise InputError(f"{path}: only unigram sentencepiece models, as XLM-R's, are supported.")
    for section, settings in _REQUIRED_SETTINGS.items():
        for name, required_value in settings.items():
            actual_value = getattr(getattr(model_proto, section), name)
            if actual_value != required_value:
                raise InputError(
                    f"{path} has {name}={actual_value}, so text would be tokenized differently "
                    f"here. Only models with {name}={required_value}, as XLM-R's, are supported."
                )
    return model_proto


def serialize_unigram_files(vocabulary: Vocabulary) -> dict[str, bytes]:
    """Return the file of `vocabulary` that fairseq's `--bpe sentencepiece` reads, by file name."""
    model_proto = _ModelProto()
    piece_types = model_proto.SentencePiece
    model_proto.pieces.add(piece="<unk>", type=piece_types.UNKNOWN)
    model_proto.pieces.add(piece="<s>", type=piece_types.CONTROL)
    model_proto.pieces.add(piece="</s>", type=piece_types.CONTROL)
    for token_id, (piece, score) in enumerate(vocabulary.tokenizer_model["vocab"]):
        is_special = token_id <= UNK or token_id == vocabulary.mask_id
        is_placeholder = " " in piece
        if not is_special and not is_placeholder:
            model_proto.pieces.add(piece=piece, score=score)
    normalizer = json.loads(vocabulary.definition)["normalizer"] or {}
    for normalizer_step in normalizer.get("normalizers", [normalizer]):
        if "precompiled_charsmap" in normalizer_step:
            character_map = base64.b64decode(normalizer_step["precompiled_charsmap"])
            model_proto.normalizer_spec.precompiled_charsmap = character_map
    return {SENTENCEPIECE_FILE: model_proto.SerializeToString()}
