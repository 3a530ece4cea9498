"""Running the real commands."""

import contextlib
import io
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import psutil

from synclm_fairseq.cli.main import main
from tests.support.preloading import list_process_tree

ROOT = Path(__file__).parents[2]
DEMO = ROOT / "synclm_fairseq" / "demo"
BIN = Path(sys.executable).parent
os.environ["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
TWO_PROCESSES = ["torchrun", "--nnodes", 1, "--nproc-per-node", 2, "--local-addr", "127.0.0.1"]
TWO_PROCESSES += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--no-python"]


class Output(NamedTuple):
    out: str
    err: str


def run_synclm(*arguments, expect_failure=False):
    """Run `synclm` in this process, which avoids the imports of a new one."""
    stdout = io.StringIO()
    stderr = io.StringIO()
    handler = signal.getsignal(signal.SIGTERM)
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        status = main([str(argument) for argument in arguments])
    signal.signal(signal.SIGTERM, handler)
    assert bool(status) == expect_failure, stderr.getvalue()
    return Output(stdout.getvalue(), stderr.getvalue())


def parse_in_this_process(monkeypatch):
    """Run the parser's shards without a worker process, whose imports take most of the time."""

    def run_in_this_process(handlers, shards, *, fail_fast):
        for shard in shards:
            handlers[0](shard)
            yield shard

    name = "synclm_fairseq.preprocessing.executors.run_in_processes"
    monkeypatch.setattr(name, run_in_this_process)


def start_process(*command, **options):
    options = {"cwd": ROOT, "stderr": subprocess.STDOUT} | options
    options["env"] = os.environ | {"PYTHONUNBUFFERED": "1"} | options.get("env", {})
    return subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **options,
    )


def signal_processes(processes, signal_number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(signal_number)


def signal_process_tree(process, signal_number):
    """Signal `process` and all its descendants, data loader workers included, as Slurm does."""
    signal_processes(list_process_tree(process.pid), signal_number)


def wait_for_process(process, *, expect_failure=False):
    try:
        output = process.communicate(timeout=600)[0]
    finally:
        if process.poll() is None:
            signal_process_tree(process, signal.SIGKILL)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    output_tail = "\n".join(line[:400] for line in output.splitlines()[-40:])
    assert bool(process.returncode) == expect_failure, output_tail
    return output


def run_command(*command, expect_failure=False, **options):
    return wait_for_process(start_process(*command, **options), expect_failure=expect_failure)


def run_python(*arguments, **options):
    return run_command(sys.executable, *arguments, **options)


def build_train_command(data, model, save_dir, *flags):
    return [
        *("fairseq-train", data, "--user-dir", "synclm_fairseq", "--task", "syntax_masked_lm"),
        *("--criterion", "synclm", "--arch", "roberta_base", "--save-dir", save_dir, "--cpu"),
        *(["--init-from", model] if model else []),
        *("--tokens-per-sample", 64, "--optimizer", "fused_adamw", "--lr", 1e-3),
        *("--peak-tflops", 1),  # instead of a measurement in each run
        *("--log-format", "json", "--log-interval", 1, *flags),
    ]


def run_training(data, model, save_dir, *flags, launcher=(), expect_failure=False, **options):
    return run_command(
        *launcher,
        *build_train_command(data, model, save_dir, *flags),
        expect_failure=expect_failure,
        **options,
    )


def get_error_message(output):
    """Return the error message in `output`, which must have no traceback."""
    assert "Traceback" not in output, output[-3000:]
    return output.partition("error: ")[2]


def parse_log_records(output, tag="train_inner"):
    matches = re.findall(rf"\| {tag} \| (\{{.*\}})", output)
    return [
        {key: float(value or "nan") for key, value in json.loads(text).items()} for text in matches
    ]


def load_checkpoint(save_dir, name="checkpoint_last.pt"):
    from synclm_fairseq.modeling.checkpoints.safe_load import read_checkpoint

    return read_checkpoint(Path(save_dir) / name)


def read_stream_files(directory):
    return {
        path.name: path.read_bytes()
        for path in sorted(Path(directory).iterdir())
        if path.suffix in (".tokens", ".head", ".join")
    }
