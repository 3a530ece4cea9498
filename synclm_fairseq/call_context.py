"""Who is calling: a program that uses `synclm_fairseq.api`, or a process of this package's own.

A process of our own prints its progress and may change process-wide settings. Inside another
program, a call prints only on request, and leaves such settings as it found them.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class _Call(NamedTuple):
    is_verbose: bool
    owns_process: bool
    cleanups: ExitStack


_current_call: ContextVar[_Call | None] = ContextVar("current_call", default=None)


@contextmanager
def enter_call(*, verbose: bool = False, owns_process: bool = False) -> Iterator[None]:
    """Mark the block as one call. In nested blocks, the outermost one's arguments apply.

    Args:
        verbose: Whether log messages and progress bars go to standard error.
        owns_process: Whether the process exists for this call alone, as a command's does.
    """
    if _current_call.get() is not None:
        yield
        return
    with ExitStack() as cleanups:
        token = _current_call.set(_Call(verbose, owns_process, cleanups))
        cleanups.callback(_current_call.reset, token)
        if not owns_process:
            # Importing fairseq calls `logging.basicConfig`, which a root handler makes a no-op.
            handler = logging.NullHandler()
            logging.root.addHandler(handler)
            cleanups.callback(logging.root.removeHandler, handler)
        yield


def is_verbose() -> bool:
    """Return whether to print log messages and progress bars."""
    call = _current_call.get()
    return call is None or call.is_verbose


def is_process_owner() -> bool:
    """Return whether irreversible, process-wide settings may be changed."""
    call = _current_call.get()
    return call is None or call.owns_process


def restore_after_call(restore: Callable[..., object], *arguments: object) -> None:
    """Inside another program, call `restore(*arguments)` when the current call ends."""
    call = _current_call.get()
    if call is not None and not call.owns_process:
        call.cleanups.callback(restore, *arguments)
