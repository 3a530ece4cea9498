"""A simulated GPU, whose tensors have a device, a dtype and a shape, and no data.

`FakeTensorMode` rejects mixed devices, wrong shapes and wrong operator signatures. It accepts some
operands that CUDA's kernels reject, such as mixed dtypes in a matmul, so this module adds those
checks. Only the queries of the hardware are mocked.
"""

import os
import traceback
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

import synclm_fairseq
from synclm_fairseq.modeling.tensors import to_tensors

aten = torch.ops.aten
CUDA = torch.device("cuda")
# autograd needs a driver for the backward pass of CUDA tensors, even of fake ones. The package
# treats every device but the CPU alike, so the meta device takes the same branches.
META = torch.device("meta")
AMPERE = (8, 0)
VOLTA = (7, 0)
PASCAL = (6, 0)

_PACKAGE_DIRECTORY = os.path.dirname(synclm_fairseq.__file__)
_MATMULS = {aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten.mv, aten.dot}
_INDEX_WRITES = {aten.index_put, aten.index_put_, aten._index_put_impl_}
_SAME_DTYPE_OPERATORS = {
    *_MATMULS,
    *_INDEX_WRITES,
    aten.index_add,
    aten.index_add_,
    aten.masked_scatter,
    aten._flash_attention_forward,
}
_DATA_DEPENDENT_OPERATORS = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal}


class KernelError(RuntimeError):
    """A CUDA kernel would reject the operands."""


class Matmul(NamedTuple):
    """A recorded matmul: its dtype, and the shape of its right operand."""

    dtype: torch.dtype
    right_shape: tuple[int, ...]


def mock_hardware_queries(monkeypatch, capability):
    """Make torch report one GPU with the compute `capability`."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: capability)
    monkeypatch.setattr(
        torch.cuda,
        "is_bf16_supported",
        lambda including_emulation=True: including_emulation or capability >= AMPERE,
    )


class FakeGpu:
    """Runs code on fake CUDA or meta tensors, and records what it would ask of a GPU.

    Args:
        monkeypatch: pytest's fixture, which restores the hardware queries.
        has_flash_attention: Whether torch reports that FlashAttention is available.

    Attributes:
        operators: The operators that ran.
        matmuls: The matmuls that ran.
        synchronizations: The operator and source line of each call that would wait for the GPU.
    """

    def __init__(self, monkeypatch, *, has_flash_attention=True):
        mock_hardware_queries(monkeypatch, AMPERE)
        monkeypatch.setattr(
            torch.backends.cuda, "is_flash_attention_available", lambda: has_flash_attention
        )
        self.has_flash_attention = has_flash_attention
        self.operators = set()
        self.matmuls = []
        self.synchronizations = []
        self._fake_mode = _CheckedFakeTensorMode(self)

    def allow_data_dependent_shapes(self):
        """Give the results of `nonzero` and of boolean indexing symbolic sizes."""
        from torch.fx.experimental.symbolic_shapes import ShapeEnv

        self._fake_mode = _CheckedFakeTensorMode(self, shape_env=ShapeEnv(), static_shapes=True)

    def load(self):
        """Return a context for loading weights: CPU tensors are real until they move to the GPU."""
        return _LoadingMode(self._fake_mode)

    def move_batch(self, batch, device):
        """Return `batch` with fake tensors on `device`, as the trainer passes it to a step."""
        with self.load():
            return tree_map_only(Tensor, lambda tensor: tensor.to(device), to_tensors(batch))

    @contextmanager
    def run(self):
        """Return a context in which every new tensor is fake."""
        with self._fake_mode, _HostAccessMode(self):
            yield

    def record_synchronization(self, cause):
        """Append `cause` and the package's current source line to `synchronizations`."""
        location = "a line outside the package"
        for frame, line_number in traceback.walk_stack(None):
            if frame.f_code.co_filename.startswith(_PACKAGE_DIRECTORY):
                location = f"{frame.f_code.co_filename}:{line_number}"
                break
        self.synchronizations.append(f"{cause} at {location}")

    def get_feed_forward_dtypes(self, config):
        """Return the dtypes of the recorded feed-forward matmuls of an encoder of `config`."""
        weight_shape = (config.hidden_size, config.intermediate_size)
        return {matmul.dtype for matmul in self.matmuls if matmul.right_shape == weight_shape}

    def assert_encoder_kernels(self, config, dtype, *, has_sla=False):
        """Assert that the encoder of `config` ran in `dtype`, with the right attention kernel."""
        assert self.get_feed_forward_dtypes(config) == {dtype}
        expects_flash = self.has_flash_attention and dtype != torch.float32 and not has_sla
        assert (aten._flash_attention_forward in self.operators) == expects_flash


