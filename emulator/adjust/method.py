"""Give columns the observed climate, and keep the ESM's change with warming.

An ESM is too cold here and too wet there. Adjusting the emulator, and not its output, mends every
member at no cost. Over the observed years, each column's response is moved to the observed mean,
and its table is stretched to the observed spread. The slopes of the response stay.

Each `Marginal` does so in its own way. This module holds what they share.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array, divide
from emulator.core.smoothing import with_neighbours
from emulator.interp import tables
from emulator.model import spread
from emulator.model.predictors import Terms
from emulator.model.response import JamesStein

FEWEST_FOR_SPREAD = 5  # observed years; with fewer, the ESM's spread stays
# Observations that vary less than this share of the ESM's spread are a repeated climatology, as
# gridded records hold where they lack stations. They say nothing about the spread.
REPEATED = 0.01
WIDEST_STRETCH = 10.0
SCORES = np.linspace(-4.5, 4.5, 73)  # at which a table is read for its mean and spread
DENSITY = np.exp(-0.5 * SCORES**2) / np.exp(-0.5 * SCORES**2).sum()


@dataclass(frozen=True)
class Adjustment:
    """What an emulator records of one adjustment."""

    years: range
    observed: tuple[str, ...]  # the variables that the observations had
    inferred: tuple[str, ...]  # anchors that they lacked, and that moved with their extremes
    global_mean: float  # K, on the ESM's scale: the mean over `years`
    terms: tuple[float, ...]  # the mean of each term over `years`

    @property
    def variables(self) -> tuple[str, ...]:
        """Those whose own columns were changed."""
        return self.observed + self.inferred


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
