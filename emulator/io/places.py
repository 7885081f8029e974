"""Lists of cells and masks, matched to a grid by their coordinates."""

import os
import re
from dataclasses import replace
from typing import Any

import numpy as np

from emulator.arrays import Array
from emulator.grid import SAME_PLACE, Coordinate, Grid, nearest_places
from emulator.io.text import (
    Table,
    frame_table,
    is_netcdf,
    local_file,
    number,
    open_netcdf,
    read_table,
    split_unit,
)
from emulator.messages import EmulatorError, listing, log

_AXES = {
    axis: re.compile(rf"((nav|cell|grid|cent(er|re)|decimal)_?)?({names})(_(dd|deg\w*|[nsew]|\d))?")
    for axis, names in (
        ("latitude", "lat|lats|lati|latitud[eo]?|breite|breitengrad"),
        ("longitude", "lon|lons|long|lng|longitud[eo]?|länge|längengrad"),
    )
}
_IDS = ("id", r"\w+_id|(cell|grid|station)_?(id|code)", "cell|station|site|name")  # best first
KM_PER_DEGREE = 111.2
MASK_SLACK = 0.006  # degrees: coordinates rounded to two decimals


def locate(grid: Grid, cells: Any, *, nearest: bool = False) -> tuple[Array, Grid]:
    """Return the indices of the listed cells, in the list's order, and a grid of just those."""
    table = _cell_table(cells)
    lat_column, lon_column, id_column = _columns(table)
    lat, lon = _degrees(table, lat_column, "latitude"), _degrees(table, lon_column, "longitude")
    found = _match(grid, lat, lon)
    if (lost := np.flatnonzero(found < 0)).size:
        if not nearest:
            places = (
                f"({lat[k]:g}, {lon[k]:g}) in {table.row_word} {table.lines[k]}" for k in lost
            )
            raise EmulatorError(
                f"{table.name}: the model has no cell with data at {len(lost)} of {len(lat)} places "
                f"(lat, lon): {listing(places)}. Correct them, or pass --nearest (nearest=True) to "
                "take the nearest cells that have data."
            )
        found[lost], arcs = nearest_places(grid.lat, grid.lon, lat[lost], lon[lost])
        log.warning(
            f"{table.name}: {len(lost)} of {len(lat)} places moved to the nearest cell with data, by "
            f"up to {arcs.max() * KM_PER_DEGREE:,.0f} km ({table.row_word} {table.lines[lost[arcs.argmax()]]})."
        )
    for note in table.notes:
        log.warning(note)
    listed = grid.listed(found)
    if id_column is None:
        return found, listed
    ids = table.columns[id_column]
    whole = all(re.fullmatch(r"(0|-?[1-9]\d{0,8})(\.0)?", text) for text in ids)
    values = np.array(ids, "f8").astype("i4") if whole else np.array(ids, str)
    label = Coordinate(("cell",), values, {"long_name": "identifier in the list of cells"})
    return found, replace(listed, coords=listed.coords | {"id": label})


def _cell_table(cells: Any) -> Table:
    if isinstance(cells, str | os.PathLike):
        if is_netcdf(path := local_file(cells)):
            raise EmulatorError(f"{path.name} is netCDF, but --cells (cells=) takes a text table.")
        return read_table(path)
    if hasattr(cells, "columns"):
        table = frame_table(cells, "The DataFrame of cells")
    else:
        pairs = np.array(list(cells) if np.iterable(cells) else [], object)
        if pairs.ndim != 2 or pairs.shape[1] != 2:
            raise EmulatorError(
                "--cells (cells=) takes a file, a DataFrame or a list of (lat, lon) pairs."
            )
        columns = [[str(value) for value in column] for column in pairs.T]
        table = Table(
            "The list of cells",
            ["lat", "lon"],
            columns,
            list(range(1, len(pairs) + 1)),
            row_word="pair",
        )
    if not table.lines:
        raise EmulatorError(f"{table.name} is empty.")
    return table


def _columns(table: Table) -> tuple[int, int, int | None]:
    """Return the columns of latitude, longitude and ids."""
    keys = [split_unit(title)[0] for title in table.header]
    if not any(keys):
        return _unnamed_columns(table)
    lat, lon = (
        [k for k, key in enumerate(keys) if pattern.fullmatch(key)]
        or [k for k, key in enumerate(keys) if key == letter]
        for pattern, letter in zip(_AXES.values(), "yx", strict=True)
    )
    if len(lat) != 1 or len(lon) != 1:
        raise EmulatorError(
            f"{table.name} needs one column named lat and one named lon, but its header is: "
            f"{listing(filter(None, table.header))}."
        )
    ids = (k for pattern in _IDS for k, key in enumerate(keys) if re.fullmatch(pattern, key))
    return lat[0], lon[0], next(ids, None)


