"""A source of generated values, and the ways to walk through it in bounded memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from math import ceil, prod
from typing import Any, NamedTuple

import numpy as np

from emulator.core.arrays import Array, tiles
from emulator.core.grid import Regions
from emulator.core.messages import track
from emulator.core.threads import Pool
from emulator.generate.request import OutputField, Request
from emulator.kernels.compiling import kernel
from emulator.model.store import Store

ALL_YEARS = slice(None)
PAGE = 1024  # values in a page of memory
BLOCK_BYTES = 128e6  # of values that a writer or a regional mean holds at a time
TASKS_PER_THREAD = 4  # with fewer, threads wait for the last to finish
LARGEST_BATCH = 64  # members that are generated together, unless they are small

Draws = Callable[[Sequence[int]], Sequence[Any]]  # see `Source.draws`


class Source(ABC):
    """Gives the values that one request asks for. It keeps no state between calls.

    A subclass draws a member's noise and fills any block of years and cells from it. A value has
    the same bits in whichever block it is made, and a draw serves every source whose request
    differs only in its fields and cells. A source may wrap others: see `Stage`.
    """

    cells: int  # how many there are
    noise_bytes: int  # about the size of what `noise` returns

    def __init__(self, store: Store, request: Request) -> None:
        self.store = store
        self.request = request

    @abstractmethod
    def noise(self, member: int) -> Any:
        """Draw all that is random about a member. Only `fill` looks inside."""

    def draws(self, members: Sequence[int]) -> Sequence[Any]:
        """Return the `noise` of several members, which a subclass may draw faster together."""
        return [self.noise(member) for member in members]

    @abstractmethod
    def fill(
        self,
        pool: Pool,
        draws: Sequence[Any],
        outs: Mapping[int, Array],
        places: Array,
        years: slice = ALL_YEARS,
        first_cell: int = 0,
    ) -> None:
        """Write one member for each of `draws` into outs[field] (members, steps, points).

        field: a position in `request.fields`. Only the fields in `outs` are made.
        places: ascending. The cells from `first_cell` on go to these points.
        years: positions in `request.years`. `outs` holds the steps of these years only.
        """

    @property
    def member_bytes(self) -> int:
        """The size of one member's values in all the cells."""
        return 4 * len(self.request.fields) * self.request.steps * self.cells

    def ensemble(
        self,
        pool: Pool,
        members: Sequence[int],
        years: slice = ALL_YEARS,
        draw: Draws | None = None,
    ) -> list[Array]:
        """Return each field as a new array (members, steps, *request.space_shape).

        years: the span of positions in `request.years` that is made.
        draw: stands in for `draws`, for a caller who has kept some.
        """
        request = self.request
        space = request.space_shape
        steps = request.steps_in(years)
        results = [np.empty((len(members), steps, *space), "f4") for _ in request.fields]
        for batch in self.batches(len(members)):
            outs = [result[batch].reshape(-1, steps, prod(space)) for result in results]
            draws = self._draw_and_blank(pool, draw or self.draws, members[batch], outs)
            if request.regions is not None:
                fill_means(request, self.fill, pool, draws, outs, years)
            elif not request.averaged:
                self.fill(pool, draws, dict(enumerate(outs)), request.grid.index, years)
            elif steps == request.steps and self._years_in_block < min(len(request.years), 4):
                self._fill_means_by_field(pool, draws, outs)
            else:
                self._fill_means(pool, draws, outs, years)
        return results

    def ensembles(self, pool: Pool, requests: Sequence[Request]) -> list[Array]:
        """Return each field (requests, members, steps, *space_shape).

        The requests differ from this source's only in their driver and seed.
        """
        first = self.request
        shape = (len(requests), len(first.members), first.steps, *first.space_shape)
        results = [np.empty(shape, "f4") for _ in first.fields]
        for position, request in enumerate(requests):
            own = type(self)(self.store, request).ensemble(pool, request.members)
            for result, values in zip(results, own, strict=True):
                result[position] = values
        return results

    @property
    def batch_size(self) -> int:
        """How many members are generated together: few enough that their noise is small."""
        largest = max(LARGEST_BATCH, BLOCK_BYTES / 4 / max(self.member_bytes, 1))
        return int(np.clip(BLOCK_BYTES / 4 / self.noise_bytes, 1, largest))

    def batches(self, members: int) -> Iterator[slice]:
        """Cut a number of members into batches, and show the progress through them."""
        batches = tiles(members, self.batch_size)
        yield from track(batches, "Batches of members") if len(batches) > 1 else batches

    def _draw_and_blank(
        self, pool: Pool, draw: Draws, members: Sequence[int], outs: list[Array]
    ) -> list[Any]:
        """Draw the members' noise, while other threads mark the points without data as NaN."""
        has_gaps = self.cells < outs[0].shape[-1]
        # With no gaps to mark, still touch each page, or all threads fault on it at once.
        stride = 1 if has_gaps else PAGE
        size = ceil(len(members) / (1 if pool.threads == 1 else TASKS_PER_THREAD * pool.threads))
        groups = [members[some] for some in tiles(len(members), size)]
        tasks: list[Any] = [partial(draw, group) for group in groups]
        for out in outs:
            pieces = np.array_split(out.ravel()[::stride], 2 * pool.threads)
            tasks += [partial(piece.fill, np.nan) for piece in pieces]
        results = list(pool.map(lambda task: task(), tasks))
        return [one for group in results[: len(groups)] for one in group]

    @property
    def _years_in_block(self) -> float:
        """How many years of one member fit in a block, with all their fields."""
        return BLOCK_BYTES / self.member_bytes * len(self.request.years)

    def _fill_means(
        self, pool: Pool, draws: Sequence[Any], outs: list[Array], years: slice
    ) -> None:
        """Average all the fields together, for several members or for some years of one."""
        request = self.request
        first, stop, _ = years.indices(len(request.years))
        span = int(np.clip(self._years_in_block, 1, stop - first))
        size = max(1, int(self._years_in_block / 2 / span))
        for members, year in product(tiles(len(draws), size), range(first, stop, span)):
            own = slice(year, min(year + span, stop))
            shape = (len(outs), len(draws[members]), request.steps_in(own), self.cells)
            values = pool.scratch("cells", shape)
            self.fill(pool, draws[members], dict(enumerate(values)), np.arange(self.cells), own)
            rows = request.steps_of(own, since=first)
            for out, field_values in zip(outs, values, strict=True):
                for member, block in enumerate(field_values, members.start):
                    out[member, rows, 0] = request.grid.mean(block)

    def _fill_means_by_field(self, pool: Pool, draws: Sequence[Any], outs: list[Array]) -> None:
        """Average one field at a time, where so few years of them all fit that it is quicker."""
        for field, member in product(range(len(outs)), range(len(draws))):
            for years, block in self.by_years(pool, draws[member], field):
                steps = self.request.steps_of(years)
                outs[field][member, steps, 0] = self.request.grid.mean(block)

    def by_years(
        self, pool: Pool, draw: Any, field: int, multiple: int = 1
    ) -> Iterator[tuple[slice, Array]]:
        """Yield one member's field as blocks (steps, cells), each with its span of years.

        All but the last span a `multiple` of years. All of a thread's blocks share one buffer,
        so finish one walk before beginning another.
        """
        request = self.request
        total = len(request.years)
        longest_year = int(request.steps_in_each_year.max())
        bytes_per_year = 4 * longest_year * self.cells
        span = max(1, int(BLOCK_BYTES / (bytes_per_year * multiple))) * multiple
        buffer = pool.scratch("years", (1, min(span, total) * longest_year, self.cells))
        for years in tiles(total, span):
            steps = request.steps_of(years)
            block = buffer[:, : steps.stop - steps.start]
            self.fill(pool, [draw], {field: block}, np.arange(self.cells), years)
            yield years, block[0]

    def by_cells(self, pool: Pool, draw: Any, field: int) -> Iterator[Array]:
        """Yield one member's field as blocks (steps, cells), for consecutive spans of cells."""
        steps = self.request.steps
        span = max(1, int(BLOCK_BYTES / 4 / (4 * steps)))  # smaller, as the caller transposes it
        for cells in tiles(self.cells, span):
            places = np.arange(cells.stop - cells.start)
            block = np.empty((1, steps, len(places)), "f4")
            self.fill(pool, [draw], {field: block}, places, first_cell=cells.start)
            yield block[0]


