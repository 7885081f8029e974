"""The series in a netCDF file or an xarray object."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from emulator.base.arrays import Array
from emulator.base.messages import EmulatorError
from emulator.io.cf.dates import YEAR_NUMBERS, holds_cftime
from emulator.io.cf.time import TimeAxis, TimeOptions, decode_time, time_signs
from emulator.io.cf.view import CFView
from emulator.io.pathways.annual import MONTH_DAYS, Record
from emulator.io.pathways.choice import Candidate
from emulator.io.pathways.preferences import label_key
from emulator.io.pathways.stamps import TIME_NAME, fractional_years, read_times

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


def in_dataset(name: str, dataset: Any, stamps: str | None = None) -> list[Candidate]:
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


def _in_array(name: str, array: Any, clock: _Clock) -> Iterator[Candidate]:
    array = array.transpose(..., *array[clock.name].dims)
    dims = array.dims[:-1]
    if any(_SPACE.fullmatch(str(dim)) and array.sizes[dim] > 1 for dim in dims):
        raise EmulatorError(f"{name} holds fields. Give their area-weighted global mean instead.")
    scalars = {key: coord for key, coord in array.coords.items() if not coord.ndim}
    shared = {label_key(key): str(coord.values) for key, coord in scalars.items()}
    shared |= {"variable": str(array.name), "unit": str(array.attrs.get("units", ""))}
    labels = {label_key(dim): _as_text(array[dim].values) for dim in dims}

    def read(position: tuple[int, ...]) -> Record:
        return Record(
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
