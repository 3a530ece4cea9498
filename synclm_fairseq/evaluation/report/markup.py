"""Tables in plain text and Markdown. Users' names and examples are escaped in each."""

from collections.abc import Sequence
from typing import NamedTuple

from tabulate import tabulate

from synclm_fairseq.console import escape_markdown, strip_control_characters


class Table(NamedTuple):
    """One table of a report.

    Attributes:
        title: The title, not yet escaped.
        header: The column titles, not yet escaped.
        escaped_rows: The cells, which may contain markup.
        text_column_count: This many leading columns are left-aligned, and the rest are numeric.
        notes: Sentences that explain the cells, for a format that has captions. Not yet escaped.
    """

    title: str
    header: Sequence[str]
    escaped_rows: Sequence[Sequence[str]]
    text_column_count: int
    notes: Sequence[str] = ()


class TextStyle:
    """Plain text, and the base class of the other output formats.

    Attributes:
        significance_marker: Follows a score that differs significantly from the baseline's.
        preamble: The sections before the first table.
    """

    significance_marker = "*"
    preamble: tuple[str, ...] = ()
    _table_format = "simple"  # its name in tabulate
    _title_template = "{}"
    _note_separator = "\n"

    def escape_text(self, text: str) -> str:
        """Make `text` literal, on one line."""
        return strip_control_characters(text)

    def format_number(self, number: str, *, is_best: bool = False) -> str:
        """Mark up `number`, which is in ASCII. It `is_best` if no other model's score is better."""
        return number

    def format_table(self, table: Table) -> str:
        """Return `table` with its title."""
        alignments = ["left"] * table.text_column_count
        alignments += ["right"] * (len(table.header) - table.text_column_count)
        text = tabulate(
            table.escaped_rows,
            headers=[self.escape_text(name) for name in table.header],
            tablefmt=self._table_format,
            disable_numparse=True,
            colalign=alignments,
            preserve_whitespace=True,  # a space replaces an absent marker, so that digits align
        )
        return f"{self._title_template.format(self.escape_text(table.title))}\n{text}"

    def format_ending(self, notes: Sequence[str], warnings: Sequence[str]) -> str:
        """Return what follows the tables: the `notes` of all of them, and the `warnings`."""
        lines = [*notes, *(f"Warning: {warning}" for warning in warnings)]
        return self._note_separator.join(map(self.escape_text, lines))


class MarkdownStyle(TextStyle):
    """Markdown with pipe tables."""

    significance_marker = r"\*"
    _table_format = "pipe"
    _title_template = "### {}\n"
    _note_separator = "\n\n"

    def escape_text(self, text: str) -> str:
        """Make `text` literal, on one line."""
        return escape_markdown(text)
