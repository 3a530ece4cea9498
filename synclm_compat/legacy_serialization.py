"""Restricted loading of torch's pre-1.6 file format, which torch 2.16 rejects.

Stanza's models and fairseq's published RoBERTa use this format. A file is a sequence of:

1. three pickles: the magic number, the protocol version and system information;
2. the pickled object, in which a persistent ID replaces each storage;
3. the pickled list of storage keys;
4. for each key, a little-endian int64 element count and the raw elements.

Every pickle is read by torch's `weights_only` unpickler, with its allowlist of globals.
"""

import io
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import _weights_only_unpickler, serialization

_COUNT_FIELD_SIZE = 8
_FORCE_RESTRICTED_VARIABLE = "TORCH_FORCE_WEIGHTS_ONLY_LOAD"
_FORCE_UNRESTRICTED_VARIABLE = "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"


class LegacyFormatError(RuntimeError):
    """The file is truncated, corrupt, or not in torch's legacy format."""


@dataclass(frozen=True)
class _StorageRecord:
    element_count: int
    buffer: torch.Tensor  # uint8 on the CPU; receives the file's bytes
    storage: torch.UntypedStorage  # aliases `buffer`, unless `map_location` moved it


class _LegacyReader:
    def __init__(self, file: io.BufferedIOBase, map_location: Any, encoding: str) -> None:
        self._file = file
        self._encoding = encoding
        self._restore_location = serialization._get_restore_location(map_location)
        self._records: dict[str, _StorageRecord] = {}
        self._declared_size = 0
        start_offset = file.tell()
        self._end_offset = file.seek(0, os.SEEK_END)
        file.seek(start_offset)

    def read(self, size: int) -> bytes:
        """Read exactly `size` bytes. The unpickler takes `size` from the file, unvalidated."""
        if size > io.DEFAULT_BUFFER_SIZE:
            self._validate_remaining_size(size)
        data = self._file.read(size)
        if len(data) < size:
            raise LegacyFormatError(f"File is truncated at byte {self._end_offset}.")
        return data

    def readline(self) -> bytes:
        """Read one complete line, so that a truncated name is not reported as a global."""
        line = self._file.readline()
        if not line.endswith(b"\n"):
            raise LegacyFormatError(f"File is truncated at byte {self._end_offset}.")
        return line

    def load_object(self) -> Any:
        """Read the header, the object and its storages, and return the object."""
        if self._load_pickle() != serialization.MAGIC_NUMBER:
            raise LegacyFormatError("Invalid magic number: not a file written by torch.save.")
        if (version := self._load_pickle()) != serialization.PROTOCOL_VERSION:
            raise LegacyFormatError(f"Unsupported protocol version {version!r}.")
        self._load_pickle()  # System information. The data is little-endian on every platform.
        result = self._load_pickle(self._allocate_storage)
        keys = self._load_pickle()
        if sorted(keys) != sorted(self._records):
            raise LegacyFormatError(
                f"The {len(keys)} listed storage keys differ from the "
                f"{len(self._records)} that the object references."
            )
        for key in keys:
            self._read_storage(key)
        torch._utils._validate_loaded_sparse_tensors(weights_only=True)
        return result

    def _load_pickle(self, persistent_load: Callable[[Any], Any] | None = None) -> Any:
        unpickler = _weights_only_unpickler.Unpickler(self, encoding=self._encoding)
        if persistent_load:
            vars(unpickler)["persistent_load"] = persistent_load
        return unpickler.load()

    def _validate_remaining_size(self, required_size: int) -> None:
        remaining_size = self._end_offset - self._file.tell()
        if required_size > remaining_size:
            raise LegacyFormatError(
                f"File is truncated or corrupt: {required_size} bytes are declared, "
                f"but {remaining_size} remain."
            )

    def _allocate_storage(self, persistent_id: tuple[Any, ...]) -> torch.TypedStorage:
        """Return the storage for `persistent_id`, zero-filled until `_read_storage` runs."""
        _, storage_type, key, location, element_count, view_metadata = persistent_id
        dtype = torch.uint8 if storage_type is torch.UntypedStorage else storage_type.dtype
        if not isinstance(element_count, int) or element_count < 0:
            raise LegacyFormatError(f"Storage {key} has invalid element count {element_count!r}.")
        byte_count = element_count * dtype.itemsize
        if key not in self._records:
            self._declared_size += _COUNT_FIELD_SIZE + byte_count
            self._validate_remaining_size(self._declared_size)
            buffer = torch.zeros(byte_count, dtype=torch.uint8, device="cpu")
            # A slice is not resizable, so a corrupt tensor shape raises instead of allocating.
            storage = self._restore_location(buffer.untyped_storage()[:], location)
            self._records[key] = _StorageRecord(element_count, buffer, storage)
        storage = self._records[key].storage
        if storage.nbytes() != byte_count:
            raise LegacyFormatError(
                f"Storage {key} is declared with both {storage.nbytes()} and {byte_count} bytes."
            )
        if view_metadata is not None:  # Storage views, written before torch 0.4.1.
            _, view_start, view_length = view_metadata
            view_end = view_start + view_length
            if not 0 <= view_start <= view_end <= element_count:
                raise LegacyFormatError(
                    f"View [{view_start}:{view_end}] exceeds the {element_count} elements "
                    f"of storage {key}."
                )
            storage = storage[view_start * dtype.itemsize : view_end * dtype.itemsize]
        return torch.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)

    def _read_storage(self, key: str) -> None:
        record = self._records[key]
        element_count = int.from_bytes(self.read(_COUNT_FIELD_SIZE), "little", signed=True)
        if element_count != record.element_count:
            raise LegacyFormatError(
                f"Storage {key} has {element_count} elements, expected {record.element_count}."
            )
        destination = record.buffer.numpy().data
        while destination.nbytes:  # An unbuffered file may return fewer bytes than requested.
            if not (byte_count := self._file.readinto(destination)):
                raise LegacyFormatError(f"File is truncated at byte {self._end_offset}.")
            destination = destination[byte_count:]
        if record.storage.data_ptr() != record.buffer.data_ptr():
            record.storage.copy_(record.buffer.untyped_storage())


