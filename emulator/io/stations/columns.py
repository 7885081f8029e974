"""What each column of a station table holds, in which units, and its values as numbers."""

import math
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.core.messages import EmulatorError, option
from emulator.core.units import converts, is_unit
from emulator.core.variables import MEAN, Quantity, quantity_of
from emulator.io.cf.coordinates import LAT, LON
from emulator.io.cf.view import NO_VALUE
from emulator.io.codes import declared_codes, is_surely_a_code
from emulator.io.dates import YEAR_NAME
from emulator.io.rows import MISSING, number, plain, split_unit, thousands_doubt
from emulator.io.runs.reading import Reading
from emulator.io.stations.formats import Format
from emulator.io.tables import Table, distinct_cells

# The columns that say when, where and what, and the headings by which they are known.
LABELS = {
    "date": r"(obs_?|service_|local_|mess_)?(date|datum|fecha|data|time|timestamp)(_?time)?"
    r"(_utc|_lst)?|y{2,4}_?(mm(_?dd)?|ddd|doy)|year_?month",
    "year": rf"{YEAR_NAME.pattern}|yy|yyyy",
    "month": r"months?|mo|mon|mm|mth|monat|mois|mes|mês",
    "day": r"days?|dy|dd|da|dom|day_of_month|tag|jour|d[ií]a",
    "doy": r"doy|yday|jday|julian(_?day)?|day_?of_?(the_)?year",
    "station": r"(station|site|stn|sta|gauge|location)s?(_?(id|code|no|number))?|id|estaci[oó]n",
    "name": r"((station|site|location)_?)?name|city",
    "lat": LAT.names,
    "lon": LON.names,
    "elevation": r"(station_)?(elev(ation)?|alt(itude)?)(_m|_ft|_masl)?",
    "element": r"element|variable|var|parameter|datatype",  # in long form, what each row holds
    "value": r"(data_?)?value",
    "units": r"units?",
}
VALUE = "value"
FLAG = r"(?:(?P<of>.+?)_)??(attributes|[mqs]_?flag|flags?|qc|quality)|qc?_(?P<before>.+)"
COUNTERS = r"|index|unnamed_\d+|x|obs_?time|hour|code"  # they hold nothing of the weather

TRACE = re.compile(r"t|tr\.?|traces?|0([.,]0+)? ?t|< ?0[.,]\d+")
ABSENT = MISSING | {"m", "missing", "nat", ".", "?", "*", "---", "n.a.", "nd"}
GOOD_FLAGS = {"", "0", "0.0", "ok", "good", "valid", "v", "y", "t", "tr", "trace"}
BAD_FLAGS = {"m", "9", "9.0", "x", "missing", "bad", "suspect", "invalid", "wrong", "error"}


class Heading(NamedTuple):
    """What a column is called, and what the table and the user say that it holds."""

    typed: str  # as in the table
    stem: str  # without its units
    name: str  # the stem, or the user's name for it; empty if it is to be left out
    units: str
    long_name: str = ""
    is_chosen: bool = False  # the user has named it

    @property
    def key(self) -> str:
        return split_unit(self.name)[0]

    @property
    def label(self) -> str:
        """The key of `LABELS` that it is, if any."""
        return next((label for label, names in LABELS.items() if re.fullmatch(names, self.key)), "")

    @property
    def quantity(self) -> Quantity | None:
        return quantity_of(self.name, "", self.long_name)

    def is_called(self, text: str) -> bool:
        return _spelling(text) in map(_spelling, (self.typed, self.stem, self.name))

    def flag(self, keyword: str, value: str) -> str:
        """Write the option that says something of this column."""
        pair = shlex.quote(f"{self.stem}={value}")
        return option(keyword, pair, repr({self.stem: value}))


def _spelling(text: str) -> str:
    return "".join(plain(text).casefold().split())


@dataclass
class Overrides:
    """The user's options that name columns, and those of their keys that have met one."""

    reading: Reading
    used: set[str] = field(default_factory=set)

    def find(self, given: Mapping[str, str], heading: Heading, *others: str) -> str | None:
        """Return what the user gives for a column, under any of its names."""
        keys = [key for key in given if key in (heading.typed, heading.stem)]
        keys += [key for key in given if heading.is_called(key) or key in others]
        self.used.update(keys)
        return given[keys[0]] if keys else None

    def apply(self, heading: Heading) -> Heading:
        reading = self.reading
        names = {**reading.columns, **{name: axis for axis, name in reading.axes.items()}}
        if reading.temperature:
            names[reading.temperature] = MEAN
        name = self.find(names, heading)
        if name is not None:
            heading = heading._replace(name=name, long_name="", is_chosen=True)
        known = heading.quantity
        units = self.find(reading.units, heading, known.role if known else heading.label)
        return heading if units is None else heading._replace(units=units)


def read_heading(typed: str, table: Table, layout: Format) -> Heading:
    """Find a column's units in its heading, the header or the format's manual."""
    stem, units = _split_heading(" ".join(plain(typed).split()))
    # A line of the header may describe it: "T2M  Temperature at 2 Meters (C)".
    words = "[ _]".join(map(re.escape, re.split("[ _]", stem)))
    described = re.search(
        rf"^\W*{words}(?:\s*[:=]\s*|\s{{2,}}|\s-\s)([^\n]*?)[(\[]([^()\[\]\n]+)[)\]]\W*$",
        table.preamble,
        re.I | re.M,
    )
    long_name = ""
    if stem and not units and described and is_unit(described[2]):
        long_name, units = described[1].strip(), described[2]
    name = layout.names.get(stem.lower(), stem)
    return Heading(typed, stem, name, units or layout.units.get(stem.lower(), ""), long_name)


