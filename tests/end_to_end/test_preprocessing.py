"""`synclm parse` and `binarize` in worker processes, with real Stanza models for raw text."""

import functools
import gzip
import http.server
import json
import os
import shutil
import signal
import sys
import threading
import time

import pytest

from synclm_fairseq.corpus.streams.block_dataset import BlockDataset
from synclm_fairseq.errors import InputError
from synclm_fairseq.syntax.sampling.options import ObjectiveOptions
from tests.support.commands import (
    DEMO,
    ROOT,
    parse_in_this_process,
    read_stream_files,
    run_command,
    run_python,
    run_synclm,
    start_process,
    wait_for_process,
)

SYNCLM_COMMAND = [sys.executable, "-m", "synclm_fairseq"]
DEMO_FLAGS = ["--train", DEMO / "train", "--valid", DEMO / "valid"]
TIMEOUT_SECONDS = 120
UNUSUAL_LINES = [
    "Emoji 👩‍👩‍👧 and e\u0301 and <s> </s> <mask> stay (as text).",
    "Tabs\tand  double spaces\x07, a\x85break\x0cand \u2028 more \x9f here\x80",
    "\x80\x81",
    "A token " + "the" * 400 + " too long. And # text = no comment | here \\s.",
]
KILL_DURING_HEAD_STREAM_SCRIPT = """
import os, signal, sys
from synclm_fairseq.cli.main import main
from synclm_fairseq.preprocessing import binarize
write_mmap_file = binarize.write_mmap_file
def write_and_kill(path, *arguments):
    write_mmap_file(path, *arguments)
    if "head" in path.parent.name:
        os.kill(os.getpid(), signal.SIGKILL)
binarize.write_mmap_file = write_and_kill
main(sys.argv[1:])
"""


def run_parse(*flags, tokenizer, output_directory):
    run_synclm("parse", *flags, "--tokenizer", tokenizer, "--out", output_directory)


def read_manifest(directory):
    return json.loads((directory / "manifest.json").read_bytes())


def read_mtimes(directory, pattern):
    return {path: path.stat().st_mtime_ns for path in directory.glob(pattern)}


def read_cached_parses(directory):
    return [path.read_bytes() for path in sorted(directory.glob("parses/train/*"))]


def run_and_kill(command, directory, pattern, send_signal=os.kill):
    """Start `command`, and send it SIGKILL once a file in `directory` matches `pattern`."""
    process = start_process(*command)
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not any(directory.glob(pattern)):
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.005)
    send_signal(process.pid, signal.SIGKILL)
    # This returns only once the orphaned workers have exited too, and closed the output pipe.
    wait_for_process(process, expect_failure=True)


@pytest.fixture(scope="session")
def raw_text_path(shared_directory, demo_text):
    """Three shards, so that one is left after two workers have each finished one."""

    def write_raw_text(directory):
        lines = [" ".join(demo_text[index % 360 : index % 360 + 3]) for index in range(0, 630, 3)]
        long_sentence = " and ".join(["the dog"] * 40)
        lines[7:7] = ["", *UNUSUAL_LINES, "", long_sentence]
        (directory / "text.txt").write_text("\n".join(lines), encoding="utf-8")

    return shared_directory("raw", write_raw_text) / "text.txt"


@pytest.fixture(scope="session")
def raw_text_flags(stanza_directory, raw_text_path):
    stanza_flags = ["--lang", "en", "--stanza-dir", stanza_directory, "--max-parsed-words", 60]
    return ["--train", raw_text_path, *stanza_flags]


@pytest.fixture(scope="session")
def parsed_directory(shared_directory, raw_text_flags, fairseq_export):
    def parse_raw_text(directory):
        flags = [*raw_text_flags, "--workers", 1]
        run_parse(*flags, tokenizer=fairseq_export, output_directory=directory)

    return shared_directory("parsed", parse_raw_text)


