"""Execution of shards in jobs that submitit submits to Slurm, or runs on this machine."""

import signal
import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from synclm_fairseq.console import log_message
from synclm_fairseq.errors import InputError, summarize_error
from synclm_fairseq.files import hash_json, write_text
from synclm_fairseq.preprocessing.cluster_options import ParameterValue, parse_cluster_options
from synclm_fairseq.preprocessing.executors import run_locally
from synclm_fairseq.preprocessing.shards import Shard
from synclm_fairseq.preprocessing.slurm_queue import SlurmQueue, hide_enclosing_job
from synclm_fairseq.preprocessing.worker import ShardWorker
from synclm_fairseq.processes import WorkerExitError

if TYPE_CHECKING:
    import submitit

_POLL_INTERVAL_SECONDS = 1
_DEFAULT_JOB_TIMEOUT_MINUTES = 240
_DEFAULT_MEMORY_PER_CPU = "3G"  # a parser, and with one CPU also the job's main process
_DEFAULT_SIGNAL_DELAY_SECONDS = 90  # submitit's
_SIGNAL_JITTER_SECONDS = 120  # Slurm signals up to a minute early, and the job starts late
_MAX_JOB_REQUEUES = 100
_ERROR_SUFFIX = ".error"


@dataclass
class _ClusterJob:
    """The callable of one submitit job.

    Attributes:
        worker: Each of the job's processes gets a copy.
        shards: The shards to process.
        error_path: Receives the message of a failure. submitit's own result is a pickle.
        timeout_seconds: The run time after which a signal means that the time limit is near.
    """

    worker: ShardWorker
    shards: Sequence[Shard]
    error_path: Path
    timeout_seconds: float

    def __call__(self) -> None:
        """Process the unfinished shards on all of the job's cores."""
        self._start_time = time.monotonic()
        self._initial_pending_count = len(self._find_pending_shards())
        while pending_shards := self._find_pending_shards():
            try:
                list(run_locally(self.worker, pending_shards, process_count=0))
            except (InputError, OSError) as error:
                if not _is_scheduler_signal(error.__cause__):
                    write_text(self.error_path, str(error))
                    return

    def checkpoint(self) -> "submitit.helpers.DelayedSubmission | None":
        """Return the job to requeue, or None. submitit calls this on pre-emption or timeout."""
        import submitit

        is_timeout = time.monotonic() - self._start_time > self.timeout_seconds
        if is_timeout and len(self._find_pending_shards()) == self._initial_pending_count:
            message = (
                "A job reached its time limit without finishing a shard. Raise timeout_min in "
                "--cluster-options, and run this again."
            )
            write_text(self.error_path, message)
            return None
        return submitit.helpers.DelayedSubmission(self)

    def _find_pending_shards(self) -> list[Shard]:
        return [shard for shard in self.shards if not shard.output_path.exists()]


def _is_scheduler_signal(error: BaseException | None) -> bool:
    """Return whether `error` is a worker's death by a signal that Slurm sends to a whole job.

    The job must outlive it: one that exits before Slurm or submitit requeues it stays ended.
    """
    exit_codes = (-signal.SIGTERM, -signal.SIGUSR2)
    return isinstance(error, WorkerExitError) and error.exit_code in exit_codes


class _LocalQueue:
    """The counterpart of `SlurmQueue` for `--cluster local`."""

    def __init__(self, jobs: "Sequence[submitit.Job[None]]") -> None:
        self._jobs = jobs

    def poll_is_empty(self) -> bool:
        return all(job.done() for job in self._jobs)

    def wait_until_empty(self) -> None:
        for job in self._jobs:
            job.wait()

    def cancel_jobs(self) -> None:
        for job in self._jobs:
            job.cancel(check=False)


