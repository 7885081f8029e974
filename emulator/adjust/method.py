"""Give columns the observed climate, and keep the ESM's change with warming.

An ESM is too cold here and too wet there. Adjusting the emulator, and not its output, mends every
member at no cost. Over the observed years, each column's response is moved to the observed mean,
and its table to the observed distribution. The slopes of the response stay.

Each kind of variable has its own `Method`: `Offsets` for temperature, `Scaling` for rain, and
`QuantileMapping` for what has limits. How the columns vary together is the matter of `local`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from emulator.adjust.surroundings import Blend
from emulator.core.arrays import Array, divide, dot_columns
from emulator.core.threads import serial_blas
from emulator.interp import interpolate, tables
from emulator.interp.tables import Packed, Tables
from emulator.kernels.compiling import kernel
from emulator.model import spread
from emulator.model.bounded import BoundedValues, nudge
from emulator.model.marginals import Columns, Differences, Factors, Marginal
from emulator.model.predictors import Terms
from emulator.model.response import JamesStein, Response
from emulator.model.spread import Spread

FEWEST_FOR_SPREAD = 5  # observed values; fewer say nothing of the spread
# Observations that vary less than this share of the ESM's spread are a repeated climatology, as
# gridded records hold where they lack stations. They say nothing about the spread either.
REPEATED = 0.01
UNLIKE = 3.5  # standard errors: a month whose spread differs by more lends less than half as much

# Where the ESM has a desert and the world has none, a doubling of its traces says nothing about
# real rain. So its change is multiplied by this at most, and the rest of the bias is an offset.
LARGEST_FACTOR = 10.0
LEAST_MEAN = 0.1  # of the observed climate: the least mean that slopes are made relative to
# The spread of cube roots over their mean, in an exponential distribution. It stands in where rain
# is too rare to be measured.
USUAL_VARIATION = 0.36
SHAPE_SCORES = np.linspace(-4, 4, 25, dtype="f4")  # at which the observed shape is kept
IMAGINED_WEIGHT = 32  # of normal cube roots, which steady the shape: as much as ten years have

REACH = 3.5  # of a bounded table on each side of the observed years, in standard deviations


@dataclass(frozen=True, eq=False)
class Observed:
    """The observations of some columns, which run over the months and then the places."""

    values: Array  # (years, columns), NaN where missing
    climate: Array  # (columns,): the mean that the response must have in the years with a value
    months: int
    terms: Terms  # of those years
    trained: Terms  # of the training years
    is_gap: bool = False  # they are the gaps of an ordered temperature, whose change is in K

    @cached_property
    def weights(self) -> Array:
        """(years, columns): each year's share of its column's mean."""
        present = ~np.isnan(self.values)
        return divide(present, present.sum(0))

    def mean_of(self, series: Array) -> Array:
        """Average a series (years, columns) over the years in which each column was observed."""
        return dot_columns(series, self.weights)

    def spread_factor(self, slope: Array) -> Array:
        """Return how much wider the residuals are in these years than at the training mean."""
        return np.sqrt(self.mean_of(spread.factor(slope, self.terms.warming) ** 2))


class Adjusted(NamedTuple):
    columns: Columns
    widening: Array  # (columns,): the factor by which their spread has changed


@dataclass(frozen=True, eq=False)
class Method(ABC):
    """Moves the columns of one variable to other places, and to the climate observed there."""

    marginal: Marginal
    knot_scores: Array
    sources: Columns  # the model's, around the places
    blend: Blend  # from those to the places' columns

    @staticmethod
    def of(marginal: Marginal, knot_scores: Array, sources: Columns, blend: Blend) -> "Method":
        return METHODS[type(marginal)](marginal, knot_scores, sources, blend)

    @cached_property
    def before(self) -> Columns:
        """The ESM's climate at the places. Spread and table are those of the nearest source."""
        nearest = self.blend.nearest
        _, old_spread, old_tables = self.sources
        return Columns(
            self._blended_response().rounded(),
            Spread(old_spread.size[nearest], old_spread.slope[nearest]),
            Packed(*(part[nearest] for part in old_tables)),
        )

    def forced(self, columns: Columns, terms: Terms) -> Array:
        """Return the mean of all members (years, columns)."""
        return self.marginal.forced(columns, self.knot_scores, terms)

    def mean(self, columns: Columns, terms: Terms, weights: Array) -> Array:
        """Return the mean (columns,) over the years, by weights (years, columns or 1)."""
        return np.asarray((self.forced(columns, terms) * weights).sum(0))

    @abstractmethod
    def _blended_response(self) -> Response: ...

    @abstractmethod
    def adjust(self, observed: Observed) -> Adjusted:
        """Return the places' columns with the observed climate."""


