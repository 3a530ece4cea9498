"""Plots of the probe's scores by layer, and of its predicted tree against the gold tree."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from synclm_fairseq.analysis.probe.metrics import find_gold_arcs
from synclm_fairseq.analysis.probe.results import ModelProbeResult, ProbeResult
from synclm_fairseq.plotting.figures import (
    BLUE,
    GRAY,
    LINE_COLORS,
    RED,
    SELECTION_MARKER_STYLE,
    create_figure,
    style_line_axes,
)
from synclm_fairseq.plotting.words import (
    compute_label_edges,
    compute_span_levels,
    format_word_labels,
    validate_plotted_sentence,
)

_METRIC_TITLES = {
    "uuas": "UUAS (%)",
    "spearman": "Spearman correlation (%)",
    "root_accuracy": "Root accuracy (%)",
}
_LINE_MARKERS = "os^Dv"
_GOLD_ARC_STYLE: dict[str, Any] = {"color": "black", "linewidth": 1.2}
_CORRECT_ARC_STYLE: dict[str, Any] = {"color": BLUE, "linewidth": 1.2}
_INCORRECT_ARC_STYLE: dict[str, Any] = {"color": RED, "linewidth": 1.2, "linestyle": "--"}
_BASELINE_STYLE: dict[str, Any] = {"color": GRAY, "linestyle": ":", "linewidth": 1.2}
_INTERVAL_STYLE: dict[str, Any] = {"alpha": 0.18, "linewidth": 0}
_INCHES_PER_LEVEL = 0.2


def _draw_layer_scores(
    axes: Axes, model: ModelProbeResult, metric: str, color: str, marker: str
) -> Line2D:
    """Draw one model's `metric` by layer, with its interval, and circle the selected layer."""
    layer_scores = model.details.layer_scores
    layers = [scores.layer for scores in layer_scores]
    values = [100 * scores.test_scores.to_dict()[metric] for scores in layer_scores]
    (line,) = axes.plot(layers, values, color=color, marker=marker, markersize=3.5)
    if layer_scores[0].test_intervals:
        bounds = 100 * np.array([scores.test_intervals[metric] for scores in layer_scores])
        axes.fill_between(layers, *bounds.T, color=color, **_INTERVAL_STYLE)
    best_value = 100 * model.test_scores.to_dict()[metric]
    axes.plot(model.details.best_layer, best_value, color=color, **SELECTION_MARKER_STYLE)
    return line


def plot_probe_layers(result: ProbeResult) -> Figure:
    """Plot each test score in `result` by layer, with a line and its interval for each model."""
    baseline_scores = result.models[0].details.chain_baseline.to_dict()
    with create_figure(9, 3.1) as figure:
        panels = figure.subplots(1, len(_METRIC_TITLES))
        for axes, (metric, metric_title) in zip(panels, _METRIC_TITLES.items(), strict=True):
            styled_models = zip(result.models, cycle(LINE_COLORS), cycle(_LINE_MARKERS))
            model_lines = [
                _draw_layer_scores(axes, model, metric, color, marker)
                for model, color, marker in styled_models
            ]
            baseline = axes.axhline(100 * baseline_scores[metric], **_BASELINE_STYLE)
            axes.set(ylabel=metric_title, xlabel="Layer (0 is the embeddings)")
            style_line_axes(axes)
        selection_marker = Line2D([], [], color=GRAY, **SELECTION_MARKER_STYLE)
        handles = [*model_lines, baseline, selection_marker]
        labels = [model.title for model in result.models]
        labels += ["linear baseline", "best validation UUAS"]
        if any(model.details.layer_scores[0].test_intervals for model in result.models):
            handles.append(Patch(color=GRAY, **_INTERVAL_STYLE))
            labels.append(f"95% interval over {len(result.test_sentences):,} test sentences")
        column_count = len(handles) if len(result.models) == 1 else 3
        figure.legend(
            handles, labels, loc="outside lower center", ncols=column_count, frameon=False
        )
    return figure


def _draw_arc(
    axes: Axes, left_x: float, right_x: float, height: float, style: dict[str, Any]
) -> None:
    """Draw half an ellipse above the words, or below them if `height` is negative."""
    angles = np.linspace(0, np.pi, 60)
    x_values = (left_x + right_x) / 2 - (right_x - left_x - 0.06) / 2 * np.cos(angles)
    y_values = np.sign(height) * 0.6 + height * np.sin(angles)
    axes.plot(x_values, y_values, **style)


def plot_probe_tree(result: ProbeResult) -> Figure:
    """Plot the test sentence that `--sentence` selected, in a panel for each model of `result`.

    The gold arcs are above the words, and those of the model's best layer are below them.

    Raises:
        InputError: If the sentence is too long to plot.
    """
    sentence = result.test_sentences[result.plotted_index]
    validate_plotted_sentence(sentence)
    predicted_trees = [
        model.details.predicted_trees[result.plotted_index] for model in result.models
    ]
    titles = [f"{model.title}, layer {model.details.best_layer}" for model in result.models]
    labels = format_word_labels(sentence)
    label_edges = compute_label_edges(labels)
    label_centers = (label_edges[:-1] + label_edges[1:]) / 2
    gold_levels = compute_span_levels(find_gold_arcs(sentence))
    levels_by_model = [compute_span_levels(tree) for tree in predicted_trees]
    levels_above = 1 + max(gold_levels.values(), default=1)
    levels_below = 1 + max(max(levels.values(), default=1) for levels in levels_by_model)
    panel_height = _INCHES_PER_LEVEL * (levels_above + levels_below) + 0.4

    with create_figure(label_edges[-1] + 1, len(predicted_trees) * panel_height) as figure:
        panels = figure.subplots(len(predicted_trees), squeeze=False)[:, 0]
        for axes, predicted_levels, title in zip(panels, levels_by_model, titles, strict=True):
            for center, label in zip(label_centers, labels, strict=True):
                axes.text(center, 0, label, ha="center", va="center_baseline", size=10)
            for (left, right), level in gold_levels.items():
                _draw_arc(axes, label_centers[left], label_centers[right], level, _GOLD_ARC_STYLE)
            for (left, right), level in predicted_levels.items():
                style = _CORRECT_ARC_STYLE if (left, right) in gold_levels else _INCORRECT_ARC_STYLE
                _draw_arc(axes, label_centers[left], label_centers[right], -level, style)
            for caption, caption_y in (("gold", 1.2), ("predicted", -1.2)):
                axes.text(
                    -0.1, caption_y, caption, ha="right", va="center", color=GRAY, style="italic"
                )
            correct_count = len(gold_levels.keys() & predicted_levels.keys())
            axes.set_title(f"{title}: {correct_count} of {len(gold_levels)} arcs", loc="left")
            axes.set(xlim=(-0.8, label_edges[-1]), ylim=(-levels_below, levels_above))
            axes.axis("off")
        legend_handles = [
            *axes.plot([], label="a gold arc", **_CORRECT_ARC_STYLE),
            *axes.plot([], label="not a gold arc", **_INCORRECT_ARC_STYLE),
        ]
        figure.legend(handles=legend_handles, loc="outside lower center", ncols=2, frameon=False)
    return figure
