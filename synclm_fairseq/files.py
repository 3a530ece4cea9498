"""Reading text files, atomic writes, and locks on outputs."""

import errno
import fcntl
import json
import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import xxhash
from xopen import xopen

from synclm_fairseq.errors import InputError, report_full_disk, summarize_error

MAX_LINE_CHARACTERS = 32_000_000
MAX_EXAMPLE_CHARACTERS = 1_000_000  # for a fine-tuning example, which is tokenized in one piece
COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
OUTPUT_MARKER = ".synclm"  # marks an output directory, so that a search for input files skips it
SURROGATE_PATTERN = re.compile("[\ud800-\udfff]")
_BYTE_ORDER_MARK = "\ufeff"
_ENCODING_FLAG_REMEDY = "Pass the file's --encoding, such as cp1252, latin-1 or utf-16-le."
_LOCK_FILE = ".lock"
_HASH_CHUNK_BYTES = 1 << 20

logger = logging.getLogger(__name__)


def validate_text(text: object, location: str) -> None:
    """Apply the checks of a file's line to `text`, an example in memory that `location` names."""
    if not isinstance(text, str):
        raise InputError(f"{location}: expected a string, not a {type(text).__name__}.")
    if len(text) > MAX_EXAMPLE_CHARACTERS:
        raise InputError(f"{location}: longer than {MAX_EXAMPLE_CHARACTERS:,} characters.")
    if SURROGATE_PATTERN.search(text):
        raise InputError(f"{location}: not valid UTF-8.")


def read_lines(
    path: Path, max_length: int = MAX_LINE_CHARACTERS, encoding: str | None = None
) -> Iterator[tuple[int, str]]:
    """Read a text file, which may be compressed.

    Args:
        path: The file. Its suffix selects the decompressor.
        max_length: The maximum number of characters in a line.
        encoding: The value of `--encoding`, or None for UTF-8 where there is no such flag.

    Yields:
        Each line's number, from 1, and its text without the newline or a byte-order mark.

    Raises:
        InputError: If the file is unreadable, or a line is too long or cannot be decoded.
    """
    remedy = _ENCODING_FLAG_REMEDY if encoding else "Save it as UTF-8."
    encoding = encoding or "utf-8"
    line_number = 0
    try:
        with xopen(path, encoding=encoding, errors="surrogateescape", threads=0) as file:
            while line := file.readline(max_length + 1):
                line_number += 1
                if len(line) > max_length:
                    raise InputError(
                        f"{path}:{line_number}: the line is longer than {max_length:,} characters. "
                        "Break it into shorter ones."
                    )
                if not line.isascii():
                    if SURROGATE_PATTERN.search(line):
                        raise InputError(
                            f"{path}:{line_number}: not valid {encoding.upper()}. {remedy}"
                        )
                    line = line.removeprefix(_BYTE_ORDER_MARK)
                if line_number <= 2 and _is_misread_utf16(line, line_number):
                    raise InputError(
                        f"{path}:{line_number}: the NUL characters are those of UTF-16 "
                        f"(utf-16-le or utf-16-be), not of {encoding.upper()}. {remedy}"
                    )
                yield line_number, line.removesuffix("\n")
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file.") from error
    except (LookupError, UnicodeError) as error:
        raise InputError(
            f"{path}: cannot be decoded as {encoding}: {summarize_error(error)}. {remedy}"
        ) from error
    except Exception as error:  # Each decompressor raises a different exception class.
        raise InputError(
            f"{path}:{line_number + 1}: cannot be read: {summarize_error(error)}"
        ) from error


def _is_misread_utf16(line: str, line_number: int) -> bool:
    """UTF-16 with no byte-order mark can be valid UTF-8, with a NUL beside each ASCII character."""
    if line_number == 1:
        # Big-endian Greek or Cyrillic has few NULs, but other control characters.
        has_controls = not line.rstrip("\0\n").replace("\t", "").isprintable()
        return 3 * line.count("\0") >= len(line) > 0 or (has_controls and line.endswith("\0\n"))
    return line.startswith("\0")


