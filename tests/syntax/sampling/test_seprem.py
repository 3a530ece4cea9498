"""The targets of SEPREM's objectives, against their definitions."""

import numpy as np
from hypothesis import given

from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from synclm_fairseq.syntax.sampling.rng import CounterBasedRng
from synclm_fairseq.syntax.sampling.seprem import (
    MAX_TREE_DISTANCE,
    PARTNERS_PER_TOKEN,
    sample_distances,
    sample_heads,
)
from tests.support import oracles


@given(oracles.dependency_forests)
def test_sample_heads_and_distances_match_definition(trees):
    heads, sentence_indices = oracles.concatenate_trees(trees)
    head_symbols = [0 if head < 0 else head - word for word, head in enumerate(heads)]
    join_symbols = [1 if word else "S" for tree in trees for word in range(len(tree))]
    tree_batch = oracles.build_tree_batch(head_symbols, join_symbols)
    rng = CounterBasedRng(tree_batch, len(heads), 1, np.array([0]))
    words = [word for word, sentence in enumerate(sentence_indices) if len(trees[sentence]) > 1]

    head_sample = sample_heads(tree_batch, rng, ObjectiveOptions())
    assert (head_sample["anchors"] - 1).tolist() == words  # `<s>` comes first
    expected_heads = [word if heads[word] < 0 else heads[word] for word in words]
    assert (head_sample["targets"] - 1).tolist() == expected_heads

    distance_sample = sample_distances(tree_batch, rng, ObjectiveOptions())
    anchors = distance_sample["anchors"] - 1
    partners = distance_sample["partners"] - 1
    assert anchors.tolist() == np.repeat(words, PARTNERS_PER_TOKEN).tolist()
    for anchor, partner in zip(anchors, partners, strict=True):
        assert anchor != partner
        assert sentence_indices[anchor] == sentence_indices[partner]
    distances = oracles.compute_tree_distances(heads)[anchors, partners]
    assert (distance_sample["targets"] + 1 == np.minimum(distances, MAX_TREE_DISTANCE)).all()
