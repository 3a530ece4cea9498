"""`synclm binarize`: the text streams in fairseq's binary format, in parts."""

import itertools
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import xxhash

from synclm_fairseq.console import create_progress_bar, log_message
from synclm_fairseq.corpus.streams.manifest import ENCODER_JSON_FILE, MANIFEST_FILE, Manifest
from synclm_fairseq.corpus.streams.mmap_file import get_part_name, write_mmap_file
from synclm_fairseq.corpus.streams.parts import DICTIONARY_FILE, open_parts
from synclm_fairseq.corpus.streams.registry import get_registered_names, select_stream_names
from synclm_fairseq.corpus.streams.text_files import (
    READ_BUFFER_BYTES,
    TextRow,
    get_dictionary_path,
    get_stream_path,
    read_text_rows,
    validate_stream_sizes,
)
from synclm_fairseq.corpus.tokenizers.vocabulary import read_dictionary
from synclm_fairseq.errors import InputError
from synclm_fairseq.files import (
    has_content,
    hash_json,
    link_or_copy,
    lock_output_directory,
    read_lines,
    remove_path,
    write_atomically,
)
from synclm_fairseq.processes import run_in_processes
from synclm_fairseq.resource_limits import count_available_cores
from synclm_fairseq.syntax.symbols import EOS, SPECIAL_SYMBOLS, UNK

PART_TOKENS = 20_000_000
WORK_DIRECTORY = ".parts"  # temporary; it is deleted once the manifest is written
_MIN_PARALLEL_TOKENS = 1_000_000  # a smaller part takes less time than starting processes


class _Job(NamedTuple):
    """The parts of all splits that have the same index.

    Attributes:
        directory: Holds their text as `SPLIT.STREAM`, and then each finished stream's directory.
        splits: The splits that have a part with this index.
    """

    directory: Path
    splits: list[str]


def binarize(
    streams_directory: Path,
    data_directory: Path,
    *,
    workers: int = 0,
    overwrite: bool = False,
    part_tokens: int = PART_TOKENS,
) -> Manifest:
    """Write `DATA/STREAM/` for each stream, and a manifest with checksums. A rerun resumes.

    Args:
        streams_directory: The output directory of `synclm parse`.
        data_directory: The DATA directory to write.
        workers: The count of parallel processes. 0 uses every core.
        overwrite: Whether to replace other data in `data_directory`.
        part_tokens: The token count after which a part ends with its current document.

    Raises:
        InputError: The streams are missing or damaged, or `data_directory` holds other data.
    """
    manifest = Manifest.read(streams_directory)
    if manifest is None or manifest.is_binarized:
        raise InputError(
            f"{streams_directory} holds no finished streams. Give the --out of `synclm parse`."
        )
    if data_directory.resolve() == streams_directory.resolve():
        raise InputError(
            f"--destdir must not be {streams_directory} itself. Try {streams_directory / 'data'}."
        )
    manifest = replace(manifest, stream_names=select_stream_names(manifest.stream_names))
    validate_stream_sizes(streams_directory, manifest)
    fingerprint = hash_json([_hash_text_streams(streams_directory, manifest), part_tokens])
    with lock_output_directory(data_directory):
        previous_manifest = Manifest.read(data_directory)
        if not overwrite:
            if previous_manifest and previous_manifest.fingerprint == fingerprint:
                if _is_intact(previous_manifest, data_directory):
                    log_message(f"{data_directory} is up to date.")
                    return previous_manifest
                log_message(f"{data_directory} is damaged, so it is written again.")
            elif previous_manifest or _has_conflicting_files(data_directory):
                raise InputError(
                    f"{data_directory} holds other data. Choose another --destdir, or --overwrite."
                )

        jobs = _run_jobs(
            streams_directory,
            manifest,
            data_directory / WORK_DIRECTORY / fingerprint,
            workers or count_available_cores(),
            part_tokens,
        )
        (data_directory / MANIFEST_FILE).unlink(missing_ok=True)
        for stream_name in get_registered_names():
            remove_path(data_directory / stream_name)
        for stream_name in manifest.stream_names:
            _link_stream(jobs, stream_name, data_directory)
        link_or_copy(streams_directory / ENCODER_JSON_FILE, data_directory / ENCODER_JSON_FILE)
        manifest = _add_checksums(replace(manifest, fingerprint=fingerprint), data_directory)
        manifest.write(data_directory)
        remove_path(data_directory / WORK_DIRECTORY)
        return manifest


def _hash_text_streams(directory: Path, manifest: Manifest) -> str:
    # The order of the files is part of the stored fingerprint.
    paths = [
        get_stream_path(directory, split, stream_name)
        for split in manifest.splits
        for stream_name in manifest.stream_names
    ]
    paths += [get_dictionary_path(directory, name) for name in manifest.stream_names]
    hasher = xxhash.xxh3_64()
    for path in paths:
        with path.open("rb") as file:
            while chunk := file.read(READ_BUFFER_BYTES):
                hasher.update(chunk)
    return hasher.hexdigest()


def _is_intact(manifest: Manifest, data_directory: Path) -> bool:
    """Return whether `data_directory` holds every part of `manifest`, with its checksum."""
    try:
        return _add_checksums(manifest, data_directory) == manifest
    except (InputError, FileNotFoundError):
        return False


