"""The phrase mask that the attention statistics use, against the definition of a phrase."""

from itertools import permutations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from synclm_fairseq.syntax.sampling.phrase import build_same_phrase_mask
from tests.support import oracles


@given(st.integers(1, 10).flatmap(oracles.constituency_trees))
def test_build_same_phrase_mask_matches_training_phrases(tree):
    max_height = 2
    expected_pairs = set()
    for phrase in oracles.find_phrases(tree, max_height):
        expected_pairs.update(permutations(phrase, 2))
    mask = build_same_phrase_mask(oracles.compute_gap_depths(tree), max_height)
    assert {(row, column) for row, column in np.argwhere(mask).tolist()} == expected_pairs
