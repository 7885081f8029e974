"""Find the model's cells around any place, and how much each of them counts there."""

from typing import Any, NamedTuple

import numpy as np

from emulator.core.arrays import Array, divide
from emulator.core.geometry import (
    NEXT_CELL,
    are_points,
    cells_holding,
    domain,
    footprints,
    radii,
    same_cells,
)
from emulator.core.grid import Grid, nearest_places, unbroken, unit_vectors
from emulator.core.spacing import SLACK, mesh_spacing, without_gaps

CORNERS = 4
LONE_RADIUS = 0.5  # degrees: how far a station reaches, or a cell whose size is unknown
LEAST_WEIGHT = 0.01  # of the corners that have data. With less, distance decides.


class Blend(NamedTuple):
    """Which of the model's cells lie around each observed place. Both are (places, neighbours)."""

    sources: Array  # the weightiest first
    weights: Array  # they add up to 1

    @property
    def nearest(self) -> Array:
        return self.sources[:, 0]

    def mean(self, values: Array) -> Array:
        """Turn values (..., sources) into (..., places)."""
        corners = zip(self.sources.T, self.weights.T, strict=True)
        return np.asarray(sum(values[..., source] * weight for source, weight in corners))

    def at(self, places: slice) -> tuple[Array, "Blend"]:
        """Return the ascending sources that some places need, and their blend of only those."""
        needed, positions = np.unique(self.sources[places], return_inverse=True)
        weights = self.weights[places]
        return needed, Blend(positions.reshape(weights.shape), weights)

    def matrix(self) -> Any:
        """Return the weights as a sparse float32 matrix (places, sources)."""
        from scipy.sparse import csr_array

        starts = np.arange(0, self.sources.size + 1, self.sources.shape[1])
        matrix = csr_array((self.weights.astype("f4").ravel(), self.sources.flatten(), starts))
        matrix.eliminate_zeros()
        return matrix

    def weighted(self, importance: Array) -> "Blend":
        """Let each source count by its `importance` (sources,) too."""
        weights = self.weights * importance[self.sources]
        return self._replace(weights=divide(weights, weights.sum(1, keepdims=True)))

    def in_each_month(self, months: int, cells: int) -> "Blend":
        """Return the same for columns, which run over the months and then the model's `cells`."""
        sources = np.concatenate([self.sources + month * cells for month in range(months)])
        return Blend(sources, np.tile(self.weights, (months, 1)))


def within_reach(grid: Grid, lat: Array, lon: Array) -> Array:
    """Mark the places that lie on the model's grid, in a cell or next to one."""
    whole = domain(grid) if grid.is_regular else None
    if whole is None:
        return _within_radii(grid, lat, lon, NEXT_CELL)
    near_a_cell = _within_radii(whole.only(grid.index), lat, lon, NEXT_CELL)
    return np.asarray(near_a_cell & _within_radii(whole, lat, lon, 1.0))


def _within_radii(grid: Grid, lat: Array, lon: Array, count: float) -> Array:
    """Mark the places that lie in a cell, or within `count` radii of the nearest."""
    ground = footprints(grid)
    cell, distance = nearest_places(grid.lat, grid.lon, lat, lon)
    if are_points(ground):
        return np.asarray(distance <= max(LONE_RADIUS, mesh_spacing(grid) or 0))
    is_near = distance <= SLACK * count * radii(grid, ground)[cell]
    return np.asarray(is_near | (cells_holding(grid, ground, lat, lon) >= 0))


def surroundings(grid: Grid, lat: Array, lon: Array) -> Blend:
    """Weigh the cells around each place: bilinearly on a regular grid, and else by distance."""
    sources, weights = _by_distance(grid, lat, lon)
    if grid.is_regular:
        corners, shares = _bilinear(grid, lat, lon)
        has_corner = shares.sum(1) > LEAST_WEIGHT
        sources[has_corner] = corners[has_corner]
        weights[has_corner] = shares[has_corner]

    own = same_cells(grid, lat, lon)
    is_own = own >= 0
    sources[is_own] = own[is_own, None]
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
    is_gap = _gaps(axis)[sides[:, 0]]
    share = np.where(is_gap, behind > ahead, divide(behind, behind + ahead))
    return sides, np.stack([1 - share, share], 1)


def _gaps(axis: Array) -> Array:
    """Mark the degrees after which a gap follows, going round the circle."""
    distinct, position = np.unique(unbroken(axis), return_inverse=True)
    steps = np.diff(distinct, append=distinct[0] + 360)
    return np.asarray((steps > without_gaps(steps)) | (steps > 180))[position]
