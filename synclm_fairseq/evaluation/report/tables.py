"""Lays out a report as tables of scores, differences and examples, followed by notes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from synclm_fairseq.evaluation.report.latex import LatexStyle
from synclm_fairseq.evaluation.report.markup import MarkdownStyle, Table, TextStyle
from synclm_fairseq.evaluation.report.records import Disagreement, Report, ScoreCell
from synclm_fairseq.evaluation.summary import UNSCALED_METRICS, get_metric_title

_TASKS_BY_TABLE = {
    "Grammar": ("blimp", "cola", "ged"),
    "GLUE": ("sst2", "mrpc", "stsb", "qqp", "mnli", "qnli", "rte"),
    "Entities": ("ner", "typing"),
    "Other tasks": ("classify", "regress", "tag"),
    "Structure": ("probe",),
    "Masked language modelling": ("perplexity",),
}
_STYLES = {"text": TextStyle(), "markdown": MarkdownStyle(), "latex": LatexStyle()}
_SIGNIFICANCE_LEVEL = 0.05
_BOOTSTRAP_NOTE = (
    "a paired bootstrap over examples and seeds, with no correction for multiple comparisons. "
    "With one seed it does not cover seed variance."
)


class _Column(NamedTuple):
    """One metric on one data set."""

    title: str
    cells: Mapping[str, ScoreCell]  # by model
    metric: str
    dataset_label: str

    @property
    def is_percentage(self) -> bool:
        return self.metric not in UNSCALED_METRICS

    def format_value(self, value: float, *, signed: bool = False) -> str:
        sign = "+" if signed else ""
        text = f"{100 * value:{sign}.1f}" if self.is_percentage else f"{value:{sign}.3f}"
        return text.lstrip("+-") if float(text) == 0 else text

    def is_best(self, cell: ScoreCell) -> bool:
        """Return whether `cell` has the best of several scores, at the displayed precision."""
        select_best = max if self.is_percentage else min
        best_score = select_best(other.score for other in self.cells.values())
        has_best_score = self.format_value(cell.score) == self.format_value(best_score)
        return has_best_score and len(self.cells) > 1


def _collect_columns(report: Report, task_names: Sequence[str]) -> Iterator[_Column]:
    for task_name in task_names:
        for label, comparison in report.tasks.items():
            if comparison.task != task_name:
                continue
            for metric, cells in comparison.metrics.items():
                title = f"{label} {get_metric_title(metric)}"
                yield _Column(title, cells, metric, label)


def _is_significant(cell: ScoreCell) -> bool:
    return cell.comparison is not None and cell.comparison.p < _SIGNIFICANCE_LEVEL


def _format_score(column: _Column, model: str, style: TextStyle) -> str:
    cell = column.cells.get(model)
    if cell is None:
        return "missing"
    text = style.format_number(column.format_value(cell.score), is_best=column.is_best(cell))
    if cell.std is not None:
        text += style.escape_text(f" ± {column.format_value(cell.std)}")
    if _is_significant(cell):
        return text + style.significance_marker
    if any(map(_is_significant, column.cells.values())):
        return text + " "  # aligns the digits with those of the marked cells
    return text


def _format_score_table(
    title: str, report: Report, columns: Sequence[_Column], style: TextStyle
) -> str:
    rows = []
    for model in report.models:
        scores = [_format_score(column, model, style) for column in columns]
        rows.append([style.escape_text(model), *scores])
    header = ["Model", *(column.title for column in columns)]
    notes = list(_generate_notes(report, columns))
    return style.format_table(Table(title, header, rows, text_column_count=1, notes=notes))


def _format_difference_table(
    report: Report, columns: Sequence[_Column], style: TextStyle
) -> str | None:
    """Return the tests against the baseline, or None if there are none."""
    rows = []
    for model in report.models:
        for column in columns:
            cell = column.cells.get(model)
            if cell is None or cell.comparison is None:
                continue
            difference, *bounds = (
                style.format_number(column.format_value(value, signed=True))
                for value in (cell.comparison.difference, *cell.comparison.interval)
            )
            baseline_cell = column.cells[report.baseline]
            rows.append(
                [
                    style.escape_text(model),
                    style.escape_text(column.title),
                    difference,
                    " to ".join(bounds),
                    f"{cell.comparison.p:.3f}",
                    f"{len(cell.seed_scores)} and {len(baseline_cell.seed_scores)}",
                ]
            )
    if not rows:
        return None
    header = ["Model", "Measure", "Difference", "95% interval", "p", "Seeds"]
    title = f"Against {report.baseline}"
    notes = [f"Intervals and p come from {_BOOTSTRAP_NOTE}"]
    return style.format_table(Table(title, header, rows, text_column_count=2, notes=notes))


def _format_disagreement(label: str, disagreement: Disagreement, style: TextStyle) -> str:
    title = (
        f"{label}: {disagreement.correct_model} is correct and {disagreement.incorrect_model} "
        f"incorrect on {disagreement.example_count:,} examples"
    )
    if not disagreement.examples:
        return style.escape_text(f"{title}.")
    rows = []
    for entry in disagreement.examples:
        cells = (
            entry.example.text,
            entry.example.gold,
            entry.correct_prediction,
            entry.incorrect_prediction,
        )
        rows.append([style.escape_text(cell) for cell in cells])
    header = ["Text", "Gold", disagreement.correct_model, disagreement.incorrect_model]
    return style.format_table(Table(title, header, rows, text_column_count=len(header)))


def _generate_notes(report: Report, columns: Sequence[_Column]) -> Iterator[str]:
    if any(cell.std is not None for column in columns for cell in column.cells.values()):
        yield f"Scores are percentages: the {report.center} over seeds, ± their standard deviation."
    elif any(column.is_percentage for column in columns):
        yield "Scores are percentages."
    if any(column.metric == "loss" for column in columns):
        yield "A loss is in nats per masked token, and lower is better."
    if any(column.metric == "rmse" for column in columns):
        yield "RMSE is in the unit of the gold scores, and lower is better."
    if len(report.models) > 1:
        yield (
            f"A star marks a difference from {report.baseline} with p below {_SIGNIFICANCE_LEVEL} "
            f"in {_BOOTSTRAP_NOTE}"
        )
    dataset_labels = dict.fromkeys(column.dataset_label for column in columns)
    if labels := [label for label in dataset_labels if report.tasks[label].split == "valid"]:
        yield f"Scored on the validation set, which also chose the model: {', '.join(labels)}."


def render_report(report: Report, style_name: str) -> str:
    """Return `report` as a document. `style_name` is "text", "markdown" or "latex"."""
    style = _STYLES[style_name]
    sections = list(style.preamble)
    all_columns = []
    for title, task_names in _TASKS_BY_TABLE.items():
        if columns := list(_collect_columns(report, task_names)):
            sections.append(_format_score_table(title, report, columns, style))
            all_columns += columns
    if difference_table := _format_difference_table(report, all_columns, style):
        sections.append(difference_table)
    if report.max_examples:
        for label, task in report.tasks.items():
            for disagreement in task.disagreements:
                sections.append(_format_disagreement(label, disagreement, style))
    notes = list(_generate_notes(report, all_columns))
    sections.append(style.format_ending(notes, report.warnings))
    return "\n\n".join(filter(None, sections))
