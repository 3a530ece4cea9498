"""The real evaluation data gives its published counts. These tests need `SYNCLM_DATA`."""

import pytest

from synclm_fairseq.errors import InputError
from synclm_fairseq.evaluation.minimal_pairs import read_pairs
from synclm_fairseq.finetuning.datasets.loading import read_dataset
from synclm_fairseq.finetuning.datasets.options import DataOptions
from synclm_fairseq.finetuning.datasets.task_specs import TASKS
from synclm_fairseq.finetuning.task_types.registry import get_task_type

GLUE_SPLIT_SIZES = [
    ("cola", "glue/CoLA", [8551, 1043, 1063]),
    ("mrpc", "glue/MRPC", [3668, 408, 1725]),
    ("rte", "glue/RTE", [2490, 277, 3000]),
    ("stsb", "glue/STS-B", [5749, 1500, 1379]),
    ("sst2", "glue/SST-2", [67349, 872]),
    ("qnli", "glue-partial/k-shot/QNLI/16-13", [32, 32]),
    ("qqp", "glue-partial/k-shot/QQP/16-13", [32, 32]),
    ("mnli", "glue-partial/k-shot/MNLI/16-13", [48, 48]),
    ("mnli", "glue-partial/first-row/MNLI", [1, 2, 2]),
    ("qqp", "glue-partial/first-row/QQP", [1, 1, 1]),
]


def read_task_data(task_name, data_path):
    return read_dataset(TASKS[task_name], data_path, explicit_files={}, sizes={})


def read_all_examples(task_name, data_path):
    splits = read_task_data(task_name, data_path).splits
    return [example for examples in splits.values() for example in examples]


def count_sentences_and_words(examples):
    return len(examples), sum(len(example.texts) for example in examples)


@pytest.mark.parametrize(("task_name", "directory", "expected_sizes"), GLUE_SPLIT_SIZES)
def test_read_dataset_matches_glue_sizes(real_data_directory, task_name, directory, expected_sizes):
    splits = read_task_data(task_name, real_data_directory / directory).splits
    assert [len(examples) for examples in splits.values()] == expected_sizes


@pytest.mark.parametrize(("file_name", "labelled"), [("dev.tsv", True), ("test.tsv", False)])
def test_read_examples_matches_qnli_sizes(real_data_directory, file_name, labelled):
    path = real_data_directory / "glue" / "QNLI" / file_name
    assert len(get_task_type(TASKS["qnli"]).read_examples(path, labelled=labelled)) == 5463


def test_read_dataset_matches_ner_counts(real_data_directory):
    wnut = read_task_data("ner", real_data_directory / "wnut17")
    counts = [count_sentences_and_words(examples) for examples in wnut.splits.values()]
    assert counts == [(3394, 62730), (1009, 15733), (1287, 23394)]
    assert len(wnut.labels) == 13
    assert "B-creative-work" in wnut.labels
    wikigold_examples = read_all_examples("ner", real_data_directory / "wikigold")
    assert count_sentences_and_words(wikigold_examples) == (1696, 39007)


def test_read_dataset_matches_realec_counts(real_data_directory):
    examples = read_all_examples("ged", real_data_directory / "realec")
    assert count_sentences_and_words(examples) == (4067, 88008)
    assert sum(example.gold.count("i") for example in examples) == 8103
    assert not any('\\"' in example.texts for example in examples)


def test_read_dataset_matches_openentity_counts(real_data_directory):
    dataset = read_task_data("typing", real_data_directory / "openentity")
    splits = dataset.splits.values()
    assert [len(examples) for examples in splits] == [1998, 1998]
    assert [sum(not example.gold for example in examples) for examples in splits] == [354, 386]
    assert len(dataset.labels) == 9


def test_read_pairs_matches_blimp_counts(real_data_directory):
    pairs = [pair for _, pair in read_pairs(sorted(real_data_directory.glob("blimp/data/*")))]
    assert len(pairs) == 67000
    for method in ("one_prefix", "two_prefix"):
        assert sum(method in pair.prefixed_words for pair in pairs) == 20000
    assert len({pair.phenomenon for pair in pairs}) == 12


def test_read_examples_skips_malformed_qqp_row_only_on_request(real_data_directory, tmp_path):
    task_type = get_task_type(TASKS["qqp"])
    path = real_data_directory / "glue-partial/QQP/train_subset_noheader.tsv"
    with pytest.raises(InputError, match=r"noheader.tsv:1: 5 columns under a header of 6"):
        task_type.read_examples(path, labelled=True)
    assert (
        len(task_type.read_examples(path, labelled=True, options=DataOptions(skip_bad_rows=True)))
        == 23496
    )

    repaired_path = tmp_path / "repaired.tsv"
    repaired_path.write_bytes(path.read_bytes().replace(b"jlpt5? 0", b"jlpt5?\t0", 1))
    assert len(task_type.read_examples(repaired_path, labelled=True)) == 23497