class Offsets(Method):
    """For temperature: the response gets an offset, so its change in K stays.

    The table keeps the ESM's shape, and is stretched to the observed spread, as far as that differs
    from the ESM's beyond chance.
    """

    marginal: Differences

    def _blended_response(self) -> Response:
        columns, blend = self.sources, self.blend
        return Response(blend.mean(columns.response.mean), blend.mean(columns.response.slopes))

    def adjust(self, observed: Observed) -> Adjusted:
        columns = self.before
        simulated = self.forced(columns, observed.terms)
        mean = columns.response.mean + (observed.climate - observed.mean_of(simulated))
        response = Response(mean, columns.response.slopes).rounded()

        # Only a table's levels hold its shape. Where the ESM never varies, they become a normal's.
        levels = self.sources.tables.levels
        levels = np.where(levels[:, -1:] > 0, levels, np.arange(levels.shape[1], dtype="u2"))
        of_sources = (levels, *Tables(levels, self.knot_scores).moments())
        levels, centre, width = (part[self.blend.nearest] for part in of_sources)
        old_sd = width * columns.tables.scale[:, 1] * (columns.tables.levels[:, -1] > 0)

        scatter = Scatter.of(observed.values - simulated)
        # A record that repeats one value would seem to vary by the response's curvature.
        varies = np.fmax.reduce(observed.values) > np.fmin.reduce(observed.values)
        seen = scatter.sd / observed.spread_factor(columns.spread.slope) * varies
        ratio = ObservedSpread.of(divide(seen, old_sd), scatter.years, REPEATED, observed.months)
        sd = np.where(old_sd > 0, old_sd * ratio.beyond_chance(), seen)
        scale = np.stack([-centre * sd / width, sd / width], 1).astype("f4")
        levels[sd == 0] = 0
        new_spread = Spread(spread.rounded_size(sd), columns.spread.slope)
        new = Columns(response, new_spread, Packed(levels, scale, columns.tables.dry))
        return Adjusted(new, _widening(old_sd, sd))


