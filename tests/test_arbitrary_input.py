"""The readers of all packages on unusual text: none crashes or loses data."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from synclm_fairseq.analysis.constituents.entities import read_entities
from synclm_fairseq.corpus.readers.sources import find_sources
from synclm_fairseq.corpus.readers.word_tokenizer import remove_whitespace, split_words
from synclm_fairseq.corpus.tokenizers.byte_level_bpe import read_merges
from synclm_fairseq.corpus.tokenizers.vocabulary import read_dictionary
from synclm_fairseq.errors import InputError
from synclm_fairseq.evaluation.minimal_pairs import read_pairs
from synclm_fairseq.finetuning.datasets.task_specs import TASKS
from synclm_fairseq.finetuning.prediction.inputs import open_prediction_input
from synclm_fairseq.finetuning.prediction.options import PredictOptions
from synclm_fairseq.preprocessing.options import ParseOptions
from synclm_fairseq.preprocessing.shards import split_into_shards

TEXT_FRAGMENTS = [
    *'\t\n\r ,;"#(){}[]:-_01\\\0\ufeff\xa0\x85\u2028é',
    "good",
    "bad",
    "text",
    "sentence",
    '{"text": "a"}',
    "\tO\n",
    "B-X",
    "1\tw\t_\tPROPN\t_\t_\t0\t_\t_\t",
    "Entity=(1-x",
    "1)",
]


def read_prediction_rows(task_name, path):
    return list(open_prediction_input(TASKS[task_name], path, PredictOptions()).rows)


READERS_BY_FILE_NAME = {
    "a.txt": lambda path: list(
        split_into_shards(find_sources([str(path)], "train"), ParseOptions(), None)
    ),
    "a.jsonl": lambda path: read_pairs([path]),
    "a.csv": lambda path: read_pairs([path]),
    "b.csv": lambda path: read_prediction_rows("mrpc", path),
    "b.tsv": lambda path: read_prediction_rows("cola", path),
    "b.txt": lambda path: read_prediction_rows("cola", path),
    "c.txt": lambda path: read_prediction_rows("ner", path),
    "a.conllu": read_entities,
    "dict.txt": read_dictionary,
    "merges.txt": read_merges,
}


@pytest.mark.parametrize("file_name", READERS_BY_FILE_NAME)
@settings(max_examples=150)
@given(st.lists(st.sampled_from(TEXT_FRAGMENTS), max_size=30))
def test_reader_returns_result_or_error_with_file_name(tmp_path, file_name, fragments):
    path = tmp_path / file_name
    path.write_bytes("".join(fragments).encode())
    try:
        READERS_BY_FILE_NAME[file_name](path)
    except InputError as error:
        assert file_name in str(error)


@given(st.text(st.sampled_from("aZé1 .,'’-@#&/:n't(猫")))
def test_split_words_preserves_every_character(text):
    assert "".join(split_words(text).forms) == remove_whitespace(text)


def test_read_merges_ignores_byte_order_mark_and_line_endings(tmp_path):
    path = tmp_path / "merges.txt"
    path.write_bytes("\ufeff#version: 0.2\r\nĠ t\r\n \r\nh e \r\n".encode())
    assert read_merges(path) == [["Ġ", "t"], ["h", "e"]]


def test_read_merges_reports_malformed_line(tmp_path):
    path = tmp_path / "merges.txt"
    path.write_text("a b\nc\n")
    with pytest.raises(InputError, match=r"merges\.txt:2: expected two"):
        read_merges(path)
