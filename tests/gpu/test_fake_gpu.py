"""The simulated GPU detects faults that are planted in the encoder."""

import pytest
import torch

from synclm_fairseq.modeling.encoder.config import RuntimeConfig
from synclm_fairseq.modeling.encoder.packing import Packing
from tests.gpu.fake_gpu import CUDA, META, FakeGpu, KernelError

LENGTHS = [5, 11]
on_both_devices = pytest.mark.parametrize("device", [CUDA, META], ids=str)


@pytest.fixture
def gpu(monkeypatch):
    return FakeGpu(monkeypatch)


def run_encoder(gpu, model, device, plant_fault, dtype=torch.bfloat16):
    """Run a forward pass, after `plant_fault(encoder, packing)`."""
    encoder = model.build_encoder(RuntimeConfig(dtype))
    with gpu.load():
        encoder.to(device)
    with gpu.run():
        packing = Packing.from_lengths(LENGTHS, device)
        plant_fault(encoder, packing)
        encoder(torch.zeros(sum(LENGTHS), dtype=torch.int64, device=device), packing)


def plant_nothing(encoder, packing):
    pass


@on_both_devices
def test_fake_gpu_accepts_encoder_without_fault(gpu, one_layer_model, device):
    run_encoder(gpu, one_layer_model, device, plant_nothing)
    gpu.assert_encoder_kernels(one_layer_model.config, torch.bfloat16)


@on_both_devices
def test_fake_gpu_rejects_cpu_tensor(gpu, one_layer_model, device):
    cpu_bias = torch.nn.Parameter(torch.zeros(one_layer_model.config.intermediate_size))

    def plant_cpu_bias(encoder, packing):
        encoder.sentence_encoder.layers[0].fc1.bias = cpu_bias

    with pytest.raises(RuntimeError, match=r"(?i)device.*cpu"):
        run_encoder(gpu, one_layer_model, device, plant_cpu_bias)


@on_both_devices
def test_fake_gpu_rejects_matmul_of_mixed_dtypes(gpu, one_layer_model, device, monkeypatch):
    def apply_linear_without_weight_cast(inputs, module, dtype):
        return module(inputs.to(dtype))

    monkeypatch.setattr(
        "synclm_fairseq.modeling.encoder.layer.apply_linear", apply_linear_without_weight_cast
    )
    with pytest.raises(KernelError, match="addmm needs one dtype"):
        run_encoder(gpu, one_layer_model, device, plant_nothing)


def test_fake_gpu_rejects_int64_flash_attention_offsets(gpu, one_layer_model):
    def plant_int64_offsets(encoder, packing):
        packing.offsets = packing.offsets.long()

    with pytest.raises(KernelError, match="int32 offsets"):
        run_encoder(gpu, one_layer_model, CUDA, plant_int64_offsets)


def test_fake_gpu_rejects_encoder_that_ignores_dtype(gpu, one_layer_model):
    run_encoder(gpu, one_layer_model, CUDA, plant_nothing, torch.float32)
    with pytest.raises(AssertionError):
        gpu.assert_encoder_kernels(one_layer_model.config, torch.bfloat16)


def test_fake_gpu_rejects_numpy_conversion_of_cuda_tensor(gpu):
    with gpu.run(), pytest.raises(TypeError, match="to numpy"):
        torch.zeros(3, device=CUDA).numpy()


@pytest.mark.parametrize(
    "synchronize",
    [
        lambda values, indices: values.cpu(),
        lambda values, indices: torch.tensor([1], device=CUDA),
        lambda values, indices: values[indices.new_zeros(2, device="cpu")],
        lambda values, indices: values.__setitem__(indices, 0),
    ],
    ids=["copy_to_host", "copy_to_device", "cpu_indices", "scalar_assignment"],
)
def test_fake_gpu_records_host_synchronization(gpu, synchronize):
    with gpu.run():
        synchronize(torch.zeros(3, device=CUDA), torch.arange(2, device=CUDA))
    assert len(gpu.synchronizations) == 1
