"""Find the model's cells around any place, and how much each of them counts there."""

from dataclasses import replace

import numpy as np

from emulator.adjust.method import Blend
from emulator.core.arrays import Array, divide
from emulator.core.geometry import GAP, POINT, Boxes, footprints
from emulator.core.grid import Grid, nearest_places, unit_vectors

CORNERS = 4
SAME_CELL = 0.01  # degrees: coordinates printed to two decimals still match
LONE_RADIUS = 0.5  # degrees: how far a station reaches, or a cell whose size is unknown
# In radii, from a cell's centre to its corner. Three reach across the next cell, which is about
# how much two land masks differ along a coast.
COASTAL_REACH = 3.0
SLACK = 1.01  # a factor on distances, so that rounding decides nothing
LEAST_WEIGHT = 0.01  # of the corners that have data. With less, distance decides.


def within_reach(grid: Grid, lat: Array, lon: Array) -> Array:
    """Mark the places that lie on the model's grid, in a cell or next to one."""
    near_a_cell = _within_radii(grid, lat, lon, COASTAL_REACH)
    if not grid.is_regular:
        return near_a_cell
    points = np.arange(np.prod(grid.shape))
    whole = replace(grid, index=points, area=np.ones(len(points)))
    return np.asarray(near_a_cell & _within_radii(whole, lat, lon, 1.0))


def _within_radii(grid: Grid, lat: Array, lon: Array, radii: float) -> Array:
    cell, distance = nearest_places(grid.lat, grid.lon, lat, lon)
    radius = _radii(grid)[cell]
    reach = np.where(radius > 2 * POINT, SLACK * radii * radius, LONE_RADIUS)
    return np.asarray(distance <= reach)


def _radii(grid: Grid) -> Array:
    """Return the degrees (cells,) from each cell's centre to its farthest corner."""
    ground = footprints(grid)
    if isinstance(ground, Boxes):
        north = ground.rows[ground.row][:, [0, 0, 1, 1]]
        east = ground.columns[ground.column][:, [0, 1, 0, 1]]
        corners = unit_vectors(north, east)
    else:
        corners = ground.corners
    chords = np.linalg.norm(corners - unit_vectors(grid.lat, grid.lon)[:, None], axis=-1).max(1)
    return np.asarray(np.degrees(2 * np.arcsin(np.minimum(chords / 2, 1))))


def surroundings(grid: Grid, lat: Array, lon: Array) -> Blend:
    """Weigh the cells around each place: bilinearly on a regular grid, and else by distance."""
    sources, weights = _by_distance(grid, lat, lon)
    if grid.is_regular:
        corners, shares = _bilinear(grid, lat, lon)
        has_corner = shares.sum(1) > LEAST_WEIGHT
        sources[has_corner] = corners[has_corner]
        weights[has_corner] = shares[has_corner]

    nearest, distance = nearest_places(grid.lat, grid.lon, lat, lon)
    if np.array_equal(lat, grid.lat) and np.array_equal(lon, grid.lon):
        nearest = np.arange(grid.size)  # even where two stations share a place
    is_own = distance < SAME_CELL
    sources[is_own] = nearest[is_own, None]
    weights[is_own] = np.eye(CORNERS)[0]

    order = np.argsort(-weights, axis=1, kind="stable")
    sources = np.take_along_axis(sources, order, 1)
    weights = np.take_along_axis(weights, order, 1)
    sources = np.where(weights > 0, sources, sources[:, :1])  # so that no more cells are read
    return Blend(sources, weights / weights.sum(1, keepdims=True))


def _by_distance(grid: Grid, lat: Array, lon: Array) -> tuple[Array, Array]:
    """Return the nearest cells and their weights, which fade out at the next cell beyond them."""
    from scipy.spatial import KDTree

    tree = KDTree(unit_vectors(grid.lat, grid.lon))
    # In a grid of fewer cells, the rest are infinitely far.
    chords, found = tree.query(unit_vectors(lat, lon), list(range(1, CORNERS + 2)))
    closeness = 1 / np.maximum(chords, 1e-9)
    weights = (closeness[:, :CORNERS] - closeness[:, CORNERS:] / SLACK).clip(0) ** 2
    return np.minimum(np.asarray(found)[:, :CORNERS], grid.size - 1), weights


def _bilinear(grid: Grid, lat: Array, lon: Array) -> tuple[Array, Array]:
    """Return the cells at the corners of each place's box, and their weights: 0 without data."""
    lat_axis = grid.coords[grid.lat_name]
    lon_axis = grid.coords[grid.lon_name]
    rows, by_row = _between(lat_axis.values.astype("f8"), lat)
    columns, by_column = _between(lon_axis.values.astype("f8"), lon)
    position = {lat_axis.dims[0]: rows[:, :, None], lon_axis.dims[0]: columns[:, None, :]}
    cell_at = grid.cell_at().reshape(grid.shape)
    cells = cell_at[tuple(position.get(dim, 0) for dim in grid.dims)].reshape(-1, CORNERS)
    weights = (by_row[:, :, None] * by_column[:, None, :]).reshape(-1, CORNERS)
    return cells.clip(0), weights * (cells >= 0)


def _between(axis: Array, wanted: Array) -> tuple[Array, Array]:
    """Return the positions (wanted, 2) on each side of some degrees, and their weights.

    The axis is taken as a circle. Past its end, or across a gap, the nearer side has all weight.
    """
    order = np.argsort(axis % 360)
    after = np.searchsorted(axis[order] % 360, wanted % 360, "right")
    sides = order[np.stack([after - 1, after % len(axis)], 1)]
    behind = (wanted - axis[sides[:, 0]]) % 360
    ahead = (axis[sides[:, 1]] - wanted) % 360
    steps = np.diff(axis[order] % 360, append=axis[order[0]] % 360 + 360)
    beside = np.minimum(np.roll(steps, 1), np.roll(steps, -1))
    is_gap = ((steps > GAP * beside) | (steps > 180))[after - 1]
    share = np.where(is_gap, behind > ahead, divide(behind, behind + ahead))
    return sides, np.stack([1 - share, share], 1)
