"""Comparison of two implementations, within bounds that follow from precision and scale."""

import copy
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from synclm_fairseq.modeling.encoder.config import RuntimeConfig
from synclm_fairseq.modeling.encoder.training_step import TrainingStep
from synclm_fairseq.modeling.tensors import to_tensors
from synclm_fairseq.objectives.total_loss import TotalLoss

# The allowed relative error of a pass through the two-layer test model, in machine epsilons. In
# fp32 and fp64 every addition rounds, in an order that depends on the hardware. Matmuls in bf16 and
# fp16 accumulate in fp32, so only their inputs and outputs round.
_EPSILON_MULTIPLES = {torch.float64: 128, torch.float32: 128, torch.bfloat16: 7, torch.float16: 7}
FP32_TOLERANCE = _EPSILON_MULTIPLES[torch.float32] * torch.finfo(torch.float32).eps
# A gradient that is exactly 0, such as that of the key bias, consists of the rounding errors of
# larger terms. Its scale is taken to be this fraction of the largest gradient's norm.
_MIN_GRADIENT_SCALE_FRACTION = 0.01


class StepResult(NamedTuple):
    """The loss of a batch, and the gradient of each parameter, on the CPU."""

    loss: float
    gradients: dict[str, Tensor]


def get_relative_tolerance(dtype):
    """Return the allowed error of a computation in `dtype`, relative to the result's scale."""
    return _EPSILON_MULTIPLES[dtype] * torch.finfo(dtype).eps


def assert_tensors_close(actual, expected, dtype):
    """Assert that `actual` is `expected`, within the rounding of `dtype` at its largest value."""
    bound = get_relative_tolerance(dtype) * expected.abs().max().item()
    torch.testing.assert_close(actual, expected, atol=bound, rtol=0, check_dtype=False)


def assert_steps_close(actual, expected, dtype=torch.float32):
    """Assert that two `StepResult`s agree within the rounding of `dtype`, each gradient by norm."""
    tolerance = get_relative_tolerance(dtype)
    assert abs(actual.loss - expected.loss) <= tolerance * abs(expected.loss), "loss"
    assert actual.gradients.keys() == expected.gradients.keys()
    largest_norm = max(gradient.norm() for gradient in expected.gradients.values())
    for name, gradient in expected.gradients.items():
        scale = gradient.norm() + _MIN_GRADIENT_SCALE_FRACTION * largest_norm
        assert (actual.gradients[name] - gradient).norm() <= tolerance * scale, name


def run_training_step(model, batch, options, device="cpu", **runtime_settings):
    """Return the `StepResult` of a copy of `model` on `batch`, for the objectives of `options`.

    The teacher has perturbed weights, so that the distillation loss is more than rounding error.
    `runtime_settings` are fields of `RuntimeConfig`.
    """
    device = torch.device(device)
    runtime_config = RuntimeConfig(**runtime_settings)
    encoder = copy.deepcopy(model.build_encoder(runtime_config)).to(device).train()
    torch.manual_seed(0)
    total_loss = TotalLoss(options, model.config).to(device)
    teacher = None
    if total_loss.uses_teacher:
        perturbed_weights = {
            name: weight + 0.05 * torch.randn(weight.shape)
            for name, weight in model.weights.items()
        }
        teacher_model = replace(model, weights=perturbed_weights)
        teacher = teacher_model.build_frozen_encoder(device, runtime_config.dtype)
    loss = total_loss(TrainingStep(encoder), to_tensors(batch, device), teacher).loss
    loss.backward()
    parameters = dict(encoder.named_parameters()) | dict(total_loss.named_parameters())
    gradients = {name: parameter.grad.cpu() for name, parameter in parameters.items()}
    return StepResult(loss.item(), gradients)
