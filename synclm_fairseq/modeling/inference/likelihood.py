"""Log-probabilities of sentences, and of words after a prefix."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from tokenizers import Encoding
from torch import Tensor

from synclm_fairseq.arrays import FloatArray, IntArray
from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.inference.base import InferenceModel, TokenIds

# Masks after the predicted one. With none, a masked model would expect the sentence to end there.
LOOKAHEAD_MASKS = 3

ProgressCallback = Callable[[float], object]  # receives the completed fraction


class TokenQuery(NamedTuple):
    """A request for the log-probability of `target_id` at `position` of `input_ids`."""

    input_ids: tuple[int, ...]
    position: int
    target_id: int


def _build_left_to_right_queries(
    model: InferenceModel, token_ids: TokenIds, first_index: int
) -> Iterator[TokenQuery]:
    """Yield a query for each of `token_ids[first_index:]`, conditioned on the tokens before it."""
    offset = len(model.prefix_token_ids)
    context = (*model.prefix_token_ids, *token_ids[:-1])
    for index in range(first_index, len(token_ids)):
        position = offset + index
        if model.mask_id is None:
            yield TokenQuery(context, position - 1, token_ids[index])
        else:
            masks = (model.mask_id,) * (1 + LOOKAHEAD_MASKS)
            input_ids = (*context[:position], *masks, *model.suffix_token_ids)
            yield TokenQuery(input_ids, position, token_ids[index])


def build_sentence_queries(
    model: InferenceModel, encoding: Encoding, *, within_word: bool
) -> Iterator[TokenQuery]:
    """Yield the terms of a causal log-likelihood, or of a masked pseudo-log-likelihood.

    Args:
        model: The model that will score the queries.
        encoding: The tokenized sentence, without special tokens.
        within_word: Also mask the later tokens of the predicted token's word. A causal model
            ignores it.
    """
    token_ids = encoding.ids
    if model.mask_id is None:
        yield from _build_left_to_right_queries(model, token_ids, 0)
        return
    word_ids = encoding.word_ids
    for index, target_id in enumerate(token_ids):
        stop = index + 1
        while within_word and stop < len(token_ids) and word_ids[stop] == word_ids[index]:
            stop += 1
        masks = [model.mask_id] * (stop - index)
        input_ids = model.add_special_tokens(token_ids[:index] + masks + token_ids[stop:])
        yield TokenQuery(input_ids, len(model.prefix_token_ids) + index, target_id)


def build_word_queries(
    model: InferenceModel, encoding: Encoding, prefix_length: int
) -> Iterator[TokenQuery]:
    """Yield left-to-right queries for the tokens of `encoding` past `prefix_length` characters."""
    prefix_token_count = sum(stop <= prefix_length for _, stop in encoding.offsets)
    return _build_left_to_right_queries(model, encoding.ids, prefix_token_count)


def _score_batch(
    model: InferenceModel,
    sequences: Sequence[TokenIds],
    token_indices: IntArray,
    target_ids: IntArray,
) -> Tensor:
    """Return log-probabilities (queries,) of `target_ids` at `token_indices` of the batch."""
    unique_indices, row_indices = np.unique(token_indices, return_inverse=True)
    logits = model.compute_logits(sequences, unique_indices)  # (rows, vocabulary)
    target_logits = logits[row_indices, target_ids]
    # An in-place logsumexp, so that the logits are not copied.
    max_logits = logits.amax(1, keepdim=True)
    log_normalizers = logits.sub_(max_logits).exp_().sum(1).log_() + max_logits[:, 0]
    return target_logits - log_normalizers[row_indices]


def compute_log_probabilities(
    model: InferenceModel,
    queries_by_text: Sequence[Iterable[TokenQuery]],
    report_progress: ProgressCallback | None = None,
) -> FloatArray:
    """Sum the log-probabilities of each text's queries. Each distinct input is run once.

    Args:
        model: A model that was loaded with its language-model head.
        queries_by_text: The queries of each text.
        report_progress: Called after each batch.

    Returns:
        (texts,) in nats. A text without queries has 0.

    Raises:
        InputError: If a log-probability is not finite.
    """
    targets_by_input: dict[tuple[int, ...], list[tuple[int, int, int]]] = {}
    for text_index, queries in enumerate(queries_by_text):
        for input_ids, position, target_id in queries:
            targets_by_input.setdefault(input_ids, []).append((text_index, position, target_id))
    sequences = list(targets_by_input)
    totals = np.zeros(len(queries_by_text))
    if not sequences:
        return totals

    text_index_parts = []
    score_parts = []
    completed_count = 0
    for sequence_indices in model.split_into_batches(sequences):
        batch = [sequences[index] for index in sequence_indices]
        targets = []
        offset = 0
        for input_ids in batch:
            for text_index, position, target_id in targets_by_input[input_ids]:
                targets.append((text_index, offset + position, target_id))
            offset += len(input_ids)
        text_indices, token_indices, target_ids = np.array(targets).T
        text_index_parts.append(text_indices)
        score_parts.append(_score_batch(model, batch, token_indices, target_ids))
        completed_count += len(batch)
        if report_progress:
            report_progress(completed_count / len(sequences))

    # One device-to-host copy, so that a GPU never waits for the host between batches.
    log_probabilities = torch.cat(score_parts).double().cpu().numpy()
    if not np.isfinite(log_probabilities).all():
        raise InputError(f"{model.name} gives scores that are not finite. Try --precision fp32.")
    np.add.at(totals, np.concatenate(text_index_parts), log_probabilities)
    return totals
