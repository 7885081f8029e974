"""The date of each row of a station table, from one column or from several."""

import re
from collections.abc import Callable, Mapping
from datetime import date, timedelta
from functools import lru_cache, partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.core.calendars import step_edges
from emulator.core.messages import EmulatorError, listing, option
from emulator.io.dates import MONTH_NUMBERS, Date, read_date
from emulator.io.rows import number, sample
from emulator.io.stations.columns import Heading
from emulator.io.tables import Table, distinct_cells

YEARS = range(1000, 4000)  # in which a record's dates may lie
NO_DATE = -1
SPREADSHEET_ZERO = date(1899, 12, 30)
DENSE = 0.5  # the share of the steps from its first date to its last that a record surely has

_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[ T][ -~]*)?", re.A)
_AS_NUMBER = re.compile(r"\d{4,}[.,]0|\d\d?([., ']\d{3}){1,2}")  # 20010701.0 or 20,010,701
_YEAR_FIRST = re.compile(r"\d{4}")
_SHORT_DATE = re.compile(r"(\d\d?)[-/. ](\d\d?|[a-z]{3,9})[-/. ](\d\d?)(?: .*)?")


class Calendar:
    """Counts days from the start of `YEARS`."""

    def __init__(self, name: str) -> None:
        self.name = name
        edges, self.units = step_edges(YEARS, 12, name)
        self.edges = edges.astype(int)  # of the months

    def days(self, year: Array, month: Array, day: Array) -> Array:
        """Number these dates, or give NO_DATE. With a month of 0, `day` is that of the year."""
        is_sound = (year >= YEARS.start) & (year < YEARS.stop) & (month >= 0) & (month <= 12)
        first = np.where(is_sound, 12 * (year - YEARS.start) + np.maximum(month - 1, 0), 0)
        days = self.edges[first] + day - 1
        end = self.edges[first + np.where(is_sound & (month == 0), 12, 1)]
        return np.where(is_sound & (day >= 1) & (days < end), days, NO_DATE)

    def month(self, days: Array) -> Array:
        return np.asarray(np.searchsorted(self.edges, days, "right") - 1)

    def text(self, day: int) -> str:
        month = int(self.month(np.array(day)))
        return f"{YEARS[month // 12]}-{month % 12 + 1:02d}-{day - self.edges[month] + 1:02d}"


class Dates(NamedTuple):
    days: Array  # (rows,) of the calendar, or NO_DATE. A month or a year has its first.
    months: int  # that each row stands for: 1 or 12, or 0 if it is a day


