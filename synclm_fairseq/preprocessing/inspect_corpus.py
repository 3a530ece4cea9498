"""`synclm inspect`: validate every line of a prepared corpus, and compute its statistics."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from synclm_fairseq.arrays import IntArray
from synclm_fairseq.batching import batch_stream
from synclm_fairseq.console import create_progress_bar
from synclm_fairseq.corpus.streams.block_index import SCAN_BATCH_TOKENS
from synclm_fairseq.errors import InputError
from synclm_fairseq.preprocessing.example_sentence import (
    ExampleSentence,
    build_example_sentence,
    build_single_block,
)
from synclm_fairseq.preprocessing.prepared_corpus import (
    PreparedCorpus,
    StreamLine,
    open_prepared_corpus,
)
from synclm_fairseq.syntax.sampling.batch_builder import SAMPLERS
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from synclm_fairseq.syntax.symbols import BOS, INSIDE_WORD, NO_HEAD, ROOT, SENTENCE_START, UNK
from synclm_fairseq.syntax.tree_batch import HEAD_STREAM, JOIN_STREAM, TOKENS_STREAM, TreeBatch
from synclm_fairseq.syntax.trees import NO_PARENT

_DEFAULT_EXAMPLE_LENGTHS = range(8, 25)  # in tokens, when no sentence is requested


@dataclass(frozen=True)
class SplitStatistics:
    """The statistics of one split.

    Attributes:
        document_count: The count of documents.
        line_count: The count of lines that are not blank.
        sentence_count: The count of sentences.
        word_count: The count of words that start a token.
        token_count: The count of tokens, without `</s>`.
        unknown_fraction: The fraction of tokens that are `<unk>`.
        median_sentence_length: In tokens.
        max_sentence_length: In tokens.
        dependency_tree_fraction: The fraction of sentences that have a dependency tree.
        anchor_fractions: The fraction of tokens that are anchor candidates, by sampler name.
    """

    document_count: int
    line_count: int
    sentence_count: int
    word_count: int
    token_count: int
    unknown_fraction: float
    median_sentence_length: int
    max_sentence_length: int
    dependency_tree_fraction: float
    anchor_fractions: dict[str, float]

    def to_dict(self) -> dict[str, int | float]:
        """Return the split's object in the `--json` output."""
        return {
            "documents": self.document_count,
            "lines": self.line_count,
            "sentences": self.sentence_count,
            "words": self.word_count,
            "tokens": self.token_count,
            "unknown": self.unknown_fraction,
            "median_sentence": self.median_sentence_length,
            "longest_sentence": self.max_sentence_length,
            "with_heads": self.dependency_tree_fraction,
            **{f"{name}_anchors": fraction for name, fraction in self.anchor_fractions.items()},
        }


@dataclass(frozen=True)
class InspectionResult:
    """The result of `synclm inspect` on an undamaged corpus.

    Attributes:
        splits: The statistics of each split that has tokens.
        example: One sentence of the requested split.
        example_number: Its index in that split, from 1.
    """

    splits: dict[str, SplitStatistics]
    example: ExampleSentence
    example_number: int

    def to_dict(self) -> dict[str, Any]:
        """Return the `--json` output."""
        return {"splits": {name: split.to_dict() for name, split in self.splits.items()}}


def inspect_corpus(
    name: str, options: ObjectiveOptions, example_split: str, sentence_number: int, seed: int
) -> InspectionResult:
    """Read and validate a whole corpus.

    Args:
        name: A directory of text streams, a DATA argument, or a `synclm pretrain` run.
        options: The options of the samplers.
        example_split: The split of the example sentence.
        sentence_number: Its index from 1, or 0 for the first sentence of a convenient length.
        seed: The seed of the example's samples.

    Raises:
        InputError: The corpus is damaged, or has no such sentence.
    """
    corpus = open_prepared_corpus(name)
    statistics = {}
    selected = None
    first_batch = None
    for split in corpus.manifest.splits if corpus.manifest else ("train", "valid"):
        accumulator = CorpusStatistics(options, sentence_number)
        lines = corpus.read_lines(split)
        with create_progress_bar(f"Checking {split}", "lines") as progress_bar:
            for batch in batch_stream(lines, lambda line: line.length, SCAN_BATCH_TOKENS):
                accumulator.add_lines(batch)
                progress_bar.update(len(batch))
        _validate_token_count(corpus, split, accumulator.token_count)
        if accumulator.token_count:
            statistics[split] = accumulator.summarize()
        if split == example_split:
            selected = accumulator.selected_sentence
            first_batch = accumulator.first_batch
    if selected is None or first_batch is None:
        raise InputError(
            f"{name} has no sentence {sentence_number or 1} in a {example_split} split."
        )
    example = build_example_sentence(selected.streams, corpus, first_batch, options, seed)
    return InspectionResult(statistics, example, selected.sentence_number)


def _validate_token_count(corpus: PreparedCorpus, split: str, token_count: int) -> None:
    if corpus.manifest is None or len(corpus.directories) > 1:
        return
    expected_count = corpus.manifest.splits[split]["tokens"]
    if token_count != expected_count:
        raise InputError(
            f"{corpus.directories[0]}: the {split} split has {token_count:,} tokens, and its "
            f"manifest says {expected_count:,}. The streams were truncated or modified."
        )


class _SelectedSentence(NamedTuple):
    sentence_number: int
    streams: dict[str, IntArray]