def convert(values: Array, field: OutputField, years: slice = ALL_YEARS) -> None:
    """Change values (..., years, months, points) to the field's units, in place."""
    if field.scale is not None:
        # NumPy works in float64 through a small buffer here, so each step rounds once.
        np.multiply(values, field.scale[years, :, None], out=values, casting="same_kind")
        np.add(values, np.float64(field.offset), out=values, casting="same_kind")


# Means over many regions at once, in memory that does not grow with the number of cells.
#
# A few members are generated one tile of cells at a time. Each tile is summed into the regions that
# it touches while it is still in the processor's cache. The tiles' sums are added in their order,
# so the bits do not depend on the threads.

CELLS = 512  # in a tile. It decides the order of the sums, so changing it moves their last bits.
MEMBERS = 8  # that share the cost of unpacking a tile, or more if they are small
TILE_BYTES = 32e6  # of values that one thread holds
STEPS = 8  # that are summed side by side, so that no addition waits for the one before it


class Tile(NamedTuple):
    """The overlaps of some consecutive cells with the regions."""

    first_cell: int
    cells: int
    regions: Array  # those that it touches
    region: Array  # (overlaps,) positions in `regions`
    cell: Array  # (overlaps,) counted from `first_cell`
    weight: Array  # (overlaps,) in the region's mean


