"""`synclm report` as a function."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from synclm_fairseq.api.keywords import (
    OptionValue,
    Paths,
    build_options,
    document_options,
    list_paths,
)
from synclm_fairseq.call_context import enter_call
from synclm_fairseq.evaluation.options import ReportOptions
from synclm_fairseq.evaluation.report.comparison import compare_runs
from synclm_fairseq.evaluation.report.records import Report
from synclm_fairseq.evaluation.report.tables import render_report


@dataclass(frozen=True)
class ReportResult:
    """The `text` of a report in the requested format, and the `comparison` that it shows."""

    text: str
    comparison: Report = field(repr=False)

    def __str__(self) -> str:
        return self.text

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        return self.comparison.to_dict()


@document_options(ReportOptions)
def build_report(runs: Paths, *, verbose: bool = False, **options: OptionValue) -> ReportResult:
    """Compare models' stored results, and test each model against a baseline.

    Args:
        runs: The `out` directories of evaluations, or any directory above them.
        verbose: Print progress to standard error.
    """
    report_options = build_options(ReportOptions, options)
    with enter_call(verbose=verbose):
        comparison = compare_runs([*map(Path, list_paths(runs))], report_options)
    if report_options.format == "json":
        return ReportResult(json.dumps(comparison.to_dict()), comparison)
    return ReportResult(render_report(comparison, report_options.format), comparison)
