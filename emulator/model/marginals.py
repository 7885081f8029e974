"""Each column's own distribution, its *marginal*, and how it joins the forced response.

The EOFs give every column standard normal scores. A table then turns those into the column's own
residuals, with their size, skew and share of zeros. A `Marginal` holds all that differs between the
kinds of variable, so that fitting and generation need not ask which kind they have.

There are three. `Differences`, for temperature, and `Factors`, for rain, take out the response and
then the change of spread, and tabulate what is left. A factor needs more care: it can be exactly
zero, it must never be negative, and it must average 1, or the rain's mean would drift. The third
is `BoundedValues`, in `bounded`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from emulator.core.arrays import Array, divide
from emulator.interp import tables
from emulator.interp.tables import Packed, Tables
from emulator.model import eofs, kernels, spread
from emulator.model.kernels import Destination, Forcing, Scratch, Tile
from emulator.model.predictors import Terms
from emulator.model.response import (
    Design,
    JamesStein,
    KeepAll,
    Mixture,
    Regression,
    Response,
    Shrinkage,
)
from emulator.model.settings import Settings
from emulator.model.spread import Spread

ROUND_OFF = 4 * float(np.finfo("f4").eps)  # a column that varies less, relatively, is constant
LEVELS_PER_SD = 256
RATIO_LEVELS = 1024
FEWEST_WET = 20  # samples; a trend through fewer can give many times the wettest of them
# The lag-1 correlation tells only part of a column's memory, so errors of slow terms are larger
# than they seem. This multiplies their variance.
SLOW_TERM_CAUTION = 2.0
COLUMNS_AT_A_TIME = 512


class Columns(NamedTuple):
    """What an emulator keeps of some columns, apart from their loadings."""

    response: Response
    spread: Spread
    tables: Packed


class Fitted(NamedTuple):
    columns: Columns
    doubled_ranks: Array  # (columns, samples): of the residuals, for the EOFs
    too_dry: int = 0  # how many of the columns had too little rain for a trend


@dataclass(frozen=True, eq=False)
class Rules:
    """How to fit the columns of one variable."""

    design: Design
    months: int
    knots: int
    term_shrinkage: tuple[Shrinkage, ...]
    spread_shrinkage: Shrinkage | None  # None if the spread is fixed


class Distribution(Protocol):
    """That of the residuals of many columns. Arguments and results are (..., columns)."""

    def quantile(self, p: Array) -> Array: ...

    def cdf(self, residuals: Array) -> Array: ...


@dataclass(frozen=True)
class Marginal(ABC):
    """Fits and generates the columns of one variable. Its `values` are (samples, columns)."""

    samples: int  # how many training years there were

    typical_residual: ClassVar[float]
    cubed_knots: ClassVar[bool] = False  # whether the tables store cube roots

    def rules(self, typical: Array, design: Design, settings: Settings) -> Rules:
        """Decide how far to shrink, from the values (samples, months, cells) of typical cells."""
        samples, months, cells = typical.shape
        width = max(1, COLUMNS_AT_A_TIME // months)
        starts = range(0, cells, width)
        pieces = [typical[..., at : at + width].reshape(samples, -1) for at in starts]

        shrinkage: list[Shrinkage] = [KeepAll()]
        if settings.shape.curved and not settings.shape.pooled:
            shrinkage.append(JamesStein())
        pooled_terms = range(len(shrinkage), design.terms.values.shape[1])
        if pooled_terms:
            regressions = [self.regress(piece, design) for piece in pieces]
            shrinkage += [Mixture.of(regressions, term, SLOW_TERM_CAUTION) for term in pooled_terms]
        rules = Rules(design, months, settings.knots, tuple(shrinkage), spread_shrinkage=None)
        if not settings.spread_changes:
            return rules

        found = (self.spread_regression(piece, rules) for piece in pieces)
        of_sizes = [regression for regression in found if regression is not None]
        return replace(rules, spread_shrinkage=Mixture.of(of_sizes, 0) if of_sizes else None)

    def regress(self, values: Array, design: Design) -> Regression:
        return design.regress(values)

    def offset(self, terms: Terms) -> Array:
        """Return (years,): what all columns add to their response outside the trained range."""
        return np.zeros(len(terms.beyond))

    @abstractmethod
    def spread_regression(self, values: Array, rules: Rules) -> Regression | None:
        """Regress the size of the residuals on warming, if this marginal lets it change."""

    @abstractmethod
    def fit(self, values: Array, rules: Rules) -> Fitted:
        """Fit the response, the spread and the tables."""

    @abstractmethod
    def residuals(self, values: Array, response: Response, slope: Array, design: Design) -> Array:
        """Return the residuals that were ranked, in float32. `slope` is that of the spread."""

    @abstractmethod
    def forced(self, columns: Columns, knot_scores: Array, terms: Terms) -> Array:
        """Return the mean of all members (years, columns), in float64."""

    @abstractmethod
    def distribution(self, packed: Packed, knot_scores: Array) -> Distribution: ...

    @abstractmethod
    def thin(self, packed: Packed, knot_scores: Array, knots: int) -> Packed:
        """Tabulate again, on fewer knots."""

    @abstractmethod
    def finish(
        self, products: Array, tile: Tile, forcing: Forcing, to: Destination, scratch: Scratch
    ) -> None:
        """Turn one member's products of weights and loadings into values. See `kernels`."""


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
    def allowed_slope(self, slope: Array, residuals: Array, terms: Terms) -> Array:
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
        ranking = eofs.rank(np.ascontiguousarray(residuals.T))
        size = spread.rounded_size(ranking.ordered.std(1))
        packed = self.tabulate(ranking.ordered, rules.knots)
        too_dry = np.count_nonzero(self._too_dry(regression, rules.months) & (regression.mean != 0))
        return Fitted(
            Columns(response, Spread(size, slope), packed), ranking.doubled_ranks, int(too_dry)
        )

    def _too_dry(self, regression: Regression, months: int) -> Array:
        return np.zeros(len(regression.mean), bool)

    def residuals(self, values: Array, response: Response, slope: Array, design: Design) -> Array:
        residuals = self._raw_residuals(values, response, design.terms)
        return self._at_mean_warming(residuals, slope, design.terms)

    def _spread_slope(self, residuals: Array, rules: Rules) -> Array:
        if rules.spread_shrinkage is None:
            return np.zeros(residuals.shape[1], "f4")
        regression = spread.regress(residuals - self.typical_residual, rules.months, rules.design)
        slope = regression.shrunk([rules.spread_shrinkage]).slopes[0]
        return spread.rounded_slope(self.allowed_slope(slope, residuals, rules.design.terms))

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

    def allowed_slope(self, slope: Array, residuals: Array, terms: Terms) -> Array:
        return slope

    def tabulate(self, ordered: Array, knots: int) -> Packed:
        x = tables.knots_of_samples(ordered, knots)
        return self.pack(x)

    def pack(self, x: Array) -> Packed:
        """Round tables (columns, knots) to their stored form."""
        density = np.exp(-0.5 * tables.knot_scores(self.samples, x.shape[1]).astype("f8") ** 2)
        mean = np.average(x, 1, density, keepdims=True)
        sd = np.sqrt(np.average((x - mean) ** 2, 1, density))
        return tables.pack(x, sd / LEVELS_PER_SD)

    def distribution(self, packed: Packed, knot_scores: Array) -> Tables:
        return Tables(packed.knots(cubed=False), knot_scores)

    def thin(self, packed: Packed, knot_scores: Array, knots: int) -> Packed:
        x = tables.knots_at(knot_scores, packed.knots(cubed=False), self.samples, knots)
        return self.pack(x)

    def finish(
        self, products: Array, tile: Tile, forcing: Forcing, to: Destination, scratch: Scratch
    ) -> None:
        kernels.finish_differences(products, tile, forcing, to, scratch)