def _unnamed_columns(table: Table) -> tuple[int, int, int | None]:
    values = np.array([[number(cell) for cell in column] for column in table.columns], "f8")
    if len(values) == 5 and (values[[0, 3, 4]] % 1 == 0).all():
        return 2, 1, 0  # Xanthos: id, lon, lat, lon index, lat index
    has_ids = len(values) == 3 and (np.isnan(values[0]).all() or (np.diff(values[0]) == 1).all())
    if len(values) == 2 or has_ids:
        first = int(has_ids)
        beyond_pole = (np.abs(values[first:]) > 90).any(1)
        if beyond_pole.sum() == 1:
            return first + int(beyond_pole[0]), first + int(beyond_pole[1]), 0 if has_ids else None
    raise EmulatorError(
        f"{table.place(0)}: there is no header, and the values do not show which column is latitude "
        "and which longitude. Add a first line that names them, such as lat,lon or id,lon,lat."
    )


def _degrees(table: Table, column: int, axis: str) -> Array:
    """Read decimal degrees, whose hemisphere may be a letter in the cell or in the heading."""
    (plus, minus), limit = ("ns", 90) if axis == "latitude" else ("ew", 360)
    heading = re.search(rf"(\b|_|deg)({minus}|south|west)\W*$", table.header[column].lower())
    pattern = re.compile(rf"(.*?) ?°? ?([{plus}{minus}]?)", re.S)
    degrees = np.empty(len(table.lines))
    for row, cell in enumerate(table.columns[column]):
        digits, letter = (
            pattern.findall(cell.lower())[0]
            if cell[-1:] > "9" and pattern.fullmatch(cell.lower())
            else (cell, "")
        )
        value = number(digits)
        if value is None or abs(value) > limit + SAME_PLACE or (letter and value < 0):
            raise EmulatorError(
                f"{table.place(row)}: {cell[:40]!r} is not a {axis}. Give decimal degrees between "
                f"-{limit} and {limit}, and check the order of the columns."
            )
        degrees[row] = -value if letter == minus or (heading and not letter) else value
    return degrees


def _neighbours(
    lat: Array, lon: Array, wanted_lat: Array, wanted_lon: Array, count: int
) -> tuple[Array, Array]:
    """Return the `count` nearest of (lat, lon), and their distances in each of the two, in degrees."""
    from scipy.spatial import KDTree

    # The second % catches a tiny negative, which the first rounds to 360.
    known, wanted = (
        np.stack(pair, -1).astype("f8") % 360 % 360
        for pair in ((lat, lon), (wanted_lat, wanted_lon))
    )
    usable = np.flatnonzero(np.isfinite(known).all(1))
    ranks = list(range(1, min(count, len(usable)) + 1))
    found = usable[KDTree(known[usable], boxsize=360).query(np.nan_to_num(wanted), ranks)[1]]
    return found, np.abs((known[found] - wanted[:, None] + 180) % 360 - 180)


def _match(grid: Grid, lat: Array, lon: Array) -> Array:
    """Return each place's cell, or -1. A rounded place matches if just one point rounds to it."""
    found, gaps = _neighbours(grid.lat, grid.lon, lat, lon, 1)
    cells: Array = np.where(gaps[:, 0].max(1) <= SAME_PLACE, found[:, 0], -1)
    if (rest := np.flatnonzero(cells < 0)).size:
        places = np.stack([lat[rest], lon[rest]], -1)
        slack = np.select([np.abs(places.round(d) - places) < 2e-5 for d in (1, 2)], [0.05, 0.005])
        points, gaps = _neighbours(*_points(grid), lat[rest], lon[rest], 4)
        fits = (gaps <= slack[:, None] + SAME_PLACE).all(2)
        cell_at = np.full(np.prod(grid.shape), -1)
        cell_at[grid.index] = np.arange(grid.size)
        cells[rest] = np.where(fits.sum(1) == 1, cell_at[(points * fits).sum(1) % len(cell_at)], -1)
    return cells


def _points(grid: Grid) -> tuple[Array, Array]:
    return grid.at_points(grid.lat_name).ravel(), grid.at_points(grid.lon_name).ravel()


def mask_points(grid: Grid, mask: Any) -> Array:
    """Return which of the grid's points a mask marks. Points that it does not cover are outside."""
    name = "The mask"
    if isinstance(mask, str | os.PathLike):
        path = local_file(mask)
        if not is_netcdf(path):
            raise EmulatorError(
                f"{path.name} is not netCDF. A list of places goes to --cells (cells=)."
            )
        with open_netcdf(path) as dataset:
            name, mask = path.name, _mask_variable(path.name, dataset).load()
    elif hasattr(mask, "data_vars"):
        mask = _mask_variable(name, mask)
    if hasattr(mask, "coords") and all(axes := [_coordinate(mask, axis) for axis in _AXES]):
        points = _by_coordinates(name, grid, mask, *axes)
    else:
        if hasattr(mask, "dims") and set(mask.dims) == set(grid.dims):
            mask = _on_own_axes(name, grid, mask)
        points = _marked(name, mask)
        if points.shape != grid.shape:
            raise EmulatorError(
                f"{name} has shape {points.shape}, and no latitude and longitude to match it by. "
                f"Add those, or give it the grid's shape: {grid.shape} for {listing(grid.dims)}."
            )
    if not points.ravel()[grid.index].any():
        raise EmulatorError(f"{name} marks no cell that has data. Mark the region with 1 or True.")
    return points


