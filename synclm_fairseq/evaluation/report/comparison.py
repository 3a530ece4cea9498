"""`synclm report`: compares each model's stored results with those of a baseline."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from synclm_fairseq.evaluation.metrics import compute_metric
from synclm_fairseq.evaluation.options import ReportOptions
from synclm_fairseq.evaluation.report.bootstrap import resample_scores, summarize_difference
from synclm_fairseq.evaluation.report.grouping import (
    SelectedTrials,
    StoresByRow,
    assign_row_names,
    find_stores,
    get_first_store,
    group_by_dataset,
    resolve_baseline,
    select_trials,
)
from synclm_fairseq.evaluation.report.records import (
    Disagreement,
    DisagreementExample,
    Report,
    ScoreCell,
    TaskComparison,
)
from synclm_fairseq.evaluation.result_records import DisplayExample
from synclm_fairseq.evaluation.summary import SEED_AGGREGATORS

_SLA_FLAGS = {"--sla", "--sla-threshold"}  # a model with SLA has a separate row, so they may differ


def _compare_metric(
    metric: str, rows: Mapping[str, SelectedTrials], baseline: str, center: str
) -> dict[str, ScoreCell]:
    """Return a cell for each of `rows` that has `metric`."""
    aggregate_seeds = SEED_AGGREGATORS[center]
    statistics_by_row = {}
    seed_scores_by_row = {}
    for name, row in rows.items():
        statistics = [
            trial.statistics[metric] for trial in row.trials if metric in trial.statistics
        ]
        if statistics:
            statistics_by_row[name] = statistics
            seed_scores_by_row[name] = [float(compute_metric(seed.sum(0))) for seed in statistics]
    scores = {name: float(aggregate_seeds(values)) for name, values in seed_scores_by_row.items()}

    comparisons = {}
    if baseline in scores and len(scores) > 1:
        resampled_scores = resample_scores(list(statistics_by_row.values()), aggregate_seeds)
        resampled = dict(zip(scores, resampled_scores, strict=True))
        for name in scores.keys() - {baseline}:
            comparisons[name] = summarize_difference(
                scores[name] - scores[baseline], resampled[name] - resampled[baseline]
            )
    return {
        name: ScoreCell(
            score=scores[name],
            std=float(np.std(seed_scores, ddof=1)) if len(seed_scores) > 1 else None,
            seed_scores=seed_scores,
            comparison=comparisons.get(name),
        )
        for name, seed_scores in seed_scores_by_row.items()
    }


def _find_disagreement(
    rows: Mapping[str, SelectedTrials],
    correct_model: str,
    incorrect_model: str,
    examples: Sequence[DisplayExample],
    max_examples: int,
) -> Disagreement:
    """Find where most seeds of `correct_model` are correct, and most of the other's are not."""
    correct_trials = rows[correct_model].trials
    incorrect_trials = rows[incorrect_model].trials
    # (examples,) the fraction of each model's seeds that are correct
    high_accuracy = np.mean([trial.is_correct for trial in correct_trials], 0)
    low_accuracy = np.mean([trial.is_correct for trial in incorrect_trials], 0)
    indices = np.flatnonzero((high_accuracy > 0.5) & (low_accuracy < 0.5))
    # Break ties at random, so that the examples are not all from the file's first topic.
    indices = np.random.default_rng(0).permutation(indices)
    indices = indices[np.argsort((low_accuracy - high_accuracy)[indices], kind="stable")]
    listed_examples = []
    for index in indices[:max_examples].tolist():
        correct_trial = next(trial for trial in correct_trials if trial.is_correct[index])
        incorrect_trial = next(trial for trial in incorrect_trials if not trial.is_correct[index])
        listed_examples.append(
            DisagreementExample(
                example=examples[index],
                correct_prediction=correct_trial.predictions[index],
                incorrect_prediction=incorrect_trial.predictions[index],
            )
        )
    return Disagreement(correct_model, incorrect_model, len(indices), listed_examples)


def _compare_task(
    stores_by_row: StoresByRow,
    rows: Mapping[str, SelectedTrials],
    baseline: str,
    options: ReportOptions,
) -> TaskComparison:
    metric_names = dict.fromkeys(
        metric
        for stores in stores_by_row.values()
        for store in stores
        for metric in store.metadata.metrics
    )
    metrics = {}
    for metric in metric_names:
        if cells := _compare_metric(metric, rows, baseline, options.center):
            metrics[metric] = cells

    first_store = get_first_store(stores_by_row)
    has_gold_answers = first_store.metadata.task != "perplexity"
    other_models = [name for name in rows if name != baseline]
    disagreements = []
    if has_gold_answers and baseline in rows and other_models:
        examples = first_store.read_examples() if options.examples else []
        for name in other_models:
            disagreements += [
                _find_disagreement(rows, name, baseline, examples, options.examples),
                _find_disagreement(rows, baseline, name, examples, options.examples),
            ]
    return TaskComparison(
        task=first_store.metadata.task,
        split=first_store.metadata.split,
        best_settings={name: row.setting for name, row in rows.items()},
        metrics=metrics,
        disagreements=disagreements,
    )


def _describe_missing_trials(label: str, stores_by_row: StoresByRow) -> Iterator[str]:
    for name, stores in stores_by_row.items():
        for store in stores:
            if missing_trials := store.find_missing_trials():
                planned_count = len(store.metadata.planned_trials)
                yield (
                    f"{name} lacks {len(missing_trials)} of {planned_count} trials on {label}, "
                    f"such as {missing_trials[0]} in {store.directory}."
                )


def _find_differing_flags(rows: Mapping[str, SelectedTrials]) -> list[str]:
    flags = {key for row in rows.values() for key in row.conditions if key.startswith("--")}
    differing_flags = []
    for flag in sorted(flags - _SLA_FLAGS):
        distinct_values = {str(row.conditions.get(flag)) for row in rows.values()}
        if len(distinct_values) > 1:
            differing_flags.append(flag)
    return differing_flags


def compare_runs(paths: Sequence[Path], options: ReportOptions) -> Report:
    """Compare stored results.

    Args:
        paths: RUN directories, or any directories above them.
        options: The baseline, the aggregation over seeds and the number of examples to list.

    Raises:
        InputError: If a path holds no result, a file is damaged, or the baseline is unknown.
    """
    stores = find_stores(paths)
    row_names = assign_row_names(stores)
    baseline = resolve_baseline(options.baseline, stores, row_names)
    models = list(dict.fromkeys([baseline, *row_names]))
    datasets = group_by_dataset(stores, row_names)

    tasks = {}
    warnings: list[str] = []
    for label, stores_by_row in datasets.items():
        rows = {}
        for name in models:
            if selected_trials := select_trials(stores_by_row.get(name, []), options.center):
                rows[name] = selected_trials
        tasks[label] = _compare_task(stores_by_row, rows, baseline, options)
        warnings += _describe_missing_trials(label, stores_by_row)
        if flags := _find_differing_flags(rows):
            warnings.append(f"On {label} the models were run with different {', '.join(flags)}.")
    for name in models:
        if missing_labels := [label for label in datasets if name not in datasets[label]]:
            warnings.append(f"{name} has no result on {'; '.join(missing_labels)}.")
    return Report(
        max_examples=options.examples,
        baseline=baseline,
        center=options.center,
        models=models,
        tasks=tasks,
        warnings=warnings,
    )
