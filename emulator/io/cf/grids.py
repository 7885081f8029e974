"""From a file's coordinates to the grid of one of its variables."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from emulator.core.arrays import Array
from emulator.core.grid import LATITUDE, LONGITUDE, Coordinate, Grid, without_range
from emulator.core.messages import EmulatorError, option
from emulator.io.cf import coordinates
from emulator.io.cf.cell_bounds import check_axis, sound_corners
from emulator.io.cf.coordinates import LAT, LON, Axis, find_axis, lat_lon_names
from emulator.io.cf.view import NO_VALUE, CFView, label_text

# They describe how the input was stored, or name variables that output does not have.
DROPPED = {"missing_value", "scale_factor", "add_offset", "bounds", "coordinates", "actual_range"}
LARGEST_LATITUDE = 90.01  # degrees, with rounding
LARGEST_LONGITUDE = 721

Coords = dict[str, Coordinate]


@dataclass(frozen=True, eq=False)
class FileGrid(Grid):
    """A grid as one file has it, as yet without cells. Unsound corners of cells are NaN."""

    # The flat positions of points whose coordinates were missing, and have been made up.
    unplaced: Array = field(default_factory=lambda: np.empty(0, "i8"))
    notes: tuple[str, ...] = ()


def decode_grid(
    view: CFView, variable: str, time_dim: str, named: Mapping[str, str]
) -> FileGrid | None:
    """Return a variable's grid, if it has one. `named` may give the names of "lat" and "lon"."""
    free = set(view.dims(variable)) - {time_dim}
    mapping = view.text(variable, "grid_mapping").split(":")[0]
    mapping = mapping if mapping in view.names else ""
    notes: list[str] = []
    named = {**_own_axes(view, variable, free), **named}
    grid = _located(view, free, mapping, named)
    if grid is None:
        listed = coordinates.ungathered(view, free, notes)
        grid = None if listed is None else _located(listed, free, "", named)
    if grid is None:
        grid = _located(_as_lone_station(view, time_dim), free, mapping, named)
    if grid is None:
        return None
    grid = _counted_forward(view.name, grid, notes)
    grid.coords[grid.lat_name].attrs.update(LATITUDE)
    grid.coords[grid.lon_name].attrs.update(LONGITUDE)
    grid = _with_all_places(view.name, grid)
    coords = _with_checked_bounds(grid, notes)
    return replace(grid, coords=coords, notes=tuple(notes))


def grid_of(data: xr.DataArray | xr.Dataset, described_as: str) -> Grid:
    """Return the grid of a field or a mask. Its cells are all points that have coordinates."""
    names = lat_lon_names(data, described_as)
    coords = {
        name: Coordinate(
            tuple(map(str, data[name].dims)),
            coordinates.degrees_of(data[name].variable, name, described_as),
        )
        for name in names
    }
    dims = tuple(dict.fromkeys(dim for coord in coords.values() for dim in coord.dims))
    shape = tuple(data.sizes[dim] for dim in dims)
    if 0 in shape:
        raise EmulatorError(f"{described_as} has no points. Check the order of any slice.")
    grid = FileGrid(dims, shape, coords, *names, index=np.empty(0, "i8"), area=np.empty(0))
    grid = _with_all_places(described_as, grid)
    index = np.delete(np.arange(np.prod(shape, dtype=int)), grid.unplaced)
    return replace(grid, index=index, area=np.ones(len(index)))


def _own_axes(view: CFView, variable: str, free: set[str]) -> dict[str, str]:
    """Name the "lat" and "lon" that a variable's `coordinates` attribute lists, if it lists both.

    Ocean and ice models store those of the cells' edges and corners too, along the same dimensions.
    """
    listed = view.text(variable, "coordinates").split()
    if not listed:
        return {}
    along = _along(view, free)
    own = {name: along[name] for name in along if name in listed}
    lat = find_axis(own, LAT)
    lon = find_axis(own, LON)
    usual = find_axis(along, LAT)
    # A `lat` that only counts the rows may be listed, and must not displace the true one.
    if not (lat and lon and usual) or along[lat].ndim < along[usual].ndim:
        return {}
    return {"lat": lat, "lon": lon}


def _as_lone_station(view: CFView, time_dim: str) -> CFView:
    """Drop the dimensions of length 1 that no series has. Their one place is that of all series."""
    used = {dim for name in view.names if time_dim in view.dims(name) for dim in view.dims(name)}
    lone = [dim for dim, size in view.data.sizes.items() if size == 1 and dim not in used]
    return CFView(view.name, view.data.isel(dict.fromkeys(lone, 0)))


def _counted_forward(file: str, grid: FileGrid, notes: list[str]) -> FileGrid:
    """Turn degrees west and south into degrees east and north."""
    coords = dict(grid.coords)
    for name in (grid.lat_name, grid.lon_name):
        attrs = coords[name].attrs
        if coordinates.counts_backward(coords[name].values, attrs, name, file):
            notes.append(f"{name} is in {attrs['units']}, so its sign was changed.")
            for key in {name, attrs.get("bounds", name)}:
                values = 0 - coords[key].values.astype(np.result_type(coords[key].values, "i1"))
                coords[key] = Coordinate(coords[key].dims, values, without_range(coords[key].attrs))
    return replace(grid, coords=coords)


