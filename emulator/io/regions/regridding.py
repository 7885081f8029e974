"""How much of each of the model's cells each point of a mask covers."""

from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from emulator.base.arrays import Array
from emulator.base.messages import EmulatorError
from emulator.domain.grid import Grid, nearest_places
from emulator.io.cf.coordinates import lat_lon_names, points_of
from emulator.io.regions.footprints import POINT, Boxes, axis_edges, footprints

SAME_POINT = 0.01  # degrees: coordinates rounded to two decimals
SLIVER = 1e-4  # of a cell's side: less is the rounding of float32 coordinates


def cover(source: str, grid: Grid, mask: xr.Dataset, marked: Array) -> Any:
    """Return a sparse table (cells, the mask's points) of shares.

    marked: (points,) True where a point of the mask lies in some region.
    """
    lat, lon = (mask[name] for name in lat_lon_names(mask, source))
    if lat.ndim == lon.ndim == 1 and lat.dims != lon.dims:
        ground = footprints(grid)
        if isinstance(ground, Boxes):
            return _by_area(grid, ground, lat.values.astype("f8"), lon.values.astype("f8"))
    return _by_matching_points(source, grid, mask, marked)


def _by_matching_points(source: str, grid: Grid, mask: xr.Dataset, marked: Array) -> Any:
    points = points_of(mask, source)
    found, distance = nearest_places(points.lat, points.lon, grid.lat, grid.lon)
    cells = np.flatnonzero(distance <= SAME_POINT)
    unused = marked.copy()
    unused[found[cells]] = False
    if not len(cells) or (len(cells) < grid.size and unused.any()):
        raise EmulatorError(
            f"{source} is on another grid than the model, and the two are not both regular. "
            "Give the regions as shapes, or regrid it, as with `cdo remapnn,TRAINING_FILE`."
        )
    entries = (np.ones(len(cells)), (cells, found[cells]))
    return sparse.csr_array(entries, shape=(grid.size, len(marked)))


def _by_area(grid: Grid, boxes: Boxes, lat: Array, lon: Array) -> Any:
    """Boxes overlap by the product of their overlaps in latitude and in longitude."""
    rows, columns = axis_edges(lat, lon)
    by_row = _shares(np.sin(np.radians(boxes.rows)), np.sin(np.radians(rows)))
    by_column = sum(_shares(boxes.columns, columns + turn) for turn in (-360, 0, 360))
    # A mask that holds both -180 and 180 has that column twice.
    _, meridian, repeats = np.unique(lon % 360, return_inverse=True, return_counts=True)
    by_column = by_column / repeats[meridian]
    by_row = _snapped(by_row, boxes.rows, boxes.row, grid.lat, rows, lat)
    by_column = _snapped(by_column, boxes.columns, boxes.column, grid.lon, columns, lon)
    strips = sparse.coo_array(by_row[boxes.row])  # (cells, the mask's rows)
    pieces = sparse.coo_array(by_column[boxes.column[strips.row]])  # (strips, the mask's columns)
    cell = strips.row[pieces.row]
    point = strips.col[pieces.row].astype("i8") * len(lon) + pieces.col
    entries = (strips.data[pieces.row] * pieces.data, (cell, point))
    return sparse.csr_array(entries, shape=(grid.size, len(lat) * len(lon)))


def _shares(ours: Array, theirs: Array) -> Array:
    """Return the part (ours, theirs) of each of our intervals that each of theirs covers."""
    starts = np.maximum.outer(ours[:, 0], theirs[:, 0])
    ends = np.minimum.outer(ours[:, 1], theirs[:, 1])
    shares = (ends - starts) / np.diff(ours)
    return np.where(shares > SLIVER, shares, 0.0)


def _snapped(
    shares: Any, ours: Array, of_cell: Array, centres: Array, theirs: Array, their_centres: Array
) -> Any:
    """Where a row or column of the mask is the model's own, take it whole, whatever the bounds.

    ours, theirs: intervals in degrees. of_cell, centres: each cell's interval and coordinate.
    """
    used, cell = np.unique(of_cell, return_index=True)
    apart = np.abs((centres[cell, None] - their_centres + 180) % 360 - 180)
    nearest = apart.argmin(axis=1)
    their_width = np.diff(theirs)[nearest, 0]
    is_as_wide = np.abs(np.log(their_width / np.diff(ours)[used, 0])) < np.log(1.5)
    is_own = (apart.min(axis=1) <= SAME_POINT) & (is_as_wide | (their_width < 2 * POINT))
    shares[used[is_own]] = 0
    shares[used[is_own], nearest[is_own]] = 1
    return sparse.csr_array(shares)
