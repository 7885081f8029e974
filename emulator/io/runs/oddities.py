"""Warn of values that no climate has: fill values, empty steps, and sizes unfit for their units.

The reader shows each block of values to a `Survey`, which keeps a few numbers for each time step.
Those are judged once all is read. Nothing here changes a value.
"""

import re
import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from emulator.base.arrays import Array
from emulator.base.messages import counted, listing, warn
from emulator.domain.grid import Grid
from emulator.domain.units import conversion, is_temperature, is_water_flux
from emulator.io.flags import option
from emulator.io.runs.fields import Field, described, grouped
from emulator.io.runs.timeline import ANNUAL, MONTHLY, date_text
from emulator.io.runs.variables import ONE_YEAR, SURFACE_TEMPERATURES, is_precipitation

_NINES = [float("9" * whole + "." + "9" * part) for whole in range(2, 11) for part in range(4)]
_INTEGER_ENDS = [2**15 - 1, 2**15, 2**16 - 1, 2**31]
_SIZES = [*_NINES, *_INTEGER_ENDS, 888, 8888, *10.0 ** np.arange(8, 19)]
FILLS = np.array([*_SIZES, *np.negative(_SIZES), -9.9, -9.99], "f4")

COLDEST_AIR = 175.0  # K: the record is 184, and a fill of -99 °C is 174
HOTTEST_AIR = 360.0
SURFACE_PRESSURES = (25_000.0, 120_000.0)  # Pa, from above the highest summit to below any sea
PASCALS = {"Pa": 1.0, "hPa": 100.0, "mbar": 100.0, "kPa": 1000.0}
WETTEST_DAY = 2000.0  # mm; records for longer spells fall about as the root of their length
WETTEST_CLIMATE = 50.0  # mm/day
DRIEST_CLIMATE = 0.015  # mm/day: a thousandth of a rain forest's
DRIEST_WET_STEP = 0.02  # mm/day: even a desert has a step above this
THINNED_CELLS = 512  # enough for a mean that only has to be roughly right
ENOUGH_STEPS = 10
DECLARE = "If it marks missing data, declare it as the variable's _FillValue."


class Steps(NamedTuple):
    """Some time steps of one field. All arrays are (steps,), and values in the file's units."""

    position: Array
    month: Array
    least: Array
    greatest: Array
    mean: Array
    size: Array  # the mean absolute value


class _Stuck(NamedTuple):
    cells: Array
    values: Array


def _is_air_temperature(field: Field) -> bool:
    named = re.fullmatch(SURFACE_TEMPERATURES, field.name, re.I)
    return bool(named) and is_temperature(field.units)


def _mm_per_day(field: Field) -> float:
    """Return the factor that turns precipitation into mm/day, or 0 for any other variable."""
    if is_water_flux(field.units) and is_precipitation(field):
        return float(conversion(field.units, "mm/day", ONE_YEAR)[0].item())
    return 0.0


def _possible(field: Field) -> tuple[float, float]:
    """Return the least and the greatest value that the Earth allows, in the file's units."""
    if _is_air_temperature(field):
        scale, offset = conversion("K", field.units, ONE_YEAR)
        return COLDEST_AIR * scale.item() + offset, HOTTEST_AIR * scale.item() + offset
    if field.units in PASCALS and re.fullmatch("psl?|sp|msl|slp", field.name, re.I):
        least, greatest = np.divide(SURFACE_PRESSURES, PASCALS[field.units])
        return least, greatest
    if factor := _mm_per_day(field):
        return -np.inf, WETTEST_DAY / np.sqrt(field.time.spacing or 1) / factor
    return -np.inf, np.inf


