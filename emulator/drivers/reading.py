"""Read pathways of global mean temperature, and the user's own predictors.

A source may be a text table, a netCDF file, or a pandas, xarray or plain Python object, and may
hold many series. They are listed by their labels, and only the one that is chosen is read.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from emulator.core.arrays import Array
from emulator.core.messages import EmulatorError, listing, option
from emulator.drivers.choice import (
    FOR_ANY_QUANTITY,
    FOR_TEMPERATURE,
    QUANTITY_LABELS,
    Candidate,
    Shortlist,
    are_other_agents,
    each_temperature,
    is_other_temperature,
    label_key,
    names_temperature,
)
from emulator.drivers.series import MONTH_DAYS, Series, Steps, predictor_series, temperature_series
from emulator.drivers.tables import IsMeant, in_table
from emulator.io.cf.dates import YEAR_NUMBERS, holds_cftime
from emulator.io.cf.time import TimeAxis, TimeOptions, decode_time, time_signs
from emulator.io.cf.view import CFView
from emulator.io.dates import TIME_NAME, fractional_years, read_times
from emulator.io.files import local_file
from emulator.io.netcdf import is_netcdf, open_netcdf
from emulator.io.tables import frame_table, read_table

MOST_VALUES = 10**6  # in a bare array, which has one for each year


def read_series(source: Any, *, select: Mapping[str, object] | None = None) -> Series:
    """Read one pathway from a text or netCDF file, a pandas or xarray object, or {year: value}."""
    if isinstance(source, Series):
        if select:
            raise EmulatorError(f"{source.source} is one series already: drop {option('select')}.")
        return source
    with _open_series(source) as everything:
        chosen = everything.selected(select).preferred(FOR_TEMPERATURE)
        return temperature_series(chosen.read(), chosen.source)


def read_each(
    source: Any, key: str, *, select: Mapping[str, object] | None = None
) -> dict[str, Series]:
    """Read one pathway for each value of the label `key`, in the source's order."""
    with _open_series(source) as everything:
        groups = each_temperature(everything.selected(select), key)
        return {label: temperature_series(one.read(), one.source) for label, one in groups.items()}


def read_all(source: Any, stamps: str | None) -> list[Series]:
    """Read every global mean temperature that a source holds, each named by its labels.

    `stamps` says whether dates without bounds mark the "start" or the "end" of their step.
    """
    with _open_series(source, stamps) as everything:
        groups = [replace(everything, can_select=False).preferred(FOR_TEMPERATURE)]
        for key in groups[0].differing():
            groups = [part for group in groups for part in group.split(key).values()]
        return [temperature_series(group.read(), group.source) for group in groups]


def read_predictor(source: Any, *, names: Sequence[str] = (), others: Sequence[str] = ()) -> Series:
    """Read one annual series of any quantity, in its own units.

    Where the source holds several, each of `names` in turn keeps those that have it as a label,
    if any do. So a predictor's name, a run's name and its scenario can all be offered. A series
    that is labelled with one of `others`, such as another predictor's name, is refused.
    """
    keys = set(map(label_key, names))
    with _open_series(source, is_meant=lambda title: label_key(title) in keys) as everything:
        shortlist = everything
        for name in names:
            shortlist = shortlist.named(name)
        shortlist = shortlist.preferred(FOR_ANY_QUANTITY)
        if len(shortlist.candidates) > 1:
            labels = (value for values in shortlist.differing().values() for value in values)
            unnamed = f", and the names {listing(names)} do not single one out" if names else ""
            raise EmulatorError(
                f"{shortlist.name} holds {len(shortlist.candidates)} series ({listing(labels)})"
                f"{unnamed}. Give a file or a pandas Series with only the one that you mean."
            )
        _refuse_a_stand_in(shortlist, everything, names, others)
        return predictor_series(shortlist.read(), shortlist.source)


