"""WikiExtractor's output."""

import bz2
import json

import pytest

from synclm_fairseq.corpus.readers.wikiextractor import remove_wiki_markup
from synclm_fairseq.errors import InputError
from tests.corpus.readers.sample_corpora import read_corpus, write_file

BODY = """&lt;templatestyles src="Note/styles.css" /&gt;
Owls &amp; hawks are &lt;a href="Bird%20of%20prey"&gt;raptors&lt;/a&gt;.

Section::::Size.
Most weigh &lt; 2 kg,&lt;br&gt;and HTML writes &amp;lt; for that. __NOTOC__
"""
BODY_LINES = [
    "Owls & hawks are raptors.",
    "Size.",
    "Most weigh < 2 kg, and HTML writes &lt; for that.",
]


def format_article(title, body):
    start_tag = f'<doc id="7" url="https://example.org/?curid=7" title="{title}">'
    return f"{start_tag}\n{title}\n\n{body}\n</doc>\n"


def test_wikiextractor_article_is_one_document_without_markup(tmp_path):
    content = format_article("Owl", BODY) + format_article('"Hoot" > 2', "A call.")
    write_file(tmp_path / "AA" / "wiki_00", content)
    (tmp_path / "AA" / "wiki_01.bz2").write_bytes(bz2.compress(content.encode()))
    expected = [
        (True, "Owl"),
        *[(False, line) for line in BODY_LINES],
        (True, '"Hoot" > 2'),
        (False, "A call."),
    ]
    assert read_corpus(tmp_path) == expected * 2


def test_wikiextractor_json_has_no_markup(tmp_path):
    record = {"id": "7", "revid": "9", "title": "Owl", "text": BODY}
    passages = read_corpus(write_file(tmp_path / "wiki_00", json.dumps(record)))
    assert [passage.text for passage in passages] == BODY_LINES


ARTICLE = format_article("Owl", "A bird.")
OPEN_ARTICLE = ARTICLE.removesuffix("</doc>\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ARTICLE + OPEN_ARTICLE, "wiki_00:6: this <doc> has no </doc>"),
        (OPEN_ARTICLE + ARTICLE, "wiki_00:1: this <doc> has no </doc>"),
        (ARTICLE + "INFO: Finished\n", "wiki_00:6: 'INFO: Finished' is outside any <doc>"),
    ],
)
def test_wikiextractor_reader_refuses_incomplete_article(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_corpus(write_file(tmp_path / "wiki_00", content))


def test_remove_wiki_markup_drops_footnote_with_its_text():
    text = 'Texas.&lt;ref name="a"&gt;Smith 2001&lt;/ref&gt; It&lt;ref name=b /&gt; is large.'
    assert remove_wiki_markup(text) == "Texas. It is large."
