"""The tree objective: a token's hidden state is close to the pooled states of its subtree."""

import math

from torch import Tensor

from synclm_fairseq.modeling.encoder.packing import gather_rows
from synclm_fairseq.objectives.base import Objective, ObjectiveContext, ObjectiveOutput
from synclm_fairseq.objectives.info_nce import compute_contrastive_output
from synclm_fairseq.syntax.sampling.subtree import SubtreeSample

EPSILON = 1e-16  # lower bound of the product of two squared norms


def compute_tree_similarity(hidden_states: Tensor, sample: SubtreeSample[Tensor]) -> Tensor:
    """Eq. 3 for the sets of `sample`, from `hidden_states`: (anchors, 1 + negatives).

    The pooled state is a weighted sum, so its cosine follows from the Gram matrix of the slots.
    """
    slot_states = gather_rows(hidden_states, sample["slots"]).float()  # (anchors, slots, hidden)
    gram_matrix = slot_states @ slot_states.mT  # (anchors, slots, slots)
    anchor_scores = gram_matrix[:, :1]  # slot 0 is the anchor
    # (anchors, 1 + negatives, slots)
    pooling_weights = anchor_scores.masked_fill(~sample["sets"], -math.inf).softmax(-1)
    squared_pooled_norms = (pooling_weights @ gram_matrix * pooling_weights).sum(-1)
    squared_norm_products = gram_matrix[:, 0, :1] * squared_pooled_norms
    dot_products = (pooling_weights * anchor_scores).sum(-1)
    return dot_products * squared_norm_products.clamp_min(EPSILON).rsqrt()


class TreeContrast(Objective, name="tree"):
    """InfoNCE between an anchor's subtree and corrupted copies of it."""

    def forward(self, context: ObjectiveContext, sample: SubtreeSample[Tensor]) -> ObjectiveOutput:
        hidden_states = context.layer_outputs[self.layers[0]].hidden_states
        similarity = compute_tree_similarity(hidden_states, sample)
        return compute_contrastive_output(similarity, self.options.temperature)
