"""Prediction with a fine-tuned classifier: synclm, transformers' pipeline and ONNX Runtime.

All run in fp32 on the CPU, from texts to labels, with the model already loaded. The peers get their
texts sorted by length, so they pad almost nothing. The systems take turns, and each keeps its best
round.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import torch
import transformers
from tabulate import tabulate
from workload import count_required_flops, describe_hardware

from synclm_fairseq import api, hardware
from synclm_fairseq.finetuning.finetuned_model import FinetunedModel

SINGLE_TEXT_COUNT = 40


def predict_with_pipeline(pipeline, batch_size, texts):
    lengths = [len(ids) for ids in pipeline.tokenizer(texts)["input_ids"]]
    order = sorted(range(len(texts)), key=lengths.__getitem__)
    results = pipeline([texts[index] for index in order], batch_size=batch_size)
    return [result["label"] for _, result in sorted(zip(order, results, strict=True))]


def start_onnx_process(pipeline, directory, python):
    """Export the model of `pipeline` to `directory`, and serve it with the interpreter `python`."""
    inputs = dict(
        pipeline.tokenizer(["a text", "a longer text"], padding=True, return_tensors="pt")
    )
    shapes = {name: {0: "batch", 1: "length"} for name in inputs}
    model_path = directory / "model.onnx"
    torch.onnx.export(
        pipeline.model, (), model_path, kwargs=inputs, dynamic_shapes=shapes, verbose=False
    )
    arguments = [model_path, directory / "tokenizer.json", str(pipeline.tokenizer.pad_token_id)]
    command = [python, Path(__file__).with_name("onnx_peer.py"), *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def predict_with_onnx(process, label_names, batch_size, texts):
    print(json.dumps([texts, batch_size]), file=process.stdin, flush=True)
    return [label_names[index] for index in json.loads(process.stdout.readline())]


def measure_systems(systems, texts, round_count):
    """Return a row for each of `systems`: its texts per second, latency and changed labels."""
    seconds = {name: [] for name in systems}
    latencies = {name: [] for name in systems}
    labels = {}
    single_texts = texts[:SINGLE_TEXT_COUNT]
    for _ in range(round_count):
        for name, predict_labels in systems.items():
            start_time = time.perf_counter()
            for text in single_texts:
                predict_labels([text])
            middle_time = time.perf_counter()
            labels[name] = predict_labels(texts)
            seconds[name].append(time.perf_counter() - middle_time)
            latencies[name].append((middle_time - start_time) / len(single_texts))
    return [
        [
            name,
            len(texts) / min(seconds[name]),
            1000 * min(latencies[name]),
            sum(map(str.__ne__, labels[name], labels["synclm"])),
        ]
        for name in systems
    ]


def estimate_peak_throughput(run, tokenizer, texts):
    """Return the texts per second if matmuls were the only work and ran at their peak rate."""
    lengths = [len(ids) for ids in tokenizer(texts)["input_ids"]]
    flops = count_required_flops(FinetunedModel.load(run).config.encoder, lengths, 0) / 3
    return len(texts) * hardware.measure_matmul_flops(torch.device("cpu"), torch.float32, 2) / flops


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the --out of `synclm finetune`, for single texts")
    parser.add_argument("texts", type=Path, help="a text on each line")
    parser.add_argument("--count", type=int, default=300, help="texts to use")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[8, 32], help="of the peers")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--onnx-python", default=sys.executable, help="which has onnxruntime")
    arguments = parser.parse_args()

    lines = arguments.texts.read_text("utf-8").splitlines()
    texts = [line for line in lines if line.strip()][: arguments.count]
    predictor = api.Predictor(arguments.run, precision="fp32", cpu=True)
    systems = {"synclm": lambda texts: [prediction.label for prediction in predictor(texts)]}
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model")
        api.export_model(arguments.run, out=directory)
        pipeline = transformers.pipeline("text-classification", str(directory), device="cpu")
        process = stack.enter_context(
            start_onnx_process(pipeline, directory, arguments.onnx_python)
        )
        for size in arguments.batch_sizes:
            systems[f"pipeline, batch {size}"] = partial(predict_with_pipeline, pipeline, size)
            systems[f"ONNX Runtime, batch {size}"] = partial(
                predict_with_onnx, process, pipeline.model.config.id2label, size
            )
        rows = measure_systems(systems, texts, arguments.rounds)
    rows.append(
        ["matmul limit", estimate_peak_throughput(arguments.run, pipeline.tokenizer, texts)]
    )
    print(f"{describe_hardware()}; torch {torch.__version__}; {len(texts)} texts\n")
    headers = ["", "texts/s", "ms for one text", "changed labels"]
    print(tabulate(rows, headers, floatfmt=".1f"))


if __name__ == "__main__":
    main()
