"""The tokens and labels of the detection objective."""

from itertools import pairwise

import numpy as np
import pytest

from synclm_fairseq.syntax.corruption.labels import Label
from synclm_fairseq.syntax.corruption.words import join_words
from synclm_fairseq.syntax.sampling.detection import corrupt_blocks, sample_corruptions
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from synclm_fairseq.syntax.sampling.rng import CounterBasedRng
from synclm_fairseq.syntax.symbols import BOS, EOS
from tests.support.batches import build_batch

OPTIONS = ObjectiveOptions.named("detection")


@pytest.fixture(scope="module")
def state(blocks, model):
    return blocks.build_sampler_states(OPTIONS, model.vocabulary)["detection"]


def split_sequences(sample):
    """Return each sequence's ids and its labels by position, except for the empty first one."""
    offsets = np.cumsum([0, *sample["lengths"]])
    labels = dict(zip(sample["rows"].tolist(), sample["labels"].tolist(), strict=True))
    return [
        (
            sample["tokens"][start:stop].tolist(),
            {row - start: labels[row] for row in range(start, stop) if row in labels},
        )
        for start, stop in pairwise(offsets[1:])
    ]


def sample_blocks(blocks, model, state, block_indices, epoch=1):
    block_indices = np.array(block_indices)
    tokens, tree_batch = blocks.read(block_indices)
    rng = CounterBasedRng(tree_batch, 1, epoch, block_indices)
    sample = sample_corruptions(tokens, tree_batch, rng, state, model.vocabulary.tokenizer)
    return sample, list(corrupt_blocks(tokens, tree_batch, rng, state, model.vocabulary.tokenizer))


def test_sample_corruptions_tokenizes_whole_text_and_labels_first_tokens(blocks, model, state):
    sample, corrupted_sentences = sample_blocks(blocks, model, state, range(60))
    sequences = split_sequences(sample)
    assert sum(sample["lengths"]) == pytest.approx(blocks.lengths[:60].sum(), rel=0.1)
    for (ids, labels), (_, sentence, *_) in zip(sequences, corrupted_sentences, strict=True):
        text, word_starts = join_words(sentence.words)
        encoding = model.vocabulary.tokenizer.encode(text)
        assert ids == [BOS, *encoding.ids, EOS]
        expected = {0: sentence.get_sentence_label()}
        for word_start, label in zip(word_starts, sentence.labels, strict=True):
            position = 1 + encoding.char_to_token(word_start)
            expected[position] = expected.get(position, Label.CORRECT) or label
        assert labels == expected


def test_sample_corruptions_depends_only_on_seed_epoch_and_block(blocks, model, state):
    alone, _ = sample_blocks(blocks, model, state, [5])
    together, _ = sample_blocks(blocks, model, state, [9, 2, 5])
    expected = split_sequences(alone)
    assert split_sequences(together)[-len(expected) :] == expected
    assert together["scales"][-len(alone["scales"]) :].tolist() == alone["scales"].tolist()
    assert split_sequences(sample_blocks(blocks, model, state, [5], epoch=2)[0]) != expected


def test_batch_builder_gives_each_block_to_one_forward_pass(blocks, model):
    indices = range(len(blocks))
    batch = build_batch(blocks, model.vocabulary, OPTIONS, indices)
    arc_batch = build_batch(blocks, model.vocabulary, ObjectiveOptions.named("arc"), indices)
    is_replaced = np.array(batch["lengths"]) == len([BOS, EOS])
    _, tree_batch = blocks.read(np.array(indices))
    has_tree = tree_batch.count_per_block(np.flatnonzero(tree_batch.has_heads)) > 0
    assert not is_replaced[~has_tree].any()
    assert is_replaced[has_tree].mean() == pytest.approx(OPTIONS.corrupted_fraction, abs=0.05)
    # The other blocks are masked as they are without detection.
    for actual, expected, is_empty in zip(
        batch["tokens"].split(batch["lengths"]),
        arc_batch["tokens"].split(arc_batch["lengths"]),
        is_replaced,
        strict=True,
    ):
        assert actual.tolist() == ([BOS, EOS] if is_empty else expected.tolist())
    detection_weight = batch["term_weights"]["detection"].sum().item()
    # A block has no term if each of its corrupted sentences is longer than it.
    assert batch["sample_size"] == pytest.approx(len(batch["masked"]) + detection_weight, rel=0.02)
