"""CSV files, as spreadsheets save them, give the same examples as the plain formats."""

import csv
from itertools import product

import pytest

from synclm_fairseq.finetuning.datasets.loading import read_dataset
from synclm_fairseq.finetuning.datasets.tagging import read_entity_sentences
from synclm_fairseq.finetuning.datasets.task_specs import TASKS, Example
from synclm_fairseq.finetuning.task_types.registry import get_task_type
from tests.support.task_files import write_lines

TEXTS = ["It is slow", 'Slow, very "slow"; too slow']
CSV_DIALECTS = list(product(",;", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))


@pytest.fixture(params=CSV_DIALECTS, ids=str)
def write_csv(request, tmp_path):
    """A function that writes rows in one dialect, and returns the file's path."""
    separator, quoting = request.param

    def write_rows(rows, file_name="a.csv"):
        path = tmp_path / file_name
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, delimiter=separator, quoting=quoting).writerows(rows)
        return path

    return write_rows


@pytest.mark.parametrize("header", [[], [["Word", "Tag"]]])
def test_read_tagged_file_reads_csv(write_csv, header):
    path = write_csv([*header, ["Ann", "B-PER"], [",", "O"], ['"', "O"], ["", ""], ["a;b", "O"]])
    expected = [Example(("Ann", ",", '"'), ["B-PER", "O", "O"]), Example(("a;b",), ["O"])]
    assert read_entity_sentences(path) == expected


@pytest.mark.parametrize("header", [[], [[], ["Word"]]])
def test_read_tagged_file_reads_csv_column_of_words(write_csv, header):
    words = ("He", '"', ",", ";", "1,000")
    path = write_csv([*header, *([word] for word in words), [], ["Bye"]])
    actual = get_task_type(TASKS["ner"]).read_examples(path, labelled=False)
    assert actual == [Example(words), Example(("Bye",))]


def test_read_dataset_reads_glue_csv_and_prefers_tsv(write_csv, tmp_path):
    for file_name in ("train.csv", "dev.csv"):
        write_csv([["sentence", "label"], [TEXTS[0], "0"], [TEXTS[1], "1"]], file_name)
    write_lines(tmp_path / "dev.tsv", ["sentence\tlabel", "Official\t1"])
    splits = read_dataset(TASKS["sst2"], tmp_path, explicit_files={}, sizes={}).splits
    assert splits["train"] == [Example((TEXTS[0],), "0"), Example((TEXTS[1],), "1")]
    assert splits["valid"] == [Example(("Official",), "1")]
