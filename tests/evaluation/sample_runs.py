"""Stored runs with known accuracies."""

import numpy as np

from synclm_fairseq.evaluation.metrics import make_ratio_statistics
from synclm_fairseq.evaluation.result_records import DisplayExample, RunMetadata, TrialResult
from synclm_fairseq.evaluation.result_store import ResultStore

EXAMPLE_COUNT = 400
SPECIAL_CHARACTERS = "a_b|<i>$\\x%\x1b[31m"  # markup of each format, and a terminal escape


def make_trials(*accuracies, setting="x", validation_score=0.0):
    """Return one trial for each of `accuracies`, by name. Its first examples are correct."""
    trials = {}
    for seed, accuracy in enumerate(accuracies):
        is_correct = np.arange(EXAMPLE_COUNT) < round(accuracy * EXAMPLE_COUNT)
        trials[f"{setting}{seed}"] = TrialResult(
            statistics={"accuracy": make_ratio_statistics(is_correct)},
            is_correct=is_correct.tolist(),
            predictions=np.where(is_correct, "yes", "no").tolist(),
            setting=setting,
            seed=seed,
            validation_score=validation_score,
        )
    return trials


def write_run(
    directory,
    model_name,
    trials,
    *,
    task="rte",
    row_name="",
    data_checksum="data",
    model_checksum=None,
    missing_trials=(),
    settings=None,
    overwrite=False,
):
    """Store `trials` of `model_name` in `directory`, and return the store, which is open."""
    metadata = RunMetadata(
        task=task,
        label=task.upper(),
        metrics=["accuracy"],
        split="test",
        name=row_name,
        model={"name": model_name, "checksum": model_checksum or model_name},
        data={"files": [], "checksum": data_checksum},
        settings=settings or {},
        planned_trials=[*trials, *missing_trials],
    )
    examples = [
        DisplayExample(f"{SPECIAL_CHARACTERS} {index}", "yes") for index in range(EXAMPLE_COUNT)
    ]
    store = ResultStore.open(directory, metadata, examples, overwrite=overwrite)
    for name, trial in trials.items():
        store.save_trial(name, trial)
    return store


def write_two_models(directory):
    """Store a baseline in `directory/a`, and a better model with missing results in `b`."""
    best_on_validation = make_trials(0.70, 0.71, 0.75, validation_score=0.6)
    best_on_test = make_trials(0.9, 0.9, 0.9, setting="y", validation_score=0.5)
    write_run(directory / "a/rte", "base", best_on_validation | best_on_test)
    write_run(directory / "a/sst2", "base", make_trials(0.5), task="sst2")
    better_trials = make_trials(0.80, 0.81, 0.82)
    write_run(directory / "b/rte", SPECIAL_CHARACTERS, better_trials, missing_trials=["x3"])