class _CheckedFakeTensorMode(FakeTensorMode):
    """Checks the operands that `FakeTensorMode` does not, and fills the records of `gpu`."""

    def __init__(self, gpu, **mode_options):
        # A real tensor counts as a CPU tensor, so one that was never moved is a device mismatch.
        super().__init__(allow_non_fake_inputs=True, **mode_options)
        self._gpu = gpu
        self._is_in_operator = False

    @property
    def avoid_device_init(self):
        """torch derives this from `torch.cuda.is_available`, which is mocked."""
        return True

    def dispatch(self, overload, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        # Skip the operators of a decomposition, which a GPU would not run.
        if self._is_in_operator or overload is torch.ops.prim.device.default:
            return super().dispatch(overload, types, args, kwargs)
        self._check_operator(overload.overloadpacket, args, kwargs)
        self._is_in_operator = True
        try:
            return super().dispatch(overload, types, args, kwargs)
        finally:
            self._is_in_operator = False

    def _check_operator(self, operator, args, kwargs):
        self._gpu.operators.add(operator)
        if operator in _SAME_DTYPE_OPERATORS:
            _check_same_dtype(operator, args)
        if operator is aten._flash_attention_forward:
            _check_flash_attention_operands(*args[:5])
        if operator in _MATMULS:
            self._gpu.matmuls.append(Matmul(args[-1].dtype, tuple(args[-1].shape)))
        if _is_synchronizing(operator, args, kwargs):
            self._gpu.record_synchronization(operator)


class _LoadingMode(TorchFunctionMode):
    """Enters `fake_mode` only to move a tensor to the GPU, so that real files can be read."""

    def __init__(self, fake_mode):
        super().__init__()
        self._fake_mode = fake_mode

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is Tensor.to and any(_is_gpu_device(arg) for arg in args):
            tensor, *to_args = args
            device, dtype, *_ = torch._C._nn._parse_to(*to_args, **kwargs)
            with self._fake_mode:  # much faster than converting the real tensor
                result = torch.empty(tensor.shape, dtype=dtype or tensor.dtype, device=device)
        else:
            result = function(*args, **kwargs)
        # `Module.to` cannot convert a fake parameter while this cache has a weak reference to it.
        self._fake_mode.fake_tensor_converter.tensor_memo.clear()
        return result


def _is_gpu_device(value):
    return isinstance(value, torch.device) and value.type != "cpu"


class _HostAccessMode(TorchFunctionMode):
    """Handles the two methods whose behaviour on a GPU is not visible in their operators."""

    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is Tensor.numpy and isinstance(args[0], FakeTensor):
            tensor = args[0]
            if not tensor.is_cpu:
                raise TypeError(f"can't convert {tensor.device} device type tensor to numpy")
            return np.zeros(tensor.shape, str(tensor.dtype).removeprefix("torch."))
        if function is Tensor.__setitem__ and _is_scalar_scatter(*args):
            self._gpu.record_synchronization("assignment of a Python scalar")
        return function(*args, **kwargs or {})


def _is_scalar_scatter(tensor, index, value):
    """Return whether `tensor[index] = value` makes a blocking copy of `value` to the GPU."""
    indices = index if isinstance(index, tuple) else (index,)
    has_tensor_index = any(isinstance(index, Tensor) for index in indices)
    return has_tensor_index and not tensor.is_cpu and not isinstance(value, Tensor)


def _is_synchronizing(operator, args, kwargs):
    if operator in _DATA_DEPENDENT_OPERATORS:
        return not args[0].is_cpu
    if operator is aten._to_copy and kwargs.get("device") is not None:
        crosses_devices = args[0].is_cpu != (kwargs["device"].type == "cpu")
        return crosses_devices and not kwargs.get("non_blocking")
    if (operator is aten.index or operator in _INDEX_WRITES) and not args[0].is_cpu:
        indices = [index for index in args[1] if index is not None]
        return any(index.is_cpu or index.dtype == torch.bool for index in indices)
    return False


def _check_same_dtype(operator, args):
    dtypes = {arg.dtype for arg in args if isinstance(arg, Tensor) and arg.is_floating_point()}
    if len(dtypes) > 1:
        raise KernelError(f"{operator} needs one dtype, but got {sorted(map(str, dtypes))}.")


def _check_flash_attention_operands(queries, keys, values, query_offsets, key_offsets):
    """Check the preconditions of FlashAttention's variable-length kernel."""
    for tensor in (queries, keys, values):
        if tensor.dtype not in (torch.bfloat16, torch.float16):
            raise KernelError(f"FlashAttention needs bf16 or fp16, but got {tensor.dtype}.")
        if tensor.dim() != 3 or tensor.stride(-1) != 1 or tensor.shape[-1] % 8:
            raise KernelError(
                "FlashAttention needs (tokens, num_heads, a contiguous multiple of 8), but got "
                f"shape {tuple(tensor.shape)} with strides {tensor.stride()}."
            )
    for offsets in (query_offsets, key_offsets):
        if offsets.dtype != torch.int32 or offsets.device != queries.device:
            raise KernelError(
                f"FlashAttention needs int32 offsets on {queries.device}, but got "
                f"{offsets.dtype} on {offsets.device}."
            )
