"""What is measured on the days of a record, and on those of each member, in each cell.

It takes two steps. `summarise` reduces days to a few numbers for each month or year, and
`statistics` reduces those to scores. In between, years can be drawn again at random, which shows
how much of a score is the chance of the record's own years.

The first axis of every array holds runs, and the last cells. A missing value is NaN.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from emulator.core.arrays import Array
from emulator.core.variables import MAXIMUM, MEAN, MINIMUM, RAIN, TEMPERATURES
from emulator.kernels.compiling import kernel
from emulator.validation.scores import RETURN_PERIODS, Key

WET_DAY = 1.0  # mm
LEAST_RAIN = 0.1  # mm, so that a desert's return level has a logarithm
WHOLE_YEAR = 0.8  # the share of its days that a year needs, to give an extreme or a spell
DRIEST_SHARE = 0.2  # of the years
SEASONS = {"DJF": [11, 0, 1], "MAM": [2, 3, 4], "JJA": [5, 6, 7], "SON": [8, 9, 10]}
# Each extreme and its sign. Summaries hold the value times the sign, so that all are maxima.
EXTREMES = {"wettest day": 1, "wettest 5 days": 1, "hottest day": 1, "coldest day": -1}

# Each is (runs, years, cells), or (runs, years, 12, cells) where every month has its own.
Summaries = dict[Key, Array]


class Sites(NamedTuple):
    """The days and cells of one tile, and its variables."""

    names: Mapping[str, str]  # by role. Rain is in mm/day.
    month_edges: Array  # (months + 1,) each month's first day
    is_northern: Array  # (cells,)
    neighbour: Array | None  # (cells,) the nearest other cell, unless there is only one

    def first_of(self, *roles: str) -> str | None:
        """Name the variable that has the first of these roles."""
        return next((self.names[role] for role in roles if role in self.names), None)

    @property
    def leaders(self) -> list[str]:
        """One temperature and the rain, which the other variables should go with."""
        return list(filter(None, [self.first_of(MEAN, MAXIMUM, MINIMUM), self.first_of(RAIN)]))

    def pairs(self) -> Iterator[tuple[str, str]]:
        """Pair every variable with the leaders. Temperatures go together in any case."""
        for leader in self.leaders:
            is_rain = leader == self.first_of(RAIN)
            for role, name in self.names.items():
                if name not in self.leaders and (is_rain or role not in TEMPERATURES):
                    yield name, leader
        if len(self.leaders) == 2:
            yield self.leaders[0], self.leaders[1]


def summarise(days: Mapping[str, Array], sites: Sites) -> Summaries:
    """Reduce each variable's float32 days (runs, days, cells). All runs have the same gaps."""
    edges = sites.month_edges
    found = {}
    departures = {}
    for name, values in days.items():
        means = found[Key(name, "mean")] = _monthly_means(values, edges)
        departures[name] = _departures(values, means, edges)
        found[Key(name, "variance")] = _monthly_products(departures[name], departures[name], edges)
    for first, second in sites.pairs():
        products = _monthly_products(departures[first], departures[second], edges)
        found[Key(f"{first}-{second}", "covariance")] = products
    if sites.neighbour is not None:
        for name in sites.leaders:
            beside = departures[name].take(sites.neighbour, -1)
            found[Key(name, "covariance")] = _monthly_products(departures[name], beside, edges)

    if rain := sites.first_of(RAIN):
        found |= _of_rain(rain, days[rain], sites)
    if heat := sites.first_of(MAXIMUM, MEAN, MINIMUM):
        found |= _of_temperature(heat, "hot", days[heat], found, sites)
    if cold := sites.first_of(MINIMUM, MEAN, MAXIMUM):
        found |= _of_temperature(cold, "cold", days[cold], found, sites)
    return found


def _of_rain(name: str, days: Array, sites: Sites) -> Summaries:
    edges = sites.month_edges
    limit = np.full((len(days), 12, days.shape[-1]), WET_DAY)
    by_month = {
        "wettest day": _monthly_maxima(days, 1, 1, edges),
        "wettest 5 days": _monthly_maxima(days, 1, 5, edges),
        "longest wet spell": _monthly_spells(days, limit, True, edges),
        "longest dry spell": _monthly_spells(days, limit, False, edges),
    }
    found = _annual_maxima(name, by_month, days, edges, from_july=np.array(False))
    wet = np.greater_equal(days, WET_DAY).astype("f4")
    wet[:, np.isnan(days[0])] = np.nan
    return found | {Key(name, "wet days"): _monthly_means(wet, edges)}


def _of_temperature(name: str, side: str, days: Array, found: Summaries, sites: Sites) -> Summaries:
    """Summarise the "hot" or the "cold" side. The year begins in the other season."""
    is_hot = side == "hot"
    extreme = "hottest day" if is_hot else "coldest day"
    sign = EXTREMES[extreme]
    means = found[Key(name, "mean")]
    deviation = np.sqrt(_mean(found[Key(name, "variance")] + _anomalies(means) ** 2, 1))
    limit = _mean(means, 1) + sign * deviation
    by_month = {
        extreme: _monthly_maxima(days, sign, 1, sites.month_edges),
        f"longest {side} spell": _monthly_spells(days, limit, is_hot, sites.month_edges),
    }
    return _annual_maxima(name, by_month, days, sites.month_edges, sites.is_northern != is_hot)


