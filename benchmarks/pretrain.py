"""Pre-training throughput: synclm with the paper's two losses, and its peers with MLM alone.

With no arguments it needs no network: the weights are random, and the text is the bundled corpus.
"""

import argparse
import json
import re
import shlex
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from process import time_training
from tabulate import tabulate
from torch.utils.data import DataLoader
from workload import describe_hardware, prepare_corpus, write_random_model

from synclm_fairseq import hardware
from synclm_fairseq.console import log_message
from synclm_fairseq.corpus.streams.block_dataset import BlockDataset
from synclm_fairseq.modeling.checkpoints.loading import export_model, load_model
from synclm_fairseq.modeling.encoder.config import RuntimeConfig
from synclm_fairseq.modeling.encoder.interface import LayerOutput
from synclm_fairseq.modeling.encoder.packing import Packing
from synclm_fairseq.modeling.tensors import to_tensors
from synclm_fairseq.objectives.base import ObjectiveContext
from synclm_fairseq.objectives.total_loss import TotalLoss
from synclm_fairseq.pretraining.hyperparameters import build_base_flags
from synclm_fairseq.syntax.sampling.batch_builder import BatchBuilder
from synclm_fairseq.syntax.sampling.options import MaskingOptions, ObjectiveOptions
from synclm_fairseq.trainer.dataset import PretrainingDataset

DEVICE = hardware.get_default_device()
IS_GPU = DEVICE.type == "cuda"
LOADER_BATCH_COUNT = 300
LOSS_BATCH_COUNT = 7
SYNCLM_TRAINER = "synclm, both losses"


class Scenario(NamedTuple):
    model_size: str
    sequence_length: int
    is_uneven: bool = False

    @property
    def break_mode(self):
        return "complete_doc" if self.is_uneven else "complete"


SCENARIOS = {
    "base": Scenario("base", 512),
    "short": Scenario("base", 128),
    "uneven": Scenario("base", 512, is_uneven=True),
    "large": Scenario("large", 512),
    "tiny": Scenario("tiny", 64),  # a smoke test of the benchmark
}


def build_commands(scenario, data_directory, model, fairseq_checkpoint, arguments):
    """Return the Python arguments of each trainer that `--only` selects, by its name."""
    update_count = arguments.warm_up + arguments.updates
    precision = arguments.precision
    shared_flags = shlex.split(
        f"--tokens-per-sample {scenario.sequence_length} --max-tokens {arguments.batch_tokens} "
        f"--max-update {update_count} --lr 3e-5 --clip-norm 1 --weight-decay 0.01 "
        "--adam-betas (0.9,0.98) --adam-eps 1e-6 --no-save --disable-validation "
        "--log-format json --log-interval 1"
    )
    shared_flags += ["--save-dir", data_directory.parent / "unused"]
    if scenario.is_uneven:
        shared_flags += ["--sample-break-mode", scenario.break_mode]

    synclm = ["-m", "fairseq_cli.train", *build_base_flags(data_directory, model), *shared_flags]
    synclm += ["--optimizer", "fused_adamw", "--precision", precision]

    fairseq = ["-m", "fairseq_cli.train", data_directory / "tokens", *shared_flags]
    fairseq += ["--task", "masked_lm", "--criterion", "masked_lm", "--optimizer", "adam"]
    fairseq += ["--finetune-from-model", fairseq_checkpoint, "--max-positions", 512]
    fairseq += ["--required-batch-size-multiple", 1]
    fairseq += ["--arch", "roberta_large" if scenario.model_size == "large" else "roberta_base"]
    if scenario.model_size == "tiny":
        fairseq += ["--encoder-layers", 2, "--encoder-embed-dim", 32]
        fairseq += ["--encoder-ffn-embed-dim", 128, "--encoder-attention-heads", 4]

    transformers = [Path(__file__).with_name("transformers_peer.py"), data_directory, model]
    transformers += ["--updates", update_count, "--length", scenario.sequence_length]
    transformers += ["--batch-tokens", arguments.batch_tokens, "--precision", precision]
    if scenario.is_uneven:
        transformers.append("--uneven")

    commands = {SYNCLM_TRAINER: synclm}
    if IS_GPU:  # fairseq has no bf16 outside TPUs, and no mixed precision on a CPU
        commands[SYNCLM_TRAINER] = [*synclm, "--compile", "on"]  # as in a long run
        commands[f"{SYNCLM_TRAINER}, eager"] = [*synclm, "--compile", "off"]
        commands["stock fairseq, fp16"] = [*fairseq, "--fp16", "--fp16-init-scale", 4]
        commands[f"transformers, {precision}, compiled"] = [*transformers, "--compile"]
    else:
        commands["stock fairseq, fp32"] = fairseq
        commands[f"transformers, {precision}, eager"] = [*transformers, "--attention", "eager"]
    commands[f"transformers, {precision}, sdpa"] = transformers
    return {name: command for name, command in commands.items() if re.search(arguments.only, name)}


