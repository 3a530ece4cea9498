"""Pre-training batches as tensors, without fairseq."""

import numpy as np

from synclm_fairseq.modeling.encoder.packing import Packing
from synclm_fairseq.modeling.tensors import to_tensors
from synclm_fairseq.syntax.sampling.batch_builder import SAMPLERS, BatchBuilder
from synclm_fairseq.syntax.sampling.options import MaskingOptions
from tests.support import oracles


def build_batch(blocks, vocabulary, options, block_indices, *, epoch=1, seed=1):
    block_indices = np.array(block_indices)
    builder = BatchBuilder(
        MaskingOptions(),
        options,
        vocabulary,
        seed,
        blocks.build_sampler_states(options, vocabulary),
    )
    return to_tensors(builder(*blocks.read(block_indices), epoch, block_indices))


def build_empty_batch(vocabulary, options):
    """Return one block of `<s>` and `</s>`, as a process without remaining data receives."""
    tree_batch = oracles.build_tree_batch([], [])
    sampler_states = {"detection": SAMPLERS["detection"].build_state([], vocabulary, options)}
    builder = BatchBuilder(MaskingOptions(), options, vocabulary, 1, sampler_states)
    return to_tensors(builder(np.array([0, 2]), tree_batch, 0, np.array([0])))


def build_packing(batch):
    return Packing(batch["positions"], batch["offsets"], batch["lengths"])
