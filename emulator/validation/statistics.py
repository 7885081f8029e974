"""What is measured on the held-out runs and on each member, in each cell.

The first axis of every array holds runs: the held-out one, then the members, all treated alike.
A statistic is (runs, cells), or (runs, months, cells) where each month has its own. Functions
return them under their names in `SCORES`.
"""

from functools import cached_property
from math import ceil
from typing import NamedTuple

import numpy as np
from scipy import fft

from emulator.core.arrays import Array, divide
from emulator.core.geometry import KM_PER_DEGREE
from emulator.core.grid import Grid, nearest_places, unit_vectors
from emulator.validation import kernels
from emulator.validation.verdicts import JURY

PERIOD = 20  # years in the means that users quote
LEAST_WARMING = 0.5  # K among the years, below which a change of spread means nothing
FEWEST_IN_A_THIRD = 10
JURORS = slice(1, JURY + 1)  # among the runs


class Timeline:
    """The years that are compared, and what the statistics need to know about them."""

    def __init__(self, global_mean: Array, lengths: list[int], months: int, seed: int) -> None:
        """`lengths` are those of the stretches of consecutive years, one after another."""
        self.global_mean = global_mean
        self.years = len(global_mean)
        self.trends = _polynomials(global_mean)
        self.has_trend = bool(self.trends[:, 1].any())
        self.periods = _periods(lengths)
        # One number for each step breaks its ties. It is coarse, so that it never rounds up to 1.
        random = np.random.default_rng(seed)
        self.chance = (random.integers(0, 1024, self.years * months) / 1024).astype("f4")

        third = self.years // 3
        by_warmth = np.argsort(global_mean, kind="stable")
        self.coolest = by_warmth[:third]
        self.warmest = by_warmth[-third:]
        self.warms = third >= FEWEST_IN_A_THIRD and np.ptp(global_mean) >= LEAST_WARMING


def _polynomials(global_mean: Array) -> Array:
    """Return (years, 3): orthonormal 1, g and g². Those that g varies too little for are zero."""
    powers = np.vander(global_mean - global_mean.mean(), kernels.TRENDS, increasing=True)
    basis, triangle = np.linalg.qr(powers)
    sizes = triangle.diagonal()
    return np.ascontiguousarray(basis * np.sign(sizes) * (np.abs(sizes) > 1e-6), "f4")


def _periods(lengths: list[int]) -> Array:
    """Return (periods, years), which averages whole periods back from the end of each stretch."""
    firsts: list[int] = []
    for length, end in zip(lengths, np.cumsum(lengths), strict=True):
        firsts += range(end - length + length % PERIOD, end, PERIOD)
    weights = np.zeros((len(firsts), sum(lengths)), "f4")
    for period, first in enumerate(firsts):
        weights[period, first : first + PERIOD] = 1 / PERIOD
    return weights


class Ranking(NamedTuple):
    rank: Array  # (runs, steps, cells) uint8: how many of JURY - 1 members lie lower
    shares: Array  # (runs, JURY, cells): the share of the steps that have each rank
    distance: Array  # (runs, cells): the mean distance to those members

    @classmethod
    def of(cls, values: Array, chance: Array, has_ties: bool = True) -> "Ranking":
        """Rank values (runs, steps, cells) among the jury."""
        runs, steps, cells = values.shape
        rank = np.empty(values.shape, "u1")
        distance = np.zeros((runs, cells), "f4")
        counts = np.zeros((runs, JURY, cells), "f4")
        kernels.rank_among_jury(np.ascontiguousarray(values), chance, has_ties, rank, distance)
        kernels.count_ranks(rank, counts)
        return cls(rank, counts / steps, distance / (steps * (JURY - 1)))

    def below(self, probability: float) -> Array:
        """Return (runs, cells): the share of steps below a quantile that lies between ranks."""
        return np.asarray(self.shares[:, : round(probability * JURY)].sum(1))