def test_parse_script_matches_command(fairseq_export, streams_directory, tmp_path):
    flags = [*DEMO_FLAGS, "--tokenizer", fairseq_export, "--out", tmp_path, "--workers", 2]
    output = run_python(ROOT / "preprocess" / "parse.py", *flags)
    assert read_stream_files(tmp_path) == read_stream_files(streams_directory)
    for expected in ("documents", "sentences", "tokens", "293"):
        assert expected in output


def test_parse_on_submitit_cluster_matches_local(fairseq_export, streams_directory, tmp_path):
    cluster_flags = ["--cluster", "local", "--workers", 2, "--cluster-options", "timeout_min=5"]
    run_parse(*DEMO_FLAGS, *cluster_flags, tokenizer=fairseq_export, output_directory=tmp_path)
    assert read_stream_files(tmp_path) == read_stream_files(streams_directory)


def test_parse_preserves_raw_text_and_counts_missing_trees(parsed_directory, raw_text_path, model):
    vocabulary = model.vocabulary
    expected_lines = []
    for line in raw_text_path.read_text(encoding="utf-8").split("\n"):
        token_ids = vocabulary.tokenizer.encode(line).ids
        expected_lines.append(" ".join(vocabulary.symbols[token_id] for token_id in token_ids))
    assert (parsed_directory / "train.tokens").read_text().split("\n") == [*expected_lines, "", ""]

    manifest = read_manifest(parsed_directory)
    counts = manifest["counts"]
    no_tree_counts = {key: counts[key] for key in counts if key.startswith("no tree")}
    assert no_tree_counts == {"no tree: too long to parse": 1, "no tree: Stanza failed": 1}
    assert "constituency" in str(manifest["parser"])

    inspection = json.loads(run_synclm("inspect", parsed_directory, "--json").out)
    statistics = inspection["splits"]["train"]
    assert statistics["with_heads"] > 0.99
    assert statistics["phrase_anchors"] > 0.33
    assert statistics["tree_anchors"] > 0.099


def test_parse_reads_cached_parses_as_treebank(parsed_directory, fairseq_export, tmp_path):
    flags = ["--train", parsed_directory / "parses" / "train"]
    run_parse(*flags, tokenizer=fairseq_export, output_directory=tmp_path)
    assert read_stream_files(tmp_path) == read_stream_files(parsed_directory)


def test_parse_adds_skipped_constituency_later(
    stanza_directory, fairseq_export, demo_text, tmp_path, monkeypatch
):
    def parse(input_path, name, *flags):
        flags = ["--train", input_path, "--lang", "en", "--stanza-dir", stanza_directory, *flags]
        run_parse(*flags, tokenizer=fairseq_export, output_directory=tmp_path / name)
        return read_stream_files(tmp_path / name)

    parse_in_this_process(monkeypatch)
    # With --cpu, the parser must not use this GPU, which does not exist.
    monkeypatch.setattr("synclm_fairseq.hardware.count_gpus", lambda: 1)
    text_path = tmp_path / "text.txt"
    text_path.write_text("\n".join([*demo_text[:8], "", "We don't (ever) swim."]))
    expected = parse(text_path, "full", "--cpu")
    skipped = parse(text_path, "skipped", "--cpu", "--skip-constituency")
    assert [name for name in expected if skipped[name] != expected[name]] == ["train.join"]
    assert parse(text_path, "full", "--skip-constituency") == expected

    run_synclm("binarize", tmp_path / "skipped", "--destdir", tmp_path / "data")
    blocks = BlockDataset([tmp_path / "data"], "train", 64, "complete", has_unknown=False)
    blocks.validate_anchors(ObjectiveOptions(phrase_weight=0))
    with pytest.raises(InputError, match="without the constituency trees"):
        blocks.validate_anchors(ObjectiveOptions())

    monkeypatch.delattr("synclm_fairseq.preprocessing.stanza.parser.StanzaParser.parse")
    assert parse(tmp_path / "skipped" / "parses" / "train", "copy", "--cpu") == expected
    assert parse(text_path, "skipped", "--cpu") == expected
    assert read_cached_parses(tmp_path / "skipped") == read_cached_parses(tmp_path / "full")


