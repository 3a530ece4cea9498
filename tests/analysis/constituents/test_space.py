"""The file of a constituent space, and the check of its model."""

import json
import shutil

import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from synclm_fairseq.analysis.constituents.space import SPACE_FILE_NAME, ConstituentSpace
from synclm_fairseq.errors import InputError
from tests.support.commands import ROOT, run_synclm
from tests.support.task_files import SENTENCES

FIXTURE_PATH = ROOT / "tests" / "fixtures" / "format_v1" / "space" / SPACE_FILE_NAME


def read_file_metadata(path):
    """Return the string-valued metadata in the header of the safetensors file `path`."""
    with safe_open(path, "pt") as file:
        return file.metadata()


def test_constituent_space_round_trip_reproduces_stored_file(tmp_path):
    ConstituentSpace.load(FIXTURE_PATH).save(tmp_path)
    assert (tmp_path / SPACE_FILE_NAME).read_bytes() == FIXTURE_PATH.read_bytes()


@pytest.mark.parametrize("tensor_name", ["mean", "trained", "untrained"])
def test_constituent_space_load_names_missing_tensor(tensor_name, tmp_path):
    tensors = load_file(FIXTURE_PATH)
    del tensors[tensor_name]
    save_file(tensors, tmp_path / SPACE_FILE_NAME, read_file_metadata(FIXTURE_PATH))
    with pytest.raises(InputError, match=f"{SPACE_FILE_NAME} is damaged: .* '{tensor_name}'"):
        ConstituentSpace.load(tmp_path)


def test_constituent_space_load_names_missing_metadata_key(tmp_path):
    metadata = json.loads(read_file_metadata(FIXTURE_PATH)["synclm"])
    del metadata["model"]
    save_file(load_file(FIXTURE_PATH), tmp_path / SPACE_FILE_NAME, {"synclm": json.dumps(metadata)})
    with pytest.raises(InputError, match="metadata key 'model' is missing"):
        ConstituentSpace.load(tmp_path)


def test_constituent_space_accepts_moved_model_and_rejects_other_weights(
    space_directory, non_roberta_model, roberta, tmp_path
):
    command = ["constituents", "parse", space_directory, SENTENCES[0].text]
    moved_directory = shutil.copytree(non_roberta_model("distilbert"), tmp_path / "moved")
    assert run_synclm(*command, "--model", moved_directory).out == run_synclm(*command).out
    output = run_synclm(*command, "--model", roberta, expect_failure=True)
    assert "with other weights" in output.err
