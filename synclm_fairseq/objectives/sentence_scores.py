"""Dot products between a token and the other tokens of its sentence."""

import torch
from torch import Tensor

from synclm_fairseq.modeling.encoder.packing import Packing, gather_rows
from synclm_fairseq.syntax.sampling.sentence_spans import SentenceSpans


def compute_sentence_scores(
    queries: Tensor, keys: Tensor, spans: SentenceSpans[Tensor], packing: Packing
) -> Tensor:
    """Score each query token against every position of its block.

    Args:
        queries: (tokens, rank).
        keys: (tokens, rank).
        spans: The query tokens and their sentences.
        packing: The layout of the tokens.

    Returns:
        (queries, max_length), with -inf outside the query's sentence.
    """
    padded_indices, _ = packing.build_padded_indices(queries.dtype)
    max_length = padded_indices.shape[1]
    # (blocks, max_length, max_length)
    block_scores = gather_rows(queries, padded_indices) @ gather_rows(keys, padded_indices).mT
    row_indices = spans["block_indices"] * max_length + spans["positions"]
    scores = gather_rows(block_scores.flatten(0, 1), row_indices)
    positions = torch.arange(max_length, device=scores.device)
    is_before = positions < spans["sentence_starts"][:, None]
    is_after = positions >= spans["sentence_stops"][:, None]
    return scores.masked_fill(is_before | is_after, -torch.inf)
