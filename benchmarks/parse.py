"""Throughput of `synclm parse`: on raw text, compared with Stanza's pipeline, and on a treebank."""

import argparse
import json
import os
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

from process import run_python
from tabulate import tabulate
from workload import describe_hardware

from synclm_fairseq.corpus.readers.options import TextOptions
from synclm_fairseq.corpus.readers.sources import Source, read_source
from synclm_fairseq.corpus.readers.treebank import read_paragraphs, read_sentence
from synclm_fairseq.corpus.streams.manifest import Manifest
from synclm_fairseq.modeling.checkpoints.loading import load_vocabulary
from synclm_fairseq.preprocessing.options import ParseOptions
from synclm_fairseq.preprocessing.stanza.parser import StanzaParser
from synclm_fairseq.preprocessing.stanza.resources import resolve_stanza_models
from synclm_fairseq.preprocessing.worker import encode_paragraphs, pause_gc

STANZA_BASELINE_SCRIPT = """
import json, sys, stanza
pipeline_arguments, documents_path, output_path = sys.argv[1:]
pipeline = stanza.Pipeline(**json.loads(pipeline_arguments), logging_level="ERROR")
with open(output_path, "w", encoding="utf-8") as file:
    for document in json.load(open(documents_path)):
        file.write(f"{pipeline(document):C}\\n\\n")
"""


def time_parse(flags, output_directory, cores=None):
    """Run `synclm parse` with `flags` on `cores`. Return the process's result and word count."""
    command = ["-m", "synclm_fairseq", "parse", *flags, "--out", output_directory]
    result = run_python(*command, cores=cores)
    return result, Manifest.require(output_directory).counts["words"]


def count_trees(conllu_paths):
    """Return the multiset of sentences in `conllu_paths`, each as its words and both trees."""
    tree_counts = Counter()
    for path in conllu_paths:
        for paragraph in read_paragraphs(path, None):
            for entry in paragraph.entries:
                sentence = read_sentence(entry, keep_malformed=True)
                tree_counts[str((sentence.text.split(), sentence.heads, sentence.gap_depths))] += 1
    return tree_counts


def measure_overhead(passages, options, tokenizer_name, directory):
    """Return the fraction of a worker's time on `passages` that is outside Stanza's processors."""
    parser = StanzaParser(resolve_stanza_models(options), options, "cpu")
    vocabulary = load_vocabulary(tokenizer_name)
    original_process = parser.pipeline.process
    stanza_durations = []

    def process_with_timing(*args, **kwargs):
        start_time = time.perf_counter()
        result = original_process(*args, **kwargs)
        stanza_durations.append(time.perf_counter() - start_time)
        return result

    parser.pipeline.process = process_with_timing
    vocabulary.tokenizer.encode("warm-up")
    conllu_path = directory / "overhead.conllu"
    with pause_gc():
        start_time = time.perf_counter()
        conllu_path.write_bytes(parser.parse(passages).encode())
        paragraphs = read_paragraphs(conllu_path, None)
        list(encode_paragraphs(paragraphs, vocabulary, Counter(), keep_malformed=True))
        return 1 - sum(stanza_durations) / (time.perf_counter() - start_time)


def read_first_passages(path, min_word_count):
    """Read passages from the text file `path` until they have `min_word_count` words."""
    passages = []
    word_count = 0
    for passage in read_source(Source("text", path), TextOptions(), None):
        if word_count >= min_word_count:
            break
        word_count += len(passage.text.split())
        passages.append(passage)
    return passages