def test_parse_overwrite_reuses_cached_parses(parsed_directory, raw_text_flags, xlmr, tmp_path):
    directory = shutil.copytree(parsed_directory, tmp_path / "copy")
    parse_mtimes = read_mtimes(directory, "parses/*/*")
    run_parse(*raw_text_flags, "--overwrite", tokenizer=xlmr, output_directory=directory)
    assert read_mtimes(directory, "parses/*/*") == parse_mtimes
    assert "▁the" in (directory / "train.tokens").read_text(encoding="utf-8")


def test_parse_resumes_after_kill(parsed_directory, raw_text_flags, fairseq_export, tmp_path):
    command = [*SYNCLM_COMMAND, "parse", *raw_text_flags, "--workers", 2]
    command += ["--tokenizer", fairseq_export, "--out", tmp_path]
    run_and_kill(command, tmp_path, ".shards/train*.output")
    assert not read_stream_files(tmp_path)
    parse_mtimes = read_mtimes(tmp_path, "parses/train/0*")

    assert "Resuming" in run_command(*command)
    assert read_mtimes(tmp_path, "parses/train/0*").items() > parse_mtimes.items()
    assert read_stream_files(tmp_path) == read_stream_files(parsed_directory)
    assert read_cached_parses(tmp_path) == read_cached_parses(parsed_directory)


def test_parse_downloads_stanza_models_or_reports_failure(
    stanza_directory, fairseq_export, tmp_path
):
    """A local HTTP server substitutes for Stanza's model server."""
    server_directory = tmp_path / "server"
    server_directory.mkdir()
    (server_directory / "en").symlink_to(stanza_directory / "en")
    shutil.copy(stanza_directory / "resources.json", server_directory / "resources_1.json")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=server_directory)
    (tmp_path / "text.txt").write_text("The dog barks.")
    command = [*SYNCLM_COMMAND, "parse", "--train", tmp_path / "text.txt", "--lang", "en"]
    command += ["--tokenizer", fairseq_export, "--out", tmp_path / "out"]
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        environment = {
            "STANZA_RESOURCES_URL": url,
            "STANZA_MODEL_URL": url + "/{lang}/{filename}",
            "STANZA_RESOURCES_VERSION": "1",
            "STANZA_RESOURCES_DIR": str(tmp_path / "downloads"),
        }
        run_command(*command, env=environment)
        server.shutdown()
    assert list(tmp_path.glob("downloads/en/depparse/*.pt"))
    parse_path = next(tmp_path.glob("out/parses/*/*"))
    assert b"# constituency" in gzip.decompress(parse_path.read_bytes())

    command += ["--stanza-dir", tmp_path / "empty"]
    output = run_command(*command, env=environment, expect_failure=True)
    assert "could not be downloaded" in output
    assert "Traceback" not in output


def test_binarize_resumes_after_kill(streams_directory, data_directory, tmp_path):
    arguments = ["binarize", streams_directory, "--destdir", tmp_path, "--workers", 1]
    run_python("-c", KILL_DURING_HEAD_STREAM_SCRIPT, *arguments, expect_failure=True)
    assert not (tmp_path / "manifest.json").exists()
    (mtime_ns,) = read_mtimes(tmp_path, ".parts/*/0/tokens/train.bin").values()
    run_synclm(*arguments)
    assert (tmp_path / "tokens" / "train.bin").stat().st_mtime_ns == mtime_ns
    assert read_manifest(tmp_path) == read_manifest(data_directory)


def test_binarize_in_parallel_gives_same_data(
    streams_directory, data_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr("synclm_fairseq.preprocessing.binarize._MIN_PARALLEL_TOKENS", 0)
    run_synclm("binarize", streams_directory, "--destdir", tmp_path, "--workers", 2)
    assert read_manifest(tmp_path) == read_manifest(data_directory)
