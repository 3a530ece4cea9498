"""The steps of `synclm pretrain`. Each is printed as a command, and skips completed work."""

from argparse import Namespace
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from synclm_fairseq.console import log_message
from synclm_fairseq.corpus.streams.block_dataset import BlockDataset, resolve_data_directories
from synclm_fairseq.corpus.streams.manifest import Manifest
from synclm_fairseq.fairseq_launcher import run_fairseq_train
from synclm_fairseq.files import OUTPUT_MARKER, lock_directory
from synclm_fairseq.modeling.checkpoints.loading import load_model
from synclm_fairseq.modeling.checkpoints.model_card import format_section
from synclm_fairseq.modeling.checkpoints.pretrained_model import PretrainedModel
from synclm_fairseq.objectives.total_loss import TotalLoss
from synclm_fairseq.options import extract_options
from synclm_fairseq.plotting.training import save_training_plot
from synclm_fairseq.pretraining import hyperparameters
from synclm_fairseq.pretraining.budget import RunBudget, compute_default_token_budget
from synclm_fairseq.pretraining.control import build_control_request, validate_control
from synclm_fairseq.pretraining.corpus_preparation import parse_and_binarize, select_trees
from synclm_fairseq.pretraining.exports import RunExports
from synclm_fairseq.pretraining.request import (
    PretrainRequest,
    SourcesBySplit,
    find_corpus_sources,
    validate_output_directory,
    validate_tree_types,
)
from synclm_fairseq.pretraining.validation import (
    HeldOutScores,
    score_before_and_after,
    score_control,
)
from synclm_fairseq.resource_limits import count_available_cores
from synclm_fairseq.startup import import_in_background
from synclm_fairseq.syntax.sampling.options import DEFAULT_OBJECTIVE, ObjectiveOptions
from synclm_fairseq.trainer.config_defaults import get_training_device
from synclm_fairseq.trainer.options import TaskOptions
from synclm_fairseq.training_log import PRETRAINING_LOG_FILE
from synclm_fairseq.training_server import open_training_server

# The export's slowest imports. This process is idle while the trainer starts.
_EXPORT_MODULES = ("transformers.modeling_utils", "transformers.models.auto.tokenization_auto")


@dataclass(frozen=True)
class PretrainResult:
    """The outcome of `pretrain`.

    Attributes:
        model_directory: The Hugging Face export of the trained model.
        scores: The held-out scores before and after training.
        checkpoint_path: The last checkpoint, which also has the objectives' parameters.
        data: The DATA argument of the binarized corpus.
        detector_directory: The exported detector, if the run has the detection objective.
        control_directory: The Hugging Face export of the model of `--control`.
    """

    model_directory: Path
    scores: HeldOutScores
    checkpoint_path: Path
    data: str
    detector_directory: Path | None = None
    control_directory: Path | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        json_object: dict[str, Any] = {
            "model": str(self.model_directory),
            "before": self.scores.before,
            "after": self.scores.after,
        }
        if self.detector_directory is not None:
            json_object["detector"] = str(self.detector_directory)
        if self.control_directory is not None:
            json_object["control"] = {
                "model": str(self.control_directory),
                "after": self.scores.control,
            }
        return json_object


@dataclass(frozen=True)
class _BinarizedCorpus:
    """The DATA argument `data`, and the settings with which the trainer cuts it into blocks."""

    data: str
    break_mode: str
    has_unknown: bool

    def count_training_tokens(self) -> int:
        manifests = map(Manifest.require, resolve_data_directories(self.data))
        return sum(manifest.splits["train"]["tokens"] for manifest in manifests)

    def load_blocks(self, split: str, sequence_length: int) -> BlockDataset:
        directories = resolve_data_directories(self.data)
        return BlockDataset(
            directories, split, sequence_length, self.break_mode, has_unknown=self.has_unknown
        )


