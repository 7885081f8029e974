"""A field is one variable of one member in one file: what it is, and how to read its values."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import TypeVar

import numpy as np

from emulator.base.arrays import Array
from emulator.base.messages import listing
from emulator.domain.grid import Grid
from emulator.io.cf.packing import Packing
from emulator.io.runs.inflating import slice_if_possible
from emulator.io.runs.names import Identity, Pedigree
from emulator.io.runs.sources import Source
from emulator.io.runs.times import TimeAxis

K = TypeVar("K")


@dataclass(frozen=True, eq=False)
class Field:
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

    @cached_property
    def packing(self) -> Packing:
        return Packing.from_attributes(self.source.attrs(self.name))

    @property
    def time_chunk(self) -> int:
        """The number of steps that must be decompressed together."""
        chunks = self.source.data.variables[self.name].encoding.get("preferred_chunks") or {}
        return int(np.max(chunks.get(self.time_dim, 1)))

    def read(self, positions: Array) -> Array:
        """Return these steps as stored, (steps, points). They may be a view of the user's array."""
        steps = slice_if_possible(positions)
        is_in_order = self.source.dims(self.name) == (self.time_dim, *self.grid.dims)
        # The quick way holds all its chunks at once: too much for scattered steps in long chunks.
        if is_in_order and (isinstance(steps, slice) or self.time_chunk == 1):
            values = self.source.read_quickly(self.name, positions)
            if values is not None:
                return values.reshape(len(positions), -1)
        with self.source.in_use():
            variable = self.source.data.variables[self.name]
            block = variable.isel({self.time_dim: steps, **self.selection}).compute()
        order = [self.time_dim, *(dim for dim in self.grid.dims if dim in block.dims)]
        return block.transpose(*order).values.reshape(len(positions), prod(self.grid.shape))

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
        stored = self.read(self.time.position[:1]).astype("f8")
        offset = variable.encoding.get("add_offset", 0)
        levels = (stored[self.packing.present(stored)] - offset) / scale
        intact = np.allclose(levels, levels.round(), 0, 0.1) and np.unique(levels.round()).size > 1
        return abs(scale) if intact else 0.0

    def has_data(self, positions: Array) -> Array:
        """Mark those of these steps in which any value is present."""
        in_file_order, place = np.unique(positions, return_inverse=True)
        return np.asarray(self.packing.present(self.read(in_file_order)).any(axis=1))[place]

    def values(self, positions: Array, points: Array | slice = slice(None)) -> Array:
        """Return (steps, points) in the file's units, with NaN where they are missing."""
        stored = self.read(positions)
        stored = stored[:, points].copy() if isinstance(points, slice) else stored.take(points, 1)
        missing = ~self.packing.present(stored)
        stored[missing] = 0  # a fill value might overflow when it is scaled
        values = self.unpack(stored)
        values[missing] = np.nan
        return values

    def snapshot(self, position: int) -> Array:
        """Return the values (points,) of one step."""
        return np.asarray(self.values(np.array([position]))[0])


def grouped(fields: Iterable[Field], key: Callable[[Field], K]) -> dict[K, list[Field]]:
    groups = defaultdict(list)
    for field in fields:
        groups[key(field)].append(field)
    return dict(groups)


def file_names(fields: Iterable[Field]) -> tuple[str, ...]:
    """Return the sorted names of the fields' files. Objects in memory have none."""
    return tuple(sorted({field.source.name for field in fields if field.source.path}))


def described(fields: Iterable[Field]) -> str:
    """Name the fields' files and objects in a message."""
    return listing(sorted({field.source.name for field in fields}), 3)
