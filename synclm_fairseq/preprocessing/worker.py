"""Processing of one shard: parse its raw text, then encode its trees as streams."""

import gc
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from synclm_fairseq.corpus.readers.treebank import MalformedSentenceError, Paragraph, read_sentence
from synclm_fairseq.corpus.streams.encoding import SourcedSentence, tokenize_line
from synclm_fairseq.corpus.streams.manifest import (
    DROPPED_PREFIX,
    SKIPPED_CONSTITUENCY_KEY,
    UNKNOWN_TOKENS_KEY,
)
from synclm_fairseq.corpus.streams.registry import STREAM_SPECS, encode_streams
from synclm_fairseq.corpus.tokenizers.vocabulary import Vocabulary
from synclm_fairseq.errors import InputError
from synclm_fairseq.files import write_text
from synclm_fairseq.preprocessing.options import ParseOptions
from synclm_fairseq.preprocessing.shards import EncodedLine, Shard, ShardOutput
from synclm_fairseq.preprocessing.stanza.deferred_constituency import (
    count_skipped_sentences,
    list_sentence_texts,
    replace_sentence_texts,
)
from synclm_fairseq.preprocessing.stanza.resources import StanzaModels
from synclm_fairseq.syntax.symbols import UNK

if TYPE_CHECKING:
    from synclm_fairseq.preprocessing.stanza.parser import StanzaParser


def encode_paragraphs(
    paragraphs: Iterable[Paragraph],
    vocabulary: Vocabulary,
    counts: Counter[str],
    *,
    keep_malformed: bool,
) -> Iterator[EncodedLine]:
    """Encode each paragraph as one line of every registered stream.

    A line may be empty: a tree may hold only traces, and a tokenizer may drop all of a text.

    Args:
        paragraphs: The treebank entries of each line.
        vocabulary: Provides the tokenizer and the symbols of the tokens stream.
        counts: Incremented by the counts of `Manifest.counts`.
        keep_malformed: Whether a malformed sentence is kept without a tree, or is an error.
    """
    symbol_tables = {spec.name: spec.get_symbols(vocabulary.symbols) for spec in STREAM_SPECS}
    paragraphs = list(paragraphs)
    drop_counts: Counter[str] = Counter()
    for paragraph in paragraphs:
        try:
            sentences = [
                SourcedSentence(
                    read_sentence(entry, keep_malformed=keep_malformed, drop_counts=drop_counts),
                    entry,
                )
                for entry in paragraph.entries
            ]
        except MalformedSentenceError as error:
            raise InputError(f"{error} {_suggest_remedy(error, paragraphs)}") from None
        first_excerpt = paragraph.entries[0].conllu
        if first_excerpt and first_excerpt.lacks_spacing:
            counts["detokenized_sentences"] += len(sentences)
        line = tokenize_line(sentences, vocabulary, counts)
        if vocabulary.has_unknown:
            counts[UNKNOWN_TOKENS_KEY] += line.token_ids.count(UNK)
        streams = {}
        for name, ids in encode_streams(line).items():
            symbols = symbol_tables[name]
            streams[name] = " ".join([symbols[symbol_id] for symbol_id in ids])
        yield EncodedLine(paragraph.is_document_start, streams)
    counts.update({DROPPED_PREFIX + rule: count for rule, count in drop_counts.items()})


def _suggest_remedy(error: MalformedSentenceError, paragraphs: Sequence[Paragraph]) -> str:
    """Advise `--keep-malformed` for `error` only if that would leave a tree in `paragraphs`."""
    for paragraph in paragraphs:
        for entry in paragraph.entries:
            with suppress(MalformedSentenceError):
                if not read_sentence(entry).word_ends:
                    continue
                effect = "keep such sentences for MLM without a tree"
                if not error.has_words:
                    effect = "drop such sentences, whose words cannot be determined"
                return f"Fix it, or pass --keep-malformed to {effect}."
    return "No sentence near it is well formed: fix it, or check the file's format."


@contextmanager
def pause_gc() -> Iterator[None]:
    """Disable the cycle collector, which would repeatedly traverse a shard's many small objects."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@dataclass
class ShardWorker:
    """The state of a process that handles shards. It is picklable until it loads its parser.

    Attributes:
        vocabulary: The tokenizer and its symbols.
        options: The options of `synclm parse`.
        stanza_models: The parser's models, or None if no input needs them.
        local_rank: The worker's index on its machine, which selects its GPU.
    """

    vocabulary: Vocabulary
    options: ParseOptions
    stanza_models: StanzaModels | None
    local_rank: int = 0
    _parser: "StanzaParser | None" = field(default=None, init=False, repr=False)

    def process_shard(self, shard: Shard) -> None:
        """Write the output of `shard`, reusing what an interrupted attempt finished."""
        if shard.output_path.exists():
            return
        # The user cannot correct a tree that Stanza produced.
        keep_malformed = self.options.keep_malformed or shard.parse_path is not None
        counts: Counter[str] = Counter()
        with pause_gc():
            if shard.parse_path and shard.lacks_parse():
                write_text(shard.parse_path, self._get_parser().parse(shard.read_passages()))
            paragraphs = list(shard.read_paragraphs())
            if shard.lacks_constituency():
                texts = self._get_parser().add_constituency(list_sentence_texts(paragraphs))
                paragraphs = replace_sentence_texts(paragraphs, texts)
                if shard.parse_path:
                    write_text(shard.parse_path, "".join(f"{text.strip()}\n\n" for text in texts))
            if skipped_count := count_skipped_sentences(paragraphs):
                counts[SKIPPED_CONSTITUENCY_KEY] = skipped_count
            lines = encode_paragraphs(
                paragraphs, self.vocabulary, counts, keep_malformed=keep_malformed
            )
            output = ShardOutput(list(lines), counts)
        shard.write_output(output)

    def _get_parser(self) -> "StanzaParser":
        self._parser = self._parser or self._load_parser()
        return self._parser

    def _load_parser(self) -> "StanzaParser":
        import torch

        from synclm_fairseq.hardware import count_gpus
        from synclm_fairseq.preprocessing.stanza.parser import StanzaParser

        assert self.stanza_models is not None
        # Stanza's small matmuls gain little from threads, and with one thread the rounding is the
        # same on any number of cores.
        torch.set_num_threads(1)
        gpu_count = 0 if self.options.cpu else count_gpus()
        device = f"cuda:{self.local_rank % gpu_count}" if gpu_count else "cpu"
        return StanzaParser(self.stanza_models, self.options, device)
