"""Selection of the device and the precision, and tuning for the hardware."""

import ctypes
import platform
import time
from functools import cache

import psutil
import torch

from synclm_fairseq.call_context import is_process_owner
from synclm_fairseq.errors import InputError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_MIN_FP16_CAPABILITY = (7, 0)  # the first GPUs with tensor cores
_MIN_COMPILE_CAPABILITY = (8, 0)
# An estimate: a base model's work for a few minutes, where compiling takes about one.
_MIN_COMPILE_TOKENS = 50_000_000

# From glibc's headers.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_MADV_HUGEPAGE = 14

# The timed matmul is the second feed-forward layer of roberta-base.
_MATMUL_INPUT_SIZE = 3072
_MATMUL_OUTPUT_SIZE = 768


def get_default_device() -> torch.device:
    """Return the CUDA device if a GPU is available, and otherwise the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def count_gpus() -> int:
    """Count the visible GPUs that torch can use.

    `torch.cuda.device_count` alone also counts those whose driver is too old for this torch.
    """
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def select_precision(device: torch.device) -> str:
    """Return the key of `DTYPES` with the fastest matmuls on `device`.

    bf16 requires native instructions. Emulated, it is several times slower than fp32.
    """
    if device.type == "cuda":
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return "bf16"
        has_tensor_cores = torch.cuda.get_device_capability(device) >= _MIN_FP16_CAPABILITY
        return "fp16" if has_tensor_cores else "fp32"
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return "bf16" if has_avx512 and torch.cpu._is_avx512_bf16_supported() else "fp32"


def get_precision_name(dtype: torch.dtype) -> str:
    """Return the key of `dtype` in `DTYPES`."""
    return next(name for name, named_dtype in DTYPES.items() if named_dtype == dtype)


def resolve_device_and_dtype(precision: str, *, cpu: bool) -> tuple[torch.device, torch.dtype]:
    """Return the device and the dtype of its matmuls.

    Args:
        precision: The value of `--precision`: "auto" or a key of `DTYPES`.
        cpu: The value of `--cpu`: whether to use the CPU even if a GPU is available.

    Raises:
        InputError: If `precision` is "fp16" and the device is the CPU.
    """
    device = torch.device("cpu") if cpu else get_default_device()
    if precision == "fp16" and device.type == "cpu":
        raise InputError("--precision fp16 needs a GPU.")
    if precision == "auto":
        precision = select_precision(device)
    return device, DTYPES[precision]


def should_compile(device: torch.device, token_count: float) -> bool:
    """Return whether to use `torch.compile` by default.

    `device` must be a recent GPU with Triton, and must train on enough tokens, `token_count`, to
    repay the compilation.
    """
    if token_count < _MIN_COMPILE_TOKENS:
        return False
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < _MIN_COMPILE_CAPABILITY:
        return False
    from torch.utils._triton import has_triton

    return has_triton()


def tune_cpu_allocator() -> None:
    """Configure glibc's allocator for a model on the CPU, unless the process is a user's own."""
    if is_process_owner():
        _configure_allocator()


@cache
def _configure_allocator() -> None:
    if platform.libc_ver()[0] != "glibc":
        return
    # Keep freed memory in the heap. Otherwise the kernel maps and zeroes gigabytes in each step.
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    # Request huge pages for the addresses that the heap will grow into. No page is touched yet.
    byte_count = ctypes.c_size_t(psutil.virtual_memory().total // 2)
    libc.valloc.restype = ctypes.c_void_p
    if address := libc.valloc(byte_count):
        libc.madvise(ctypes.c_void_p(address), byte_count, _MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(address))


def measure_matmul_flops(device: torch.device, dtype: torch.dtype, seconds: float = 0.2) -> float:
    """Return the peak FLOP/s of a large matmul in `dtype` on `device`.

    The result is the best of the measurements that start within `seconds`, and at least one.
    """
    is_gpu = device.type == "cuda"
    repeat_count = 20 if is_gpu else 1
    if is_gpu:
        row_count = 32768
    elif dtype == torch.float16:  # emulated, and very slow
        row_count = 64
    else:
        row_count = 2048
    generator = torch.Generator(device).manual_seed(0)
    inputs, weight = (
        torch.randn(shape, generator=generator, device=device, dtype=dtype)
        for shape in ((row_count, _MATMUL_INPUT_SIZE), (_MATMUL_INPUT_SIZE, _MATMUL_OUTPUT_SIZE))
    )
    outputs = inputs @ weight
    if is_gpu:  # otherwise the first measurement includes this warm-up
        torch.cuda.synchronize(device)

    flop_count = repeat_count * 2 * row_count * _MATMUL_INPUT_SIZE * _MATMUL_OUTPUT_SIZE
    peak_flops = 0.0
    deadline = time.perf_counter() + seconds
    while not peak_flops or time.perf_counter() < deadline:
        start_time = time.perf_counter()
        for _ in range(repeat_count):
            torch.mm(inputs, weight, out=outputs)
        if is_gpu:
            torch.cuda.synchronize(device)
        peak_flops = max(peak_flops, flop_count / (time.perf_counter() - start_time))
    return peak_flops
