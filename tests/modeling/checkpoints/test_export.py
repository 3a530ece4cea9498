"""`synclm export` of a pretrained model."""

import json
import pkgutil
import shutil

import pytest
import torch
from safetensors.torch import load_file

from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.checkpoints.export import CHECKSUMS_FILE, write_export
from synclm_fairseq.modeling.checkpoints.loading import load_vocabulary
from tests.modeling.checkpoints.model_files import assert_same_logits, copy_with_config
from tests.support.commands import run_synclm
from tests.support.task_files import write_lines


@pytest.mark.parametrize("fixture_name", ["roberta", "xlmr"])
def test_export_round_trip_through_both_formats_preserves_model(request, tmp_path, fixture_name):
    source_directory = request.getfixturevalue(fixture_name)
    hf_directory = tmp_path / "hf"
    run_synclm("export", source_directory, "--to", "fairseq", "--out", tmp_path / "fairseq")
    run_synclm("export", tmp_path / "fairseq", "--to", "hf", "--out", hf_directory)

    actual_weights = load_file(hf_directory / "model.safetensors")
    expected_weights = load_file(source_directory / "model.safetensors")
    torch.testing.assert_close(actual_weights, expected_weights, atol=1e-7, rtol=0)
    assert_same_logits(hf_directory, source_directory)
    assert "\nlibrary_name: fairseq\n" in (tmp_path / "fairseq" / "README.md").read_text()
    assert "\nlibrary_name: transformers\n" in (hf_directory / "README.md").read_text()
    expected_fingerprint = load_vocabulary(str(source_directory)).fingerprint
    assert load_vocabulary(str(hf_directory)).fingerprint == expected_fingerprint


def test_export_prints_json_result(fairseq_export, tmp_path):
    result = json.loads(run_synclm("export", fairseq_export, "--out", tmp_path, "--json").out)
    assert 0 <= result.pop("logit_difference") < 1
    assert result == {"model": str(tmp_path), "format": "hf"}


def test_export_preserves_layer_norm_eps_or_rejects_it(roberta, tmp_path):
    source_directory = copy_with_config(roberta, tmp_path / "source", layer_norm_eps=1e-2)
    run_synclm("export", source_directory, "--to", "hf", "--out", tmp_path / "hf")
    assert_same_logits(tmp_path / "hf", source_directory)

    command = ["export", source_directory, "--to", "fairseq", "--out", tmp_path / "rejected"]
    assert "layer_norm_eps" in run_synclm(*command, expect_failure=True).err
    assert not list(tmp_path.glob("*rejected"))


def test_export_overwrites_only_an_export_and_only_with_flag(fairseq_export, tmp_path):
    command = ["export", fairseq_export, "--out"]
    (tmp_path / "notes.txt").write_text("user content")
    assert "exists" in run_synclm(*command, tmp_path, "--overwrite", expect_failure=True).err

    output_directory = tmp_path / "hf"
    run_synclm(*command, output_directory)
    (output_directory / "notes.txt").write_text("user content")
    assert "--overwrite" in run_synclm(*command, output_directory, expect_failure=True).err
    run_synclm(*command, output_directory, "--overwrite")
    assert (output_directory / "notes.txt").read_text() == "user content"


def export_texts(output_directory, texts):
    """Write an export whose files have `texts`, by name, and return all files' texts after it."""

    def write_files(directory):
        for name, text in texts.items():
            (directory / name).write_text(text)

    write_export(output_directory, overwrite=True, write=write_files)
    return read_texts(output_directory)


def read_texts(directory):
    paths = [path for path in directory.iterdir() if path.is_file()]
    return {path.name: path.read_text() for path in paths if path.name != CHECKSUMS_FILE}


