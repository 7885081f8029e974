"""The series in a source: long and wide tables, and labelled arrays."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from emulator.arrays import Array
from emulator.io.pathways.annual import MONTH_DAYS, MONTHS, Record, read_times
from emulator.io.pathways.choice import Candidate, Labels, fold
from emulator.io.text import (
    MISSING,
    Table,
    frame_table,
    is_netcdf,
    local_file,
    number,
    open_netcdf,
    read_table,
    split_unit,
)
from emulator.messages import EmulatorError

_TIME = re.compile(
    r"(years?|yr|jahr|ann[ée]e|a[ñn]o|anno|jaar|år|rok|год|年|date|datum|time|timebounds?|timepoints?)"
    r"(_(ce|ad))?"
)
_LABEL = re.compile(
    r"variable|units?|region|layer|percentile|quantile|scenario|(climate_)?model|config|"
    r"run(_id|_name)?|(ensemble_)?member|reali[sz]ation"
)


@contextmanager
def open_source(source: Any) -> Iterator[tuple[str, list[Candidate]]]:
    """Give a source's name and its series, which can be read until the block ends."""
    if not isinstance(source, str | os.PathLike):
        yield _in_memory(source)
    elif is_netcdf(path := local_file(source)):
        with open_netcdf(path) as dataset:
            yield path.name, _in_dataset(path.name, dataset)
    else:
        yield path.name, _in_table(read_table(path, single_column=True))


def _in_memory(source: Any) -> tuple[str, list[Candidate]]:
    import pandas as pd
    import xarray as xr

    if isinstance(source, xr.Dataset | xr.DataArray):
        name = f"an xarray {type(source).__name__}"
        dataset = source if isinstance(source, xr.Dataset) else source.to_dataset(name="value")
        return name, _in_dataset(name, dataset)
    name = f"a pandas {type(source).__name__}"
    if isinstance(source, Mapping):
        name, source = "a mapping", pd.Series(dict(source)).rename_axis("year")
    elif isinstance(source, list | tuple | np.ndarray) and np.array(source, object).ndim == 1:
        name, source = "an array", pd.Series(source)
    if isinstance(source, pd.Series):
        source = source.to_frame("value")
    if not isinstance(source, pd.DataFrame):
        raise EmulatorError(
            "A driver is a file, a pandas Series or DataFrame, an xarray DataArray or Dataset, "
            f"or {{year: value}}, but not this {type(source).__name__}."
        )
    return name, _in_table(frame_table(source, name))


def _in_table(table: Table) -> list[Candidate]:
    if table.lines and not _year_columns(table.header):
        below = table.with_first_row_as_header()  # a row of years looks like data
        table = below if _year_columns(below.header) and below.lines else table
    if not table.lines:
        raise EmulatorError(f"{table.name} holds no values.")
    columns = _year_columns(table.header)
    candidates = _in_rows(table, columns) if columns else _in_columns(table)
    if unit := re.search(r"THISFILE_UNITS *= *[\"']?([^\"',\n]*)", table.preamble):  # MAGICC
        return [replace(c, labels=c.labels | {"unit": unit[1].strip()}) for c in candidates]
    return candidates


def _key(title: str) -> str:
    key = split_unit(title)[0]
    return "unit" if key == "units" else key


def _year_columns(header: list[str]) -> list[int]:
    """Return the columns that are headed by a year or date, if the table is a wide one."""
    times = read_times(header)
    dated = np.flatnonzero(times >= 1000).tolist()
    is_long = any(_TIME.fullmatch(_key(title)) for title in header)
    return dated if len(dated) > max(1, np.isfinite(times).sum() / 2) and not is_long else []


def _in_rows(table: Table, dated: list[int]) -> list[Candidate]:
    """Find one series per row, as IAMC and scmdata files have them."""
    times = read_times(table.header)
    dated = np.flatnonzero(np.isfinite(times)).tolist()
    keys = {k: _key(title) or "row" for k, title in enumerate(table.header) if k not in dated}
    for k in keys:
        if k > dated[0] and re.search(r"\d{4}", table.header[k]):
            raise EmulatorError(f"{table.name}: the heading {table.header[k]!r} is not a year.")

    def read(row: int) -> Record:
        values = np.array([table.number(row, k) for k in dated])
        return Record(times[dated], values, lambda _: table.place(row), notes=table.notes)

    labels = [
        {key: table.columns[k][row] for k, key in keys.items()} for row in range(len(table.lines))
    ]
    return [
        Candidate(found or {"row": str(row + 1)}, partial(read, row))
        for row, found in enumerate(labels)
    ]


