"""Snowfall and rainfall, as parts of the precipitation.

Emulated apart, a part would pass the whole now and then, and cutting it off would lower its mean.
So its columns hold its *share* of the precipitation, a bounded variable from 0 to 1, by which each
member's own precipitation is multiplied.

The mean of that product is not the product of the means: where wet months are mild, they count for
more and have less snow. To weigh a share by the precipitation is to move its normal score, by their
correlation times the precipitation's own mean score when it is weighed by itself. Last,
the scores are nudged until the product has the mean of the training runs, or of the observations.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtr

from emulator.core.arrays import Array, divide
from emulator.core.calendars import step_days
from emulator.core.samples import Variable, claimants
from emulator.core.units import conversion, converts
from emulator.core.variables import FROM_ZERO, RAIN, RAINFALL, RATIO, SNOWFALL
from emulator.model import spread
from emulator.model.bounded import QUADRATURE, BoundedValues, nudge
from emulator.model.eofs import Loadings
from emulator.model.header import Header
from emulator.model.layout import columns_at
from emulator.model.marginals import Columns
from emulator.model.predictors import Terms
from emulator.model.response import Response

USUAL_KINDS = {SNOWFALL: FROM_ZERO, RAINFALL: RATIO}  # a part that is given another stays apart
MOST_EXCESS = 0.01  # of a part's total, that rounding and regridding may put above the whole

Where = tuple[int, int, slice]  # a variable, a month and some cells


def find_precipitation(variables: Sequence[Variable]) -> tuple[str, ...]:
    """Name all the precipitation, and then its parts: snowfall and rainfall. Or nothing."""
    by_name = {variable.name: variable for variable in variables}
    roles = claimants(variables)
    wholes = [by_name[name] for name in roles.get(RAIN, [])]
    if len(wholes) != 1 or wholes[0].kind != RATIO:
        return ()
    parts = [
        name
        for role, kind in USUAL_KINDS.items()
        for name in roles.get(role, [])
        if by_name[name].kind == kind and converts(wholes[0].units, by_name[name].units)
    ]
    return (wholes[0].name, *parts) if parts else ()


def excess(values: Array, whole: Array) -> Array:
    """Return the sum of what a part has above the whole, and the sum of all of it."""
    return np.array(
        [np.nansum((values - whole).clip(0), dtype="f8"), np.nansum(values, dtype="f8")]
    )


def shares(values: Array, whole: Array) -> Array:
    """Divide values (years, ...) by the whole. Where nothing fell, the share is the usual one."""
    is_known = (whole > 0) & ~np.isnan(values)
    usual = divide(*(np.where(is_known, each, 0).sum(0, "f8") for each in (values, whole)))
    found = np.where(is_known | np.isnan(values), divide(values, whole), usual)
    return np.asarray(found.clip(0, 1), values.dtype)


def correlation(ours: Loadings, theirs: Loadings) -> Array:
    """Return that of the scores of two sets of columns, whose loadings are (..., modes)."""
    products = np.einsum("...m,...m->...", ours.steps, theirs.steps, dtype="i8")
    return np.asarray(products * ours.scale[..., 0] * theirs.scale[..., 0])


@dataclass(frozen=True, eq=False)
class Part:
    """One variable of a model, and the precipitation that it is a part of."""

    header: Header
    index: int
    whole: int

    @classmethod
    def of(cls, header: Header, index: int) -> "Part | None":
        whole = header.whole_of(index)
        return None if whole is None else cls(header, index, whole)

    def scale(self, years: range) -> Array:
        """Return (years, months): what turns the precipitation into the units of this part."""
        header = self.header
        old, new = (header.stored_variables[index].units for index in (self.whole, self.index))
        return conversion(old, new, step_days(years, header.months, header.calendar))[0]

    def scale_of_samples(self) -> Array:
        """Return the same for the training years, in float32."""
        scale = np.empty((self.header.samples, self.header.months), "f4")
        for run in self.header.runs:
            scale[run.samples] = self.scale(run.span)
        return scale


@dataclass(frozen=True, eq=False)
class Product:
    """Some columns of a part's share, times those of the precipitation, in some years."""

    part: Part
    whole: Columns
    correlation: Array  # (columns,): of the two's scores
    knot_scores: Array
    terms: Terms

    @classmethod
    def at(
        cls, part: Part, arrays: dict[str, Array], own: Where, whole: Where, terms: Terms
    ) -> Self:
        """Take it from a model's arrays, which hold the share and the whole at these places."""
        loadings = (
            Loadings(arrays["loadings"][at], arrays["loading_scale"][at]) for at in (own, whole)
        )
        columns = columns_at(arrays, *whole)
        return cls(part, columns, correlation(*loadings), arrays["table_scores"], terms)

    def forced(self, share: Columns) -> Array:
        """Return the mean of all members (years, columns), in the precipitation's units."""
        marginal = self.part.header.marginal(self.part.index)
        assert isinstance(marginal, BoundedValues)
        centre = share.response.mean + share.response.change(self.terms.values)
        centre += self._move * share.spread.size
        return np.asarray(
            marginal.mean_around(centre, share, self.knot_scores) * self._forced_whole
        )

    def matching(self, share: Columns, values: Array) -> Columns:
        """Shift the share's scores until the product has the mean of values (years, columns)."""

        def shifted(shift: Array) -> Columns:
            mean = share.response.mean + shift * share.spread.size
            return share._replace(response=Response(mean, share.response.slopes).rounded())

        def excess(shift: Array) -> Array:
            return np.asarray(np.nanmean(self.forced(shifted(shift)) - values, 0))

        return shifted(nudge(excess, len(self.correlation)))

    @cached_property
    def _forced_whole(self) -> Array:
        marginal = self.part.header.marginal(self.part.whole)
        return marginal.forced(self.whole, self.knot_scores, self.terms)

    @cached_property
    def _move(self) -> Array:
        """How far weighing by the precipitation moves the share's scores (years, columns)."""
        marginal = self.part.header.marginal(self.part.whole)
        z = np.repeat(QUADRATURE[:, None], len(self.correlation), 1)
        factors = marginal.distribution(self.whole.tables, self.knot_scores).quantile(ndtr(z))
        weights = np.exp(-z * z / 2) * factors
        # Summed score by score, so that no column's rounding depends on the others.
        mean_score = divide(sum(weights * z), np.asarray(sum(weights)))
        widening = spread.factor(self.whole.spread.slope, self.terms.warming)
        return np.asarray(self.correlation * mean_score * widening)
