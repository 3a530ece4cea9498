import csv
import gzip
import io
import json

import openpyxl
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from synclm_fairseq.corpus.readers.tables.options import TableOptions
from synclm_fairseq.corpus.readers.tables.reader import get_table_format, read_table
from synclm_fairseq.corpus.readers.tables.table import TEXT_COLUMN_NAMES, TEXT_PAIR_COLUMN_NAMES
from synclm_fairseq.errors import InputError

EXPECTED_ROWS = [["1", 'Good, "really"; é.'], ["2", "Bad."]]
CLEAN_CSV = 'id,text\n1,"Good, ""really""; é."\n2,Bad.\n'
RECORDS = [{"id": int(identifier), "text": text} for identifier, text in EXPECTED_ROWS]
JSON_LINES = "".join(f"{json.dumps(record)}\n" for record in RECORDS)


def write_file(directory, name, content):
    path = directory / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read_cells(path, options=None, **keywords):
    table = read_table(path, options or TableOptions(), ["text"], **keywords)
    return [[str(cell) for cell in row.cells] for row in table.rows]


def build_workbook(**rows_by_title):
    workbook = openpyxl.Workbook()
    for title, rows in rows_by_title.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


def build_parquet(records, metadata=None):
    parquet.write_table(pyarrow.Table.from_pylist(records, metadata=metadata), file := io.BytesIO())
    return file.getvalue()


SAVED_FILES = {
    "clean.csv": CLEAN_CSV,
    "windows.CSV": "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
    "semicolons.csv": 'ID; Text\n1; "Good, ""really""; é."\n2; Bad.\n',
    "tabs.csv": 'id\ttext\n1\tGood, "really"; é.\n2\tBad.\n',
    "sep.csv": 'sep=|\nid|text\n1|"Good, ""really""; é."\n2|Bad.\n',
    "title.csv": f"Weekly report,\n,\n{CLEAN_CSV},\n",
    "long-title.csv": f"Report, week 2, draft\n\n{CLEAN_CSV}",
    "padding.csv": CLEAN_CSV.replace("\n", ",,\n\n"),
    "concatenated.csv": CLEAN_CSV.replace("2,", "\ufeffID,Text\n2,"),
    "compressed.csv.gz": gzip.compress(CLEAN_CSV.encode()),
    "quoted.tsv": 'id\ttext\n1\t"Good, ""really""; é."\n2\t"Bad."\n',
    "unquoted.tsv": 'id\ttext\n1\tGood, "really"; é.\n2\tBad.',
    "commas.tsv": CLEAN_CSV,
    "lines.jsonl": f"\n{JSON_LINES}\n",
    "lines.json": JSON_LINES.replace('"text": "Bad', '"Text": "Bad'),
    "array.json": json.dumps(RECORDS, indent=1),
    "indented.json": "\n".join(json.dumps(record, indent=1) for record in RECORDS),
    "table.parquet": build_parquet(RECORDS),
    "table.parquet.gz": gzip.compress(build_parquet(RECORDS)),
    "book.xlsx": build_workbook(
        notes=[["Read me"]],
        data=[["Report"], [], ["Id", "TEXT"], *(list(record.values()) for record in RECORDS)],
    ),
}


@pytest.mark.parametrize("name", SAVED_FILES)
def test_read_table_gives_same_rows_for_each_saved_form(tmp_path, name):
    table = read_table(write_file(tmp_path, name, SAVED_FILES[name]), TableOptions(), ["text"])
    columns = table.require_columns("--text-column", [], [("id", "text")])
    assert [[row.get_text(column) for column in columns] for row in table.rows] == EXPECTED_ROWS


