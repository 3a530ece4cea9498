"""An exported detector as the MODEL of other commands."""

import json
import math

import numpy as np
import pytest
import torch

from synclm_fairseq.modeling.checkpoints.loading import load_model
from tests.support.commands import get_error_message, run_synclm
from tests.support.detectors import run_detect, sample_head_weights

PAIRS = [("The owls hunt.", "The owls hunts."), ("She has left already.", "She has leave already.")]


def test_load_model_returns_detection_head(detection_run, model):
    detector = load_model(str(detection_run / "detector"))
    torch.testing.assert_close(detector.detection_head, sample_head_weights(model))
    assert not any("lm_head" in key for key in detector.weights)
    assert model.detection_head is None


def test_blimp_scores_sentences_as_detect_does(detection_run, tmp_path):
    pairs_path = tmp_path / "pairs.jsonl"
    rows = [json.dumps({"sentence_good": good, "sentence_bad": bad}) for good, bad in PAIRS]
    pairs_path.write_text("\n".join(rows))
    command = ["blimp", detection_run / "detector", pairs_path, "--precision", "fp32"]
    result = json.loads(run_synclm(*command, "--out", tmp_path / "result", "--json").out)
    expected = [
        [math.log(record["acceptable"]) for record in run_detect(detection_run, "--text", *pair)]
        for pair in PAIRS
    ]
    assert result["accuracy"] == sum(good > bad for good, bad in expected) / len(PAIRS)
    (trial_path,) = (tmp_path / "result").rglob("scores.json")
    actual = json.loads(trial_path.read_text())["details"]["log_probabilities"]["accuracy"]
    assert np.array(actual) == pytest.approx(np.array(expected), abs=1e-2)

    output = run_synclm(*command, "--methods", "prefix", expect_failure=True)
    assert "scores whole sentences" in get_error_message(output.err)
