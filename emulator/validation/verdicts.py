"""From a statistic of every run to a verdict: is the held-out run like one more member?

A statistic has a value in each place, for the held-out run and for each member. It is tested
twice: on its mean over the places, and on its rms error place by place. The members show how far
sampling alone moves both. That is widened by the error of learning from a finite training set.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from emulator.core.arrays import Array
from emulator.model.header import Header
from emulator.model.predictors import sample_means
from emulator.validation.scores import Family, Score

# Verdicts rest on this many members however many are drawn, so that drawing more or fewer cannot
# change one. With 40, each tenth of the ensemble and its 5% tails are whole numbers of ranks.
JURY = 40
# The chance that sampling puts any line of a report outside its range, if all were independent.
FALSE_ALARMS = 0.05
PATTERN_MARGIN = 1.1  # the members' scatter is itself learnt from the training years
RARE = 1e-5  # a share of impossible values that is let pass
VERDICTS = ("pass", "marginal", "fail")

# Sums over all lags, in years, of the multipliers' autocorrelation and of its square. The second is
# 18 in an endless run; this is for runs of half a century.
MULTIPLIER_MEMORY = 29
AMPLITUDE_MEMORY = 15


@dataclass(frozen=True)
class Tally:
    """Weighted sums over places, for the held-out run and then each member of the jury."""

    weight: float
    values: Array  # (runs,)
    squared_errors: Array  # (runs,) against the mean of the other members

    @classmethod
    def of(cls, statistic: Array, weights: Array) -> "Tally":
        """Add up a statistic (runs, *places) with weights (*places)."""
        values = statistic[: JURY + 1].reshape(JURY + 1, weights.size).astype("f8")
        errors = values - values[1:].mean(0)
        errors[1:] *= JURY / (JURY - 1)  # as if each member had been left out of that mean
        flat = weights.ravel().astype("f8")
        return cls(float(flat.sum()), values @ flat, errors**2 @ flat)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.weight + other.weight,
            self.values + other.values,
            self.squared_errors + other.squared_errors,
        )


class Line(NamedTuple):
    """One line of a report: a statistic of the held-out runs, beside what sampling allows."""

    held_out: float  # the statistic's mean over places
    emulated: float
    low: float  # the range that sampling allows the held-out mean
    high: float
    error: float  # the rms difference over places
    floor: float  # what sampling alone would give
    limit: float  # the most that it allows
    excess: float  # 1 is the edge of the range or the limit, whichever is nearer

    def shown(self, score: Score) -> "Line":
        """Give the means as users read them. A bias or a trend counts from the held-out mean."""
        zero = self.held_out if score.family in (Family.MEAN, Family.SLOPE) else 0
        means = (self.held_out, self.emulated, self.low, self.high)
        held_out, emulated, low, high = (score.shown(mean - zero) for mean in means)
        return self._replace(held_out=held_out, emulated=emulated, low=low, high=high)


def training_variance(model: Header, family: Family, held_out: Array) -> float:
    """Return the variance that training adds to a score, and that the members do not show.

    It is a multiple of the variance from sampling the years whose global means are `held_out`.
    """
    lengths = len(held_out) / model.samples
    if family not in (Family.MEAN, Family.SLOPE, Family.RANKS):
        return lengths
    if model.fit_error is not None:
        # Each member has its own error of the response. But ranks also scatter with the spread.
        return lengths / 2 if family is Family.RANKS else 0.0

    # The error variance of a fitted parabola's mean or slope in these years.
    along = held_out - held_out.mean() if family is Family.SLOPE else np.ones(len(held_out))
    along /= np.linalg.norm(along)
    trained = sample_means(model.runs)
    centre = trained.mean()
    fitted = np.linalg.pinv(np.vander(trained - centre, 3), 1e-6)
    leverage = float(np.sum((along @ np.vander(held_out - centre, 3) @ fitted) ** 2))
    # Each of the fit's three terms took up some slow variability, which the members lack.
    lacking = 3 * MULTIPLIER_MEMORY / model.samples
    return (1 + leverage) * (1 + lacking) - 1


def judge(tally: Tally, score: Score, training: float, samples: int, lines: int) -> Line:
    """Test a tally on its mean and on its pattern, as one of so many `lines`.

    training: from `training_variance`. samples: the number of training years.
    """
    means = tally.values / tally.weight
    squares = tally.squared_errors / tally.weight
    if score.family is Family.IMPOSSIBLE:
        return _judge_impossible(means[0], means[1:].mean())
    reach = -stdtrit(JURY - 1, FALSE_ALARMS / (3 * lines))  # the mean's two tails, and the pattern
    emulated = means[1:].mean()
    shift = score.allowance / samples + score.negligible * abs(emulated)

    scatter = means[1:].var(ddof=1)
    # A member's amplitude swings slowly in all cells at once, because it is mixed from few years.
    # The climate model's does not, so that part of the scatter is not learnt with an error.
    swings = squares[1:].mean() * AMPLITUDE_MEMORY / samples if score.family is Family.SPREAD else 0
    variance = max(scatter, (scatter - swings) * (1 + training)) + scatter / JURY
    width = reach * np.sqrt(variance) + shift

    roots = np.cbrt(squares[1:] * (1 + training))  # the cube root of a mean square is nearly normal
    largest = (roots.mean() + reach * roots.std(ddof=1) * np.sqrt(1 + 1 / JURY)) ** 1.5
    error = np.sqrt(squares[0])
    floor = np.sqrt(np.mean(roots**3))
    limit = np.hypot(PATTERN_MARGIN * largest, shift)

    of_mean = abs(means[0] - emulated) / max(width, 1e-6)
    of_pattern = (error - floor) / max(limit - floor, 1e-6)
    excess = max(of_mean, of_pattern)
    return Line(means[0], emulated, emulated - width, emulated + width, error, floor, limit, excess)


def _judge_impossible(held_out: float, emulated: float) -> Line:
    """Climate models too make some impossible values. The emulator may make twice as many."""
    least = max(0.0, (emulated - RARE) / 2)
    excess = emulated / (2 * held_out + RARE)
    return Line(held_out, emulated, least, 1.0, error=0.0, floor=0.0, limit=0.0, excess=excess)


def verdict(excess: float) -> str:
    """Within what sampling allows, within twice that, or beyond. NaN fails."""
    if excess <= 1:
        return "pass"
    return "marginal" if excess <= 2 else "fail"


def worst(verdicts: list[str]) -> str:
    return max(verdicts, key=VERDICTS.index)
