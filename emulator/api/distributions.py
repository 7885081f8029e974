"""The residuals' distribution as the user sees it: probabilities and quantiles, in xarray.

The methods of `Emulator` that have the same names describe each result.
"""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import xarray as xr

from emulator.core.arrays import Array
from emulator.core.geometry import same_places
from emulator.core.grid import Grid
from emulator.core.messages import EmulatorError, listing
from emulator.core.samples import Variable
from emulator.core.threads import check_memory
from emulator.generate import residuals
from emulator.generate.residuals import distributions
from emulator.io.cf import labels
from emulator.io.cf.coordinates import points_of
from emulator.model.header import Header
from emulator.model.layout import arrays_read_by
from emulator.model.marginals import Distribution
from emulator.model.predictors import sample_means
from emulator.model.store import Store

VALUE_BYTES = 24  # in float64: a value, its result, and a copy on the way

Fields = dict[Variable, xr.DataArray]


def cdf(store: Store, residuals: xr.Dataset | xr.DataArray) -> xr.Dataset:
    if not isinstance(residuals, xr.Dataset | xr.DataArray):
        raise EmulatorError("cdf takes a Dataset of residuals, such as emu.residuals(...) returns.")
    fields = _own_fields(residuals, store.header)
    for variable, field in fields.items():
        expected = variable.kind.residual_units(variable.units)
        if field.attrs.get("units", expected) != expected or "standard_name" in field.attrs:
            raise EmulatorError(
                f"{variable.name} is labelled as a full field, or not in '{expected}'. cdf takes "
                f"residuals: {variable.kind.residual_name(variable.name)}. "
                "If these are residuals, drop their attributes with .drop_attrs()."
            )
    results = _look_up(store, fields, lambda distribution, values: distribution.cdf(values))
    for name, result in results.items():
        result.attrs = {"long_name": f"probability of {name}", "units": "1"}
    return results


def quantile(store: Store, p: Any) -> xr.Dataset:
    header = store.header
    if not isinstance(p, xr.Dataset | xr.DataArray):
        levels = np.asarray(p)
        if levels.ndim > 1 or levels.dtype.kind not in "fiu":
            raise EmulatorError("p must be a number, a list of numbers, or a labelled array.")
        p = xr.DataArray(levels, {"quantile": levels} if levels.ndim else None)
    names = [variable.name for variable in header.variables]
    if isinstance(p, xr.DataArray) and p.name not in names:
        p = xr.Dataset(dict.fromkeys(names, p))
    fields = _own_fields(p, header)
    if any(((field < 0) | (field > 1)).any() for field in fields.values()):
        raise EmulatorError("Probabilities lie between 0 and 1: give 0.05 for the 5th percentile.")
    results = _look_up(store, fields, lambda distribution, values: distribution.quantile(values))
    for variable in fields:
        units = variable.kind.residual_units(variable.units)
        results[variable.name].attrs = labels.variable_attrs(variable, units, residual=True)
    return results


def _own_fields(data: xr.Dataset | xr.DataArray, header: Header) -> Fields:
    """Pick out the emulator's variables. A file brings others along, such as bounds."""
    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name=data.name or "no name")
    fields = {one: data[one.name] for one in header.variables if one.name in data.data_vars}
    if not fields:
        raise EmulatorError(
            f"The emulator has the variables {listing(one.name for one in header.variables)}, but "
            f"the data holds {listing(data.data_vars) or 'none'}. Rename them to match."
        )
    return fields


def _look_up(
    store: Store, fields: Fields, ask: Callable[[Distribution, Array], Array]
) -> xr.Dataset:
    """Send each value through the distribution of its variable, month and place."""
    header = store.header
    results = {}
    for variable, given in fields.items():
        field = _broadcast(given, header)
        check_memory(VALUE_BYTES * field.size, "This request", "Ask for fewer values at a time.")
        if not field.size:
            results[variable.name] = field.astype("f8")
            continue
        space, cells = _find_cells(field, header.grid)
        has_data = cells >= 0
        space_last = field.transpose(..., *space)
        values = space_last.values.reshape(-1, len(cells))
        months = _months(space_last.isel(dict.fromkeys(space, 0), drop=True), header.months)
        out = np.full(values.shape, np.nan)
        if has_data.any():
            by_month = distributions(store, header.index_of(variable.name), cells[has_data])
            for month in np.unique(months):
                where = np.ix_(months == month, has_data)
                out[where] = ask(by_month[month], values[where].astype("f8"))
        found = space_last.copy(data=out.reshape(space_last.shape))
        results[variable.name] = found.transpose(*field.dims)
    return xr.Dataset(results)


