"""Ensembles as Dask arrays, chunked by member and by block of cells."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from emulator.arrays import Array
from emulator.components import Store, checksum
from emulator.generation import Generator, Noise
from emulator.messages import EmulatorError, require
from emulator.request import Request, recipe
from emulator.resources import Pool

CHUNK_BYTES = 32e6
ALL_MEMBERS_BYTES = 128e6  # of one block of cells, which a quantile over members holds at once


def ensemble(store: Store, request: Request) -> list[Any]:
    """Return each field as a Dask array (members, steps, *grid.shape)."""
    if request.layout == "mean":
        raise EmulatorError("Regional means are small: ask for them without lazy=True.")
    da, dask = require("dask.array", "dask"), require("dask", "dask")
    grid, members = request.grid, np.array(request.members)
    token = checksum(repr((recipe(request), request.members)).encode())
    block = _block(
        grid.shape, min(ALL_MEMBERS_BYTES / len(members), CHUNK_BYTES) / 4 / request.steps
    )
    batch = int(np.clip(CHUNK_BYTES / (4 * request.steps * prod(block)), 1, 64))

    # One key for the model, so that it reaches a worker once. A copy of a file holds no handle.
    job = dask.delayed((copy(store), request), name=f"emulator-{token}", traverse=False)
    noise = dask.delayed(_noise)(job, dask_key_name=f"noise-{token}")
    weights = da.blockwise(
        _weights, "myk", noise, None, da.from_array(members, batch), "m",
        new_axes={"y": len(request.years), "k": store.header.modes},
        name=f"weights-{token}", meta=np.empty((0, 0, 0), "f4"),
    )  # fmt: skip
    cell_at = np.full(prod(grid.shape), -1, "i4")
    cell_at[grid.index] = np.arange(grid.size) if request.cells is None else request.cells
    points, space = da.from_array(cell_at.reshape(grid.shape), block), "abcdef"[: len(block)]
    return [
        da.blockwise(
            _values, f"mt{space}", job, None, field, None, weights, "myk", points, space,
            new_axes={"t": request.steps}, concatenate=True,
            name=f"field{field}-{token}", meta=np.empty((0,) * (2 + len(space)), "f4"),
        )
        for field in range(len(request.fields))
    ]  # fmt: skip


def _block(shape: Sequence[int], points: float) -> tuple[int, ...]:
    """Take whole rows where they fit: their cells are neighbours in the model file."""
    sizes: list[int] = []
    for size in reversed(shape):
        sizes.insert(0, int(np.clip(points / prod(sizes), 1, size)))
    return tuple(sizes)


def _noise(job: tuple[Store, Request]) -> Noise:
    store, request = job
    return Noise(store.header, request, store.take("modes", None, None))


def _weights(noise: Noise, members: Array) -> Array:
    return np.stack([noise(int(member)) for member in members])


def _values(job: tuple[Store, Request], field: int, weights: Array, cell_at: Array) -> Array:
    store, request = job
    out = np.full((len(weights), len(request.years), request.months, cell_at.size), np.nan, "f4")
    places = np.flatnonzero(cell_at >= 0)
    if len(places):
        part = replace(request, fields=(request.fields[field],), cells=cell_at.ravel()[places])
        with Pool(1) as pool:  # Dask has the threads
            Generator(store, part).fill(pool, list(weights), {0: out}, places)
    return out.reshape(len(weights), request.steps, *cell_at.shape)
