"""Errors that are reported to the user as one message, without a traceback."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_RUST_ERRNO_PATTERN = re.compile(r"\(os error (\d+)\)")


class InputError(Exception):
    """Invalid input or options. The message names the location, the cause and the remedy."""


class DiskFullError(InputError):
    """A write failed for lack of space, quota or permitted file size."""


def summarize_error(error: BaseException) -> str:
    """Return the first line of a library's `error`, or its class name, to quote in a message."""
    first_line = str(error).strip().partition("\n")[0]
    return first_line or type(error).__name__


def _find_disk_full_errno(error: BaseException | None) -> int | None:
    """Search `error` and the errors in whose handling it was raised.

    torch raises `RuntimeError` while it handles the `OSError`, and safetensors has the errno only
    in its message.
    """
    while error is not None:
        error_number = getattr(error, "errno", None)
        if error_number is None and (match := _RUST_ERRNO_PATTERN.search(str(error))):
            error_number = int(match[1])
        if error_number in _DISK_FULL_ERRNOS:
            return error_number
        error = error.__context__
    return None


@contextmanager
def report_full_disk(path: object) -> Iterator[None]:
    """Raise `DiskFullError`, which names `path`, if the block fails for lack of disk space."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if (error_number := _find_disk_full_errno(error)) is None:
            raise
        raise DiskFullError(
            f"{path} could not be saved: the disk is full ({os.strerror(error_number)}). Earlier "
            "results are intact. Free some disk space, and run the same command again."
        ) from error
