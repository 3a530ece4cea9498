"""Dropout with masks that are cheap on a CPU, where torch's masks cost as much as the matmuls."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_BYTE_VALUE_COUNT = 256


def sample_keep_mask(shape: torch.Size, dropout_rate: float) -> Tensor:
    """Sample independent uint8 values of `shape`: 0 with probability `dropout_rate`, otherwise 1.

    torch's global seed determines the result.
    """
    rng = np.random.Generator(np.random.SFC64(int(torch.randint(2**62, ()))))
    element_count = math.prod(shape)
    # One random byte for each element gives `dropout_rate` rounded down to a multiple of 1/256.
    threshold = int(dropout_rate * _BYTE_VALUE_COUNT)
    random_bytes = rng.bit_generator.random_raw(math.ceil(element_count / 8)).view(np.uint8)
    keep_mask = random_bytes[:element_count] >= threshold
    # A Poisson process drops the remainder, so that the rate is exact.
    intensity = math.log((1 - threshold / _BYTE_VALUE_COUNT) / (1 - dropout_rate))
    keep_mask[rng.integers(element_count, size=rng.poisson(intensity * element_count))] = False
    return torch.from_numpy(keep_mask.view(np.uint8)).view(shape)


def pack_mask(keep_mask: Tensor) -> Tensor:
    """Compress `keep_mask` to one bit for each element, to save it for the backward pass."""
    return torch.from_numpy(np.packbits(keep_mask.numpy(), axis=None))


def unpack_mask(packed_mask: Tensor, shape: torch.Size) -> Tensor:
    """Restore the uint8 mask of `shape` from `packed_mask`, a result of `pack_mask`."""
    return torch.from_numpy(np.unpackbits(packed_mask.numpy(), count=math.prod(shape))).view(shape)


class _CpuDropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, dropout_rate: float) -> Tensor:
        keep_mask = sample_keep_mask(inputs.shape, dropout_rate)
        ctx.save_for_backward(pack_mask(keep_mask))
        ctx.scale = 1 / (1 - dropout_rate)
        return keep_mask.to(inputs.dtype).mul_(inputs).mul_(ctx.scale)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:
        keep_mask = unpack_mask(ctx.saved_tensors[0], grad_output.shape)
        return keep_mask.to(grad_output.dtype).mul_(grad_output).mul_(ctx.scale), None


def dropout(inputs: Tensor, dropout_rate: float) -> Tensor:
    """Zero each of `inputs` with probability `dropout_rate`, and rescale the others."""
    if dropout_rate == 0:
        return inputs
    if inputs.is_cpu and not torch.compiler.is_compiling():
        return _CpuDropout.apply(inputs, dropout_rate)
    return functional.dropout(inputs, dropout_rate)
