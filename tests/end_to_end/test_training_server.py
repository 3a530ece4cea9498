"""The lifetime of the fork server and its trainers. A shell script substitutes for the trainer."""

import os
import signal

import pytest

from synclm_compat.fork_server import TrainingRequest
from synclm_fairseq.training_server import open_training_server

# Prints the server's process id, and waits a minute for SIGTERM.
BLOCKING_SCRIPT = """
trap 'echo saved; exit 143' TERM
echo $PPID
for _ in {1..1200}; do sleep 0.05; done
"""


def run_script(server, script, handle_first_line=lambda line: None):
    """Return the exit status and the output lines of the bash `script`."""
    lines = []

    def handle_line(line):
        lines.append(line.strip())
        if len(lines) == 1:
            handle_first_line(line)

    request = TrainingRequest(None, ["/usr/bin/env", "bash", "-c", script])
    return server.run_trainer(request, handle_line), lines


def test_training_server_is_shared_and_reports_each_status():
    with open_training_server() as server:
        exit_status, (server_pid,) = run_script(server, "printf $PPID; exit 3")  # no line end
        assert exit_status == 3
        with open_training_server() as inner_server:
            assert run_script(inner_server, "echo $PPID; kill -9 $$") == (-9, [server_pid])
        assert run_script(server, "echo $PPID") == (0, [server_pid])
    with pytest.raises(ProcessLookupError):
        os.kill(int(server_pid), 0)


@pytest.mark.parametrize(
    "stop_trainer",
    [
        lambda server, server_pid: server.terminate(),
        lambda server, server_pid: server._process.stdin.close(),  # as when the client is killed
        lambda server, server_pid: os.kill(server_pid, signal.SIGKILL),
    ],
    ids=["terminated", "client_ended", "server_killed"],
)
def test_training_server_lets_stopped_trainer_save(stop_trainer):
    with open_training_server() as server:
        exit_status, lines = run_script(
            server, BLOCKING_SCRIPT, lambda line: stop_trainer(server, int(line))
        )
    assert exit_status != 0
    assert "saved" in lines


def test_training_server_restarts_after_error_in_handler():
    def fail_to_log(line):
        raise OSError("No space left on device")

    with open_training_server() as server:
        with pytest.raises(OSError, match="No space"):
            run_script(server, BLOCKING_SCRIPT, fail_to_log)
        assert run_script(server, "echo next") == (0, ["next"])
