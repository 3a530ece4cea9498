"""OntoNotes in the columns of CoNLL-2012."""

import pytest

from synclm_fairseq.errors import InputError
from tests.corpus.readers.sample_corpora import read_corpus, read_sentences, write_file

ROWS = [
    ("Owls", "NNS", "(TOP(S(NP*)"),
    ("-LRB-", "-LRB-", "(PRN*"),
    ("#", "#", "*"),
    (")", "-RRB-", "*)"),
    ("do", "VBP", "(VP*"),
    ("n't", "RB", "*)"),
    ("/.", ".", "*))"),
]
TREE = "(TOP (S (NP (N Owls)) (PRN (X -LRB-) (X #) (X -RRB-)) (VP (V do) (R n't)) (. .)))"


def format_part(document_id, part_number, rows=ROWS, separator="   "):
    lines = [
        separator.join(
            [document_id, str(part_number), str(index), *row, "-", "-", "(ARG0*)", "(3)"]
        )
        for index, row in enumerate(rows)
    ]
    header = f"#begin document ({document_id}); part {part_number:03}"
    return "\n".join([header, *lines, "", "#end document", ""])


@pytest.mark.parametrize("file_name", ["a.v4_gold_conll", "a.v4_auto_conll", "a.conll", "a.txt"])
@pytest.mark.parametrize("separator", ["   ", "\t"])
def test_conll2012_reader_matches_bracket_reader(tmp_path, file_name, separator):
    parts = [("bc/01", 0), ("bc/01", 1), ("bc/02", 0)]
    content = "".join(format_part(*part, separator=separator) for part in parts)
    path = write_file(tmp_path / file_name, content)
    expected = read_sentences(write_file(tmp_path / "b.ptb", TREE))
    assert expected[0].text == "Owls (#) don't."
    assert read_sentences(path) == expected * 3
    assert [paragraph.is_document_start for paragraph in read_corpus(path)] == [True, False, True]


def test_find_sources_takes_only_gold_files_of_ontonotes_directory(tmp_path):
    for suffix in ("v4_gold_conll", "v4_auto_conll", "v4_gold_skel"):
        write_file(tmp_path / f"a.{suffix}", format_part("nw/01", 0))
    assert len(read_sentences(tmp_path)) == 1


@pytest.mark.parametrize("parse_bits", [("(NOPARSE*", "*)"), ("*", "*"), ("-", "-")])
def test_conll2012_reader_gives_unparsed_sentence_no_tree(tmp_path, parse_bits):
    rows = [(word, "XX", bit) for word, bit in zip(["Owls", "sleep"], parse_bits, strict=True)]
    (sentence,) = read_sentences(write_file(tmp_path / "a.conll", format_part("a", 0, rows)))
    assert sentence.text == "Owls sleep"
    assert sentence.gap_depths is None


def test_conll2012_reader_takes_arabic_word_without_its_analysis(tmp_path):
    content = format_part("a", 0, [("بومة#buwmap#bwmp#buwm+ap", "NOUN", "(TOP*)")])
    assert read_sentences(write_file(tmp_path / "a.conll", content))[0].text == "بومة"


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ("0   4   do", "0   5   do", r"a\.conll:6: the word index is 5 where 4"),
        ("(VP*", "VP", r"a\.conll:6: expected the CoNLL-2012 columns"),
        ("(VP*", "(VP(VP*", r"a\.conll:2: unbalanced brackets"),
    ],
)
def test_conll2012_reader_error_names_line(tmp_path, old_text, new_text, message):
    path = write_file(tmp_path / "a.conll", format_part("a", 0).replace(old_text, new_text))
    with pytest.raises(InputError, match=message):
        read_sentences(path)


def test_conll2012_reader_refuses_skeleton(tmp_path):
    content = format_part("a", 0, [("[WORD]", tag, parse_bit) for _, tag, parse_bit in ROWS])
    with pytest.raises(InputError, match=r"skel:2: .*distributed without its text"):
        read_corpus(write_file(tmp_path / "a.v4_gold_skel", content))


def test_conll2012_reader_removes_marker_of_filled_pause(tmp_path):
    rows = ["doc 0 0 %um UH (TOP(S*", "doc 0 1 5 CD *", "doc 0 2 % NN *))"]
    path = write_file(tmp_path / "a.gold_conll", "\n".join(rows))
    assert [sentence.text for sentence in read_sentences(path)] == ["um 5%"]
