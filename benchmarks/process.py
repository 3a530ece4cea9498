"""Running a Python subprocess, and measuring its time and peak memory."""

import json
import os
import re
import subprocess
import sys
import time
from typing import NamedTuple

# A child's peak memory includes that of its parent at the fork, so a small wrapper starts it.
_WRAPPER_SCRIPT = """
import resource, subprocess, sys
status = subprocess.call([sys.executable, *sys.argv[1:]])
print('\\npeak', resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""
_UPDATE_RECORD = re.compile(r"train_inner.*?(\{.*\})")


class ProcessResult(NamedTuple):
    lines: list[tuple[float, str]]  # each output line, after its time in seconds from the start
    seconds: float
    peak_gib: float  # resident memory of the largest process


class TrainingResult(NamedTuple):
    throughput: float  # per second
    peak_gib: float
    records: list[dict]  # the log record of each update


def run_python(*arguments, cores=None, **environment) -> ProcessResult:
    """Run Python with `arguments` and extra `environment` variables, pinned to `cores` if given."""
    start_time = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-c", _WRAPPER_SCRIPT, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"PYTHONUNBUFFERED": "1"} | environment,
        preexec_fn=cores and (lambda: os.sched_setaffinity(0, cores)),
    ) as process:
        lines = [(time.perf_counter() - start_time, line) for line in process.stdout]
    if process.returncode:
        raise RuntimeError("".join(line[:300] for _, line in lines[-20:]))
    seconds, last_line = lines[-1]
    peak_kib = int(re.fullmatch(r"peak (\d+)\n", last_line)[1])
    return ProcessResult(lines, seconds, peak_kib / 2**20)


def time_training(command, count_key, warmup_updates) -> TrainingResult:
    """Run a trainer on one device, and time its updates by this process's clock.

    Args:
        command: Python arguments. The trainer must log every update as fairseq does.
        count_key: The log field to count, such as "wpb" for tokens or "bsz" for examples.
        warmup_updates: The number of initial updates that are not timed.
    """
    first_gpu = os.getenv("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    result = run_python(*command, CUDA_VISIBLE_DEVICES=first_gpu)
    timestamps = []
    records = []
    for timestamp, line in result.lines:
        if match := _UPDATE_RECORD.search(line):
            timestamps.append(timestamp)
            records.append(json.loads(match[1]))
    count = sum(float(record[count_key]) for record in records[warmup_updates:])
    seconds = timestamps[-1] - timestamps[warmup_updates - 1]
    return TrainingResult(count / seconds, result.peak_gib, records)