def _refuse_a_stand_in(
    chosen: Shortlist, everything: Shortlist, names: Sequence[str], others: Sequence[str]
) -> None:
    """Where the series that is meant is absent, the one that is left may belong to another."""
    own = {chosen.key_with(name, chosen.keys) for name in names}
    unmatched = [key for key in chosen.keys if key not in own]
    titles = [chosen.values(key)[0] for key in QUANTITY_LABELS]
    strangers = [title for title in titles if names and are_other_agents(names[0], title)]
    for name in (*names, *others, *strangers):
        if key := (everything if name in names else chosen).key_with(name, unmatched):
            raise EmulatorError(
                f"{chosen.name} has no series for {listing(dict.fromkeys(names))}: the only one "
                f"left has the {key} {chosen.values(key)[0]}. Add it. If that one is meant, give "
                "it as a pandas Series, or under another label."
            )


@contextmanager
def _open_series(
    source: Any, stamps: str | None = None, is_meant: IsMeant = names_temperature
) -> Iterator[Shortlist]:
    """Give all of a source's series, which can be read until the block ends."""
    if not isinstance(source, str | os.PathLike):
        yield _in_memory(source, stamps, is_meant)
        return
    path = local_file(source)
    if is_netcdf(path):
        with open_netcdf(path) as dataset:
            yield Shortlist.of(path.name, _in_dataset(path.name, dataset, stamps))
    else:
        table = read_table(path, single_column=True)
        yield Shortlist.of(path.name, in_table(table, stamps, is_meant))


def _in_memory(source: Any, stamps: str | None, is_meant: IsMeant) -> Shortlist:
    import xarray as xr

    if isinstance(source, np.ndarray) and source.size > MOST_VALUES:
        raise EmulatorError(f"An array of {source.size:,} values is too long. Give annual means.")
    if isinstance(source, xr.Dataset | xr.DataArray):
        name = f"an xarray {type(source).__name__}"
        if isinstance(source, xr.DataArray):
            # Its name and attributes are often left over from what it was computed from.
            units = {"units": source.attrs.get("units", "")}
            source = source.drop_attrs(deep=False).assign_attrs(units).to_dataset(name="value")
        return Shortlist.of(name, _in_dataset(name, source, stamps))
    name, frame = _as_frame(source)
    candidates = in_table(frame_table(frame, name), stamps, is_meant)
    start = _start_of_count(frame.index)

    def read(candidate: Candidate) -> Steps:
        return replace(candidate.read(), index_start=start)

    return Shortlist.of(name, [replace(one, read=partial(read, one)) for one in candidates])


def _as_frame(source: Any) -> tuple[str, Any]:
    """Return what to call an object, and its content as a DataFrame."""
    import pandas as pd

    if isinstance(source, pd.DataFrame):
        return "a pandas DataFrame", source
    if isinstance(source, pd.Series):
        return "a pandas Series", source.to_frame("value")
    if isinstance(source, Mapping):
        return "a mapping", pd.Series(dict(source)).rename_axis("year").to_frame("value")
    if isinstance(source, list | tuple | np.ndarray) and np.array(source, object).ndim == 1:
        return "an array", pd.Series(source).to_frame("value")
    raise EmulatorError(
        "A pathway is a file, a pandas Series or DataFrame, an xarray DataArray or Dataset, "
        f"or {{year: value}}, but not this {type(source).__name__}."
    )


def _start_of_count(index: Any) -> int | None:
    """Return the start of an index that may count model years. One from 0 only counts rows."""
    labels = index.to_numpy()
    if labels.dtype.kind in "iu" and 0 < labels[0] < 1000 and np.all(np.diff(labels) == 1):
        return int(labels[0])
    return None


# The series in a netCDF file or an xarray object.

JUNE = 5  # counted from 0
JULY = 6
_SPACE = re.compile(r"r?(lat|lon)(itude|gitude|_\d)?|[xyij]|n?cells?", re.I)


@dataclass(frozen=True, eq=False)
class _Clock:
    """A decoded time coordinate."""

    name: str
    position: Array  # (steps,) where each step is along the coordinate
    times: Array  # (steps,) years with their fraction
    month_days: Array
    notes: tuple[str, ...] = ()


def _in_dataset(name: str, dataset: Any, stamps: str | None = None) -> list[Candidate]:
    """Find one series per variable and position along its other dimensions."""
    view = CFView(name, dataset)
    times = [variable for variable in view.names if _is_time(view, variable)]
    describing = {*times, *(view.bounds(variable) for variable in view.names)}
    clocks: dict[str, _Clock] = {}
    candidates: list[Candidate] = []
    for title, array in dataset.data_vars.items():
        along = [time for time in times if time in array.coords and array[time].ndim == 1]
        if not along or title in describing or array.dtype.kind not in "fiu":
            continue
        time = min(along, key=lambda time: time not in array.dims)
        if time not in clocks:
            clocks[time] = _read_clock(view, time, stamps)
        candidates += _in_array(name, array, clocks[time])
    if not candidates:
        raise EmulatorError(f"{name} holds no numbers along a coordinate named year or time.")
    return candidates