def load_legacy_file(
    file: io.BufferedIOBase, map_location: Any = None, *, encoding: str = "utf-8"
) -> Any:
    """Load one object in torch's pre-1.6 format with the restricted unpickler.

    Args:
        file: Seekable binary file, positioned at the magic number.
        map_location: Device mapping for the storages, as in `torch.load`.
        encoding: Encoding of the byte strings in a file written by Python 2.

    Raises:
        pickle.UnpicklingError: A pickle uses a global or an opcode that is not allowed.
        LegacyFormatError: The file is truncated or corrupt.
    """
    reader = _LegacyReader(file, map_location, encoding)
    try:
        return reader.load_object()
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise LegacyFormatError(f"File is corrupt before byte {file.tell()}: {error!r}") from error


def _supports_restricted_legacy_load() -> bool:
    file = io.BytesIO()
    torch.save(None, file, _use_new_zipfile_serialization=False)
    file.seek(0)
    try:
        torch.load(file, weights_only=True, mmap=False)
    except pickle.UnpicklingError:
        return False
    return True


@cache
def enable_legacy_loading() -> None:
    """Route restricted `torch.load` calls on legacy files to `load_legacy_file`.

    Zip files and unrestricted loads are unaffected, as is a torch that supports such loads itself.
    """
    if _supports_restricted_legacy_load():
        return
    original_load = serialization._legacy_load

    def dispatch_load(file: Any, map_location: Any, pickle_module: Any, **options: Any) -> Any:
        if pickle_module is _weights_only_unpickler:
            return load_legacy_file(file, map_location, encoding=options.get("encoding", "utf-8"))
        return original_load(file, map_location, pickle_module, **options)

    vars(serialization)["_legacy_load"] = dispatch_load


@contextmanager
def force_restricted_loading() -> Iterator[None]:
    """Enable legacy loading, and override `weights_only=False` in every `torch.load` in the block.

    The override sets torch's environment variables, so it applies to all threads.
    """
    enable_legacy_loading()
    names = (_FORCE_RESTRICTED_VARIABLE, _FORCE_UNRESTRICTED_VARIABLE)
    original_values = {name: os.environ.pop(name) for name in names if name in os.environ}
    os.environ[_FORCE_RESTRICTED_VARIABLE] = "1"
    try:
        yield
    finally:
        os.environ.pop(_FORCE_RESTRICTED_VARIABLE, None)
        os.environ.update(original_values)
