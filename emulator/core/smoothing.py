"""Smoothing: a global mean over the years, and estimates over neighbouring months.

A run's global mean holds the forced warming, and swings such as El Niño. Only the first belongs in
the response. Smoothing leaves the swings in the residuals, so that a smooth pathway gets them too.
"""

import numpy as np

from emulator.core.arrays import Array

SHORTEST_SPAN = 5  # with fewer years, the weights leave a line nothing to smooth


def smooth(series: Array, span: int) -> Array:
    """Fit a local line with tricube weights over the nearest `span` years. 0 changes nothing."""
    series = np.asarray(series, "f8")
    span = min(span, len(series))
    if span < SHORTEST_SPAN:
        return series.copy()

    # Each row is the window of one year. At the ends of the series it is lopsided.
    years = np.arange(len(series))
    starts = np.clip(years - span // 2, 0, len(series) - span)
    window = starts[:, None] + np.arange(span)
    offset = window - years[:, None]
    distance = np.abs(offset) / np.abs(offset).max(1, keepdims=True)
    weight = (1 - distance**3) ** 3
    weight /= weight.sum(1, keepdims=True)

    # The weighted least-squares line, read at offset 0.
    centre = (weight * offset).sum(1, keepdims=True)
    variance = (weight * (offset - centre) ** 2).sum(1, keepdims=True)
    influence = weight * (1 - centre * (offset - centre) / variance)
    return np.asarray((influence * series[window]).sum(1))


def with_neighbours(values: Array, months: int, own: int) -> Array:
    """Return `own` times each column's value, plus those of the months before and after it.

    values: (..., months × cells). December and January are neighbours. Annual columns have none.
    """
    if months == 1:
        return own * values
    by_month = values.reshape(*values.shape[:-1], months, -1)
    total = np.roll(by_month, 1, -2) + own * by_month + np.roll(by_month, -1, -2)
    return np.asarray(total.reshape(values.shape))
