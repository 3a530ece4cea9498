"""Expansion of an input argument (a file, a directory or a glob) into corpus files."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from synclm_fairseq.console import log_message
from synclm_fairseq.corpus.readers.file_formats import FORMAT_BY_SUFFIX, get_uncompressed_name
from synclm_fairseq.corpus.readers.tables.reader import get_table_format
from synclm_fairseq.corpus.streams.mmap_file import find_parts
from synclm_fairseq.errors import InputError
from synclm_fairseq.files import OUTPUT_MARKER

_TEXT_SUFFIXES = ("", ".txt", ".text", ".raw", ".tokens", ".conll", ".train", ".dev", ".test")
# Beside a corpus, a CSV, TSV or xlsx file is usually its metadata or its annotations.
_SEARCHED_TABLE_FORMATS = ("json", "jsonl", "parquet")
_METADATA_FILE_PATTERN = re.compile(
    r"(readme|licen[cs]e|copying|contributing|changelog|dataset_(info|dict)s?)(\.\w+)?"
    r"|manifest\.json",
    re.IGNORECASE,
)
# The files that synclm's commands write and that would otherwise be read as a corpus.
_OUTPUT_FILE_PATTERN = re.compile(r"dict\.\w+\.txt|(train|valid)\.tokens|(encoder|budget)\.json")
_IGNORED_DIRECTORY_PREFIXES = (".", "__MACOSX")
_MAX_LOGGED_NAMES = 5


def find_corpus_files(pattern: str, split: str) -> list[Path]:
    """List the corpus files of one input argument, in a deterministic order.

    Args:
        pattern: A file, a directory to search recursively, or a glob.
        split: The split to take from a directory of binarized data.

    Raises:
        InputError: If nothing matches, or the matches contain no corpus file.
    """
    pattern = os.path.expanduser(pattern)
    matches = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))
    if not matches:
        raise InputError(f"{pattern}: no such file or directory.")
    paths: list[Path] = []
    for match in map(Path, matches):
        paths += _search_directory(match, split) if match.is_dir() else [match]
    if not paths:
        raise InputError(f"{pattern} holds no corpus file for the {split} split.")
    return [path.with_suffix(".bin") if path.suffix == ".idx" else path for path in paths]


def _search_directory(directory: Path, split: str) -> Iterator[Path]:
    """Yield the corpus files under `directory`, and log the visible files that are skipped."""
    if (directory / "dict.txt").exists() and any(directory.glob("*.idx")):
        yield from find_parts(directory, split)
        return
    skipped_names = []
    for parent, subdirectory_names, file_names in os.walk(directory, followlinks=True):
        subdirectory_names[:] = [
            name
            for name in sorted(subdirectory_names)
            if not name.startswith(_IGNORED_DIRECTORY_PREFIXES)
            and not Path(parent, name, OUTPUT_MARKER).exists()
        ]
        for name in sorted(file_names):
            if name.startswith("."):
                continue
            if _is_corpus_file(path := Path(parent, name)):
                yield path
            else:
                skipped_names.append(name)
    if skipped_names:
        summary = ", ".join(skipped_names[:_MAX_LOGGED_NAMES])
        if len(skipped_names) > _MAX_LOGGED_NAMES:
            summary += f" and {len(skipped_names) - _MAX_LOGGED_NAMES:,} more"
        log_message(f"Skipped in {directory}: {summary}. To read such a file, pass its path.")


def _is_corpus_file(path: Path) -> bool:
    """Return whether a directory search includes `path`."""
    if _METADATA_FILE_PATTERN.fullmatch(path.name):
        return False
    if _OUTPUT_FILE_PATTERN.fullmatch(path.name) and (path.parent / OUTPUT_MARKER).exists():
        return False
    suffix = get_uncompressed_name(path).suffix.lower()
    if suffix in FORMAT_BY_SUFFIX:
        return FORMAT_BY_SUFFIX[suffix] != "binarized"
    return suffix in _TEXT_SUFFIXES or get_table_format(path) in _SEARCHED_TABLE_FORMATS
