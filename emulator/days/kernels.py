"""The loops over days, for a block of cells, members and months.

A month is a row of 32 float32 numbers, of which the last few mean nothing. The processor so works
on many days at once, whether the block has a thousand cells or one. Days are (cells, members,
months, 32). Monthly numbers are (cells, members, months + 2), with a month on either side.

Each month is worked out with sums, products and square roots in a fixed order. These round alike on
every processor, so the days are the same bits however the work is split.
"""

from collections.abc import Sequence
from math import isinf, isnan, sqrt
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.days.scores import KNOTS, LEVELS_PER_KNOT, SPAN
from emulator.kernels import lanes
from emulator.kernels.compiling import kernel, lean_kernel
from emulator.kernels.lanes import COUNT, Lanes, if_greater, load, store

ROW = 32
MIDDLES = np.arange(ROW, dtype="f4") + np.float32(0.5)  # of a month's days
FADED = (0.4, 0.2)  # the other stretch's weight near a seam of unrelated weather, day by day
SHIFT_STEP = 2.0  # knots, or 0.5 in normal scores; between steps, a straight line finds the shift
MOST_STEPS = 8
KNOTS_PER_SCORE = 4
LARGEST_SHIFT = 2.5 * KNOTS_PER_SCORE  # of a temperature; the rest of its misfit is added
CELLS_AT_A_TIME = 32  # whose days are turned to run along time, within the processor's cache


class Series(NamedTuple):
    """One variable of a weather, in one tile of cells."""

    scores: Array  # (spans, tile's cells, SPAN) uint8
    tables: Array  # (tile's cells, 12 * KNOTS) float32
    first_knot: Array  # (record's days + ROW,) float32: where each day's table starts
    rows: Array  # (cells,) the cells to work on, among the tile's
    lowest: np.float32  # the limits of the values; infinite where there are none
    highest: np.float32


