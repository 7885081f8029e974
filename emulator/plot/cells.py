"""Which cell of a field each pixel shows, for any kind of grid."""

from dataclasses import replace

import numpy as np
import xarray as xr

from emulator.core import geometry
from emulator.core.arrays import Array
from emulator.core.grid import Coordinate, Grid, unbroken
from emulator.plot.frames import Frame, Pixels, frame_around, frame_of_places

NOTHING = -1  # in place of a cell's number, where a pixel shows none
LONE_CELL = 1.0  # degrees: the size of a cell that has no neighbour to measure it by
# A triangle's corners lie a little further from its centre than its neighbours do. A box of this
# many times their distance reaches as far.
MESH_BOX = 1.7


class DrawnCells:
    """The footprints of a grid's cells. Those of unknown size are made large enough to be seen."""

    def __init__(self, grid: Grid) -> None:
        self.grid = _regular_if_possible(grid)
        self.ground = geometry.footprints(self.grid)
        is_thin = self.grid.is_regular and min(grid.shape) == 1
        if is_thin or geometry.are_points(self.ground):
            spacing = np.quantile(geometry.distances_to_next(grid), 0.5 if is_thin else 0.9)
            width = LONE_CELL if spacing == 180 else spacing * (1 if is_thin else MESH_BOX)
            self.ground = geometry.footprints(self.grid, float(width))

    def frame(self) -> Frame:
        """Return the smallest frame that holds all cells."""
        grid = self.grid
        ground = self.ground
        if isinstance(ground, geometry.Rings):
            margin = np.median(geometry.radii(grid, ground))
            return frame_of_places(grid.lat, grid.lon, float(margin))
        rows = ground.rows[ground.row]
        columns = ground.columns[ground.column]
        columns = columns + 360 * np.round((unbroken(grid.lon) - columns.mean(1)) / 360)[:, None]
        return frame_around(rows.min(), rows.max(), columns.min(), columns.max())

    def shown_by(self, pixels: Pixels) -> Array:
        """Return the cell at each pixel, or NOTHING."""
        cells = geometry.cells_holding(self.grid, self.ground, pixels.lat, pixels.lon)
        return np.where(pixels.on_map, cells, NOTHING)


def are_stations(data: xr.DataArray, grid: Grid) -> bool:
    """Tell a list of stations, which say nothing of the land between them, from a list of cells."""
    if len(grid.dims) > 1:
        return False
    along = [coord for coord in data.coords.values() if coord.dims == grid.dims]
    if not grid.dims or any(coord.dtype.kind in "UO" for coord in along):  # they have names
        return True
    return geometry.are_points(geometry.footprints(grid)) and not geometry.mesh_spacing(grid)


def _regular_if_possible(grid: Grid) -> Grid:
    """Some files spread the two axes of a regular grid over both dimensions."""
    lat = grid.at_points(grid.lat_name)
    lon = grid.at_points(grid.lon_name)
    if lat.ndim != 2 or (lat != lat[:, :1]).any() or (lon != lon[:1]).any():
        return grid
    rows = Coordinate(grid.dims[:1], lat[:, 0])
    columns = Coordinate(grid.dims[1:], lon[0])
    return replace(grid, coords={grid.lat_name: rows, grid.lon_name: columns})