def time_trainer(command, warmup_updates):
    """Return a trainer's tokens per second, and its peak memory on the device."""
    result = time_training(command, "wpb", warmup_updates)
    peak_gib = result.peak_gib
    if IS_GPU:
        total_gib = torch.cuda.get_device_properties(0).total_memory / 2**30
        peak_gib = total_gib - min(float(record["gb_free"]) for record in result.records)
    return {"tokens_per_second": result.throughput, "peak_gib": peak_gib}


def read_synchronized_clock():
    if IS_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def time_loader(blocks, vocabulary, objective, batch_tokens):
    """Return one loader worker's seconds per token, and the batches that it built."""
    builder = BatchBuilder(MaskingOptions(), objective, vocabulary, 1)
    dataset = PretrainingDataset(blocks, builder, is_training=True)
    batch_keys = cycle(dataset.plan_batches(1, None, batch_tokens))
    loader = DataLoader(
        dataset,
        batch_sampler=list(islice(batch_keys, LOADER_BATCH_COUNT + 1)),
        collate_fn=dataset.collater,
        num_workers=1,
        multiprocessing_context="fork",  # as in training
    )
    iterator = iter(loader)
    next(iterator)
    start_time = time.perf_counter()
    batches = list(iterator)
    seconds = time.perf_counter() - start_time
    return seconds / sum(batch["ntokens"] for batch in batches), batches


def time_losses(model, objective, batches, dtype):
    """Return the seconds per token of the objectives' forward and backward passes alone."""
    hardware.tune_cpu_allocator()
    encoder = model.build_encoder(RuntimeConfig(dtype)).to(DEVICE)
    total_loss = TotalLoss(objective, model.config).to(DEVICE)
    last_layer = model.config.num_layers
    seconds_per_token = []
    for host_batch in batches[:LOSS_BATCH_COUNT]:
        batch = to_tensors(host_batch, DEVICE)
        packing = Packing(batch["positions"], batch["offsets"], batch["lengths"])
        with torch.no_grad():
            layer_output = encoder.encode(batch["tokens"], packing, [last_layer])[last_layer]
        layer_output = LayerOutput(*(tensor.requires_grad_() for tensor in layer_output[:2]))
        context = ObjectiveContext(
            batch["tokens"], packing, {last_layer: layer_output}, encoder, teacher=None
        )
        start_time = read_synchronized_clock()
        outputs = [total_loss[name](context, batch["samples"][name]) for name in total_loss]
        sum(output.losses.sum() for output in outputs).backward()
        seconds_per_token.append((read_synchronized_clock() - start_time) / batch["ntokens"])
    return float(np.median(seconds_per_token[1:]))