def remove_path(path: Path) -> None:
    """Delete the file, symbolic link or directory tree at `path`, if there is one."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _sync_to_disk(path: Path) -> None:
    file_paths = [path] if path.is_file() else filter(Path.is_file, path.rglob("*"))
    for file_path in file_paths:
        with file_path.open("r+b") as file:
            os.fsync(file.fileno())


def _get_backup_path(path: Path) -> Path:
    """One rename cannot replace a directory, so the existing `path` is first moved to this one."""
    return path.with_name(f".earlier.{path.name}")


def restore_directory(path: Path) -> None:
    """Move the directory `path` back, if `write_atomically` ended between its two renames."""
    backup_path = _get_backup_path(path)
    if backup_path.exists() and not path.exists():
        backup_path.rename(path)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `path` on success.

    If the block raises, or the process is killed in it, the existing `path` is unchanged.

    Raises:
        DiskFullError: If a write in the block fails for lack of space.
    """
    path = path.absolute()
    temporary_path = path.with_name(f".partial.{path.name}")
    backup_path = _get_backup_path(path)
    with report_full_disk(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        remove_path(temporary_path)
        try:
            yield temporary_path
            _sync_to_disk(temporary_path)
            if path.is_dir():
                remove_path(backup_path)
                path.rename(backup_path)
            temporary_path.replace(path)
            remove_path(backup_path)
        finally:
            restore_directory(path)
            remove_path(temporary_path)


def write_text(path: Path, text: str) -> None:
    """Write `text` atomically in UTF-8, compressed if the suffix of `path` asks for it."""
    with write_atomically(path) as temporary_path, xopen(temporary_path, "wb", threads=0) as file:
        file.write(text.encode())


def has_content(path: Path) -> bool:
    """Return whether `path` is a file or a directory with an entry other than its lock."""
    if path.is_dir():
        return any(entry.name != _LOCK_FILE for entry in path.iterdir())
    return path.is_file()


def link_or_copy(source: Path, target: Path) -> None:
    """Atomically hard-link `target` to `source`, or copy it if the file system has no links."""
    with write_atomically(target) as temporary_path:
        try:
            temporary_path.hardlink_to(source)
        except OSError:
            shutil.copyfile(source, temporary_path)


def _is_linked(descriptor: int, path: Path) -> bool:
    """Return whether `path` still names the open file `descriptor`."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def _acquire_lock(lock_path: Path, output_path: Path, operation: int) -> int:
    """Apply the `flock` operation `operation` to `lock_path`, and return its file descriptor."""
    while True:
        lock_path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(lock_path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, operation | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                logger.warning("%s cannot be locked: %s.", output_path, error.strerror)
                return descriptor
            os.close(descriptor)
            raise InputError(
                f"Another command is writing to {output_path}. Wait for it to end."
            ) from error
        if _is_linked(descriptor, lock_path):  # The previous holder may have deleted the file.
            return descriptor
        os.close(descriptor)


@contextmanager
def _hold_lock(lock_path: Path, output_path: Path, *, shared: bool) -> Iterator[None]:
    """Hold `lock_path` for `output_path`. The kernel releases it if the process is killed."""
    is_new_directory = not lock_path.parent.exists()
    with report_full_disk(output_path):
        descriptor = _acquire_lock(
            lock_path, output_path, fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        )
        process_id = os.getpid()
        try:
            yield
        finally:
            if os.getpid() == process_id:  # A forked child shares the lock, and must leave it.
                with suppress(OSError):
                    if not shared and _is_linked(descriptor, lock_path):
                        lock_path.unlink()
                    fcntl.flock(descriptor, fcntl.LOCK_UN)
                    if is_new_directory:
                        lock_path.parent.rmdir()  # only if nothing was written
            os.close(descriptor)


def lock_directory(directory: Path, *, shared: bool = False) -> AbstractContextManager[None]:
    """Create the output `directory`, and lock it against other commands for a `with` block.

    Args:
        directory: The directory to write.
        shared: Admit other holders of a shared lock, such as the shards of one sweep.

    Raises:
        InputError: If `directory` is a file, another command holds the lock, or the disk is full.
    """
    if directory.is_file():
        raise InputError(f"{directory} is a file, and the output must be a directory.")
    return _hold_lock(directory.absolute() / _LOCK_FILE, directory, shared=shared)


def lock_file(path: Path) -> AbstractContextManager[None]:
    """Lock the output file `path`, as `lock_directory` locks a directory."""
    return _hold_lock(path.absolute().with_name(f"{_LOCK_FILE}.{path.name}"), path, shared=False)


@contextmanager
def lock_output_directory(directory: Path) -> Iterator[None]:
    """Lock `directory` for the `with` block, and write `OUTPUT_MARKER` into it."""
    with lock_directory(directory):
        (directory / OUTPUT_MARKER).touch()
        yield


def hash_file(path: Path) -> str:
    """Return a hash of the bytes of `path`. Stored files hold such hashes."""
    digest = xxhash.xxh3_64()
    with path.open("rb") as file:
        while chunk := file.read(_HASH_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()


def hash_json(content: object) -> str:
    """Return a hash of `content` as JSON. Stored files hold such hashes, so it must not change."""
    return xxhash.xxh3_64_hexdigest(json.dumps(content).encode())
