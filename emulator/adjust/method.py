"""Give columns the observed climate, and keep the ESM's change with warming.

An ESM is too cold here and too wet there. Adjusting the emulator, and not its output, mends every
member at no cost. Over the observed years, each column's response is moved to the observed mean,
and its table is stretched to the observed spread. The slopes of the response stay.

Each kind of variable does so in its own way: see `Method` and its three subclasses.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from emulator.core.arrays import Array, divide
from emulator.core.smoothing import with_neighbours
from emulator.interp import interpolate, tables
from emulator.interp.tables import Packed
from emulator.model import spread
from emulator.model.bounded import BoundedValues
from emulator.model.marginals import Columns, Differences, Factors, Marginal, SometimesDry
from emulator.model.predictors import Terms
from emulator.model.response import JamesStein, Response
from emulator.model.spread import Spread

FEWEST_FOR_SPREAD = 5  # observed years; with fewer, the ESM's spread stays
# Observations that vary less than this share of the ESM's spread are a repeated climatology, as
# gridded records hold where they lack stations. They say nothing about the spread.
REPEATED = 0.01
WIDEST_STRETCH = 10.0
SCORES = np.linspace(-4.5, 4.5, 73)  # at which a table is read for its mean and spread
DENSITY = np.exp(-0.5 * SCORES**2) / np.exp(-0.5 * SCORES**2).sum()
# Where the ESM has a desert and the world has none, a doubling of its traces says nothing about
# real rain. So its change is multiplied by this at most, and the rest of the bias is an offset.
LARGEST_FACTOR = 10.0
LEAST_MEAN = 0.1  # of the observed climate: the least mean that slopes are made relative to
DRIEST_TABLE = 0.9  # a table that is dry more often has too few wet samples to lend its shape
CONSTANT = 1e-6  # factors that vary by less do so through rounding
ROUNDS = 6
REACH = 3.5  # of the new table on each side of the observed years, in standard deviations
FIRST_NUDGE = 0.05  # standard deviations
LARGEST_NUDGE = 1.0
NUDGES = 2


class Blend(NamedTuple):
    """Which of the model's cells lie around each observed place. Both are (places, neighbours)."""

    sources: Array  # the weightiest first
    weights: Array  # they add up to 1

    @property
    def nearest(self) -> Array:
        return self.sources[:, 0]

    def mean(self, values: Array) -> Array:
        """Turn values (..., sources) into (..., places)."""
        return np.asarray((values[..., self.sources] * self.weights).sum(-1))

    def weighted(self, importance: Array) -> "Blend":
        """Let each source count by its `importance` (sources,) too."""
        weights = self.weights * importance[self.sources]
        return self._replace(weights=divide(weights, weights.sum(1, keepdims=True)))

    def in_each_month(self, months: int, cells: int) -> "Blend":
        """Return the same for columns, which run over the months and then the model's `cells`."""
        sources = np.concatenate([self.sources + month * cells for month in range(months)])
        return Blend(sources, np.tile(self.weights, (months, 1)))


class Observed(NamedTuple):
    """The observations of some columns, which run over the months and then the places."""

    values: Array  # (years, columns), NaN where missing
    climate: Array  # (columns,): the mean that the response must have in the years with a value
    months: int
    terms: Terms  # of those years
    trained: Terms  # of the training years
    is_gap: bool = False  # they are the gaps of an ordered temperature, whose change is in K

    def mean_of(self, series: Array) -> Array:
        """Average a series (years, columns) over the years in which each column was observed."""
        present = ~np.isnan(self.values)
        return divide((series * present).sum(0), present.sum(0))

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

    @staticmethod
    def of(marginal: Marginal, knot_scores: Array) -> "Method":
        return METHODS[type(marginal)](marginal, knot_scores)

    def blend(self, columns: Columns, blend: Blend) -> Columns:
        """Make columns for places between these. Spread and table are those of the nearest."""
        nearest = blend.nearest
        return Columns(
            self._blended_response(columns, blend).rounded(),
            Spread(columns.spread.size[nearest], columns.spread.slope[nearest]),
            Packed(*(part[nearest] for part in columns.tables)),
        )

    def forced(self, columns: Columns, terms: Terms) -> Array:
        """Return the mean of all members (years, columns)."""
        return self.marginal.forced(columns, self.knot_scores, terms)

    @abstractmethod
    def _blended_response(self, columns: Columns, blend: Blend) -> Response: ...

    @abstractmethod
    def adjust(self, columns: Columns, observed: Observed) -> Adjusted:
        """Give the columns the observed climate."""


