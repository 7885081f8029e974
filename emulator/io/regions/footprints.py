"""The ground that each cell stands for: a box of latitude and longitude, or a ring of corners.

The grid's bounds say so where it has them. Otherwise a cell reaches halfway to its neighbours,
and a station is a point.
"""

from dataclasses import dataclass

import numpy as np

from emulator.base.arrays import Array
from emulator.domain.grid import Grid, unit_vectors

POINT = 1e-4  # degrees: a point is a box this wide, about 10 m
GAP = 1.9  # a step this many times those nearby has skipped a row, as cropping leaves behind
NEARBY = 3  # steps on each side
FEWEST_ON_LATTICE = 12  # fewer places at round coordinates are likelier stations than cells
FEWEST_ON_MESH = 100


@dataclass(frozen=True, eq=False)
class Boxes:
    """Cells between parallels and meridians. Many share a row or a column."""

    rows: Array  # (rows, 2) south and north, in degrees
    columns: Array  # (columns, 2) west and east, with west < east and the middle within ±180
    row: Array  # (cells,) positions in `rows`
    column: Array  # (cells,) positions in `columns`


@dataclass(frozen=True, eq=False)
class Rings:
    """Cells whose corners are joined by great circles."""

    corners: Array  # (cells, corners, 3) unit vectors, in order around the cell


def footprints(grid: Grid) -> Boxes | Rings:
    lat = grid.coords[grid.lat_name]
    lon = grid.coords[grid.lon_name]
    lat_bounds = _sound_bounds(grid, grid.lat_name)
    lon_bounds = _sound_bounds(grid, grid.lon_name)
    if grid.is_regular:
        place = dict(zip(grid.dims, np.unravel_index(grid.index, grid.shape), strict=True))
        rows, columns = axis_edges(lat.values, lon.values, lat_bounds, lon_bounds)
        return Boxes(rows, columns, place[lat.dims[0]], place[lon.dims[0]])
    if lat_bounds is not None and lon_bounds is not None and lat.dims == lon.dims:
        north = lat_bounds.reshape(-1, lat_bounds.shape[-1])[grid.index]
        east = lon_bounds.reshape(-1, lon_bounds.shape[-1])[grid.index]
        if north.shape[-1] > 2:
            return Rings(unit_vectors(north, east))
        return _listed_boxes(np.sort(north), _eastward(east, grid.lon))
    if len(grid.shape) == 2 and min(grid.shape) > 1:
        return Rings(_corners_between_centres(grid))
    has_station_names = any(coord.values.dtype.kind == "U" for coord in grid.coords.values())
    if has_station_names:
        return _points(grid)
    return _lattice(grid) or _mesh(grid) or _points(grid)


def axis_edges(
    lat: Array, lon: Array, lat_bounds: Array | None = None, lon_bounds: Array | None = None
) -> tuple[Array, Array]:
    """Return the `rows` and `columns` of `Boxes` for the two axes of a regular grid."""
    rows = _halfway(lat) if lat_bounds is None else np.sort(lat_bounds)
    columns = _halfway(_unbroken(lon)) if lon_bounds is None else _eastward(lon_bounds, lon)
    return np.clip(rows, -90, 90), _near_greenwich(columns)


def _sound_bounds(grid: Grid, name: str) -> Array | None:
    bounds = grid.bounds(name)
    if bounds is None:
        return None
    has_width = np.ptp(bounds, axis=-1) > 0
    # The corners of a cell around a pole may share one latitude, but the ends of a row may not.
    is_sound = has_width.any() if bounds.shape[-1] > 2 else has_width.all()
    return bounds if is_sound else None


def _halfway(centres: Array) -> Array:
    """Return intervals (centres, 2) that meet halfway, except across a gap."""
    distinct, position = np.unique(centres.astype("f8"), return_inverse=True)
    if len(distinct) == 1:
        return np.asarray(centres[:, None] + [-POINT / 2, POINT / 2], "f8")
    steps = np.diff(distinct)
    nearby = np.lib.stride_tricks.sliding_window_view(np.pad(steps, NEARBY, "edge"), 2 * NEARBY + 1)
    usual = nearby.min(axis=1)
    reach = np.pad(np.where(steps > GAP * usual, usual, steps) / 2, 1, "edge")
    return np.stack([distinct - reach[:-1], distinct + reach[1:]], axis=-1)[position]


