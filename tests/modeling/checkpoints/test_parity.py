"""The parity bound accepts rounding, and rejects a wrong weight."""

from dataclasses import replace

import pytest
import torch
import transformers

from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.checkpoints.parity import compute_parity_bound
from synclm_fairseq.syntax.symbols import PAD
from tests.modeling.checkpoints.model_files import perturb_one_bias, swap_layer_norm_biases


def load_reference(directory, **config_values):
    hf_model = transformers.AutoModelForMaskedLM.from_pretrained(directory, **config_values)
    return lambda tokens: hf_model(tokens, attention_mask=tokens != PAD).logits


def test_compute_parity_bound_scales_with_dtype_logits_and_model_size(model):
    config = model.config
    logits = torch.tensor([2.0, -5.0])
    bound = compute_parity_bound(logits, config)
    assert compute_parity_bound(10 * logits, config) == pytest.approx(10 * bound)
    assert compute_parity_bound(logits.double(), config) / bound == pytest.approx(2**-29)
    deeper_config = replace(config, num_layers=4 * config.num_layers)
    assert compute_parity_bound(logits, deeper_config) == pytest.approx(2 * bound)
    assert compute_parity_bound(0 * logits, config) == pytest.approx(bound / 5)


@pytest.mark.parametrize("corrupt_model", [perturb_one_bias, swap_layer_norm_biases])
def test_check_logits_rejects_one_wrong_weight(model, roberta, corrupt_model):
    reference = load_reference(roberta)
    model.check_logits(reference, "transformers")
    with pytest.raises(InputError, match="logits differ"):
        corrupt_model(model).check_logits(reference, "transformers")


def test_check_logits_rejects_other_layer_norm_eps(model, roberta):
    with pytest.raises(InputError, match="logits differ"):
        model.check_logits(load_reference(roberta, layer_norm_eps=1e-2), "transformers")


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_check_logits_rejects_non_finite_logits(model, value):
    def compute_constant_logits(tokens):
        return torch.full((*tokens.shape, model.config.vocabulary_size), value)

    with pytest.raises(InputError, match="logits differ"):
        model.check_logits(compute_constant_logits, "transformers")
