"""The phrase objective: tokens of one phrase have similar attention distributions."""

import torch
from torch import Tensor

from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.encoder.attention import make_attention_bias
from synclm_fairseq.modeling.encoder.config import EncoderConfig
from synclm_fairseq.modeling.encoder.packing import Packing, gather_rows
from synclm_fairseq.objectives.base import Objective, ObjectiveContext, ObjectiveOutput
from synclm_fairseq.objectives.info_nce import compute_contrastive_output
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from synclm_fairseq.syntax.sampling.phrase import PhraseSample

EPSILON = 1e-20  # keeps 0 log 0 and its gradient finite


def compute_attention_rows(qkv: Tensor, rows: Tensor, packing: Packing) -> Tensor:
    """Recompute the head-averaged attention of some tokens, before dropout.

    The layer's own attention can then stay fused.

    Args:
        qkv: (tokens, 3, num_heads, head_size) the layer's queries, keys and values.
        rows: (blocks, rows) the query tokens.
        packing: The layout of the tokens.

    Returns:
        (blocks, rows, max_length), in fp32.
    """
    num_heads, head_size = qkv.shape[2:]
    padded_indices, is_token = packing.build_padded_indices(qkv.dtype)
    queries, keys, _ = qkv.unbind(1)
    queries = gather_rows(queries, rows).transpose(1, 2) * head_size**-0.5
    keys = gather_rows(keys, padded_indices).permute(0, 2, 3, 1)
    scores = queries @ keys  # (blocks, num_heads, rows, max_length)
    scores += make_attention_bias(is_token, scores)[:, None, None]
    return scores.softmax(-1, dtype=torch.float32).sum(1) / num_heads


def _compute_entropy(probabilities: Tensor) -> Tensor:
    return -(probabilities * (probabilities + EPSILON).log()).sum(-1)


def compute_js_divergence(p: Tensor, q: Tensor) -> Tensor:
    """Return the Jensen-Shannon divergence of `p` and `q` over their last dimension."""
    return _compute_entropy((p + q) / 2) - (_compute_entropy(p) + _compute_entropy(q)) / 2


def compute_phrase_similarity(attention_rows: Tensor, sample: PhraseSample[Tensor]) -> Tensor:
    """Eq. 2 for the tuples of `sample`: (anchors, 1 + negatives).

    `attention_rows` (blocks, rows, max_length) is the attention of the sample's `rows`.
    """
    # (anchors, 2 + negatives, max_length)
    attention = gather_rows(attention_rows.flatten(0, 1), sample["tuples"])
    return -compute_js_divergence(attention[:, :1], attention[:, 1:])


class PhraseContrast(Objective, name="phrase"):
    """InfoNCE over the divergence between attention distributions."""

    def __init__(self, options: ObjectiveOptions, config: EncoderConfig) -> None:
        super().__init__(options, config)
        if not config.has_attention_weights:
            raise InputError(
                "The phrase objective needs the model's attention weights, which are not available "
                f"for the family {config.model_type}. Pass --phrase-weight 0."
            )

    def forward(self, context: ObjectiveContext, sample: PhraseSample[Tensor]) -> ObjectiveOutput:
        layer_output = context.layer_outputs[self.layers[0]]
        if layer_output.compute_attention is None:
            rows = compute_attention_rows(layer_output.qkv, sample["rows"], context.packing)
        else:
            rows = gather_rows(layer_output.compute_attention(), sample["rows"])
        similarity = compute_phrase_similarity(rows, sample)
        return compute_contrastive_output(similarity, self.options.temperature)
