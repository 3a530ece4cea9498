"""Shards, the resumable units of `synclm parse`, and their two temporary files.

Shard boundaries depend on the input alone, never on the machine. They are hashed into the
manifest's fingerprint, so they must not change.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from synclm_fairseq.corpus.readers.excerpt import Excerpt
from synclm_fairseq.corpus.readers.raw_text import Passage
from synclm_fairseq.corpus.readers.sources import Source, read_source
from synclm_fairseq.corpus.readers.treebank import Entry, Paragraph, read_paragraphs
from synclm_fairseq.corpus.streams.registry import get_registered_names
from synclm_fairseq.corpus.streams.text_files import count_symbols
from synclm_fairseq.corpus.tokenizers.vocabulary import Vocabulary
from synclm_fairseq.errors import InputError
from synclm_fairseq.files import write_text
from synclm_fairseq.preprocessing.options import ParseOptions
from synclm_fairseq.preprocessing.stanza.deferred_constituency import has_skipped_constituency
from synclm_fairseq.syntax.tree_batch import TOKENS_STREAM

OUTPUT_SUFFIX = ".output"
TREEBANK_SHARD_CHARACTERS = 300_000
# Raw text starts with small shards, so that a small corpus still uses every core. They grow, so
# that a large corpus does not create millions of files.
MIN_RAW_SHARD_CHARACTERS = 20_000
MAX_RAW_SHARD_CHARACTERS = 1_000_000
_SHARDS_PER_SIZE_STEP = 4


class ShardInput(NamedTuple):
    """The content of a shard.

    Attributes:
        lines: Passages of raw text or paragraphs of a treebank, never both.
        character_count: The approximate length of their text.
    """

    lines: list[Passage | Paragraph]
    character_count: int

    @property
    def is_raw_text(self) -> bool:
        """Whether Stanza has to parse the lines."""
        return isinstance(self.lines[0], Passage)

    def hash_content(self) -> str:
        """Hash the text and document boundaries, but not file names, line ends or blank lines."""
        hasher = xxhash.xxh3_64()
        for line in self.lines:
            if isinstance(line, Passage):
                texts = [line.text]
            else:
                excerpts = [excerpt for entry in line.entries for excerpt in entry if excerpt]
                texts = [excerpt.text.strip() for excerpt in excerpts]
            hasher.update("\0".join([f"\1{line.is_document_start}", *texts]).encode())
        return hasher.hexdigest()


class EncodedLine(NamedTuple):
    """One line of the streams.

    Attributes:
        is_document_start: Whether the line is the first of a document.
        streams: Each stream's space-separated symbols, by stream name.
    """

    is_document_start: bool
    streams: dict[str, str]

    @property
    def token_count(self) -> int:
        """The count of symbols in each stream."""
        return count_symbols(self.streams[TOKENS_STREAM])


@dataclass(frozen=True)
class ShardOutput:
    """The result of a shard.

    Attributes:
        lines: The encoded lines, including any without tokens.
        counts: The shard's contribution to `Manifest.counts`.
    """

    lines: list[EncodedLine]
    counts: dict[str, int]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON content of the output file."""
        lines = [[line.is_document_start, line.streams] for line in self.lines]
        return {"lines": lines, "counts": self.counts}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "ShardOutput":
        """Read `stored`, the result of `to_dict`."""
        lines = [EncodedLine(is_start, streams) for is_start, streams in stored["lines"]]
        return cls(lines, stored["counts"])


