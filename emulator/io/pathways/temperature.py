"""Tell by their size whether global-mean temperatures are anomalies, °C or K."""

from dataclasses import dataclass

import numpy as np

from emulator.base.arrays import Array
from emulator.base.messages import EmulatorError
from emulator.io.pathways.annual import Record, annual_values, refuse_values

ZERO_CELSIUS = 273.15
KELVIN_RANGE = (180, 350)
CELSIUS_RANGE = (-20, 40)  # of anomalies too
# Warming starts near zero, however far it goes, and no ESM's global mean is below 11 °C.
HIGHEST_START_OF_ANOMALIES = 8
LOWEST_CELSIUS = 11
LARGEST_STEP = 8  # K. No global mean falls or rises so far within a year.


@dataclass(frozen=True, eq=False)
class Series:
    """One temperature for each of consecutive years."""

    years: Array | None  # int64; None if the source gives none
    values: Array  # float64: absolute K if `absolute`, else anomalies in K
    absolute: bool
    source: str
    notes: tuple[str, ...]
    index_start: int | None = None  # the first year, if there are none and the user gives none


def temperature_series(record: Record, source: str) -> Series:
    """Check that a record holds global-mean temperatures, and make it annual and in K."""
    present = np.sort(record.values[~np.isnan(record.values)])
    if not len(present):
        raise EmulatorError(f"{source} holds no values.")
    in_kelvin = present[len(present) // 2] > 150  # the median, which a few wrong values leave alone
    low, high = KELVIN_RANGE if in_kelvin else CELSIUS_RANGE
    outside = (record.values < low) | (record.values > high)
    fault = "does not fit a series of global-mean temperatures in K or °C"
    refuse_values(record, outside, fault)
    refuse_values(record, _sudden_drops(record), fault)
    lowest = present[0]
    if HIGHEST_START_OF_ANOMALIES <= lowest < LOWEST_CELSIUS:
        raise EmulatorError(
            f"{source}: its lowest value, {lowest:.1f}, could be an anomaly or absolute °C. "
            "Give absolute values in K, or anomalies that include the earlier years."
        )

    annual = annual_values(record, source)
    absolute = bool(lowest >= LOWEST_CELSIUS)
    values = annual.values
    notes = annual.notes
    if absolute and not in_kelvin:
        values = values + ZERO_CELSIUS
        notes += (f"{source}: by their size, the values were taken as absolute °C.",)
    return Series(annual.years, values, absolute, source, notes, annual.index_start)


def _sudden_drops(record: Record) -> Array:
    """Mark a lowest value that stands for a missing one: -9.99 among anomalies, or 0 among °C."""
    lowest = np.nanmin(record.values)
    is_lowest: Array = record.values == lowest
    others = record.values[record.values > lowest]
    is_apart = len(others) > 1 and others.min() - lowest > LARGEST_STEP
    if is_apart and _has_neighbour_within_a_year(record, is_lowest):
        return is_lowest
    return np.zeros_like(is_lowest)


def _has_neighbour_within_a_year(record: Record, marked: Array) -> bool:
    """A table of a few far-apart years may really jump from a marked value to the others."""
    if record.times is None:
        return True
    present = np.flatnonzero(~np.isnan(record.values))
    steps = present[np.argsort(record.times[present])]
    gaps = np.diff(record.times[steps])[np.diff(marked[steps])]
    return bool(gaps.min().round() <= 1)
