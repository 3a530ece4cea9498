"""Compare models' stored results, and test each model against a baseline."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from synclm_fairseq import api
from synclm_fairseq.cli.flags import CommandOutput, add_options, get_option_values
from synclm_fairseq.evaluation.options import ReportOptions


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the arguments of `synclm report` on `parser`."""
    parser.add_argument(
        "runs",
        nargs="+",
        type=Path,
        metavar="RUN",
        help="the --out of an evaluation, or any directory above it",
    )
    add_options(parser, ReportOptions)


def run_command(arguments: Namespace) -> CommandOutput:
    """Run `synclm report` with the parsed `arguments`."""
    result = api.build_report(arguments.runs, **get_option_values(ReportOptions, arguments))
    return result.to_dict(), result.text
