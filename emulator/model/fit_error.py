"""Each member's own draw of the response's error.

The response is fitted to a few runs, whose slow swings it partly mistakes for forced change.
Other runs would have given other coefficients. Members that all share one response are therefore
too alike, above all in their long-term means.

The error of a coefficient is the regression of the noise on its term. The terms are smooth, so
that is a random, smooth weighting of the training years. A member draws one such weighting for the
mean and one for each term. Applied to the EOFs, they give errors with the noise's own memory,
pattern in space and coupling between variables. They belong to the member, not to any year.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emulator.core.arrays import Array
from emulator.model import eofs, multipliers
from emulator.model.predictors import squared_norms
from emulator.model.response import Design

# Smooth weightings can be longer than a year's weights. Coarser steps keep their products exact.
COARSENING = 8
LEAST_KEPT = 0.25  # in a very short record the fit takes nearly all of the slow variance
# The slow swings that the mean and the slope of rain take up are missing from the members' own
# years too, so the variance of those two errors counts twice.
RATIO_WIDENING = 2**0.5


@dataclass(frozen=True)
class FitError:
    """Draws the errors of a response's coefficients."""

    # The standard error of the mean, and then of each term's coefficient, for a column of white
    # noise with unit variance.
    scales: tuple[float, ...]

    @classmethod
    def fit(cls, design: Design) -> "FitError":
        """The residuals lack the slow variance that the fit took from them: make up for it."""
        terms = np.column_stack([np.ones(len(design.predecessor)), design.terms.values])
        norms = squared_norms(terms)
        taken = multipliers.smoothed_power(design.predecessor, terms) / norms
        kept = max(1 - taken.sum() / len(terms), LEAST_KEPT)
        return cls(tuple((1 / np.sqrt(norms * kept)).tolist()))

    def widened(self, factor: float) -> "FitError":
        """Multiply the errors of the mean and the warming slope, which are never shrunk."""
        mean, slope, *further = self.scales
        return FitError((factor * mean, factor * slope, *further))

    def weights(
        self, chains: multipliers.Chains, modes: Array, seed: int, members: Sequence[int]
    ) -> Array:
        """Return EOF weights (members, 1 + terms, modes) in units of the modes, coarsened."""
        drawn = chains.draw_smooth(seed, members, len(self.scales))
        return eofs.weigh(drawn, modes) / (multipliers.UNIT * COARSENING)

    def multiples(self) -> Array:
        """Return (1 + terms,): what turns the scores of those weights into errors, in sd."""
        return np.asarray(COARSENING * np.array(self.scales, "f4"))

    def pivot(self, terms: Sequence[float]) -> Array:
        """Return (terms,): the `turn_about` that leaves no error where the terms are these."""
        return np.array(np.multiply(self.scales[1:], terms) / self.scales[0], "f4")


def turn_about(pivot: Array, scores: Array) -> None:
    """Replace the score of the mean's error, the first of `scores` (1 + terms, ...).

    An adjustment would have given any other response the observed climate too. So there the errors
    must cancel, and from there they grow with the warming.
    """
    scores[0] = 0
    for share, of_term in zip(pivot, scores[1:], strict=True):
        scores[0] -= share * of_term  # not a matrix product, whose rounding varies
