"""The words of a plotted sentence."""

from collections.abc import Collection, Sequence

import numpy as np

from synclm_fairseq.arrays import FloatArray
from synclm_fairseq.console import strip_control_characters
from synclm_fairseq.corpus.readers.annotated_sentence import AnnotatedSentence
from synclm_fairseq.errors import InputError

MAX_PLOTTED_WORDS = 100
_MAX_LABEL_LENGTH = 24
_INCHES_PER_CHARACTER = 0.085
_LABEL_PADDING_INCHES = 0.2


def validate_plotted_sentence(sentence: AnnotatedSentence) -> None:
    """Raise `InputError` if `sentence` is empty or has more than `MAX_PLOTTED_WORDS` words."""
    word_count = len(sentence.forms)
    if not 0 < word_count <= MAX_PLOTTED_WORDS:
        raise InputError(
            f"A plotted sentence must have 1 to {MAX_PLOTTED_WORDS} words, not {word_count:,}."
        )


def format_word_labels(sentence: AnnotatedSentence) -> list[str]:
    """Return a printable label for each word of `sentence`. Long words are truncated."""
    labels = []
    for form in sentence.forms:
        label = strip_control_characters(form)
        if len(label) > _MAX_LABEL_LENGTH:
            label = f"{label[: _MAX_LABEL_LENGTH - 1]}…"
        labels.append(label)
    return labels


def compute_label_edges(labels: Sequence[str]) -> FloatArray:
    """Lay out `labels` in a row, and return their (labels + 1,) boundaries in inches, from 0."""
    widths = [_INCHES_PER_CHARACTER * len(label) + _LABEL_PADDING_INCHES for label in labels]
    return np.cumsum([0.0, *widths])


def compute_span_levels(spans: Collection[tuple[int, int]]) -> dict[tuple[int, int], int]:
    """Put each of `spans` one level above the highest shorter span that it overlaps, from 1."""
    levels: dict[tuple[int, int], int] = {}
    for start, stop in sorted(spans, key=lambda span: span[1] - span[0]):
        overlapped_levels = [
            level
            for (other_start, other_stop), level in levels.items()
            if other_start < stop and start < other_stop
        ]
        levels[start, stop] = 1 + max(overlapped_levels, default=0)
    return levels
