"""Masks and samples of whole batches."""

import numpy as np
import pytest

from synclm_fairseq.corpus.streams import block_dataset
from synclm_fairseq.syntax.sampling.batch_builder import BatchBuilder
from synclm_fairseq.syntax.sampling.options import MaskingOptions, ObjectiveOptions
from synclm_fairseq.syntax.symbols import BOS, EOS
from tests.support.batches import build_batch


def test_batch_builder_masks_whole_words_at_configured_rates(blocks, model):
    block_indices = np.arange(len(blocks))
    tokens, tree_batch = blocks.read(block_indices)
    builder = BatchBuilder(MaskingOptions(), ObjectiveOptions(), model.vocabulary, 1)
    word_indices = np.cumsum(tree_batch.is_word_start)
    epoch_count = 20
    actions = []  # 0: masked, 1: replaced, 2: unchanged
    for epoch in range(epoch_count):
        batch = builder(tokens, tree_batch, epoch, block_indices)
        masked_indices = batch["masked"]
        input_ids = batch["tokens"]
        is_in_masked_word = np.isin(word_indices, word_indices[masked_indices]) & tree_batch.is_text
        assert masked_indices.tolist() == np.flatnonzero(is_in_masked_word).tolist()
        assert (np.delete(input_ids, masked_indices) == np.delete(tokens, masked_indices)).all()
        assert (batch["targets"] == tokens[masked_indices]).all()
        assert input_ids[masked_indices].min() > 3
        word_starts = masked_indices[tree_batch.is_word_start[masked_indices]]
        is_masked = input_ids[word_starts] == model.vocabulary.mask_id
        is_unchanged = input_ids[word_starts] == tokens[word_starts]
        actions += np.where(is_masked, 0, 1 + is_unchanged).tolist()
    word_count = epoch_count * tree_batch.is_word_start.sum()
    assert len(actions) / word_count == pytest.approx(0.15, abs=0.003)
    assert np.bincount(actions) / len(actions) == pytest.approx([0.8, 0.1, 0.1], abs=0.012)


def test_batch_builder_depends_only_on_seed_epoch_and_block_index(blocks, model):
    def sample_first_block(block_indices, **rng_inputs):
        batch = build_batch(
            blocks, model.vocabulary, ObjectiveOptions(), block_indices, **rng_inputs
        )
        length = batch["lengths"][0]
        phrase_sample = batch["samples"]["phrase"]
        tree_sample = batch["samples"]["tree"]
        tuples = phrase_sample["rows"].ravel()[phrase_sample["tuples"]]
        return (
            batch["tokens"][:length].tolist(),
            tuples[phrase_sample["anchors"] < length].tolist(),
            tree_sample["sets"][tree_sample["anchors"] < length].tolist(),
        )

    expected = sample_first_block([5])
    assert sample_first_block([5, 9, 2]) == expected
    for changed in (sample_first_block([5], epoch=2), sample_first_block([5], seed=2)):
        assert all(left != right for left, right in zip(changed, expected, strict=True))
    mlm_batch = build_batch(blocks, model.vocabulary, ObjectiveOptions.named("mlm"), [5])
    assert mlm_batch["tokens"].tolist() == expected[0]
    assert mlm_batch["samples"] == {}


def test_batch_builder_masks_split_sentences_without_anchors(data_directory, model):
    blocks = block_dataset.BlockDataset([data_directory], "train", 8, "complete", has_unknown=False)
    block_indices = np.arange(len(blocks))
    tokens, tree_batch = blocks.read(block_indices)
    assert (tokens[tree_batch.offsets[:-1]] == BOS).all()
    assert (tokens[tree_batch.offsets[1:] - 1] == EOS).all()
    builder = BatchBuilder(MaskingOptions(), ObjectiveOptions(), model.vocabulary, 1)
    batch = builder(tokens, tree_batch, 1, block_indices)
    assert tree_batch.count_per_block(batch["masked"]).min() >= 1
    assert tree_batch.has_heads.mean() < 0.05  # few sentences have at most six tokens
    for name in ("phrase", "tree"):
        assert tree_batch.has_heads[batch["samples"][name]["anchors"]].all()