def measure_components(scenario, data_directory, model_name, synclm_throughput, arguments):
    """Return the matmul limit, the syntax losses' fraction of a step, and the loader's speed."""
    model = load_model(model_name)
    dtype = hardware.DTYPES[arguments.precision]
    blocks = BlockDataset(
        [data_directory], "train", scenario.sequence_length, scenario.break_mode, has_unknown=True
    )
    objective = ObjectiveOptions()
    mlm_loader_seconds, _ = time_loader(
        blocks, model.vocabulary, ObjectiveOptions.named("mlm"), arguments.batch_tokens
    )
    loader_seconds, batches = time_loader(
        blocks, model.vocabulary, objective, arguments.batch_tokens
    )
    sampling_seconds = loader_seconds - mlm_loader_seconds
    syntax_seconds = time_losses(model, objective, batches, dtype) + sampling_seconds

    flops = sum(
        model.config.count_training_flops(batch["lengths"], len(batch["masked"]))
        for batch in batches
    )
    flops_per_token = flops / sum(batch["ntokens"] for batch in batches)
    return {
        "limit": hardware.measure_matmul_flops(DEVICE, dtype, seconds=2) / flops_per_token,
        "syntax_share": synclm_throughput and syntax_seconds * synclm_throughput,
        "loader": 1 / loader_seconds,
    }


def run_scenario(scenario, directory, arguments):
    """Time each trainer on `scenario`, with its model and corpus in `directory`."""
    if arguments.model and scenario.model_size == "base":
        model = arguments.model
    else:
        model = write_random_model(directory / "model", scenario.model_size, arguments.model)
    min_tokens = max(2 * (arguments.warm_up + arguments.updates) * arguments.batch_tokens, 50_000)
    data_directory = prepare_corpus(
        directory, arguments.corpus, model, min_tokens, uneven=scenario.is_uneven
    )
    export_model(model, "fairseq", directory / "fairseq")
    checkpoint = directory / "fairseq" / "model.pt"

    trainers = {}
    commands = build_commands(scenario, data_directory, model, checkpoint, arguments)
    for name, command in commands.items():
        trainers[name] = result = time_trainer(command, arguments.warm_up)
        log_message(
            f"{name}: {result['tokens_per_second']:,.0f} tokens/s, {result['peak_gib']:.1f} GiB"
        )
    synclm_throughput = trainers.get(SYNCLM_TRAINER, {}).get("tokens_per_second")
    components = measure_components(scenario, data_directory, model, synclm_throughput, arguments)
    return {"trainers": trainers, **components}


def print_result(scenario_name, result):
    limit = result["limit"]
    rows = [
        [
            name,
            trainer["tokens_per_second"],
            trainer["tokens_per_second"] / limit,
            trainer["peak_gib"],
        ]
        for name, trainer in result["trainers"].items()
    ]
    rows.append(["matmul limit", limit, 1.0, None])
    headers = [scenario_name, "tokens/s", "of the limit", "peak GiB"]
    print(tabulate(rows, headers, floatfmt=("", ",.0f", ".0%", ".1f")))
    if result["syntax_share"] is not None:
        print(f"Both losses and their sampling take {result['syntax_share']:.1%} of a step.")
    print(f"One loader worker supplies {result['loader']:,.0f} tokens/s.\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=["base"])
    parser.add_argument("--model", help="a base-size RoBERTa, instead of random weights")
    parser.add_argument("--corpus", nargs="+", default=[], help="instead of the bundled treebank")
    parser.add_argument("--precision", default=hardware.select_precision(DEVICE))
    parser.add_argument("--batch-tokens", type=int, default=16384 if IS_GPU else 2048)
    parser.add_argument("--warm-up", type=int, default=15 if IS_GPU else 2)
    parser.add_argument("--updates", type=int, default=40 if IS_GPU else 6)
    parser.add_argument("--only", default="", help="a regular expression for the trainers to time")
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    arguments = parser.parse_args()

    print(f"{describe_hardware()}; torch {torch.__version__}; {arguments.precision}; ", end="")
    print(f"{arguments.batch_tokens} tokens per update\n", flush=True)
    results = {}
    for name in arguments.scenarios:
        with tempfile.TemporaryDirectory() as directory:
            results[name] = run_scenario(SCENARIOS[name], Path(directory), arguments)
        print_result(name, results[name])
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
