"""What the forced response is a function of: the global mean `g`, and terms made from it.

Every column is regressed on the same few series, the *terms*. The first two are `g` and its
square. Others may follow: those in `DERIVED`, which come from the history of `g`, and the user's
own. Each term keeps only its own part, which the terms before it cannot explain. So the terms are
orthogonal, and adding one does not move the coefficients of the others.

`g` is the forced part of a run's global mean. Smoothing removes the run's quick swings, but keeps
its slow ones, which the response would take for forced change. The members of one experiment have
the same forcing and different swings. So where there are several, they share their mean as `g`.

To add a term, add a function to `DERIVED`. Fitting, generation and the model file follow.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.core.messages import EmulatorError
from emulator.core.samples import Run
from emulator.core.smoothing import smooth
from emulator.drivers.driver import Driver
from emulator.model.settings import Settings

# K. Trained on this much warming, a column's own slope counts as much as the expected one.
TRUSTED_WIDTH = 1.5
LAG_YEARS = 100
# K, rms. One scenario gives the lag an own part of 0.01 to 0.04, and two unlike ones 0.08 to 0.2.
# A lag fitted to so little is mostly noise, which other scenarios would magnify.
LEAST_DERIVED = 0.06
LEAST_GIVEN = 0.02  # of its standard deviation: what a user's predictor must have of its own
# K, rms. Slow swings are about 0.05 K. Runs that lie further from their mean differ in more than
# their noise, whatever they are called.
SAME_FORCING = 0.1
# The past of a pathway, where no run has one: steady until 1970, then warming as observed.
ASSUMED_START = 1970
ASSUMED_RATE = 0.02  # K a year
LONGEST_ASSUMED = 45  # years


def lag(global_mean: Array) -> Array:
    """Return how far the globe is ahead of its own past, in K: `g` minus its moving average.

    It is large while the world warms fast, and fades once warming stops and the ocean catches up.
    """

    def follow(average: float, value: float) -> float:
        return average + (value - average) / LAG_YEARS

    averages = np.array(list(accumulate(global_mean.tolist(), follow)))
    return np.asarray(global_mean - averages)


# Each function turns the whole history of `g` (years,) into a series (years,) in K.
# Model files name their terms, so a released function must never change.
DERIVED: dict[str, Callable[[Array], Array]] = {"lag": lag}


class Terms(NamedTuple):
    """The terms in some years, and what else the method needs to know of those years."""

    values: Array  # (years, terms): what the coefficients multiply
    warming: Array  # (years,) K above the training mean, held within the trained range
    beyond: Array  # (years,) K outside the trained range
    trust: float  # the weight of a column's own slope out there

    @classmethod
    def at_mean(cls, years: int, terms: int) -> "Terms":
        """Return those of years with the mean climate of the training runs."""
        return cls(np.zeros((years, terms)), np.zeros(years), np.zeros(years), trust=1.0)

    def during(self, years: slice) -> "Terms":
        return Terms(self.values[years], self.warming[years], self.beyond[years], self.trust)

    def offset(self, expected_slope: float) -> Array:
        """Return (years,): what a column adds to its response outside the trained range.

        Its own slope counts there only by `trust`, and `expected_slope` makes up the rest.
        Following the parabola's tangent instead can be tens of kelvins wrong.
        """
        return (1 - self.trust) * expected_slope * self.beyond


@dataclass(frozen=True)
class Warming:
    """The polynomials d = g - centre and d² - skew·d - variance, orthogonal on the samples."""

    centre: float  # K
    skew: float
    variance: float
    lowest: float  # the trained range of g, in K
    highest: float
    curved: bool  # whether the second polynomial is used

    @classmethod
    def fit(cls, global_mean: Array, curved: bool) -> "Warming":
        departure = global_mean - global_mean.mean()
        variance = float(np.mean(departure**2))
        return cls(
            centre=float(global_mean.mean()),
            skew=float(np.mean(departure**3)) / variance if variance > 1e-12 else 0.0,
            variance=variance,
            lowest=float(global_mean.min()),
            highest=float(global_mean.max()),
            curved=curved,
        )

    @property
    def names(self) -> tuple[str, ...]:
        return ("warming", "warming squared") if self.curved else ("warming",)

    def terms(self, global_mean: Array) -> Terms:
        """Outside the trained range, go on from its edge in a straight line."""
        edge = np.clip(global_mean, self.lowest, self.highest)
        beyond = global_mean - edge
        warming = edge - self.centre
        width = self.highest - self.lowest
        trust = width * width / (width * width + TRUSTED_WIDTH * TRUSTED_WIDTH)
        columns = [warming + trust * beyond]
        if self.curved:
            columns.append(warming * warming - self.skew * warming - self.variance)
        return Terms(np.stack(columns, 1), warming, beyond, trust)


@dataclass(frozen=True)
class FurtherTerm:
    """The own part of one more series, in units of its rms over the training years."""

    name: str
    is_given: bool  # by the user; otherwise it is one of DERIVED
    mean: float
    slopes: tuple[float, ...]  # of the series on each term before it
    rms: float  # of what is then left, in the units of the series
    lowest: float  # the trained range of the term
    highest: float

    @classmethod
    def fit(cls, name: str, is_given: bool, series: Array, earlier: Array) -> "FurtherTerm":
        """Fit to a series (samples,), given the terms before it (samples, terms)."""
        anomaly = series - series.mean()
        slopes = earlier.T @ anomaly / squared_norms(earlier)
        own = anomaly - earlier @ slopes
        rms = float(np.sqrt(np.mean(own**2)))
        lowest, highest = (float(edge / rms) if rms else 0.0 for edge in (own.min(), own.max()))
        return cls(name, is_given, float(series.mean()), tuple(slopes), rms, lowest, highest)

    def own_part(self, series: Array, earlier: Array) -> Array:
        """Return the term (years,), which may lie outside its trained range."""
        own = series - self.mean
        for slope, term in zip(self.slopes, earlier.T, strict=True):
            own = own - slope * term  # not a matrix product, whose rounding varies
        return np.asarray(own / self.rms)


@dataclass(frozen=True)
class Predictors:
    """Turns a pathway into the terms of one emulator."""

    warming: Warming
    further: tuple[FurtherTerm, ...] = ()
    reasons: tuple[str, ...] = ()  # why each derived term was used or left out

    @classmethod
    def fit(cls, runs: Sequence[Run], curved: bool, derived: bool) -> "Predictors":
        """Take the derived terms that the runs can tell from `g`, then the user's own."""
        global_mean = sample_means(runs)
        fitted = cls(Warming.fit(global_mean, curved))
        for name in DERIVED if derived else ():
            term = fitted._candidate(name, False, runs)
            verdict = "used" if term.rms >= LEAST_DERIVED else "left out"
            reason = (
                f"{name}: {verdict}. Its part that the terms before it cannot explain has an rms "
                f"of {term.rms:.3f} K in the training runs, and {LEAST_DERIVED} K is needed."
            )
            fitted = replace(fitted, reasons=(*fitted.reasons, reason))
            if term.rms >= LEAST_DERIVED:
                fitted = replace(fitted, further=(*fitted.further, term))
        for name in sorted(runs[0].predictors):
            term = fitted._candidate(name, True, runs)
            _check_own_part(term, _training_series(name, True, runs))
            fitted = replace(fitted, further=(*fitted.further, term))
        return fitted

    def _candidate(self, name: str, is_given: bool, runs: Sequence[Run]) -> FurtherTerm:
        series = _training_series(name, is_given, runs)
        return FurtherTerm.fit(name, is_given, series, self.of_samples(runs).values)

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.warming.names, *(term.name for term in self.further))

    @property
    def given(self) -> tuple[str, ...]:
        """The names of the user's own predictors, which every driver must bring."""
        return tuple(term.name for term in self.further if term.is_given)

    @property
    def has_lag(self) -> bool:
        return any(term.name == "lag" and not term.is_given for term in self.further)

    def of_samples(self, runs: Sequence[Run]) -> Terms:
        """Return the terms of the training years, one row for each sample."""
        global_mean = sample_means(runs)
        series = [_training_series(term.name, term.is_given, runs) for term in self.further]
        terms, _ = self._terms(global_mean, series)
        return terms

    def of_driver(self, driver: Driver, runs: Sequence[Run]) -> Terms:
        """Return the terms of a driver's years. `runs` supply its past, if it starts late."""
        terms, _ = self._terms(driver.values, self._driver_series(driver, runs))
        return terms

    def excess(self, driver: Driver, runs: Sequence[Run]) -> Mapping[str, Array]:
        """Return how far each of the user's predictors (years,) is outside its trained range.

        The unit is the width of that range.
        """
        _, excesses = self._terms(driver.values, self._driver_series(driver, runs))
        pairs = zip(self.further, excesses, strict=True)
        return {term.name: excess for term, excess in pairs if term.is_given}

    def _driver_series(self, driver: Driver, runs: Sequence[Run]) -> list[Array | None]:
        """Return each further term's series, or None if it needs a past that the driver lacks."""
        series: list[Array | None] = []
        for term in self.further:
            if term.is_given:
                series.append(driver.predictors[term.name])
            elif driver.past is None:
                series.append(None)
            else:
                known = np.concatenate([driver.past, driver.values])
                first_year = driver.years.start - len(driver.past)
                derived = _derive(term.name, known, first_year, runs)
                series.append(derived[len(driver.past) :])
        return series

    def _terms(
        self, global_mean: Array, series: Sequence[Array | None]
    ) -> tuple[Terms, list[Array]]:
        """Return the terms, and how far each further one was outside its trained range.

        A series of None gives the term its usual value at that warming, which is 0.
        """
        terms = self.warming.terms(global_mean)
        values = terms.values
        excesses = []
        for term, raw in zip(self.further, series, strict=True):
            own = np.zeros(len(values)) if raw is None else term.own_part(raw, values)
            held = np.clip(own, term.lowest, term.highest)
            excesses.append(np.abs(own - held) / (term.highest - term.lowest))
            values = np.column_stack([values, held])
        return terms._replace(values=values), excesses


