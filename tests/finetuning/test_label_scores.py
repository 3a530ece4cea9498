"""Scores by label, the confusion matrix, and the best threshold."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sklearn

from synclm_fairseq.finetuning.datasets.task_specs import TASKS, Example
from synclm_fairseq.finetuning.label_scores import LabelReport, compute_label_report
from synclm_fairseq.finetuning.task_types.registry import get_task_type
from synclm_fairseq.finetuning.threshold import find_best_threshold


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("abc")), min_size=1))
@pytest.mark.filterwarnings("ignore")  # scikit-learn warns about degenerate input
def test_compute_label_report_matches_sklearn(pairs):
    gold, predicted = zip(*pairs, strict=True)
    report = compute_label_report(
        [[(0, label)] for label in gold], [[(0, label)] for label in predicted], are_aligned=True
    )
    expected = zip(*sklearn.precision_recall_fscore_support(gold, predicted), strict=True)
    assert list(report.scores.values()) == list(map(pytest.approx, expected))
    matrix = [
        [report.confusion.get(row, {}).get(column, 0) for column in report.scores]
        for row in report.scores
    ]
    assert matrix == sklearn.confusion_matrix(gold, predicted).tolist()
    assert LabelReport.from_dict(report.to_dict()) == report


@pytest.mark.parametrize(
    ("task_name", "labels", "answers"),
    [
        ("classify", ["ham", "spam"], ["ham", "spam"]),
        ("ged", ["c", "i"], [["c"], ["i"]]),
        ("ner", ["O", "B-X"], [["O"], ["B-X"]]),
        ("typing", ["a", "b"], [[], ["b"]]),
    ],
)
def test_find_best_threshold_separates_validation_set(task_name, labels, answers):
    task_type = get_task_type(TASKS[task_name])
    examples = [Example(("word",), answers[index]) for index in (0, 0, 1, 1)]
    log_odds = torch.tensor([0.1, 0.22, 0.28, 0.9]).logit()
    logits = torch.stack([torch.zeros(4), log_odds], 1)
    if task_name == "typing":
        logits[:, 0] = -9
    choice = find_best_threshold(task_type, labels, examples, task_type.select_candidates(logits))
    assert choice.threshold == 0.25
    assert choice.default_validation_score < choice.validation_score == 1
    predictions = task_type.decode_logits(logits.numpy(), labels, examples, choice.threshold)
    assert predictions == [example.gold for example in examples]


def test_find_best_threshold_is_none_for_three_classes():
    task_type = get_task_type(TASKS["classify"])
    candidates = task_type.select_candidates(torch.zeros(1, 3))
    assert find_best_threshold(task_type, "abc", [Example(("x",), "a")], candidates) is None
