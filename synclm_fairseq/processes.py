"""The pool of worker processes, and the lifetime and resources of child processes."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from types import ModuleType

from synclm_fairseq.call_context import enter_call, is_verbose
from synclm_fairseq.errors import InputError
from synclm_fairseq.resource_limits import count_available_cores


class WorkerExitError(InputError):
    """A worker process ended during a task, with the status `exit_code`."""

    def __init__(self, exit_code: int | None) -> None:
        super().__init__(f"A worker ended with status {exit_code}. Run this again to resume.")
        self.exit_code = exit_code


def run_in_processes[T](
    handlers: Sequence[Callable[[T], None]], tasks: Sequence[T], *, fail_fast: bool
) -> Generator[T, None, None]:
    """Run tasks in spawned processes, and yield each task in input order once it has succeeded.

    The processes end when the generator does, and also if this process is killed.

    Args:
        handlers: One picklable callable for each process. Task `i` goes to handler `i`, and each
            remaining task goes to the first handler that is idle.
        tasks: The picklable arguments of the handlers.
        fail_fast: Whether an error or an interruption kills the processes immediately. Otherwise
            an error lets the other tasks finish, and an interruption sends SIGTERM, which raises
            `SystemExit` in the handlers so that they can clean up.

    Raises:
        InputError: For the first task in input order that raised `InputError` or `OSError`, or
            whose process ended (`WorkerExitError`).
    """
    workers: list[_WorkerProcess[T]] = []
    try:
        for handler in handlers[: len(tasks)]:
            workers.append(_WorkerProcess(handler, fail_fast=fail_fast))
        errors = []
        for task, error in zip(tasks, _iter_task_errors(workers, tasks), strict=True):
            if error is None:
                yield task
            elif fail_fast:
                raise error
            else:
                errors.append(error)
        if errors:
            raise errors[0]
    finally:
        for worker in workers:
            worker.stop()
        for worker in workers:
            worker.process.join()


@contextmanager
def _hide_main_module() -> Iterator[None]:
    """Keep a spawned process from running the caller's script, which may have no main guard."""
    main_module = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module


class _WorkerProcess[T]:
    """The parent's handle of a process that runs one task at a time."""

    def __init__(self, handler: Callable[[T], None], *, fail_fast: bool) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA cannot be used after a fork
        self._fail_fast = fail_fast
        self.connection, child_connection = context.Pipe()
        self.process = context.Process(
            target=_serve_tasks,
            args=(handler, child_connection),
            kwargs={"fail_fast": fail_fast, "verbose": is_verbose()},
        )
        with _hide_main_module():
            self.process.start()
        child_connection.close()  # so that the end of the process closes the pipe

    def submit_task(self, task: T) -> None:
        with suppress(ConnectionError):  # `receive_error` reports a process that has ended
            self.connection.send(task)

    def receive_error(self) -> InputError | None:
        try:
            message = self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            return WorkerExitError(self.process.exitcode)
        return None if message is None else InputError(message)

    def stop(self) -> None:
        if self.connection.closed:  # it has no more tasks, and is exiting normally
            return
        if self._fail_fast:
            self.process.kill()
        else:
            self.process.terminate()
        self.connection.close()


def _iter_task_errors[T](
    workers: Sequence[_WorkerProcess[T]], tasks: Sequence[T]
) -> Iterator[InputError | None]:
    """Schedule `tasks` on `workers`, and yield each task's error, or None, in input order."""
    pending_indices = deque(range(len(tasks)))
    running_indices: dict[_WorkerProcess[T], int] = {}
    errors: dict[int, InputError | None] = {}

    def schedule_task(worker: _WorkerProcess[T]) -> None:
        # A task that goes to an ended process fails too, after the one that ended the process.
        if pending_indices:
            running_indices[worker] = pending_indices.popleft()
            worker.submit_task(tasks[running_indices[worker]])
        else:
            worker.connection.close()

    for worker in workers:
        schedule_task(worker)
    for task_index in range(len(tasks)):
        while task_index not in errors:
            ready_connections = wait([worker.connection for worker in running_indices])
            for worker in workers:
                if worker.connection in ready_connections:
                    errors[running_indices.pop(worker)] = worker.receive_error()
                    schedule_task(worker)
        yield errors.pop(task_index)


def _serve_tasks[T](
    handler: Callable[[T], None], connection: Connection, *, fail_fast: bool, verbose: bool
) -> None:
    """In a worker, answer each task with its error message or None, until the pipe closes."""
    if fail_fast:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent kills its workers
    else:
        _install_exit_handlers()
    threading.Thread(target=_terminate_after_parent, daemon=True).start()
    while True:
        try:
            task = connection.recv()
        except (EOFError, ConnectionError):
            return
        error_message = None
        try:
            with enter_call(verbose=verbose, owns_process=True):
                handler(task)
        except (InputError, OSError) as error:
            error_message = str(error)
        except KeyboardInterrupt:  # from a handler that handles the stop signals itself
            sys.exit(128 + signal.SIGINT)
        with suppress(ConnectionError):  # the parent has ended
            connection.send(error_message)


def _install_exit_handlers() -> None:
    """Raise `SystemExit` on the first SIGTERM or SIGINT, and disregard later ones.

    Ctrl-C delivers both: SIGINT from the terminal, then SIGTERM from the parent. The second must
    not interrupt the cleanup.
    """
    is_exiting = False

    def exit_once(signal_number: int, frame: object) -> None:
        nonlocal is_exiting
        if not is_exiting:
            is_exiting = True
            sys.exit(128 + signal_number)

    signal.signal(signal.SIGTERM, exit_once)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # a background job ignores Ctrl-C
        signal.signal(signal.SIGINT, exit_once)


def _terminate_after_parent() -> None:
    if sys.platform != "win32":
        # A signal that this thread received would not wake the main thread from a blocking call.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)


def run_on_each_device(work: Callable[[], None], process_count: int, gpu_count: int) -> None:
    """Call `work` once in each of several processes, and wait for all of them.

    Args:
        work: A picklable function.
        process_count: The number of processes. They divide the available cores evenly.
        gpu_count: The count of visible GPUs. Each process sees one, assigned round-robin.

    Raises:
        InputError: A process failed. The others have finished first.
    """
    all_devices = ",".join(map(str, range(gpu_count)))
    visible_devices = os.getenv("CUDA_VISIBLE_DEVICES", all_devices).split(",")
    thread_count = max(count_available_cores() // process_count, 1)
    environments = []
    for process_index in range(process_count):
        environment = {"OMP_NUM_THREADS": str(thread_count)}
        if gpu_count:
            environment["CUDA_VISIBLE_DEVICES"] = visible_devices[process_index % gpu_count]
        environments.append(environment)
    handlers = [partial(_run_with_environment, work)] * process_count
    list(run_in_processes(handlers, environments, fail_fast=False))


def _run_with_environment(work: Callable[[], None], environment: Mapping[str, str]) -> None:
    os.environ.update(environment)
    import torch

    # Unpickling `work` may have imported torch before the variable was set.
    torch.set_num_threads(int(environment["OMP_NUM_THREADS"]))
    work()
