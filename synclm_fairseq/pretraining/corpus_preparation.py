"""The `parse` and `binarize` steps of `synclm pretrain`, with only the trees that it needs."""

from dataclasses import asdict, replace
from pathlib import Path

from synclm_fairseq.console import log_command, log_message
from synclm_fairseq.corpus.streams.manifest import Manifest
from synclm_fairseq.corpus.tokenizers.vocabulary import Vocabulary
from synclm_fairseq.errors import InputError
from synclm_fairseq.options import format_flag
from synclm_fairseq.preprocessing.binarize import binarize
from synclm_fairseq.preprocessing.options import ParseOptions
from synclm_fairseq.preprocessing.parse import PARSES_DIRECTORY, parse_corpus
from synclm_fairseq.pretraining.request import PretrainRequest, SourcesBySplit

_STREAMS_DIRECTORY = "streams"
_DATA_DIRECTORY = "data"


def select_trees(
    request: PretrainRequest, *, needs_constituency: bool, allow_changes: bool
) -> PretrainRequest:
    """Return `request`, changed so that constituency trees are parsed only if they are needed.

    If `--data` is that of a run that skipped them, the input becomes that run's parses.

    Args:
        request: The arguments as given.
        needs_constituency: Whether the objective has the phrase loss.
        allow_changes: The task's `--allow-changes`, which permits new data.

    Raises:
        InputError: If the trees are needed, and a flag or the run's checkpoint excludes them.
    """
    options = request.parse_options
    if not needs_constituency:
        return replace(request, parse_options=replace(options, skip_constituency=True))
    if options.skip_constituency:
        raise InputError("The phrase loss needs the trees that --skip-constituency leaves out.")
    is_data_fixed = request.checkpoint_path.exists() and not allow_changes
    if is_data_fixed and _skips_constituency(request.output_directory / _DATA_DIRECTORY):
        raise InputError(
            f"The run in {request.output_directory} has no phrase loss, and adding one changes its "
            "data. Choose another --out, or pass --allow-changes."
        )
    data_directory = Path(request.binarized_data)
    if not request.binarized_data or any(request.input_paths.values()):
        return request
    parses_directory = data_directory.resolve().parent / _STREAMS_DIRECTORY / PARSES_DIRECTORY
    if not (_skips_constituency(data_directory) and parses_directory.is_dir()):
        return request
    log_message(f"Adding the constituency trees that {data_directory} lacks to its parses.")
    manifest = Manifest.require(data_directory)
    language = options.lang or (manifest.parser.language if manifest.parser else "")
    split_directories = (parses_directory / split for split in manifest.splits)
    return replace(
        request,
        input_paths={path.name: [str(path)] for path in split_directories if path.is_dir()},
        binarized_data="",
        parse_options=replace(options, lang=language),
    )


def parse_and_binarize(
    request: PretrainRequest, sources: SourcesBySplit, vocabulary: Vocabulary, original_data: str
) -> str:
    """Write the run's streams and binarized data, and return the DATA argument.

    Args:
        request: The result of `select_trees`.
        sources: Its input files.
        vocabulary: The tokenizer and its symbols.
        original_data: The `--data` that `select_trees` replaced, whose text the streams must have.
    """
    options = request.parse_options
    streams_directory = request.output_directory / _STREAMS_DIRECTORY
    data_directory = request.output_directory / _DATA_DIRECTORY
    parse_flags = _format_parse_flags(request, sources)
    log_command("synclm", "parse", *parse_flags, "--out", streams_directory)
    manifest = parse_corpus(
        sources, vocabulary, request.model_name, streams_directory, options, hold_out=True
    )
    log_message(manifest.format_summary())
    if original_data:
        _validate_same_corpus(manifest, Path(original_data))
    has_gained_trees = _skips_constituency(data_directory) and not manifest.skips_constituency
    if has_gained_trees and options.skip_constituency and request.checkpoint_path.exists():
        return str(data_directory)  # another command added them, and the run keeps its data
    log_command("synclm", "binarize", streams_directory, "--destdir", data_directory)
    binarize(streams_directory, data_directory, overwrite=options.overwrite or has_gained_trees)
    return str(data_directory)


def _skips_constituency(directory: Path) -> bool:
    manifest = Manifest.read(directory)
    return manifest is not None and manifest.skips_constituency


def _validate_same_corpus(manifest: Manifest, data_directory: Path) -> None:
    expected = Manifest.require(data_directory)
    if manifest.splits != expected.splits:  # as when a treebank was among its input
        raise InputError(
            f"{data_directory} lacks the constituency trees of the phrase loss, and its parses do "
            "not give the same tokens. Give its --train and --valid instead of --data."
        )
    parser = manifest.parser
    if parser and expected.parser and parser.model_checksums != expected.parser.model_checksums:
        raise InputError(
            f"{data_directory} was parsed with other Stanza models. Give its --stanza-package and "
            "--stanza-dir, with --overwrite."
        )


def _format_parse_flags(request: PretrainRequest, sources: SourcesBySplit) -> list[object]:
    flags: list[object] = []
    for split in sources:
        flags += [f"--{split}", *request.input_paths[split]]
    if "valid" not in sources:
        flags.append("--hold-out")
    has_parser = bool(request.parse_options.lang)
    for name, value in asdict(request.parse_options).items():
        if value == getattr(ParseOptions, name) or (name == "skip_constituency" and not has_parser):
            continue
        flags.append(format_flag(name))
        if value is not True:
            flags.append(value)
    return [*flags, "--tokenizer", request.model_name]
