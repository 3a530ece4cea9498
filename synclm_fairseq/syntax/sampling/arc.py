"""Anchors and positives of the arc objective."""

import numpy as np

from synclm_fairseq.arrays import IntArray
from synclm_fairseq.syntax.sampling.batch import Array, Sample
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from synclm_fairseq.syntax.sampling.rng import CounterBasedRng
from synclm_fairseq.syntax.sampling.sentence_spans import SentenceSpans, locate_sentences
from synclm_fairseq.syntax.tree_batch import TreeBatch
from synclm_fairseq.syntax.trees import NO_PARENT


class ArcSample[ArrayT](Sample[ArrayT]):
    """Two terms for each dependency arc, one from each end.

    Attributes:
        queries: The distinct anchors.
        rows: (terms,) the index of each anchor in `queries`.
        positives: (terms,) the position of the arc's other end in the block.
        is_word_start: (tokens,) marks each word's first token, which represents the word.
    """

    queries: SentenceSpans[ArrayT]
    rows: ArrayT
    positives: ArrayT
    is_word_start: ArrayT


def find_arc_candidates(tree_batch: TreeBatch, options: ObjectiveOptions) -> IntArray:
    """Return the first token of each word of `tree_batch` that has a head."""
    return np.flatnonzero(tree_batch.is_word_start & (tree_batch.parent != NO_PARENT))


def sample_arcs(
    tree_batch: TreeBatch, rng: CounterBasedRng, options: ObjectiveOptions
) -> ArcSample[Array]:
    """Return every arc of `tree_batch`. The sample is deterministic, so `rng` is unused."""
    dependents = find_arc_candidates(tree_batch, options)
    heads = tree_batch.parent[dependents]
    anchors = np.concatenate([dependents, heads])
    positives = np.concatenate([heads, dependents])
    query_tokens, rows = np.unique(anchors, return_inverse=True)
    return {
        "anchors": anchors,
        "queries": locate_sentences(tree_batch, query_tokens),
        "rows": rows,
        "positives": tree_batch.position[positives],
        "is_word_start": tree_batch.is_word_start,
    }
