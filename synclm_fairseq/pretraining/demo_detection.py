"""The end of `synclm demo`: errors in held-out sentences, found before and after training."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, pairwise
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np

from synclm_fairseq.arrays import BoolArray, FloatArray
from synclm_fairseq.console import create_progress_bar
from synclm_fairseq.corpus.readers.annotated_sentence import (
    AnnotatedSentence,
    build_annotated_sentence,
)
from synclm_fairseq.corpus.streams.block_dataset import BlockDataset
from synclm_fairseq.corpus.tokenizers.vocabulary import Vocabulary
from synclm_fairseq.detection.detector import load_detector
from synclm_fairseq.detection.inference import SentenceScorer
from synclm_fairseq.detection.options import DetectOptions
from synclm_fairseq.modeling.checkpoints.loading import load_model
from synclm_fairseq.modeling.inference.likelihood import (
    build_sentence_queries,
    compute_log_probabilities,
)
from synclm_fairseq.modeling.inference.loading import load_inference_model
from synclm_fairseq.modeling.inference.word_pooling import tokenize_sentence
from synclm_fairseq.syntax.corruption.labels import Label
from synclm_fairseq.syntax.corruption.words import join_words
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from synclm_fairseq.syntax.trees import Sentence
from synclm_fairseq.trainer.options import DEFAULT_SEQUENCE_LENGTH

_CORRUPTION_SEED = 0


class DetectionCounts(NamedTuple):
    """Numbers of words that are `misspelled`, have a `grammar_error`, or are `correct`."""

    misspelled: int
    grammar_error: int
    correct: int


class CheckedSentence(NamedTuple):
    """A held-out sentence after its edits, with a value for each of its words.

    Attributes:
        sentence: The edited sentence.
        is_error: Whether an edit changed the word, or deleted the word before it.
        is_flagged_before: Whether the initial model flags it. None if that has no MLM head.
        is_flagged_after: Whether the detector flags it.
    """

    sentence: AnnotatedSentence
    is_error: BoolArray
    is_flagged_before: BoolArray | None
    is_flagged_after: BoolArray

    def mark_words(self, is_marked: BoolArray) -> str:
        """Return the text, with square brackets around each word that `is_marked`."""
        parts = []
        for (start, stop), has_mark in zip(
            pairwise([0, *self.sentence.word_ends]), is_marked, strict=True
        ):
            text = self.sentence.text[start:stop]
            word = text.lstrip()
            parts.append(f"{text.removesuffix(word)}[{word}]" if has_mark else text)
        return "".join(parts)


@dataclass(frozen=True)
class DetectionDemo:
    """Synthetic errors in held-out sentences, and the words that each model flags.

    Attributes:
        sentences: All the sentences, in the corpus's order.
        total: The counts of all words.
        before: The counts of the words that the initial model flags. Those are its least probable
            words, as many as the detector flags. None if it has no MLM head.
        after: The counts of the words that the detector flags at its default threshold.
    """

    sentences: list[CheckedSentence]
    total: DetectionCounts
    before: DetectionCounts | None
    after: DetectionCounts

    def to_dict(self) -> dict[str, Any]:
        """Return "detection" of the `--json` object."""
        return {
            "sentences": len(self.sentences),
            "words": self.total._asdict(),
            "flagged_before": self.before._asdict() if self.before else None,
            "flagged_after": self.after._asdict(),
        }


def _corrupt_sentences(
    data_directory: Path, vocabulary: Vocabulary
) -> tuple[list[AnnotatedSentence], list[Label]]:
    """Edit the valid split as training edits its text. Return its sentences and labels."""
    blocks = BlockDataset(
        [data_directory],
        "valid",
        DEFAULT_SEQUENCE_LENGTH,
        "complete",
        has_unknown=vocabulary.has_unknown,
    )
    state = blocks.build_sampler_states(ObjectiveOptions.named("detection"), vocabulary)[
        "detection"
    ]
    rng = Random(_CORRUPTION_SEED)
    sentences = []
    labels = []
    for original in state.decoder.decode_sentences(*blocks.read(np.arange(len(blocks)))):
        corrupted = state.corrupter.corrupt_sentence(original.words, rng)
        text, word_starts = join_words(corrupted.words)
        forms = [word.form for word in corrupted.words]
        word_ends = [start + len(form) for start, form in zip(word_starts, forms, strict=True)]
        sentences.append(build_annotated_sentence(Sentence(text, word_ends), forms))
        labels += corrupted.labels
    return sentences, labels


def _compute_word_log_probabilities(
    model_name: str, sentences: Sequence[AnnotatedSentence], options: DetectOptions
) -> FloatArray:
    """Return (words of all `sentences`,) the log-probability of each word when it is masked."""
    model = load_inference_model(model_name, options, with_head=True)
    word_queries = []
    for sentence in sentences:
        encoding = model.tokenizer.encode(sentence.text)
        queries = list(build_sentence_queries(model, encoding, within_word=True))
        tokenized = tokenize_sentence(model, sentence)
        for start, stop in zip(tokenized.word_starts, tokenized.word_stops, strict=True):
            word_queries.append(queries[start:stop])
    with create_progress_bar(
        "Scoring the initial model", "words", len(word_queries)
    ) as progress_bar:

        def report_progress(fraction: float) -> None:
            progress_bar.update(int(fraction * len(word_queries)) - progress_bar.n)

        return compute_log_probabilities(model, word_queries, report_progress)


def _count_words(labels: Sequence[Label]) -> DetectionCounts:
    misspelled_count = labels.count(Label.SPELLING)
    correct_count = labels.count(Label.CORRECT)
    grammar_error_count = len(labels) - misspelled_count - correct_count
    return DetectionCounts(misspelled_count, grammar_error_count, correct_count)


def compare_detections(
    model_name: str, detector_directory: Path, data_directory: Path, options: DetectOptions
) -> DetectionDemo:
    """Put errors into held-out sentences, and look for them with a run's two models.

    Args:
        model_name: The MODEL that the run started from.
        detector_directory: The run's exported detector.
        data_directory: The run's binarized data, of which only the valid split is read.
        options: The detector's threshold, and the device.
    """
    detector = load_detector(detector_directory)
    sentences, labels = _corrupt_sentences(data_directory, detector.vocabulary)
    scores = SentenceScorer(detector, options).score_sentences(sentences)
    probabilities = np.concatenate([sentence.error_probabilities for sentence in scores])
    is_flagged_after = probabilities >= options.threshold
    is_flagged_before = None
    if load_model(model_name).config.has_lm_head:
        is_flagged_before = np.zeros_like(is_flagged_after)
        if flagged_count := is_flagged_after.sum():
            log_probabilities = _compute_word_log_probabilities(model_name, sentences, options)
            is_flagged_before[log_probabilities.argsort()[:flagged_count]] = True

    is_error = np.array(labels) != Label.CORRECT
    boundaries = np.cumsum([0, *(len(sentence.forms) for sentence in sentences)])
    checked_sentences = [
        CheckedSentence(
            sentence,
            is_error[start:stop],
            None if is_flagged_before is None else is_flagged_before[start:stop],
            is_flagged_after[start:stop],
        )
        for sentence, (start, stop) in zip(sentences, pairwise(boundaries), strict=True)
    ]
    before = None
    if is_flagged_before is not None:
        before = _count_words(list(compress(labels, is_flagged_before)))
    after = _count_words(list(compress(labels, is_flagged_after)))
    return DetectionDemo(checked_sentences, _count_words(labels), before, after)
