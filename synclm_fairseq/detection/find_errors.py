"""`synclm detect`: the errors in unlabelled text, with one sentence on each line."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from synclm_fairseq.batching import batch_stream
from synclm_fairseq.corpus.readers.word_tokenizer import split_words
from synclm_fairseq.detection.inference import CHUNK_CHARACTERS, SentenceScorer, SentenceScores
from synclm_fairseq.files import MAX_EXAMPLE_CHARACTERS, read_lines, validate_text
from synclm_fairseq.syntax.corruption.labels import LABEL_NAMES

type NumberedLine = tuple[int, str]  # a line number from 1, and the text, as `read_lines` gives


@dataclass(frozen=True)
class WordError:
    """A word whose error probability reaches the threshold.

    Attributes:
        start: The offset of its first character in the line, in code points.
        end: The exclusive end offset.
        word: The characters from `start` to `end`.
        label: The most probable error class, one of `LABEL_NAMES`.
        probability: The probability of an error of any class.
    """

    start: int
    end: int
    word: str
    label: str
    probability: float

    def to_dict(self) -> dict[str, Any]:
        """Return an element of a record's "errors"."""
        return {
            "start": self.start,
            "end": self.end,
            "word": self.word,
            "kind": self.label,
            "probability": self.probability,
        }


@dataclass(frozen=True)
class LineResult:
    """The result for one sentence.

    Attributes:
        line_number: The line's number, or the index of a text in memory, from 1.
        text: The line without its newline.
        acceptability: The probability that it is grammatical.
        errors: The suspect words, in order.
    """

    line_number: int
    text: str
    acceptability: float
    errors: list[WordError]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON Lines record."""
        return {
            "line": self.line_number,
            "text": self.text,
            "acceptable": self.acceptability,
            "errors": [error.to_dict() for error in self.errors],
        }


def find_errors(
    scorer: SentenceScorer,
    lines: Iterable[NumberedLine],
    threshold: float,
    chunk_characters: int = CHUNK_CHARACTERS,
) -> Iterator[LineResult]:
    """Lazily yield a result for each of `lines`. A blank one is acceptable.

    Args:
        scorer: The detector.
        lines: The sentences.
        threshold: The minimum error probability that counts as an error.
        chunk_characters: The size of the input that is scored, and held in memory, at a time.
    """
    for chunk in batch_stream(lines, lambda line: len(line[1]) + 1, chunk_characters):
        sentences = [split_words(text) for _, text in chunk if text.strip()]
        chunk_scores = iter(scorer.score_sentences(sentences) if sentences else ())
        for line_number, text in chunk:
            if not text.strip():
                yield LineResult(line_number, text, acceptability=1.0, errors=[])
                continue
            scores = next(chunk_scores)
            errors = _select_errors(text, scores, threshold)
            yield LineResult(line_number, text, scores.acceptability, errors)


def scan_file(scorer: SentenceScorer, path: Path, threshold: float) -> Iterator[LineResult]:
    """Apply `find_errors` to the non-blank lines of `path`, in which `-` is standard input.

    Raises:
        InputError: If a line is unreadable.
    """
    is_standard_input = str(path) == "-"
    # xopen opens standard input for the string "-", but not for a `Path`.
    lines = read_lines(cast(Path, "-") if is_standard_input else path, MAX_EXAMPLE_CHARACTERS)
    text_lines = ((line_number, text) for line_number, text in lines if text.strip())
    chunk_characters = 1 if is_standard_input and sys.stdin.isatty() else CHUNK_CHARACTERS
    return find_errors(scorer, text_lines, threshold, chunk_characters)


def number_texts(texts: Iterable[str]) -> list[NumberedLine]:
    """Number `texts` from 1, and raise `InputError` for one that a file's line could not be."""
    lines = list(enumerate(texts, 1))
    for line_number, text in lines:
        validate_text(text, f"text {line_number}")
    return lines


def _select_errors(text: str, scores: SentenceScores, threshold: float) -> list[WordError]:
    indentation = len(text) - len(text.lstrip())  # `split_words` strips the text
    errors = []
    for word_index in np.flatnonzero(scores.error_probabilities >= threshold):
        start, end = (indentation + offset for offset in scores.word_spans[word_index])
        label_name = LABEL_NAMES[scores.error_labels[word_index]]
        probability = float(scores.error_probabilities[word_index])
        errors.append(WordError(start, end, text[start:end], label_name, probability))
    return errors
