"""Real days, changed as little as it takes to give them new monthly means.

Temperature gets a smooth curve added, so that there is no step from one month to the next. In
each month the curve is a parabola whose mean is the month's misfit: the wanted mean minus that of
the real days. Neighbouring parabolas meet halfway between their misfits.

Rain cannot be added to, and scaling it would only make the same wet days heavier. So the month's
normal scores are first shifted by one constant, which makes more days wet or fewer, until the mean
has gone most of the way. Scaling does the rest. A bounded variable is shifted all the way.

Each cell and month is worked out alone, with sums, products and square roots in a fixed order.
These round alike on every processor, so the days are the same bits however the work is split.
"""

from math import isinf, isnan, sqrt
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.days.scores import KNOTS, LEVELS_PER_KNOT
from emulator.kernels.compiling import kernel

SPAN = 256  # days of the record that are stored and read together
SHIFT_STEP = 2.0  # knots, or 0.5 in normal scores; between steps, a straight line finds the shift
MOST_STEPS = 8
CELLS_AT_A_TIME = 32  # whose days are turned to run along time, within the processor's cache
SMALLEST_SHARE = 0.05  # a month drier than this share of the wanted mean counts as that share


class Record(NamedTuple):
    """One variable of a weather, in one tile of cells."""

    scores: Array  # (spans, tile's cells, SPAN) uint8
    tables: Array  # (tile's cells, 12, KNOTS) float32
    month: Array  # (record's days,) from 0 to 11
    rows: Array  # (cells,) the cells to work on, among the tile's
    lowest: float  # the limits of the values; infinite where there are none
    highest: float


class Months(NamedTuple):
    """Consecutive months of a member."""

    edges: Array  # (months + 1,) each month's first day, counted from 0
    real: Array  # (days,) uint32: the record's day behind each


class Cell(NamedTuple):
    """The real days of one cell, in the order in which a member reads them."""

    tables: Array  # (12 * KNOTS,) float32
    first_knot: Array  # (days,) uint32: where each day's table starts
    places: Array  # (days,) float64: each day's place in its table, in knots
    lowest: float
    highest: float


@kernel
def _empty_cell(record: Record, months: Months) -> Cell:
    first_knot = np.empty(len(months.real), np.uint32)
    for index, day in enumerate(months.real):
        first_knot[index] = record.month[day] * KNOTS
    tables = np.empty(12 * KNOTS, np.float32)
    return Cell(tables, first_knot, np.empty(len(first_knot)), record.lowest, record.highest)


