"""`synclm detect --task`, against scikit-learn."""

import random
import statistics

import pytest
from sklearn import metrics

from tests.support.commands import run_synclm
from tests.support.detectors import run_detect


def compute_separating_threshold(probabilities):
    """Return a threshold near the median of `probabilities` that equals none of them."""
    distinct_values = set(probabilities)
    return statistics.median(sorted(distinct_values)[len(distinct_values) % 2 :])


def test_detect_ged_matches_scikit_learn(detection_run, tmp_path):
    words_by_text = {
        'He said "we don\'t know".': 'He said \\" we do n\'t know \\" .',
        "The keys (all of them) is here, I think.": "The keys ( all of them ) is here , I think .",
        'It is "old" now!': "It is `` old '' now !",
    }
    records = run_detect(detection_run, "--text", *words_by_text, "--threshold", 0)
    probabilities = [error["probability"] for record in records for error in record["errors"]]
    rng = random.Random(0)
    gold_tags = []
    lines = []
    for words in words_by_text.values():
        for word in words.split():
            gold_tags.append(rng.choice("ci"))
            lines.append(f"{word}\t{gold_tags[-1]}\n")
        lines.append("\n")
    path = tmp_path / "dev.tsv"
    path.write_text("".join(lines))

    threshold = compute_separating_threshold(probabilities)
    (result,) = run_detect(detection_run, path, "--task", "ged", "--threshold", threshold, "--json")
    predicted_tags = ["i" if probability >= threshold else "c" for probability in probabilities]
    expected = metrics.precision_recall_fscore_support(
        gold_tags, predicted_tags, beta=0.5, pos_label="i", average="binary"
    )
    assert [result["precision"], result["recall"], result["f05"]] == pytest.approx(expected[:3])
    assert 0 < result["f05"] < 1


def test_detect_cola_matches_scikit_learn(detection_run, demo_text, tmp_path):
    texts = demo_text[:40]
    records = run_detect(detection_run, "--text", *texts)
    probabilities = [1 - record["acceptable"] for record in records]
    gold_labels = random.Random(0).choices([0, 1], k=len(texts))
    rows = [f"src\t{label}\t\t{text}\n" for label, text in zip(gold_labels, texts, strict=True)]
    path = tmp_path / "dev.tsv"
    path.write_text("".join(rows), "utf-8")

    threshold = compute_separating_threshold(probabilities)
    flags = ["--task", "cola", "--threshold", threshold]
    (result,) = run_detect(detection_run, path, *flags, "--json")
    predicted_labels = [int(probability < threshold) for probability in probabilities]
    assert result == {
        "mcc": pytest.approx(metrics.matthews_corrcoef(gold_labels, predicted_labels)),
        "accuracy": pytest.approx(metrics.accuracy_score(gold_labels, predicted_labels)),
        "task": "cola",
        "threshold": threshold,
        "examples": len(texts),
    }
    assert result["mcc"] != 0
    table = run_synclm("detect", detection_run, path, *flags, "--cpu", "--precision", "fp32").out
    assert ["mcc", f"{100 * result['mcc']:.1f}"] in map(str.split, table.splitlines())


@pytest.mark.parametrize(
    ("task", "content"), [("ged", "He\tc\ngo\tx\n"), ("cola", "a\t1\t\tGo.\na\t2\t\tGo.\n")]
)
def test_detect_task_reports_malformed_line(detection_run, task, content, tmp_path):
    path = tmp_path / "dev.tsv"
    path.write_text(content)
    output = run_synclm("detect", detection_run, path, "--task", task, expect_failure=True)
    assert output.err.startswith(f"error: {path}:2: ")
