"""Text tables: which rows are the header and the data, and which are titles and remarks.

`read_table` gives a `Table`, whose cells are still text, and which knows the line of each row.
Rows that do not fit are refused. `rows` has already turned the file into rows of cells.
"""

import csv
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from emulator.core.arrays import Array
from emulator.core.messages import EmulatorError
from emulator.core.units import is_unit
from emulator.io.rows import (
    MISSING,
    Row,
    data_in,
    find_delimiter,
    is_comment,
    is_datum,
    number,
    padded,
    plain,
    read_text,
    sample,
    split_lines,
    split_rows,
    split_unit,
    tidy,
)


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]  # one per column, empty where it has no name
    columns: list[list[str]]
    lines: list[int]  # where each row is in the file
    preamble: str = ""  # all that stands above the first row
    notes: tuple[str, ...] = ()
    row_word: str = "line"  # what messages call a row

    def place(self, row: int) -> str:
        """Name a row in a message."""
        return f"{self.name}, {self.row_word} {self.lines[row]}"

    def number(self, row: int, column: int) -> float:
        """Read a cell as a number, or as NaN if it is marked as missing."""
        cell = self.columns[column][row]
        if cell.lower() in MISSING:
            return math.nan
        value = number(cell)
        if value is None:
            raise EmulatorError(
                f"{self.place(row)}: {cell[:40]!r} is not a number. Write it like -1.25 or -1,25."
            )
        return value

    def take(self, rows: Sequence[int]) -> "Table":
        columns = [[cells[row] for row in rows] for cells in self.columns]
        return replace(self, columns=columns, lines=[self.lines[row] for row in rows])

    def with_first_row_as_header(self) -> "Table":
        header = [cells[0] for cells in self.columns]
        return replace(self.take(range(1, len(self.lines))), header=header)

    def skips_lines(self) -> bool:
        """Tell whether there are empty lines where a value could have stood."""
        # A spreadsheet may write an empty row as "".
        starts_late = self.lines[0] > 1 and not self.preamble.strip(' \n"')
        has_holes = self.lines[-1] - self.lines[0] >= len(self.lines)
        return starts_late or has_holes


def distinct_cells(column: list[str]) -> tuple[list[str], Array]:
    """Return a column's distinct cells, and which each row has. A long table has few of them."""
    import pandas as pd

    which, cells = pd.factorize(np.array(column, object))
    return cells.tolist(), which


def frame_table(frame: Any, name: str) -> Table:
    """Put a pandas DataFrame and its index in the form of a file, so that both read alike."""
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    parts = [(level.name, level) for level in levels] + list(frame.items())
    header = ["" if title is None else str(title) for title, _ in parts]
    columns = [_as_text(cells) for _, cells in parts]
    return Table(name, header, columns, list(range(1, len(frame) + 1)), row_word="row")


def _as_text(cells: Any) -> list[str]:
    """Write each distinct value of a Series or Index once."""
    hashable = cells.map(str) if cells.dtype == object else cells
    which, distinct = hashable.factorize(use_na_sentinel=False)
    if distinct.dtype.kind == "M":  # far quicker than one by one
        distinct = distinct.astype(str)
    return list(np.array([str(cell).strip() for cell in distinct.tolist()], object)[which].tolist())


# Tell a table's header and data from the titles above them and the remarks below.
#
# A row is data if it has numbers in the columns where most rows have them: the `usual` columns.

_DAMAGED_NUMBER = re.compile(r"#.*|[+-]?inf\w*|.*\d[.,]\d\d+\W*", re.I)  # #REF!, inf, about 1.25
END_LINES = 400  # at either end of a long table, where titles and remarks may be
_SUMMARY = re.compile(r"(grand )?total|sum|mean|average", re.I)


def read_table(path: Path, *, single_column: bool = False) -> Table:
    """Read a table. With `single_column`, lines such as `286,15` may hold one number each."""
    return parse_table(path.name, split_lines(read_text(path)), single_column)


def parse_table(name: str, lines: list[str], single_column: bool = False) -> Table:
    try:
        delimiter = find_delimiter(lines, single_column)
        return _read_long(name, lines, delimiter) or _read_row_by_row(name, lines, delimiter)
    except csv.Error as error:
        raise EmulatorError(f"{name} is not a table ({error}). Check its quotes.") from error


def _read_row_by_row(name: str, lines: list[str], delimiter: str) -> Table:
    rows = list(split_rows(lines, delimiter))
    if delimiter == "\t":
        rows = _without_spare_tabs(name, rows, lines)
    return _arrange(name, rows, lines, delimiter)


