"""`synclm probe`: how linearly each layer of a model encodes a treebank's dependency trees."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from synclm_fairseq.analysis.embedding_store import open_embedding_stores
from synclm_fairseq.analysis.inputs import (
    SplitPaths,
    TreebankSplits,
    read_treebank_splits,
    resolve_layers,
)
from synclm_fairseq.analysis.options import ProbeOptions
from synclm_fairseq.analysis.probe.losses import ProbeTargets
from synclm_fairseq.analysis.probe.metrics import (
    apply_probes,
    compute_arc_breakdown,
    compute_probe_scores,
    compute_score_intervals,
    evaluate_predictions,
    find_gold_arcs,
    predict_chain_baseline,
)
from synclm_fairseq.analysis.probe.plots import plot_probe_layers, plot_probe_tree
from synclm_fairseq.analysis.probe.results import (
    Edge,
    LayerScores,
    ModelProbeResult,
    ProbeDetails,
    ProbeResult,
)
from synclm_fairseq.analysis.probe.training import train_probes
from synclm_fairseq.corpus.readers.annotated_sentence import AnnotatedSentence
from synclm_fairseq.corpus.readers.splits import subsample_splits
from synclm_fairseq.errors import InputError
from synclm_fairseq.evaluation.result_records import DisplayExample, RunMetadata, TrialResult
from synclm_fairseq.evaluation.result_store import ResultStore, describe_data, load_or_compute_trial
from synclm_fairseq.modeling.checkpoints.display_names import shorten_model_names
from synclm_fairseq.modeling.inference.base import InferenceModel
from synclm_fairseq.modeling.inference.loading import load_inference_model
from synclm_fairseq.plotting.figures import lock_plot_paths, save_figure
from synclm_fairseq.plotting.words import validate_plotted_sentence

_EXAMPLE_WORD_COUNT = 12


def _format_edges(sentence: AnnotatedSentence, edges: Iterable[Edge]) -> str:
    forms = sentence.forms
    return ", ".join(f"{forms[left]}–{forms[right]}" for left, right in sorted(edges))


def _run_trial(
    model: InferenceModel,
    splits: TreebankSplits,
    requested_layers: list[int],
    options: ProbeOptions,
) -> TrialResult:
    """Train the probes, select the best of `requested_layers` on "valid", and test it."""
    targets = {
        split: [ProbeTargets.from_heads(sentence.heads or []) for sentence in sentences]
        for split, sentences in splits.items()
    }
    probed_layers = sorted({0, *requested_layers})  # Layer 0, the embeddings, is a baseline.
    with open_embedding_stores(model, splits, probed_layers, options.scratch) as embeddings:
        weights = train_probes(
            embeddings["train"], targets["train"], embeddings["valid"], targets["valid"], options
        )
        valid_evaluations = evaluate_predictions(
            splits["valid"], targets["valid"], apply_probes(embeddings["valid"], weights)
        )
        test_evaluations = evaluate_predictions(
            splits["test"], targets["test"], apply_probes(embeddings["test"], weights)
        )
    test_intervals = compute_score_intervals(test_evaluations)
    layer_scores = {
        layer: LayerScores(
            layer=layer,
            test_scores=compute_probe_scores(test_evaluations[layer_index].statistics),
            valid_uuas=compute_probe_scores(valid_evaluations[layer_index].statistics).uuas,
            test_intervals=test_intervals[layer_index],
        )
        for layer_index, layer in enumerate(probed_layers)
    }
    best_layer = max(requested_layers, key=lambda layer: layer_scores[layer].valid_uuas)
    statistics, predicted_trees = test_evaluations[probed_layers.index(best_layer)]

    test_sentences = splits["test"]
    (chain_evaluation,) = evaluate_predictions(
        test_sentences, targets["test"], predict_chain_baseline(test_sentences)
    )
    details = ProbeDetails(
        best_layer=best_layer,
        layer_scores=list(layer_scores.values()),
        chain_baseline=compute_probe_scores(chain_evaluation.statistics),
        embedding_baseline=layer_scores[0].test_scores,
        predicted_trees=predicted_trees,
        arc_breakdown=compute_arc_breakdown(test_sentences, predicted_trees),
    )
    correct_arc_counts, gold_arc_counts = statistics["uuas"].T
    return TrialResult(
        statistics,
        is_correct=(correct_arc_counts == gold_arc_counts).tolist(),
        predictions=[
            _format_edges(sentence, edges)
            for sentence, edges in zip(test_sentences, predicted_trees, strict=True)
        ],
        seed=options.seed,
        validation_score=layer_scores[best_layer].valid_uuas,
        details=details.to_dict(),
    )


def _open_result_store(
    output_directory: Path,
    model: InferenceModel,
    splits: TreebankSplits,
    trial_name: str,
    options: ProbeOptions,
) -> ResultStore:
    source_files = dict.fromkeys(
        Path(sentence.location.rpartition(":")[0])
        for sentences in splits.values()
        for sentence in sentences
    )
    # The checksum of this list is stored, so its structure must not change.
    checksummed_content = [
        [(sentence.text, sentence.heads) for sentence in splits[split]]
        for split in ("train", "valid", "test")
    ]
    metadata = RunMetadata(
        task="probe",
        label=f"Probe, {len(splits['train'])} sentences" if options.train_size else "Probe",
        metrics=["uuas", "spearman", "root_accuracy"],
        split="test",
        name=options.name,
        model={"name": model.name, "checksum": model.checksum},
        data=describe_data(list(source_files), checksummed_content),
        settings={
            "--layer": options.layer,
            "--rank": options.rank,
            "--max-epoch": options.max_epoch,
        },
        planned_trials=[trial_name],
    )
    examples = [
        DisplayExample(sentence.text, _format_edges(sentence, find_gold_arcs(sentence)))
        for sentence in splits["test"]
    ]
    return ResultStore.open(output_directory, metadata, examples, overwrite=options.overwrite)


def _probe_model(
    model_name: str,
    title: str,
    splits: TreebankSplits,
    output_directory: Path | None,
    options: ProbeOptions,
) -> ModelProbeResult:
    """Probe one model, or reuse the trial that `output_directory` already holds."""
    model = load_inference_model(model_name, options)
    layers = resolve_layers(options.layer, model.num_layers, min_layer=0)
    trial_name = f"seed{options.seed}"
    store = None
    if output_directory is not None:
        store = _open_result_store(output_directory, model, splits, trial_name, options)
    trial = load_or_compute_trial(
        store, trial_name, lambda: _run_trial(model, splits, layers, options)
    )
    test_scores = compute_probe_scores(trial.statistics)
    return ModelProbeResult(model_name, title, test_scores, ProbeDetails.from_dict(trial.details))


def select_example_index(sentences: Sequence[AnnotatedSentence]) -> int:
    """Return the index of the first of `sentences` whose length is closest to 12 words."""
    length_differences = [
        abs(len(sentence.word_ends) - _EXAMPLE_WORD_COUNT) for sentence in sentences
    ]
    return length_differences.index(min(length_differences))


def _select_plotted_index(sentences: Sequence[AnnotatedSentence], requested_sentence: int) -> int:
    """Return the index for `--sentence`, which counts from 1. For 0, choose one by its length."""
    if not 0 <= requested_sentence <= len(sentences):
        raise InputError(f"--sentence must be from 1 to {len(sentences):,}, the test set's size.")
    return requested_sentence - 1 if requested_sentence else select_example_index(sentences)


def probe_models(
    model_names: Sequence[str],
    split_paths: SplitPaths,
    output_directory: Path | None,
    options: ProbeOptions,
) -> ProbeResult:
    """Train and test structural probes on each model, and save the plots that `options` requests.

    Args:
        model_names: The MODEL arguments.
        split_paths: Each split's CoNLL-U files. A split with none is held out of "train".
        output_directory: Where to store the result for `synclm report`, or None. Several models
            each get a subdirectory.
        options: The layers, the hyperparameters and the plots.
    """
    if options.name and len(model_names) > 1:
        raise InputError(f"--name needs exactly one MODEL, not {len(model_names)}.")
    with lock_plot_paths(options.plot, options.tree, overwrite=options.overwrite):
        result = _compute_result(model_names, split_paths, output_directory, options)
        if options.plot:
            save_figure(plot_probe_layers(result), options.plot)
        if options.tree:
            save_figure(plot_probe_tree(result), options.tree)
    return result


def _compute_result(
    model_names: Sequence[str],
    split_paths: SplitPaths,
    output_directory: Path | None,
    options: ProbeOptions,
) -> ProbeResult:
    splits = subsample_splits(read_treebank_splits(split_paths, require_heads=True), options.sizes)
    plotted_index = _select_plotted_index(splits["test"], options.sentence)
    if options.tree:
        validate_plotted_sentence(splits["test"][plotted_index])

    titles = shorten_model_names(model_names)
    model_results = []
    for model_index, model_name in enumerate(model_names):
        model_directory = output_directory
        if output_directory is not None and len(model_names) > 1:
            model_directory = output_directory / f"model{model_index + 1}"
        title = titles[model_index]
        model_results.append(_probe_model(model_name, title, splits, model_directory, options))
    return ProbeResult(model_results, len(splits["train"]), splits["test"], plotted_index)
