"""The input file of `synclm predict`."""

import json
from dataclasses import replace

import openpyxl
import pytest

from synclm_fairseq.errors import InputError
from synclm_fairseq.finetuning.datasets.task_specs import TASKS
from synclm_fairseq.finetuning.prediction.inputs import open_prediction_input
from synclm_fairseq.finetuning.prediction.options import PredictOptions
from tests.support.task_files import write_lines

MENTION = json.dumps({"sent": "Al ran", "start": 0, "end": 2})
LINES = {"layout": "lines"}
DATA = {"layout": "data"}


def read_texts(task, path, **options):
    """Return each example's texts, or its words, joined by bars."""
    file = open_prediction_input(task, path, PredictOptions(**options))
    return ["|".join(row.example.texts) for row in file.rows]


@pytest.mark.parametrize(
    ("task_name", "file_name", "options", "lines", "expected"),
    [
        # The extension decides, and a text file has no header.
        ("cola", "a.txt", {}, ["text", '"A, b"', ""], ["text", '"A, b"']),
        ("cola", "a.txt", {"format": "csv"}, ["id,text", "1,A b"], ["A b"]),
        ("cola", "a.csv", {"format": "text"}, ["id,text"], ["id,text"]),
        ("cola", "a.jsonl", {}, ['{"id": 1, "text": "A"}', '{"text": "B"}'], ["A", "B"]),
        ("cola", "a.json", {}, ["[", '{"text": "A"},', '{"text": "B"}', "]"], ["A", "B"]),
        ("rte", "f", {}, ["a\tb"], ["a|b"]),
        # A table's first row is its header.
        ("cola", "a.tsv", {}, ["Review text", "A b.", "Great!"], ["A b.", "Great!"]),
        ("rte", "a.tsv", {}, ["First sentence\tSecond sentence", "A.\tB."], ["A.|B."]),
        ("mrpc", "a.csv", {}, ["idx,sentence1,sentence2", "0,A,B"], ["A|B"]),
        ("ner", "a.csv", {}, ["company", "IBM", "Apple"], ["IBM", "Apple"]),
        ("cola", "a.csv", {}, ["id,text", "1,A", "id,text", ",", "3,", "4,B"], ["A", "", "", "B"]),
        ("cola", "a.csv", {"text_column": ("2",)}, ["id,review", "1,A"], ["A"]),
        ("cola", "a.csv", {"no_header": True}, ["A b.", "C."], ["A b.", "C."]),
        ("cola", "a.csv", LINES, ['"A, b."', "C."], ["A, b.", "C."]),
        ("cola", "a.csv", LINES, ["id,text", "1,A"], ["A"]),
        ("rte", "a.tsv", LINES, ["a\tb", "c\td"], ["a|b", "c|d"]),
        # A spreadsheet's quotes are removed, but GLUE's files have none.
        ("sst2", "a.tsv", {}, ["sentence", '"Good.', 'Yes."', "Bad."], ["Good.\nYes.", "Bad."]),
        ("sst2", "a.tsv", {}, ["id\ttext", '1\t"Good, really."'], ["Good, really."]),
        ("sst2", "a.tsv", {}, ["index\tsentence", '0\t"Good, really."'], ['"Good, really."']),
        ("cola", "a.tsv", {}, ['x\t1\t\t"A', 'x\t0\t*\tB"'], ['"A', 'B"']),
        ("cola", "a.txt", DATA, ["x\t1\t\tA", "x\t1\t\tA"], ["A", "A"]),
        # Each line is a sentence, however short it is and whatever it ends in.
        ("ner", "a.txt", {}, ["We chose plan B", "Size L"], ["We|chose|plan|B", "Size|L"]),
        ("ner", "a.txt", {}, ["Paris", "IBM"], ["Paris", "IBM"]),
        ("ner", "a.txt", {}, ["Al isn't in the U.S."], ["Al|is|n't|in|the|U.S."]),
        ("ner", "a.txt", {}, ["住在北京。"], ["住|在|北|京|。"]),
        ("ner", "a.txt", {"layout": "words"}, ["Al isn't.\t北京"], ["Al|isn't.|北京"]),
        ("ner", "a.jsonl", {}, ['{"tokens": ["New York", "."]}'], ["New York|."]),
        ("ner", "a.txt", DATA, ["Al\tB-PER", "ran\tO", "", "Go\tO"], ["Al|ran", "Go"]),
        ("ner", "a.txt", DATA, ["Al", "ran"], ["Al|ran"]),
        ("ner", "a.txt", DATA, ["Al NNP B-NP B-person", "ran VBD B-VP O"], ["Al|ran"]),
        ("ner", "a.conll", {}, ["Al B-PER", "ran O"], ["Al|ran"]),
        ("ner", "a.csv", DATA, ["word,tag", "Al,B-PER", '",",O'], ["Al|,"]),
        ("typing", "f", {}, [MENTION, "", MENTION], ["Al ran", "", "Al ran"]),
        ("typing", "a.json", {}, ["{", MENTION[1:]], ["Al ran"]),
    ],
)
def test_open_prediction_input_reads(tmp_path, task_name, file_name, options, lines, expected):
    path = write_lines(tmp_path / file_name, lines)
    assert read_texts(TASKS[task_name], path, **options) == expected


