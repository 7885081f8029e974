"""An emulator's header and arrays, wherever they are kept."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from math import ceil, prod
from typing import Any

import numpy as np

from emulator.core.arrays import Array, checksum, read_only, tiles
from emulator.core.messages import EmulatorError
from emulator.core.samples import Matrix, cells_of
from emulator.core.scratch import ScratchSpace, cell_blocks, scratch_space
from emulator.core.threads import Pool
from emulator.model.header import Header
from emulator.model.layout import (
    ARRAYS,
    BLOCK_CELLS,
    arrays_read_by,
    blocks,
    by_cell,
    essential_arrays,
)

LARGEST_HELD = 160e6  # bytes of one array, when generating from a model that is not in memory


class Store(ABC):
    """Hands out the arrays of one emulator, from memory or from a file."""

    header: Header
    names: tuple[str, ...]  # the ARRAYS that it holds
    checksums: dict[str, list[str]]  # of each block of those, where known

    @abstractmethod
    def take(self, name: str, variables: Sequence[int] | None, cells: Array | None) -> Array:
        """Return an array for some variables and cells (None: all). It may be read-only."""

    def check_open(self) -> None:  # noqa: B027
        """Raise if the store can no longer be read."""

    def read(
        self, operation: str, variables: Sequence[int] | None = None, cells: Array | None = None
    ) -> dict[str, Array]:
        """Return the arrays that `operation` declared."""
        return self._read(operation, lambda name: self.take(name, variables, cells))

    def read_for_tiles(
        self, operation: str, variables: Sequence[int], cells: Array | None
    ) -> dict[str, Array]:
        """Return them read-only, for one who looks at a tile at a time: [variable, months, cells].

        Those too large to hold wait in scratch space, so memory need not grow with the model.
        """

        def take(name: str) -> Any:
            chosen = np.arange(self.header.grid.size) if cells is None else cells
            if by_cell(name) and not isinstance(self, InMemory):
                _, months, _, depth = self.header.shape(name)
                shape = (len(variables), months, len(chosen), depth)
                size = prod(shape) * np.dtype(ARRAYS[name].dtype).itemsize
                if size > LARGEST_HELD:
                    space = scratch_space(size, "Generating from this model")
                    return _Tiles(space, shape, partial(self.take, name), variables, chosen)
            return read_only(self.take(name, variables, cells))

        return self._read(operation, take)

    def _read(self, operation: str, take: Callable[[str], Array]) -> dict[str, Array]:
        names = self._in_format(arrays_read_by(operation))
        self.require(names, operation)
        arrays = {name: take(name) for name in names}
        if "spread" in arrays_read_by(operation) and "spread" not in names:
            # In a format without it, the spread never changes.
            arrays["spread"] = np.zeros((*arrays["response"].shape[:3], 2), "f4")
        return arrays

    def require(self, names: Iterable[str], what: str) -> None:
        missing = {ARRAYS[name].component for name in names if name not in self.names}
        if missing:
            parts = " and ".join(sorted(missing)).replace("_", " ")
            raise EmulatorError(
                f"{what} needs the {parts}, which this reduced emulator no longer holds. To keep "
                "it, train and save with --keep-training-data (keep_training_data=True), and do "
                "not reduce."
            )

    def _in_format(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in self.header.arrays]

    @property
    def essential(self) -> list[str]:
        """The arrays that it keeps when it is reduced."""
        return self._in_format(essential_arrays())

    def blocks(self, name: str) -> Iterator[Array]:
        """Yield an array in the pieces that are stored and checked one by one."""
        return blocks(name, self.take(name, None, None))

    def checksums_of(self, name: str) -> list[str]:
        if name not in self.checksums:
            with Pool() as pool:
                self.checksums[name] = list(pool.map(checksum, self.blocks(name)))
        return self.checksums[name]

    @cached_property
    def hash(self) -> str:
        """Identify the content. Reducing without options, saving and renaming do not change it."""
        checksums = {name: self.checksums_of(name) for name in self.essential}
        return self.header.format.hash(self.header, checksums)

    def sizes(self) -> dict[str, int]:
        """Return the bytes that each component takes in memory."""
        grid = self.header.grid
        of_grid = [grid.index, grid.area, *(coord.values for coord in grid.coords.values())]
        sizes = {"grid": sum(array.nbytes for array in of_grid)}
        for name in self.names:
            layout = ARRAYS[name]
            size = prod(self.header.shape(name)) * np.dtype(layout.dtype).itemsize
            sizes[layout.component] = sizes.get(layout.component, 0) + size
        return sizes


class _Tiles:
    """An array (variables, months, cells, ...) in scratch space, in blocks of cells."""

    WIDTH = 4 * BLOCK_CELLS

    def __init__(
        self,
        space: ScratchSpace,
        shape: tuple[int, ...],
        take: Callable[[Sequence[int], Array], Array],
        variables: Sequence[int],
        cells: Array,
    ) -> None:
        self.shape = shape
        self._space = space
        self._blocks = tiles(len(cells), self.WIDTH)
        for position, variable in enumerate(variables):
            for block in self._blocks:
                space.put((position, block.start), take([variable], cells[block])[0])

    def __getitem__(self, where: tuple[int, int | slice, slice]) -> Array:
        variable, months, cells = where
        first, stop, _ = cells.indices(self.shape[2])
        pieces = []
        for block in self._blocks[first // self.WIDTH : ceil(stop / self.WIDTH)]:
            within = slice(max(first - block.start, 0), stop - block.start)
            pieces.append(self._space.get((variable, block.start))[months, within])
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=-2)


class InMemory(Store):
    """An emulator whose arrays are all held, read-only, in the shapes that `layout` gives."""

    def __init__(
        self,
        header: Header,
        arrays: dict[str, Array],
        checksums: dict[str, list[str]] | None = None,
    ) -> None:
        self.header = header
        self.arrays = arrays
        self.checksums = dict(checksums or {})
        self.names = tuple(name for name in ARRAYS if name in arrays)
        for array in arrays.values():
            array.flags.writeable = False

    def take(self, name: str, variables: Sequence[int] | None, cells: Array | None) -> Array:
        array = self.arrays[name]
        if ARRAYS[name].dims[0] != "variable":
            return array
        everything = list(range(len(array)))
        variables = everything if variables is None else list(variables)
        if cells is not None and by_cell(name):
            months = np.arange(array.shape[1])
            return np.asarray(array[np.ix_(np.array(variables), months, cells)])
        return array if variables == everything else array[variables]


class InScratch(Store):
    """An emulator as training or adjusting leaves it: in blocks, which may be on disk.

    The space holds (months, cells, ...) of each array by cell, at (name, variable, block).
    """

    def __init__(
        self,
        header: Header,
        space: ScratchSpace,
        whole: dict[str, Array],
        training_data: Matrix | None,
    ) -> None:
        """`whole` holds the arrays that are not by cell."""
        self.header = header
        self.space = space
        self.checksums = {}
        self._whole = InMemory(header, whole)
        self._training_data = training_data
        self._spans = cell_blocks(header.grid.size, header.months)
        absent = ["training_data"] if training_data is None else []
        self.names = tuple(n for n in ARRAYS if n in header.arrays and n not in absent)

    def with_header(self, header: Header) -> "InScratch":
        """Return the same blocks under another header, which may name more arrays."""
        return InScratch(header, self.space, self._whole.arrays, self._training_data)

    def _block(self, name: str, variable: int, block: int) -> Array:
        if name == "training_data" and self._training_data is not None:
            return np.moveaxis(cells_of(self._training_data, variable, self._spans[block]), 0, -1)
        return self.space.get((name, variable, block))

    def blocks(self, name: str) -> Iterator[Array]:
        if not by_cell(name):
            yield from super().blocks(name)
            return
        for variable in range(len(self.header.stored_variables)):
            for block in range(len(self._spans)):
                array = self._block(name, variable, block)
                for cells in tiles(array.shape[1], BLOCK_CELLS):
                    yield array[:, cells]

    def take(self, name: str, variables: Sequence[int] | None, cells: Array | None) -> Array:
        if not by_cell(name):
            return self._whole.take(name, variables, cells)
        count, months, all_cells, depth = self.header.shape(name)
        variables = range(count) if variables is None else variables
        cells = np.arange(all_cells) if cells is None else cells
        out = np.empty((len(variables), months, len(cells), depth), ARRAYS[name].dtype)
        for block, span in enumerate(self._spans):
            places = np.flatnonzero((cells >= span.start) & (cells < span.stop))
            if len(places):
                for position, variable in enumerate(variables):
                    array = self._block(name, variable, block)
                    out[position][:, places] = array[:, cells[places] - span.start]
        return out

    def in_memory(self) -> InMemory:
        arrays = {}
        for name in self.names:
            if name == "training_data" and isinstance(self._training_data, np.ndarray):
                arrays[name] = np.moveaxis(self._training_data, 0, -1)  # spares a copy
            else:
                arrays[name] = self.take(name, None, None)
        return InMemory(self.header, arrays, self.checksums)

    def __reduce__(self) -> tuple[Any, ...]:
        """A file without a name cannot be opened again, so a copy holds all the arrays."""
        return InMemory, (self.header, self.in_memory().arrays)
