"""Heat maps of word-to-word attention: one model's, or two models' and their difference."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from synclm_fairseq.analysis.attention.results import AttentionResult
from synclm_fairseq.arrays import FloatArray
from synclm_fairseq.console import strip_control_characters
from synclm_fairseq.corpus.readers.annotated_sentence import AnnotatedSentence
from synclm_fairseq.errors import InputError
from synclm_fairseq.plotting.figures import create_figure
from synclm_fairseq.plotting.words import format_word_labels
from synclm_fairseq.syntax.trees import NO_PARENT

_INCHES_PER_WORD = 0.22
_MIN_PANEL_INCHES = 2.2
_TITLE_CHARACTERS_PER_INCH = 11
_MARKER_SIZE = 0.6  # in cells
_HEAD_MARKER_STYLE: dict[str, Any] = {"linewidth": 1.0}
_DEPENDENT_MARKER_STYLE: dict[str, Any] = {"linewidth": 0.8, "linestyle": ":"}
_COLORBAR_STYLE: dict[str, Any] = {"aspect": 25, "fraction": 0.05, "pad": 0.03}
# By whether a value is below the scale, and whether one is above it.
_COLORBAR_ARROWS = {
    (False, False): "neither",
    (True, False): "min",
    (False, True): "max",
    (True, True): "both",
}


def _draw_heat_map(
    axes: Axes,
    sentence: AnnotatedSentence,
    weights: FloatArray,
    title: str,
    colormap: str,
    value_range: tuple[float, float],
) -> QuadMesh:
    """Draw `weights`, (words, words), and outline the cells of the sentence's dependency arcs."""
    labels = format_word_labels(sentence)
    cell_edges = np.arange(len(weights) + 1) - 0.5
    mesh = axes.pcolormesh(
        cell_edges,
        cell_edges,
        weights,
        edgecolors="white",
        linewidth=0.4,
        cmap=colormap,
        vmin=value_range[0],
        vmax=value_range[1],
    )
    axes.set(
        title=title, aspect="equal", ylim=(cell_edges[-1], cell_edges[0]), xlabel="Attended word"
    )
    axes.set_xticks(range(len(labels)), labels, rotation=55, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(labels)), labels)
    axes.tick_params(length=0)
    axes.spines[:].set_color("0.75")

    def outline_cell(row: int, column: int, style: dict[str, Any]) -> None:
        is_dark_cell = sum(mesh.to_rgba(weights[row, column])[:3]) < 1.5
        color = "white" if is_dark_cell else "black"
        corner = (column - _MARKER_SIZE / 2, row - _MARKER_SIZE / 2)
        marker = Rectangle(corner, _MARKER_SIZE, _MARKER_SIZE, fill=False, edgecolor=color, **style)
        axes.add_patch(marker)

    for word_index, head_index in enumerate(sentence.heads or ()):
        if head_index != NO_PARENT:
            outline_cell(word_index, head_index, _HEAD_MARKER_STYLE)
            outline_cell(head_index, word_index, _DEPENDENT_MARKER_STYLE)
    return mesh


def _wrap_title(title: str, max_length: int) -> str:
    """Break `title` into lines of `max_length`, after a slash, hyphen or space where possible."""
    lines = [""]
    for part in re.findall(rf"[^/ -]{{0,{max_length - 1}}}.", strip_control_characters(title)):
        if len((lines[-1] + part).rstrip()) > max_length:
            lines.append("")
        lines[-1] += part
    return "\n".join(line.strip() for line in lines)


def _compute_color_limit(sentence: AnnotatedSentence, maps: Sequence[FloatArray]) -> float:
    """Return the largest magnitude in `maps`, each (words, words), between two different words.

    Punctuation and a word's attention to itself are left out. They get the largest weights, which
    would compress the color scale.
    """
    is_word = ~np.array(sentence.is_punctuation)
    is_included = np.outer(is_word, is_word) & ~np.eye(len(is_word), dtype=bool)
    magnitudes = np.abs(maps)
    return float((magnitudes * is_included).max() or magnitudes.max() or 1.0)


def _add_color_bar(axes: Axes, mesh: QuadMesh, maps: Sequence[FloatArray], label: str) -> None:
    """Add the scale of `mesh` beside `axes`, with an arrow at each end that `maps` exceed."""
    lower_limit, upper_limit = mesh.get_clim()
    extend = _COLORBAR_ARROWS[bool(np.min(maps) < lower_limit), bool(np.max(maps) > upper_limit)]
    axes.figure.colorbar(mesh, ax=axes, label=label, extend=extend, **_COLORBAR_STYLE)


def plot_attention(result: AttentionResult) -> Figure:
    """Plot a heat map for each model in `result` and, for two models, one of their difference.

    If the sentence has a dependency tree, its arcs are marked.

    Raises:
        InputError: If `result` has no attention map.
    """
    attention_maps = [model.attention_map for model in result.models if model.attention_map]
    if not attention_maps:
        raise InputError("The result has no attention map to plot. Give --text or --parse.")
    sentence = attention_maps[0].sentence
    maps = [attention_map.weights for attention_map in attention_maps]
    panel_inches = max(_INCHES_PER_WORD * len(sentence.forms), _MIN_PANEL_INCHES)
    has_difference_panel = len(maps) == 2
    panel_count = 3 if has_difference_panel else 1
    max_title_length = int(panel_inches * _TITLE_CHARACTERS_PER_INCH)
    titles = [model.title for model in result.models]
    value_range = (0.0, _compute_color_limit(sentence, maps))

    with create_figure(panel_count * (panel_inches + 1.1) + 0.6, panel_inches + 1.6) as figure:
        panels = figure.subplots(1, panel_count, squeeze=False)[0]
        for axes, weights, title in zip(panels, maps, titles, strict=False):
            wrapped_title = _wrap_title(title, max_title_length)
            mesh = _draw_heat_map(axes, sentence, weights, wrapped_title, "Blues", value_range)
        panels[0].set_ylabel("Attending word")
        _add_color_bar(panels[len(maps) - 1], mesh, maps, "Attention weight")
        if has_difference_panel:
            difference = maps[1] - maps[0]
            limit = _compute_color_limit(sentence, [difference])
            title = _wrap_title(f"{titles[1]} \N{MINUS SIGN} {titles[0]}", max_title_length)
            mesh = _draw_heat_map(panels[2], sentence, difference, title, "RdBu_r", (-limit, limit))
            _add_color_bar(panels[2], mesh, [difference], "Difference in attention weight")
        if sentence.heads:
            figure.legend(
                handles=[
                    Patch(fill=False, label="the attending word's head", **_HEAD_MARKER_STYLE),
                    Patch(fill=False, label="one of its dependents", **_DEPENDENT_MARKER_STYLE),
                ],
                ncols=2,
                frameon=False,
                loc="outside lower center",
                handlelength=1.1,
                handleheight=1.2,
            )
    return figure
