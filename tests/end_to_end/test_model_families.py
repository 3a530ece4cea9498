"""The commands on a family of each backend."""

import json
import math
from types import SimpleNamespace

import pytest
import torch
import transformers

from synclm_fairseq.api import Scorer
from synclm_fairseq.detection.detector import load_detector
from synclm_fairseq.detection.export import export_detector
from synclm_fairseq.evaluation.detector_scoring import score_pairs_with_detector
from synclm_fairseq.modeling.checkpoints.detection_head import read_detection_head
from synclm_fairseq.modeling.inference.loading import load_inference_model
from synclm_fairseq.options import DeviceOptions
from tests.support import task_files
from tests.support.commands import DEMO, load_checkpoint, run_synclm, run_training
from tests.support.detectors import run_detect


@pytest.mark.parametrize("name", ["bert", "modernbert"])
def test_training_resumes_exactly_and_exports_own_classes(family_model, name, tmp_path):
    directory = family_model(name)
    inputs = ["--train", DEMO / "valid", "--tokenizer", directory]
    run_synclm("parse", *inputs, "--out", tmp_path / "streams")
    run_synclm("binarize", tmp_path / "streams", "--destdir", tmp_path / "data")
    assert "##" not in run_synclm("inspect", tmp_path / "data").out
    flags = ["--detection-weight", 1, "--batch-size", 4, "--disable-validation", "--max-update"]
    run_training(tmp_path / "data", directory, tmp_path / "run", *flags, 4)
    if name == "modernbert":  # other tests resume the fast encoder
        for update_count in (2, 4):
            run_training(tmp_path / "data", directory, tmp_path / "resumed", *flags, update_count)
        weights = [load_checkpoint(tmp_path / run)["model"] for run in ("run", "resumed")]
        torch.testing.assert_close(*weights, atol=0, rtol=0)

    run_synclm("export", tmp_path / "run", "--out", tmp_path / "model")
    scores = [
        Scorer(model, "fp32", cpu=True)(["Owls hunt."])
        for model in (tmp_path / "model", tmp_path / "run", directory)
    ]
    assert scores[0] == pytest.approx(scores[1], rel=1e-4)
    assert scores[0] != pytest.approx(scores[2], rel=1e-4)

    detector_directory = export_detector(tmp_path / "run" / "checkpoint_last.pt", tmp_path / "ged")
    config = transformers.AutoConfig.from_pretrained(detector_directory)
    assert config.architectures[0].lower() == f"{name}fortokenclassification"
    paths = (detector_directory, tmp_path / "run")
    assert len({load_detector(path).compute_checksum() for path in paths}) == 1
    (record,) = run_detect(detector_directory, "--text", "The owls don't hunts.", "--threshold", 0)
    words = [error["word"] for error in record["errors"]]
    assert words == ["The", "owls", "do", "n't", "hunts", "."]
    (pair_scores,) = score_pairs_with_detector(
        load_inference_model(str(detector_directory), DeviceOptions(precision="fp32", cpu=True)),
        read_detection_head(detector_directory),
        [SimpleNamespace(sentences=["The owls don't hunts.", "Owls hunt."])],
    )
    assert math.exp(pair_scores[0, 0]) == pytest.approx(record["acceptable"], abs=1e-4)


def test_finetune_predict_and_export_on_transformers_backend(family_model, tmp_path):
    labels = ["entailment", "not_entailment"]
    glue = task_files.write_pair_task(tmp_path / "glue", "RTE", labels, ["train.tsv", "dev.tsv"])
    command = ["finetune", "rte", family_model("modernbert"), glue, "--out", tmp_path / "run"]
    assert "Omit --sla" in run_synclm(*command, "--sla", expect_failure=True).err
    run_synclm(*command, "--max-epoch", 1, "--precision", "fp32")
    output = run_synclm("predict", tmp_path / "run", glue / "RTE" / "dev.tsv").out
    assert output.count("entailment") >= 20
    result = run_synclm("export", tmp_path / "run", "--out", tmp_path / "export", "--json").out
    assert json.loads(result)["logit_difference"] < 1e-4
