"""The flags that say how labelled data is read. `synclm --help` imports this module."""

from dataclasses import dataclass

from synclm_fairseq.corpus.readers.tables.options import LabelColumnOptions
from synclm_fairseq.options import define_option

NO_LABEL_SEPARATOR = "none"


@dataclass(frozen=True)
class DataOptions(LabelColumnOptions):
    """The columns of a task's files, and the form of their labels."""

    sentence_column: str = define_option(
        "", "with a word in each row, the column that identifies its sentence; else blank rows do"
    )
    label_separator: str = define_option(
        "", f"the text between the labels in a cell, such as '|', or '{NO_LABEL_SEPARATOR}'"
    )
    label_names: tuple[str, ...] = define_option((), "the names of the integer labels 0, 1, ...")
    skip_bad_rows: bool = define_option(False, "skip malformed rows of a training table of texts")
