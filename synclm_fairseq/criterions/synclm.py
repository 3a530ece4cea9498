"""`--criterion synclm`: MLM plus the enabled objectives."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fairseq import utils
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from torch import Tensor

from synclm_fairseq.objectives.metrics import average_metrics
from synclm_fairseq.syntax.sampling.batch import PretrainingBatch
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions

CRITERION_NAME = "synclm"


@dataclass
class SynclmConfig(ObjectiveOptions, FairseqDataclass):
    """The criterion's flags and Hydra keys. Hydra needs a field for each alias."""

    tether: float | None = field(default=None, metadata={"help": "alias of --distillation-weight"})


@register_criterion(CRITERION_NAME, dataclass=SynclmConfig)
class SynclmCriterion(FairseqCriterion):
    """Adapts `TotalLoss` to fairseq. Checkpoints store this class's name.

    The model holds the `TotalLoss`, so that one distributed wrapper covers all parameters.
    """

    def __init__(self, cfg: SynclmConfig, task: Any) -> None:
        super().__init__(task)

    def forward(
        self, model: Any, sample: PretrainingBatch[Tensor], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        """Return the summed loss of `model` on `sample`, its sample size, and the values to log."""
        loss, sample_size, metric_sums = model(sample, teacher=self.task.teacher)
        logging_output = {
            "sample_size": sample_size,
            "ntokens": sample["ntokens"],
            "nsentences": sample["nsentences"],
        }
        return loss, sample_size, logging_output | metric_sums

    @staticmethod
    def reduce_metrics(logging_outputs: Sequence[Mapping[str, Any]]) -> None:
        """Log the mean of each metric over `logging_outputs`, and the MLM perplexity."""
        metric_sums: Counter[str] = Counter()
        for logging_output in logging_outputs:
            metric_sums.update(logging_output)
        averages = average_metrics(metric_sums)
        for name, (mean, count) in averages.items():
            metrics.log_scalar(name, mean, count, round=4)
        if "mlm_loss" in averages:  # an update may consist of corrupted sentences alone
            metrics.log_derived(
                "ppl", lambda meters: utils.get_perplexity(meters["mlm_loss"].avg, 3)
            )

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        """Allow an all-reduce. fairseq's alternative, an all-gather, needs CUDA."""
        return True
