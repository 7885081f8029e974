"""Ensembles as Dask arrays, of which only what is selected is ever generated.

Dask sees an `_Ensemble` as an array on disk, and reads its chunks by slicing it. As for a file, it
merges the user's first selection into that slice, so one year or place costs no more than itself.

Only `lazy=True` imports this module, which needs Dask.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from math import ceil, prod
from typing import Any

import dask.array
import numpy as np
from dask.array.core import getter, normalize_chunks
from dask.delayed import delayed
from dask.layers import ArraySliceDep

from emulator.core.arrays import Array, checksum
from emulator.core.messages import EmulatorError
from emulator.core.threads import Pool
from emulator.generate.monthly import source_for
from emulator.generate.request import Part, Request, recipe
from emulator.generate.source import Source

CHUNK_BYTES = 32e6
ALL_MEMBERS_BYTES = 128e6  # of one block of cells, which a quantile over members holds at once
BATCH_OF_MEANS = 16  # members. A mean is small but costs a whole field, so spread the work.
WEIGHT_BYTES = 1e9  # kept by each worker: 2,000 members of 239 years and 520 modes
MOST_CHUNKS = 10**7  # of one variable. Dask needs about a kilobyte for each.


def fields(parts: Sequence[Part], label_shape: tuple[int, ...]) -> list[Any]:
    """Return each field as a Dask array (*label_shape, members, steps, *space_shape)."""
    request = parts[0].request
    shape = (*label_shape, len(request.members), request.steps, *request.space_shape)
    chunk = (1,) * len(label_shape) + _chunk(request)
    count = prod(ceil(size / part) for size, part in zip(shape, chunk, strict=True))
    if count > MOST_CHUNKS:
        raise EmulatorError(
            f"This request has {count:,} chunks, and Dask can plan about {MOST_CHUNKS:,}. Ask for "
            "fewer members, years or cells at a time."
        )
    chunks = normalize_chunks(chunk, shape)
    token = checksum(repr([label_shape, *(_token_of(part.request) for part in parts)]).encode())
    # The models have one key in the graph, so that they reach a worker once.
    without_handles = {id(part.store): copy(part.store) for part in parts}
    own_parts = [part._replace(store=without_handles[id(part.store)]) for part in parts]
    wanted = delayed(own_parts, name=f"emulator-{token}", traverse=False)
    ensemble = delayed(_Ensemble)(wanted, label_shape, dask_key_name=f"ensemble-{token}")
    axes = tuple(range(len(shape)))
    return [
        dask.array.blockwise(
            *(getter, axes, ensemble, None, _Slices(field, chunks), axes),
            name=f"field{field}-{token}",
            new_axes=dict(enumerate(chunks)),
            meta=np.empty((0,) * len(shape), "f4"),
            align_arrays=False,
        )
        for field in range(len(request.fields))
    ]


def _token_of(request: Request) -> str:
    """Name what a request makes, for the keys of its tasks. Dask takes like keys for one task."""
    cells = None if request.cells is None else checksum(request.cells)  # stations may share a place
    points = checksum(request.grid.index)
    what = (recipe(request), request.members, request.calendar, request.layout, cells, points)
    return checksum(repr(what).encode())


def _chunk(request: Request) -> tuple[int, ...]:
    """Return the shape (members, steps, *space_shape) of a chunk."""
    point_bytes = 4 * request.steps
    chunk_bytes = CHUNK_BYTES
    if request.averaged:
        block = request.space_shape
        most = max(BATCH_OF_MEANS, CHUNK_BYTES / (point_bytes * request.grid.size))
    else:
        if request.daily:  # A year is a sliver of a chunk, and costs its task's whole set-up.
            chunk_bytes = ALL_MEMBERS_BYTES
        member_bytes = min(ALL_MEMBERS_BYTES / len(request.members), chunk_bytes)
        block = _block(request.grid.shape, member_bytes / point_bytes)
        most = len(request.members)
    return (int(np.clip(chunk_bytes / (point_bytes * prod(block)), 1, most)), request.steps, *block)


def _block(shape: Sequence[int], points: float) -> tuple[int, ...]:
    """Take whole rows where they fit: their cells are neighbours in the model file."""
    sizes: list[int] = []
    for size in reversed(shape):
        most = int(np.clip(points / prod(sizes), 1, size))
        sizes.insert(0, ceil(size / ceil(size / most)))  # as many pieces, but even ones
    return tuple(sizes)


class _Slices(ArraySliceDep):
    """Gives each chunk of one field its index into an `_Ensemble`."""

    def __init__(self, field: int, chunks: tuple[tuple[int, ...], ...]) -> None:
        super().__init__(chunks)
        self.field = field

    def __getitem__(self, chunk: tuple[int, ...]) -> tuple[Any, ...]:
        return (self.field, *super().__getitem__(chunk))


class _Ensemble:
    """An array (fields, *labels, members, steps, *space_shape) that generates what is read.

    A worker's tasks share it, and with it the members' draws. Were those tasks, Dask would finish
    each batch of members everywhere to be rid of them, and a quantile over members would hold the
    whole ensemble.
    """

    def __init__(self, parts: Sequence[Part], label_shape: tuple[int, ...]) -> None:
        self.parts = parts
        self.label_shape = label_shape
        # For the years that were last made, by part and member.
        self._drawn: dict[range, dict[tuple[int, int], Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_drawn": {}}

    def __getitem__(self, index: tuple[Any, ...]) -> Array:
        field, *selection = index
        first = self.parts[0].request
        shape = (*self.label_shape, len(first.members), first.steps, *first.space_shape)
        box, within = _bounding_box(selection, shape)
        of_labels = box[: len(self.label_shape)]
        of_values = box[len(self.label_shape) :]
        positions = np.arange(len(self.parts)).reshape(self.label_shape)[tuple(of_labels)]
        out = np.full([part.stop - part.start for part in box], np.nan, "f4")
        fill = self._fill_means if first.averaged else self._fill_cells
        if out.size:
            with Pool(1) as pool:  # Dask has the threads
                for where, position in np.ndenumerate(positions):
                    fill(pool, int(position), field, of_values, out[where])
        return np.asarray(out[within])

    def _fill_means(
        self, pool: Pool, position: int, field: int, box: list[slice], out: Array
    ) -> None:
        members, steps, *space = box
        _, store, request = self.parts[position]
        request, steps = _narrowed(request, steps)
        source = source_for(store, replace(request, fields=(request.fields[field],)))
        years = request.years_of(steps)
        first = request.steps_of(years).start
        draw = partial(self._draws, source, position)
        (means,) = source.ensemble(pool, request.members[members], years, draw)
        out[...] = means[slice(None), slice(steps.start - first, steps.stop - first), *space]

    def _fill_cells(
        self, pool: Pool, position: int, field: int, box: list[slice], out: Array
    ) -> None:
        members, steps, *space = box
        _, store, request = self.parts[position]
        request, steps = _narrowed(request, steps)
        cell_at = request.grid.cell_at().reshape(request.grid.shape)[tuple(space)].ravel()
        places = np.flatnonzero(cell_at >= 0)
        if not len(places):
            return
        cells = cell_at[places] if request.cells is None else request.cells[cell_at[places]]
        source = source_for(store, replace(request, fields=(request.fields[field],), cells=cells))
        years = request.years_of(steps)
        made = request.steps_of(years)
        ids = request.members[members]
        for first in range(0, len(ids), source.batch_size):
            batch = slice(first, first + source.batch_size)
            draws = self._draws(source, position, ids[batch])
            target = out[batch].reshape(len(draws), -1, len(cell_at))
            if made == steps:
                source.fill(pool, draws, {0: target}, places, years)
            else:  # only whole years can be made
                values = np.full((len(draws), made.stop - made.start, len(cell_at)), np.nan, "f4")
                source.fill(pool, draws, {0: values}, places, years)
                target[...] = values[:, steps.start - made.start : steps.stop - made.start]

    def _draws(self, source: Source, position: int, members: Sequence[int]) -> list[Any]:
        """Keep the first that fit. Members come round in turn, so evicting would keep none."""
        drawn = self._drawn.get(source.request.years, {})
        self._drawn = {source.request.years: drawn}
        draws = {member: drawn.get((position, member)) for member in members}
        if new := [member for member, draw in draws.items() if draw is None]:
            draws.update(zip(new, source.draws(new), strict=True))
        room = int(WEIGHT_BYTES / source.noise_bytes) - len(drawn)
        drawn.update({(position, member): draws[member] for member in new[: max(room, 0)]})
        return list(draws.values())


def _narrowed(request: Request, steps: slice) -> tuple[Request, slice]:
    """Cut a request for days to the years of some steps, and count those from its new start.

    The days are the same, and no noise is drawn for the other years. The phase methods cannot
    make part of a run.
    """
    if not request.daily or request.variability != "multipliers":
        return request, steps
    assert request.driver is not None
    years = request.years_of(steps)
    first = request.steps_of(years).start
    narrowed = replace(request, years=request.years[years], driver=request.driver.during(years))
    return narrowed, slice(steps.start - first, steps.stop - first)


def _bounding_box(
    selection: Sequence[Any], shape: Sequence[int]
) -> tuple[list[slice], tuple[Any, ...]]:
    """Return a span of each axis that holds a NumPy selection, and the selection within those."""
    box: list[slice] = []
    within: list[Any] = []
    for index in selection:
        if index is None:  # a new axis
            within.append(None)
            continue
        size = shape[len(box)]
        if isinstance(index, slice):
            chosen = range(size)[index]
            first, last = sorted([chosen[0], chosen[-1]]) if chosen else (0, -1)
            within.append(slice(None, None, chosen.step))
        else:
            positions = np.arange(size)[index]
            first, last = (positions.min(), positions.max()) if positions.size else (0, -1)
            within.append(positions - first)
        box.append(slice(int(first), int(last) + 1))
    return box, tuple(within)
