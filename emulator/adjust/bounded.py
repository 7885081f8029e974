"""Adjust a variable with limits, by mapping the quantiles of its table.

An offset would push ice past 100%. So the scores stay, and the table is rewritten: the scores that
the observed years reach get the observed values of the same rank. Beyond those, the table goes on
from the last observed value to the limit, so that ice which melts in the ESM can melt here too.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from emulator.adjust.method import Observed, widening
from emulator.core.arrays import Array, divide
from emulator.interp import interpolate, tables
from emulator.model.marginals import Columns
from emulator.model.response import Response

REACH = 3.5  # of the new table on each side of the observed years, in standard deviations
FIRST_NUDGE = 0.05  # standard deviations
LARGEST_NUDGE = 1.0
NUDGES = 2


class Mapped(NamedTuple):
    """Columns on a new scale of scores, which spans the old table and the observed years."""

    knots: Array  # (columns, knots)
    response: Response
    size: Array  # (columns,)
    widening: Array  # (columns,): the observed spread over the ESM's


def mapped(
    columns: Columns, knot_scores: Array, observed: Observed, lowest: float, highest: float
) -> Mapped:
    knot_scores = knot_scores.astype("f8")
    old_knots = columns.tables.knots(cubed=False).astype("f8")
    response = columns.response

    def simulated_at(scores: Array) -> Array:
        return interpolate(knot_scores, old_knots, scores).clip(lowest, highest)

    size = np.where(columns.spread.size > 0, columns.spread.size, 1)  # 0 if it never varied
    centres = response.mean + response.change(observed.terms.values)
    middle = observed.mean_of(centres)
    width = np.sqrt(size**2 + observed.mean_of((centres - middle) ** 2))
    ranks = ndtri(tables.plotting_positions(len(centres)))
    simulated = simulated_at(middle + ranks[:, None] * width)
    seen = _quantiles(observed.values)

    first = np.minimum(knot_scores[0], middle - REACH * width)
    last = np.maximum(knot_scores[-1], middle + REACH * width)
    scores = np.linspace(first, last, len(knot_scores))
    normal = (scores - middle) / width
    within = normal.clip(ranks[0], ranks[-1])
    knots = interpolate(ranks, seen.T, within)
    pace = np.maximum(np.ptp(seen, axis=0), np.ptp(simulated, axis=0)) / np.ptp(ranks)
    straight_on = pace * (normal - within)
    old = simulated_at(scores)
    knots += _tail(old - simulated[-1], straight_on, highest - simulated[-1], highest - seen[-1])
    knots -= _tail(simulated[0] - old, -straight_on, simulated[0] - lowest, seen[0] - lowest)

    stretch = (knot_scores[-1] - knot_scores[0]) / (last - first)
    return Mapped(
        knots=np.maximum.accumulate(knots.T, axis=1).clip(lowest, highest),
        response=Response(
            (response.mean - (first + last) / 2) * stretch, response.slopes * stretch
        ),
        size=size * stretch,
        widening=widening(simulated.std(0), seen.std(0)),
    )


def _quantiles(values: Array) -> Array:
    """Sort values (years, columns). A column with gaps is spread out over as many places."""
    ordered = np.sort(values, 0)
    count = np.count_nonzero(~np.isnan(values), 0)
    place = (tables.plotting_positions(len(values))[:, None] * count - 0.5).clip(0, count - 1)
    below = np.take_along_axis(ordered, np.floor(place).astype(int), 0)
    above = np.take_along_axis(ordered, np.ceil(place).astype(int), 0)
    return np.asarray(below + (above - below) * (place % 1), "f8")


def _tail(simulated: Array, straight_on: Array, simulated_room: Array, seen_room: Array) -> Array:
    """Return how far the table (knots, columns) goes past the last observed value, on one side.

    `simulated` is how far the ESM's goes past its own. The rooms are what each has left to the
    limit. The table covers the same share of its room, but makes no cliff where the ESM has little.
    """
    simulated = simulated.clip(0)
    if np.isinf(seen_room).all():
        return simulated
    share = np.where(simulated_room > 0, divide(simulated, simulated_room), 1)
    return np.asarray(np.minimum(share * seen_room, np.maximum(simulated, straight_on)))


def nudge(excess: Callable[[Array], Array], columns: int) -> Array:
    """Find the shift of the scores, in standard deviations, that leaves no `excess` in the mean.

    Mapping leaves a little: a table has tails, and few knots. This is the secant method.
    """
    earlier = np.zeros(columns)
    earlier_excess = excess(earlier)
    shift = -FIRST_NUDGE * np.sign(earlier_excess)
    for _ in range(NUDGES):
        found = excess(shift)
        step = found * divide(shift - earlier, found - earlier_excess)
        earlier = shift
        earlier_excess = found
        shift = (shift - step).clip(-LARGEST_NUDGE, LARGEST_NUDGE)
    return shift