class Runs:
    """Each run's values, split into the forced response, its own trends, and anomalies.

    A run's own trends hold the error of the response, so its anomalies are free of that error.
    """

    def __init__(self, values: Array, forced: Array, timeline: Timeline) -> None:
        self.values = np.ascontiguousarray(values)  # (runs, years, months, cells)
        self.forced = forced  # (years, months, cells)
        self.timeline = timeline
        runs, years, months, cells = values.shape
        self.anomaly: Array = np.empty(values.shape, "f4")
        coefficients = np.zeros((runs, kernels.TRENDS, months, cells), "f4")
        squares = np.zeros((runs, months, cells), "f4")
        self.lowest_anomaly = np.full((runs, months, cells), np.inf, "f4")
        self.highest_anomaly = -self.lowest_anomaly
        kernels.remove_trends(
            self.values.reshape(runs, years, -1),
            np.ascontiguousarray(forced).reshape(years, -1),
            timeline.trends,
            self.anomaly.reshape(runs, years, -1),
            coefficients.reshape(runs, kernels.TRENDS, -1),
            squares.reshape(runs, -1),
            self.lowest_anomaly.reshape(runs, -1),
            self.highest_anomaly.reshape(runs, -1),
        )
        coefficients /= np.sqrt(years)
        # These are (runs, months, cells).
        self.offset = coefficients[:, 0]  # the mean departure from the forced response
        self.slope = coefficients[:, 1]  # its change per standard deviation of the global mean
        self.spread = np.sqrt(squares / years)

        # Members are exactly equal in a cell that never varies, such as one without snow.
        ties = (self.values[1] == self.values[2]).sum((0, 1))
        self.varies = (ties < years * months) | (np.ptp(self.offset[JURORS], axis=0) > 0).any(0)
        self._has_ties = bool((ties[self.varies] > 1).any())  # one may be a chance of rounding
        variance = np.mean(self.spread[JURORS] ** 2, 0) + coefficients[JURORS].var(0).sum(0)
        deviation = np.sqrt(variance.mean(0))
        self.varies &= deviation > 0
        self.scale = np.where(self.varies, deviation, 1)  # (cells,) the members' sd, or 1

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking.of(by_step(self.values), self.timeline.chance, self._has_ties)

    @cached_property
    def lowest(self) -> Array:
        """(runs,): of all values"""
        return np.asarray(self.values.min((1, 2, 3)))

    @cached_property
    def highest(self) -> Array:
        return np.asarray(self.values.max((1, 2, 3)))

    @cached_property
    def annual(self) -> Array:
        """(runs, years, cells)"""
        return annual_means(self.values)

    @cached_property
    def annual_anomaly(self) -> Array:
        return annual_means(self.anomaly)

    @cached_property
    def unit(self) -> Array:
        """(runs, months, cells): what to divide anomalies by, for a variance of one."""
        return np.asarray(np.maximum(self.spread, 1e-3 * self.scale))


def by_step(field: Array) -> Array:
    """View (runs, years, months, cells) as (runs, steps, cells)."""
    return field.reshape(len(field), -1, field.shape[-1])


def annual_means(field: Array) -> Array:
    """Average (runs, years, months, cells) over the months."""
    months = field.shape[2]
    # `mean` would add the same numbers in thrice the time.
    return field[:, :, 0] if months == 1 else np.asarray(np.einsum("rymc->ryc", field) / months)


# Statistics of one cell.

RANK_BINS = 10
BAND_EDGES = np.array([2, 3, 4, 6, 8, 12, 20, 40, np.inf])  # periods in years, for the spectrum
SLOW = 8  # years
THIRD = JURY / 3  # ranks: a step is dry in the ensemble's lowest third, and hot in its highest
Statistics = dict[str, Array]


def of_single_run(runs: Runs) -> Statistics:
    """Measure what is also shown for each held-out run alone, beside its bias."""
    timeline = runs.timeline
    measured = {"spread": _log_spread(runs.spread, 0.1 * runs.scale)}
    if timeline.has_trend:
        measured["trend"] = runs.slope / runs.scale
    if len(timeline.periods):
        means = timeline.periods @ runs.annual
        ranking = Ranking.of(means, timeline.chance[: len(timeline.periods)])
        measured["20-year means"] = ranking.below(0.05) + (1 - ranking.below(0.95))
    return measured


def of_distribution(runs: Runs) -> Statistics:
    ranking = runs.ranking
    crps = ranking.distance - ranking.distance[JURORS].mean(0) / 2
    from_middle = np.abs((2 * np.arange(JURY, dtype="f4") + 1) / JURY - 1)
    measured = {
        "standardised bias": runs.offset / runs.scale,
        "CRPS": crps / runs.scale,
        "low tail": ranking.below(0.05),
        "median": ranking.below(0.5),
        "high tail": 1 - ranking.below(0.95),
        "rank histogram": from_middle @ ranking.shares,
        "record low": (runs.lowest_anomaly / runs.unit).min(1),
        "record high": (runs.highest_anomaly / runs.unit).max(1),
    }
    if runs.timeline.warms:
        least = 0.1 * runs.scale
        warm = _log_spread(rms(runs.anomaly.take(runs.timeline.warmest, 1)), least)
        cool = _log_spread(rms(runs.anomaly.take(runs.timeline.coolest, 1)), least)
        measured["change of spread"] = warm - cool
    return measured


