"""What a rerun of `synclm pretrain` does to RUN/model and RUN/detector."""

import os
import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file

from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.checkpoints.export import CHECKSUMS_FILE
from synclm_fairseq.pretraining.exports import EXPORTS_FILE, RunExports
from synclm_fairseq.pretraining.request import PretrainRequest
from tests.support.detectors import sample_head_weights, write_checkpoint

EXPORT_NAMES = ("model", "detector")


def open_exports(run_directory):
    return RunExports(PretrainRequest({}, "unused", run_directory), has_detector=True)


def write_next_checkpoint(run_directory, model):
    """Scale all weights of the checkpoint by 0.9, and give it an earlier time than the exports."""
    model = replace(model, weights={key: weight * 0.9 for key, weight in model.weights.items()})
    os.utime(write_checkpoint(run_directory, model, sample_head_weights(model)), (0, 0))


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def run_directory(shared_directory, model, tmp_path):
    """A copy of a finished run, whose cards the user has edited."""

    def write_run(directory):
        write_checkpoint(directory, model, sample_head_weights(model))
        open_exports(directory).update()
        for name in EXPORT_NAMES:
            (directory / name / "README.md").write_text("An edited card.")

    return shutil.copytree(shared_directory("exported_run", write_run), tmp_path / "run")


def test_run_exports_keep_current_exports_whatever_their_times(run_directory):
    for name in EXPORT_NAMES:
        os.utime(run_directory / name / "model.safetensors", (0, 0))
    expected_files = read_files(run_directory)
    open_exports(run_directory).update(["\n## Scores\n"])
    assert read_files(run_directory) == expected_files


@pytest.mark.parametrize("has_records", [True, False], ids=["current", "version 0.3.0"])
def test_run_exports_replace_outdated_exports_and_keep_edits(run_directory, model, has_records):
    exports = open_exports(run_directory)
    if not has_records:
        for path in [run_directory / EXPORTS_FILE, *run_directory.glob(f"*/{CHECKSUMS_FILE}")]:
            path.unlink()
        exports.validate()
    previous_weights = load_file(run_directory / "detector" / "model.safetensors")
    write_next_checkpoint(run_directory, model)
    exports.update(["\n## Scores\n"])

    key = "roberta.embeddings.word_embeddings.weight"
    for name in EXPORT_NAMES:
        directory = run_directory / name
        weights = load_file(directory / "model.safetensors")
        torch.testing.assert_close(weights[key], previous_weights[key] * 0.9)
        assert [path.name for path in directory.glob("*.bak*")] == ["README.md.bak"]
        assert (directory / "README.md.bak").read_text() == "An edited card."
    assert (run_directory / "model" / "README.md").read_text().endswith("\n## Scores\n")


@pytest.mark.parametrize("name", EXPORT_NAMES)
@pytest.mark.parametrize("content", ["fine-tuned", "other files"])
def test_run_exports_reject_foreign_directory(run_directory, model, name, content):
    directory = run_directory / name
    if content == "fine-tuned":
        weights_path = directory / "model.safetensors"
        weights = {key: weight * 1.01 for key, weight in load_file(weights_path).items()}
        save_file(weights, weights_path)
    else:
        (directory / "config.json").unlink()
    write_next_checkpoint(run_directory, model)
    expected_files = read_files(run_directory)
    with pytest.raises(InputError, match=f"{name} is not an export of this run"):
        open_exports(run_directory).validate()
    assert read_files(run_directory) == expected_files
