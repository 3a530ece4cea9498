"""Train on a small bundled corpus, and show what the model has learned on held-out text."""

__lazy_modules__ = ["synclm_fairseq.console"]  # `synclm --help` does not need it.

import textwrap
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from synclm_fairseq import api
from synclm_fairseq.cli.flags import (
    MODEL_HELP,
    CommandOutput,
    accept_fairseq_flags,
    add_options,
    get_option_values,
)
from synclm_fairseq.cli.pretrain import format_result
from synclm_fairseq.console import format_percent, format_table
from synclm_fairseq.pretraining.options import DEMO_MODEL, DEMO_OUTPUT_DIRECTORY, PretrainOptions
from synclm_fairseq.training_server import open_training_server

if TYPE_CHECKING:
    from synclm_fairseq.pretraining.demo_detection import DetectionDemo
    from synclm_fairseq.pretraining.demo_parsing import ParsingDemo

_EXAMPLE_COUNT = 3
_LINE_WIDTH = 100
_LABEL_WIDTH = 10


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `synclm demo` to `parser`."""
    parser.add_argument(
        "--init-from",
        default=DEMO_MODEL,
        metavar="MODEL",
        help=f"{MODEL_HELP} (default: %(default)s)",
    )
    parser.add_argument(
        "--out",
        default=DEMO_OUTPUT_DIRECTORY,
        type=Path,
        metavar="RUN",
        help="output directory (default: %(default)s)",
    )
    add_options(parser, PretrainOptions)
    accept_fairseq_flags(parser)


def _wrap_text(text: str, label: str = "") -> str:
    prefix = f"  {label}".ljust(_LABEL_WIDTH) if label else ""
    return textwrap.fill(
        text, _LINE_WIDTH, initial_indent=prefix, subsequent_indent=" " * len(prefix)
    )


def _format_detection(demo: "DetectionDemo") -> str:
    introduction = (
        f"Finding errors. Synthetic errors were put into {len(demo.sentences)} sentences that "
        'were not trained on. "After" is the trained detector.'
    )
    columns = {"Words": demo.total}
    if demo.before is not None:
        columns["Flagged before"] = demo.before
        introduction += (
            " The initial model has no detector, so it flags its least probable words, as many as "
            "the detector does."
        )
    columns["Flagged after"] = demo.after
    row_labels = ("Misspelled", "In a grammar error", "Correct (fewer is better)")
    rows = [
        [label, *map(str, counts)]
        for label, *counts in zip(row_labels, *columns.values(), strict=True)
    ]
    sections = [
        _wrap_text(introduction),
        format_table(["", *columns], rows),
        "The first sentences with an error:",
    ]
    examples = [sentence for sentence in demo.sentences if sentence.is_error.any()]
    for example in examples[:_EXAMPLE_COUNT]:
        marks_by_label = {
            "errors": example.is_error,
            "before": example.is_flagged_before,
            "after": example.is_flagged_after,
        }
        lines = [
            _wrap_text(example.mark_words(is_marked), label)
            for label, is_marked in marks_by_label.items()
            if is_marked is not None
        ]
        sections.append("\n".join(lines))
    return "\n\n".join(sections)


def _format_parsing(demo: "ParsingDemo") -> str:
    introduction = (
        f"Parsing without a parser. Each of {demo.sentence_count} sentences that were not trained "
        "on gets the tree that joins its most similar words. The initial model has no arc head, "
        "so it uses the hidden states of its best layer. (A probe that is trained on them does "
        "better: see `synclm probe`.)"
    )
    example_lines = [f"{demo.example_text}  (* marks a wrong arc)"]
    for label, score in (("before", demo.before), ("after", demo.after)):
        arcs = [arc if is_correct else f"*{arc}" for arc, is_correct in score.example_arcs]
        example_lines.append(_wrap_text(" ".join(arcs), label))
    header = ["", "Linear baseline", "Before", "After"]
    scores = (demo.linear_baseline, demo.before, demo.after)
    row = ["Dependency arcs found (UUAS)", *(f"{format_percent(score.uuas)}%" for score in scores)]
    sections = [_wrap_text(introduction), "\n".join(example_lines), format_table(header, [row])]
    return "\n\n".join(sections)


def run_command(arguments: Namespace) -> CommandOutput:
    """Run `synclm demo` with the parsed `arguments`."""
    with open_training_server():  # its imports run in parallel with those of `api`
        result = api.run_demo(
            init_from=arguments.init_from,
            out=arguments.out,
            training_flags=arguments.training_flags,
            **get_option_values(PretrainOptions, arguments),
        )
    sections = [format_result(result.pretrained)]
    if result.comparison.detection is not None:
        sections.append(_format_detection(result.comparison.detection))
    if result.comparison.parsing is not None:
        sections.append(_format_parsing(result.comparison.parsing))
    return result.to_dict(), "\n\n\n".join(sections)
