"""Ensembles as Dask arrays: fields chunked by member and by block of cells, means by member."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from itertools import islice
from math import prod
from typing import Any

import numpy as np

from emulator.core.arrays import Array, checksum
from emulator.core.messages import require
from emulator.core.threads import Pool
from emulator.generate.monthly import source_for
from emulator.generate.request import Request, recipe
from emulator.generate.source import LARGEST_BATCH, Source
from emulator.model.store import Store

CHUNK_BYTES = 32e6
ALL_MEMBERS_BYTES = 128e6  # of one block of cells, which a quantile over members holds at once
LARGEST_BATCH_OF_MEANS = 16  # members. A mean is small but costs a whole field, so spread the work.
WEIGHT_BYTES = 1e9  # kept by each worker: 2,000 members of 239 years and 520 modes


def as_task(store: Store, request: Request) -> Any:
    """Give a model one key in Dask's graph, so that it reaches a worker once for all its parts."""
    without_handle = copy(store)
    name = f"emulator-{_token_of(request)}"
    return require("dask", "dask").delayed(without_handle, name=name, traverse=False)


def _token_of(request: Request) -> str:
    """Name what a request makes, for the keys of its tasks. Dask takes like keys for one task."""
    cells = None if request.cells is None else checksum(request.cells)  # stations may share a place
    points = checksum(request.grid.index)
    what = (recipe(request), request.members, request.calendar, request.layout, cells, points)
    return checksum(repr(what).encode())


def ensemble(model: Any, request: Request) -> list[Any]:
    """Return each field as a Dask array (members, steps, *space_shape), of a model `as_task`."""
    dask = require("dask", "dask")
    token = _token_of(request)
    wanted = dask.delayed(request, name=f"request-{token}", traverse=False)
    if request.averaged:
        return _fields(_means, (model, wanted), request, _chunk_of_means(request))
    shared = dask.delayed(_Shared)(wanted, dask_key_name=f"shared-{token}")
    return _fields(_values, (model, shared), request, _chunk_of_values(request))


def _fields(
    make: Callable[..., Array], arguments: tuple[Any, ...], request: Request, chunk: tuple[int, ...]
) -> list[Any]:
    """Return each field as a Dask array whose chunks come from `make(*arguments, field)`."""
    dask_array = require("dask.array", "dask")
    token = _token_of(request)
    shape = (len(request.members), request.steps, *request.space_shape)
    return [
        dask_array.map_blocks(
            make,
            *arguments,
            field,
            chunks=dask_array.core.normalize_chunks(chunk, shape),
            dtype="f4",
            name=f"field{field}-{token}",
            meta=np.empty((0,) * len(shape), "f4"),
        )
        for field in range(len(request.fields))
    ]


def _chunk_of_values(request: Request) -> tuple[int, ...]:
    point_bytes = 4 * request.steps
    member_bytes = min(ALL_MEMBERS_BYTES / len(request.members), CHUNK_BYTES)
    block = _block(request.grid.shape, member_bytes / point_bytes)
    batch = int(np.clip(CHUNK_BYTES / (point_bytes * prod(block)), 1, LARGEST_BATCH))
    return (batch, request.steps, *block)


def _chunk_of_means(request: Request) -> tuple[int, ...]:
    member_shape = (request.steps, *request.space_shape)
    batch = int(np.clip(CHUNK_BYTES / (4 * prod(member_shape)), 1, LARGEST_BATCH_OF_MEANS))
    return (batch, *member_shape)


def _block(shape: Sequence[int], points: float) -> tuple[int, ...]:
    """Take whole rows where they fit: their cells are neighbours in the model file."""
    sizes: list[int] = []
    for size in reversed(shape):
        sizes.insert(0, int(np.clip(points / prod(sizes), 1, size)))
    return tuple(sizes)


class _Shared:
    """What a worker's tasks share: where the cells lie, and the members' weights once drawn.

    Were the weights tasks, Dask would finish each batch of members everywhere to be rid of them,
    and a quantile over members would hold the whole ensemble.
    """

    def __init__(self, request: Request) -> None:
        self.request = request
        self.cell_at = request.grid.cell_at().reshape(request.grid.shape)
        self._source: Source | None = None
        self._drawn: dict[int, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_source": None, "_drawn": {}}

    def draws(self, store: Store, members: Sequence[int]) -> list[Any]:
        """Keep the first that fit. Members come round in turn, so evicting would keep none."""
        if self._source is None:  # It only draws, so one cell will do.
            cell = np.arange(1) if self.request.cells is None else self.request.cells[:1]
            self._source = source_for(store, replace(self.request, cells=cell))
        new = [member for member in members if member not in self._drawn]
        drawn = dict(zip(new, self._source.draws(new), strict=True)) if new else {}
        room = int(WEIGHT_BYTES / self._source.noise_bytes) - len(self._drawn)
        self._drawn.update(islice(drawn.items(), max(room, 0)))
        return [drawn[member] if member in drawn else self._drawn[member] for member in members]


def _values(store: Store, shared: _Shared, field: int, block_info: Any) -> Array:
    """Generate one chunk. Dask passes `block_info`, which says where it lies."""
    batch, _, *block = (slice(*edges) for edges in block_info[None]["array-location"])
    request = shared.request
    cell_at = shared.cell_at[tuple(block)]
    members = request.members[batch]
    out = np.full((len(members), request.steps, cell_at.size), np.nan, "f4")
    places = np.flatnonzero(cell_at >= 0)
    if len(places):
        cells = cell_at.ravel()[places]
        cells = cells if request.cells is None else request.cells[cells]
        part = replace(request, fields=(request.fields[field],), cells=cells)
        source = source_for(store, part)
        draws = shared.draws(store, members)
        with Pool(1) as pool:  # Dask has the threads
            source.fill(pool, draws, {0: out}, places)
    return out.reshape(len(members), request.steps, *cell_at.shape)


def _means(store: Store, request: Request, field: int, block_info: Any) -> Array:
    """Generate one chunk of regional means."""
    first, stop = block_info[None]["array-location"][0]
    source = source_for(store, replace(request, fields=(request.fields[field],)))
    with Pool(1) as pool:  # Dask has the threads
        return source.ensemble(pool, request.members[first:stop])[0]
