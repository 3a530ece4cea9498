"""Score a masked or causal model, or a detector, on BLiMP, or on your own minimal pairs."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from synclm_fairseq import api
from synclm_fairseq.cli.flags import (
    MODEL_HELP,
    CommandOutput,
    add_options,
    add_result_directory_flag,
    get_option_values,
)
from synclm_fairseq.evaluation.options import BlimpOptions

if TYPE_CHECKING:
    from synclm_fairseq.evaluation.blimp import BlimpResult

_METHOD_TITLES = {"one_prefix": "One prefix", "two_prefix": "Two prefixes", "accuracy": "Sentence"}


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the arguments of `synclm blimp` on `parser`."""
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument(
        "pairs", type=Path, metavar="BLIMP_DIR", help="a directory or one file of minimal pairs"
    )
    add_result_directory_flag(parser)
    add_options(parser, BlimpOptions)


def format_result(result: "BlimpResult") -> str:
    """Return the accuracies in `result` as tables: by paradigm, by phenomenon and overall."""
    from synclm_fairseq.console import format_percent, format_table

    methods = list(result.pair_counts)

    def format_row(name: str, scores: Mapping[str, float]) -> list[str]:
        cells = [format_percent(scores[method]) if method in scores else "" for method in methods]
        return [name, *cells]

    paradigm_rows = [format_row(*group) for group in result.paradigm_scores.items()]
    phenomenon_rows = [format_row(*group) for group in result.phenomenon_scores.items()]
    intervals = [
        f"{format_percent(lower_bound)} to {format_percent(upper_bound)}"
        for lower_bound, upper_bound in result.intervals.values()
    ]
    rows_by_title = {"Paradigm": paradigm_rows}
    if phenomenon_rows != paradigm_rows:
        rows_by_title["Phenomenon"] = phenomenon_rows
    rows_by_title["Overall"] = [
        format_row("Accuracy", result.scores),
        ["95% interval", *intervals],
        ["Pairs", *(f"{count:,}" for count in result.pair_counts.values())],
    ]
    method_titles = [_METHOD_TITLES[method] for method in methods]
    return "\n\n".join(
        format_table([title, *method_titles], rows) for title, rows in rows_by_title.items()
    )


def run_command(arguments: Namespace) -> CommandOutput:
    """Run `synclm blimp` with the parsed `arguments`."""
    options = get_option_values(BlimpOptions, arguments)
    result = api.score_blimp(arguments.model, arguments.pairs, out=arguments.out, **options)
    return result.to_dict(), format_result(result)
