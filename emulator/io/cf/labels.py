"""Arrays become labelled xarray here: dates, coordinates, units and names."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from emulator.core.arrays import Array
from emulator.core.calendars import GREGORIAN, step_edges
from emulator.core.grid import Grid
from emulator.core.samples import Variable
from emulator.core.units import standard_name
from emulator.io.cf.day_index import CFTimeIndex, DayIndex, Noons, date_objects

MEMBER = {"standard_name": "realization", "long_name": "ensemble member", "units": "1"}
REGION = {"long_name": "region"}
TIME = {"standard_name": "time", "long_name": "time", "axis": "T"}


def grid_coords(grid: Grid, bounds: bool = False) -> dict[str, xr.Variable]:
    """Return copies of the coordinates. Bounds add dimensions, so only files carry them."""
    coords: dict[str, xr.Variable] = {}
    for name, coord in grid.coords.items():
        if bounds or set(coord.dims) <= set(grid.dims):
            attrs = {k: deepcopy(v) for k, v in coord.attrs.items() if bounds or k != "bounds"}
            coords[name] = xr.Variable(coord.dims, coord.values.copy(), attrs)
    return coords


def grid_mapping(grid: Grid) -> dict[str, str]:
    names = [name for name, coord in grid.coords.items() if "grid_mapping_name" in coord.attrs]
    return {"grid_mapping": names[0]} if names else {}


def variable_attrs(variable: Variable, units: str, residual: bool = False) -> dict[str, str]:
    name = variable.long_name or variable.name
    if residual:
        attrs = {"long_name": variable.kind.residual_name(name), "units": units}
    else:
        attrs = {"long_name": name, "units": units, "standard_name": standard_name(variable, units)}
    return {key: value for key, value in attrs.items() if value}


def typed_labels(texts: Sequence[Any]) -> Array:
    """Labels are read as text. Give them back as numbers, if that keeps their spelling."""
    for number in (int, float):
        with suppress(ValueError):
            numbers = np.array([number(text) for text in texts])
            is_plain = numbers.dtype.kind in "if" and np.isfinite(numbers).all()
            if is_plain and [str(value) for value in numbers.tolist()] == list(texts):
                return numbers
    return np.array(texts)


def dated(years: range, calendar: str, months: int | None) -> xr.Variable:
    """Date the middle of each step of `years`. A year has 1 or 12 `months`; with None, its days."""
    edges, units = step_edges(years, months or 1, calendar)
    noons = range(12, 24 * int(edges[-1]), 24)
    middles = (12 * (edges[1:] + edges[:-1])).astype(np.int64)
    dates: Any
    if resolution := _numpy_resolution(years, calendar):
        hours = middles if months else np.arange(noons.start, noons.stop, noons.step, dtype="i8")
        # In place, since the dates of a long run of days outweigh a site's values.
        hours += np.datetime64(f"{years[0]}-01-01", "h").astype(np.int64)
        hours *= np.timedelta64(1, "h") // np.timedelta64(1, resolution)
        dates = pd.DatetimeIndex(hours.view(f"M8[{resolution}]"), copy=False)
        if resolution == "s":  # the same days, under the name by which xarray can save them all
            calendar = "proleptic_gregorian"
    elif months:
        dates = CFTimeIndex(date_objects(tuple(middles.tolist()), units, calendar))
    else:
        dates = DayIndex.of(Noons(noons, units, calendar))
    return xr.Variable("time", dates, TIME, {"units": units, "calendar": calendar, "dtype": "f8"})


def date_bytes(years: range, calendar: str) -> int:
    """Return about how much memory `dated` needs for each step."""
    return 16 if _numpy_resolution(years, calendar) else 200


def _numpy_resolution(years: range, calendar: str) -> Literal["ns", "s"] | None:
    """Say which datetime64 holds the dates, or None for cftime's objects.

    Past 2262 those are xarray's own choice, and only they can be selected by text, as in "2270".
    But each is an object of over 100 bytes, which is too dear for an axis that passes 9999.
    """
    if calendar not in GREGORIAN or years[0] < 1678:
        return None
    return "ns" if years[-1] < 2262 else "s" if years[-1] > 9999 else None


def by_month(grid: Grid, values: Array, attrs: dict[str, str], *dims: str) -> xr.DataArray:
    """Label values (*dims, months, cells). Annual data gets no `month` dimension."""
    coords: dict[str, Any] = grid_coords(grid)
    if values.shape[-2] == 1:
        values = values[..., 0, :]
    else:
        dims = (*dims, "month")
        coords["month"] = np.arange(1, 13)
    return xr.DataArray(grid.scatter(values), coords, (*dims, *grid.dims), attrs=attrs)