def _annual_maxima(
    name: str, by_month: Mapping[str, Array], days: Array, edges: Array, from_july: Array
) -> Summaries:
    """In the cells marked `from_july`, the record's last half year is joined to its first."""

    def by_year(months: Array) -> Array:
        later = np.roll(months.reshape(len(months), -1, months.shape[-1]), -6, 1)
        return np.where(from_july, later.reshape(months.shape), months)

    present = _monthly_means(np.isfinite(days[:1]).astype("f4"), edges)
    is_whole = by_year(present).mean(2) >= WHOLE_YEAR
    return {
        Key(name, what): np.where(is_whole, by_year(values).max(2), np.nan)
        for what, values in by_month.items()
    }


def statistics(found: Summaries, sites: Sites) -> dict[Key, Array]:
    """Return each score's statistic: (runs, cells), or (runs, SEASONS, cells)."""
    measured = {}
    anomaly = {}
    daily_variance = {}
    monthly_variance = {}
    for name in sites.names.values():
        anomaly[name] = _anomalies(found[Key(name, "mean")])
        daily_variance[name] = _by_season(found[Key(name, "variance")])
        monthly_variance[name] = _by_season(anomaly[name] ** 2)
        measured[Key(name, "mean")] = _by_season(found[Key(name, "mean")])
        measured[Key(name, "daily spread")] = np.sqrt(daily_variance[name])

    def correlate(subject: str, score: str, first: str, second: str, cells: Array | slice) -> None:
        """Correlate the first variable with the second in these other cells."""
        daily = _by_season(found[Key(subject, "covariance")])
        monthly = _by_season(anomaly[first] * anomaly[second][..., cells])
        for step, covariance, variance in (
            ("daily", daily, daily_variance),
            ("monthly", monthly, monthly_variance),
        ):
            spreads = np.sqrt(variance[first] * variance[second][..., cells])
            correlation = covariance / np.where(spreads > 0, spreads, np.inf)
            measured[Key(subject, f"{step} {score}")] = correlation.clip(-1, 1)

    for first, second in sites.pairs():
        correlate(f"{first}-{second}", "correlation", first, second, slice(None))
    if sites.neighbour is not None:
        for name in sites.leaders:
            correlate(name, "correlation of sites", name, name, sites.neighbour)

    for key, values in found.items():
        if key.score in EXTREMES:
            measured |= _of_extreme(key, values, is_rain=key.subject == sites.first_of(RAIN))
        elif key.score.endswith("spell"):
            measured[key] = _mean(values, 1)
    if rain := sites.first_of(RAIN):
        measured[Key(rain, "wet days")] = _by_season(found[Key(rain, "wet days")])
        measured[Key(rain, "driest months")] = _driest_months(found[Key(rain, "mean")])
    return measured


def _of_extreme(key: Key, maxima: Array, is_rain: bool) -> dict[Key, Array]:
    name, extreme, _ = key
    years = maxima.shape[1]
    ordered = np.nan_to_num(np.sort(maxima, 1))
    count = np.isfinite(maxima).sum(1)
    measured = {}
    for period in (period for period in RETURN_PERIODS if period <= years):
        level = np.einsum("ryc,rcy->rc", ordered, _level_weights(years, period)[count])
        level = np.log(np.maximum(level, LEAST_RAIN)) if is_rain else EXTREMES[extreme] * level
        measured[Key(name, f"{period}-year {extreme}")] = level
    if not is_rain:
        measured[Key(name, f"spread of the {extreme}")] = np.sqrt(_mean(_anomalies(maxima) ** 2, 1))
    return measured


@cache
def _level_weights(years: int, period: int) -> Array:
    """Return (counts, years): the weights that turn so many sorted maxima into a return level.

    This is Harrell and Davis's quantile. It assumes no distribution, and leans on several years.
    """
    count = np.arange(years + 1)[:, None]
    edges = np.minimum(np.arange(years + 1) / np.maximum(count, 1), 1)
    below = betainc((count + 1) * (1 - 1 / period), (count + 1) / period, edges)
    return np.asarray(np.diff(below))


def ranked_levels(maxima: Array, periods: Array) -> Array:
    """Turn maxima (runs, years, cells) into (runs, periods, cells), by their ranks alone.

    Of n years, the highest has a return period of n + 1.
    """
    ordered = np.sort(maxima, 1)
    count = np.isfinite(maxima).sum(1, keepdims=True)
    position = ((count + 1) * (1 - 1 / periods[:, None]) - 1).clip(0, count - 1)
    below, above = (
        np.take_along_axis(ordered, side(position).astype(int), 1) for side in (np.floor, np.ceil)
    )
    return np.asarray(below + (above - below) * (position % 1))


