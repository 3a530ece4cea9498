"""The Slurm jobs of one output directory, as `squeue` reports them.

submitit asks `sacct`, which needs accounting. Without it, a killed job never appears to end.
"""

import getpass
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager

from synclm_fairseq.console import log_message

_MIN_QUERY_INTERVAL_SECONDS = 2
_MAX_QUERY_INTERVAL_SECONDS = 60
_QUERY_BACKOFF_FACTOR = 1.2
# Reasons of `squeue` that need no action from the user.
_TRANSIENT_REASONS = {"None", "Priority", "Resources", "BeginTime", "JobArrayTaskLimit", "Prolog"}


class SlurmQueue:
    """This user's pending and running jobs that have one name."""

    def __init__(self, job_name: str) -> None:
        """Select the jobs named `job_name`."""
        self._filter_flags = [f"--user={getpass.getuser()}", f"--name={job_name}"]
        self._reported_messages: set[str] = set()
        self._query_interval: float = _MIN_QUERY_INTERVAL_SECONDS
        self._next_query_time = 0.0

    def query_jobs(self) -> list[str] | None:
        """Return each job's state, or None if the controller does not answer.

        The reason why a job cannot start, such as PartitionTimeLimit, is logged once.
        """
        result = _run_command(
            "squeue", "--all", "--noheader", "--format=%T %r", *self._filter_flags
        )
        if result.returncode:
            self._log_once(f"squeue failed, and will be retried: {result.stderr.strip()}")
            return None
        states = []
        for line in result.stdout.splitlines():
            state, _, reason = line.partition(" ")
            if state == "PENDING" and reason not in _TRANSIENT_REASONS:
                self._log_once(f"Slurm gives this reason for a pending job: {reason}")
            states.append(state)
        return states

    def poll_is_empty(self) -> bool:
        """Return whether all jobs have ended. Queries are rate-limited, with False in between."""
        if time.monotonic() < self._next_query_time:
            return False
        self._next_query_time = time.monotonic() + self._query_interval
        self._query_interval = min(
            self._query_interval * _QUERY_BACKOFF_FACTOR, _MAX_QUERY_INTERVAL_SECONDS
        )
        return self.query_jobs() == []

    def wait_until_empty(self) -> None:
        """Wait for jobs that are about to end."""
        while self.query_jobs() != []:
            time.sleep(_MIN_QUERY_INTERVAL_SECONDS)

    def cancel_jobs(self) -> None:
        """Ask Slurm to cancel the jobs, without waiting for them."""
        _run_command("scancel", *self._filter_flags)

    def _log_once(self, message: str) -> None:
        if message not in self._reported_messages:
            self._reported_messages.add(message)
            log_message(message)


def _run_command(*command: str) -> subprocess.CompletedProcess[str]:
    # The user's default filters, such as SQUEUE_STATES, would hide jobs.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SQUEUE_", "SCANCEL_"))
    }
    return subprocess.run(command, capture_output=True, text=True, env=environment, check=False)


@contextmanager
def hide_enclosing_job() -> Iterator[None]:
    """Unset the variables of the Slurm job that runs this process, if any, for the `with` block.

    A job that is submitted inherits them, and its `srun` fails on those that contradict its own.
    submitit's `clean_env` would also unset SLURM_CONF and defaults such as SBATCH_ACCOUNT.
    """
    hidden_variables = {}
    if "SLURM_JOB_ID" in os.environ:
        for name in list(os.environ):
            if name.startswith(("SLURM_", "SRUN_")) and not name.startswith("SLURM_CONF"):
                hidden_variables[name] = os.environ.pop(name)
    try:
        yield
    finally:
        os.environ.update(hidden_variables)