def read_dates(
    table: Table, headings: list[Heading], labels: Mapping[str, int], calendar: Calendar
) -> Dates:
    """Date the rows. labels: the columns that are known as "date", "year" and so on."""

    def whole(label: str) -> Array:
        return _whole_numbers(table.columns[labels[label]], label == "month")

    if {"year", "month", "date"} <= labels.keys() and len(table.columns[labels["date"]][0]) <= 2:
        labels = {"day": labels["date"], **labels}
    has_parts = "year" in labels and not {"month", "day", "doy"}.isdisjoint(labels)
    has_days = not {"day", "doy"}.isdisjoint(labels)
    if has_parts and (has_days or "date" not in labels):
        year = _with_century(whole("year"))
        if {"month", "day"} <= labels.keys() or not has_days:
            month = whole("month")
            day = whole("day") if has_days else np.ones_like(year)
            days = calendar.days(year, np.where(month == 0, -1, month), day)
        else:
            days = calendar.days(year, 0 * year, whole("doy" if "doy" in labels else "day"))
    elif column := _columns_of_stamps(table, labels):
        days = _from_stamps(table, column[0], headings[column[0]], calendar)
    else:
        raise EmulatorError(
            f"{table.name} has no column of dates. Its headings are "
            f"{listing(filter(None, table.header), 20) or 'missing'}. Say which is the date, or "
            f"the year, month, day or doy, with {option('columns', 'HEADING=date')}."
        )
    months = _months_per_row(np.unique(days[days != NO_DATE]), calendar)
    if months:
        first = calendar.edges[calendar.month(days) // months * months]
        days = np.where(days == NO_DATE, NO_DATE, first)
    return Dates(days, months)


def _columns_of_stamps(table: Table, labels: Mapping[str, int]) -> list[int]:
    """List the columns that may hold a whole date. Under `day`, 20010701 does, and 182 does not."""
    named = [labels[key] for key in ("date", "day", "month", "year") if key in labels]
    return [
        k for k in named if k == labels.get("date") or max(map(len, sample(table.columns[k]))) > 3
    ]


def _whole_numbers(column: list[str], are_months: bool) -> Array:
    cells, which = distinct_cells(column)
    is_grouped = all(re.fullmatch(r"[12][., ']\d{3}", cell) for cell in cells)  # as in 1,982
    numbers = [number(cell[0] + cell[2:] if is_grouped else cell) for cell in cells]
    if are_months:
        named = (MONTH_NUMBERS.get(cell[:3].lower(), -1) for cell in cells)
        numbers = [name if own is None else own for own, name in zip(numbers, named, strict=True)]
    whole = [n if n is not None and 0 <= n < YEARS.stop and n % 1 == 0 else -1 for n in numbers]
    return np.asarray(np.array(whole, int)[which])


def _with_century(year: Array) -> Array:
    """A record lies in the past, so a year of two digits is the latest that has begun."""
    now = date.today().year
    return np.where((year >= 0) & (year < 100), now - (now - year) % 100, year)


def _months_per_row(days: Array, calendar: Calendar) -> int:
    """Tell days from months and years, by the usual gap between distinct, ascending dates."""
    gap = np.median(np.diff(days)) if len(days) > 1 else 1
    return 12 if gap >= 360 else 1 if 28 <= gap <= 31 else 0


# One column of dates. Each way to read it gives a year, a month and a day, or None.


def _in_order(order: str, stamp: str) -> Date | None:
    """Read a date whose parts come in an `order` such as "dmy", where they leave that open."""
    if short := _SHORT_DATE.fullmatch(stamp) or re.fullmatch(r"(\d\d)(\d\d)(\d\d)", stamp):
        parts = dict(zip(order, short.groups(), strict=True))
        month = int(parts["m"]) if parts["m"].isdigit() else MONTH_NUMBERS.get(parts["m"][:3], 0)
        found = Date(int(parts["y"]), month, int(parts["d"])) if parts["d"].isdigit() else None
    elif order == "ymd" and not _YEAR_FIRST.match(stamp):
        found = None
    else:
        found = read_date(stamp, day_first=order == "dmy")
    return found if found and found.month else None


def _year_and_day(stamp: str) -> Date | None:
    # A spreadsheet drops the zeros before 00001.
    found = re.fullmatch(r"(\d{4})[-/ ]?(\d{3})|(\d\d)(\d{3})", stamp.zfill(5))
    return Date(int(found[1] or found[3]), 0, int(found[2] or found[4])) if found else None


def _year_and_month(stamp: str) -> Date | None:
    found = re.fullmatch(r"([12]\d{3})(0[1-9]|1[0-2])?", stamp)
    return Date(int(found[1]), int(found[2] or 1), 1) if found else None


def _spreadsheet_count(stamp: str) -> Date | None:
    if not re.fullmatch(r"[0-6]\d{4}", stamp):  # up to 2091
        return None
    day = SPREADSHEET_ZERO + timedelta(int(stamp))
    return Date(day.year, day.month, day.day)


READINGS: dict[str, Callable[[str], Date | None]] = {
    "YYYY-MM-DD": partial(_in_order, "ymd"),
    "DD/MM/YYYY": partial(_in_order, "dmy"),
    "MM/DD/YYYY": partial(_in_order, "mdy"),
    "YYYYDDD": _year_and_day,
    "YYYYMM": _year_and_month,
    "spreadsheet": _spreadsheet_count,
}


@lru_cache(maxsize=2**16)  # as the files of many stations have the same dates
def _parts(reading: str, cell: str) -> tuple[int, int, int]:
    """Return a cell's year, month and day in one of the READINGS, or -1 for each."""
    stamp = re.sub(r"[.,]0$|\D", "", cell) if _AS_NUMBER.fullmatch(cell) else cell.lower()
    return READINGS[reading](stamp) or (-1, -1, -1)


def _order(layout: str) -> str:
    """Reduce DD/MM/YYYY, dd.mm.yy and %d-%m-%Y to "dmy", and YYDDD to "yd"."""
    return "".join(dict.fromkeys(re.findall("[a-z]", layout.lower().replace("j", "d"))))


def _readings_to_try(table: Table, heading: Heading, cells: list[str]) -> list[str]:
    """Return the layout that is stated, or else those that fit most of some cells."""
    if stated := [
        name for name in READINGS if _order(name) == _order(heading.units or heading.stem)
    ]:
        return stated
    if set(_order(heading.units)) >= {"y", "m"}:
        raise EmulatorError(
            f"{table.name}: dates cannot be read as {heading.units}. {option('units')} takes "
            f"{listing(READINGS)} for them."
        )
    some = cells[:: 1 + len(cells) // 20]
    return [
        name for name in READINGS if 2 * sum(_parts(name, c)[0] >= 0 for c in some) >= len(some)
    ]


def _from_stamps(table: Table, column: int, heading: Heading, calendar: Calendar) -> Array:
    cells, which = distinct_cells(table.columns[column])
    if all(map(_ISO.fullmatch, cells)):  # the usual case, at a tenth of the cost
        digits = np.array(cells, "S10").view("u1").reshape(-1, 10).astype(int) - ord("0")
        parts = (
            digits[:, :4] @ [1000, 100, 10, 1],
            digits[:, 5:7] @ [10, 1],
            digits[:, 8:] @ [10, 1],
        )
        days = calendar.days(parts[0], np.where(parts[1], parts[1], -1), parts[2])
    else:
        days = _read_one_way(table, heading, cells, which, calendar)
    _refuse_swapped(table, heading, days, calendar)
    return np.asarray(days[which])


def _read_one_way(
    table: Table, heading: Heading, cells: list[str], which: Array, calendar: Calendar
) -> Array:
    """Date a column's distinct cells in the one way that makes a record of them."""
    found: dict[bytes, tuple[str, Array]] = {}  # readings that agree are one
    for name in _readings_to_try(table, heading, cells):
        parts = chain.from_iterable(_parts(name, cell) for cell in cells)
        year, month, day = np.fromiter(parts, int).reshape(-1, 3).T
        days = calendar.days(_with_century(year), month, day)
        found.setdefault(days.tobytes(), (name, days))
    if not found:
        return np.full(len(cells), NO_DATE)
    fewest = min(np.sum(days == NO_DATE) for _, days in found.values())
    ways = {name: days for name, days in found.values() if np.sum(days == NO_DATE) == fewest}
    density = {name: _density(days, calendar) for name, days in ways.items()}
    if max(density.values()) >= DENSE:
        ways = {name: ways[name] for name in ways if density[name] > 0.9 * max(density.values())}
    if len(ways) > 1 and not fewest:
        one, other, *_ = ways.values()
        first = int(np.argmax(one != other))
        flags = (heading.flag("units", name) for name in ways)
        raise EmulatorError(
            f"{table.place(int(np.argmax(which == first)))}: {cells[first]} could be "
            f"{calendar.text(one[first])} or {calendar.text(other[first])}. Say how the dates are "
            f"written, with {' or '.join(flags)}."
        )
    return next(iter(ways.values()))


def _refuse_swapped(table: Table, heading: Heading, days: Array, calendar: Calendar) -> None:
    """A spreadsheet in the wrong locale swaps day and month where it can, which breaks the order.

    days: the distinct dates, in the order of their rows.
    """
    if NO_DATE in days or len(days) < 3 or _months_per_row(np.unique(days), calendar):
        return
    year, month = np.divmod(calendar.month(days), 12)
    day = days - calendar.edges[12 * year + month]
    swapped = np.where(day < 12, calendar.days(year + YEARS.start, day + 1, month + 1), days)
    if np.mean(np.diff(days) == 1) < 0.7 and np.mean(np.diff(swapped) == 1) > 0.9:
        raise EmulatorError(
            f"{table.name}: the order of its rows shows that {heading.stem} has day and month "
            "swapped up to the 12th of each month. Make the table again from its source, and say "
            "there whether the day or the month comes first."
        )


def _density(days: Array, calendar: Calendar) -> float:
    """Return the share of the days, months or years in their span that these dates are."""
    days = np.unique(days[days != NO_DATE])
    months = _months_per_row(days, calendar)
    steps = np.unique(calendar.month(days) // months) if months else days
    return len(steps) / (np.ptp(steps) + 1) if len(steps) else 0.0
