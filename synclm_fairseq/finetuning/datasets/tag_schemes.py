"""Tag sets: which of them mark spans or errors, and their conversion to the tags of a task."""

import re
from collections import Counter
from collections.abc import Mapping

from synclm_fairseq.finetuning.datasets.bio_spans import ENTITY_TAG_PATTERN

CORRECT_TAG = "c"
INCORRECT_TAG = "i"

_CORRECT_TAGS = (CORRECT_TAG, "correct")
# Error tags that are recognized even where most words are incorrect. The capitals are ERRANT's.
_ERROR_TAG_PATTERN = re.compile(r"(?i:i|incorrect)|([BI]-)?([MRU](:.+)?|UNK)")
_PREFIXED_TAG_PATTERN = re.compile(r"[BI][-_].+", re.IGNORECASE)
_SUFFIXED_TAG_PATTERN = re.compile(r"(.+)[-_]([BIMESLU])")
_CHUNK_TYPES = frozenset(
    [
        "NP",
        "VP",
        "PP",
        "ADJP",
        "ADVP",
        "SBAR",
        "PRT",
        "CONJP",
        "INTJ",
        "LST",
        "UCP",
        "NC",
        "VC",
        "PC",
    ]
)

type TagCounts = Counter[str]


def _is_majority(tag_counts: TagCounts, tags: list[str]) -> bool:
    return 2 * sum(tag_counts[tag] for tag in tags) > tag_counts.total()


def are_mostly_entity_tags(tag_counts: TagCounts) -> bool:
    """Return whether most of `tag_counts` are O, or have a prefix such as B or I."""
    return _is_majority(tag_counts, list(filter(ENTITY_TAG_PATTERN.fullmatch, tag_counts)))


def are_mostly_error_tags(tag_counts: TagCounts) -> bool:
    """Return whether most of `tag_counts` mark a correct word or a known type of error."""
    known_tags = [
        tag
        for tag in tag_counts
        if tag.lower() in _CORRECT_TAGS or _ERROR_TAG_PATTERN.fullmatch(tag)
    ]
    return _is_majority(tag_counts, known_tags)


def are_chunk_tags(tag_counts: TagCounts) -> bool:
    """Return whether `tag_counts` mark syntactic chunks, as CoNLL-2003's third column does."""
    span_types = {tag[2:] for tag in tag_counts if len(tag) > 2}
    return bool(span_types) and span_types <= _CHUNK_TYPES


def are_span_tags(tag_counts: TagCounts) -> bool:
    """Return whether `tag_counts` mark spans: by prefixes, or by O on half or more of the words."""
    has_prefixes = "B" in tag_counts or any(map(_PREFIXED_TAG_PATTERN.fullmatch, tag_counts))
    if has_prefixes and are_mostly_entity_tags(tag_counts):
        return True
    return 2 * tag_counts["O"] >= tag_counts.total()


def map_entity_tags(tag_counts: TagCounts) -> Mapping[str, str]:
    """Map each valid tag in `tag_counts` to one that matches `ENTITY_TAG_PATTERN`.

    Where no tag has a prefix, PER-B is B-PER, and the bare type PER is I-PER.
    """
    valid_tags = {tag: tag for tag in tag_counts if ENTITY_TAG_PATTERN.fullmatch(tag)}
    if valid_tags.keys() - {"O", "o"} or not valid_tags:
        return valid_tags
    for tag in tag_counts.keys() - valid_tags.keys() - {""}:
        match = _SUFFIXED_TAG_PATTERN.fullmatch(tag)
        valid_tags[tag] = f"{match[2]}-{match[1]}" if match else f"I-{tag}"
    return valid_tags


def map_error_tags(tag_counts: TagCounts) -> Mapping[str, str]:
    """Map each valid tag in `tag_counts` to `CORRECT_TAG` or `INCORRECT_TAG`.

    If most words are tagged as correct, every other tag is a type of error. O is a correct word
    only beside known types of errors, so that entity tags are not taken for them.
    """
    correct_tags = [tag for tag in tag_counts if tag.lower() in _CORRECT_TAGS]
    error_tags = list(filter(_ERROR_TAG_PATTERN.fullmatch, tag_counts))
    if _is_majority(tag_counts, correct_tags):
        error_tags = [tag for tag in tag_counts if tag]
    elif not correct_tags:
        correct_tags = ["O"]
    return dict.fromkeys(error_tags, INCORRECT_TAG) | dict.fromkeys(correct_tags, CORRECT_TAG)
