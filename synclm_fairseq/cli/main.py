"""Parses the command line, runs one subcommand, and prints its result or its error.

A subcommand is a module of this package with `add_arguments(parser)` and `run_command(arguments)`.
Its docstring is its help text.
"""

import argparse
import importlib
import json
import logging
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from synclm_fairseq import __version__
from synclm_fairseq.call_context import enter_call
from synclm_fairseq.cli.flags import add_command
from synclm_fairseq.errors import InputError
from synclm_fairseq.startup import raise_gc_threshold, run_and_exit

COMMAND_NAMES = (
    "pretrain",
    "demo",
    "parse",
    "binarize",
    "inspect",
    "export",
    "detect",
    "finetune",
    "predict",
    "blimp",
    "perplexity",
    "report",
    "probe",
    "attention",
    "constituents",
)
_SIGNAL_STATUS_OFFSET = 128  # A shell reports termination by signal N as status 128 + N.


def build_parser() -> argparse.ArgumentParser:
    """Build the parser of `synclm`, with a subparser for each of `COMMAND_NAMES`."""
    parser = argparse.ArgumentParser(
        prog="synclm",
        description="Continue the pre-training of an encoder with syntactic objectives.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMAND_NAMES:
        module = importlib.import_module(f"synclm_fairseq.cli.{name}")
        subparser = add_command(subparsers, name, module.__doc__)
        module.add_arguments(subparser)
        subparser.set_defaults(run_command=module.run_command)
    return parser


def _parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    arguments, unknown_flags = build_parser().parse_known_args(argv)
    if "training_flags" in arguments:  # See `accept_fairseq_flags`.
        arguments.training_flags = unknown_flags
    elif unknown_flags:
        arguments.parser.error(f"unrecognized arguments: {' '.join(unknown_flags)}")
    return arguments


def _exit_on_signal(signal_number: int, frame: object) -> NoReturn:
    """Raise `SystemExit`, so that `finally` blocks remove temporary files and child processes."""
    sys.exit(_SIGNAL_STATUS_OFFSET + signal_number)


def main(argv: Sequence[str] | None = None) -> int:
    """Run `synclm` on `argv`, or on the process's arguments, and return the exit status."""
    if argv is None:
        raise_gc_threshold()
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    arguments = _parse_arguments(argv)
    from synclm_fairseq.console import print_result

    logging.basicConfig()  # Otherwise importing fairseq enables every library's debug messages.
    signal.signal(signal.SIGTERM, _exit_on_signal)
    try:
        with enter_call(verbose=True, owns_process=True):
            json_object, text = arguments.run_command(arguments)
        if "json" in arguments:
            print_result(json.dumps(json_object))
        elif text:  # A command that streams its output returns no text.
            print_result(text)
    except BrokenPipeError:
        return _SIGNAL_STATUS_OFFSET + signal.SIGPIPE
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted. Run the same command to resume.", file=sys.stderr)
        return _SIGNAL_STATUS_OFFSET + signal.SIGINT
    return 0


def run_program() -> NoReturn:
    """Run `synclm` as the whole of this process."""
    run_and_exit(main)