def _fits_units(field: Field, steps: Steps) -> bool:
    """Judge a field by its usual values, so that a stray one does not put the units in doubt."""
    least, greatest = _possible(field)
    if not least < np.median(steps.mean) < greatest:
        return False
    factor = _mm_per_day(field)
    wettest = steps.greatest.max() * factor
    if wettest == 0:
        return True
    usual = np.median(steps.mean) * factor
    may_be_rare = re.search("sn|prc|prec[cl]", field.name, re.I)  # only a part of precipitation
    # Deserts are as dry as this too, but not all the time.
    is_a_thousandth = (
        steps.mean.mean() * factor < DRIEST_CLIMATE
        and wettest < greatest * factor / 1000
        and not may_be_rare
    )
    return bool(usual < WETTEST_CLIMATE and wettest > DRIEST_WET_STEP and not is_a_thousandth)


def _date(field: Field, month: int) -> str:
    is_annual = (field.time.spacing or ANNUAL) > 2 * MONTHLY
    return date_text(month, ANNUAL if is_annual else MONTHLY)


def _wrong_units(seen: dict[Field, Steps]) -> Iterator[str]:
    odd = [field for field, steps in seen.items() if not _fits_units(field, steps)]
    if odd:
        name = odd[0].name
        least = min(seen[field].least.min() for field in odd)
        greatest = max(seen[field].greatest.max() for field in odd)
        mean = np.concatenate([seen[field].mean for field in odd]).mean()
        yield (
            f"{described(odd)}: {name} runs from {least:.4g} to {greatest:.4g} and averages about "
            f"{mean:.3g}, which does not fit its units {odd[0].units!r}. Check the file's fill "
            f"value, or give the true units with {option('units', f'{name}=UNITS')}."
        )


def _stray_value(seen: dict[Field, Steps], end: str) -> Iterator[str]:
    """Look at a variable's "least" or "greatest" value, where a fill value would show."""
    sign = 1 if end == "greatest" else -1
    extremes = {field: sign * getattr(steps, end) for field, steps in seen.items()}
    field = max(extremes, key=lambda field: extremes[field].max())
    step = extremes[field].argmax()
    value = getattr(seen[field], end)[step]
    snapshot = field.snapshot(seen[field].position[step])
    others = np.concatenate([snapshot, *(np.r_[s.least, s.greatest] for s in seen.values())])
    others = others[sign * others < sign * value]

    least, greatest = _possible(field)
    is_impossible = not least <= value <= greatest and _fits_units(field, seen[field])
    is_apart = False
    if len(others) >= ENOUGH_STEPS and np.ptp(others) > 0:
        gap_in_ranges = np.abs(others - value).min() / np.ptp(others)
        is_apart = gap_in_ranges > (0.25 if np.float32(value) in FILLS else 1000)
    if is_impossible or is_apart:
        holders = [other for other in seen if extremes[other].max() == sign * value]
        place = field.grid.place(int(np.nanargmin(np.abs(snapshot - value))))
        why = "far from all its other values" if is_apart else "which is impossible"
        yield (
            f"{described(holders)}: {field.name} is {value:g} {field.units} at {place} in "
            f"{_date(field, seen[field].month[step])}, {why}. {DECLARE}"
        )


def _steps_of_zeros(seen: dict[Field, Steps], cells: int) -> Iterator[str]:
    """Look for steps that are 0 everywhere, in a calendar month that is otherwise far from 0.

    A dry region may have no rain at all, but then it also has steps with very little.
    """
    fields = [field for field, steps in seen.items() for _ in steps.month]
    steps = Steps(*map(np.concatenate, zip(*seen.values(), strict=True)))
    is_zero = (steps.least == 0) & (steps.greatest == 0)
    suspect = np.zeros_like(is_zero)
    for month in np.unique(steps.month[is_zero] % 12):
        in_month = steps.month % 12 == month
        sizes = steps.size[in_month & ~is_zero]
        if len(sizes) >= ENOUGH_STEPS - 1:
            is_steady = sizes.mean() > 4 * sizes.std() and sizes.min() > 0.3 * sizes.mean()
            if is_steady or (_is_air_temperature(fields[0]) and cells >= 20):
                suspect |= in_month & is_zero
    if suspect.any():
        found = np.flatnonzero(suspect)
        dates = dict.fromkeys(_date(fields[step], steps.month[step]) for step in found)
        yield (
            f"{described(fields[step] for step in found)}: {fields[0].name} is 0 everywhere in "
            f"{listing(dates, 3)}, unlike at other times. The file may be damaged or unfinished: "
            "fetch or write it again."
        )


