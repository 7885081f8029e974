"""One value for each year, from whatever steps a source has.

A source gives `Steps`: months, years or decades, in any order and with gaps. They are checked, and
averaged or interpolated to a `Series`. Files seldom say whether temperatures are anomalies or
absolute, and their unit does not, so their size tells.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.core.messages import EmulatorError, log, option
from emulator.core.years import cut
from emulator.io.cf.view import NO_VALUE
from emulator.io.codes import CODES_IN_SERIES

MONTH_DAYS = np.array([31, 28.25, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
SLACK = 1e-6  # years: more than the rounding of a time, and less than a minute
ONE_DAY = 1 / 365  # years
HALF_AN_HOUR = ONE_DAY / 48
SMALLEST_CODE = 9.9
ABSURD = 1e6  # times the size of all other values

ZERO_CELSIUS = 273.15
KELVIN_RANGE = (180, 350)
CELSIUS_RANGE = (-20, 40)  # of anomalies too
# Warming starts near zero, however far it goes, and no ESM's global mean is below 11 °C.
HIGHEST_START_OF_ANOMALIES = 8
LOWEST_CELSIUS = 11
LARGEST_STEP = 8  # K. No global mean falls or rises so far within a year.
LARGEST_RANGE = 20  # K. A pathway that spans more is in tenths of a degree, or in °F.
SPIKE = 1.0  # K. An eruption may cool so much in a year, but the world takes longer to recover.
SPIKE_YEARS = 10  # between the values of a table in which a spike can be told from an overshoot


@dataclass(frozen=True, eq=False)
class Series:
    """One value for each of consecutive years: a pathway, or a predictor of the user's own."""

    years: range | None  # None if the source gives none
    values: Array  # (years,) float64. A pathway is in K, and a predictor in its own units.
    source: str  # what messages call it
    notes: tuple[str, ...] = ()
    absolute: bool = False  # it is a pathway of absolute temperatures, and not of anomalies
    index_start: int | None = None  # of a pandas index that may count model years

    @property
    def span(self) -> range:
        """Its years, which it must have."""
        if self.years is None:
            raise EmulatorError(
                f"{self.source} has no years. Add a column or a coordinate named year."
            )
        return self.years

    def during(self, years: range) -> Array:
        return cut(self.values, self.span, years)

    def dated(self, first_year: int | None, wanted: range | None) -> "Series":
        """Give it years if it has none: from `first_year`, or the `wanted` ones if they fit."""
        count = len(self.values)
        if self.years is not None:
            if first_year not in (None, self.years.start):
                raise EmulatorError(
                    f"{self.source} has its own years, from {self.years.start}. Drop "
                    f"{option('first_year')}; {option('years')} cuts a driver."
                )
            return self
        if first_year is None and wanted is not None and len(wanted) == count:
            first_year = wanted.start
        if first_year is None and self.index_start is not None:
            first_year = self.index_start
            log.warning(f"{self.source}: its index was taken as years, from {first_year}.")
        if first_year is None:
            raise EmulatorError(
                f"{self.source} has {count} values but no years. Give the year of the first with "
                f"{option('first_year')}, or add a column named year."
            )
        return replace(self, years=range(first_year, first_year + count))


@dataclass(frozen=True, eq=False)
class Steps:
    """A series as its source has it."""

    times: Array | None  # (steps,) years with their fraction
    values: Array  # (steps,) NaN where missing
    place: Callable[[int], str]  # names a step in a message
    on_edges: bool = False  # the values belong to the instants between steps
    month_days: Array = field(default_factory=MONTH_DAYS.copy)
    notes: tuple[str, ...] = ()
    index_start: int | None = None  # of a pandas index that may count model years
    thousands_doubt: str = ""  # why a mark in its numbers may not be the decimal one


class _Points(NamedTuple):
    times: Array
    values: Array