@dataclass(frozen=True)
class Factors(_Residuals):
    """value = response × residual. The slopes are fractions of the column's mean."""

    typical_residual = 1.0
    cubed_knots = True  # cube roots resolve the small values of a desert

    def _too_dry(self, regression: Regression, months: int) -> Array:
        """Mark the columns whose totals over so many months are too seldom wet for a trend."""
        squared_mean = _total(regression.mean, months) ** 2
        variance = _total(regression.total_squares, months) / self.samples
        wet_samples = self.samples * divide(squared_mean, squared_mean + variance)
        return np.asarray(wet_samples < FEWEST_WET)

    def _response(self, regression: Regression, rules: Rules) -> Response:
        """A month that is too dry for a change of its own follows the change of its year."""
        mean = regression.mean
        has_own = ~self._too_dry(regression, months=1)
        slopes = regression.shrunk(rules.term_shrinkage).slopes * has_own
        slopes[0] = self._warming_slopes(regression, rules.months, has_own)
        relative = divide(slopes, mean) * ~self._too_dry(regression, rules.months)
        return Response(mean, relative).rounded()

    def _warming_slopes(self, regression: Regression, months: int, has_own: Array) -> Array:
        """Keep the slope of each cell's annual total, and shrink the months' departures from it.

        A weak change is within chance in any one month. Shrunk there, half of it would be lost.
        """
        slopes = regression.slopes[0]
        share_of_year = divide(regression.mean, _total(regression.mean, months))
        departures = slopes - share_of_year * _total(slopes, months)
        kept = departures * JamesStein().share(departures, regression.variances[0]) * has_own
        return np.asarray(kept + share_of_year * _total(slopes - kept, months))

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

    def allowed_slope(self, slope: Array, residuals: Array, terms: Terms) -> Array:
        """Stretching factors around 1 must not take the smallest to 0, nor make a dry one wet."""
        limit = divide(residuals.min(0) / 2, np.abs(terms.warming).max())
        limit = np.floor(limit / spread.SLOPE_STEP) * spread.SLOPE_STEP
        return np.asarray(np.clip(slope, -limit, limit))

    def tabulate(self, ordered: Array, knots: int) -> Packed:
        dry_count = np.count_nonzero(ordered == 0, 1)
        least_wet = ordered[np.arange(len(ordered)), np.minimum(dry_count, self.samples - 1)]
        dry = np.stack([dry_count, np.where(dry_count, least_wet, 0)], 1)
        return self.pack(tables.knots_of_samples(ordered, knots), dry.astype("f4"))

    def pack(self, x: Array, dry: Array) -> Packed:
        """Round tables (columns, knots), and scale them to average 1. See `Packed` for `dry`."""
        root = np.cbrt(np.maximum(x, 0))
        packed = tables.pack(root, (root[:, -1] - root[:, 0]) / RATIO_LEVELS)
        rounded_to_dry = (packed.levels == 0) & (root > 0) & (root[:, :1] == 0)
        packed.levels[rounded_to_dry] = 1
        return self._averaging_one(packed._replace(dry=dry))

    def _averaging_one(self, packed: Packed) -> Packed:
        knot_scores = tables.knot_scores(self.samples, packed.levels.shape[1])
        found = self.distribution(packed, knot_scores)
        mean, _ = found.moments()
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
        return self.pack(x, packed.dry)

    def finish(
        self, products: Array, tile: Tile, forcing: Forcing, to: Destination, scratch: Scratch
    ) -> None:
        kernels.finish_factors(products, tile, forcing, to, scratch)


def _total(values: Array, months: int) -> Array:
    """Give each column (months × cells,) the sum over its cell's months."""
    return np.tile(values.reshape(months, -1).sum(0), months)


@dataclass(frozen=True, eq=False)
class SometimesDry:
    """The distribution of factors: exactly 0 at times, and otherwise as the tables say."""

    wet: Tables
    dry_share: Array  # (columns,)
    least_wet: Array  # (columns,)

    def moments(self) -> tuple[Array, Array]:
        """Return the mean and the standard deviation (columns,), dry factors included."""
        return self.wet.moments(self.dry_share, self.least_wet)

    def quantile(self, p: Array) -> Array:
        wet = np.maximum(self.wet.quantile(p), self.least_wet)
        return np.where(p <= self.dry_share, 0.0, wet)

    def cdf(self, residuals: Array) -> Array:
        wet = np.maximum(self.wet.cdf(residuals), self.dry_share)
        p = np.where(residuals < self.least_wet, self.dry_share, wet)
        p[residuals < 0] = 0
        return p
