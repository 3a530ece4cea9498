"""A reader and a writer of fairseq's memory-mapped `.bin` and `.idx` pair.

fairseq's reader reads both files completely when it opens them, and returns one line at a time.
Its writer needs torch, and builds a tensor for each line.
"""

import struct
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from synclm_fairseq.errors import InputError

# An index file holds the header, then each line's length in symbols, then its offset in bytes.
_HEADER = struct.Struct("<9sQBQ")  # magic, version, dtype code, line count
_LINE_LENGTH = struct.Struct("<i")
_LINE_OFFSET = struct.Struct("<q")
_MAGIC = b"MMIDIDX\0\0"
_DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4", 10: "<u8"}
_FORMAT_VERSION = 1
_MAX_UINT16_SYMBOLS = 65_500  # exclusive; fairseq's limit
_WRITE_BUFFER_IDS = 1 << 18
_MAX_MAPPED_FILES = 600  # each holds a file descriptor, and the usual limit is 1,024


@dataclass(frozen=True)
class MmapFile:
    """The metadata of one binarized file. It holds no file descriptor, so it can be pickled.

    Attributes:
        path: The `.bin` file.
        dtype: The NumPy dtype of a symbol id.
        line_count: The count of lines. Each ends with `</s>`.
        size: The count of symbols.
        mtime_ns: The modification time, so that a rewritten file misses the cache of mappings.
    """

    path: Path
    dtype: str
    line_count: int
    size: int
    mtime_ns: int

    @classmethod
    def open(cls, path: Path) -> "MmapFile":
        """Read the index header of `path`, with any suffix, and check the size of its data.

        Raises:
            InputError: Either file is missing or damaged.
        """
        data_path = path.with_suffix(".bin")
        index_path = path.with_suffix(".idx")
        try:
            with index_path.open("rb") as index_file:
                magic, _, dtype_code, line_count = _HEADER.unpack(index_file.read(_HEADER.size))
                if magic != _MAGIC or dtype_code not in _DTYPES:
                    raise InputError(f"{index_path} is not in fairseq's default format, mmap.")
                dtype = _DTYPES[dtype_code]
                item_size = np.dtype(dtype).itemsize
                expected_bytes = _read_data_size(index_file, line_count, item_size)
            data_stat = data_path.stat()
        except FileNotFoundError as error:
            raise InputError(f"{error.filename} is missing. Run `synclm binarize`.") from error
        except (struct.error, OverflowError, ValueError, OSError) as error:
            raise InputError(f"{index_path} is damaged. Binarize the corpus again.") from error
        if data_stat.st_size != expected_bytes:
            raise InputError(
                f"{data_path} has {data_stat.st_size:,} bytes where its index expects "
                f"{expected_bytes:,}. It is damaged: binarize the corpus again."
            )
        symbol_count = expected_bytes // item_size
        return cls(data_path, dtype, line_count, symbol_count, data_stat.st_mtime_ns)

    def read(self, start: int, max_count: int) -> NDArray[np.integer]:
        """Copy up to `max_count` ids from index `start`. Unlike a mapping, none stays resident."""
        byte_offset = start * np.dtype(self.dtype).itemsize
        count = min(max_count, self.size - start)
        return np.fromfile(self.path, self.dtype, count, offset=byte_offset)

    def map_ids(self) -> NDArray[np.integer]:
        """Return all ids (size,) as a read-only memory map. Recent mappings are cached."""
        return _map_file(self)

    def iter_lines(self) -> Iterator[NDArray[np.integer]]:
        """Yield the ids of each line, including its `</s>`."""
        if not self.line_count:
            return
        index_path = self.path.with_suffix(".idx")
        line_lengths = np.memmap(index_path, "<i4", "r", _HEADER.size, self.line_count)
        if line_lengths.min() < 0 or line_lengths.sum(dtype=np.int64) != self.size:
            raise InputError(f"{index_path} is damaged. Binarize the corpus again.")
        item_size = np.dtype(self.dtype).itemsize
        with self.path.open("rb") as data_file:
            for line_length in line_lengths:
                yield np.frombuffer(data_file.read(line_length * item_size), self.dtype)


def write_mmap_file(path: Path, lines: Iterable[Sequence[int]], symbol_count: int) -> None:
    """Write the `.bin` and `.idx` files of `path`, with the bytes that fairseq-preprocess writes.

    Args:
        path: The output path, with any suffix.
        lines: The ids of each line, including its `</s>`.
        symbol_count: The size of the dictionary, which selects the dtype.
    """
    dtype = np.dtype("<u2" if symbol_count < _MAX_UINT16_SYMBOLS else "<u4")
    line_lengths = array("i")
    pending_ids: list[int] = []
    with path.with_suffix(".bin").open("wb") as data_file:
        for ids in lines:
            line_lengths.append(len(ids))
            pending_ids += ids
            if len(pending_ids) >= _WRITE_BUFFER_IDS:
                data_file.write(np.array(pending_ids, dtype).data)
                pending_ids.clear()
        data_file.write(np.array(pending_ids, dtype).data)
    lengths = np.array(line_lengths, "<i4")
    byte_offsets = (np.cumsum(lengths, dtype="<i8") - lengths) * dtype.itemsize
    dtype_code = next(code for code, name in _DTYPES.items() if name == dtype.str)
    header = _HEADER.pack(_MAGIC, _FORMAT_VERSION, dtype_code, len(lengths))
    path.with_suffix(".idx").write_bytes(header + lengths.tobytes() + byte_offsets.tobytes())


def _read_data_size(index_file: BinaryIO, line_count: int, item_size: int) -> int:
    """Return the byte offset at which the last line ends, according to `index_file`."""
    if not line_count:
        return 0
    offsets_start = _HEADER.size + line_count * _LINE_LENGTH.size
    index_file.seek(offsets_start - _LINE_LENGTH.size)
    (last_length,) = _LINE_LENGTH.unpack(index_file.read(_LINE_LENGTH.size))
    index_file.seek(offsets_start + (line_count - 1) * _LINE_OFFSET.size)
    (last_offset,) = _LINE_OFFSET.unpack(index_file.read(_LINE_OFFSET.size))
    return last_offset + last_length * item_size


@lru_cache(_MAX_MAPPED_FILES)
def _map_file(file: MmapFile) -> NDArray[np.integer]:
    return np.asarray(np.memmap(file.path, file.dtype, "r"))


def get_part_name(split: str, part_index: int) -> str:
    """Return fairseq's name for part `part_index` of `split`: train, train1, train2 and so on."""
    return f"{split}{part_index}" if part_index else split


def find_parts(directory: Path, split: str) -> list[Path]:
    """Return the `.bin` files of the consecutive parts of `split` in `directory`."""
    paths: list[Path] = []
    while (path := directory / f"{get_part_name(split, len(paths))}.bin").exists():
        paths.append(path)
    return paths
