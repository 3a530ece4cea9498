"""`synclm constituents parse`."""

import json

import pytest

from synclm_fairseq.corpus.readers.brackets import parse_tree
from synclm_fairseq.syntax.trees import find_constituent_spans
from tests.support.commands import DEMO, run_synclm
from tests.support.task_files import write_lines


def test_constituents_parse_returns_binary_tree_of_words(space_directory, tmp_path):
    command = ["constituents", "parse", space_directory]
    text = "The owl (a bird) doesn't cost $5."
    plot_path = tmp_path / "tree.svg"

    output = run_synclm(*command, text, "--out", plot_path, "--json")

    (parse,) = json.loads(output.out)["sentences"]
    words, gap_depths, error, _ = parse_tree(parse["tree"])
    assert error is None
    assert words == ["The", "owl", "(", "a", "bird", ")", "does", "n't", "cost", "$", "5", "."]
    merged_spans = {(merge["start"], merge["stop"]) for merge in parse["merges"]}
    assert find_constituent_spans(gap_depths) == merged_spans
    assert len(parse["merges"]) == len(words) - 1
    assert ">cost<" in plot_path.read_text("utf-8")

    input_path = write_lines(tmp_path / "sentences.txt", ["Yes", "", text])
    assert run_synclm(*command, input_path).out.splitlines() == ["(X Yes)", parse["tree"]]


def test_constituents_parse_marks_gold_brackets_of_selected_sentence(space_directory, tmp_path):
    command = ["constituents", "parse", space_directory, DEMO / "valid" / "kite.ptb"]
    output = run_synclm(*command, "--sentence", 2, "--out", tmp_path / "tree.svg")
    assert parse_tree(output.out).words[:3] == ["Its", "paper", "was"]
    assert ">gold<" in (tmp_path / "tree.svg").read_text("utf-8")
    assert "from 1 to 17" in run_synclm(*command, "--sentence", 18, expect_failure=True).err


@pytest.mark.parametrize(
    ("text_argument", "expected_message"),
    [(DEMO / "valid" / "kite.conllu", "Select one with --sentence"), ("a/b", "no such file")],
)
def test_constituents_parse_rejects_invalid_text(
    space_directory, text_argument, expected_message, tmp_path
):
    output = run_synclm(
        "constituents",
        "parse",
        space_directory,
        text_argument,
        "--out",
        tmp_path / "a.svg",
        expect_failure=True,
    )
    assert expected_message in output.err
