"""Adjust rain, and other variables that are a response times a factor.

The response is multiplied, so its relative change stays. The table gets the observed share of dry
months, and its wet part is raised to a power. That changes its spread, and never makes it negative.
"""

from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import ndtr, ndtri

from emulator.adjust import method
from emulator.adjust.method import SCORES, Observed, Scatter, moments
from emulator.core.arrays import Array, divide
from emulator.model.response import JamesStein, Response

# Where the ESM has a desert and the world has none, a doubling of its traces says nothing about
# real rain. So its change is multiplied by this at most, and the rest of the bias is an offset.
LARGEST_FACTOR = 10.0
LEAST_MEAN = 0.1  # of the observed climate: the least mean that slopes are made relative to
DRIEST_TABLE = 0.9  # a table that is dry more often has too few wet samples to lend its shape
CONSTANT = 1e-6  # factors that vary by less do so through rounding
ROUNDS = 6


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


class FactorTables(Protocol):
    @property
    def dry_share(self) -> Array: ...

    def quantile(self, p: Array) -> Array: ...


def sd_of(tables: FactorTables) -> Array:
    """Return the standard deviation (columns,) of the factors, dry ones included."""
    everywhere = np.broadcast_to(ndtr(SCORES)[:, None], (len(SCORES), len(tables.dry_share)))
    sd = moments(tables.quantile(everywhere))[1]
    return np.asarray(sd * (sd > CONSTANT))


class OldTables(NamedTuple):
    tables: FactorTables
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
    wanted = method.believed_spread(variation, seen, wet.years, months, 1 + variation**2)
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
        power = np.minimum(power, method.WIDEST_STRETCH)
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
