"""The binarized streams of a DATA argument, as blocks."""

import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import xxhash

from synclm_fairseq.arrays import IntArray
from synclm_fairseq.corpus.streams.block_index import BlockIndex
from synclm_fairseq.corpus.streams.manifest import Manifest
from synclm_fairseq.corpus.streams.mmap_file import MmapFile, find_parts
from synclm_fairseq.corpus.streams.parts import (
    DICTIONARY_FILE,
    Part,
    find_stream_names,
    open_parts,
    validate_dictionary,
)
from synclm_fairseq.corpus.streams.registry import select_stream_names
from synclm_fairseq.corpus.streams.text_files import get_stream_path
from synclm_fairseq.corpus.tokenizers.vocabulary import Vocabulary
from synclm_fairseq.errors import InputError
from synclm_fairseq.syntax.blocks import BOUNDARY_TOKEN_COUNT, find_block_bounds, pack_blocks
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from synclm_fairseq.syntax.tree_batch import JOIN_STREAM, TOKENS_STREAM, TreeBatch

CHUNK_TOKENS = 1 << 21  # tokens read at a time to find block bounds; far above any block length


def resolve_data_directories(data: str) -> list[Path]:
    """Split the DATA argument `data` at `os.pathsep` into its directories.

    If `data` as a whole is a directory, its name contains the separator, and it is not split.

    Raises:
        InputError: A directory lacks a required binarized stream. The message gives the commands
            that create it.
    """
    names = [data] if os.path.isdir(data) else data.split(os.pathsep)
    directories = [Path(name) for name in names if name]
    for directory in directories:
        _validate_data_directory(directory)
    return directories


def _validate_data_directory(directory: Path) -> None:
    if not directory.is_dir():
        raise InputError(f"{directory}: no such data directory.")
    input_argument = shlex.quote(str(directory))
    output_argument = shlex.quote(f"{directory.absolute()}-syntax")
    has_text_streams = get_stream_path(directory, "train", TOKENS_STREAM).exists()
    if has_text_streams and not (directory / TOKENS_STREAM).is_dir():
        raise InputError(
            f"{directory} is not binarized yet. Run: synclm binarize {input_argument} "
            f"--destdir {output_argument}"
        )
    if (directory / DICTIONARY_FILE).exists() and find_parts(directory, "train"):
        valid_flag = f" --valid {input_argument}" if find_parts(directory, "valid") else ""
        raise InputError(
            f"{directory} is binarized for fairseq's masked_lm task, and has no trees. These "
            "commands add them, and leave that directory unchanged:\n"
            f"  synclm parse --train {input_argument}{valid_flag} --lang en --tokenizer MODEL "
            f"--out {output_argument}\n"
            f"  synclm binarize {output_argument} --destdir {output_argument}/data"
        )
    for stream_name in select_stream_names(available_names=()):
        dictionary_path = directory / stream_name / DICTIONARY_FILE
        if not dictionary_path.exists():
            raise InputError(f"{dictionary_path} is missing. Run `synclm binarize`.")


def validate_tokenizer(directory: Path, vocabulary: Vocabulary, model_name: str) -> None:
    """Raise `InputError` unless DATA `directory` was tokenized with `model_name`'s `vocabulary`."""
    manifest = Manifest.read(directory)
    if manifest and manifest.tokenizer.fingerprint != vocabulary.fingerprint:
        raise InputError(
            f"{directory} was tokenized for {manifest.tokenizer.name}, and {model_name} has "
            f"another tokenizer and vocabulary. Run `synclm parse` with --tokenizer {model_name}."
        )
    validate_dictionary(directory / TOKENS_STREAM / DICTIONARY_FILE, vocabulary.symbols, model_name)


