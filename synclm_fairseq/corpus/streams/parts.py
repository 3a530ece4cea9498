"""The parts of a binarized DATA directory, validated in one pass over their files."""

import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray

from synclm_fairseq.corpus.streams.manifest import Manifest
from synclm_fairseq.corpus.streams.mmap_file import MmapFile, find_parts
from synclm_fairseq.corpus.streams.registry import (
    get_registered_names,
    get_stream_spec,
    select_stream_names,
)
from synclm_fairseq.corpus.tokenizers.vocabulary import (
    format_dictionary,
    get_dictionary_symbols,
    read_dictionary,
)
from synclm_fairseq.errors import InputError
from synclm_fairseq.syntax.symbols import EOS, SPECIAL_SYMBOLS, UNK
from synclm_fairseq.syntax.tree_batch import TOKENS_STREAM

DICTIONARY_FILE = "dict.txt"  # in each stream's directory
_VALIDATION_CHUNK_TOKENS = 1 << 21
_REBUILD_HINT = "Run `synclm parse` and `synclm binarize` again, with --overwrite."


@dataclass(frozen=True)
class Part:
    """Consecutive lines of a split, with one validated file for each stream.

    Attributes:
        name: fairseq's name for the part, such as `train1`.
        files: The file of each stream, by stream name.
        checksum: The checksum of the required streams together.
        optional_checksums: The checksum of each optional stream, by stream name.
    """

    name: str
    files: dict[str, MmapFile]
    checksum: str
    optional_checksums: dict[str, str]


def find_stream_names(directories: Sequence[Path]) -> tuple[str, ...]:
    """Return the names of the streams that every one of the DATA `directories` has."""
    common_names = set(get_registered_names())
    for directory in directories:
        manifest = Manifest.read(directory)
        if manifest:
            common_names.intersection_update(manifest.stream_names)
        # A user who runs fairseq-preprocess may omit a stream, and still copy the manifest.
        if not manifest or not manifest.is_binarized:
            common_names = {
                name for name in common_names if (directory / name / DICTIONARY_FILE).exists()
            }
    return select_stream_names(common_names)


def validate_dictionary(path: Path, symbols: Sequence[str], symbols_source: str) -> None:
    """Raise `InputError` unless the dictionary `path` lists exactly `symbols`.

    Args:
        path: A fairseq dictionary.
        symbols: The symbol of each id, including the special ones that a dictionary omits.
        symbols_source: Where `symbols` come from, for the error message.
    """
    if path.is_file() and path.read_bytes() == format_dictionary(symbols).encode():
        return  # as `binarize` writes it, which needs no parsing
    actual_symbols = read_dictionary(path)
    expected_symbols = get_dictionary_symbols(symbols)
    if actual_symbols == expected_symbols:
        return
    for line_number, (actual, expected) in enumerate(
        zip_longest(actual_symbols, expected_symbols), 1
    ):
        if actual != expected:
            raise InputError(
                f"{path}:{line_number}: the vocabulary has {actual or 'nothing'!r} where "
                f"{symbols_source} has {expected or 'nothing'!r}. {_REBUILD_HINT}"
            )


def open_parts(
    directory: Path, split: str, stream_names: Sequence[str], *, has_unknown: bool
) -> list[Part]:
    """Open and validate the parts of one split.

    Args:
        directory: A DATA directory.
        split: The split. If the directory lacks it, the result is empty.
        stream_names: The streams to open, in registry order.
        has_unknown: Whether the tokens stream may contain `<unk>`.

    Raises:
        InputError: A dictionary is wrong, the streams are not aligned, an id is not in its
            dictionary, or a checksum differs from the manifest's.
    """
    manifest = Manifest.read(directory)
    id_ranges = {
        name: _read_id_range(directory, name, has_unknown=has_unknown) for name in stream_names
    }
    parts = [
        _open_part(directory, path.stem, id_ranges)
        for path in find_parts(directory / TOKENS_STREAM, split)
    ]
    if manifest:
        checksums = {part.name: part.checksum for part in parts}
        _compare_checksums(checksums, manifest.checksums, split, directory)
        for name in manifest.optional_checksums.keys() & set(stream_names):
            checksums = {part.name: part.optional_checksums[name] for part in parts}
            expected_checksums = manifest.optional_checksums[name]
            _compare_checksums(checksums, expected_checksums, split, directory / name)
    return parts


