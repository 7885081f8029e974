"""The marginals whose tables hold residuals: differences for temperature, factors for rain.

Both take out the response, then the change of spread, and tabulate what is left. A factor needs
more care: it can be exactly zero, it must never be negative, and it must average 1, or the rain's
mean would drift.
"""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from emulator.base.arrays import Array, divide
from emulator.interp import tables
from emulator.interp.tables import Packed, Tables
from emulator.method import adjusted_factors, adjustment, kernels, scores, spread
from emulator.method.adjustment import Blend, Observed
from emulator.method.kernels import Destination, Forcing, Scratch, Tile
from emulator.method.marginals import Adjusted, Columns, Fitted, Marginal, Rules
from emulator.method.predictors import Terms
from emulator.method.response import Design, Regression, Response
from emulator.method.spread import Spread

ROUND_OFF = 4 * float(np.finfo("f4").eps)  # a column that varies less, relatively, is constant
LEVELS_PER_SD = 256
RATIO_LEVELS = 1024
FEWEST_WET = 20  # samples; a trend through fewer can give many times the wettest of them
QUADRATURE = np.linspace(-6, 6, 241)  # edges of the intervals of z over which means are summed


@dataclass(frozen=True)
class _Residuals(Marginal):
    """What differences and factors share."""

    @abstractmethod
    def _response(self, regression: Regression, rules: Rules) -> Response:
        """Shrink the coefficients, and put them in this marginal's units."""

    @abstractmethod
    def _evaluate(self, response: Response, terms: Terms) -> Array:
        """Return the response (years, columns), in the variable's units."""

    @abstractmethod
    def _raw_residuals(self, values: Array, response: Response, terms: Terms) -> Array:
        """Return float32 (samples, columns), with their change of spread still in them."""

    @abstractmethod
    def _allowed_slope(self, slope: Array, residuals: Array, terms: Terms) -> Array:
        """Hold the slope of the spread (columns,) to what the residuals can be stretched by."""

    @abstractmethod
    def tabulate(self, ordered: Array, knots: int) -> Packed:
        """Make the tables of sorted residuals (columns, samples)."""

    def forced(self, columns: Columns, knot_scores: Array, terms: Terms) -> Array:
        return self._evaluate(columns.response, terms)

    def spread_regression(self, values: Array, rules: Rules) -> Regression:
        response = self._response(self.regress(values, rules.design), rules)
        residuals = self._raw_residuals(values, response, rules.design.terms)
        return spread.regress(residuals - self.typical_residual, rules.months, rules.design)

    def fit(self, values: Array, rules: Rules) -> Fitted:
        terms = rules.design.terms
        regression = self.regress(values, rules.design)
        response = self._response(regression, rules)
        residuals = self._raw_residuals(values, response, terms)
        slope = self._spread_slope(residuals, rules)
        residuals = self._at_mean_warming(residuals, slope, terms)
        ranking = scores.rank(np.ascontiguousarray(residuals.T))
        size = spread.rounded_size(ranking.ordered.std(1))
        packed = self.tabulate(ranking.ordered, rules.knots)
        too_dry = int(np.count_nonzero(self._too_dry(regression) & (regression.mean != 0)))
        return Fitted(
            Columns(response, Spread(size, slope), packed), ranking.doubled_ranks, too_dry
        )

    def _too_dry(self, regression: Regression) -> Array:
        return np.zeros(len(regression.mean), bool)

    def residuals(self, values: Array, response: Response, slope: Array, design: Design) -> Array:
        residuals = self._raw_residuals(values, response, design.terms)
        return self._at_mean_warming(residuals, slope, design.terms)

    def _spread_slope(self, residuals: Array, rules: Rules) -> Array:
        if rules.spread_shrinkage is None:
            return np.zeros(residuals.shape[1], "f4")
        regression = spread.regress(residuals - self.typical_residual, rules.months, rules.design)
        slope = regression.shrunk([rules.spread_shrinkage]).slopes[0]
        return spread.rounded_slope(self._allowed_slope(slope, residuals, rules.design.terms))

    def _at_mean_warming(self, residuals: Array, slope: Array, terms: Terms) -> Array:
        """Divide out the change of spread. Where there is none, no bit changes."""
        if not slope.any():
            return residuals
        narrowing = 1 / spread.factor(slope, terms.warming) - 1
        return np.asarray(residuals + narrowing * (residuals - self.typical_residual))