def pretrain(request: PretrainRequest) -> PretrainResult:
    """Parse, binarize, train, score and export as `request` says, or resume doing so.

    Raises:
        InputError: If `request` is invalid or a step fails. The flags, the model and the output
            directory are checked before anything is written.
    """
    stored_budget = request.read_stored_budget()
    objective_name = _select_objective(request, stored_budget)
    flags = hyperparameters.add_objective_flags(request.training_flags, objective_name)
    arguments = hyperparameters.parse_training_flags(flags)
    objective_options = extract_options(ObjectiveOptions, arguments)
    original_data = request.binarized_data
    request = select_trees(
        request,
        needs_constituency=bool(objective_options.phrase_weight),
        allow_changes=arguments.allow_changes,
    )
    sources = find_corpus_sources(request)
    validate_output_directory(request, allow_changes=arguments.allow_changes)
    validate_tree_types(sources, objective_options)
    model = _load_and_validate_model(request.model_name, arguments)
    if request.options.control:
        validate_control(objective_options, model.config)
    device = get_training_device(arguments)

    has_detector = bool(arguments.detection_weight)
    exports = RunExports(request, has_detector=has_detector)
    with lock_directory(request.output_directory), open_training_server():
        exports.validate()
        (request.output_directory / OUTPUT_MARKER).touch()
        data = request.binarized_data or parse_and_binarize(
            request, sources, model.vocabulary, original_data
        )
        corpus = _BinarizedCorpus(
            data, arguments.sample_break_mode, has_unknown=model.vocabulary.has_unknown
        )
        budget = _resolve_budget(request, stored_budget, objective_name, corpus, device)
        if stored_budget is None:
            budget.write(request.budget_path)
        arguments = _run_training(request, flags, budget, corpus, model, device)
        valid_blocks = corpus.load_blocks("valid", arguments.tokens_per_sample)
        scores = score_before_and_after(
            request.model_name, request.checkpoint_path, valid_blocks, arguments
        )
        exports.update(_format_card_sections(request, sources, scores))
        save_training_plot(request.output_directory)
        control_directory = None
        if request.options.control:
            log_message("\nThe control: MLM alone, at the same budget.")
            control = pretrain(build_control_request(request, data, budget, arguments))
            control_directory = control.model_directory
            control_scores = score_control(str(control.checkpoint_path), valid_blocks, arguments)
            scores = replace(scores, control=control_scores)
    return PretrainResult(
        model_directory=request.model_directory,
        scores=scores,
        checkpoint_path=request.checkpoint_path,
        data=data,
        detector_directory=request.detector_directory if has_detector else None,
        control_directory=control_directory,
    )


def _select_objective(request: PretrainRequest, stored_budget: RunBudget | None) -> str:
    requested_name = request.options.objective
    if requested_name not in ("", "default"):
        return requested_name
    if stored_budget is not None:
        return stored_budget.objective_name
    if requested_name:
        return DEFAULT_OBJECTIVE
    objective_name = hyperparameters.infer_objective_name(request.training_flags)
    if objective_name != DEFAULT_OBJECTIVE:
        log_message(
            f"A weight flag selects the {objective_name} objective, unless you "
            "add --objective default."
        )
    return objective_name


def _load_and_validate_model(model_name: str, arguments: Namespace) -> PretrainedModel:
    """Check the sequence length and layers in `arguments`, and return the model without weights."""
    log_message(f"Checking {model_name}")
    model = replace(load_model(model_name), weights={})  # The trainer process needs the memory.
    extract_options(TaskOptions, arguments).resolve_sequence_length(model.config.max_positions)
    TotalLoss(extract_options(ObjectiveOptions, arguments), model.config)
    if not model.config.has_lm_head:
        log_message(
            f"{model_name} has no MLM head, so it trains without masked language modelling."
        )
    return model


def _resolve_budget(
    request: PretrainRequest,
    stored_budget: RunBudget | None,
    objective_name: str,
    corpus: _BinarizedCorpus,
    device: torch.device,
) -> RunBudget:
    """Take the run's length from `--train-tokens`, else `stored_budget`, else the corpus's size."""
    if request.options.train_tokens:
        budget = RunBudget(request.options.train_tokens, objective_name, min_updates=1)
        return replace(budget, min_warmup_updates=(stored_budget or budget).min_warmup_updates)
    if stored_budget is not None:
        return replace(stored_budget, objective_name=objective_name)
    core_count = count_available_cores() if device.type == "cpu" else None
    training_tokens = compute_default_token_budget(corpus.count_training_tokens(), core_count)
    return RunBudget(training_tokens, objective_name)


def _run_training(
    request: PretrainRequest,
    flags: list[str],
    budget: RunBudget,
    corpus: _BinarizedCorpus,
    model: PretrainedModel,
    device: torch.device,
) -> Namespace:
    """Complete `flags` with the defaults, run fairseq-train, and return its parsed flags."""
    device_count = torch.cuda.device_count() if device.type == "cuda" else 1
    process_count = request.options.processes or device_count
    flags = hyperparameters.add_lr_and_dropout_flags(
        flags, budget.objective_name, model.config.num_layers
    )
    flags = hyperparameters.add_schedule_flags(
        flags,
        budget,
        count_blocks=lambda sequence_length: len(corpus.load_blocks("train", sequence_length)),
        max_positions=model.config.max_positions,
        process_count=process_count,
    )
    arguments = hyperparameters.parse_training_flags(flags)
    base_flags = hyperparameters.build_base_flags(corpus.data, request.model_name)
    output_flags = ["--save-dir", str(request.checkpoint_path.parent), "--log-format", "json"]
    with import_in_background(_EXPORT_MODULES):
        run_fairseq_train(
            base_flags + flags + output_flags,
            process_count,
            total_updates=arguments.max_update or None,
            log_path=request.output_directory / PRETRAINING_LOG_FILE,
        )
    return arguments


def _format_card_sections(
    request: PretrainRequest, sources: SourcesBySplit, scores: HeldOutScores
) -> list[str]:
    # A card is often published, so it names the inputs without their directories.
    input_rows = [
        [split, Path(path).name] for split in sources for path in request.input_paths[split]
    ]
    sections = []
    if input_rows:
        sections.append(format_section("Input", ["Split", "File or directory"], input_rows))
    sections.append(
        format_section("Before and after", scores.format_header(), scores.format_rows())
    )
    return sections
