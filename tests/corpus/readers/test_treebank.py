"""Malformed treebank sentences."""

import contextlib
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from synclm_fairseq.corpus.readers.excerpt import Excerpt
from synclm_fairseq.corpus.readers.treebank import Entry, Paragraph
from synclm_fairseq.errors import InputError
from synclm_fairseq.preprocessing.worker import encode_paragraphs
from tests.corpus.readers.sample_corpora import (
    CONLLU_PATH,
    TREE_PATH,
    format_row,
    read_sentences,
    write_file,
)

# A valid sentence, and the first word of a second sentence that each case makes malformed.
CONLLU_PREFIX = format_row(1, "Go", 0) + "\n" + format_row(1, "a", 0)
VALID_TREE = "(S (V Go))\n"


@pytest.mark.parametrize(
    ("content_by_suffix", "message"),
    [
        (
            {"conllu": CONLLU_PREFIX + format_row(2, "b", 3) + format_row(3, "c", 2)},
            r"conllu:4: .*cycle",
        ),
        ({"conllu": CONLLU_PREFIX + format_row(2, "b", 7)}, r"conllu:4: the head '7' is out of"),
        ({"conllu": CONLLU_PREFIX + format_row(2, "b")}, r"conllu:4: the head '_' is out of"),
        ({"conllu": CONLLU_PREFIX + format_row(3, "b", 1)}, r"conllu:4: the word id is '3'"),
        ({"conllu": CONLLU_PREFIX + "2\tb\t1\n"}, r"conllu:4: 3 columns"),
        (
            {"conllu": CONLLU_PREFIX.replace("\n\n", "\n\n# constituency = (X (T b))\n")},
            r":3: .*not match",
        ),
        ({"ptb": VALID_TREE + "(S (NP (D a) (N b))\n"}, r"ptb:2: unbalanced"),
        ({"ptb": VALID_TREE + "(S (D a)) (N b))\n"}, r"ptb:2: unbalanced"),
        ({"ptb": VALID_TREE + "(S (D a)) b\n"}, r"ptb:2: the text 'b' is outside"),
        (
            {"conllu": CONLLU_PREFIX, "ptb": VALID_TREE + "(S (D the))\n"},
            r"ptb:2: the tree does not match its sentence: word 1 is 'a'.*conllu:3",
        ),
        ({"conllu": CONLLU_PREFIX, "ptb": VALID_TREE}, r"conllu:3: .*has no tree in"),
    ],
)
def test_read_sentence_reports_or_keeps_malformed_sentence(tmp_path, content_by_suffix, message):
    for suffix, content in content_by_suffix.items():
        write_file(tmp_path / f"a.{suffix}", content)
    with pytest.raises(InputError, match=message):
        read_sentences(tmp_path)
    valid, malformed = read_sentences(tmp_path, keep_malformed=True)
    assert valid.text == "Go"
    assert valid.no_tree_reason is None
    assert malformed.text.startswith("a")
    assert malformed.heads is None
    assert malformed.gap_depths is None
    assert malformed.no_tree_reason == "malformed"


CONLLU_SENTENCE = next(
    sentence
    for sentence in CONLLU_PATH.read_text(encoding="utf-8").split("\n\n")
    if "-" in sentence
)
BRACKETED_SENTENCE = TREE_PATH.read_text(encoding="utf-8").splitlines()[0]
REPLACEMENTS = [
    *["\t", "\n", " ", "(", ")", "#", "_", "-", "0", "1", "2-3", "99", ".", "²", "\xa0", "\x85"],
    *["SpacesAfter=\\uD800", "SpacesAfter=x\\", "SpaceAfter=No"],
]
# A relative position in the text, the count of characters to delete there, and their replacement.
MUTATIONS = st.tuples(st.floats(0, 1), st.integers(0, 6), st.sampled_from(REPLACEMENTS))


@settings(max_examples=400)
@given(is_bracketed=st.booleans(), mutations=st.lists(MUTATIONS, max_size=6))
def test_read_sentence_on_mutated_input_gives_input_error_or_aligned_streams(
    model, is_bracketed, mutations
):
    text = BRACKETED_SENTENCE if is_bracketed else CONLLU_SENTENCE
    for relative_position, deleted_count, replacement in mutations:
        start = int(relative_position * len(text))
        text = text[:start] + replacement + text[start + deleted_count :]
    excerpt = Excerpt("file", 1, text)
    entry = Entry(None, excerpt) if is_bracketed else Entry(excerpt, None)
    paragraphs = [Paragraph(is_document_start=True, entries=[entry, entry])]
    with contextlib.suppress(InputError):
        list(encode_paragraphs(paragraphs, model.vocabulary, Counter(), keep_malformed=False))
    (line,) = encode_paragraphs(paragraphs, model.vocabulary, Counter(), keep_malformed=True)
    assert len({len(stream.split()) for stream in line.streams.values()}) == 1
