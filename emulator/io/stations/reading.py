"""Join station tables into one Dataset, which is then read as a netCDF record would be.

A table is first cut into `Column`s, each of one variable, whatever its form: a column for each
variable, a column for each station, or a row for each value. The columns of all tables are then
laid out by date and station. Whatever has no row is missing.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from emulator.core.arrays import Array
from emulator.core.grid import ELEVATION, LATITUDE, LONGITUDE
from emulator.core.messages import EmulatorError, counted, listing, option, track
from emulator.core.units import converts, in_units, is_rate, is_unit
from emulator.core.variables import (
    DAYLIGHT,
    FRESH_SNOW,
    MAXIMUM,
    MEAN,
    MINIMUM,
    RAIN,
    SNOWFALL,
    TEMPERATURES,
    WIND,
    is_depth_of_snow,
    is_rain_by_name,
    is_sunlight_by_day,
    quantity_of,
    wind_height,
)
from emulator.io.cf.dates import MONTH_NAMES, canonical_calendar
from emulator.io.rows import number, split_unit
from emulator.io.runs.reading import Reading
from emulator.io.stations.columns import (
    COUNTERS,
    FLAG,
    VALUE,
    Column,
    Heading,
    Overrides,
    fits,
    flags_of,
    read_heading,
)
from emulator.io.stations.dates import NO_DATE, Calendar, Dates, read_dates
from emulator.io.stations.formats import format_of, read_station_file
from emulator.io.stations.power import read_power
from emulator.io.stations.sites import (
    PLACES,
    Site,
    labelled,
    listed_sites,
    read_sites,
    settle_sites,
    stated,
)
from emulator.io.tables import Table, distinct_cells, frame_table

MOST_VALUES = 500_000_000  # of one variable, over all dates and stations
SPARSE = 0.9  # a lesser variable with fewer values than this share of the main ones' is left out
MONTH_HEADING = rf"({'|'.join(MONTH_NAMES)})[a-z]*"
TOTAL = r"ann(ual)?|total|sum|mean|avg|djf|mam|jja|son|win|spr|aut"  # beside the twelve months


class Stations(NamedTuple):
    data: xr.Dataset  # variables (time, station), with lat, lon and perhaps elevation
    used: set[str]  # the keys of the user's options that named a column


class _Series(NamedTuple):
    """The values of one column, and when and where each was taken. The arrays are (values,)."""

    column: Column
    values: Array
    days: Array
    site: Array  # among the sites of all tables
    months: int  # that each value stands for, or 0 for a day


def read_stations(tables: Sequence[tuple[str, Any]], reading: Reading) -> Stations:
    """Read tables, each a name for messages and a path, a DataFrame or `power:LAT,LON`."""
    calendar = Calendar(canonical_calendar(reading.calendar or "") or "proleptic_gregorian")
    listed = listed_sites(reading.place)
    known_sites = listed if isinstance(listed, dict) else {}
    overrides = Overrides(reading)
    described = listing((name for name, _ in tables), 3)
    sites: list[Site] = []
    by_name: dict[str, list[_Series]] = {}
    for name, given in track(tables, "Reading tables"):
        table = _months_as_rows(_as_table(given, name))
        for series in _series_of(table, sites, known_sites, calendar, overrides):
            by_name.setdefault(series.column.heading.name, []).append(series)
    every = [series for own in by_name.values() for series in own]
    if not any(len(series.days) for series in every):
        raise EmulatorError(
            f"{described}: found no variable to read among {listing(table.header, 20)}. See "
            f"{option('columns', 'OLD=NEW')} and {option('variables')}."
        )
    steps = {series.months: series.column.table.name for series in every}
    if len(steps) > 1:
        raise EmulatorError(f"{listing(steps.values())} mix days, months or years. Give one kind.")

    stations, station_of = settle_sites(sites, listed)
    days = np.flatnonzero(np.bincount(np.concatenate([series.days for series in every])))
    if len(days) * len(stations) > MOST_VALUES:
        raise EmulatorError(
            f"{described}: {counted(len(stations), 'station')} on {counted(len(days), 'date')} are "
            "too many. Check the column of stations, or give fewer."
        )
    variables = {
        name: _laid_out(series, days, stations, np.array(station_of), calendar, reading)
        for name, series in by_name.items()
    }
    if not reading.variables or reading.held_out:
        variables = _without_sparse(variables, by_name, reading)
    _check_units([series.column for name in variables for series in by_name[name]])
    coords = _time(days, every[0].months, calendar) | _places(stations)
    return Stations(xr.Dataset(variables, coords), overrides.used)


def _series_of(
    table: Table,
    sites: list[Site],
    listed: dict[str, Site],
    calendar: Calendar,
    overrides: Overrides,
) -> Iterator[_Series]:
    """Yield the variables of one table, and add its stations to `sites`."""
    for note in table.notes:
        overrides.reading.note(table.name, note.removeprefix(f"{table.name}, "))
    headings = _headings(table, overrides)
    dates = read_dates(table, headings, labelled(headings), calendar)
    columns = _chosen(
        table, _named([*_columns(table, headings, overrides, listed)], dates), overrides
    )
    if not all(column.station for column in columns):
        own_sites, site = read_sites(table, headings)
        site += len(sites)
        sites += own_sites
    for column in columns:
        if column.station:
            sites.append(Site(column.station, file=table.name))
        own = np.full(len(table.lines), len(sites) - 1) if column.station else site
        yield _dated(column, dates, own, overrides.reading)


def _as_table(given: Any, name: str) -> Table:
    if isinstance(given, Path):
        return read_station_file(given, name)
    if isinstance(given, str):
        return read_power(given)
    frame: pd.DataFrame = given
    if frame.empty:
        raise EmulatorError(f"{name} is empty.")
    if frame.columns.nlevels > 1:
        titles = ["_".join(map(str, parts)).strip("_") for parts in frame.columns.tolist()]
        frame = frame.set_axis(titles, axis=1)
    return frame_table(frame, name)


def _months_as_rows(table: Table) -> Table:
    """Turn a table with a row for each year and a column for each month into one of values."""
    keys = [split_unit(title)[0] for title in table.header]
    months = [k for k, key in enumerate(keys) if re.fullmatch(MONTH_HEADING, key)]
    if [keys[k][:3] for k in months] != list(MONTH_NAMES):
        return table
    others = [k for k, key in enumerate(keys) if k not in months and not re.fullmatch(TOTAL, key)]
    units = split_unit(table.header[months[0]])[1]
    columns = [table.columns[k] * 12 for k in others]
    columns.append([name for name in MONTH_NAMES for _ in table.lines])
    columns.append([cell for k in months for cell in table.columns[k]])
    header = [*(table.header[k] for k in others), "month", f"{VALUE} ({units})"]
    return replace(table, header=header, columns=columns, lines=table.lines * 12)


def _headings(table: Table, overrides: Overrides) -> list[Heading]:
    layout = format_of(table)
    # Where there is no header, the user can name the columns by their numbers.
    titles = table.header if any(table.header) else [str(k + 1) for k in range(len(table.header))]
    headings = [overrides.apply(read_heading(title, table, layout)) for title in titles]
    labels = labelled(headings)
    for index, heading in enumerate(headings):
        first = table.columns[index][0]
        is_date = re.match(r"\d{4}-\d\d|\d+[-/.]\w+[-/.]\d+", first)
        if is_date and not heading.label and not {"date", "day", "doy"} & labels.keys():
            headings[index] = heading._replace(name="date", stem=heading.stem or "date")
            break
    return headings


def _columns(
    table: Table, headings: list[Heading], overrides: Overrides, listed: dict[str, Site]
) -> Iterator[Column]:
    """Yield a column for each variable, or for each variable of each station."""
    labels = labelled(headings)
    layout = format_of(table)
    every_row = np.arange(len(table.lines))

    def heading_of(title: str) -> Heading:
        return overrides.apply(read_heading(title, table, layout))

    for index, heading in enumerate(headings):
        column = Column(heading, table, index, every_row, "", tuple(flags_of(heading, headings)))
        station, title = _station_and_variable(heading.typed, listed)
        if station and not {"station", "name"} & labels.keys():
            yield replace(
                column,
                heading=_unless_unnamed(heading_of(title), table, overrides),
                station=station,
            )
        elif heading.label == VALUE and "element" in labels:
            elements, which = distinct_cells(table.columns[labels["element"]])
            if "units" in labels:
                units, in_units = distinct_cells(table.columns[labels["units"]])
                which = which * len(units) + in_units
                elements = [f"{element} ({unit})" for element in elements for unit in units]
            for k in np.unique(which):
                yield replace(
                    column, heading=heading_of(elements[k]), rows=np.flatnonzero(which == k)
                )
        elif heading.label == VALUE:
            yield replace(column, heading=_unless_unnamed(heading, table, overrides))
        elif not (heading.label or re.fullmatch(f"{FLAG}|{COUNTERS}", heading.key)):
            yield column


def _station_and_variable(title: str, listed: dict[str, Site]) -> tuple[str, str]:
    """Split a heading such as `Ames_tmax (C)` or `Ames`, if it names a listed station."""
    text, bracket, units = re.split(r"( ?[(\[])|$", title, maxsplit=1)
    if title in listed:
        return title, VALUE
    if text in listed:
        return text, f"{VALUE}{bracket}{units}"
    for gap in re.finditer(r"[ _.:-]+", text):
        before, after = text[: gap.start()], text[gap.end() :]
        for station, variable in ((before, after), (after, before)):
            if station in listed:
                return station, f"{variable}{bracket or ''}{units}"
    return "", title


def _unless_unnamed(heading: Heading, table: Table, overrides: Overrides) -> Heading:
    """Name bare values after their file, as in `precip_1990.csv`."""
    if heading.label != VALUE:
        return heading
    words = re.findall(r"[a-z][a-z\d]+", Path(table.name).stem.lower())
    known = [word for word in words if quantity_of(word) and (len(word) > 2 or word == RAIN)]
    if len(known) != 1:
        raise EmulatorError(
            f"{table.name} does not say which variable it holds. Name it with "
            f"{heading.flag('columns', 'pr')}, or put its name in that of the file."
        )
    return overrides.apply(heading._replace(name=known[0]))


def _named(columns: list[Column], dates: Dates) -> list[Column]:
    """Give each known variable its CMIP name, so that all tables agree, and complete its units."""
    headings = list(dict.fromkeys(column.heading for column in columns))
    neighbours = [heading.name for heading in headings]
    roles = {heading: _role(heading, neighbours) for heading in headings}
    has_snow = bool({SNOWFALL, FRESH_SNOW} & set(roles.values()))
    named = []
    for column in columns:
        heading, role = column.heading, roles[column.heading]
        has_rival = any(roles[other] == role and other.name != heading.name for other in headings)
        is_only_liquid = has_snow and is_rain_by_name(heading.name) and not heading.is_chosen
        name = heading.name if not role or has_rival or is_only_liquid else role
        long_name = "" if name == role else heading.long_name
        if role == WIND:
            height = _wind_height(column)
            long_name = f"Wind speed at {height:g} m" if height else ""
            name = name if has_rival else "sfcWind" if height else "wind"
        units = heading.units
        known = heading.quantity
        if known and units and converts(f"{units} day-1", known.units):
            if not dates.months:
                units = f"{units}/day"
            elif known.is_precipitation:  # a month's sunlight could as well be its daily mean
                units = f"{units}/{'month' if dates.months == 1 else 'year'}"
        named.append(column.renamed(name=name, units=units, long_name=long_name))
    return named


def _role(heading: Heading, neighbours: list[str]) -> str:
    if is_sunlight_by_day(heading.name, neighbours) and converts(heading.units, "W m-2"):
        return DAYLIGHT
    if is_depth_of_snow(heading.name, heading.long_name, heading.units, neighbours):
        return FRESH_SNOW
    return heading.quantity.role if heading.quantity else ""


def _wind_height(column: Column) -> float | None:
    heading, table = column.heading, column.table
    in_header = number(stated(table.preamble, "wndht|wind[ _]height")[1]) or 0
    named = wind_height(heading.name, heading.long_name) or wind_height(heading.stem)
    return named or max(in_header, 0) or format_of(table).wind_height


def _chosen(table: Table, columns: list[Column], overrides: Overrides) -> list[Column]:
    """Keep the variables that were asked for, or else all that are known or have units."""
    reading = overrides.reading
    if reading.variables and not reading.held_out:
        wanted = {name: name for name in reading.variables}
        return [column for column in columns if overrides.find(wanted, column.heading)]
    numeric = [c for c in columns if c.heading.name and (c.heading.quantity or c.holds_numbers())]
    kept = [
        column
        for column in numeric
        if column.heading.quantity or column.heading.is_chosen or is_unit(column.heading.units)
    ]
    unknown = [column.heading for column in numeric if column not in kept]
    roles = {known.role for column in kept if (known := column.heading.quantity)}
    if unknown and not (RAIN in roles and roles & set(TEMPERATURES)):
        raise EmulatorError(
            f"{table.name}: it is unclear what {listing(h.stem for h in unknown)} may hold. Name a "
            f"variable, as with {unknown[0].flag('columns', 'tasmax')}, or leave it out with "
            f"{unknown[0].flag('columns', '')}. If the headings name stations, give a table of "
            f"station, lat and lon with {PLACES}."
        )
    for heading in unknown:
        reading.note(
            heading.stem,
            f"left out, as neither its name nor its units are known. See {option('columns')}.",
        )
    return kept


def _dated(column: Column, dates: Dates, site: Array, reading: Reading) -> _Series:
    """Keep a column's rows that have dates. Only an empty one, as for 31 April, may lack it."""
    values = column.values(reading)
    days = dates.days[column.rows]
    undated = np.flatnonzero((days == NO_DATE) & ~np.isnan(values))
    if len(undated):
        row = column.rows[undated[0]]
        cells = " ".join(cells[row] for cells in column.table.columns[:6])
        raise EmulatorError(
            f"{column.table.place(row)} ({cells[:60]}) has no valid date. Write all dates in one "
            f"way, such as 2001-12-31, or say how with {option('units', 'date=DD/MM/YYYY')}. For a "
            f"model's own calendar, use {option('calendar')}."
        )
    kept = np.flatnonzero(days != NO_DATE)
    column = replace(column, rows=column.rows[kept])
    return _Series(column, values[kept], days[kept], site[column.rows], dates.months)


