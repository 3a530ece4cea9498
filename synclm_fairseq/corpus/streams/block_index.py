"""The interface of a corpus that is split into blocks, on disk or in memory."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synclm_fairseq.arrays import IntArray
from synclm_fairseq.batching import find_batch_stops
from synclm_fairseq.errors import InputError
from synclm_fairseq.syntax.sampling.batch_builder import (
    SAMPLERS,
    TokenVocabulary,
    list_sampled_objectives,
)
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from synclm_fairseq.syntax.tree_batch import TreeBatch

SCAN_BATCH_TOKENS = 1 << 16  # of a batch whose trees are examined without running a model
MAX_STATISTICS_TOKENS = 1_000_000  # bounds the start-up time and the memory of corpus counts


class BlockIndex(ABC):
    """Random access to the blocks (training sequences) of a corpus.

    Attributes:
        lengths: (blocks,) token counts, including `<s>` and `</s>`.
        stream_names: The streams that `read` provides in `TreeBatch.streams`.
    """

    lengths: NDArray[np.integer]
    stream_names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.lengths)

    @abstractmethod
    def read(self, indices: IntArray) -> tuple[IntArray, TreeBatch]:
        """Return the packed token ids (tokens,) and the trees of the blocks `indices`."""

    def iter_batch_indices(self, max_tokens: int) -> Iterator[IntArray]:
        """Yield the indices of all blocks in order, in batches of at most `max_tokens` tokens."""
        for start, stop in pairwise([0, *find_batch_stops(self.lengths, None, max_tokens)]):
            yield np.arange(start, stop)

    def build_sampler_states(
        self, objective_options: ObjectiveOptions, vocabulary: TokenVocabulary
    ) -> dict[str, Any]:
        """Return `BatchBuilder.sampler_states` for the samplers in `objective_options`."""
        return {
            name: build_state(self.iter_statistics_batches(), vocabulary, objective_options)
            for name in list_sampled_objectives(objective_options)
            if (build_state := SAMPLERS[name].build_state)
        }

    def iter_statistics_batches(self) -> Iterator[tuple[IntArray, TreeBatch]]:
        """Read evenly spaced blocks with at most about `MAX_STATISTICS_TOKENS` tokens in all."""
        stride = math.ceil(int(self.lengths.sum(dtype=np.int64)) / MAX_STATISTICS_TOKENS)
        indices = np.arange(0, len(self), stride)
        stops = find_batch_stops(self.lengths[indices], None, SCAN_BATCH_TOKENS)
        return map(self.read, np.split(indices, stops[:-1]))

    def validate_anchors(self, objective_options: ObjectiveOptions) -> None:
        """Raise `InputError` if a sampler that `objective_options` enables has no candidate."""
        for name in list_sampled_objectives(objective_options):
            if not self._has_candidates(name, objective_options):
                raise InputError(
                    f"The {name} objective finds no anchor: no sentence that fits a block has "
                    f"{SAMPLERS[name].requirement}. Pass --{name}-weight 0, or give a corpus "
                    "with such trees."
                )

    def _has_candidates(self, sampler_name: str, objective_options: ObjectiveOptions) -> bool:
        for indices in self.iter_batch_indices(SCAN_BATCH_TOKENS):
            _, tree_batch = self.read(indices)
            if len(SAMPLERS[sampler_name].find_candidates(tree_batch, objective_options)):
                return True
        return False
