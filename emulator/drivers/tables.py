"""Find the series in a table, whether its years run down it or across.

No layout is assumed. Headings and cells say which columns tell the time, which hold values, and
which hold labels that tell one series from another, such as the scenario.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from emulator.core.arrays import Array
from emulator.core.messages import EmulatorError
from emulator.drivers.choice import Candidate, fold, label_key
from emulator.drivers.series import Steps, stamped_at_end
from emulator.io.cf.dates import MONTH_NAMES
from emulator.io.dates import (
    TIME_NAME,
    YEAR_NAME,
    are_dates,
    count_years,
    holds_years,
    read_times,
    without_thousands_marks,
)
from emulator.io.rows import MISSING, is_datum, number, thousands_doubt
from emulator.io.tables import Table

IsMeant = Callable[[str], bool]  # whether a heading plainly names the series that is sought


def in_table(table: Table, stamps: str | None, is_meant: IsMeant) -> list[Candidate]:
    """Find a table's series. With `stamps` "end", its dates mark the ends of their steps."""
    if not table.lines:
        raise EmulatorError(f"{table.name} holds no values.")
    if _is_compact(table):
        return _in_compact(table)
    wide = _as_wide(table)
    candidates = _in_rows(wide, stamps) if wide else _in_columns(table, stamps, is_meant)
    if not candidates:
        raise EmulatorError(f"{table.name} holds no temperatures or other values beside its years.")
    return _with_header_facts(table, candidates)


# What a column of a table holds: values, labels, or just the numbers of its rows.

# Headings of columns that hold labels, even where those are numbers.
LABEL_NAME = re.compile(
    r"variable|unit|region|layer|depth|percentile|quantile|scenario|(climate_)?model|config|"
    r"run(_id|_name)?|(ensemble_)?member|reali[sz]ation"
)
SAMPLE_SIZE = 100  # cells by which a column is judged
_ERROR = re.compile(r"#.*")  # a spreadsheet's, such as #REF!
_NUMBER_WITH_MORE = re.compile(r"\W{0,2}\d+([.,' ]\d+)+ ?\D{0,8}|\(\d+\)")  # 1.2 °C, ~1.2, (1.2)


def is_numeric(cells: list[str]) -> bool:
    sample = _present(cells)[:SAMPLE_SIZE]
    numbers = sum(number(cell) is not None for cell in sample)
    return bool(sample) and 2 * numbers >= len(sample)


def _holds_spoilt_numbers(cells: list[str]) -> bool:
    """Tell whether a column would be numeric, but for signs or units around its numbers."""
    sample = _present(cells)[:SAMPLE_SIZE]
    spoilt = [cell for cell in sample if _NUMBER_WITH_MORE.fullmatch(cell) and not is_datum(cell)]
    return is_numeric(["0" if cell in spoilt else cell for cell in sample])


def _is_blank(cells: list[str]) -> bool:
    return all(map(_ERROR.fullmatch, _present(cells)))


def counts_rows(key: str, cells: list[str]) -> bool:
    """Recognise the index that pandas or R writes. Sorting and filtering leave it uneven."""
    unnamed = key in ("", "index", "unnamed_0", "id", "row")
    return unnamed and all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)


def _is_unbroken_count(cells: list[str]) -> bool:
    """Tell whether these are consecutive whole numbers, in any order."""
    if not all(map(str.isdecimal, cells)):
        return False
    return bool(np.all(np.diff(np.sort(np.array(cells, "f8"))) == 1))


def _read_steps(table: Table, times: Array | None, places: list[tuple[int, int]]) -> Steps:
    """Read the cells at (row, column) as one series."""
    cells = _present([table.columns[column][row] for row, column in places])
    return Steps(
        times=times,
        values=np.array([table.number(row, column) for row, column in places]),
        place=lambda step: table.place(places[step][0]),
        notes=table.notes,
        thousands_doubt=thousands_doubt(cells),
    )


def _present(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell.lower() not in MISSING]


# The series in a table whose years run down it.

_MONTH_NUMBERS = {
    fold(text): k for k, name in enumerate(MONTH_NAMES) for text in (name, str(k + 1))
}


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


def _in_columns(table: Table, stamps: str | None, is_meant: IsMeant) -> list[Candidate]:
    """Find one series for each column of values and combination of labels."""
    keys = [label_key(title) for title in table.header]
    table = _without_spin_up(table, keys)
    if not table.lines:
        return []
    clock = _read_clock(table, keys)
    roles = _find_roles(table, keys, clock, is_meant)
    if clock.times is None:
        table = _checked_for_gaps(table, roles)
    on_edges = any(keys[k].startswith("timebound") for k in clock.columns)

    def read(column: int, rows: list[int]) -> Steps:
        times = None if clock.times is None else clock.times[rows]
        steps = _read_steps(table, times, [(row, column) for row in rows])
        steps = replace(steps, on_edges=on_edges)
        return stamped_at_end(steps) if stamps == "end" and clock.dated else steps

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


