"""The time that each named objective adds to a pre-training step, including its sampling.

The objectives alternate on the same blocks in one process, so that changes in the machine's speed
cancel. All run with dropout. Times are per token, since corrupted sentences do not fill the blocks
that they replace.
"""

import argparse
import copy
import tempfile
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from tabulate import tabulate
from workload import describe_hardware, prepare_corpus, write_random_model

from synclm_fairseq import hardware
from synclm_fairseq.corpus.streams.block_dataset import BlockDataset
from synclm_fairseq.modeling.checkpoints.loading import load_model
from synclm_fairseq.modeling.encoder.config import RuntimeConfig
from synclm_fairseq.modeling.encoder.training_step import TrainingStep
from synclm_fairseq.modeling.tensors import to_tensors
from synclm_fairseq.objectives.total_loss import TotalLoss
from synclm_fairseq.syntax.sampling.batch_builder import BatchBuilder
from synclm_fairseq.syntax.sampling.options import MaskingOptions, ObjectiveOptions

OBJECTIVE_NAMES = ("mlm", "paper", "seprem", "arc", "detection")
DEVICE, DTYPE = hardware.resolve_device_and_dtype("auto", cpu=False)
WARMUP_ROUNDS = 2


def time_steps(model, blocks, batch_tokens, round_count):
    """Return the seconds per token of each training step: (round_count, objectives)."""
    hardware.tune_cpu_allocator()
    runtime_config = RuntimeConfig(DTYPE, dropout=0.1, attention_dropout=0.1)
    encoder = model.build_encoder(runtime_config).to(DEVICE).train()
    teacher_model = replace(model, weights=copy.deepcopy(model.weights))
    teacher = teacher_model.build_frozen_encoder(DEVICE, DTYPE)
    objectives = [ObjectiveOptions.named(name) for name in OBJECTIVE_NAMES]
    builders = [
        BatchBuilder(
            MaskingOptions(),
            objective,
            model.vocabulary,
            1,
            blocks.build_sampler_states(objective, model.vocabulary),
        )
        for objective in objectives
    ]
    losses = torch.nn.ModuleList(TotalLoss(objective, model.config) for objective in objectives)
    parameters = [*encoder.parameters(), *losses.to(DEVICE).parameters()]
    optimizer = torch.optim.AdamW(parameters, 1e-5, fused=True)

    seconds = np.zeros((round_count, len(objectives)))
    batches = islice(blocks.iter_batch_indices(batch_tokens), round_count)
    for round_index, block_indices in enumerate(batches):
        for index in np.roll(np.arange(len(objectives)), round_index).tolist():
            start_time = time.perf_counter()
            batch = builders[index](*blocks.read(block_indices), 1, block_indices)
            loss = losses[index](TrainingStep(encoder), to_tensors(batch, DEVICE), teacher).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            loss.item()  # synchronizes a GPU
            token_count = len(batch["tokens"])
            if sample := batch["samples"].get("detection"):
                token_count += len(sample["tokens"])
            seconds[round_index, index] = (time.perf_counter() - start_time) / token_count
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a Hugging Face RoBERTa, instead of random weights")
    parser.add_argument("--corpus", nargs="+", default=[], help="instead of the bundled treebank")
    default_batch_tokens = 16384 if DEVICE.type == "cuda" else 2048
    parser.add_argument("--batch-tokens", type=int, default=default_batch_tokens)
    parser.add_argument("--length", type=int, default=128, help="tokens in a block")
    parser.add_argument("--rounds", type=int, default=12)
    arguments = parser.parse_args()

    round_count = arguments.rounds + WARMUP_ROUNDS
    with tempfile.TemporaryDirectory() as directory:
        model_name = arguments.model or write_random_model(Path(directory, "model"), "base")
        min_tokens = round_count * arguments.batch_tokens
        data_directory = prepare_corpus(Path(directory), arguments.corpus, model_name, min_tokens)
        blocks = BlockDataset(
            [data_directory], "train", arguments.length, "complete", has_unknown=True
        )
        seconds = time_steps(load_model(model_name), blocks, arguments.batch_tokens, round_count)
    seconds = seconds[WARMUP_ROUNDS:]

    overheads = np.quantile(seconds / seconds[:, :1] - 1, [0.5, 0.25, 0.75], axis=0)
    precision = hardware.get_precision_name(DTYPE)
    print(f"{describe_hardware()}; torch {torch.__version__}; {precision}\n")
    headers = ["", "tokens/s", "overhead, median", "lower quartile", "upper quartile"]
    rows = zip(OBJECTIVE_NAMES, 1 / np.median(seconds, 0), *overheads, strict=True)
    print(tabulate(rows, headers, floatfmt=("", ",.0f", "+.1%", "+.1%", "+.1%")))


if __name__ == "__main__":
    main()
