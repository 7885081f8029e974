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

from emulator.core.arrays import Array, divide
from emulator.core.variables import MAXIMUM, MEAN, MINIMUM, RAIN, TEMPERATURES
from emulator.kernels.compiling import kernel
from emulator.validation.scores import RETURN_PERIODS, SEASONS, Key

WET_DAY = 0.999  # mm. A gauge's 1.0 may come out a little less, by way of other units.
LEAST_RAIN = 0.1  # mm, so that a desert's return level has a logarithm
WHOLE_YEAR = 0.8  # the share of its days that a year needs, to give an extreme or a spell
DRIEST_SHARE = 0.2  # of the years
STRONGEST = 0.999  # correlation, so that Fisher's z is finite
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
        means = found[Key(name, "mean")] = _monthly_means(values, edges, None)
        departures[name] = _departures(values, means, edges)
        found[Key(name, "variance")] = _monthly_means(departures[name], edges, departures[name])
    for first, second in sites.pairs():
        products = _monthly_means(departures[first], edges, departures[second])
        found[Key(f"{first}-{second}", "covariance")] = products
    if sites.neighbour is not None:
        for name in sites.leaders:
            beside = departures[name].take(sites.neighbour, -1)
            found[Key(name, "covariance")] = _monthly_means(departures[name], edges, beside)

    if rain := sites.first_of(RAIN):
        found |= _of_rain(rain, days[rain], sites)
    if heat := sites.first_of(MAXIMUM, MEAN, MINIMUM):
        found |= _of_temperature(heat, "hot", days[heat], found, sites)
    if cold := sites.first_of(MINIMUM, MEAN, MAXIMUM):
        found |= _of_temperature(cold, "cold", days[cold], found, sites)
    return found


def _of_rain(name: str, days: Array, sites: Sites) -> Summaries:
    edges = sites.month_edges
    limit = np.full((len(days), 12, days.shape[-1]), WET_DAY, "f4")
    by_month = {
        "wettest day": _monthly_maxima(days, 1, 1, edges),
        "wettest 5 days": _monthly_maxima(days, 1, 5, edges),
        "longest wet spell": _monthly_spells(days, limit, True, edges),
        "longest dry spell": _monthly_spells(days, limit, False, edges),
    }
    found = _annual_maxima(name, by_month, days, edges, from_july=np.array(False))
    wet = np.greater_equal(days, WET_DAY).astype("f4")
    wet[:, np.isnan(days[0])] = np.nan
    return found | {Key(name, "wet days"): _monthly_means(wet, edges, None)}


def _of_temperature(name: str, side: str, days: Array, found: Summaries, sites: Sites) -> Summaries:
    """Summarise the "hot" or the "cold" side. The year begins in the other season."""
    is_hot = side == "hot"
    extreme = "hottest day" if is_hot else "coldest day"
    sign = EXTREMES[extreme]
    means = found[Key(name, "mean")]
    deviation = np.sqrt(_mean(found[Key(name, "variance")] + _anomalies(means) ** 2, 1))
    limit = (_mean(means, 1) + sign * deviation).astype("f4")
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

    present = _monthly_means(np.isfinite(days[:1]).astype("f4"), edges, None)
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
            measured[Key(subject, f"{step} {score}")] = divide(covariance, spreads).clip(-1, 1)

    for first, second in sites.pairs():
        correlate(f"{first}-{second}", "correlation", first, second, slice(None))
        if second == sites.first_of(RAIN):
            measured |= _each_season(f"{first}-{second}", measured)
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


def _each_season(pair: str, measured: dict[Key, Array]) -> dict[Key, Array]:
    """Score a pair's monthly correlation in each season alone, as Fisher's z.

    Crops fail in summers that are both hot and dry. An ESM that lacks those can be right in the
    other three seasons, which would hide it.
    """
    correlation = measured[Key(pair, "monthly correlation")]
    z = np.arctanh(correlation.clip(-STRONGEST, STRONGEST))
    return {Key(pair, f"monthly correlation in {name}"): z[:, n] for n, name in enumerate(SEASONS)}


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
    return divide(driest.sum(1), normal.sum(1))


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


# The loops over every day of (runs, days, cells). A monthly result is (runs, years, 12, cells).


@kernel
def _monthly_means(days: Array, edges: Array, times: Array | None) -> Array:
    """Average the days that are not missing, or their products with other days."""
    runs, _, cells = days.shape
    out = np.zeros((runs, len(edges) // 12, 12, cells))
    count = np.empty(cells)
    for run in range(runs):
        for month in range(len(edges) - 1):
            total = out[run, month // 12, month % 12]
            count[:] = 0
            for day in range(edges[month], edges[month + 1]):
                for c in range(cells):
                    factor = np.float32(1) if times is None else times[run, day, c]
                    value = days[run, day, c] * factor
                    is_present = value == value
                    total[c] += value if is_present else np.float32(0)
                    count[c] += is_present
            for c in range(cells):
                total[c] /= count[c]
    return out


@kernel
def _departures(days: Array, means: Array, edges: Array) -> Array:
    """Subtract from each day its month's mean."""
    runs, _, cells = days.shape
    out = np.empty_like(days)
    for run in range(runs):
        for month in range(len(edges) - 1):
            mean = means[run, month // 12, month % 12]
            for day in range(edges[month], edges[month + 1]):
                for c in range(cells):
                    out[run, day, c] = days[run, day, c] - mean[c]
    return out


@kernel
def _monthly_maxima(days: Array, sign: int, width: int, edges: Array) -> Array:
    """Find the greatest sum of `width` days, times `sign`, that ends in each month.

    A sum with a missing day is NaN, and so never the greatest.
    """
    runs, _, cells = days.shape
    out = np.full((runs, len(edges) // 12, 12, cells), -np.inf)
    total = np.empty(cells, np.float32)
    for run in range(runs):
        for month in range(len(edges) - 1):
            greatest = out[run, month // 12, month % 12]
            for day in range(max(edges[month], width - 1), edges[month + 1]):
                total[:] = 0
                for earlier in range(day - width + 1, day + 1):
                    for c in range(cells):
                        total[c] += np.float32(sign) * days[run, earlier, c]
                for c in range(cells):
                    greatest[c] = total[c] if total[c] > greatest[c] else greatest[c]
    return out


@kernel
def _monthly_spells(days: Array, limit: Array, above: bool, edges: Array) -> Array:
    """Find the longest that a spell at or above `limit` (runs, 12, cells), or below, has lasted.

    A missing day ends a spell.
    """
    runs, _, cells = days.shape
    out = np.zeros((runs, len(edges) // 12, 12, cells))
    length = np.empty(cells)
    for run in range(runs):
        length[:] = 0
        for month in range(len(edges) - 1):
            longest = out[run, month // 12, month % 12]
            edge = limit[run, month % 12]
            for day in range(edges[month], edges[month + 1]):
                for c in range(cells):
                    value = days[run, day, c]
                    goes_on = value >= edge[c] if above else value < edge[c]
                    length[c] = length[c] + 1 if goes_on else 0
                    longest[c] = length[c] if length[c] > longest[c] else longest[c]
    return out