class Offsets(Method):
    """For temperature: the response gets an offset, so its change in K stays."""

    marginal: Differences

    def _blended_response(self, columns: Columns, blend: Blend) -> Response:
        return Response(blend.mean(columns.response.mean), blend.mean(columns.response.slopes))

    def adjust(self, columns: Columns, observed: Observed) -> Adjusted:
        simulated = self.forced(columns, observed.terms)
        mean = columns.response.mean + (observed.climate - observed.mean_of(simulated))
        x = columns.tables.knots(cubed=False)
        new = stretched(x, self.knot_scores, columns.spread.slope, simulated, observed)
        new_spread = Spread(spread.rounded_size(new.sd), columns.spread.slope)
        response = Response(mean, columns.response.slopes).rounded()
        return Adjusted(Columns(response, new_spread, self.marginal.pack(new.knots)), new.widening)


class Scaling(Method):
    """For rain: the response is multiplied, so its relative change stays."""

    marginal: Factors

    def _blended_response(self, columns: Columns, blend: Blend) -> Response:
        """A relative change counts by its rain, so that a desert's does not leak next door."""
        mean = columns.response.mean
        return Response(blend.mean(mean), blend.weighted(mean).mean(columns.response.slopes))

    def adjust(self, columns: Columns, observed: Observed) -> Adjusted:
        marginal = self.marginal
        simulated = observed.mean_of(self.forced(columns, observed.terms))
        slopes = moved_slopes(columns.response, simulated, observed)
        unit = Response(np.ones(len(simulated)), slopes).rounded()
        relative = self.forced(columns._replace(response=unit), observed.terms)
        response = Response(observed.climate / observed.mean_of(relative), unit.slopes).rounded()

        old = marginal.distribution(columns.tables, self.knot_scores)
        wider = observed.spread_factor(columns.spread.slope)
        old_tables = OldTables(old, wider, self.knot_scores, marginal.samples)
        factors = divide(observed.values, relative * response.mean)
        packed = marginal.pack(*reshaped(old_tables, factors, observed.months))
        new = marginal.distribution(packed, self.knot_scores)
        least = new.quantile(np.full((1, len(simulated)), 0.5 / marginal.samples))
        slope = marginal.allowed_slope(columns.spread.slope, least, observed.trained)
        size = sd_of(new)
        new_spread = Spread(spread.rounded_size(size), spread.rounded_slope(slope))
        return Adjusted(Columns(response, new_spread, packed), widening(sd_of(old), size))


class QuantileMapping(Method):
    """For a variable with limits, where an offset would push ice past 100%.

    The scores stay, and the table is rewritten: the scores that the observed years reach get the
    observed values of the same rank. Beyond those, the table goes on from the last observed value
    to the limit, so that ice which melts in the ESM can melt here too.
    """

    marginal: BoundedValues

    def _blended_response(self, columns: Columns, blend: Blend) -> Response:
        """Each table has its own scale of scores, so slopes are blended in standard deviations."""
        size = columns.spread.size.astype("f8")
        slopes = blend.weighted(size > 0).mean(divide(columns.response.slopes, size))
        return Response(columns.response.mean[blend.nearest], slopes * size[blend.nearest])

    def adjust(self, columns: Columns, observed: Observed) -> Adjusted:
        marginal = self.marginal
        new = mapped(columns, self.knot_scores, observed, marginal.lowest, marginal.highest)
        x = new.knots
        packed = marginal.pack(x, x[:, 0] == x[:, 1], x[:, -1] == x[:, -2])
        spread = Spread(new.size, np.zeros_like(new.size))

        def shifted(shift: Array) -> Columns:
            response = Response(new.response.mean + shift * new.size, new.response.slopes)
            return Columns(response.rounded(), spread, packed)

        def excess(shift: Array) -> Array:
            forced = self.forced(shifted(shift), observed.terms)
            return np.asarray(observed.mean_of(forced) - observed.climate)

        return Adjusted(shifted(nudge(excess, len(x))), new.widening)


