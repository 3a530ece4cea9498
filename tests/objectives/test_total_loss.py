"""The total loss, and what it offers to an objective."""

import copy

import pytest
import torch

from synclm_fairseq.modeling.encoder.roberta import TOKEN_EMBEDDINGS_KEY
from synclm_fairseq.modeling.encoder.training_step import TrainingStep
from synclm_fairseq.objectives.total_loss import TotalLoss
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from tests.support.batches import build_batch, build_empty_batch, build_packing


@pytest.mark.parametrize("name", ["detection", "arc", "seprem"])
def test_total_loss_of_empty_batch_has_zero_gradients(model, name):
    options = ObjectiveOptions.named(name)
    total_loss = TotalLoss(options, model.config)
    batch = build_empty_batch(model.vocabulary, options)
    student = copy.deepcopy(model.build_encoder())
    total_loss(TrainingStep(student), batch, model.build_encoder()).loss.backward()
    parameters = [*total_loss.parameters(), *student.parameters()]
    assert not any(parameter.grad.any() for parameter in parameters)


def test_total_loss_with_detection_adds_up_over_batches(model, blocks):
    options = ObjectiveOptions.named("detection")
    total_loss = TotalLoss(options, model.config)
    encoder = model.build_encoder()
    whole, *parts = (
        total_loss(TrainingStep(encoder), build_batch(blocks, model.vocabulary, options, indices))
        for indices in (range(8), range(2), range(2, 8))
    )
    assert parts[0].metric_sums["mlm_loss/count"] == 0 < parts[1].metric_sums["mlm_loss/count"]
    assert whole.sample_size == sum(part.sample_size for part in parts)
    torch.testing.assert_close(whole.loss, sum(part.loss for part in parts))


def test_training_step_with_frozen_embeddings_keeps_other_gradients(model, blocks):
    options = ObjectiveOptions.named("mlm")
    batch = build_batch(blocks, model.vocabulary, options, [1, 2])
    gradients = []
    for is_trained in (True, False):
        encoder = copy.deepcopy(model.build_encoder())
        encoder.sentence_encoder.embed_tokens.requires_grad_(is_trained)
        TotalLoss(options, model.config)(TrainingStep(encoder), batch).loss.backward()
        gradients.append({name: parameter.grad for name, parameter in encoder.named_parameters()})
    expected, actual = gradients
    torch.testing.assert_close(actual, expected | {TOKEN_EMBEDDINGS_KEY: None})


@pytest.mark.parametrize("requires_grad", [True, False])
def test_training_step_with_second_pass_matches_autograd(model, blocks, requires_grad):
    options = ObjectiveOptions.named("mlm")
    batch = build_batch(blocks, model.vocabulary, options, [1, 2])
    second_batch = build_batch(blocks, model.vocabulary, options, [9])

    def compute_gradients(*, use_training_step):
        encoder = copy.deepcopy(model.build_encoder())
        step = TrainingStep(encoder) if use_training_step else encoder
        hidden_states = step.encode(batch["tokens"], build_packing(batch), [2])[2].hidden_states
        with torch.set_grad_enabled(requires_grad):
            second_outputs = step.encode(second_batch["tokens"], build_packing(second_batch), [1])
        masked_states = hidden_states[batch["masked"]]
        if use_training_step:
            loss = step.compute_mlm_loss(masked_states, batch["targets"])
        else:
            logits = encoder.lm_head(masked_states, encoder.runtime_config)
            loss = torch.nn.functional.cross_entropy(logits, batch["targets"], reduction="sum")
        (loss + second_outputs[1].hidden_states.sin().sum()).backward()
        return {name: parameter.grad for name, parameter in encoder.named_parameters()}

    actual = compute_gradients(use_training_step=True)
    expected = compute_gradients(use_training_step=False)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)
