"""Finding, pairing and reading corpus files, as tools write them and as editors change them."""

import bz2
import cProfile
import csv
import gzip
import json
import lzma

import pyarrow
import pytest
from pyarrow import parquet
from xopen import xopen

from synclm_fairseq.corpus.readers.sources import find_sources
from synclm_fairseq.errors import InputError
from synclm_fairseq.files import MAX_LINE_CHARACTERS
from tests.corpus.readers.sample_corpora import (
    CONLLU_PATH,
    DOCUMENTS,
    EXPECTED_PASSAGES,
    JSON_LINES,
    PLAIN_TEXT,
    TREE_PATH,
    format_row,
    read_corpus,
    read_sentences,
    read_treebank,
    write_file,
)

EDITOR_CHANGES = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "doubled blank lines": lambda text: "\n\n" + text.replace("\n\n", "\n\n \n\n") + "\n\n",
    "no final newline": str.rstrip,
    "trailing spaces": lambda text: text.replace("\n", " \n"),
}


@pytest.mark.parametrize("edit", EDITOR_CHANGES.values(), ids=EDITOR_CHANGES)
def test_read_source_ignores_line_endings_bom_and_extra_whitespace(tmp_path, edit):
    for original_path in (CONLLU_PATH, TREE_PATH):
        content = edit(original_path.read_text(encoding="utf-8"))
        edited_path = write_file(tmp_path / original_path.name.upper(), content)
        assert read_treebank(edited_path) == read_treebank(original_path)
    assert read_treebank(tmp_path) == read_treebank(CONLLU_PATH, TREE_PATH)
    assert read_corpus(write_file(tmp_path / "a.txt", edit(PLAIN_TEXT))) == EXPECTED_PASSAGES
    assert read_corpus(write_file(tmp_path / "a.jsonl", edit(JSON_LINES))) == EXPECTED_PASSAGES


def test_read_source_reads_table_like_json_lines(tmp_path):
    with (tmp_path / "a.csv").open("w", encoding="utf-16", newline="") as file:
        csv.writer(file, delimiter=";").writerows([("id", "Body"), *enumerate(DOCUMENTS)])
    flags = {"encoding": "utf-16", "text_column": "body"}
    assert read_corpus(tmp_path / "a.csv", **flags) == EXPECTED_PASSAGES
    array = json.dumps([{"sentence": "No.", "text": text} for text in DOCUMENTS], indent=1)
    assert read_corpus(write_file(tmp_path / "a.json", array)) == EXPECTED_PASSAGES
    parquet.write_table(pyarrow.table({"a": DOCUMENTS[::-1], "b": DOCUMENTS}), tmp_path / "a")
    for reference in ("2", "B"):
        passages = read_corpus(tmp_path / "a", file_format="parquet", text_column=reference)
        assert passages == EXPECTED_PASSAGES
    (tmp_path / "a.txt").write_text(PLAIN_TEXT, "utf-16")
    assert read_corpus(tmp_path / "a.txt", encoding="utf-16") == EXPECTED_PASSAGES


def test_read_source_supports_compression_parquet_and_globs(tmp_path):
    for suffix, codec in (("gz", gzip), ("bz2", bz2), ("xz", lzma)):
        (tmp_path / f"a.txt.{suffix}").write_bytes(codec.compress(PLAIN_TEXT.encode()))
    with xopen(tmp_path / "b.jsonl.zst", "w") as file:
        file.write(JSON_LINES)
    parquet.write_table(pyarrow.table({"text": [*DOCUMENTS, None]}), tmp_path / "c.parquet")
    write_file(tmp_path / "README.md", "Not a corpus.")
    write_file(tmp_path / "LICENSE.txt", "Not a corpus.")
    assert read_corpus(tmp_path) == EXPECTED_PASSAGES * 5
    assert read_corpus(tmp_path / "a.*", tmp_path / "a.txt.gz") == EXPECTED_PASSAGES * 3


