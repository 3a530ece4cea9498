"""Log messages and progress bars on standard error, and the formatting of results as text."""

import logging
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from tabulate import tabulate
from tqdm import tqdm

from synclm_fairseq.call_context import is_verbose
from synclm_fairseq.errors import report_full_disk

_TERMINAL_REFRESH_SECONDS = 0.3
_LOG_FILE_REFRESH_SECONDS = 30
_MIN_TOTAL_WITH_SI_PREFIX = 10**6
_CONTROL_CHARACTER_PATTERN = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
_MARKDOWN_SYNTAX_PATTERN = re.compile(r"[\\`*_\[\]<>|#&$~!@]|:(?=\S)")


def log_message(message: str) -> None:
    """Print `message` to standard error, above any progress bar. A quiet call logs it instead."""
    if not is_verbose():
        logging.getLogger("synclm_fairseq").info(message)
    elif sys.stderr.isatty():
        tqdm.write(message, file=sys.stderr)
    else:
        print(message, file=sys.stderr)


@contextmanager
def guard_standard_output() -> Iterator[TextIO]:
    """Yield standard output, for a block that writes results to it and flushes them.

    Raises:
        BrokenPipeError: If the reader has exited, as `head` does.
        DiskFullError: If standard output is a file on a full disk.
    """
    with report_full_disk("Standard output"):
        try:
            yield sys.stdout
        except OSError:  # The interpreter's last flush would raise again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise


def print_result(text: str) -> None:
    """Print `text` to standard output, and flush it. See `guard_standard_output` for errors."""
    with guard_standard_output() as output:
        print(text, file=output, flush=True)


def log_command(*arguments: object) -> None:
    """Print `arguments` to standard error as a shell command that the user can run."""
    log_message(f"\n$ {shlex.join(map(str, arguments))}")


def strip_control_characters(text: str) -> str:
    """Replace newlines, control characters and all that XML forbids in `text` with spaces."""
    return _CONTROL_CHARACTER_PATTERN.sub(" ", text)


def escape_markdown(text: str) -> str:
    """Escape untrusted `text`, so that Markdown renders it literally on one line."""
    return _MARKDOWN_SYNTAX_PATTERN.sub(r"\\\g<0>", strip_control_characters(text))


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage without the sign: 0.1234 gives `12.3`."""
    return f"{100 * fraction:.1f}"


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Format `rows` under `header`, the first column aligned left and the others right."""
    cells = [[strip_control_characters(cell) for cell in row] for row in (header, *rows)]
    alignments = ["left", *("right" for _ in header[1:])]
    return tabulate(cells, "firstrow", disable_numparse=True, colalign=alignments)


class _LogFileProgressBar(tqdm):
    """Prints each refresh on a new line, because a log file cannot be redrawn."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None:
            log_message(str(self))
        return False


def create_progress_bar(label: str, unit: str, total: int | None = None, initial: int = 0) -> tqdm:
    """Create a progress bar on standard error. It appears only if the work takes some time.

    Args:
        label: The text before the bar.
        unit: The plural name of what is counted.
        total: The final count, if it is known.
        initial: The count that an earlier invocation has completed.
    """
    is_terminal = sys.stderr.isatty()
    bar_class = tqdm if is_terminal else _LogFileProgressBar
    refresh_seconds = _TERMINAL_REFRESH_SECONDS if is_terminal else _LOG_FILE_REFRESH_SECONDS
    return bar_class(
        desc=label,
        unit=f" {unit}",
        total=total,
        initial=initial,
        mininterval=refresh_seconds,
        miniters=1,
        delay=refresh_seconds,
        leave=False,
        disable=not is_verbose(),
        unit_scale=not total or total >= _MIN_TOTAL_WITH_SI_PREFIX,
    )