def test_export_overwrite_rejects_model_that_it_did_not_write(roberta, fairseq_export, tmp_path):
    directory = shutil.copytree(roberta, tmp_path / "user_model")
    shutil.copy(fairseq_export / "README.md", directory)
    expected_files = {path: path.read_bytes() for path in directory.iterdir()}
    command = ["export", fairseq_export, "--out", directory, "--overwrite"]
    assert "replaces only an export" in run_synclm(*command, expect_failure=True).err
    assert {path: path.read_bytes() for path in directory.iterdir()} == expected_files


def test_write_export_backs_up_edits_and_removes_only_unmodified_files(tmp_path):
    export_texts(tmp_path, {"README.md": "card 1", "config.json": "1", "dict.txt": "1"})
    (tmp_path / "README.md").write_text("first edit")
    (tmp_path / "vocab.bpe").write_text("user's")
    (tmp_path / "link").symlink_to("absent")
    assert export_texts(
        tmp_path, {"README.md": "card 2", "config.json": "2", "vocab.bpe": "2"}
    ) == {
        "README.md": "card 2",
        "README.md.bak": "first edit",
        "config.json": "2",
        "vocab.bpe": "2",
        "vocab.bpe.bak": "user's",
    }
    assert (tmp_path / "link").is_symlink()

    (tmp_path / "README.md").write_text("second edit")
    texts = export_texts(tmp_path, {"README.md": "card 3"})
    assert [texts[f"README.md{suffix}"] for suffix in ("", ".bak", ".bak1")] == [
        "card 3",
        "first edit",
        "second edit",
    ]


def test_write_export_rejects_modified_weights(tmp_path):
    export_texts(tmp_path, {"model.safetensors": "exported"})
    (tmp_path / "model.safetensors").write_text("fine-tuned")
    with pytest.raises(InputError, match="is not the file that was exported"):
        export_texts(tmp_path, {"model.safetensors": "new"})
    assert read_texts(tmp_path) == {"model.safetensors": "fine-tuned"}


def test_write_export_rejects_concurrent_export(tmp_path):
    def write_files(directory):
        (directory / "config.json").write_text("first")
        with pytest.raises(InputError, match="Another command is writing to"):
            export_texts(tmp_path / "hf", {"config.json": "second"})

    write_export(tmp_path / "hf", overwrite=False, write=write_files)
    assert read_texts(tmp_path / "hf") == {"config.json": "first"}


def test_write_export_keeps_user_files_after_kill_between_renames(tmp_path):
    export_texts(tmp_path / "hf", {"config.json": "1"})
    (tmp_path / "hf" / "notes.txt").write_text("user's")
    (tmp_path / "hf").rename(tmp_path / ".earlier.hf")
    texts = export_texts(tmp_path / "hf", {"config.json": "2"})
    assert texts == {"config.json": "2", "notes.txt": "user's"}


@pytest.mark.parametrize("function_name", ["os.fsync", "pathlib.Path.replace"])
def test_write_export_preserves_previous_export_on_interrupt(tmp_path, monkeypatch, function_name):
    output_directory = tmp_path / "hf"
    file_names = ["config.json", "notes.txt", "user/data.txt"]
    export_texts(output_directory, {"config.json": "previous\n"})
    for file_name in file_names[1:]:
        write_lines(output_directory / file_name, ["previous"])
    original_function = pkgutil.resolve_name(function_name)

    def interrupt_after_last_link(*arguments):
        """Interrupt once the new export has all its files, before it replaces the previous one."""
        new_export = tmp_path / ".partial.hf"
        if all((new_export / file_name).exists() for file_name in file_names):
            raise KeyboardInterrupt
        return original_function(*arguments)

    def write_files(directory):
        write_lines(directory / "config.json", ["new"])

    monkeypatch.setattr(function_name, interrupt_after_last_link)
    with pytest.raises(KeyboardInterrupt):
        write_export(output_directory, overwrite=True, write=write_files)
    for file_name in file_names:
        assert (output_directory / file_name).read_text() == "previous\n"
    assert [path.name for path in tmp_path.iterdir()] == ["hf"]
