"""Subtree samples, against their definition."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from synclm_fairseq.syntax.sampling.rng import CounterBasedRng
from synclm_fairseq.syntax.sampling.subtree import sample_subtrees
from tests.support import oracles


@settings(max_examples=200)
@given(oracles.dependency_forests, st.integers(2, 4), st.integers(0, 6))
def test_sample_subtrees_matches_definition(sentences, min_size, size_range):
    max_size = min_size + size_range
    head_symbols = []
    join_symbols = []
    parents = [-1]  # `<s>` comes first
    sentence_by_token = {}
    for heads in sentences:
        sentence = range(len(parents), len(parents) + len(heads))
        sentence_by_token |= dict.fromkeys(sentence, sentence)
        parents += [-1 if head < 0 else sentence.start + head for head in heads]
        head_symbols += [0 if head < 0 else head - word for word, head in enumerate(heads)]
        join_symbols += ["S", *[1] * (len(heads) - 1)]

    tree_batch = oracles.build_tree_batch(head_symbols, join_symbols)
    options = ObjectiveOptions(tree_anchors=1, min_subtree=min_size, max_subtree=max_size)
    rng = CounterBasedRng(tree_batch, len(head_symbols), 1, np.array([0]))
    sample = sample_subtrees(tree_batch, rng, options)

    subtrees = {token: oracles.find_subtree(parents, token) for token in sentence_by_token}
    assert sample["anchors"].tolist() == [
        token
        for token, members in subtrees.items()
        if min_size <= len(members) <= max_size
        and max(members) - min(members) + 1 < len(sentence_by_token[token])
    ]
    for anchor, slots, sets in zip(sample["anchors"], sample["slots"], sample["sets"], strict=True):
        positive, *negatives = (slots[members].tolist() for members in sets)
        assert slots[0] == anchor
        assert sorted(positive) == sorted(subtrees[anchor])
        for negative in negatives:
            new_tokens = set(negative) - set(positive)
            assert len(set(negative)) == len(negative) == len(positive)
            assert anchor in negative
            assert 1 <= len(new_tokens) <= 3
            assert new_tokens <= set(sentence_by_token[anchor])
            covered_tokens = new_tokens | set(range(min(positive), max(positive) + 1))
            assert max(covered_tokens) - min(covered_tokens) + 1 == len(covered_tokens)
