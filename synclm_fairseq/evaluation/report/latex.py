"""A report's tables as LaTeX floats, for the packages booktabs and graphicx."""

import re
from collections.abc import Sequence
from itertools import batched

from synclm_fairseq.console import strip_control_characters
from synclm_fairseq.evaluation.report.markup import Table, TextStyle

_LATEX_ESCAPES = str.maketrans(
    {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        **{character: f"\\{character}" for character in "&%$#_{}"},
    }
)
# TeX would join these pairs into one dash, quotation mark or inverted mark.
_LIGATURE_PATTERN = re.compile(r"(?<=-)(?=-)|(?<=')(?=')|(?<=[`!?])(?=`)")
# A float cannot break across pages, so a longer table is split.
_MAX_NUMERIC_ROWS = 32
_MAX_EXAMPLE_ROWS = 10
_EXAMPLE_COLUMNS = r"p{0.4\linewidth}*{3}{p{0.16\linewidth}}"
_SHRINK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"


def _format_row(cells: Sequence[str]) -> str:
    return " & ".join(cell.strip() for cell in cells) + r" \\"


class LatexStyle(TextStyle):
    """A `table` environment for each table, with its notes in the caption."""

    significance_marker = r"\rlap{$^*$}"  # of zero width, so that the digits align
    preamble = (r"% These tables need \usepackage{booktabs,graphicx}.",)

    def escape_text(self, text: str) -> str:
        """Make `text` literal, on one line."""
        return _LIGATURE_PATTERN.sub("{}", strip_control_characters(text).translate(_LATEX_ESCAPES))

    def format_number(self, number: str, *, is_best: bool = False) -> str:
        """Give `number` a true minus sign, and set it in bold if it `is_best`."""
        text = re.sub("[+-]", r"$\g<0>$", number)
        return rf"\textbf{{{text}}}" if is_best else text

    def format_table(self, table: Table) -> str:
        """Return `table` as one float, or as several if it is too long for a page."""
        numeric_column_count = len(table.header) - table.text_column_count
        columns = "l" * table.text_column_count + "r" * numeric_column_count
        max_rows = _MAX_NUMERIC_ROWS
        if not numeric_column_count:
            columns = _EXAMPLE_COLUMNS
            max_rows = _MAX_EXAMPLE_ROWS
        full_caption = " ".join([f"{table.title}.", *table.notes])
        floats: list[str] = []
        for rows in batched(table.escaped_rows, max_rows):
            caption = f"{table.title}, continued." if floats else full_caption
            lines = [
                r"\begin{table}[htbp]",
                r"\centering",
                rf"\caption{{{self.escape_text(caption)}}}",
                r"\medskip",
                _SHRINK_TO_FIT,
                rf"\begin{{tabular}}{{{columns}}}",
                r"\toprule",
                _format_row([self.escape_text(name) for name in table.header]),
                r"\midrule",
                *map(_format_row, rows),
                r"\bottomrule",
                r"\end{tabular}}",
                r"\end{table}",
            ]
            floats.append("\n".join(lines))
        return "\n\n".join(floats)

    def format_ending(self, notes: Sequence[str], warnings: Sequence[str]) -> str:
        """Return the `warnings` as comments. The `notes` are already in the captions."""
        return "\n".join(f"% Warning: {strip_control_characters(warning)}" for warning in warnings)
