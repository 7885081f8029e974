"""From parts to what Python users get: one Dataset, or a stream of members."""

from itertools import groupby, product
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from emulator.core.arrays import Array
from emulator.core.messages import EmulatorError, require
from emulator.core.threads import Pool, check_memory, thread_limit
from emulator.generate import lazy as lazy_fields
from emulator.generate.labelling import check_stackable, dataset, label_coords, stacked_dataset
from emulator.generate.monthly import forced as forced_fields
from emulator.generate.monthly import source_for
from emulator.generate.request import Part, Request
from emulator.generate.source import Source
from emulator.model.store import Store


def ensemble(parts: list[Part], lazy: bool, threads: int | None) -> xr.Dataset:
    """Return every member of every part, in memory or as Dask arrays."""
    check_stackable(parts)
    with thread_limit(threads):
        values = _lazy_values(parts) if lazy else _values(parts)
    return stacked_dataset(parts, values, parts[0].request.members)


def _values(parts: list[Part]) -> list[Array]:
    """Return each field as an array (parts, members, steps, ...)."""
    first = parts[0].request
    models = _by_model(parts)
    copies = 1 if len(models) == 1 else 2  # the models' arrays, and their stack
    way_out = "Take one member at a time with `stream`, ask for a region, or use lazy=True."
    _check_fits(first, copies * len(parts) * len(first.members), way_out)
    with Pool() as pool:
        values = [_ensembles(store, requests, pool) for store, requests in models]
    return [stack.reshape(len(parts), *stack.shape[2:]) for stack in _stack(values, np)]


def _ensembles(store: Store, requests: list[Request], pool: Pool) -> list[Array]:
    source = source_for(store, requests[0])
    if len(requests) > 1:
        return source.ensembles(pool, requests)
    return [values[None] for values in source.ensemble(pool, requests[0].members)]


def _lazy_values(parts: list[Part]) -> list[Any]:
    values = []
    for store, requests in _by_model(parts):
        model = lazy_fields.as_task(store, requests[0])
        values += [lazy_fields.ensemble(model, request) for request in requests]
    return _stack(values, require("dask.array", "dask"))


def _by_model(parts: list[Part]) -> list[tuple[Store, list[Request]]]:
    groups = [list(group) for _, group in groupby(parts, lambda part: part.labels.get("esm"))]
    return [(group[0].store, [part.request for part in group]) for group in groups]


def forced(parts: list[Part]) -> xr.Dataset:
    """Return the forced response of every part."""
    check_stackable(parts)
    _check_fits(parts[0].request, len(parts), "Ask for a region or fewer years.")
    values = [forced_fields(part.store, part.request) for part in parts]
    return stacked_dataset(parts, _stack(values, np), None)


def _stack(values: list[list[Any]], library: Any) -> list[Array]:
    """Turn each part's fields into each field's parts, as an array (parts, ...)."""
    if len(values) == 1:
        return [array[None] for array in values[0]]  # without a copy
    return [library.stack(arrays) for arrays in zip(*values, strict=True)]


def _check_fits(request: Request, members: int, way_out: str) -> None:
    """Refuse at once to make more members than memory holds."""
    values = members * len(request.fields) * request.steps * prod(request.space_shape)
    check_memory(np.dtype("f4").itemsize * values, "This request", way_out)


class Stream:
    """The members of one `stream`, in order: all of the first part's, then those of the next."""

    def __init__(self, parts: list[Part], pool: Pool) -> None:
        for part in parts:
            _check_fits(part.request, 2, "Ask for a region or fewer years, or use `write`.")
        self._parts = parts
        self._coords = label_coords(parts)
        self._remaining = product(range(len(parts)), parts[0].request.members)
        self._pool: Pool | None = pool
        self._source: Source | None = None

    def __len__(self) -> int:
        return len(self._parts) * len(self._parts[0].request.members)

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> xr.Dataset:
        if self._pool is None:
            raise EmulatorError("This stream is closed. Take its members inside its `with` block.")
        position, member = next(self._remaining)
        part = self._parts[position]
        request = part.request
        if self._source is None or self._source.request is not request:
            with thread_limit(self._pool.threads):
                self._source = source_for(part.store, request)
        values = self._source.ensemble(self._pool, [member])
        found = dataset(request, values, [member]).isel(member=0)
        return found.assign_coords(self._coords[position])

    def close(self) -> None:
        self._pool = None
        self._source = None
