"""The forced response: the part of each column that follows from the pathway.

It is the column's mean, plus one coefficient times each term of `predictors`. The terms are
orthogonal, so each coefficient is a simple regression. There may be any number of them.

A few hundred years pin down a column's warming well, but not its curvature, lag or change of
spread. Taken at face value, chance would be generated as if it were climate change. So each is
*shrunk*: a rule gives the share of it to keep, from how it compares with its standard error.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from emulator.core.arrays import Array, divide, dot_columns, keep_bits
from emulator.model.predictors import Terms, squared_norms

STRONGEST_MEMORY = 0.8  # a higher lag-1 correlation would make standard errors explode
# Coefficients after the mean, slope and curvature are small and uncertain. Coarse ones save space.
EXACT_COEFFICIENTS = 3
FURTHER_BITS = 8

# The variances of true effects that a mixture allows, in squared standard errors: 0, ½, 1, 2, ...
EFFECTS = np.array([0.0, *(2.0**power for power in range(-1, 24))])
BINS = np.array([0.0, *np.geomspace(0.1, 1e4, 240)])  # of |t|
SCEPTICISM = 1  # an imagined column with no effect, so that one lucky station proves nothing
RAREST = 1e-5  # no size of effect is ruled out, though the fitted columns had none
ROUNDS = 300  # of expectation-maximisation


@dataclass(frozen=True, eq=False)
class Design:
    """What every column is regressed on."""

    terms: Terms  # one row for each sample
    predecessor: Array  # (samples,): the sample of the year before, or -1

    def regress(self, values: Array, terms: Array | None = None) -> "Regression":
        """Regress values (samples, columns) on all terms, or on the given ones."""
        terms = self.terms.values if terms is None else terms
        samples, count = terms.shape
        mean = values.mean(0, dtype="f8")
        anomaly = values - mean
        norms = squared_norms(terms)[:, None]
        slopes = terms.T @ anomaly / norms
        total_squares = dot_columns(anomaly, anomaly)
        anomaly -= terms @ slopes
        squares = dot_columns(anomaly, anomaly)

        # Years that resemble their neighbours tell less than as many independent ones.
        later = np.flatnonzero(self.predecessor >= 0)
        lagged = dot_columns(anomaly[later], anomaly[self.predecessor[later]])
        lagged = lagged * samples / max(len(later), 1)
        memory = np.clip(divide(lagged, squares), 0, STRONGEST_MEMORY)
        variances = squares / max(samples - 1 - count, 1) * (1 + memory) / (1 - memory) / norms
        return Regression(mean, slopes, variances, total_squares)


@dataclass(frozen=True, eq=False)
class Regression:
    """Least squares for many columns, before any shrinking."""

    mean: Array  # (columns,)
    slopes: Array  # (terms, columns)
    variances: Array  # (terms, columns): the slopes' squared standard errors
    total_squares: Array  # (columns,): the sum of squares around the mean

    def shrunk(self, rules: Sequence["Shrinkage"]) -> "Response":
        """Apply one rule to each term."""
        terms = zip(rules, self.slopes, self.variances, strict=True)
        slopes = [slope * rule.share(slope, variance) for rule, slope, variance in terms]
        return Response(self.mean, np.array(slopes))


@dataclass(frozen=True, eq=False)
class Response:
    """The coefficients of many columns, in float64. Their units depend on the marginal."""

    mean: Array  # (columns,)
    slopes: Array  # (terms, columns)

    @classmethod
    def from_stored(cls, stored: Array) -> "Response":
        """Read (columns, 1 + terms): the mean, and then the slopes."""
        rows = stored.T.astype("f8", order="C")
        return cls(rows[0], rows[1:])

    def stored(self) -> Array:
        stored = np.stack([self.mean, *self.slopes], 1).astype("f4")
        further = stored[:, EXACT_COEFFICIENTS:]
        further[...] = keep_bits(further, FURTHER_BITS)
        return stored

    def rounded(self) -> "Response":
        """Return it as it will be once stored, which is what residuals must be measured from."""
        return Response.from_stored(self.stored())

    def change(self, terms: Array) -> Array:
        """Return the departure from the mean (years, columns), for terms (years, terms)."""
        change: Array = terms[:, :1] * self.slopes[0]
        for term in range(1, len(self.slopes)):  # not a matrix product, whose rounding varies
            change += terms[:, term, None] * self.slopes[term]
        return change


class Shrinkage(Protocol):
    def share(self, estimates: Array, variances: Array) -> Array:
        """Return the share to keep of each estimate, given its squared standard error."""
        ...


class KeepAll:
    """For an effect that is surely there."""

    def share(self, estimates: Array, variances: Array) -> Array:
        return np.ones_like(estimates)


class JamesStein:
    """Judges each column alone: keeps 1 - 1/t², where t is the estimate in standard errors."""

    def share(self, estimates: Array, variances: Array) -> Array:
        return np.asarray(np.maximum(0, 1 - divide(variances, estimates**2)))


@dataclass(frozen=True, eq=False)
class Mixture:
    """Judges each column by what all columns show.

    If t is spread as pure noise would be, no column keeps anything, however lucky it was. If many
    columns have large t, effects are common, and even a moderate one is believed. In detail, t is
    modelled as a mixture of normals with variances 1 + v, and the share is the mean of v / (1 + v)
    given a column's t.
    """

    weights: Array  # one for each of EFFECTS
    caution: float  # multiplies the squared standard errors

    @classmethod
    def of(cls, regressions: Sequence[Regression], term: int, caution: float = 1.0) -> "Mixture":
        """Fit to one term's coefficients in all columns of these regressions."""
        estimates = np.concatenate([regression.slopes[term] for regression in regressions])
        variances = np.concatenate([regression.variances[term] for regression in regressions])
        return cls.fit(estimates, variances, caution)

    @classmethod
    def fit(cls, estimates: Array, variances: Array, caution: float = 1.0) -> "Mixture":
        """Fit the weights by expectation-maximisation on a histogram of t."""
        t = _t(estimates, caution * variances)[variances > 0]
        counts, _ = np.histogram(t, BINS)
        likelihood = _likelihood((BINS[1:] + BINS[:-1]) / 2)
        weights = np.full(len(EFFECTS), 1 / len(EFFECTS))
        for _ in range(ROUNDS):
            columns = counts @ _posterior(likelihood, weights)
            columns[0] += SCEPTICISM
            weights = np.maximum(columns / columns.sum(), RAREST)
        return cls(weights, caution)

    def share(self, estimates: Array, variances: Array) -> Array:
        shares = _posterior(_likelihood(BINS), self.weights) @ (EFFECTS / (1 + EFFECTS))
        return np.asarray(np.interp(_t(estimates, self.caution * variances), BINS, shares))


def _t(estimates: Array, variances: Array) -> Array:
    """Return |t|. An estimate with no error at all gets the largest."""
    t = np.where(variances > 0, divide(np.abs(estimates), np.sqrt(variances)), np.inf)
    return np.asarray(np.minimum(t, BINS[-1]))


def _likelihood(t: Array) -> Array:
    """Return (values of t, effects), up to a constant factor."""
    return np.asarray(np.exp(-0.5 * t[:, None] ** 2 / (1 + EFFECTS)) / np.sqrt(1 + EFFECTS))


def _posterior(likelihood: Array, weights: Array) -> Array:
    joint = likelihood * weights
    return np.asarray(joint / joint.sum(1, keepdims=True))
