"""Recognition of files that are plainly not prose, which would otherwise be parsed as raw text."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from synclm_fairseq.corpus.readers.detokenize import UNSPACED_SCRIPT_PATTERN

_EXTRACT_TEXT = "Extract its text"
_WRITE_WORDS = "Write its words one sentence per line, and pass --layout words"
_TABLE_REMEDY = "Pass --format csv or --format tsv, and --text-column"
_MAX_WORD_LENGTH = 40
_MIN_FRACTION = 0.8  # of the lines or tokens that must have a pattern
_MIN_SAMPLE_SIZE = 10  # lines or tokens, for a rule that a short text could meet by chance


class NonProse(NamedTuple):
    """The content of a file that is not prose.

    Attributes:
        description: What the file is.
        remedy: What makes it readable, as an imperative clause.
    """

    description: str
    remedy: str


_LFS_POINTER = NonProse("a Git LFS pointer", "Download its content with `git lfs pull`")
_MARKUP = NonProse("HTML, XML or SGML", _EXTRACT_TEXT)
_TAGGED_WORDS = NonProse("a word and its tags on each line, without CoNLL-U trees", _WRITE_WORDS)
_TABLE = NonProse("a table of delimited columns", _TABLE_REMEDY)

# Each is searched for in the file's first lines, in this order.
_SIGNATURES = [
    (re.compile(pattern, re.MULTILINE), content)
    for pattern, content in [
        (r"\Aversion https://git-lfs\.", _LFS_POINTER),
        (r"\A\{\\rtf", NonProse("RTF", "Save it as plain text")),
        (r"\A%(PDF-|!PS)", NonProse("PDF or PostScript", _EXTRACT_TEXT)),
        (r"\A(%.*\n)*\\documentclass", NonProse("LaTeX", _EXTRACT_TEXT)),
        (r"\AWARC/\d", NonProse("a web archive", _EXTRACT_TEXT)),
        (r"\A\s*<(\?xml|!(?i:doctype)|(?i:html)|\w+ [\w:-]+=)", _MARKUP),
        (r"(?s)\A\s*<(?!s>)(\w+)>.*</\1>", _MARKUP),
        (
            r'\A\s*\[\s*(\{\s*"|\[\s*"|"[^"\n]*"\s*(,\s*"|\]\s*\Z))',
            NonProse("a JSON array", "Pass --format json"),
        ),
        (r"^A -?\d+ -?\d+\|\|\|", NonProse("M2 error annotation", _WRITE_WORDS)),
        (
            r"^#(BOS \d|FORMAT \d|BOT [A-Z]+$)",
            NonProse("a treebank in the NEGRA export format", "Convert it to bracketed trees"),
        ),
        (r"^# ::snt ", NonProse("AMR annotation", _EXTRACT_TEXT)),
        (r"\A(WEBVTT|\d+\n[\d:,.]+ --> )", NonProse("subtitles with time codes", _EXTRACT_TEXT)),
        (
            r"\A(#.*\n)*(\S+(\t\S+)+\s*\n|\S+( \S+){0,2} (O|[BI]-\S+)\n){5}",  # as in CoNLL-2003
            _TAGGED_WORDS,
        ),
    ]
]
_MARKUP_LINE_PATTERN = re.compile(r"</(?!s>)\w+>")
_HEADER_PATTERN = re.compile(r'(?:"?[A-Za-z_][\w.]*(?: \w+)?"?)?(?:([,;|])"?[A-Za-z_]\w*"?)+')
_DELIMITED_LINE_PATTERN = re.compile(r'^\d+[,;][^\s\d]|[^\s\d][,;]\d+$|^".*"[,;]"')
_TAG_PATTERN = re.compile(r"[A-Z][A-Z$]*(?:-\S+)?|[-_*]")
_TAGGED_TOKEN_PATTERN = re.compile(r".[/_|][A-Za-z.,:$]")
_PHRASE_START_PATTERN = re.compile(r"\([A-Z][^\s()]* ?(?=\()")


def identify_non_prose(prefix: str) -> NonProse | None:
    """Return what a file holds, or None if it may be prose. `prefix` is its first lines."""
    for pattern, content in _SIGNATURES:
        if pattern.search(prefix):
            return content
    # Comment lines precede the rows of many column formats.
    lines = [line.strip() for line in prefix.split("\n") if line.strip() and line[0] != "#"]
    rows = [line.split() for line in lines]
    tokens = [token for row in rows for token in row]
    if 2 * sum(bool(_MARKUP_LINE_PATTERN.search(line)) for line in lines) > len(lines):
        return _MARKUP
    if _is_table(lines):
        return _TABLE
    if _has_tag_columns(rows):
        return _TAGGED_WORDS
    if _is_prevalent([_is_single_word(row) for row in rows]):
        return NonProse("one word on each line", _WRITE_WORDS)
    if _is_prevalent([bool(_TAGGED_TOKEN_PATTERN.search(token)) for token in tokens]):
        return NonProse("words with attached tags, such as boat/NN", _WRITE_WORDS)
    if _is_prevalent([token.isdecimal() for token in tokens]):
        return NonProse("numbers, such as token ids", "Give the text that it was made from")
    if len(_PHRASE_START_PATTERN.findall(prefix)) > max(2, len(tokens) / 10):
        return NonProse("bracketed trees among other text", "Remove all but the trees")
    return None


def _is_prevalent(matches: Sequence[bool], min_sample_size: int = _MIN_SAMPLE_SIZE) -> bool:
    return len(matches) >= min_sample_size and sum(matches) >= _MIN_FRACTION * len(matches)


def _is_single_word(row: Sequence[str]) -> bool:
    is_short = len(row) == 1 and len(row[0]) <= _MAX_WORD_LENGTH
    return is_short and not UNSPACED_SCRIPT_PATTERN.search(row[0])


def _is_table(lines: Sequence[str]) -> bool:
    """Return whether `lines` have cells that are separated by tabs, or like those of CSV."""
    if _is_prevalent(["\t" in line for line in lines], min_sample_size=2):
        return True
    if _is_prevalent([bool(_DELIMITED_LINE_PATTERN.search(line)) for line in lines], 2):
        return True
    if len(lines) < 2 or not (match := _HEADER_PATTERN.fullmatch(lines[0])):
        return False
    # Line by line, since the sample may end inside a quoted cell.
    cell_counts = [len(next(csv.reader([line], delimiter=match[1]))) for line in lines]
    return cell_counts[0] > 2 or cell_counts[0] == Counter(cell_counts[1:]).most_common(1)[0][0]


def _has_tag_columns(rows: Sequence[Sequence[str]]) -> bool:
    """Return whether `rows` have one width, and end in a tag or have several numeric columns."""
    if not rows:
        return False
    ((width, _),) = Counter(map(len, rows)).most_common(1)
    return width > 1 and _is_prevalent(
        [len(row) == width and _has_tag_or_index(row) for row in rows]
    )


def _has_tag_or_index(row: Sequence[str]) -> bool:
    is_punctuation = not any(character.isalnum() for character in row[0] + row[-1])
    has_indices = sum(cell.isdecimal() or cell == "_" for cell in row) >= 2 and row[0].isdecimal()
    return is_punctuation or has_indices or bool(_TAG_PATTERN.fullmatch(row[-1]))
