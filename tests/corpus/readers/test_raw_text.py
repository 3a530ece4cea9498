"""Raw text as passages."""

import textwrap

import pytest

from synclm_fairseq.corpus.readers.raw_text import MAX_PARAGRAPH_CHARACTERS
from tests.corpus.readers.sample_corpora import read_corpus, write_file


def read_passage_texts(directory, content, layout="auto"):
    path = write_file(directory / "a.txt", content)
    return [passage.text for passage in read_corpus(path, layout=layout)]


def test_read_json_lines_replaces_lone_surrogate(tmp_path):
    path = write_file(tmp_path / "a.jsonl", '{"text": "cut \\ud83d short"}')
    assert read_corpus(path) == [(True, "cut \ufffd short")]


def test_read_passages_joins_only_hard_wrapped_lines(tmp_path, demo_text):
    paragraphs = [" ".join(demo_text[start : start + 5]) for start in range(0, 100, 5)]
    for separator, indent in (("\n\n", ""), ("\n", "   ")):
        wrapped_text = separator.join(
            textwrap.fill(paragraph, 70, initial_indent=indent, break_on_hyphens=False)
            for paragraph in paragraphs
        )
        assert read_passage_texts(tmp_path, wrapped_text) == paragraphs
    unpunctuated_sentences = [sentence.rstrip(".") for sentence in demo_text]
    for lines in (demo_text, paragraphs, unpunctuated_sentences):
        assert read_passage_texts(tmp_path, "\n".join(lines)) == lines


@pytest.mark.parametrize("layout", ["paragraphs", "wrapped"])
@pytest.mark.parametrize("repeated_text", ["It is a short sentence. ", "word ", "x"])
def test_read_passages_splits_long_paragraph_without_loss(tmp_path, layout, repeated_text):
    text = repeated_text * (70_000 // len(repeated_text))
    content = textwrap.fill(text, 60) if layout == "wrapped" else text
    chunks = read_passage_texts(tmp_path, content, layout)
    assert max(map(len, chunks)) <= MAX_PARAGRAPH_CHARACTERS
    assert "".join(chunks).replace(" ", "") == text.replace(" ", "")
    if "." in repeated_text:
        assert all(chunk.endswith(".") for chunk in chunks)
