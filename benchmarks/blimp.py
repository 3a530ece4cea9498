"""Throughput of whole-sentence BLiMP scoring: synclm, and minicons at several batch sizes.

With no arguments it needs no network: the weights are random, and the text is the demo corpus.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from minicons.scorer import MaskedLMScorer
from numpy.typing import ArrayLike
from tabulate import tabulate
from workload import (
    MODEL_SIZES,
    count_required_flops,
    describe_hardware,
    read_demo_sentences,
    write_random_model,
)

from synclm_fairseq import hardware
from synclm_fairseq.arrays import FloatArray
from synclm_fairseq.evaluation.minimal_pairs import (
    MinimalPair,
    find_pair_files,
    read_pairs,
    select_pair_indices,
)
from synclm_fairseq.evaluation.options import BlimpOptions
from synclm_fairseq.evaluation.pair_scoring import SENTENCE_METHOD, score_pairs
from synclm_fairseq.modeling.checkpoints.loading import load_model
from synclm_fairseq.modeling.inference.likelihood import build_sentence_queries
from synclm_fairseq.modeling.inference.loading import load_inference_model

DEVICE = hardware.get_default_device()
PARADIGM_COUNT = 67
WARMUP_PAIRS = 4

PairScorer = Callable[[Sequence[MinimalPair]], ArrayLike]  # the good and bad score of each pair


def measure_throughput(
    scorer: PairScorer, pairs: Sequence[MinimalPair]
) -> tuple[float, FloatArray]:
    """Return the pairs per second of `scorer` on `pairs`, and its scores (pairs, 2)."""
    scorer(pairs[:WARMUP_PAIRS])
    start_time = time.perf_counter()
    scores = scorer(pairs)
    elapsed_seconds = time.perf_counter() - start_time
    return len(pairs) / elapsed_seconds, np.reshape(scores, (-1, 2))


def score_with_minicons(
    model: MaskedLMScorer, batch_size: int, pairs: Sequence[MinimalPair]
) -> list[float]:
    """Score both sentences of all `pairs` with `model`, `batch_size` sentences at a time."""
    sentences = [sentence for pair in pairs for sentence in pair.sentences]
    scores = []
    for batch in batched(sentences, batch_size):
        scores += model.sequence_score(list(batch), lambda token_scores: token_scores.sum().item())
    return scores


def build_scorers(
    model_name: str, precision: str, batch_sizes: Sequence[int]
) -> dict[str, PairScorer]:
    """Load `model_name` in `precision` for minicons at each of `batch_sizes`, and for synclm."""
    minicons_model = MaskedLMScorer(model_name, DEVICE.type)
    # minicons calls the tokenizer by its method name from before transformers 5.
    minicons_model.tokenizer.batch_encode_plus = minicons_model.tokenizer.__call__
    minicons_model.model.to(hardware.DTYPES[precision])
    scorers: dict[str, PairScorer] = {
        f"minicons, batch {batch_size}": partial(score_with_minicons, minicons_model, batch_size)
        for batch_size in batch_sizes
    }
    model = load_inference_model(model_name, BlimpOptions(precision=precision), with_head=True)
    scorers["synclm"] = partial(score_pairs, model, methods=[SENTENCE_METHOD], within_word=False)
    return scorers


def estimate_peak_throughput(
    model_name: str, pairs: Sequence[MinimalPair], precision: str
) -> float:
    """Return pairs per second if each distinct masked copy cost only its matmuls, at peak rate."""
    model = load_inference_model(model_name, BlimpOptions())
    sequences = set()
    for pair in pairs:
        for sentence in pair.sentences:
            encoding = model.tokenizer.encode(sentence)
            queries = build_sentence_queries(model, encoding, within_word=False)
            sequences.update(query.input_ids for query in queries)
    lengths = [len(sequence) for sequence in sequences]
    training_flops = count_required_flops(load_model(model_name).config, lengths, len(sequences))
    forward_flops = training_flops / 3  # the backward pass costs twice the forward pass
    peak_flops = hardware.measure_matmul_flops(DEVICE, hardware.DTYPES[precision], 2)
    return len(pairs) * peak_flops / forward_flops


def load_pairs(pairs_path: Path | None, pairs_per_paradigm: int) -> list[MinimalPair]:
    """Sample the pairs in `pairs_path`, or else make as many from the shortest demo sentences."""
    if pairs_path:
        pairs = [pair for _, pair in read_pairs(find_pair_files(pairs_path))]
        indices = select_pair_indices(pairs, BlimpOptions(sample=pairs_per_paradigm))
        return [pairs[index] for index in indices]
    sentences = sorted(read_demo_sentences(), key=len)[: 2 * PARADIGM_COUNT * pairs_per_paradigm]
    sentence_pairs = zip(sentences[::2], sentences[1::2], strict=False)
    return [MinimalPair("", "", sentence_pair, {}) for sentence_pair in sentence_pairs]


def measure_scorers(
    model_name: str, pairs: Sequence[MinimalPair], batch_sizes: Sequence[int]
) -> Iterator[list[object]]:
    """Yield a table row for each scorer and precision. The first row's scores are the reference."""
    reference_scores = None
    for precision in dict.fromkeys(["fp32", hardware.select_precision(DEVICE)]):
        for label, scorer in build_scorers(model_name, precision, batch_sizes).items():
            throughput, scores = measure_throughput(scorer, pairs)
            if reference_scores is None:
                reference_scores = scores
            max_difference = abs(scores - reference_scores).max()
            is_correct = scores[:, 0] > scores[:, 1]
            reference_is_correct = reference_scores[:, 0] > reference_scores[:, 1]
            changed_count = (is_correct != reference_is_correct).sum()
            yield [label, precision, throughput, max_difference, changed_count]
        yield ["matmul limit", precision, estimate_peak_throughput(model_name, pairs, precision)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a RoBERTa, instead of random weights")
    parser.add_argument(
        "--size", choices=MODEL_SIZES, default="base", help="size of the random model"
    )
    parser.add_argument("--pairs", type=Path, help="BLiMP's directory, instead of the demo text")
    parser.add_argument(
        "--sample", type=int, default=1, help=f"pairs from each of the {PARADIGM_COUNT} paradigms"
    )
    parser.add_argument(
        "--batch-sizes", type=int, nargs="+", default=[1, 2, 4, 16], help="batch sizes of minicons"
    )
    arguments = parser.parse_args()

    pairs = load_pairs(arguments.pairs, arguments.sample)
    with tempfile.TemporaryDirectory() as directory:
        model_name = arguments.model or write_random_model(Path(directory, "model"), arguments.size)
        hardware.tune_cpu_allocator()  # for both libraries, since they share this process
        rows = list(measure_scorers(model_name, pairs, arguments.batch_sizes))
    print(f"{describe_hardware()}; torch {torch.__version__}; {len(pairs)} pairs\n")
    headers = ["", "precision", "pairs/s", "largest difference", "changed decisions"]
    print(tabulate(rows, headers, floatfmt=("", "", ".2f", ".1e")))


if __name__ == "__main__":
    main()
