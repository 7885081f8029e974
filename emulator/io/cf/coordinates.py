"""Find latitude and longitude in a file or an xarray object, whatever they are called.

Most files list them. Others give rotated coordinates, positions in a larger grid, degrees that
count the other way, or leave some out: then the places are worked out here.
"""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from emulator.core.arrays import Array
from emulator.core.grid import Coordinate, lat_lon_of, unit_vectors
from emulator.core.messages import EmulatorError
from emulator.io.cf.view import CFView

# The s of "degrees" is no hemisphere.
REVERSED_UNITS = re.compile(r"(?!deg(ree)?s$)(°|deg(rees?)?)?[_ ]?(w(est)?|s(outh)?)", re.I)
BOUNDS_NAME = re.compile("bnds|bounds|vertices")
_PREFIX = r"((nav|cell|grid|cent(er|re)|decimal)_?)?"
_SUFFIX = r"(_(dd|deg\w*|[nsew]|\d))?"


@dataclass(frozen=True)
class Axis:
    """The signs by which latitude or longitude is known. All but the first are patterns."""

    standard_name: str
    units: str
    names: str  # as people write them, in files and in the headings of tables
    model_names: str  # as climate models write them


LAT = Axis(
    standard_name="latitude",
    units=r"degrees?([_ ]?n(orth)?|[_ ]s(outh)?)|north",
    names=rf"{_PREFIX}(lat|lats|lati|latitud[eo]?|breite|breitengrad){_SUFFIX}",
    model_names=r"(nav_|x|c|grid_)?lat(itude)?s?(_?\d+)?",
)
LON = Axis(
    standard_name="longitude",
    units=r"degrees?[_ ]?(e(ast)?|w(est)?)|east",
    names=rf"{_PREFIX}(lon|lons|long|lng|longitud[eo]?|länge|längengrad){_SUFFIX}",
    model_names=r"(nav_|x|c|grid_)?lon(g|gitude)?s?(_?\d+)?",
)


class Points(NamedTuple):
    """The places of an array, flattened in C order over `dims`."""

    dims: tuple[Hashable, ...]
    shape: tuple[int, ...]
    lat: Array  # (points,) float64 degrees north
    lon: Array  # (points,) float64 degrees east


def find_axis(variables: Mapping[Any, Any], axis: Axis) -> str | None:
    """Name the one of some xarray variables that holds true latitude, or true longitude.

    Of several, the one with most dimensions wins: beside a two-dimensional latitude, a
    one-dimensional `lat` only counts rows.
    """
    signs = {key: _signs(str(key), variable.attrs, axis) for key, variable in variables.items()}
    found = [key for key in variables if any(signs[key])]
    best = max(found, key=lambda key: (variables[key].ndim, signs[key]), default=None)
    return None if best is None else str(best)


def _signs(name: str, attrs: Mapping[Hashable, Any], axis: Axis) -> tuple[bool, ...]:
    """Say which signs of an axis a variable has, the strongest first."""
    standard_name = str(attrs.get("standard_name", "")).strip()
    rotated = standard_name.startswith(("grid_", "projection_")) or name in ("rlat", "rlon")
    if rotated or BOUNDS_NAME.search(name):
        return ()
    units = str(attrs.get("units", "")).strip()
    return (
        standard_name == axis.standard_name,
        bool(re.fullmatch(axis.units, units, re.I)),
        bool(re.fullmatch(f"{axis.names}|{axis.model_names}", name, re.I)),
    )


def lat_lon_names(data: xr.DataArray | xr.Dataset, described_as: object) -> tuple[str, str]:
    """Name the latitude and longitude of `data`, or refuse it as `described_as`."""
    return _axis_name(data, LAT, described_as), _axis_name(data, LON, described_as)


