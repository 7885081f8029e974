"""The marginal of a variable with limits: sea ice, snow, cloud, humidity.

Adding noise to a response would give ice of 130%, and melted ice that still varies. So here the
table comes last: value = table(response + z). Inside the brackets is a hidden *score* that moves
freely, with a standard normal z. The table holds the values themselves, and is flat at a limit. As
warming pushes the score past the end of the table, the ice is gone and so is its variability.

Training must find the hidden scores from the values. It alternates two steps: regress the scores
on the terms, and then give each value the score that its rank has, given that regression.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from emulator.core.arrays import Array, divide
from emulator.interp import interpolate, tables
from emulator.interp.tables import Packed
from emulator.model import eofs, kernels
from emulator.model.kernels import Destination, Forcing, Scratch, Tile
from emulator.model.marginals import Columns, Fitted, Marginal, Rules
from emulator.model.predictors import Terms, squared_norms
from emulator.model.response import Design, Regression, Response
from emulator.model.spread import Spread

ROUNDS = 8  # of the two steps
GROUPS = 24  # means that stand for those of all samples in the mixture
GRID = 40  # scores at which the mixture is worked out
REACH = 4.5  # of that grid beyond the outermost means, in standard deviations
SMALLEST_SD = 0.02  # of one round's residuals: a column may follow the terms exactly
LEVELS = 8192  # to which a table's range is rounded
QUADRATURE = np.linspace(-4, 4, 33)  # the values of z over which `forced` averages
FIRST_NUDGE = 0.05  # standard deviations
LARGEST_NUDGE = 1.0
NUDGES = 2


class _Mixture(NamedTuple):
    """The distribution of each column's scores over all samples: unit normals around the means."""

    grid: Array  # (columns, GRID): scores
    normal: Array  # (columns, GRID): the standard normal value with the same probability

    @classmethod
    def around(cls, means: Array) -> "_Mixture":
        """`means` is (samples, columns)."""
        groups = np.array_split(np.sort(means, 0), min(GROUPS, len(means)))
        grid = np.linspace(means.min(0) - REACH, means.max(0) + REACH, GRID, axis=1)
        probability = np.zeros(grid.shape)
        for group in groups:
            distance = (grid - group.mean(0)[:, None]) / np.sqrt(1 + group.var(0))[:, None]
            probability += len(group) / len(means) * ndtr(distance)
        normal = ndtri(probability.clip(1e-15, 1 - 1e-15))
        return cls(grid, np.maximum.accumulate(normal, axis=1))

    def score_at(self, normal: Array) -> Array:
        return interpolate(self.normal, self.grid, normal)

    def normal_at(self, score: Array) -> Array:
        return interpolate(self.grid, self.normal, score)


class _Ranks(NamedTuple):
    """Where each value (samples, columns) stands in its column, as standard normal values."""

    middle: Array
    lower: Array  # the edges of the group of ties that it belongs to
    upper: Array
    tied: Array

    @classmethod
    def of(cls, values: Array) -> "_Ranks":
        samples = len(values)
        ordered = np.sort(values, 0).T
        pairs = list(zip(ordered, values.T, strict=True))
        below = np.array([column.searchsorted(own, "left") for column, own in pairs]).T
        up_to = np.array([column.searchsorted(own, "right") for column, own in pairs]).T
        normal_of = ndtri((np.arange(2 * samples + 1) / (2 * samples)).clip(1e-300, 1 - 1e-16))
        lower = np.where(below == 0, -np.inf, normal_of[2 * below])
        upper = np.where(up_to == samples, np.inf, normal_of[2 * up_to])
        return cls(normal_of[below + up_to], lower, upper, up_to - below > 1)


class _Hidden(NamedTuple):
    """Both are (samples, columns), in standard deviations of the scores around their means."""

    scores: Array
    means: Array


def _hidden_scores(values: Array, terms: Array) -> _Hidden:
    ranks = _Ranks.of(values)
    tied = ranks.tied
    hidden = ranks.middle
    unknown = np.zeros(values.shape)  # a tie's score is only known to lie in an interval
    for _ in range(ROUNDS):
        means = _fitted(hidden, terms)
        squares = ((hidden - means) ** 2).sum(0) * len(values) / _freedom(terms) + unknown.sum(0)
        means /= np.maximum(np.sqrt(squares / len(values)), SMALLEST_SD)
        mixture = _Mixture.around(means)
        hidden = mixture.score_at(ranks.middle)
        if tied.any():
            lower = mixture.score_at(ranks.lower)[tied] - means[tied]
            upper = mixture.score_at(ranks.upper)[tied] - means[tied]
            expected, unknown[tied] = _within(lower, upper)
            hidden[tied] = means[tied] + expected
    return _Hidden(hidden, _fitted(hidden, terms))


def _freedom(terms: Array) -> int:
    return max(int(terms.shape[0] - terms.shape[1] - 1), 1)


def _fitted(hidden: Array, terms: Array) -> Array:
    slopes = terms.T @ hidden / squared_norms(terms)[:, None]
    return np.asarray(hidden.mean(0) + terms @ slopes)


