"""The result of `synclm finetune`, as JSON and as text."""

from pathlib import Path

from synclm_fairseq.cli.finetune import format_result
from synclm_fairseq.finetuning.command import FinetuneResult
from synclm_fairseq.finetuning.summary import SettingScores, SweepSummary


def test_finetune_result_without_trials_has_only_progress():
    result = FinetuneResult(SweepSummary("rte", "RTE", "valid", 0, ["a"], None), None, None)
    assert result.to_dict() == {"task": "rte", "split": "valid", "trials": 0, "missing": ["a"]}
    assert format_result(result) == "1 of 1 trials are still to run, or running elsewhere."


def test_finetune_result_has_each_seed_and_median():
    best = SettingScores("--lr 1", [1, 2], {"f1": [0.5, 0.7]}, {"f1": 0.6})
    summary = SweepSummary("ner", "NER x", "test", 2, [], best)
    result = FinetuneResult(summary, Path("model"), Path("predictions"))
    assert result.to_dict() == {
        "f1": 0.6,
        "task": "ner",
        "split": "test",
        "trials": 2,
        "missing": [],
        "setting": "--lr 1",
        "seeds": [1, 2],
        "by_seed": {"f1": [0.5, 0.7]},
    }
    title, _, _, *lines = (" ".join(line.split()) for line in format_result(result).splitlines())
    assert title == "NER x, --lr 1, on the test set:"
    assert lines == [
        "seed 1 50.0",
        "seed 2 70.0",
        "median 60.0",
        "The best model is in model",
        "Test predictions are in predictions",
    ]
