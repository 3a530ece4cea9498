"""The training curves of a run of `synclm pretrain` or `synclm finetune`."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle, product
from pathlib import Path
from typing import Any

from filelock import FileLock
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from synclm_fairseq.console import strip_control_characters
from synclm_fairseq.errors import InputError
from synclm_fairseq.evaluation.result_store import METADATA_FILE, TRAINING_PLOT_FILE, ResultStore
from synclm_fairseq.evaluation.summary import UNSCALED_METRICS, get_metric_title
from synclm_fairseq.options import PathLike
from synclm_fairseq.plotting.figures import (
    BLUE,
    LINE_COLORS,
    RED,
    SELECTION_MARKER_STYLE,
    create_figure,
    save_figure,
    style_line_axes,
)
from synclm_fairseq.training_log import (
    PRETRAINING_LOG_FILE,
    LogRecord,
    is_score_name,
    read_log_records,
    select_metric,
)

_PLOT_LOCK_FILE = ".plot.lock"
_DISTILLATION_METRIC = "drift"
_PANEL_WIDTH = 3.0
_PANEL_HEIGHT = 2.4
_MARGIN_FRACTION = 0.05
_LINE_STYLES = ("-", "--", ":")  # for more settings than there are colors
_LEGEND_ROW_HEIGHT = 0.25
_LEGEND_COLUMN_COUNT = 3
_TRAINING_STYLE: dict[str, Any] = {"linewidth": 1.2}
_VALIDATION_STYLE: dict[str, Any] = {"linewidth": 1.2, "marker": "o", "markersize": 3.5}
_OBJECTIVE_TITLES = {
    "mlm": "Masked language modelling",
    "arc": "Dependency arcs",
    "detection": "Error detection",
}
_UNABBREVIATED_METRICS = ("accuracy", "precision", "recall")
_SCORE_TITLES = {"accuracy": "Accuracy (%)", "f05": "F0.5, synthetic errors (%)"}


def _draw_curve(
    axes: Axes, values: Mapping[int, float], scale: float, style: Mapping[str, Any]
) -> None:
    """Draw `values`, which are keyed by update, times `scale`."""
    if len(values) == 1:  # a line through one point is invisible
        style = {"marker": ".", **style}
    axes.plot(list(values), [scale * value for value in values.values()], **style)


def _label_axes(axes: Axes, metric_title: str) -> None:
    axes.update_datalim([(0, 0)], updatey=False)
    axes.autoscale_view()
    axes.set(xlabel="Update", ylabel=metric_title, xlim=(0, None))
    axes.locator_params(nbins=5)
    axes.ticklabel_format(useOffset=False)
    if metric_title.endswith("(%)"):  # a constant score of 100 would get ticks above 100
        lower_limit, upper_limit = axes.get_ylim()
        axes.set_ylim(lower_limit, min(upper_limit, 100 + _MARGIN_FRACTION * (100 - lower_limit)))
    style_line_axes(axes)


def _add_legend(figure: Figure, styles: Mapping[str, Mapping[str, Any]]) -> None:
    handles = [Line2D([], [], label=label, **style) for label, style in styles.items()]
    figure.legend(
        handles=handles, loc="outside lower center", ncols=_LEGEND_COLUMN_COUNT, frameon=False
    )


def _select_objective_metrics(objective_name: str, names: Sequence[str]) -> dict[str, str]:
    """Return the axis title of the objective's loss, and of its score if `names` has one."""
    if objective_name == "distillation":
        return {_DISTILLATION_METRIC: "Loss (normalized squared error)"}
    titles = {f"{objective_name}_loss": "Loss (bits)"}
    if objective_name == "mlm":
        return titles | {"ppl": "Perplexity"}
    for score_name, title in _SCORE_TITLES.items():
        if f"{objective_name}_{score_name}" in names:
            return titles | {f"{objective_name}_{score_name}": title}
    return titles


def _plot_pretraining(log_path: Path) -> Figure:
    """Plot a column for each objective, with its loss above its score."""
    records = read_log_records(log_path)
    names = list(dict.fromkeys(name for record in records for name in record.metrics))
    objective_names = [
        name.removesuffix("_loss")
        for name in names
        if name.endswith("_loss") and not name.startswith("best_")
    ]
    if _DISTILLATION_METRIC in names:
        objective_names.append("distillation")
    if not objective_names:
        raise InputError(f"{log_path} has no losses to plot yet.")
    training_style = {"color": BLUE, **_TRAINING_STYLE}
    validation_style = {"color": RED, **_VALIDATION_STYLE}
    width = _PANEL_WIDTH * len(objective_names)
    with create_figure(width, 2 * _PANEL_HEIGHT + _LEGEND_ROW_HEIGHT) as figure:
        columns = figure.subplots(2, len(objective_names), squeeze=False).T
        for column, objective_name in zip(columns, objective_names, strict=True):
            column[0].set_title(_OBJECTIVE_TITLES.get(objective_name, objective_name.capitalize()))
            metric_titles = _select_objective_metrics(objective_name, names)
            for axes, (name, title) in zip(column, metric_titles.items(), strict=False):
                scale = 100 if is_score_name(name) else 1
                for is_validation, style in ((False, training_style), (True, validation_style)):
                    values = select_metric(records, name, is_validation=is_validation)
                    _draw_curve(axes, values, scale, style)
                _label_axes(axes, title)
            for axes in column[len(metric_titles) :]:
                axes.remove()
        figure.align_ylabels()
        _add_legend(figure, {"training": training_style, "validation": validation_style})
    return figure


