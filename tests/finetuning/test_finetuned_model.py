"""The file of a fine-tuned model."""

import re
from dataclasses import replace

import pytest

from synclm_fairseq.errors import InputError
from synclm_fairseq.finetuning.finetuned_model import FinetunedModel
from synclm_fairseq.modeling.checkpoints.loading import FINETUNED_FILE
from synclm_fairseq.modeling.checkpoints.safetensors_io import read_metadata
from tests.support.commands import run_synclm
from tests.support.format_v1 import FIXTURE_DIRECTORY

RUNS_DIRECTORY = FIXTURE_DIRECTORY / "runs"


def save_without_weight(run_name, missing_key, output_directory):
    model = FinetunedModel.load(RUNS_DIRECTORY / run_name)
    weights = dict(model.weights)
    del weights[missing_key]
    replace(model, weights=weights).save(output_directory)


def test_finetuned_model_to_dict_matches_stored_metadata():
    path = RUNS_DIRECTORY / "cola_sla" / FINETUNED_FILE
    stored = read_metadata(path, "fine-tuned model")
    assert stored.items() <= FinetunedModel.load(path).to_dict().items()


@pytest.mark.parametrize(
    "missing_key",
    [
        "dense.weight",
        "out_proj.bias",
        "sentence_encoder.layers.1.gate.weight",
        "sentence_encoder.layers.0.fc1.weight",
    ],
)
def test_finetuned_model_load_names_missing_weight(tmp_path, missing_key):
    save_without_weight("cola_sla", missing_key, tmp_path)
    with pytest.raises(InputError, match=f"{FINETUNED_FILE} is damaged.* {re.escape(missing_key)}"):
        FinetunedModel.load(tmp_path)


def test_predict_and_export_reject_missing_head_weight(tmp_path):
    save_without_weight("ner", "out_proj.weight", tmp_path)
    for command in (["predict", tmp_path, "file"], ["export", tmp_path, "--out", tmp_path / "hf"]):
        assert "lack out_proj.weight" in run_synclm(*command, expect_failure=True).err
    assert not (tmp_path / "hf").exists()


def test_predict_rejects_newer_format(tmp_path, monkeypatch):
    model = FinetunedModel.load(RUNS_DIRECTORY / "cola")
    with monkeypatch.context() as patch:
        patch.setattr("synclm_fairseq.modeling.checkpoints.safetensors_io.FORMAT_VERSION", 2)
        model.save(tmp_path)
    output = run_synclm("predict", tmp_path, "file", expect_failure=True)
    assert "newer synclm_fairseq" in output.err


def test_predict_rejects_truncated_file(tmp_path):
    (tmp_path / FINETUNED_FILE).write_bytes(b"half a file")
    assert "is damaged" in run_synclm("predict", tmp_path, "file", expect_failure=True).err
