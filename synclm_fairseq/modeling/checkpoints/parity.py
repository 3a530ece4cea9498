"""How far two correct implementations of one encoder may differ through rounding alone."""

import math

import torch
from torch import Tensor

from synclm_fairseq.modeling.encoder.config import EncoderConfig

# In units of `epsilon * logit_scale * sqrt(num_layers * hidden_size)`, the fp32 difference from
# transformers was at most 0.6 on test models with 2 layers of size 32, 0.6 on roberta-base and 0.2
# on xlm-roberta-base. Adding 0.01 to one element of one bias gave at least 13.
SAFETY_FACTOR = 8


def compute_parity_bound(expected_logits: Tensor, config: EncoderConfig) -> float:
    """Return the largest absolute logit difference that rounding explains.

    Each layer sums about `hidden_size` rounded products per output, in an order that depends on
    the implementation and the CPU. The errors are roughly independent, so the relative error grows
    with the square root of their number, `num_layers * hidden_size`.

    Args:
        expected_logits: The reference implementation's logits, of any shape, in the dtype that
            both implementations compute in.
        config: The encoder's sizes.
    """
    epsilon = torch.finfo(expected_logits.dtype).eps
    # A classifier's logits can all be near 0, although they are sums of terms of order 1.
    logit_scale = float(expected_logits.detach().abs().max().clamp_min(1))
    return SAFETY_FACTOR * epsilon * logit_scale * math.sqrt(config.num_layers * config.hidden_size)
