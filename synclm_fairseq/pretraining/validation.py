"""The losses and accuracies of a run's initial and trained model on held-out blocks."""

import math
from argparse import Namespace
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from synclm_fairseq import hardware
from synclm_fairseq.console import create_progress_bar
from synclm_fairseq.corpus.streams.block_dataset import BlockDataset
from synclm_fairseq.errors import InputError
from synclm_fairseq.evaluation.perplexity import build_masked_queries
from synclm_fairseq.modeling.backends import start_training_step
from synclm_fairseq.modeling.checkpoints.loading import load_model
from synclm_fairseq.modeling.checkpoints.pretrained_model import PretrainedModel
from synclm_fairseq.modeling.encoder.config import EncoderConfig, RuntimeConfig
from synclm_fairseq.modeling.inference.base import InferenceModel
from synclm_fairseq.modeling.inference.likelihood import compute_log_probabilities
from synclm_fairseq.modeling.inference.loading import load_inference_model
from synclm_fairseq.modeling.inference.roberta_backend import RobertaBackend
from synclm_fairseq.modeling.tensors import to_tensors
from synclm_fairseq.objectives.metrics import average_metrics
from synclm_fairseq.objectives.total_loss import TotalLoss
from synclm_fairseq.options import DeviceOptions, extract_options
from synclm_fairseq.syntax.sampling.batch_builder import BatchBuilder, list_sampled_objectives
from synclm_fairseq.syntax.sampling.options import MaskingOptions, ObjectiveOptions
from synclm_fairseq.trainer.resume import read_objective_weights

_BATCH_TOKENS = 2048
_MAX_BATCHES = {"cpu": 8, "cuda": 256}
_PAPER_OBJECTIVE_NAMES = ("phrase", "tree")
_SCORED_CORRUPTED_FRACTION = 0.5  # the rest gives the perplexity
# English on many topics, written by a language model. Its loss shows what a run has forgotten.
_GENERAL_TEXT_PATH = Path(__file__).with_name("general_text.txt")
_GENERAL_TEXT_MASKINGS = 3
_SCORE_LABELS = {"accuracy": "accuracy", "f05": "F0.5 on synthetic errors"}
_ROW_LABELS = {
    "perplexity": "Masked-LM perplexity (lower is better)",
    "general_perplexity": "The same on general English",
}


@dataclass(frozen=True)
class HeldOutScores:
    """The scores of a run's two models, on the same masks and samples.

    Attributes:
        before: The initial model's `perplexity`, its `general_perplexity` on text that is not from
            the corpus, and its mean metrics by their names in the log.
        after: The same for the trained model.
        objective_names: The syntactic objectives that the run trained.
        control: The same for the model of `--control`, without the objectives that need a head.
    """

    before: dict[str, float]
    after: dict[str, float]
    objective_names: Collection[str]
    control: dict[str, float] | None = None

    def _get_columns(self) -> dict[str, dict[str, float]]:
        columns = {"Before": self.before, "After": self.after}
        return columns if self.control is None else columns | {"MLM alone": self.control}

    def _format_row(self, label: str, name: str, format_spec: str) -> list[str]:
        cells = [
            format(scores[name], format_spec) if name in scores else "no head"
            for scores in self._get_columns().values()
        ]
        return [label, *cells]

    def format_header(self) -> list[str]:
        """Return the column titles of `format_rows`."""
        return ["Held-out text", *self._get_columns()]

    def format_rows(self) -> list[list[str]]:
        """Return the rows of the table, for the terminal and for the model card.

        They show the perplexities and each trained objective's score. A run of MLM alone shows
        the accuracies of the paper's objectives.
        """
        rows = [
            self._format_row(label, name, ".2f")
            for name, label in _ROW_LABELS.items()
            if name in self.before
        ]
        displayed_names = self.objective_names or _PAPER_OBJECTIVE_NAMES
        for metric_name in self.before:
            objective_name, _, score_name = metric_name.rpartition("_")
            if objective_name in displayed_names and score_name in _SCORE_LABELS:
                label = f"{objective_name.capitalize()} {_SCORE_LABELS[score_name]}"
                rows.append(self._format_row(label, metric_name, ".1%"))
        return rows


def initialize_total_loss(
    objective: ObjectiveOptions, config: EncoderConfig, seed: int
) -> TotalLoss:
    """Build the loss of `objective` for the encoder `config`, with parameters drawn from `seed`."""
    with torch.random.fork_rng(devices=[]):  # a caller of the API keeps its own sequence
        torch.default_generator.manual_seed(seed)
        return TotalLoss(objective, config)


def load_total_loss(
    objective: ObjectiveOptions, config: EncoderConfig, checkpoint_path: Path
) -> TotalLoss:
    """Build the loss of `objective` for the encoder `config`, with the checkpoint's parameters.

    Raises:
        InputError: If `checkpoint_path` does not hold exactly the parameters of `objective`.
    """
    total_loss = TotalLoss(objective, config)
    weights = read_objective_weights(checkpoint_path)
    expected_keys = total_loss.state_dict().keys()
    if weights.keys() != expected_keys:
        raise InputError(
            f"Cannot score {checkpoint_path}: its objective parameters differ from those of this "
            f"command (missing {sorted(expected_keys - weights.keys())}, unexpected "
            f"{sorted(weights.keys() - expected_keys)}). Give the run's objective flags."
        )
    total_loss.load_state_dict(weights)
    return total_loss