def _in_columns(table: Table) -> list[Candidate]:
    """Find one series per column of values and combination of labels."""
    keys = [_key(title) for title in table.header]
    rows = list(range(len(table.lines)))
    if "spinup" in keys:  # Hector
        flags = table.columns[keys.index("spinup")]
        rows = [row for row in rows if fold(flags[row]) not in (1, "true")]
    clock, times = _times(table, keys, rows)
    rest = [k for k, cells in enumerate(table.columns) if k not in clock and any(cells)]
    rest = [k for k in rest if keys[k] != "spinup" and not _counts_rows(keys[k], table.columns[k])]
    named = [k for k in rest if keys[k] == "value"]
    numeric = named or [
        k for k in rest if _is_numeric(table.columns[k]) and not _LABEL.fullmatch(keys[k])
    ]
    labelling = _label_columns(
        table, keys, [k for k in rest if k not in named], numeric, times, rows
    )
    groups: dict[tuple[str | float, ...], list[int]] = {}
    for row in rows:
        groups.setdefault(tuple(fold(table.columns[k][row]) for k in labelling), []).append(row)

    def read(column: int, rows: list[int]) -> Record:
        values = np.array([table.number(row, column) for row in rows])
        on_edges = any(keys[k].startswith("timebound") for k in clock)
        notes = table.notes
        if times is None and len(set(np.diff(table.lines))) > 1:
            notes += (f"{table.name}: lines without a value were not counted as years.",)
        steps = None if times is None else times[rows]
        return Record(steps, values, lambda step: table.place(rows[step]), on_edges, notes=notes)

    candidates = [
        Candidate(
            {keys[k] or f"column_{k + 1}": table.columns[k][group[0]] for k in labelling}
            | {"column": table.header[column] or str(column + 1)},
            partial(read, column, group),
        )
        for group in groups.values()
        for column in numeric
        if column not in labelling
    ]
    if not candidates:
        raise EmulatorError(f"{table.name} has no column of temperatures.")
    return candidates


def _is_numeric(cells: list[str]) -> bool:
    sample = [cell for cell in cells if cell.lower() not in MISSING][:100]
    return 2 * sum(number(cell) is not None for cell in sample) >= len(sample) > 0


def _counts_rows(key: str, cells: list[str]) -> bool:
    unnamed = key in ("", "index", "unnamed_0", "id", "row")
    return unnamed and all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)


def _times(table: Table, keys: list[str], rows: list[int]) -> tuple[list[int], Array | None]:
    """Return the columns that tell the time, by their names or else their values, and the times."""
    clock = [k for k, key in enumerate(keys) if _TIME.fullmatch(key)] or [
        k for k, cells in enumerate(table.columns)
        if (read_times(cells[:20]) >= 1000).mean() > 0.5 and keys[k] != "value"
    ][:1]  # fmt: skip
    if not clock:
        return [], None
    # Of a year beside a date, the date is the finer.
    readings = {k: read_times(table.columns[k]) for k in clock}
    column = max(clock, key=lambda k: len(np.unique(readings[k])))
    times = readings[column]
    if "month" in keys:
        clock += [k for k, key in enumerate(keys) if key in ("month", "day")]
        names = {name: k for k, name in enumerate(MONTHS)} | {k + 1: k for k in range(12)}
        cells = table.columns[keys.index("month")]
        months = np.array([names.get(number(cell) or cell[:3].lower(), np.nan) for cell in cells])
        times = np.floor(times) + months / 12
    for row in rows:
        if np.isnan(times[row]):
            raise EmulatorError(
                f"{table.place(row)}: {table.columns[column][row][:40]!r} is not a year or a date"
                f"{' with a month' * ('month' in keys)}. Write it like 2050 or 2050-07-01."
            )
    return clock, times


