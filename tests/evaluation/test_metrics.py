"""Each fine-tuning task's metrics, against scikit-learn, SciPy and seqeval."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from seqeval import metrics as seqeval
from sklearn import metrics as sklearn

from synclm_fairseq.evaluation.metrics import compute_ranks, compute_scores
from synclm_fairseq.finetuning.datasets.bio_spans import find_spans, to_iob2_tags
from synclm_fairseq.finetuning.datasets.task_specs import TASKS, Example
from synclm_fairseq.finetuning.scoring import compute_statistics

pytestmark = pytest.mark.filterwarnings("ignore")  # the references warn about degenerate input

ENTITY_TAGS = ["O", *(f"{prefix}-{name}" for prefix in "BIES" for name in ("PER", "a-b"))]
ENTITY_TYPES = "abc"


def compute_task_scores(task_name, gold, predicted):
    examples = [Example((), label) for label in gold]
    return compute_scores(compute_statistics(TASKS[task_name], examples, predicted))


def unzip_pairs(pairs):
    return [gold for gold, _ in pairs], [predicted for _, predicted in pairs]


def generate_labels(label_strategy, max_size=None):
    """Return a strategy of (gold labels, predicted labels), two lists of equal length."""
    label_pairs = st.tuples(label_strategy, label_strategy)
    return st.lists(label_pairs, min_size=2, max_size=max_size).map(unzip_pairs)


def generate_tagged_sentences(tags):
    """Return a strategy of (gold sentences, predicted sentences), each a list of `tags`."""
    sentence_pairs = generate_labels(st.sampled_from(tags), max_size=8)
    return st.lists(sentence_pairs, min_size=1).map(unzip_pairs)


@given(generate_labels(st.sampled_from("01")))
def test_classification_metrics_match_sklearn(labels):
    gold, predicted = labels
    scores = compute_task_scores("mrpc", gold, predicted)
    assert scores["accuracy"] == pytest.approx(sklearn.accuracy_score(gold, predicted))
    expected_f1 = sklearn.f1_score([*map(int, gold)], [*map(int, predicted)], zero_division=0)
    assert scores["f1"] == pytest.approx(expected_f1)
    actual_mcc = compute_task_scores("cola", gold, predicted)["mcc"]
    assert actual_mcc == pytest.approx(sklearn.matthews_corrcoef(gold, predicted))


@given(generate_labels(st.integers(0, 25).map(lambda step: step / 5)))
def test_correlation_metrics_match_scipy(labels):
    gold, predicted = labels
    scores = compute_task_scores("stsb", gold, predicted)
    for metric, correlate in (("pearson", stats.pearsonr), ("spearman", stats.spearmanr)):
        expected = np.nan_to_num(correlate(gold, predicted).statistic)
        assert scores[metric] == pytest.approx(expected, abs=1e-9)


@given(generate_tagged_sentences(ENTITY_TAGS))
def test_span_metrics_match_seqeval(sentences):
    gold, predicted = sentences
    scores = compute_task_scores("ner", gold, predicted)
    assert scores["precision"] == pytest.approx(seqeval.precision_score(gold, predicted))
    assert scores["recall"] == pytest.approx(seqeval.recall_score(gold, predicted))
    assert scores["f1"] == pytest.approx(seqeval.f1_score(gold, predicted))
    for tags in gold:
        spans = find_spans(tags)
        assert find_spans(to_iob2_tags(spans, len(tags))) == spans


def flag_incorrect_words(sentences):
    return [tag == "i" for tags in sentences for tag in tags]


def flag_incorrect_sentences(sentences):
    return ["i" in tags for tags in sentences]


@given(generate_tagged_sentences("cci"))
def test_error_detection_metrics_match_sklearn(sentences):
    gold, predicted = sentences
    scores = compute_task_scores("ged", gold, predicted)
    expected_f05 = sklearn.fbeta_score(
        flag_incorrect_words(gold), flag_incorrect_words(predicted), beta=0.5, zero_division=0
    )
    assert scores["f05"] == pytest.approx(expected_f05)
    expected_accuracy = sklearn.accuracy_score(
        flag_incorrect_sentences(gold), flag_incorrect_sentences(predicted)
    )
    assert scores["accuracy"] == pytest.approx(expected_accuracy)


def encode_multi_hot(type_sets):
    return [[entity_type in type_set for entity_type in ENTITY_TYPES] for type_set in type_sets]


@given(generate_labels(st.sets(st.sampled_from(ENTITY_TYPES)).map(sorted)))
def test_entity_typing_metrics_match_sklearn(labels):
    gold, predicted = labels
    scores = compute_task_scores("typing", gold, predicted)
    precision, recall, f1, _ = sklearn.precision_recall_fscore_support(
        encode_multi_hot(gold), encode_multi_hot(predicted), average="micro", zero_division=0
    )
    assert scores == pytest.approx({"precision": precision, "recall": recall, "f1": f1})


def test_mnli_metrics_separate_matched_and_mismatched():
    examples = [Example((), "neutral", part=part) for part in ("matched", "matched", "mismatched")]
    scores = compute_scores(
        compute_statistics(TASKS["mnli"], examples, ["neutral", "entailment", "neutral"])
    )
    assert scores == {"accuracy": 2 / 3, "accuracy_matched": 0.5, "accuracy_mismatched": 1}


@given(generate_labels(st.sampled_from("abcd")))
def test_multi_class_metrics_match_sklearn(labels):
    expected = {
        "accuracy": sklearn.accuracy_score(*labels),
        "macro_f1": sklearn.f1_score(*labels, average="macro"),
        "mcc": sklearn.matthews_corrcoef(*labels),
    }
    assert compute_task_scores("classify", *labels) == pytest.approx(expected, abs=1e-9)


def test_multi_label_metrics_match_sklearn():
    gold = [["a"], ["a", "b"], [], ["c"], ["b", "c"]]
    predicted = [["a"], ["b"], ["b"], ["c"], ["a", "b", "c"]]
    task = TASKS["classify"].with_task_type("multi_label_classification")
    statistics = compute_statistics(task, [Example((), labels) for labels in gold], predicted)
    matrices = np.array([encode_multi_hot(gold), encode_multi_hot(predicted)])
    expected = {
        "accuracy": sklearn.accuracy_score(*matrices),
        "macro_f1": sklearn.f1_score(*matrices, average="macro"),
        "mcc": sklearn.matthews_corrcoef(*matrices.reshape(2, -1)),
        "f1": sklearn.f1_score(*matrices, average="micro"),
    }
    assert compute_scores(statistics) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("task_name", "metric"), [("classify", "macro_f1"), ("classify", "mcc"), ("regress", "rmse")]
)
def test_linearized_statistics_resample_like_metric(task_name, metric):
    rng = np.random.default_rng(0)
    gold = rng.choice(3, 600, p=[0.6, 0.3, 0.1])
    predicted = np.where(rng.random(600) < 0.6, gold, rng.integers(3, size=600))
    examples = [Example((), label) for label in gold.tolist()]
    rows = compute_statistics(TASKS[task_name], examples, predicted.tolist())[metric]
    for indices in rng.integers(600, size=(10, 600)):
        scores = compute_task_scores(task_name, gold[indices].tolist(), predicted[indices].tolist())
        assert rows[indices, 0].mean() == pytest.approx(scores[metric], abs=0.004)


def test_rmse_and_word_accuracy_have_expected_values():
    assert compute_task_scores("regress", [1, 2], [4, -2])["rmse"] == pytest.approx(12.5**0.5)
    scores = compute_task_scores("tag", [["N", "V", "N"], ["V"]], [["N", "V", "V"], ["V"]])
    assert scores == {"accuracy": 0.75}


@pytest.mark.parametrize("shape", [(1,), (9,), (4, 1), (3, 7, 7)])
def test_compute_ranks_matches_scipy_on_last_axis(shape):
    values = np.random.default_rng(0).integers(3, size=shape)
    np.testing.assert_array_equal(compute_ranks(values), stats.rankdata(values, axis=-1))
