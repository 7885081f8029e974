"""A matrix of samples that is too large for memory.

Files give all cells of one year at a time, and training needs all years of a few cells. So the
matrix is cut both ways, into pieces of some years and one block of one variable's cells.
"""

from itertools import product
from math import prod

import numpy as np

from emulator.base.arrays import Array
from emulator.base.scratch import Shelf

GROUP_BYTES = 2**25  # of the years that are held until they are shelved together
FEWEST_IN_GROUP = 4  # years: with fewer, the pieces would be too small for a disk


def cell_blocks(cells: int, months: int) -> list[slice]:
    """Cut the cells into the blocks that are fitted at a time, each with all its months.

    Changing the width would change the rounding of the EOFs. A block holds whole tiles of the
    model file.
    """
    width = 4096 if months == 1 else 512
    return [slice(first, min(first + width, cells)) for first in range(0, cells, width)]


class ShelvedYears:
    """Values (samples, variables, months, cells): append the years, `finish`, and then read."""

    def __init__(self, shelf: Shelf, year_shape: tuple[int, int, int]) -> None:
        variables, months, cells = year_shape
        self.shelf = shelf
        self._year_shape = year_shape
        self._blocks = cell_blocks(cells, months)
        self._group_size = max(FEWEST_IN_GROUP, GROUP_BYTES // (4 * prod(year_shape)))
        self._count = 0
        self._kept = np.arange(cells)  # which of the cells that were appended are in use
        self._limits: dict[int, tuple[float, float]] = {}  # by variable
        self._waiting: list[Array] = []  # the latest years, which are not yet shelved
        self._recalled: tuple[int, Array] | None = None  # the group that was last asked for
        self._pieces = list(product(range(variables), range(len(self._blocks))))

    @property
    def shape(self) -> tuple[int, int, int, int]:
        variables, months, _ = self._year_shape
        return self._count, variables, months, len(self._kept)

    def __len__(self) -> int:
        return self._count

    def append(self, year: Array) -> None:
        self._waiting.append(year.copy())  # a view would keep all of its slab alive
        self._count += 1
        if len(self._waiting) == self._group_size:
            self._shelve()

    def _shelve(self) -> None:
        group = (self._count - 1) // self._group_size
        for variable, block in self._pieces:
            piece = np.stack([year[variable, :, self._blocks[block]] for year in self._waiting])
            self.shelf.put(("values", group, variable, block), piece)
        self._waiting = []

    def finish(self, cells: Array) -> "ShelvedYears":
        """Shelve the last years, and from now on show only these cells."""
        if self._waiting:
            self._shelve()
        self._kept = cells
        return self

    def clip(self, variable: int, lowest: float, highest: float) -> None:
        """From now on, `take` keeps this variable within these limits."""
        self._limits[variable] = lowest, highest

    def __getitem__(self, sample: int) -> Array:
        """Return one year (variables, months, cells). This is quick for neighbouring years."""
        group, place = divmod(sample, self._group_size)
        if sample >= self._count - len(self._waiting):
            return self._waiting[place]
        if self._recalled is None or self._recalled[0] != group:
            self._recalled = None  # frees it before the next is read
            self._recalled = group, self._read_group(group)
        year: Array = self._recalled[1][place]
        return year if len(self._kept) == year.shape[-1] else year.take(self._kept, -1)

    def _read_group(self, group: int) -> Array:
        years = np.empty((self._group_size, *self._year_shape), "f4")
        for variable, block in self._pieces:
            piece = self.shelf.get(("values", group, variable, block))
            years[: len(piece), variable, :, self._blocks[block]] = piece
        return years

    def take(self, variable: int, cells: slice | Array) -> Array:
        """Return (samples, months, cells) of one variable. The cells must be in ascending order."""
        self._recalled = None
        wanted = self._kept[cells]
        out = np.empty((self._count, self._year_shape[1], len(wanted)), "f4")
        for block, span in enumerate(self._blocks):
            first, stop = np.searchsorted(wanted, [span.start, span.stop])
            if first == stop:
                continue
            within = wanted[first:stop] - span.start
            is_whole = np.array_equal(within, np.arange(span.stop - span.start))
            for group, start in enumerate(range(0, self._count, self._group_size)):
                piece = self.shelf.get(("values", group, variable, block))
                years = slice(start, start + len(piece))
                out[years, :, first:stop] = piece if is_whole else piece[..., within]
        if variable in self._limits:
            np.clip(out, *self._limits[variable], out=out)
        return out
