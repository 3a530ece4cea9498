"""SEPREM's objectives: head prediction and tree distance prediction."""

import torch
from torch import Tensor
from torch.nn import functional

from synclm_fairseq.modeling.encoder.config import EncoderConfig
from synclm_fairseq.modeling.encoder.packing import gather_rows
from synclm_fairseq.objectives.base import Objective, ObjectiveContext, ObjectiveOutput
from synclm_fairseq.objectives.projection import Projection
from synclm_fairseq.objectives.sentence_scores import compute_sentence_scores
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from synclm_fairseq.syntax.sampling.seprem import MAX_TREE_DISTANCE, DistanceSample, HeadSample

RANK = 128


def _compute_classification_output(logits: Tensor, targets: Tensor) -> ObjectiveOutput:
    losses = functional.cross_entropy(logits, targets, reduction="none")
    return ObjectiveOutput(losses, logits.argmax(1) == targets)


class HeadPrediction(Objective, name="head"):
    """A softmax of bilinear scores over the sentence, as in a graph-based dependency parser."""

    def __init__(self, options: ObjectiveOptions, config: EncoderConfig) -> None:
        super().__init__(options, config)
        # Checkpoints store this attribute's name.
        self.roles = Projection(config.hidden_size, 2 * RANK)

    def forward(self, context: ObjectiveContext, sample: HeadSample[Tensor]) -> ObjectiveOutput:
        hidden_states, qkv, _ = context.layer_outputs[self.layers[0]]
        dependent_features, head_features = self.roles(hidden_states, qkv.dtype).chunk(2, 1)
        logits = compute_sentence_scores(
            dependent_features * RANK**-0.5, head_features, sample["queries"], context.packing
        )
        return _compute_classification_output(logits, sample["targets"])


class DistancePrediction(Objective, name="distance"):
    """A classifier of the tree distance of a pair, on features that are symmetric in the pair."""

    def __init__(self, options: ObjectiveOptions, config: EncoderConfig) -> None:
        super().__init__(options, config)
        # Checkpoints store these attributes' names.
        self.points = Projection(config.hidden_size, RANK)
        self.classes = Projection(2 * RANK, MAX_TREE_DISTANCE)

    def forward(self, context: ObjectiveContext, sample: DistanceSample[Tensor]) -> ObjectiveOutput:
        hidden_states, qkv, _ = context.layer_outputs[self.layers[0]]
        embeddings = self.points(hidden_states, qkv.dtype)
        anchors = gather_rows(embeddings, sample["anchors"])
        partners = gather_rows(embeddings, sample["partners"])
        pair_features = torch.cat([(anchors - partners).abs(), anchors * partners], 1)
        return _compute_classification_output(self.classes(pair_features), sample["targets"])
