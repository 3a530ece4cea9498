"""Each command's wall time, start-up included, on a small and a large input.

With --overhead, the fixed costs of commands instead, as multiples of `python -c "import torch"`.
"""

import argparse
import shlex
import tempfile
from itertools import pairwise
from pathlib import Path
from statistics import median

from process import run_python
from tabulate import tabulate
from workload import describe_hardware, write_random_model

from synclm_fairseq.pretraining.options import DEMO_CORPUS_DIRECTORY

SENTENCE = "'The keys to the cabinet are on the table .'"
EWT_DEV = "{data}/ewt/en_ewt-ud-dev.conllu"
# Each command, then the values of {input} for its small and its large run.
COMMANDS = [
    ("--help", "", None),
    (
        "parse --train {input} --hold-out --tokenizer {model} --out {out}/streams",
        "{demo}/valid",
        "{data}/ewt/en_ewt-ud-train.conllu",
    ),
    ("binarize {out}/streams --destdir {out}/data", "", ""),
    ("inspect {out}/data", "", ""),
    (
        "pretrain --data {out}/data --init-from {model} --out {out}/run {input}",
        "--train-tokens 1000",
        "--train-tokens 30000",
    ),
    ("export {input} --out {out}/export", "{model}", "{large_model}"),
    ("perplexity {model} {data}/wikitext/valid.txt --sample {input}", "2", "300"),
    (
        "blimp {model} {input} --out {out}/blimp",
        "{data}/blimp/data/wh_island.jsonl --first 2",
        "{data}/blimp --first 3",
    ),
    ("probe {model} --train {input} --out {out}/probe", "{demo}/valid", EWT_DEV),
    (
        "attention {model} {input}",
        f"--text {SENTENCE} --out {{out}}/a.svg",
        f"--treebank {EWT_DEV}",
    ),
    (
        "constituents train {model} --train {input} --max-epoch 1 --out {out}/space",
        "{demo}/valid",
        EWT_DEV,
    ),
    ("constituents parse {out}/space {input}", SENTENCE, "{out}/lines.txt"),
    (
        "constituents recall {out}/space {input}",
        "{out}/ner.txt",
        "{data}/wnut17/emerging.dev.conll",
    ),
    (
        "finetune sst2 {model} {data}/glue --max-epoch 1 --train-size {input} --out {out}/sst2",
        "32",
        "2000",
    ),
    ("predict {out}/sst2 {input}", "{out}/ner.txt", "{out}/lines.txt"),
    ("report {out}", "", ""),
]
INFERENCE_COMMANDS = ("blimp", "perplexity", "probe", "attention")
SWEEP_COMMAND = (
    "finetune sst2 {model} {data}/glue --schedule plain --train-size 16 --valid-size 16 "
    "--batch-size 16 --max-update 1 --seed 1 2 3 4 --processes 1 --out {out}/sweep"
)
PRETRAIN_COMMAND = (
    "pretrain --train {demo}/train --valid {demo}/valid --init-from {model} --max-update 1 "
    "--global-batch 1 --processes 1 --out {out}/run"
)


def run_synclm(command, placeholders):
    """Run `synclm` on the template `command`, from the checkout in `placeholders`."""
    arguments = [template.format(**placeholders) for template in shlex.split(command)]
    return run_python("-P", "-m", "synclm_fairseq", *arguments, PYTHONPATH=placeholders["checkout"])


def measure_median_seconds(command, placeholders):
    """Return the median time of `command`, each time with a new output directory."""
    durations = []
    for _ in range(placeholders["repeats"]):
        with tempfile.TemporaryDirectory() as directory:
            durations.append(run_synclm(command, placeholders | {"out": directory}).seconds)
    return median(durations)


def measure_inference(placeholders):
    for command, small_input, _ in COMMANDS:
        if (name := command.split()[0]) in INFERENCE_COMMANDS:
            command = command.replace("{input}", small_input)
            yield name, measure_median_seconds(command, placeholders)


def measure_trials(placeholders):
    """Yield the time between the ends of two trials, each of one update and one validation."""
    with tempfile.TemporaryDirectory() as directory:
        tiny_model = write_random_model(Path(directory, "model"), "tiny")
        for name, model in (("tiny", tiny_model), ("given", placeholders["model"])):
            sweep_placeholders = placeholders | {"model": model, "out": f"{directory}/{name}"}
            lines = run_synclm(SWEEP_COMMAND, sweep_placeholders).lines
            end_times = [seconds for seconds, line in lines if " is done. " in line]
            durations = [end - start for start, end in pairwise(end_times)]
            yield f"each further trial, {name} model", median(durations)


def measure_pretraining(placeholders):
    yield "pretrain, with one update", measure_median_seconds(PRETRAIN_COMMAND, placeholders)


OVERHEADS = {
    "inference": measure_inference,
    "trial": measure_trials,
    "pretrain": measure_pretraining,
}


def print_overhead(name, placeholders):
    # The first load of a model checks it against transformers, and caches the result.
    run_synclm("perplexity {model} {data}/wikitext/valid.txt --sample 1", placeholders)
    import_seconds = median(
        run_python("-c", "import torch").seconds for _ in range(placeholders["repeats"])
    )
    durations = [("import torch", import_seconds), *OVERHEADS[name](placeholders)]
    rows = [[label, seconds, seconds / import_seconds] for label, seconds in durations]
    print(describe_hardware())
    print(tabulate(rows, ["", "seconds", "times import torch"], floatfmt=".2f"))


def print_command_times(placeholders):
    rows = {command: [command.partition(" {")[0].partition(" --")[0]] for command, *_ in COMMANDS}
    treebank_lines = Path(EWT_DEV.format(**placeholders)).read_text("utf-8").splitlines()
    sentences = [
        line.removeprefix("# text = ") for line in treebank_lines if line.startswith("# text = ")
    ]
    for size_index in range(2):
        with tempfile.TemporaryDirectory() as output_directory:
            Path(output_directory, "lines.txt").write_text("\n".join(sentences), "utf-8")
            Path(output_directory, "ner.txt").write_text("New B-LOC\nYork I-LOC\nsleeps O\n")
            for command, *inputs in COMMANDS:
                if inputs[size_index] is None:
                    continue
                result = run_synclm(
                    command.replace("{input}", inputs[size_index]),
                    placeholders | {"out": output_directory},
                )
                rows[command] += [result.seconds, result.peak_gib]
    headers = ["", "small, seconds", "GiB", "large, seconds", "GiB"]
    print(tabulate(rows.values(), headers, floatfmt=".1f"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="holds blimp/, ewt/, glue/SST-2/, wikitext/ and wnut17/")
    parser.add_argument("--model", default="distilbert/distilroberta-base")
    parser.add_argument("--large-model", default="FacebookAI/roberta-large", help="to export")
    parser.add_argument("--overhead", choices=OVERHEADS, help="the fixed cost to measure")
    parser.add_argument("--repeats", type=int, default=3, help="of each run with --overhead")
    parser.add_argument(
        "--checkout", default=str(Path(__file__).parents[1]), help="the version to time"
    )
    arguments = parser.parse_args()
    placeholders = vars(arguments) | {"demo": DEMO_CORPUS_DIRECTORY}
    if arguments.overhead:
        print_overhead(arguments.overhead, placeholders)
    else:
        print_command_times(placeholders)


if __name__ == "__main__":
    main()