def _within(lower: Array, upper: Array) -> tuple[Array, Array]:
    """Return the mean and variance of a standard normal that lies between the two."""
    lower = lower.clip(-1e3, 1e3)
    upper = np.maximum(upper.clip(-1e3, 1e3), lower + 1e-3)
    # Work in the left tail and in logarithms, where small probabilities keep their digits.
    flipped = lower + upper > 0
    far = np.where(flipped, -upper, lower)
    near = np.where(flipped, -lower, upper)
    log_near = log_ndtr(near)
    log_mass = log_near + np.log1p(-np.exp(log_ndtr(far) - log_near))
    at_far = np.exp(-0.5 * far**2 - log_mass) / np.sqrt(2 * np.pi)
    at_near = np.exp(-0.5 * near**2 - log_mass) / np.sqrt(2 * np.pi)
    mean = at_far - at_near
    variance = 1 + far * at_far - near * at_near - mean**2
    return np.where(flipped, -mean, mean), variance.clip(0, 1)


@dataclass(frozen=True)
class BoundedValues(Marginal):
    """value = table(response + size × z), held within the limits.

    The response and the spread's size are stored on the scale of the tables' shared scores.
    """

    lowest: float
    highest: float

    typical_residual = 0.0

    def regress(self, values: Array, design: Design) -> Regression:
        return design.regress(_hidden_scores(values, design.terms.values).scores)

    def spread_regression(self, values: Array, rules: Rules) -> None:
        """The table already changes the spread, as the response moves along it."""

    def fit(self, values: Array, rules: Rules) -> Fitted:
        terms = rules.design.terms.values
        hidden = _hidden_scores(values, terms)
        response = rules.design.regress(hidden.scores).shrunk(rules.term_shrinkage)
        mixture = _Mixture.around(response.mean + response.change(terms))
        ordered = np.sort(values, 0).T.astype("f8")

        # The inner knots span the scores over which the value changes, and not its flat ends.
        at_least = np.count_nonzero(ordered == ordered[:, :1], 1)
        at_most = np.count_nonzero(ordered == ordered[:, -1:], 1)
        outside = np.stack([at_least - 0.5, self.samples - at_most + 0.5]) / self.samples
        first, last = mixture.score_at(ndtri(outside))
        knot_scores = tables.knot_scores(self.samples, rules.knots).astype("f8")
        size = np.where(last > first, divide(2 * knot_scores[-2], last - first), 0)
        centre = (first + last) / 2

        normal = mixture.normal_at(centre + divide(knot_scores[1:-1, None], size))
        sample_scores = ndtri(tables.plotting_positions(self.samples))
        inner = interpolate(sample_scores, ordered, normal.clip(*sample_scores[[0, -1]])).T
        inner[:, 0] = ordered[:, 0]
        inner[:, -1] = ordered[:, -1]
        on_knots = Response((response.mean - centre) * size, response.slopes * size)
        columns = Columns(
            on_knots.rounded(),
            Spread(size, np.zeros_like(size)),
            self.pack(tables.with_ends(inner), at_least > 1, at_most > 1),
        )
        residuals = self._residuals(hidden, values)
        return Fitted(columns, eofs.rank(np.ascontiguousarray(residuals.T)).doubled_ranks)

    def residuals(self, values: Array, response: Response, slope: Array, design: Design) -> Array:
        return self._residuals(_hidden_scores(values, design.terms.values), values)

    def _residuals(self, hidden: _Hidden, values: Array) -> Array:
        varies = np.ptp(values, axis=0) > 0
        return np.where(varies, hidden.scores - hidden.means, 0).astype("f4")

    def pack(self, x: Array, flat_below: Array, flat_above: Array) -> Packed:
        """A value that the record holds many times, at either end, is never passed."""
        x[flat_below, 0] = x[flat_below, 1]
        x[flat_above, -1] = x[flat_above, -2]
        x = x.clip(self.lowest, self.highest)
        return tables.pack(x, (x[:, -1] - x[:, 0]) / LEVELS)

    def forced(self, columns: Columns, knot_scores: Array, terms: Terms) -> Array:
        centre = columns.response.mean + columns.response.change(terms.values)
        return self.mean_around(centre, columns, knot_scores)

    def mean_around(self, centre: Array, columns: Columns, knot_scores: Array) -> Array:
        """Return the mean value where the response is `centre`. Both are (years, columns)."""
        x = columns.tables.knots(cubed=False).astype("f8")
        weights = np.exp(-0.5 * QUADRATURE**2)
        mean = np.zeros(centre.shape)
        for z, weight in zip(QUADRATURE, weights / weights.sum(), strict=True):
            values = interpolate(knot_scores, x, centre + z * columns.spread.size)
            mean += weight * values.clip(self.lowest, self.highest)
        return mean.clip(self.lowest, self.highest)

    def distribution(self, packed: Packed, knot_scores: Array) -> "StandardNormal":
        return StandardNormal()

    def thin(self, packed: Packed, knot_scores: Array, knots: int) -> Packed:
        old = packed.knots(cubed=False)
        x = tables.knots_at(knot_scores, old, self.samples, knots)
        return self.pack(x, old[:, 0] == old[:, 1], old[:, -1] == old[:, -2])

    def finish(
        self, products: Array, tile: Tile, forcing: Forcing, to: Destination, scratch: Scratch
    ) -> None:
        limits = np.float32(self.lowest), np.float32(self.highest)
        kernels.finish_bounded(products, tile, forcing, to, scratch, *limits)


def nudge(excess: Callable[[Array], Array], columns: int) -> Array:
    """Find the shift of the scores, in standard deviations, that leaves no `excess` in the mean.

    A table leaves a little: it has tails, and few knots. This is the secant method.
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


class StandardNormal:
    """The distribution of a bounded variable's residuals, which are the scores z."""

    def quantile(self, p: Array) -> Array:
        return np.asarray(ndtri(p))

    def cdf(self, residuals: Array) -> Array:
        return np.asarray(ndtr(residuals))
