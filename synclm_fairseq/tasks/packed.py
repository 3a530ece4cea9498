"""The base class of the pre-training and the fine-tuning task."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from fairseq.tasks import FairseqTask

from synclm_fairseq.trainer import config_defaults, patches, signals
from synclm_fairseq.trainer.dataset import PackedDataset, ResumableEpochIterator

# The arguments of `get_batch_iterator` that `EpochBatchIterator` takes under the same names.
_ITERATOR_ARGUMENTS = ("num_shards", "shard_id", "num_workers", "epoch", "skip_remainder_batch")


class PackedTask(FairseqTask):
    """A task with unpadded batches, which saves and exits after SIGINT or SIGTERM.

    Args:
        cfg: The `task` section of fairseq's configuration.

    Attributes:
        fairseq_config: The whole configuration, with all its sections.
        device: The device to train on.
        dtype: The compute dtype of the matmuls, which a subclass sets.
        out_of_memory_hint: The remedy that the message of a CUDA out-of-memory error names.
    """

    out_of_memory_hint = "Give a smaller --batch-size."

    def __init__(self, cfg: Any) -> None:
        super().__init__(cfg)
        self.fairseq_config = cfg._get_root()
        self.device = config_defaults.get_training_device(self.fairseq_config.common)
        self.dtype = torch.float32

    def has_sharded_data(self, split: str) -> bool:
        """Return False for any `split`: the directories of DATA are shuffled as one corpus."""
        return False

    def get_batch_iterator(
        self,
        dataset: PackedDataset,
        max_tokens: int | None = None,
        max_sentences: int | None = None,
        data_buffer_size: int = 0,
        **kwargs: Any,
    ) -> ResumableEpochIterator:
        """Return the one iterator of `dataset`, which is reused in every epoch.

        Args:
            dataset: A loaded split.
            max_tokens: The maximum number of tokens in a batch, if any.
            max_sentences: The maximum number of blocks in a batch, if any.
            data_buffer_size: The number of batches to prefetch.
            kwargs: fairseq's other arguments. Those that concern padding are ignored.
        """
        if dataset not in self.dataset_to_epoch_iter:
            self.dataset_to_epoch_iter[dataset] = ResumableEpochIterator(
                dataset,
                max_blocks=max_sentences,
                max_tokens=max_tokens,
                update_freq=self.fairseq_config.optimization.update_freq,
                buffer_size=data_buffer_size,
                **{name: kwargs[name] for name in _ITERATOR_ARGUMENTS if name in kwargs},
            )
        return self.dataset_to_epoch_iter[dataset]

    def begin_epoch(self, epoch: int, model: Any) -> None:
        """Install the signal handlers. Before the first epoch, a signal exits immediately."""
        signals.install_stop_handlers()

    def train_step(
        self, sample: Any, model: Any, criterion: Any, optimizer: Any, **unused: Any
    ) -> tuple[Any, int, dict[str, Any]]:
        """Run the forward and backward pass of `model` on the batch `sample`.

        Unlike fairseq's, this step has no autocast, because the encoder chooses each dtype itself.

        Returns:
            The loss, its sample size, and the logging output of `criterion`. The added key `stop`
            carries a stop request to all processes, which sum their logging outputs.
        """
        try:
            loss, sample_size, logging_output = criterion(model, sample)
            optimizer.backward(loss)
        except torch.OutOfMemoryError:  # fairseq would skip this batch, and possibly all others.
            raise patches.make_exit_error(f"Out of GPU memory. {self.out_of_memory_hint}") from None
        return loss, sample_size, logging_output | {"stop": int(signals.is_stop_requested)}

    def reduce_metrics(self, logging_outputs: Sequence[Mapping[str, Any]], criterion: Any) -> None:
        """Log `logging_outputs` by `criterion`, and stop if any process has requested it."""
        super().reduce_metrics(logging_outputs, criterion)
        if any(logging_output.get("stop") for logging_output in logging_outputs):
            signals.schedule_stop(self.fairseq_config)
