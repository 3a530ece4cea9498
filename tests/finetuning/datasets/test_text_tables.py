"""Tables of texts: the user's own, and GLUE's in Hugging Face's form."""

import csv
import json

import openpyxl
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from synclm_fairseq.errors import InputError
from synclm_fairseq.finetuning.datasets.data_file import LabelMode
from synclm_fairseq.finetuning.datasets.options import DataOptions
from synclm_fairseq.finetuning.datasets.task_specs import TASKS, Example
from synclm_fairseq.finetuning.datasets.text_tables import read_text_table
from tests.support.task_files import write_lines

FORMATS = ["csv", "tsv", "json", "jsonl", "parquet", "xlsx"]


def write_table(path, records):
    """Write the dicts `records` in the format of the extension of `path`."""
    rows = [list(records[0]), *(list(record.values()) for record in records)]
    if path.suffix == ".parquet":
        parquet.write_table(pyarrow.Table.from_pylist(records), path)
    elif path.suffix == ".xlsx":
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        workbook.save(path)
    elif path.suffix in (".csv", ".tsv"):
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, delimiter=";" if path.suffix == ".csv" else "\t").writerows(rows)
    else:
        write_lines(path, map(json.dumps, [records] if path.suffix == ".json" else records))
    return path


def read_file(task_name, path, mode=LabelMode.DEFINE_TASK, **flags):
    return read_text_table(TASKS[task_name], path, DataOptions(**flags), mode)


@pytest.mark.parametrize("table_format", FORMATS)
def test_read_text_table_reads_hugging_face_mrpc_in_each_format(tmp_path, table_format):
    records = [
        {"sentence1": 'A "b"; c', "sentence2": f"d {index}", "label": index % 2, "idx": index}
        for index in range(4)
    ]
    path = write_table(tmp_path / f"a.{table_format}", records)
    expected = [Example(('A "b"; c', f"d {index}"), str(index % 2)) for index in range(4)]
    assert read_file("mrpc", path).examples == read_file("classify", path).examples == expected


@pytest.mark.parametrize(
    ("task_name", "text", "flags", "expected"),
    [
        ("cola", "text,label\nGood.,1", {}, ["1"]),
        ("cola", "sentence,label\nGood.,Unacceptable", {}, ["0"]),
        ("sst2", "sentence,label\na,1.0\nb,TRUE\nc,positive\nd,negative", {}, ["1", "1", "1", "0"]),
        ("rte", "sentence1,sentence2,label\na,b,1\na,c,0", {}, ["not_entailment", "entailment"]),
        ("qnli", "question,sentence,label\na,b,1", {}, ["not_entailment"]),
        ("qqp", "question1,question2,label,idx\na,b,1,0", {}, ["1"]),
        ("mnli", "premise,hypothesis,label\na,b,1\na,c,2", {}, ["neutral", "contradiction"]),
        ("stsb", "sentence1,sentence2,label,idx\na,b,1.2,0", {}, [1.2]),
        ("regress", "text;score\na;-1,250\nb;2,5\nc;1e6", {}, [-1.25, 2.5, 1e6]),
        ("classify", "Review,Label\na,very good\nb,good\nc,2.0", {}, ["very good", "good", "2"]),
        ("classify", "a,b,c\n1,x,y", {"text_column": ("2",), "label_column": "c"}, ["y"]),
        ("classify", "text,label\na,1", {"label_names": ("ham", "spam")}, ["spam"]),
        ("classify", "text,label\na,y|x\nb,", {"label_separator": "|"}, [["x", "y"], []]),
        ("classify", "text,label\na,y|x\nb,x", {"label_separator": "none"}, ["y|x", "x"]),
        ("classify", "text;labels\na;['y', 'x']\nb;[]\nc;z", {}, [["x", "y"], [], ["z"]]),
        ("classify", "text,x,y\na,1,1\nb,0,TRUE", {"label_column": "x,y"}, [["x", "y"], ["y"]]),
    ],
)
def test_read_text_table_parses_labels(tmp_path, task_name, text, flags, expected):
    data_file = read_file(task_name, write_lines(tmp_path / "a.csv", [text]), **flags)
    assert [example.gold for example in data_file.examples] == expected
    is_multi_label = data_file.task.task_type == "multi_label_classification"
    assert is_multi_label == isinstance(expected[0], list)


@pytest.mark.parametrize(
    ("task_name", "text", "message"),
    [
        ("classify", "text,sentence,label\na,b,c", "could be 'text' or 'sentence'.*--text-column"),
        ("classify", "text,topic\na,b", "no column is named 'label'.*--label-column"),
        ("classify", "text,label\na,x\nb,", ":3: the label is empty.*--skip-bad-rows"),
        ("classify", "text,label\n,x", ":2: the text is empty"),
        ("classify", "text,label\na,x|y\nb,x", r"one label or several.*--label-separator '\|'"),
        ("classify", "text,label\na,x|y\nb,x\nc,", r"one label or several.*--label-separator"),
        ("classify", "text,label\na,['x' 'y']", ":2: .* is not a list with commas"),
        ("classify", "text;label\na;[0, 1, 1]", ":2: .* 3 names with --label-names"),
        ("regress", 'text,score\na,"1,250"\nb,7', "decimals or thousands"),
        ("regress", "text,score\na,1\nb,2\nTotal,3", ":4: this row is a total"),
        ("classify", "review_id,label\n7,x", "no column is named 'text'.*--text-column"),
        ("regress", "text,score\na,inf", ":2: the score is 'inf', not a number"),
        ("rte", "sentence1,sentence2,label\na,b,TRUE", ":2: the label is 'true'"),
        ("rte", "sentence1,sentence2,label\na,b,2", ":2: the label is 2"),
    ],
)
def test_read_text_table_names_cause_of_error(tmp_path, task_name, text, message):
    with pytest.raises(InputError, match=message):
        read_file(task_name, write_lines(tmp_path / "a.csv", [text]))


@pytest.mark.parametrize("text", ["text\na", "text,label\na,-1", "text,label\na,"])
def test_read_text_table_treats_withheld_labels_as_absent(tmp_path, text):
    path = write_lines(tmp_path / "a.csv", [text])
    assert read_file("classify", path, LabelMode.OPTIONAL).examples == [Example(("a",))]


def test_read_text_table_takes_class_names_from_parquet(tmp_path):
    features = {"label": {"_type": "ClassLabel", "names": ["ham", "spam"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pyarrow.table({"text": ["a"], "label": [1]}, metadata=metadata)
    parquet.write_table(table, tmp_path / "a.parquet")
    assert read_file("classify", tmp_path / "a.parquet").examples == [Example(("a",), "spam")]


@settings(max_examples=25)
@given(
    st.lists(st.lists(st.sampled_from(["a", "b c", "d'", "é"]), unique=True), min_size=1),
    st.sampled_from(["csv", "tsv", "jsonl", "parquet"]),
)
def test_read_text_table_round_trips_label_sets(tmp_path, label_sets, table_format):
    records = [{"text": "a", "labels": labels} for labels in label_sets]
    data_file = read_file("classify", write_table(tmp_path / f"a.{table_format}", records))
    assert [example.gold for example in data_file.examples] == list(map(sorted, label_sets))
