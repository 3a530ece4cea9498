"""The dendrogram."""

from dataclasses import replace

from synclm_fairseq.analysis.constituents.clustering import Merge
from synclm_fairseq.analysis.constituents.parse_results import (
    ConstituentParseResult,
    ParsedSentence,
)
from synclm_fairseq.analysis.constituents.plots import plot_dendrogram
from synclm_fairseq.corpus.readers.word_tokenizer import split_words
from synclm_fairseq.plotting.figures import BLUE, RED
from synclm_fairseq.syntax.trees import NO_PARENT


def test_plot_dendrogram_matches_brackets_without_punctuation():
    # Gold: (The owl) saw (a mouse) .    Predicted: (((The owl) saw) a) (mouse .)
    sentence = replace(split_words("The owl saw a mouse."), heads=[1, 2, NO_PARENT, 4, 2, 2])
    boundaries = [(0, 1, 2), (0, 2, 3), (0, 3, 4), (4, 5, 6), (0, 4, 6)]
    merges = [Merge(*indices, distance=0.5) for indices in boundaries]

    figure = plot_dendrogram(ConstituentParseResult([ParsedSentence(sentence, "", merges)]))

    merge_axes, word_axes = figure.axes
    assert [line.get_color() for line in merge_axes.lines] == [BLUE, RED, RED, "0.65", "0.65"]
    gold_lines = sorted(word_axes.lines, key=lambda line: line.get_xdata()[0])
    assert [line.get_color() for line in gold_lines] == [BLUE, RED]
