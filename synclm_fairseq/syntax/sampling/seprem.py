"""Anchors and targets of SEPREM's objectives: head prediction and tree distance prediction."""

import numpy as np

from synclm_fairseq.arrays import IntArray
from synclm_fairseq.syntax.distances import compute_pair_distances
from synclm_fairseq.syntax.sampling.batch import Array, Sample
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from synclm_fairseq.syntax.sampling.rng import CounterBasedRng, scale_to_integers
from synclm_fairseq.syntax.sampling.sentence_spans import SentenceSpans, locate_sentences
from synclm_fairseq.syntax.tree_batch import TreeBatch
from synclm_fairseq.syntax.trees import NO_PARENT

PARTNERS_PER_TOKEN = 4
MAX_TREE_DISTANCE = 10  # greater distances are clipped to this class


class HeadSample[ArrayT](Sample[ArrayT]):
    """One term for each token of a sentence with a dependency tree.

    Attributes:
        queries: The anchors' sentences.
        targets: (terms,) the position of the head in the block. A root's target is itself.
    """

    queries: SentenceSpans[ArrayT]
    targets: ArrayT


class DistanceSample[ArrayT](Sample[ArrayT]):
    """Pairs of distinct tokens of one sentence.

    Attributes:
        partners: (terms,) the second token of each pair.
        targets: (terms,) the number of arcs between the two, minus 1.
    """

    partners: ArrayT
    targets: ArrayT


def find_dependency_candidates(tree_batch: TreeBatch, options: ObjectiveOptions) -> IntArray:
    """Return the tokens of `tree_batch` whose sentence has heads and at least two tokens."""
    sentence_lengths = tree_batch.sentence_stop - tree_batch.sentence_start
    return np.flatnonzero(tree_batch.has_heads & (sentence_lengths > 1))


def sample_heads(
    tree_batch: TreeBatch, rng: CounterBasedRng, options: ObjectiveOptions
) -> HeadSample[Array]:
    """Return every candidate of `tree_batch` with its head. `rng` is unused."""
    anchors = find_dependency_candidates(tree_batch, options)
    parents = tree_batch.parent[anchors]
    heads = np.where(parents == NO_PARENT, anchors, parents)
    return {
        "anchors": anchors,
        "queries": locate_sentences(tree_batch, anchors),
        "targets": tree_batch.position[heads],
    }


def sample_distances(
    tree_batch: TreeBatch, rng: CounterBasedRng, options: ObjectiveOptions
) -> DistanceSample[Array]:
    """Pair each candidate of `tree_batch` with `PARTNERS_PER_TOKEN` tokens sampled by `rng`."""
    candidates = find_dependency_candidates(tree_batch, options)
    sentence_starts = tree_batch.sentence_start[candidates, None]
    other_token_counts = tree_batch.sentence_stop[candidates, None] - sentence_starts - 1
    uniform = rng.sample_uniform("partner", candidates, PARTNERS_PER_TOKEN)
    partners = sentence_starts + scale_to_integers(uniform, other_token_counts)
    partners = (partners + (partners >= candidates[:, None])).ravel()  # skips the anchor
    anchors = np.repeat(candidates, PARTNERS_PER_TOKEN)
    distances = compute_pair_distances(tree_batch.parent, anchors, partners, MAX_TREE_DISTANCE)
    return {"anchors": anchors, "partners": partners, "targets": distances - 1}
