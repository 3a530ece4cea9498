"""The arc objective: a word is closer to its head and dependents than to any other word."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from synclm_fairseq.modeling.encoder.config import EncoderConfig, resolve_layer
from synclm_fairseq.modeling.encoder.packing import gather_rows
from synclm_fairseq.objectives.base import Objective, ObjectiveContext, ObjectiveOutput
from synclm_fairseq.objectives.projection import Projection
from synclm_fairseq.objectives.sentence_scores import compute_sentence_scores
from synclm_fairseq.syntax.sampling.arc import ArcSample
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions

RANK = 128
MASK_VALUE = -1e30  # finite, so that a word without negatives has a gradient of 0 and not NaN
_DEFAULT_DEPTH_FRACTIONS = (1 / 2, 2 / 3)


class ArcContrast(Objective, name="arc"):
    """InfoNCE on a projection of each of `--arc-layers`, summed over those layers.

    Every word is an anchor. Its negatives are the words of its sentence that share no arc with it.
    """

    def __init__(self, options: ObjectiveOptions, config: EncoderConfig) -> None:
        super().__init__(options, config)
        num_layers = config.num_layers
        default_layers = {
            max(round(num_layers * fraction), 1) for fraction in _DEFAULT_DEPTH_FRACTIONS
        }
        requested_layers = {
            resolve_layer(int(layer), num_layers, flag="--arc-layers")
            for layer in options.arc_layers.split(",")
            if layer
        }
        self.layers = sorted(requested_layers or default_layers)
        # Checkpoints store this attribute's name.
        self.maps = nn.ModuleDict(
            {str(layer): Projection(config.hidden_size, RANK) for layer in self.layers}
        )

    def forward(self, context: ObjectiveContext, sample: ArcSample[Tensor]) -> ObjectiveOutput:
        queries = sample["queries"]
        rows = sample["rows"]
        positives = sample["positives"]
        padded_indices, _ = context.packing.build_padded_indices(torch.float32)
        # (queries, max_length)
        is_negative = sample["is_word_start"][padded_indices][queries["block_indices"]]
        false_scalar = is_negative.new_zeros(())  # assigning `False` would synchronize with a GPU
        is_negative[rows, positives] = false_scalar
        is_negative[rows, queries["positions"][rows]] = false_scalar

        layer_losses = []
        layer_is_correct = []
        for layer in self.layers:
            hidden_states, qkv, _ = context.layer_outputs[layer]
            embeddings = functional.normalize(self.maps[str(layer)](hidden_states, qkv.dtype))
            scores = compute_sentence_scores(
                embeddings / self.options.temperature, embeddings, queries, context.packing
            )
            positive_scores = gather_rows(scores.flatten(), rows * scores.shape[1] + positives)
            negative_scores = scores.masked_fill(~is_negative, MASK_VALUE).clamp_min(MASK_VALUE)
            log_negative_sums = gather_rows(negative_scores.logsumexp(1), rows)
            layer_losses.append(functional.softplus(log_negative_sums - positive_scores))
            layer_is_correct.append(positive_scores > negative_scores.amax(1)[rows])
        is_correct = torch.stack(layer_is_correct).float().mean(0)
        return ObjectiveOutput(torch.stack(layer_losses).sum(0), is_correct)