METHODS: dict[type[Marginal], type[Method]] = {
    Differences: Offsets,
    Factors: Scaling,
    BoundedValues: QuantileMapping,
}


class Scatter(NamedTuple):
    """How some series vary. Each is (columns,)."""

    years: Array  # how many values there are
    mean: Array
    sd: Array  # around a straight line: a trend unlike the ESM's is no variability

    @classmethod
    def of(cls, values: Array) -> "Scatter":
        """Measure values (years, columns), of which NaN are left out."""
        present = ~np.isnan(values)
        count = present.sum(0)

        def centred(series: Array) -> Array:
            known = np.where(present, series, 0)
            return np.where(present, known - divide(known.sum(0), count), 0)

        anomaly = centred(values)
        time = centred(np.arange(len(values), dtype="f8")[:, None])
        anomaly -= time * divide((anomaly * time).sum(0), (time**2).sum(0))
        sd = np.sqrt((anomaly**2).sum(0) / np.maximum(count - 2, 1))
        return cls(count, divide(np.nansum(values, 0), count), sd)


def moments(values: Array) -> tuple[Array, Array]:
    """Return the mean and standard deviation of tables read at SCORES (scores, columns)."""
    mean = np.einsum("s,sc->c", DENSITY, values)
    return mean, np.sqrt(np.einsum("s,sc->c", DENSITY, (values - mean) ** 2))


def believed_spread(
    simulated: Array, seen: Array, count: Array, months: int, noisiness: Array | float = 1.0
) -> Array:
    """Return the spread to adjust to, from the ESM's and that seen in `count` observations.

    Thirty years give a standard deviation only to 13%. So its ratio to the ESM's is pooled over
    neighbouring months, and then kept only as far as it exceeds chance. `noisiness` multiplies the
    variance of that ratio's logarithm, where the values are not normal. All are (columns,).
    """
    is_known = (count >= FEWEST_FOR_SPREAD) & (seen > REPEATED * simulated)
    is_compared = is_known & (simulated > 0)
    freedom = np.maximum(count - 2, 1)
    ratio = np.where(is_compared, divide(seen, simulated), 1)
    log_ratio = np.log(ratio) + 0.5 / freedom  # the logarithm of a sample's spread runs low
    precision = is_compared * 2 * freedom / noisiness

    total = with_neighbours(precision, months, own=2)
    pooled = divide(with_neighbours(precision * log_ratio, months, own=2), total)
    variance = divide(with_neighbours(precision, months, own=2**2), total**2)
    stretch = np.exp(pooled * JamesStein().share(pooled, variance))
    stretch = stretch.clip(1 / WIDEST_STRETCH, WIDEST_STRETCH)
    return np.where(simulated > 0, simulated * stretch, seen * is_known)


class Stretched(NamedTuple):
    knots: Array  # (columns, knots)
    sd: Array  # (columns,)
    widening: Array


def stretched(
    knots: Array, knot_scores: Array, slope: Array, simulated: Array, observed: Observed
) -> Stretched:
    """Scale tables of differences (columns, knots) to the observed spread, and centre them on 0.

    `slope` is that of their spread, and `simulated` (years, columns) is the ESM's response.
    """
    centre, sd = moments(tables.at_scores(knot_scores, knots, SCORES))
    varies = knots[:, -1] > knots[:, 0]
    sd *= varies
    scatter = Scatter.of(observed.values - simulated)
    # A record that repeats one value would seem to vary by the response's curvature.
    seen = scatter.sd / observed.spread_factor(slope) * (Scatter.of(observed.values).sd > 0)
    wanted = believed_spread(sd, seen, scatter.years, observed.months)
    standard = np.where(varies[:, None], divide(knots - centre[:, None], sd[:, None]), knot_scores)
    return Stretched(standard * wanted[:, None], wanted, widening(sd, wanted))


def widening(before: Array, after: Array) -> Array:
    """Return the factor between two spreads, or 1 where there was none before."""
    return np.where(before > 0, divide(after, before), 1)


