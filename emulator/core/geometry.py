"""The ground that each cell stands for: a box of latitude and longitude, or a ring of corners.

The grid's bounds say so where it has them. Otherwise a cell reaches halfway to its neighbours,
and a station is a point.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from emulator.core.arrays import Array
from emulator.core.grid import Grid, unit_vectors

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


# --- The area of every point of a grid, in steradians, so that their sum shows what it covers.

SPHERE = 4 * np.pi
LONE_WIDTH = 0.01  # degrees, for a point with no neighbour to measure against


def areas_from_bounds(grid: Grid) -> Array | None:
    """Return (points,) areas from the cells' bounds, with NaN where those are NaN.

    An axis of a regular grid that has no bounds goes by its spacing. Other grids then give None.
    """
    lat = grid.coords[grid.lat_name]
    lon = grid.coords[grid.lon_name]
    lat_bounds = grid.bounds(grid.lat_name)
    lon_bounds = grid.bounds(grid.lon_name)
    if grid.is_regular:
        heights = _spaced_heights(lat.values) if lat_bounds is None else _heights(lat_bounds)
        widths = _spaced_widths(lon.values) if lon_bounds is None else _column_widths(lon_bounds)
        return np.outer(heights, widths).ravel()
    if lat_bounds is None or lon_bounds is None or lat.dims != lon.dims:
        return None
    if lat_bounds.shape[-1] == 2:
        return np.ravel(_heights(lat_bounds) * _widths(lon_bounds))
    return _polygons(unit_vectors(lat_bounds, lon_bounds)).ravel()


def areas_from_spacing(grid: Grid) -> Array | None:
    """Return (points,) areas from the distances between points; None for scattered stations."""
    north, east = grid.points()
    if len(grid.shape) == 2 and min(grid.shape) > 1:
        vectors = unit_vectors(north, east).reshape(*grid.shape, 3)
        sides = np.cross(_step_along(vectors, 0), _step_along(vectors, 1))
        return np.ravel(np.linalg.norm(sides, axis=-1))
    # A list may hold the land cells of a regular grid. Points without data may be made up.
    for chosen in (slice(None), grid.index):
        row = _lattice_step(north[chosen])
        column = _lattice_step(_from_western_edge(east[chosen]))
        if row and column:
            return np.asarray(_cosine(north) * np.radians(row) * np.radians(column))
    return _voronoi(unit_vectors(north, east))


def _cosine(lat: Array) -> Array:
    return np.asarray(np.cos(np.radians(np.clip(lat, -90, 90))))


def _spacing(centres: Array) -> Array:
    """Return the width of each centre's interval. A repeated centre shares it."""
    distinct, place, count = np.unique(centres.round(5), return_inverse=True, return_counts=True)
    widths = np.gradient(distinct) if len(distinct) > 1 else np.array([LONE_WIDTH])
    if np.ptp(widths) < 0.01 * widths.mean():  # even, but for rounding
        widths = np.full_like(widths, widths.mean())
    return np.asarray((widths / count)[place])


def _from_western_edge(lon: Array) -> Array:
    """Shift longitudes so that their widest gap lies outside them."""
    around = np.unique(lon % 360)
    west = around[np.argmax(np.diff(around, prepend=around[-1] - 360))]
    return np.asarray((lon % 360 - west) % 360)


def _heights(bounds: Array) -> Array:
    """Return the extent of (..., 2) bounds in sin(latitude), to which area is proportional."""
    return np.asarray(np.ptp(np.sin(np.radians(np.clip(bounds, -90, 90))), axis=-1))


def _spaced_heights(lat: Array) -> Array:
    """Weigh rows by cos(latitude), as other tools do, but so that they add up to their band."""
    lat = lat.astype("f8")
    spacing = _spacing(lat)
    weights = _cosine(lat) * spacing
    band = np.array([np.min(lat - spacing / 2), np.max(lat + spacing / 2)])
    return np.asarray(weights * _heights(band) / weights.sum())


def _widths(bounds: Array) -> Array:
    """Return the radians between (..., 2) longitudes, which may lie on either side of a seam."""
    widths = np.ptp(bounds, axis=-1)
    across_seam = (widths > 180) & (widths < 360)
    return np.asarray(np.radians(np.where(across_seam, 360 - widths, widths)))