def squared_norms(terms: Array) -> Array:
    """Return each term's sum of squares: infinite if it is too nearly constant to be fitted."""
    norms = (terms**2).sum(0)
    return np.where(norms < 1e-12 * len(terms), np.inf, norms)


def sample_means(runs: Sequence[Run]) -> Array:
    """Return each sample's global mean (samples,), in K."""
    return _at_samples(runs, [run.global_mean for run in runs])


def _at_samples(runs: Sequence[Run], series: Sequence[Array]) -> Array:
    """Turn one series for each run into one value for each sample. Shared years take the mean."""
    samples = np.concatenate([run.samples for run in runs])
    return np.asarray(np.bincount(samples, np.concatenate(series)) / np.bincount(samples))


def _derive(name: str, global_mean: Array, first_year: int, runs: Sequence[Run]) -> Array:
    past = whole_past(first_year, global_mean[0], runs)
    return DERIVED[name](np.concatenate([past, global_mean]))[len(past) :]


def _training_series(name: str, is_given: bool, runs: Sequence[Run]) -> Array:
    if is_given:
        return _at_samples(runs, [run.predictors[name] for run in runs])
    series = [_derive(name, run.global_mean, int(run.years[0]), runs) for run in runs]
    return _at_samples(runs, series)


def _check_own_part(term: FurtherTerm, series: Array) -> None:
    if term.rms <= LEAST_GIVEN * series.std() or np.ptp(series) <= 1e-9 * np.abs(series).max():
        raise EmulatorError(
            f"In the training runs the predictor {term.name} is constant, or moves in step with "
            "the global mean or with another predictor, so its effect cannot be learnt. Leave it "
            "out, or add runs in which it differs."
        )


