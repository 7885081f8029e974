"""The series in a table whose years run down it.

Some columns tell the time, some hold values, and some hold labels, such as the scenario. There is
one series for each column of values and each combination of labels.
"""

import re
from dataclasses import dataclass
from functools import partial

import numpy as np

from emulator.base.arrays import Array
from emulator.base.messages import EmulatorError
from emulator.io.cf.dates import MONTH_NAMES
from emulator.io.pathways.annual import Record, stamped_at_end
from emulator.io.pathways.choice import Candidate
from emulator.io.pathways.columns import (
    LABEL_NAME,
    counts_rows,
    is_numeric,
    is_unbroken_count,
    read_numbers,
)
from emulator.io.pathways.preferences import fold, label_key
from emulator.io.pathways.stamps import (
    TIME_NAME,
    YEAR_NAME,
    are_dates,
    holds_years,
    read_times,
    without_thousands_marks,
)
from emulator.io.text import Table

_MONTH_NUMBERS = {
    fold(text): k for k, name in enumerate(MONTH_NAMES) for text in (name, str(k + 1))
}
_NUMBER_WITH_MORE = re.compile(r"\W?-?\d+[.,]\d+ ?\D{0,4}")  # such as "1.25*", "~1.2" or "1.2 °C"


@dataclass(frozen=True, eq=False)
class _Clock:
    """The columns that tell the time."""

    columns: list[int]
    times: Array | None  # (rows,) years with their fraction
    dated: bool = False  # they hold dates, not the names of years or months


@dataclass(frozen=True)
class _Roles:
    """What the other columns are for. Those in none of these lists hold remarks."""

    values: list[int]
    labels: list[int]
    counters: list[int]  # they number the rows


def in_columns(table: Table, stamps: str | None) -> list[Candidate]:
    """Find one series for each column of values and combination of labels."""
    keys = [label_key(title) for title in table.header]
    table = _without_spin_up(table, keys)
    if not table.lines:
        return []
    clock = _read_clock(table, keys)
    roles = _find_roles(table, keys, clock)
    notes = (*table.notes, *_notes_on_spoilt_values(table, clock, roles))
    if clock.times is None:
        notes += _notes_on_gaps(table, roles)

    def read(column: int, rows: list[int]) -> Record:
        record = Record(
            times=None if clock.times is None else clock.times[rows],
            values=read_numbers(table, [(row, column) for row in rows]),
            place=lambda step: table.place(rows[step]),
            on_edges=any(keys[k].startswith("timebound") for k in clock.columns),
            notes=notes,
        )
        return stamped_at_end(record) if stamps == "end" and clock.dated else record

    candidates = []
    for rows in _rows_by_labels(table, roles.labels):
        labels = {keys[k] or f"column_{k + 1}": table.columns[k][rows[0]] for k in roles.labels}
        for column in roles.values:
            title = table.header[column] or str(column + 1)
            candidates.append(Candidate(labels | {"column": title}, partial(read, column, rows)))
    return candidates


def _without_spin_up(table: Table, keys: list[str]) -> Table:
    """Drop the rows that Hector flags as spin-up."""
    if "spinup" not in keys:
        return table
    flags = table.columns[keys.index("spinup")]
    return table.take([row for row, flag in enumerate(flags) if fold(flag) not in (1, "true")])


def _rows_by_labels(table: Table, columns: list[int]) -> list[list[int]]:
    groups: dict[tuple[str | float, ...], list[int]] = {}
    for row in range(len(table.lines)):
        groups.setdefault(tuple(fold(table.columns[k][row]) for k in columns), []).append(row)
    return list(groups.values())


def _read_clock(table: Table, keys: list[str]) -> _Clock:
    """Find the columns that tell the time, by their names or else by their values."""
    named = [k for k, key in enumerate(keys) if TIME_NAME.fullmatch(key)]
    guessed = (k for k, key in enumerate(keys) if key != "value" and holds_years(table.columns[k]))
    columns = named or list(guessed)[:1]
    if not columns:
        return _Clock([], None)

    def merit(column: int) -> tuple[bool, int, bool]:
        """Prefer years or dates to a count of steps, then the finer, then the year to its date."""
        cells = table.columns[column]
        return holds_years(cells), len(set(cells)), bool(YEAR_NAME.fullmatch(keys[column]))

    best = max(columns, key=merit)
    stamps = without_thousands_marks(table.columns[best])
    times = read_times(stamps)
    _refuse_unread(table, best, times, "2050 or 2050-07-01, not as a count of days")
    if "month" not in keys or keys[best] == "month":
        return _Clock(columns, times, are_dates(stamps))
    month = keys.index("month")
    months = np.array([_MONTH_NUMBERS.get(fold(cell[:3]), np.nan) for cell in table.columns[month]])
    _refuse_unread(table, month, months, "Jul, or a month from 1 to 12")
    return _Clock([*columns, month], np.floor(times) + months / 12)


