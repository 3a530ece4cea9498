"""`MmapFile` on corrupt input."""

import contextlib
import shutil

from hypothesis import given
from hypothesis import strategies as st

from synclm_fairseq.corpus.streams.mmap_file import MmapFile
from synclm_fairseq.errors import InputError

BYTE_CHANGES = st.tuples(st.integers(0, 10**6), st.integers(0, 255))  # offset and new value


@given(st.lists(BYTE_CHANGES, min_size=1, max_size=3))
def test_mmap_file_rejects_corrupt_index_or_reads_within_data(data_directory, tmp_path, changes):
    index_bytes = bytearray((data_directory / "head" / "valid.idx").read_bytes())
    for offset, value in changes:
        index_bytes[offset % len(index_bytes)] = value
    (tmp_path / "part.idx").write_bytes(index_bytes)
    shutil.copyfile(data_directory / "head" / "valid.bin", tmp_path / "part.bin")
    with contextlib.suppress(InputError):
        file = MmapFile.open(tmp_path / "part")
        assert sum(len(line) for line in file.iter_lines()) == file.size
