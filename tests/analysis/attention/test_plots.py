"""The attention figure."""

import io

import matplotlib
import numpy as np
import pytest

from synclm_fairseq.analysis.attention.plots import plot_attention
from synclm_fairseq.analysis.attention.results import (
    AttentionMap,
    AttentionResult,
    ModelAttentionResult,
)
from synclm_fairseq.corpus.readers.word_tokenizer import split_words

WEIGHTS = np.array([[0.3, 0.1, 0.6], [0.2, 0.1, 0.7], [0.5, 0.1, 0.4]])
DIFFERENCE = np.array([[0, 0.05, -0.05], [-0.02, -0.1, 0.12], [0, 0, 0]])


def make_result(weights_by_title):
    sentence = split_words("Owls hunt.")
    return AttentionResult(
        [
            ModelAttentionResult(title, title, AttentionMap(sentence, weights), None)
            for title, weights in weights_by_title.items()
        ]
    )


def test_plot_attention_scales_colors_without_punctuation_and_keeps_titles_whole():
    long_title = "distilbert/distilroberta-base-" + "x" * 40
    figure = plot_attention(make_result({long_title: WEIGHTS, "after": WEIGHTS + DIFFERENCE}))

    first, second, difference, *color_bars = figure.axes
    assert first.get_title().replace("\n", "") == long_title
    assert first.collections[0].get_clim() == second.collections[0].get_clim() == (0, 0.2)
    assert difference.collections[0].get_clim() == pytest.approx((-0.05, 0.05))
    assert [axes.get_ylabel() for axes in color_bars] == [
        "Attention weight",
        "Difference in attention weight",
    ]


def test_plot_attention_keeps_its_style_without_changing_global_state():
    rc_params = matplotlib.rcParams.copy()
    figure = plot_attention(make_result({r"$\bad{x}$": WEIGHTS}))
    buffer = io.BytesIO()
    figure.savefig(buffer, format="pdf")

    assert b"/Type3" not in buffer.getvalue()
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert figure.canvas.manager is None  # pyplot would have created one
    assert dict.items(matplotlib.rcParams) == dict.items(rc_params)