@dataclass(frozen=True)
class Differences(_Residuals):
    """value = response + residual. The coefficients are in the variable's own units."""

    coefficients: int  # how many were fitted: each takes a sample's worth of variance
    expected_slope: float  # per K of global warming, far outside the trained range

    typical_residual = 0.0

    def offset(self, terms: Terms) -> Array:
        return terms.offset(self.expected_slope)

    def _response(self, regression: Regression, rules: Rules) -> Response:
        return regression.shrunk(rules.term_shrinkage).rounded()

    def _evaluate(self, response: Response, terms: Terms) -> Array:
        values = response.change(terms.values)
        values += response.mean
        values += self.offset(terms)[:, None]
        return values

    def _raw_residuals(self, values: Array, response: Response, terms: Terms) -> Array:
        differences = self._evaluate(response, terms)
        np.subtract(values, differences, out=differences)
        differences *= np.sqrt(self.samples / max(self.samples - self.coefficients, 1))
        residuals = differences.astype("f4")
        magnitude = np.maximum(values.max(0), -values.min(0))
        residuals[:, np.ptp(residuals, axis=0) <= ROUND_OFF * magnitude] = 0
        return residuals

    def _allowed_slope(self, slope: Array, residuals: Array, terms: Terms) -> Array:
        return slope

    def tabulate(self, ordered: Array, knots: int) -> Packed:
        x = tables.knots_of_samples(ordered, knots)
        return self._pack(x)

    def _pack(self, x: Array) -> Packed:
        density = np.exp(-0.5 * tables.knot_scores(self.samples, x.shape[1]).astype("f8") ** 2)
        mean = np.average(x, 1, density, keepdims=True)
        sd = np.sqrt(np.average((x - mean) ** 2, 1, density))
        return tables.pack(x, sd / LEVELS_PER_SD)

    def distribution(self, packed: Packed, knot_scores: Array) -> Tables:
        return Tables(packed.knots(cubed=False), knot_scores)

    def thin(self, packed: Packed, knot_scores: Array, knots: int) -> Packed:
        x = tables.knots_at(knot_scores, packed.knots(cubed=False), self.samples, knots)
        return self._pack(x)

    def _blended_response(self, columns: Columns, blend: Blend) -> Response:
        return Response(blend.mean(columns.response.mean), blend.mean(columns.response.slopes))

    def adjust(self, columns: Columns, knot_scores: Array, observed: Observed) -> Adjusted:
        simulated = self._evaluate(columns.response, observed.terms)
        mean = columns.response.mean + (observed.climate - observed.mean_of(simulated))
        x = columns.tables.knots(cubed=False)
        new = adjustment.stretched(x, knot_scores, columns.spread.slope, simulated, observed)
        new_spread = Spread(spread.rounded_size(new.sd), columns.spread.slope)
        response = Response(mean, columns.response.slopes).rounded()
        return Adjusted(Columns(response, new_spread, self._pack(new.knots)), new.widening)

    def finish(
        self, products: Array, tile: Tile, forcing: Forcing, to: Destination, scratch: Scratch
    ) -> None:
        kernels.finish_differences(products, tile, forcing, to, scratch)


