"""Write the token, tree and annotation streams of raw text or a treebank."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from synclm_fairseq import api
from synclm_fairseq.cli.flags import (
    MODEL_HELP,
    CommandOutput,
    add_corpus_flags,
    add_options,
    get_option_values,
)
from synclm_fairseq.preprocessing.options import ParseOptions


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `synclm parse` to `parser`."""
    add_corpus_flags(parser)
    parser.add_argument("--tokenizer", required=True, metavar="MODEL", help=MODEL_HELP)
    parser.add_argument(
        "--out", required=True, type=Path, metavar="DIR", help="output directory for the streams"
    )
    parser.add_argument(
        "--hold-out",
        action="store_true",
        help="without --valid, take a validation set from --train",
    )
    add_options(parser, ParseOptions)


def run_command(arguments: Namespace) -> CommandOutput:
    """Write the streams that `arguments` describe, and return their manifest and its summary."""
    result = api.parse(
        train=arguments.train,
        valid=arguments.valid,
        tokenizer=arguments.tokenizer,
        out=arguments.out,
        hold_out=arguments.hold_out,
        **get_option_values(ParseOptions, arguments),
    )
    text = f"{result.manifest.format_summary()}\nThe streams are in {result.directory}"
    return result.to_dict(), text
