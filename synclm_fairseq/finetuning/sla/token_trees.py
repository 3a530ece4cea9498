"""The dependency trees of a task's texts, and the lookup from a token to its word.

Offsets here count only non-whitespace characters, so they do not depend on a text's spacing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from synclm_fairseq.arrays import IntArray
from synclm_fairseq.syntax.distances import GLOBAL_ATTENTION, DependencyTrees
from synclm_fairseq.syntax.trees import NO_PARENT


class SentenceParse(NamedTuple):
    """The dependency parse of one sentence.

    Results store a checksum of --parses as JSON arrays, so the field order must not change.

    Attributes:
        word_lengths: The number of non-whitespace characters in each word.
        heads: The index of each word's head, or None if the sentence could not be parsed.
        is_punctuation: Whether each word is punctuation.
    """

    word_lengths: list[int]
    heads: list[int] | None
    is_punctuation: list[bool]


def to_nonspace_offsets(text: str, character_offsets: Sequence[int]) -> IntArray:
    """Count the non-whitespace characters of `text` before each of `character_offsets`."""
    nonspace_counts = np.cumsum([0, *(not character.isspace() for character in text)])
    return nonspace_counts[list(character_offsets)]


class ExampleTrees:
    """The dependency trees of a list of examples.

    Attributes:
        trees: The words of all sentences, concatenated.
    """

    def __init__(self, parses: Sequence[Sequence[Sequence[SentenceParse]]]) -> None:
        """Concatenate `parses`, which is indexed by example, text and sentence."""
        parents: list[int] = []
        sentence_ids: list[int] = []
        word_lengths: list[int] = []
        is_global: list[bool] = []
        self._word_slices: dict[tuple[int, int], slice] = {}
        for example_index, example_parses in enumerate(parses):
            for text_index, text_parses in enumerate(example_parses):
                text_start = len(parents)
                for parse in text_parses:
                    sentence_start = len(parents)
                    word_count = len(parse.word_lengths)
                    parents += [
                        NO_PARENT if head == NO_PARENT else sentence_start + head
                        for head in parse.heads or [NO_PARENT] * word_count
                    ]
                    sentence_ids += [sentence_start] * word_count
                    word_lengths += parse.word_lengths
                    is_global += parse.is_punctuation if parse.heads else [True] * word_count
                self._word_slices[example_index, text_index] = slice(text_start, len(parents))
        self.trees = DependencyTrees(np.array(parents, np.int64), np.array(sentence_ids, np.int64))
        self._word_lengths = np.array(word_lengths, np.int64)
        self._is_global = np.array(is_global, bool)

    def find_word_indices(self, example_index: int, text_index: int, offsets: IntArray) -> IntArray:
        """Find the word of each token in one text.

        Args:
            example_index: The example.
            text_index: 0, or 1 for the second text of a pair.
            offsets: (tokens,) the non-whitespace offset at which each token starts.

        Returns:
            (tokens,) indices into `trees`. Punctuation, trailing whitespace and the words of an
            unparsed sentence get `GLOBAL_ATTENTION`.
        """
        word_slice = self._word_slices[example_index, text_index]
        text_word_indices = np.cumsum(self._word_lengths[word_slice]).searchsorted(offsets, "right")
        is_global = np.append(self._is_global[word_slice], True)[text_word_indices]
        return np.where(is_global, GLOBAL_ATTENTION, text_word_indices + word_slice.start)
