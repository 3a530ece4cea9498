"""`Corpus`, which turns parsed text into training batches."""

import os
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from synclm_fairseq.api.keywords import list_paths
from synclm_fairseq.arrays import IntArray
from synclm_fairseq.call_context import enter_call
from synclm_fairseq.corpus.readers.options import TextOptions
from synclm_fairseq.corpus.readers.sources import Source, find_sources, read_source
from synclm_fairseq.corpus.readers.treebank import Paragraph, read_sentence
from synclm_fairseq.corpus.readers.word_tokenizer import join_words
from synclm_fairseq.corpus.streams.block_dataset import (
    BlockDataset,
    resolve_data_directories,
    validate_tokenizer,
)
from synclm_fairseq.corpus.streams.block_index import BlockIndex
from synclm_fairseq.corpus.streams.encoding import SourcedSentence, tokenize_line
from synclm_fairseq.corpus.streams.registry import encode_streams
from synclm_fairseq.corpus.tokenizers.renumbering import FAIRSEQ_SPECIAL_IDS
from synclm_fairseq.corpus.tokenizers.vocabulary import Vocabulary
from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.checkpoints.loading import load_vocabulary
from synclm_fairseq.modeling.tensors import to_tensors
from synclm_fairseq.options import PathLike
from synclm_fairseq.syntax.blocks import BOUNDARY_TOKEN_COUNT, find_block_bounds, pack_blocks
from synclm_fairseq.syntax.sampling.batch import PretrainingBatch
from synclm_fairseq.syntax.sampling.batch_builder import BatchBuilder
from synclm_fairseq.syntax.sampling.options import MaskingOptions, ObjectiveOptions
from synclm_fairseq.syntax.symbols import EOS
from synclm_fairseq.syntax.tree_batch import JOIN_STREAM, TreeBatch
from synclm_fairseq.syntax.trees import Sentence, TreeError, compute_word_depths

_MIN_BLOCK_LENGTH = 4
_BREAK_MODE = "complete"


class BlockKey(NamedTuple):
    """An item of `Corpus`: the block's index, and the epoch in which it is read."""

    block_index: int
    epoch: int


class Corpus(Dataset[BlockKey]):
    """Parsed text in blocks of whole sentences, tokenized for a MODEL. Its length is in blocks.

    Create one with `from_treebank`, `from_trees` or `from_data`. In each, `model` is a MODEL's
    name or path, and `block_length` is the maximum sequence length, including `<s>` and `</s>`.

    It is a torch `Dataset`. Its items only identify blocks, which the collator reads together.
    """

    def __init__(self, blocks: BlockIndex, vocabulary: Vocabulary) -> None:
        self._blocks = blocks
        self._vocabulary = vocabulary
        self._epoch = 0
        # Cached, because the search for an anchor may read every block.
        self._sampler_states: dict[tuple[Any, ...], dict[str, Any]] = {}

    @classmethod
    @enter_call()
    def from_treebank(
        cls, inputs: PathLike | Sequence[PathLike], model: PathLike, block_length: int = 128
    ) -> "Corpus":
        """Read CoNLL-U or bracketed trees into memory from `inputs`: files, directories or globs.

        Raises:
            InputError: An input is missing, malformed or raw text.
        """
        sources = find_sources(list_paths(inputs), "train")
        for source in sources:
            if not source.is_treebank:
                raise InputError(
                    f"{source.path} is raw text. Run `synclm parse`, and use Corpus.from_data."
                )
        _validate_block_length(block_length)
        vocabulary = load_vocabulary(os.fspath(model))
        lines = _read_treebank_lines(sources)
        return cls(_InMemoryBlocks(lines, vocabulary, block_length), vocabulary)

    @classmethod
    @enter_call()
    def from_trees(
        cls,
        trees: Iterable[tuple[Sequence[str], Sequence[int]]],
        model: PathLike,
        block_length: int = 128,
    ) -> "Corpus":
        """Build a corpus from `trees`, each a pair of words and their dependency heads.

        As in CoNLL-U, heads count from 1, and a root has the head 0.

        Raises:
            InputError: A tree's heads are out of range or form a cycle.
        """
        _validate_block_length(block_length)
        vocabulary = load_vocabulary(os.fspath(model))
        lines = (
            [SourcedSentence(_build_sentence(words, heads, tree_number))]
            for tree_number, (words, heads) in enumerate(trees, 1)
        )
        return cls(_InMemoryBlocks(lines, vocabulary, block_length), vocabulary)

    @classmethod
    @enter_call()
    def from_data(
        cls, data: PathLike, model: PathLike, block_length: int = 128, split: str = "train"
    ) -> "Corpus":
        """Open `split` of `data`, the output of `synclm binarize`, which stays on disk.

        Raises:
            InputError: The data is damaged, lacks `split`, or was tokenized for another model.
        """
        _validate_block_length(block_length)
        model_name = os.fspath(model)
        vocabulary = load_vocabulary(model_name)
        directories = resolve_data_directories(os.fspath(data))
        for directory in directories:
            validate_tokenizer(directory, vocabulary, model_name)
        blocks = BlockDataset(
            directories, split, block_length, _BREAK_MODE, has_unknown=vocabulary.has_unknown
        )
        return cls(blocks, vocabulary)

    def __len__(self) -> int:
        return len(self._blocks)

    def __getitem__(self, index: int) -> BlockKey:
        return BlockKey(range(len(self))[index], self._epoch)

    def set_epoch(self, epoch: int) -> None:
        """Select the masks and samples of `epoch` for the items read from now on."""
        self._epoch = epoch

    @enter_call()
    def build_collator(
        self, objective: ObjectiveOptions, seed: int = 1, masking: MaskingOptions | None = None
    ) -> "Collator":
        """Return the `collate_fn` of a `DataLoader`, or the `data_collator` of a `Trainer`.

        Args:
            objective: The objectives to sample for.
            seed: The seed of the masks and samples.
            masking: The masking options. The default is the paper's.

        Raises:
            InputError: An objective has no anchor in the corpus.
        """
        # The copies are validated again, since the caller may have assigned their fields.
        masking = replace(masking or MaskingOptions())
        objective = replace(objective)
        cache_key = astuple(objective)
        if cache_key not in self._sampler_states:
            self._blocks.validate_anchors(objective)
            states = self._blocks.build_sampler_states(objective, self._vocabulary)
            self._sampler_states[cache_key] = states
        sampler_states = self._sampler_states[cache_key]
        builder = BatchBuilder(masking, objective, self._vocabulary, seed, sampler_states)
        return Collator(self._blocks, builder, tuple(self._vocabulary.special_ids))

    def batches(
        self,
        batch_size: int,
        objective: ObjectiveOptions,
        epoch: int = 0,
        seed: int = 1,
        masking: MaskingOptions | None = None,
    ) -> Iterator[PretrainingBatch[Tensor]]:
        """Yield the batches of one shuffled epoch, for `SynclmLoss`.

        Args:
            batch_size: The count of blocks in each batch but the last.
            objective: The objectives to sample for.
            epoch: With `seed`, it determines the order, the masks and the samples.
            seed: The seed of the training run.
            masking: The masking options. The default is the paper's.

        Raises:
            InputError: `batch_size` is not positive, or an objective has no anchor in the corpus.
        """
        if batch_size < 1:
            raise InputError(f"batch_size must be 1 or more, not {batch_size}.")
        collator = self.build_collator(objective, seed, masking)
        shuffled_indices = np.random.default_rng([seed, epoch]).permutation(len(self))
        for start in range(0, len(self), batch_size):
            yield collator.build_batch(shuffled_indices[start : start + batch_size], epoch)