class BlockDataset(BlockIndex):
    """The blocks of one split, memory-mapped from any number of DATA directories.

    Attributes:
        parts: The split's parts, over all directories.
        checksum: The checksum of the required streams, which a resumed run compares.
        starts: (blocks,) the index of each block's first token in its part.
    """

    def __init__(
        self,
        directories: Sequence[Path],
        split: str,
        block_length: int,
        mode: str,
        *,
        has_unknown: bool,
    ) -> None:
        """Validate the streams and find the block bounds.

        Args:
            directories: DATA directories. An optional stream is available only if all have it.
            split: The split to read.
            block_length: The maximum length of a block, including its `<s>` and `</s>`.
            mode: One of `BREAK_MODES`.
            has_unknown: Whether the tokens stream may contain `<unk>`.

        Raises:
            InputError: The data is damaged, or has no such split.
        """
        self._directories = directories
        self.stream_names = find_stream_names(directories)
        self.parts: list[Part] = []
        part_checksums: list[str] = []
        for directory in directories:
            for part in open_parts(directory, split, self.stream_names, has_unknown=has_unknown):
                # The directories of a sharded corpus often each hold the same validation set.
                if split == "train" or part.checksum not in part_checksums:
                    self.parts.append(part)
                    part_checksums.append(part.checksum)
        self.checksum = xxhash.xxh3_64_hexdigest(" ".join(part_checksums).encode())

        max_tokens = block_length - BOUNDARY_TOKEN_COUNT
        start_chunks = []
        length_chunks = []
        block_counts = [0] * len(self.parts)
        for part_index, part in enumerate(self.parts):
            for starts, stops in _iter_block_bounds(part.files[JOIN_STREAM], max_tokens, mode):
                start_chunks.append(starts)
                length_chunks.append((stops - starts + BOUNDARY_TOKEN_COUNT).astype(np.int32))
                block_counts[part_index] += len(starts)
        if not any(block_counts):
            message = f"{directories[0]} has no {split} split."
            if split == "valid":
                message += " Parse with --valid or --hold-out, or pass --disable-validation."
            raise InputError(message)
        self.starts: IntArray = np.concatenate(start_chunks)
        self.lengths = np.concatenate(length_chunks)
        self._part_stops = np.cumsum(block_counts)

    def validate_anchors(self, objective_options: ObjectiveOptions) -> None:
        """Also refuse the phrase loss of `objective_options` if its trees were skipped."""
        for directory in self._directories if objective_options.phrase_weight else ():
            if (manifest := Manifest.read(directory)) and manifest.skips_constituency:
                raise InputError(
                    f"{directory} was parsed without the constituency trees that the phrase loss "
                    "needs. Add them with `synclm parse --train STREAMS/parses/train --lang LANG "
                    "...`, which reuses the parses, and binarize the result."
                )
        super().validate_anchors(objective_options)

    def read(self, indices: IntArray) -> tuple[IntArray, TreeBatch]:
        """Return the packed token ids (tokens,) and the trees of the blocks `indices`."""
        sources = []
        for part_index in self._part_stops.searchsorted(indices, "right"):
            files = self.parts[part_index].files
            sources.append({name: file.map_ids() for name, file in files.items()})
        lengths = self.lengths[indices].astype(np.int64)
        return pack_blocks(sources, self.stream_names, self.starts[indices], lengths)


def _iter_block_bounds(
    join_file: MmapFile, max_tokens: int, mode: str
) -> Iterator[tuple[IntArray, IntArray]]:
    """Yield the starts and stops of a part's blocks, one chunk of `join_file` at a time."""
    chunk_start = 0
    while chunk_start < join_file.size:
        starts, stops = find_block_bounds(
            join_file.read(chunk_start, CHUNK_TOKENS), max_tokens, mode
        )
        consumed_count = CHUNK_TOKENS
        is_last_chunk = chunk_start + CHUNK_TOKENS >= join_file.size
        if not is_last_chunk and len(starts) and starts[-1] > 0:
            # The last block may extend into the next chunk, so that chunk starts with it.
            consumed_count = int(starts[-1])
            starts = starts[:-1]
            stops = stops[:-1]
        yield chunk_start + starts, chunk_start + stops
        chunk_start += consumed_count


def describe_corpus(directories: Sequence[Path], blocks: BlockDataset) -> dict[str, str]:
    """Return a model card's rows about `blocks`, which were read from `directories`."""
    tree_sources = set()
    for directory in directories:
        if manifest := Manifest.read(directory):
            parser = manifest.parser
            tree_sources.add(f"Stanza ({parser.language})" if parser else "a treebank")
    token_files = [part.files[TOKENS_STREAM] for part in blocks.parts]
    text_token_count = sum(file.size - file.line_count for file in token_files)
    rows = {
        "text tokens": f"{text_token_count:,}",  # as `synclm parse` counts them
        "tokens with <s> and </s>": f"{blocks.lengths.sum():,}",  # as the trainer does
        "blocks": f"{len(blocks):,}",
    }
    if tree_sources:
        rows["trees from"] = ", ".join(sorted(tree_sources))
    return rows
