"""A tokenizer and its fairseq dictionary, independent of the checkpoint format they came from."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer, processors

from synclm_fairseq.corpus.tokenizers.normalization import add_unicode_composition
from synclm_fairseq.corpus.tokenizers.renumbering import (
    FAIRSEQ_SPECIAL_IDS,
    build_source_ids,
    renumber_definition,
)
from synclm_fairseq.corpus.tokenizers.wordpiece import build_wordpiece_decoder
from synclm_fairseq.errors import InputError
from synclm_fairseq.files import hash_json, read_lines
from synclm_fairseq.syntax.symbols import BOS, EOS, SPECIAL_SYMBOLS

MASK_SYMBOL = "<mask>"
# Its token ids are part of the stored fingerprint, so this text must not change.
SAMPLE_TEXT = "The keys to the old cabinet weren't on the table (naïvely, 1999).  Ça ﬁnit là?"
_ROBERTA_PAIR_SEPARATOR_COUNT = 2


@dataclass(frozen=True)
class Vocabulary:
    """A model's tokenizer, with the fairseq symbol of each token.

    Attributes:
        definition: The contents of `tokenizer.json`.
        settings: The contents of `tokenizer_config.json`.
        symbols: The fairseq symbol of each token id, one for each row of the embedding matrix.
        special_ids: The ids that `definition` gives to `<s>`, `<pad>`, `</s>` and `<unk>`. In all
            other attributes, they are 0 to 3.
        pair_separator_count: The number of `</s>` between the two texts of a pair.
    """

    definition: str
    settings: dict[str, Any]
    symbols: list[str]
    special_ids: tuple[int, ...] = FAIRSEQ_SPECIAL_IDS
    pair_separator_count: int = _ROBERTA_PAIR_SEPARATOR_COUNT

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, as checkpoints and fine-tuned models hold it."""
        stored: dict[str, Any] = {
            "definition": self.definition,
            "settings": self.settings,
            "symbols": self.symbols,
        }
        if self.special_ids != FAIRSEQ_SPECIAL_IDS:
            stored["special_ids"] = list(self.special_ids)
        if self.pair_separator_count != _ROBERTA_PAIR_SEPARATOR_COUNT:
            stored["pair_separators"] = self.pair_separator_count
        return stored

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Vocabulary":
        """Build a vocabulary from `stored`, the result of `to_dict`."""
        return cls(
            stored["definition"],
            stored["settings"],
            stored["symbols"],
            tuple(stored.get("special_ids", FAIRSEQ_SPECIAL_IDS)),
            stored.get("pair_separators", _ROBERTA_PAIR_SEPARATOR_COUNT),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the fields. A worker process rebuilds the cached values."""
        return Vocabulary.from_dict, (self.to_dict(),)

    def _parse_definition(self) -> dict[str, Any]:
        """Return `definition` as a dictionary, with fairseq's special ids."""
        definition = json.loads(self.definition)
        if self.special_ids != FAIRSEQ_SPECIAL_IDS:
            renumber_definition(definition, build_source_ids(self.special_ids, len(self.symbols)))
        return definition

    @cached_property
    def mask_id(self) -> int:
        """The token id of `<mask>`."""
        return self.symbols.index(MASK_SYMBOL)

    @cached_property
    def tokenizer_model(self) -> dict[str, Any]:
        """The "model" section of `tokenizer.json`: the algorithm and its tokens."""
        return self._parse_definition()["model"]

    @property
    def has_unknown(self) -> bool:
        """Whether the tokenizer can produce `<unk>`. Byte-level BPE cannot."""
        return (
            self.tokenizer_model.get("unk_id") is not None
            or self.tokenizer_model.get("unk_token") is not None
        )

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The tokenizer for plain text: it adds no special token, and matches none in the text."""
        definition = self._parse_definition()
        definition.update(post_processor=None, truncation=None, padding=None)
        if definition["model"].get("unk_id") is not None:
            _disable_special_pieces(definition)
        tokenizer = Tokenizer.from_str(json.dumps(definition))
        tokenizer.encode_special_tokens = True
        add_unicode_composition(tokenizer)
        if definition["model"]["type"] == "WordPiece":
            continuation_prefix = definition["model"]["continuing_subword_prefix"]
            tokenizer.decoder = build_wordpiece_decoder(continuation_prefix)
        return tokenizer

    @cached_property
    def fingerprint(self) -> str:
        """A hash that is equal for tokenizers that give the same streams, as all RoBERTas do."""
        tokenizer = self.tokenizer
        tokens = [tokenizer.id_to_token(token_id) for token_id in range(len(self.symbols))]
        return hash_json([self.symbols, tokens, tokenizer.encode(SAMPLE_TEXT).ids])


def _disable_special_pieces(definition: dict[str, Any]) -> None:
    """Rename the special tokens of the unigram tokenizer `definition`, in place.

    A unigram model lists `<s>` and `<mask>` among its pieces, and would match them in a text.
    """
    added_tokens = definition["added_tokens"]
    special_tokens = {token["content"] for token in added_tokens if token["special"]}
    for piece_and_score in definition["model"]["vocab"]:
        if (piece := piece_and_score[0]) in special_tokens:
            piece_and_score[0] = f"\0 {piece}"
    definition["added_tokens"] = [token for token in added_tokens if not token["special"]]


def build_vocabulary(tokenizer: Tokenizer, tokenizer_class: str, symbols: list[str]) -> Vocabulary:
    """Give `tokenizer` RoBERTa's special tokens and post-processor, and wrap it.

    Args:
        tokenizer: The tokenizer of a fairseq model. It is modified in place.
        tokenizer_class: The name of the transformers class that loads it after an export.
        symbols: The fairseq symbol of each token id.
    """
    tokenizer.add_special_tokens([*SPECIAL_SYMBOLS, AddedToken(MASK_SYMBOL, lstrip=True)])
    tokenizer.post_processor = processors.RobertaProcessing(
        (SPECIAL_SYMBOLS[EOS], EOS), (SPECIAL_SYMBOLS[BOS], BOS), add_prefix_space=False
    )
    return Vocabulary(tokenizer.to_str(), {"tokenizer_class": tokenizer_class}, symbols)


def get_dictionary_symbols(symbols: Sequence[str]) -> list[str]:
    """Return those of `symbols` that a dict.txt lists.

    fairseq itself adds the four special symbols at the start, and a `<mask>` at the end.
    """
    stop = -1 if symbols[-1] == MASK_SYMBOL else None
    return list(symbols[len(SPECIAL_SYMBOLS) : stop])


def add_special_symbols(dictionary_symbols: Sequence[str]) -> list[str]:
    """Return all symbols of a masked language model whose dict.txt lists `dictionary_symbols`."""
    symbols = [*SPECIAL_SYMBOLS, *dictionary_symbols]
    if MASK_SYMBOL not in dictionary_symbols:
        symbols.append(MASK_SYMBOL)
    return symbols


def format_dictionary(symbols: Sequence[str]) -> str:
    """Return the dict.txt of `symbols`, with a count of 1 for each."""
    return "".join(f"{symbol} 1\n" for symbol in get_dictionary_symbols(symbols))


def read_dictionary(path: Path) -> list[str]:
    """Return the symbols that the fairseq dictionary file `path` lists."""
    symbols = []
    for line_number, line in read_lines(path):
        symbol, _, count = line.rstrip(" ").rpartition(" ")
        if symbol and count.isdigit():
            symbols.append(symbol)
        elif line.strip():
            raise InputError(
                f"{path}:{line_number}: expected a symbol and a count, not {line[:40]!r}."
            )
    return symbols


def assign_symbols(
    token_ids: Mapping[str, int],
    known_symbols: Mapping[str, str],
    mask_id: int,
    vocabulary_size: int,
) -> list[str]:
    """Choose a fairseq symbol for each token id of a Hugging Face tokenizer.

    Args:
        token_ids: The id of each token.
        known_symbols: The symbols that are already fixed, by token. Any other token is its own
            symbol if a dict.txt can hold it, and otherwise gets a placeholder.
        mask_id: The id of the mask token.
        vocabulary_size: The row count of the embedding matrix, which may exceed the token count.
    """
    symbols = [f"madeupword_{token_id}" for token_id in range(vocabulary_size)]
    reserved_symbols = {*SPECIAL_SYMBOLS, MASK_SYMBOL, *known_symbols.values()}
    for token, token_id in token_ids.items():
        if token in known_symbols:
            symbols[token_id] = known_symbols[token]
        # U+0085 is whitespace, but XLM-R's published dictionary lists it. It is never used.
        elif token not in reserved_symbols and (token.split() == [token] or token == "\x85"):
            symbols[token_id] = token
    symbols[: len(SPECIAL_SYMBOLS)] = SPECIAL_SYMBOLS
    symbols[mask_id] = MASK_SYMBOL
    return symbols