class Scaling(Method):
    """For rain: the response is multiplied, so its relative change stays.

    The table is the observed one, since an ESM's shape cannot be bent into that of a dry place.
    It is made of cube roots, which are nearly normal: their spread is well measured by a few
    years, and their tails go on as rain's do.
    """

    marginal: Factors

    def _blended_response(self) -> Response:
        """A relative change counts by its rain, so that a desert's does not leak next door."""
        columns, blend = self.sources, self.blend
        mean = columns.response.mean
        return Response(blend.mean(mean), blend.weighted(mean).mean(columns.response.slopes))

    def adjust(self, observed: Observed) -> Adjusted:
        columns = self.before
        marginal = self.marginal
        unit = Response(np.ones(len(observed.climate)), self._slopes(columns, observed)).rounded()
        relative = self.forced(columns._replace(response=unit), observed.terms)
        response = Response(observed.climate / observed.mean_of(relative), unit.slopes).rounded()
        _, old_sd = marginal.distribution(self.sources.tables, self.knot_scores).moments()
        old_sd = old_sd[self.blend.nearest] * (columns.tables.levels[:, -1] > 0)
        factors = divide(observed.values, relative * response.mean)
        packed = self._tables(factors, columns, old_sd, observed)

        new = marginal.distribution(packed, self.knot_scores)
        _, sd = new.moments()
        least = new.quantile(np.full((1, len(sd)), 0.5 / marginal.samples))
        slope = marginal.allowed_slope(columns.spread.slope, least, observed.trained)
        new_spread = Spread(spread.rounded_size(sd), spread.rounded_slope(slope))
        return Adjusted(Columns(response, new_spread, packed), _widening(old_sd, sd))

    def _slopes(self, columns: Columns, observed: Observed) -> Array:
        """Return the new relative slopes (terms, columns): the old ones, unless they are capped."""
        response = columns.response
        factor = divide(observed.climate, observed.mean_of(self.forced(columns, observed.terms)))
        on_change = np.ones_like(factor) if observed.is_gap else np.minimum(factor, LARGEST_FACTOR)
        absolute = Response(response.mean, on_change * response.mean * response.slopes)
        mean = observed.climate - observed.mean_of(absolute.change(observed.terms.values))
        slopes = divide(absolute.slopes, np.maximum(mean, LEAST_MEAN * observed.climate))
        return np.where(on_change == factor, response.slopes, slopes)

    def _tables(self, factors: Array, old: Columns, old_sd: Array, observed: Observed) -> Packed:
        """Tabulate the observed factors (years, columns), which are NaN where missing."""
        samples = self.marginal.samples
        roots = np.cbrt(factors.astype("f4"))
        years = np.count_nonzero(~np.isnan(roots), 0)
        roots[roots == 0] = np.nan
        wet = Scatter.of(roots)
        # A cube root varies a third as much, relative to its mean, as the value itself.
        seen = divide(wet.sd, wet.mean) / observed.spread_factor(old.spread.slope)
        variation = ObservedSpread.of(seen, wet.years, REPEATED * old_sd / 3, observed.months)
        is_repeated = (wet.years == years) & (variation.weights == 0)

        shape = _standardised(_at_scores(roots, SHAPE_SCORES))
        shape = variation.pooled(shape) + IMAGINED_WEIGHT * SHAPE_SCORES[:, None]
        usual = np.where(is_repeated, 0, USUAL_VARIATION)
        table = (1 + variation.estimate(usual) * _standardised(shape)).T.astype("f4", order="C")
        least_root = np.nan_to_num(divide(np.fmin.reduce(roots), wet.mean)) / 2

        def wet_value(scores: Array) -> Array:
            root = interpolate(SHAPE_SCORES, table, scores)
            root = np.maximum(root, least_root.astype("f4"))
            return np.asarray(root * root * root)

        dry = np.rint(samples * (1 - wet.years / years))
        dry = np.where(wet.years > 0, np.minimum(dry, samples - 1), samples)
        # Columns with as many dry samples have their knots at the same scores among the wet ones.
        counts, which = np.unique(dry, return_inverse=True)
        wet_counts = np.maximum(samples - counts, 1)
        among_wet = (samples * ndtr(self.knot_scores.astype("f8"))[:, None] - counts) / wet_counts
        scores = ndtri(among_wet.clip(1e-9)).astype("f4")
        knots = wet_value(scores[:, which]) * (among_wet > 0)[:, which]
        least_wet = wet_value(ndtri(0.5 / wet_counts)[which]) * ((dry > 0) & (dry < samples))
        knots = np.ascontiguousarray(knots.T)
        packed = self.marginal.pack(knots, np.stack([dry, least_wet], 1).astype("f4"))
        for new, of_esm in zip(packed, old.tables, strict=True):
            new[is_repeated & (old_sd > 0)] = of_esm[is_repeated & (old_sd > 0)]
        return packed


class QuantileMapping(Method):
    """For a variable with limits, where an offset would push ice past 100%.

    The scores stay, and the table is rewritten: the scores that the observed years reach get the
    observed values of the same rank. Beyond those, the table goes on from the last observed value
    to the limit, so that ice which melts in the ESM can melt here too.
    """

    marginal: BoundedValues

    def _blended_response(self) -> Response:
        """Each table has its own scale of scores, so slopes are blended in standard deviations."""
        columns, blend = self.sources, self.blend
        size = columns.spread.size.astype("f8")
        slopes = blend.weighted(size > 0).mean(divide(columns.response.slopes, size))
        return Response(columns.response.mean[blend.nearest], slopes * size[blend.nearest])

    def mean(self, columns: Columns, terms: Terms, weights: Array) -> Array:
        """Two scores with the same mean, variance and skew stand for those of all the years."""
        change = columns.response.change(terms.values)
        middle = (change * weights).sum(0)
        change -= middle
        squares = change * change * weights
        variance = squares.sum(0)
        lean = divide(dot_columns(squares, change), 2 * variance)
        reach = np.sqrt(variance + lean**2)
        centres = columns.response.mean + middle + lean + np.stack([-reach, reach])
        low, high = self.marginal.mean_around(centres, columns, self.knot_scores)
        return np.asarray((low + high) / 2 - (high - low) / 2 * divide(lean, reach))

    def adjust(self, observed: Observed) -> Adjusted:
        columns = self.before
        marginal = self.marginal
        new = _mapped(columns, self.knot_scores, observed, marginal.lowest, marginal.highest)
        x = new.knots
        packed = marginal.pack(x, x[:, 0] == x[:, 1], x[:, -1] == x[:, -2])
        spread = Spread(new.size, np.zeros_like(new.size))

        def shifted(shift: Array) -> Columns:
            response = Response(new.response.mean + shift * new.size, new.response.slopes)
            return Columns(response.rounded(), spread, packed)

        def excess(shift: Array) -> Array:
            mean = self.mean(shifted(shift), observed.terms, observed.weights)
            return np.asarray(mean - observed.climate)

        return Adjusted(shifted(nudge(excess, len(x))), new.widening)


