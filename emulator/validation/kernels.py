"""The loops that visit every value of every member. Cells come last, so that they vectorise.

The first axis holds runs: the held-out one, then the members, of which the first JURY judge all.
"""

import numpy as np

from emulator.core.arrays import Array
from emulator.kernels.compiling import kernel
from emulator.validation.verdicts import JURY

TRENDS = 3  # the polynomials 1, g and g²
AT_ONCE = 8  # jurors that a value meets while it stays in a register. It divides JURY.
RANKED_COLUMNS = 192  # steps times cells at a time. Shorter loops spend half their time starting.


@kernel
def remove_trends(
    values: Array,  # (runs, years, columns)
    forced: Array,  # (years, columns)
    trends: Array,  # (years, TRENDS), orthonormal or zero
    anomaly: Array,  # filled: (runs, years, columns)
    coefficients: Array,  # added to: (runs, TRENDS, columns)
    squares: Array,  # added to: (runs, columns), the sum of the squared anomalies
    lowest: Array,  # lowered to: (runs, columns), the least anomaly
    highest: Array,  # raised to the greatest
) -> None:
    """Subtract the forced response, and then each run's own fit to the trends."""
    runs, years, columns = values.shape
    for run in range(runs):
        fitted = coefficients[run]
        for year in range(years):
            row = anomaly[run, year]
            for c in range(columns):
                row[c] = values[run, year, c] - forced[year, c]
            for term in range(TRENDS):
                weight = trends[year, term]
                for c in range(columns):
                    fitted[term, c] += weight * row[c]
        for year in range(years):
            row = anomaly[run, year]
            level = trends[year, 0]
            slope = trends[year, 1]
            curve = trends[year, 2]
            for c in range(columns):
                row[c] -= level * fitted[0, c] + slope * fitted[1, c] + curve * fitted[2, c]
            for c in range(columns):
                squares[run, c] += row[c] * row[c]
            for c in range(columns):
                lowest[run, c] = row[c] if row[c] < lowest[run, c] else lowest[run, c]
            for c in range(columns):
                highest[run, c] = row[c] if row[c] > highest[run, c] else highest[run, c]


@kernel
def rank_among_jury(
    values: Array,  # (runs, steps, cells), contiguous
    chance: Array,  # (steps,) float32 from 0 to below 1: where among its ties a value goes
    has_ties: bool,  # False saves looking for them
    rank: Array,  # filled: (runs, steps, cells) uint8, from 0 to JURY - 1
    distance: Array,  # added to: (runs, cells), the sum of the distances to the jurors
) -> None:
    """Set each value against all jurors but one: a juror omits itself, any other run the first."""
    runs, steps, cells = values.shape
    together = max(1, RANKED_COLUMNS // cells)
    jurors = np.empty((JURY, together * cells), np.float32)
    below = np.empty(together * cells, np.int32)
    tied = np.zeros(together * cells, np.int32)
    apart = np.empty(together * cells, np.float32)
    place = np.empty(together * cells, np.float32)
    flat_values = values.reshape(runs, -1)
    flat_rank = rank.reshape(runs, -1)
    for first in range(0, steps, together):
        count = min(together, steps - first)
        span = slice(first * cells, (first + count) * cells)
        for juror in range(JURY):
            own = flat_values[1 + juror, span]
            for c in range(len(own)):
                jurors[juror, c] = own[c]
        for step in range(count):
            place[step * cells : (step + 1) * cells] = chance[first + step]
        for run in range(runs):
            own = flat_values[run, span]
            omitted = run - 1 if 1 <= run <= JURY else 0
            _meet_jurors(own, jurors, omitted, below, apart)
            if has_ties:
                _count_ties(own, jurors, omitted, tied)
                for c in range(len(own)):
                    below[c] += np.int32(place[c] * np.float32(tied[c] + 1))
            own_rank = flat_rank[run, span]
            for c in range(len(own)):
                own_rank[c] = below[c]
            for step in range(count):
                in_step = apart[step * cells :]
                for c in range(cells):
                    distance[run, c] += in_step[c]


@kernel
def _meet_jurors(own: Array, jurors: Array, omitted: int, below: Array, apart: Array) -> None:
    """Count the jurors `below` each value, and add up how far `apart` they are from it."""
    for c in range(len(own)):
        gap = own[c] - jurors[omitted, c]
        below[c] = -1 if gap > 0 else 0
        apart[c] = -abs(gap)
    for group in range(JURY // AT_ONCE):
        for c in range(len(own)):
            count = below[c]
            total = apart[c]
            for juror in range(AT_ONCE):
                gap = own[c] - jurors[group * AT_ONCE + juror, c]
                count = np.int32(count + (gap > 0))
                total += abs(gap)
            below[c] = count
            apart[c] = total


@kernel
def _count_ties(own: Array, jurors: Array, omitted: int, tied: Array) -> None:
    for c in range(len(own)):
        tied[c] = -1 if own[c] == jurors[omitted, c] else 0
    for group in range(JURY // AT_ONCE):
        for c in range(len(own)):
            count = tied[c]
            for juror in range(AT_ONCE):
                count = np.int32(count + (own[c] == jurors[group * AT_ONCE + juror, c]))
            tied[c] = count


@kernel
def count_ranks(rank: Array, counts: Array) -> None:
    """Add to `counts` (runs, JURY, cells) how often each `rank` (runs, steps, cells) occurs."""
    runs, steps, cells = rank.shape
    for run in range(runs):
        for step in range(steps):
            for c in range(cells):
                counts[run, rank[run, step, c], c] += np.float32(1)


@kernel
def slide_window(
    series: Array,  # (runs, steps, cells)
    width: int,
    squares: Array,  # added to: (runs, cells), the square of each sum of `width` steps
    lowest: Array,  # lowered to: (runs, cells), the least of those sums
) -> None:
    runs, steps, cells = series.shape
    total = np.empty(cells, np.float32)
    for run in range(runs):
        total[:] = 0
        for step in range(steps):
            for c in range(cells):
                total[c] += series[run, step, c]
            if step < width - 1:
                continue
            for c in range(cells):
                squares[run, c] += total[c] * total[c]
            for c in range(cells):
                lowest[run, c] = total[c] if total[c] < lowest[run, c] else lowest[run, c]
            leaving = series[run, step - width + 1]
            for c in range(cells):
                total[c] -= leaving[c]


@kernel
def count_together(low: Array, high: Array, edge: np.float32, total: Array) -> None:
    """Add up the steps in which `low` is among the `edge` lowest ranks and `high` the highest.

    The ranks are (runs, steps, cells). One that straddles the edge counts in part.
    """
    runs, steps, cells = low.shape
    for run in range(runs):
        for step in range(steps):
            for c in range(cells):
                from_bottom = np.float32(low[run, step, c])
                from_top = np.float32(JURY - 1) - np.float32(high[run, step, c])
                total[run, c] += _share(edge - from_bottom) * _share(edge - from_top)


@kernel
def _share(value: np.float32) -> np.float32:
    if value < 0:
        return np.float32(0)
    return np.float32(1) if value > 1 else value
