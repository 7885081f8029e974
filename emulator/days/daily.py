"""Fill in any Dataset of monthly means with a weather's days."""

import re
from collections.abc import Hashable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial, reduce
from math import prod
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from emulator.core.arrays import Array, divide
from emulator.core.calendars import step_days
from emulator.core.geometry import same_cells
from emulator.core.messages import EmulatorError, log
from emulator.core.samples import Variable
from emulator.core.threads import Pool, check_memory
from emulator.core.units import (
    cf_units,
    conversion,
    daily_units,
    degrees_per_kelvin,
    in_units,
    is_difference,
)
from emulator.core.variables import ADDITIVE, RAIN
from emulator.days import matching, method
from emulator.days.analogues import anchors_among, keys_of
from emulator.days.climate import Leaders, Tile, at_cells, driest_normal, local_line, nearby_sums
from emulator.days.derived import UNITS, Derived, change_to
from emulator.days.method import Months, Output
from emulator.days.weather import WeatherHeader, WeatherStore
from emulator.generate.call import own_seed
from emulator.generate.request import check_has_days, day_method
from emulator.io.cf import labels
from emulator.io.cf.coordinates import Points, lat_lon_names, points_of
from emulator.io.cf.time import TimeOptions, decode_time, time_signs
from emulator.io.cf.view import NO_VALUE, CFView
from emulator.io.runs.scanning import MEMBER_AXIS
from emulator.model.day_change import DayChange

MONTHLY = "The monthly Dataset"
OF_MONTHS = ("recipe", "record", "frequency", "table_id")  # attributes that are untrue of the days
SHARED_YEARS = 10  # with the record, from which the bias of monthly means can be told
FAR_OUTSIDE = 0.2  # of a variable's range: means further out are refused, nearer ones warned of


