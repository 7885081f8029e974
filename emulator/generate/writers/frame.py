"""What surrounds the values in a file, and the chunks in which netCDF and Zarr store them.

The frame is time, the grid, their bounds, and attributes, as the CF conventions have them.
"""

import re
from collections.abc import Iterator
from math import ceil, prod
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from emulator.core.arrays import Array
from emulator.core.calendars import season_bounds, step_edges
from emulator.core.grid import Grid
from emulator.core.messages import EmulatorError, choice
from emulator.core.threads import Pool
from emulator.generate import labelling
from emulator.generate.request import OutputField, Request
from emulator.generate.source import BLOCK_BYTES, Source
from emulator.io.cf import labels

# CF tools cannot tell these axes from their units.
AXES = {
    "grid_latitude": "Y",
    "projection_y_coordinate": "Y",
    "grid_longitude": "X",
    "projection_x_coordinate": "X",
}
NETCDF_NAME = re.compile(r"\w[^/\\\x00-\x1f\x7f]*(?<! )")  # in Zarr a slash would be a path


def frame(request: Request) -> xr.Dataset:
    """Return time, the grid and their bounds, encoded as a CF file holds them."""
    variables = labelling.space_coords(request, bounds=True)
    has_corners = any(variable.sizes.get("bnds", 2) != 2 for variable in variables.values())
    variables |= _time(request, "time_edge" if has_corners else "bnds")
    return xr.Dataset({name: _as_cf(name, variable) for name, variable in variables.items()})


def check_variable_names(request: Request) -> None:
    taken = {
        *labelling.space_coords(request, bounds=True),
        "time",
        "time_bnds",
        "member",
        "finished",
    }
    for field in request.fields:
        name = field.variable.name
        if not NETCDF_NAME.fullmatch(name) or name in taken:
            raise EmulatorError(
                f"A netCDF file or Zarr store cannot hold a variable named {name!r}. Rename it in "
                f"the training data, or write {choice('format', 'npy')} or a CSV file of means."
            )


def _time(request: Request, edge_dimension: str) -> dict[str, xr.Variable]:
    edges, units = request.time_edges()
    bounds = np.stack([edges[:-1], edges[1:]], axis=1)
    if request.season:
        bounds = season_bounds(request.years, request.season, request.calendar)
    attrs = labels.TIME | {"units": units, "calendar": request.calendar, "bounds": "time_bnds"}
    return {
        "time": xr.Variable("time", bounds.mean(axis=1), attrs),
        "time_bnds": xr.Variable(("time", edge_dimension), bounds),
    }


def step_dates(request: Request) -> dict[str, Array]:
    """Return the year (steps,) of each step, and its month and day if steps are that short."""
    years = np.array(request.years)
    dates = {"year": years.repeat(request.steps_in_each_year)}
    if request.months == 1:
        return dates
    dates["month"] = np.tile(np.arange(1, 13), len(years))
    if request.daily:
        firsts = step_edges(request.years, 12, request.calendar)[0].astype(np.int64)
        dates["month"] = dates["month"].repeat(np.diff(firsts))
        dates["day"] = 1 + np.arange(request.steps) - firsts[:-1].repeat(np.diff(firsts))
        if request.calendar == "standard":  # in which 15 October 1582 follows the 4th
            is_reform = (dates["year"] == 1582) & (dates["month"] == 10)
            dates["day"][is_reform & (dates["day"] > 4)] += 10
    return dates


def _as_cf(name: str, variable: xr.Variable) -> xr.Variable:
    if variable.dtype == "i8" and np.abs(variable.values).max() < 2**31:
        variable = variable.astype("i4")  # CF 1.8 has no int64
    if variable.dims == (name,) and variable.attrs.get("standard_name") in AXES:
        variable.attrs["axis"] = AXES[variable.attrs["standard_name"]]
    variable.encoding = {"_FillValue": None}
    return variable


def member_coord(request: Request) -> xr.Variable:
    return xr.Variable("member", np.array(request.members, "i4"), labels.MEMBER)


