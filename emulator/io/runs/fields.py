"""A field is one variable of one member in one file: what it is, and how to read its values."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import inf, prod
from typing import TypeVar

import numpy as np

from emulator.core.arrays import Array, slice_if_possible, tiles
from emulator.core.geometry import same_places
from emulator.core.grid import Grid
from emulator.core.messages import listing
from emulator.core.units import is_temperature
from emulator.core.variables import RATIO, Quantity, names_a_difference, quantity_of
from emulator.io.cf.time import (
    SHORTEST_MONTH,
    SHORTEST_YEAR,
    TimeAxis,
)
from emulator.io.cf.view import Packing
from emulator.io.runs.names import Identity, Pedigree
from emulator.io.runs.sources import Source

K = TypeVar("K")
T = TypeVar("T")
BLOCK_VALUES = 2**22  # read at a time
LARGEST_BLOCK = 2**25  # where a chunk spans many steps, each smaller block would inflate it anew

NEVER_ABSOLUTE = 100.0  # K: nothing on the Earth is this cold

Box = tuple[slice, ...]  # a part of a file's grid, along its dimensions; empty for all of it


@dataclass(frozen=True, eq=False)
class Field:
    """One variable of one member in one file. Its values stay there until they are read."""

    source: Source
    name: str
    units: str
    identity: Identity
    pedigree: Pedigree
    grid: Grid
    time_dim: str
    time: TimeAxis
    selection: dict[str, int]  # the place along each dimension that is neither time nor space
    part: str  # what sets it apart from the file's other members

    def text(self, attribute: str) -> str:
        return self.source.text(self.name, attribute)

    @property
    def description(self) -> list[str]:
        return self.source.description(self.name)

    @cached_property
    def holds_differences(self) -> bool:
        """Whether it is known to be a difference of temperatures, as a daily range is."""
        is_stated = "difference" in self.text("units_metadata")
        return is_stated or names_a_difference(self.name, self.text("long_name"))

    @cached_property
    def quantity(self) -> Quantity | None:
        """What it holds, by all that its file says."""
        found = quantity_of(self.name, *self.description)
        if not found or not is_temperature(found.units) or found.kind == RATIO:
            return found
        if self.holds_differences:
            return None
        # A spread or a range keeps the attributes of the temperature that it was computed from.
        if quantity_of(self.name) is None and self.units == "K":
            return found if np.any(self.snapshot(self.time.position[0]) > NEVER_ABSOLUTE) else None
        return found

    @property
    def role(self) -> str:
        """The CMIP name of its quantity, or '' if it has none."""
        return self.quantity.role if self.quantity else ""

    @property
    def step(self) -> str:
        """What each of its values spans: "year", "month", "day", or some hours such as "3h"."""
        days = self.time.spacing or inf
        if days > SHORTEST_MONTH:
            return "year" if days > SHORTEST_YEAR else "month"
        return "day" if abs(days - 1) < 0.01 else f"{24 * days:.4g}h"

    @property
    def is_precipitation(self) -> bool:
        return bool(self.quantity and self.quantity.is_precipitation)

    @property
    def stored(self) -> list["Field"]:
        """The fields that hold its values: itself, unless it is made from others."""
        return [self]

    @cached_property
    def packing(self) -> Packing:
        return self.source.packing(self.name)

    @cached_property
    def chunks(self) -> dict[str, int]:
        """Along each dimension, how many values the file keeps together."""
        variable = self.source.data.variables[self.name]
        sizes = {str(dim): size for dim, size in variable.sizes.items()}
        stated = variable.encoding.get("preferred_chunks") or {}
        if stated:
            return {dim: min(int(np.max(stated.get(dim, 1))), size) for dim, size in sizes.items()}
        return sizes | {self.time_dim: 1}

    @property
    def time_chunk(self) -> int:
        """The number of steps that must be decompressed together."""
        return self.chunks[self.time_dim]

    def boxes(self, most_values: int | None = None) -> list[Box]:
        """Cut the grid into the parts that are read together, if the file is ordered by place.

        Whole maps would then take all of it to be decompressed anew for every few steps.
        """
        shape = self.grid.shape
        steps, lengths = self.time_chunk, [self.chunks.get(dim, 1) for dim in self.grid.dims]
        variable = self.source.data.variables[self.name]
        is_contiguous = not (variable.chunks or variable.encoding.get("preferred_chunks"))
        if is_contiguous and variable.dims[-1] == self.time_dim:
            steps, lengths = len(self.time.position), [1] * len(shape)
        room = (most_values or BLOCK_VALUES) // steps
        for axis in reversed(range(len(shape))):
            lengths[axis] = min(shape[axis], lengths[axis] * max(1, room // prod(lengths)))
        if steps == 1 or tuple(lengths) == shape:
            return [()]
        return list(product(*map(tiles, shape, lengths)))

    def points_in(self, box: Box) -> Array:
        """Return the points of a box, in the order in which `read` gives them."""
        return np.arange(prod(self.grid.shape)).reshape(self.grid.shape)[box].ravel()

    def steps_at_a_time(self, box: Box = ()) -> int:
        """Return how many steps to read together."""
        points = prod(span.stop - span.start for span in box) if box else prod(self.grid.shape)
        return max(1, BLOCK_VALUES // points, min(self.time_chunk, LARGEST_BLOCK // points))

    def read(self, positions: Array, box: Box = ()) -> Array:
        """Return these steps as stored, (steps, points). They may be a view of the user's array."""
        variable = self.source.data.variables[self.name]
        dims = self.source.dims(self.name)
        index: dict[str, Array | slice] = {self.time_dim: slice_if_possible(positions)}
        index |= {dim: slice(place, place + 1) for dim, place in self.selection.items()}
        index |= dict(zip(self.grid.dims, box, strict=False))
        wanted = [np.arange(variable.sizes[dim])[index.get(dim, slice(None))] for dim in dims]
        touched = prod(
            self.chunks[dim] * len(np.unique(some // self.chunks[dim]))
            for dim, some in zip(dims, wanted, strict=True)
        )
        values = None
        if touched <= 2 * LARGEST_BLOCK:  # as the quick way holds all its chunks at once
            values = self.source.read_quickly(self.name, wanted)
        if values is None:
            with self.source.in_use():
                values = variable.isel(index, missing_dims="ignore").values
        order = [self.time_dim, *self.selection, *(dim for dim in self.grid.dims if dim in dims)]
        return values.transpose([dims.index(dim) for dim in order]).reshape(len(positions), -1)

    def unpack(self, stored: Array) -> Array:
        """Turn stored values into numbers in the file's units. `stored` may be overwritten."""
        values = self.packing.unpack(stored)
        if self.precision:
            values[np.abs(values) <= self.precision / 2] = 0  # packing must not wet a dry month
        return values

    @cached_property
    def precision(self) -> float:
        """The step between packed values, or 0 if they were never packed."""
        variable = self.source.data.variables[self.name]
        if variable.dtype.kind != "f":
            return abs(self.packing.scale or 0.0)
        scale = float(variable.encoding.get("scale_factor", 0))
        if not scale:
            return 0.0
        # xarray has unpacked them. Unless the user changed them since, they lie on whole steps.
        offset = variable.encoding.get("add_offset", 0)
        for box in self._boxes_to_search():
            stored = self.read(self.time.position[: 100 if box else 1], box).astype("f8")
            if len(levels := (stored[self.packing.present(stored)] - offset) / scale):
                break
        intact = np.allclose(levels, levels.round(), 0, 0.1) and np.unique(levels.round()).size > 1
        return abs(scale) if intact else 0.0

    def has_data(self, positions: Array) -> Array:
        """Mark those of these steps in which any value is present."""
        in_file_order, place = np.unique(positions, return_inverse=True)
        found = np.zeros(len(in_file_order), bool)
        for box in self._boxes_to_search():
            found |= self.packing.present(self.read(in_file_order, box)).any(axis=1)
            if found.all():
                break
        return np.asarray(found[place])

    def _boxes_to_search(self) -> list[Box]:
        """Return the boxes, after one chunk in the middle of the grid, which will often do."""
        chunks = self.boxes(most_values=1)
        return [chunks[len(chunks) // 2], *self.boxes()] if len(chunks) > 1 else chunks

    def values(self, positions: Array, points: Array | slice = slice(None), box: Box = ()) -> Array:
        """Return (steps, points) in the file's units, with NaN where they are missing."""
        stored = self.read(positions, box)
        stored = stored[:, points].copy() if isinstance(points, slice) else stored.take(points, 1)
        missing = ~self.packing.present(stored)
        stored[missing] = 0  # a fill value might overflow when it is scaled
        values = self.unpack(stored)
        values[missing] = np.nan
        return values

    def days_at(self, positions: Array) -> Array:
        """Return the days since its month began of each of these steps."""
        by_position = np.zeros(self.time.position.max() + 1)
        by_position[self.time.position] = self.time.day
        return np.asarray(by_position[positions])

    def snapshot(self, position: int) -> Array:
        """Return the values (points,) of one step."""
        return np.asarray(self.values(np.array([position]))[0])


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def file_names(fields: Iterable[Field]) -> tuple[str, ...]:
    """Return the sorted names of the fields' files. Objects in memory have none."""
    return tuple(sorted({name for field in fields for name in field.source.files}))


def described(fields: Iterable[Field]) -> str:
    """Name the fields' files and objects in a message."""
    return listing(sorted({field.source.name for field in fields}), 3)


# Line up the points of two files.

# Where the points of one grid lie among those of a file: a whole slice if they are in its order.
Order = Array | slice


def line_up(grid: Grid, other: Grid) -> Order | None:
    """Return where each point of `grid` lies among those of `other`, or None if they differ."""
    if _same_coordinates(grid, other):
        return slice(None)
    lat, lon = grid.points()
    other_lat, other_lon = other.points()
    if len(lat) != len(other_lat):
        return None
    found = same_places(other_lat, other_lon, lat, lon)
    # Of points that share a place only the first is found, so compare with finding them all.
    if np.array_equal(found, same_places(other_lat, other_lon, other_lat, other_lon)):
        return slice(None)
    return found if np.array_equal(np.sort(found), np.arange(len(found))) else None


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
