"""`synclm predict`, with the stored tiny models."""

import csv
import gzip
import json

import pytest
from scipy.special import softmax

from synclm_fairseq.finetuning.finetuned_model import FinetunedModel
from synclm_fairseq.finetuning.prediction import command, predictor
from synclm_fairseq.finetuning.prediction.writers import format_spreadsheet_cell
from tests.support.commands import run_synclm
from tests.support.format_v1 import FIXTURE_DIRECTORY
from tests.support.task_files import TEXTS, write_lines

COLA_RUN = FIXTURE_DIRECTORY / "runs" / "cola"
NER_RUN = FIXTURE_DIRECTORY / "runs" / "ner"
STORED_INPUT = FIXTURE_DIRECTORY / "inputs" / "new_text.txt"


def run_json(*arguments):
    return json.loads(run_synclm(*arguments, "--json").out)


def read_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_predict_probability_matches_stored_logits():
    stored = json.loads((FIXTURE_DIRECTORY / "expected" / "predictions.json").read_text("utf-8"))
    expected = softmax(stored["cola"]["logits"], axis=1).max(1)
    output = run_json("predict", COLA_RUN, STORED_INPUT, "--precision", "fp32")
    assert output["probabilities"] == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.parametrize(("name", "delimiter"), [("out.csv", ","), ("out.tsv.gz", "\t")])
def test_predict_writes_row_for_each_input_row(tmp_path, monkeypatch, name, delimiter):
    monkeypatch.setattr(command, "CHUNK_ROWS", 2)
    lines = ["@id;text;prediction", '-1;"Yes;\nno.";x', ";;", "3;=1+1;y", "4;;z", f"5;{TEXTS[0]};"]
    input_path = write_lines(tmp_path / "in.csv", lines)
    result = run_json("predict", COLA_RUN, input_path, "--out", tmp_path / name)
    assert result["rows"] == 5

    with (gzip.open if name.endswith(".gz") else open)(tmp_path / name, "rt", newline="") as file:
        header, *rows = csv.reader(file, delimiter=delimiter)
    assert header == ["'@id", "text", "prediction", "prediction_", "probability_"]
    assert [row[:3] for row in rows[:4]] == [
        ["-1", "Yes;\nno.", "x"],
        ["", "", ""],
        ["3", "'=1+1", "y"],
        ["4", "", "z"],
    ]
    assert [bool(row[3]) for row in rows] == [True, False, True, False, True]
    assert [row[3] for row in rows] == run_synclm("predict", COLA_RUN, input_path).out.splitlines()


def test_predict_keeps_json_objects(tmp_path):
    lines = ['{"id": 1, "text": "=a", "x": [NaN]}', '{"Text": "b", "late": null}']
    input_path = write_lines(tmp_path / "in.jsonl", lines)
    rows = read_json_lines(
        run_synclm("predict", COLA_RUN, input_path, "--output-format", "jsonl").out
    )
    for row in rows:
        assert row.pop("prediction") in ("0", "1")
        assert 0.5 <= row.pop("probability") <= 1
    assert rows == [{"id": 1, "text": "=a", "x": [None]}, {"Text": "b", "late": None}]


def test_predict_skips_blank_line_only_without_input_columns(tmp_path):
    input_path = write_lines(tmp_path / "in.txt", ["A b", " ", "C d", ""])
    output = run_synclm("predict", COLA_RUN, input_path)
    assert len(output.out.splitlines()) == 2
    assert "in.txt:2: a blank line" in output.err
    assert run_json("predict", COLA_RUN, input_path, "--out", tmp_path / "a.csv")["rows"] == 3


def test_predict_spans_agree_with_tags_and_text(tmp_path):
    texts = [f"😀  {text} 住在北京" for text in TEXTS[:6]]
    arguments = ["predict", NER_RUN, write_lines(tmp_path / "in.txt", texts), "--threshold", 0.05]
    output = run_json(*arguments)
    rows = read_json_lines(run_synclm(*arguments, "--output-format", "jsonl").out)
    assert [row["spans"] for row in rows] == output["spans"]
    assert any(output["spans"])
    for row, words, tags in zip(rows, output["texts"], output["predictions"], strict=True):
        spans = row["spans"]
        assert all(row["text"][span["start"] : span["end"]] == span["text"] for span in spans)
        tagged_words = [word for word, tag in zip(words, tags, strict=True) if tag != "O"]
        assert "".join(span["text"] for span in spans).replace(" ", "") == "".join(tagged_words)
        assert {span["label"] for span in spans} == {tag[2:] for tag in tags if tag != "O"}


def test_predict_threshold_selects_by_probability():
    output = run_json("predict", COLA_RUN, STORED_INPUT, "--threshold", 0)
    assert set(output["predictions"]) == {"1"}
    probabilities = output["probabilities"]
    threshold = (min(probabilities) + max(probabilities)) / 2
    actual = run_json("predict", COLA_RUN, STORED_INPUT, "--threshold", threshold)["predictions"]
    assert actual == [str(int(probability > threshold)) for probability in probabilities]
    assert set(actual) == {"0", "1"}


def test_predictor_reads_one_chunk_ahead(tmp_path):
    options = command.PredictOptions()
    model = FinetunedModel.load(COLA_RUN)
    input_path = write_lines(tmp_path / "in.txt", TEXTS[:9])
    rows = command.open_prediction_input(model.task, input_path, options).rows
    assert len(next(predictor.Predictor(model, options).predict_chunks(rows, 4))) == 4
    assert len(list(rows)) == 5


def test_predict_replaces_only_earlier_predictions(tmp_path):
    input_path = write_lines(tmp_path / "in.csv", ["text", "A b"])
    data_path = write_lines(tmp_path / "train.csv", ["text,label", "A,1"])
    (tmp_path / "directory.csv").mkdir()
    arguments = ["predict", COLA_RUN, input_path, "--out"]
    for name, message in [
        ("in.csv", "is the input file"),
        ("train.csv", "--overwrite"),
        ("directory.csv", "not a regular file"),
        ("out.xlsx", "must end in"),
    ]:
        assert message in run_synclm(*arguments, tmp_path / name, expect_failure=True).err
    assert data_path.read_text() == "text,label\nA,1\n"
    run_synclm(*arguments, data_path, "--overwrite")
    run_synclm(*arguments, data_path)
    predictions = data_path.read_text()

    write_lines(input_path, ["id,text", *["1,A"] * 60, "2,B,C"])
    assert "in.csv:62" in run_synclm(*arguments, data_path, expect_failure=True).err
    assert data_path.read_text() == predictions


def test_predict_rejects_file_without_text(tmp_path):
    input_path = write_lines(tmp_path / "in.csv", ["id,text", "1,"])
    assert "no text" in run_synclm("predict", COLA_RUN, input_path, expect_failure=True).err


@pytest.mark.parametrize("text", ["=A1", "+1", "-1+A1", "@x", " =A1", "\tx", "\rx", "- item"])
def test_format_spreadsheet_cell_escapes_formula(text):
    assert format_spreadsheet_cell(text) == f"'{text}"