@dataclass(frozen=True)
class Collator:
    """Turns items of a `Corpus` into a batch for `SynclmLoss`. See `Corpus.build_collator`."""

    blocks: BlockIndex
    builder: BatchBuilder
    special_ids: tuple[int, ...]

    def __call__(self, items: Sequence[BlockKey]) -> dict[str, Any]:
        """Return the batch of `items`.

        Its masks depend on which items it has, as well as on their epoch. A shuffled loader then
        draws new masks in each epoch even if nothing calls `set_epoch`, which a `Trainer` with
        several processes does not.
        """
        keys = np.array(items, np.int64)
        block_indices = keys[:, 0]
        batch = self.build_batch(block_indices, epoch=zlib.crc32(keys.tobytes()) >> 1)
        # `Trainer` takes the batch size from the first tensor.
        return {"block_indices": to_tensors(block_indices), **batch}

    def build_batch(self, block_indices: IntArray, epoch: int) -> PretrainingBatch[Tensor]:
        """Read the blocks `block_indices`, and draw the masks and samples of `epoch`."""
        token_ids, tree_batch = self.blocks.read(block_indices)
        batch = self.builder(token_ids, tree_batch, epoch, block_indices)
        if self.special_ids == FAIRSEQ_SPECIAL_IDS:
            return to_tensors(batch)
        return to_tensors({**batch, "special_ids": self.special_ids})


class _InMemoryBlocks(BlockIndex):
    """Blocks over every registered stream, encoded from lines of sentences."""

    def __init__(
        self, lines: Iterable[Sequence[SourcedSentence]], vocabulary: Vocabulary, block_length: int
    ) -> None:
        line_ids: defaultdict[str, list[NDArray[np.int32]]] = defaultdict(list)
        for sentences in lines:
            line = tokenize_line(sentences, vocabulary, Counter())
            if line.token_ids:
                for stream_name, ids in encode_streams(line).items():
                    line_ids[stream_name].append(np.array([*ids, EOS], np.int32))
        if not line_ids:
            raise InputError("The corpus holds no sentence.")
        self._streams = {name: np.concatenate(arrays) for name, arrays in line_ids.items()}
        self.stream_names = tuple(self._streams)
        max_tokens = block_length - BOUNDARY_TOKEN_COUNT
        self._starts, stops = find_block_bounds(self._streams[JOIN_STREAM], max_tokens, _BREAK_MODE)
        self.lengths: IntArray = stops - self._starts + BOUNDARY_TOKEN_COUNT

    def read(self, indices: IntArray) -> tuple[IntArray, TreeBatch]:
        sources = [self._streams] * len(indices)
        return pack_blocks(sources, self.stream_names, self._starts[indices], self.lengths[indices])


def _validate_block_length(block_length: int) -> None:
    if block_length < _MIN_BLOCK_LENGTH:
        raise InputError(f"block_length must be {_MIN_BLOCK_LENGTH} or more, not {block_length}.")


def _read_treebank_lines(sources: Iterable[Source]) -> Iterator[list[SourcedSentence]]:
    for source in sources:
        for paragraph in read_source(source, TextOptions(), None):
            assert isinstance(paragraph, Paragraph)
            yield [SourcedSentence(read_sentence(entry), entry) for entry in paragraph.entries]


def _build_sentence(words: Sequence[str], heads: Sequence[int], tree_number: int) -> Sentence:
    if len(heads) != len(words) or not all(0 <= head <= len(words) for head in heads):
        raise InputError(f"tree {tree_number}: each word needs a head from 0 to {len(words)}.")
    parents = [int(head) - 1 for head in heads]
    try:
        compute_word_depths(parents)  # raises on a cycle
    except TreeError as error:
        raise InputError(f"tree {tree_number}: {error}.") from None
    joined_words = join_words(tuple(words))
    return Sentence(joined_words.text, joined_words.word_ends, parents)