def _driest_months(means: Array) -> Array:
    normal = _mean(means, 1)
    ordered = np.sort(np.where(np.isnan(means), normal[:, None], means), 1)
    driest = ordered[:, : round(DRIEST_SHARE * means.shape[1])].mean(1)
    return np.asarray(driest.sum(1) / np.maximum(normal.sum(1), 1e-30))


def _mean(values: Array, axis: int) -> Array:
    """Average the values that are not missing. Without any, it is 0."""
    if not np.isnan(total := values.sum(axis)).any():
        return np.asarray(total / values.shape[axis])
    return np.asarray(np.nansum(values, axis) / np.maximum(np.isfinite(values).sum(axis), 1))


def _anomalies(values: Array) -> Array:
    return np.asarray(values - _mean(values, 1)[:, None])


def _by_season(values: Array) -> Array:
    """Average (runs, years, 12, cells) to (runs, SEASONS, cells)."""
    return np.asarray(_mean(values, 1)[:, list(SEASONS.values())].mean(2))


# The loops over every day. A monthly result is (runs, years, 12, cells).


def _empty_months(days: Array, edges: Array) -> tuple[Array, Array]:
    """Return a result, and a view of it as (runs, months, cells) for a kernel to fill."""
    months = np.empty((len(days), len(edges) - 1, days.shape[-1]))
    return months.reshape(len(days), -1, 12, days.shape[-1]), months


def _departures(days: Array, means: Array, edges: Array) -> Array:
    """Subtract from each day its month's mean."""
    out = np.empty_like(days)
    _subtract_means(days, means.reshape(len(days), len(edges) - 1, -1), edges, out)
    return out


def _monthly_means(days: Array, edges: Array) -> Array:
    result, out = _empty_months(days, edges)
    _average(days, days, False, edges, out)
    return result


def _monthly_products(first: Array, second: Array, edges: Array) -> Array:
    result, out = _empty_months(first, edges)
    _average(first, second, True, edges, out)
    return result


def _monthly_maxima(days: Array, sign: int, width: int, edges: Array) -> Array:
    """Find the greatest sum of `width` days, times `sign`, that ends in each month."""
    result, out = _empty_months(days, edges)
    _greatest_sums(days, np.float32(sign), width, edges, out)
    return result


def _monthly_spells(days: Array, limit: Array, above: bool, edges: Array) -> Array:
    """Find the longest that a spell at or above `limit` (runs, 12, cells), or below, has lasted."""
    result, out = _empty_months(days, edges)
    _longest_spells(days, limit.astype("f4"), above, edges, out)
    return result


@kernel
def _average(first: Array, second: Array, multiply: bool, edges: Array, out: Array) -> None:
    runs, months, cells = out.shape
    count = np.empty(cells)
    for run in range(runs):
        for month in range(months):
            total = out[run, month]
            total[:] = 0
            count[:] = 0
            for day in range(edges[month], edges[month + 1]):
                for c in range(cells):
                    factor = second[run, day, c] if multiply else np.float32(1)
                    value = first[run, day, c] * factor
                    is_present = value == value
                    total[c] += value if is_present else np.float32(0)
                    count[c] += is_present
            for c in range(cells):
                total[c] /= count[c]


@kernel
def _subtract_means(days: Array, means: Array, edges: Array, out: Array) -> None:
    runs, months, cells = means.shape
    for run in range(runs):
        for month in range(months):
            for day in range(edges[month], edges[month + 1]):
                for c in range(cells):
                    out[run, day, c] = days[run, day, c] - means[run, month, c]


@kernel
def _greatest_sums(days: Array, sign: np.float32, width: int, edges: Array, out: Array) -> None:
    """A sum with a missing day is NaN, and so never the greatest."""
    runs, months, cells = out.shape
    total = np.empty(cells, np.float32)
    for run in range(runs):
        for month in range(months):
            greatest = out[run, month]
            greatest[:] = -np.inf
            for day in range(max(edges[month], width - 1), edges[month + 1]):
                total[:] = 0
                for earlier in range(day - width + 1, day + 1):
                    for c in range(cells):
                        total[c] += sign * days[run, earlier, c]
                for c in range(cells):
                    greatest[c] = total[c] if total[c] > greatest[c] else greatest[c]


@kernel
def _longest_spells(days: Array, limit: Array, above: bool, edges: Array, out: Array) -> None:
    """A missing day ends a spell."""
    runs, months, cells = out.shape
    length = np.empty(cells)
    for run in range(runs):
        length[:] = 0
        for month in range(months):
            longest = out[run, month]
            longest[:] = 0
            edge = limit[run, month % 12]
            for day in range(edges[month], edges[month + 1]):
                for c in range(cells):
                    value = days[run, day, c]
                    goes_on = value >= edge[c] if above else value < edge[c]
                    length[c] = length[c] + 1 if goes_on else 0
                    longest[c] = length[c] if length[c] > longest[c] else longest[c]