def _has_conflicting_files(data_directory: Path) -> bool:
    """Return whether an output path has content that no interrupted binarization left there."""
    if (data_directory / WORK_DIRECTORY).exists():
        return False
    output_names = [*get_registered_names(), ENCODER_JSON_FILE]
    return any(has_content(data_directory / name) for name in output_names)


def _run_jobs(
    streams_directory: Path,
    manifest: Manifest,
    work_directory: Path,
    process_count: int,
    part_tokens: int,
) -> list[_Job]:
    """Split the streams into parts, and binarize part `i` of every split in job `i`."""
    stream_names = manifest.stream_names
    row_iterators = {
        split: read_text_rows(streams_directory, split, stream_names) for split in manifest.splits
    }
    total_symbols = len(stream_names) * sum(sizes["tokens"] for sizes in manifest.splits.values())
    jobs = []
    with create_progress_bar("Binarizing", "symbols", total_symbols) as progress_bar:
        for part_index in itertools.count():
            job_directory = work_directory / str(part_index)
            job_directory.mkdir(parents=True, exist_ok=True)
            token_counts = {
                split: _write_text_part(rows, job_directory, split, stream_names, part_tokens)
                for split, rows in row_iterators.items()
            }
            job = _Job(job_directory, [split for split in token_counts if token_counts[split]])
            if not job.splits:
                break
            jobs.append(job)
            token_count = sum(token_counts.values())
            binarize_stream = partial(_binarize_stream, streams_directory, job)
            results: Iterator[object] = map(binarize_stream, stream_names)
            if process_count > 1 and token_count >= _MIN_PARALLEL_TOKENS:
                handlers = [binarize_stream] * min(process_count, len(stream_names))
                results = run_in_processes(handlers, stream_names, fail_fast=True)
            for _ in results:
                progress_bar.update(token_count)
    return jobs


def _write_text_part(
    rows: Iterator[TextRow],
    directory: Path,
    split: str,
    stream_names: Sequence[str],
    part_tokens: int,
) -> int:
    """Copy `rows` up to the first document end after `part_tokens`, and return the token count.

    A document that extends the part to twice `part_tokens` is split there.
    """
    token_count = 0
    with ExitStack() as stack:
        files = {
            name: stack.enter_context(get_stream_path(directory, split, name).open("wb"))
            for name in stream_names
        }
        for row in rows:
            for name, file in files.items():
                file.write(f"{row.lines[name]}\n".encode())
            token_count += row.token_count
            is_document_end = row.token_count == 0
            if token_count >= (part_tokens if is_document_end else 2 * part_tokens):
                break
    return token_count


def _binarize_stream(streams_directory: Path, job: _Job, stream_name: str) -> None:
    """Binarize the stream `stream_name` of `job`, and delete its text."""
    text_paths = {split: get_stream_path(job.directory, split, stream_name) for split in job.splits}
    output_directory = job.directory / stream_name
    if not output_directory.exists():  # an interrupted attempt may have finished it
        dictionary_path = get_dictionary_path(streams_directory, stream_name)
        symbols = [*SPECIAL_SYMBOLS, *read_dictionary(dictionary_path)]
        symbol_ids = {symbol: index for index, symbol in enumerate(symbols)}
        with write_atomically(output_directory) as temporary_directory:
            temporary_directory.mkdir()
            shutil.copyfile(dictionary_path, temporary_directory / DICTIONARY_FILE)
            for split, text_path in text_paths.items():
                lines = (
                    [*map(symbol_ids.get, line.split(), itertools.repeat(UNK)), EOS]
                    for _, line in read_lines(text_path)
                )
                write_mmap_file(temporary_directory / split, lines, len(symbols))
    for text_path in text_paths.values():
        text_path.unlink()


def _link_stream(jobs: Sequence[_Job], stream_name: str, data_directory: Path) -> None:
    """Link one stream's files from all `jobs` into `data_directory`, under their part names."""
    target_directory = data_directory / stream_name
    target_directory.mkdir()
    for part_index, job in enumerate(jobs):
        for split, suffix in itertools.product(job.splits, (".bin", ".idx")):
            source_path = job.directory / stream_name / f"{split}{suffix}"
            target_path = target_directory / f"{get_part_name(split, part_index)}{suffix}"
            link_or_copy(source_path, target_path)
    dictionary_path = jobs[0].directory / stream_name / DICTIONARY_FILE
    link_or_copy(dictionary_path, target_directory / DICTIONARY_FILE)


def _add_checksums(manifest: Manifest, data_directory: Path) -> Manifest:
    """Validate the binarized parts, and return `manifest` with their checksums."""
    checksums = {}
    optional_checksums: dict[str, dict[str, str]] = {}
    has_unknown = manifest.tokenizer.has_unknown
    for split in manifest.splits:
        parts = open_parts(data_directory, split, manifest.stream_names, has_unknown=has_unknown)
        for part in parts:
            checksums[part.name] = part.checksum
            for stream_name, checksum in part.optional_checksums.items():
                optional_checksums.setdefault(stream_name, {})[part.name] = checksum
    return replace(manifest, checksums=checksums, optional_checksums=optional_checksums)
