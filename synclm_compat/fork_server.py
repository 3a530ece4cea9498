"""A process that imports fairseq once, and forks a `fairseq-train` for each request.

    python -m synclm_compat.fork_server USER_DIR

Each line of standard input is the JSON of a `TrainingRequest`. The trainer writes to the server's
standard output, and then the server writes `STATUS_PREFIX` and the trainer's exit status.

SIGTERM, or the end of standard input, is passed to the trainer as SIGTERM, and ends the server
once the trainer has exited. The server itself computes nothing, so a trainer inherits no thread
pool, CUDA context or random state from an earlier one.
"""

import ctypes
import json
import multiprocessing
import os
import select
import signal
import sys
from argparse import Namespace
from threading import Event
from typing import NamedTuple

from synclm_compat.fairseq_launcher import import_modules, run_command

STATUS_PREFIX = "\0exit status "
_TRAINER_MODULE = "fairseq_cli.train"
_PRELOADED_MODULES = (_TRAINER_MODULE, "torch._dynamo")  # torch's optimizers import the second
_CAN_PRELOAD = sys.platform == "linux"  # macOS's system libraries are not safe to use after a fork
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_POLL_SECONDS = 0.02
_PR_SET_PDEATHSIG = 1  # from Linux's prctl.h


class TrainingRequest(NamedTuple):
    """One run of fairseq-train.

    Attributes:
        arguments: Its arguments, or None if it cannot run in a single forked process.
        command: The same run as a new program, for when the preloaded modules cannot be used.
    """

    arguments: list[str] | None
    command: list[str]


def _preload_modules(user_dir: str) -> None:
    import_modules(_PRELOADED_MODULES)
    from fairseq.utils import import_user_module

    import_user_module(Namespace(user_dir=user_dir))


def _is_cuda_unusable() -> bool:
    """Return whether an import initialized CUDA before the fork, as torch does without NVML."""
    import torch

    return torch.cuda._is_in_bad_fork() and torch.cuda.device_count() > 0


def _run_trainer(request: TrainingRequest) -> None:
    if sys.platform == "linux":
        # If the server is killed, an orphaned trainer would run beside the one that a rerun starts.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    if request.arguments is None or not _CAN_PRELOAD or _is_cuda_unusable():
        os.execv(request.command[0], request.command)
    run_command(_TRAINER_MODULE, [request.arguments])


def _serve_request(request: TrainingRequest) -> bool:
    """Run a trainer to its end and report its status. Return whether the server must stop."""
    stop_requested = Event()
    signal.signal(signal.SIGTERM, lambda *_: stop_requested.set())
    trainer = multiprocessing.get_context("fork").Process(target=_run_trainer, args=(request,))
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)  # until the child resets its handlers
    trainer.start()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    while trainer.is_alive():
        # No request arrives during a run, so readable input means that the client has ended.
        has_client_ended = bool(select.select([sys.stdin], [], [], _POLL_SECONDS)[0])
        if has_client_ended or stop_requested.is_set():
            trainer.terminate()
            trainer.join()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    print(f"{STATUS_PREFIX}{trainer.exitcode}", flush=True)
    return stop_requested.is_set()


def serve_requests(user_dir: str) -> None:
    """Preload fairseq and the plug-in `user_dir`, then serve the requests on standard input."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the client and the trainer too
    if _CAN_PRELOAD:
        _preload_modules(user_dir)
    for line in sys.stdin:
        if _serve_request(TrainingRequest(*json.loads(line))):
            return


if __name__ == "__main__":
    serve_requests(sys.argv[1])
