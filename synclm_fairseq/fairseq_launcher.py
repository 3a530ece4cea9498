"""Running fairseq-train as a subprocess, and reporting its progress from its log."""

import re
import signal
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Event, current_thread, main_thread

from tqdm import tqdm

from synclm_compat.fork_server import TrainingRequest
from synclm_fairseq.console import create_progress_bar, format_percent, log_command, log_message
from synclm_fairseq.errors import InputError, report_full_disk
from synclm_fairseq.startup import build_fairseq_command
from synclm_fairseq.training_log import LogRecord, is_score_name, parse_log_record
from synclm_fairseq.training_server import TrainingServer, open_training_server

_ERROR_PREFIX = "error: "
_FORWARDED_MESSAGE_PATTERN = re.compile(
    r"\| (?:WARNING|INFO) \| synclm_fairseq\S* \| (.*)|\| (Loaded checkpoint .*)"
)
_LOG_TAIL_LINES = 25
_LOG_TAIL_LINE_LENGTH = 300


def _format_metrics(metrics: Mapping[str, float]) -> str:
    """List the losses and scores in `metrics`. Scores are percentages, as in every table."""
    return ", ".join(
        f"{name} {format_percent(value)}" if is_score_name(name) else f"{name} {value:.3f}"
        for name, value in metrics.items()
        if is_score_name(name) or name in ("loss", "ppl")
    )


class _LogMonitor:
    """Reports the progress, validation scores and warnings in the trainer's output.

    Attributes:
        error_message: The trainer's last `error:` message, if any.
        log_tail: The last lines of the output, for the report of a crash.
    """

    def __init__(self, progress_bar: tqdm, trial_name: str) -> None:
        self.error_message = ""
        self.log_tail: deque[str] = deque(maxlen=_LOG_TAIL_LINES)
        self._progress_bar = progress_bar
        self._update_label = f"{trial_name}, update" if trial_name else "Update"
        self._training_summary = ""

    def process_line(self, line: str) -> None:
        """Handle one `line` of the trainer's output."""
        self.log_tail.append(line[:_LOG_TAIL_LINE_LENGTH])
        if line.startswith(_ERROR_PREFIX):
            self.error_message = line.removeprefix(_ERROR_PREFIX).strip()
        elif match := _FORWARDED_MESSAGE_PATTERN.search(line):
            log_message(match[1] or match[2])
        elif record := parse_log_record(line):
            self._report_metrics(record)

    def _report_metrics(self, record: LogRecord) -> None:
        summary = _format_metrics(record.metrics)
        if record.is_validation:
            prefix = f"{self._update_label} {record.update}: {self._training_summary}"
            log_message(f"{prefix}validation {summary}")
        else:
            self._training_summary = f"training loss {record.metrics['loss']:.3f}; "
            postfix = f"{record.metrics['wps']:.0f} tokens/s, {summary}"
            self._progress_bar.set_postfix_str(postfix, refresh=False)
            self._progress_bar.update(record.update - self._progress_bar.n)


def _build_torchrun_flags(process_count: int) -> list[str]:
    return ["--standalone", "--nproc-per-node", str(process_count), "--no-python"]


def _build_request(flags: Sequence[str], process_count: int) -> TrainingRequest:
    if process_count <= 1:
        # By default, fairseq would start one process for each GPU.
        arguments = [*flags, "--distributed-world-size", "1"]
        return TrainingRequest(arguments, build_fairseq_command("train", [arguments]))
    torchrun = [sys.executable, "-m", "torch.distributed.run"]
    torchrun += _build_torchrun_flags(process_count)
    return TrainingRequest(None, torchrun + build_fairseq_command("train", [flags]))


@contextmanager
def _forward_stop_signals(server: TrainingServer) -> Iterator[Event]:
    """Stop the trainer of `server` on SIGINT or SIGTERM. The event is set once one has arrived."""
    interrupted = Event()
    if current_thread() is not main_thread():  # only the main thread receives signals
        yield interrupted
        return

    def forward_signal(signal_number: int, frame: object) -> None:
        if not interrupted.is_set():
            interrupted.set()
            log_message("Stopping: the trainer saves its progress first.")
        server.terminate()

    previous_handlers = {
        signal_number: signal.signal(signal_number, forward_signal)
        for signal_number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield interrupted
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


def run_fairseq_train(
    flags: Sequence[str],
    process_count: int,
    total_updates: int | None,
    log_path: Path,
    trial_name: str = "",
) -> None:
    """Run fairseq-train to its end. Only progress, validation and errors reach the terminal.

    Runs within one `open_training_server` block share their imports.

    Args:
        flags: Its arguments, which must include `--log-format json`.
        process_count: The number of data-parallel processes. Several are started by torchrun.
        total_updates: The length of the progress bar, if it is known.
        log_path: The file to which all output is appended.
        trial_name: For one trial of a sweep, the prefix of its messages. The command of a trial
            is not printed.

    Raises:
        InputError: If the trainer fails.
        KeyboardInterrupt: After SIGINT or SIGTERM, once the trainer has saved and exited.
    """
    if "${" in str(log_path):
        raise InputError(
            f"fairseq reads '${{' in {log_path.parent} as a variable. Choose another --out."
        )
    if not trial_name:
        launcher = ["torchrun", *_build_torchrun_flags(process_count)] if process_count > 1 else []
        log_command(*launcher, "fairseq-train", *flags)
    with (
        report_full_disk(log_path),
        log_path.open("a", encoding="utf-8", buffering=1) as log_file,
        create_progress_bar(trial_name or "Training", "updates", total_updates) as progress_bar,
        open_training_server() as server,
        _forward_stop_signals(server) as interrupted,
    ):
        monitor = _LogMonitor(progress_bar, trial_name)

        def handle_line(line: str) -> None:
            log_file.write(line)
            monitor.process_line(line)

        exit_status = server.run_trainer(_build_request(flags, process_count), handle_line)
    if interrupted.is_set():
        raise KeyboardInterrupt
    if exit_status:
        raise InputError(
            monitor.error_message
            or f"fairseq-train ended with status {exit_status}. Run this command again to "
            f"resume. The end of {log_path}:\n{''.join(monitor.log_tail)}"
        )
