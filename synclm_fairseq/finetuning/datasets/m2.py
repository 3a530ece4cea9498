"""The M2 format of grammatical error correction, as a tag for each word."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from synclm_fairseq.errors import InputError
from synclm_fairseq.files import MAX_EXAMPLE_CHARACTERS, read_lines
from synclm_fairseq.finetuning.datasets.tag_schemes import CORRECT_TAG
from synclm_fairseq.finetuning.datasets.task_specs import Example

# The start, the stop, the type and the annotator, between which are three other fields.
_EDIT_PATTERN = re.compile(r"A (-?\d{1,9}) (-?\d{1,9})\|\|\|(.*?)\|\|\|.*\|\|\|(\d{1,9})")


class _Edit(NamedTuple):
    start: int
    stop: int
    error_type: str
    annotator: int


def _tag_words(words: tuple[str, ...], edits: Sequence[_Edit]) -> Example:
    tags = [CORRECT_TAG] * len(words)
    first_annotator = min((edit.annotator for edit in edits), default=0)
    for start, stop, error_type, annotator in edits:
        if annotator == first_annotator and start >= 0 and error_type != "noop":
            start = min(start, len(words) - 1)
            stop = max(stop, start + 1)
            tags[start:stop] = [error_type or "UNK"] * (stop - start)
    return Example(words, tags)


def read_m2_sentences(path: Path, encoding: str) -> Iterator[Example]:
    """Yield each sentence of `path`, in `encoding`, with the edits of its first annotator.

    A word's tag is `CORRECT_TAG`, or the type of the edit that covers it. An insertion marks the
    word after it, or at a sentence's end the last word.

    Raises:
        InputError: If a line is malformed, or an edit is outside its sentence.
    """
    words: tuple[str, ...] | None = None
    edits: list[_Edit] = []
    for line_number, line in read_lines(path, MAX_EXAMPLE_CHARACTERS, encoding):
        line = line.strip(" \t")
        if line == "S" or line.startswith("S "):
            if words:
                yield _tag_words(words, edits)
            words = tuple(filter(None, line[2:].split(" ")))
            edits = []
        elif words is not None and (match := _EDIT_PATTERN.fullmatch(line)):
            edit = _Edit(int(match[1]), int(match[2]), match[3], int(match[4]))
            if not edit.start <= edit.stop <= len(words):
                raise InputError(
                    f"{path}:{line_number}: words {edit.start} to {edit.stop} are not in a "
                    f"sentence of {len(words)} words."
                )
            edits.append(edit)
        elif line:
            raise InputError(
                f"{path}:{line_number}: expected an M2 sentence (S words) or an edit below one "
                f"(A start stop|||type|||...|||annotator), not {line[:50]!r}."
            )
    if words:
        yield _tag_words(words, edits)
