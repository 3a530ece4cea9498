"""Conversion between entity tags and the spans that `conlleval` counts."""

import re
from collections.abc import Iterable, Sequence

EntitySpan = tuple[int, int, str]  # start index, exclusive stop index, entity type

# IOB1, IOB2, BIOES, BMES and BILOU. Group 1 is the prefix, and group 2 the entity type.
ENTITY_TAG_PATTERN = re.compile(r"O|([BIMESLU])(?:[-_](.+))?", re.IGNORECASE)
_DEFAULT_ENTITY_TYPE = "entity"  # of a tag that is only a prefix


def find_spans(tags: Sequence[str]) -> list[EntitySpan]:
    """Return the entity spans of `tags`, each of which must match `ENTITY_TAG_PATTERN`.

    Entity types are compared case-insensitively. A tag that cannot continue a span starts one.
    """
    spans: list[EntitySpan] = []
    open_span_type = None
    for index, tag in enumerate(tags):
        match = ENTITY_TAG_PATTERN.fullmatch(tag)
        assert match is not None
        prefix = (match[1] or "O").upper()
        entity_type = match[2] or _DEFAULT_ENTITY_TYPE
        if prefix in "IMEL" and entity_type.lower() == open_span_type:
            start, _, span_type = spans[-1]
            spans[-1] = (start, index + 1, span_type)
        elif prefix != "O":
            spans.append((index, index + 1, entity_type))
        open_span_type = entity_type.lower() if prefix in "BIM" else None
    return spans


def to_iob2_tags(spans: Iterable[EntitySpan], length: int) -> list[str]:
    """Return the IOB2 tags of a sentence of `length` words with the entities `spans`."""
    tags = ["O"] * length
    for start, stop, entity_type in spans:
        tags[start] = f"B-{entity_type}"
        for index in range(start + 1, stop):
            tags[index] = f"I-{entity_type}"
    return tags
