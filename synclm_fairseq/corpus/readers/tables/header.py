"""The header of a CSV, TSV or xlsx file: which row it is, and whether later rows fit it."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set

from synclm_fairseq.corpus.readers.tables.table import Row, is_empty_cell, normalize_column_name
from synclm_fairseq.errors import InputError

HEAD_ROW_COUNT = 50  # the rows that are examined for the header and the delimiter
_MAX_TITLE_ROWS = 10

type MalformedRowHandler = Callable[[InputError], None]


def get_cell_names(row: Row) -> list[str]:
    """Return the cells of `row` as column names."""
    return ["" if is_empty_cell(cell) else str(cell).strip() for cell in row.cells]


def _count_filled_cells(row: Row) -> int:
    return sum(not is_empty_cell(cell) for cell in row.cells)


def has_expected_name(row: Row, expected_keys: Set[str]) -> bool:
    """Return whether a cell of `row` is among the normalized column names `expected_keys`."""
    return not expected_keys.isdisjoint(map(normalize_column_name, get_cell_names(row)))


def find_header_index(head_rows: Sequence[Row], expected_keys: Set[str]) -> int | None:
    """Return the index of the header in `head_rows`, or None if they are all blank.

    The header is the first row that is not blank, unless titles precede it. Rows are titles if
    they have fewer cells than a row with an expected name that follows them.

    Args:
        head_rows: The first rows of a file, blank ones included.
        expected_keys: The normalized column names that the caller will look up.
    """
    indices = [index for index, row in enumerate(head_rows) if not row.is_blank]
    indices = indices[: _MAX_TITLE_ROWS + 1]
    cell_counts = [_count_filled_cells(head_rows[index]) for index in indices]
    for title_count, index in enumerate(indices):
        if not has_expected_name(head_rows[index], expected_keys):
            continue
        are_narrower = all(count < cell_counts[title_count] for count in cell_counts[:title_count])
        # Above a single column, only a blank row, a # or being alone tells a title from data.
        above = head_rows[index - 1] if index else None
        is_set_apart = above is not None and (above.is_blank or str(above.cells[0])[:1] == "#")
        if are_narrower or is_set_apart or cell_counts[: title_count + 1] == [1, 1]:
            return index
    for index, cell_count in zip(indices, cell_counts, strict=True):
        if cell_count > 1:
            return index
        # Without an expected name, a title is a first cell that padding or a blank row follows.
        row = head_rows[index]
        is_followed_by_blank = index + 1 < len(head_rows) and head_rows[index + 1].is_blank
        if is_empty_cell(row.cells[0]) or not (len(row.cells) > 1 or is_followed_by_blank):
            break
    return indices[0] if indices else None


def count_used_columns(rows: Iterable[Row]) -> int:
    """Return the number of columns of `rows`, without the trailing ones that are always empty."""
    return max(
        (
            position
            for row in rows
            for position, cell in enumerate(row.cells, 1)
            if not is_empty_cell(cell)
        ),
        default=0,
    )


def check_rows(
    rows: Iterable[Row],
    column_names: Sequence[str],
    min_cell_count: int,
    on_malformed_row: MalformedRowHandler | None,
) -> Iterator[Row]:
    """Yield the `rows` that fit the header, without repetitions of it.

    Args:
        rows: The rows below the header.
        column_names: The header. Cells beyond it must be empty, and are dropped.
        min_cell_count: The fewest cells that a row may have, unless it is blank.
        on_malformed_row: Receives the error for each row that does not fit, which is then skipped.
            With None, the error is raised.
    """
    column_count = len(column_names)
    header = [name.casefold() for name in column_names]
    # In a single column, a cell that equals the header may well be data.
    can_repeat = sum(map(bool, header)) > 1
    for row in rows:
        cell_count = len(row.cells)
        has_excess = not all(map(is_empty_cell, row.cells[column_count:]))
        if has_excess or (cell_count < min_cell_count and not row.is_blank):
            remedy = " Put a cell that contains the delimiter in quotes." if has_excess else ""
            error = InputError(
                f"{row.location}: {cell_count} column{'s' * (cell_count != 1)} under a header of "
                f"{column_count}.{remedy}"
            )
            if on_malformed_row is None:
                raise error
            on_malformed_row(error)
            continue
        if cell_count > column_count:
            row = row._replace(cells=row.cells[:column_count])
        if not (can_repeat and _repeats_header(row, header)):
            yield row


def _repeats_header(row: Row, header: Sequence[str]) -> bool:
    """Return whether `row` is the case-folded `header`, as where files were concatenated."""
    return len(row.cells) > 1 and all(
        str("" if cell is None else cell).strip().casefold() == name
        for cell, name in zip(row.cells, header, strict=False)
    )