def test_find_sources_keeps_text_that_differs_from_same_stem_treebank(tmp_path):
    write_file(tmp_path / "a.conllu", format_row(1, "Go", 0))
    write_file(tmp_path / "a.txt", "Something else.")
    write_file(tmp_path / "license_plates.txt", "More text.")
    sources = find_sources([str(tmp_path)], "train")
    assert [source.format for source in sources] == ["conllu", "text", "text"]


def test_find_sources_pairs_nearest_files_of_same_stem(tmp_path):
    for word in ("x", "y"):
        write_file(tmp_path / word / "dep" / "a.conllu", format_row(1, word, 0))
        write_file(tmp_path / word / "const" / "a.ptb", f"(S (N {word}))")
        write_file(tmp_path / word / "dep" / "a.txt", word)  # as in a UD release
    assert [sentence.text for sentence in read_sentences(tmp_path)] == ["x", "y"]


def test_find_sources_keeps_text_that_extends_same_stem_treebank(tmp_path):
    write_file(tmp_path / "a.conllu", format_row(1, "Go", 0))
    write_file(tmp_path / "a.txt", "Go\nThe rest has no trees.")
    assert [source.format for source in find_sources([str(tmp_path)], "train")] == [
        "conllu",
        "text",
    ]


def test_find_sources_is_linear_in_files_of_same_stem(tmp_path):
    """Function calls are counted, since a time would depend on the machine's load."""
    call_counts = []
    for directory_count in (10, 40):
        root = tmp_path / str(directory_count)
        for index in range(directory_count):
            write_file(root / str(index) / "a.conllu", format_row(1, f"w{index}x", 0))
            write_file(root / str(index) / "a.ptb", f"(S (N w{index}x))")
            write_file(root / str(index) / "a.txt", f"w{index}x")
        with cProfile.Profile() as profile:
            sources = find_sources([str(root)], "train")
        assert [source.tree_path.parent for source in sources] == sorted(root.iterdir())
        assert all(source.path.parent == source.tree_path.parent for source in sources)
        call_counts.append(sum(entry.callcount for entry in profile.getstats()))
    assert call_counts[1] < 5 * call_counts[0]


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        ("a.txt", b"fine\ncaf\xe9\n", r"a\.txt:2: not valid UTF-8"),
        ("a.txt", "Hello".encode("utf-16"), r"a\.txt:1: not valid UTF-8"),
        ("a.txt", "Hello".encode("utf-16-le"), r"a\.txt:1: .*UTF-16"),
        ("a.txt.gz", gzip.compress(b"Some text.\n" * 9999)[:-9], "cannot be read"),
        ("a.jsonl", b'{"text": "a"}\n{"text": \n', r"a\.jsonl:2: not JSON"),
        ("a.jsonl", b'{"body": "a"}\n', "The columns are 'body'. Pass --text-column"),
        ("a.json", b'{"text": "a"}\n{"body": "a"}', r"a\.json:2: .*no field 'text'"),
        ("a.txt", b"EU\tB-ORG\nrejects\tO\n\n" * 3, r"a\.txt:1: .*a word and its tags"),
        ("a.txt", b"EU NNP B-NP I-ORG\n" * 9, r"a\.txt:1: .*a word and its tags"),
        ("a.jsonl", b"[" * 100_000, r"a\.jsonl:1: the JSON nests too deep"),
        ("a.parquet", b"PAR1", "cannot be read as Parquet"),
        ("a.pdf", b"%PDF", r"\.pdf files are not read"),
        ("a.txt", b"x" * (MAX_LINE_CHARACTERS + 1), r"a\.txt:1: the line is longer"),
        ("a.ptb", b"(X " * 700_000, r"a\.ptb:1: this sentence takes more"),
    ],
    ids=range(14),
)
def test_read_source_error_names_file_line_and_cause(tmp_path, file_name, content, message):
    (tmp_path / file_name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_corpus(tmp_path / file_name)