@dataclass(frozen=True, eq=False)
class Layout:
    """How monthly means lie in their Dataset."""

    names: list[str]  # the variables over time and space
    outer: dict[Hashable, int]  # the other dimensions, such as `member`, and their sizes
    time_dim: Hashable
    points: Points
    month: Array  # (steps,) year * 12 + the month from 0, ascending
    position: Array  # (steps,) where each of those is along `time_dim`
    calendar: str

    @property
    def years(self) -> range:
        return range(self.month[0] // 12, self.month[-1] // 12 + 1)

    @property
    def slots(self) -> Array:
        """Each step's place among the months of `years`."""
        return np.asarray(self.month - 12 * self.years.start)


def fill_in(
    store: WeatherStore,
    monthly: object,
    seed: int,
    intensification: float | None,
    threads: int | None,
) -> xr.Dataset:
    """Return days ([member], time, <space>) that average to the monthly means, in their units.

    The arguments are those of `Weather.daily`. With no emulator to ask, the forced climate and its
    warming are estimated from the means themselves.
    """
    header = store.header
    data = _as_dataset(monthly)
    layout = _layout(data)
    given = matching.match_roles(header, [_variable(data[name]) for name in layout.names])
    if lacking := [name for name in layout.names if name not in given.values()]:
        raise matching.lacks_variables(header, lacking, "leave them out of the Dataset")
    described = {role: _variable(data[name]) for role, name in given.items()}
    formulas = Derived.suiting(store, described)
    # Of what can be derived, only the record's own ET0 comes along.
    derived = {role: one for role, one in formulas.offered(given).items() if role in header.roles}
    variables = matching.with_companions(header, described) | derived
    lengths = step_days(layout.years, 12, layout.calendar).astype(int).ravel()
    shape = prod(layout.outer.values()), int(lengths.sum()), len(layout.points.lat)
    count = len(variables) + 2 * len(formulas.inputs(*derived))
    check_memory(4 * count * prod(shape), "This request", "Fill in a part at a time.")

    means = {role: _means(data[name], layout, header, role) for role, name in given.items()}
    has_data = np.any([~np.isnan(values).all((0, 1)) for values in means.values()], axis=0)
    places = np.flatnonzero(has_data)
    cells = _cells(header, layout.points, places)

    def output(role: str, units: str) -> Output:
        change = matching.daily_change(header.variable(role), daily_units(units))
        return Output(role, *change, np.full(shape, np.nan, "f4"))

    outputs = [output(role, one.units) for role, one in variables.items() if role not in derived]
    inputs = [output(role, UNITS[role]) for role in formulas.inputs(*derived)]
    means = {role: values[..., places] for role, values in means.items()}
    months = _with_climate(store, cells, layout, means, intensification)
    keys = keys_of(_seeds(data, layout, seed), _members(data, layout))
    anchors = anchors_among(cells)
    chosen = method.choose(store, months.part(layout.years, cells=anchors), cells[anchors], keys)
    with Pool(threads) as pool:
        method.fill(pool, store, months, chosen, cells, outputs + inputs, places)
        made = list(dict.fromkeys(one.role for one in outputs + inputs))
        for role, variable in derived.items():
            formulas = formulas.at(cells)
            demand = Output(role, *change_to(role, variable.units), np.full(shape, np.nan, "f4"))
            days = {one.role: one.values[..., places] for one in inputs}
            formulas.fill(
                pool, days, chosen, layout.years, layout.calendar, cells, [demand], places
            )
            outputs.append(demand)

    month_of_day = np.repeat(np.arange(len(lengths)), lengths)
    wanted_days = np.isin(month_of_day, layout.slots)
    values = {variables[output.role]: output.values for output in outputs}
    attrs = {key: deepcopy(value) for key, value in data.attrs.items() if key not in OF_MONTHS}
    attrs |= weather_attrs(store, made, list(given)) | {"weather_seed": seed}
    attrs |= formulas.attrs(derived, cells)
    if intensification is not None:
        attrs["intensification"] = intensification
    return _labelled(data, layout, values, wanted_days).assign_attrs(attrs)


def _with_climate(
    store: WeatherStore,
    cells: Array,
    layout: Layout,
    means: Mapping[str, Array],
    intensification: float | None,
) -> Months:
    """Estimate what an emulator would know: the means' forced climate, and its warming."""
    header = store.header
    years = layout.years
    leaders = Leaders.among(means)
    forced = {}
    rises = {}
    normals = {}
    for role in leaders.roles:
        normals[role] = at_cells(store, cells, partial(_normal, role))
        forced[role], rises[role] = _forced(means[role], normals[role], is_ratio=role == RAIN)

    warming = np.zeros((len(years), 1, len(cells)))
    kelvins = np.zeros((12, len(cells)))
    if leaders.temperatures:
        warming = leaders.temperature(rises)
        shared = [year for year in years if year in header.years]
        if len(shared) >= SHARED_YEARS:  # what the means then differ from the record by is a bias
            trend = at_cells(store, cells, lambda tile: tile.trend())
            gaps = (warming[years.index(year)] - trend[header.years.index(year)] for year in shared)
            warming = warming - sum(gaps) / len(shared)
        units = header.variables[0].units
        warming = warming / degrees_per_kelvin(units)
        kelvins = in_units(leaders.temperature(normals), units, "K")
    change = DayChange.default(kelvins).with_intensity(intensification)
    return Months(
        years, layout.calendar, leaders, {}, means, forced, warming.swapaxes(0, 1), change
    )


def _normal(role: str, tile: Tile) -> Array:
    return tile.whole(role, tile.normal)


def _forced(means: Array, normal: Array, is_ratio: bool) -> tuple[Array, Array]:
    """Return the climate behind means (members, months, cells), given the record's (12, cells).

    Each year gets a smooth difference from the record, or ratio to it, which is returned too, as
    (years, members, cells). The more years there are, the more their own seasons are believed.
    """
    members, _, cells = means.shape
    values = means[:, 1:-1].reshape(members, -1, 12, cells).transpose(2, 1, 0, 3)
    known = ~np.isnan(values)
    values = np.where(known, values, 0)
    normal = (np.maximum(normal, driest_normal(normal.T).T) if is_ratio else normal)[:, None, None]
    # Month by month, so that no cell's sum depends on which others there are.
    count, total, usual = (reduce(np.add, part) for part in (known * 1.0, values, known * normal))
    annual = divide(total, usual) if is_ratio else divide(total - usual, count)
    line = local_line(np.where(count > 0, annual, np.nan))
    expected = normal * np.maximum(line, 0) if is_ratio else normal + line
    years, rest = (
        nearby_sums(part.swapaxes(0, 1)) for part in (known * 1.0, known * (values - expected))
    )
    forced = expected.swapaxes(0, 1) + divide(rest * (years - 1), years * years)
    forced = forced.reshape(-1, members, cells).swapaxes(0, 1)
    return np.pad(forced, [(0, 0), (1, 1), (0, 0)], constant_values=np.nan), line


def weather_attrs(store: WeatherStore, made: Sequence[str], given: Sequence[str]) -> dict[str, Any]:
    """Name the weather, and note which of the roles `made` have no `given` monthly means."""
    attrs = {"weather_hash": store.hash}
    if note := matching.note_on_companions(store.header, made, given):
        log.warning("%s", note)
        attrs["weather_note"] = note
    return attrs


def _as_dataset(monthly: object) -> xr.Dataset:
    if isinstance(monthly, xr.DataArray) and monthly.name is not None:
        return monthly.to_dataset()
    if not isinstance(monthly, xr.Dataset):
        raise EmulatorError(
            "Monthly means are an xarray Dataset or a named DataArray, not "
            f"{type(monthly).__name__}. Open a file with xarray.open_dataset first."
        )
    return monthly


def _layout(data: xr.Dataset) -> Layout:
    points = points_of(data, MONTHLY)
    view = CFView(MONTHLY, data)
    axes = [
        name for name in view.names if len(view.dims(name)) == 1 and any(time_signs(view, name))
    ]
    time_name = max(axes, key=lambda name: time_signs(view, name), default="")
    needed = {*points.dims, view.dims(time_name)[0] if time_name else None}
    bounds = {view.bounds(name) for name in view.names}
    names = [
        str(name)
        for name, variable in data.data_vars.items()
        if needed <= set(variable.dims) and name not in bounds
    ]
    if not names:
        raise EmulatorError(
            f"{MONTHLY} has no variable over time, latitude and longitude. Give fields or "
            "stations with a `time` dimension, not regional means."
        )
    time = decode_time(view, time_name, TimeOptions())
    steps = np.diff(time.month)
    if len(steps) and steps.min() != 1:
        cause = f"steps {steps.min()} months apart" if steps.min() else "several steps in a month"
        raise EmulatorError(f"{MONTHLY} has {cause}. Days are made from monthly means.")
    for note in time.notes:
        log.warning("%s", f"{MONTHLY}: {note}")
    time_dim = data[time_name].dims[0]
    sizes = {dim: size for name in names for dim, size in data[name].sizes.items()}
    outer = {dim: size for dim, size in sizes.items() if dim not in (time_dim, *points.dims)}
    layout = Layout(names, outer, time_dim, points, time.month, time.position, time.calendar)
    check_has_days(layout.years, layout.calendar)
    return layout


def _variable(array: xr.DataArray) -> Variable:
    """Describe a monthly variable for labelling. Its limits are the weather's business."""
    attrs = {key: str(value) for key, value in array.attrs.items()}
    return Variable(
        str(array.name),
        cf_units(attrs.get("units", "")),
        ADDITIVE,
        attrs.get("standard_name", ""),
        attrs.get("long_name", ""),
    )


def _means(array: xr.DataArray, layout: Layout, header: WeatherHeader, role: str) -> Array:
    """Return means (members, months, points) in the weather's units, as in Months."""
    own = header.variable(role)
    units = _variable(array).units
    if own.units and not units:
        raise EmulatorError(
            f"{MONTHLY} gives no units for {array.name}. Set its attribute `units`; xarray's "
            "mean() keeps it with keep_attrs=True."
        )
    matching.daily_change(own, daily_units(units))
    lengths = step_days(layout.years, 12, layout.calendar)
    scale, offset = conversion(units, own.units, lengths, is_difference(own))
    absent = {dim: size for dim, size in layout.outer.items() if dim not in array.dims}
    order = (*layout.outer, layout.time_dim, *layout.points.dims)
    values = array.reset_coords(drop=True).expand_dims(absent).transpose(*order).values
    values = values.reshape(-1, array.sizes[layout.time_dim], len(layout.points.lat))
    means = np.full((len(values), 12 * len(layout.years) + 2, values.shape[-1]), np.nan)
    slots = layout.slots
    means[:, slots + 1] = values[:, layout.position] * scale.ravel()[slots, None] + offset
    _check_possible(means, str(array.name), own)
    return means


def _check_possible(means: Array, name: str, own: Variable) -> None:
    kind = own.kind
    low = np.fmin.reduce(means, None, initial=np.inf)
    high = np.fmax.reduce(means, None, initial=-np.inf)
    extent = kind.highest - kind.lowest if np.isfinite(kind.highest) else abs(high)
    slack = FAR_OUTSIDE * extent
    if low < kind.lowest - slack or high > kind.highest + slack or max(-low, high) > NO_VALUE:
        raise EmulatorError(
            f"{MONTHLY} has {name} from {low:.4g} to {high:.4g} {own.units}, which no days can "
            f"average to (it is {kind}). Give the values themselves, not anomalies, and mark fill "
            "values as NaN."
        )


def _cells(header: WeatherHeader, points: Points, places: Array) -> Array:
    if not len(places):
        raise EmulatorError(f"{MONTHLY} holds nothing but NaN. Select cells that have data.")
    lat = points.lat[places]
    lon = points.lon[places]
    cells = same_cells(header.grid, lat, lon)
    matching.refuse_lacking_cells(header, cells, lat, lon, "select only the weather's cells")
    return cells


def _members(data: xr.Dataset, layout: Layout) -> list[int]:
    """Return the member behind each place in the outer dimensions."""
    labelled = [name for name, coord in data.coords.items() if set(coord.dims) <= set(layout.outer)]
    candidates = [*layout.outer, *labelled]
    name = next((name for name in candidates if re.fullmatch(MEMBER_AXIS, str(name))), None)
    if name is None:
        stated = data.attrs.get("member")  # as in the files of `emulator generate`
        member = int(stated) if isinstance(stated, Integral) else 0
        return [member] * prod(layout.outer.values())
    ids = data[name].variable
    if ids.dtype.kind not in "iu" or ids.values.min() < 0:  # labels, such as r1i1p1f1
        ids = ids.copy(data=np.arange(ids.size).reshape(ids.shape))
    return _at_each_place(ids, layout)


def _seeds(data: xr.Dataset, layout: Layout, seed: int) -> list[int]:
    """Return each place's seed. An ESM, level or pathway with its own months gets its own days."""
    if "own_seed" in data.coords:
        of_months = data["own_seed"].variable
    elif "own_seed" in data.attrs:
        of_months = xr.Variable((), data.attrs["own_seed"])
    else:
        return [seed] * prod(layout.outer.values())
    return [own_seed(seed, own) for own in _at_each_place(of_months, layout)]


def _at_each_place(numbers: xr.Variable, layout: Layout) -> list[int]:
    """Repeat whole numbers over the outer dimensions that they lack, and list them."""
    everywhere = xr.Variable(tuple(layout.outer), np.zeros(tuple(layout.outer.values()), int))
    return [int(number) for number in (everywhere + numbers).values.ravel()]


def _labelled(
    data: xr.Dataset, layout: Layout, values: dict[Variable, Array], wanted_days: Array
) -> xr.Dataset:
    """Label days (members, days, points) as the monthly means were."""
    dims = (*layout.outer, "time", *layout.points.dims)
    shape = (*layout.outer.values(), -1, *layout.points.shape)
    days: Any = slice(None) if wanted_days.all() else wanted_days
    fields = {}
    for variable, array in values.items():
        units = matching.noting_daily_units(variable)
        attrs = labels.variable_attrs(variable, units) | {"cell_methods": day_method(variable)}
        fields[variable.name] = xr.Variable(dims, array[:, days].reshape(shape), attrs)
    kept = {*layout.outer, *layout.points.dims}
    coords = {
        name: variable.copy()
        for name, variable in data.variables.items()
        if set(variable.dims) <= kept and (name in data.coords or name in lat_lon_names(data, ""))
    }
    for coord in coords.values():
        coord.attrs.pop("bounds", None)
    time = labels.dated(layout.years, layout.calendar, months=None)[days]
    return xr.Dataset(fields, {"time": time} | coords)
