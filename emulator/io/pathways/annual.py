"""From time stamps and values to one value for each of consecutive years."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from emulator.base.arrays import Array
from emulator.base.messages import EmulatorError
from emulator.io.cf.view import NO_VALUE

MONTH_DAYS = np.array([31, 28.25, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
SLACK = 1e-6  # years: more than the rounding of a time, and less than a minute
ONE_DAY = 1 / 365  # years
HALF_AN_HOUR = ONE_DAY / 48
# What data centres write for a missing value: -99, -99.9, -999, -9999 and the like.
MISSING_CODES = [
    -float(f"{'9' * digits}.{'9' * decimals}") for digits in range(2, 7) for decimals in range(4)
]


@dataclass(frozen=True, eq=False)
class Record:
    """A series as its source has it."""

    times: Array | None  # (steps,) years with their fraction
    values: Array  # (steps,) NaN where missing
    place: Callable[[int], str]  # names a step in a message
    on_edges: bool = False  # the values belong to the instants between steps
    month_days: Array = field(default_factory=MONTH_DAYS.copy)
    notes: tuple[str, ...] = ()
    index_start: int | None = None  # of a pandas index that may count model years


@dataclass(frozen=True, eq=False)
class AnnualValues:
    """One value for each of consecutive years, in the source's own units."""

    years: Array | None  # (years,) int64; None if the source gives none
    values: Array  # (years,) float64
    source: str
    notes: tuple[str, ...]
    index_start: int | None = None  # the first year, if there are none and the user gives none


class _Points(NamedTuple):
    times: Array
    values: Array


def annual_values(record: Record, source: str) -> AnnualValues:
    """Check a record, and average or interpolate it to consecutive years."""
    missing = np.isnan(record.values)
    if missing.all():
        raise EmulatorError(f"{source} holds no values.")
    refuse_values(record, np.abs(record.values) >= NO_VALUE, "is a fill value")
    refuse_values(record, _missing_codes(record.values), "looks like a code for a missing value")
    if record.times is None:
        if missing.any():
            place = record.place(int(missing.argmax()))
            raise EmulatorError(f"{place}: the value is missing. Fill it in, or add the years.")
        return AnnualValues(None, record.values, source, record.notes, record.index_start)

    notes = list(record.notes)
    points = _in_order(record, record.times)
    if np.any(np.diff(_year_of(points.times)) == 0):
        annual = _average_within_years(points, record, source, notes)
    else:
        if missing.any():
            notes.append(f"{source}: {missing.sum()} missing values were skipped.")
        annual = _fill_years(points, source, notes)
        on_new_year = np.all(points.times - _year_of(points.times) < ONE_DAY)
        if record.on_edges and on_new_year and len(annual.times) > 1:
            annual = _Points(annual.times[:-1], _between(annual.values))
            notes.append(
                f"{source}: values lie on the edges of years, so neighbours were averaged."
            )
    return AnnualValues(annual.times, annual.values, source, tuple(notes))


def refuse_values(record: Record, wrong: Array, fault: str) -> None:
    """Refuse the first of the values marked as `wrong`, if there is one."""
    if wrong.any():
        step = int(wrong.argmax())
        raise EmulatorError(
            f"{record.place(step)}: {record.values[step]:g} {fault}. Correct it, or leave it "
            "empty if it is missing."
        )


def _missing_codes(values: Array) -> Array:
    """Mark values such as -999, if they lie further below all others than those lie apart."""
    is_code = np.isin(values.round(3), MISSING_CODES)  # rounded, as they may have been float32
    others = values[~is_code & ~np.isnan(values)]
    if len(others) < 2:
        return np.full(len(values), False)
    return np.asarray(is_code & (others.min() - values > np.ptp(others)))


def stamped_at_end(record: Record) -> Record:
    """Move dates that mark the end of their step, such as 1 January 1951 for 1950, into it."""
    if record.times is None:
        return record
    return replace(record, times=record.times - HALF_AN_HOUR)


def _year_of(times: Array) -> Array:
    return np.asarray(np.floor(times + SLACK), "i8")


def _between(values: Array) -> Array:
    return np.asarray((values[:-1] + values[1:]) / 2)


def _in_order(record: Record, times: Array) -> _Points:
    """Sort the values that are present by time, and drop exact repeats."""
    present = np.flatnonzero(~np.isnan(record.values))
    steps = present[np.argsort(times[present], kind="stable")]
    repeated = np.diff(times[steps]) == 0
    clashes = steps[1:][repeated & (np.diff(record.values[steps]) != 0)]
    if clashes.size:
        step = int(clashes[0])
        raise EmulatorError(
            f"{record.place(step)}: a second, different value for {int(times[step])}. "
            "Remove one, or add a column such as run_id that tells the series apart."
        )
    steps = steps[np.r_[True, ~repeated]]
    return _Points(times[steps], record.values[steps])


def _fill_years(points: _Points, source: str, notes: list[str]) -> _Points:
    years = _year_of(points.times)
    every = np.arange(years[0], years[-1] + 1)
    if len(every) == len(years):
        return _Points(every, points.values)
    notes.append(
        f"{source}: {len(every) - len(years)} of {len(every)} years were interpolated "
        f"linearly, between values up to {np.diff(years).max()} years apart."
    )
    return _Points(every, np.interp(every, years, points.values))


def _average_within_years(
    points: _Points, record: Record, source: str, notes: list[str]
) -> _Points:
    """Average months, or the equal parts of a year that FaIR can step in, over whole years."""
    if record.on_edges:
        points = _Points(_between(points.times), _between(points.values))
        notes.append(f"{source}: values lie on the edges of steps, so neighbours were averaged.")
    parts = _parts_of_a_year(points.times)
    weights = record.month_days if parts == 12 else np.ones(parts)
    name = "months" if parts == 12 else "steps"

    first = int(_year_of(points.times[0]))
    part = np.floor((points.times - first + SLACK) * parts).astype("i8")
    size = (part[-1] // parts + 1) * parts
    counts = np.bincount(part, minlength=size).reshape(-1, parts)
    sums = np.bincount(part, points.values, size).reshape(-1, parts)
    whole = np.asarray(counts.all(axis=1))
    broken = np.flatnonzero(~whole[1:-1]) + 1  # the first and last year may be partial
    if broken.size or not whole.any():
        raise EmulatorError(
            f"{source} has several values a year, but not all {parts} {name} of "
            f"{first + min(broken, default=0)}. Give them all, or one value a year."
        )
    dropped = "" if whole.all() else "; partial years were dropped"
    notes.append(f"{source}: {name} were averaged to years{dropped}.")
    means = sums[whole] / counts[whole]
    return _Points(first + np.flatnonzero(whole), means @ weights / weights.sum())


def _parts_of_a_year(times: Array) -> int:
    """Return 2 for half-years, 4 for quarters and so on, and 12 for anything finer or uneven."""
    gaps = np.diff(times)
    if not len(gaps):
        return 12
    parts = round(1 / float(np.median(gaps)))
    is_even = np.all(np.abs(gaps * parts - 1) < 0.1)
    return parts if is_even and parts < 12 else 12
