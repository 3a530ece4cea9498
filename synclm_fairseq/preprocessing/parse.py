"""`synclm parse`: split the input into shards, process them, and merge their outputs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from synclm_fairseq.console import create_progress_bar, log_message
from synclm_fairseq.corpus.readers.sources import Source, find_sources
from synclm_fairseq.corpus.readers.treebank import Paragraph
from synclm_fairseq.corpus.streams.manifest import (
    ENCODER_JSON_FILE,
    MANIFEST_FILE,
    Manifest,
    ParserInfo,
    TokenizerInfo,
)
from synclm_fairseq.corpus.streams.registry import STREAM_SPECS, get_registered_names
from synclm_fairseq.corpus.streams.text_files import (
    get_dictionary_path,
    get_stream_path,
    validate_stream_sizes,
)
from synclm_fairseq.corpus.tokenizers.byte_level_bpe import format_encoder_json
from synclm_fairseq.corpus.tokenizers.vocabulary import Vocabulary, format_dictionary
from synclm_fairseq.errors import InputError
from synclm_fairseq.files import hash_json, lock_output_directory, remove_path, write_text
from synclm_fairseq.preprocessing.cluster_jobs import run_on_cluster
from synclm_fairseq.preprocessing.executors import run_locally
from synclm_fairseq.preprocessing.merge import merge_shards
from synclm_fairseq.preprocessing.options import ParseOptions
from synclm_fairseq.preprocessing.shards import OUTPUT_SUFFIX, Shard, ShardInput, split_into_shards
from synclm_fairseq.preprocessing.stanza.deferred_constituency import (
    count_skipped_sentences,
    has_skipped_constituency,
)
from synclm_fairseq.preprocessing.stanza.resources import resolve_stanza_models
from synclm_fairseq.preprocessing.worker import ShardWorker

SHARDS_DIRECTORY = ".shards"  # temporary; it is deleted once the manifest is written
PARSES_DIRECTORY = "parses"

SourcesBySplit = Mapping[str, Sequence[Source]]


def find_inputs(
    input_names: Mapping[str, Sequence[str]], options: ParseOptions
) -> dict[str, list[Source]]:
    """Find the files of each split, and make every check that needs no model.

    Args:
        input_names: The files, directories and globs of "train" and, optionally, "valid".
        options: The options of `synclm parse`.

    Raises:
        InputError: An input is missing or unsupported, or raw text has no `options.lang`.
    """
    sources = {
        split: find_sources(names, split, options) for split, names in input_names.items() if names
    }
    if not options.lang and (source := _find_source_to_parse(sources, options)):
        need = "is raw text, which Stanza must parse"
        if source.is_treebank:
            need = "lacks its constituency trees, which Stanza must add"
        raise InputError(f"{source.path} {need}. Give --lang, such as en.")
    if "valid" in sources:
        sources["train"] = _exclude_validation_sources(sources["train"], sources["valid"])
    return sources


def _exclude_validation_sources(training: list[Source], validation: list[Source]) -> list[Source]:
    """Return `training` without the files of `validation`, unless it has no others."""
    validation_paths = {source.path.resolve() for source in validation}
    remaining = [source for source in training if source.path.resolve() not in validation_paths]
    if not remaining:
        log_message(
            f"{training[0].path} is in both --train and --valid. This data leakage inflates the "
            "validation scores."
        )
        return training
    if excluded_count := len(training) - len(remaining):
        log_message(
            f"Files of --train that are left out because --valid has them: {excluded_count:,}"
        )
    return remaining


def parse_corpus(
    sources: SourcesBySplit,
    vocabulary: Vocabulary,
    model_name: str,
    output_directory: Path,
    options: ParseOptions,
    *,
    hold_out: bool = False,
) -> Manifest:
    """Write the text streams, their dictionaries and the manifest. A rerun resumes.

    Args:
        sources: The result of `find_inputs`.
        vocabulary: The tokenizer and its symbols.
        model_name: The MODEL that `vocabulary` was loaded from, for the manifest.
        output_directory: The directory of the streams.
        options: The options of `synclm parse`.
        hold_out: Whether to take a valid split from train, if `sources` has none.

    Raises:
        InputError: The input is invalid, or `output_directory` holds other files of the same
            names and `options.overwrite` is not set.
    """
    needs_parser = _find_source_to_parse(sources, options) is not None
    stanza_models = resolve_stanza_models(options) if needs_parser else None
    worker = ShardWorker(vocabulary, options, stanza_models)
    hold_out = hold_out and "valid" not in sources
    splits = [*sources, "valid"] if hold_out else list(sources)
    with lock_output_directory(output_directory):
        previous_manifest = Manifest.read(output_directory)
        if previous_manifest and not options.overwrite:
            shards = [shard for shard, _ in _plan_shards(sources, worker, output_directory)]
            fingerprint = _compute_fingerprint(shards, hold_out=hold_out)
            if _check_up_to_date(previous_manifest, fingerprint, worker, output_directory):
                remove_path(output_directory / SHARDS_DIRECTORY)
                return previous_manifest
        elif not options.overwrite and not (output_directory / SHARDS_DIRECTORY).exists():
            _validate_outputs_absent(output_directory, splits)

        shards = _write_shard_inputs(sources, worker, output_directory)
        _relocate_cached_parses(shards, sources, output_directory)
        _validate_splits_nonempty(sources, shards)  # before hours of parsing
        _process_shards(shards, worker, output_directory)

        (output_directory / MANIFEST_FILE).unlink(missing_ok=True)
        merge_result = merge_shards(shards, splits, output_directory, hold_out=hold_out)
        dictionaries = _format_dictionaries(vocabulary, get_registered_names(), output_directory)
        for path, content in dictionaries.items():
            write_text(path, content)
        if previous_manifest:
            for split in previous_manifest.splits.keys() - splits:
                for stream_name in get_registered_names():
                    remove_path(get_stream_path(output_directory, split, stream_name))
        manifest = Manifest(
            fingerprint=_compute_fingerprint(shards, hold_out=hold_out),
            tokenizer=TokenizerInfo(
                model_name, vocabulary.fingerprint, has_unknown=vocabulary.has_unknown
            ),
            parser=_get_parser_info(worker),
            splits=merge_result.splits,
            counts=merge_result.counts,
            stream_names=get_registered_names(),
        )
        manifest.write(output_directory)
        remove_path(output_directory / SHARDS_DIRECTORY)
        return manifest


def _find_source_to_parse(sources: SourcesBySplit, options: ParseOptions) -> Source | None:
    """Return a source of raw text, or of parses to which `options` add constituency trees."""
    for source in (source for split in sources for source in sources[split]):
        may_need_trees = source.format == "conllu" and not options.skip_constituency
        if not source.is_treebank or (may_need_trees and has_skipped_constituency(source.path)):
            return source
    return None


def _get_parser_info(worker: ShardWorker) -> ParserInfo | None:
    if worker.stanza_models is None:
        return None
    return ParserInfo.from_dict(worker.stanza_models.description)


def _compute_fingerprint(shards: Sequence[Shard], *, hold_out: bool) -> str:
    # It omits the stream names, so that registering a stream does not invalidate finished data.
    return hash_json([[shard.path_prefix.name for shard in shards], hold_out])


def _check_up_to_date(
    manifest: Manifest, fingerprint: str, worker: ShardWorker, directory: Path
) -> bool:
    """Return whether the files of `manifest` are all complete.

    Raises:
        InputError: If its `fingerprint` differs, or a stream does not have its counts.
    """
    if manifest.fingerprint != fingerprint:
        raise InputError(
            f"{directory} holds streams made from other input, options or tokenizer. Choose "
            "another --out, or pass --overwrite, which reuses Stanza's parses."
        )
    if manifest.skips_constituency and not worker.options.skip_constituency:
        log_message(f"Adding constituency trees to {directory}")
        return False
    for split in manifest.splits:
        for stream_name in manifest.stream_names:
            if not get_stream_path(directory, split, stream_name).exists():
                return False
    validate_stream_sizes(directory, manifest)
    dictionaries = _format_dictionaries(worker.vocabulary, manifest.stream_names, directory)
    for path, content in dictionaries.items():
        if not path.exists() or path.stat().st_size < len(content.encode()):
            log_message(f"{path} is missing or truncated, so the streams are written again.")
            return False
    log_message(f"{directory} is up to date.")
    for stream_name in get_registered_names():
        if stream_name not in manifest.stream_names:
            log_message(f"It lacks the optional {stream_name} stream, which --overwrite adds.")
    return True


def _validate_outputs_absent(directory: Path, splits: Sequence[str]) -> None:
    paths = [directory / ENCODER_JSON_FILE]
    for stream_name in get_registered_names():
        paths += [get_stream_path(directory, split, stream_name) for split in splits]
        paths.append(get_dictionary_path(directory, stream_name))
    for path in paths:
        if path.exists():
            raise InputError(f"{path} already exists. Choose another --out, or --overwrite.")


def _validate_splits_nonempty(sources: SourcesBySplit, shards: Sequence[Shard]) -> None:
    nonempty_splits = {shard.split for shard in shards}
    for split, split_sources in sources.items():
        if split not in nonempty_splits:
            raise InputError(f"{split_sources[0].path} holds no text.")


def _plan_shards(
    sources: SourcesBySplit, worker: ShardWorker, output_directory: Path
) -> Iterator[tuple[Shard, ShardInput]]:
    """Yield each shard with its input. A file's name hashes all that affects its content."""
    options = worker.options
    directory = output_directory.absolute()
    parser_info = _get_parser_info(worker)
    model_checksums = parser_info.model_checksums if parser_info else None
    presegmented_layout = options.layout if options.layout in ("sentences", "words") else None
    parser_settings = [model_checksums, presegmented_layout]
    with create_progress_bar("Reading", "characters") as progress_bar:
        for split, split_sources in sources.items():
            for index, shard_input in enumerate(
                split_into_shards(split_sources, options, worker.vocabulary)
            ):
                key = shard_input.hash_content()
                parse_path = None
                completes_input = False
                if shard_input.is_raw_text:
                    key = hash_json([key, parser_settings, options.max_parsed_words])
                    parse_name = f"{index:06}-{key}.conllu.gz"
                    parse_path = directory / PARSES_DIRECTORY / split / parse_name
                elif parser_info and not options.skip_constituency:
                    paragraphs = (line for line in shard_input.lines if isinstance(line, Paragraph))
                    if completes_input := bool(count_skipped_sentences(paragraphs)):
                        key = hash_json([key, model_checksums])
                key = hash_json([key, worker.vocabulary.fingerprint, options.keep_malformed])
                path_prefix = directory / SHARDS_DIRECTORY / f"{split}-{index}-{key}"
                shard = Shard(
                    split,
                    shard_input.character_count,
                    path_prefix,
                    parse_path,
                    skips_constituency=options.skip_constituency,
                    completes_input=completes_input,
                )
                yield shard, shard_input
                progress_bar.update(shard.character_count)


