"""Write all streams in fairseq's binary format, as one DATA directory."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from synclm_fairseq import api
from synclm_fairseq.cli.flags import CommandOutput


def add_arguments(parser: ArgumentParser) -> None:
    """Add the flags of `synclm binarize` to `parser`."""
    parser.add_argument(
        "streams_directory", type=Path, metavar="DIR", help="the --out of `synclm parse`"
    )
    parser.add_argument(
        "--destdir", required=True, type=Path, metavar="DATA", help="output directory"
    )
    parser.add_argument("--workers", type=int, default=0, help="processes; 0 uses every core")
    parser.add_argument("--overwrite", action="store_true", help="replace other data in DATA")


def run_command(arguments: Namespace) -> CommandOutput:
    """Binarize the streams that `arguments` name, and return the manifest and its location."""
    result = api.binarize(
        arguments.streams_directory,
        destdir=arguments.destdir,
        workers=arguments.workers,
        overwrite=arguments.overwrite,
    )
    return result.to_dict(), f"The binarized data is in {result.directory}"