def run_on_cluster(
    worker: ShardWorker, shards: Sequence[Shard], log_directory: Path
) -> Generator[Shard, None, None]:
    """Process `shards` in submitit jobs, and yield each once it is finished.

    Args:
        worker: Each job gets a copy. Its options name the cluster and the job count.
        shards: The shards to process.
        log_directory: Where submitit writes the jobs' files.

    Raises:
        InputError: The jobs could not be submitted, or ended with unfinished shards.
    """
    queue = _submit_jobs(worker, shards, log_directory)
    pending_shards = list(shards)
    try:
        while pending_shards:
            # Poll the jobs before the files, so that a job's last shard is not reported as lost.
            all_jobs_ended = queue.poll_is_empty()
            finished_shards = {shard for shard in pending_shards if shard.output_path.exists()}
            pending_shards = [shard for shard in pending_shards if shard not in finished_shards]
            yield from finished_shards
            if pending_shards and all_jobs_ended:
                error_path = min(log_directory.glob(f"*{_ERROR_SUFFIX}"), default=None)
                if error_path:
                    raise InputError(error_path.read_text(encoding="utf-8"))
                raise InputError(
                    f"{len(pending_shards)} shards were not finished: see {log_directory}, and "
                    "run this again."
                )
            if pending_shards:
                time.sleep(_POLL_INTERVAL_SECONDS)
    except BaseException:
        queue.cancel_jobs()
        raise
    queue.wait_until_empty()


def build_job_parameters(cluster_options: str, log_directory: Path) -> dict[str, ParameterValue]:
    """Return submitit's parameters: those in `cluster_options`, and our defaults.

    The job name ends with a hash of `log_directory`, by which a rerun finds the earlier jobs.
    """
    parameters = parse_cluster_options(cluster_options)
    name = parameters.pop("name", "synclm-parse")
    name = parameters.pop("slurm_job_name", parameters.pop("slurm_name", name))
    name = str(name).replace(",", "-")  # squeue takes a list of names
    parameters["name"] = f"{name}-{hash_json(str(log_directory.resolve()))}"
    timeout_minutes = parameters.pop("timeout_min", _DEFAULT_JOB_TIMEOUT_MINUTES)
    parameters["timeout_min"] = parameters.pop("slurm_time", timeout_minutes)
    if not any(key.removeprefix("slurm_").startswith("mem") for key in parameters):
        parameters["slurm_mem_per_cpu"] = _DEFAULT_MEMORY_PER_CPU
    # From Slurm 22.05 to 23.11, srun does not inherit --cpus-per-task.
    if cpu_count := parameters.get("slurm_cpus_per_task", parameters.get("cpus_per_task")):
        srun_flags = parameters.get("slurm_srun_args", [])
        assert isinstance(srun_flags, list)
        parameters["slurm_srun_args"] = [f"--cpus-per-task={cpu_count}", *srun_flags]
    return parameters


def _submit_jobs(
    worker: ShardWorker, shards: Sequence[Shard], log_directory: Path
) -> SlurmQueue | _LocalQueue:
    import submitit

    options = worker.options
    parameters = build_job_parameters(options.cluster_options, log_directory)
    slurm_queue = SlurmQueue(str(parameters["name"])) if options.cluster == "slurm" else None
    job_count = min(options.workers, len(shards))
    try:
        executor = submitit.AutoExecutor(
            log_directory, options.cluster, slurm_max_num_timeout=_MAX_JOB_REQUEUES
        )
        executor.update_parameters(**parameters)
        if slurm_queue and slurm_queue.query_jobs():
            log_message("Cancelling the jobs of an earlier run, which write the same shards.")
            slurm_queue.cancel_jobs()
            slurm_queue.wait_until_empty()
        for error_path in log_directory.glob(f"*{_ERROR_SUFFIX}"):
            error_path.unlink()
        timeout_seconds = _compute_timeout_seconds(parameters)
        callables = [
            _ClusterJob(
                worker,
                shards[job_index::job_count],
                log_directory / f"{job_index}{_ERROR_SUFFIX}",
                timeout_seconds,
            )
            for job_index in range(job_count)
        ]
        with hide_enclosing_job():
            jobs = executor.submit_array(callables)
    except (AssertionError, NameError, RuntimeError, TypeError, ValueError) as error:  # submitit's
        raise InputError(f"The jobs could not be submitted: {summarize_error(error)}") from error
    log_message(f"Submitted {len(jobs)} jobs. Their logs are in {log_directory}")
    return slurm_queue or _LocalQueue(jobs)


def _compute_timeout_seconds(parameters: dict[str, ParameterValue]) -> float:
    """Return the earliest run time at which a job gets the signal for its time limit."""
    minutes = parameters["timeout_min"]
    signal_delay = parameters.get("slurm_signal_delay_s", _DEFAULT_SIGNAL_DELAY_SECONDS)
    if not isinstance(minutes, int) or not isinstance(signal_delay, int):
        raise ValueError("slurm_signal_delay_s must be a whole number of seconds")
    return 60 * minutes - signal_delay - _SIGNAL_JITTER_SECONDS
