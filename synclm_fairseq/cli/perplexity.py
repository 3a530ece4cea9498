"""Compute the masked-LM loss on a text, to detect forgetting of other domains."""

from argparse import ArgumentParser, Namespace

from synclm_fairseq import api
from synclm_fairseq.cli.flags import (
    MODEL_HELP,
    CommandOutput,
    add_options,
    add_result_directory_flag,
    get_option_values,
)
from synclm_fairseq.evaluation.options import PerplexityOptions


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the arguments of `synclm perplexity` on `parser`."""
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("inputs", nargs="+", metavar="IN", help="text or treebanks, as for parse")
    add_result_directory_flag(parser)
    add_options(parser, PerplexityOptions)


def run_command(arguments: Namespace) -> CommandOutput:
    """Run `synclm perplexity` with the parsed `arguments`."""
    from synclm_fairseq.console import strip_control_characters

    options = get_option_values(PerplexityOptions, arguments)
    result = api.compute_perplexity(arguments.model, arguments.inputs, out=arguments.out, **options)
    text = (
        f"{strip_control_characters(arguments.model)}: loss {result.loss:.3f} nats, "
        f"perplexity {result.perplexity:.2f}, on {result.masked_token_count:,} masked tokens"
    )
    return result.to_dict(), text
