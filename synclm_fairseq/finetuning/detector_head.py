"""The two-class head of `ged` or `cola` that predicts what a detector predicts.

A detector's log-odds are a log-sum-exp over several of its classes, which no copy of its weights
gives. So the output layer is fitted to them, on training sentences and without their labels.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from synclm_fairseq.finetuning.datasets.task_specs import TaskSpec
from synclm_fairseq.finetuning.examples import EncodedExamples
from synclm_fairseq.finetuning.finetuned_model import iterate_logits
from synclm_fairseq.finetuning.trial_inputs import TrialInputs
from synclm_fairseq.modeling.backends import build_classifier
from synclm_fairseq.modeling.checkpoints.detection_head import (
    ERROR_LABELS,
    SENTENCE_LABELS,
    compute_acceptability_logits,
)
from synclm_fairseq.modeling.checkpoints.pretrained_model import PretrainedModel
from synclm_fairseq.modeling.encoder.config import RuntimeConfig
from synclm_fairseq.syntax.corruption.labels import Label

_MAX_SAMPLE_TOKENS = 8192
_POOLER_INPUT_STD = 0.5  # keeps tanh away from saturation
_L2_PENALTY = 1.0  # against a loss that is summed over rows
_MAX_ITERATIONS = 200


def can_start_from_detector(task: TaskSpec, model: PretrainedModel) -> bool:
    """Return whether `model` is a detector whose head can initialize that of `task`.

    CoLA's head needs a pooler of a known form, which only the fast encoder has.
    """
    if model.detection_head is None:
        return False
    return task.name == "ged" or (task.name == "cola" and not model.config.uses_transformers)


def _sample_sequences(encoded: EncodedExamples) -> EncodedExamples:
    """Return about `_MAX_SAMPLE_TOKENS` tokens in random sequences of `encoded`, without trees."""
    order = np.random.default_rng(0).permutation(len(encoded.lengths))
    sequence_count = np.cumsum(encoded.lengths[order]).searchsorted(_MAX_SAMPLE_TOKENS) + 1
    empty = np.empty(0, np.int64)
    batch = replace(encoded, word_indices=empty).build_batch(order[:sequence_count], 0)
    is_row = np.zeros(len(batch["tokens"]), bool)
    is_row[batch["rows"]] = True
    return EncodedExamples(
        batch["tokens"], is_row, np.array(batch["lengths"]), empty, empty, empty, empty
    )


def _compute_features(
    inputs: TrialInputs,
    sample: EncodedExamples,
    pooler_weights: Mapping[str, Tensor],
    device: torch.device,
) -> Tensor:
    """Return the output layer's input (rows, hidden_size) for `sample`, after any pooler."""
    hidden_size = inputs.classifier_config.encoder.hidden_size
    config = replace(
        inputs.classifier_config,
        num_labels=hidden_size,
        has_pooler=bool(pooler_weights),
        has_sla_gate=False,
    )
    identity = {
        "out_proj.weight": torch.eye(hidden_size),
        "out_proj.bias": torch.zeros(hidden_size),
    }
    weights = {**inputs.encoder_weights, **pooler_weights, **identity}
    features = torch.empty(sample.row_count, hidden_size)
    classifier = build_classifier(config, weights, RuntimeConfig()).to(device).eval()
    for indices, rows in iterate_logits(classifier, sample, 0, device):
        features[indices.cpu()] = rows.cpu()
    return features


def _build_pooler(directions: Tensor, hidden_states: Tensor) -> dict[str, Tensor]:
    """Return a hidden layer whose units are random mixtures of `directions` (2, hidden_size).

    A weighted sum of such units approximates any smooth function of those two projections. Each
    unit's input is scaled and centred on `hidden_states` (rows, hidden_size).
    """
    generator = torch.Generator().manual_seed(0)
    hidden_size = directions.shape[1]
    weight = torch.randn(hidden_size, len(directions), generator=generator) @ directions
    unit_stds = (hidden_states @ weight.T).std(0, correction=0)
    weight *= (_POOLER_INPUT_STD / unit_stds.where(unit_stds > 0, 1))[:, None]
    offsets = _POOLER_INPUT_STD * torch.randn(hidden_size, generator=generator)
    return {"dense.weight": weight, "dense.bias": offsets - weight @ hidden_states.mean(0)}


def _fit_output_layer(features: Tensor, log_odds: Tensor, directions: Tensor) -> dict[str, Tensor]:
    """Fit a two-class output layer to `log_odds` (rows,) of class 1, by logistic regression.

    Args:
        features: (rows, hidden_size) the layer's input.
        log_odds: The targets. They are soft labels, so the fit is closest at the decision boundary.
        directions: (count, hidden_size) the directions in which the weight is not regularized.
    """
    mean = features.double().mean(0)
    centred_features = features.double() - mean
    probabilities = log_odds.double().sigmoid()
    coefficients, residual, offset = parameters = [
        torch.zeros(size, dtype=torch.float64, requires_grad=True)
        for size in (len(directions), features.shape[1], 1)
    ]
    optimizer = torch.optim.LBFGS(
        parameters, max_iter=_MAX_ITERATIONS, line_search_fn="strong_wolfe"
    )

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        logits = centred_features @ (coefficients @ directions.double() + residual) + offset
        loss = functional.binary_cross_entropy_with_logits(logits, probabilities, reduction="sum")
        loss = loss + _L2_PENALTY * residual.square().sum()
        loss.backward()  # type: ignore[no-untyped-call]
        return loss

    optimizer.step(compute_loss)  # type: ignore[no-untyped-call]
    weight = (coefficients @ directions.double() + residual).detach()
    bias = offset.detach() - weight @ mean
    return {
        "out_proj.weight": torch.stack([-weight, weight]).float() / 2,
        "out_proj.bias": torch.cat([-bias, bias]).float() / 2,
    }


def fit_head_to_detector(
    inputs: TrialInputs, detection_head: Mapping[str, Tensor], device: torch.device
) -> dict[str, Tensor]:
    """Return the weights of the head of `inputs` that imitates `detection_head`.

    Args:
        inputs: A task that `can_start_from_detector`, with the detector's encoder.
        detection_head: `weight` (labels, hidden_size) and `bias` (labels,), in `Label`'s order.
        device: The device on which the encoder runs.
    """
    sample = _sample_sequences(inputs.encoded_splits["train"])
    hidden_states = _compute_features(inputs, sample, {}, device)
    weight = detection_head["weight"]
    logits = functional.linear(hidden_states, weight, detection_head["bias"])
    if not inputs.classifier_config.has_pooler:
        log_odds = logits[:, ERROR_LABELS].logsumexp(1) - logits[:, Label.CORRECT]
        directions = weight[ERROR_LABELS] - weight[Label.CORRECT]
        return _fit_output_layer(hidden_states, log_odds, directions)
    pooler_weights = _build_pooler(
        weight[SENTENCE_LABELS[1:]] - weight[SENTENCE_LABELS[0]], hidden_states
    )
    features = _compute_features(inputs, sample, pooler_weights, device)
    log_odds = compute_acceptability_logits(logits)
    return pooler_weights | _fit_output_layer(features, log_odds, directions=weight[:0])
