"""CoNLL-U, as parsers write it and as editors change it."""

import pytest

from synclm_fairseq.syntax.alignment import join_sentences
from tests.corpus.readers.sample_corpora import CONLLU_PATH, format_row, read_treebank, write_file


def remove_text_comments(text):
    return "".join(line for line in text.splitlines(keepends=True) if "# text" not in line)


@pytest.mark.parametrize(
    "edit",
    [
        pytest.param(lambda text: text.replace("\t", " "), id="spaces for tabs"),
        pytest.param(lambda text: text.replace("\n", "\n\n"), id="blank line after each row"),
        pytest.param(
            lambda text: text.replace("\n\n", "\n" + "\t" * 9 + "\n"), id="tab-only blank lines"
        ),
        pytest.param(remove_text_comments, id="no text comments"),
    ],
)
def test_conllu_reader_accepts_nonstandard_formatting(tmp_path, edit):
    edited_path = write_file(tmp_path / "a.conllu", edit(CONLLU_PATH.read_text(encoding="utf-8")))
    assert read_treebank(edited_path) == read_treebank(CONLLU_PATH)


def test_conllu_reader_handles_multiword_tokens_empty_nodes_and_spacing(tmp_path):
    tree = "(ROOT (S (NP (D Le) (N prix) (PP (P de) (NP (D le) (N pain)))) (PU :) (N 10 000)))"
    lines = [
        "# newdoc\n\n# newpar\n# text = Le prix du pain: 10 000\n",
        f"# constituency = {tree}\n",
        format_row(1, "Le", 2),
        format_row(2, "prix", 0),
        format_row("2.1", "est"),
        format_row("3-4", "du"),
        format_row(3, "de", 5),
        format_row(4, "le", 5),
        format_row(5, "pain", 2, "SpaceAfter=No"),
        format_row(6, ":", 2),
        format_row(7, "10 000", 2, r"SpacesAfter=\s\s"),
        "\n",
        format_row("1-2", "don't", misc="SpaceAfter=No"),
        format_row(1, "do"),
        format_row(2, "n't"),
        format_row(3, "#"),
    ]
    (paragraph,) = read_treebank(write_file(tmp_path / "a.conllu", "".join(lines)))
    assert paragraph.is_document_start
    assert join_sentences(paragraph.sentences) == "Le prix du pain: 10 000  don't#"
    french, english = paragraph.sentences
    assert french.word_ends == [2, 7, 10, 10, 15, 16, 23]
    assert french.heads == [1, -1, 4, 4, 1, 1, 1]
    assert french.gap_depths == [3, 3, 4, 5, 2, 2]
    assert english.word_ends == [2, 5, 6]
    assert english.heads is None
    assert english.gap_depths is None
