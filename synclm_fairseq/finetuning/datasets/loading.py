"""Reading a data set, as it is distributed, into train, validation and test splits."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from synclm_fairseq.console import log_message
from synclm_fairseq.corpus.readers.splits import hold_out_splits, subsample_splits, warn_on_overlap
from synclm_fairseq.errors import InputError
from synclm_fairseq.finetuning.datasets.data_file import DataFile, LabelMode
from synclm_fairseq.finetuning.datasets.options import DataOptions
from synclm_fairseq.finetuning.datasets.split_files import find_split_files
from synclm_fairseq.finetuning.datasets.task_specs import SPLITS, Example, TaskSpec
from synclm_fairseq.finetuning.task_types.registry import get_task_type

type Splits = dict[str, list[Example]]


@dataclass(frozen=True)
class Dataset:
    """The examples of one fine-tuning run.

    Attributes:
        task: The task, as the data has resolved it.
        title: The heading of its columns in a report.
        data_files: The files that were read, by split.
        unused_files: The directory's other data files.
        splits: The examples by split. "test" is optional, and may be unlabelled.
        labels: The names of the head's outputs.
    """

    task: TaskSpec
    title: str
    data_files: dict[str, list[DataFile]]
    unused_files: list[Path]
    splits: dict[str, list[Example]]
    labels: list[str]

    @property
    def files(self) -> list[Path]:
        """The paths of `data_files`."""
        return [file.path for files in self.data_files.values() for file in files]

    @property
    def scored_split(self) -> str:
        """The split whose scores are reported."""
        has_test_labels = "test" in self.splits and self.splits["test"][0].gold is not None
        return "test" if has_test_labels else "valid"


def list_inputs(splits: Splits) -> dict[str, list[Hashable]]:
    """Return the input of each example in `splits`, by which duplicates are found."""
    return {
        split: [(example.texts, example.mention) for example in examples]
        for split, examples in splits.items()
    }


def _get_label_mode(task: TaskSpec, split: str, *, is_explicit: bool) -> LabelMode:
    if split != "test":
        return LabelMode.REQUIRED
    # GLUE's test.tsv is for the leaderboard, even if it has labels.
    return LabelMode.IGNORED if task.is_glue and not is_explicit else LabelMode.OPTIONAL


def _read_files(
    task: TaskSpec,
    paths_by_split: Mapping[str, Sequence[Path]],
    explicit_files: Mapping[str, Path],
    options: DataOptions,
) -> dict[str, list[DataFile]]:
    """Read each file. The first training file resolves a general `task` for the others."""
    data_files: dict[str, list[DataFile]] = {}
    for split in SPLITS:
        split_options = replace(options, skip_bad_rows=options.skip_bad_rows and split == "train")
        for path in paths_by_split.get(split, []):
            mode = _get_label_mode(task, split, is_explicit=split in explicit_files)
            data_file = get_task_type(task).read_file(
                path, split_options, mode if data_files else LabelMode.DEFINE_TASK
            )
            task = data_file.task
            data_files.setdefault(split, []).append(data_file)
    return data_files


def _concatenate_examples(data_files: Sequence[DataFile]) -> list[Example]:
    """Return the examples of `data_files`, without any labels unless all of them have labels."""
    examples = [example for data_file in data_files for example in data_file.examples]
    if any(data_file.examples[0].gold is None for data_file in data_files):
        return [example._replace(gold=None) for example in examples]
    return examples


def _resolve_labels(task: TaskSpec, splits: Splits) -> list[str]:
    """Return the names of the head's outputs, and normalize the answers of `splits` in place."""
    all_examples = [example for examples in splits.values() for example in examples]
    labels = get_task_type(task).resolve_labels(all_examples)
    remaining_examples = iter(all_examples)
    for examples in splits.values():
        examples[:] = islice(remaining_examples, len(examples))
    return labels


def _validate_labels(task: TaskSpec, labels: Sequence[str], train_path: Path) -> None:
    if not labels:
        missing = "label" if task.name == "classify" else "entity with a type"
        raise InputError(f"{train_path} has no {missing}, so there is nothing to learn.")
    if len(labels) == 1 and get_task_type(task).has_confusion_matrix:
        raise InputError(
            f"{train_path} has only the label {labels[0][:50]!r}, so there is nothing to learn. "
            "--label-column selects another column."
        )


def _format_title(
    task: TaskSpec, data_path: Path, splits: Mapping[str, list[Example]], sizes: Mapping[str, int]
) -> str:
    title = task.title
    if not task.is_glue:
        title += f" {data_path.resolve().name.split('.')[0]}"
    if sizes.get("train"):
        title += f", {len(splits['train'])} examples"
    if sizes.get("valid") and "valid" in splits:
        title += f", {len(splits['valid'])} to validate"
    return title


def read_dataset(
    task: TaskSpec,
    data_path: Path,
    explicit_files: Mapping[str, Path],
    sizes: Mapping[str, int],
    options: DataOptions | None = None,
    *,
    is_dry_run: bool = False,
) -> Dataset:
    """Read a data set, and hold out the splits that it lacks.

    Args:
        task: The task.
        data_path: The DATA argument: a directory or a single file.
        explicit_files: The values of --train, --valid and --test, by split.
        sizes: The maximum number of examples by split. 0 or no entry keeps all.
        options: How the files are read. By default, as without any flag.
        is_dry_run: Whether to return data that is too small to train on, with a warning.

    Raises:
        InputError: If a file is missing or malformed, or the data set is too small to train on.
    """
    split_files = find_split_files(task, data_path, explicit_files)
    data_files = _read_files(task, split_files.by_split, explicit_files, options or DataOptions())
    train_file = data_files["train"][0]
    task = train_file.task
    splits = {split: _concatenate_examples(files) for split, files in data_files.items()}
    labels = _resolve_labels(task, splits)

    required_splits = ["valid"]
    if len(splits) == 1 and not task.is_glue:
        required_splits.append("test")
    try:
        _validate_labels(task, labels, train_file.path)
        # A preset's hold-out is part of its stored results, so only a general task's is stratified.
        is_stratified = task.is_general and not get_task_type(task).is_pretokenized
        get_stratum = (lambda example: str(example.gold)) if is_stratified else None
        splits = hold_out_splits(splits, *required_splits, get_stratum=get_stratum)
    except InputError as error:
        if not is_dry_run:
            raise
        log_message(f"Warning: without --dry-run this is an error. {error}")
    warn_on_overlap(list_inputs(splits))
    splits = subsample_splits(splits, sizes)
    if task.is_general and task.task_type == "regression":
        score_std = float(np.std([example.gold for example in splits["train"]]))
        task = replace(task, score_tolerance=score_std / 2)
    return Dataset(
        task=task,
        title=_format_title(task, data_path, splits, sizes),
        data_files=data_files,
        unused_files=split_files.unused,
        splits=splits,
        labels=labels,
    )
