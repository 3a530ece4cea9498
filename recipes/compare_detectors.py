"""Compare detectors with a baseline that uses no labels either, with bootstrap intervals.

python recipes/compare_detectors.py cola FILE MODEL NAME=RUN...
python recipes/compare_detectors.py ged FILE DICTIONARY NAME=RUN... [--skip-fraction 0.5]

For CoLA the baseline is the sum, mean or minimum of MODEL's masked log-probabilities, whichever
is best on FILE at its best threshold. For error detection it is Hunspell with DICTIONARY, such as
en_GB. The runs of one NAME are seeds.
"""

import subprocess
import sys
from argparse import ArgumentParser
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from synclm_fairseq.arrays import FloatArray
from synclm_fairseq.console import format_percent, format_table
from synclm_fairseq.detection.options import DetectOptions
from synclm_fairseq.detection.task_scores import predict_answers
from synclm_fairseq.errors import InputError
from synclm_fairseq.evaluation.metrics import compute_metric
from synclm_fairseq.evaluation.report.bootstrap import resample_scores
from synclm_fairseq.finetuning.datasets.task_specs import get_task
from synclm_fairseq.finetuning.task_types.registry import get_task_type
from synclm_fairseq.modeling.inference.likelihood import (
    build_sentence_queries,
    compute_log_probabilities,
)
from synclm_fairseq.modeling.inference.loading import load_inference_model

METRICS = {"cola": ["mcc"], "ged": ["f05", "precision", "recall"]}
THRESHOLD_COUNT = 99

Answers = Sequence[Any]  # one prediction for each example


def list_likelihood_answers(model_name: str, texts: Sequence[str]) -> list[Answers]:
    """Classify `texts` by each summary of their masked log-probabilities, at each percentile."""
    model = load_inference_model(model_name, DetectOptions(), with_head=True)
    encodings = model.tokenizer.encode_batch(list(texts))
    token_queries = [
        [query]
        for encoding in encodings
        for query in build_sentence_queries(model, encoding, within_word=False)
    ]
    token_scores = compute_log_probabilities(model, token_queries)
    text_scores = np.split(token_scores, np.cumsum([len(encoding) for encoding in encodings[:-1]]))
    answers = []
    for summarize in (np.sum, np.mean, np.min):
        scores = np.array([summarize(values) for values in text_scores])
        for threshold in np.percentile(scores, range(1, THRESHOLD_COUNT + 1)):
            answers.append(np.where(scores < threshold, "0", "1").tolist())
    return answers


def check_spelling(dictionary: str, sentences: Sequence[Sequence[str]]) -> Answers:
    """Tag each alphabetic word of `sentences` that Hunspell's `dictionary` lacks."""
    words = sorted({word for sentence in sentences for word in sentence if word.isalpha()})
    command = ["hunspell", "-d", dictionary, "-i", "utf-8", "-l"]
    output = subprocess.check_output(command, input="\n".join(words), encoding="utf-8")
    unknown_words = set(output.split())
    return [["i" if word in unknown_words else "c" for word in sentence] for sentence in sentences]


def merge_tags(answers: Answers, spelling_answers: Answers, tag: str) -> Answers:
    """Return `answers`, with `tag` wherever `spelling_answers` has an error."""
    return [
        np.where(np.array(spelling_tags) == "i", tag, tags).tolist()
        for tags, spelling_tags in zip(answers, spelling_answers, strict=True)
    ]


def format_rows(
    statistics: Mapping[str, Sequence[Mapping[str, FloatArray]]], metrics: Sequence[str]
) -> list[list[str]]:
    """Format each system's mean over seeds, and its paired difference from the first system."""
    main_statistics = [[seed[metrics[0]] for seed in seeds] for seeds in statistics.values()]
    resampled_scores = resample_scores(main_statistics, np.mean)
    rows = []
    for (name, seeds), resampled in zip(statistics.items(), resampled_scores, strict=True):
        score, *other_scores = (
            format_percent(float(np.mean([compute_metric(seed[metric].sum(0)) for seed in seeds])))
            for metric in metrics
        )
        intervals = [
            " to ".join(map(format_percent, np.quantile(values, [0.025, 0.975])))
            for values in (resampled, resampled - resampled_scores[0])
        ]
        rows.append([name, score, *intervals, *other_scores])
    return rows


def main() -> None:
    parser = ArgumentParser(usage=__doc__)
    parser.add_argument("task", choices=METRICS)
    parser.add_argument("path", type=Path)
    parser.add_argument("baseline")
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--skip-fraction", type=float, default=0, help="of FILE, from its start")
    arguments = parser.parse_args()
    metrics = METRICS[arguments.task]
    task_type = get_task_type(get_task(arguments.task))
    examples = task_type.read_examples(arguments.path, labelled=True)
    examples = examples[int(arguments.skip_fraction * len(examples)) :]

    answers_by_name = defaultdict(list)
    for name, _, run_path in (run.partition("=") for run in arguments.runs):
        answers = predict_answers(Path(run_path or name), task_type, examples, DetectOptions())
        answers_by_name[name].append(answers)

    def print_table(systems: Mapping[str, Sequence[Answers]], gold_examples: Sequence[Any]) -> None:
        statistics = {
            name: [task_type.compute_statistics(gold_examples, answers) for answers in seeds]
            for name, seeds in systems.items()
        }
        header = [f"{len(examples):,} sentences", metrics[0], "95%", "Less the first", *metrics[1:]]
        print(format_table(header, format_rows(statistics, metrics)), end="\n\n")

    if arguments.task == "cola":
        best_answers = max(
            list_likelihood_answers(arguments.baseline, [item.texts[0] for item in examples]),
            key=lambda answers: compute_metric(
                task_type.compute_statistics(examples, answers)["mcc"].sum(0)
            ),
        )
        print_table({"pseudo-log-likelihood": [best_answers], **answers_by_name}, examples)
        return

    spelling_answers = check_spelling(arguments.baseline, [item.texts for item in examples])

    def merge_systems(suffix: str, tag: str) -> dict[str, list[Answers]]:
        return {
            name + suffix: [merge_tags(answers, spelling_answers, tag) for answers in seeds]
            for name, seeds in answers_by_name.items()
        }

    joined_systems = merge_systems(" or Hunspell", "i")
    print_table({"Hunspell": [spelling_answers], **answers_by_name, **joined_systems}, examples)
    # A word that is correct in both the gold tags and the predictions counts in no score.
    gold_tags = merge_tags([item.gold for item in examples], spelling_answers, "c")
    print_table(
        merge_systems(" on the words that Hunspell accepts", "c"),
        [item._replace(gold=tags) for item, tags in zip(examples, gold_tags, strict=True)],
    )


if __name__ == "__main__":
    try:
        main()
    except (InputError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