def _axis_name(data: xr.DataArray | xr.Dataset, axis: Axis, described_as: object) -> str:
    # Coordinates first: a field made as `lat > 30` inherits the attributes of latitude.
    name = find_axis(data.coords, axis) or find_axis(getattr(data, "data_vars", {}), axis)
    if name is None:
        raise EmulatorError(
            f"{described_as} has no {axis.standard_name}. Give it coordinates named lat and lon."
        )
    return name


def points_of(data: xr.DataArray | xr.Dataset, described_as: object) -> Points:
    """Return the dimensions in space of `data`, and the place of each point along them."""
    lat_name, lon_name = lat_lon_names(data, described_as)
    lat = data[lat_name].variable
    lon = data[lon_name].variable
    sizes = dict(lat.sizes) | dict(lon.sizes)

    def flat(name: str) -> Array:
        spread = data[name].variable.set_dims(sizes)  # type: ignore[no-untyped-call]
        return degrees_of(spread.transpose(*sizes), name, described_as).ravel()

    return Points(tuple(sizes), tuple(sizes.values()), flat(lat_name), flat(lon_name))


def degrees_of(coordinate: xr.Variable, name: str, source: object) -> Array:
    """Return a latitude or longitude as float64 degrees north or east."""
    values = np.asarray(coordinate.values, "f8")
    return -values if counts_backward(values, coordinate.attrs, name, source) else values


def are_degrees(values: Array) -> Array:
    """Tell latitudes or longitudes from NaN and fill values."""
    return np.asarray(np.abs(values) <= 720)


def counts_backward(values: Array, attrs: Mapping[Any, Any], name: str, source: object) -> bool:
    """Tell whether positive degrees lie to the west, or to the south.

    Files say "degrees_west" whether they count westward or only lie there. Only values that all
    lie in that hemisphere by one of the two readings show which is meant.
    """
    units = str(attrs.get("units", "")).strip()
    if not REVERSED_UNITS.fullmatch(units):
        return False
    known = values[are_degrees(values)]
    if (known <= 0).all():
        return False
    if ((known >= 0) & (known <= 180)).all():
        return True
    usual = "degrees_east" if "w" in units.lower() else "degrees_north"
    raise EmulatorError(
        f"{source}: {name} is in {units}, but runs from {known.min():g} to {known.max():g}, which "
        f"could be counted either way. Set its units to {usual}, and change its sign if need be."
    )


# Places that must be worked out


def unrotated(view: CFView, dims: set[str], mapping: str) -> dict[str, Coordinate] | None:
    """Compute true latitude and longitude where a file has only rotated ones."""
    pole = view.attrs(mapping) if mapping else {}
    axes = {view.text(dim, "standard_name"): dim for dim in dims & set(view.names)}
    rows = axes.get("grid_latitude")
    columns = axes.get("grid_longitude")
    has_pole = {"grid_north_pole_latitude", "grid_north_pole_longitude"} <= set(pole)
    if not (rows and columns and has_pole):
        return None
    north = np.radians(view.values(rows), dtype="f8")[:, None]
    east = np.radians(view.values(columns) - pole.get("north_pole_grid_longitude", 0), dtype="f8")
    x = np.cos(north) * np.cos(east)
    y = np.cos(north) * np.sin(east)
    z = np.sin(north)
    tilt = np.radians(float(pole["grid_north_pole_latitude"]))
    lat = np.degrees(np.arcsin(np.clip(x * np.cos(tilt) + z * np.sin(tilt), -1, 1)))
    lon = np.degrees(np.arctan2(y, x * np.sin(tilt) - z * np.cos(tilt)))
    lon = (lon + float(pole["grid_north_pole_longitude"])) % 360 - 180
    return {"lat": Coordinate((rows, columns), lat), "lon": Coordinate((rows, columns), lon)}