def _broadcast(field: xr.DataArray, header: Header) -> xr.DataArray:
    """Repeat a field over the months and the places that it does not name."""
    grid = header.grid
    named = {*field.coords, *field.dims}
    if named.isdisjoint({grid.lat_name, grid.lon_name, "lat", "lon", "cell", *grid.dims}):
        if "area: mean" in field.attrs.get("cell_methods", ""):
            raise EmulatorError(
                f"{field.name} is a mean over an area, and the tables describe single cells. "
                "Ask for the layout 'grid' or 'cells'."
            )
        sizes: Any = dict(zip(grid.dims, grid.shape, strict=True))
        field = field.expand_dims(sizes, list(range(field.ndim, field.ndim + len(sizes))))
        field = field.drop_vars(grid.dims, errors="ignore").assign_coords(labels.grid_coords(grid))
    if header.months > 1 and named.isdisjoint({"time", "month"}):
        field = field.expand_dims(month=np.arange(1, 13))
    return field


def _find_cells(field: xr.DataArray, grid: Grid) -> tuple[tuple[Hashable, ...], Array]:
    """Return a field's dimensions in space, and the cell at each of its points (-1: no data)."""
    points = points_of(field, str(field.name))
    wanted = np.array([points.lat, points.lon])
    own = np.array([grid.at_points(name).ravel() for name in (grid.lat_name, grid.lon_name)])
    if np.array_equal(wanted, own, equal_nan=True):
        return points.dims, grid.cell_at()
    if np.array_equal(wanted, own[:, grid.index]):
        return points.dims, np.arange(grid.size)

    placed = np.flatnonzero(np.isfinite(own).all(0))
    own = own[:, placed]
    nearest = same_places(own[0], own[1], points.lat, points.lon)
    off_the_grid = nearest < 0
    if off_the_grid.any():
        north, east = wanted[:, off_the_grid.argmax()]
        raise EmulatorError(
            f"{field.name} has a value at ({north:g}, {east:g}), which is not on the emulator's "
            "grid. Regrid it, or select the emulator's own cells."
        )
    _, place, sharers = np.unique(own, axis=1, return_inverse=True, return_counts=True)
    ambiguous = sharers[place.ravel()[nearest]] > 1
    if ambiguous.any():
        north, east = wanted[:, ambiguous.argmax()]
        raise EmulatorError(
            f"The emulator has several cells at ({north:g}, {east:g}), which only their order "
            f"tells apart. Pass {field.name} on the whole grid, and select afterwards."
        )
    return points.dims, grid.cell_at()[placed[nearest]]


def _months(rows: xr.DataArray, months: int) -> Array:
    """Return the month, from 0, of each value of `rows`."""
    if months == 1:
        return np.zeros(rows.size, int)
    if "month" in rows.coords and rows["month"].isin(range(1, 13)).all():
        month = rows["month"]
    elif "time" in rows.coords and rows["time"].dtype.kind in "MO":
        month = rows["time"].dt.month
    else:
        raise EmulatorError(f"{rows.name} needs dates in `time`, or a `month` from 1 to 12.")
    return np.asarray(month.broadcast_like(rows).transpose(*rows.dims).values.ravel() - 1, int)


# What only an emulator with its training data can show: the samples, and the tables' errors.


def training_data(store: Store) -> xr.Dataset:
    return _by_sample(store.header, store.read("training_data")["training_data"], residual=False)


def training_residuals(store: Store) -> xr.Dataset:
    store.require(arrays_read_by("training_data"), "training_residuals")
    return _by_sample(store.header, residuals.training_residuals(store), residual=True)


def table_error(store: Store) -> xr.Dataset:
    store.require(arrays_read_by("training_data"), "table_error")
    header = store.header
    measures = {
        name: labels.by_month(header.grid, error, {"units": "1"}, "variable")
        for name, error in residuals.table_errors(store)._asdict().items()
    }
    return xr.Dataset(measures, {"variable": [variable.name for variable in header.variables]})


def _by_sample(header: Header, values: Array, residual: bool) -> xr.Dataset:
    """Label (variables, months, cells, samples). A shared year is named for its first run."""
    run_names = np.empty(header.samples, object)
    years = np.empty(header.samples, int)
    for run in reversed(header.runs):
        run_names[run.samples] = run.name
        years[run.samples] = run.years
    fields = {}
    for variable, array in zip(header.variables, values, strict=True):
        units = variable.kind.residual_units(variable.units) if residual else variable.units
        attrs = labels.variable_attrs(variable, units, residual)
        samples_first = np.moveaxis(array, -1, 0)
        fields[variable.name] = labels.by_month(header.grid, samples_first, attrs, "sample")
    coords = {"run": run_names.astype(str), "year": years, "global_mean": sample_means(header.runs)}
    return xr.Dataset(fields, {name: ("sample", array) for name, array in coords.items()})
