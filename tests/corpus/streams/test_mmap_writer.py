"""The writer of binarized streams, against fairseq's."""

import pytest
import torch
from fairseq.data import indexed_dataset
from hypothesis import given, settings
from hypothesis import strategies as st

from synclm_fairseq.corpus.streams.mmap_file import write_mmap_file


@pytest.mark.parametrize("symbol_count", [10, 65_499, 65_500, 250_001])
@settings(max_examples=10)
@given(data=st.data())
def test_write_mmap_file_matches_fairseq(tmp_path, symbol_count, data):
    ids = st.integers(0, symbol_count - 1)
    lines = data.draw(st.lists(st.lists(ids, min_size=1, max_size=9), min_size=1, max_size=9))
    write_mmap_file(tmp_path / "actual", lines, symbol_count)
    builder = indexed_dataset.make_builder(str(tmp_path / "expected.bin"), "mmap", symbol_count)
    for line in lines:
        builder.add_item(torch.tensor(line))
    builder.finalize(str(tmp_path / "expected.idx"))
    for suffix in (".bin", ".idx"):
        expected = (tmp_path / f"expected{suffix}").read_bytes()
        assert (tmp_path / f"actual{suffix}").read_bytes() == expected
