"""Find grammatical errors in text, or score a detector on a labelled file."""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

from synclm_fairseq import api
from synclm_fairseq.cli.flags import CommandOutput, add_options, get_option_values
from synclm_fairseq.detection.options import DetectOptions
from synclm_fairseq.errors import InputError

if TYPE_CHECKING:
    from synclm_fairseq.detection.find_errors import LineResult
    from synclm_fairseq.detection.task_scores import TaskScores

_START_UNDERLINE = "\x1b[4m"
_END_UNDERLINE = "\x1b[24m"


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `synclm detect` to `parser`."""
    parser.add_argument(
        "run_path",
        type=Path,
        metavar="RUN",
        help="the --out of `synclm pretrain`, its detector, or a fairseq checkpoint or directory",
    )
    parser.add_argument(
        "input_name",
        nargs="?",
        metavar="FILE",
        help="text with one sentence on each line (default: -, standard input)",
    )
    parser.add_argument(
        "--text", nargs="+", action="extend", default=[], help="sentences, instead of FILE"
    )
    add_options(parser, DetectOptions)


def _format_line_result(result: "LineResult") -> str:
    """Format `result` for a terminal: the text with its errors underlined, and a list of them."""
    from synclm_fairseq.console import strip_control_characters

    text = strip_control_characters(result.text)  # preserves the offsets
    segments = []
    error_lines = []
    offset = 0
    for error in result.errors:
        word = text[error.start : error.end]
        segments += [text[offset : error.start], _START_UNDERLINE, word, _END_UNDERLINE]
        offset = error.end
        error_lines.append(f"    {word}: {error.label} {error.probability:.2f}")
    segments.append(text[offset:])
    heading = f"{result.line_number}: {''.join(segments)}  (acceptable {result.acceptability:.2f})"
    return "\n".join([heading, *error_lines])


def _print_line_results(results: Iterable["LineResult"]) -> None:
    """Print each of `results` once it is computed: as text on a terminal, else as JSON."""
    from synclm_fairseq.console import print_result

    is_terminal = sys.stdout.isatty()
    with suppress(BrokenPipeError):  # A reader such as `head` has exited.
        for result in results:
            output = _format_line_result(result) if is_terminal else json.dumps(result.to_dict())
            print_result(output)


def _format_task_scores(result: "TaskScores") -> str:
    from synclm_fairseq.console import format_percent, format_table

    rows = [[metric, format_percent(score)] for metric, score in result.scores.items()]
    table = format_table([result.task.title, "%"], rows)
    return f"{table}\n\n{result.example_count:,} sentences, at --threshold {result.threshold:g}"


def run_command(arguments: Namespace) -> CommandOutput:
    """Run `synclm detect` with the parsed `arguments`."""
    options = get_option_values(DetectOptions, arguments)
    if arguments.text and arguments.input_name is not None:
        raise InputError("Give either FILE or --text.")
    if task := options.pop("task"):
        input_name = None if arguments.input_name == "-" else arguments.input_name
        task_scores = cast(
            "TaskScores", api.detect_errors(arguments.run_path, input_name, task=task, **options)
        )
        return task_scores.to_dict(), _format_task_scores(task_scores)

    detector = api.Detector(arguments.run_path, **options)
    results: Iterable[LineResult]
    if arguments.text:
        results = [result for result in detector(arguments.text) if result.text.strip()]
    else:
        results = detector.scan_file(arguments.input_name or "-")
    if "json" in arguments:
        return {"sentences": [result.to_dict() for result in results]}, ""
    _print_line_results(results)
    return {}, ""
