"""The text form of the streams, which `synclm parse` writes: `SPLIT.STREAM` and dictionaries."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from synclm_fairseq.corpus.streams.manifest import Manifest
from synclm_fairseq.errors import InputError
from synclm_fairseq.files import read_lines
from synclm_fairseq.syntax.tree_batch import TOKENS_STREAM

READ_BUFFER_BYTES = 1 << 20


class TextRow(NamedTuple):
    """The same line of every stream.

    Attributes:
        lines: Each stream's space-separated symbols, by stream name.
        token_count: The count of symbols in each of them. A row with none ends a document.
    """

    lines: dict[str, str]
    token_count: int


def get_stream_path(directory: Path, split: str, stream_name: str) -> Path:
    """Return the text file of the stream `stream_name` of `split` in `directory`."""
    return directory / f"{split}.{stream_name}"


def get_dictionary_path(directory: Path, stream_name: str) -> Path:
    """Return the fairseq dictionary of the stream `stream_name` in `directory`."""
    return directory / f"dict.{stream_name}.txt"


def count_symbols(line: str) -> int:
    """Count the space-separated symbols of `line`, without the cost of splitting it."""
    return line.count(" ") + 1 if line else 0


def read_text_rows(directory: Path, split: str, stream_names: Sequence[str]) -> Iterator[TextRow]:
    """Read the streams `stream_names` of `split` in `directory` in parallel.

    Raises:
        InputError: The streams differ in their line count, or in the length of a line.
    """
    paths = {name: get_stream_path(directory, split, name) for name in stream_names}
    readers = [read_lines(path) for path in paths.values()]
    for line_number, numbered_lines in enumerate(zip_longest(*readers), 1):
        lines = {}
        for name, numbered_line in zip(paths, numbered_lines, strict=True):
            if numbered_line is None:
                raise InputError(f"{paths[name]}:{line_number}: it ends before the other streams.")
            _, lines[name] = numbered_line
        token_count = count_symbols(lines[TOKENS_STREAM])
        for name, line in lines.items():
            if name != TOKENS_STREAM and count_symbols(line) != token_count:
                raise InputError(
                    f"{paths[name]}:{line_number}: the line has {count_symbols(line)} symbols "
                    f"where {paths[TOKENS_STREAM].name} has {token_count}. Write the streams "
                    "again with `synclm parse --overwrite`."
                )
        yield TextRow(lines, token_count)


def validate_stream_sizes(directory: Path, manifest: Manifest) -> None:
    """Raise `InputError` unless each stream in `directory` has the counts of `manifest`."""
    for split, sizes in manifest.splits.items():
        expected_line_count = sizes["lines"] + sizes["documents"]  # a blank line ends a document
        for stream_name in manifest.stream_names:
            path = get_stream_path(directory, split, stream_name)
            line_count = 0
            symbol_count = sizes["lines"]  # a line has one more symbol than it has spaces
            with path.open("rb") as file:
                while chunk := file.read(READ_BUFFER_BYTES):
                    line_count += chunk.count(b"\n")
                    symbol_count += chunk.count(b" ")
            if line_count != expected_line_count:
                difference = f"{line_count:,} lines, not {expected_line_count:,}"
            elif symbol_count != sizes["tokens"]:
                difference = f"{symbol_count:,} symbols, not {sizes['tokens']:,}"
            else:
                continue
            raise InputError(
                f"{path} is truncated or modified: it has {difference}. Write the streams again "
                "with `synclm parse --overwrite`, which reuses Stanza's parses."
            )