def _write_shard_inputs(
    sources: SourcesBySplit, worker: ShardWorker, output_directory: Path
) -> list[Shard]:
    """Write the input file of each unfinished shard, and return all shards."""
    shards_directory = output_directory.absolute() / SHARDS_DIRECTORY
    shards_directory.mkdir(exist_ok=True)
    existing_outputs = set(shards_directory.glob(f"*{OUTPUT_SUFFIX}"))
    shards = []
    for shard, shard_input in _plan_shards(sources, worker, output_directory):
        if shard.output_path not in existing_outputs:
            shard.write_input(shard_input)
        shards.append(shard)
    if stale_outputs := existing_outputs - {shard.output_path for shard in shards}:
        log_message(
            f"The input, the options or the streams changed: {len(stale_outputs)} finished shards "
            "no longer apply."
        )
    return shards


def _relocate_cached_parses(
    shards: Sequence[Shard], sources: SourcesBySplit, output_directory: Path
) -> None:
    """Move each cached parse to the shard that now has its content, or else to `unused`.

    Parses are expensive, so none is deleted. One that is itself an input is not moved.
    """
    required_paths = {shard.parse_path for shard in shards if shard.parse_path}
    if not required_paths:
        return
    input_paths = {source.path.resolve() for split in sources for source in sources[split]}
    missing_paths = {_get_parse_key(path): path for path in required_paths if not path.exists()}
    parses_directory = output_directory.absolute() / PARSES_DIRECTORY
    for path in sorted(parses_directory.glob("*/[0-9]*.conllu.gz")):
        if path not in required_paths and path.resolve() not in input_paths:
            unused_path = parses_directory / "unused" / path.name
            target_path = missing_paths.pop(_get_parse_key(path), unused_path)
            target_path.parent.mkdir(exist_ok=True)
            path.replace(target_path)