def _split_heading(text: str) -> tuple[str, str]:
    """Split `Tmax (C)`, `tmax_C` or `rain, mm/day` into the name and the units."""
    if bracketed := re.fullmatch(r"(.+?)[ _]*(?:\((.*)\)|\[(.*)\])", text):
        return bracketed[1], (bracketed[2] or bracketed[3] or "").strip()
    for gap in re.finditer(r"[ _,./]+(?:in )?|(?=[°%])", text):
        stem, ending = text[: gap.start()], text[gap.end() :]
        known = quantity_of(stem)
        spellings = (ending, ending.replace("_", "/"), re.sub("[_.]+", " ", ending).strip())
        # The 2m of `wind_2m` is a height, and no multiple of a unit.
        if known and not re.match(r"\d+ ?m\b", ending.replace("_", " "), re.I):
            for units in spellings:
                if fits(units, known):
                    return stem, units
    return text, ""


def fits(units: str, known: Quantity) -> bool:
    """Say whether a quantity can be in these units, or is an amount of them in each step."""
    if not known.units:
        return True
    return bool(units) and any(converts(u, known.units) for u in (units, f"{units} day-1"))


@dataclass(frozen=True, eq=False)
class Column:
    """The cells of one variable: a whole column or, in long form, some of its rows."""

    heading: Heading
    table: Table
    index: int
    rows: Array  # (values,)
    station: str = ""  # where each station has a column of its own
    flags: tuple[tuple[Heading, int], ...] = ()  # the columns that judge its values

    def renamed(self, **changes: str) -> "Column":
        return replace(self, heading=self.heading._replace(**changes))  # type: ignore[arg-type]

    def cells(self, index: int) -> tuple[list[str], Array]:
        """Return the distinct cells of a column, and which of them each of our rows has."""
        cells, which = distinct_cells(self.table.columns[index])
        if len(self.rows) == len(which):
            return cells, which
        used, which = np.unique(which[self.rows], return_inverse=True)
        return [cells[k] for k in used], which

    def holds_numbers(self) -> bool:
        filled = [cell for cell in self.cells(self.index)[0] if cell.lower() not in ABSENT]
        return 2 * sum(number(cell) is not None for cell in filled) > len(filled)

    def values(self, reading: Reading) -> Array:
        """Return the numbers (values,), with NaN for what is missing or flagged."""
        cells, which = self.cells(self.index)
        known = self.heading.quantity
        falls = bool(known and (known.is_precipitation or "snow" in known.names))
        codes = declared_codes(self.table.preamble)
        numbers = np.empty(len(cells), "f4")
        for k, cell in enumerate(cells):
            value = 0.0 if falls and TRACE.fullmatch(cell.lower()) else _number(cell, codes)
            if value is None:
                raise EmulatorError(
                    f"{self.table.place(self.rows[np.argmax(which == k)])}: {cell[:40]!r} under "
                    f"{self.heading.stem} is not a number. Write it like -1.25 or -1,25, or leave "
                    "the cell empty if the value is missing."
                )
            numbers[k] = value
        if doubt := thousands_doubt(cells):
            raise EmulatorError(
                f"{self.table.name}: {self.heading.stem} has {doubt}, whose mark could set off "
                "thousands or decimals. Save the table without thousands marks."
            )
        values = numbers[which]
        for flag, index in self.flags:
            doubted = _doubted(flag, *self.cells(index)) & ~np.isnan(values)
            values[doubted] = np.nan
            if doubted.any():
                reading.note(
                    self.table.name,
                    f"the values of {self.heading.stem} that {flag.stem} marks as doubtful count "
                    f"as missing. To use them, pass {flag.flag('columns', '')}.",
                )
        return values


def _number(cell: str, codes: set[float]) -> float | None:
    if cell.lower() in ABSENT or is_surely_a_code(cell):
        return math.nan
    value = number(cell)
    return math.nan if value is not None and (value in codes or abs(value) >= NO_VALUE) else value


def flags_of(heading: Heading, headings: list[Heading]) -> Iterator[tuple[Heading, int]]:
    """Yield the columns of flags that are named after a column, or after none."""
    for index, other in enumerate(headings):
        flag = re.fullmatch(FLAG, other.key)
        if flag and (flag["of"] or flag["before"]) in (None, split_unit(heading.stem)[0]):
            yield other, index


def _doubted(flag: Heading, cells: list[str], which: Array) -> Array:
    """Mark the rows whose flag speaks against their value."""
    marks = ["" if cell.lower() in MISSING else cell.lower() for cell in cells]
    # GHCN has three: of the measurement, where P is "missing, presumed zero", quality and source.
    if flag.key.endswith("attributes"):
        are_bad = [bool(re.match(r"p,|[^,]*, *[^, ]", mark)) for mark in marks]
    elif ghcn := re.search(r"(?:^|_)([mqs])_?flag$", flag.key):
        bad = {"m": "p", "q": "[a-z].*|[1-9]"}.get(ghcn[1])
        are_bad = [bool(bad and re.fullmatch(bad, mark)) for mark in marks]
    else:  # each service has marks of its own, but most values are sound
        usual = marks[np.bincount(which).argmax()]
        good = (GOOD_FLAGS | {usual}) - BAD_FLAGS
        are_bad = [mark not in good for mark in marks]
    return np.asarray(np.array(are_bad, bool)[which])
