"""The cores and memory that this process may use, within the limits of its cgroup and Slurm job."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

_CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_MEBIBYTE = 1 << 20


def count_available_cores() -> int:
    """Count the cores that the affinity mask, the cgroup's quota and the Slurm job all allow."""
    if hasattr(os, "sched_getaffinity"):
        limits = [len(os.sched_getaffinity(0))]
    else:
        limits = [os.cpu_count() or 1]
    for directory in _iter_cgroup_directories("cpu"):
        # The first file is cgroup v2's, and the other two are v1's.
        if values := _read_limits(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            quota, period = values
            limits.append(math.ceil(quota / period))
    limits.append(_get_integer_variable("SLURM_CPUS_ON_NODE"))
    return min(filter(None, limits))


def get_memory_limit() -> int:
    """Return the bytes of memory that the machine, the cgroup and the Slurm job all allow."""
    limits = [psutil.virtual_memory().total]
    for directory in _iter_cgroup_directories("memory"):
        limits += _read_limits(directory, "memory.max", "memory.limit_in_bytes")
    # A site may enforce these by polling the job, without a cgroup.
    limits.append(_MEBIBYTE * _get_integer_variable("SLURM_MEM_PER_NODE"))
    for unit in ("CPU", "GPU"):
        unit_count = _get_integer_variable(f"SLURM_{unit}S_ON_NODE")
        limits.append(_MEBIBYTE * _get_integer_variable(f"SLURM_MEM_PER_{unit}") * unit_count)
    return min(filter(None, limits))


def measure_available_memory() -> int:
    """Return the bytes of memory that child processes can use.

    A cgroup's own usage is not subtracted, because most of it may be reclaimable page cache.
    """
    unused_bytes = get_memory_limit() - psutil.Process().memory_info().rss
    return min(psutil.virtual_memory().available, unused_bytes)


def _get_integer_variable(name: str) -> int:
    """Return the environment variable `name`, or 0, which Slurm also uses for no limit."""
    value = os.getenv(name, "")
    return int(value) if value.isdecimal() else 0


def _iter_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroup for `controller`, and of its ancestors.

    In a container the first ones may not exist, and the root is the container's own cgroup.
    """
    if not _CGROUP_MEMBERSHIP_PATH.exists():
        return
    for line in _CGROUP_MEMBERSHIP_PATH.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # v2 names no controller
            cgroup = PurePosixPath(name.lstrip("/"))
            for ancestor in (cgroup, *cgroup.parents):
                yield _CGROUP_ROOT / controllers / ancestor


def _read_limits(directory: Path, *file_names: str) -> list[int]:
    """Return the numbers in those `file_names` that exist, or none if one is "max" or -1."""
    fields = []
    for file_name in file_names:
        with suppress(OSError):
            fields += (directory / file_name).read_text().split()
    return list(map(int, fields)) if all(map(str.isdecimal, fields)) else []