def stored_attrs(request: Request, field: OutputField) -> dict[str, str]:
    """Return a variable's attributes, with the links to coordinates that xarray keeps implicit."""
    grid = request.grid
    attrs = labelling.field_attrs(request, field)
    auxiliary = [
        name
        for name, coord in grid.coords.items()
        if coord.dims and set(coord.dims) <= set(grid.dims) and name not in grid.dims
    ]
    if auxiliary:
        attrs["coordinates"] = " ".join(auxiliary)
    return attrs | labels.grid_mapping(grid)


class Patch(NamedTuple):
    """The part of the grid under one chunk."""

    corner: tuple[int, ...]  # its first point, along each of the grid's dimensions
    cells: Array  # (cells of the patch,) positions among the grid's cells
    places: Array  # (cells of the patch,) positions among the chunk's points


class Chunk(NamedTuple):
    first_step: int
    block: Array  # (steps of the chunk, all cells), shared with the other patches
    patch: Patch

    @property
    def corner(self) -> tuple[int, ...]:
        return (self.first_step, *self.patch.corner)

    def values(self) -> Array:
        """Return a new array (steps, cells of the patch)."""
        return self.block.take(self.patch.cells, axis=1)


class Chunking:
    """Chunks of about `values` values, at most `side` points wide. Those of ocean are left out."""

    def __init__(self, request: Request, side: int = 64, values: int = 2**16) -> None:
        grid = request.grid
        longest = side**2 if len(grid.shape) == 1 else side
        points = tuple(_even(size, longest) for size in grid.shape)
        most_steps = min(values / prod(points), BLOCK_BYTES / 4 / grid.size)
        if request.steps == len(request.years) * request.months:
            self.years = _even(len(request.years), max(1, int(most_steps / request.months)))
            steps = self.years * request.months
        else:  # years of days are too long for a chunk, and may differ in length
            self.years = 1
            steps = _even(request.steps, max(1, int(most_steps)))
        self.shape = (steps, *points)
        self.patches = _patches(grid, points)
        self.first_steps = range(0, request.steps, steps)

    def corners(self) -> list[tuple[int, ...]]:
        """Return the first step and point of every chunk of a field."""
        return [(step, *patch.corner) for step in self.first_steps for patch in self.patches]

    def chunks(self, source: Source, pool: Pool, draw: Any, field: int) -> Iterator[list[Chunk]]:
        """Yield one member's field, some chunks at a time. Use them before taking the next."""
        length = self.shape[0]
        left_over = np.empty((0, source.cells), "f4")  # steps that did not fill a chunk
        first_step = 0
        for years, block in source.by_years(pool, draw, field, self.years):
            pieces = []
            if len(left_over):
                needed = length - len(left_over)
                pieces.append(np.concatenate([left_over, block[:needed]]))
                block = block[needed:]
            pieces += [block[step : step + length] for step in range(0, len(block), length)]
            goes_on = years.stop < len(source.request.years) and len(pieces[-1]) < length
            left_over = pieces.pop().copy() if goes_on else left_over[:0]
            chunks = []
            for piece in pieces:
                chunks += [Chunk(first_step, piece, patch) for patch in self.patches]
                first_step += length
            yield chunks

    def assemble(self, values: Array, patch: Patch, fill: float) -> Array:
        """Spread a patch's values (steps, its cells) over a whole chunk."""
        if values.size == prod(self.shape):
            return values.reshape(self.shape)
        chunk = np.full((self.shape[0], prod(self.shape[1:])), fill, "f4")
        chunk[: len(values), patch.places] = values
        return chunk.reshape(self.shape)


def _even(size: int, most: int) -> int:
    """Return the length of the fewest equal pieces of at most `most` that cover `size`."""
    return ceil(size / ceil(size / most))


def _patches(grid: Grid, points: tuple[int, ...]) -> list[Patch]:
    """Group the cells by the chunk that they lie in."""
    position = np.array(np.unravel_index(grid.index, grid.shape))  # (dimensions, cells)
    within = position % np.array(points)[:, None]
    corner = position - within
    places = np.ravel_multi_index(tuple(within), points)
    chunk_of_cell = np.ravel_multi_index(tuple(corner), grid.shape)
    order = np.argsort(chunk_of_cell, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(chunk_of_cell[order])) + 1)
    return [Patch(tuple(corner[:, cells[0]].tolist()), cells, places[cells]) for cells in groups]
