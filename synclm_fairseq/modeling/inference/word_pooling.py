"""Pools hidden states and attention from subword tokens to words, for every analysis."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from synclm_fairseq.arrays import BoolArray, IntArray
from synclm_fairseq.batching import batch_by_length
from synclm_fairseq.console import create_progress_bar
from synclm_fairseq.corpus.readers.annotated_sentence import AnnotatedSentence
from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.inference.base import BATCH_TOKENS, InferenceModel
from synclm_fairseq.syntax.blocks import split_into_windows

# The analyses compare all pairs of words, so their cost is at least quadratic in these.
MAX_SENTENCE_WORDS = 1000
MAX_SENTENCE_CHARACTERS = 20_000


class TokenizedSentence(NamedTuple):
    """A sentence's tokens, and the non-empty token range of each word.

    Attributes:
        token_ids: The tokens, without special tokens.
        word_starts: (words,) the index of each word's first token.
        word_stops: (words,) the exclusive end of each word's tokens.
        has_tokens: (words,) False for a word that the tokenizer drops. Its range is then a
            neighbouring token.
    """

    token_ids: list[int]
    word_starts: IntArray
    word_stops: IntArray
    has_tokens: BoolArray

    def build_alignment_matrix(self, device: torch.device) -> Tensor:
        """Return (words, tokens) on `device`: 1 where the token overlaps the word, else 0."""
        token_indices = np.arange(len(self.token_ids))
        is_after_start = token_indices >= self.word_starts[:, None]
        is_before_stop = token_indices < self.word_stops[:, None]
        return torch.as_tensor(is_after_start & is_before_stop, dtype=torch.float32, device=device)


def validate_sentence_lengths(sentences: Sequence[AnnotatedSentence]) -> None:
    """Raise `InputError` for the first of `sentences` that has too many words or characters."""
    for sentence in sentences:
        if (
            len(sentence.word_ends) > MAX_SENTENCE_WORDS
            or len(sentence.text) > MAX_SENTENCE_CHARACTERS
        ):
            raise InputError(
                f"{sentence.location}: the analyses take sentences of up to "
                f"{MAX_SENTENCE_WORDS:,} words and {MAX_SENTENCE_CHARACTERS:,} characters. "
                "Split it."
            )


def _find_word_spans(sentence: AnnotatedSentence) -> list[tuple[int, int]]:
    """Return each word's character span without leading whitespace.

    A word without characters, such as the second part of French "du", shares the previous span.
    """
    spans: list[tuple[int, int]] = []
    for start, stop in sentence.get_character_spans():
        start = stop - len(sentence.text[start:stop].lstrip())
        spans.append(spans[-1] if start == stop and spans else (start, stop))
    return spans


def tokenize_sentence(model: InferenceModel, sentence: AnnotatedSentence) -> TokenizedSentence:
    """Tokenize the whole text of `sentence`, as `model` sees it in use, and align its words."""
    encoding = model.tokenizer.encode(sentence.text)
    # A normalizer may drop the whole text. One special token then stands in for it.
    token_ids = encoding.ids or list(model.add_special_tokens([])[:1])
    token_start_offsets, token_stop_offsets = np.array(encoding.offsets or [(0, 0)]).T
    word_start_offsets, word_stop_offsets = np.array(_find_word_spans(sentence)).T
    overlap_starts = token_stop_offsets.searchsorted(word_start_offsets, "right")
    overlap_stops = token_start_offsets.searchsorted(word_stop_offsets)
    word_starts = np.minimum(overlap_starts, len(token_ids) - 1)
    return TokenizedSentence(
        token_ids=token_ids,
        word_starts=word_starts,
        word_stops=np.maximum(overlap_stops, word_starts + 1),
        has_tokens=overlap_starts < overlap_stops,
    )


def _iterate_batches(
    model: InferenceModel, sentences: Sequence[AnnotatedSentence], progress_label: str
) -> Iterator[dict[int, TokenizedSentence]]:
    """Yield batches of similar length, each keyed by index in `sentences`."""
    tokenized = [tokenize_sentence(model, sentence) for sentence in sentences]
    special_token_count = 2  # an estimate is enough to size a batch
    lengths = np.array([len(sentence.token_ids) for sentence in tokenized], np.int64)
    batches = batch_by_length(lengths + special_token_count, BATCH_TOKENS[model.device.type])
    with create_progress_bar(progress_label, "sentences", len(sentences)) as progress_bar:
        for sentence_indices in batches:
            yield {index: tokenized[index] for index in sentence_indices.tolist()}
            progress_bar.update(len(sentence_indices))


def compute_word_vectors(
    model: InferenceModel, sentences: Sequence[AnnotatedSentence]
) -> Iterator[tuple[int, Tensor]]:
    """Average the hidden states of each word's tokens.

    Args:
        model: The encoder.
        sentences: One that exceeds the model's maximum length is encoded in overlapping windows.

    Yields:
        An index in `sentences` and (words, 1 + num_layers, hidden_size), longest sentence first.
    """
    prefix_length = len(model.prefix_token_ids)
    for batch in _iterate_batches(model, sentences, "Encoding"):
        windows = {
            index: split_into_windows(len(sentence.token_ids), model.max_text_tokens)
            for index, sentence in batch.items()
        }
        sequences = [
            model.add_special_tokens(sentence.token_ids[window.input_slice])
            for index, sentence in batch.items()
            for window in windows[index]
        ]
        lengths = [len(sequence) for sequence in sequences]
        window_states = iter(model.compute_hidden_states(sequences).split(lengths))
        for index, sentence in batch.items():
            # (tokens, 1 + num_layers, hidden_size)
            token_states = torch.cat(
                [
                    next(window_states)[prefix_length:][window.output_slice]
                    for window in windows[index]
                ]
            )
            alignment = sentence.build_alignment_matrix(model.device)
            mean_pooling = alignment / alignment.sum(1, keepdim=True)
            word_vectors = mean_pooling @ token_states.flatten(1)
            yield index, word_vectors.unflatten(1, token_states.shape[1:])


def _pool_attention(sentence: TokenizedSentence, token_attention: Tensor) -> Tensor:
    """(num_layers, tokens, tokens) -> (num_layers, words, words)."""
    device = token_attention.device
    alignment = sentence.build_alignment_matrix(device)
    query_pooling = alignment / alignment.sum(1, keepdim=True)
    key_alignment = alignment * torch.as_tensor(sentence.has_tokens[:, None], device=device)
    # Words that share a token divide the attention to it equally.
    key_pooling = key_alignment / key_alignment.sum(0).clamp_min(1)
    return query_pooling @ token_attention @ key_pooling.T


def compute_word_attention(
    model: InferenceModel, sentences: Sequence[AnnotatedSentence], heads: Sequence[int]
) -> Iterator[tuple[int, Tensor]]:
    """Pool attention weights: the mean over a word's query tokens, the sum over its key tokens.

    Attention to special tokens is dropped, so a row sums to less than 1.

    Args:
        model: The encoder.
        sentences: One that exceeds the model's maximum length is skipped.
        heads: The zero-based attention heads to average. Empty selects all.

    Yields:
        An index in `sentences` and (num_layers, words, words), longest sentence first.

    Raises:
        InputError: If the model lacks one of `heads`.
    """
    prefix_length = len(model.prefix_token_ids)
    head_selection = list(heads) or slice(None)
    for unfiltered_batch in _iterate_batches(model, sentences, "Computing attention"):
        batch = {
            index: sentence
            for index, sentence in unfiltered_batch.items()
            if len(sentence.token_ids) <= model.max_text_tokens
        }
        if not batch:
            continue
        sequences = [model.add_special_tokens(sentence.token_ids) for sentence in batch.values()]
        attentions = model.compute_attention(sequences)
        for (index, sentence), weights in zip(batch.items(), attentions, strict=True):
            num_heads = weights.shape[1]
            if max(heads, default=0) >= num_heads:
                raise InputError(f"--heads: {model.name} has heads 1 to {num_heads}.")
            text_slice = slice(prefix_length, prefix_length + len(sentence.token_ids))
            token_attention = weights[:, head_selection, text_slice, text_slice].mean(1)
            yield index, _pool_attention(sentence, token_attention)
