"""Parse and binarize a corpus, train on it, export the model, and score it before and after."""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from synclm_fairseq import api
from synclm_fairseq.cli.flags import (
    MODEL_HELP,
    CommandOutput,
    accept_fairseq_flags,
    add_corpus_flags,
    add_options,
    get_option_values,
)
from synclm_fairseq.preprocessing.options import ParseOptions
from synclm_fairseq.pretraining.options import PretrainOptions
from synclm_fairseq.training_server import open_training_server

if TYPE_CHECKING:
    from synclm_fairseq.pretraining.pipeline import PretrainResult


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `synclm pretrain` to `parser`."""
    add_corpus_flags(parser, required=False)
    parser.add_argument(
        "--data", default="", help="the output of `synclm binarize`, instead of --train and --valid"
    )
    parser.add_argument("--init-from", required=True, metavar="MODEL", help=MODEL_HELP)
    parser.add_argument(
        "--out",
        required=True,
        type=Path,
        metavar="RUN",
        help="output directory; the model is exported to RUN/model",
    )
    add_options(parser, PretrainOptions)
    add_options(parser, ParseOptions)
    accept_fairseq_flags(parser)


def format_result(result: "PretrainResult") -> str:
    """Format the held-out scores and the exports' directories in `result` as text."""
    from synclm_fairseq.console import format_table

    table = format_table(result.scores.format_header(), result.scores.format_rows())
    text = f"{table}\n\nThe model is in {result.model_directory}"
    if result.control_directory is not None:
        text += f"\nThe control is in {result.control_directory}"
    if result.detector_directory is None:
        return text
    run_argument = shlex.quote(str(result.detector_directory.parent))
    return (
        f"{text}\nThe detector is in {result.detector_directory}\n"
        f'To find errors: synclm detect {run_argument} --text "SENTENCE"'
    )


def run_command(arguments: Namespace) -> CommandOutput:
    """Run `synclm pretrain` with the parsed `arguments`."""
    with open_training_server():  # its imports run in parallel with those of `api`
        result = api.pretrain(
            train=arguments.train,
            valid=arguments.valid,
            data=arguments.data,
            init_from=arguments.init_from,
            out=arguments.out,
            training_flags=arguments.training_flags,
            **get_option_values(PretrainOptions, arguments),
            **get_option_values(ParseOptions, arguments),
        )
    return result.to_dict(), format_result(result)