class CorpusStatistics:
    """Accumulates the statistics of one split, and selects its example sentence.

    Attributes:
        token_count: The count of tokens so far.
        selected_sentence: The best example so far, if any.
        first_batch: The first lines, as one block.
    """

    def __init__(self, options: ObjectiveOptions, requested_number: int) -> None:
        """Use the samplers' `options`. `requested_number` is `inspect_corpus`'s sentence number."""
        self.token_count = 0
        self.selected_sentence: _SelectedSentence | None = None
        self.first_batch: TreeBatch | None = None
        self._options = options
        self._requested_number = requested_number
        self._is_selection_final = False
        self._document_count = 0
        self._line_count = 0
        self._sentence_count = 0
        self._word_count = 0
        self._unknown_count = 0
        self._dependency_tree_count = 0
        self._length_counts: Counter[int] = Counter()
        self._anchor_counts: Counter[str] = Counter()

    def add_lines(self, lines: Sequence[StreamLine]) -> None:
        """Count the next `lines`, or raise `InputError` at the first that encodes no trees."""
        streams = _concatenate_lines(lines)
        if _find_stream_error(streams):
            for line in lines:
                if cause := _find_stream_error(_concatenate_lines([line])):
                    raise InputError(f"{line.location}: {cause}. The streams are damaged.")
        tree_batch = build_single_block(streams)
        self.first_batch = self.first_batch or tree_batch
        starts = np.flatnonzero(streams[JOIN_STREAM] == SENTENCE_START)
        lengths = tree_batch.sentence_stop[starts] - starts
        self._select_sentence(streams, starts, lengths)

        blank_line_count = sum(line.length == 1 for line in lines)
        self._document_count += blank_line_count
        self._line_count += len(lines) - blank_line_count
        self._sentence_count += len(starts)
        self._word_count += int(tree_batch.is_word_start.sum())
        self._unknown_count += int(np.count_nonzero(streams[TOKENS_STREAM] == UNK))
        self.token_count += int(lengths.sum())
        self._dependency_tree_count += int(tree_batch.has_heads[starts].sum())
        self._length_counts.update(lengths.tolist())
        for name, sampler in SAMPLERS.items():
            self._anchor_counts[name] += len(sampler.find_candidates(tree_batch, self._options))

    def _select_sentence(
        self, streams: Mapping[str, IntArray], starts: IntArray, lengths: IntArray
    ) -> None:
        for index, (start, length) in enumerate(zip(starts, lengths, strict=True)):
            if self._is_selection_final:
                return
            sentence_number = self._sentence_count + index + 1
            if self._requested_number:
                self._is_selection_final = sentence_number == self._requested_number
            else:
                self._is_selection_final = int(length) in _DEFAULT_EXAMPLE_LENGTHS
            is_fallback = sentence_number == 1 and not self._requested_number
            if self._is_selection_final or is_fallback:
                sentence = {name: ids[start : start + length] for name, ids in streams.items()}
                self.selected_sentence = _SelectedSentence(sentence_number, sentence)

    def summarize(self) -> SplitStatistics:
        """Return the statistics of the lines so far, which must include a token."""
        lengths = sorted(self._length_counts)
        cumulative_counts = np.cumsum([self._length_counts[length] for length in lengths])
        return SplitStatistics(
            document_count=self._document_count,
            line_count=self._line_count,
            sentence_count=self._sentence_count,
            word_count=self._word_count,
            token_count=self.token_count,
            unknown_fraction=self._unknown_count / self.token_count,
            median_sentence_length=lengths[
                cumulative_counts.searchsorted(self._sentence_count / 2)
            ],
            max_sentence_length=lengths[-1],
            dependency_tree_fraction=self._dependency_tree_count / self._sentence_count,
            anchor_fractions={
                name: self._anchor_counts[name] / self.token_count for name in SAMPLERS
            },
        )


def _concatenate_lines(lines: Sequence[StreamLine]) -> dict[str, IntArray]:
    """Return each stream's ids as one block: `<s>`, then `lines`, each of which ends in `</s>`."""
    streams = {}
    for name in lines[0].streams:
        line_ids = [line.streams[name] for line in lines]
        streams[name] = np.concatenate([np.array([BOS]), *line_ids], dtype=np.int64)
    return streams


def _find_stream_error(streams: Mapping[str, IntArray]) -> str | None:
    """Return why the block `streams` does not encode valid trees, or None if it does."""
    head = streams[HEAD_STREAM]
    join = streams[JOIN_STREAM]
    try:
        tree_batch = build_single_block(streams)
    except InputError:
        return "a head lies outside its sentence"

    is_sentence_start = tree_batch.is_text & (tree_batch.sentence_start == np.arange(len(join)))
    if (join[is_sentence_start] != SENTENCE_START).any():
        return "the line does not start a sentence"

    continuation_tokens = np.flatnonzero((join == INSIDE_WORD) & (head != NO_HEAD))
    word_indices = np.cumsum(tree_batch.is_word_start)[continuation_tokens] - 1
    word_starts = np.flatnonzero(tree_batch.is_word_start)[word_indices]
    if (continuation_tokens + head[continuation_tokens] - ROOT != word_starts).any():
        return "a word's later token is not attached to its first"

    # Pointer jumping. NO_PARENT is -1, so it indexes the appended entry and maps to itself.
    ancestors = np.append(tree_batch.parent, NO_PARENT)
    for _ in range(len(join).bit_length()):
        ancestors = ancestors[ancestors]
    if (ancestors != NO_PARENT).any():
        return "the heads form a cycle"
    return None
