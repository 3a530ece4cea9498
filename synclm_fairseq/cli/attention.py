"""Plot word-to-word attention, or measure how much of it follows a treebank's syntax."""

__lazy_modules__ = ["synclm_fairseq.console"]  # `synclm --help` does not need it.

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from synclm_fairseq import api
from synclm_fairseq.analysis.options import AttentionOptions
from synclm_fairseq.cli.flags import MODEL_HELP, CommandOutput, add_options, get_option_values
from synclm_fairseq.console import format_percent, format_table
from synclm_fairseq.errors import InputError

if TYPE_CHECKING:
    from synclm_fairseq.analysis.attention.statistics import AttentionStatistics

_TARGET_TYPE_HEADERS = {
    "neighbours": "Head and dependents",
    "phrase": "Same phrase",
    "adjacent": "Adjacent words",
}


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `synclm attention` to `parser`."""
    parser.add_argument("models", nargs="+", metavar="MODEL", help=f"one or two: {MODEL_HELP}")
    parser.add_argument("--out", type=Path, metavar="PICTURE", help="a .png, .svg or .pdf file")
    add_options(parser, AttentionOptions)


def run_command(arguments: Namespace) -> CommandOutput:
    """Analyze the models in `arguments`, and return the `--json` object and the text."""
    options = get_option_values(AttentionOptions, arguments)
    if arguments.out is None and (arguments.text or arguments.parse or not arguments.treebank):
        raise InputError("Give --out PICTURE to plot a sentence, or --treebank to measure.")
    result = api.analyze_attention(arguments.models, out=arguments.out, **options)
    tables = [
        _format_statistics(model_result.title, model_result.statistics)
        for model_result in result.models
        if model_result.statistics is not None
    ]
    return result.to_dict(), "\n\n".join(tables) or str(arguments.out)


def _format_statistics(title: str, statistics: "AttentionStatistics") -> str:
    target_types = list(statistics.overall)
    fractions_by_label = {
        f"layer {layer}": fractions for layer, fractions in statistics.by_layer.items()
    }
    fractions_by_label["these layers together"] = statistics.overall
    fractions_by_label["equal for each word"] = statistics.uniform_baseline
    headers = [_TARGET_TYPE_HEADERS[target_type] for target_type in target_types]
    rows = []
    for label, fractions in fractions_by_label.items():
        cells = [format_percent(fractions[target_type]) for target_type in target_types]
        rows.append([label, *cells])
    return format_table([title, *headers], rows)