def forced_means(
    runs: Sequence[Run], scenarios: Sequence[str], settings: Settings
) -> tuple[Run, ...]:
    """Return the runs, each with its `g`. A year that runs share has one value."""
    smoothed = [
        replace(run, global_mean=smooth(run.global_mean, settings.smoothing)) for run in runs
    ]
    by_sample = sample_means(smoothed)
    if settings.shape.pooled and settings.smoothing:
        for members in _experiments(smoothed, scenarios):
            means = np.array([by_sample[run.samples] for run in members])
            if np.sqrt(np.mean((means - means.mean(0)) ** 2, 1)).max() <= SAME_FORCING:
                for run in members:
                    by_sample[run.samples] = means.mean(0)
    return tuple(replace(run, global_mean=by_sample[run.samples]) for run in runs)


def _experiments(runs: Sequence[Run], scenarios: Sequence[str]) -> list[list[Run]]:
    """Return the groups of two or more runs that have the same scenario and years."""
    groups = defaultdict(list)
    for run, scenario in zip(runs, scenarios, strict=False):  # without scenarios, no groups
        groups[scenario, run.years[0], run.years[-1]].append(run)
    return [members for members in groups.values() if len(members) > 1]


def whole_past(first_year: int, first_value: float, runs: Sequence[Run]) -> Array:
    """Return the global mean in K for the years before `first_year`, oldest first.

    A world at 1 K of warming in 2015 has been warming for decades, and the lag must know it. So a
    pathway that starts late borrows its past from the runs, or else has one assumed. The result may
    be empty. Before its first year, the world is taken to have been steady.
    """
    earlier = [run for run in runs if run.years[0] < first_year]
    if not earlier:
        return _assumed_past(first_year, first_value)
    borrowed = [_up_to(run, first_year, first_value) for run in earlier]
    # Of several scenarios, the one that leads most smoothly into the pathway.
    nearest = int(np.argmin([abs(values[-1] - first_value) for values in borrowed]))
    run = earlier[nearest]
    before_run = whole_past(int(run.years[0]), run.global_mean[0], runs)
    return np.concatenate([before_run, borrowed[nearest]])


def _up_to(run: Run, year: int, value: float) -> Array:
    """Return a run's global mean before `year`. If it ends sooner, a line leads on to `value`."""
    gap = year - 1 - int(run.years[-1])
    if gap <= 0:
        return np.asarray(run.global_mean[run.years < year])
    bridge = np.linspace(run.global_mean[-1], value, gap + 2)[1:-1]
    return np.concatenate([run.global_mean, bridge])


def _assumed_past(first_year: int, first_value: float) -> Array:
    years = min(max(first_year - ASSUMED_START, 0), LONGEST_ASSUMED)
    return first_value - ASSUMED_RATE * np.arange(years, 0, -1)