def _unbroken(lon: Array) -> Array:
    """Shift longitudes by whole turns so that their widest gap lies outside them."""
    around = np.unique(lon.astype("f8") % 360)
    west = around[np.argmax(np.diff(around, prepend=around[-1] - 360))]
    return np.asarray(west + (lon.astype("f8") % 360 - west) % 360)


def _eastward(bounds: Array, centres: Array) -> Array:
    """Order pairs of longitudes as west and east, also where they straddle the date line."""
    middle = centres.astype("f8")[:, None]
    offsets = bounds - middle
    return np.sort(middle + offsets - 360 * np.round(offsets / 360))


def _near_greenwich(columns: Array) -> Array:
    return np.asarray(columns - 360 * np.round(columns.mean(axis=1, keepdims=True) / 360))


def _listed_boxes(rows: Array, columns: Array) -> Boxes:
    """Gather one row (cells, 2) and one column (cells, 2) for each cell."""
    distinct_rows, row = np.unique(np.clip(rows, -90, 90), axis=0, return_inverse=True)
    distinct_columns, column = np.unique(_near_greenwich(columns), axis=0, return_inverse=True)
    return Boxes(distinct_rows, distinct_columns, row.ravel(), column.ravel())


def _around(lat: Array, lon: Array, height: float, width: float) -> Boxes:
    halves = np.array([-0.5, 0.5])
    return _listed_boxes(lat[:, None] + height * halves, lon[:, None] + width * halves)


def _points(grid: Grid) -> Boxes:
    off_the_pole = np.clip(grid.lat, -90 + 10 * POINT, 90 - 10 * POINT)  # where a box has no area
    return _around(off_the_pole, grid.lon, POINT, POINT)


def _lattice(grid: Grid) -> Boxes | None:
    """Recognise a list of the land cells of a regular grid: most have a neighbour to the east."""
    lat = grid.lat
    lon = _unbroken(grid.lon)
    height = _even_step(lat)
    width = _even_step(lon)
    if grid.size < FEWEST_ON_LATTICE or height is None or width is None:
        return None
    row = np.rint((lat - lat.min()) / height)
    column = np.rint((lon - lon.min()) / width)
    place = row * (column.max() + 2) + column  # a spare column keeps the rows apart
    has_eastern_neighbour = np.isin(place + 1, place)
    return _around(lat, lon, height, width) if has_eastern_neighbour.mean() >= 0.5 else None


def _even_step(values: Array) -> float | None:
    """Return the step of an even axis from which these values were picked, if there is one."""
    steps = np.diff(np.unique(values.round(4)))
    if not len(steps):
        return None
    multiples = steps / steps.min()
    if np.abs(multiples / multiples.round() - 1).max() > 0.02:
        return None
    return float(steps.sum() / multiples.round().sum())


def _mesh(grid: Grid) -> Rings | None:
    """If the points cover the globe evenly, give each the ground that is nearest to it."""
    from scipy.spatial import SphericalVoronoi

    lat = grid.at_points(grid.lat_name).ravel()
    if len(lat) < FEWEST_ON_MESH:
        return None
    try:
        mesh = SphericalVoronoi(unit_vectors(lat, grid.at_points(grid.lon_name).ravel()))
        areas = mesh.calculate_areas()  # this also puts each cell's corners in order
    except (ValueError, RuntimeError):  # repeated points, or all on one circle
        return None
    if areas.max() > 4 * np.median(areas):
        return None
    rings = [mesh.regions[point] for point in grid.index]
    most = max(map(len, rings))
    padded = [[*ring, *ring[-1:] * (most - len(ring))] for ring in rings]
    return Rings(mesh.vertices[np.array(padded)])


def _corners_between_centres(grid: Grid) -> Array:
    """On a curvilinear grid, put each corner in the middle of the four centres around it."""
    centres = unit_vectors(grid.at_points(grid.lat_name), grid.at_points(grid.lon_name))
    beyond = np.pad(centres, [(1, 1), (1, 1), (0, 0)], "reflect", reflect_type="odd")
    nodes = beyond[:-1, :-1] + beyond[:-1, 1:] + beyond[1:, 1:] + beyond[1:, :-1]
    nodes /= np.linalg.norm(nodes, axis=-1, keepdims=True)
    corners = np.stack([nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, 1:], nodes[1:, :-1]], axis=2)
    return corners.reshape(-1, 4, 3)[grid.index]
