"""Finds stored runs, and groups them by model (a report's rows) and by data set (its columns)."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from synclm_fairseq.console import log_message
from synclm_fairseq.errors import InputError
from synclm_fairseq.evaluation.result_records import RunMetadata, TrialResult
from synclm_fairseq.evaluation.result_store import METADATA_FILE, ResultStore, has_run_files
from synclm_fairseq.evaluation.summary import select_best_setting
from synclm_fairseq.modeling.checkpoints.display_names import shorten_model_names

StoresByRow = dict[str, list[ResultStore]]  # the runs on one data set, by row name


class SelectedTrials(NamedTuple):
    """The best setting of one model on one data set.

    Attributes:
        setting: The hyperparameters of its trials.
        conditions: The settings of their runs that can change a score.
        trials: One trial for each seed.
    """

    setting: str
    conditions: dict[str, Any]
    trials: list[TrialResult]


def _search_stores(path: Path) -> list[ResultStore]:
    """Open the runs below the directory `path`, and skip the result.json of any other program."""
    stores = []
    for metadata_path in filter(Path.is_file, sorted(path.rglob(METADATA_FILE))):
        try:
            stores.append(ResultStore(metadata_path.parent))
        except InputError:
            if has_run_files(metadata_path.parent):
                raise
            log_message(f"Skipping {metadata_path}, which is not a result of synclm.")
    return stores


def find_stores(paths: Sequence[Path]) -> list[ResultStore]:
    """Open each run at or below `paths` once. A path without a run raises `InputError`."""
    stores_by_directory: dict[Path, ResultStore] = {}
    for path in paths:
        is_metadata_file = path.name == METADATA_FILE and path.is_file()
        stores = [ResultStore(path.parent)] if is_metadata_file else _search_stores(path)
        if not stores:
            raise InputError(f"{path} holds no result. Give the --out of an evaluation.")
        for store in stores:
            stores_by_directory[store.directory.resolve()] = store
    return list(stores_by_directory.values())


def _name_weights(runs: Sequence[RunMetadata]) -> dict[str, str]:
    """Return a distinct, short name for each weights checksum in `runs`."""
    model_names: dict[str, str] = {}  # the same weights may have several names; the first is used
    for metadata in runs:
        model_names.setdefault(metadata.model["checksum"], metadata.model["name"])
    name_counts = Counter(model_names.values())
    paths = [name for name in name_counts if os.path.isabs(name)]
    short_names = dict(zip(paths, shorten_model_names(paths), strict=True)) if paths else {}
    display_names = {}
    for checksum, name in model_names.items():
        suffix = f" ({checksum[:6]})" if name_counts[name] > 1 else ""
        display_names[checksum] = short_names.get(name, name) + suffix
    return display_names


def assign_row_names(stores: Sequence[ResultStore]) -> list[str]:
    """Return the row of each of `stores`: its `--name`, or else one for each set of weights."""
    runs = [store.metadata for store in stores]
    names_by_checksum = _name_weights(runs)
    row_names = []
    for metadata in runs:
        name = metadata.name or names_by_checksum[metadata.model["checksum"]]
        row_names.append(f"{name} + SLA" if metadata.settings.get("--sla") else name)
    return row_names


def resolve_baseline(
    requested_baseline: str, stores: Sequence[ResultStore], row_names: Sequence[str]
) -> str:
    """Return the baseline's row name.

    Args:
        requested_baseline: A row name, a MODEL or a RUN. Empty selects the first row.
        stores: All runs.
        row_names: The row of each of `stores`.

    Raises:
        InputError: If `requested_baseline` matches no run.
    """
    if not requested_baseline:
        return row_names[0]
    if requested_baseline in row_names:
        return requested_baseline
    path = Path(requested_baseline).resolve()
    for store, row_name in zip(stores, row_names, strict=True):
        matches_model = store.metadata.model["name"] in (requested_baseline, str(path))
        if matches_model or store.directory.resolve().is_relative_to(path):
            return row_name
    choices = ", ".join(dict.fromkeys(row_names))
    raise InputError(f"--baseline {requested_baseline} is none of {choices}.")


def get_first_store(stores_by_row: StoresByRow) -> ResultStore:
    """Return the first run of `stores_by_row`, whose task and examples all its runs share."""
    return next(iter(stores_by_row.values()))[0]


def group_by_dataset(
    stores: Sequence[ResultStore], row_names: Sequence[str]
) -> dict[str, StoresByRow]:
    """Group the comparable `stores` under a label, and within a group by their `row_names`.

    Groups that have the same label are numbered in order.
    """
    groups: dict[tuple[str, str, str], StoresByRow] = defaultdict(dict)
    for store, row_name in zip(stores, row_names, strict=True):
        metadata = store.metadata
        group = groups[metadata.task, metadata.data["checksum"], metadata.variant]
        group.setdefault(row_name, []).append(store)
    labels = [get_first_store(group).metadata.label for group in groups.values()]
    label_counts = Counter(labels)
    occurrences: Counter[str] = Counter()
    groups_by_label = {}
    for label, group in zip(labels, groups.values(), strict=True):
        occurrences[label] += 1
        suffix = f" ({occurrences[label]})" if label_counts[label] > 1 else ""
        groups_by_label[label + suffix] = group
    return groups_by_label


def select_trials(stores: Sequence[ResultStore], center: str) -> SelectedTrials | None:
    """Pool the trials of one row on one data set, and select the best setting.

    A trial that occurs in several runs counts once, with the metrics of all of them.

    Args:
        stores: The row's runs.
        center: How validation scores are aggregated over seeds.

    Returns:
        None if no trial has finished.
    """
    unique_trials: dict[tuple[str, str, int], TrialResult] = {}
    for store in stores:
        for trial in store.read_trials():
            conditions = store.metadata.get_conditions()
            if "precision" in trial.details:
                conditions["--precision"] = trial.details["precision"]
            # Trials are seeds of one setting only if their runs' conditions are equal too.
            setting_key = json.dumps([trial.setting, conditions], sort_keys=True)
            key = (setting_key, store.metadata.model["checksum"], trial.seed)
            statistics = trial.statistics
            if key in unique_trials:
                statistics = unique_trials[key].statistics | statistics
            unique_trials[key] = replace(trial, setting=setting_key, statistics=statistics)
    if not unique_trials:
        return None
    best_trials = select_best_setting(list(unique_trials.values()), center)
    setting, conditions = json.loads(best_trials[0].setting)
    trials = [replace(trial, setting=setting) for trial in best_trials]
    return SelectedTrials(setting, conditions, trials)