def _located(
    view: CFView, free: set[str], mapping: str, named: Mapping[str, str]
) -> FileGrid | None:
    """Copy the coordinates along the dimensions `free`, if they say where the points are."""
    lat = _axis_name(view, free, LAT, named.get("lat"))
    lon = _axis_name(view, free, LON, named.get("lon"))
    if lat and lon:
        dims = _dimension_order(view, lat, lon)
        coords = _with_bounds(view, lat, dims) | _with_bounds(view, lon, dims)
    else:
        computed = coordinates.unrotated(view, free, mapping)
        if computed is None:
            return None
        lat = "lat"
        lon = "lon"
        dims = computed[lat].dims
        coords = computed
    for name in sorted(set(view.names) - set(coords)):
        if _labels_points(view, name, dims):
            coords |= _with_bounds(view, name, dims)
    if mapping and view.text(mapping, "grid_mapping_name"):
        coords[mapping] = Coordinate((), np.array(0, "i4"), _plain(view.attrs(mapping)))
    shape = tuple(view.data.sizes.get(dim, 1) for dim in dims)
    return FileGrid(dims, shape, coords, lat, lon, index=np.empty(0, "i8"), area=np.empty(0))


def _along(view: CFView, free: set[str]) -> dict[str, Any]:
    """Return the variables that have no other dimensions than these."""
    return {name: view.data.variables[name] for name in view.names if set(view.dims(name)) <= free}


def _axis_name(view: CFView, free: set[str], axis: Axis, named: str | None) -> str | None:
    along = _along(view, free)
    return named if named in along else find_axis(along, axis)


def _dimension_order(view: CFView, lat: str, lon: str) -> tuple[str, ...]:
    """Put the dimension along which latitude changes first, however the file is stored."""
    dims = tuple(dict.fromkeys((view.dims(lat) or (lat,)) + (view.dims(lon) or (lon,))))
    if len(view.dims(lat)) != 2 or min(view.values(lat).shape) == 1:
        return dims
    values = _coordinate(view, lat, view.dims(lat)).values
    values = np.ma.masked_where(~(np.abs(values) < LARGEST_LATITUDE), values)
    down = np.abs(values[1:] - values[:-1]).mean()
    across = np.abs(values[:, 1:] - values[:, :-1]).mean()
    return dims[::-1] if across > down else dims


def _labels_points(view: CFView, name: str, dims: tuple[str, ...]) -> bool:
    """Tell whether a variable is one of the grid's own axes, or the names of its stations."""
    indexes = view.data.indexes
    if name in indexes and indexes[name].nlevels > 1:  # xarray stacked it, and files cannot hold it
        return False
    dtype = view.data.variables[name].dtype
    own = view.dims(name)
    text_dims = 2 if dtype == "S1" else 1  # netCDF3 spells names along a second dimension
    names_stations = dtype.kind in "SUOT" and len(own) == text_dims and len(dims) == 1
    return name in dims or (names_stations and dims[0] in own)


def _plain(attrs: dict[str, Any]) -> dict[str, Any]:
    """Keep the attributes that describe a coordinate, as values that fit in JSON."""
    kept = {}
    for key, stored in attrs.items():
        value = np.asarray(stored)
        is_number = value.dtype.kind in "iuf" and np.isfinite(value).all()
        if (is_number or value.dtype.kind == "U") and key not in DROPPED and key[:1] != "_":
            kept[key] = value.tolist()
    return kept


def _coordinate(view: CFView, name: str, order: tuple[str, ...]) -> Coordinate:
    """Copy a variable, with the grid's dimensions first and characters joined into strings."""
    own = [dim for dim in view.dims(name) if dim not in order]
    # Joining or resampling with xarray repeats bounds along time, as their first dimension.
    variable = view.data.variables[name]
    if len(own) > 1:
        variable = variable.isel(dict.fromkeys(own[:-1], 0))
    dims = (*(dim for dim in order if dim in variable.dims), *own[-1:])
    values = np.array(variable.values.transpose(variable.get_axis_num(dims)), order="C")
    attrs = view.attrs(name)
    if values.dtype == "S1" and dims and dims[-1] not in order:
        dims = dims[:-1]
        values = values.view(f"S{values.shape[-1]}")[..., 0]
    values = _as_text(values) if values.dtype.kind in "SOT" else _unpacked(values, view, name)
    return Coordinate(dims, values.astype(values.dtype.newbyteorder("=")), _plain(attrs))


def _as_text(values: Array) -> Array:
    return np.array([label_text(word) for word in values.flat]).reshape(values.shape)


def _unpacked(stored: Array, view: CFView, name: str) -> Array:
    """Return numbers in their units, with NaN where they are declared missing."""
    if stored.dtype.kind not in "iuf":
        return stored
    packing = view.packing(name)
    # A fill value of 0 is a mistake on a coordinate: the equator is a place.
    missing = np.isin(stored, [fill for fill in packing.fills if fill])
    is_packed = packing.scale is not None or packing.offset is not None
    values = packing.unpack(stored) if is_packed else stored
    is_angle = "deg" in view.text(name, "units") or values.dtype.kind == "f"
    return np.where(missing, np.nan, values) if missing.any() and is_angle else values


