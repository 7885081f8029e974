"""From parts to what Python users get: one Dataset, or a stream of members."""

from collections.abc import Sequence
from itertools import groupby, product
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from emulator.core.arrays import Array
from emulator.core.grid import SAME_PLACE, Grid
from emulator.core.messages import EmulatorError, log, require
from emulator.core.threads import Pool, check_memory, thread_limit
from emulator.core.years import span_text
from emulator.generate import lazy as lazy_fields
from emulator.generate import sources
from emulator.generate.monthly import forced as forced_fields
from emulator.generate.parts import Part
from emulator.generate.request import Request
from emulator.generate.source import Source
from emulator.generate.sources import source_for
from emulator.io.cf import labels
from emulator.model.store import Store

# --- Several parts as one Dataset: a dimension for each label, and the provenance of each part.

LABEL_ATTRS = {
    "esm": {"long_name": "emulated Earth system model"},
    "warming": {"long_name": "global warming level", "units": "K"},
}
SERIES_ATTRS = {
    "driver_values": {"long_name": "global mean temperature that drove the response", "units": "K"}
}


def check_stackable(parts: Sequence[Part]) -> None:
    """Refuse parts that cannot share a time axis."""
    first = parts[0].request
    for part in parts:
        other = part.request
        if other.years != first.years:
            raise EmulatorError(
                f"{first.attrs['driver']} covers {span_text(first.years)}, but "
                f"{other.attrs['driver']} covers {span_text(other.years)}. One Dataset has one "
                "time axis: give years= that all the pathways cover."
            )


def stacked_dataset(
    parts: Sequence[Part], values: Sequence[Any], members: Sequence[int] | None
) -> xr.Dataset:
    """Label each field's array (parts, [member], time, ...), in memory or Dask's."""
    first = labels.dataset(parts[0].request, [array[0] for array in values], members)
    if not parts[0].labels:
        return first
    axes = _axes(parts)
    dims = tuple(axes)
    shape = tuple(axis.size for axis in axes.values())
    fields = {}
    for (name, field), array in zip(first.data_vars.items(), values, strict=True):
        whole = array.reshape(*shape, *field.shape)
        fields[name] = xr.Variable((*dims, *field.dims), whole, field.attrs, field.encoding)
    attrs, provenance = _provenance([part.request for part in parts], dims, shape)
    coords = axes | dict(first.coords.variables) | _places(parts, first) | provenance
    return xr.Dataset(fields, coords, attrs)


def label_coords(parts: Sequence[Part]) -> list[dict[str, xr.Variable]]:
    """Return each part's labels as scalar coordinates, named and typed as in a stacked Dataset."""
    axes = _axes(parts)
    positions = product(*(range(axis.size) for axis in axes.values()))
    return [
        {name: axis[index] for (name, axis), index in zip(axes.items(), position, strict=True)}
        for position in positions
    ]


def _axes(parts: Sequence[Part]) -> dict[str, xr.Variable]:
    """Return a coordinate for each label. The parts are all their combinations, in C order."""
    request = parts[0].request
    taken = {"member", "time", "own_seed", *request.attrs, *labels.space_dims(request)}
    taken |= {*labels.space_coords(request), *(field.variable.name for field in request.fields)}
    axes = {}
    for key in parts[0].labels:
        name = key
        if key in taken:
            name = f"pathway_{key}"
            log.warning(f"The output has a {key!r} of its own, so the pathways lie along {name!r}.")
        values = list(dict.fromkeys(part.labels[key] for part in parts))
        typed = np.array(values) if key in LABEL_ATTRS else labels.typed_labels(values)
        axes[name] = xr.Variable(name, typed, LABEL_ATTRS.get(key))
    return axes


def _provenance(
    requests: Sequence[Request], dims: tuple[str, ...], shape: tuple[int, ...]
) -> tuple[dict[str, Any], dict[str, xr.Variable]]:
    """Return the attributes that hold for all parts, and the others as coordinates."""
    attrs = {}
    coords = {}
    for name in dict.fromkeys(name for request in requests for name in request.attrs):
        values = [request.attrs.get(name) for request in requests]
        table = _as_table(values)
        if (table == table[0]).all():
            attrs[name] = values[0]
        elif table.ndim > 1:
            annual = table.reshape(*shape, -1)
            coords[name] = _along_time(requests[0], annual, dims, SERIES_ATTRS.get(name))
        else:
            coords[name] = _where_it_varies(xr.Variable(dims, table.reshape(shape)))
    return attrs, coords


def _as_table(values: Sequence[Any]) -> Array:
    """Stack one attribute of all parts. Where a part lacks it, it is empty or NaN."""
    example = next(value for value in values if value is not None)
    blank = "" if isinstance(example, str) else np.full(np.shape(example), np.nan)
    return np.array([blank if value is None else value for value in values])


def _along_time(
    request: Request, annual: Array, dims: tuple[str, ...], attrs: dict[str, str] | None
) -> xr.Variable:
    """Put series (*dims, years), such as the drivers, on the time axis."""
    if (annual == annual[..., :1]).all():
        return _where_it_varies(xr.Variable(dims, annual[..., 0], attrs))
    by_step = np.repeat(annual, request.steps_in_each_year, axis=-1)
    return _where_it_varies(xr.Variable((*dims, "time"), by_step, attrs))


def _where_it_varies(variable: xr.Variable) -> xr.Variable:
    """Drop the dimensions along which nothing changes."""
    for dim in variable.dims:
        first = variable.isel({dim: 0})
        if (variable == first).all():
            variable = first
    return variable


def _places(parts: Sequence[Part], first: xr.Dataset) -> dict[str, xr.Variable]:
    """Where ESMs give different cells for one list of places, say where each ESM's cells lie."""
    grids: dict[object, Grid] = {part.labels.get("esm"): part.request.grid for part in parts}
    if parts[0].request.layout != "cells" or len(grids) == 1:
        return {}
    tables = {
        "lat": np.array([grid.lat for grid in grids.values()]),
        "lon": np.array([grid.lon for grid in grids.values()]),
    }
    if all(np.ptp(table, axis=0).max() <= SAME_PLACE for table in tables.values()):
        return {}
    return {
        name: xr.Variable(("esm", "cell"), table, first[name].attrs)
        for name, table in tables.items()
    }


# --- From parts to what Python users get: one Dataset, or a stream of members.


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
        values = [sources.ensembles(store, requests, pool) for store, requests in models]
    return [stack.reshape(len(parts), *stack.shape[2:]) for stack in _stack(values, np)]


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
        found = labels.dataset(request, values, [member]).isel(member=0)
        return found.assign_coords(self._coords[position])

    def close(self) -> None:
        self._pool = None
        self._source = None
