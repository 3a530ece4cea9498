"""SEPREM's head prediction, against its definition."""

import numpy as np
import torch

from synclm_fairseq.modeling.encoder.interface import LayerOutput
from synclm_fairseq.objectives.base import ObjectiveContext
from synclm_fairseq.objectives.total_loss import TotalLoss
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from tests.support.batches import build_batch, build_packing


def test_head_prediction_matches_softmax_over_sentence(model, blocks):
    options = ObjectiveOptions.named("seprem")
    block_indices = [0, 7, 30]
    batch = build_batch(blocks, model.vocabulary, options, block_indices)
    tokens, tree_batch = blocks.read(np.array(block_indices))
    objective = TotalLoss(options, model.config)["head"]
    hidden_states = torch.randn(len(tokens), 32)
    layer_outputs = {2: LayerOutput(hidden_states, hidden_states)}
    context = ObjectiveContext(batch["tokens"], build_packing(batch), layer_outputs, None, None)
    actual = objective(context, batch["samples"]["head"]).losses

    dependent_features, head_features = objective.roles(hidden_states).chunk(2, 1)
    expected = []
    for token in batch["samples"]["head"]["anchors"].tolist():
        start = tree_batch.sentence_start[token]
        stop = tree_batch.sentence_stop[token]
        target = token if tree_batch.parent[token] < 0 else tree_batch.parent[token]
        logits = head_features[start:stop] @ dependent_features[token] / 128**0.5
        expected.append(-logits.log_softmax(0)[target - start])
    torch.testing.assert_close(actual, torch.stack(expected))