def _with_bounds(view: CFView, name: str, order: tuple[str, ...]) -> Coords:
    """Copy a coordinate and its bounds, with angles in degrees."""
    coords = {name: _coordinate(view, name, order)}
    bounds = view.bounds(name)
    if bounds and view.data.variables[bounds].dtype.kind in "iuf":
        coords[name].attrs["bounds"] = bounds
        coords[bounds] = replace(_coordinate(view, bounds, order), attrs={})
        absurd = np.abs(coords[bounds].values) >= NO_VALUE
        if absurd.any():
            coords[bounds].values[absurd] = np.nan
    if view.text(name, "units").startswith("rad"):
        coords = {key: replace(one, values=np.degrees(one.values)) for key, one in coords.items()}
        coords[name].attrs["units"] = "degrees"
    if not view.dims(name):  # a single latitude or longitude becomes an axis of length 1
        coords = {
            key: Coordinate((name, *one.dims), one.values[None], one.attrs)
            for key, one in coords.items()
        }
    return coords


def _with_all_places(file: str, grid: FileGrid) -> FileGrid:
    """Make up the coordinates that are missing. Whether those points have data is seen later."""
    lat = grid.coords[grid.lat_name]
    lon = grid.coords[grid.lon_name]
    lat_known = np.abs(lat.values) < LARGEST_LATITUDE
    lon_known = np.abs(lon.values) < LARGEST_LONGITUDE
    if lat_known.all() and lon_known.all():
        return grid
    if not (grid.is_regular or lat.dims == lon.dims):
        raise misplaced(file, grid)
    known = np.outer(lat_known, lon_known) if grid.is_regular else lat_known & lon_known
    if not known.any():
        raise misplaced(file, grid)
    if grid.is_regular:
        north = coordinates.filled_axis(lat.values, lat_known, is_longitude=False)
        east = coordinates.filled_axis(lon.values, lon_known, is_longitude=True)
    else:
        north, east = coordinates.filled_places(lat.values, lon.values, known)
    filled = {grid.lat_name: replace(lat, values=north), grid.lon_name: replace(lon, values=east)}
    return replace(grid, coords=grid.coords | filled, unplaced=np.flatnonzero(~known))


def misplaced(file: str, grid: Grid) -> EmulatorError:
    """The refusal of data that has no place on Earth."""
    return EmulatorError(
        f"{file}: {grid.lat_name} and {grid.lon_name} must be in degrees, and not missing where "
        "there is data. Repair them, or name others with "
        f"{option('axes', 'lat=NAME --axes lon=NAME')}."
    )


def _with_checked_bounds(grid: Grid, notes: list[str]) -> Coords:
    if not grid.is_regular:
        return _with_checked_corners(grid, notes)
    coords = dict(grid.coords)
    for name in (grid.lat_name, grid.lon_name):
        bounds = coords[name].attrs.get("bounds")
        if not bounds:
            continue
        centres = coords[name].values
        checked = check_axis(centres, coords[bounds].values, name == grid.lon_name)
        fault = f"{checked.unsound} of the {len(centres)} bounds of {name} {checked.fault}"
        if checked.bounds is None:
            notes.append(f"{fault}, so the areas come from the spacing of {name}.")
            coords = without_bounds(coords, name)
        elif checked.unsound:
            notes.append(f"{fault}; they were rebuilt from their neighbours.")
            coords[bounds] = replace(coords[bounds], values=checked.bounds)
    return coords


def _with_checked_corners(grid: Grid, notes: list[str]) -> Coords:
    lat = grid.coords[grid.lat_name]
    lon = grid.coords[grid.lon_name]
    lat_bounds = grid.bounds(grid.lat_name)
    lon_bounds = grid.bounds(grid.lon_name)
    if lat_bounds is None or lon_bounds is None or lat.dims != lon.dims:
        return grid.coords
    if lat_bounds.shape != lon_bounds.shape or lat_bounds.shape[-1] < 2:
        notes.append("the bounds do not give the corners of each cell, and are not used.")
        return without_bounds(without_bounds(grid.coords, grid.lat_name), grid.lon_name)
    sound = sound_corners(lat.values, lon.values, lat_bounds, lon_bounds)
    coords = dict(grid.coords)
    if not sound.all():
        for name in (lat.attrs["bounds"], lon.attrs["bounds"]):
            values = np.where(sound[..., None], coords[name].values, np.nan)
            coords[name] = replace(coords[name], values=values)
    return coords


def without_bounds(coords: Coords, name: str) -> Coords:
    """Drop the bounds of one coordinate."""
    attrs = dict(coords[name].attrs)
    bounds = attrs.pop("bounds")
    kept = {key: coord for key, coord in coords.items() if key != bounds}
    return kept | {name: replace(coords[name], attrs=attrs)}
