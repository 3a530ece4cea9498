"""Exporting a fine-tuned model as the transformers class for its task."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers

from synclm_fairseq.corpus.tokenizers.vocabulary import SAMPLE_TEXT, Vocabulary
from synclm_fairseq.errors import InputError
from synclm_fairseq.evaluation.metrics import compute_scores
from synclm_fairseq.evaluation.result_store import METADATA_FILE, ResultStore
from synclm_fairseq.evaluation.summary import SPLIT_NAMES, format_score
from synclm_fairseq.finetuning.card_usage import format_usage_section
from synclm_fairseq.finetuning.encoding import encode_examples
from synclm_fairseq.finetuning.finetuned_model import FinetunedModel
from synclm_fairseq.finetuning.task_types.registry import get_task_type
from synclm_fairseq.modeling.checkpoints.export import ExportResult, write_export
from synclm_fairseq.modeling.checkpoints.hf_export import write_classifier_files
from synclm_fairseq.modeling.checkpoints.hub import load_pretrained
from synclm_fairseq.modeling.checkpoints.model_card import format_section, write_card
from synclm_fairseq.modeling.checkpoints.parity import compute_parity_bound

_OPTIONAL_FLAGS = ("--max-update", "--train-size", "--sla")  # the card omits those that are off
_SAMPLE_WORD_COUNT = 6


def _enable_prefix_space(vocabulary: Vocabulary) -> Vocabulary:
    definition = json.loads(vocabulary.definition)
    if "add_prefix_space" not in (definition["pre_tokenizer"] or {}):
        return vocabulary
    definition["pre_tokenizer"]["add_prefix_space"] = True
    settings = vocabulary.settings | {"add_prefix_space": True}
    return replace(vocabulary, definition=json.dumps(definition), settings=settings)


def _format_scores_section(store: ResultStore, trial_name: str) -> str:
    scores = compute_scores(store.read_trial(trial_name).statistics)
    rows = [[metric, format_score(metric, score)] for metric, score in scores.items()]
    return format_section("Scores", [f"On the {SPLIT_NAMES[store.metadata.split]}", "Score"], rows)


def _write_model_card(model: FinetunedModel, run_path: Path, output_directory: Path) -> None:
    run_directory = run_path.parent if run_path.is_file() else run_path
    base_model_name = "An encoder"
    settings = [["trial", model.trial_name]]
    score_sections = []
    if (run_directory / METADATA_FILE).exists():  # the model's file also works without its run
        store = ResultStore(run_directory)
        base_model_name = store.metadata.model["name"]
        settings.append(["data", store.metadata.label])
        for flag, value in store.metadata.settings.items():
            if value or flag not in _OPTIONAL_FLAGS:
                settings.append([flag, value])
        if store.has_trial(model.trial_name):
            score_sections.append(_format_scores_section(store, model.trial_name))
    task_type = get_task_type(model.task)
    sections = [format_usage_section(task_type, model.config.class_suffix), *score_sections]
    sections.append(format_section("Settings", ["Setting", "Value"], settings))
    if task_type.hf_problem_type != "regression":
        sections.append(format_section("Labels", ["Index", "Label"], list(enumerate(model.labels))))
    write_card(output_directory, base_model_name, f"fine-tuned for {model.task.title}", sections)


def _check_export(model: FinetunedModel, export_directory: Path) -> float:
    """Compare tokens and logits with the export, loaded as a user loads it.

    Returns:
        The largest absolute difference between the logits.
    """
    task_type = get_task_type(model.task)
    model_class = getattr(transformers, f"AutoModel{model.config.class_suffix}")
    hf_tokenizer = load_pretrained(transformers.AutoTokenizer, str(export_directory))
    hf_model = load_pretrained(model_class, str(export_directory)).eval()

    sample = task_type.build_export_sample(SAMPLE_TEXT.split()[:_SAMPLE_WORD_COUNT])
    inputs = hf_tokenizer(**sample.tokenizer_arguments, return_tensors="pt")
    max_length = model.config.encoder.max_positions
    encoded = encode_examples(
        model.task, model.labels, [sample.example], model.vocabulary, max_length
    )
    source_ids = model.config.encoder.build_source_ids()[encoded.tokens]
    if inputs["input_ids"][0].tolist() != source_ids.tolist():
        raise InputError("The exported tokenizer gives different token ids in transformers.")

    with torch.no_grad():
        actual = hf_model(**inputs).logits.numpy()
    if actual.ndim == 3:  # (1, tokens, num_labels) -> (rows, num_labels)
        actual = actual[0, encoded.is_row]
    expected = model.compute_logits(encoded, torch.device("cpu"), torch.float32)
    difference = float(np.abs(expected - actual).max())
    if not difference <= compute_parity_bound(torch.from_numpy(actual), model.config.encoder):
        raise InputError(f"The export's logits differ from the model's by {difference:.2g}.")
    return difference


def _write_and_check(model: FinetunedModel, run_path: Path, output_directory: Path) -> float:
    task_type = get_task_type(model.task)
    _write_model_card(model, run_path, output_directory)
    vocabulary = model.vocabulary
    if task_type.is_pretokenized and model.task.tokenization == "words":
        vocabulary = _enable_prefix_space(vocabulary)
    write_classifier_files(
        model.config,
        model.weights,
        vocabulary,
        output_directory,
        model.labels,
        task_type.hf_problem_type,
    )
    return _check_export(model, output_directory)


def export_finetuned_model(
    run_path: Path, export_format: str, output_directory: Path, *, overwrite: bool
) -> ExportResult:
    """Export a fine-tuned model, and check the export's logits.

    Args:
        run_path: The output directory of `synclm finetune`, or the model's file.
        export_format: The value of --to, which must be "hf".
        output_directory: The directory to write.
        overwrite: Whether to replace an earlier export.

    Raises:
        InputError: If the model has SLA, the format is not "hf", or the check fails.
    """
    model = FinetunedModel.load(run_path)
    if model.config.has_sla_gate:
        raise InputError(
            f"{run_path} was fine-tuned with --sla. transformers has no local attention, so the "
            "export would predict differently. Use `synclm predict` with this model."
        )
    if export_format != "hf":
        raise InputError(
            f"{run_path} is a fine-tuned model, which is exported with `--to hf` only."
        )
    write = partial(_write_and_check, model, run_path)
    difference = write_export(output_directory, overwrite=overwrite, write=write)
    return ExportResult(output_directory, export_format, difference)
