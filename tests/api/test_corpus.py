"""`Corpus`, from each of its sources."""

import numpy as np
import pytest

from synclm_fairseq.api import Corpus, InputError
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from tests.support.commands import (
    DEMO,
)


def test_corpus_from_treebank_matches_binarized_data(roberta, data_directory):
    in_memory = Corpus.from_treebank(DEMO / "train", roberta)
    on_disk = Corpus.from_data(data_directory, roberta)
    # Binarized data has a blank line between documents, so only the first blocks agree.
    actual_tokens, actual_trees = in_memory._blocks.read(np.arange(2))
    expected_tokens, expected_trees = on_disk._blocks.read(np.arange(2))
    assert actual_tokens.tolist() == expected_tokens.tolist()
    assert actual_trees.parent.tolist() == expected_trees.parent.tolist()


def test_corpus_batches_cover_corpus_and_depend_on_epoch(roberta):
    corpus = Corpus.from_treebank(DEMO / "train", roberta)
    options = ObjectiveOptions(head_weight=1, distance_weight=1, arc_weight=1, tether=2)
    assert sum(len(batch["lengths"]) for batch in corpus.batches(7, options)) == len(corpus)
    first, repeated, next_epoch = (
        next(corpus.batches(7, options, epoch))["tokens"].tolist() for epoch in (0, 0, 1)
    )
    assert first == repeated
    assert first != next_epoch


def test_corpus_from_trees_gives_arcs_between_first_tokens(roberta):
    corpus = Corpus.from_trees([(["It", "does", "n't", "."], [2, 0, 2, 2])], roberta)
    (batch,) = corpus.batches(1, ObjectiveOptions.named("arc"))
    assert len(batch["samples"]["arc"]["anchors"]) == 6


@pytest.mark.parametrize(
    ("heads", "message"), [([2, 1], "tree 1: the heads form a cycle"), ([0, 3], "from 0 to 2")]
)
def test_corpus_from_trees_rejects_invalid_heads(roberta, heads, message):
    with pytest.raises(InputError, match=message):
        Corpus.from_trees([(["a", "b"], heads)], roberta)


def test_corpus_batches_reject_objective_without_anchors(roberta):
    corpus = Corpus.from_treebank(DEMO / "valid" / "kite.ptb", roberta)
    with pytest.raises(InputError, match="The arc objective finds no anchor"):
        next(corpus.batches(1, ObjectiveOptions.named("default")))
