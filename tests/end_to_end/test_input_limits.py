"""Input that exceeds a documented limit is rejected within a memory limit."""

import gzip
import json

from tests.support.commands import run_python
from tests.support.task_files import write_lines

# Runs each command, with 512 MiB more than the imports and the model need.
MEMORY_LIMITED_SCRIPT = """
import contextlib, io, json, resource, sys
import psutil
import synclm_fairseq.analysis.probe.command
import synclm_fairseq.evaluation.blimp
import synclm_fairseq.finetuning.command
import synclm_fairseq.preprocessing.parse
from synclm_fairseq import hardware
from synclm_fairseq.cli.main import main
from synclm_fairseq.modeling.checkpoints.loading import load_model

load_model(sys.argv[1]).build_encoder()
hardware.tune_cpu_allocator()
memory_limit = psutil.Process().memory_info().data + 2**29
resource.setrlimit(resource.RLIMIT_DATA, (memory_limit, memory_limit))
for command in json.loads(sys.argv[2]):
    with contextlib.redirect_stderr(io.StringIO()) as stderr:
        print(main(command), stderr.getvalue().splitlines()[-1])
"""


def write_large_gzip(path, prefix, repeated_text):
    """Write `prefix` and then 4 GiB of `repeated_text`, compressed to a few megabytes."""
    repeat_count = 2**24 // len(repeated_text)
    gzip_member = gzip.compress((repeated_text * repeat_count).encode(), 1)
    path.write_bytes(gzip.compress(prefix.encode()) + gzip_member * 256)
    return path


def build_conllu_rows(word_count):
    return [f"{index + 1}\tw\t_\t_\t_\t_\t{index}\t_\t_\t_" for index in range(word_count)]


def test_commands_reject_oversized_input_within_memory_limit(fairseq_export, tmp_path):
    long_line = write_large_gzip(tmp_path / "line.txt.gz", "", "word ")
    deep_tree = write_large_gzip(tmp_path / "deep.ptb.gz", "(S\n", " (X" * 99 + "\n")
    conllu_text = "\n".join(build_conllu_rows(99)) + "\n"
    unterminated_conllu = write_large_gzip(tmp_path / "a.conllu.gz", "", conllu_text)
    unterminated_tags = write_large_gzip(tmp_path / "a.ner.gz", "", "w\tO\n")
    long_sentence = write_lines(tmp_path / "long.conllu", build_conllu_rows(10_001))
    long_probe_sentence = write_lines(tmp_path / "b.conllu", build_conllu_rows(5000))
    deep_json = write_lines(tmp_path / "a.json", ["[" * 10**6])
    long_text = "b " * 10**7
    long_pair = write_lines(tmp_path / "a.tsv", ["good\tbad", f"a\t{long_text}"])
    long_examples = write_lines(tmp_path / "b.tsv", [f"x\t1\t\t{long_text}"] * 2)

    model = fairseq_export
    parse_command = ["parse", "--tokenizer", model, "--lang", "en", "--workers", 1, "--train"]
    cases = [
        ([*parse_command, long_line], "line.txt.gz:1: the line is longer"),
        ([*parse_command, deep_tree], "takes more than"),
        ([*parse_command, unterminated_conllu], "takes more"),
        ([*parse_command, long_sentence], "more than 10,000 words"),
        (["probe", model, "--train", long_probe_sentence], "b.conllu:1"),
        (["perplexity", model, long_line], "the line is longer"),
        (["blimp", model, deep_json], "nests too deep"),
        (["blimp", model, long_pair], ":2:"),
        (["finetune", "cola", model, long_line], "the line is longer"),
        (["finetune", "cola", model, long_examples], "b.tsv:1: "),
        (["finetune", "ner", model, unterminated_tags], "a.ner.gz:1: "),
    ]
    commands = [
        [*map(str, command), "--out", str(tmp_path / f"out{index}")]
        for index, (command, _) in enumerate(cases)
    ]
    output = run_python("-c", MEMORY_LIMITED_SCRIPT, model, json.dumps(commands))
    for line, (_, message) in zip(output.splitlines()[-len(cases) :], cases, strict=True):
        assert line.startswith("1 error: ")
        assert message in line