def _read_long(name: str, lines: list[str], delimiter: str) -> Table | None:
    """Judge a long table by its ends, and let pandas split the rest, if that is all plain rows."""
    middle = lines[END_LINES:-END_LINES]
    if len(middle) < END_LINES:
        return None
    if (
        delimiter == "\t"
        and len({line.count("\t") for line in lines[END_LINES // 2 : -END_LINES]}) > 1
    ):
        return None
    import pandas as pd

    try:
        ends = _read_row_by_row(name, lines[:END_LINES] + lines[-END_LINES:], delimiter)
        seam = ends.lines.index(END_LINES) + 1
        frame = pd.read_csv(
            io.StringIO("\n".join(middle)),
            sep=r"\s+" if delimiter == " " else delimiter,
            header=None,
            dtype=object,
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
        )
    except (EmulatorError, ValueError):
        return None
    width = len(ends.header)
    which, distinct = zip(*(pd.factorize(frame[k].to_numpy()) for k in frame), strict=True)
    cells = [np.array([*map(tidy, own)], object) for own in distinct]
    is_plain = (
        not ends.notes  # whose line numbers would be wrong
        and ends.lines[seam : seam + 1] == [END_LINES + 1]
        and len(frame) == len(middle)
        and len(cells) >= width
        and not any(cell for surplus in cells[width:] for cell in surplus)
        and all(cell and not is_comment(cell) and cell != ends.header[0] for cell in cells[0])
        and (delimiter != " " or all(cells[width - 1]))
    )
    if not is_plain:
        return None
    columns = [
        own[:seam] + cells[k][which[k]].tolist() + own[seam:] for k, own in enumerate(ends.columns)
    ]
    numbers = ends.lines[:seam] + list(range(END_LINES + 1, END_LINES + 1 + len(middle)))
    numbers += [line + len(middle) for line in ends.lines[seam:]]
    return replace(ends, columns=columns, lines=numbers)


def _without_spare_tabs(name: str, rows: list[Row], lines: list[str]) -> list[Row]:
    """Drop the empty cells of a table whose columns were lined up by hand."""
    if all(all(row.cells) for row in rows):
        return rows
    closed_up = [row._replace(cells=[cell for cell in row.cells if cell]) for row in rows]
    data = _data_rows(name, closed_up, _usual_columns(name, closed_up))
    if data.start == 0:  # without a header, nothing says how many columns there are
        return rows
    with_header = rows[data.start - 1 : data.stop]
    return closed_up if _are_lined_up_with_tabs(with_header, lines) else rows


def _arrange(name: str, rows: list[Row], lines: list[str], delimiter: str) -> Table:
    usual = _usual_columns(name, rows)
    data = _data_rows(name, rows, usual)
    _refuse_open_quotes(name, rows[data.start :], lines, usual, delimiter)
    body = rows[data]
    above = rows[: data.start] or _header_in_comment(lines, body[0], delimiter)
    header = _column_names(above, body[0], lines, delimiter)
    body = [row for row in body if row.cells != header]  # files that were joined repeat it
    notes = [f"{name}, line {row.line} is not data and was left out." for row in rows[data.stop :]]

    width = max(len(header), *(len(row.cells) for row in body))
    leading = above[-1] if header else body[0]
    # Counted in the line itself, since the last columns may be there but have no names.
    announced = max(len(header), len(leading.cells), lines[leading.line - 1].count(delimiter) + 1)
    if delimiter == ",":
        _refuse_surplus_commas(name, body, announced)
    elif delimiter == " ":
        _refuse_short_rows(name, body, width)
    elif header:
        _refuse_unnamed_numbers(name, body, announced)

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


# Take the names of a table's columns from the rows above its data.

# What a row of units may hold.
_UNIT = re.compile(
    r"[(\[].*|-?|units?"  # anything in brackets, or no unit
    r"|k|kelvin|(°|deg\w*)[ _]?\w*|c"
    r"|y|yrs?|years?|[ymd]{2,4}([-/.]?[ymd]{2,4}){1,2}"
    r"|%|pp[mbt]v?( \w+)?|w ?m\W*2|[gmpt][tg] ?[cs]\w*|[\w ]{1,8}/\w{1,4}(\^\d)?",
    re.I,
)
_NAME_AND_UNIT = re.compile(r"\S+(?: [(\[][^)\]]*[)\]])?")  # such as "tas (K)"


def _header_in_comment(lines: list[str], first: Row, delimiter: str) -> list[Row]:
    """NumPy writes the header as the last comment above the `first` row of data."""
    comments = [line.strip().lstrip("#") for line in lines[: first.line - 1] if "#" in line]
    rows = split_rows(comments[-1:], delimiter)
    return [Row(first.line, row.cells) for row in rows if len(row.cells) == len(first.cells)]


def _column_names(above: list[Row], first: Row, lines: list[str], delimiter: str) -> list[str]:
    """Take the names from the last row above the data. Return none if that row is a title."""
    if not above:
        return []
    names = above[-1].cells
    are_units = all(_UNIT.fullmatch(plain(name)) or is_unit(name) for name in names)
    if are_units and len(above) > 1 and len(above[-2].cells) >= len(names):
        names = _with_units(above[-2].cells, names)
    elif delimiter == " ":
        names = _NAME_AND_UNIT.findall(" ".join(name.replace(" ", "_") for name in names))

    width = len(first.cells)
    if len(names) == width - 1 and _has_row_names(above[-1], first, lines, delimiter):
        return ["", *names]
    is_short = len(names) == 1 < width or 2 * len(names) < width
    is_title = is_short or (delimiter == " " and len(names) != width)
    return [] if is_title else names


def _has_row_names(header: Row, first: Row, lines: list[str], delimiter: str) -> bool:
    """R writes no heading above its row names. They count from 1, or are quoted unlike numbers."""
    line = lines[first.line - 1]
    last_is_unnamed = lines[header.line - 1].count(delimiter) == line.count(delimiter)
    if delimiter == "," or (delimiter != " " and last_is_unnamed):
        return False
    bare = line.strip(f"{delimiter} ")
    return first.cells[0] == "1" or (bare.startswith('"') and not bare.endswith('"'))


def _with_units(names: list[str], units: list[str]) -> list[str]:
    bare = padded([unit.strip("()[]-") for unit in units], len(names))
    pairs = zip(names, bare, strict=True)
    return [
        name if unit in ("", split_unit(name)[1]) else f"{name} ({unit})" for name, unit in pairs
    ]


# Rows that do not fit their table. Read as they stand, they would put values in wrong columns.


def _refuse_open_quotes(
    name: str, body: list[Row], lines: list[str], usual: set[int], delimiter: str
) -> None:
    """A stray quote or a ditto mark opens a cell, which swallows the rows below it.

    usual: the columns in which a row of data has numbers.
    """
    for row in body:
        if row.height == 1:
            continue
        start = row.line - row.height
        unquoted = [line.replace('"', "") for line in lines[start : row.line]]
        if sum(usual <= data_in(part.cells) for part in split_rows(unquoted, delimiter)) > 1:
            raise EmulatorError(
                f'{name}, line {start + 1} opens a quote (") that hides the rows below it. '
                "Close it or remove it."
            )


def _refuse_surplus_commas(name: str, body: list[Row], width: int) -> None:
    """A surplus comma is a decimal one, which has split a value in two."""
    for row in body:
        if len(row.cells) > width:
            raise EmulatorError(
                f"{name}, line {row.line} has too many values. Give each column a name, and use "
                "semicolons beside decimal commas."
            )


def _refuse_short_rows(name: str, body: list[Row], width: int) -> None:
    """Between spaces, there is no telling which value is absent."""
    for row in body:
        if len(row.cells) < width:
            raise EmulatorError(
                f"{name}, line {row.line} has too few values. Give each column a name and a "
                "value, or NaN where it is missing."
            )


def _refuse_unnamed_numbers(name: str, body: list[Row], width: int) -> None:
    """Numbers beyond the header may be a further column, or a sign that all have shifted."""
    for row in body:
        if any(map(is_datum, row.cells[width:])):
            raise EmulatorError(
                f"{name}, line {row.line} has too many values for its header. Give each column a "
                "name, or remove the surplus."
            )


def _are_lined_up_with_tabs(rows: list[Row], lines: list[str]) -> bool:
    """Tell whether a header and its rows were typed with as many tabs as look right.

    A program writes one tab between cells, so there two tabs enclose a missing value.
    """
    if not rows[0].cells[0]:  # the unnamed index of a DataFrame
        return False
    filled = {sum(map(bool, row.cells)) for row in rows}
    tabs = {lines[row.line - 1].count("\t") for row in rows}
    return len(filled) == 1 and len(tabs) > 1
