"""`SynclmLoss`, against the fast encoder."""

import copy

import pytest
import torch

from synclm_fairseq.api import Corpus, InputError, SynclmLoss, load_model
from synclm_fairseq.modeling.checkpoints.key_mapping import build_key_mapping
from synclm_fairseq.modeling.encoder.training_step import TrainingStep
from synclm_fairseq.objectives.total_loss import TotalLoss
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from tests.support.commands import (
    DEMO,
)

ALL_OBJECTIVES = ObjectiveOptions(
    head_weight=1, distance_weight=1, arc_weight=1, distillation_weight=2
)


def test_synclm_loss_and_gradient_match_fast_encoder(roberta, model):
    batch = next(Corpus.from_treebank(DEMO / "valid", roberta, 64).batches(5, ALL_OBJECTIVES))
    transformers_model, _ = load_model(roberta)
    criterion = SynclmLoss(transformers_model, ALL_OBJECTIVES)
    teacher = model.build_encoder()
    fast_model = copy.deepcopy(teacher)
    key = "sentence_encoder.layers.0.fc2.bias"
    fast_bias = fast_model.get_parameter(key)
    transformers_bias = transformers_model.get_parameter(build_key_mapping(model.config)[key])
    with torch.no_grad():
        for bias in (fast_bias, transformers_bias):
            bias += torch.linspace(0, 1, len(bias))
    total_loss = TotalLoss(ALL_OBJECTIVES, model.config)
    total_loss.load_state_dict(criterion.objectives.state_dict())

    output = total_loss(TrainingStep(fast_model), batch, teacher)
    expected_loss = output.loss / output.sample_size
    actual_loss, metrics = criterion(transformers_model, batch)

    assert metrics["drift"] > 0.01
    torch.testing.assert_close(actual_loss, expected_loss, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(
        torch.autograd.grad(actual_loss, transformers_bias),
        torch.autograd.grad(expected_loss, fast_bias),
        atol=1e-4,
        rtol=1e-3,
    )
    assert {*criterion.parameters()} == {*criterion.objectives.parameters()}
    with torch.autocast("cpu", torch.bfloat16):
        bf16_loss, _ = criterion(transformers_model, batch)
    assert bf16_loss.item() != actual_loss.item()
    assert bf16_loss.item() == pytest.approx(actual_loss.item(), rel=0.05)


def test_synclm_loss_rejects_unsuitable_batch_or_options(roberta):
    options = ObjectiveOptions.named("arc")
    model, _ = load_model(roberta)
    batch = next(Corpus.from_treebank(DEMO / "valid", roberta, 512).batches(4, options))
    with pytest.raises(InputError, match="above the model's limit, 128"):
        SynclmLoss(model, options)(model, batch)
    with pytest.raises(InputError, match="not made for the phrase objective"):
        SynclmLoss(model, ObjectiveOptions())(model, batch)
    options.temperature = 0
    with pytest.raises(InputError, match="--temperature must be above 0"):
        SynclmLoss(model, options)
