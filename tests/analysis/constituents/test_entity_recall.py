"""`synclm constituents recall`."""

import json

import pytest

from tests.support.commands import DEMO, run_synclm
from tests.support.task_files import write_lines


@pytest.fixture
def ner_path(tmp_path):
    """A sentence with the multi-word entities (0, 2) and (5, 8), and a sentence with none."""
    lines = "New B-LOC|York I-LOC|met O|Al B-PER|and O|Jo B-PER|Ann I-PER|Lee I-PER||Hi O"
    return write_lines(tmp_path / "ner.txt", lines.split("|"))


def run_constituents(*arguments):
    """Run `synclm constituents`, and return its `--json` object."""
    return json.loads(run_synclm("constituents", *arguments, "--json").out)


def test_constituents_recall_counts_exact_spans_for_every_method(
    space_directory, stanza_directory, ner_path, tmp_path
):
    # The parser's tokenization differs from the NER file's: "JoAnn" is one word.
    tree = "(S (NP (N New) (N York)) (V met) (N Al) (C and) (NP (N JoAnn) (N Lee)))"
    trees_path = write_lines(tmp_path / "parser.ptb", [tree])
    parser_flags = ["--trees", trees_path, "--stanza", "--stanza-dir", stanza_directory]

    result = run_constituents("recall", space_directory, ner_path, *parser_flags)

    methods = result["files"][str(ner_path)]
    assert result["entities"] == 2
    assert methods["left_branching"]["by_type"]["LOC"] == {"recall": 1, "entities": 1}
    assert methods["right_branching"]["by_length"] == {
        "2": {"recall": 0, "entities": 1},
        "3": {"recall": 1, "entities": 1},
    }
    assert methods["given_trees"]["recall"] == 1
    assert methods["given_trees"]["spans"] == 3
    assert methods["space"]["spans"] == 7
    assert methods["untrained"]["spans"] == 7
    assert 0 < methods["stanza"]["spans"] <= 7

    text = "New York met Al and Jo Ann Lee"
    (parse,) = run_constituents("parse", space_directory, text)["sentences"]
    merged_spans = {(merge["start"], merge["stop"]) for merge in parse["merges"]}
    assert result["recall"] == len({(0, 2), (5, 8)} & merged_spans) / 2


def test_constituents_recall_rejects_trees_of_other_sentences(space_directory, ner_path):
    command = ["constituents", "recall", space_directory, ner_path, "--trees", DEMO / "valid"]
    assert "no tree in --trees matches" in run_synclm(*command, expect_failure=True).err
