"""torch's `DistributedDataParallel`, which fairseq uses only on GPUs, in one CPU process."""

import copy
import sys

import pytest
import torch
from fairseq.dataclass.configs import DistributedTrainingConfig
from fairseq.distributed import ModuleProxyWrapper
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from synclm_fairseq.syntax.sampling.options import NAMED_OBJECTIVES, ObjectiveOptions
from tests.gpu.pretraining_models import build_pretraining_model
from tests.support.batches import build_batch, build_empty_batch

# fairseq passes this deprecated argument.
pytestmark = pytest.mark.filterwarnings("ignore:`broadcast_buffers` is deprecated")


@pytest.fixture(scope="module", autouse=True)
def process_group(tmp_path_factory):
    store = distributed.FileStore(str(tmp_path_factory.mktemp("rendezvous") / "store"), 1)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
        distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


def wrap_model(student):
    """Wrap `student` as fairseq does with its default flags, apart from the GPU's index."""
    defaults = DistributedTrainingConfig()
    assert not defaults.find_unused_parameters  # so an unused parameter fails the next step
    wrapper = DistributedDataParallel(
        student,
        broadcast_buffers=defaults.broadcast_buffers,
        bucket_cap_mb=defaults.bucket_cap_mb,
        find_unused_parameters=defaults.find_unused_parameters,
        gradient_as_bucket_view=defaults.gradient_as_bucket_view,
    )
    return ModuleProxyWrapper(wrapper)


def run_step(student, batch, teacher):
    """Update `student` by SGD on `batch`, and return the gradients in parameter order."""
    student.zero_grad()
    torch.manual_seed(0)  # of the dropout masks
    student(batch, teacher=teacher).loss.backward()
    gradients = [parameter.grad for parameter in student.parameters()]
    with torch.no_grad():
        for parameter in student.parameters():
            if parameter.grad is not None:
                parameter.sub_(parameter.grad, alpha=1e-4)
    return gradients


@pytest.mark.parametrize("objective_name", NAMED_OBJECTIVES)
def test_distributed_data_parallel_matches_unwrapped_gradients(model, blocks, objective_name):
    options = ObjectiveOptions.named(objective_name)
    student = build_pretraining_model(model, options, torch.float32)
    wrapped_student = wrap_model(copy.deepcopy(student))
    teacher = model.build_frozen_encoder(torch.device("cpu"), torch.float32)
    batches = [
        build_batch(blocks, model.vocabulary, options, [1, 2]),
        build_empty_batch(model.vocabulary, options),
        build_batch(blocks, model.vocabulary, options, [8, 9, 10]),
    ]
    for batch in batches:
        actual = run_step(wrapped_student, batch, teacher)
        expected = run_step(student, batch, teacher)
        assert all(gradient is not None for gradient in actual)
        torch.testing.assert_close(actual, expected, atol=0, rtol=0)  # the same operations


def test_distributed_data_parallel_rejects_unused_parameter(model, blocks):
    options = ObjectiveOptions.named("mlm")
    student = build_pretraining_model(model, options, torch.float32)
    student.unused_weight = torch.nn.Parameter(torch.zeros(1))
    wrapped_student = wrap_model(student)
    batch = build_batch(blocks, model.vocabulary, options, [1])
    run_step(wrapped_student, batch, None)
    with pytest.raises(RuntimeError, match="Expected to have finished reduction"):
        run_step(wrapped_student, batch, None)
