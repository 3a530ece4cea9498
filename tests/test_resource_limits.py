"""The limits of cgroups, in copies of their file layouts, and of Slurm's variables."""

import os
from types import SimpleNamespace

import psutil
import pytest

from synclm_fairseq import resource_limits
from synclm_fairseq.preprocessing.executors import choose_process_count

GIBIBYTE = 1 << 30
HOST_CORES = 64
HOST_GIBIBYTES = 512


@pytest.fixture(autouse=True)
def mock_host(monkeypatch, tmp_path):
    memory = SimpleNamespace(total=HOST_GIBIBYTES * GIBIBYTE, available=500 * GIBIBYTE)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=GIBIBYTE))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(HOST_CORES), raising=False)
    monkeypatch.setattr(resource_limits, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resource_limits, "_CGROUP_MEMBERSHIP_PATH", tmp_path / "self")
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)


def get_limits():
    return resource_limits.count_available_cores(), resource_limits.get_memory_limit() / GIBIBYTE


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, (HOST_CORES, HOST_GIBIBYTES)),
        (
            {
                "self": "0::/job/step",
                "job/step/memory.max": "max",
                "job/step/cpu.max": "max 100000",
                "job/memory.max": 8 * GIBIBYTE,
                "job/cpu.max": "250000 100000",
            },
            (3, 8),
        ),
        (
            {
                "self": "4:memory:/docker/id\n3:cpu,cpuacct:/docker/id\n0::/",
                "memory/memory.limit_in_bytes": 6 * GIBIBYTE,
                "cpu,cpuacct/cpu.cfs_quota_us": 200000,
                "cpu,cpuacct/cpu.cfs_period_us": 100000,
            },
            (2, 6),
        ),
        (
            {
                "self": "4:memory:/\n1:cpu:/",
                "memory/memory.limit_in_bytes": 9223372036854771712,
                "cpu/cpu.cfs_quota_us": -1,
                "cpu/cpu.cfs_period_us": 100000,
            },
            (HOST_CORES, HOST_GIBIBYTES),
        ),
    ],
    ids=["no cgroups", "v2 parent", "v1 container", "v1 unlimited"],
)
def test_resource_limits_follow_cgroup(tmp_path, files, expected):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert get_limits() == expected


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"MEM_PER_NODE": 4096, "CPUS_ON_NODE": 8}, (8, 4)),
        ({"MEM_PER_CPU": 3072, "CPUS_ON_NODE": 4}, (4, 12)),
        ({"MEM_PER_GPU": 8192, "GPUS_ON_NODE": 2}, (HOST_CORES, 16)),
        ({"MEM_PER_NODE": 0}, (HOST_CORES, HOST_GIBIBYTES)),
    ],
)
def test_resource_limits_follow_slurm(monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert get_limits() == expected


@pytest.mark.parametrize(
    ("gibibytes", "has_driver", "cpu", "expected"),
    [(64, True, False, 4), (64, False, False, 31), (64, True, True, 31), (2, True, True, 1)],
)
def test_choose_process_count_follows_job_memory_and_usable_gpus(
    monkeypatch, gibibytes, has_driver, cpu, expected
):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", str(1024 * gibibytes))
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr("torch.cuda.is_available", lambda: has_driver)
    assert choose_process_count(needs_parser=True, cpu=cpu) == expected
