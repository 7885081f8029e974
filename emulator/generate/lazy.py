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
from typing import Any, NamedTuple

import dask.array
import numpy as np
from dask.array.core import getter, normalize_chunks
from dask.delayed import delayed
from dask.layers import ArraySliceDep

from emulator.core.arrays import Array, checksum, tiles
from emulator.core.messages import EmulatorError
from emulator.core.threads import Pool
from emulator.generate.ahead import Box, ReadAhead
from emulator.generate.monthly import source_for
from emulator.generate.request import Part, Request, recipe
from emulator.generate.source import Source
from emulator.model.store import Store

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
    planned = _Planned(set(), [set() for _ in request.space_shape])
    given = delayed((own_parts, planned), name=f"emulator-{token}", traverse=False)
    ensemble = delayed(_Ensemble)(given, label_shape, dask_key_name=f"ensemble-{token}")
    axes = tuple(range(len(shape)))
    return [
        dask.array.blockwise(
            *(getter, axes, ensemble, None, _Slices(field, chunks, planned), axes),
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
        if request.daily:  # A year is a sliver of a chunk, and Dask's cost is for each chunk.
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


class _Planned(NamedTuple):
    """What Dask has made tasks for so far. It is only a hint of what is worth reading ahead."""

    fields: set[int]
    chunks: list[set[range]]  # along each axis of space


class _Slices(ArraySliceDep):
    """Gives each chunk of one field its index into an `_Ensemble`, as Dask makes its task."""

    def __init__(self, field: int, chunks: tuple[tuple[int, ...], ...], planned: _Planned) -> None:
        super().__init__(chunks)
        self.field = field
        self.planned = planned

    def __getitem__(self, chunk: tuple[int, ...]) -> tuple[Any, ...]:
        index = super().__getitem__(chunk)
        self.planned.fields.add(self.field)
        for spans, span in zip(reversed(self.planned.chunks), reversed(index), strict=False):
            spans.add(range(span.start, span.stop))
        return (self.field, *index)


class _Ensemble:
    """An array (fields, *labels, members, steps, *space_shape) that generates what is read.

    A worker's tasks share it, and with it the members' draws. Were those tasks, Dask would finish
    each batch of members everywhere to be rid of them, and a quantile over members would hold the
    whole ensemble.
    """

    def __init__(self, given: tuple[list[Part], _Planned], label_shape: tuple[int, ...]) -> None:
        self.parts, self.planned = given
        self.label_shape = label_shape
        request = self.parts[0].request
        self.shape = (*label_shape, len(request.members), request.steps, *request.space_shape)
        # For the years that were last made, by part and member.
        self._drawn: dict[range, dict[tuple[int, int], Any]] = {}
        cells = request.grid.size if request.averaged else 1
        self._ahead = ReadAhead(*self.planned, cells) if request.daily else None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Ensemble, ((self.parts, self.planned), self.label_shape)

    def __getitem__(self, index: tuple[Any, ...]) -> Array:
        field, *selection = index
        spans, within = _bounding_box(selection, self.shape)
        shape = [len(span) for span in spans]
        if not all(shape):
            return np.asarray(np.empty(shape, "f4")[within])
        labels = [span.start for span in spans[: len(self.label_shape)]]  # a chunk has one of each
        members, steps, *space = spans[len(labels) :]
        part = int(np.ravel_multi_index(labels, self.label_shape)) if labels else 0
        box = Box(part, members, steps, tuple(space))
        if self._ahead:
            values = self._ahead.read(field, box, self._make)
        else:
            (values,) = self._make([field], box)
        return np.asarray(values.reshape(shape)[within])

    def _make(self, fields: Sequence[int], box: Box, threads: int = 1) -> list[Array]:
        """Return each of these fields as a new array (members, steps, *space)."""
        _, store, request = self.parts[box.part]
        request, steps = _narrowed(request, _slice(box.steps))
        request = replace(request, fields=tuple(request.fields[field] for field in fields))
        years = request.years_of(steps)  # only whole years can be made
        first = request.steps_of(years).start
        make = self._means if request.averaged else self._cells
        with Pool(threads) as pool:
            made = make(pool, store, request, years, box)
        kept = slice(steps.start - first, steps.stop - first)
        return [np.ascontiguousarray(values[:, kept]) for values in made]

    def _means(
        self, pool: Pool, store: Store, request: Request, years: slice, box: Box
    ) -> list[Array]:
        source = source_for(store, request)
        draw = partial(self._draws, source, box.part)
        means = source.ensemble(pool, request.members[_slice(box.members)], years, draw)
        return [values[slice(None), slice(None), *map(_slice, box.space)] for values in means]

    def _cells(
        self, pool: Pool, store: Store, request: Request, years: slice, box: Box
    ) -> list[Array]:
        members = request.members[_slice(box.members)]
        cell_at = request.grid.cell_at().reshape(request.grid.shape)[*map(_slice, box.space)]
        shape = (len(members), request.steps_in(years), cell_at.size)
        outs = [np.full(shape, np.nan, "f4") for _ in request.fields]
        if len(places := np.flatnonzero(cell_at >= 0)):
            cells = cell_at.ravel()[places]
            cells = cells if request.cells is None else request.cells[cells]
            source = source_for(store, replace(request, cells=cells))
            for batch in tiles(len(members), source.batch_size):
                draws = self._draws(source, box.part, members[batch])
                source.fill(pool, draws, dict(enumerate(out[batch] for out in outs)), places, years)
        return [out.reshape(*shape[:2], *cell_at.shape) for out in outs]

    def _draws(self, source: Source, part: int, members: Sequence[int]) -> list[Any]:
        """Keep the first that fit. Members come round in turn, so evicting would keep none."""
        drawn = self._drawn.get(source.request.years, {})
        self._drawn = {source.request.years: drawn}
        draws = {member: drawn.get((part, member)) for member in members}
        if new := [member for member, draw in draws.items() if draw is None]:
            draws.update(zip(new, source.draws(new), strict=True))
        room = int(WEIGHT_BYTES / source.noise_bytes) - len(drawn)
        drawn.update({(part, member): draws[member] for member in new[: max(room, 0)]})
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
) -> tuple[list[range], tuple[Any, ...]]:
    """Return a span of each axis that holds a NumPy selection, and the selection within those."""
    box: list[range] = []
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
        box.append(range(int(first), int(last) + 1))
    return box, tuple(within)


def _slice(span: range) -> slice:
    return slice(span.start, span.stop)
