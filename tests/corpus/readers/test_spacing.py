"""Detokenization of treebanks whose text is only their tokens joined by spaces."""

import re

import pytest

from synclm_fairseq.corpus.readers.annotated_sentence import read_annotated_sentences
from tests.corpus.readers.sample_corpora import read_sentences, write_file
from tests.support.commands import DEMO, run_synclm

TOKENS = ["``", "Owls", "do", "n't", "sleep", "(", "much", ")", ".", "''"]


def format_sentence(tokens, comment=""):
    rows = [
        f"{index}\t{token}\t_\t_\t_\t_\t{int(index > 1)}\t_\t_\t_\n"
        for index, token in enumerate(tokens, 1)
    ]
    return comment + "".join(rows) + "\n"


@pytest.mark.parametrize("comment", ["", f"# text = {' '.join(TOKENS)}\n"])
def test_treebank_without_spacing_is_detokenized(tmp_path, comment):
    (sentence,) = read_sentences(
        write_file(tmp_path / "a.conllu", format_sentence(TOKENS, comment))
    )
    assert sentence.text == '"Owls don\'t sleep (much)."'
    assert [sentence.text[:end][-1] for end in sentence.word_ends] == list('"sotp(h)."')


def test_read_annotated_sentences_detokenizes_like_parse(tmp_path):
    paths = [str(write_file(tmp_path / "a.conllu", format_sentence(TOKENS)))]
    (sentence,) = read_annotated_sentences(paths, "heads")
    assert sentence.text == read_sentences(*paths)[0].text
    assert sentence.forms == TOKENS
    assert read_annotated_sentences(paths, "heads", detokenize=False)[0].text == " ".join(TOKENS)


def test_treebank_with_any_original_spacing_is_kept(tmp_path):
    content = format_sentence(TOKENS) * 3 + format_sentence(["Hi", "!"], "# text = Hi!\n")
    sentences = read_sentences(write_file(tmp_path / "a.conllu", content))
    assert [sentence.text for sentence in sentences] == [" ".join(TOKENS)] * 3 + ["Hi!"]


def test_parse_restores_spacing_and_reports_it(roberta, tmp_path):
    content = (DEMO / "valid" / "kite.conllu").read_text("utf-8")
    tokenized = re.sub(r"^# text = .*\n", "", content, flags=re.M).replace("SpaceAfter=No", "_")
    outputs = {}
    for name, text in (("original", content), ("tokenized", tokenized)):
        path = write_file(tmp_path / f"{name}.conllu", text)
        flags = ["--train", path, "--tokenizer", roberta, "--out", tmp_path / name]
        outputs[name] = run_synclm("parse", *flags).out
    assert "Detokenized sentences" in outputs["tokenized"]
    assert "Detokenized sentences" not in outputs["original"]
    expected = (tmp_path / "original" / "train.tokens").read_text()
    assert (tmp_path / "tokenized" / "train.tokens").read_text() == expected
