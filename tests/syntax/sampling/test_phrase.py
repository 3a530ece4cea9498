"""Phrase samples, against their definition."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from synclm_fairseq.syntax.sampling.phrase import sample_phrases
from synclm_fairseq.syntax.sampling.rng import CounterBasedRng
from tests.support import oracles


@settings(max_examples=200)
@given(st.data(), st.integers(1, 3), st.integers(1, 5))
def test_sample_phrases_matches_definition(data, max_height, negative_count):
    join_symbols = []
    phrase_by_token = {}
    sentence_by_token = {}
    for _ in range(data.draw(st.integers(1, 3))):
        tree = data.draw(oracles.constituency_trees(data.draw(st.integers(1, 9))))
        word_tokens = []
        for symbol in ["S", *oracles.compute_joins(tree)]:
            token_count = data.draw(st.integers(1, 2))
            first_token = len(join_symbols) + 1  # `<s>` comes first
            word_tokens.append(range(first_token, first_token + token_count))
            join_symbols += [symbol, *[0] * (token_count - 1)]
        sentence = {token for tokens in word_tokens for token in tokens}
        sentence_by_token |= dict.fromkeys(sentence, sentence)
        for phrase in oracles.find_phrases(tree, max_height):
            members = {token for word in phrase for token in word_tokens[word]}
            phrase_by_token |= dict.fromkeys(members, members)

    tree_batch = oracles.build_tree_batch(["_"] * len(join_symbols), join_symbols)
    options = ObjectiveOptions(phrase_height=max_height, phrase_anchors=1, negatives=negative_count)
    rng = CounterBasedRng(tree_batch, len(join_symbols), 1, np.array([0]))
    sample = sample_phrases(tree_batch, rng, options)

    assert sample["anchors"].tolist() == sorted(phrase_by_token)
    for anchor, positive, *negatives in sample["rows"].ravel()[sample["tuples"]].tolist():
        outside_tokens = sentence_by_token[anchor] - phrase_by_token[anchor]
        assert positive in phrase_by_token[anchor] - {anchor}
        assert set(negatives) <= outside_tokens
        assert len(set(negatives)) == min(negative_count, len(outside_tokens))


def test_sample_phrases_negatives_are_uniform_outside_phrase():
    tree_batch = oracles.build_tree_batch("_" * 9, ["S", 2, 2, 2, 1, 2, 2, 2, 2])
    negatives = []
    for epoch in range(700):
        rng = CounterBasedRng(tree_batch, 1, epoch, np.array([0]))
        sample = sample_phrases(tree_batch, rng, ObjectiveOptions())
        negatives += sample["rows"].ravel()[sample["tuples"][0, 2:]].tolist()
    counts = np.bincount(negatives)
    assert np.flatnonzero(counts).tolist() == [1, 2, 3, 6, 7, 8, 9]
    assert np.abs(counts[counts > 0] - 300).max() < 50
