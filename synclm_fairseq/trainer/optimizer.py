"""`--optimizer fused_adamw`: gradient scaling, clipping and the AdamW step in one kernel."""

import ast
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.optim import FairseqOptimizer, register_optimizer
from omegaconf import II
from torch import Tensor

from synclm_fairseq.options import define_option

OPTIMIZER_NAME = "fused_adamw"
_LR_MULTIPLIER = "lr_multiplier"  # an attribute of a parameter, and a key of its group
_NORM_EPSILON = 1e-6  # as in torch's `clip_grad_norm_`


@dataclass
class FusedAdamWConfig(FairseqDataclass):
    """The optimizer's flags, which have the same names as those of fairseq's Adam."""

    adam_betas: Any = field(default=(0.9, 0.98), metadata={"help": "Adam's betas"})
    adam_eps: float = define_option(1e-6, "Adam's epsilon")
    weight_decay: float = define_option(0.01, "decoupled weight decay")
    lr: list[float] = II("optimization.lr")


def parse_betas(betas: str | Sequence[float]) -> tuple[float, ...]:
    """Convert `betas`, a string from a flag or a list from YAML, to a tuple."""
    return tuple(ast.literal_eval(betas) if isinstance(betas, str) else betas)


def set_lr_multiplier(parameters: Iterable[Tensor], multiplier: float) -> None:
    """Make `FusedAdamW` train `parameters` at `multiplier` times the scheduled learning rate."""
    for parameter in parameters:
        setattr(parameter, _LR_MULTIPLIER, multiplier)


def _group_parameters(parameters: Iterable[Tensor]) -> list[dict[str, Any]]:
    """Return a group for each multiplier. fairseq logs the learning rate of the first group."""
    groups: dict[float, dict[str, Any]] = {1.0: {"params": []}}
    for parameter in parameters:
        multiplier = getattr(parameter, _LR_MULTIPLIER, 1.0)
        group = groups.setdefault(multiplier, {"params": [], _LR_MULTIPLIER: multiplier})
        group["params"].append(parameter)
    return list(groups.values())


def _compute_total_norm(gradients: list[Tensor]) -> Tensor:
    if not gradients[0].is_cpu:
        return torch.nn.utils.get_total_norm(gradients)
    # On a CPU, a dot product is faster and more accurate than torch's norm.
    squared_norms = [gradient.flatten().dot(gradient.flatten()) for gradient in gradients]
    return torch.stack(squared_norms).sum().sqrt()


@register_optimizer(OPTIMIZER_NAME, dataclass=FusedAdamWConfig)
class FusedAdamW(FairseqOptimizer):
    """torch's fused AdamW as a fairseq optimizer. Checkpoints store this class's name.

    `multiply_grads` and `clip_grad_norm` do not modify the gradients. They record factors, which
    the kernel of `step` applies, so that the gradients are not rewritten twice in each update.

    Args:
        cfg: The optimizer's section of fairseq's configuration.
        params: The parameters to optimize.
    """

    supports_flat_params = True

    def __init__(self, cfg: FusedAdamWConfig, params: Iterable[Tensor]) -> None:
        super().__init__(cfg)
        self._optimizer = torch.optim.AdamW(
            _group_parameters(params), fused=True, **self.optimizer_config
        )
        self._reset_factors()

    def _reset_factors(self) -> None:
        self._scale_factor: float | Tensor = 1.0
        self._clip_factor: float | Tensor = 1.0

    @property
    def optimizer_config(self) -> dict[str, Any]:
        """The keyword arguments of `torch.optim.AdamW`."""
        return {
            "lr": self.cfg.lr[0],
            "betas": parse_betas(self.cfg.adam_betas),
            "eps": self.cfg.adam_eps,
            "weight_decay": self.cfg.weight_decay,
        }

    def set_lr(self, lr: float) -> None:
        """Set each group's learning rate to `lr` times its multiplier."""
        for group in self.param_groups:
            group["lr"] = lr * group.get(_LR_MULTIPLIER, 1.0)

    def multiply_grads(self, factor: float | Tensor) -> None:
        """Multiply the gradients by `factor` in the next step."""
        self._scale_factor = self._scale_factor * factor

    def clip_grad_norm(
        self, max_norm: float, aggregate_norm_fn: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        """Clip the scaled gradients in the next step, and return their norm before clipping.

        Args:
            max_norm: The maximum total norm. 0 disables clipping.
            aggregate_norm_fn: Combines the norms of a sharded model's processes.
        """
        gradients = [parameter.grad for parameter in self.params if parameter.grad is not None]
        norm = (_compute_total_norm(gradients) * self._scale_factor).float()
        if aggregate_norm_fn is not None:
            norm = aggregate_norm_fn(norm)
        if max_norm > 0:
            self._clip_factor = (max_norm / (norm + _NORM_EPSILON)).clamp(max=1)
        else:
            self._clip_factor = 1.0
        return norm

    def step(self, closure: None = None, scale: float = 1.0, groups: None = None) -> None:
        """Update the parameters, with the recorded factors and the gradients divided by `scale`."""
        one = torch.ones((), device=next(self.params).device)
        # torch's fused kernel divides the gradients by this attribute, which GradScaler also sets.
        self.optimizer.grad_scale = (one * scale / (self._scale_factor * self._clip_factor)).float()
        self.optimizer.step()
        self._reset_factors()

    def zero_grad(self) -> None:
        """Clear the gradients and the recorded factors."""
        super().zero_grad()
        self._reset_factors()
