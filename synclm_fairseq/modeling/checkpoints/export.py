"""The output directory and the result of `synclm export`.

Each export records the checksums of its files. A later export replaces only those that still match.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from synclm_fairseq.console import log_message
from synclm_fairseq.errors import InputError, summarize_error
from synclm_fairseq.files import (
    has_content,
    hash_file,
    link_or_copy,
    lock_directory,
    restore_directory,
    write_atomically,
    write_text,
)
from synclm_fairseq.formats import FORMAT_VERSION, check_format_version

CHECKSUMS_FILE = ".synclm_export.json"
_WEIGHTS_FILES = ("model.safetensors", "model.pt")


@dataclass(frozen=True)
class ExportResult:
    """A finished export.

    Attributes:
        output_directory: The exported model.
        export_format: "hf" or "fairseq".
        logit_difference: The largest absolute difference between the logits of the source model
            and of the reloaded export.
    """

    output_directory: Path
    export_format: str
    logit_difference: float

    def to_dict(self) -> dict[str, Any]:
        """Return the `--json` object."""
        return {
            "model": str(self.output_directory),
            "format": self.export_format,
            "logit_difference": self.logit_difference,
        }


def write_export(
    output_directory: Path, *, overwrite: bool, write: Callable[[Path], float]
) -> float:
    """Create or replace an export atomically, under the lock of `output_directory`.

    Files that the user has added are kept. Those that the user has edited are kept as `NAME.bak`.

    Args:
        output_directory: The directory to create.
        overwrite: Allow replacing an earlier export.
        write: Fills the empty directory that it is given, and returns the logit difference.

    Returns:
        The result of `write`.

    Raises:
        InputError: If `output_directory` is locked, or is not empty and may not be replaced.
    """
    directory = output_directory.resolve()
    restore_directory(directory)
    with lock_directory(directory):
        previous_checksums = _validate_previous_export(output_directory, overwrite=overwrite)
        with write_atomically(directory) as temporary_directory:
            temporary_directory.mkdir()
            logit_difference = write(temporary_directory)
            _write_checksums(temporary_directory, temporary_directory.iterdir())
            backup_names = _link_user_files(directory, temporary_directory, previous_checksums)
    for name, backup_name in backup_names.items():
        log_message(f"The previous {output_directory / name} is kept as {backup_name}.")
    return logit_difference


def adopt_export(directory: Path) -> None:
    """Allow replacing the export in `directory`, whose weights the caller has verified.

    This matters only if it has no `CHECKSUMS_FILE`. Its other files then count as the user's.
    """
    if not (directory / CHECKSUMS_FILE).exists():
        _write_checksums(directory, [directory / name for name in _WEIGHTS_FILES])


def _write_checksums(directory: Path, paths: Iterable[Path]) -> None:
    checksums = {path.name: hash_file(path) for path in sorted(paths) if path.is_file()}
    stored = {"format": FORMAT_VERSION, "files": checksums}
    write_text(directory / CHECKSUMS_FILE, json.dumps(stored, indent=2) + "\n")


def _read_checksums(path: Path) -> dict[str, str]:
    try:
        stored = json.loads(path.read_bytes())
        check_format_version(stored["format"], path)
        return dict(stored["files"])
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is damaged: {summarize_error(error)}. Move {path.parent} away, and run again."
        ) from None


def _validate_previous_export(directory: Path, *, overwrite: bool) -> dict[str, str]:
    """Check that `directory` may be replaced, and return its recorded checksums by file name."""
    if not has_content(directory):
        return {}
    message = f"{directory} already exists. Choose another --out"
    if not (directory / CHECKSUMS_FILE).exists():
        raise InputError(
            f"{message}: --overwrite replaces only an export with its {CHECKSUMS_FILE}."
        )
    if not overwrite:
        raise InputError(f"{message}, or pass --overwrite.")
    checksums = _read_checksums(directory / CHECKSUMS_FILE)
    for name in _WEIGHTS_FILES:
        path = directory / name
        if path.is_file() and hash_file(path) != checksums.get(name):
            raise InputError(
                f"{path} is not the file that was exported, so it is not replaced. Move "
                f"{directory} away, and run again."
            )
    return checksums


def _link_user_files(
    previous_export: Path, new_export: Path, previous_checksums: Mapping[str, str]
) -> dict[str, str]:
    """Link into `new_export` the entries of `previous_export` that were added or edited.

    They are not moved, because an interrupt would delete them with the unfinished directory.

    Returns:
        The backup name of each entry that cannot keep its name.
    """
    backup_names = {}
    for source_path in sorted(previous_export.iterdir()):
        name = source_path.name
        new_path = new_export / name
        if name == CHECKSUMS_FILE:
            continue
        if name in previous_checksums or new_path.exists():
            # Unrecorded content is disposable only if the new export has the same.
            expected_checksum = previous_checksums.get(name) or hash_file(new_path)
            if source_path.is_file() and hash_file(source_path) == expected_checksum:
                continue
            backup_names[name] = _find_backup_name(source_path)
        _link_entry(source_path, new_export / backup_names.get(name, name))
    return backup_names


def _find_backup_name(path: Path) -> str:
    names = (f"{path.name}.bak{index or ''}" for index in count())
    return next(name for name in names if not os.path.lexists(path.with_name(name)))


def _link_entry(source_path: Path, target_path: Path) -> None:
    def link_file(source: str, target: str) -> None:
        link_or_copy(Path(source), Path(target))

    if source_path.is_symlink():
        target_path.symlink_to(source_path.readlink())
    elif source_path.is_dir():
        shutil.copytree(source_path, target_path, symlinks=True, copy_function=link_file)
    else:
        link_or_copy(source_path, target_path)
