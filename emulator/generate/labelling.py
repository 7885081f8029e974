"""The names, coordinates and attributes of output, and several parts as one Dataset."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from emulator.core.arrays import Array
from emulator.core.calendars import season_bounds, step_edges
from emulator.core.grid import SAME_PLACE, Grid
from emulator.core.messages import EmulatorError, log
from emulator.core.years import span_text
from emulator.generate.request import OutputField, Part, Request, day_method
from emulator.io.cf import labels

MEAN = "time: mean"
LABEL_ATTRS = {
    "esm": {"long_name": "emulated Earth system model"},
    "warming": {"long_name": "global warming level", "units": "K"},
}
SERIES_ATTRS = {
    "driver_values": {"long_name": "global mean temperature that drove the response", "units": "K"}
}


def dataset(
    request: Request,
    values: Sequence[Any],
    members: Sequence[int] | None,
    time: xr.Variable | None = None,
) -> xr.Dataset:
    """Label each field's array ([member], time, ...). `time` is a `time_coord` that is at hand."""
    space = space_dims(request)
    coords = {"time": time_coord(request) if time is None else time} | space_coords(request)
    dims: tuple[str, ...] = ("time", *space)
    if members is not None:
        dims = ("member", *dims)
        coords = {"member": xr.Variable("member", np.array(members, "i4"), labels.MEMBER)} | coords
    encoding = {} if request.averaged else labels.grid_mapping(request.grid)
    fields = {
        field.variable.name: xr.Variable(dims, array, field_attrs(request, field), encoding)
        for field, array in zip(request.fields, values, strict=True)
    }
    return xr.Dataset(fields, coords, deepcopy(request.attrs))


def time_coord(request: Request) -> xr.Variable:
    time = labels.dated(request.years, request.calendar, None if request.daily else request.months)
    if not request.season:
        return time
    edges, _ = step_edges(request.years, 1, request.calendar)
    bounds = season_bounds(request.years, request.season, request.calendar)
    later = (12 * (bounds.sum(1) - edges[:-1] - edges[1:])).astype("m8[h]")
    dates = time.values + (later.astype(object) if time.dtype == object else later)
    return xr.Variable("time", dates, time.attrs, time.encoding)


def field_attrs(request: Request, field: OutputField) -> dict[str, str]:
    methods = day_method(field.variable) if request.daily else field.variable.cell_methods or MEAN
    if request.averaged:
        methods += " area: mean"
    attrs = labels.variable_attrs(field.variable, field.units, residual=request.driver is None)
    return attrs | {"cell_methods": methods}


def space_dims(request: Request) -> tuple[str, ...]:
    if request.regions is not None:
        return ("region",)
    return () if request.averaged else request.grid.dims


def space_coords(request: Request, bounds: bool = False) -> dict[str, xr.Variable]:
    """Return the coordinates of the output's places: the grid's, the regions' names, or none."""
    if request.regions is not None:
        return {
            "region": xr.Variable(
                "region", labels.typed_labels(request.regions.names), labels.REGION
            )
        }
    return {} if request.averaged else labels.grid_coords(request.grid, bounds)


# Several parts: a dimension for each label, and the provenance of each part.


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
    """Label each field's array (*label_shape, [member], time, ...), in memory or Dask's."""
    if not parts[0].labels:
        return dataset(parts[0].request, values, members)
    axes = _axes(parts)
    dims = tuple(axes)
    shape = label_shape(parts)
    first = dataset(parts[0].request, [array[(0,) * len(dims)] for array in values], members)
    fields = {
        name: xr.Variable((*dims, *field.dims), array, field.attrs, field.encoding)
        for (name, field), array in zip(first.data_vars.items(), values, strict=True)
    }
    attrs, provenance = _provenance([part.request for part in parts], dims, shape)
    coords = axes | dict(first.coords.variables) | _places(parts, first) | provenance
    return xr.Dataset(fields, coords, attrs)


def label_shape(parts: Sequence[Part]) -> tuple[int, ...]:
    """Return how many values each label has."""
    return tuple(len({part.labels[key] for part in parts}) for key in parts[0].labels)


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
    taken = {"member", "time", "own_seed", *request.attrs, *space_dims(request)}
    taken |= {*space_coords(request), *(field.variable.name for field in request.fields)}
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
