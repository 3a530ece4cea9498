"""Each task type's conversions between answers, targets, logits and text."""

import numpy as np
import pytest
import torch

from synclm_fairseq.finetuning.datasets.task_specs import TASKS, Example
from synclm_fairseq.finetuning.task_types.registry import get_task_type

# The task, its labels, an example, logits that give its gold answer, and that answer in a report
# and from `synclm predict`.
CASES = [
    ("cola", ["0", "1"], Example(("A b",), "1"), [[-9, 9]], "1", "1\n"),
    ("stsb", ["score"], Example(("a", "b"), 2.5), [[2.5]], "2.50", "2.500\n"),
    (
        "ner",
        ["O", "B-PER"],
        Example(("Al", "ran"), ["B-PER", "O"]),
        [[-9, 9], [9, -9]],
        "Al (PER)",
        "Al\tB-PER\nran\tO\n",
    ),
    ("ged", ["c", "i"], Example(("Hi",), ["c"]), [[9, -9]], "none", "Hi\tc\n"),
    (
        "typing",
        ["a", "b", "é"],
        Example(("Al ran",), ["a", "é"], (0, 2)),
        [[9, -9, 9]],
        "a, é",
        '["a", "é"]\n',
    ),
]


@pytest.mark.parametrize(
    ("task_name", "labels", "example", "logits", "report_text", "predict_text"), CASES
)
def test_task_type_targets_loss_and_decoding_agree(
    task_name, labels, example, logits, report_text, predict_text
):
    task_type = get_task_type(TASKS[task_name])
    logits = np.array(logits, np.float32)
    targets = torch.from_numpy(task_type.encode_targets([example.gold], labels))
    assert task_type.compute_loss(torch.from_numpy(logits), targets) < 1e-3
    assert task_type.compute_loss(torch.from_numpy(-logits), targets) > 1

    (prediction,) = task_type.decode_logits(logits, labels, [example])
    (wrong_prediction,) = task_type.decode_logits(-logits, labels, [example])
    assert prediction == example.gold
    assert task_type.is_correct(example.gold, prediction)
    assert not task_type.is_correct(example.gold, wrong_prediction)
    assert task_type.format_answer(example, prediction) == report_text
    assert task_type.format_predictions([example], [prediction]) == predict_text


def test_regression_clips_submission_to_score_range(tmp_path):
    task_type = get_task_type(TASKS["stsb"])
    task_type.write_test_predictions([Example(("a", "b"))] * 3, [-1.0, 2.5, 7.0], tmp_path)
    expected = "index\tprediction\n0\t0.000\n1\t2.500\n2\t5.000\n"
    assert (tmp_path / "STS-B.tsv").read_text() == expected
