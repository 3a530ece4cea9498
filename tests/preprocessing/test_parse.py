"""`synclm parse` on treebanks, in this process."""

import json
import shutil

import pytest

from synclm_fairseq.preprocessing import parse
from synclm_fairseq.preprocessing.options import ParseOptions
from tests.support.commands import DEMO, read_stream_files, run_synclm


@pytest.fixture
def run_parse(fairseq_export):
    """Return a function that runs `synclm parse`, and returns the manifest or else stderr."""

    def run_command(*flags, output_directory, tokenizer=fairseq_export, expect_failure=False):
        flags = [*flags, "--tokenizer", tokenizer, "--out", output_directory, "--workers", 1]
        output = run_synclm("parse", *flags, "--json", expect_failure=expect_failure)
        return output.err if expect_failure else json.loads(output.out)

    return run_command


@pytest.mark.parametrize(
    ("text", "cause"), [("\n\n", "holds no text"), ("(S (NP (-NONE- *)))\n", "gives no token")]
)
def test_parse_rejects_empty_split(run_parse, tmp_path, text, cause):
    (tmp_path / "empty.ptb").write_text(text)
    flags = ["--train", DEMO / "valid", "--valid", tmp_path / "empty.ptb"]
    assert cause in run_parse(*flags, output_directory=tmp_path / "out", expect_failure=True)
    assert not read_stream_files(tmp_path / "out")


def test_parse_rerun_is_noop_and_detects_changes(run_parse, xlmr, tmp_path):
    corpus_directory = shutil.copytree(DEMO / "valid", tmp_path / "corpus")
    output_directory = corpus_directory / "out"  # inside the input, and never read as input
    output_link = tmp_path / "out"
    output_link.symlink_to(output_directory)
    flags = ["--train", corpus_directory]
    manifest = run_parse(*flags, output_directory=output_directory)
    mtime_ns = (output_directory / "train.head").stat().st_mtime_ns

    assert run_parse(*flags, output_directory=output_directory) == manifest
    stderr = run_parse(*flags, output_directory=output_link, tokenizer=xlmr, expect_failure=True)
    assert "--overwrite" in stderr
    next(corpus_directory.glob("*.ptb")).unlink()
    stderr = run_parse(*flags, output_directory=output_directory, expect_failure=True)
    assert "--overwrite" in stderr
    assert (output_directory / "train.head").stat().st_mtime_ns == mtime_ns
    assert run_parse(*flags, "--overwrite", output_directory=output_directory) != manifest


def test_parse_rerun_detects_truncated_files(run_parse, tmp_path):
    flags = ["--train", DEMO / "valid"]
    run_parse(*flags, output_directory=tmp_path)
    for file_name, removed_byte_count in [("train.tokens", 1), ("train.lemma", 300)]:
        path = tmp_path / file_name
        content = path.read_bytes()
        path.write_bytes(content[:-removed_byte_count])
        stderr = run_parse(*flags, output_directory=tmp_path, expect_failure=True)
        assert f"{file_name} is truncated or modified" in stderr
        output = run_synclm("binarize", tmp_path, "--destdir", tmp_path / "a", expect_failure=True)
        assert f"{file_name} is truncated or modified" in output.err
        path.write_bytes(content)

    path = tmp_path / "dict.tokens.txt"
    content = path.read_bytes()
    path.write_bytes(content[:-20])
    run_parse(*flags, output_directory=tmp_path)
    assert path.read_bytes() == content

    binarize_flags = ["binarize", tmp_path, "--destdir", tmp_path / "a"]
    run_synclm(*binarize_flags)
    assert "up to date" in run_synclm(*binarize_flags).err
    path = tmp_path / "a" / "head" / "train.bin"
    content = path.read_bytes()
    path.write_bytes(content[:-20])
    run_synclm(*binarize_flags)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        ("(S (V Go))\n(S (V Stop)\n", "pass --keep-malformed to keep such sentences"),
        ("(S (V Go))\n((Stop it) (right now))\n", "pass --keep-malformed to drop such sentences"),
        ("(S (V Go)\n(S (V Stop)\n", "No sentence near it is well formed"),
    ],
)
def test_parse_advises_keep_malformed_only_if_trees_remain(run_parse, tmp_path, content, remedy):
    (tmp_path / "a.ptb").write_text(content)
    flags = ["--train", tmp_path / "a.ptb"]
    assert remedy in run_parse(*flags, output_directory=tmp_path / "out", expect_failure=True)


def test_parse_reports_dropped_leaves_and_unknown_rate(xlmr, tmp_path):
    (tmp_path / "a.json").write_text("(S (NP (-NONE- *)) (N the) (N 猫) (N the) (N 狗))", "utf-8")
    flags = ["--train", tmp_path / "a.json", "--format", "brackets", "--tokenizer", xlmr]
    summary = run_synclm("parse", *flags, "--out", tmp_path / "out").out
    symbols = (tmp_path / "out" / "train.tokens").read_text("utf-8").split()
    assert symbols.count("<unk>") == 2
    assert f"Tokens that are <unk>: 2 ({2 / len(symbols):.2%})" in summary
    assert "Dropped traces: 1" in summary
    inspection = json.loads(run_synclm("inspect", tmp_path / "out", "--json").out)
    assert inspection["splits"]["train"]["unknown"] == 2 / len(symbols)


