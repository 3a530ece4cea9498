"""The export of a detector."""

import re
import shutil
from dataclasses import replace

import pytest
import torch
import transformers
from safetensors.torch import load_file

from synclm_fairseq.cli.pretrain import format_result
from synclm_fairseq.detection.export import export_detector
from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.checkpoints import hf_export
from synclm_fairseq.modeling.checkpoints.loading import load_model
from synclm_fairseq.pretraining.pipeline import PretrainResult
from synclm_fairseq.pretraining.validation import HeldOutScores
from synclm_fairseq.syntax.corruption.labels import LABEL_NAMES
from tests.support.commands import DEMO, ROOT, run_synclm
from tests.support.detectors import run_detect, sample_head_weights, write_checkpoint


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def detector_directory(detection_run, tmp_path):
    """A copy of the detector, which a test may modify."""
    return shutil.copytree(detection_run / "detector", tmp_path / "detector")


@pytest.mark.parametrize(
    ("fixture_name", "prefix"), [("roberta", "Roberta"), ("xlmr", "XLMRoberta")]
)
def test_export_detector_matches_documented_transformers_code(
    fixture_name, prefix, request, tmp_path, monkeypatch
):
    model = load_model(str(request.getfixturevalue(fixture_name)))
    head_weights = sample_head_weights(model)
    monkeypatch.chdir(tmp_path)
    run_directory = tmp_path / "RUN"
    checkpoint_path = write_checkpoint(run_directory, model, head_weights)
    export_detector(checkpoint_path, run_directory / "detector")

    page = (ROOT / "docs" / "detection.md").read_text("utf-8")
    section = page.partition("## Using the detector with transformers")[2]
    variables = {}
    exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], variables)
    hf_model = variables["model"]
    assert type(hf_model).__name__ == f"{prefix}ForTokenClassification"
    assert hf_model.config.id2label == dict(enumerate(LABEL_NAMES))
    torch.testing.assert_close(hf_model.classifier.state_dict(), head_weights)

    (record,) = run_detect("RUN", "--text", variables["text"], "--threshold", 0)
    assert record["acceptable"] == pytest.approx(variables["acceptable"], abs=1e-4)
    assert [(error["word"], error["kind"], error["probability"]) for error in record["errors"]] == [
        (word, label_name, pytest.approx(probability, abs=1e-4))
        for word, label_name, probability in variables["words"]
    ]


def test_export_detector_writes_card_and_only_classifier_weights(model, tmp_path):
    pooler_weights = {"roberta.pooler.dense.bias": torch.zeros(model.config.hidden_size)}
    model = replace(model, extra_weights=model.extra_weights | pooler_weights)
    checkpoint_path = write_checkpoint(tmp_path, model, sample_head_weights(model))
    directory = export_detector(checkpoint_path, tmp_path / "detector")
    hf_model = transformers.AutoModelForTokenClassification.from_pretrained(directory)
    assert load_file(directory / "model.safetensors").keys() == hf_model.state_dict().keys()
    card = (directory / "README.md").read_text("utf-8")
    assert "## Grammatical error detection" in card
    assert str(tmp_path) not in card


def test_export_detector_skips_checkpoint_without_head(model, tmp_path):
    assert export_detector(write_checkpoint(tmp_path, model, {}), tmp_path / "detector") is None
    assert not (tmp_path / "detector").exists()


def test_export_detector_keeps_previous_export_if_parity_check_fails(
    model, detector_directory, tmp_path, monkeypatch
):
    write_classifier_files = hf_export.write_classifier_files

    def write_perturbed_files(config, weights, *arguments):
        perturbed_bias = weights["out_proj.bias"] + 0.01
        write_classifier_files(config, weights | {"out_proj.bias": perturbed_bias}, *arguments)

    monkeypatch.setattr(hf_export, "write_classifier_files", write_perturbed_files)
    expected_files = read_files(detector_directory)
    checkpoint_path = write_checkpoint(tmp_path, model, sample_head_weights(model, seed=1))
    with pytest.raises(InputError, match="logits differ"):
        export_detector(checkpoint_path, detector_directory)
    assert read_files(detector_directory) == expected_files


def test_pretrain_rejects_foreign_detector_before_writing(roberta, tmp_path):
    run_directory = tmp_path / "run"
    shutil.copytree(roberta, run_directory / "detector")
    flags = ["--train", DEMO / "train", "--init-from", roberta, "--out", run_directory]
    output = run_synclm("pretrain", *flags, "--objective", "detection", expect_failure=True)
    assert "detector already exists" in output.err
    assert [path.name for path in run_directory.iterdir()] == ["detector"]


def test_pretrain_result_names_detector_only_if_present(tmp_path):
    scores = HeldOutScores({"perplexity": 2}, {"perplexity": 1}, objective_names=[])
    result = PretrainResult(tmp_path / "model", scores, tmp_path / "checkpoint.pt", "data")
    assert "detector" not in result.to_dict()
    assert "synclm detect" not in format_result(result)
    result = replace(result, detector_directory=tmp_path / "detector")
    assert result.to_dict()["detector"] == str(tmp_path / "detector")
    assert f"synclm detect {tmp_path} " in format_result(result)
