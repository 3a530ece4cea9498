"""Write a checkpoint as an ordinary Hugging Face or fairseq model."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from synclm_fairseq import api
from synclm_fairseq.cli.flags import MODEL_HELP, CommandOutput


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `synclm export` to `parser`."""
    parser.add_argument("model", metavar="CHECKPOINT", help=f"{MODEL_HELP}, or a fine-tuning RUN")
    parser.add_argument(
        "--to", choices=("hf", "fairseq"), default="hf", help="output format (default: hf)"
    )
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="output directory")
    parser.add_argument(
        "--overwrite", action="store_true", help="replace an earlier export, keeping your edits"
    )


def run_command(arguments: Namespace) -> CommandOutput:
    """Export the pretrained or fine-tuned model in `arguments`, and format the result."""
    result = api.export_model(
        arguments.model, to=arguments.to, out=arguments.out, overwrite=arguments.overwrite
    )
    text = (
        f"The model is in {result.output_directory}. "
        f"Its logits match ours within {result.logit_difference:.1e}."
    )
    return result.to_dict(), text
