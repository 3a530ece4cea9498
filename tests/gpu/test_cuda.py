"""The GPU path on a real GPU, against the CPU."""

import copy
import math

import pytest
import torch

from synclm_fairseq import hardware
from synclm_fairseq.modeling.encoder.attention import attend, compute_padded_attention
from synclm_fairseq.modeling.encoder.config import RuntimeConfig
from synclm_fairseq.modeling.encoder.packing import Packing
from synclm_fairseq.modeling.encoder.training_step import TrainingStep
from synclm_fairseq.modeling.tensors import to_tensors
from synclm_fairseq.objectives.total_loss import TotalLoss
from synclm_fairseq.syntax.sampling.options import NAMED_OBJECTIVES, ObjectiveOptions
from tests.support.batches import build_batch, build_empty_batch
from tests.support.parity import assert_steps_close, run_training_step

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda")


def assert_gpu_step_matches_cpu(model, blocks, objective_name, dtype, *, compiled):
    if dtype == torch.bfloat16 and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("the GPU has no bf16 instructions")
    options = ObjectiveOptions.named(objective_name)
    batch = build_batch(blocks, model.vocabulary, options, [1, 2, 3, 4])
    actual = run_training_step(model, batch, options, CUDA, dtype=dtype, compiled=compiled)
    assert_steps_close(actual, run_training_step(model, batch, options), dtype)


@pytest.mark.parametrize("allows_flash_attention", [True, False], ids=["flash", "no_flash"])
@pytest.mark.parametrize("objective_name", NAMED_OBJECTIVES)
def test_training_step_on_gpu_matches_cpu(
    model, blocks, monkeypatch, objective_name, dtype, allows_flash_attention
):
    if not allows_flash_attention:
        monkeypatch.setattr(torch.backends.cuda, "is_flash_attention_available", lambda: False)
    assert_gpu_step_matches_cpu(model, blocks, objective_name, dtype, compiled=False)


@pytest.mark.slow
def test_training_step_compiled_on_gpu_matches_cpu(model, blocks, dtype):
    torch._dynamo.reset()
    for objective_name in NAMED_OBJECTIVES:  # in one test, so that they share the compiled graphs
        assert_gpu_step_matches_cpu(model, blocks, objective_name, dtype, compiled=True)


@pytest.mark.parametrize("objective_name", NAMED_OBJECTIVES)
def test_training_step_of_empty_batch_on_gpu_has_zero_gradients(model, objective_name):
    options = ObjectiveOptions.named(objective_name)
    batch = build_empty_batch(model.vocabulary, options)
    loss, gradients = run_training_step(model, batch, options, CUDA, dtype=torch.float16)
    assert loss == 0
    assert all(gradient.count_nonzero() == 0 for gradient in gradients.values())


@pytest.mark.parametrize("objective_name", NAMED_OBJECTIVES)
def test_training_step_on_gpu_never_synchronizes(model, blocks, objective_name):
    options = ObjectiveOptions.named(objective_name)
    runtime_config = RuntimeConfig(torch.float16, dropout=0.1, attention_dropout=0.1)
    encoder = copy.deepcopy(model.build_encoder(runtime_config)).to(CUDA).train()
    teacher = model.build_frozen_encoder(CUDA, torch.float16)
    total_loss = TotalLoss(options, model.config).to(CUDA)
    batch = to_tensors(build_batch(blocks, model.vocabulary, options, [1, 2, 3]), CUDA)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = total_loss(TrainingStep(encoder), batch, teacher).loss
        loss.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.mark.parametrize("kernel", [attend, compute_padded_attention])
def test_attention_on_gpu_drops_weights_at_given_rate(kernel):
    """With uniform weights and values of 1, an output is the kept fraction over `1 - rate`."""
    rate = 0.25
    length = 64
    block_count = 64
    num_heads = 4
    qkv = torch.zeros(block_count * length, 3, num_heads, 64, dtype=torch.float16, device=CUDA)
    qkv[:, 2] = 1
    torch.manual_seed(0)
    context = kernel(qkv, Packing.from_lengths([length] * block_count, CUDA), rate).float()

    expected_std = math.sqrt(rate / (1 - rate) / length)
    standard_error = expected_std / math.sqrt(len(qkv) * num_heads)
    rate_resolution = 1 / 256  # FlashAttention compares one random byte with the rate
    bound = 4 * standard_error + rate_resolution / (1 - rate)
    assert context.mean().item() == pytest.approx(1, abs=bound)
    assert context.std().item() == pytest.approx(expected_std, rel=0.1)


def test_measure_matmul_flops_on_gpu_waits_for_kernels():
    """Timing only the kernel launches would give several PFLOP/s, which no GPU has in fp32."""
    assert 1e11 < hardware.measure_matmul_flops(CUDA, torch.float32) < 1e15