def _draw_trial_losses(
    panels: Sequence[Axes], records: Sequence[LogRecord], setting_style: Mapping[str, Any]
) -> None:
    for axes, is_validation in zip(panels, (False, True), strict=True):
        style = _VALIDATION_STYLE if is_validation else _TRAINING_STYLE
        losses = select_metric(records, "loss", is_validation=is_validation)
        _draw_curve(axes, losses, 1, {**setting_style, **style})


def _plot_finetuning(store: ResultStore) -> Figure:
    """Plot each finished trial's losses and validation scores, in the color of its setting."""
    trial_names = filter(store.has_trial, store.metadata.planned_trials)
    trials = {name: store.read_trial(name) for name in trial_names}
    histories = {name: trial.details.get("history", []) for name, trial in trials.items()}
    if not any(histories.values()):
        raise InputError(f"{store.directory} has no finished trial of `synclm finetune` to plot.")
    best_name = max(trials, key=lambda name: (trials[name].validation_score, name))
    best_record = max(histories[best_name], key=lambda record: record["score"])
    metrics = [metric for metric in store.metadata.metrics if metric in best_record]
    settings = dict.fromkeys(trial.setting for trial in trials.values())
    legend_styles: dict[str, dict[str, Any]] = {
        setting: {"linestyle": line_style, "color": color}
        for setting, (line_style, color) in zip(settings, cycle(product(_LINE_STYLES, LINE_COLORS)))
    }
    selection_style = {"color": "black", **SELECTION_MARKER_STYLE}
    legend_styles["the saved model"] = selection_style

    log_paths = {name: path for name in trials if (path := store.get_log_path(name)).exists()}
    titles = ["Training loss", "Validation loss"] if log_paths else []
    for metric in metrics:
        unit = "" if metric in UNSCALED_METRICS else " (%)"
        metric_title = metric if metric in _UNABBREVIATED_METRICS else get_metric_title(metric)
        titles.append(f"Validation {metric_title}{unit}")
    column_count = 2 if len(titles) == 4 else min(len(titles), 3)
    row_count = math.ceil(len(titles) / column_count)
    legend_height = _LEGEND_ROW_HEIGHT * math.ceil(len(legend_styles) / _LEGEND_COLUMN_COUNT)
    height = _PANEL_HEIGHT * row_count + legend_height + _LEGEND_ROW_HEIGHT
    with create_figure(_PANEL_WIDTH * column_count, height) as figure:
        panels = [
            figure.add_subplot(row_count, column_count, index + 1) for index in range(len(titles))
        ]
        for name, trial in trials.items():
            setting_style = legend_styles[trial.setting]
            if name in log_paths:
                _draw_trial_losses(panels[:2], read_log_records(log_paths[name]), setting_style)
            for axes, metric in zip(panels[-len(metrics) :], metrics, strict=True):
                scale = 1 if metric in UNSCALED_METRICS else 100
                scores = {record["update"]: record[metric] for record in histories[name]}
                _draw_curve(axes, scores, scale, setting_style | _VALIDATION_STYLE)
                if name == best_name:
                    best_score = {best_record["update"]: best_record[metric]}
                    _draw_curve(axes, best_score, scale, {"zorder": 3, **selection_style})
        for axes, title in zip(panels, titles, strict=True):
            _label_axes(axes, title)
        seeds_note = ", a line for each seed" if len(trials) > len(settings) else ""
        figure.suptitle(strip_control_characters(store.metadata.label) + seeds_note, size=10)
        figure.align_ylabels()
        _add_legend(figure, legend_styles)
    return figure


def plot_training(run_directory: PathLike) -> Figure:
    """Plot the losses and the validation scores of a run over its updates.

    Args:
        run_directory: The `--out` of `synclm pretrain`, which may still be running, or of
            `synclm finetune`, whose finished trials are plotted.

    Raises:
        InputError: If `run_directory` is no such run, or has nothing to plot yet.
    """
    directory = Path(run_directory)
    if (directory / PRETRAINING_LOG_FILE).is_file():
        return _plot_pretraining(directory / PRETRAINING_LOG_FILE)
    if (directory / METADATA_FILE).is_file():
        return _plot_finetuning(ResultStore(directory))
    raise InputError(
        f"{directory} is not the --out of `synclm pretrain` or `synclm finetune`: it has neither "
        f"{PRETRAINING_LOG_FILE} nor {METADATA_FILE}."
    )


def save_training_plot(run_directory: Path) -> None:
    """Write `training.png` into `run_directory`, if the run has anything to plot."""
    # The shards of a sweep may end at the same time, and the last one must plot every trial.
    with FileLock(run_directory / _PLOT_LOCK_FILE):
        try:
            figure = plot_training(run_directory)
        except InputError:
            return
        save_figure(figure, run_directory / TRAINING_PLOT_FILE)
