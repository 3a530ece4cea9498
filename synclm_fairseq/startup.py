"""Reducing the time that a process spends on its imports and on its exit."""

import atexit
import gc
import importlib
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import NoReturn

_LAUNCHER_MODULE = "synclm_compat.fairseq_launcher"
_GC_THRESHOLD = 50_000


def raise_gc_threshold() -> None:
    """Make the cyclic garbage collector run rarely. It would take a third of the import time."""
    gc.set_threshold(_GC_THRESHOLD)


@contextmanager
def import_in_background(module_names: Sequence[str]) -> Iterator[None]:
    """Import `module_names` in a thread during the block. A later import reports any failure."""
    with ThreadPoolExecutor(max_workers=1) as executor:
        for module_name in module_names:
            executor.submit(importlib.import_module, module_name)
        yield


def run_and_exit(main: Callable[[], int]) -> NoReturn:
    """Exit with the result of `main`, without the slow destruction of every imported module.

    Threads are joined, and the exit handlers that `main` and its imports register still run.
    """
    exit_status = None

    @atexit.register  # before all others, so that it runs last
    def exit_without_teardown() -> None:
        if exit_status is not None:
            for stream in (sys.stdout, sys.stderr):
                with suppress(OSError):  # `main` has flushed its results, and reported a failure
                    stream.flush()
            os._exit(exit_status)

    exit_status = main()
    sys.exit(exit_status)


def build_fairseq_command(tool: str, argument_lists: Sequence[Sequence[str]]) -> list[str]:
    """Return the command of one process that runs `fairseq-TOOL` on each of `argument_lists`."""
    return [
        sys.executable,
        "-m",
        _LAUNCHER_MODULE,
        f"fairseq_cli.{tool}",
        json.dumps(argument_lists),
    ]
