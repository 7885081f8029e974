"""Join a region that a grid's own longitudes split in two, such as Europe on 0 to 360."""

from dataclasses import replace

import numpy as np

from emulator.base.arrays import Array
from emulator.domain.grid import SAME_PLACE, Grid


def continuous(grid: Grid, west: float | None = None) -> tuple[Array, Grid]:
    """Make the longitudes run eastward without a jump. Return the cells' order, and the new grid.

    west: where they start, in degrees. By default, after the widest gap between them.
    A regular grid's columns are put in that order. On other grids only the numbers change.
    """
    lon = grid.coords[grid.lon_name]
    degrees = lon.values.astype("f8")
    start = _after_widest_gap(degrees) if west is None else west
    if start + ((degrees - start + SAME_PLACE) % 360).max() > 360 + SAME_PLACE:
        start -= 360  # -10 to 30 reads better than 350 to 390
    shift = -360 * np.floor((degrees - start + SAME_PLACE) / 360)

    # A stated range of values would no longer hold.
    attrs = {key: value for key, value in lon.attrs.items() if not key.startswith("valid_")}
    moved = (degrees + shift).astype(lon.values.dtype)
    coords = grid.coords | {grid.lon_name: replace(lon, values=moved, attrs=attrs)}
    bounds_name = lon.attrs.get("bounds")
    if bounds_name in coords:
        bounds = coords[bounds_name]
        turns = np.round((bounds.values - moved[..., None]) / 360)
        values = (bounds.values - 360 * turns).astype(bounds.values.dtype)
        coords[bounds_name] = replace(bounds, values=values)
    shifted = replace(grid, coords=coords)
    if len(lon.dims) != 1 or lon.dims == grid.coords[grid.lat_name].dims:
        return np.arange(grid.size), shifted
    return _reordered(shifted, lon.dims[0], np.argsort(moved, kind="stable"))


def _after_widest_gap(degrees: Array) -> float:
    """Return the longitude east of the widest gap. All round the globe, that is the lowest."""
    distinct = np.unique(degrees)
    gaps = np.diff(distinct, prepend=distinct[-1] - 360)
    is_split = gaps.max() > gaps[0] + SAME_PLACE
    return float(distinct[gaps.argmax() if is_split else 0])


def _reordered(grid: Grid, dim: str, order: Array) -> tuple[Array, Grid]:
    """Put the points in this order along `dim`. Return the cells' order, and the new grid."""
    coords = {name: coord.take({dim: order}) for name, coord in grid.coords.items()}
    cell_at = grid.cell_at().reshape(grid.shape).take(order, grid.dims.index(dim)).ravel()
    index = np.flatnonzero(cell_at >= 0)
    cells = cell_at[index]
    return cells, replace(grid, coords=coords, index=index, area=grid.area[cells])