def _on_own_axes(name: str, grid: Grid, mask: Any) -> Any:
    """Without latitude and longitude, position is all there is: the axes must be the grid's."""
    for dim in set(grid.dims) & set(mask.coords) & set(grid.coords):
        own, given = grid.coords[dim].values, mask[dim].values
        if own.shape != given.shape or not (
            np.array_equal(own, given) or (own.dtype.kind == "f" and np.allclose(own, given))
        ):
            raise EmulatorError(
                f"{name} differs from the grid in {dim}. Add its latitude and longitude."
            )
    return mask.transpose(*grid.dims)


def _coordinate(data: Any, axis: str) -> str:
    """Name the latitude or longitude of an xarray object, or return ""."""
    unit = "degrees?_?n(orth)?" if axis == "latitude" else "degrees?_?e(ast)?"
    for name, coord in getattr(data, "variables", data.coords).items():
        by_units = re.fullmatch(unit, str(coord.attrs.get("units")), re.I) and "b" not in str(name)
        if (
            by_units
            or coord.attrs.get("standard_name") == axis
            or _AXES[axis].fullmatch(str(name).lower())
        ):
            return str(name)
    return ""


def _mask_variable(name: str, dataset: Any) -> Any:
    axes = [found for axis in _AXES if (found := _coordinate(dataset, axis))]
    dataset = dataset.set_coords(axes)
    dims = {dim for axis in axes for dim in dataset[axis].dims}
    fields = [
        str(key)
        for key, array in dataset.data_vars.items()
        if array.ndim
        and dims <= set(array.dims)
        and not re.search("bnds|bounds|vertices", str(key))
    ]
    if len(fields) > 1 and "mask" not in fields:
        raise EmulatorError(
            f"{name} holds several fields: {listing(fields)}. Name one of them mask."
        )
    if not fields:
        raise EmulatorError(f"{name} holds no field over latitude and longitude.")
    return dataset["mask" if "mask" in fields else fields[0]]


def _marked(name: str, mask: Any) -> Array:
    try:
        values = np.ma.filled(np.ma.asarray(getattr(mask, "values", mask), "f8"), 0)
    except (TypeError, ValueError) as error:
        raise EmulatorError(
            f"{name} must be a netCDF file, a DataArray or an array of 0 and 1."
        ) from error
    others = np.setdiff1d(values[~np.isnan(values)], [0, 1])
    if others.size:
        kind, test = (
            ("fractions", "> 0.5")
            if (others != others.round()).any()
            else ("region codes", f"== {others[-1]:g}")
        )
        raise EmulatorError(
            f"{name} holds {kind} ({listing((f'{value:g}' for value in others), 4)}), but a mask is 1 "
            f"inside, and 0 or missing outside. Make one with a comparison, such as `mask {test}`."
        )
    return np.asarray(values == 1)


def _by_coordinates(
    name: str, grid: Grid, mask: Any, lat_name: str = "", lon_name: str = ""
) -> Array:
    lat, lon = mask[lat_name].variable, mask[lon_name].variable
    sizes = dict(lat.sizes) | dict(lon.sizes)
    if extra := [dim for dim in mask.dims if dim not in sizes and mask.sizes[dim] != 1]:
        raise EmulatorError(f"{name} holds several masks, along {listing(extra)}. Select one.")
    marked = _marked(name, mask.transpose(..., *sizes)).reshape(tuple(sizes.values()))
    spread = [axis.set_dims(sizes).transpose(*sizes).values.ravel() for axis in (lat, lon)]
    if not np.isfinite(spread).all(0).any():
        raise EmulatorError(f"{name} has no points with a latitude and longitude.")
    found, gaps = (part[:, 0] for part in _neighbours(spread[0], spread[1], *_points(grid), 1))
    matched = gaps.max(1) <= MASK_SLACK
    used = np.isin(np.arange(marked.size), found[matched]).reshape(marked.shape)
    if lat.ndim == lon.ndim == 1 and marked.ndim == 2:
        steps = [
            np.median(np.abs((np.diff(a.values) + 180) % 360 - 180)) if a.size > 1 else 0
            for a in (lat, lon)
        ]
        covered = (gaps < 0.75 * np.array(steps) + MASK_SLACK).all(1)
        strides = [np.diff(np.flatnonzero(used.any(axis))) for axis in (0, 1)]
        finer = len(grid.shape) > 1 and any(stride.size and stride.min() > 1 for stride in strides)
        fits = not finer and matched[covered].all()
    else:
        fits = matched.all() or used[marked].all()
    if not (fits and matched.any()):
        raise EmulatorError(
            f"{name} is on another grid than the model: {used.sum()} of its {used.size} points are "
            "the model's. Regrid it first, for example with `cdo remapnn,TRAINING_FILE`."
        )
    return np.asarray(marked.ravel()[found] & matched).reshape(grid.shape)
