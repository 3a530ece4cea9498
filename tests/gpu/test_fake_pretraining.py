"""A pre-training step of each objective, and the optimizer's step, on a simulated GPU."""

from argparse import Namespace

import pytest
import torch

from synclm_fairseq.syntax.sampling.options import NAMED_OBJECTIVES, ObjectiveOptions
from synclm_fairseq.trainer.optimizer import FusedAdamW
from tests.gpu.fake_gpu import CUDA, META, FakeGpu, aten
from tests.gpu.pretraining_models import build_pretraining_model
from tests.support.batches import build_batch, build_empty_batch

ALL_OBJECTIVES = ObjectiveOptions(
    **{
        f"{name}_weight": 1
        for objective_name in NAMED_OBJECTIVES
        for name in ObjectiveOptions.named(objective_name).weights
    }
)


def run_step(gpu, model, blocks, options, device, dtype, *, has_fp16_weights=False):
    """Run and check a forward pass on `device`, and on `META` also the backward pass.

    The batch is empty if `blocks` is None.
    """
    if blocks is None:
        batch = build_empty_batch(model.vocabulary, options)
    else:
        batch = build_batch(blocks, model.vocabulary, options, [1, 2, 3])
    student = build_pretraining_model(model, options, dtype)
    if has_fp16_weights:
        student.half()
    teacher = None
    with gpu.load():
        student.to(device)
        if student.objectives.uses_teacher:
            teacher = model.build_frozen_encoder(device, dtype)
    batch = gpu.move_batch(batch, device)
    with gpu.run():
        loss, _, metric_sums = student(batch, teacher=teacher)
        if device == META:
            loss.backward()

    assert loss.shape == ()
    assert loss.dtype == torch.float32
    for value in (loss, *metric_sums.values()):
        assert not torch.is_tensor(value) or value.device.type == device.type
    if device == META:
        for name, parameter in student.named_parameters():
            assert parameter.grad is not None, name
    gpu.assert_encoder_kernels(model.config, dtype)
    # TODO: ArcContrast assigns a Python scalar by index. Remove this filter with that fault.
    assert gpu.synchronizations == []


@pytest.mark.parametrize("objective_name", NAMED_OBJECTIVES)
def test_pretraining_forward_pass_runs_on_fake_cuda(
    fake_gpu, one_layer_model, blocks, objective_name, dtype
):
    run_step(fake_gpu, one_layer_model, blocks, ObjectiveOptions.named(objective_name), CUDA, dtype)


def test_pretraining_backward_pass_of_all_objectives_runs_on_meta(
    fake_gpu, one_layer_model, blocks, dtype
):
    """The objectives are summed, so one step runs the backward operators of each."""
    run_step(fake_gpu, one_layer_model, blocks, ALL_OBJECTIVES, META, dtype)


@pytest.mark.parametrize("objective_name", NAMED_OBJECTIVES)
def test_pretraining_backward_pass_reaches_every_parameter_on_meta(
    monkeypatch, one_layer_model, blocks, objective_name
):
    options = ObjectiveOptions.named(objective_name)
    run_step(FakeGpu(monkeypatch), one_layer_model, blocks, options, META, torch.bfloat16)


def test_pretraining_step_of_empty_batch_runs_on_meta(monkeypatch, one_layer_model):
    run_step(FakeGpu(monkeypatch), one_layer_model, None, ALL_OBJECTIVES, META, torch.bfloat16)


@pytest.mark.parametrize("device", [CUDA, META], ids=str)
def test_pretraining_step_with_fp16_weights_runs_on_fake_gpu(
    monkeypatch, one_layer_model, blocks, device
):
    """fairseq's --fp16 converts the parameters themselves."""
    gpu = FakeGpu(monkeypatch)
    run_step(
        gpu, one_layer_model, blocks, ALL_OBJECTIVES, device, torch.float16, has_fp16_weights=True
    )


@pytest.mark.parametrize("max_norm", [0.0, 1.0])
@pytest.mark.parametrize("has_tensor_factor", [False, True], ids=["float_factor", "tensor_factor"])
def test_fused_adamw_step_runs_on_fake_gpu(monkeypatch, max_norm, has_tensor_factor):
    """With several processes, fairseq's gradient factor is a float64 tensor on the GPU."""
    gpu = FakeGpu(monkeypatch)
    config = Namespace(lr=[1e-3], adam_betas="(0.9, 0.98)", adam_eps=1e-6, weight_decay=0.01)
    with gpu.run():
        parameters = [torch.zeros(shape, device=CUDA, requires_grad=True) for shape in (3, (4, 3))]
        optimizer = FusedAdamW(config, parameters)
        for _ in range(2):  # the first step also creates the state
            for parameter in parameters:
                parameter.grad = torch.zeros_like(parameter)
            factor = torch.ones((), dtype=torch.float64, device=CUDA) if has_tensor_factor else 0.5
            optimizer.multiply_grads(factor)
            norm = optimizer.clip_grad_norm(max_norm)
            optimizer.step()
            grad_scale = optimizer.optimizer.grad_scale
            optimizer.zero_grad()

    assert aten._fused_adamw_ in gpu.operators
    for scalar in (norm, grad_scale):  # the fused kernel reads `grad_scale` as one float
        assert scalar.is_cuda
        assert scalar.dtype == torch.float32
        assert scalar.numel() == 1
    assert gpu.synchronizations == []