def benchmark_raw_text(arguments, directory):
    """Compare the speed and the trees of `synclm parse` with those of Stanza's pipeline."""
    passages = read_first_passages(arguments.raw, arguments.words)
    documents = []
    for passage in passages:
        if passage.is_document_start:
            documents.append([])
        documents[-1].append(passage.text)
    text_path = directory / "text.txt"
    text_path.write_text("\n\n".join("\n".join(lines) for lines in documents), encoding="utf-8")
    documents_path = directory / "documents.json"
    documents_path.write_text(json.dumps(["\n\n".join(lines) for lines in documents]))

    options = ParseOptions(lang=arguments.lang, stanza_dir=arguments.stanza_dir)
    flags = ["--train", text_path, "--tokenizer", arguments.tokenizer]
    flags += ["--lang", options.lang, "--stanza-dir", options.stanza_dir]
    synclm_result, word_count = time_parse(flags, directory / "raw")
    dependency_result, _ = time_parse([*flags, "--skip-constituency"], directory / "dependencies")
    pipeline_arguments = json.dumps(resolve_stanza_models(options).pipeline_arguments)
    baseline_path = directory / "baseline.conllu"
    baseline_result = run_python(
        "-c", STANZA_BASELINE_SCRIPT, pipeline_arguments, documents_path, baseline_path
    )

    results = {
        "synclm parse": synclm_result,
        "synclm parse --skip-constituency": dependency_result,
        "Stanza's pipeline on each document": baseline_result,
    }
    rows = [
        [name, word_count / result.seconds, result.peak_gib] for name, result in results.items()
    ]
    headers = [f"{word_count:,} words, {len(documents)} documents", "words/s", "peak GiB"]
    print(tabulate(rows, headers, floatfmt=("", ",.0f", ".1f")))

    actual_trees = count_trees(sorted(directory.glob("raw/parses/*/*")))
    expected_trees = count_trees([baseline_path])
    match_count = (actual_trees & expected_trees).total()
    print(f"{match_count:,} of {expected_trees.total():,} sentences have the same words and trees.")
    passage_sample = passages[: len(passages) // 8 + 1]
    overhead = measure_overhead(passage_sample, options, arguments.tokenizer, directory)
    print(f"{overhead:.1%} of a worker's time is spent outside Stanza.\n", flush=True)


def benchmark_treebank(arguments, directory):
    """Time `synclm parse` on one core, on one copy and on ten copies of a treebank."""
    cores = {min(os.sched_getaffinity(0))}
    flags = ["--tokenizer", arguments.tokenizer, "--workers", 1]
    one_word_path = directory / "one_word.conllu"
    one_word_path.write_text("1\tGo\t_\t_\t_\t_\t0\t_\t_\t_\n")
    startup_result, _ = time_parse(["--train", one_word_path, *flags], directory / "startup", cores)
    rows = []
    for copy_count in (1, 10):
        input_directory = directory / f"input{copy_count}"
        for copy_index in range(copy_count):
            shutil.copytree(arguments.treebank, input_directory / str(copy_index))
        output_directory = directory / f"output{copy_count}"
        result, word_count = time_parse(
            ["--train", input_directory, *flags], output_directory, cores
        )
        throughput = word_count / result.seconds
        net_throughput = word_count / (result.seconds - startup_result.seconds)
        rows.append([word_count, result.seconds, throughput, net_throughput, result.peak_gib])
    headers = ["words, one core", "seconds", "words/s", "without start-up", "peak GiB"]
    print(tabulate(rows, headers, floatfmt=("", ".1f", ",.0f", ",.0f", ".2f"), intfmt=","))
    print(f"Start-up takes {startup_result.seconds:.1f} seconds.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--raw", type=Path, help="a text file with one paragraph per line")
    parser.add_argument("--words", type=int, default=25_000, help="words of --raw to parse")
    parser.add_argument("--lang", default="en")
    parser.add_argument("--stanza-dir", default="")
    parser.add_argument("--treebank", type=Path, help="a treebank directory")
    parser.add_argument("--tokenizer", default="FacebookAI/roberta-base")
    arguments = parser.parse_args()
    if not (arguments.raw or arguments.treebank):
        parser.error("give --raw, --treebank or both")
    print(f"{describe_hardware()}\n")
    with tempfile.TemporaryDirectory() as directory:
        if arguments.raw:
            benchmark_raw_text(arguments, Path(directory))
        if arguments.treebank:
            benchmark_treebank(arguments, Path(directory))


if __name__ == "__main__":
    main()
