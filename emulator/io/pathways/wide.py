"""The series in a table whose years run across it: one in each row, as IAMC and scmdata have."""

import re
from dataclasses import replace
from functools import partial

import numpy as np

from emulator.base.arrays import Array
from emulator.base.messages import EmulatorError
from emulator.io.pathways.annual import Record, stamped_at_end
from emulator.io.pathways.choice import Candidate
from emulator.io.pathways.columns import LABEL_NAME, counts_rows, is_numeric, read_numbers
from emulator.io.pathways.preferences import fold, label_key
from emulator.io.pathways.stamps import (
    TIME_NAME,
    are_dates,
    count_years,
    holds_years,
    read_times,
    without_thousands_marks,
)
from emulator.io.text import MISSING, Table

_SPOILT_YEAR = re.compile(r"\d{4}|^#|^inf(inity)?$", re.I)  # such as "2010*" or "#REF!"


def as_wide(table: Table) -> Table | None:
    """Return the table with its years as headings, if they run across it."""
    # A header of years looks like data, so it may have been read as the first row.
    for reading in map(_with_plain_years, (table, table.with_first_row_as_header())):
        if _has_column_of_years(reading):
            return None
        if count_years(reading.header) > 1:
            return reading
    return None


def _with_plain_years(table: Table) -> Table:
    """Beside headings such as Scenario and Unit, 1.850 is a year and not a value."""
    if not any(LABEL_NAME.fullmatch(label_key(title)) for title in table.header):
        return table
    return replace(table, header=without_thousands_marks(table.header))


def _has_column_of_years(table: Table) -> bool:
    named = [k for k, title in enumerate(table.header) if TIME_NAME.fullmatch(label_key(title))]
    # Large values beside a first column of years must not pass for more years.
    if holds_years(table.header[:1]):
        named.append(0)
    return any(holds_years(table.columns[k]) for k in named)


def in_rows(table: Table, stamps: str | None) -> list[Candidate]:
    """Find one series in each row. The columns that are not headed by a time hold its labels."""
    times = read_times(table.header)
    dated = np.flatnonzero(np.isfinite(times)).tolist()
    undated = np.flatnonzero(np.isnan(times)).tolist()
    keys = {column: label_key(table.header[column]) or "row" for column in undated}
    for column, key in keys.items():
        if column >= dated[0] - 1:
            _refuse_spoilt_year(table, column, key)
    at_end = stamps == "end" and are_dates([table.header[dated[0]]])

    def read(row: int) -> Record:
        values = read_numbers(table, [(row, column) for column in dated])
        record = Record(times[dated], values, lambda _: table.place(row), notes=table.notes)
        return stamped_at_end(record) if at_end else record

    candidates = []
    for row in range(len(table.lines)):
        if not _repeats_header(table, row, times, dated[0]):
            labels = {key: table.columns[column][row] for column, key in keys.items()}
            candidates.append(Candidate(labels or {"row": str(row + 1)}, partial(read, row)))
    return candidates


def _refuse_spoilt_year(table: Table, column: int, key: str) -> None:
    """A column of values among the years must not pass for a label."""
    title = table.header[column]
    cells = table.columns[column]
    was_a_year = _SPOILT_YEAR.search(title) or title.lower() in MISSING
    if was_a_year and is_numeric(cells) and not counts_rows(key, cells):
        raise EmulatorError(
            f"{table.name}: the heading {title!r} is not a year. Write it like 2050."
        )


def _repeats_header(table: Table, row: int, times: Array, first_dated: int) -> bool:
    """Recognise the header of a second table below the first, and refuse one with other years.

    times: (columns,) of the first table's headings, NaN for its labels.
    """
    titles = table.header[:first_dated]
    if not titles or any(fold(table.columns[k][row]) != fold(t) for k, t in enumerate(titles)):
        return False
    cells = without_thousands_marks([column[row] for column in table.columns])
    if np.array_equal(read_times(cells), times, equal_nan=True):
        return True
    if any(titles) and count_years(cells) > 1:
        raise EmulatorError(
            f"{table.place(row)} is a second header, with other years. Give each year one "
            "column, or each table a file of its own."
        )
    return False
