"""Fixtures for the tests of the GPU path."""

import gc
from dataclasses import replace

import pytest


@pytest.fixture(scope="module", autouse=True)
def freeze_gc_objects():
    """Fake operators allocate many objects. Keep the collector from scanning the older heap."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(params=["fp32", "bf16", "fp16"])
def precision(request):
    return request.param


@pytest.fixture
def dtype(precision):
    from synclm_fairseq.hardware import DTYPES

    return DTYPES[precision]


@pytest.fixture(params=[True, False], ids=["flash", "no_flash"])
def fake_gpu(request, monkeypatch):
    """A `FakeGpu`, with and without FlashAttention."""
    from tests.gpu.fake_gpu import FakeGpu

    return FakeGpu(monkeypatch, has_flash_attention=request.param)


@pytest.fixture(scope="session")
def one_layer_model(model):
    """The first layer of `model`. Fake operators are slow, and all layers run the same ones."""
    weights = {key: weight for key, weight in model.weights.items() if ".layers.1." not in key}
    return replace(model, config=replace(model.config, num_layers=1), weights=weights)
