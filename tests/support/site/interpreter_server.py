"""Runs the commands of `interpreter_proxy` in forks of a process that has done the slow imports.

    python interpreter_server.py DIRECTORY

The imports start with the first command, and the server ends with its standard input. Nothing of
`synclm_fairseq` is preloaded, so `--user-dir` loads the package as it does for a user.
"""

import atexit
import contextlib
import fcntl
import json
import logging
import multiprocessing.util
import os
import resource
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading
import traceback
import warnings
from pathlib import Path
from types import ModuleType

import interpreter_proxy

from synclm_compat.fairseq_launcher import import_modules

_TRAINER_MODULES = ("fairseq_cli.train", "torch._dynamo", "torch.distributed.run")
_HUB_MODULES = (
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
    "transformers.models.roberta.modeling_roberta",
)
_MAX_REQUEST_BYTES = 2**20
_MAX_DESCRIPTOR_COUNT = 64


def _preload_trainer_modules():
    import_modules(_TRAINER_MODULES)
    assert not {"huggingface_hub", "synclm_fairseq"} & sys.modules.keys()
    # Each command configures logging, and fairseq-train does so when it is imported.
    del sys.modules["fairseq_cli.train"], sys.modules["fairseq_cli"]
    logging.root.handlers.clear()
    logging.root.setLevel(logging.WARNING)


def _adopt_process_state(request, descriptors):
    """Give this process the state of the proxy that sent `request` and `descriptors`."""
    import numpy as np
    import torch

    os.setsid()
    first_unused = max(*request["descriptors"], *descriptors) + 1
    copies = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, first_unused) for descriptor in descriptors]
    for descriptor in descriptors:
        os.close(descriptor)
    for copy, target in zip(copies, request["descriptors"], strict=True):
        os.dup2(copy, target)
        os.close(copy)
    os.environ.clear()
    os.environ.update(request["environment"])
    os.chdir(request["working_directory"])
    os.sched_setaffinity(0, request["cores"])
    os.umask(request["umask"])
    for limit, values in zip(interpreter_proxy.RESOURCE_LIMITS, request["limits"], strict=True):
        resource.setrlimit(limit, values)
    for signal_number in request["ignored_signals"]:
        signal.signal(signal_number, signal.SIG_IGN)
    sys.path[:] = request["module_path"]
    sys.modules["__main__"] = ModuleType("__main__")
    tempfile.tempdir = None
    # As in a new process, so that a command that forgets to seed does not seem deterministic.
    np.random.seed()
    torch.seed()


def _run_arguments(arguments):
    """Do what `python ARGUMENTS` does."""
    if arguments[0] == "-m":
        sys.path.insert(0, os.getcwd())
        sys.argv[:] = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    elif arguments[0] == "-c":
        sys.path.insert(0, "")
        sys.argv[:] = ["-c", *arguments[2:]]
        exec(arguments[1], vars(sys.modules["__main__"]))
    else:
        sys.path.insert(0, str(Path(arguments[0]).resolve().parent))
        sys.argv[:] = arguments
        runpy.run_path(arguments[0], run_name="__main__")


def _run_command(request, descriptors):
    """Run the command of `request`, and return its exit status."""
    try:
        _adopt_process_state(request, descriptors)
        _run_arguments(request["arguments"])
    except SystemExit as exit_request:
        if isinstance(exit_request.code, int | None):
            return exit_request.code or 0
        print(exit_request.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    finally:  # the interpreter's exit, without the slow destruction of all modules
        threading._shutdown()
        multiprocessing.util._exit_function()  # a command's own exit handler may end the process
        atexit._run_exitfuncs()
    return 0


def _kill_after_proxy(connection, command_pid):
    with contextlib.suppress(ConnectionError):
        connection.recv(1)
    with contextlib.suppress(ProcessLookupError):
        os.kill(command_pid, signal.SIGKILL)


def _supervise_command(connection, directory):
    """Run the command that arrives on `connection`, and kill it if its proxy is killed."""
    message, descriptors, _, _ = socket.recv_fds(
        connection, _MAX_REQUEST_BYTES, _MAX_DESCRIPTOR_COUNT
    )
    request = json.loads(message)
    if not (command_pid := os.fork()):
        connection.close()
        os._exit(_run_command(request, descriptors))
    for descriptor in descriptors:
        os.close(descriptor)
    pid_path = interpreter_proxy.get_pid_path(directory, request["pid"])
    pid_path.write_text(str(command_pid))
    with contextlib.suppress(ConnectionError):
        connection.send(str(command_pid).encode())
    threading.Thread(target=_kill_after_proxy, args=(connection, command_pid), daemon=True).start()
    exit_status = os.waitstatus_to_exitcode(os.waitpid(command_pid, 0)[1])
    pid_path.unlink()
    connection.send(str(exit_status).encode())


def _wait_for_connection(*listeners):
    """Return whether one of `listeners` has a connection before standard input ends."""
    return sys.stdin not in select.select([sys.stdin, *listeners], [], [])[0]


def _reap_children():
    """Wait for each child that has exited, so that its CPU time counts as the test suite's."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _serve_commands(listener, directory):
    while _wait_for_connection(listener):
        connection, _ = listener.accept()
        if not os.fork():
            listener.close()
            with contextlib.suppress(ConnectionError):  # the proxy was killed
                _supervise_command(connection, directory)
            os._exit(0)
        connection.close()
        _reap_children()
    _reap_children()


def _create_listener(path):
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(str(path))
    listener.listen()
    return listener


def main():
    directory = Path(sys.argv[1])
    signal.signal(signal.SIGINT, signal.default_int_handler)  # pytest may have it ignored
    (directory / interpreter_proxy.ENVIRONMENT_FILE).write_text(json.dumps(dict(os.environ)))
    default_listener = _create_listener(directory / interpreter_proxy.DEFAULT_SOCKET)
    listener_without_hub = _create_listener(directory / interpreter_proxy.SOCKET_WITHOUT_HUB)
    print("listening")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    if not _wait_for_connection(default_listener, listener_without_hub):
        return
    _preload_trainer_modules()
    # The only other thread is that of pyarrow's allocator, which handles a fork.
    warnings.filterwarnings("ignore", "This process .* is multi-threaded", module="__main__")
    if other_server_pid := os.fork():
        listener_without_hub.close()
        import_modules(_HUB_MODULES)
        _serve_commands(default_listener, directory)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(other_server_pid, 0)
        multiprocessing.util._exit_function()  # removes the semaphore that fairseq creates
    else:
        default_listener.close()
        _serve_commands(listener_without_hub, directory)
    os._exit(0)


if __name__ == "__main__":
    main()