@settings(max_examples=60)
@given(
    rows=st.lists(st.tuples(*[st.from_regex(r'[a",;][a",;\n ]{0,4}', fullmatch=True)] * 2)),
    dialect=st.sampled_from([("csv", ","), ("csv", ";"), ("tsv", "\t")]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_read_table_inverts_csv_writer(tmp_path, rows, dialect, quoting):
    extension, delimiter = dialect
    writer = csv.writer(buffer := io.StringIO(), delimiter=delimiter, quoting=quoting)
    writer.writerows([("text", "label"), *rows])
    path = write_file(tmp_path, f"a.{extension}", buffer.getvalue())
    assert read_cells(path) == list(map(list, rows))


@pytest.mark.parametrize(
    ("name", "content", "keywords", "expected"),
    [
        ("a.csv", "text\nWell, no; yes\ntext\n", {}, [["Well, no; yes"], ["text"]]),
        ("a.csv", "company\nIBM\nApple, Inc.\n", {}, [["IBM"], ["Apple, Inc."]]),
        ("a.csv", "# Exported\n# By us\ntext\na\n", {}, [["a"]]),
        ("a.tsv", "review\nWell, no\n", {}, [["Well, no"]]),
        ("a.csv", "Good.\0\n", {"headerless_names": ()}, [["Good.\0"]]),
        ("a.csv", "Title;\nid;review\n1;a, b\n", {}, [["1", "a, b"]]),
        ("a.tsv", 'text\n"Good.\nYes."\nBad.\n', {}, [["Good.\nYes."], ["Bad."]]),
        ("a.tsv", 'text\n"Hi," he said.\n"Bye"\n', {}, [['"Hi," he said.'], ['"Bye"']]),
        ("a.tsv", 'text\n"Bye"\n', {"prefer_literal_quotes": True}, [['"Bye"']]),
        ("a.tsv", 'text\n"""Bye"""\n"a"\n', {"prefer_literal_quotes": True}, [['"Bye"'], ["a"]]),
        (
            "a.tsv",
            '"\tO\n"\tO\n',
            {"prefer_literal_quotes": True, "headerless_names": ()},
            [['"', "O"], ['"', "O"]],
        ),
        ("a.csv", "text,n\n,\na,1\n,\n", {"keep_blank_rows": True}, [["", ""], ["a", "1"]]),
        ("a.csv", "text,n\na\nb,1\n", {"on_malformed_row": id}, [["b", "1"]]),
    ],
)
def test_read_table_rows(tmp_path, name, content, keywords, expected):
    assert read_cells(write_file(tmp_path, name, content), **keywords) == expected


@pytest.mark.parametrize(
    ("name", "content", "message", "options", "expected"),
    [
        ("a.txt", "id,text\n1,a\n", "--format", {"format": "csv"}, [["1", "a"]]),
        ("a.csv", b"text\ncaf\xe9\n", r"csv:2: .*--encoding", {"encoding": "cp1252"}, [["café"]]),
        ("a.csv", "text\na".encode("utf-16"), "--encoding", {"encoding": "utf-16"}, [["a"]]),
        ("a.csv", "text\na".encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}, [["a"]]),
        ("a.csv", 'text\n"5" tall"\n', "csv:2: .*--quotes", {"quotes": "text"}, [['"5" tall"']]),
        ("a.csv", 'text\n"a\nb\n', "csv:2: .*never closed", {"quotes": "text"}, [['"a'], ["b"]]),
        ("a.tsv", 'text\tn\n"a\t1\nb"\t2', "--quotes", {"quotes": "csv"}, [["a\t1\nb", "2"]]),
        (
            "a.xlsx",
            build_workbook(a=[["text"]], b=[["text"], [7]]),
            "--sheet",
            {"sheet": "B"},
            [["7"]],
        ),
    ],
    ids=range(8),
)
def test_read_table_names_flag_that_helps(tmp_path, name, content, message, options, expected):
    path = write_file(tmp_path, name, content)
    with pytest.raises(InputError, match=message):
        read_cells(path)
    assert read_cells(path, TableOptions(**options)) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'id,text\n1,"a\nb"\n2,Well, no\n', "csv:4: 3 columns under a header of 2"),
        ("a.csv", "id,text\nalone\n", "csv:2: 1 column under a header of 2"),
        ("a.csv", "a,b;c\n1,2;3\n", "could be ',' or ';'.*sep="),
        ("a.jsonl", '{"text": "a"}\n{"text": }\n', "jsonl:2: not JSON"),
        ("a.json", '[\n{"text": "a"},\n]]', "json:2: not JSON"),
        ("a.json", '["a"]', "item 1: expected a JSON object"),
        ("a.jsonl", '{"text": ["\\ud800"]}', "surrogate"),
        ("a.parquet", "text", "cannot be read as Parquet"),
        ("a.xlsx", "text", "cannot be read as xlsx"),
    ],
)
def test_read_table_refuses_malformed_file(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_cells(write_file(tmp_path, name, content))


@pytest.mark.parametrize(
    ("header", "references", "expected"),
    [
        ("id,Sentence 1,sentence_2", [], [1, 2]),
        ("text,text_pair", [], [0, 1]),
        ("a,b,1", ["B", "1"], [1, 2]),
        ("text,text", ["2"], [1]),
        ("text,sentence", [], "could be 'text' or 'sentence'. Pass --text-column"),
        ("text,Text", [], "the columns 1 and 2"),
        ("a,b", ["3"], "--text-column 3 selects no column. The columns are 'a', 'b'"),
        ("a,b", [], "no column is named 'text' or 'sentence'"),
    ],
)
def test_require_columns(tmp_path, header, references, expected):
    table = read_table(write_file(tmp_path, "a.csv", header), TableOptions())
    arguments = ("--text-column", references, TEXT_COLUMN_NAMES + TEXT_PAIR_COLUMN_NAMES)
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            table.require_columns(*arguments)
    else:
        assert [column.position for column in table.require_columns(*arguments)] == expected


def test_read_table_without_header_keeps_first_row(tmp_path):
    table = read_table(write_file(tmp_path, "a.csv", "a,1\nb,0\n"), TableOptions(no_header=True))
    assert table.column_names == ["1", "2"]
    assert [row.cells for row in table.rows] == [["a", "1"], ["b", "0"]]


def test_read_table_returns_hugging_face_class_names(tmp_path):
    class_label = {"_type": "ClassLabel", "names": ["neg", "pos"]}
    features = {"label": class_label, "tags": {"feature": class_label}, "text": {"_type": "Value"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    content = build_parquet([{"label": 1, "tags": [0], "text": "a"}], metadata)
    table = read_table(write_file(tmp_path, "a.parquet", content), TableOptions())
    assert table.class_names == {"label": ["neg", "pos"], "tags": ["neg", "pos"]}


def test_get_table_format_uses_last_extension(tmp_path):
    assert get_table_format(tmp_path / "a.csv.v2.JSONL.gz") == "jsonl"
    assert get_table_format(tmp_path / "a.csv", "text") is None
