"""The CPU dropout masks, and where the encoder applies them."""

import math

import pytest
import torch
import transformers

from synclm_fairseq.modeling.encoder.config import RuntimeConfig
from synclm_fairseq.modeling.encoder.dropout import dropout, sample_keep_mask
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from tests.support.batches import build_batch
from tests.support.parity import assert_tensors_close

DROPOUT_RATES = [0.002, 0.1, 0.5, 0.9]


@pytest.mark.parametrize("rate", DROPOUT_RATES)
def test_sample_keep_mask_has_exact_rate_and_independent_elements(rate):
    torch.manual_seed(0)
    element_count = 4_000_001
    is_dropped = 1 - sample_keep_mask(torch.Size([element_count]), rate).double()
    is_dropped_next_call = 1 - sample_keep_mask(torch.Size([element_count]), rate).double()
    bound = 4 * math.sqrt(rate * (1 - rate) / element_count)  # 4 standard errors
    assert is_dropped.mean() == pytest.approx(rate, abs=bound)
    assert (is_dropped * is_dropped_next_call).mean() == pytest.approx(rate**2, abs=bound)
    assert (is_dropped[1:] * is_dropped[:-1]).mean() == pytest.approx(rate**2, abs=2 * bound)


@pytest.mark.parametrize("rate", DROPOUT_RATES)
def test_dropout_scales_outputs_and_gradients_alike(rate):
    torch.manual_seed(0)
    inputs = torch.ones(1000, requires_grad=True)
    outputs = dropout(inputs, rate)
    outputs.sum().backward()
    assert outputs.max().item() == pytest.approx(1 / (1 - rate))
    assert torch.equal(inputs.grad, outputs)


def test_dropout_in_encoder_matches_transformers_given_same_masks(
    model, blocks, roberta, monkeypatch
):
    batch = build_batch(blocks, model.vocabulary, ObjectiveOptions.named("mlm"), [6])
    padded_tokens = batch["tokens"][None]
    encoder = model.build_encoder(RuntimeConfig(dropout=0.1, attention_dropout=0.2))
    torch.manual_seed(3)
    actual = encoder.train().compute_logits(padded_tokens)

    def apply_keep_mask(inputs, p, training=True, inplace=False):
        return inputs * sample_keep_mask(inputs.shape, p) / (1 - p)

    hf_model = transformers.AutoModelForMaskedLM.from_pretrained(
        roberta, attn_implementation="eager", attention_probs_dropout_prob=0.2
    )
    monkeypatch.setattr(torch.nn.functional, "dropout", apply_keep_mask)
    torch.manual_seed(3)
    assert_tensors_close(actual, hf_model.train()(padded_tokens).logits[0], torch.float32)
