"""Training of the tied embedding table on a CPU, without temporaries of the table's size.

Unchunked, the logits and the table's copies are allocations of 50 to 800 MB. They miss the cache,
and as the heap fragments each needs new memory, so that the process grows by gigabytes.
"""

import weakref
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

CHUNK_SIZE = 2048  # vocabulary entries in one matmul
_free_buffers: dict[tuple[int, ...], list[NDArray[np.float32]]] = defaultdict(list)


def _allocate_pooled(shape: torch.Size) -> Tensor:
    """Return an uninitialized fp32 tensor, whose buffer returns to a pool when it is freed."""
    pool = _free_buffers[tuple(shape)]
    buffer = pool.pop() if pool else np.empty(shape, np.float32)
    view = buffer.view()
    weakref.finalize(view, pool.append, buffer)
    return torch.from_numpy(view)


def _find_chunk_rows(targets: Tensor, chunk_start: int) -> Tensor:
    """Return the indices of the `targets` in the chunk that begins at `chunk_start`."""
    return torch.nonzero(targets // CHUNK_SIZE == chunk_start // CHUNK_SIZE)[:, 0]


class ChunkedCrossEntropy(torch.autograd.Function):
    """The output layer and its summed cross-entropy, over `CHUNK_SIZE` vocabulary entries a time.

    Args:
        features: (rows, hidden_size), in the dtype of the matmuls. Rows after the last target's
            are padding, and are ignored.
        weight: (vocabulary_size, hidden_size), in fp32.
        bias: (vocabulary_size,), in fp32.
        targets: (masked,) token ids.
    """

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor
    ) -> Tensor:
        chunk_scores = []  # the logits before the bias
        chunk_log_normalizers = []
        target_logits = features.new_zeros(len(features), dtype=torch.float32)
        for start in range(0, len(weight), CHUNK_SIZE):
            chunk = slice(start, start + CHUNK_SIZE)
            scores = features @ weight[chunk].to(features.dtype).T
            logits = scores.float() + bias[chunk]
            rows = _find_chunk_rows(targets, start)
            target_logits[rows] = logits[rows, targets[rows] - start]
            chunk_scores.append(scores)
            chunk_log_normalizers.append(logits.logsumexp(1))
        log_normalizers = torch.stack(chunk_log_normalizers).logsumexp(0)
        ctx.save_for_backward(features, weight, bias, targets, log_normalizers, *chunk_scores)
        return (log_normalizers - target_logits)[: len(targets)].sum()

    @staticmethod
    def backward(ctx: Any, grad_loss: Tensor) -> tuple[Tensor, Tensor | None, Tensor, None]:
        features, weight, bias, targets, log_normalizers, *chunk_scores = ctx.saved_tensors
        grad_features = torch.zeros_like(features, dtype=torch.float32)
        grad_weight = _allocate_pooled(weight.shape) if ctx.needs_input_grad[1] else None
        grad_bias = torch.empty_like(bias)
        for start, scores in zip(range(0, len(weight), CHUNK_SIZE), chunk_scores, strict=True):
            chunk = slice(start, start + CHUNK_SIZE)
            grad_logits = (scores.float() + bias[chunk]).sub_(log_normalizers[:, None]).exp_()
            rows = _find_chunk_rows(targets, start)
            grad_logits[rows, targets[rows] - start] -= 1
            grad_logits[len(targets) :] = 0
            grad_bias[chunk] = grad_logits.mul_(grad_loss).sum(0)
            grad_logits = grad_logits.to(features.dtype)
            grad_features += grad_logits @ weight[chunk].to(features.dtype)
            if grad_weight is not None:
                grad_weight[chunk] = grad_logits.T @ features
        return grad_features, grad_weight, grad_bias, None


class TiedLookup(torch.autograd.Function):
    """An embedding lookup that also returns the table, for the output layer to use.

    The embeddings' gradient is added to the output layer's in place. autograd would allocate a
    second table for it, nearly all zeros, and a third for the sum.

    Args:
        table: (vocabulary_size, hidden_size).
        tokens: (tokens,) token ids.

    Returns:
        The embeddings (tokens, hidden_size), and `table`.
    """

    @staticmethod
    def forward(ctx: Any, table: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(tokens)
        return table.index_select(0, tokens), table.detach()

    @staticmethod
    def backward(ctx: Any, grad_embeddings: Tensor, grad_table: Tensor) -> tuple[Tensor, None]:
        (tokens,) = ctx.saved_tensors
        return grad_table.index_add_(0, tokens, grad_embeddings), None