def _refuse_unread(table: Table, column: int, times: Array, example: str) -> None:
    if np.isnan(times).any():
        row = int(np.isnan(times).argmax())
        raise EmulatorError(
            f"{table.place(row)}: the time {table.columns[column][row][:40]!r} cannot be read. "
            f"Write it like {example}."
        )


def _find_roles(table: Table, keys: list[str], clock: _Clock) -> _Roles:
    rest = [k for k, key in enumerate(keys) if k not in clock.columns and key != "spinup"]
    named = [k for k in rest if keys[k] == "value"]
    numeric = [
        k for k in rest if is_numeric(table.columns[k]) and not LABEL_NAME.fullmatch(keys[k])
    ]
    counters = [k for k in numeric if counts_rows(keys[k], table.columns[k])]
    # Whole numbers without a heading count the rows, unless there is nothing else.
    values = named or [k for k in numeric if k not in counters] or counters[-1:]

    others = [k for k in rest if k not in named + counters]
    texts = [k for k in others if k not in values]
    # Whole numbers are labels, such as those of members, if they tell rows of one time apart.
    whole = [k for k in others if k in values and all(map(str.isdecimal, table.columns[k]))]
    labels = _label_columns(table, keys, texts, whole, clock.times)

    values = [k for k in values if k not in labels]
    for column in values:
        if column + 1 in rest and column + 1 not in labels:
            _refuse_split_decimals(table, column)
    return _Roles(values, labels, [k for k in counters if k not in values])


def _label_columns(
    table: Table, keys: list[str], texts: list[int], whole: list[int], times: Array | None
) -> list[int]:
    """Return those columns of text or whole numbers that tell series apart. Remarks do not."""
    cells = {k: list(map(fold, table.columns[k])) for k in sorted(texts + whole)}
    sizes = {k: len(set(cells[k])) for k in cells}
    steps = table.lines if times is None else times.tolist()

    def rows_told_apart(labels: list[int]) -> int:
        return len(set(zip(steps, *(cells[k] for k in labels), strict=True)))

    chosen = [k for k in texts if sizes[k] == 1 or LABEL_NAME.fullmatch(keys[k])]
    if times is not None and rows_told_apart([]) == len(steps):
        # No time repeats, so a change of scenario is a history that leads into its future.
        return [k for k in chosen if sizes[k] == 1 or keys[k] in ("variable", "region")]
    # Add other columns, the coarsest first, as long as they separate rows of the same time.
    told_apart = rows_told_apart(chosen)
    for k in sorted(cells.keys() - chosen, key=sizes.__getitem__):
        if told_apart == len(steps) or sizes[k] > len(steps) / 2:
            break
        if rows_told_apart([*chosen, k]) > told_apart:
            chosen.append(k)
            told_apart = rows_told_apart(chosen)
    return chosen


def _refuse_split_decimals(table: Table, column: int) -> None:
    """Whole numbers, then digits without a heading: the line 2000,0,51 has a decimal comma."""
    before = table.columns[column]
    after = table.columns[column + 1]
    if table.header[column + 1] or not any(after) or is_unbroken_count(after):
        return
    are_whole = all(cell.removeprefix("-").isdecimal() for cell in filter(None, before))
    if are_whole and all(map(str.isdecimal, filter(None, after))):
        row = next(row for row, cell in enumerate(after) if cell)
        raise EmulatorError(
            f"{table.place(row)}: {before[row]},{after[row]} may be one value or two. Give each "
            "column a name, and use semicolons beside decimal commas."
        )


def _notes_on_spoilt_values(table: Table, clock: _Clock, roles: _Roles) -> list[str]:
    """Name the columns that pass for remarks only because their numbers carry a sign or a unit."""
    used = {*clock.columns, *roles.values, *roles.labels}
    return [
        f"{table.name}: the column {table.header[column] or column + 1} was left out, because "
        f"{cells[0]!r} is not a number."
        for column, cells in enumerate(table.columns)
        if column not in used and not is_numeric(cells) and _NUMBER_WITH_MORE.fullmatch(cells[0])
    ]


def _notes_on_gaps(table: Table, roles: _Roles) -> tuple[str, ...]:
    """Without years, each row is taken as the next year. Say where the table hints otherwise."""
    notes = []
    if table.skips_lines():
        notes.append(f"{table.name}: lines without a value were not counted as years.")
    if not all(is_unbroken_count(table.columns[k]) for k in roles.counters):
        notes.append(
            f"{table.name}: the numbers of the rows have gaps, but each row was taken as the next "
            "year. If those numbers are years, name them year."
        )
    return tuple(notes)
