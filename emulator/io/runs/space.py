"""Find the grid of a training file, and line up the points of two files."""

import numpy as np

from emulator.base.arrays import Array
from emulator.domain.grid import SAME_PLACE, Grid, nearest_places
from emulator.io.cf.grids import FileGrid, decode_grid
from emulator.io.runs.reading import Reading
from emulator.io.runs.sources import Source

# Where the points of one grid lie among those of a file: a whole slice if they are in its order.
Order = Array | slice


def find_grid(source: Source, variable: str, time_dim: str, reading: Reading) -> FileGrid | None:
    """Return a variable's grid, as yet without cells, if it has a latitude and a longitude."""
    return decode_grid(source, variable, time_dim, reading.axes)


def line_up(grid: Grid, other: Grid) -> Order | None:
    """Return where each point of `grid` lies among those of `other`, or None if they differ."""
    if _same_coordinates(grid, other):
        return slice(None)
    lat, lon = grid.points()
    other_lat, other_lon = other.points()
    if len(lat) != len(other_lat):
        return None
    # Coordinates printed to two decimals still match, where the grid is far coarser than that.
    rough_step = np.ptp(lat) / np.sqrt(len(lat))
    slack = np.clip(0.02 * rough_step, SAME_PLACE, 0.01)
    north = np.abs(lat - other_lat).max()
    east = np.abs((lon - other_lon + 180) % 360 - 180).max()
    if max(north, east) < slack:
        return slice(None)
    found, arc = nearest_places(other_lat, other_lon, lat, lon)
    one_to_one = len(np.unique(found)) == len(found)
    return found if one_to_one and arc.max() < slack else None


def stored_at(order: Order, points: Array) -> Array:
    """Return where some points of a grid lie among those of a file."""
    return points if isinstance(order, slice) else np.asarray(order[points])


def _same_coordinates(grid: Grid, other: Grid) -> bool:
    pairs = [(grid.lat_name, other.lat_name), (grid.lon_name, other.lon_name)]
    return grid.shape == other.shape and all(
        np.array_equal(grid.coords[ours].values, other.coords[theirs].values)
        for ours, theirs in pairs
    )


def describe_grid(grid: Grid) -> str:
    lat = grid.coords[grid.lat_name].values
    lon = grid.coords[grid.lon_name].values
    size = " x ".join(map(str, grid.shape))
    return (
        f"{size}, latitude {lat.min():g} to {lat.max():g}, longitude {lon.min():g} to {lon.max():g}"
    )