def _laid_out(
    series: list[_Series],
    days: Array,
    stations: list[Site],
    station_of: Array,
    calendar: Calendar,
    reading: Reading,
) -> xr.Variable:
    """Lay one variable out by date and station. A value may be given twice, but not two ways."""
    first = series[0].column
    values = np.concatenate([_in_units_of(first, one) for one in series])
    step_of_day = np.zeros(days[-1] + 1, int)
    step_of_day[days] = np.arange(len(days))
    step = np.concatenate([step_of_day[one.days] for one in series])
    position = step * len(stations) + np.concatenate([station_of[one.site] for one in series])
    present = np.flatnonzero(~np.isnan(values))
    laid_out = np.full(len(days) * len(stations), np.nan, "f4")
    laid_out[position[present]] = values[present]
    if len(differing := present[laid_out[position[present]] != values[present]]):
        at = position[differing[0]]
        rows = [(one.column.table, row) for one in series for row in one.column.rows.tolist()]
        one, other = (rows[k] for k in (differing[0], present[position[present] == at][-1]))
        raise EmulatorError(
            f"{one[0].place(one[1])} and {other[0].place(other[1])} give different values of "
            f"{first.heading.stem} for {stations[at % len(stations)].name} on "
            f"{calendar.text(days[at // len(stations)])}. Keep one row for each station and day: "
            "make daily values of hourly ones, and name a column that tells stations apart with "
            f"{option('columns', 'HEADING=station')}."
        )
    if len(present) > np.count_nonzero(~np.isnan(laid_out)):
        reading.note(first.heading.name, "some values are given twice, and were used once.")
    attrs = {"units": first.heading.units, "long_name": first.heading.long_name}
    return xr.Variable(("time", "station"), laid_out.reshape(len(days), -1), attrs)


