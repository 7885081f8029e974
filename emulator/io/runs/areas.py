"""The area of every point of a grid, in steradians, so that their sum shows what it covers."""

import numpy as np

from emulator.base.arrays import Array
from emulator.domain.grid import Grid, unit_vectors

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
        column = _lattice_step(_unbroken(east[chosen]))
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


def _unbroken(lon: Array) -> Array:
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
    return np.asarray(np.radians(_spacing(_unbroken(lon.astype("f8")))))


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