@dataclass(frozen=True)
class Factors(_Residuals):
    """value = response × residual. The slopes are fractions of the column's mean."""

    typical_residual = 1.0
    cubed_knots = True  # cube roots resolve the small values of a desert
    trend_is_sure = False

    def _too_dry(self, regression: Regression) -> Array:
        """Mark the columns with too few wet samples for a trend. They get a constant response."""
        total = self.samples * regression.mean
        squares = regression.total_squares + self.samples * regression.mean**2
        return np.asarray(divide(total**2, squares) < FEWEST_WET)

    def _response(self, regression: Regression, rules: Rules) -> Response:
        shrunk = regression.shrunk(rules.term_shrinkage)
        relative = divide(shrunk.slopes, shrunk.mean) * ~self._too_dry(regression)
        return Response(shrunk.mean, relative).rounded()

    def _evaluate(self, response: Response, terms: Terms) -> Array:
        relative = response.change(terms.values)
        low = relative < -0.5
        relative += 1
        # Below a half, bend smoothly away from the straight line, which would turn negative.
        relative[low] = 0.25 / (1 - relative[low])
        relative *= response.mean
        return relative

    def _raw_residuals(self, values: Array, response: Response, terms: Terms) -> Array:
        always_dry = response.mean == 0
        factors = self._evaluate(response, terms)
        factors[:, always_dry] = np.inf
        np.divide(values, factors, out=factors)
        residuals = factors.astype("f4")
        residuals[:, (np.ptp(residuals, axis=0) <= ROUND_OFF) & ~always_dry] = 1
        return residuals

    def _allowed_slope(self, slope: Array, residuals: Array, terms: Terms) -> Array:
        """Stretching factors around 1 must not take the smallest to 0, nor make a dry one wet."""
        limit = divide(residuals.min(0) / 2, np.abs(terms.warming).max())
        limit = np.floor(limit / spread.SLOPE_STEP) * spread.SLOPE_STEP
        return np.asarray(np.clip(slope, -limit, limit))

    def tabulate(self, ordered: Array, knots: int) -> Packed:
        dry_count = np.count_nonzero(ordered == 0, 1)
        least_wet = ordered[np.arange(len(ordered)), np.minimum(dry_count, self.samples - 1)]
        dry = np.stack([dry_count, np.where(dry_count, least_wet, 0)], 1)
        return self._pack(tables.knots_of_samples(ordered, knots), dry.astype("f4"))

    def _pack(self, x: Array, dry: Array) -> Packed:
        root = np.cbrt(np.maximum(x, 0))
        packed = tables.pack(root, (root[:, -1] - root[:, 0]) / RATIO_LEVELS)
        rounded_to_dry = (packed.levels == 0) & (root > 0) & (root[:, :1] == 0)
        packed.levels[rounded_to_dry] = 1
        return self._averaging_one(packed._replace(dry=dry))

    def _averaging_one(self, packed: Packed) -> Packed:
        knot_scores = tables.knot_scores(self.samples, packed.levels.shape[1])
        found = self.distribution(packed, knot_scores)
        middles = (QUADRATURE[1:] + QUADRATURE[:-1]) / 2
        values = tables.at_scores(knot_scores, found.wet.x, middles)
        values = np.maximum(values, found.least_wet)
        # Each interval weighs only its wet part: the jump at the dry edge can be most of the mean.
        weights = np.diff(np.maximum(ndtr(QUADRATURE)[:, None], found.dry_share), axis=0)
        mean = (values * weights).sum(0)
        factor = 1 / np.where(mean > 0, mean, 1)
        dry = np.stack([packed.dry[:, 0], found.least_wet * factor], 1)
        scale = packed.scale * np.cbrt(factor)[:, None]
        return Packed(packed.levels, scale.astype("f4"), dry.astype("f4"))

    def distribution(self, packed: Packed, knot_scores: Array) -> "SometimesDry":
        dry_count, least_wet = packed.dry.astype("f8").T
        wet = Tables(packed.knots(cubed=True), knot_scores)
        return SometimesDry(wet, dry_count / self.samples, least_wet)

    def thin(self, packed: Packed, knot_scores: Array, knots: int) -> Packed:
        x = tables.knots_at(knot_scores, packed.knots(cubed=True), self.samples, knots)
        return self._pack(x, packed.dry)

    def _blended_response(self, columns: Columns, blend: Blend) -> Response:
        """A relative change counts by its rain, so that a desert's does not leak next door."""
        mean = columns.response.mean
        return Response(blend.mean(mean), blend.weighted(mean).mean(columns.response.slopes))

    def adjust(self, columns: Columns, knot_scores: Array, observed: Observed) -> Adjusted:
        simulated = observed.mean_of(self._evaluate(columns.response, observed.terms))
        slopes = adjusted_factors.moved_slopes(columns.response, simulated, observed)
        unit = Response(np.ones(len(simulated)), slopes).rounded()
        relative = self._evaluate(unit, observed.terms)
        response = Response(observed.climate / observed.mean_of(relative), unit.slopes).rounded()

        old = self.distribution(columns.tables, knot_scores)
        wider = observed.spread_factor(columns.spread.slope)
        old_tables = adjusted_factors.OldTables(old, wider, knot_scores, self.samples)
        factors = divide(observed.values, relative * response.mean)
        packed = self._pack(*adjusted_factors.reshaped(old_tables, factors, observed.months))
        new = self.distribution(packed, knot_scores)
        least = new.quantile(np.full((1, len(simulated)), 0.5 / self.samples))
        slope = self._allowed_slope(columns.spread.slope, least, observed.trained)
        size = adjusted_factors.sd_of(new)
        new_spread = Spread(spread.rounded_size(size), spread.rounded_slope(slope))
        widening = adjustment.widening(adjusted_factors.sd_of(old), size)
        return Adjusted(Columns(response, new_spread, packed), widening)

    def finish(
        self, products: Array, tile: Tile, forcing: Forcing, to: Destination, scratch: Scratch
    ) -> None:
        kernels.finish_factors(products, tile, forcing, to, scratch)


@dataclass(frozen=True, eq=False)
class SometimesDry:
    """The distribution of factors: exactly 0 at times, and otherwise as the tables say."""

    wet: Tables
    dry_share: Array  # (columns,)
    least_wet: Array  # (columns,)

    def quantile(self, p: Array) -> Array:
        wet = np.maximum(self.wet.quantile(p), self.least_wet)
        return np.where(p <= self.dry_share, 0.0, wet)

    def cdf(self, residuals: Array) -> Array:
        wet = np.maximum(self.wet.cdf(residuals), self.dry_share)
        p = np.where(residuals < self.least_wet, self.dry_share, wet)
        p[residuals < 0] = 0
        return p
