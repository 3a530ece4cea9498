"""The arc objective, against its definition."""

import numpy as np
import torch

from synclm_fairseq.modeling.encoder.interface import LayerOutput
from synclm_fairseq.objectives.base import ObjectiveContext
from synclm_fairseq.objectives.total_loss import TotalLoss
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from tests.support.batches import build_batch, build_packing


def test_arc_loss_contrasts_each_arc_with_rest_of_sentence(model, blocks):
    torch.manual_seed(0)
    options = ObjectiveOptions.named("mlm", arc_weight=1, arc_layers="1,2")
    block_indices = [0, 7, 30]
    batch = build_batch(blocks, model.vocabulary, options, block_indices)
    _, tree_batch = blocks.read(np.array(block_indices))
    objective = TotalLoss(options, model.config)["arc"]
    hidden_states = torch.randn(2, len(tree_batch.parent), 32, requires_grad=True)
    layer_outputs = {
        layer: LayerOutput(layer_states, layer_states)
        for layer, layer_states in enumerate(hidden_states, 1)
    }
    context = ObjectiveContext(batch["tokens"], build_packing(batch), layer_outputs, None, None)
    actual = objective(context, batch["samples"]["arc"]).losses

    words = np.flatnonzero(tree_batch.is_word_start).tolist()
    parents = tree_batch.parent
    expected = []
    for layer, layer_output in layer_outputs.items():
        embeddings = objective.maps[str(layer)](layer_output.hidden_states)
        for word in words:
            scores = {
                other: torch.cosine_similarity(embeddings[word], embeddings[other], 0) / 0.1
                for other in words
                if other != word
                and tree_batch.sentence_start[other] == tree_batch.sentence_start[word]
            }
            neighbors = [
                other for other in scores if word == parents[other] or other == parents[word]
            ]
            negatives = [scores[other] for other in scores if other not in neighbors]
            for neighbor in neighbors:
                expected.append(-torch.stack([scores[neighbor], *negatives]).log_softmax(0)[0])

    assert 2 * len(actual) == len(expected)
    losses_and_gradients = [
        (loss, *torch.autograd.grad(loss, hidden_states)) for loss in (actual.sum(), sum(expected))
    ]
    torch.testing.assert_close(*losses_and_gradients, atol=1e-3, rtol=1e-4)