class Stretches(NamedTuple):
    """The real days behind some members' months, with a month on either side."""

    lengths: Array  # (months + 2,) in days
    starts: Array  # (members, months + 2) each one's first day in the record
    likeness: Array  # (members, months + 2) the correlation of the weather across the seam before
    distance: float  # that is usual between a month and its analogue: 0 if alike, 2 if unrelated

    def part(self, members: slice, months: slice = slice(None)) -> "Stretches":
        starts, likeness = (
            np.ascontiguousarray(values[members, months]) for values in (self.starts, self.likeness)
        )
        return Stretches(self.lengths[months], starts, likeness, self.distance)

    def months_among(self, edges: Array) -> Array:
        """Return the record's month in which each mostly lies, given those months' first days."""
        return np.searchsorted(edges, self.starts + ROW // 2) - 1

    @staticmethod
    def together(members: Sequence["Stretches"]) -> "Stretches":
        _, starts, likeness, _ = zip(*members, strict=True)
        return members[0]._replace(starts=np.concatenate(starts), likeness=np.concatenate(likeness))


class Course(NamedTuple):
    """What becomes of the real days of a variable without limits, month by month."""

    real: Array  # their mean
    drift: Array  # what they owe to the record's trend, and to being early or late
    normal: Array  # the record's mean in that calendar month
    shifted: Array  # how far a shift of their scores is to move the mean
    wanted: Array  # the mean in the end
    above: Array  # the factor for departures above the month's curve
    below: Array


class _Month(NamedTuple):
    """Room for one month's real days."""

    places: Array  # (ROW,) float32: each day's place in its table, in knots
    shifts: Array  # (ROW,) float32: what is added to that
    knots: Array  # (COUNT,) int32


@kernel
def read(series: Series, stretches: Stretches, out: Array, means: Array) -> None:
    """Write the real days, and their means."""
    room = _room()
    spare = np.empty(ROW, np.float32)
    last = len(stretches.lengths) - 1
    for cell, row in enumerate(series.rows):
        for member, starts in enumerate(stretches.starts):
            for month, start in enumerate(starts):
                days = out[cell, member, month - 1] if 0 < month < last else spare
                _load(series, row, start, room)
                _look_up(series, row, start, room, days)
                means[cell, member, month] = _mean(days, stretches.lengths[month])


@kernel
def shift(series: Series, stretches: Stretches, real: Array, goals: Array, days: Array) -> None:
    """Shift the scores of the real `days`, in place, until each month's mean is near its goal."""
    room = _room()
    for cell, row in enumerate(series.rows):
        for member, starts in enumerate(stretches.starts):
            for month in range(1, len(starts) - 1):
                mean, goal = real[cell, member, month], goals[cell, member, month]
                if goal > series.lowest and goal != mean:
                    length = stretches.lengths[month]
                    own = days[cell, member, month - 1]
                    _load(series, row, starts[month], room)
                    _shift_to(series, row, starts[month], length, room, mean, goal, own)


@lean_kernel
def _shift_to(
    series: Series,
    row: int,
    start: int,
    length: int,
    room: _Month,
    mean: float,
    goal: float,
    days: Array,
) -> None:
    step = SHIFT_STEP if goal > mean else -SHIFT_STEP
    for steps in range(1, MOST_STEPS + 1):
        before = mean
        mean = _shifted_mean(series, row, start, length, room, steps * step, days)
        if step * (mean - goal) > 0:
            between = (steps - (mean - goal) / (mean - before)) * step
            if _shifted_mean(series, row, start, length, room, between, days) <= series.lowest:
                wetter = max(steps * step, (steps - 1) * step)  # scaling needs one wet day
                _shifted_mean(series, row, start, length, room, wetter, days)
            break


@kernel
def scale(days: Array, lengths: Array, wanted: Array, lowest: np.float32, ceilings: Array) -> None:
    """Scale each month's days in place, so that they average to `wanted` within their limits.

    ceilings: shaped like `days`, but any of the first three axes may have a length of 1.
    """
    cells, members, months, _ = ceilings.shape
    for cell in range(len(days)):
        for member in range(days.shape[1]):
            for month in range(days.shape[2]):
                ceiling = ceilings[
                    min(cell, cells - 1), min(member, members - 1), min(month, months - 1)
                ]
                target = wanted[cell, member, month + 1]
                _scale(days[cell, member, month], lengths[month + 1], target, lowest, ceiling)


@lean_kernel
def _scale(days: Array, length: int, target: float, lowest: np.float32, ceiling: Array) -> None:
    """Scale the days' distances from the limit that they move towards, or else from the lowest."""
    for day in range(0, ROW, COUNT):
        store(days, day, _lesser(load(days, day), load(ceiling, day)))
    mean = _mean(days, length)
    if target > mean and not isinf(ceiling[0]):
        share = np.float32((target - mean) / max(_mean(ceiling, length) - mean, target - mean))
        for day in range(0, ROW, COUNT):
            value, most = load(days, day), load(ceiling, day)
            store(days, day, _lesser(value + share * (most - value), most))
    elif mean <= lowest or isnan(target):
        days[:] = target
    else:
        factor = np.float32(max(target - float(lowest), 0.0) / (mean - float(lowest)))
        for day in range(0, ROW, COUNT):
            value = lowest + factor * (load(days, day) - lowest)
            store(days, day, _lesser(value, load(ceiling, day)))


@kernel
def follow(series: Series, stretches: Stretches, course: Course, out: Array) -> None:
    """Write days without limits, such as temperatures, that follow a course without steps."""
    room = _room()
    lengths = stretches.lengths
    shifts = np.empty(len(lengths))
    added = np.empty(len(lengths))
    curve = np.empty(ROW, np.float32)
    for cell, row in enumerate(series.rows):
        for member in range(len(stretches.starts)):
            starts = stretches.starts[member]
            wanted = course.wanted[cell, member]
            drift = course.drift[cell, member]
            for month, length in enumerate(lengths):
                real = course.real[cell, member, month]
                misfit = course.shifted[cell, member, month]
                shifts[month], moved = _shift_for(
                    series, row, starts[month], length, room, real, misfit, curve
                )
                added[month] = wanted[month] - (real - drift[month] + moved)

            for month in range(1, len(lengths) - 1):
                days = out[cell, member, month - 1]
                length = lengths[month]
                _load(series, row, starts[month], room)
                _draw_curve(shifts, month, length, room.shifts)
                _look_up(series, row, starts[month], room, days)
                _fade(
                    series, row, stretches, member, month, drift, course.normal[cell, member], days
                )
                _draw_curve(added, month, length, curve)
                for day in range(0, ROW, COUNT):
                    store(
                        days, day, load(days, day) + (load(curve, day) - np.float32(drift[month]))
                    )

                _draw_curve(wanted, month, length, curve)
                above = np.float32(course.above[cell, member, month] - 1)
                below = np.float32(course.below[cell, member, month] - 1)
                for day in range(0, ROW, COUNT):
                    value, usual = load(days, day), load(curve, day)
                    store(
                        days, day, value + (value - usual) * if_greater(value, usual, above, below)
                    )
                rest = np.float32(wanted[month] - _mean(days, length))
                for day in range(0, ROW, COUNT):
                    store(days, day, load(days, day) + rest)


@lean_kernel
def _shift_for(
    series: Series,
    row: int,
    start: int,
    length: int,
    room: _Month,
    mean: float,
    misfit: float,
    days: Array,
) -> tuple[float, float]:
    """Return the shift, in knots, that moves a month's mean by `misfit`, and how far it does."""
    middle = int(series.first_knot[start + length // 2]) + KNOTS // 2
    table = series.tables[row]
    rise = np.float64(table[middle + KNOTS_PER_SCORE] - table[middle - KNOTS_PER_SCORE])
    slope = float(rise / (2 * KNOTS_PER_SCORE))
    if not (slope > 0 and abs(misfit) > 0):
        return 0.0, 0.0
    guess = (1.0 if misfit > 0 else -1.0) * min(max(abs(misfit) / slope, 0.1), LARGEST_SHIFT)
    _load(series, row, start, room)
    slope = (_shifted_mean(series, row, start, length, room, guess, days) - mean) / guess
    if not slope > 0:
        return 0.0, 0.0
    knots = min(max(misfit / slope, -LARGEST_SHIFT), LARGEST_SHIFT)
    return knots, knots * slope


@lean_kernel
def _draw_curve(means: Array, month: int, length: int, curve: Array) -> None:
    """Write the parabola with a month's mean that meets its neighbours' halfway between theirs.

    Beside a month of NaN it ends level.
    """
    own = means[month]
    start = own if isnan(means[month - 1]) else (means[month - 1] + own) / 2
    end = own if isnan(means[month + 1]) else (own + means[month + 1]) / 2
    step = 1 / length
    mean_arch = 1 / 6 + step * step / 12  # of x (1 - x) over the middles of the days
    height = np.float32((own - (start + end) / 2) / mean_arch)
    rise = np.float32(end - start)
    for day in range(0, ROW, COUNT):
        x = load(MIDDLES, day) * np.float32(step)
        store(curve, day, np.float32(start) + x * (rise + height * (np.float32(1) - x)))


@lean_kernel
def _fade(
    series: Series,
    row: int,
    stretches: Stretches,
    member: int,
    month: int,
    drift: Array,
    normal: Array,
    days: Array,
) -> None:
    """Blend a month's first and last days with the weather that the stretches beside it had then.

    A blend of unlike days varies less than they do, and is scaled up to make good the loss.
    """
    starts = stretches.starts[member]
    length = stretches.lengths[month]
    for other in (month - 1, month + 1):
        later = other > month
        seam = starts[other] - length if later else starts[other] + stretches.lengths[other]
        centre = (normal[month] + normal[other]) / 2
        unlikeness = 1 - stretches.likeness[member, max(month, other)]
        for distance, most in enumerate(FADED):
            weight = most * (1 + sqrt(unlikeness)) / 2
            day = length - 1 - distance if later else distance
            ours = _value(series, row, starts[month] + day) - drift[month] - centre
            theirs = _value(series, row, seam + day) - drift[other] - centre
            spread = sqrt(1 - 2 * weight * (1 - weight) * unlikeness)
            days[day] += (ours + weight * (theirs - ours)) / spread - ours


@kernel
def _room() -> _Month:
    knots = np.empty(COUNT, np.int32)
    return _Month(np.empty(ROW, np.float32), np.empty(ROW, np.float32), knots)


@lean_kernel
def _load(series: Series, row: int, start: int, room: _Month) -> None:
    """Read the scores of the days from `start` on, and clear the shifts."""
    span, first = start // SPAN, start % SPAN
    count = min(ROW, SPAN - first)
    _widen(series.scores[span, row, first:], room.places[:count])
    if count < ROW:
        _widen(series.scores[min(span + 1, len(series.scores) - 1), row], room.places[count:])
    _shift_all(room, 0.0)
    lanes.prefetch(series.scores[span, row], SPAN + first)  # the next cell's


@lean_kernel
def _widen(scores: Array, places: Array) -> None:
    for day in range(len(places)):
        places[day] = np.float32(scores[day]) / np.float32(LEVELS_PER_KNOT)


@lean_kernel
def _shift_all(room: _Month, knots: float) -> None:
    for day in range(0, ROW, COUNT):
        store(room.shifts, day, lanes.every(np.float32(knots)))


@lean_kernel
def _lesser(a: Lanes, b: Lanes) -> Lanes:
    """Return `a` where it is NaN."""
    return if_greater(a, b, b, a)


@lean_kernel
def _value(series: Series, row: int, day: int) -> float:
    """Look up a single day of the record."""
    level = int(series.scores[day // SPAN, row, day % SPAN])
    knot = int(series.first_knot[day]) + level // LEVELS_PER_KNOT
    below, above = np.float64(series.tables[row, knot]), np.float64(series.tables[row, knot + 1])
    return float(below + level % LEVELS_PER_KNOT / LEVELS_PER_KNOT * (above - below))


@lean_kernel
def _look_up(series: Series, row: int, start: int, room: _Month, days: Array) -> None:
    """Look up the loaded days with their scores shifted. A table's end segments go on."""
    zero = np.float32(0)
    last = np.float32(KNOTS - 2)
    for day in range(0, ROW, COUNT):
        place = load(room.places, day) + load(room.shifts, day)
        inside = if_greater(place, zero, _lesser(place, last), zero)
        first_knot = load(series.first_knot, start + day)
        knot = lanes.store_whole_part(room.knots, first_knot + inside, 0) - first_knot
        below, above = lanes.neighbours(series.tables[row], room.knots)
        value = below + (place - knot) * (above - below)
        value = if_greater(series.lowest, value, series.lowest, value)
        store(days, day, _lesser(value, series.highest))


@lean_kernel
def _shifted_mean(
    series: Series, row: int, start: int, length: int, room: _Month, knots: float, days: Array
) -> float:
    _shift_all(room, knots)
    _look_up(series, row, start, room, days)
    return _mean(days, length)


@lean_kernel
def _mean(days: Array, length: int) -> float:
    """Keep four sums, so that no addition waits for the one before it."""
    a = b = c = d = np.float64(0)
    for day in range(0, ROW, 4):
        if day + 4 > length:
            break
        a += days[day]
        b += days[day + 1]
        c += days[day + 2]
        d += days[day + 3]
    for day in range(length // 4 * 4, length):
        a += days[day]
    return float((a + b) + (c + d)) / length


@kernel
def means_of(days: Array, lengths: Array, means: Array) -> None:
    """Write the means of `days`. Those of the months on either side stay as they are."""
    for cell in range(len(days)):
        for member in range(days.shape[1]):
            for month in range(days.shape[2]):
                means[cell, member, month + 1] = _mean(
                    days[cell, member, month], lengths[month + 1]
                )


@kernel
def spread_out(
    days: Array, lengths: Array, change: tuple[float, float], places: Array, first: int, out: Array
) -> None:
    """Write days × scale + offset to `places` in `out` (members, days, points), from `first` on."""
    factor, offset = change
    for member in range(days.shape[1]):
        for low in range(0, len(places), CELLS_AT_A_TIME):
            high = min(low + CELLS_AT_A_TIME, len(places))
            start = first
            for month in range(days.shape[2]):
                length = lengths[month + 1]
                for cell in range(low, high):
                    row = days[cell, member, month]
                    column = out[member, start:, places[cell]]
                    for day in range(length):
                        column[day] = np.float64(row[day]) * factor + offset
                start += length


@kernel
def snow_from(shares: Array, lengths: Array, wanted: Array, rain: Array) -> None:
    """Turn `nature.snowiness` into snow, in place, with each month as cold as `wanted` needs."""
    snow = np.empty(ROW, np.float32)
    for cell in range(len(shares)):
        for member in range(shares.shape[1]):
            for month in range(shares.shape[2]):
                share = shares[cell, member, month]
                colder = np.float32(0)
                for halving in range(12):
                    for day in range(ROW):
                        part = min(max(share[day] + colder, np.float32(0)), np.float32(1))
                        snow[day] = part * rain[cell, member, month, day]
                    too_much = _mean(snow, lengths[month + 1]) > wanted[cell, member, month + 1]
                    colder += np.float32((-8 if too_much else 8) / 2**halving)
                share[:] = snow
