"""A model and its losses as one module, which is what transformers' `Trainer` trains."""

from typing import Any, Self

from torch import Tensor, nn

from synclm_fairseq.api.loss import SynclmLoss
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions


def _copy_tied_weights(
    module: nn.Module, state_dict: dict[str, Tensor], prefix: str, metadata: object
) -> None:
    """Give each key its own memory. `Trainer` saves with safetensors, which refuses shared ones."""
    addresses = set()
    for key, tensor in state_dict.items():
        if tensor.data_ptr() in addresses:
            state_dict[key] = tensor.clone()
        addresses.add(tensor.data_ptr())


class ModelWithLoss(nn.Module):
    """Returns the loss of a batch from `Corpus.build_collator`. It trains `model` in place.

    Args:
        model: A transformers encoder, as for `SynclmLoss`.
        objective: Selects and weights the objectives. As in `synclm pretrain`, the detection and
            arc objectives train without dropout.
    """

    def __init__(self, model: Any, objective: ObjectiveOptions) -> None:
        super().__init__()
        self.model = model
        self.criterion = SynclmLoss(model, objective)
        self._uses_dropout = not (objective.detection_weight or objective.arc_weight)
        self.register_state_dict_post_hook(_copy_tied_weights)

    def train(self, mode: bool = True) -> Self:
        """Set the training `mode`, which enables dropout only if the objective uses it."""
        super().train(mode)
        self.model.train(mode and self._uses_dropout)
        return self

    def forward(self, return_loss: bool = True, **batch: Any) -> dict[str, Tensor]:
        """Return the loss of `batch`. `return_loss` tells `Trainer` that it needs no labels."""
        loss, _ = self.criterion(self.model, batch)
        return {"loss": loss}
