"""The error probabilities of sentences and of their words."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from tokenizers import Encoding
from torch import Tensor

from synclm_fairseq import hardware
from synclm_fairseq.arrays import FloatArray, IntArray
from synclm_fairseq.batching import batch_by_length
from synclm_fairseq.corpus.readers.annotated_sentence import AnnotatedSentence
from synclm_fairseq.detection.detector import Detector
from synclm_fairseq.errors import InputError
from synclm_fairseq.finetuning.examples import EncodedExamples
from synclm_fairseq.modeling.checkpoints.detection_head import (
    ERROR_LABELS,
    compute_acceptability_logits,
)
from synclm_fairseq.modeling.inference.base import BATCH_TOKENS
from synclm_fairseq.modeling.tensors import to_tensors
from synclm_fairseq.options import DeviceOptions
from synclm_fairseq.syntax.blocks import BOUNDARY_TOKEN_COUNT, Window, split_into_windows
from synclm_fairseq.syntax.corruption.labels import Label
from synclm_fairseq.syntax.sampling.detection import MAX_SEQUENCE_LENGTH, find_first_tokens
from synclm_fairseq.syntax.symbols import BOS, EOS

CHUNK_CHARACTERS = 100_000  # the text that is tokenized and sorted by length at a time

_WORD_LABELS = [Label.CORRECT, *ERROR_LABELS]
_EMPTY_WINDOW = Window(slice(0, 0), slice(0, 0))


@dataclass(frozen=True)
class SentenceScores:
    """A detector's output for one sentence.

    Attributes:
        acceptability: The probability that it is grammatical; for a long one, the minimum over
            its windows.
        word_spans: Each word's start and exclusive end in the sentence's text.
        error_probabilities: (words,) the probability that each word is an error.
        error_labels: (words,) each word's most probable `Label` among the error classes.
    """

    acceptability: float
    word_spans: list[tuple[int, int]]
    error_probabilities: FloatArray
    error_labels: IntArray


class _SentenceTokens(NamedTuple):
    """The indices in `_WindowPacker.token_ids` of each window's `<s>` and of each word."""

    bos_indices: list[int]
    word_token_indices: IntArray


class _WindowPacker:
    """Concatenates the windows of sentences, each of at most `window_size` text tokens."""

    def __init__(self, window_size: int) -> None:
        self._window_size = window_size
        self.token_ids: list[int] = []
        self.lengths: list[int] = []

    def add_sentence(self, encoding: Encoding, word_starts: Sequence[int]) -> _SentenceTokens:
        """Append the windows of `encoding`, whose words begin at the offsets `word_starts`."""
        text_ids = encoding.ids
        bos_indices = []
        output_indices: list[int] = []  # for each text token, in the window that scores it
        windows = split_into_windows(len(text_ids), self._window_size) or [_EMPTY_WINDOW]
        for input_slice, output_slice in windows:
            bos_index = len(self.token_ids)
            bos_indices.append(bos_index)
            self.token_ids += [BOS, *text_ids[input_slice], EOS]
            self.lengths.append(len(self.token_ids) - bos_index)
            output_indices += range(bos_index + 1, len(self.token_ids))[output_slice]
        if not text_ids:  # a normalizer deleted every character, so `</s>` represents the words
            return _SentenceTokens(bos_indices, np.full(len(word_starts), len(self.token_ids) - 1))
        first_tokens = find_first_tokens(encoding.offsets, word_starts)
        return _SentenceTokens(bos_indices, np.array(output_indices)[first_tokens])


def _find_word_spans(sentence: AnnotatedSentence) -> list[tuple[int, int]]:
    """Return the span of each word of `sentence`, without the separators before it."""
    spans = []
    for form, (start, end) in zip(sentence.forms, pairwise([0, *sentence.word_ends]), strict=True):
        surface_form = sentence.text[start:end].lstrip()
        # Detokenization rewrites some forms, such as `` to a quotation mark.
        length = len(form) if surface_form.endswith(form) else len(surface_form)
        spans.append((end - length, end))
    return spans


class SentenceScorer:
    """Runs `detector` on the device and in the dtype that `options` select."""

    def __init__(self, detector: Detector, options: DeviceOptions) -> None:
        self._device, dtype = hardware.resolve_device_and_dtype(options.precision, cpu=options.cpu)
        if self._device.type == "cpu":
            hardware.tune_cpu_allocator()
        self._classifier = detector.build_classifier(self._device, dtype)
        self._detector_name = detector.name
        self._tokenizer = detector.tokenizer
        max_length = min(MAX_SEQUENCE_LENGTH, detector.config.max_positions)
        self._window_size = max_length - BOUNDARY_TOKEN_COUNT

    def score_sentences(self, sentences: Sequence[AnnotatedSentence]) -> list[SentenceScores]:
        """Score one or more `sentences`, each tokenized as a whole, as in training.

        Raises:
            InputError: If a logit is not finite.
        """
        word_spans = [_find_word_spans(sentence) for sentence in sentences]
        encodings = self._tokenizer.encode_batch([sentence.text for sentence in sentences])
        packer = _WindowPacker(self._window_size)
        sentence_tokens = [
            packer.add_sentence(encoding, [start for start, _ in spans])
            for encoding, spans in zip(encodings, word_spans, strict=True)
        ]
        logits = self._compute_logits(packer, sentence_tokens)
        acceptabilities = compute_acceptability_logits(logits).sigmoid().numpy()
        error_probabilities = 1 - logits[:, _WORD_LABELS].double().softmax(1)[:, 0].numpy()
        error_labels = np.array(ERROR_LABELS)[logits[:, ERROR_LABELS].argmax(1).numpy()]
        return [
            SentenceScores(
                acceptability=float(acceptabilities[tokens.bos_indices].min()),
                word_spans=spans,
                error_probabilities=error_probabilities[tokens.word_token_indices],
                error_labels=error_labels[tokens.word_token_indices],
            )
            for spans, tokens in zip(word_spans, sentence_tokens, strict=True)
        ]

    def _compute_logits(
        self, packer: _WindowPacker, sentence_tokens: Sequence[_SentenceTokens]
    ) -> Tensor:
        """Return logits (tokens, labels) on the CPU, which are 0 except at `sentence_tokens`."""
        is_row = np.zeros(len(packer.token_ids), bool)
        for tokens in sentence_tokens:
            is_row[tokens.bos_indices] = True
            is_row[tokens.word_token_indices] = True
        empty_indices = np.empty(0, np.int64)
        encoded = EncodedExamples(
            tokens=np.array(packer.token_ids),
            is_row=is_row,
            lengths=np.array(packer.lengths),
            targets=empty_indices,
            word_indices=empty_indices,
            parents=empty_indices,
            sentence_indices=empty_indices,
        )
        row_logits = torch.empty(int(is_row.sum()), len(Label), device=self._device)
        with torch.no_grad():
            for window_indices in batch_by_length(encoded.lengths, BATCH_TOKENS[self._device.type]):
                arrays = encoded.build_batch(window_indices, sla_threshold=0)
                batch = to_tensors(arrays, self._device)
                row_logits[batch["row_indices"]] = self._classifier(batch)
        if not row_logits.isfinite().all():
            raise InputError(
                f"{self._detector_name} gives logits that are not finite. Pass --precision fp32. "
                "If that fails too, its weights are damaged."
            )
        logits = torch.zeros(len(is_row), len(Label))
        logits[torch.from_numpy(is_row)] = row_logits.cpu()
        return logits
