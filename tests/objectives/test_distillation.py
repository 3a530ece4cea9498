"""Hidden-state distillation, against its definition."""

import copy

import pytest
import torch

from synclm_fairseq.modeling.encoder.training_step import TrainingStep
from synclm_fairseq.objectives.metrics import average_metrics
from synclm_fairseq.objectives.total_loss import TotalLoss
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from tests.support.batches import build_batch, build_packing


def test_distillation_loss_matches_normalized_mse(model, blocks):
    options = ObjectiveOptions.named("mlm", distillation_weight=3)
    teacher = model.build_encoder()
    student = copy.deepcopy(teacher)
    with torch.no_grad():
        student.sentence_encoder.layers[0].fc2.bias += torch.linspace(0, 3, 32)
    total_loss = TotalLoss(options, model.config)
    batch = build_batch(blocks, model.vocabulary, options, [0, 7])
    output = total_loss(TrainingStep(student), batch, teacher)

    expected = 0
    for block_index in (0, 7):
        block = build_batch(blocks, model.vocabulary, options, [block_index])
        targets = teacher(block["tokens"], build_packing(block))[0]
        hidden_states = student(block["tokens"], build_packing(block))[0]
        squared_error = (hidden_states - targets).square().sum()
        expected += (
            len(block["masked"]) * squared_error / (targets - targets.mean(0)).square().sum()
        )
    assert expected > 0.1

    mlm_loss = TotalLoss(ObjectiveOptions.named("mlm"), model.config)(TrainingStep(student), batch)
    assert (output.loss - mlm_loss.loss).item() == pytest.approx(3 * expected.item(), rel=1e-3)
    drift, masked_count = average_metrics(output.metric_sums)["drift"]
    assert masked_count == output.sample_size
    assert drift * masked_count == pytest.approx(expected.item(), rel=1e-3)
    unchanged_output = total_loss(TrainingStep(teacher), batch, teacher)
    assert average_metrics(unchanged_output.metric_sums)["drift"][0] == 0