def _score_model(
    model: PretrainedModel,
    total_loss: TotalLoss,
    batch_builder: BatchBuilder,
    blocks: BlockDataset,
    *,
    use_cpu: bool,
) -> dict[str, float]:
    """Average the metrics over a bounded number of batches, evenly spaced in `blocks`."""
    device, dtype = hardware.resolve_device_and_dtype("auto", cpu=use_cpu)
    if device.type == "cpu":
        hardware.tune_cpu_allocator()
    total_loss.to(device)
    encoder = model.build_encoder(RuntimeConfig(dtype)).to(device)
    batches = list(blocks.iter_batch_indices(_BATCH_TOKENS))
    max_batches = _MAX_BATCHES[device.type]
    stride = math.ceil(len(batches) / max_batches)
    batches = batches[::stride]

    metric_sums: Counter[str] = Counter()
    with (
        torch.inference_mode(),
        create_progress_bar("Scoring", "batches", len(batches)) as progress_bar,
    ):
        for block_indices in batches:
            tokens, tree_batch = blocks.read(block_indices)
            batch = batch_builder(tokens, tree_batch, epoch=0, block_indices=block_indices)
            output = total_loss(start_training_step(encoder), to_tensors(batch, device))
            metric_sums.update(output.metric_sums)
            progress_bar.update()
    averages = average_metrics({name: float(total) for name, total in metric_sums.items()})
    scores = {name: mean for name, (mean, _) in averages.items()}
    if not model.config.has_lm_head:
        return scores
    del encoder  # on a GPU, the inference model is a second copy
    general_perplexity = _score_general_text(_build_inference_model(model, use_cpu=use_cpu))
    return {
        "perplexity": 2 ** scores["mlm_loss"],
        **scores,
        "general_perplexity": general_perplexity,
    }


def _build_inference_model(model: PretrainedModel, *, use_cpu: bool) -> InferenceModel:
    if model.config.uses_transformers:  # this backend reads the model's files itself
        return load_inference_model(model.name, DeviceOptions(cpu=use_cpu), with_head=True)
    device, dtype = hardware.resolve_device_and_dtype("auto", cpu=use_cpu)
    return RobertaBackend(model.name, model, device, dtype)


def _score_general_text(model: InferenceModel) -> float:
    """Return the masked-LM perplexity of `model` on the bundled general text."""
    paragraphs = _GENERAL_TEXT_PATH.read_text("utf-8").splitlines() * _GENERAL_TEXT_MASKINGS
    rng = np.random.default_rng(0)
    queries = [build_masked_queries(model, paragraph, rng) for paragraph in paragraphs]
    return math.exp(-compute_log_probabilities(model, queries).sum() / sum(map(len, queries)))


def _prepare_scoring(
    model: PretrainedModel, blocks: BlockDataset, arguments: Namespace
) -> tuple[ObjectiveOptions, BatchBuilder]:
    """Return the scored objectives and their batches, which are equal for all models of a run."""
    objective = replace(
        extract_options(ObjectiveOptions, arguments),
        phrase_weight=float(model.config.has_attention_weights),
        tree_weight=1,
        distillation_weight=0,
        corrupted_fraction=_SCORED_CORRUPTED_FRACTION,
    )
    masking = extract_options(MaskingOptions, arguments)
    sampler_states = blocks.build_sampler_states(objective, model.vocabulary)
    return objective, BatchBuilder(
        masking, objective, model.vocabulary, arguments.seed, sampler_states
    )


def score_control(model_name: str, blocks: BlockDataset, arguments: Namespace) -> dict[str, float]:
    """Score the MODEL `model_name`, a run's control, on the masks and samples of that run.

    `blocks` and `arguments` are as for `score_before_and_after`. An objective with parameters is
    left out, since the control has not trained them.
    """
    model = load_model(model_name)
    objective, batch_builder = _prepare_scoring(model, blocks, arguments)
    total_loss = initialize_total_loss(objective, model.config, arguments.seed)
    scores = _score_model(model, total_loss, batch_builder, blocks, use_cpu=arguments.cpu)
    untrained_names = {key.partition(".")[0] for key in total_loss.state_dict()} | {"loss"}
    return {
        name: score
        for name, score in scores.items()
        if name.partition("_")[0] not in untrained_names
    }


def score_before_and_after(
    model_name: str, checkpoint_path: Path, blocks: BlockDataset, arguments: Namespace
) -> HeldOutScores:
    """Score a run's initial and trained model.

    The paper's two objectives are scored for every run. The initial model has no objective
    parameters, so it is scored with untrained ones.

    Args:
        model_name: The MODEL that the run started from.
        checkpoint_path: The run's last checkpoint.
        blocks: The held-out split.
        arguments: The run's parsed fairseq-train flags.
    """
    model = load_model(model_name)
    objective, batch_builder = _prepare_scoring(model, blocks, arguments)
    total_loss = initialize_total_loss(objective, model.config, arguments.seed)
    before = _score_model(model, total_loss, batch_builder, blocks, use_cpu=arguments.cpu)

    # Training does not change the vocabulary, and this instance has built its tokenizer.
    model = replace(load_model(str(checkpoint_path)), vocabulary=model.vocabulary)
    total_loss = load_total_loss(objective, model.config, checkpoint_path)
    after = _score_model(model, total_loss, batch_builder, blocks, use_cpu=arguments.cpu)
    trained_objective = extract_options(ObjectiveOptions, arguments)
    return HeldOutScores(before, after, list_sampled_objectives(trained_objective))
