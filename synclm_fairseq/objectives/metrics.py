"""Training metrics as sums, which add up over batches and devices."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

_TOTAL_SUFFIX = "/total"
_COUNT_SUFFIX = "/count"


@dataclass(frozen=True)
class MetricSum:
    """A mean as its numerator, `total`, and its denominator, `count`."""

    total: Tensor | float
    count: Tensor | float


def convert_to_bits(nats: Tensor) -> Tensor:
    """Return the loss `nats` in bits, as fairseq logs losses, and without its graph."""
    return nats.detach() / math.log(2)


def flatten_metrics(metrics: Mapping[str, MetricSum]) -> dict[str, Tensor | float]:
    """Return `metrics` as named scalars, the form that fairseq sums over devices."""
    sums = {}
    for name, metric in metrics.items():
        sums[name + _TOTAL_SUFFIX] = metric.total
        sums[name + _COUNT_SUFFIX] = metric.count
    return sums


def list_metric_names(sums: Mapping[str, Any]) -> list[str]:
    """Return the names of the metrics in `sums`, a sum of `flatten_metrics` results."""
    return [key.removesuffix(_TOTAL_SUFFIX) for key in sums if key.endswith(_TOTAL_SUFFIX)]


def average_metrics(sums: Mapping[str, Any]) -> dict[str, tuple[float, float]]:
    """Return (mean, count) of each metric in `sums`, a sum of `flatten_metrics` results.

    Other keys of `sums`, and metrics with a count of 0, are left out.
    """
    averages = {}
    for name in list_metric_names(sums):
        if count := float(sums[name + _COUNT_SUFFIX]):
            averages[name] = (float(sums[name + _TOTAL_SUFFIX]) / count, count)
    return averages