METHODS: dict[type[Marginal], type[Method]] = {
    Differences: Offsets,
    Factors: Scaling,
    BoundedValues: QuantileMapping,
}


class Scatter(NamedTuple):
    """How some series vary around a straight line: a trend unlike the ESM's is no variability."""

    years: Array  # (columns,): how many values there are
    mean: Array  # (columns,)
    sd: Array  # (columns,)
    anomalies: Array  # (years, columns): the departures from the line, or NaN where missing

    @classmethod
    def of(cls, values: Array) -> "Scatter":
        """Measure values (years, columns), of which NaN are left out."""
        years, mean, sd = np.zeros((3, values.shape[1]))
        found = cls(years, mean, sd, np.empty(values.shape, "f4"))
        _scatter(np.ascontiguousarray(values, "f4"), *found)
        return found


@kernel
def _scatter(values: Array, count: Array, mean: Array, sd: Array, anomalies: Array) -> None:
    """Fill the fields of a `Scatter`. The first three start at 0."""
    years, columns = values.shape
    middle, squares, slope = np.zeros(columns), np.zeros(columns), np.zeros(columns)
    for year in range(years):
        for c in range(columns):
            is_there = not np.isnan(values[year, c])
            count[c] += is_there
            mean[c] += values[year, c] if is_there else 0.0
            middle[c] += year * is_there
    for c in range(columns):
        mean[c] /= max(count[c], 1.0)
        middle[c] /= max(count[c], 1.0)
    for year in range(years):
        for c in range(columns):
            is_there = not np.isnan(values[year, c])
            time = year - middle[c]
            squares[c] += time * time if is_there else 0.0
            slope[c] += time * (values[year, c] - mean[c]) if is_there else 0.0
    for c in range(columns):
        slope[c] /= max(squares[c], 0.5)  # what two years give
    for year in range(years):
        for c in range(columns):
            anomaly = values[year, c] - mean[c] - slope[c] * (year - middle[c])
            anomalies[year, c] = anomaly
            sd[c] += 0.0 if np.isnan(anomaly) else anomaly * anomaly
    for c in range(columns):
        sd[c] = np.sqrt(sd[c] / max(count[c] - 2, 1.0))


class ObservedSpread(NamedTuple):
    """What a short record says about the spread of some columns.

    Thirty years give a standard deviation only to 13%. So it is pooled 1-2-1 over neighbouring
    months, unless they plainly differ, as at the start of a monsoon.
    """

    logarithm: Array  # (columns,): of each one's own spread
    weights: Array  # (columns,): 1 / the variance of that, or 0 where nothing is known
    shares: Array  # (3, months, cells): of the month before, the month itself, and the one after

    @classmethod
    def of(cls, seen: Array, years: Array, least: Array | float, months: int) -> "ObservedSpread":
        """Take the spread `seen` in so many `years` (columns,). One below `least` is no spread."""
        is_known = (years >= FEWEST_FOR_SPREAD) & (seen > least)
        weights = 2.0 * np.maximum(years - 2, 1)
        logarithm = np.log(np.where(is_known, seen, 1)) + 1 / weights  # a sample's runs low
        weights *= is_known

        own, own_weight = logarithm.reshape(months, -1), weights.reshape(months, -1)
        last, last_weight = np.roll(own, 1, 0), np.roll(own_weight, 1, 0)
        squared_t = (own - last) ** 2 * divide(own_weight * last_weight, own_weight + last_weight)
        before = (months > 1) / (1 + (squared_t / UNLIKE**2) ** 3)
        shares = np.stack([before, np.full_like(before, 2), np.roll(before, -1, 0)])
        return cls(logarithm, weights, shares)

    def pooled(self, values: Array | float, power: int = 1) -> Array:
        """Return the weighted sum of values (..., columns) over each month and its neighbours."""
        weighted = values * self.weights
        by_month = weighted.reshape(*weighted.shape[:-1], *self.shares.shape[1:])
        before, own, after = self.shares**power
        total = (
            before * np.roll(by_month, 1, -2) + own * by_month + after * np.roll(by_month, -1, -2)
        )
        return np.asarray(total.reshape(weighted.shape))

    def estimate(self, unknown: Array) -> Array:
        """Return the pooled spread, or `unknown` where not even a neighbour shows one."""
        total = self.pooled(1)
        return np.where(total > 0, np.exp(divide(self.pooled(self.logarithm), total)), unknown)

    def beyond_chance(self) -> Array:
        """For a ratio to the ESM's spread: return it as far as it differs from 1 beyond chance.

        What a cell's months have in common is better known than any of them, and is judged first.
        """
        months = self.shares.shape[1]
        total = self.pooled(1).reshape(months, -1)
        logarithm = divide(self.pooled(self.logarithm).reshape(months, -1), total)
        variance = divide(self.pooled(1, power=2).reshape(months, -1), total**2)
        common = np.median(logarithm, 0) * (months > 1)
        common *= JamesStein().share(common, divide(1, self.weights.reshape(months, -1).sum(0)))
        own = logarithm - common
        return np.asarray(np.exp(common + own * JamesStein().share(own, variance)).ravel())


