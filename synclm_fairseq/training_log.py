"""The metrics that fairseq-train logs with `--log-format json`."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

PRETRAINING_LOG_FILE = "train.log"
_RECORD_PATTERN = re.compile(r"\| (train_inner|valid) \| (\{.*\})$")
_SCORE_NAME_PATTERN = re.compile(r"mcc|pearson|spearman|(\w+_)?(accuracy|f05|f1)")


class LogRecord(NamedTuple):
    """One line of metrics.

    Attributes:
        update: The number of updates so far.
        metrics: The values by name, without fairseq's `valid_` prefix.
        is_validation: Whether they are of the validation set. If not, they are means over the
            training batches since the previous such record.
    """

    update: int
    metrics: dict[str, float]
    is_validation: bool


def is_score_name(name: str) -> bool:
    """Return whether the metric `name` is logged as a fraction, and shown as a percentage."""
    return bool(_SCORE_NAME_PATTERN.fullmatch(name))


def parse_log_record(line: str) -> LogRecord | None:
    """Return the record in `line`, or None if it has none or a killed run has truncated it."""
    match = _RECORD_PATTERN.search(line)
    if match is None:
        return None
    try:
        metrics = {
            name.removeprefix("valid_"): float(value)
            for name, value in json.loads(match[2]).items()
            if value is not None
        }
    except ValueError:
        return None
    return LogRecord(int(metrics["num_updates"]), metrics, is_validation=match[1] == "valid")


def read_log_records(path: Path) -> list[LogRecord]:
    """Return the records in the log `path`, in order.

    A run that resumes or restarts appends to its log. Its records replace those of the updates
    that it repeats.
    """
    records: list[LogRecord] = []
    with path.open(encoding="utf-8", errors="replace") as lines:
        for record in filter(None, map(parse_log_record, lines)):
            while records and _get_order(records[-1]) >= _get_order(record):
                records.pop()
            records.append(record)
    return records


def _get_order(record: LogRecord) -> tuple[int, bool]:
    return record.update, record.is_validation


def select_metric(
    records: Iterable[LogRecord], name: str, *, is_validation: bool
) -> dict[int, float]:
    """Return the values of the metric `name` in the training or validation `records`, by update."""
    return {
        record.update: record.metrics[name]
        for record in records
        if record.is_validation == is_validation and name in record.metrics
    }
