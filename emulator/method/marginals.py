"""Each column's own distribution, its *marginal*, and how it joins the forced response.

The EOFs give every column standard normal scores. A table then turns those into the column's own
residuals, with their size, skew and share of zeros. A `Marginal` holds all that differs between the
kinds of variable, so that no other code needs to ask which kind it has. There are three:
`Differences` and `Factors` in `residual_marginals`, and `BoundedValues` in `bounded`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from emulator.base.arrays import Array
from emulator.interp.tables import Packed
from emulator.method.adjustment import Blend, Observed
from emulator.method.kernels import Destination, Forcing, Scratch, Tile
from emulator.method.predictors import Terms
from emulator.method.response import Design, Regression, Response
from emulator.method.shrinkage import Shrinkage
from emulator.method.spread import Spread


class Columns(NamedTuple):
    """What an emulator keeps of some columns, apart from their loadings."""

    response: Response
    spread: Spread
    tables: Packed


class Fitted(NamedTuple):
    columns: Columns
    doubled_ranks: Array  # (columns, samples): of the residuals, for the EOFs
    too_dry: int = 0  # how many of the columns had too little rain for a trend


class Adjusted(NamedTuple):
    columns: Columns
    widening: Array  # (columns,): the factor by which their spread has changed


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
    trend_is_sure: ClassVar[bool] = True  # if not, even the linear term is shrunk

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

    def blend(self, columns: Columns, blend: Blend) -> Columns:
        """Make columns for places between these. Spread and table are those of the nearest."""
        nearest = blend.nearest
        return Columns(
            self._blended_response(columns, blend).rounded(),
            Spread(columns.spread.size[nearest], columns.spread.slope[nearest]),
            Packed(*(part[nearest] for part in columns.tables)),
        )

    @abstractmethod
    def _blended_response(self, columns: Columns, blend: Blend) -> Response: ...

    @abstractmethod
    def adjust(self, columns: Columns, knot_scores: Array, observed: Observed) -> Adjusted:
        """Give the columns the observed mean and spread. See `adjustment`."""

    @abstractmethod
    def finish(
        self, products: Array, tile: Tile, forcing: Forcing, to: Destination, scratch: Scratch
    ) -> None:
        """Turn one member's products of weights and loadings into values. See `kernels`."""
