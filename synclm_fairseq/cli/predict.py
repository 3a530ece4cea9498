"""Label new text with a fine-tuned model."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from synclm_fairseq import api
from synclm_fairseq.cli.flags import CommandOutput, add_options, get_option_values
from synclm_fairseq.errors import InputError
from synclm_fairseq.finetuning.prediction.options import PredictOptions


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("run_path", type=Path, metavar="RUN", help="the --out of `synclm finetune`")
    parser.add_argument(
        "input_path",
        type=Path,
        metavar="FILE",
        help="a table, a text on each line, or the task's data; - is standard input",
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="write the input's rows with their predictions to this .csv, .tsv or .jsonl file",
    )
    add_options(parser, PredictOptions)


def run_command(arguments: Namespace) -> CommandOutput:
    """Predict as the parsed `arguments` specify."""
    inputs = (arguments.run_path, arguments.input_path)
    options = get_option_values(PredictOptions, arguments)
    output_path: Path | None = arguments.out
    if output_path is not None:
        file = api.predict(*inputs, out=output_path, **options)
        return file.to_dict(), f"Wrote {file.row_count:,} rows to {file.path}."
    if "json" in arguments:
        if arguments.output_format != "auto":
            raise InputError("--json and --output-format both print the predictions. Add --out.")
        return api.predict(*inputs, out=None, **options).to_dict(), ""

    from synclm_fairseq.finetuning.prediction.command import write_predictions

    write_predictions(*inputs, None, PredictOptions(**options))  # streams to standard output
    return {}, ""
