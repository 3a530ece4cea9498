"""The dendrogram of a clustered sentence, above the gold brackets of a treebank's sentence."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from synclm_fairseq.analysis.constituents.clustering import Merge
from synclm_fairseq.analysis.constituents.parse_results import ConstituentParseResult
from synclm_fairseq.analysis.constituents.spans import find_gold_spans, map_to_scored_brackets
from synclm_fairseq.arrays import FloatArray
from synclm_fairseq.corpus.readers.annotated_sentence import AnnotatedSentence
from synclm_fairseq.errors import InputError
from synclm_fairseq.plotting.figures import BLUE, GRAY, RED, create_figure
from synclm_fairseq.plotting.words import (
    compute_label_edges,
    compute_span_levels,
    format_word_labels,
    validate_plotted_sentence,
)
from synclm_fairseq.syntax.trees import Span

_MIN_BRANCH_HEIGHT = 0.03
_DENDROGRAM_INCHES = 2.3
_INCHES_PER_LEVEL = 0.13
_WORD_ROW_LEVELS = 1.0  # the height of the words, in bracket levels
_BRACKET_INSET_INCHES = 0.06
_MATCHED_STYLE: dict[str, Any] = {"color": BLUE, "linewidth": 1.5}
_UNMATCHED_STYLE: dict[str, Any] = {"color": RED, "linewidth": 1.2, "linestyle": "--"}
_UNSCORED_STYLE: dict[str, Any] = {"color": "0.65", "linewidth": 1.0}
_LEGEND_STYLES = {
    "in both trees": _MATCHED_STYLE,
    "in one tree only": _UNMATCHED_STYLE,
    "not scored": _UNSCORED_STYLE,
}

_SpanStyles = dict[Span, dict[str, Any]]


def validate_dendrogram_sentences(sentences: Sequence[AnnotatedSentence]) -> None:
    """Raise `InputError` unless `sentences` holds exactly one sentence that fits a plot."""
    if len(sentences) > 1:
        raise InputError(
            f"A dendrogram shows one sentence, and TEXT has {len(sentences):,}. Select one with "
            "--sentence."
        )
    validate_plotted_sentence(sentences[0])


def _select_styles(brackets: Mapping[Span, Span], other_brackets: Collection[Span]) -> _SpanStyles:
    return {
        span: _MATCHED_STYLE if bracket in other_brackets else _UNMATCHED_STYLE
        for span, bracket in brackets.items()
    }


def _compare_with_gold(
    sentence: AnnotatedSentence, clusters: Collection[Span]
) -> tuple[_SpanStyles, _SpanStyles]:
    """Style `clusters` and the gold brackets by whether they match, as the bracket F1 counts."""
    predicted_brackets = map_to_scored_brackets(sentence, clusters)
    gold_brackets = map_to_scored_brackets(sentence, find_gold_spans(sentence))
    cluster_styles = dict.fromkeys(clusters, _UNSCORED_STYLE)
    cluster_styles |= _select_styles(predicted_brackets, set(gold_brackets.values()))
    return cluster_styles, _select_styles(gold_brackets, set(predicted_brackets.values()))


def _draw_merges(
    axes: Axes, merges: Sequence[Merge], label_centers: FloatArray, styles: _SpanStyles
) -> None:
    # The (x, y) of each cluster's root, at the index of the cluster's first word.
    root_points = [(center, 0.0) for center in label_centers]
    for merge in merges:
        left_x, left_y = root_points[merge.start]
        right_x, right_y = root_points[merge.split]
        # Only adjacent clusters merge, so a merge can have a smaller distance than its
        # children. It is then drawn just above them.
        merge_y = max(merge.distance, max(left_y, right_y) + _MIN_BRANCH_HEIGHT)
        axes.plot(
            [left_x, left_x, right_x, right_x],
            [left_y, merge_y, merge_y, right_y],
            **styles[merge.start, merge.stop],
        )
        root_points[merge.start] = ((left_x + right_x) / 2, merge_y)
    axes.set(ylabel="Cosine distance", ylim=(0, None), xticks=[])
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def _draw_gold_brackets(
    axes: Axes, levels: Mapping[Span, int], label_edges: FloatArray, styles: _SpanStyles
) -> None:
    for (start, stop), level in levels.items():
        left_x = label_edges[start] + _BRACKET_INSET_INCHES
        right_x = label_edges[stop] - _BRACKET_INSET_INCHES
        y_values = [0.5 - level, -level, -level, 0.5 - level]
        axes.plot([left_x, left_x, right_x, right_x], y_values, **styles[start, stop])
    axes.text(-0.1, -1, "gold", ha="right", va="center", color=GRAY, style="italic")


def plot_dendrogram(result: ConstituentParseResult) -> Figure:
    """Plot the clustering of the one sentence in `result`.

    If the sentence has a gold tree, its brackets are drawn under the words, and the line styles
    show which clusters match them.

    Raises:
        InputError: If `result` has several sentences, or one that is too long to plot.
    """
    validate_dendrogram_sentences([parsed.sentence for parsed in result.sentences])
    sentence = result.sentences[0].sentence
    merges = result.sentences[0].merges
    labels = format_word_labels(sentence)
    label_edges = compute_label_edges(labels)
    label_centers = (label_edges[:-1] + label_edges[1:]) / 2
    clusters = [(merge.start, merge.stop) for merge in merges]
    has_gold_tree = sentence.heads is not None or sentence.gap_depths is not None
    cluster_styles: _SpanStyles = dict.fromkeys(clusters, _MATCHED_STYLE)
    gold_styles: _SpanStyles = {}
    if has_gold_tree:
        cluster_styles, gold_styles = _compare_with_gold(sentence, clusters)
    gold_levels = compute_span_levels(gold_styles)
    depth = max(gold_levels.values(), default=0) + 0.3
    heights = [_DENDROGRAM_INCHES, _INCHES_PER_LEVEL * (_WORD_ROW_LEVELS + depth)]

    with create_figure(label_edges[-1] + 0.8, sum(heights) + 0.4) as figure:
        figure.set_layout_engine("compressed", h_pad=0.02, hspace=0)
        merge_axes, word_axes = figure.subplots(2, sharex=True, height_ratios=heights)
        _draw_merges(merge_axes, merges, label_centers, cluster_styles)
        for center, label in zip(label_centers, labels, strict=True):
            word_axes.text(center, _WORD_ROW_LEVELS, label, ha="center", va="top", size=10)
        word_axes.set(xlim=(0, label_edges[-1]), ylim=(-depth, _WORD_ROW_LEVELS))
        word_axes.axis("off")
        if has_gold_tree:
            _draw_gold_brackets(word_axes, gold_levels, label_edges, gold_styles)
            handles = [
                Line2D([], [], label=label, **style) for label, style in _LEGEND_STYLES.items()
            ]
            figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    return figure