def _in_units_of(first: Column, series: _Series) -> Array:
    ours, theirs = first.heading, series.column.heading
    _check_units([first, series.column] if ours.units != theirs.units else [])
    has_one_period = is_rate(ours.units) == is_rate(theirs.units) and not (
        re.search("month|year", ours.units + theirs.units) and ours.units != theirs.units
    )
    is_same_wind = ours.long_name == theirs.long_name or ours.name != "sfcWind"
    if not (converts(theirs.units, ours.units) and has_one_period and is_same_wind):
        raise EmulatorError(
            f"{ours.name} is in {ours.units!r} {ours.long_name} in {first.table.name}, and in "
            f"{theirs.units!r} {theirs.long_name} in {series.column.table.name}. Give them alike, "
            f"or leave it out with {option('variables')}."
        )
    return np.asarray(in_units(series.values, theirs.units, ours.units), "f4")


def _without_sparse(
    variables: dict[str, xr.Variable], by_name: dict[str, list[_Series]], reading: Reading
) -> dict[str, xr.Variable]:
    """Leave out what a station measured only at times, as it would cost the record its years."""
    counts = {name: np.count_nonzero(~np.isnan(one.values), 0) for name, one in variables.items()}
    main = {RAIN, *TEMPERATURES} - ({MEAN} if {MINIMUM, MAXIMUM} <= counts.keys() else set())
    main = {name for name in counts if name in main or is_rain_by_name(name)}
    main = {name for name in main if counts[name].any()}
    usual = np.min([counts[name] for name in main], 0) if main else 0
    kept = {}
    for name, variable in variables.items():
        is_wanted = name in main or by_name[name][0].column.heading.is_chosen
        if is_wanted or (counts[name].any() and np.all(counts[name] >= SPARSE * usual)):
            kept[name] = variable
        elif counts[name].any():
            reading.sparse.add(name)
            reading.note(
                name,
                "left out, as it has far fewer values than temperature and rain. To use it, name "
                f"it in {option('variables')}.",
            )
    return kept


