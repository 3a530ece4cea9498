"""A fine-tuning step and prediction, with and without SLA, on a simulated GPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from synclm_fairseq.finetuning.datasets.task_specs import TASKS
from synclm_fairseq.finetuning.examples import EncodedExamples
from synclm_fairseq.finetuning.finetuned_model import FinetunedModel
from synclm_fairseq.finetuning.task_types.registry import get_task_type
from synclm_fairseq.modeling.encoder.classifier import (
    Classifier,
    ClassifierConfig,
    initialize_head_weights,
)
from synclm_fairseq.modeling.encoder.config import RuntimeConfig
from tests.gpu.fake_gpu import CUDA, META, FakeGpu
from tests.support.format_v1 import FIXTURE_DIRECTORY

LABELS = ["0", "1"]
SLA_THRESHOLD = 1
with_and_without_sla = pytest.mark.parametrize("has_sla", [False, True], ids=["plain", "sla"])


def build_examples(targets, *, has_sla):
    """Return two sequences of one sentence each, with a row at each first token."""
    lengths = np.array([4, 3])
    token_count = lengths.sum()
    word_count = token_count if has_sla else 0
    return EncodedExamples(
        tokens=np.array([0, 10, 11, 2, 0, 12, 2]),
        is_row=np.isin(np.arange(token_count), [0, 4]),
        lengths=lengths,
        targets=targets,
        word_indices=np.arange(word_count),
        parents=np.array([-1, 0, 1, 2, -1, 4, 5])[:word_count],
        sentence_indices=np.repeat([0, 1], lengths)[:word_count],
    )


def build_classifier_weights(model, num_labels, *, has_pooler, has_sla):
    """Return a `ClassifierConfig` for the pretrained `model`, and weights with a new head."""
    config = ClassifierConfig(model.config, num_labels, has_pooler=has_pooler, has_sla_gate=has_sla)
    return config, model.weights | initialize_head_weights(config)


def run_step(gpu, model, task_name, golds, device, dtype, *, has_sla):
    """Run and check a forward pass on `device`, and on `META` also the backward pass."""
    task_type = get_task_type(TASKS[task_name])
    labels = list(task_type.spec.labels) or LABELS
    config, weights = build_classifier_weights(
        model, len(labels), has_pooler=task_type.has_pooler, has_sla=has_sla
    )
    runtime_config = RuntimeConfig(dtype, dropout=0.1, attention_dropout=0.1)
    classifier = Classifier(config, weights, runtime_config)
    examples = build_examples(task_type.encode_targets(golds, labels), has_sla=has_sla)
    batch = gpu.move_batch(examples.build_batch(np.arange(2), SLA_THRESHOLD), device)
    with gpu.load():
        classifier.to(device).train()
    with gpu.run():
        loss = task_type.compute_loss(classifier(batch), batch["targets"])
        if device == META:
            loss.backward()

    assert loss.device.type == device.type
    assert loss.dtype == torch.float32
    if device == META:
        for name, parameter in classifier.named_parameters():
            assert parameter.grad is not None, name
    gpu.assert_encoder_kernels(model.config, dtype, has_sla=has_sla)
    assert gpu.synchronizations == []


@with_and_without_sla
def test_finetuning_forward_pass_runs_on_fake_cuda(fake_gpu, one_layer_model, dtype, has_sla):
    run_step(fake_gpu, one_layer_model, "cola", LABELS, CUDA, dtype, has_sla=has_sla)


def test_finetuning_backward_pass_runs_on_meta(fake_gpu, one_layer_model, dtype):
    run_step(fake_gpu, one_layer_model, "cola", LABELS, META, dtype, has_sla=False)


def test_finetuning_backward_pass_with_sla_runs_on_meta(monkeypatch, one_layer_model, dtype):
    """SLA has one attention kernel, whether or not FlashAttention is available."""
    run_step(FakeGpu(monkeypatch), one_layer_model, "cola", LABELS, META, dtype, has_sla=True)


@pytest.mark.parametrize(
    ("task_name", "golds"),
    [("stsb", [0.5, 4.0]), ("ged", [["c"], ["i"]]), ("typing", [["0"], ["0", "1"]])],
)
def test_finetuning_step_of_other_task_types_runs_on_meta(
    monkeypatch, one_layer_model, task_name, golds
):
    gpu = FakeGpu(monkeypatch)
    run_step(gpu, one_layer_model, task_name, golds, META, torch.bfloat16, has_sla=False)


@with_and_without_sla
def test_finetuned_model_predicts_on_fake_gpu(fake_gpu, one_layer_model, dtype, has_sla):
    config, weights = build_classifier_weights(
        one_layer_model, len(LABELS), has_pooler=True, has_sla=has_sla
    )
    # The stored model's attention heads are too small for FlashAttention.
    stored_model = FinetunedModel.load(FIXTURE_DIRECTORY / "runs" / "cola")
    finetuned_model = replace(stored_model, config=config, weights=weights)
    examples = build_examples(np.empty(0), has_sla=has_sla)
    with fake_gpu.run(), fake_gpu.load():  # this call also moves the weights
        logits = finetuned_model.compute_logits(examples, CUDA, dtype)
    assert logits.shape == (2, len(LABELS))
    assert logits.dtype == np.float32
    fake_gpu.assert_encoder_kernels(config.encoder, dtype, has_sla=has_sla)
