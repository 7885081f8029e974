"""Warn of values that no climate has: fill values, empty steps, and sizes unfit for their units.

The reader shows each block of values to a `Survey`, which keeps a few numbers for each time step.
Those are judged once all is read. Nothing here changes a value.
"""

import threading
from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import prod, sqrt
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.core.grid import Grid
from emulator.core.messages import counted, listing, option, warn
from emulator.core.samples import FEWEST_SAMPLES, Run
from emulator.core.threads import serial_blas
from emulator.core.units import ONE_YEAR, conversion, is_temperature, is_water_flux, possible_values
from emulator.core.variables import ADDITIVE, AIR, RAIN
from emulator.io.runs.fields import Field, described, grouped
from emulator.io.runs.timeline import ANNUAL, MONTHLY, Timeline, date_text
from emulator.io.runs.variables import is_precipitation, quantity, role

_NINES = [float("9" * whole + "." + "9" * part) for whole in range(2, 11) for part in range(4)]
_INTEGER_ENDS = [2**15 - 1, 2**15, 2**16 - 1, 2**31]
_SIZES = [*_NINES, *_INTEGER_ENDS, 888, 8888, *10.0 ** np.arange(8, 19)]
FILLS = np.array([*_SIZES, *np.negative(_SIZES), -9.9, -9.99], "f4")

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
    known = quantity(field)
    return bool(known and known.possible == AIR) and is_temperature(field.units)


def _mm_per_day(field: Field) -> float:
    """Return the factor that turns precipitation into mm/day, or 0 for any other variable."""
    if is_water_flux(field.units) and is_precipitation(field):
        return float(conversion(field.units, "mm/day", ONE_YEAR)[0].item())
    return 0.0


def _possible(field: Field) -> tuple[float, float]:
    """Return the least and the greatest value that the Earth allows, in the file's units."""
    known = quantity(field)
    least, greatest = possible_values(known, field.units)
    if is_precipitation(field):  # records for longer spells fall about as the root of their length
        return -np.inf, greatest / np.sqrt(field.time.spacing or 1)
    # The limits of other kinds are judged where values are clipped to them.
    return (least, greatest) if known and known.kind == ADDITIVE else (-np.inf, np.inf)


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
    may_be_rare = role(field) != RAIN  # only a part of precipitation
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
    place = grid.place(stuck.cells[0])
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
        """Look at values (steps, cells) in the file's units. `cells` are the grid's points."""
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
        yield from _steps_of_zeros(seen, prod(self.grid.shape))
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


# --- Do the runs look like those of one model? Files without labels can only be judged by their
# data.
#
# Training takes all that the global mean does not explain for weather. So an offset between two
# runs, or a jump where two files were joined, would widen every ensemble.

COMMON_START = range(1850, 2021)  # in these years a model's history and scenarios are all alike
FIRST_YEARS = 5
EARLY_YEARS = 20
JUMP = 3.0  # standard deviations, in the median cell; a large eruption reaches 2
JUMP_WINDOW = 5  # years on each side
MAD_TO_SD = 1.4826
REMEDY = "Check that they are of one model and processed alike, or train on them separately."


def _median_size(differences: Array, spread: Array, values: Array) -> Array:
    """Return |differences| / spread in the median cell, of those that vary beyond round-off."""
    varies = spread > 1e-5 * np.abs(values).max(0)
    if not varies.any():
        return np.zeros(differences.shape[:-1])
    return np.asarray(np.median(np.abs(differences[..., varies]) / spread[varies], axis=-1))


def _limit(years: int) -> float:
    """Return the offset, in standard deviations, that neither scenarios nor chance explain."""
    return 0.7 + 4 / sqrt(years)


def offset_in_common_years(first: Run, second: Run, values: Array) -> float:
    """Return how far two runs lie apart from the start, in standard deviations, or 0 if not far.

    values: (samples, cells) annual means of one variable.
    """
    start = max(first.years[0], second.years[0])
    years = np.arange(start, min(first.years[-1], second.years[-1], start + 2 * EARLY_YEARS) + 1)
    if start not in COMMON_START or len(years) < FEWEST_SAMPLES:
        return 0.0
    ours, theirs = (values[run.samples[years - run.years[0]]] for run in (first, second))
    differences = ours.astype("f8") - theirs
    # Year-to-year changes show the variability without the trend. Each change of a difference is
    # made of four values, and so has twice their standard deviation.
    spread = np.diff(differences, axis=0).std(0) / 2
    # Runs that only warm at different rates are apart on average, but not at the start.
    means = np.array([differences.mean(0), differences[:FIRST_YEARS].mean(0)])
    offset = _median_size(means, spread, ours).min()
    return float(offset) if offset > _limit(FIRST_YEARS) else 0.0


