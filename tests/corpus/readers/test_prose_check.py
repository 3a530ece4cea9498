"""Files that are plainly not prose, and prose that resembles them."""

import pytest

from synclm_fairseq.corpus.readers.annotated_sentence import read_annotated_sentences
from synclm_fairseq.corpus.readers.file_formats import detect_file_format
from synclm_fairseq.errors import InputError
from tests.corpus.readers.sample_corpora import read_corpus, write_file


@pytest.mark.parametrize(
    ("content", "description"),
    [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0f\nsize 9\n", "Git LFS"),
        ("{\\rtf1\\ansi\n\\f0 Owls sleep.}", "RTF"),
        ("%PDF-1.7\n1 0 obj\n", "PDF"),
        ("% A draft\n\\documentclass{article}\n", "LaTeX"),
        ("WARC/1.0\nWARC-Type: conversion\n", "web archive"),
        ("<!DOCTYPE html>\nOwls sleep.\n", "HTML"),
        ("<DOC>\n<TEXT>\nOwls sleep.\nThey hunt.\nThey fly.\n</TEXT>\n</DOC>\n", "SGML"),
        ("<CHAPTER ID=1>\nResumption of the session\n", "SGML"),
        ("Title\n<p>Owls sleep.</p>\n<p>They hunt.</p>\n", "HTML"),
        ('[\n  {"text": "Owls sleep."}\n]', "JSON array"),
        ('["Owls sleep.", "They hunt."]', "JSON array"),
        ("S Owls sleeps .\nA 1 2|||R:VERB|||sleep|||REQUIRED|||-NONE-|||0\n", "M2"),
        ("%% A comment\n#BOS 1 0 0 1\nEulen\t\tNN\t--\tSB\t500\n#EOS 1\n", "NEGRA"),
        ("# ::id 1\n# ::snt Owls sleep.\n(s / sleep-01 :ARG0 (o / owl))\n", "AMR"),
        ("1\n00:00:01,000 --> 00:00:02,000\nOwls sleep.\n", "subtitles"),
        ('id,text\n1,"Owls sleep, mostly."\n', "table"),
        ("review;stars\nOwls sleep.;five\n", "table"),
        ("Owls sleep.,1\nThey hunt.,0\n", "table"),
        ("7\tOwls sleep.\n8\tThey hunt.\n", "table"),
        ("Owls NNS\nsleep VBP\n. .\n\n" * 4, "a word and its tags"),
        ("1 Owls 2 nsubj\n2 sleep 0 root\n\n" * 5, "a word and its tags"),
        ("Owls\nsleep\n.\n\n" * 4, "one word on each line"),
        ("The/at owl/nn slept/vbd ./.\n" * 3, "attached tags"),
        ("464 39610 21256 13\n" * 3, "token ids"),
        ("s1 (S (NP (N Owls)) (VP (V sleep)))\n" * 2, "bracketed trees among"),
    ],
)
def test_read_source_refuses_non_prose_unless_format_is_text(tmp_path, content, description):
    path = write_file(tmp_path / "a.txt", "\n" + content)
    with pytest.raises(InputError, match=rf"a\.txt:2: .*{description}.*--format text"):
        read_corpus(path)
    passages = read_corpus(path, layout="paragraphs", file_format="text")
    assert "".join(passage.text for passage in passages) == "".join(
        line.strip() for line in content.split("\n")
    )


@pytest.mark.parametrize(
    "content",
    [
        "<unk> said that the <unk> slept\n" * 20,
        "<s> Owls sleep. </s>\n" * 20,
        "\tOwls sleep by day.\n\tThey hunt at night.\n" * 10,
        "Owls, hawks, eagles\nThey hunt, fly, and sleep.\n",
        "1,000 owls were counted in 2,019\n12,500 were not.\n",
        "[1] Owls sleep.\n[2] They hunt.\n" * 10,
        '["Owls," he said.] They slept.\n',
        "(Applause) (Laughter) Thank you.\n" * 10,
        "# Owls\n\nThey use <b>silent</b> wings.\n\nThey hunt.\n\nThey sleep.\n",
        "猫头鹰在白天睡觉,晚上捕食。\n" * 20,
        "Sentence number 12 is here.\n" * 20,
        "I do n't know and/or care .\n" * 20,
        "Yes.\n",
    ],
)
def test_detect_file_format_accepts_prose(tmp_path, content):
    assert detect_file_format(write_file(tmp_path / "a.txt", content)) == "text"


def test_format_option_overrides_extension(tmp_path):
    path = write_file(tmp_path / "a.json", "(S (V Go))\n")
    assert read_corpus(path, file_format="text") == [(True, "(S (V Go))")]
    assert read_corpus(path, file_format="brackets")[0].entries[0].tree.text == "(S (V Go))"


def test_read_annotated_sentences_does_not_suggest_flags_of_parse(tmp_path):
    path = write_file(tmp_path / "a.export", "#BOS 1 0 0 1\n")
    with pytest.raises(InputError, match=r"NEGRA export format\.$"):
        read_annotated_sentences([str(path)], "trees")