def _column_widths(bounds: Array) -> Array:
    """Return the radians of (columns, 2) bounds. A column repeated at 360° shares its width."""
    edges = np.sort(bounds.round(4) % 360, axis=1).round(4)
    _, column, copies = np.unique(edges, axis=0, return_inverse=True, return_counts=True)
    # Two columns that are the halves of the globe have the same edges, and are no copies.
    return np.asarray(_widths(bounds) / (copies[column.ravel()] if len(bounds) > 2 else 1))


def _spaced_widths(lon: Array) -> Array:
    return np.asarray(np.radians(_spacing(_from_western_edge(lon.astype("f8")))))


def _polygons(corners: Array) -> Array:
    """Sum a fan of spherical triangles (a, b, c) over unit vectors (..., corners, 3)."""
    a = corners[..., :1, :]
    b = corners[..., 1:-1, :]
    c = corners[..., 2:, :]
    volume = np.abs(np.vecdot(a, np.cross(b, c)))
    half_angles = np.arctan2(volume, 1 + np.vecdot(a, b) + np.vecdot(b, c) + np.vecdot(c, a))
    return np.asarray(2 * half_angles.sum(-1))


def _step_along(vectors: Array, axis: int) -> Array:
    """Return each cell's side along one axis of (rows, columns, 3), as a tangent vector.

    Its length is the mean of the arcs to the two neighbours.
    """
    chords = np.moveaxis(np.diff(vectors, axis=axis), axis, 0)
    half_chords = np.clip(np.linalg.norm(chords, axis=-1, keepdims=True) / 2, 1e-12, 1)
    arcs = np.pad(2 * np.arcsin(half_chords), [(1, 1), (0, 0), (0, 0)], "edge")
    length = np.moveaxis(arcs[1:] + arcs[:-1], 0, axis) / 2

    direction = np.gradient(vectors, axis=axis, edge_order=2 if len(chords) > 1 else 1)
    direction -= vectors * np.vecdot(direction, vectors)[..., None]  # leave what is tangent
    norm = np.linalg.norm(direction, axis=-1, keepdims=True)
    return np.asarray(direction * length / np.maximum(norm, 1e-12))


def _lattice_step(values: Array) -> float | None:
    """Return the step of an even axis from which these values, with repeats, were picked."""
    gaps = np.diff(np.unique(values.round(4)))
    has_repeats = len(gaps) + 1 < len(values)
    if not (len(gaps) and has_repeats):
        return None
    multiples = gaps / gaps.min()
    even = gaps.min() > 0.005 and np.abs(multiples / multiples.round() - 1).max() < 0.02
    return float(gaps.sum() / multiples.round().sum()) if even else None


def _voronoi(vectors: Array) -> Array | None:
    """Give each point what lies nearest to it, if they cover the globe without holes."""
    from scipy.spatial import SphericalVoronoi

    try:
        areas = np.asarray(SphericalVoronoi(vectors).calculate_areas())
    except (ValueError, RuntimeError):  # repeated points, or too few
        return None
    borders_a_hole = areas.max() >= 4 * np.median(areas)
    return None if len(areas) < 100 or borders_a_hole else areas


# --- Match places by their coordinates as written, where a degree of each counts the same.


def neighbours(
    lat: Array, lon: Array, wanted_lat: Array, wanted_lon: Array, count: int
) -> tuple[Array, Array]:
    """For each wanted place, find the `count` nearest of (lat, lon).

    Return their positions as (wanted, count), and how many degrees of latitude and of longitude
    away they are as (wanted, count, 2).
    """
    from scipy.spatial import KDTree

    known = _wrapped(lat, lon)
    wanted = _wrapped(wanted_lat, wanted_lon)
    usable = np.flatnonzero(np.isfinite(known).all(axis=1))
    ranks = list(range(1, min(count, len(usable)) + 1))
    tree: Any = KDTree(known[usable], boxsize=np.full(2, 360.0))
    _, nearest = tree.query(np.nan_to_num(wanted), ranks)
    found = usable[nearest]
    return found, np.abs((known[found] - wanted[:, None] + 180) % 360 - 180)


def _wrapped(lat: Array, lon: Array) -> Array:
    # The first % rounds a tiny negative to 360, which the tree does not accept.
    return np.asarray(np.stack([lat, lon], -1, dtype="f8") % 360 % 360)
