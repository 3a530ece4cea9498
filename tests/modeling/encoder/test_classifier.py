"""The initialization and the strict loading of a classifier's weights."""

import pytest
import torch

from synclm_fairseq.errors import InputError
from synclm_fairseq.modeling.backends import freeze_model
from synclm_fairseq.modeling.encoder.classifier import (
    Classifier,
    ClassifierConfig,
    initialize_head_weights,
)
from synclm_fairseq.modeling.encoder.config import RuntimeConfig


@pytest.mark.parametrize("has_pooler", [False, True])
@pytest.mark.parametrize("has_sla_gate", [False, True])
def test_initialize_head_weights_samples_in_reverse_state_dict_order(
    model, has_pooler, has_sla_gate
):
    """The order of the samples decides the results that a seed gives."""
    config = ClassifierConfig(model.config, 3, has_pooler=has_pooler, has_sla_gate=has_sla_gate)
    torch.manual_seed(1)
    actual = initialize_head_weights(config)
    actual_rng_state = torch.get_rng_state()
    classifier = Classifier(config, model.weights | actual, RuntimeConfig())
    assert torch.equal(torch.get_rng_state(), actual_rng_state)

    torch.manual_seed(1)
    expected = {}
    for key, parameter in reversed(list(classifier.named_parameters())):
        if key not in model.weights:
            std = 0.02 if parameter.dim() == 2 else 0
            expected[key] = torch.randn(parameter.shape) * std
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)
    assert torch.equal(torch.get_rng_state(), actual_rng_state)


def test_classifier_names_missing_weights(model):
    config = ClassifierConfig(model.config, 3, has_pooler=False, has_sla_gate=False)
    with pytest.raises(InputError, match=r"lack out_proj\.weight, out_proj\.bias\.$"):
        Classifier(config, model.weights, RuntimeConfig())
    with pytest.raises(InputError, match=r"lack sentence_encoder\..* and \d+ more"):
        Classifier(config, {}, RuntimeConfig())


@pytest.mark.parametrize("sequence_count", [1, 5, 60])  # with and without prepacked weights
def test_frozen_classifier_matches_trainable_classifier(model, sequence_count):
    torch.manual_seed(sequence_count)
    config = ClassifierConfig(model.config, 3, has_pooler=False, has_sla_gate=False)
    weights = model.weights | initialize_head_weights(config)
    lengths = torch.randint(3, 30, (sequence_count,)).tolist()
    tokens = torch.randint(4, 9, (sum(lengths),))  # few types, so that inputs repeat
    batch = {"tokens": tokens, "lengths": lengths, "rows": torch.arange(0, len(tokens), 2)}
    expected = Classifier(config, weights, RuntimeConfig()).eval()(batch)

    classifier = Classifier(config, weights, RuntimeConfig())
    freeze_model(classifier, torch.device("cpu"), torch.float32)
    with torch.no_grad():
        torch.testing.assert_close(classifier(batch), expected)
    assert classifier.state_dict().keys() <= weights.keys() | {"sentence_encoder.version"}
