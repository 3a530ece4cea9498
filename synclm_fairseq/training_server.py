"""The client of `synclm_compat.fork_server`, from which each fairseq-train starts preloaded.

The server is a new program, never a fork of this process, which may have used threads or CUDA.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from synclm_compat.fork_server import STATUS_PREFIX, TrainingRequest

USER_DIR = Path(__file__).parent  # the value of fairseq's --user-dir
_SERVER_COMMAND = (sys.executable, "-m", "synclm_compat.fork_server", str(USER_DIR))
_TRAINER_ENVIRONMENT = {
    "PYTHONUNBUFFERED": "1",
    "LOGLEVEL": "INFO",
    # The seconds between torchrun's SIGTERM and its SIGKILL, in which the trainer saves.
    "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "600",
}


def _start_server_process() -> subprocess.Popen[str]:
    return subprocess.Popen(
        _SERVER_COMMAND,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        env=os.environ | _TRAINER_ENVIRONMENT,
    )


class TrainingServer:
    """A server process, which starts its imports immediately and ends with this process.

    Its trainers have the environment and the working directory of the time that it started.
    """

    def __init__(self) -> None:
        self._process = _start_server_process()

    def run_trainer(self, request: TrainingRequest, handle_line: Callable[[str], None]) -> int:
        """Run `request`, call `handle_line` with each line of output, and return the exit status.

        If `handle_line` raises an exception, the trainer first saves and exits.
        """
        if self._process.poll() is not None:  # an earlier run stopped it, or it was killed
            self.close()
            self._process = _start_server_process()
        try:
            return self._exchange_request(request, handle_line)
        except BaseException:
            self.close()
            raise

    def _exchange_request(
        self, request: TrainingRequest, handle_line: Callable[[str], None]
    ) -> int:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):  # the server has ended, and its output has the cause
            print(json.dumps(request), file=self._process.stdin, flush=True)
        for line in self._process.stdout or ():
            output, has_status, exit_status = line.partition(STATUS_PREFIX)
            if output:
                handle_line(output)
            if has_status:
                return int(exit_status)
        return self._process.wait() or 1

    def terminate(self) -> None:
        """Send SIGTERM to the server, which passes it to a running trainer and then ends."""
        self._process.terminate()

    def close(self) -> None:
        """End the server, and wait until a running trainer has saved and exited."""
        self.terminate()
        if self._process.stdout and not self._process.stdout.closed:
            self._process.communicate()


_current_server: ContextVar[TrainingServer | None] = ContextVar("current_server", default=None)


@contextmanager
def open_training_server() -> Iterator[TrainingServer]:
    """Start a server for the duration of the block, or yield that of an enclosing block.

    Enter the block early: the server's imports run in parallel with this process.
    """
    if server := _current_server.get():
        yield server
        return
    with closing(TrainingServer()) as server:
        token = _current_server.set(server)
        try:
            yield server
        finally:
            _current_server.reset(token)
