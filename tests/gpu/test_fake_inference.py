"""Both inference backends on a simulated GPU."""

import numpy as np
import pytest
import torch

from synclm_fairseq.modeling.inference.loading import load_inference_model
from synclm_fairseq.modeling.inference.roberta_backend import RobertaBackend
from synclm_fairseq.options import DeviceOptions
from tests.gpu.fake_gpu import FakeGpu

SEQUENCES = [[0, 10, 11, 12, 2], [0, 13, 2]]
TOKEN_INDICES = np.array([1, 3, 6])


def load_backend(gpu, model_directory, precision, *, with_head):
    with gpu.load():
        options = DeviceOptions(precision=precision)
        return load_inference_model(str(model_directory), options, with_head=with_head)


def assert_fp32_on_gpu(tensor):
    assert tensor.is_cuda
    assert tensor.dtype == torch.float32


def check_hidden_states_and_attention(gpu, backend, config):
    with gpu.run():
        hidden_states = backend.compute_hidden_states(SEQUENCES)
        attentions = list(backend.compute_attention(SEQUENCES))
    assert_fp32_on_gpu(hidden_states)
    assert hidden_states.shape[1:] == (1 + config.num_layers, config.hidden_size)
    for attention, sequence in zip(attentions, SEQUENCES, strict=True):
        assert_fp32_on_gpu(attention)
        length = len(sequence)
        assert attention.shape == (config.num_layers, config.num_heads, length, length)


def check_logits(gpu, backend):
    with gpu.run():
        logits = backend.compute_logits(SEQUENCES, TOKEN_INDICES)
    assert_fp32_on_gpu(logits)
    assert logits.shape == (len(TOKEN_INDICES), backend.tokenizer.get_vocab_size())


def test_roberta_backend_runs_on_fake_gpu(fake_gpu, model, fairseq_export, precision, dtype):
    backend = load_backend(fake_gpu, fairseq_export, precision, with_head=True)
    assert isinstance(backend, RobertaBackend)
    check_hidden_states_and_attention(fake_gpu, backend, model.config)
    check_logits(fake_gpu, backend)
    fake_gpu.assert_encoder_kernels(model.config, dtype)


@pytest.mark.parametrize("with_head", [False, True], ids=["hidden_states_attention", "logits"])
def test_transformers_backend_runs_on_fake_gpu(
    monkeypatch, model, non_roberta_model, precision, dtype, with_head
):
    """torch selects this backend's attention kernel, without the query that `FakeGpu` mocks."""
    fake_gpu = FakeGpu(monkeypatch)
    fake_gpu.allow_data_dependent_shapes()
    backend = load_backend(fake_gpu, non_roberta_model("bert"), precision, with_head=with_head)
    assert not isinstance(backend, RobertaBackend)
    if with_head:
        check_logits(fake_gpu, backend)
    else:
        check_hidden_states_and_attention(fake_gpu, backend, model.config)  # of the same sizes
    assert fake_gpu.get_feed_forward_dtypes(model.config) == {dtype}
