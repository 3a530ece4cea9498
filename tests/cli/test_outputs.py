"""Every command that writes an output: under another's lock, on a full disk, at unusual paths."""

import resource
import sys
from contextlib import contextmanager

import pytest

from synclm_fairseq.cli.main import main
from synclm_fairseq.corpus.streams.block_dataset import resolve_data_directories
from synclm_fairseq.errors import InputError
from synclm_fairseq.fairseq_launcher import run_fairseq_train
from synclm_fairseq.files import lock_directory, lock_file
from tests.support.commands import get_error_message, run_synclm
from tests.support.format_v1 import FIXTURE_DIRECTORY

# Each ends with the flag of its output. They run in `FIXTURE_DIRECTORY`.
COMMANDS = [
    "parse --train inputs/valid --tokenizer model --workers 1 --out",
    "binarize streams --workers 1 --destdir",
    "pretrain --data data --init-from model --cpu --out",
    "export model --to hf --out",
    "export model --to fairseq --out",
    "export runs/cola --out",
    "finetune cola model inputs/CoLA --cpu --out",
    "blimp model inputs/pairs.jsonl --cpu --out",
    "perplexity model inputs/valid --cpu --out",
    "probe model --train inputs/train --test inputs/valid --max-epoch 1 --cpu --out",
    "probe model --train inputs/train --test inputs/valid --max-epoch 1 --cpu --plot",
    "attention model --text Birds --cpu --out",
    "constituents train model --train inputs/train --max-epoch 1 --cpu --out",
    "constituents parse space inputs/sentence.txt --model model --cpu --out",
]
PLOT_PREFIXES = ("attention", "constituents parse")


@pytest.fixture(params=COMMANDS)
def command(request, monkeypatch, tmp_path):
    """The arguments of a command, whose last is its output path."""
    monkeypatch.chdir(FIXTURE_DIRECTORY)
    is_plot = request.param.startswith(PLOT_PREFIXES) or request.param.endswith("--plot")
    return [*request.param.split(), tmp_path / ("output.svg" if is_plot else "output")]


@contextmanager
def limit_file_size(byte_count):
    """Make a write beyond `byte_count` fail, as one on a full disk does."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_command_rejects_locked_output_despite_overwrite(command):
    output_path = command[-1]
    with lock_file(output_path) if output_path.suffix else lock_directory(output_path):
        output = run_synclm(*command, "--overwrite", expect_failure=True)
        assert f"Another command is writing to {output_path}." in output.err
        assert not output_path.is_file()
        assert not list(output_path.glob("[!.]*"))


# The fault tolerance tests cover `pretrain`, whose trainer is a subprocess.
@pytest.mark.parametrize(
    "command", [text for text in COMMANDS if not text.startswith("pretrain")], indirect=True
)
def test_command_names_path_on_full_disk(command, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # The limit would truncate a .pyc file.
    with limit_file_size(200 if command[0] in ("blimp", "perplexity") else 1500):
        output = run_synclm(*command, expect_failure=True)
    message = get_error_message(output.err)
    assert str(tmp_path) in message
    has_scratch_file = command[0] == "probe" or command[1] == "train"
    assert "the disk is full" in message or (has_scratch_file and "--scratch" in message)
    assert not list(tmp_path.rglob(".partial.*"))


def test_probe_names_full_scratch_directory_instead_of_output(tmp_path, monkeypatch):
    monkeypatch.chdir(FIXTURE_DIRECTORY)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    flags = ["--train", "inputs/train", "--scratch", tmp_path, "--plot", tmp_path / "plot.svg"]
    with limit_file_size(1500):
        output = run_synclm("probe", "model", *flags, "--cpu", expect_failure=True)
    assert f"Cannot write the word vectors to {tmp_path}: " in output.err


def test_main_reports_full_standard_output(tmp_path, monkeypatch, capsys):
    with (tmp_path / "report.txt").open("w") as file, limit_file_size(10):
        monkeypatch.setattr(sys, "stdout", file)
        monkeypatch.setattr("signal.signal", lambda *arguments: None)
        status = main(["report", str(FIXTURE_DIRECTORY / "runs" / "cola")])
    assert status == 1
    assert "error: Standard output could not be saved: the disk is full" in capsys.readouterr().err


def test_pretrain_accepts_colon_in_output_directory(tmp_path, monkeypatch):
    data_directories = []

    def record_data_and_interrupt(flags, *unused_arguments, **unused_options):
        data_directories.extend(resolve_data_directories(flags[0]))
        raise KeyboardInterrupt

    monkeypatch.setattr(
        "synclm_fairseq.pretraining.pipeline.run_fairseq_train", record_data_and_interrupt
    )
    monkeypatch.chdir(FIXTURE_DIRECTORY)
    flags = ["--train", "inputs/train", "--init-from", "model", "--out", tmp_path / "12:30"]
    run_synclm("pretrain", *flags, "--workers", 1, expect_failure=True)
    assert data_directories == [tmp_path / "12:30" / "data"]


def test_run_fairseq_train_rejects_interpolation_in_path(tmp_path):
    with pytest.raises(InputError, match="as a variable"):
        run_fairseq_train([], 1, None, tmp_path / "${name}" / "train.log")
