"""Fine-tuning throughput on a GLUE task: synclm, transformers' Trainer and fairseq's recipe.

All train on the same examples, with the recipe's batch size, dropout and Adam settings.
"""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import torch
from process import time_training
from tabulate import tabulate
from workload import count_required_flops, describe_hardware

from synclm_fairseq import hardware
from synclm_fairseq.console import log_message
from synclm_fairseq.finetuning.options import FinetuneOptions
from synclm_fairseq.finetuning.schedule import TrialLength
from synclm_fairseq.finetuning.sweep import FinetuneRequest, Sweep
from synclm_fairseq.finetuning.trial import build_training_flags
from synclm_fairseq.modeling.checkpoints.loading import export_model
from synclm_fairseq.syntax.symbols import EOS, SPECIAL_SYMBOLS

DEVICE = hardware.get_default_device()
WARMUP_UPDATES = 8


def build_synclm_command(sweep, directory):
    """Return the command of `synclm finetune`, with every update logged and no validation."""
    sweep.build_trial_inputs().prune_embeddings().save(directory)
    trial_config = sweep.trial_configs[0]
    update_count = sweep.options.train_size // trial_config.batch_size
    flags = build_training_flags(
        sweep.task, trial_config, sweep.options, DEVICE, TrialLength(update_count, 1), directory
    )
    return ["-m", "fairseq_cli.train", *flags, "--log-interval", 1, "--disable-validation"]


def write_fairseq_data(sweep, dictionary_path, directory):
    """Write the training set to `directory`, as fairseq's preprocess_GLUE_tasks.sh does."""
    from fairseq.data import indexed_dataset

    labels = sweep.task.labels
    examples = sweep.dataset.splits["train"]
    vocabulary = sweep.model.vocabulary
    streams = {
        f"input{index}": [
            vocabulary.tokenizer.encode(example.texts[index]).ids for example in examples
        ]
        for index in range(len(examples[0].texts))
    }
    streams["label"] = [[len(SPECIAL_SYMBOLS) + labels.index(example.gold)] for example in examples]
    label_dictionary = "".join(f"{label} 1\n" for label in labels)
    for name, rows in streams.items():
        (directory / name).mkdir()
        dictionary = label_dictionary if name == "label" else dictionary_path.read_text()
        (directory / name / "dict.txt").write_text(dictionary)
        data_path = str(directory / name / "train.bin")
        builder = indexed_dataset.make_builder(data_path, "mmap", len(vocabulary.symbols))
        for row in rows:
            builder.add_item(torch.tensor([*row, EOS]))
        builder.finalize(str(directory / name / "train.idx"))


def build_fairseq_command(sweep, model_name, directory):
    """Return the command of fairseq's own recipe, after writing its model and data."""
    import fairseq

    export_model(model_name, "fairseq", directory / "fairseq")
    write_fairseq_data(sweep, directory / "fairseq" / "dict.txt", directory)
    config = sweep.model.config
    overrides = {
        "task.data": directory,
        "checkpoint.restore_file": directory / "fairseq" / "model.pt",
        "++checkpoint.no_save": True,
        "++dataset.disable_validation": True,
        "common.fp16": DEVICE.type == "cuda",  # fairseq has no mixed precision on a CPU
        "common.log_interval": 1,
        "optimization.max_epoch": 1,
        "++model.encoder_layers": config.num_layers,
        "++model.encoder_embed_dim": config.hidden_size,
        "++model.encoder_ffn_embed_dim": config.intermediate_size,
        "++model.encoder_attention_heads": config.num_heads,
        "hydra.run.dir": directory,
    }
    recipes = Path(fairseq.__file__).parent / "examples" / "roberta" / "config" / "finetuning"
    recipe_name = sweep.task.title.lower().replace("-", "_")
    command = [
        "-m",
        "fairseq_cli.hydra_train",
        "--config-dir",
        recipes,
        "--config-name",
        recipe_name,
    ]
    return command + [f"{key}={value}" for key, value in overrides.items()]


def build_trainer_command(sweep, arguments, directory):
    """Return the command of transformers' Trainer, after writing its examples to `directory`."""
    labels = sweep.task.labels
    examples = [(item.texts, labels.index(item.gold)) for item in sweep.dataset.splits["train"]]
    (directory / "examples.json").write_text(json.dumps(examples))
    script_path = Path(__file__).with_name("finetune_peer.py")
    flags = ["--batch-size", sweep.trial_configs[0].batch_size, "--precision", arguments.precision]
    return [script_path, directory / "examples.json", arguments.model, *flags]


def measure_matmul_limit(sweep):
    """Return the examples per second if matmuls were the only work and ran at their peak rate."""
    lengths = sweep.build_trial_inputs().encoded_splits["train"].lengths.tolist()
    flops = count_required_flops(sweep.model.config, lengths, 0)
    return len(lengths) * hardware.measure_matmul_flops(DEVICE, sweep.dtype, seconds=2) / flops


def run_task(task_name, directory, arguments):
    """Time each trainer on `task_name`, with its files in `directory`, and print a table."""

    def create_sweep(name, options):
        return Sweep(
            FinetuneRequest(
                task_name, arguments.model, arguments.glue, {}, directory / name, options
            )
        )

    options = FinetuneOptions(
        precision=arguments.precision, train_size=arguments.examples, schedule="plain"
    )
    sweep = create_sweep("run", options)
    commands = {"synclm": build_synclm_command(sweep, directory / "trial")}
    if arguments.sla:
        sla_options = replace(options, sla=True, stanza_dir=arguments.stanza_dir)
        sla_sweep = create_sweep("sla-run", sla_options)
        commands["synclm --sla"] = build_synclm_command(sla_sweep, directory / "sla-trial")
    trainer_command = build_trainer_command(sweep, arguments, directory)
    for sampling in ("random", "group_by_length"):
        commands[f"Trainer, {sampling}"] = [*trainer_command, "--sampling", sampling]
    commands["stock fairseq"] = build_fairseq_command(sweep, arguments.model, directory)

    limit = measure_matmul_limit(sweep)
    rows = []
    for name, command in commands.items():
        result = time_training(command, "bsz", WARMUP_UPDATES)
        log_message(f"{name}: {result.throughput:.1f} examples/s")
        rows.append([name, result.throughput, result.throughput / limit, result.peak_gib])
    headers = [sweep.task.title, "examples/s", "of the limit", "peak GiB"]
    print(tabulate(rows, headers, floatfmt=("", ".1f", ".0%", ".1f")), end="\n\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("glue", type=Path, help="the GLUE directory")
    parser.add_argument("--model", default="FacebookAI/roberta-base")
    parser.add_argument("--tasks", nargs="+", default=["cola", "mrpc"], help="any except stsb")
    parser.add_argument("--examples", type=int, default=8192 if DEVICE.type == "cuda" else 384)
    parser.add_argument("--precision", default=hardware.select_precision(DEVICE))
    parser.add_argument("--sla", action="store_true", help="also time SLA, which needs Stanza")
    parser.add_argument("--stanza-dir", default="")
    arguments = parser.parse_args()

    print(f"{describe_hardware()}; torch {torch.__version__}; {arguments.precision}\n", flush=True)
    for task_name in arguments.tasks:
        with tempfile.TemporaryDirectory() as directory:
            run_task(task_name, Path(directory), arguments)


if __name__ == "__main__":
    main()