def temperature_series(steps: Steps, source: str) -> Series:
    """Check that the steps hold global-mean temperatures, and make it annual and in K."""
    present = np.sort(steps.values[~np.isnan(steps.values)])
    if not len(present):
        raise EmulatorError(f"{source} holds no values.")
    in_kelvin = present[len(present) // 2] > 150  # the median, which a few wrong values leave alone
    low, high = KELVIN_RANGE if in_kelvin else CELSIUS_RANGE
    outside = (steps.values < low) | (steps.values > high)
    if len(set(steps.values[outside])) > max(1, len(present) / 10):  # too many to be slips
        raise _other_units(source, present)
    fault = "does not fit a series of global-mean temperatures in K or °C"
    _refuse_values(steps, outside, fault)
    _refuse_values(steps, _out_of_line(steps), fault)
    lowest = present[0]
    if HIGHEST_START_OF_ANOMALIES <= lowest < LOWEST_CELSIUS:
        raise EmulatorError(
            f"{source}: its lowest value, {lowest:.1f}, could be an anomaly or absolute °C. "
            "Give absolute values in K, or anomalies that include the earlier years."
        )

    series = replace(_annual(steps, source), absolute=bool(lowest >= LOWEST_CELSIUS))
    if not in_kelvin and np.ptp(series.values) > LARGEST_RANGE:
        raise _other_units(source, present)
    if in_kelvin or not series.absolute:
        return series
    note = f"{source}: by their size, the values were taken as absolute °C."
    return replace(series, values=series.values + ZERO_CELSIUS, notes=(*series.notes, note))


def _other_units(source: str, values: Array) -> EmulatorError:
    return EmulatorError(
        f"{source} holds values from {values.min():g} to {values.max():g}, which is not the size "
        "of global-mean temperatures. Give all as anomalies in K, or all as absolute K or °C, and "
        "not in °F, tenths or hundredths."
    )


def predictor_series(steps: Steps, source: str) -> Series:
    """Check the steps of any quantity, whose size says nothing, and make them annual."""
    if steps.thousands_doubt:
        raise EmulatorError(
            f"{source} holds {steps.thousands_doubt}, which may have a thousands mark. Save the "
            "numbers without one, and with a decimal point."
        )
    return _annual(steps, source)


def _annual(steps: Steps, source: str) -> Series:
    """Check the steps, and average or interpolate them to consecutive years."""
    missing = np.isnan(steps.values)
    if missing.all():
        raise EmulatorError(f"{source} holds no values.")
    _refuse_values(steps, np.abs(steps.values) >= NO_VALUE, "is a fill value")
    _refuse_values(steps, _missing_codes(steps.values), "looks like a code for a missing value")
    if steps.times is None:
        if missing.any():
            place = steps.place(int(missing.argmax()))
            raise EmulatorError(f"{place}: the value is missing. Fill it in, or add the years.")
        return Series(None, steps.values, source, steps.notes, index_start=steps.index_start)

    notes = list(steps.notes)
    points = _in_order(steps, steps.times)
    if np.any(np.diff(_year_of(points.times)) == 0):
        annual = _average_within_years(points, steps, source, notes)
    else:
        if missing.any():
            notes.append(f"{source}: {missing.sum()} missing values were skipped.")
        annual = _fill_years(points, source, notes)
        on_new_year = np.all(points.times - _year_of(points.times) < ONE_DAY)
        if steps.on_edges and on_new_year and len(annual.times) > 1:
            annual = _Points(annual.times[:-1], _between(annual.values))
            notes.append(
                f"{source}: values lie on the edges of years, so neighbours were averaged."
            )
    years = range(annual.times[0], annual.times[-1] + 1)
    return Series(years, annual.values, source, tuple(notes))


def _refuse_values(steps: Steps, wrong: Array, fault: str) -> None:
    """Refuse the first of the values marked as `wrong`, if there is one."""
    if wrong.any():
        step = int(wrong.argmax())
        raise EmulatorError(
            f"{steps.place(step)}: {steps.values[step]:g} {fault}. Correct it, or leave it "
            "empty if it is missing."
        )


def _missing_codes(values: Array) -> Array:
    """Mark codes such as -999 that lie further from the other values than those lie apart.

    Any value that dwarfs all others is such a code too.
    """
    if not np.any(np.abs(values) > SMALLEST_CODE):  # as in most pathways
        return np.full(len(values), False)
    is_code = np.isin(values.astype("f4"), CODES_IN_SERIES)
    sizes = np.unique(np.abs(values[np.abs(values) > 0]))
    if len(sizes) > 2 and sizes[-1] > ABSURD * sizes[-2]:
        is_code |= np.abs(values) == sizes[-1]
    others = values[~is_code & ~np.isnan(values)]
    if len(others) < 2:
        return np.asarray(is_code & (values <= -99))
    distance = np.maximum(others.min() - values, values - others.max())
    return np.asarray(is_code & (distance > np.ptp(others)))


def stamped_at_end(steps: Steps) -> Steps:
    """Move dates that mark the end of their step, such as 1 January 1951 for 1950, into it."""
    if steps.times is None:
        return steps
    return replace(steps, times=steps.times - HALF_AN_HOUR)


def _year_of(times: Array) -> Array:
    return np.asarray(np.floor(times + SLACK), "i8")


def _between(values: Array) -> Array:
    return np.asarray((values[:-1] + values[1:]) / 2)


def _in_order(steps: Steps, times: Array) -> _Points:
    """Sort the values that are present by time, and drop exact repeats."""
    present = np.flatnonzero(~np.isnan(steps.values))
    order = present[np.argsort(times[present], kind="stable")]
    repeated = np.diff(times[order]) == 0
    clashes = order[1:][repeated & (np.diff(steps.values[order]) != 0)]
    if clashes.size:
        step = int(clashes[0])
        raise EmulatorError(
            f"{steps.place(step)}: a second, different value for {int(times[step])}. "
            "Remove one, or add a column such as run_id that tells the series apart."
        )
    order = order[np.r_[True, ~repeated]]
    return _Points(times[order], steps.values[order])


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


def _average_within_years(points: _Points, steps: Steps, source: str, notes: list[str]) -> _Points:
    """Average months, or the equal parts of a year that FaIR can step in, over whole years."""
    if steps.on_edges:
        points = _Points(_between(points.times), _between(points.values))
        notes.append(f"{source}: values lie on the edges of steps, so neighbours were averaged.")
    parts = _parts_of_a_year(points.times)
    weights = steps.month_days if parts == 12 else np.ones(parts)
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


def _out_of_line(steps: Steps) -> Array:
    """Mark temperatures that no climate could give: a typing error, or a code such as 0 among °C.

    They are reached by a leap, or stand out for a step or two from their neighbours on both sides.
    """
    wrong = np.full(len(steps.values), False)
    times = np.arange(len(wrong)) if steps.times is None else steps.times
    order = np.flatnonzero(~np.isnan(steps.values))
    order = order[np.argsort(times[order], kind="stable")]
    if len(order) < 3:
        return wrong
    values = steps.values[order]
    gaps = np.diff(times[order]).round()
    changes = np.abs(np.diff(values))
    if changes.max() <= SPIKE:
        return wrong
    if not gaps.all():  # months have seasons, so only their own year can judge them
        years = np.split(values, np.flatnonzero(np.diff(_year_of(times[order]))) + 1)
        departures = np.concatenate([year - np.median(year) for year in years])
        wrong[order] = np.abs(departures) > LARGEST_STEP
        return wrong

    # Of the two ends of a leap, blame the one that is further from the typical value.
    leaps = np.flatnonzero((changes > LARGEST_STEP) & (gaps <= 1))
    distance = np.abs(values - np.sort(values)[len(values) // 2])
    wrong[order[leaps + (distance[leaps + 1] >= distance[leaps])]] = True

    # The swings of a regional mean make each step large.
    spike = max(SPIKE, 10 * float(np.median(changes)))
    if gaps.max() <= SPIKE_YEARS:
        around = np.lib.stride_tricks.sliding_window_view(np.pad(values, 2, "edge"), 5)
        is_apart = np.abs(values - np.median(around, axis=1)) > spike
        leaps_back = np.convolve(changes > spike, np.ones(4))[1:-1] > 1
        wrong[order[is_apart & leaps_back]] = True
    return wrong
