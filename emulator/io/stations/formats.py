"""The formats of crop models and data services, and what each leaves unsaid.

All of them are tables under a header, and go through the one table reader. They differ in how they
mark remarks, and in the units that their manuals fix, so that their files need not state them.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from emulator.io.cf.coordinates import LAT, LON
from emulator.io.rows import (
    find_delimiter,
    is_datum,
    read_text,
    split_lines,
    split_rows,
    split_unit,
)
from emulator.io.tables import Table, parse_table

HEADER_LINES = 200  # in which a format shows itself
_LETTERED = re.compile(r"^([-\d.]+)[A-Z]$")


@dataclass(frozen=True)
class Format:
    """A layout that is known by its `sign`, a pattern in its header or its headings."""

    sign: str = ""
    units: Mapping[str, str] = field(default_factory=dict)  # by heading, in lower case
    names: Mapping[str, str] = field(default_factory=dict)  # of headings that only it knows
    wind_height: float | None = None  # m
    tidy: Callable[[list[str]], list[str]] = list  # makes its lines those of a plain table
    always_has_place: bool = False  # so that a longitude of 0 is no placeholder


def _without_remarks(lines: list[str]) -> list[str]:
    return [line.partition("!")[0] for line in lines]


def _from_dssat(lines: list[str]) -> list[str]:
    """Put commas between the columns, whose values may be blank or touch one another."""
    tidied = []
    ends: list[int] = []  # of the headings, under which the values are aligned to the right
    for line in _without_remarks(lines):
        cells = line.removeprefix("@").split()
        if line.startswith("@"):
            ends = [word.end() for word in re.finditer(r"[^@\s]+", line)]
        elif line.startswith(("*", "$")):
            cells = []
        elif cells and len(cells) != len(ends):
            starts = [0, *ends]
            if all(word.end() in ends for word in re.finditer(r"\S+", line)):
                cells = [line[start:end].strip() for start, end in zip(starts, ends, strict=False)]
        if line != line.lower():  # a capital letter after a value says where it came from
            cells = [_LETTERED.sub(r"\1", cell) for cell in cells]
        tidied.append(",".join(cells))
    return tidied


def _in_degrees(*headings: str) -> dict[str, str]:
    return dict.fromkeys(headings, "degC")


SUN = "MJ m-2 day-1"
FORMATS = (
    Format(r"-BEGIN HEADER-", always_has_place=True),  # NASA POWER
    Format(r"Daymet Software", always_has_place=True),
    Format(  # DSSAT
        r"^@ *(INSI|DATE)\b",
        units={"date": "YYDDD"}
        | _in_degrees("tmin", "tmax", "dewp", "tdew")
        | {"srad": SUN, "rain": "mm", "wind": "km/day", "rhum": "%", "rh2m": "%", "vapr": "kPa"},
        wind_height=2,
        tidy=_from_dssat,
    ),
    Format(  # APSIM
        r"\[weather\.met\.weather\]",
        units=_in_degrees("mint", "maxt")
        | {"radn": SUN, "rain": "mm", "vp": "hPa", "wind": "m/s", "rh": "%"},
        wind_height=2,
        tidy=_without_remarks,
    ),
    Format(  # PCSE, whose IRRAD may be hours of sunshine
        r"HasSunshine *= *True",
        units=_in_degrees("tmin", "tmax") | {"vap": "kPa", "wind": "m/s", "rain": "mm"},
        names={"irrad": "", "snowdepth": ""},
        wind_height=2,
    ),
    Format(
        r"HasSunshine *= *False",
        units=_in_degrees("tmin", "tmax")
        | {"irrad": "kJ m-2 day-1", "vap": "kPa", "wind": "m/s", "rain": "mm", "snowdepth": "cm"},
        wind_height=2,
    ),
    Format(  # AquaCrop-OSPy
        r"MinTemp\W+MaxTemp\W+Precipitation\W+ReferenceET",
        units=_in_degrees("mintemp", "maxtemp") | {"precipitation": "mm", "referenceet": "mm"},
    ),
)


def format_of(table: Table) -> Format:
    return _with_sign(f"{table.preamble}\n{' '.join(table.header)}")


def _with_sign(text: str) -> Format:
    return next((one for one in FORMATS if re.search(one.sign, text, re.I | re.M)), Format())


def read_station_file(path: Path, name: str) -> Table:
    """Read a table in any of the formats. Its preamble has each fact as `name: value`."""
    original = split_lines(read_text(path))
    lines = _with_sign("\n".join(original[:HEADER_LINES])).tidy(original)
    facts = _take_row_of_facts(lines)
    table = parse_table(name, lines)
    return replace(table, preamble="\n".join([*facts, *original[: table.lines[0] - 1]]))


def _take_row_of_facts(lines: list[str]) -> list[str]:
    """Blank out a table of one row, above the record, that gives the place. Return its facts."""
    head = lines[:HEADER_LINES]
    rows = list(split_rows(head, find_delimiter(head, single_column=False)))
    for names, values, following in zip(rows, rows[1:], rows[2:], strict=False):
        keys = [split_unit(cell)[0] for cell in names.cells]
        has_place = all(
            any(re.fullmatch(f"(wth)?{axis.names}", key) for key in keys) for axis in (LAT, LON)
        )
        if has_place and any(map(is_datum, values.cells)):
            if any(map(is_datum, following.cells)):
                break
            lines[names.line - 1] = lines[values.line - 1] = ""
            pairs = zip(names.cells, values.cells, strict=False)
            return [f"{name}: {value}" for name, value in pairs]
    return []
