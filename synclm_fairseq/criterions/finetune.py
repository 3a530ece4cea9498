"""The fairseq criterion of `synclm finetune`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from torch import Tensor

from synclm_fairseq.finetuning.examples import FinetuningBatch
from synclm_fairseq.trainer.finetuning_model import FinetuningModel
from synclm_fairseq.trainer.patches import FINETUNING_TASK_NAME


@register_criterion(FINETUNING_TASK_NAME, dataclass=FairseqDataclass)
class FinetuneCriterion(FairseqCriterion):
    """The loss of the task's type. Checkpoints store this class's name, and a resume checks it."""

    def __init__(self, cfg: Any, task: Any) -> None:
        super().__init__(task)

    def forward(
        self, model: FinetuningModel, sample: FinetuningBatch[Tensor], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        """Compute the loss of a batch. During validation, also pass its logits to the task.

        Args:
            model: The model.
            sample: A labelled batch.
            reduce: Unused. It is part of fairseq's interface.

        Returns:
            The loss summed over rows, the number of rows, and the values to log.
        """
        logits = model(sample)
        if not model.training:
            self.task.record_valid_logits(sample["row_indices"], logits)
        loss = self.task.task_type.compute_loss(logits, sample["targets"])
        logging_output = {
            "loss": loss.detach(),
            "sample_size": len(logits),
            "ntokens": sample["ntokens"],
            "nsentences": sample["nsentences"],
        }
        return loss, len(logits), logging_output

    @staticmethod
    def reduce_metrics(logging_outputs: Sequence[Mapping[str, Any]]) -> None:
        """Log the mean loss per row in `logging_outputs`, in base 2 as fairseq does."""
        total_loss = sum(output["loss"] for output in logging_outputs)
        row_count = sum(output["sample_size"] for output in logging_outputs)
        metrics.log_scalar("loss", total_loss / row_count / math.log(2), row_count, round=4)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        """Let fairseq sum the logged values across workers before `reduce_metrics`."""
        return True
