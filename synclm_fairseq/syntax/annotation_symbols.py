"""The fixed symbols of the optional streams that hold Universal Dependencies columns.

Every token has the symbol of its word, and `_` where the input lacks the column. Lemmas and feature
sets are open classes, and only their equality matters, so those streams hold hash buckets.
"""

import zlib
from functools import lru_cache
from typing import NamedTuple

from synclm_fairseq.syntax.symbols import SPECIAL_SYMBOLS
from synclm_fairseq.syntax.trees import WordAnnotation

UPOS_STREAM = "upos"
RELATION_STREAM = "relation"
FEATURES_STREAM = "features"
LEMMA_STREAM = "lemma"

MISSING_SYMBOL = "_"
MISSING_ID = len(SPECIAL_SYMBOLS)  # in each of the four streams

_UPOS_TAGS = "ADJ ADP ADV AUX CCONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X"
_RELATIONS = """acl advcl advmod amod appos aux case cc ccomp clf compound conj cop csubj dep det
discourse dislocated expl fixed flat goeswith iobj list mark nmod nsubj nummod obj obl orphan
parataxis punct reparandum root vocative xcomp"""
_FEATURE_BUCKET_COUNT = 4096
_LEMMA_BUCKET_COUNT = 60_000  # fairseq stores up to 65,500 symbols in two bytes

UPOS_SYMBOLS = (*SPECIAL_SYMBOLS, MISSING_SYMBOL, *_UPOS_TAGS.split())
RELATION_SYMBOLS = (*SPECIAL_SYMBOLS, MISSING_SYMBOL, *_RELATIONS.split())
FEATURES_SYMBOLS = (*SPECIAL_SYMBOLS, MISSING_SYMBOL, *map(str, range(_FEATURE_BUCKET_COUNT)))
LEMMA_SYMBOLS = (*SPECIAL_SYMBOLS, MISSING_SYMBOL, *map(str, range(_LEMMA_BUCKET_COUNT)))

_UPOS_IDS = {tag: UPOS_SYMBOLS.index(tag) for tag in _UPOS_TAGS.split()}
_RELATION_IDS = {relation: RELATION_SYMBOLS.index(relation) for relation in _RELATIONS.split()}


class AnnotationIds(NamedTuple):
    """A word's id in each of the four streams."""

    lemma: int = MISSING_ID
    upos: int = MISSING_ID
    features: int = MISSING_ID
    relation: int = MISSING_ID


@lru_cache(1 << 16)
def encode_annotation(annotation: WordAnnotation) -> AnnotationIds:
    """Return the ids of `annotation`. A tag or relation from another scheme is missing."""
    lemma, upos, features, relation = annotation
    return AnnotationIds(
        lemma=encode_lemma(lemma),
        upos=_UPOS_IDS.get(upos.upper(), MISSING_ID),
        features=_hash_column(features, _FEATURE_BUCKET_COUNT),
        relation=_RELATION_IDS.get(relation.partition(":")[0].lower(), MISSING_ID),
    )


def encode_lemma(lemma: str) -> int:
    """Return the id of `lemma`, ignoring letter case."""
    return _hash_column(lemma.lower(), _LEMMA_BUCKET_COUNT)


def _hash_column(value: str, bucket_count: int) -> int:
    if value in ("", MISSING_SYMBOL):
        return MISSING_ID
    return MISSING_ID + 1 + zlib.crc32(value.encode()) % bucket_count