def _widening(before: Array, after: Array) -> Array:
    """Return the factor between two spreads, or 1 where there was none before."""
    return np.where(before > 0, divide(after, before), 1)


def _at_scores(values: Array, scores: Array) -> Array:
    """Read the distribution of values (years, columns), without their NaN, at normal scores.

    Beyond the samples it goes on along the slope of their outer half, as the model's tables do.
    """
    ordered = np.sort(values, 0)
    counts = np.count_nonzero(~np.isnan(values), 0)
    found = np.zeros((len(scores), len(counts)), "f4")
    for count in np.unique(counts[counts > 1]):
        own = ndtri(tables.plotting_positions(count))
        end = own[-1]
        inside = scores.clip(-end, end)
        beyond = (np.abs(scores) - end).clip(0)[:, None] / (end / 2)
        at_inside, at_half = (tables.at_scores(own, np.eye(count), z) for z in (inside, inside / 2))
        weights = at_inside + beyond * (at_inside - at_half)
        columns = np.flatnonzero(counts == count)
        with serial_blas():
            found[:, columns] = weights.astype("f4") @ ordered[:count].take(columns, 1)
    return found


def _standardised(shape: Array) -> Array:
    """Give distributions at SHAPE_SCORES (scores, columns) mean 0 and variance 1, if they vary."""
    density = np.exp(-0.5 * SHAPE_SCORES**2)
    density /= density.sum()
    centred = shape - np.einsum("s,sc->c", density, shape)
    sd = np.sqrt(np.einsum("s,sc->c", density, centred * centred))
    return np.asarray(centred * divide(1, sd))


class _Mapped(NamedTuple):
    """Columns on a new scale of scores, which spans the old table and the observed years."""

    knots: Array  # (columns, knots)
    response: Response
    size: Array  # (columns,)
    widening: Array  # (columns,): the observed spread over the ESM's


def _mapped(
    columns: Columns, knot_scores: Array, observed: Observed, lowest: float, highest: float
) -> _Mapped:
    old_knots = columns.tables.knots(cubed=False)
    response = columns.response

    def simulated_at(scores: Array) -> Array:
        return interpolate(knot_scores, old_knots, scores).clip(lowest, highest)

    size = np.where(columns.spread.size > 0, columns.spread.size, 1)  # 0 if it never varied
    centres = response.mean + response.change(observed.terms.values)
    middle = observed.mean_of(centres)
    width = np.sqrt(size**2 + observed.mean_of((centres - middle) ** 2))
    middle, width = middle.astype("f4"), width.astype("f4")  # the tables' own precision
    ranks = ndtri(tables.plotting_positions(len(centres))).astype("f4")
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
    return _Mapped(
        knots=np.maximum.accumulate(knots).clip(lowest, highest).T.copy(),
        response=Response(
            (response.mean - (first + last) / 2) * stretch, response.slopes * stretch
        ),
        size=size * stretch,
        widening=_widening(simulated.std(0), seen.std(0)),
    )


def _quantiles(values: Array) -> Array:
    """Sort values (years, columns). A column with gaps is spread out over as many places."""
    ordered = np.sort(values.astype("f4"), 0)
    gappy = np.flatnonzero(np.isnan(ordered[-1]))
    count = np.count_nonzero(~np.isnan(ordered[:, gappy]), 0)
    place = (tables.plotting_positions(len(values))[:, None] * count - 0.5).clip(0, count - 1)
    below = ordered[np.floor(place).astype(int), gappy]
    above = ordered[np.ceil(place).astype(int), gappy]
    ordered[:, gappy] = below + (above - below) * (place % 1)
    return ordered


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
