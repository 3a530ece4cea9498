"""The process pool: the order of errors, and the end of workers after a signal."""

import os
import signal
import sys
import time

import pytest

from synclm_fairseq.errors import InputError
from synclm_fairseq.processes import WorkerExitError, run_in_processes
from tests.support.commands import start_process, wait_for_process
from tests.support.preloading import DIRECTORY_VARIABLE

TIMEOUT_SECONDS = 60
# Two workers each create `ready<TASK>`, and block. Their cleanup creates `cleanup<TASK>`.
BLOCKING_SCRIPT = """
import sys, time
from pathlib import Path
from synclm_fairseq.processes import run_in_processes

def block_until_stopped(task):
    directory = Path(__file__).parent
    try:
        (directory / f"ready{task}").touch()
        time.sleep(600)
    finally:
        (directory / f"cleanup{task}").touch()

if __name__ == "__main__":
    from script import block_until_stopped  # a worker does not import the main module

    try:
        list(run_in_processes([block_until_stopped] * 2, [0, 1], fail_fast=sys.argv[1] == "True"))
    except KeyboardInterrupt:
        sys.exit(130)
"""
# The workers cannot import this module, so their handler is `exec` and a task is its source.
RAISE_ERROR = "from synclm_fairseq.errors import InputError; raise InputError({!r})"


@pytest.fixture(autouse=True)
def disable_preloading(monkeypatch):
    """The workers import little, and the signals must reach them without a proxy."""
    monkeypatch.setenv(DIRECTORY_VARIABLE, "")


def run_statements(statements, *, fail_fast):
    return run_in_processes([exec] * 2, statements, fail_fast=fail_fast)


def test_run_in_processes_raises_first_error_in_input_order():
    first_error = "import time; time.sleep(0.3); " + RAISE_ERROR.format("first")
    results = run_statements(["0", "1", first_error, RAISE_ERROR.format("second")], fail_fast=True)
    assert [next(results), next(results)] == ["0", "1"]
    with pytest.raises(InputError, match="first"):
        next(results)


def test_run_in_processes_fail_fast_kills_other_workers():
    statements = ["import os; os._exit(3)", "import time; time.sleep(600)"]
    with pytest.raises(WorkerExitError, match="status 3"):
        list(run_statements(statements, fail_fast=True))


def test_run_in_processes_without_fail_fast_finishes_other_tasks(tmp_path):
    path = tmp_path / "finished"
    slow_task = f"import time; time.sleep(0.3); open({str(path)!r}, 'w').close()"
    with pytest.raises(WorkerExitError, match="status 3"):
        list(run_statements(["import os; os._exit(3)", slow_task], fail_fast=False))
    assert path.exists()


@pytest.mark.parametrize("fail_fast", [True, False])
@pytest.mark.parametrize(
    ("send_signal", "signal_number"), [(os.kill, signal.SIGKILL), (os.killpg, signal.SIGINT)]
)
def test_run_in_processes_stops_workers_with_parent(
    tmp_path, send_signal, signal_number, fail_fast
):
    script_path = tmp_path / "script.py"
    script_path.write_text(BLOCKING_SCRIPT)
    process = start_process(
        sys.executable,
        script_path,
        fail_fast,
        # A background job of a shell inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while len(list(tmp_path.glob("ready*"))) < 2:
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.005)
    send_signal(process.pid, signal_number)
    # This returns only once the workers have exited too, and closed the output pipe.
    assert "Traceback" not in wait_for_process(process, expect_failure=True)
    assert len(list(tmp_path.glob("cleanup*"))) == (0 if fail_fast else 2)
