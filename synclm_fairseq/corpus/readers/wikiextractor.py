"""The output of WikiExtractor: articles in `<doc>` elements, with a paragraph on each line."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import unescape

from synclm_fairseq.errors import InputError
from synclm_fairseq.files import read_lines

ARTICLE_START_PATTERN = re.compile(r'<doc id="[^"]*" .*\btitle=".*">')
_ARTICLE_END = "</doc>"
_LINE_BREAK_TAG_PATTERN = re.compile(r"<br\s?/?>")
# What WikiExtractor adds with --links, --sections and --lists, and the wiki markup that it misses.
_MARKUP_PATTERN = re.compile(
    r'<a href="[^"<>]*">|</a>|^(?:Section::::|BULLET::::-?)'
    r"|<ref\b[^<>]*(?<!/)>[^<]*</ref>"  # a footnote, with its text
    r"|</?(?:templatestyles|onlyinclude|includeonly|noinclude|nowiki|poem|ref|section)\b[^<>]*>"
    r"|__(?:NOTOC|TOC|FORCETOC|NOEDITSECTION|NOINDEX|DISAMBIG)__",
    re.MULTILINE,
)


def remove_wiki_markup(text: str) -> str:
    """Return the article `text` without WikiExtractor's HTML escapes and its remaining markup."""
    text = unescape(text)
    return _MARKUP_PATTERN.sub("", _LINE_BREAK_TAG_PATTERN.sub(" ", text))


def read_article_lines(path: Path) -> Iterator[str | None]:
    """Yield the lines of each article in the file `path`, and None after each article.

    Raises:
        InputError: If there is text outside an article, or an article is not closed.
    """
    start_line_number = None  # of the open article
    for line_number, line in read_lines(path):
        line = line.strip()
        is_article_start = ARTICLE_START_PATTERN.fullmatch(line)
        if start_line_number is None:
            if is_article_start:
                start_line_number = line_number
            elif line:
                raise InputError(f"{path}:{line_number}: {line[:40]!r} is outside any <doc>.")
        elif is_article_start:
            break
        elif line == _ARTICLE_END:
            start_line_number = None
            yield None
        else:
            yield remove_wiki_markup(line)
    if start_line_number is not None:
        raise InputError(
            f"{path}:{start_line_number}: this <doc> has no {_ARTICLE_END}. Is the file truncated?"
        )
