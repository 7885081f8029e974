"""Which cell of a field each pixel shows, for any kind of grid."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import xarray as xr

from emulator.core import geometry, spacing
from emulator.core.arrays import Array
from emulator.core.grid import Coordinate, Grid, nearest_places, unbroken
from emulator.plot.frames import Frame, Pixels, frame_around, frame_of_places

NOTHING = -1  # in place of a cell's number, where a pixel shows none
LONE_CELL = 1.0  # degrees: the size of a cell that has no neighbour to measure it by
MESH_REACH = 1.2  # a triangle's corners lie a little further from its centre than its neighbours do


class DrawnCells:
    """The cells of a grid on a map: their footprints or, on a mesh, whatever is nearest to each."""

    def __init__(self, grid: Grid) -> None:
        self.grid = _regular_if_possible(grid)
        self.ground: geometry.Footprints | None
        if len(grid.dims) < 2:
            self.ground = geometry.lattice_boxes(grid)
        elif min(grid.shape) > 1:
            self.ground = geometry.footprints(self.grid)
        else:  # a single row or column has no steps across
            self.ground = geometry.footprints(self.grid, unknown=self.spacing)

    @cached_property
    def spacing(self) -> float:
        """The degrees between neighbours, where they are rather far apart."""
        distances = spacing.distances_to_next(self.grid)
        return float(np.quantile(distances, 0.9)) if distances.size else LONE_CELL

    def frame(self) -> Frame:
        """Return the smallest frame that holds all cells."""
        grid = self.grid
        ground = self.ground
        if not isinstance(ground, geometry.Boxes):
            return frame_of_places(grid.lat, grid.lon, self.spacing)
        rows = ground.rows[ground.row]
        columns = ground.columns[ground.column]
        columns = columns + 360 * np.round((unbroken(grid.lon) - columns.mean(1)) / 360)[:, None]
        return frame_around(rows.min(), rows.max(), columns.min(), columns.max())

    def shown_by(self, pixels: Pixels) -> Array:
        """Return the cell at each pixel, or NOTHING."""
        grid = self.grid
        if self.ground:
            cells = geometry.cells_holding(grid, self.ground, pixels.lat, pixels.lon)
        else:
            nearest, distance = nearest_places(grid.lat, grid.lon, pixels.lat, pixels.lon)
            cells = np.where(distance <= MESH_REACH * self.spacing, nearest, NOTHING)
        return np.where(pixels.on_map, cells, NOTHING)


def are_stations(data: xr.DataArray, grid: Grid) -> bool:
    """Tell a list of stations, which say nothing of the land between them, from a list of cells."""
    if len(grid.dims) > 1:
        return False
    along = [coord for coord in data.coords.values() if coord.dims == grid.dims]
    if not grid.dims or any(coord.dtype.kind in "UO" for coord in along):  # they have names
        return True
    return not (geometry.lattice_boxes(grid) or spacing.mesh_spacing(grid))


def _regular_if_possible(grid: Grid) -> Grid:
    """Some files spread the two axes of a regular grid over both dimensions."""
    lat = grid.at_points(grid.lat_name)
    lon = grid.at_points(grid.lon_name)
    if lat.ndim != 2 or (lat != lat[:, :1]).any() or (lon != lon[:1]).any():
        return grid
    rows = Coordinate(grid.dims[:1], lat[:, 0])
    columns = Coordinate(grid.dims[1:], lon[0])
    return replace(grid, coords={grid.lat_name: rows, grid.lon_name: columns})
