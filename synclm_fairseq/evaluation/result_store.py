"""A RUN directory: what was evaluated, on which examples, and the result of each trial."""

import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from filelock import FileLock

from synclm_fairseq.errors import InputError, summarize_error
from synclm_fairseq.evaluation.result_records import (
    DataDescription,
    DisplayExample,
    RunMetadata,
    TrialResult,
)
from synclm_fairseq.files import (
    OUTPUT_MARKER,
    hash_json,
    lock_directory,
    lock_file,
    remove_path,
    write_text,
)
from synclm_fairseq.formats import check_format_version

METADATA_FILE = "result.json"
TRAINING_PLOT_FILE = "training.png"
_EXAMPLES_FILE = "items.json"
_METADATA_LOCK_FILE = ".result.lock"
_TRIALS_DIRECTORY = "trials"
_WORK_DIRECTORY = "work"
_LOG_DIRECTORY = "logs"
_OUTPUT_NAMES = (
    _TRIALS_DIRECTORY,
    _WORK_DIRECTORY,
    _LOG_DIRECTORY,
    TRAINING_PLOT_FILE,
    "predictions",
    "finetuned.safetensors",
)
_MAX_REPORTED_CHANGES = 3


def describe_data(files: Sequence[Path], content: object) -> DataDescription:
    """Describe `files` by their parsed `content`, so that the file format does not matter."""
    return {"files": [str(file.resolve()) for file in files], "checksum": hash_json(content)}


def _read_record[T](path: Path, parse: Callable[[Any], T]) -> T:
    """Apply `parse` to the JSON in `path`, a file that running the evaluation again restores."""
    try:
        return parse(json.loads(path.read_bytes()))
    except KeyError as error:
        cause = f"the key {error} is missing"
    except (AttributeError, TypeError, ValueError) as error:
        cause = summarize_error(error)
    raise InputError(f"{path} is damaged: {cause}. Delete it, and run its evaluation again.")


def _read_metadata(directory: Path) -> RunMetadata:
    path = directory / METADATA_FILE
    try:
        stored = json.loads(path.read_bytes())
        check_format_version(stored["format"], directory)
        return RunMetadata.from_dict(stored)
    except ValueError as error:
        raise InputError(f"{path} is damaged: {summarize_error(error)}") from None
    except (KeyError, TypeError):
        raise InputError(f"{path} is not a result of synclm.") from None


def has_run_files(directory: Path) -> bool:
    """Return whether `directory` has the examples of a run, whatever its result.json holds."""
    return (directory / _EXAMPLES_FILE).exists()


def _merge_metadata(directory: Path, stored: RunMetadata, requested: RunMetadata) -> RunMetadata:
    """Add the name and the trials of `requested` to `stored`, if they describe the same run."""
    old_identity = stored.get_identity()
    new_identity = json.loads(json.dumps(requested.get_identity()))  # tuples become lists
    changes = []
    for key in old_identity | new_identity:
        old_value = old_identity.get(key)
        new_value = new_identity.get(key)
        if old_value != new_value:
            is_flag = not key.startswith("the ")
            changes.append(f"{key} from {old_value} to {new_value}" if is_flag else key)
    if changes:
        # Different tasks have unrelated settings, so only the change of task is worth naming.
        change_count = _MAX_REPORTED_CHANGES if stored.task == requested.task else 1
        raise InputError(
            f"{directory} holds a different run: this one changes "
            f"{', '.join(changes[:change_count])}. Choose another --out, or pass --overwrite."
        )
    planned_trials = list(dict.fromkeys(stored.planned_trials + requested.planned_trials))
    return replace(stored, name=requested.name or stored.name, planned_trials=planned_trials)


def _delete_results(directory: Path) -> None:
    if (directory / METADATA_FILE).exists():
        _read_metadata(directory)  # so that another program's files are never deleted
        for name in _OUTPUT_NAMES:
            remove_path(directory / name)


def _write_run_files(
    directory: Path, metadata: RunMetadata, examples: Sequence[DisplayExample]
) -> None:
    (directory / OUTPUT_MARKER).touch()
    write_text(directory / _EXAMPLES_FILE, json.dumps(examples))
    write_text(directory / METADATA_FILE, json.dumps(metadata.to_dict(), indent=1))


