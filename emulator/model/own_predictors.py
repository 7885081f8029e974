"""The user's own predictors, such as aerosol forcing: read, and joined to runs and drivers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from emulator.core.arrays import Array
from emulator.core.doubts import Accepted
from emulator.core.messages import EmulatorError, listing, log, option, warn
from emulator.core.samples import Run, Samples
from emulator.core.smoothing import smooth
from emulator.core.years import covers, span_text
from emulator.drivers.driver import Driver
from emulator.drivers.reading import read_predictor
from emulator.model.header import Header
from emulator.model.predictors import DERIVED

OPTION = option("predictors", "NAME=FILE")
FAR_OUTSIDE = 0.1  # of its trained range: a predictor that is held back by more draws a warning
OTHER_UNITS = 30  # a predictor that is this many times too large or too small is refused
OVERSHOOT = 0.25  # K below the peak. Stabilisation scenarios such as ssp126 fall less by 2100.
OVERSHOOT_SMOOTHING = 30  # years, so that an eruption is no overshoot


def with_run_predictors(samples: Samples, predictors: Mapping[str, Any] | None) -> Samples:
    """Give each training run its series of every predictor."""
    given = _by_name(predictors)
    if reserved := set(given) & {*DERIVED, "warming", "warming squared"}:
        raise EmulatorError(f"The emulator has its own term {listing(reserved)}. Rename yours.")
    all_labels = [*(run.name for run in samples.runs), *samples.scenarios]
    runs = []
    for run, scenario in zip(samples.runs, samples.scenarios, strict=True):
        years = run.span
        labels = [run.name, scenario]
        own = {
            name: _Predictor(name, given, labels, f"the run {run.name}", all_labels).during(years)
            for name in given
        }
        runs.append(replace(run, predictors=own))
    return replace(samples, runs=tuple(runs))


def with_driver_predictors(
    header: Header,
    driver: Driver,
    predictors: Mapping[str, Any] | None,
    labels: Sequence[str],
    accepted: Accepted,
) -> Driver:
    """Give a driver the predictors that the model needs. `labels` choose among several series."""
    given = _by_name(predictors)
    needed = header.predictors.given
    if unknown := set(given) - set(needed):
        raise EmulatorError(
            f"The emulator was not trained with the predictor {listing(sorted(unknown))}. "
            + (f"It has {listing(needed)}." if needed else f"Drop it, or train with {OPTION}.")
        )
    if not needed:
        return driver
    given = _of_training_run(header.runs, driver) | given
    if missing := [name for name in needed if name not in given]:
        raise EmulatorError(
            f"The emulator was trained with the predictor {listing(missing)}, so {driver.source} "
            f"needs it too. Give it with {OPTION}, as a series or as one number for all years."
        )
    series = {name: _Predictor(name, given, labels, driver.source) for name in needed}
    complete = replace(
        driver,
        predictors={name: one.during(driver.years) for name, one in series.items()},
        predictors_around={name: one.around(driver.years) for name, one in series.items()},
    )
    if driver.past is None:
        _check_steady(complete)
    _refuse_other_units(header.runs, complete, accepted)
    _warn_if_held_back(header, complete)
    return complete


def warn_if_overshoot(header: Header, driver: Driver) -> None:
    """Without the lag, a world that cools retraces the very climates that it warmed through."""
    if header.predictors.has_lag or driver.past is None:
        return
    known = np.concatenate([driver.past, driver.values])
    if np.max(np.maximum.accumulate(known) - known) < OVERSHOOT / 2:  # spare the smoothing
        return
    slow = smooth(known, OVERSHOOT_SMOOTHING)
    below_peak = (np.maximum.accumulate(slow) - slow)[len(driver.past) :]
    if below_peak.max() > OVERSHOOT:
        warn(
            f"{driver.source} falls {below_peak.max():.2f} K below its peak by "
            f"{driver.years[below_peak.argmax()]}, but overshoot is not represented: this "
            "emulator has no lagged term, so it cools along the same pattern as it warms. Train "
            "it with response 'auto' on unlike scenarios, one of which stabilises or overshoots."
        )


def _by_name(predictors: object) -> dict[str, Any]:
    if predictors is None:
        return {}
    if not (isinstance(predictors, Mapping) and all(isinstance(key, str) for key in predictors)):
        raise EmulatorError('predictors takes a name for each series: {"aerosol": "forcing.csv"}.')
    return dict(predictors)


def _of_training_run(runs: Sequence[Run], driver: Driver) -> dict[str, Any]:
    """A training run that serves as the driver brings its own predictors."""
    for run in runs:
        if run.name == driver.run:
            return {
                name: dict(zip(run.years.tolist(), values.tolist(), strict=True))
                for name, values in run.predictors.items()
            }
    return {}


class _Predictor:
    """One predictor for one run or driver: a series by year, or a constant."""

    def __init__(
        self,
        name: str,
        given: Mapping[str, Any],
        labels: Sequence[str],
        user: str,
        all_labels: Sequence[str] = (),
    ) -> None:
        """`labels` are those of the `user`, and `all_labels` those of every run."""
        self._name = name
        self._user = user
        source = self._own(given[name], labels)
        self._constant = float(source) if isinstance(source, Real) else None
        if self._constant is None:
            is_paired_by_hand = source is not given[name]
            others = [*given, *(() if is_paired_by_hand else all_labels)]
            self._read = read_predictor(source, names=[name, *labels], others=others)
            for note in self._read.notes:
                log.warning(note)
        elif not np.isfinite(self._constant):
            raise EmulatorError(f"The predictor {name} is {source}. Give a finite number.")

    def _own(self, source: Any, labels: Sequence[str]) -> Any:
        """Take this run's or pathway's entry out of {name: series}. {year: value} is a series."""
        if not (type(source) is dict and source and all(isinstance(key, str) for key in source)):
            return source
        for label in labels:
            if label in source:
                return source[label]
        raise EmulatorError(
            f"The predictor {self._name} is given for {listing(source)}, but not for "
            f"{self._user}. Add it, or give one series for all."
        )

    def during(self, years: range) -> Array:
        if self._constant is not None:
            return np.full(len(years), self._constant)
        if not covers(self._read.span, years):
            raise EmulatorError(
                f"{self._read.source}, the predictor {self._name}, covers "
                f"{span_text(self._read.span)}, but {self._user} needs {span_text(years)}. "
                "Extend it, or use fewer years."
            )
        return np.array(self._read.during(years), "f8")

    def around(self, years: range) -> tuple[float, float]:
        """Return the values in the year before and the year after, or NaN."""

        def at(year: int) -> float:
            is_known = self._constant is not None or year in self._read.span
            return float(self.during(range(year, year + 1))[0]) if is_known else np.nan

        return at(years.start - 1), at(years.stop)


def _check_steady(driver: Driver) -> None:
    """The years of a warming level only number its steps, so a series has no place there."""
    for name, values in driver.predictors.items():
        if np.ptp(values) > 0:
            raise EmulatorError(
                f"The predictor {name} changes from year to year, but {driver.source} belongs to "
                f"no date. Give it as one number: {option('predictors', f'{name}=NUMBER')}."
            )


def _refuse_other_units(runs: Sequence[Run], driver: Driver, accepted: Accepted) -> None:
    """A predictor in other units would be held at the edge of its trained range in every year."""
    for name, values in driver.predictors.items():
        trained = np.concatenate([run.predictors[name] for run in runs])
        size = np.abs(values).max()
        sizes = np.abs(trained)
        if size > OTHER_UNITS * sizes.max() or 0 < OTHER_UNITS * size < sizes.min():
            accepted.refuse_unless(
                "other-scale",
                f"Under {driver.source}, the predictor {name} has values from {values.min():g} to "
                f"{values.max():g}, but in training it had {trained.min():g} to {trained.max():g}. "
                "Give it in the same units.",
            )


def _warn_if_held_back(header: Header, driver: Driver) -> None:
    for name, excess in header.predictors.excess(driver, header.runs).items():
        if excess.max() > FAR_OUTSIDE:
            warn(
                f"Under {driver.source}, the predictor {name} is unlike anything in the training "
                f"runs in {np.count_nonzero(excess > FAR_OUTSIDE)} years, most in "
                f"{driver.years[excess.argmax()]}. Its effect is held at the edge of what they "
                "showed. Check its units, or train on a run that is more like this one."
            )
