"""The options of the corpus readers."""

from dataclasses import dataclass

from synclm_fairseq.corpus.readers.tables.options import TABLE_FORMATS, TableOptions
from synclm_fairseq.options import define_option

_FORMAT_CHOICES = (
    "auto",
    "text",
    "wikiextractor",
    *TABLE_FORMATS,
    "conllu",
    "conll2012",
    "brackets",
)
_LAYOUT_CHOICES = ("auto", "paragraphs", "wrapped", "sentences", "words")


@dataclass(frozen=True)
class TextOptions(TableOptions):
    """The format of a corpus's files, and the layout of their raw text."""

    format: str = define_option(
        "auto",
        "format of every input file; auto detects it from the extension and the first lines",
        *_FORMAT_CHOICES,
    )
    layout: str = define_option(
        "auto",
        "what a line of raw text holds: paragraphs, wrapped (part of a hard-wrapped paragraph), "
        "sentences, words (one sentence, already split into words), or auto, which detects "
        "paragraphs or wrapped",
        *_LAYOUT_CHOICES,
    )
    text_column: str = define_option(
        "",
        "column of a table that holds the text, by its name or its position from 1; else text",
        alias="text_field",
    )