@dataclass(frozen=True)
class Shard:
    """The files of one shard. The shard is finished once its output file exists.

    Attributes:
        split: The split of its input.
        character_count: The approximate length of its text.
        path_prefix: The path of its temporary files without a suffix. The name contains a hash
            of the input and the options.
        parse_path: The CoNLL-U file that caches Stanza's parse, or None for a treebank.
        skips_constituency: The value of `--skip-constituency`.
        completes_input: Whether the input is earlier parses, to which constituency is added.
    """

    split: str
    character_count: int
    path_prefix: Path
    parse_path: Path | None
    skips_constituency: bool = False
    completes_input: bool = False

    @property
    def input_path(self) -> Path:
        """The file that passes the input to a worker."""
        return self.path_prefix.with_suffix(".input")

    @property
    def output_path(self) -> Path:
        """The result file. Its name lists the streams, so one with other streams is never read."""
        stream_list = "-".join(get_registered_names())
        if self.skips_constituency:
            stream_list += "-skipped"
        return self.path_prefix.with_suffix(f".{stream_list}{OUTPUT_SUFFIX}")

    def needs_parser(self) -> bool:
        """Return whether processing the shard runs Stanza."""
        return self.lacks_parse() or self.lacks_constituency()

    def lacks_constituency(self) -> bool:
        """Return whether the shard's existing parses need the constituency trees that they skip."""
        if self.parse_path is None or self.skips_constituency or self.lacks_parse():
            return self.completes_input
        return has_skipped_constituency(self.parse_path)

    def lacks_parse(self) -> bool:
        """Return whether the shard is raw text with no cached parse."""
        if self.parse_path is None:
            return False
        # An empty file would be read without an error, unlike any other truncated one.
        return not self.parse_path.exists() or self.parse_path.stat().st_size == 0

    def write_input(self, shard_input: ShardInput) -> None:
        """Store `shard_input`. It need not be atomic, since each rerun writes it again."""
        self.input_path.write_text(json.dumps(shard_input.lines), encoding="ascii")

    def read_passages(self) -> list[Passage]:
        """Read the input of a shard of raw text."""
        return [Passage(*fields) for fields in json.loads(self.input_path.read_bytes())]

    def read_paragraphs(self) -> Iterator[Paragraph]:
        """Read the trees: the cached parse of raw text, or else the treebank input."""
        if self.parse_path:
            yield from read_paragraphs(self.parse_path, None)
            return
        for is_document_start, stored_entries in json.loads(self.input_path.read_bytes()):
            entries = [
                Entry(_decode_excerpt(conllu_fields), _decode_excerpt(bracket_fields))
                for conllu_fields, bracket_fields in stored_entries
            ]
            yield Paragraph(is_document_start, entries)

    def write_output(self, output: ShardOutput) -> None:
        """Store `output` atomically, which finishes the shard, and delete the input file."""
        write_text(self.output_path, json.dumps(output.to_dict()))
        self.input_path.unlink(missing_ok=True)

    def read_output(self) -> ShardOutput:
        """Read the result of a finished shard. Raise `InputError` if the file is truncated."""
        try:
            return ShardOutput.from_dict(json.loads(self.output_path.read_bytes()))
        except ValueError as error:
            raise InputError(
                f"{self.output_path} is truncated. Delete it, and run the command again."
            ) from error


def _decode_excerpt(fields: Sequence[Any] | None) -> Excerpt | None:
    return Excerpt(*fields) if fields else None


def split_into_shards(
    sources: Sequence[Source], options: ParseOptions, vocabulary: Vocabulary
) -> Iterator[ShardInput]:
    """Read `sources` and split their lines into shards.

    `batching.batch_stream` does not apply: the size limit varies, and a shard also ends where raw
    text and a treebank meet.

    Args:
        sources: The files of one split.
        options: How raw text is read.
        vocabulary: Decodes a source that is binarized.
    """
    lines: list[Passage | Paragraph] = []
    character_count = 0
    shard_index = 0
    for source in sources:
        for line in read_source(source, options, vocabulary):
            is_full = character_count >= _get_size_limit(source, shard_index)
            if lines and (is_full or type(line) is not type(lines[0])):
                yield ShardInput(lines, character_count)
                lines = []
                character_count = 0
                shard_index += 1
            lines.append(line)
            character_count += line.size
    if lines:
        yield ShardInput(lines, character_count)


def _get_size_limit(source: Source, shard_index: int) -> int:
    if source.is_treebank:
        return TREEBANK_SHARD_CHARACTERS
    size_step = 1 + shard_index // _SHARDS_PER_SIZE_STEP
    return min(size_step * MIN_RAW_SHARD_CHARACTERS, MAX_RAW_SHARD_CHARACTERS)
