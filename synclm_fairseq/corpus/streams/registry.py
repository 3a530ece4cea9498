"""The declaration of every stream. A stream has one symbol for each token.

To add a stream, write a function from a `TokenizedLine` to its ids, and append an optional
`StreamSpec` to `STREAM_SPECS`. `synclm parse`, `binarize` and `inspect` then handle it, and a
sampler finds it in `TreeBatch.streams`. Data that was written without it stays valid.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from synclm_fairseq.corpus.streams.encoding import TokenizedLine
from synclm_fairseq.syntax.annotation_symbols import (
    FEATURES_STREAM,
    FEATURES_SYMBOLS,
    LEMMA_STREAM,
    LEMMA_SYMBOLS,
    RELATION_STREAM,
    RELATION_SYMBOLS,
    UPOS_STREAM,
    UPOS_SYMBOLS,
)
from synclm_fairseq.syntax.symbols import HEAD_SYMBOLS, JOIN_SYMBOLS
from synclm_fairseq.syntax.tree_batch import HEAD_STREAM, JOIN_STREAM, TOKENS_STREAM


@dataclass(frozen=True)
class StreamSpec:
    """The definition of one stream.

    Attributes:
        name: An identifier. It names `SPLIT.NAME`, `dict.NAME.txt` and the directory `DATA/NAME`.
        fixed_symbols: The symbol of each id, starting with `SPECIAL_SYMBOLS`. They are the same
            for every corpus, so that shards agree, and contain no whitespace. None means the
            tokenizer's symbols.
        encode: Returns one id for each token of a line. Where the input lacks the annotation, it
            returns a fixed symbol such as `_`, and never a special one.
        is_required: Whether every corpus has the stream.
    """

    name: str
    fixed_symbols: Sequence[str] | None
    encode: Callable[[TokenizedLine], list[int]]
    is_required: bool = False

    def get_symbols(self, token_symbols: Sequence[str]) -> Sequence[str]:
        """Return the symbol of each id, in a corpus whose tokenizer has `token_symbols`."""
        return token_symbols if self.fixed_symbols is None else self.fixed_symbols


# Stored checksums cover the required streams in this order, so those entries must not change.
STREAM_SPECS = [
    StreamSpec(TOKENS_STREAM, None, lambda line: line.token_ids, is_required=True),
    StreamSpec(HEAD_STREAM, HEAD_SYMBOLS, lambda line: line.head_ids, is_required=True),
    StreamSpec(JOIN_STREAM, JOIN_SYMBOLS, lambda line: line.join_ids, is_required=True),
    StreamSpec(
        LEMMA_STREAM, LEMMA_SYMBOLS, lambda line: [ids.lemma for ids in line.annotation_ids]
    ),
    StreamSpec(UPOS_STREAM, UPOS_SYMBOLS, lambda line: [ids.upos for ids in line.annotation_ids]),
    StreamSpec(
        FEATURES_STREAM,
        FEATURES_SYMBOLS,
        lambda line: [ids.features for ids in line.annotation_ids],
    ),
    StreamSpec(
        RELATION_STREAM,
        RELATION_SYMBOLS,
        lambda line: [ids.relation for ids in line.annotation_ids],
    ),
]


def get_stream_spec(name: str) -> StreamSpec:
    """Return the registered stream `name`, or raise `KeyError`."""
    for spec in STREAM_SPECS:
        if spec.name == name:
            return spec
    raise KeyError(name)


def get_registered_names() -> tuple[str, ...]:
    """Return the names of all streams, which is what newly parsed data has."""
    return tuple(spec.name for spec in STREAM_SPECS)


def select_stream_names(available_names: Collection[str]) -> tuple[str, ...]:
    """Return the required streams and the optional ones in `available_names`, in registry order.

    An unregistered name is ignored, so that data from a release with more streams is readable.
    """
    return tuple(
        spec.name for spec in STREAM_SPECS if spec.is_required or spec.name in available_names
    )


def encode_streams(line: TokenizedLine) -> dict[str, list[int]]:
    """Return the ids (tokens,) of `line` in each registered stream, by name."""
    token_count = len(line.token_ids)
    streams = {}
    for spec in STREAM_SPECS:
        ids = spec.encode(line) if token_count else []
        if len(ids) != token_count:
            raise ValueError(f"The {spec.name} stream has {len(ids)} ids for {token_count} tokens.")
        streams[spec.name] = ids
    return streams
