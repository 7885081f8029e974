"""From parts to what Python users get: one Dataset, or a stream of members."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from math import prod

import numpy as np
import xarray as xr

from emulator.core.arrays import Array, tiles
from emulator.core.messages import EmulatorError, require
from emulator.core.threads import Pool, check_memory, thread_limit
from emulator.generate.labelling import (
    check_stackable,
    dataset,
    label_coords,
    label_shape,
    stacked_dataset,
    time_coord,
)
from emulator.generate.monthly import forced as forced_fields
from emulator.generate.monthly import source_for
from emulator.generate.request import Part, Request
from emulator.generate.source import Source
from emulator.io.cf.labels import date_bytes

STREAM_BYTES = 1e6  # of small members, which a stream makes together
STREAM_WAY_OUT = "Ask for a region or fewer years, or use `write`."


def ensemble(parts: list[Part], lazy: bool, threads: int | None) -> xr.Dataset:
    """Return every member of every part, in memory or as Dask arrays."""
    check_stackable(parts)
    members = parts[0].request.members
    if lazy:
        require("dask.array", "dask")
        from emulator.generate.lazy import fields

        with _in_memory(parts[0], 0, "Ask for fewer years."), thread_limit(threads):
            return stacked_dataset(parts, fields(parts, label_shape(parts)), members)

    models = [list(group) for _, group in groupby(parts, lambda part: part.labels.get("esm"))]
    copies = 1 if len(models) == 1 else 2  # the models' arrays, and their stack
    way_out = "Take one member at a time with `stream`, ask for a region, or use lazy=True."
    with _in_memory(parts[0], copies * len(parts) * len(members), way_out):
        with thread_limit(threads), Pool() as pool:
            values = [_of_one_model(own, pool) for own in models]
        return stacked_dataset(parts, _stacked(values, parts), members)


def _of_one_model(parts: list[Part], pool: Pool) -> list[Array]:
    """Return each field (parts, members, steps, *space_shape)."""
    _, store, first = parts[0]
    source = source_for(store, first)
    if len(parts) > 1:
        return source.ensembles(pool, [part.request for part in parts])
    return [values[None] for values in source.ensemble(pool, first.members)]


def forced(parts: list[Part]) -> xr.Dataset:
    """Return the forced response of every part."""
    check_stackable(parts)
    with _in_memory(parts[0], 2 * len(parts), "Ask for a region or fewer years."):
        values = [[array[None] for array in forced_fields(*part[1:])] for part in parts]
        return stacked_dataset(parts, _stacked(values, parts), None)


def _stacked(values: list[list[Array]], parts: list[Part]) -> list[Array]:
    """Join each field's arrays (some parts, ...), and give the parts an axis for each label."""
    joined = values[0] if len(values) == 1 else map(np.concatenate, zip(*values, strict=True))
    return [array.reshape(*label_shape(parts), *array.shape[1:]) for array in joined]


@contextmanager
def _in_memory(part: Part, members: int, way_out: str) -> Iterator[None]:
    """Refuse at once to hold more members, with their dates, than memory does."""
    request = part.request
    dates = request.steps * date_bytes(request.years, request.calendar)
    check_memory(members * _member_bytes(request) + dates, "This request", way_out)
    try:
        yield
    except MemoryError as error:  # Other data may take what the check counted on.
        raise EmulatorError(f"This request ran out of memory. {way_out}") from error


def _member_bytes(request: Request) -> int:
    return 4 * len(request.fields) * request.steps * prod(request.space_shape)


class Stream:
    """The members of one `stream`, in order: all of the first part's, then those of the next."""

    def __init__(self, parts: list[Part], pool: Pool) -> None:
        with _in_memory(max(parts, key=lambda part: part.request.steps), 2, STREAM_WAY_OUT):
            self._pool = pool
            self._lock = threading.Lock()  # threads may share a stream
            self._length = len(parts) * len(parts[0].request.members)
            self._members: Iterator[xr.Dataset] | None = _one_by_one(parts, pool)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> xr.Dataset:
        if self._members is None:
            raise EmulatorError("This stream is closed. Take its members inside its `with` block.")
        with self._lock:
            return next(self._members)

    def close(self) -> None:
        self._members = None


def _one_by_one(parts: list[Part], pool: Pool) -> Iterator[xr.Dataset]:
    for part, coords in zip(parts, label_coords(parts), strict=True):
        _, store, request = part
        with _in_memory(part, 2, STREAM_WAY_OUT):
            with thread_limit(pool.threads):
                source = source_for(store, request)
            time = time_coord(request)
            size = max(1, int(STREAM_BYTES / source.member_bytes))
            for some in tiles(len(request.members), size):
                yield from _batch(source, pool, request.members[some], time, coords)


def _batch(
    source: Source,
    pool: Pool,
    members: Sequence[int],
    time: xr.Variable,
    coords: dict[str, xr.Variable],
) -> Iterator[xr.Dataset]:
    values = source.ensemble(pool, members)
    for position, member in enumerate(members):
        own = [array[position : position + 1] for array in values]
        yield dataset(source.request, own, [member], time).isel(member=0).assign_coords(coords)
