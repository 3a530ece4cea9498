"""`synclm blimp`: how often a model gives the good side of a minimal pair the higher score."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from synclm_fairseq.arrays import FloatArray
from synclm_fairseq.errors import InputError
from synclm_fairseq.evaluation.detector_scoring import score_pairs_with_detector
from synclm_fairseq.evaluation.metrics import (
    SufficientStatistics,
    compute_scores,
    make_ratio_statistics,
)
from synclm_fairseq.evaluation.minimal_pairs import (
    PREFIX_METHODS,
    MinimalPair,
    find_pair_files,
    read_pairs,
    select_pair_indices,
)
from synclm_fairseq.evaluation.options import BlimpOptions
from synclm_fairseq.evaluation.pair_scoring import (
    METHODS,
    SENTENCE_METHOD,
    get_scored_texts,
    score_pairs_in_chunks,
    validate_pair_lengths,
)
from synclm_fairseq.evaluation.result_records import DisplayExample, RunMetadata, TrialResult
from synclm_fairseq.evaluation.result_store import ResultStore, describe_data, load_or_compute_trial
from synclm_fairseq.modeling.checkpoints.detection_head import read_detection_head
from synclm_fairseq.modeling.inference.loading import load_inference_model

_METHODS_BY_OPTION = {"all": METHODS, "sentence": (SENTENCE_METHOD,), "prefix": PREFIX_METHODS}
_PREFIX_MEAN_METRIC = "prefix"
_TRIAL_NAME = "scores"
_Z_95 = 1.96  # the standard normal quantile of a two-sided 95% interval


@dataclass(frozen=True)
class BlimpResult:
    """The accuracies of one model on a set of minimal pairs.

    Attributes:
        model_name: The model's canonical name.
        settings: The recorded options, by flag.
        scores: The accuracy of each method. With both prefix methods, "prefix" is their mean.
        pair_counts: The number of scored pairs, by method.
        intervals: The 95% Wilson interval of the accuracy, by method.
        phenomenon_scores: For each phenomenon, the accuracy of each method that applies to it.
        paradigm_scores: The same for each paradigm.
    """

    model_name: str
    settings: dict[str, Any]
    scores: dict[str, float]
    pair_counts: dict[str, int]
    intervals: dict[str, tuple[float, float]]
    phenomenon_scores: dict[str, dict[str, float]]
    paradigm_scores: dict[str, dict[str, float]]

    def to_dict(self) -> dict[str, Any]:
        """Return the `--json` object."""
        return {
            **self.scores,
            "pairs": self.pair_counts,
            "intervals": {method: list(bounds) for method, bounds in self.intervals.items()},
            "phenomena": self.phenomenon_scores,
            "paradigms": self.paradigm_scores,
            "model": self.model_name,
            "settings": self.settings,
        }


def _has_all_prefix_methods(methods: Sequence[str]) -> bool:
    return set(PREFIX_METHODS) <= set(methods)


def build_trial_result(log_probabilities: FloatArray, methods: Sequence[str]) -> TrialResult:
    """Turn the `log_probabilities` (pairs, methods, 2) of `score_pairs` into a stored trial."""
    is_scored = ~np.isnan(log_probabilities[..., 0])  # (pairs, methods)
    is_correct = log_probabilities[..., 0] > log_probabilities[..., 1]  # a tie is incorrect
    statistics = {}
    stored_log_probabilities = {}
    for index, method in enumerate(methods):
        statistics[method] = make_ratio_statistics(is_correct[:, index], is_scored[:, index])
        rows = zip(log_probabilities[:, index].tolist(), is_scored[:, index], strict=True)
        stored_log_probabilities[method] = [row if has_score else None for row, has_score in rows]
    if _has_all_prefix_methods(methods):
        # Rescale, so that both methods have the same weight whatever their pair counts.
        rescaled = [statistics[name] / statistics[name][:, 1].mean() for name in PREFIX_METHODS]
        statistics[_PREFIX_MEAN_METRIC] = np.sum(rescaled, 0)

    # A report shows each pair by its last scored method: the sentence method, if that was run.
    last_method_indices = len(methods) - 1 - is_scored[:, ::-1].argmax(1)
    display_index = (np.arange(len(log_probabilities)), last_method_indices)
    return TrialResult(
        statistics=statistics,
        is_correct=is_correct[display_index].tolist(),
        predictions=[
            f"{good:.2f} against {bad:.2f}" for good, bad in log_probabilities[display_index]
        ],
        details={"log_probabilities": stored_log_probabilities},
    )


def _compute_wilson_interval(correct_count: float, pair_count: float) -> tuple[float, float]:
    z_squared = _Z_95 * _Z_95
    variance = correct_count * (pair_count - correct_count) / pair_count
    margin = _Z_95 * math.sqrt(variance + z_squared / 4)
    center = correct_count + z_squared / 2
    denominator = pair_count + z_squared
    return (center - margin) / denominator, (center + margin) / denominator


def _compute_group_scores(
    statistics: SufficientStatistics, group_names: Sequence[str]
) -> dict[str, dict[str, float]]:
    """Score each group of pairs by the methods that apply to it. `group_names` is per pair."""
    indices_by_group = defaultdict(list)
    for index, group_name in enumerate(group_names):
        indices_by_group[group_name].append(index)
    return {
        group_name: compute_scores(
            {method: rows[indices] for method, rows in statistics.items() if rows[indices, 1].any()}
        )
        for group_name, indices in sorted(indices_by_group.items())
    }


def _summarize_trial(
    trial: TrialResult, metadata: RunMetadata, pairs: Sequence[MinimalPair], methods: Sequence[str]
) -> BlimpResult:
    statistics = {method: trial.statistics[method] for method in methods}
    pair_counts = {}
    intervals = {}
    for method, rows in statistics.items():
        correct_count, pair_count = rows.sum(0).tolist()
        pair_counts[method] = int(pair_count)
        intervals[method] = _compute_wilson_interval(correct_count, pair_count)
    return BlimpResult(
        model_name=metadata.model["name"],
        settings=metadata.settings,
        scores=compute_scores(trial.statistics),
        pair_counts=pair_counts,
        intervals=intervals,
        phenomenon_scores=_compute_group_scores(statistics, [pair.phenomenon for pair in pairs]),
        paradigm_scores=_compute_group_scores(statistics, [pair.paradigm for pair in pairs]),
    )


def _build_label(pairs_path: Path, pairs: Sequence[MinimalPair], variant: str) -> str:
    is_blimp = any(pair.paradigm == "anaphor_gender_agreement" for pair in pairs)
    dataset_name = "BLiMP" if is_blimp else pairs_path.resolve().stem
    return f"{dataset_name}, {variant}" if variant else dataset_name


def _make_display_example(pair: MinimalPair) -> DisplayExample:
    good_sentence, bad_sentence = pair.sentences
    return DisplayExample(f"{good_sentence} | *{bad_sentence}", "the first")


def evaluate_blimp(
    model_name: str, pairs_path: Path, output_directory: Path | None, options: BlimpOptions
) -> BlimpResult:
    """Score a model on minimal pairs.

    Args:
        model_name: A masked or causal MODEL, or a detector.
        pairs_path: BLiMP's directory, another directory of pair files, or one file.
        output_directory: Where to store the result and resume from, or None.
        options: The methods, the sample of pairs and the device.

    Raises:
        InputError: If no pair is selected, a pair is malformed or too long, or
            `output_directory` holds a different run.
    """
    files = find_pair_files(pairs_path)
    all_pairs = read_pairs(files, options)
    selected_indices = select_pair_indices([pair for _, pair in all_pairs], options)
    located_pairs = [all_pairs[index] for index in selected_indices]
    pairs = [pair for _, pair in located_pairs]
    detection_head = read_detection_head(Path(model_name).expanduser())
    if detection_head and options.methods == "prefix":
        raise InputError(
            f"{model_name} is a detector, which scores whole sentences. Omit --methods."
        )
    methods = [
        method
        for method in _METHODS_BY_OPTION["sentence" if detection_head else options.methods]
        if any(get_scored_texts(pair, method) for pair in pairs)
    ]
    if not methods:
        raise InputError(f"{pairs_path} has no pair to score, with these --methods and --skip.")
    model = load_inference_model(model_name, options, with_head=not detection_head)
    validate_pair_lengths(model, located_pairs)

    within_word = options.pll == "within-word" and model.mask_id is not None and not detection_head
    variant = "within-word" if within_word else ""
    metadata = RunMetadata(
        task="blimp",
        label=_build_label(pairs_path, pairs, variant),
        metrics=[*methods, _PREFIX_MEAN_METRIC] if _has_all_prefix_methods(methods) else methods,
        split="test",
        name=options.name,
        model={"name": model.name, "checksum": model.checksum},
        data=describe_data(files, pairs),
        settings={
            "--pll": options.pll,
            "--methods": options.methods,
            "--precision": model.precision,
        },
        planned_trials=[_TRIAL_NAME],
        variant=variant,
    )
    store = None
    if output_directory:
        examples = [_make_display_example(pair) for pair in pairs]
        store = ResultStore.open(output_directory, metadata, examples, overwrite=options.overwrite)

    def compute_trial() -> TrialResult:
        if detection_head:
            return build_trial_result(
                score_pairs_with_detector(model, detection_head, pairs), methods
            )
        log_probabilities = score_pairs_in_chunks(
            model,
            pairs,
            methods,
            within_word=within_word,
            cache_directory=store.work_directory if store else None,
        )
        return build_trial_result(log_probabilities, methods)

    trial = load_or_compute_trial(store, _TRIAL_NAME, compute_trial)
    return _summarize_trial(trial, metadata, pairs, methods)
