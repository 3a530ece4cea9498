"""Indexing the blocks of binarized streams."""

import pytest

from synclm_fairseq.corpus.streams import block_dataset
from synclm_fairseq.syntax.blocks import BREAK_MODES


@pytest.mark.parametrize("mode", BREAK_MODES)
def test_block_dataset_is_independent_of_chunk_size(data_directory, monkeypatch, mode):
    expected = block_dataset.BlockDataset([data_directory], "train", 20, mode, has_unknown=False)
    monkeypatch.setattr(block_dataset, "CHUNK_TOKENS", 97)
    actual = block_dataset.BlockDataset([data_directory], "train", 20, mode, has_unknown=False)
    assert actual.starts.tolist() == expected.starts.tolist()
    assert actual.lengths.tolist() == expected.lengths.tolist()
