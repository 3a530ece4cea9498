"""A layer's attention weights before dropout, computed by the model's own attention module."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn


class AttentionRecorder:
    """Records the calls of the self-attention `module`, to repeat them for their weights.

    The training pass keeps its fused kernel, which returns no weights, and its dropout.

    Args:
        module: A transformers module whose second result is the attention weights.
        hf_config: The configuration that selects the kernel of `module`.
        extra_arguments: The keyword arguments with which `module` returns its weights.
    """

    def __init__(self, module: nn.Module, hf_config: Any, extra_arguments: Mapping[str, Any]):
        self._module = module
        self._hf_config = hf_config
        self._extra_arguments = extra_arguments
        self._calls: list[tuple[tuple[Any, ...], dict[str, Any]]] = []

    def record_calls(self) -> torch.utils.hooks.RemovableHandle:
        """Return a context in which the arguments of each call of the module are recorded."""
        return self._module.register_forward_pre_hook(
            lambda _, arguments, keywords: self._calls.append((arguments, keywords)),
            with_kwargs=True,
        )

    def compute_weights(self) -> list[Tensor]:
        """Return each call's weights (sequences, length, length), averaged over heads in fp32."""
        signature = inspect.signature(self._module.forward)
        uses_boolean_mask = self._hf_config._attn_implementation == "sdpa"
        weights = []
        with self._use_eager_attention():
            for arguments, keywords in self._calls:
                call = signature.bind(*arguments, **keywords)
                call.arguments.update(self._extra_arguments)
                mask = call.arguments.get("attention_mask")
                if uses_boolean_mask and mask is not None and mask.dtype == torch.bool:
                    # Finite, because a sliding window leaves a padding row without any key.
                    bias = torch.finfo(torch.float32).min
                    call.arguments["attention_mask"] = torch.where(mask, 0.0, bias)
                weights.append(self._module(*call.args, **call.kwargs)[1].float().mean(1))
        return weights

    @contextmanager
    def _use_eager_attention(self) -> Iterator[None]:
        implementation = self._hf_config._attn_implementation
        was_training = self._module.training
        self._hf_config._attn_implementation = "eager"
        self._module.eval()
        try:
            yield
        finally:
            self._hf_config._attn_implementation = implementation
            self._module.train(was_training)