def _get_parse_key(parse_path: Path) -> str:
    """Return the file name without the shard index, which identifies the content."""
    return parse_path.name.partition("-")[2]


def _process_shards(shards: Sequence[Shard], worker: ShardWorker, output_directory: Path) -> None:
    pending_shards = [shard for shard in shards if not shard.output_path.exists()]
    if finished_count := len(shards) - len(pending_shards):
        log_message(f"Resuming: {finished_count} of {len(shards)} shards are done.")
    if worker.options.cluster and pending_shards:
        log_directory = output_directory.absolute() / SHARDS_DIRECTORY / "jobs"
        finished_shards = run_on_cluster(worker, pending_shards, log_directory)
    else:
        finished_shards = run_locally(worker, pending_shards, worker.options.workers)
    total_size = sum(shard.character_count for shard in shards)
    finished_size = total_size - sum(shard.character_count for shard in pending_shards)
    with (
        closing(finished_shards),  # stops the workers if this loop is interrupted
        create_progress_bar("Parsing", "characters", total_size, finished_size) as progress_bar,
    ):
        for shard in finished_shards:
            progress_bar.update(shard.character_count)


def _format_dictionaries(
    vocabulary: Vocabulary, stream_names: Sequence[str], directory: Path
) -> dict[Path, str]:
    """Return the dictionaries of `stream_names`, and encoder.json, by their path in `directory`."""
    contents = {directory / ENCODER_JSON_FILE: format_encoder_json(vocabulary)}
    for spec in STREAM_SPECS:
        if spec.name in stream_names:
            dictionary = format_dictionary(spec.get_symbols(vocabulary.symbols))
            contents[get_dictionary_path(directory, spec.name)] = dictionary
    return contents
