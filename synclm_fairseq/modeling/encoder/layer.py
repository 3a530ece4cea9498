"""One transformer layer. Attribute names are those of fairseq's state dict."""

from collections.abc import Callable
from functools import cache
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from synclm_fairseq.modeling.encoder.attention import attend
from synclm_fairseq.modeling.encoder.config import EncoderConfig, RuntimeConfig
from synclm_fairseq.modeling.encoder.dropout import dropout
from synclm_fairseq.modeling.encoder.frozen_linear import FrozenLinear, should_prepack
from synclm_fairseq.modeling.encoder.packing import Packing, gather_rows, pad_rows


@cache
def _compile_function(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    # Only the token count varies, so one graph serves every layer and every batch.
    return torch.compile(function, fullgraph=True)


def compile_if_enabled[**Parameters](
    function: Callable[Parameters, Tensor], runtime_config: RuntimeConfig, *dynamic_inputs: Tensor
) -> Callable[Parameters, Tensor]:
    """Return `function`, compiled if `runtime_config.compiled` is set and gradients are enabled.

    The compiled graph accepts any size in the first dimension of `dynamic_inputs`.
    """
    if not (runtime_config.compiled and torch.is_grad_enabled()):
        return function
    for tensor in dynamic_inputs:
        torch._dynamo.maybe_mark_dynamic(tensor, 0)
    return _compile_function(function)


def apply_linear(inputs: Tensor, module: nn.Module, dtype: torch.dtype) -> Tensor:
    """Apply the `nn.Linear` `module` to `inputs`, with the matmul and the result in `dtype`."""
    assert isinstance(module, nn.Linear)
    if isinstance(module, FrozenLinear):
        return module(inputs.to(dtype))
    return functional.linear(inputs.to(dtype), module.weight.to(dtype), module.bias.to(dtype))


class _GeluLinear(torch.autograd.Function):
    """GELU, then a linear layer. Recomputing GELU for the gradient costs less than saving it."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return functional.linear(functional.gelu(inputs), weight, bias)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        inputs, weight = ctx.saved_tensors
        grad_weight = grad_output.T @ functional.gelu(inputs)
        grad_input = torch.ops.aten.gelu_backward(grad_output @ weight, inputs)
        return grad_input, grad_weight, grad_output.sum(0)


class EncoderLayer(nn.Module):
    """A post-norm transformer layer with GELU.

    Args:
        config: The encoder's sizes.
        has_sla_gate: Whether to add SLA's gate between local and global attention.
    """

    def __init__(self, config: EncoderConfig, *, has_sla_gate: bool) -> None:
        super().__init__()
        hidden_size = config.hidden_size
        self.num_heads = config.num_heads
        projection_names = ("k_proj", "v_proj", "q_proj", "out_proj")  # in fairseq's order
        self.self_attn = nn.ModuleDict(
            {name: nn.Linear(hidden_size, hidden_size) for name in projection_names}
        )
        self.self_attn_layer_norm = nn.LayerNorm(hidden_size, config.layer_norm_eps)
        self.fc1 = nn.Linear(hidden_size, config.intermediate_size)
        self.fc2 = nn.Linear(config.intermediate_size, hidden_size)
        self.final_layer_norm = nn.LayerNorm(hidden_size, config.layer_norm_eps)
        self.gate = nn.Linear(hidden_size, 1) if has_sla_gate else None

    def forward(
        self,
        hidden_states: Tensor,
        packing: Packing,
        runtime_config: RuntimeConfig,
        rows: Tensor | None = None,
        qkv: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Apply the layer.

        Args:
            hidden_states: (tokens, hidden_size), padded by `pad_rows`.
            packing: The layout of the tokens.
            runtime_config: The dtype and the dropout rates.
            rows: (rows,) the indices of the tokens whose output is needed. By default, all.
            qkv: The result of `project_qkv` for `hidden_states`, if the caller has it.

        Returns:
            The hidden states (rows, hidden_size), padded by `pad_rows`, and the queries, keys and
            values (tokens, 3, num_heads, head_size).
        """
        if qkv is None:
            project_qkv = compile_if_enabled(
                EncoderLayer.project_qkv, runtime_config, hidden_states
            )
            qkv = project_qkv(self, hidden_states, runtime_config)
        gate = None if self.gate is None else self.gate(hidden_states).sigmoid().to(qkv.dtype)
        context = attend(qkv, packing, runtime_config.attention_dropout, gate)
        if rows is not None:
            hidden_states = pad_rows(gather_rows(hidden_states, rows), runtime_config.dtype)
            context = pad_rows(gather_rows(context.flatten(1), rows), runtime_config.dtype)
        compute_output = compile_if_enabled(
            EncoderLayer._compute_output, runtime_config, hidden_states, context
        )
        return compute_output(self, hidden_states, context, runtime_config), qkv

    def project_qkv(self, hidden_states: Tensor, runtime_config: RuntimeConfig) -> Tensor:
        """Map `hidden_states` (tokens, hidden_size) to (tokens, 3, num_heads, head_size)."""
        dtype = runtime_config.dtype
        modules = [cast(nn.Linear, self.self_attn[name]) for name in ("q_proj", "k_proj", "v_proj")]
        if isinstance(modules[0], FrozenLinear) and should_prepack(hidden_states.to(dtype)):
            qkv = torch.cat([module(hidden_states) for module in modules], 1)
            return qkv.unflatten(1, (3, self.num_heads, -1))
        weight = torch.cat([module.weight.to(dtype) for module in modules])
        bias = torch.cat([module.bias.to(dtype) for module in modules])
        qkv = functional.linear(hidden_states.to(dtype), weight, bias)
        return qkv.unflatten(1, (3, self.num_heads, -1))

    def _compute_output(
        self, hidden_states: Tensor, context: Tensor, runtime_config: RuntimeConfig
    ) -> Tensor:
        """Apply all that follows attention. It is position-wise, so it compiles to one graph."""
        dtype = runtime_config.dtype
        update = apply_linear(context.flatten(1), self.self_attn["out_proj"], dtype)
        hidden_states = self.self_attn_layer_norm(
            hidden_states + dropout(update.to(hidden_states.dtype), runtime_config.dropout)
        )
        intermediate = apply_linear(hidden_states, self.fc1, dtype)
        activation_dropout = runtime_config.activation_dropout
        is_trainable = not isinstance(self.fc2, FrozenLinear)
        if (
            is_trainable
            and hidden_states.is_cpu
            and not (runtime_config.compiled or activation_dropout)
        ):
            weight = self.fc2.weight.to(dtype)
            update = _GeluLinear.apply(intermediate, weight, self.fc2.bias.to(dtype))
        else:
            intermediate = dropout(functional.gelu(intermediate), activation_dropout)
            update = apply_linear(intermediate, self.fc2, dtype)
        return self.final_layer_norm(
            hidden_states + dropout(update.to(hidden_states.dtype), runtime_config.dropout)
        )
