"""Column layouts other than CoNLL-U's own, and rows whose words cannot be determined."""

import pytest

from synclm_fairseq.errors import InputError
from tests.corpus.readers.sample_corpora import (
    count_dropped,
    format_row,
    read_corpus,
    read_sentences,
    write_file,
)

WORDS = [("The", 2), ("owl", 3), ("slept", 0), (".", 3)]
CONLLU_NAMES = "ID FORM LEMMA UPOS XPOS FEATS HEAD DEPREL DEPS MISC"
VALID_SENTENCE = format_row(1, "Go", 0) + "\n"


def format_sentence(column_names):
    lines = []
    for word_id, (form, head) in enumerate(WORDS, 1):
        values = {"ID": word_id, "FORM": form, "HEAD": head, "PHEAD": 1, "DEPREL": "dep"}
        lines.append("\t".join(str(values.get(name, "_")) for name in column_names.split()))
    return "\n".join([*lines, "", ""])


@pytest.mark.parametrize("file_name", ["a.conllup", "a.conll", "a.txt"])
@pytest.mark.parametrize(
    ("column_names", "has_header"),
    [
        (f"{CONLLU_NAMES} PARSEME:MWE", True),
        ("ID HEAD NER FORM DEPREL", True),
        ("FORM DEPREL HEAD", True),
        (f"{CONLLU_NAMES} A B C D", False),
        ("ID FORM LEMMA PLEMMA POS PPOS FEAT PFEAT HEAD PHEAD DEPREL PDEPREL FILL PRED", False),
        ("ID FORM LEMMA CPOS POS FEATS HEAD DEPREL", False),
    ],
)
def test_conllu_reader_maps_columns_of_dialect(tmp_path, file_name, column_names, has_header):
    header = f"# global.columns = {column_names}\n" if has_header else ""
    path = write_file(tmp_path / file_name, header + format_sentence(column_names) * 2)
    expected = read_sentences(write_file(tmp_path / "b.conllu", format_sentence(CONLLU_NAMES)))
    assert expected[0].text == "The owl slept."
    assert expected[0].heads == [1, 2, -1, 2]
    assert read_sentences(path) == expected * 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("# global.columns = ID HEAD\n1\t0\n", r":1: global.columns has no FORM"),
        ("# global.columns = ID FORM HEAD\n1\tGo\t0\n2\tnow\n", r":3: 2 columns where"),
    ],
)
def test_conllu_reader_refuses_incomplete_conllu_plus(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_corpus(write_file(tmp_path / "a.conllup", content))


@pytest.mark.parametrize("whitespace", ["\n", "\n\n", " \n "])
def test_conllu_reader_joins_row_of_spacy_line_break(tmp_path, whitespace):
    content = (
        format_row(1, "Owls", 3, "SpaceAfter=No")
        + f"2\t{whitespace}\t{whitespace}\tSPACE\t_SP\t_\t1\tdep\t_\tSpaceAfter=No\n"
        + format_row(3, "sleep", 0)
    )
    (sentence,) = read_sentences(write_file(tmp_path / "a.conllu", content))
    assert sentence.text == "Owls sleep"
    assert sentence.heads == [2, 0, -1]
    with pytest.raises(InputError, match=f":{content.count(chr(10)) + 1}: the head '9'"):
        read_sentences(write_file(tmp_path / "a.conllu", content + format_row(4, "now", 9)))


@pytest.mark.parametrize(
    "row",
    [
        pytest.param("the rest of a text comment\n", id="prose"),
        pytest.param("2\t\n" + format_row(3, "c", 1), id="truncated row"),
        pytest.param("2-3\tdu\n" + format_row(2, "de") + format_row(3, "le"), id="short range"),
        pytest.param(format_row(2, "a\tb", 1), id="tab in form"),
        pytest.param(CONLLU_NAMES.replace(" ", "\t") + "\n", id="header"),
    ],
)
def test_keep_malformed_drops_sentence_with_undetermined_words(tmp_path, row):
    path = write_file(tmp_path / "a.conllu", VALID_SENTENCE + format_row(1, "a", 0) + row)
    with pytest.raises(InputError, match=r"a\.conllu:4: "):
        read_sentences(path)
    assert [sentence.text for sentence in read_sentences(path, keep_malformed=True)] == ["Go", ""]
    assert count_dropped(path, keep_malformed=True) == {
        "malformed sentences with undetermined words": 1
    }


def test_conllu_reader_counts_empty_nodes(tmp_path):
    path = write_file(tmp_path / "a.conllu", format_row(1, "Go", 0) + format_row("1.1", "go"))
    assert count_dropped(path) == {"empty nodes": 1}


PLACEHOLDER_SENTENCE = format_row(1, "_", 0) + format_row(2, "__", 1) + format_row(3, "_", 1) + "\n"


@pytest.mark.parametrize(
    ("file_name", "content", "line_number"),
    [
        ("a.conllu", PLACEHOLDER_SENTENCE, 1),
        ("a.conllu", VALID_SENTENCE + PLACEHOLDER_SENTENCE * 3 + VALID_SENTENCE, 3),
        ("a.ptb", "(S (NP (-NONE- *)) (DT _) (NN ___) (. _))\n", 1),
    ],
)
def test_read_source_refuses_treebank_without_text(tmp_path, file_name, content, line_number):
    with pytest.raises(InputError, match=f":{line_number}: .*distributed without its text"):
        read_corpus(write_file(tmp_path / file_name, content))


def test_read_source_keeps_occasional_sentence_of_underscores(tmp_path):
    path = write_file(tmp_path / "a.conllu", (PLACEHOLDER_SENTENCE + VALID_SENTENCE) * 3)
    assert [sentence.text for sentence in read_sentences(path)] == ["_ __ _", "Go"] * 3
