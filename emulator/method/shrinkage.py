"""Pull a coefficient towards zero, as far as it may be only noise.

A few hundred years pin down a column's warming well, but not its curvature, lag or change of
spread. Taken at face value, chance would be generated as if it were climate change. Each rule here
gives the share of a coefficient to keep, from how it compares with its standard error.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from emulator.base.arrays import Array, divide

# The variances of true effects that a mixture allows, in squared standard errors: 0, ½, 1, 2, ...
EFFECTS = np.array([0.0, *(2.0**power for power in range(-1, 24))])
BINS = np.array([0.0, *np.geomspace(0.1, 1e4, 240)])  # of |t|
SCEPTICISM = 1  # an imagined column with no effect, so that one lucky station proves nothing
RAREST = 1e-5  # no size of effect is ruled out, though the fitted columns had none
ROUNDS = 300  # of expectation-maximisation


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
