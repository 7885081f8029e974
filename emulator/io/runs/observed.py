"""What observations have that a model's runs do not: station tables, and an elevation."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from emulator.core.arrays import Array
from emulator.core.grid import ELEVATION, Coordinate, Grid
from emulator.core.messages import EmulatorError, listing, option
from emulator.io.downloads import is_url
from emulator.io.files import is_zarr_store, real_path, user_path
from emulator.io.netcdf import is_netcdf
from emulator.io.runs.cells import on_grid
from emulator.io.runs.reading import Reading
from emulator.io.runs.sources import (
    NETCDF_SUFFIXES,
    TABLE_SUFFIXES,
    Groups,
    Source,
    expand,
    flatten,
    open_groups,
    source_names,
)
from emulator.io.stations.power import is_power
from emulator.io.stations.reading import read_stations
from emulator.io.stations.sites import LAND, metres_in

ELEVATION_NAMES = r"(station_|surface_)?(elev(ation)?|alt(itude)?)|orog(raphy)?"


def open_observed(
    groups: Groups, reading: Reading
) -> tuple[dict[str | None, list[Source]], Reading]:
    """Open files as `open_groups` does, and make one source of all the station tables of a run.

    Return too the options that still apply, now that the tables' columns have their new names.
    """
    parts = {
        run: [part for given in flatten(group) for part in _apart(given)]
        for run, group in groups.items()
    }
    others = {run: [part for part in own if not _is_table(part)] for run, own in parts.items()}
    opened = open_groups(others, reading)
    in_others = {name for group in opened.values() for source in group for name in source.names}
    used: set[str] = set()
    names: list[str] = []
    for run, own in parts.items():
        if tables := _named([part for part in own if _is_table(part)]):
            data, keys = read_stations(tables, reading)
            files = tuple(name for name, table in tables if isinstance(table, Path | str))
            described = listing((name for name, _ in tables), 3)
            opened[run].append(Source(described, data, None, tables=files))
            used |= keys
            names += map(str, data.data_vars)
    if reading.place is not None and not names:
        raise EmulatorError(
            f"{option('place')} is for station tables. netCDF and Zarr files state their own."
        )
    return opened, _without(used - in_others, names, reading)


def _apart(given: object) -> list[object]:
    """List the files of a glob or folder that holds tables. Leave anything else as it is."""
    if not isinstance(given, str) or is_power(given) or is_url(given):
        return [given]
    folder = user_path(given)
    if given and os.path.isdir(folder) and not is_zarr_store(folder):  # noqa: PTH112 (long names)
        files = sorted(path for path in folder.rglob("[!.]*") if path.is_file())
        tables = [path for path in files if path.suffix.lower() in TABLE_SUFFIXES]
        has_fields = any(
            path.suffix.lower() in NETCDF_SUFFIXES or is_zarr_store(path.parent) for path in files
        )
        return [given] if has_fields or not tables else list(tables)
    items = expand(given)
    return list(items) if any(map(_is_table, items)) else [given]


def _is_table(given: object) -> bool:
    if isinstance(given, Path):
        return not (given.is_dir() or given.suffix.lower() in NETCDF_SUFFIXES or is_netcdf(given))
    return isinstance(given, pd.DataFrame) or is_power(given)


def _named(tables: list[object]) -> list[tuple[str, object]]:
    paths = list({real_path(path): path for path in tables if isinstance(path, Path)}.values())
    frames = [table for table in tables if not isinstance(table, Path | str)]
    named: dict[str, object] = dict(zip(source_names(list(paths)), paths, strict=True))
    named |= {table: table for table in tables if isinstance(table, str)}
    for number, frame in enumerate(frames, 1):
        named["the DataFrame" if len(frames) == 1 else f"DataFrame {number}"] = frame
    return sorted(named.items(), key=lambda pair: pair[0])


def _without(spent: set[str], names: list[str], reading: Reading) -> Reading:
    """Drop the keys that tables have used up. `names` are those of the variables that they gave."""

    def unspent(given: Mapping[str, str]) -> dict[str, str]:
        return {key: value for key, value in given.items() if key not in spent}

    variables = [name for name in reading.variables if name not in spent]
    return replace(
        reading,
        columns=unspent(reading.columns),
        units=unspent(reading.units),
        axes={axis: name for axis, name in reading.axes.items() if name not in spent},
        variables=(*variables, *names) if reading.variables else (),
        temperature=None if reading.temperature in spent else reading.temperature,
    )


def with_elevation(grid: Grid, sources: list[Source], reading: Reading) -> Grid:
    """Give a record's grid the coordinate `elevation`, in m, if its files or the user state one."""
    stated = (_stated_elevation(grid, source, reading) for source in sources)
    metres = next((one for one in stated if one is not None), np.full(grid.shape, np.nan))
    if isinstance(reading.elevation, Mapping):
        labels = [c.values for c in grid.coords.values() if c.dims == grid.dims]
        for station, height in reading.elevation.items():
            is_named = np.any([label.astype(str) == str(station) for label in labels], 0)
            if not is_named.any():
                raise EmulatorError(f"{option('elevation')} names {station}, which is no station.")
            metres[is_named] = _check_elevation(height)
    elif reading.elevation is not None:
        if len(np.unique(metres[np.isfinite(metres)])) > 1:
            raise EmulatorError(
                f"{option('elevation')} gives one elevation, and the record states several. Leave "
                "it out, or give {station: metres} in Python."
            )
        metres[...] = _check_elevation(reading.elevation)
    if np.isnan(metres).all():
        return grid
    return replace(
        grid, coords=grid.coords | {"elevation": Coordinate(grid.dims, metres, ELEVATION)}
    )


def _check_elevation(given: object) -> float:
    try:
        metres = float(given)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        metres = np.nan
    if not LAND[0] <= metres <= LAND[1]:
        raise EmulatorError(f"{option('elevation')} takes metres above sea level, not {given!r}.")
    return metres


def _stated_elevation(grid: Grid, source: Source, reading: Reading) -> Array | None:
    for name in source.names:
        is_surface = source.text(name, "standard_name") == ELEVATION["standard_name"]
        is_numeric = source.data.variables[name].dtype.kind in "iuf"
        if not (is_numeric and (is_surface or re.fullmatch(ELEVATION_NAMES, name, re.I))):
            continue
        if source.data.variables[name].size == 1 == np.prod(grid.shape):
            with source.in_use():
                values: Array | None = source.packing(name).numbers(source.values(name).ravel())
        else:
            values = on_grid(grid, source, name, reading)
        if values is not None:
            return metres_in(values.astype("f8"), source.text(name, "units")).reshape(grid.shape)
    return None