def moved_slopes(response: Response, simulated: Array, observed: Observed) -> Array:
    """Return the relative slopes (terms, columns), given the ESM's observed-year means."""
    factor = divide(observed.climate, simulated)
    on_change = np.ones_like(factor) if observed.is_gap else np.minimum(factor, LARGEST_FACTOR)
    absolute = Response(response.mean, on_change * response.mean * response.slopes)
    mean = observed.climate - observed.mean_of(absolute.change(observed.terms.values))
    slopes = divide(absolute.slopes, np.maximum(mean, LEAST_MEAN * observed.climate))
    return np.where(on_change == factor, response.slopes, slopes)


class WetAndDry(NamedTuple):
    """New tables, before they are packed and made to average 1."""

    knots: Array  # (columns, knots)
    dry: Array  # (columns, 2): the count of dry samples, and the least wet value


def sd_of(tables: SometimesDry) -> Array:
    """Return the standard deviation (columns,) of the factors, dry ones included."""
    everywhere = np.broadcast_to(ndtr(SCORES)[:, None], (len(SCORES), len(tables.dry_share)))
    sd = moments(tables.quantile(everywhere))[1]
    return np.asarray(sd * (sd > CONSTANT))


class OldTables(NamedTuple):
    tables: SometimesDry
    spread_factor: Array  # (columns,): how much wider they are in the observed years
    knot_scores: Array
    samples: int

    def wet_quantile(self, p: Array) -> Array:
        """Return the factors at probabilities (..., columns) among the wet ones."""
        dry_share = np.minimum(self.tables.dry_share, DRIEST_TABLE)
        return np.maximum(self.tables.quantile(dry_share + (1 - dry_share) * p), 0)


def reshaped(old: OldTables, factors: Array, months: int) -> WetAndDry:
    """Fit tables to the observed factors (years, columns), which are NaN where missing."""
    everywhere = ndtr(SCORES)[:, None]
    variation = _variation(old.wet_quantile(everywhere))
    has_shape = (old.tables.dry_share <= DRIEST_TABLE) & (variation > CONSTANT)
    variation = variation * has_shape

    def wet_quantile(p: Array) -> Array:
        return np.where(has_shape, old.wet_quantile(p), np.exp(ndtri(p)))

    wet = Scatter.of(np.where(factors > 0, factors, np.nan))
    seen = divide(wet.sd, wet.mean) / old.spread_factor
    wanted = believed_spread(variation, seen, wet.years, months, 1 + variation**2)
    power = _power_for(wet_quantile(everywhere), wanted)

    dry_count = _dry_count(old, has_shape, wet.years, np.count_nonzero(~np.isnan(factors), 0))
    wet_count = np.maximum(old.samples - dry_count, 1)
    among_wet = (old.samples * ndtr(old.knot_scores.astype("f8"))[:, None] - dry_count) / wet_count
    knots = np.where(among_wet > 0, wet_quantile(among_wet.clip(1e-9)) ** power, 0)
    least_wet = wet_quantile(0.5 / wet_count) ** power
    least_wet *= (dry_count > 0) & (dry_count < old.samples)
    return WetAndDry(knots.T, np.stack([dry_count, least_wet], 1).astype("f4"))


def _variation(values: Array) -> Array:
    """Return the standard deviation over the mean, of tables read at SCORES."""
    mean, sd = moments(values)
    return divide(sd, mean)


def _power_for(values: Array, wanted: Array) -> Array:
    """Find the power that gives tables the `wanted` variation. One round suits a lognormal."""
    power = np.ones(len(wanted))
    for _ in range(ROUNDS):
        found = _variation(values**power)
        power *= np.sqrt(divide(np.log1p(wanted**2), np.log1p(found**2)))
        power = np.minimum(power, WIDEST_STRETCH)
    return power


def _dry_count(old: OldTables, has_shape: Array, wet: Array, years: Array) -> Array:
    """Move the share of dry samples to the observed one, as far as they differ beyond chance."""
    seen = 1 - wet / years
    simulated = old.tables.dry_share
    difference = seen - simulated
    between = (seen + simulated) / 2
    believed = JamesStein().share(difference, between * (1 - between) / years)
    share = simulated + difference * np.where(has_shape, believed, 1)
    count = np.minimum(np.rint(share * old.samples), old.samples - 1)
    return np.where(wet > 0, count, old.samples)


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
