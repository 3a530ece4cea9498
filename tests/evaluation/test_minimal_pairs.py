"""Reading and sampling of minimal pairs."""

import json

import pytest

from synclm_fairseq.errors import InputError
from synclm_fairseq.evaluation.minimal_pairs import (
    MinimalPair,
    find_pair_files,
    read_pairs,
    select_pair_indices,
)
from synclm_fairseq.evaluation.options import BlimpOptions
from tests.support.task_files import write_lines

GOOD = "Well, owls hunt."
BAD = "Owls hunts."
# The two paradigms alternate, so the parity of an index gives its paradigm.
PAIRS = [MinimalPair("ab"[index % 2], "", ("", ""), {}) for index in range(200)]


def test_select_pair_indices_slices_each_paradigm():
    assert select_pair_indices(PAIRS, BlimpOptions(skip=1, first=2)) == [2, 4, 3, 5]


def test_select_pair_indices_samples_each_paradigm_by_seed():
    indices = select_pair_indices(PAIRS, BlimpOptions(skip=20, sample=10))
    assert len(set(indices)) == 20
    assert sum(index % 2 for index in indices) == 10
    assert min(indices) >= 40
    assert indices == select_pair_indices(PAIRS, BlimpOptions(skip=20, sample=10))
    assert indices != select_pair_indices(PAIRS, BlimpOptions(skip=20, sample=10, seed=2))


@pytest.mark.parametrize(
    ("name", "lines", "options", "expected_paradigm"),
    [
        ("a.jsonl", [json.dumps({"Good": GOOD, "bad": BAD, "paradigm": "number"})], {}, "number"),
        ("a.csv", ["bad_sentence;good_sentence", f"{BAD};{GOOD}"], {}, "a"),
        ("a.csv", ["good,bad,paradigm", "good,bad,paradigm", f'"{GOOD}",{BAD}'], {}, "a"),
        ("a.tsv", ["sen\tverb\twrong_sen", f'"{GOOD}"\thunt\t{BAD}'], {}, "a"),
        ("a.csv", ["source_sentence;target_sentence;PID", f"{GOOD};{BAD};number"], {}, "number"),
        ("a.csv", ["x;y", f"{BAD};{GOOD}"], {"good_column": "Y", "bad_column": "1"}, "a"),
        ("a.txt", ["good;y", f"{GOOD};{BAD}"], {"format": "csv", "bad_column": "y"}, "a"),
    ],
)
def test_read_pairs_finds_columns(tmp_path, name, lines, options, expected_paradigm):
    ((_, pair),) = read_pairs([write_lines(tmp_path / name, lines)], BlimpOptions(**options))
    assert pair.sentences == (GOOD, BAD)
    assert pair.paradigm == expected_paradigm


@pytest.mark.parametrize(
    ("name", "lines", "message"),
    [
        ("a.csv", ["good,bad,paradigm", f"{GOOD},{BAD}"], "csv:2: .* cells are shifted"),
        ("a.csv", ["good,bad", f"{BAD},"], "csv:2: there is no text in bad"),
        ("a.csv", ["source_sentence,target_sentence", "a,b"], "--good-column and --bad-column"),
        ("a.csv", ["good,bad,sen,wrong_sen", "a,b,c,d"], "could be 'good' with 'bad' or 'sen'"),
        ("a.json", ["{", '"meta": {},', '"items": []', "}"], "The columns are 'meta', 'items'"),
        ("a.txt", [GOOD, BAD], "Pass --format"),
    ],
)
def test_read_pairs_names_cause(tmp_path, name, lines, message):
    with pytest.raises(InputError, match=message):
        read_pairs([write_lines(tmp_path / name, lines)])


def test_find_pair_files_skips_workbook_of_exported_table(tmp_path):
    for name in ("a.csv", "a.xlsx", "b.xlsx", "~$b.xlsx", "notes.txt"):
        (tmp_path / name).touch()
    assert [path.name for path in find_pair_files(tmp_path)] == ["a.csv", "b.xlsx"]
