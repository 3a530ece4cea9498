"""Log-probabilities of the two sides of minimal pairs, by each scoring method."""

import io
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from synclm_fairseq.arrays import FloatArray
from synclm_fairseq.batching import batch_stream
from synclm_fairseq.console import create_progress_bar
from synclm_fairseq.errors import InputError
from synclm_fairseq.evaluation.minimal_pairs import PREFIX_METHODS, LocatedPair, MinimalPair
from synclm_fairseq.files import write_atomically
from synclm_fairseq.modeling.inference.base import InferenceModel
from synclm_fairseq.modeling.inference.likelihood import (
    LOOKAHEAD_MASKS,
    ProgressCallback,
    TokenQuery,
    build_sentence_queries,
    build_word_queries,
    compute_log_probabilities,
)

SENTENCE_METHOD = "accuracy"  # a method's name is also the key of its metric
METHODS = (*PREFIX_METHODS, SENTENCE_METHOD)

# About this many tokens of masked copies are in memory at once. The chunk boundaries name the
# cached partial results, so after a change an interrupted run would score its pairs again.
_CHUNK_TOKENS = 500_000
_TYPICAL_CHARACTERS_PER_TOKEN = 4
_MAX_TOKENS_PER_CHARACTER = 4  # one for each UTF-8 byte


class ScoredText(NamedTuple):
    """A `text` whose first `prefix_length` characters are context, and are not scored."""

    text: str
    prefix_length: int


def get_scored_texts(pair: MinimalPair, method: str) -> list[ScoredText]:
    """Return the good and the bad text of `pair`, or nothing if `method` does not apply to it."""
    if method == SENTENCE_METHOD:
        return [ScoredText(sentence, 0) for sentence in pair.sentences]
    sides = pair.prefixed_words.get(method, [])
    return [ScoredText(f"{prefix} {word}".lstrip(), len(prefix)) for prefix, word in sides]


def validate_pair_lengths(model: InferenceModel, located_pairs: Sequence[LocatedPair]) -> None:
    """Raise `InputError` if a text of `located_pairs` has more tokens than `model` can score."""
    max_tokens = model.max_text_tokens - LOOKAHEAD_MASKS
    for location, pair in located_pairs:
        for method in METHODS:
            for text, _ in get_scored_texts(pair, method):
                if _MAX_TOKENS_PER_CHARACTER * len(text) <= max_tokens:
                    continue  # short enough, without the cost of tokenizing it
                token_count = len(model.tokenizer.encode(text))
                if token_count > max_tokens:
                    raise InputError(
                        f"{location}: {token_count:,} tokens, and the model can score {max_tokens}."
                    )


def score_pairs(
    model: InferenceModel,
    pairs: Sequence[MinimalPair],
    methods: Sequence[str],
    *,
    within_word: bool,
    report_progress: ProgressCallback | None = None,
) -> FloatArray:
    """Compute the log-probabilities of both sides of each pair.

    Args:
        model: A model that was loaded with its language-model head.
        pairs: The pairs to score.
        methods: Names from `METHODS`.
        within_word: In the sentence method, also mask the rest of the predicted token's word.
        report_progress: Called after each batch.

    Returns:
        (pairs, methods, 2), the good side first. NaN where a method does not apply to a pair.
    """
    output_indices = []
    queries_by_text: list[Iterator[TokenQuery]] = []
    for pair_index, pair in enumerate(pairs):
        for method_index, method in enumerate(methods):
            for side_index, (text, prefix_length) in enumerate(get_scored_texts(pair, method)):
                encoding = model.tokenizer.encode(text)
                if method == SENTENCE_METHOD:
                    queries = build_sentence_queries(model, encoding, within_word=within_word)
                else:
                    queries = build_word_queries(model, encoding, prefix_length)
                queries_by_text.append(queries)
                output_indices.append((pair_index, method_index, side_index))
    text_scores = compute_log_probabilities(model, queries_by_text, report_progress)
    log_probabilities = np.full((len(pairs), len(methods), 2), np.nan)
    log_probabilities[tuple(np.array(output_indices).T)] = text_scores
    return log_probabilities


def _estimate_masked_tokens(pair: MinimalPair) -> int:
    """A sentence of n tokens takes n masked copies of n tokens."""
    return sum((len(sentence) // _TYPICAL_CHARACTERS_PER_TOKEN) ** 2 for sentence in pair.sentences)


def _update_progress(progress_bar: Any, start: int, stop: int, fraction: float) -> None:
    progress_bar.update(int(start + fraction * (stop - start)) - progress_bar.n)


def _save_array(path: Path, array: FloatArray) -> None:
    buffer = io.BytesIO()  # Given a real file, NumPy drops the errno of a failed write.
    np.save(buffer, array)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getvalue())


def score_pairs_in_chunks(
    model: InferenceModel,
    pairs: Sequence[MinimalPair],
    methods: Sequence[str],
    *,
    within_word: bool,
    cache_directory: Path | None,
) -> FloatArray:
    """Return what `score_pairs` returns, in bounded memory and with a progress bar.

    Each finished chunk is saved in `cache_directory`, if given, so that an interrupted run resumes.
    """
    chunk_scores = []
    stop = 0
    with create_progress_bar("Scoring", "pairs", len(pairs)) as progress_bar:
        for chunk in batch_stream(pairs, _estimate_masked_tokens, _CHUNK_TOKENS):
            start = stop
            stop = start + len(chunk)
            cache_path = cache_directory / f"{start}-{stop}.npy" if cache_directory else None
            if cache_path and cache_path.exists():
                chunk_scores.append(np.load(cache_path))
                continue
            log_probabilities = score_pairs(
                model,
                chunk,
                methods,
                within_word=within_word,
                report_progress=partial(_update_progress, progress_bar, start, stop),
            )
            chunk_scores.append(log_probabilities)
            if cache_path:
                _save_array(cache_path, log_probabilities)
    return np.concatenate(chunk_scores)