def _check_units(columns: list[Column]) -> None:
    """Refuse all the variables at once whose units are missing, or cannot be theirs."""
    wrong = {
        column.heading.stem: column
        for column in columns
        if (known := column.heading.quantity) and not fits(column.heading.units, known)
    }
    if not wrong:
        return
    facts = (
        f"{stem} (not {one.heading.units!r})" if one.heading.units else stem
        for stem, one in wrong.items()
    )
    flags = " ".join(
        one.heading.flag("units", "UNITS").partition(" (units=")[0] for one in wrong.values()
    )
    raise EmulatorError(
        f"{listing(dict.fromkeys(one.table.name for one in wrong.values()), 3)}: the units of "
        f"{listing(facts, 20)} are unknown. Give them with {flags} (units=), such as degC, degF, "
        "mm, inch, %, m/s or MJ/m2, and '0.1 degC' or '0.1 mm' for tenths. Or leave a column out, "
        f"with {option('columns', 'HEADING=')} or {option('variables')}."
    )


def _time(days: Array, months: int, calendar: Calendar) -> dict[str, Any]:
    ends = calendar.edges[calendar.month(days) + months] if months else days + 1
    attrs = {"units": calendar.units, "calendar": calendar.name, "bounds": "time_bounds"}
    return {
        "time": ("time", (days + ends) / 2, attrs),
        "time_bounds": (("time", "bounds"), np.stack([days, ends], 1).astype("f8")),
    }


def _places(stations: list[Site]) -> dict[str, Any]:
    lat, lon = np.array([site.place for site in stations]).T
    coords: dict[str, Any] = {
        "station": ("station", np.array([site.name for site in stations])),
        "lat": ("station", lat, LATITUDE),
        "lon": ("station", lon, LONGITUDE),
    }
    if any(site.title for site in stations):
        coords["station_name"] = ("station", np.array([site.title for site in stations]))
    elevation = np.array([site.elevation for site in stations])
    if np.isfinite(elevation).any():
        coords["elevation"] = ("station", elevation, ELEVATION)
    return coords