@kernel
def _load(cell: Cell, record: Record, months: Months, row: int) -> None:
    for month in range(12):
        for knot in range(KNOTS):
            cell.tables[month * KNOTS + knot] = record.tables[row, month, knot]
    for index, day in enumerate(months.real):
        cell.places[index] = record.scores[day // SPAN, row, day % SPAN] / LEVELS_PER_KNOT


@kernel
def _read_month(cell: Cell, first: int, stop: int, shift: float, days: Array) -> float:
    """Look up a month's days with their scores shifted, into days[first:stop]. Return their mean.

    Past the ends of a table, its end segments go on.
    """
    total = 0.0
    for day in range(np.uint64(first), np.uint64(stop)):  # unsigned, which spares an index check
        place = cell.places[day] + shift
        knot = np.uint32(min(max(place, 0.0), KNOTS - 2.0))
        below = np.float64(cell.tables[cell.first_knot[day] + knot])
        above = cell.tables[cell.first_knot[day] + knot + np.uint32(1)]
        value = min(max(below + (place - knot) * (above - below), cell.lowest), cell.highest)
        days[day] = value
        total += value
    return total / (stop - first)


@kernel
def real_means(record: Record, months: Months, means: Array) -> None:
    """Write the means of the real days to `means` (cells, months)."""
    edges = months.edges
    cell = _empty_cell(record, months)
    days = np.empty(len(months.real))
    for index, row in enumerate(record.rows):
        _load(cell, record, months, row)
        for month in range(means.shape[1]):
            means[index, month] = _read_month(cell, edges[month], edges[month + 1], 0.0, days)


@kernel
def add_curve(record: Record, months: Months, wanted: Array, out: Array) -> None:
    """Write days with the `wanted` means (cells, months) to `out` (cells, days).

    The first and last month only steer the curve. Beside a month of NaN it ends level.
    """
    edges = months.edges
    cell = _empty_cell(record, months)
    misfit = np.empty(wanted.shape[1])
    for index, row in enumerate(record.rows):
        _load(cell, record, months, row)
        days = out[index]
        for month in range(len(misfit)):
            mean = _read_month(cell, edges[month], edges[month + 1], 0.0, days)
            misfit[month] = wanted[index, month] - mean
        for month in range(1, len(misfit) - 1):
            own = misfit[month]
            start = own if isnan(misfit[month - 1]) else (misfit[month - 1] + own) / 2
            end = own if isnan(misfit[month + 1]) else (own + misfit[month + 1]) / 2
            _add_parabola(days[edges[month] : edges[month + 1]], start, own, end)


@kernel
def _add_parabola(days: Array, start: float, mean: float, end: float) -> None:
    length = 1 / len(days)  # of a day, in months
    mean_arch = 1 / 6 + length * length / 12  # of x (1 - x) over the middles of the days
    height = (mean - (start + end) / 2) / mean_arch
    for day in range(len(days)):
        x = (day + 0.5) * length
        days[day] += start + (end - start) * x + height * x * (1 - x)


@kernel
def shift_and_scale(
    record: Record, months: Months, wanted: Array, shifting: bool, out: Array
) -> None:
    """Write days with the `wanted` means (cells, months) to `out` (cells, days).

    The means must lie within the record's limits. The first and last month are left out.
    """
    cell = _empty_cell(record, months)
    for index, row in enumerate(record.rows):
        _load(cell, record, months, row)
        days = out[index]
        for month in range(1, wanted.shape[1] - 1):
            first = months.edges[month]
            stop = months.edges[month + 1]
            target = wanted[index, month]
            mean = _read_month(cell, first, stop, 0.0, days)
            if shifting and target > cell.lowest:
                goal = target
                if isinf(cell.highest):
                    goal = _most_of_the_way(mean, target, cell.lowest)
                mean = _shift(cell, first, stop, mean, goal, days)
            _scale(days[first:stop], mean, target, cell.lowest, cell.highest)


@kernel
def _most_of_the_way(mean: float, target: float, lowest: float) -> float:
    """Go five eighths of the way from `mean` to `target`, in logarithms."""
    own = max(mean - lowest, SMALLEST_SHARE * (target - lowest))
    half = sqrt((target - lowest) / own)
    eighth = sqrt(sqrt(half))
    return lowest + own * half * eighth


@kernel
def _shift(cell: Cell, first: int, stop: int, mean: float, goal: float, days: Array) -> float:
    """Shift the scores until the mean of `days` is close to `goal`. Return that mean."""
    step = SHIFT_STEP if goal > mean else -SHIFT_STEP
    for steps in range(1, MOST_STEPS + 1):
        before = mean
        mean = _read_month(cell, first, stop, steps * step, days)
        if step * (mean - goal) > 0:
            overshoot = (mean - goal) / (mean - before)
            mean = _read_month(cell, first, stop, (steps - overshoot) * step, days)
            if mean <= cell.lowest:  # scaling needs at least one wet day
                wetter = max(steps * step, (steps - 1) * step)
                mean = _read_month(cell, first, stop, wetter, days)
            break
    return mean


@kernel
def _scale(days: Array, mean: float, target: float, lowest: float, highest: float) -> None:
    """Scale the days' distances from a limit, to average to `target` within the limits."""
    limit = highest if target > mean and not isinf(highest) else lowest
    if mean == limit or isnan(target):
        days[:] = target
    else:
        factor = (target - limit) / (mean - limit)
        for day in range(len(days)):
            days[day] = min(max(limit + factor * (days[day] - limit), lowest), highest)


@kernel
def spread_out(days: Array, scale: float, offset: float, places: Array, out: Array) -> None:
    """Write days (cells, days) in other units to their `places` in `out` (days, points)."""
    for first in range(0, len(places), CELLS_AT_A_TIME):
        stop = min(first + CELLS_AT_A_TIME, len(places))
        for day in range(len(out)):
            for cell in range(np.uint64(first), np.uint64(stop)):
                out[day, np.uint64(places[cell])] = days[cell, day] * scale + offset