def _read_id_range(directory: Path, stream_name: str, *, has_unknown: bool) -> range:
    """Return the ids that a stream may hold besides `</s>`, after validating its dictionary."""
    path = directory / stream_name / DICTIONARY_FILE
    if not path.exists():
        raise InputError(f"{path} is missing. Run `synclm binarize`.")
    fixed_symbols = get_stream_spec(stream_name).fixed_symbols
    if fixed_symbols is not None:
        validate_dictionary(path, fixed_symbols, f"dict.{stream_name}.txt")
        return range(UNK + 1, len(fixed_symbols))
    vocabulary_size = len(SPECIAL_SYMBOLS) + len(read_dictionary(path)) + 1  # with `<mask>`
    return range(UNK if has_unknown else UNK + 1, vocabulary_size)


def _open_part(directory: Path, part_name: str, id_ranges: Mapping[str, range]) -> Part:
    files = {name: MmapFile.open(directory / name / part_name) for name in id_ranges}
    tokens_file = files[TOKENS_STREAM]
    for file in files.values():
        if file.line_count != tokens_file.line_count:
            raise InputError(
                f"{file.path} has {file.line_count:,} lines and {tokens_file.path} has "
                f"{tokens_file.line_count:,}. The streams must have equal lengths. {_REBUILD_HINT}"
            )
    required_digests = []
    optional_checksums = {}
    for name, digest in _validate_and_hash(files, id_ranges).items():
        if get_stream_spec(name).is_required:
            required_digests.append(digest)
        else:
            optional_checksums[name] = digest.hex()
    checksum = xxhash.xxh3_64_hexdigest(b"".join(required_digests))
    return Part(part_name, files, checksum, optional_checksums)


def _validate_and_hash(
    files: Mapping[str, MmapFile], id_ranges: Mapping[str, range]
) -> dict[str, bytes]:
    """Require equal line lengths and ids within `id_ranges`. Return each stream's digest."""
    hashers = {name: xxhash.xxh3_64() for name in files}
    line_count = 0
    for start in range(0, max(file.size for file in files.values()), _VALIDATION_CHUNK_TOKENS):
        chunks = {name: file.read(start, _VALIDATION_CHUNK_TOKENS) for name, file in files.items()}
        is_line_end = chunks[TOKENS_STREAM] == EOS
        for name, ids in chunks.items():
            hashers[name].update(ids.data)
            error = _find_chunk_error(ids, id_ranges[name], is_line_end, files[TOKENS_STREAM].path)
            if error:
                token_index, cause = error
                line_number = line_count + np.count_nonzero(is_line_end[:token_index]) + 1
                raise InputError(f"{files[name].path}:{line_number}: {cause}. {_REBUILD_HINT}")
        line_count += int(np.count_nonzero(is_line_end))
    return {name: hasher.digest() for name, hasher in hashers.items()}


def _find_chunk_error(
    ids: NDArray[np.integer], id_range: range, is_line_end: NDArray[np.bool_], tokens_path: Path
) -> tuple[int, str] | None:
    """Return the index and cause of an error in `ids`, given the tokens stream's `is_line_end`."""
    is_eos = ids == EOS
    common_length = min(len(ids), len(is_line_end))
    is_misaligned = is_eos[:common_length] != is_line_end[:common_length]
    if is_misaligned.any():
        return int(is_misaligned.argmax()), f"the line's length differs from that in {tokens_path}"
    is_unknown = ((ids < id_range.start) & ~is_eos) | (ids >= id_range.stop)
    if is_unknown.any():
        cause = "the line has an unknown symbol, which its dictionary does not list"
        return int(is_unknown.argmax()), cause
    return None


def _compare_checksums(
    actual: Mapping[str, str], stored: Mapping[str, str], split: str, directory: Path
) -> None:
    """Compare the checksums of `split` with the manifest's, which cover all splits or none."""
    expected = {
        part_name: checksum
        for part_name, checksum in stored.items()
        if part_name.rstrip(string.digits) == split
    }
    if expected and actual != expected:
        part_name = min(name for name, _ in actual.items() ^ expected.items())
        raise InputError(
            f"{directory}: the part {part_name} is missing, damaged or replaced. {_REBUILD_HINT}"
        )