class Job(NamedTuple):
    """Members and years whose tiles add up to finished means."""

    members: slice
    years: slice


def fill_means(
    request: Request,
    fill: Callable[..., None],
    pool: Pool,
    draws: Sequence[Any],
    outs: Sequence[Array],
    years: slice,
) -> None:
    """Write each of `draws` in some years into outs[field] (members, steps, regions).

    fill: the method of that name of the request's `Source`.
    """
    assert request.regions is not None
    all_tiles = _tiles(request.regions, request.grid.area)
    jobs = _jobs(request, len(draws), years)
    empty = request.regions.without_data()

    def sum_tile(task: tuple[Job, Tile]) -> Array:
        job, tile = task
        some = draws[job.members]
        shape = (len(outs), len(some), request.steps_in(job.years))
        values = pool.scratch("regional values", (*shape, tile.cells))
        fields = dict(enumerate(values))
        fill(alone, some, fields, np.arange(tile.cells), job.years, tile.first_cell)
        return _sums(values, tile)

    with Pool(1) as alone:  # The threads are spread over the tiles already.
        sums = pool.map(sum_tile, product(jobs, all_tiles))
        for job in jobs:
            rows = request.steps_of(job.years, since=jobs[0].years.start)
            targets = [out[job.members, rows] for out in outs]
            totals = np.zeros((len(empty), len(outs), *targets[0].shape[:2]))
            for tile in all_tiles:
                totals[tile.regions] += next(sums)
            totals[empty] = np.nan
            for field, target in enumerate(targets):
                target[...] = np.moveaxis(totals[:, field], 0, -1)


def means_of(values: Array, regions: Regions, area: Array) -> Array:
    """Average float32 values (steps, cells) that are at hand, and return (steps, regions)."""
    totals = np.zeros((len(regions.names), len(values)))
    for tile in _tiles(regions, area):
        block = np.ascontiguousarray(values[:, tile.first_cell : tile.first_cell + tile.cells])
        totals[tile.regions] += _sums(block, tile)
    totals[regions.without_data()] = np.nan
    return np.ascontiguousarray(totals.T, "f4")


def _tiles(regions: Regions, area: Array) -> list[Tile]:
    weights = regions.weights(area)
    found = []
    for first in range(0, len(area), CELLS):
        overlaps = slice(*np.searchsorted(regions.cell, [first, first + CELLS]))
        touched, region = np.unique(regions.region[overlaps], return_inverse=True)
        cell = regions.cell[overlaps] - first
        cells = min(CELLS, len(area) - first)
        found.append(Tile(first, cells, touched, region, cell, weights[overlaps]))
    return found


def _jobs(request: Request, members: int, years: slice) -> list[Job]:
    first, stop, _ = years.indices(len(request.years))
    member_bytes = 4 * len(request.fields) * request.steps * min(CELLS, request.grid.size)
    fitting = TILE_BYTES / member_bytes
    group = min(members, max(MEMBERS, int(fitting / 8)))
    span = max(1, int(len(request.years) * fitting / group))
    return [
        Job(slice(member, member + group), slice(year, min(year + span, stop)))
        for member in range(0, members, group)
        for year in range(first, stop, span)
    ]


def _sums(values: Array, tile: Tile) -> Array:
    """Turn values (..., cells) into weighted sums (the tile's regions, ...), in float64."""
    rows = values.reshape(-1, tile.cells)
    sums = np.zeros((len(tile.regions), len(rows)))
    _add_overlaps(rows, tile.region, tile.cell, tile.weight, sums)
    return sums.reshape(len(sums), *values.shape[:-1])


@kernel
def _add_overlaps(rows: Array, region: Array, cell: Array, weight: Array, sums: Array) -> None:
    for first in range(0, len(rows), STEPS):
        block = rows[first : first + STEPS]
        for overlap in range(len(cell)):
            totals = sums[region[overlap], first:]
            column = np.uint64(cell[overlap])  # unsigned, so that numba need not check its sign
            for row in range(len(block)):
                totals[row] += weight[overlap] * block[row, column]
