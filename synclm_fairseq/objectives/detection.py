"""The error detection objective: find the edits in corrupted sentences."""

import torch
from torch import Tensor
from torch.nn import functional

from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.encoder.config import EncoderConfig
from synclm_fairseq.modeling.encoder.packing import gather_rows
from synclm_fairseq.objectives.base import (
    EncoderInput,
    Objective,
    ObjectiveContext,
    ObjectiveOutput,
)
from synclm_fairseq.objectives.metrics import MetricSum
from synclm_fairseq.objectives.projection import LEARNING_RATE_MULTIPLIER, Projection
from synclm_fairseq.syntax.corruption.labels import Label
from synclm_fairseq.syntax.sampling.detection import DetectionSample
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions

_INITIAL_WEIGHT_SCALE = 0.1
_INITIAL_CORRECT_LOGIT = 4.0  # against 8 other labels, this is a probability of 0.87


class ErrorDetection(Objective, name="detection"):
    """A linear classifier of each word's first token and each `<s>` of the corrupted sentences.

    The classifier is exported as the head of a transformers token classifier.
    """

    def __init__(self, options: ObjectiveOptions, config: EncoderConfig) -> None:
        super().__init__(options, config)
        if not config.has_token_classifier:
            raise InputError(
                f"The detection objective exports a token classifier, and that of this "
                f"{config.model_type} model has more new weights than a linear layer. Pass "
                "--detection-weight 0."
            )
        self.layers = [config.num_layers]
        # Checkpoints store this attribute's name.
        self.classifier = Projection(config.hidden_size, len(Label))
        # Predicting the label prior from the start keeps the first gradients from disturbing the
        # encoder.
        with torch.no_grad():
            self.classifier.weight.mul_(_INITIAL_WEIGHT_SCALE)
            self.classifier.bias[Label.CORRECT] = _INITIAL_CORRECT_LOGIT / LEARNING_RATE_MULTIPLIER

    def get_extra_input(self, sample: DetectionSample[Tensor]) -> EncoderInput:
        return EncoderInput(sample["tokens"], sample["lengths"])

    def forward(
        self, context: ObjectiveContext, sample: DetectionSample[Tensor]
    ) -> ObjectiveOutput:
        hidden_states = context.extra_outputs[self.name][self.layers[0]].hidden_states
        row_states = gather_rows(hidden_states, sample["rows"])
        logits = self.classifier(context.encoder.compute_token_features(row_states))
        losses = functional.cross_entropy(logits, sample["labels"], reduction="none")
        is_word = ~sample["is_sentence"]
        is_edited = is_word & (sample["labels"] != Label.CORRECT)
        is_flagged = is_word & (logits.detach().softmax(1)[:, Label.CORRECT] < 0.5)
        # F0.5 is a ratio of sums, so it adds up over batches as a mean does.
        f05 = MetricSum(
            1.25 * (is_edited & is_flagged).sum(), is_edited.sum() / 4 + is_flagged.sum()
        )
        return ObjectiveOutput(losses * sample["scales"], metrics={"detection_f05": f05})
