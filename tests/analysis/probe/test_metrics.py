"""The probe's decoding and metrics, against SciPy and a worked example."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.stats import spearmanr

from synclm_fairseq.analysis.probe.losses import ProbeTargets
from synclm_fairseq.analysis.probe.metrics import (
    compute_arc_breakdown,
    compute_mean_spearman,
    compute_probe_scores,
    evaluate_predictions,
    find_minimum_spanning_trees,
    predict_chain_baseline,
)
from synclm_fairseq.corpus.readers.annotated_sentence import parse_annotated_sentence
from tests.support import oracles


@given(st.integers(2, 12), st.integers(0, 1000))
def test_minimum_spanning_trees_and_spearman_match_scipy(word_count, seed):
    rng = np.random.default_rng(seed)
    distances = rng.random((2, word_count, word_count))
    distances = (distances + distances.mT) * (1 - np.eye(word_count))
    heads = [-1] + [rng.integers(word_index) for word_index in range(1, word_count)]
    gold_distances = oracles.compute_tree_distances(heads)

    actual_edges = find_minimum_spanning_trees(distances)
    actual_correlations = compute_mean_spearman(distances, gold_distances)

    for layer_index, layer_distances in enumerate(distances):
        expected_edges = np.sort(np.transpose(minimum_spanning_tree(layer_distances).nonzero()))
        assert sorted(actual_edges[layer_index].tolist()) == sorted(expected_edges.tolist())
        row_correlations = [
            spearmanr(predicted_row, gold_row).statistic
            for predicted_row, gold_row in zip(layer_distances, gold_distances, strict=True)
        ]
        assert actual_correlations[layer_index] == pytest.approx(np.mean(row_correlations))


def test_chain_baseline_and_arc_breakdown_exclude_punctuation():
    words = [
        ("Dogs", "NOUN", 4, "nsubj"),
        (",", "PUNCT", 4, "punct"),
        ("often", "ADV", 4, "advmod"),
        ("bark", "VERB", 0, "root"),
        ("loudly", "ADV", 4, "advmod:x"),
    ]
    rows = [
        f"{word_id}\t{form}\t_\t{upos}\t_\t_\t{head}\t{relation}\t_\t_"
        for word_id, (form, upos, head, relation) in enumerate(words, 1)
    ]
    sentence = parse_annotated_sentence("\n".join(rows))
    targets = ProbeTargets.from_heads(sentence.heads)

    (evaluation,) = evaluate_predictions([sentence], [targets], predict_chain_baseline([sentence]))

    assert evaluation.predicted_trees == [[(0, 2), (2, 3), (3, 4)]]
    assert compute_probe_scores(evaluation.statistics).uuas == 2 / 3
    assert compute_arc_breakdown([sentence], evaluation.predicted_trees).to_dict() == {
        "by_relation": {"advmod": {"uuas": 1, "arcs": 2}, "nsubj": {"uuas": 0, "arcs": 1}},
        "by_length": {"1": {"uuas": 1, "arcs": 2}, "3": {"uuas": 0, "arcs": 1}},
    }
