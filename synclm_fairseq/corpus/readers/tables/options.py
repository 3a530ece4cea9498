"""The flags of every command that reads a table. `synclm --help` imports this module."""

from dataclasses import dataclass

from synclm_fairseq.options import define_option, validate_option

TABLE_FORMATS = ("csv", "tsv", "json", "jsonl", "parquet", "xlsx")
_COLUMN_HELP = "by its name or its position from 1"


@dataclass(frozen=True)
class TableOptions:
    """How the bytes of a file become rows."""

    format: str = define_option(
        "auto", "file format; auto takes it from the extension", "auto", *TABLE_FORMATS, "text"
    )
    encoding: str = define_option("utf-8", "character encoding, such as cp1252 or utf-16")
    quotes: str = define_option(
        "auto",
        'whether " encloses a cell of a CSV or TSV file (csv) or is an ordinary character (text)',
        "auto",
        "csv",
        "text",
    )
    sheet: str = define_option("", f"worksheet of an xlsx file, {_COLUMN_HELP}")
    no_header: bool = define_option(False, "the first row of a CSV, TSV or xlsx file is data")


@dataclass(frozen=True)
class TextColumnOptions(TableOptions):
    """A table with one text or a pair of texts in each row."""

    text_column: tuple[str, ...] = define_option(
        (), f"column of the text, {_COLUMN_HELP}; two columns for a pair of texts"
    )

    def __post_init__(self) -> None:
        validate_option(self, len(self.text_column) <= 2, "text_column", "one or two columns")


@dataclass(frozen=True)
class LabelColumnOptions(TextColumnOptions):
    """A table of labelled texts."""

    label_column: str = define_option(
        "", f"column of the labels, {_COLUMN_HELP}; A,B,C for columns of 0 and 1"
    )


@dataclass(frozen=True)
class PairColumnOptions(TableOptions):
    """A table of minimal pairs."""

    good_column: str = define_option("", f"column of the acceptable sentence, {_COLUMN_HELP}")
    bad_column: str = define_option("", f"column of the unacceptable sentence, {_COLUMN_HELP}")
