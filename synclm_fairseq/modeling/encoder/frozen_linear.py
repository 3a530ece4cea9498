"""A linear layer for inference, which is fast on a few rows too."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from synclm_fairseq.modeling.encoder.meta_device import use_meta_device

# On fewer rows, torch's matmul spends much of its time in rearranging the weight.
_MAX_PREPACKED_ROWS = 512


def should_prepack(inputs: Tensor) -> bool:
    """Return whether `inputs` (rows, features) multiply faster with a prepacked weight."""
    return (
        inputs.is_cpu
        and inputs.dtype == torch.float32
        and 0 < len(inputs) <= _MAX_PREPACKED_ROWS
        and not inputs.requires_grad
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    )


class FrozenLinear(nn.Linear):
    """Shares the parameters of `module`, which must not change afterwards.

    The first small batch on a CPU makes a copy of the weight in oneDNN's blocked layout. The
    operators for that are private, and are those that `torch.compile` uses for a frozen model.
    """

    def __init__(self, module: nn.Linear) -> None:
        with use_meta_device():
            super().__init__(module.in_features, module.out_features)
        self.weight = module.weight
        self.bias = module.bias
        self._prepacked_weight: Tensor | None = None

    def forward(self, inputs: Tensor) -> Tensor:
        """Map `inputs` (rows, in_features) to (rows, out_features)."""
        if not should_prepack(inputs):
            return functional.linear(inputs, self.weight, self.bias)
        if self._prepacked_weight is None:
            self._prepacked_weight = torch.ops.mkldnn._reorder_linear_weight(self.weight)
        return torch.ops.mkldnn._linear_pointwise(
            inputs, self._prepacked_weight, self.bias, "none", [], ""
        )
