"""Graceful shutdown: on SIGTERM or SIGINT, finish the update, save a checkpoint and exit."""

import multiprocessing
import multiprocessing.util
import os
import signal
import sys
from functools import cache
from typing import Any

EXIT_STATUS = 128 + signal.SIGTERM
is_stop_requested = False  # This process has received a signal.
is_stop_scheduled = False  # Some process has. All processes set this in the same update.


def _request_stop(signal_number: int, frame: object) -> None:
    global is_stop_requested
    is_stop_requested = True
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A second Ctrl-C exits immediately.


@cache
def install_stop_handlers() -> None:
    """Make SIGTERM and SIGINT set `is_stop_requested`. Only the first call has an effect."""
    signal.signal(signal.SIGTERM, _request_stop)
    signal.signal(signal.SIGINT, _request_stop)


def schedule_stop(fairseq_config: Any) -> None:
    """Expire the time limit in `fairseq_config`, so that fairseq saves without validating."""
    global is_stop_scheduled
    is_stop_scheduled = True
    fairseq_config.optimization.stop_time_hours = sys.float_info.min
    fairseq_config.dataset.disable_validation = True


def forward_signals_to_children() -> None:
    """Forward SIGTERM, in the parent process that only spawns a trainer for each GPU.

    SIGINT is ignored there, because the terminal sends it to the children too.
    """

    def terminate_children(signal_number: int, frame: object) -> None:
        for child in multiprocessing.active_children():
            child.terminate()

    signal.signal(signal.SIGTERM, terminate_children)
    signal.signal(signal.SIGINT, signal.SIG_IGN)


class WorkerSignalGuard:
    """A `worker_init_fn` that lets a data loader's worker survive a signal to the whole job.

    Slurm sends SIGTERM to every process, but the trainer needs batches until it has saved. The
    trainer also ends its workers with SIGTERM when it exits, so it first sets a shared flag that
    makes them accept the signal.
    """

    def __init__(self) -> None:
        self._is_trainer_exiting = multiprocessing.RawValue("b", False)
        # A finalizer with a priority runs before multiprocessing terminates daemon processes.
        multiprocessing.util.Finalize(
            None, setattr, (self._is_trainer_exiting, "value", True), exitpriority=0
        )

    def __call__(self, worker_id: int) -> None:
        """Install the signal handlers, in the process of the worker `worker_id`."""
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, self._handle_sigterm)

    def _handle_sigterm(self, signal_number: int, frame: object) -> None:
        if self._is_trainer_exiting.value:
            os._exit(0)