def of_memory(runs: Runs) -> Statistics:
    anomaly = runs.anomaly
    unit = runs.unit
    _, years, months, _ = anomaly.shape
    within_years = covariance(anomaly[:, :, 1:], anomaly[:, :, :-1]) / unit[:, 1:] / unit[:, :-1]
    across_years = covariance(anomaly[:, 1:, 0], anomaly[:, :-1, -1]) / unit[:, 0] / unit[:, -1]
    measured = {
        "memory": (within_years.sum(1) + across_years) / months,
        "spectrum": slow_share(runs.annual_anomaly),
    }
    if months > 1:
        measured["December to January"] = across_years
    for width in (3, 10):
        if years >= 3 * width:
            spread, _ = running_means(runs.annual_anomaly, width)
            measured[f"{width}-year spread"] = _log_spread(spread, 0.001 * runs.scale)
    return measured


def of_drought(rain: Runs) -> Statistics:
    dry = rain.ranking.rank < round(THIRD)
    spells = dry[:, 0] + _count(dry[:, 1:] > dry[:, :-1])
    measured = {"dry spells": _count(dry) / np.maximum(spells, 1)}
    months = rain.anomaly.shape[2]
    normal = rain.forced.mean((0, 1))
    for years in (1, 3):
        _, worst = running_means(by_step(rain.anomaly), years * months)
        measured[f"{12 * years}-month deficit"] = divide(-worst, normal)
    return measured


def correlation(first: Runs, second: Runs) -> Array:
    by_month = covariance(first.anomaly, second.anomaly) / first.unit / second.unit
    return np.asarray(by_month.mean(1))


def hot_and_dry(temperature: Runs, rain: Runs) -> Array:
    runs, steps, cells = rain.ranking.rank.shape
    total = np.zeros((runs, cells), "f4")
    kernels.count_together(rain.ranking.rank, temperature.ranking.rank, np.float32(THIRD), total)
    return np.asarray(total / steps)


def beyond(runs: Runs, lowest: float, highest: float) -> Array:
    """Return (runs, cells): the share of the values that lie beyond these bounds."""
    if runs.lowest.min() >= lowest and runs.highest.max() <= highest:
        return np.zeros((len(runs.values), len(runs.varies)), "f4")
    return share_of_steps((runs.values < lowest) | (runs.values > highest))


def share_of_steps(marked: Array) -> Array:
    """Return (runs, cells): how much of (runs, years, months, cells) is true."""
    steps = by_step(marked)
    return np.asarray(_count(steps) / steps.shape[1])


