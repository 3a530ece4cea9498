"""The linear layer of an objective's own parameters."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from synclm_fairseq.modeling.encoder.packing import pad_rows

# Randomly initialized parameters need a much higher learning rate than pretrained ones.
LEARNING_RATE_MULTIPLIER = 20


class Projection(nn.Module):
    """A linear layer from `in_features` to `out_features`, with a higher effective learning rate.

    The parameters are stored divided by `LEARNING_RATE_MULTIPLIER`, so that Adam's step on the
    effective parameters is that many times larger.
    """

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        initial_weight = torch.randn(out_features, in_features) * in_features**-0.5
        self.weight = nn.Parameter(initial_weight / LEARNING_RATE_MULTIPLIER)
        self.bias = nn.Parameter(torch.zeros(out_features))

    def forward(self, inputs: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """Map `inputs` (rows, in_features) to fp32 (rows, out_features) by a matmul in `dtype`."""
        weight = _scale_parameter(self.weight).to(dtype)
        outputs = functional.linear(pad_rows(inputs.to(dtype), dtype), weight)
        return outputs[: len(inputs)].float() + _scale_parameter(self.bias)


def _scale_parameter(parameter: Tensor) -> Tensor:
    """Scale the value but not the gradient, which would otherwise dominate the clipped norm."""
    return parameter + (LEARNING_RATE_MULTIPLIER - 1) * parameter.detach()
