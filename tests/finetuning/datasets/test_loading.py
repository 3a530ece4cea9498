"""Reading whole data sets into splits."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from synclm_fairseq.corpus.readers.splits import hold_out_splits
from synclm_fairseq.errors import InputError
from synclm_fairseq.finetuning.datasets.loading import read_dataset
from synclm_fairseq.finetuning.datasets.task_specs import TASKS
from tests.support.task_files import (
    SENTENCES,
    get_entity_tag,
    write_cola,
    write_lines,
    write_tagged_file,
)


def read_task_data(task_name, data_path, **explicit_files):
    return read_dataset(TASKS[task_name], data_path, explicit_files, sizes={})


def test_read_dataset_scores_glue_test_file_only_if_explicit_and_labelled(tmp_path):
    directory = write_cola(tmp_path) / "CoLA"
    for file_name, expected_split in (("dev.tsv", "test"), ("test.tsv", "valid")):
        dataset = read_task_data("cola", directory / "train.tsv", test=directory / file_name)
        assert dataset.scored_split == expected_split


def test_read_dataset_holds_out_validation_set_instead_of_using_test_set(tmp_path):
    write_tagged_file(tmp_path / "train", get_entity_tag, SENTENCES[:100])
    write_tagged_file(tmp_path / "test", get_entity_tag, SENTENCES[100:120])
    dataset = read_task_data("ner", tmp_path)
    split_sizes = {split: len(examples) for split, examples in dataset.splits.items()}
    assert split_sizes == {"train": 90, "valid": 10, "test": 20}
    assert dataset.scored_split == "test"


def test_read_dataset_subsamples_deterministically_and_keeps_test_set(tmp_path):
    write_tagged_file(tmp_path / "all", get_entity_tag, SENTENCES[:100])
    sizes = {"train": 30, "valid": 4}
    full_splits = read_task_data("ner", tmp_path).splits
    sampled_splits = read_dataset(TASKS["ner"], tmp_path, {}, sizes).splits
    assert read_dataset(TASKS["ner"], tmp_path, {}, sizes).splits == sampled_splits
    assert sampled_splits["test"] == full_splits["test"]
    for split, size in sizes.items():
        assert len(sampled_splits[split]) == size
        assert sampled_splits[split] != full_splits[split][:size]
        assert all(example in full_splits[split] for example in sampled_splits[split])


def test_read_dataset_warns_if_one_file_is_given_twice(tmp_path, capsys):
    path = write_tagged_file(tmp_path / "all", get_entity_tag)
    read_task_data("ner", path, train=path, test=path)
    assert "most of the test set is in the train set" in capsys.readouterr().err


def test_read_dataset_unifies_spelling_of_entity_types(tmp_path):
    path = write_lines(tmp_path / "all", ["Al\tB-Per", "", "Bo\tB-PER", "Oslo\tB-LOC", ""] * 5)
    dataset = read_task_data("ner", path)
    assert dataset.labels == ["O", "B-LOC", "I-LOC", "B-Per", "I-Per"]
    tags = {tag for example in dataset.splits["train"] for tag in example.gold}
    assert tags == {"B-Per", "B-LOC"}


def test_read_dataset_rejects_data_without_entities(tmp_path):
    with pytest.raises(InputError, match="all has no entity with a type"):
        read_task_data("ner", write_lines(tmp_path / "all", ["word\tO", ""] * 10))


@given(st.integers(10, 500))
def test_hold_out_splits_keeps_each_example_once(size):
    splits = hold_out_splits({"train": range(size)}, "valid", "test")
    assert sorted(index for indices in splits.values() for index in indices) == list(range(size))
    assert all(1 <= len(splits[split]) <= size / 5 for split in ("valid", "test"))


def test_read_dataset_unifies_case_and_unicode_form_of_classes(tmp_path):
    rows = ["a,Caf\u00e9", "b,cafe\u0301", "c,10", "d,9"] * 3
    dataset = read_task_data("classify", write_lines(tmp_path / "a.csv", ["text,label", *rows]))
    assert dataset.labels == ["10", "9", "Caf\u00e9"]
    assert {example.gold for example in dataset.splits["train"]} == set(dataset.labels)


def test_read_dataset_holds_out_each_class_of_alternating_labels(tmp_path):
    rows = [f"text {index},{index % 2}" for index in range(100)]
    dataset = read_task_data("classify", write_lines(tmp_path / "a.csv", ["text,label", *rows]))
    for split in ("valid", "test"):
        assert sorted(example.gold for example in dataset.splits[split]) == ["0"] * 5 + ["1"] * 5
