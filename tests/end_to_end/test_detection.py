"""Training a detector with `synclm pretrain`, and using it."""

import json

from tests.support.commands import run_synclm


def test_pretrain_exports_detector_that_detect_loads(fairseq_export, data_directory, tmp_path):
    command = ["pretrain", "--data", data_directory, "--init-from", fairseq_export]
    command += ["--lr", 3e-3, "--max-update", 40, "--out", tmp_path]
    output = run_synclm(*command, "--json")
    result = json.loads(output.out)
    assert "corruption edits: function word, deletion" in output.err
    # The demo corpus's lemmas copy its forms, so it has no paradigms.
    assert "the data lacks the annotation for: inflection" in output.err
    assert result["after"]["detection_loss"] < result["before"]["detection_loss"]
    assert result["detector"] == str(tmp_path / "detector")
    records = [
        run_synclm("detect", run_path, "--text", "The owls hunts.", "--threshold", 0.01).out
        for run_path in (tmp_path, tmp_path / "checkpoints")
    ]
    from_export, from_checkpoint = map(json.loads, records)
    assert len(from_export["errors"]) == len(from_checkpoint["errors"]) == 4
    assert abs(from_export["acceptable"] - from_checkpoint["acceptable"]) < 1e-4
