"""A record of days, kept as one byte a day.

Each cell and calendar month has a table of its quantiles, and each day is kept as its normal
score: its place in that table. Looking the score up gives the day's value again, to about a
hundredth of a standard deviation. Adding a constant to the scores first gives the same days in a
wetter or a drier month.

For that, dry days need an order too: which would be the first to turn wet? They are given values
below zero, the further below the further they are from rain. The tables hold these values, and
whoever reads a table raises them to zero. Days at any other limit, such as full cloud, are alike.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from emulator.core.arrays import Array
from emulator.core.variables import Kind
from emulator.kernels.compiling import kernel

SPAN = 256  # days of the record that are stored and read together
LEVELS_PER_KNOT = 8  # a byte's 256 levels span the scores from -4 to 4
KNOTS = 256 // LEVELS_PER_KNOT + 1
KNOT_SCORES = np.linspace(-4, 4, KNOTS)
LONGEST_BRIDGE = 2  # days; a longer gap is filled from another year
# A dry day is near to rain by the sum of the rain around it, in units of a typical wet day.
KEPT_PER_DAY = 0.5  # of a day's rain, for each day that it lies further away
MOST_RAIN = 2.0  # that one day counts for
CHANCE = 0.01  # the most that chance adds to a day's rain
DEPTH = 0.1  # below zero, at a nearness of 1


class Coded(NamedTuple):
    scores: Array  # (cells, days) uint8
    tables: Array  # (cells, 12, KNOTS) float32, in the variable's units


def fill_gaps(values: Array, month: Array, years: int, bridge: bool) -> None:
    """Replace NaN in values (cells, days), in place, by the same date of the nearest year.

    month: (days,) from 0 to 11. Each cell must have some value in each month.
    bridge: draw a straight line across the shortest gaps instead, as suits temperature.
    """
    days = values.shape[1]
    distances = [sign * step for step in range(1, years) for sign in (1, -1)]
    for row in np.flatnonzero(np.isnan(values).any(1)):
        series = values[row]
        real = series.copy()
        if bridge:
            _bridge_short_gaps(series)
        gaps = np.flatnonzero(np.isnan(series))
        for distance in distances:
            if not len(gaps):
                break
            series[gaps] = real[(gaps + round(distance * days / years)) % days]
            gaps = gaps[np.isnan(series[gaps])]
        for gap in gaps:  # a date that no year has
            known = np.flatnonzero(~np.isnan(real) & (month == month[gap]))
            series[gap] = real[known[np.abs(known - gap).argmin()]]


def _bridge_short_gaps(series: Array) -> None:
    known = np.flatnonzero(~np.isnan(series))
    gaps = np.flatnonzero(np.isnan(series))
    gaps = gaps[(gaps > known[0]) & (gaps < known[-1])]
    after = np.searchsorted(known, gaps)
    short = gaps[known[after] - known[after - 1] <= LONGEST_BRIDGE + 1]
    series[short] = np.interp(short, known, series[known])


def encode(values: Array, month: Array, kind: Kind) -> Coded:
    """Turn values (cells, days), float32 and within the kind's limits, into scores and tables."""
    ordered = values.copy()
    typical = np.zeros(len(values))
    if np.isfinite(kind.highest):
        depth, _ = _depth_past_limit(kind.highest - values)
        ordered += depth
    if np.isfinite(kind.lowest):
        depth, typical = _depth_past_limit(values - kind.lowest)
        ordered -= depth
    tables = np.empty((len(values), 12, KNOTS), "f4")
    for index in range(12):
        tables[:, index] = _table(ordered.compress(month == index, 1), kind, typical)
    scores = np.empty(values.shape, "u1")
    _find_levels(ordered, tables, month, kind.lowest, scores)
    return Coded(scores, tables)


def _depth_past_limit(room: Array) -> tuple[Array, Array]:
    """Order the days that sit at a limit, given each day's distance from it, (cells, days).

    Return how far past the limit to put each day, and each cell's mean distance on other days.
    """
    inside = np.count_nonzero(room, axis=1)
    typical = np.where(inside > 0, room.sum(1, "f8") / np.maximum(inside, 1), 1.0)
    depth = np.zeros_like(room)
    # Far from any rain, chance decides. All cells share it, so that they turn wet together.
    chance = np.random.SeedSequence(0).generate_state(room.shape[1]) / 2**32
    _weigh_neighbours(room, typical, chance, np.flatnonzero(inside < room.shape[1]), depth)
    return depth, typical


@kernel
def _weigh_neighbours(
    room: Array, typical: Array, chance: Array, rows: Array, depth: Array
) -> None:
    """Write the `depth` of the dry days in these `rows`: the less rain around them, the deeper."""
    days = room.shape[1]
    earlier = np.empty(days)
    for row in rows:
        scale = 1 / typical[row]
        near = 0.0
        for day in range(days):
            near = _nearness(near, room[row, day] * scale, chance[day])
            earlier[day] = near
        near = 0.0
        for day in range(days - 1, -1, -1):
            near = _nearness(near, room[row, day] * scale, chance[day])
            if room[row, day] == 0:
                depth[row, day] = DEPTH * typical[row] / (earlier[day] + near + 2 * CHANCE)


@kernel
def _nearness(before: float, rain: float, chance: float) -> float:
    return KEPT_PER_DAY * before + min(rain, MOST_RAIN) + CHANCE * chance


def _table(days: Array, kind: Kind, typical: Array) -> Array:
    """Return the quantiles (cells, KNOTS) of one calendar month's days (cells, days)."""
    days.sort(axis=1)
    count = days.shape[1]
    outermost = float(ndtri(1 - 0.5 / count))

    def quantiles(scores: Array) -> Array:
        place = np.clip(ndtr(scores) * count - 0.5, 0, count - 1)
        below = np.minimum(place.astype(int), count - 2)
        return np.asarray(days[:, below] + (place - below) * (days[:, below + 1] - days[:, below]))

    # Past the record's extremes the table goes on as steeply as over its last unit of score.
    table = quantiles(KNOT_SCORES)
    ends = quantiles(np.array([-outermost, 1 - outermost, outermost - 1, outermost]))
    least, low, high, greatest = ends.T
    table -= np.outer(low - least, np.maximum(-outermost - KNOT_SCORES, 0))
    rise = np.maximum(greatest, kind.lowest) - np.maximum(high, kind.lowest)
    # A month that never had rain borrows the size of wet days from the cell's other months.
    rise = np.where(greatest <= kind.lowest, 2 * typical, rise)
    beyond = np.flatnonzero(outermost < KNOT_SCORES)
    start = np.maximum(greatest, kind.lowest)
    table[:, beyond] = start[:, None] + np.outer(rise, KNOT_SCORES[beyond] - outermost)
    return table


@kernel
def _find_levels(values: Array, tables: Array, month: Array, lowest: float, scores: Array) -> None:
    """Write each day's place in its month's table to `scores` (cells, days), from 0 to 255."""
    for cell in range(len(values)):
        table = tables[cell]
        for day in range(values.shape[1]):
            value = values[cell, day]
            row = month[day]
            knot = np.uint32(0)
            for halving in range(5):  # of the 32 segments; without branches, which are slow here
                step = 16 >> halving
                knot = np.uint32(knot + step * (table[row, np.uint32(knot + step)] < value))
            width = table[row, knot + 1] - table[row, knot]
            share = (value - table[row, knot]) / width if width > 0 else 0.0
            rounding = 0.5 * (value >= lowest)  # rounding up must not wet a dry day
            level = (knot + share) * LEVELS_PER_KNOT + rounding
            scores[cell, day] = int(min(max(level, 0.0), 255.0))
