"""fairseq's dataset and epoch iterator, for batches of blocks that are packed without padding."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from fairseq.data import FairseqDataset
from fairseq.data.iterators import EpochBatchIterator
from numpy.typing import NDArray
from torch.utils.data import get_worker_info

from synclm_fairseq.arrays import IntArray
from synclm_fairseq.batching import find_batch_stops
from synclm_fairseq.corpus.streams.block_dataset import BlockDataset
from synclm_fairseq.finetuning.examples import EncodedExamples
from synclm_fairseq.modeling.tensors import to_tensors
from synclm_fairseq.syntax.sampling.batch import Array, PretrainingBatch
from synclm_fairseq.syntax.sampling.batch_builder import BatchBuilder
from synclm_fairseq.syntax.symbols import BOS, EOS
from synclm_fairseq.syntax.tree_batch import TreeBatch
from synclm_fairseq.trainer.signals import WorkerSignalGuard


class _PickledBatch:
    """A worker's batch, which is pickled as NumPy arrays and unpickled as tensors.

    torch would send each tensor through a shared-memory file, which takes longer than building
    the batch.
    """

    def __init__(self, batch: Mapping[str, Any]) -> None:
        self.batch = batch

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Mapping[str, Any]]]:
        return to_tensors, (self.batch,)


class PackedDataset(FairseqDataset):
    """A dataset whose items are keys, and whose collater builds a whole batch from them.

    Keys encode `epoch * len(dataset) + index`, so persistent workers need no `set_epoch` call.

    Args:
        sizes: (blocks,) the token count of each block.
        seed: Determines the order of the blocks in each epoch.
        is_training: Whether to shuffle. Otherwise every epoch is identical to epoch 0.
    """

    def __init__(self, sizes: NDArray[np.integer], seed: int, *, is_training: bool) -> None:
        self.sizes = sizes
        self.seed = seed
        self.is_training = is_training

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, key: int) -> int:
        return key

    def build_batch(self, epoch: int, block_indices: IntArray) -> Mapping[str, Any]:
        """Return the arrays of the blocks `block_indices` (blocks,) in `epoch`."""
        raise NotImplementedError

    def collater(self, keys: Sequence[int]) -> Any:
        """Build the batch of `keys` as tensors, with the two counts that fairseq logs."""
        epochs, block_indices = np.divmod(np.array(keys, dtype=np.int64), len(self))
        batch = {
            **self.build_batch(int(epochs.max(initial=0)), block_indices),
            "nsentences": len(keys),
            "ntokens": int(self.sizes[block_indices].sum()),
        }
        return _PickledBatch(batch) if get_worker_info() else to_tensors(batch)

    def plan_batches(
        self, epoch: int, max_blocks: int | None, max_tokens: int | None
    ) -> list[IntArray]:
        """Return the keys of each batch of `epoch`, within `max_blocks` and `max_tokens`.

        Blocks are shuffled, not batches, so an update has the same blocks however it is split over
        devices and accumulation steps.
        """
        order = np.arange(len(self))
        key_offset = 0
        if self.is_training:
            np.random.default_rng([self.seed, epoch]).shuffle(order)
            key_offset = epoch * len(self)
        batch_stops = find_batch_stops(self.sizes[order], max_blocks, max_tokens)
        return np.split(order + key_offset, batch_stops[:-1])


class PretrainingDataset(PackedDataset):
    """A split of a binarized corpus, masked and sampled anew in each training epoch.

    Args:
        blocks: The split's blocks.
        batch_builder: Masks and samples them. Its seed also determines their order.
        is_training: Whether the order, masks and samples change with the epoch.
    """

    def __init__(
        self, blocks: BlockDataset, batch_builder: BatchBuilder, *, is_training: bool
    ) -> None:
        super().__init__(blocks.lengths, batch_builder.seed, is_training=is_training)
        self.blocks = blocks
        self.batch_builder = batch_builder

    def build_batch(self, epoch: int, block_indices: IntArray) -> PretrainingBatch[Array]:
        """Mask and sample the blocks `block_indices` (blocks,) for `epoch`."""
        if not len(block_indices):
            return self._build_placeholder_batch()
        tokens, tree_batch = self.blocks.read(block_indices)
        return self.batch_builder(tokens, tree_batch, epoch, block_indices)

    def _build_placeholder_batch(self) -> PretrainingBatch[Array]:
        """Build one block with nothing to predict, for a process that has finished its epoch.

        Given an empty batch, fairseq would reset the sample size that the process has accumulated
        in this update.
        """
        tokens = np.array([BOS, EOS])
        tree_batch = TreeBatch(tokens, tokens, np.array([len(tokens)]), np.array([False]))
        return self.batch_builder(tokens, tree_batch, epoch=0, block_indices=np.array([0]))


class FinetuningDataset(PackedDataset):
    """A split of a fine-tuning task.

    Args:
        examples: The split's encoded examples.
        sla_threshold: The maximum tree distance of syntax-aware local attention.
        seed: Determines the order of the examples in each epoch.
        is_training: Whether to shuffle.
    """

    def __init__(
        self, examples: EncodedExamples, sla_threshold: int, seed: int, *, is_training: bool
    ) -> None:
        super().__init__(examples.lengths, seed, is_training=is_training)
        self.examples = examples
        self.sla_threshold = sla_threshold

    def build_batch(self, epoch: int, block_indices: IntArray) -> Mapping[str, Any]:
        """Pack the blocks `block_indices` (blocks,), which are the same in every `epoch`."""
        return self.examples.build_batch(block_indices, self.sla_threshold)


def _plan_batches(dataset: PackedDataset, epoch: int, **limits: int | None) -> list[IntArray]:
    return dataset.plan_batches(epoch, **limits)


class ResumableEpochIterator(EpochBatchIterator):
    """Saves its position as a block count, so that a run can resume on another number of devices.

    Args:
        dataset: The split to iterate over.
        max_blocks: The maximum number of blocks in a batch, if any.
        max_tokens: The maximum number of tokens in a batch, if any.
        update_freq: The gradient accumulation steps of each epoch. The last value repeats.
        buffer_size: The number of batches to prefetch.
        kwargs: Further arguments of `EpochBatchIterator`.
    """

    def __init__(
        self,
        dataset: PackedDataset,
        max_blocks: int | None,
        max_tokens: int | None,
        update_freq: Sequence[int],
        buffer_size: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            dataset,
            dataset.collater,
            partial(_plan_batches, max_blocks=max_blocks, max_tokens=max_tokens),
            # With a buffer, the workers start only at the first batch, so the loader can still be
            # configured in `_get_iterator_for_epoch`.
            buffer_size=max(buffer_size, 1),
            disable_shuffling=True,
            reuse_dataloader=True,
            **kwargs,
        )
        self._update_freq = update_freq
        self._signal_guard = WorkerSignalGuard()

    def _get_iterator_for_epoch(self, *args: Any, **kwargs: Any) -> Any:
        iterator = super()._get_iterator_for_epoch(*args, **kwargs)
        self.dataloader.worker_init_fn = self._signal_guard
        if self.num_workers and sys.platform == "linux":
            # Every other start method copies the corpus to each worker.
            self.dataloader.multiprocessing_context = "fork"
        return iterator

    def state_dict(self) -> dict[str, Any]:
        """Return fairseq's state, plus `blocks`: the blocks of this epoch that are consumed."""
        state = super().state_dict()
        consumed_batches = self.frozen_batches[: state["iterations_in_epoch"] * self.num_shards]
        return state | {"blocks": sum(map(len, consumed_batches))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Seek to the last update boundary at or before the block count in `state`."""
        batch_stops = np.cumsum([len(batch) for batch in self.frozen_batches])
        consumed_batch_count = int(batch_stops.searchsorted(state["blocks"], "right"))
        consumed_batch_count = min(consumed_batch_count, len(batch_stops) - 1)
        accumulation_steps = self._update_freq[min(state["epoch"], len(self._update_freq)) - 1]
        update_count = consumed_batch_count // self.num_shards // accumulation_steps
        super().load_state_dict(state | {"iterations_in_epoch": update_count * accumulation_steps})