def offset_at_equal_warming(runs: Sequence[Run], values: Array) -> tuple[Run, Run, float]:
    """Return the two runs that lie farthest apart once the global mean is allowed for.

    The third result is their offset in standard deviations, or 0 if it is not far.
    """
    warming = np.concatenate([run.global_mean for run in runs])
    terms = np.vander(warming - warming.mean(), 3)
    pooled = values[np.concatenate([run.samples for run in runs])].astype("f8")
    with serial_blas():  # waking its threads takes longer than a fit of three terms
        residuals = pooled - terms @ np.linalg.lstsq(terms, pooled)[0]
    by_run = np.split(residuals, np.cumsum([len(run.years) for run in runs])[:-1])
    spread = np.concatenate([part - part.mean(0) for part in by_run]).std(0)
    # A bias is there from the first years on, while the effects of a scenario build up.
    offsets = np.array([[part.mean(0), part[:EARLY_YEARS].mean(0)] for part in by_run])
    outlier = int(_median_size(offsets, spread, pooled).min(1).argmax())
    distances = _median_size(offsets - offsets[outlier], spread, pooled).min(1)
    first, second = (runs[n] for n in sorted([outlier, int(distances.argmax())]))
    is_far = distances.max() > _limit(min(len(first.years), len(second.years)))
    return first, second, float(distances.max()) if is_far else 0.0


def warn_of_unlike_runs(runs: Sequence[Run], annual: dict[str, Array]) -> None:
    """annual: {variable: (samples, cells)}, the annual means at some cells."""
    runs = [run for run in runs if len(run.years) >= FEWEST_SAMPLES]
    if len(runs) < 2:
        return
    for name, values in annual.items():
        pairs = [(*pair, offset_in_common_years(*pair, values)) for pair in pairwise(runs)]
        pairs.append(offset_at_equal_warming(runs, values))
        first, second, offset = max(pairs, key=lambda pair: pair[2])
        if offset:
            warn(
                f"Runs {first.name} and {second.name} have different climates: {name} differs by "
                f"{offset:.1f} times its variability in the median cell, which would be taken for "
                f"weather or warming. {REMEDY}"
            )
            return


def jump_sizes(values: Array, joins: Array) -> Array:
    """Return how far the change at each join exceeds the ordinary, as a share of the limit.

    values: (years, cells). joins: the years, counted from 0, with which a file begins. The change
    is that from the few years before to the few after, in the median cell.
    """
    window = int(np.clip(len(values) // 10, 1, JUMP_WINDOW))
    means = np.lib.stride_tricks.sliding_window_view(values, window, axis=0).mean(-1, "f8")
    changes = means[window:] - means[:-window]
    years = window + np.arange(len(changes))
    ordinary = np.abs(years[:, None] - joins).min(1) >= window
    if ordinary.mean() < 0.5:  # then the files are short, and most of their joins will be sound
        ordinary[:] = True
    changes -= np.median(changes[ordinary], axis=0)
    spread = MAD_TO_SD * np.median(np.abs(changes[ordinary]), axis=0)
    sizes = _median_size(changes, spread, values)
    # With few cells, or alike ones, the median cell is noisy: then a jump has to be larger.
    usual = np.median(sizes[ordinary])
    noise = MAD_TO_SD * np.median(np.abs(sizes[ordinary] - usual))
    limit = max(JUMP, usual + 8 * noise) * (1 + 10 / len(values))
    return np.asarray(np.interp(joins, years, sizes, left=0, right=0) / limit)


def _jump(run: Run, line: Timeline, values: Array) -> str | None:
    steps = 1 + np.flatnonzero(np.diff(line.piece))  # those with which a file begins
    if not len(steps) or len(run.years) < 2 * FEWEST_SAMPLES:
        return None
    nearest_new_year = (line.month[steps] + (0 if line.step == ANNUAL else 6)) // 12
    sizes = jump_sizes(values[run.samples], nearest_new_year - run.years[0])
    worst = sizes.argmax()
    if sizes[worst] <= 1:
        return None
    before = line.field_at(steps[worst] - 1).source.name
    after = line.field_at(steps[worst]).source.name
    return (
        f"{line.name} jumps in {nearest_new_year[worst]}, where {after} follows {before}, far more "
        "than in other years."
    )


def warn_of_jumps(
    runs: Sequence[Run], lines: Sequence[Sequence[Timeline]], annual: dict[str, Array]
) -> None:
    """lines: the timelines of each run. annual: as in `warn_of_unlike_runs`."""
    jumps = {}
    for run, own_lines in zip(runs, lines, strict=True):
        found = (_jump(run, line, annual[line.name]) for line in own_lines if line.name in annual)
        if jump := next(filter(None, found), None):
            jumps[run.name] = jump
    if jumps:
        first, *others = jumps
        also = f" Other runs jump too: {listing(others, 3)}." if others else ""
        warn(f"In run {first}, {jumps[first]}{also} {REMEDY}")
