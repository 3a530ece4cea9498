"""Finding the files of each split."""

from itertools import chain

import pytest

from synclm_fairseq.errors import InputError
from synclm_fairseq.finetuning.datasets.split_files import find_split_files
from synclm_fairseq.finetuning.datasets.task_specs import TASKS
from tests.support.task_files import write_lines


def test_find_split_files_uses_conventional_names(tmp_path):
    for name in ("eng.train", "eng.testa", "eng.testb", "README.md"):
        write_lines(tmp_path / name, [])
    split_files = find_split_files(TASKS["ner"], tmp_path, {}).by_split
    assert [paths[0].suffix for paths in split_files.values()] == [".train", ".testa", ".testb"]

    second_train_file = write_lines(tmp_path / "train2.txt", [])
    with pytest.raises(InputError, match="could be train"):
        find_split_files(TASKS["ner"], tmp_path, {})
    assert find_split_files(TASKS["ner"], tmp_path, {"train": second_train_file}).by_split["test"]


@pytest.mark.parametrize(
    ("task_name", "expected", "unused_names"),
    [
        ("ner", {"train": ["train.conll"]}, ["latest_additions.conll", "retrieval.conll"]),
        ("tag", {"train": ["wnut17train.conll"], "valid": ["myDevSet.txt"]}, []),
        ("sst2", {"train": ["train.csv"], "valid": ["validation.csv"]}, ["dev_ids.tsv"]),
        ("sst2", {"train": ["train.tsv"], "valid": ["valid.tsv"]}, ["train.csv"]),
        (
            "mnli",
            {
                "train": ["train-00000-of-00002.parquet", "train-00001-of-00002.parquet"],
                "valid": ["validation_matched.jsonl", "validation_mismatched.jsonl"],
            },
            [],
        ),
    ],
)
def test_find_split_files_matches_whole_words(tmp_path, task_name, expected, unused_names):
    for name in (*chain(*expected.values()), *unused_names):
        write_lines(tmp_path / name, [])
    by_split, unused = find_split_files(TASKS[task_name], tmp_path, {})
    assert {split: [path.name for path in paths] for split, paths in by_split.items()} == expected
    assert [path.name for path in unused] == unused_names