def _label_columns(
    table: Table,
    keys: list[str],
    rest: list[int],
    numeric: list[int],
    times: Array | None,
    rows: list[int],
) -> list[int]:
    """Return the columns that tell series apart. A column of remarks must not split a series."""
    cells = {
        k: [fold(table.columns[k][row]) for row in rows]
        for k in rest
        if k not in numeric or all(map(str.isdecimal, table.columns[k]))
    }
    sizes = {k: len(set(cells[k])) for k in cells}
    steps = rows if times is None else times[rows].tolist()

    def distinct(columns: list[int]) -> int:
        return len(set(zip(steps, *(cells[k] for k in columns), strict=True)))

    chosen = [k for k in cells if k not in numeric and (sizes[k] == 1 or _LABEL.fullmatch(keys[k]))]
    if times is not None and distinct([]) == len(rows):  # a history may lead into a scenario
        return [k for k in chosen if sizes[k] == 1 or keys[k] in ("variable", "region")]
    count = distinct(chosen)
    for k in sorted(cells.keys() - chosen, key=sizes.__getitem__):
        if count < len(rows) and sizes[k] <= len(rows) / 2 and distinct([*chosen, k]) > count:
            chosen.append(k)
            count = distinct(chosen)
    return chosen


def _in_dataset(name: str, dataset: Any) -> list[Candidate]:
    """Find one series per variable and position along its other dimensions."""
    bounds = {v.attrs.get("bounds", v.encoding.get("bounds")) for v in dataset.variables.values()}
    candidates: list[Candidate] = []
    for title, array in dataset.data_vars.items():
        clock = [c for c in array.coords if array[c].ndim == 1 and _is_time(array[c])]
        if clock and title not in bounds and not _is_time(array) and array.dtype.kind in "fiu":
            candidates += _in_array(
                name, dataset, array, array[min(clock, key=lambda c: c not in array.dims)]
            )
    if not candidates:
        raise EmulatorError(f"{name} holds no numbers along a coordinate named year or time.")
    return candidates


def _is_time(array: Any) -> bool:
    dated = array.dtype.kind == "M" or " since " in str(array.attrs.get("units"))
    return dated or bool(_TIME.fullmatch(_key(str(array.name))))


def _in_array(name: str, dataset: Any, array: Any, time: Any) -> Iterator[Candidate]:
    array = array.transpose(..., *time.dims)
    dims, shape = array.dims[:-1], array.shape[:-1]
    if any(
        re.match(r"r?(lat|lon)|[xyij]$|n?cells?$", str(d), re.I) and array.sizes[d] > 1
        for d in dims
    ):
        raise EmulatorError(f"{name} holds fields. Give their area-weighted global mean instead.")
    times = _decode_times(name, dataset, time)
    days = (
        np.full(12, 30)
        if "360" in str(time.attrs.get("calendar", getattr(time.values[0], "calendar", "")))
        else MONTH_DAYS
    )
    shared: Labels = {_key(str(c)): str(array[c].values) for c in array.coords if not array[c].ndim}
    shared |= {"variable": str(array.name), "unit": str(array.attrs.get("units", ""))}
    labels = {_key(str(dim)): array[dim].values.astype(str).tolist() for dim in dims}

    def read(position: tuple[int, ...]) -> Record:
        values = array.variable.load().values[position].astype("f8")
        on_edges = _key(str(time.name)).startswith("timebound")
        return Record(times, values, lambda k: f"{name}, year {int(times[k])}", on_edges, days)

    for position in np.ndindex(shape):
        own = {key: labels[key][k] for key, k in zip(labels, position, strict=True)}
        yield Candidate(shared | own, partial(read, position))


def _decode_times(name: str, dataset: Any, time: Any) -> Array:
    """Return years with their fraction. Bounds count first: some models stamp a step's end."""
    import cftime

    stamps, bounds = time.values, time.attrs.get("bounds", time.encoding.get("bounds"))
    if bounds in dataset.variables:
        start, end = dataset[bounds].transpose(..., *time.dims).values
        stamps = start + (end - start) / 2
    units = str(time.attrs.get("units", "")).lower()
    if match := re.match(r"(month|year)s? since (\d+)(?:-(\d+))?", units):
        months = stamps * (12 if match[1] == "year" else 1) + int(match[3] or 1) - 1
        stamps = int(match[2]) + np.floor(months + 1e-3) / 12
    elif " since " in units:
        try:
            stamps = cftime.num2date(
                stamps, units, str(time.attrs.get("calendar", "standard")).lower()
            )
        except (ValueError, OverflowError) as error:
            raise EmulatorError(f"{name}: its time axis cannot be read ({error}).") from error
    times = read_times([str(stamp).lower() for stamp in stamps])
    if not len(times) or np.isnan(times).any():
        raise EmulatorError(f"{name}: {time.name} must hold years, dates, or times with CF units.")
    return times