def ungathered(view: CFView, dims: set[str], notes: list[str]) -> CFView | None:
    """Undo CF's "compression by gathering" for the coordinates, if one of `dims` has it.

    Land models store only their land points, along a coordinate that gives each one's position in
    the whole grid. The result has the grid's coordinates and bounds along that same coordinate.
    """
    listed = next((dim for dim in dims & set(view.names) if view.text(dim, "compress")), None)
    if listed is None:
        return None
    whole = view.text(listed, "compress").split()
    if not set(whole) <= set(view.data.sizes):
        return None
    shape = tuple(view.data.sizes[dim] for dim in whole)
    positions = np.unravel_index(_from_zero(view, listed, int(np.prod(shape)), notes), shape)
    picks = {dim: xr.Variable(listed, at) for dim, at in zip(whole, positions, strict=True)}
    variables = {
        name: view.data.variables[name].isel(picks, missing_dims="ignore")
        for name in view.names
        if name != listed and listed not in view.dims(name) and _is_coordinate(view, name, whole)
    }
    return CFView(view.name, xr.Dataset(variables))


def _is_coordinate(view: CFView, name: str, whole: list[str]) -> bool:
    is_bounds = name in {view.bounds(other) for other in view.names}
    return is_bounds or set(view.dims(name)) <= set(whole)


def _from_zero(view: CFView, name: str, points: int, notes: list[str]) -> Array:
    """CF counts the positions from 0, but some Fortran models count from 1."""
    positions = view.values(name)
    first = int(positions.max() == points and positions.min() > 0)
    if not np.all((positions >= first) & (positions < points + first)):
        raise EmulatorError(
            f"{view.name}: {name} must give positions in a grid of {points} points, but runs from "
            f"{positions.min():g} to {positions.max():g}. Give each point a lat and a lon instead."
        )
    if positions.min() > 0:
        notes.append(
            f"{name} was taken to count the grid's points from {first}. If the model counts from "
            f"{1 - first}, every place is one cell off: give each point a lat and a lon."
        )
    return np.asarray(positions.astype("i8") - first)


def filled_axis(values: Array, known: Array, is_longitude: bool) -> Array:
    """Continue one axis of a regular grid through the values that are not `known`."""
    line = values[known].astype("f8")
    line = np.unwrap(line, period=360) if is_longitude else line
    filled = _continued(np.flatnonzero(known), line[:, None], len(values))[:, 0]
    return np.where(known, values, filled if is_longitude else np.clip(filled, -90, 90))


def filled_places(lat: Array, lon: Array, known: Array) -> tuple[Array, Array]:
    """Place the points that are not `known` in line with their neighbours.

    Ocean models leave out the coordinates of land. Such points have no data, but maps, masks and
    the areas of their neighbours need them to be somewhere sensible.
    """
    vectors = unit_vectors(np.where(known, lat, 0), np.where(known, lon, 0))
    placed = known.copy()
    # A line with two known points can be continued; one with a single point only repeats it.
    for needed in (2, 2, 1):
        for axis in reversed(range(known.ndim)):
            _fill_lines(np.moveaxis(vectors, axis, -2), np.moveaxis(placed, axis, -1), needed)
    north, east = lat_lon_of(vectors)
    if lon[known].min() >= 0:
        east %= 360
    return np.where(known, lat, north), np.where(known, lon, east)


def _fill_lines(vectors: Array, placed: Array, needed: int) -> None:
    """Fill, in place, each line of (..., points, 3) that has the `needed` number of points."""
    for line in np.ndindex(placed.shape[:-1]):
        known = np.flatnonzero(placed[line])
        if needed <= len(known) < placed.shape[-1]:
            vectors[line] = _continued(known, vectors[line][known], placed.shape[-1])
            placed[line] = True


def _continued(positions: Array, values: Array, length: int) -> Array:
    """Interpolate and extrapolate (positions, components) linearly to all of `length`."""
    from scipy.interpolate import make_interp_spline

    if len(positions) == 1:
        return np.repeat(values, length, axis=0)
    return np.asarray(make_interp_spline(positions, values, k=1)(np.arange(length)))
