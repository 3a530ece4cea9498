"""Execution of shards on this machine's cores and GPUs."""

from collections.abc import Generator, Sequence
from dataclasses import replace

from synclm_fairseq.errors import InputError
from synclm_fairseq.preprocessing.shards import Shard
from synclm_fairseq.preprocessing.worker import ShardWorker
from synclm_fairseq.processes import WorkerExitError, run_in_processes
from synclm_fairseq.resource_limits import count_available_cores, measure_available_memory

_PARSER_MEMORY_BYTES = 2 << 30
_PARSERS_PER_GPU = 4  # a single parser leaves the GPU idle while it runs Python


def run_locally(
    worker: ShardWorker, shards: Sequence[Shard], process_count: int
) -> Generator[Shard, None, None]:
    """Process `shards` on this machine, and yield each in input order once it is finished.

    Args:
        worker: Each process gets a copy.
        shards: The shards to process.
        process_count: The maximum process count. 0 derives it from the cores, memory and GPUs.

    Raises:
        InputError: For the first shard in input order that failed.
    """
    needs_parser = any(shard.needs_parser() for shard in shards)
    if not process_count:
        process_count = choose_process_count(needs_parser=needs_parser, cpu=worker.options.cpu)
    process_count = min(process_count, len(shards))
    # A parser always gets a separate process, whose end releases its memory and thread settings.
    if process_count <= 1 and not needs_parser:
        for shard in shards:
            worker.process_shard(shard)
            yield shard
        return
    handlers = [replace(worker, local_rank=rank).process_shard for rank in range(process_count)]
    try:
        yield from run_in_processes(handlers, shards, fail_fast=True)
    except WorkerExitError as error:
        raise InputError(
            f"A worker died with status {error.exit_code}, perhaps for lack of memory. Finished "
            "shards are kept: run the command again, with fewer --workers."
        ) from error


def choose_process_count(*, needs_parser: bool, cpu: bool) -> int:
    """Return the default of `--workers`: one for each core that this process may use.

    Args:
        needs_parser: Whether the workers run Stanza, which memory and the GPUs then limit.
        cpu: The value of `--cpu`.
    """
    limits = [count_available_cores()]
    if needs_parser:
        from synclm_fairseq.hardware import count_gpus

        limits.append(measure_available_memory() // _PARSER_MEMORY_BYTES)
        if not cpu and (gpu_count := count_gpus()):
            limits.append(_PARSERS_PER_GPU * gpu_count)
    return max(min(limits), 1)