def _find_roles(table: Table, keys: list[str], clock: _Clock, is_meant: IsMeant) -> _Roles:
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

    # Values that cannot be read must be refused, and not make way for another column.
    for k in texts:
        cells = table.columns[k]
        if named or (k in labels and not _is_blank(cells)):
            continue
        if is_meant(table.header[k]) or _holds_spoilt_numbers(cells):
            values.append(k)
    labels = [k for k in labels if k not in values]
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
    if table.header[column + 1] or not any(after) or _is_unbroken_count(after):
        return
    are_whole = all(cell.removeprefix("-").isdecimal() for cell in filter(None, before))
    if are_whole and all(map(str.isdecimal, filter(None, after))):
        row = next(row for row, cell in enumerate(after) if cell)
        raise EmulatorError(
            f"{table.place(row)}: {before[row]},{after[row]} may be one value or two. Give each "
            "column a name, and use semicolons beside decimal commas."
        )


def _checked_for_gaps(table: Table, roles: _Roles) -> Table:
    """Without years, each row is taken as the next year. The table may hint otherwise."""
    if not all(_is_unbroken_count(table.columns[k]) for k in roles.counters):
        raise EmulatorError(
            f"{table.name} has no years, and the numbers of its rows have gaps. If those numbers "
            "are years, name them year. If not, add a column of years."
        )
    if not table.skips_lines():
        return table
    note = f"{table.name}: lines without a value were not counted as years."
    return replace(table, notes=(*table.notes, note))


# The series in a table whose years run across it: one in each row, as IAMC and scmdata have.

_SPOILT_YEAR = re.compile(r"\d{4}|^#|^inf(inity)?$", re.I)  # such as "2010*" or "#REF!"


def _as_wide(table: Table) -> Table | None:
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
    # Nor must the numbers of a DataFrame's many columns.
    if holds_years(table.header[:1]) or table.header[:3] == ["", "0", "1"]:
        named.append(0)
    return any(holds_years(table.columns[k]) for k in named)


def _in_rows(table: Table, stamps: str | None) -> list[Candidate]:
    """Find one series in each row. The columns that are not headed by a time hold its labels."""
    times = read_times(table.header)
    dated = np.flatnonzero(np.isfinite(times)).tolist()
    undated = np.flatnonzero(np.isnan(times)).tolist()
    keys = {column: label_key(table.header[column]) or "row" for column in undated}
    for column, key in keys.items():
        if column >= dated[0] - 1:
            _refuse_spoilt_year(table, column, key)
    at_end = stamps == "end" and are_dates([table.header[dated[0]]])

    def read(row: int) -> Steps:
        steps = _read_steps(table, times[dated], [(row, column) for column in dated])
        return stamped_at_end(steps) if at_end else steps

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


# What is particular to the output of MAGICC, a simple climate model.

_UNIT = re.compile(r"THISFILE_UNITS *= *[\"']?(?P<unit>[^\"',\n]*)")
_VERSION_6 = re.compile(r"MAGICC(-VERSION:)? *6\b")
_SURFACE_TEMP = re.compile(r"DAT_SURFACE_TEMP\b")
_COMPACT_HEADING = re.compile(r"(?P<variable>\w+?)__(?P<region>[\w-]+?)__(?P<year>\d{4})")


def _with_header_facts(table: Table, candidates: list[Candidate]) -> list[Candidate]:
    """Apply what the header of a DAT_*.OUT file says: the unit, and when its values hold."""
    stated = _UNIT.search(table.preamble)
    if not stated:
        return candidates
    is_surface_temp = _SURFACE_TEMP.search(f"{table.preamble} {table.name}")
    holds_new_years = is_surface_temp and _VERSION_6.search(table.preamble)

    def read(candidate: Candidate) -> Steps:
        return _from_new_years(candidate.read()) if holds_new_years else candidate.read()

    unit = {"unit": stated["unit"].strip()}
    return [Candidate(one.labels | unit, partial(read, one)) for one in candidates]


def _from_new_years(steps: Steps) -> Steps:
    """MAGICC 6 writes the values of 1 January. Continue them to the end of the last year."""
    if steps.times is None or len(steps.times) < 2:
        return steps
    times = np.pad(steps.times, (0, 1), "reflect", reflect_type="odd")
    values = np.pad(steps.values, (0, 1), "reflect", reflect_type="odd")
    last = len(steps.times) - 1
    return replace(
        steps, times=times, values=values, on_edges=True, place=lambda k: steps.place(min(k, last))
    )


def _is_compact(table: Table) -> bool:
    """Recognise COMPACT.OUT, whose headings are such as DAT_SURFACE_TEMP__GLOBAL__1850."""
    return any(map(_COMPACT_HEADING.fullmatch, table.header))


def _in_compact(table: Table) -> list[Candidate]:
    """Find one series per run, variable and region. Each row is a run, led by its parameters."""
    columns: dict[tuple[str, str], dict[int, int]] = {}  # by variable and region, then by year
    parameters: dict[str, list[str]] = {}
    for column, title in enumerate(table.header):
        heading = _COMPACT_HEADING.fullmatch(title)
        if heading:
            by_year = columns.setdefault((heading["variable"], heading["region"]), {})
            by_year[int(heading["year"])] = column
        elif title:
            parameters[label_key(title)] = table.columns[column]

    def read(row: int, by_year: dict[int, int]) -> Steps:
        places = [(row, column) for column in by_year.values()]
        return _read_steps(table, np.array(list(by_year), "f8"), places)

    candidates = []
    for row in range(len(table.lines)):
        run = {"run_id": str(row)} | {key: cells[row] for key, cells in parameters.items()}
        for (variable, region), by_year in columns.items():
            labels = run | {"variable": variable, "region": region}
            candidates.append(Candidate(labels, partial(read, row, by_year)))
    return candidates
