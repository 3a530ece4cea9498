"""`synclm finetune --dry-run`."""

import json

from tests.support.commands import run_synclm
from tests.support.task_files import write_lines


def test_dry_run_counts_splits_and_writes_nothing(tmp_path):
    sentences = ["Ada\tB-PER", "King\tI-PER", "rows\tO", "", "Oslo\tB-LOC", ""]
    write_lines(tmp_path / "train.tsv", sentences)
    write_lines(tmp_path / "dev.tsv", ["Oslo\tB-LOC", "", "Go\tO", "", "UN\tB-ORG"])
    write_lines(tmp_path / "test.tsv", ["Lima"])
    write_lines(tmp_path / "latest.tsv", sentences)
    command = ["finetune", "tag", "no-such-model", tmp_path, "--dry-run", "--out", tmp_path / "run"]

    summary = json.loads(run_synclm(*command, "--json").out)
    counts = {
        split: [values.get(key) for key in ("examples", "words", "entities")]
        for split, values in summary["splits"].items()
    }
    assert counts == {"train": [2, 4, 2], "valid": [3, 3, 2], "test": [1, 1, None]}
    assert summary["labels"] == ["O", "B-LOC", "I-LOC", "B-ORG", "I-ORG", "B-PER", "I-PER"]
    assert summary["overlap"] == {"valid_in_train": 1, "test_in_train": 0, "test_in_valid": 0}

    text = run_synclm(*command).out
    for expected in (
        "train.tsv (text column 1, label column 2)",
        "Not read: latest.tsv",
        "Labels without a training example: ORG",
        "1 valid examples are in train",
        "Its answer: Ada King (PER)",
    ):
        assert expected in text
    assert not (tmp_path / "run").exists()


def test_dry_run_warns_about_data_that_training_refuses(tmp_path):
    path = write_lines(tmp_path / "a.csv", ["text,label", "a,Spam", "b,spam"])
    output = run_synclm("finetune", "classify", "M", path, "--dry-run", "--json")
    assert json.loads(output.out)["splits"]["train"]["label_counts"] == {"Spam": 2}
    assert "has only the label 'Spam'" in output.err
    output = run_synclm("finetune", "classify", "M", path, "--out", tmp_path, expect_failure=True)
    assert "has only the label 'Spam'" in output.err
