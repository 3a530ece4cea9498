"""`TaskType.read_examples` on variants of each file format, and on malformed files."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from synclm_fairseq.errors import InputError
from synclm_fairseq.finetuning.datasets.task_specs import TASKS
from synclm_fairseq.finetuning.task_types.registry import get_task_type
from tests.support.task_files import write_lines

CANONICAL_FILES = {
    "rte": 'index\tsentence1\tsentence2\tlabel\n0\t"A b\tc\tentailment\n1\td\te"\tnot_entailment\n',
    "stsb": "sentence1\tsentence2\tscore\na\tb\t2.5\n",
    "ner": "New\tB-LOC\nYork\tI-LOC\nOslo\tB-LOC\n#\tO\n\nAl\tB-PER\n",
    "ged": '"\tc\nan\ti\n\nYes\tc\n',
    "typing": '[{"sent": "He left", "start": 0, "end": 2, "labels": ["person"]}]',
}
VARIANT_FILES = [
    (
        "rte",
        'Label\tSentence1\tSentence2\t\nEntailment\t"A b\tc\t\n\t\t\t\nnot_entailment \td\te"\t',
    ),
    ("stsb", "sentence1\tsentence2\tscore\na\tb\t2,5\n"),
    ("stsb", '"sentence1"\t"sentence2"\t"score"\n"a"\t"b"\t2.5E+00\n'),
    ("rte", 'sentence1\tsentence2\tlabel\n"""A b"\tc\tentailment\nd\t"e"""\tnot_entailment'),
    ("ner", "-DOCSTART- -X- O\n\nNew N I-LOC\nYork N I-LOC\nOslo N B-LOC\n# N O\n\nAl  N I-PER"),
    ("ner", "# id = 1\nNew\tb-LOC\nYork\te-LOC\nOslo\ts-LOC\n#\to\t\n\t\n\n\nAl\tU-PER\n\n"),
    ("ner", "1\tNew\tB-LOC\n2\tYork\tL-LOC\n3\tOslo\tI-LOC\n4\t#\tO\n \n1\tAl\tB-PER\n"),
    ("ged", '\\"\tC\nan\tI\n\nYes c\n'),
    ("typing", '\n{"Sent": "He left", "start": 0, "end": 2, "labels": ["Person"]}\n\n'),
]
MALFORMED_FILES = [
    ("rte", "sentence1\tsentence2\tlabel\n\na\tb\tyes\na\tb", ":4: 2 columns .* 1 more"),
    ("stsb", "sentence1\tsentence2\tscore\na\tb\tnan", ":2: the score is 'nan'"),
    ("cola", "x\t1\t\tA\tb", ":1: 5 columns"),
    ("ner", "a\tB-PER\nb\tPER\nc\tO", ":2: expected a word"),
    ("ged", "a\tc\n\nb", ":3: expected a word"),
    ("typing", '[\n{"sent": "a",\n]', ":3: not JSON"),
    ("typing", '[{"sent": "a", "start": 0, "end": 2, "labels": []}]', "item 1: characters"),
    ("typing", '{"sent": "a", "start": 0, "end": 1, "labels": "x"}', ":1: labels must"),
    ("typing", '{"sent": "Yesterday Al ran", "start": 1, "end": 2}', ":1: .* cut a word"),
    ("typing", "[" * 100_000, ":1: the JSON nests too deep"),
    ("ner", "\n\n", "contains no examples"),
]


def read_labelled_examples(task_name, path):
    return get_task_type(TASKS[task_name]).read_examples(path, labelled=True)


@pytest.mark.parametrize(("task_name", "text"), VARIANT_FILES)
def test_read_examples_reads_variant_like_canonical_file(tmp_path, task_name, text):
    (tmp_path / "canonical").write_text(CANONICAL_FILES[task_name])
    (tmp_path / "variant").write_bytes(f"\ufeff{text}".replace("\n", "\r\n").encode())
    expected = read_labelled_examples(task_name, tmp_path / "canonical")
    assert read_labelled_examples(task_name, tmp_path / "variant") == expected


@pytest.mark.parametrize(
    ("task_name", "text", "message"), MALFORMED_FILES, ids=range(len(MALFORMED_FILES))
)
def test_read_examples_reports_line_of_error(tmp_path, task_name, text, message):
    with pytest.raises(InputError, match=message):
        read_labelled_examples(task_name, write_lines(tmp_path / "file", [text]))


@given(st.sampled_from(sorted(CANONICAL_FILES)), st.data())
def test_read_examples_raises_only_input_error_on_corrupted_file(tmp_path, task_name, data):
    text = CANONICAL_FILES[task_name]
    start = data.draw(st.integers(0, len(text)))
    stop = start + data.draw(st.integers(0, 6))
    replacement = data.draw(st.text('\t\n "[]{}-:,0BIO\\\xa0\u0130\u017f', max_size=3))
    path = write_lines(tmp_path / "file", [text[:start] + replacement + text[stop:]])
    try:
        assert read_labelled_examples(task_name, path)
    except InputError as error:
        assert str(path) in str(error)
