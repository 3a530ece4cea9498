"""Sample inputs for the reader tests, and functions that write and read them."""

import json
from collections import Counter
from typing import NamedTuple

from synclm_fairseq.corpus.readers.options import TextOptions
from synclm_fairseq.corpus.readers.sources import find_sources, read_source
from synclm_fairseq.corpus.readers.treebank import read_sentence
from synclm_fairseq.syntax.trees import Sentence
from tests.support.commands import DEMO

CONLLU_PATH = DEMO / "train" / "library.conllu"
TREE_PATH = DEMO / "train" / "library.ptb"

# Two documents of raw text, as (is_document_start, text).
EXPECTED_PASSAGES = [
    (True, "The cat sat on the mat. It didn't move."),
    (False, "Naïve 猫 <mask> \x07 👩\u200d👧."),
    (True, "A new story."),
]
_PARAGRAPHS = [text for _, text in EXPECTED_PASSAGES]
DOCUMENTS = ["\n".join(_PARAGRAPHS[:2]), _PARAGRAPHS[2]]
PLAIN_TEXT = "\n\n".join(DOCUMENTS) + "\n"
JSON_LINES = "".join(json.dumps({"id": 1, "text": document}) + "\n" for document in DOCUMENTS)


class ParsedParagraph(NamedTuple):
    is_document_start: bool
    sentences: list[Sentence]


def write_file(path, content):
    """Write the string `content` to `path` without newline translation, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode())
    return path


def format_row(word_id, form, head="_", misc="_"):
    """Return a CoNLL-U line with the columns `word_id`, `form`, `head` and `misc`."""
    return f"{word_id}\t{form}\t_\t_\t_\t_\t{head}\t_\t_\t{misc}\n"


def read_corpus(*paths, vocabulary=None, file_format="auto", **flags):
    """Return the passages or unparsed paragraphs of `paths`."""
    options = TextOptions(format=file_format, **flags)
    sources = find_sources([str(path) for path in paths], "train", options)
    return [item for source in sources for item in read_source(source, options, vocabulary)]


def read_treebank(*paths, keep_malformed=False):
    """Return a `ParsedParagraph` for each paragraph of the treebank `paths`."""
    return [
        ParsedParagraph(
            is_document_start,
            [read_sentence(entry, keep_malformed=keep_malformed) for entry in entries],
        )
        for is_document_start, entries in read_corpus(*paths)
    ]


def read_sentences(*paths, keep_malformed=False):
    """Return the sentences of the treebank `paths`, each of which must be a paragraph."""
    paragraphs = read_treebank(*paths, keep_malformed=keep_malformed)
    return [sentence for _, (sentence,) in paragraphs]


def count_dropped(path, *, keep_malformed=False):
    """Return the count of everything that is dropped from the treebank `path`, by rule."""
    drop_counts = Counter()
    for _, entries in read_corpus(path):
        for entry in entries:
            read_sentence(entry, keep_malformed=keep_malformed, drop_counts=drop_counts)
    return drop_counts