def _is_time(view: CFView, name: str) -> bool:
    if TIME_NAME.fullmatch(label_key(name)):
        return True
    # Anomalies may have units such as "K since 1850", and a temperature may be called t.
    return name in view.data.coords and any(time_signs(view, name))


def _read_clock(view: CFView, name: str, stamps: str | None) -> _Clock:
    values = view.values(name)
    if values.dtype.kind in "OSUT" and not holds_cftime(values):
        return _clock_from_text(view, name)
    units = view.text(name, "units").lower()
    if values.dtype.kind in "iuf" and (not units or YEAR_NUMBERS.fullmatch(units)):
        # A year names its step, so it is neither its start nor its end, and needs no calendar.
        options = TimeOptions(units="years", calendar="standard", stamps="start")
    else:
        options = TimeOptions(stamps=stamps)
    axis = decode_time(view, name, options)
    if options.stamps is None and _is_mid_year(axis):
        # Such a stamp neither starts nor ends its year, so there is no guess to tell of.
        axis = decode_time(view, name, TimeOptions(stamps="start"))
    month_days = np.full(12, 30) if axis.calendar == "360_day" else MONTH_DAYS
    notes = tuple(f"{view.name}: {note}" for note in axis.notes)
    return _Clock(name, axis.position, fractional_years(axis.month, axis.day), month_days, notes)


def _is_mid_year(axis: TimeAxis) -> bool:
    return bool(np.isin(axis.month % 12, (JUNE, JULY)).all())


def _clock_from_text(view: CFView, name: str) -> _Clock:
    times = read_times(_as_text(view.values(name)))
    if not len(times) or np.isnan(times).any():
        raise EmulatorError(f"{view.name}: {name} must hold years, dates, or times with CF units.")
    return _Clock(name, np.arange(len(times)), times, MONTH_DAYS)


def _as_text(values: Array) -> list[str]:
    """Spell out a coordinate. `astype(str)` fails on the strings that pandas makes."""
    return [
        value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        for value in values
    ]


def _other_temperature(attrs: Mapping[str, Any]) -> str:
    """Quote the attribute, if any, by which a variable is an extreme or is not the air's."""
    if extreme := re.search(r"\w+: *(max|min)imum", str(attrs.get("cell_methods", ""))):
        return extreme[0]
    names = (str(attrs.get(key, "")) for key in ("standard_name", "long_name"))
    return next(filter(is_other_temperature, names), "")


def _in_array(name: str, array: Any, clock: _Clock) -> Iterator[Candidate]:
    array = array.transpose(..., *array[clock.name].dims)
    dims = array.dims[:-1]
    if any(_SPACE.fullmatch(str(dim)) and array.sizes[dim] > 1 for dim in dims):
        raise EmulatorError(f"{name} holds fields. Give their area-weighted global mean instead.")
    scalars = {key: coord for key, coord in array.coords.items() if not coord.ndim}
    shared = {label_key(key): str(coord.values) for key, coord in scalars.items()}
    shared |= {"variable": str(array.name), "unit": str(array.attrs.get("units", ""))}
    if quantity := _other_temperature(array.attrs):
        shared["quantity"] = quantity
    labels = {label_key(dim): _as_text(array[dim].values) for dim in dims}

    def read(position: tuple[int, ...]) -> Steps:
        return Steps(
            times=clock.times,
            values=array.variable.load().values[position][clock.position].astype("f8"),
            place=lambda step: f"{name}, year {int(clock.times[step])}",
            on_edges=label_key(clock.name).startswith("timebound"),  # as FaIR calls it
            month_days=clock.month_days,
            notes=clock.notes,
        )

    for position in np.ndindex(array.shape[:-1]):
        own = {key: labels[key][k] for key, k in zip(labels, position, strict=True)}
        yield Candidate(shared | own, partial(read, position))
