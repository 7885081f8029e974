"""Tell a table's header and data from the titles above them and the remarks below.

A row is data if it has numbers in the columns where most rows have them: the `usual` columns.
"""

import csv
import re
from pathlib import Path

from emulator.base.messages import EmulatorError
from emulator.io.text import misfits
from emulator.io.text.cells import MISSING
from emulator.io.text.files import read_text
from emulator.io.text.header import column_names, header_in_comment
from emulator.io.text.rows import (
    Row,
    data_in,
    find_delimiter,
    padded,
    sample,
    split_lines,
    split_rows,
)
from emulator.io.text.table import Table

_DAMAGED_NUMBER = re.compile(r"#.*|[+-]?inf\w*|.*\d[.,]\d\d+\W*", re.I)  # #REF!, inf, about 1.25
_SUMMARY = re.compile(r"(grand )?total|sum|mean|average", re.I)


def read_table(path: Path, *, single_column: bool = False) -> Table:
    """Read a table. With `single_column`, lines such as `286,15` may hold one number each."""
    lines = split_lines(read_text(path))
    try:
        delimiter = find_delimiter(lines, single_column)
        rows = list(split_rows(lines, delimiter))
        if delimiter == "\t":
            rows = _without_spare_tabs(path.name, rows, lines)
        return _arrange(path.name, rows, lines, delimiter)
    except csv.Error as error:
        raise EmulatorError(f"{path.name} is not a table ({error}). Check its quotes.") from error


def _without_spare_tabs(name: str, rows: list[Row], lines: list[str]) -> list[Row]:
    """Drop the empty cells of a table whose columns were lined up by hand."""
    if all(all(row.cells) for row in rows):
        return rows
    closed_up = [row._replace(cells=[cell for cell in row.cells if cell]) for row in rows]
    data = _data_rows(name, closed_up, _usual_columns(name, closed_up))
    if data.start == 0:  # without a header, nothing says how many columns there are
        return rows
    with_header = rows[data.start - 1 : data.stop]
    return closed_up if misfits.are_lined_up_with_tabs(with_header, lines) else rows


def _arrange(name: str, rows: list[Row], lines: list[str], delimiter: str) -> Table:
    usual = _usual_columns(name, rows)
    data = _data_rows(name, rows, usual)
    misfits.refuse_open_quotes(name, rows[data.start :], lines, usual, delimiter)
    body = rows[data]
    above = rows[: data.start] or header_in_comment(lines, body[0], delimiter)
    header = column_names(above, body[0], lines, delimiter)
    body = [row for row in body if row.cells != header]  # files that were joined repeat it
    notes = [f"{name}, line {row.line} is not data and was left out." for row in rows[data.stop :]]

    width = max(len(header), *(len(row.cells) for row in body))
    leading = above[-1] if header else body[0]
    # Counted in the line itself, since the last columns may be there but have no names.
    announced = max(len(header), len(leading.cells), lines[leading.line - 1].count(delimiter) + 1)
    if delimiter == ",":
        misfits.refuse_surplus_commas(name, body, announced)
    elif delimiter == " ":
        misfits.refuse_short_rows(name, body, width)
    elif header:
        notes += misfits.notes_on_unnamed_numbers(name, body, announced)

    cells = [padded(row.cells, width) for row in body]
    return Table(
        name,
        header=padded(header, width),
        columns=[list(column) for column in zip(*cells, strict=True)],
        lines=[row.line for row in body],
        preamble="\n".join(lines[: body[0].line - 1]),
        notes=tuple(notes),
    )


def _usual_columns(name: str, rows: list[Row]) -> set[int]:
    """Return the columns that usually hold numbers."""
    patterns = [pattern for row in sample(rows) if (pattern := data_in(row.cells))]
    if not patterns:
        advice = (
            "Check that it has rows below its header, and is UTF-8." if rows else "It is empty."
        )
        raise EmulatorError(f"{name} holds no table of numbers. {advice}")
    return max(patterns, key=lambda pattern: patterns.count(pattern) * len(pattern))


def _data_rows(name: str, rows: list[Row], usual: set[int]) -> slice:
    """Find the rows between the header and the remarks."""
    cells = [row.cells for row in rows]
    first_full = next(k for k, row in enumerate(cells) if usual <= data_in(row))
    start = _start(cells, usual, first_full)
    end = _end(cells, usual, first_full)
    if start >= end:
        raise EmulatorError(f"{name} holds no table of numbers.")
    return slice(start, end)


def _is_partly_data(cells: list[str], usual: set[int]) -> bool:
    if usual & data_in(cells):
        return True
    one_column = usual == {0} and len(cells) == 1
    return one_column and (cells[0].lower() in MISSING or bool(_DAMAGED_NUMBER.fullmatch(cells[0])))


def _start(rows: list[list[str]], usual: set[int], first_full: int) -> int:
    """Find the first row of data. Rows with holes may come before the first full one."""
    start = first_full
    while start and _is_partly_data(rows[start - 1], usual):
        start -= 1
    full_width = [k for k in range(start) if len(rows[k]) == len(rows[first_full])]
    if full_width and len(rows[start - 1]) == 1:
        return full_width[-1] + 1  # a row with only a name lies below the header: it is data
    has_header = start > 0 and len(rows[start - 1]) > max(usual)
    if not has_header and len(rows[start]) > 1 and min(usual) not in data_in(rows[start]):
        return start + 1  # a header such as year,0,1,2
    return start


def _end(rows: list[list[str]], usual: set[int], first_full: int) -> int:
    """Find where the totals and remarks below the data begin."""

    def is_footer(cells: list[str]) -> bool:
        lone_text = sum(map(bool, cells)) == 1 and not _is_partly_data(cells, usual)
        return bool(_SUMMARY.fullmatch(cells[0])) or (lone_text and usual != {0})

    end = len(rows)
    while end > first_full + 1 and is_footer(rows[end - 1]):
        end -= 1
    return end
