"""How warm the ESM was in real years, such as those of a record.

Observations correct the ESM's climate of their own years, and days follow the warming since then.
So both must know the global mean of those years, on the ESM's scale. It is the mean of the training
runs that could be the real world. In years that they lack, the ESM is taken to have warmed as the
real world did: a scenario that begins in 2015 was 0.4 K cooler in 1995.
"""

from dataclasses import replace

import numpy as np

from emulator.core.arrays import Array
from emulator.core.samples import Run, mean_by_year
from emulator.core.years import cut
from emulator.drivers.driver import Driver
from emulator.io.runs.names import idealised_in
from emulator.model.header import Header
from emulator.model.predictors import Terms

# K above 1850-1900, in the middle of periods that the IPCC assessed (AR6 WGI, chapter 2).
OBSERVED_WARMING = {
    1900.0: 0.0,
    1975.5: 0.36,  # 1961-1990
    1995.5: 0.69,  # 1986-2005
    2004.5: 0.85,  # 1995-2014
    2010.5: 0.99,  # 2001-2020
    2015.5: 1.09,  # 2011-2020
    2100.5: 2.79,  # and on at 0.2 K a decade
}
OBSERVED_YEARS = range(1850, 2036)  # in which that is known well enough to adjust by


def real_runs(header: Header) -> list[Run]:
    """A control run or one without greenhouse gases has a year 2000, but not its warming."""
    return [run for run in header.runs if idealised_in(run.name) in ("", "amip")]


def history(header: Header, years: range) -> Run:
    """Return the ESM's history as one run, which has these years and all those of the real runs.

    If all runs are idealised, their years are the only ones there are, and they stand in.
    """
    runs = real_runs(header) or header.runs
    held, means = mean_by_year(runs, [run.global_mean for run in runs])
    # The lag remembers a century, so a history that is continued back begins before the warming.
    first = held[0] if held[0] <= years[0] else min(years[0], OBSERVED_YEARS[0])
    span = np.arange(first, max(held[-1], years[-1]) + 1)
    missed = _observed_warming(span) - np.interp(span, held, _observed_warming(held))
    predictors = {
        name: np.interp(span, *mean_by_year(runs, [run.predictors[name] for run in runs]))
        for name in header.predictors.given
    }
    global_mean = np.interp(span, held, means) + missed
    return Run("the training runs", span, np.arange(len(span)), global_mean, predictors)


def adjusted_history(header: Header, years: range) -> Run:
    """Return `history` at the level of the last adjustment, which may have been told better."""
    run = history(header, years)
    if not header.adjustments:
        return run
    last = header.adjustments[-1]
    error = driver_during(history(header, last.years), last.years).values.mean() - last.global_mean
    return replace(run, global_mean=run.global_mean - error)


def driver_during(run: Run, years: range) -> Driver:
    """Return some years of a history as a driver, with the years before them as its past."""
    return Driver(
        years=years,
        values=cut(run.global_mean, run.span, years),
        source=run.name,
        alignment="",
        notes=(),
        past=run.global_mean[run.years < years.start],
        predictors={name: cut(own, run.span, years) for name, own in run.predictors.items()},
    )


def mean_terms(header: Header, years: range) -> Terms:
    """Return the mean terms (1, terms) of some real years, such as those of a weather."""
    terms = header.terms(driver_during(adjusted_history(header, years), years))
    return terms._replace(
        values=terms.values.mean(0, keepdims=True),
        warming=terms.warming.mean(keepdims=True),
        beyond=terms.beyond.mean(keepdims=True),
    )


def _observed_warming(years: Array) -> Array:
    return np.asarray(np.interp(years, list(OBSERVED_WARMING), list(OBSERVED_WARMING.values())))
