"""Training on what commit 21ade5e stored gives that commit's losses. These start subprocesses."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.support.commands import ROOT, parse_log_records, run_command, run_synclm
from tests.support.format_v1 import MODEL_NAME, copy_fixtures, read_expected, read_files

CHECKPOINT_UPDATE = 4  # of each checkpoint in `checkpoints/`
# The log rounds losses to 1e-4, which is more than fp32 rounding differs between CPUs.
LOSS_TOLERANCE = {"abs": 3e-4, "rel": 2e-5}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    copy_fixtures(tmp_path)
    monkeypatch.chdir(tmp_path)


def run_training(objective, *flags):
    """Run fairseq-train on the stored data with the stored flags, and return its log."""
    command = ["fairseq-train", "data", "--user-dir", ROOT / "synclm_fairseq"]
    command += [*read_expected("training")[objective]["flags"].split(), *flags]
    return run_command(*command, cwd=Path.cwd())


def assert_same_losses(log, expected_records):
    actual_records = parse_log_records(log)
    assert len(actual_records) == len(expected_records) > 0
    for actual, expected in zip(actual_records, expected_records, strict=True):
        assert {key: actual[key] for key in expected} == pytest.approx(expected, **LOSS_TOLERANCE)


def create_hub_cache(cache_directory):
    """Return the environment variables that resolve `MODEL_NAME` to `model/`, offline."""
    repository = cache_directory / f"models--{MODEL_NAME.replace('/', '--')}"
    revision = "0" * 40
    shutil.copytree("model", repository / "snapshots" / revision)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(revision)
    return {"HF_HUB_CACHE": str(cache_directory), "HF_HUB_OFFLINE": "1"}


@pytest.mark.parametrize("objective", ["paper", "default", "seprem"])
def test_fairseq_train_gives_stored_loss_curve(objective):
    log = run_training(objective, "--init-from", "fairseq_export", "--save-dir", "new")
    assert_same_losses(log, read_expected("training")[objective]["losses"])


@pytest.mark.parametrize("objective", ["default", "paper", "phrase", "tree", "seprem", "mlm"])
def test_fairseq_train_resumes_stored_checkpoint(objective):
    # The default objective reloads the starting model by its stored name, here a relative path.
    shutil.copytree("model", MODEL_NAME)
    log = run_training(objective, "--save-dir", f"checkpoints/{objective}")
    assert "resuming with a change" not in log
    assert_same_losses(log, read_expected("training")[objective]["losses"][CHECKPOINT_UPDATE:])


def test_pretrain_resumes_stored_run_with_its_budget_and_objective(tmp_path):
    expected = read_expected("pretraining_run")
    environment = create_hub_cache(tmp_path / "hub")
    run_command("synclm", "pretrain", *expected["flags"].split(), cwd=tmp_path, env=environment)
    assert_same_losses(Path("pretraining_run/train.log").read_text("utf-8"), expected["losses"])
    assert Path("pretraining_run/model/model.safetensors").exists()


def test_binarize_writes_identical_data():
    run_synclm("binarize", "streams", "--destdir", "new")
    actual = read_files("new")
    expected = read_files("data")
    actual_manifest = json.loads(actual.pop("manifest.json"))
    assert actual_manifest.items() >= json.loads(expected.pop("manifest.json")).items()
    assert actual == expected


def test_finetune_with_plain_schedule_reproduces_stored_model():
    command = read_expected("commands")["ner"].replace("MODEL", "model").split()
    run_synclm(*command, "--schedule", "plain", "--out", "new")
    actual = load_file("new/finetuned.safetensors")
    expected = load_file("runs/ner/finetuned.safetensors")
    # Bit-identical on the CPU that stored it. The tolerance is two updates at the peak --lr.
    torch.testing.assert_close(actual, expected, atol=0.02, rtol=0)
