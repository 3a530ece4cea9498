"""Delegates this interpreter's command to `interpreter_server`, which has done the slow imports.

The interpreter stays as a proxy: it forwards signals, and exits with the command's status. So bash,
torchrun and multiprocessing start preloaded commands without any change.
"""

import contextlib
import json
import os
import re
import resource
import signal
import socket
import sys
from pathlib import Path

DIRECTORY_VARIABLE = "SYNCLM_TEST_SERVER"  # if it is empty, every command starts cold
ENVIRONMENT_FILE = "environment.json"
DEFAULT_SOCKET = "default.socket"
SOCKET_WITHOUT_HUB = "without_hub.socket"  # of the server that has not imported transformers
RESOURCE_LIMITS = [value for name, value in vars(resource).items() if name.startswith("RLIMIT_")]

_ROOT = Path(__file__).parents[3]
# A test's own `python -c` script starts cold, because it may examine what is imported.
_COMMAND_PATTERN = re.compile(
    r"-m (synclm_fairseq|synclm_compat\.|fairseq_cli\.|torch\.distributed\.run)"
    r"|-c .*from multiprocessing\.(spawn|forkserver) import"
    r"|\S*/bin/(synclm|fairseq-[a-z-]+|torchrun) "
    rf"|{re.escape(str(_ROOT))}/\S+\.py "
)
# Environment variables that Python or a preloaded library reads only once.
_STARTUP_VARIABLE_PATTERN = re.compile(
    r"OMP_|LANG|LC_|PYTHON(?!PATH|UNBUFFERED)"
    + ("|CUDA_VISIBLE_DEVICES" if os.path.exists("/dev/nvidiactl") else "")
)
_HUB_VARIABLE_PATTERN = re.compile("HF_|TRANSFORMERS_")
_FORWARDED_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


def get_pid_path(directory, proxy_pid):
    """Return the file that has the process id of the command while its proxy runs."""
    return Path(directory, f"{proxy_pid}.pid")


def _select_socket(directory):
    """Return the path of the socket of a server with this environment's settings, or None."""
    server_environment = json.loads(Path(directory, ENVIRONMENT_FILE).read_bytes())
    changed_names = {name for name, _ in server_environment.items() ^ os.environ.items()}
    if any(map(_STARTUP_VARIABLE_PATTERN.match, changed_names)):
        return None
    changes_hub = any(map(_HUB_VARIABLE_PATTERN.match, changed_names))
    return os.path.join(directory, SOCKET_WITHOUT_HUB if changes_hub else DEFAULT_SOCKET)


def _list_open_descriptors():
    candidates = map(int, os.listdir("/proc/self/fd"))  # includes the listing's own descriptor
    return [number for number in candidates if os.path.lexists(f"/proc/self/fd/{number}")]


def _describe_process(arguments, descriptors):
    return {
        "pid": os.getpid(),
        "arguments": arguments,
        "descriptors": descriptors,
        "environment": dict(os.environ),
        "working_directory": os.getcwd(),
        "module_path": sys.path,
        "cores": list(os.sched_getaffinity(0)),
        "umask": os.umask(0),
        "limits": list(map(resource.getrlimit, RESOURCE_LIMITS)),
        "ignored_signals": [
            number for number in _FORWARDED_SIGNALS if signal.getsignal(number) == signal.SIG_IGN
        ],
    }


def delegate_command():
    """Run this interpreter's command in the server and exit, or return if it must start cold."""
    directory = os.getenv(DIRECTORY_VARIABLE)
    arguments = sys.orig_argv[1:]
    while arguments[:1] in (["-B"], ["-u"]):
        del arguments[0]
    if not directory or not _COMMAND_PATTERN.match(" ".join([*arguments[:2], ""])):
        return
    if not (socket_path := _select_socket(directory)):
        return

    descriptors = _list_open_descriptors()
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    connection.connect(socket_path)
    request = json.dumps(_describe_process(arguments, descriptors))
    socket.send_fds(connection, [request.encode()], descriptors)
    command_pid = int(connection.recv(32))
    for descriptor in descriptors:  # otherwise a pipe would stay open after the command closes it
        os.close(descriptor)

    def forward_signal(signal_number, frame):
        with contextlib.suppress(ProcessLookupError):
            os.kill(command_pid, signal_number)

    for signal_number in _FORWARDED_SIGNALS:
        signal.signal(signal_number, forward_signal)
    exit_status = int(connection.recv(32))
    if exit_status < 0:
        if -exit_status != signal.SIGKILL:
            signal.signal(-exit_status, signal.SIG_DFL)
        os.kill(os.getpid(), -exit_status)
    os._exit(exit_status)
