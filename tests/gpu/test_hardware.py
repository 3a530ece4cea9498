"""The selection of device, precision and compilation, for mocked GPUs."""

import pytest
import torch

from synclm_fairseq import hardware
from synclm_fairseq.errors import InputError
from tests.gpu.fake_gpu import AMPERE, CUDA, PASCAL, VOLTA, mock_hardware_queries

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("capability", "expected_dtype"),
    [(AMPERE, torch.bfloat16), (VOLTA, torch.float16), (PASCAL, torch.float32)],
)
def test_resolve_device_and_dtype_follows_capability(monkeypatch, capability, expected_dtype):
    mock_hardware_queries(monkeypatch, capability)
    assert hardware.resolve_device_and_dtype("auto", cpu=False) == (CUDA, expected_dtype)
    assert hardware.resolve_device_and_dtype("fp16", cpu=False) == (CUDA, torch.float16)


def test_resolve_device_and_dtype_with_cpu_flag_ignores_gpu(monkeypatch):
    mock_hardware_queries(monkeypatch, AMPERE)
    assert hardware.resolve_device_and_dtype("fp32", cpu=True) == (CPU, torch.float32)
    with pytest.raises(InputError, match="fp16 needs a GPU"):
        hardware.resolve_device_and_dtype("fp16", cpu=True)


@pytest.mark.parametrize(
    ("device", "capability", "has_triton", "expected"),
    [
        (CUDA, AMPERE, True, True),
        (CUDA, AMPERE, False, False),
        (CUDA, VOLTA, True, False),
        (CPU, AMPERE, True, False),
    ],
)
def test_should_compile_needs_recent_gpu_and_triton(
    monkeypatch, device, capability, has_triton, expected
):
    mock_hardware_queries(monkeypatch, capability)
    monkeypatch.setattr("torch.utils._triton.has_triton", lambda: has_triton)
    assert hardware.should_compile(device, token_count=10**9) == expected
    assert not hardware.should_compile(device, token_count=10**6)


def test_measure_matmul_flops_leaves_global_rng_unchanged():
    """Its GPU branch needs a driver, for the generator, and is tested in test_cuda.py."""
    rng_state = torch.get_rng_state()
    assert hardware.measure_matmul_flops(CPU, torch.float32, seconds=0) > 0
    assert torch.equal(torch.get_rng_state(), rng_state)
