"""Test commands start from a preloaded process. See `site/interpreter_proxy.py`."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.support.site.interpreter_proxy import DIRECTORY_VARIABLE, get_pid_path

COLD_START = {DIRECTORY_VARIABLE: ""}  # the environment of a command that does its own imports
_SERVER_PATH = Path(__file__).parent / "site" / "interpreter_server.py"


@contextlib.contextmanager
def run_interpreter_server():
    """Serve the descendants of this process, unless an ancestor does or `COLD_START` applies."""
    if DIRECTORY_VARIABLE in os.environ or sys.platform != "linux":
        yield
        return
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen(
            [sys.executable, "-u", _SERVER_PATH, directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        ) as server,
    ):
        assert server.stdout.readline() == b"listening\n"
        os.environ[DIRECTORY_VARIABLE] = directory
        try:
            yield
        finally:
            del os.environ[DIRECTORY_VARIABLE]


def list_process_tree(pid):
    """Return the process `pid` and its descendants, with each proxy replaced by its command."""
    with contextlib.suppress(FileNotFoundError):
        pid = int(get_pid_path(os.getenv(DIRECTORY_VARIABLE, ""), pid).read_text())
    try:
        process = psutil.Process(pid)
        children = process.children()
    except psutil.NoSuchProcess:
        return []
    return [process, *(member for child in children for member in list_process_tree(child.pid))]