@pytest.mark.parametrize(
    ("task_name", "file_name", "options", "lines", "message"),
    [
        ("rte", "a.csv", {}, ["label;Text", "1;A"], "no column is named.*--text-column"),
        ("rte", "a.csv", {"text_column": ("a",)}, ["a,b", "c,d"], "must name two columns"),
        ("rte", "f", {}, ["a\tb", "c"], "f:2: expected 2 texts"),
        ("cola", "a.txt", {}, ["id\ttext"], "txt:1: .*--format tsv"),
        ("cola", "a.txt", {"text_column": ("a",)}, ["a"], "--text-column needs a table"),
        ("cola", "a.csv", {}, ["It was good.", "Bad."], "header or an example.*--no-header"),
        ("cola", "a.tsv", {}, ["id\tdate\tstars\treview", "1\t2\t3\tA"], "--text-column"),
        ("cola", "a.csv", {}, ["id,text", '1,"The 5" screen"'], "csv:2: text follows the quote"),
        ("sst2", "a.csv", LINES, ["0,It rains"], "--text-column"),
        ("ner", "a.txt", {}, ["Al\tB-PER"], "--layout data"),
        ("ner", "a.csv", {}, ["word,tag", "Al,B-PER"], "--layout data"),
        ("ner", "a.csv", {}, ["words,tag", "Al,B-PER"], "--layout data"),
        ("ner", "a.txt", DATA, ["John lives in Paris.", "Mary works at IBM."], "--layout lines"),
        ("ner", "a.txt", DATA, ["Red wool coat size S", "Green hat size M"], "--layout lines"),
        ("typing", "f", LINES, ["Al ran"], "Typing takes JSON"),
    ],
)
def test_open_prediction_input_refuses(tmp_path, task_name, file_name, options, lines, message):
    with pytest.raises(InputError, match=message):
        read_texts(TASKS[task_name], write_lines(tmp_path / file_name, lines), **options)


def test_open_prediction_input_prefers_training_column(tmp_path):
    task = replace(TASKS["classify"], text_columns=("Review",))
    assert read_texts(task, write_lines(tmp_path / "a.csv", ["text,review", "A,B"])) == ["B"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-16-be"])
def test_open_prediction_input_needs_encoding_flag(tmp_path, encoding):
    path = tmp_path / "a.txt"
    path.write_bytes("It’s good.\r\nBad.\r\n".encode(encoding))
    with pytest.raises(InputError, match="--encoding"):
        read_texts(TASKS["cola"], path)
    assert read_texts(TASKS["cola"], path, encoding=encoding) == ["It’s good.", "Bad."]


def test_open_prediction_input_reads_words_of_worksheet(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["Word", "Tag"], ["Al", "B-PER"], ["ran", "O"], [], ["Go", "O"]):
        workbook.active.append(row)
    workbook.save(tmp_path / "a.xlsx")
    assert read_texts(TASKS["ner"], tmp_path / "a.xlsx", **DATA) == ["Al|ran", "Go"]