class ResultStore:
    """An existing RUN directory. `ResultStore.open` creates one, and locks it until `close`.

    Attributes:
        directory: The RUN directory.
        work_directory: Holds the temporary files of unfinished trials.
        metadata: The contents of result.json.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.work_directory = directory / _WORK_DIRECTORY
        self.metadata = _read_metadata(directory)
        self._locks = ExitStack()

    @classmethod
    def open(
        cls,
        directory: Path,
        metadata: RunMetadata,
        examples: Sequence[DisplayExample],
        *,
        overwrite: bool,
    ) -> Self:
        """Create a run, or resume the same run with any further trials that `metadata` plans.

        Several processes may have one run open, but none may overwrite it meanwhile.

        Args:
            directory: The RUN directory.
            metadata: The requested run.
            examples: The scored examples, in the order of each trial's rows.
            overwrite: Delete the results in `directory` instead of resuming.

        Raises:
            InputError: If `directory` holds a different run or unrelated files, or is locked.
        """
        metadata_path = directory / METADATA_FILE
        examples_path = directory / _EXAMPLES_FILE
        # The examples are written first, so after an interrupted start they may be the only file.
        if set(directory.glob("[!.]*")) - {examples_path} and not metadata_path.exists():
            raise InputError(f"{directory} holds other files. Choose another --out.")
        with ExitStack() as locks:
            if overwrite:
                with lock_directory(directory):
                    _delete_results(directory)
                    _write_run_files(directory, metadata, examples)
            locks.enter_context(lock_directory(directory, shared=True))
            with FileLock(directory / _METADATA_LOCK_FILE):  # a Slurm array's tasks start at once
                if metadata_path.exists():
                    metadata = _merge_metadata(directory, _read_metadata(directory), metadata)
                _write_run_files(directory, metadata, examples)
            store = cls(directory)
            store._locks = locks.pop_all()
        return store

    def close(self) -> None:
        """Release the lock that `open` has acquired. The results can still be read."""
        self._locks.close()

    def read_examples(self) -> list[DisplayExample]:
        """Return the scored examples, in the order of each trial's rows."""
        path = self.directory / _EXAMPLES_FILE
        return _read_record(path, lambda rows: [DisplayExample(*row) for row in rows])

    def get_trial_path(self, name: str) -> Path:
        """Return the file of the trial `name`."""
        return self.directory / _TRIALS_DIRECTORY / f"{name}.json"

    def get_log_path(self, name: str) -> Path:
        """Return the file with the output of fairseq-train for the trial `name`."""
        return self.directory / _LOG_DIRECTORY / f"{name}.log"

    def has_trial(self, name: str) -> bool:
        """Return whether the trial `name` has finished."""
        return self.get_trial_path(name).exists()

    def find_missing_trials(self) -> list[str]:
        """Return the names of the planned trials that have not finished."""
        return [name for name in self.metadata.planned_trials if not self.has_trial(name)]

    def save_trial(self, name: str, trial: TrialResult) -> None:
        """Write `trial` atomically, which marks the trial `name` as finished."""
        write_text(self.get_trial_path(name), json.dumps(trial.to_dict()))

    def read_trial(self, name: str) -> TrialResult:
        """Return the finished trial `name`. A damaged file raises `InputError`."""
        return _read_record(self.get_trial_path(name), TrialResult.from_dict)

    def read_trials(self) -> list[TrialResult]:
        """Return the finished trials, in the planned order."""
        names = self.metadata.planned_trials
        return [self.read_trial(name) for name in names if self.has_trial(name)]


def load_or_compute_trial(
    store: ResultStore | None, name: str, compute_trial: Callable[[], TrialResult]
) -> TrialResult:
    """Return the trial `name` from `store`, and close `store`.

    `compute_trial` is called if the store or the trial is absent.
    """
    if store is None:
        return compute_trial()
    with closing(store):
        if not store.has_trial(name):
            with lock_file(store.get_trial_path(name)):
                store.save_trial(name, compute_trial())
                remove_path(store.work_directory)
        return store.read_trial(name)
