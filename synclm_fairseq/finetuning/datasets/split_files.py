"""Finding the train, validation and test files of a data set by their names."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from synclm_fairseq.corpus.readers.tables.reader import get_table_format
from synclm_fairseq.errors import InputError
from synclm_fairseq.finetuning.datasets.task_specs import TaskSpec, normalize_task_name

# Each pattern matches a whole word of a file's name.
_SPLIT_PATTERNS = {
    "train": re.compile("(train|training)(set|data)?"),
    "valid": re.compile("(dev|devel|development|val|valid|validation)(set|data)?|testa"),
    "test": re.compile("(test|testing)(set|data)?|testb"),
}
_WORD_PATTERN = re.compile(r"[Tt]est[AB](?![a-z])|[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SHARD_PATTERN = re.compile(r"-\d+-of-\d+(-[0-9a-f]+)?")  # as Hugging Face names a split's files
_GLUE_NAME_PATTERN = re.compile(r"(train|dev|val|valid|validation|test)(_(mis)?matched)?")
_IGNORED_FILE_PATTERN = re.compile(
    r"(readme|licen[cs]e|copying|changelog|metadata|dataset_info|~\$).*"
    r"|.*\.(md|rst|py|sh|pl|pdf|zip|html)",
    re.IGNORECASE,
)


class SplitFiles(NamedTuple):
    """The files of each split that has any, and the directory's other data files."""

    by_split: dict[str, list[Path]]
    unused: list[Path]


def _find_task_directory(task: TaskSpec, directory: Path) -> Path:
    """Return the subdirectory that is named after `task`, or else `directory` itself."""
    for path in directory.iterdir():
        if path.is_dir() and normalize_task_name(path.name) == task.name:
            return path
    return directory


def _get_base_name(path: Path) -> str:
    return _SHARD_PATTERN.sub("", path.name.lower()).split(".")[0]


def _list_data_files(directory: Path) -> list[Path]:
    """Return the files in `directory` or, as in a Hugging Face repository, in its `data`."""
    files = [
        path
        for path in sorted(directory.glob("[!.]*"))
        if path.is_file() and not _IGNORED_FILE_PATTERN.fullmatch(path.name)
    ]
    if not files and (directory / "data").is_dir():
        return _list_data_files(directory / "data")
    return files


def _select_glue_files(files: Sequence[Path]) -> list[Path]:
    """Keep the tables that are named as a split. Of several formats, the TSV is official."""
    tables = [
        path
        for path in files
        if get_table_format(path) and _GLUE_NAME_PATTERN.fullmatch(_get_base_name(path))
    ]
    tsv_files = [path for path in tables if get_table_format(path) == "tsv"]
    tsv_names = set(map(_get_base_name, tsv_files))
    return [path for path in tables if path in tsv_files or _get_base_name(path) not in tsv_names]


def _is_named_as(path: Path, split: str) -> bool:
    words = _WORD_PATTERN.findall(path.name)
    return any(_SPLIT_PATTERNS[split].fullmatch(word.lower()) for word in words)


def _validate_one_source(task: TaskSpec, split: str, paths: Sequence[Path]) -> None:
    """Raise `InputError` unless `paths` are one file, its shards, or MNLI's two parts."""
    sources: dict[str, Path] = {}
    for path in paths:
        name = _SHARD_PATTERN.sub("", path.name)
        sources.setdefault(re.sub("_(mis)?matched", "", name) if task.has_parts else name, path)
    if len(sources) > 1:
        first_path, second_path, *_ = sources.values()
        raise InputError(f"Both {first_path} and {second_path} could be {split}. Give --{split}.")


def find_split_files(
    task: TaskSpec, data_path: Path, explicit_files: Mapping[str, Path]
) -> SplitFiles:
    """Return the files of each split. A single file is the training set.

    Args:
        task: The task.
        data_path: A file, the task's directory, or the parent of that directory.
        explicit_files: The values of --train, --valid and --test, by split.

    Raises:
        InputError: If a path does not exist, a split is ambiguous, or there is no training file.
    """
    for path in (data_path, *explicit_files.values()):
        if not path.exists():
            raise InputError(f"{path}: no such file or directory.")
    files = [data_path]
    if data_path.is_dir():
        data_path = _find_task_directory(task, data_path)
        files = _list_data_files(data_path)
    files = [path for path in files if not any(map(path.samefile, explicit_files.values()))]
    split_files = {split: [path] for split, path in explicit_files.items()}
    # In a GLUE directory the names are fixed, so a single dev.tsv is not a training set.
    allows_any_name = data_path.is_file() or not task.is_glue
    if len(files) == 1 and "train" not in split_files and allows_any_name:
        return SplitFiles({"train": files} | split_files, [])
    candidates = files if allows_any_name else _select_glue_files(files)
    for split in _SPLIT_PATTERNS:
        matches = [path for path in candidates if _is_named_as(path, split)]
        candidates = [path for path in candidates if path not in matches]
        if matches and split not in split_files:
            _validate_one_source(task, split, matches)
            split_files[split] = matches
    if "train" not in split_files:
        raise InputError(
            f"{data_path} has no training file for {task.title}. Name it with --train."
        )
    used_files = {path for paths in split_files.values() for path in paths}
    return SplitFiles(split_files, [path for path in files if path not in used_files])
