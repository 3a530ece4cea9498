"""Concatenation of the finished shards into the text streams."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from synclm_fairseq.corpus.readers.splits import hold_out_documents
from synclm_fairseq.corpus.streams.manifest import SplitSizes
from synclm_fairseq.corpus.streams.registry import get_registered_names
from synclm_fairseq.corpus.streams.text_files import get_stream_path
from synclm_fairseq.errors import InputError
from synclm_fairseq.files import write_atomically
from synclm_fairseq.preprocessing.shards import EncodedLine, Shard
from synclm_fairseq.syntax.symbols import JOIN_SYMBOLS, SENTENCE_START
from synclm_fairseq.syntax.tree_batch import JOIN_STREAM, TOKENS_STREAM

_SENTENCE_START_SYMBOL = JOIN_SYMBOLS[SENTENCE_START]


class MergeResult(NamedTuple):
    """The counts of the merged streams, for `Manifest.splits` and `Manifest.counts`."""

    splits: dict[str, SplitSizes]
    counts: dict[str, int]


def merge_shards(
    shards: Sequence[Shard], splits: Sequence[str], output_directory: Path, *, hold_out: bool
) -> MergeResult:
    """Atomically write `SPLIT.STREAM` for each split and each registered stream.

    Args:
        shards: The finished shards, in input order.
        splits: The splits to write.
        output_directory: The directory of the streams.
        hold_out: Whether the valid split is taken from the shards, which are then all of train.

    Raises:
        InputError: A split has no token, or the corpus is too small for `hold_out`.
    """
    reader = _ShardReader()
    if hold_out:
        lines = hold_out_documents(partial(reader.read_lines, shards))
    else:
        lines = reader.read_splits(shards, splits)
    split_sizes = _write_streams(lines, splits, output_directory)
    return MergeResult(split_sizes, reader.sum_counts())


class _ShardReader:
    """Reads shard outputs, and records each one's counts once, however often it is read."""

    def __init__(self) -> None:
        self._counts_by_shard: dict[Shard, dict[str, int]] = {}

    def read_lines(self, shards: Iterable[Shard]) -> Iterator[EncodedLine]:
        """Yield the lines that have tokens. An empty line's document start moves to the next."""
        is_document_start = True
        for shard in shards:
            output = shard.read_output()
            self._counts_by_shard[shard] = output.counts
            for line in output.lines:
                is_document_start = is_document_start or line.is_document_start
                if line.streams[TOKENS_STREAM]:
                    yield EncodedLine(is_document_start, line.streams)
                    is_document_start = False

    def read_splits(
        self, shards: Sequence[Shard], splits: Sequence[str]
    ) -> Iterator[tuple[str, EncodedLine]]:
        for split in splits:
            for line in self.read_lines([shard for shard in shards if shard.split == split]):
                yield split, line

    def sum_counts(self) -> dict[str, int]:
        total_counts: Counter[str] = Counter()
        for counts in self._counts_by_shard.values():
            total_counts.update(counts)
        return dict(sorted(total_counts.items()))


def _write_streams(
    lines: Iterable[tuple[str, EncodedLine]], splits: Sequence[str], output_directory: Path
) -> dict[str, SplitSizes]:
    sizes = {split: SplitSizes(documents=0, lines=0, sentences=0, tokens=0) for split in splits}
    with ExitStack() as stack:
        files = {split: _open_stream_files(stack, output_directory, split) for split in splits}
        previous_split = None
        for split, line in lines:
            split_sizes = sizes[split]
            separator = ""
            # A held-out segment interrupts its document, so both sides start a new one.
            if line.is_document_start or split != previous_split:
                separator = "\n" if split_sizes["lines"] else ""
                split_sizes["documents"] += 1
            for stream_name, file in files[split].items():
                file.write(f"{separator}{line.streams[stream_name]}\n".encode())
            split_sizes["lines"] += 1
            split_sizes["sentences"] += line.streams[JOIN_STREAM].count(_SENTENCE_START_SYMBOL)
            split_sizes["tokens"] += line.token_count
            previous_split = split
        for split in splits:
            if not sizes[split]["lines"]:
                raise InputError(
                    f"The {split} input gives no token: its trees or texts are empty, or "
                    "--keep-malformed dropped them all."
                )
            for file in files[split].values():
                file.write(b"\n")  # ends the last document
    return sizes


def _open_stream_files(stack: ExitStack, directory: Path, split: str) -> dict[str, BinaryIO]:
    files: dict[str, BinaryIO] = {}
    for name in get_registered_names():
        path = get_stream_path(directory, split, name)
        temporary_path = stack.enter_context(write_atomically(path))
        files[name] = stack.enter_context(temporary_path.open("wb"))
    return files