def rank_histogram(runs: Runs) -> Array:
    """Return (runs, RANK_BINS, cells): the share of steps in each tenth of the ensemble."""
    shares = runs.ranking.shares
    return np.asarray(shares.reshape(len(shares), RANK_BINS, JURY // RANK_BINS, -1).sum(2))


def spectrum(annual: Array) -> Array:
    """Turn anomalies (runs, years, cells) into (runs, bands, cells): each band's share."""
    length = _padded(annual.shape[1])
    waves = fft.rfft(annual, length, axis=1)[:, 1:]
    periods = length / np.arange(1, waves.shape[1] + 1)
    band = np.searchsorted(BAND_EDGES, periods, "right") - 1
    in_band = np.eye(len(BAND_EDGES) - 1, dtype="f4")[band].T
    power = in_band @ (waves.real**2 + waves.imag**2)
    return divide(power, power.sum(1, keepdims=True))


def slow_share(annual: Array) -> Array:
    """Return (runs, cells): the part of the `spectrum` at periods of SLOW years or more.

    So few waves are found sooner by a matrix product than by a Fourier transform.
    """
    years = annual.shape[1]
    length = _padded(years)
    angles = 2 * np.pi / length * np.outer(np.arange(1, length // SLOW + 1), np.arange(years))
    amplitudes = np.concatenate([np.cos(angles), np.sin(angles)], dtype="f4") @ annual
    slow = covariance(amplitudes, amplitudes) * amplitudes.shape[1] * 2 / length
    whole = covariance(annual, annual) * years
    return divide(slow, whole)


def _padded(years: int) -> int:
    """Round up to a length at which every edge of a band is the period of a wave."""
    return 240 * ceil(years / 240)


def running_means(series: Array, width: int) -> tuple[Array, Array]:
    """Return the rms and the lowest (runs, cells) of the means of `width` consecutive steps."""
    runs, steps, cells = series.shape
    squares = np.zeros((runs, cells), "f4")
    lowest = np.full((runs, cells), np.inf, "f4")
    kernels.slide_window(np.ascontiguousarray(series), width, squares, lowest)
    return np.sqrt(squares / (steps - width + 1)) / width, lowest / width


def covariance(first: Array, second: Array) -> Array:
    """Average the product of two anomalies over their second axis, time."""
    return np.asarray(np.einsum("rt...,rt...->r...", first, second) / first.shape[1])


def rms(anomaly: Array) -> Array:
    return np.asarray(np.sqrt(covariance(anomaly, anomaly)))


def _log_spread(spread: Array, least: Array) -> Array:
    """A dry season may have no spread at all, so there is a `least`."""
    return np.asarray(np.log(np.maximum(spread, least)))


def _count(marked: Array) -> Array:
    """Count the true steps of (runs, steps, cells)."""
    return np.asarray(marked.sum(1, dtype="i4"))


# Statistics that join cells far apart: those of regional means, and of pairs of probe cells.

REGIONS = 24
PROBES = 128
NEIGHBOURS = 4


def regions(grid: Grid) -> Array:
    """Number each cell after the nearest of some centres, chosen to lie far apart."""
    points = unit_vectors(grid.lat, grid.lon)
    region = np.zeros(grid.size, int)
    nearness = points @ points[0]
    for number in range(1, min(REGIONS, grid.size // 4)):
        to_new_centre = points @ points[nearness.argmin()]
        region[to_new_centre > nearness] = number
        nearness = np.maximum(to_new_centre, nearness)
    return region


class Probes:
    """Cells drawn by area, each with its nearest neighbour, so that all distances occur."""

    def __init__(self, grid: Grid) -> None:
        self.cells = _draw_probes(grid)
        is_whole_grid = len(self.cells) == grid.size
        self.weights = grid.area if is_whole_grid else np.ones(len(self.cells))
        points = unit_vectors(grid.lat[self.cells], grid.lon[self.cells])
        apart = KM_PER_DEGREE * np.degrees(np.arccos(np.clip(points @ points.T, -1, 1)))
        itself_first = np.argsort(apart - np.eye(len(apart)), kind="stable")
        self._neighbours = itself_first[:, 1 : NEIGHBOURS + 1]
        self._pairs = np.triu_indices(len(apart), 1)
        self._classes = _distance_classes(apart[self._pairs])
        self.distances = apart[self._pairs] @ self._classes  # km: the mean of each class

    def with_neighbours(self, between: Array) -> Array:
        """Turn (runs, probes, probes) into (runs, probes): the mean over each one's neighbours."""
        return np.asarray(np.take_along_axis(between, self._neighbours[None], 2).mean(2))

    def by_distance(self, between: Array) -> Array:
        """Turn (runs, probes, probes) into (runs, distances)."""
        return np.asarray(between[:, *self._pairs] @ self._classes)


def correlations(series: Array) -> Array:
    """Turn anomalies (runs, steps, places) into (runs, places, places)."""
    unit = divide(series, rms(series)[:, None])
    return np.asarray(unit.transpose(0, 2, 1) @ unit / series.shape[1])


def _draw_probes(grid: Grid) -> Array:
    if grid.size <= 2 * PROBES:
        return np.arange(grid.size)
    share = grid.area / grid.area.sum()
    drawn = np.unique(np.random.default_rng(0).choice(grid.size, PROBES, p=share))
    rest = np.setdiff1d(np.arange(grid.size), drawn)
    beside, _ = nearest_places(grid.lat[rest], grid.lon[rest], grid.lat[drawn], grid.lon[drawn])
    return np.union1d(drawn, rest[beside])


def _distance_classes(distances: Array) -> Array:
    """Return (pairs, classes), which averages pairs in classes that widen with distance."""
    _, number = np.unique(np.floor(2 * np.log2(1 + distances)), return_inverse=True)
    classes = np.eye(number.max(initial=-1) + 1)[number]
    return np.asarray(classes / classes.sum(0))
