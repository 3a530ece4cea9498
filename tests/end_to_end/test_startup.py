"""The libraries that a command imports, and how it exits."""

import os
import signal
import subprocess
import sys

from tests.support.commands import DEMO, run_python
from tests.support.format_v1 import FIXTURE_DIRECTORY
from tests.support.preloading import COLD_START


def test_help_imports_no_torch_and_checked_model_imports_no_transformers(roberta, model, tmp_path):
    """Loading `model` has cached the import of `roberta`."""
    arguments = ["parse", "--train", DEMO / "valid", "--tokenizer", roberta, "--out", tmp_path]
    script = """
import sys
from synclm_fairseq.cli.main import build_parser, main
build_parser().format_help()
assert not {"torch", "numpy"} & sys.modules.keys()
assert main(sys.argv[1:]) == 0
from synclm_fairseq.modeling.checkpoints.loading import load_model
load_model(sys.argv[5])
assert main(["probe", sys.argv[5], "--train", sys.argv[3], "--max-epoch", "1"]) == 0
slow_modules = {"fairseq", "scipy", "sympy", "torch._dynamo", "transformers"}
assert not slow_modules & sys.modules.keys(), slow_modules & sys.modules.keys()
"""
    assert "The streams are in" in run_python("-c", script, *arguments)


def test_cli_exits_quietly_when_stdout_is_closed():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    command = [
        sys.executable,
        "-m",
        "synclm_fairseq",
        "report",
        FIXTURE_DIRECTORY / "runs" / "cola",
    ]
    result = subprocess.run(
        command,
        stdout=write_descriptor,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | COLD_START,
    )
    os.close(write_descriptor)
    assert (result.returncode, result.stderr) == (128 + signal.SIGPIPE, "")