def test_find_inputs_excludes_validation_files_from_training():
    validation_path = DEMO / "train" / "owls.conllu"
    input_names = {"train": [str(DEMO / "train")], "valid": [str(validation_path)]}
    sources = parse.find_inputs(input_names, ParseOptions())
    expected = set(DEMO.glob("train/*.conllu")) - {validation_path}
    assert {source.path for source in sources["train"]} == expected


def read_sorted_segments(paths, separator):
    segments = [segment for path in paths for segment in path.read_text().split(separator)]
    return sorted(filter(None, segments))


@pytest.mark.parametrize("has_documents", [True, False])
def test_parse_holds_out_documents_or_consecutive_lines(
    run_parse, streams_directory, tmp_path, has_documents
):
    corpus_path = DEMO / "train"
    if not has_documents:
        corpus_path = tmp_path / "one.conllu"
        text = "".join(path.read_text() for path in sorted(DEMO.glob("train/*.conllu")))
        corpus_path.write_text(text.replace("# newdoc", "# no"))
    output_directory = tmp_path / "out"
    manifest = run_parse("--train", corpus_path, "--hold-out", output_directory=output_directory)

    sizes = manifest["splits"]
    assert 0.02 < sizes["valid"]["tokens"] / sizes["train"]["tokens"] < 0.12
    separator = "\n\n" if has_documents else "\n"
    actual = read_sorted_segments(output_directory.glob("*.tokens"), separator)
    assert actual == read_sorted_segments([streams_directory / "train.tokens"], separator)


def test_parse_does_not_hold_out_one_of_two_documents(run_parse, tmp_path):
    paths = [DEMO / "train" / f"{name}.conllu" for name in ("bees", "owls")]
    sizes = run_parse("--train", *paths, "--hold-out", output_directory=tmp_path)["splits"]
    assert sizes["valid"]["tokens"] < 0.25 * sizes["train"]["tokens"]


def test_parse_counts_words_once_with_hold_out(run_parse, tmp_path):
    """Holding out reads each shard several times."""
    expected = run_parse("--train", DEMO / "valid", output_directory=tmp_path / "a")
    actual = run_parse("--train", DEMO / "valid", "--hold-out", output_directory=tmp_path / "b")
    assert actual["counts"] == expected["counts"]


@pytest.mark.parametrize("file_name", ["encoder.json", "dict.head.txt"])
def test_parse_does_not_replace_user_file(run_parse, tmp_path, file_name):
    (tmp_path / file_name).write_text("user content")
    stderr = run_parse("--train", DEMO / "valid", output_directory=tmp_path, expect_failure=True)
    assert "--overwrite" in stderr
    assert (tmp_path / file_name).read_text() == "user content"


def test_parse_recomputes_shard_output_without_stream_names(run_parse, tmp_path, monkeypatch):
    """Release 0.3.0 wrote `PREFIX.output`, with the streams by position."""

    def raise_interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    flags = ["--train", DEMO / "valid"]
    output_directory = tmp_path / "resumed"
    with monkeypatch.context() as patch:
        patch.setattr(parse, "merge_shards", raise_interrupt)
        run_parse(*flags, output_directory=output_directory, expect_failure=True)
    (output_path,) = output_directory.glob(".shards/*.output")
    output_path.unlink()
    positional_output = {"lines": [[True, "7", "0", "S"]], "counts": {}}
    output_path.with_suffix("").with_suffix(".output").write_text(json.dumps(positional_output))

    actual = run_parse(*flags, output_directory=output_directory)
    assert actual == run_parse(*flags, output_directory=tmp_path / "fresh")
    assert read_stream_files(output_directory) == read_stream_files(tmp_path / "fresh")


def test_parse_requires_lang_for_raw_text(run_parse, tmp_path):
    path = tmp_path / "text.txt"
    path.write_text("The dog barks.")
    stderr = run_parse("--train", path, output_directory=tmp_path / "out", expect_failure=True)
    assert "Give --lang" in stderr


@pytest.mark.parametrize("flags", [["--lang", "xx"], ["--lang", "en", "--stanza-package", "craft"]])
def test_parse_rejects_unavailable_stanza_models(run_parse, stanza_directory, tmp_path, flags):
    path = tmp_path / "text.txt"
    path.write_text("The dog barks.")
    flags = ["--train", path, "--stanza-dir", stanza_directory, *flags]
    stderr = run_parse(*flags, output_directory=tmp_path / "out", expect_failure=True)
    assert "has no tokenize" in stderr