def _at_one_fill(field: Field, values: Array) -> Array:
    """Return the columns of values (steps, cells) that hold one usual fill value throughout."""
    # A cell may well be 99% ice-covered, or without rain, for ever.
    fills = FILLS[(FILLS < 0) | (FILLS > 100)]
    fills = np.append(fills, 0) if _is_air_temperature(field) else fills
    first = values[0].astype("f4")
    # Few fills lie within the range of sound values, and looking for all takes longer than reading.
    fills = fills[(fills >= first.min()) & (fills <= first.max())]
    columns = np.flatnonzero(np.isin(first, fills))
    is_constant: Array = (values[:, columns] == values[0, columns]).all(0)
    return columns[is_constant]


def _stuck_cells(field: Field, stuck: _Stuck, grid: Grid) -> str:
    place = grid.place(grid.index[stuck.cells[0]])
    return (
        f"{field.source.name}: {field.name} is {stuck.values[0]:g} {field.units} at all times in "
        f"{counted(len(stuck.cells), 'cell')}, such as that at {place}. {DECLARE}"
    )


class Survey:
    """What the values of each field were like. Several threads may add to it."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self._steps: dict[Field, list[Steps]] = {}
        self._stuck: dict[Field, _Stuck] = {}  # the cells that have held one fill value so far
        self._lock = threading.Lock()

    def add(self, field: Field, position: Array, month: Array, values: Array, cells: Array) -> None:
        """Look at values (steps, cells) in the file's units. `cells` numbers their columns."""
        if not len(cells):
            return
        thinned = values[:, :: 1 + len(cells) // THINNED_CELLS].astype("f8")
        steps = Steps(
            position, month, values.min(1), values.max(1), thinned.mean(1), np.abs(thinned).mean(1)
        )
        same = _at_one_fill(field, values)
        stuck = _Stuck(cells[same], values[0, same])
        with self._lock:
            self._steps.setdefault(field, []).append(steps)
            still = np.isin(stuck.cells, self._stuck.get(field, stuck).cells)
            self._stuck[field] = _Stuck(stuck.cells[still], stuck.values[still])

    def _in_order(self, field: Field) -> Steps:
        steps = Steps(*map(np.concatenate, zip(*self._steps[field], strict=True)))
        _, order = np.unique(steps.position, return_index=True)
        return Steps(*(column[order] for column in steps))

    def holders_of_extremes(self, name: str) -> tuple[Field, Field]:
        """Return the fields that hold a variable's least and its greatest value."""
        seen = {field: self._in_order(field) for field in self._fields() if field.name == name}
        lowest = min(seen, key=lambda field: seen[field].least.min())
        highest = max(seen, key=lambda field: seen[field].greatest.max())
        return lowest, highest

    def _fields(self) -> list[Field]:
        """List the fields in an order that does not depend on which thread read first."""
        return sorted(self._steps, key=lambda field: (field.name, field.source.name, field.part))

    def _complaints(self, fields: list[Field]) -> Iterator[str]:
        """Yield what is wrong with one variable in one unit, the most telling first."""
        seen = {field: self._in_order(field) for field in fields}
        yield from _steps_of_zeros(seen, self.grid.size)
        for field, steps in seen.items():
            if len(self._stuck[field].cells) and len(steps.month) >= ENOUGH_STEPS:
                yield _stuck_cells(field, self._stuck[field], self.grid)
        yield from _stray_value(seen, "least")
        yield from _stray_value(seen, "greatest")
        yield from _wrong_units(seen)

    def warn_of_oddities(self) -> None:
        """Warn once for each variable, as one fault has several symptoms."""
        for fields in grouped(self._fields(), lambda field: (field.name, field.units)).values():
            if complaint := next(self._complaints(fields), None):
                warn(complaint)
