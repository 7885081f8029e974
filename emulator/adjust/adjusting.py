"""From an emulator and observations to the adjusted emulator."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from emulator.adjust import summary
from emulator.adjust.fitting import adjusted_store, inferred_anchors
from emulator.adjust.observations import Observations, plan_observations, read_observations
from emulator.adjust.surroundings import within_reach
from emulator.core.arrays import Array
from emulator.core.grid import Grid
from emulator.core.messages import EmulatorError, counted, listing, log, option
from emulator.core.samples import Run
from emulator.core.threads import thread_limit
from emulator.core.years import Years, span_text, year_range
from emulator.drivers.series import Series
from emulator.generate.call import Call, DriverReading, OwnPredictors
from emulator.generate.drivers import labelled_drivers
from emulator.io.runs.names import IDEALISED
from emulator.io.runs.plan import FEWEST_YEARS, Plan
from emulator.io.runs.reading import Reading, ReadingOptions, check_keywords
from emulator.model import file as model_file
from emulator.model.header import Adjustment, Header
from emulator.model.predictors import Terms, sample_means
from emulator.model.store import Store

OF_DRIVER = ("baseline", "reference", "select", "smoothing", "first_year", "predictors")
RUNS_APART = 0.1  # K: runs that differ by more in the observed years are different pathways
# K above 1850-1900, in the middle of periods that the IPCC assessed (AR6 WGI, chapter 2):
# 1961-1990, 1986-2005, 1995-2014, 2001-2020 and 2011-2020. Then 0.2 K a decade.
OBSERVED_WARMING = {
    1900: 0, 1975.5: 0.36, 1995.5: 0.69, 2004.5: 0.85, 2010.5: 0.99, 2015.5: 1.09, 2035.5: 1.49
}  # fmt: skip
OBSERVED_YEARS = range(1850, 2036)


class AdjustOptions(ReadingOptions, DriverReading, OwnPredictors, total=False):
    """The keywords of `adjust`: how the observations are read, and how their global mean is."""


class Period(NamedTuple):
    """The state of the world in the observed years."""

    terms: Terms
    global_mean: float  # K, on the ESM's scale
    source: str


def adjust(
    store: Store,
    sources: Any,
    years: Years | None,
    global_mean: Any,
    variables: Any,
    threads: int | None,
    options: Mapping[str, Any],
) -> Store:
    """Return the model with the observed climate, on the observations' cells.

    The arguments are those of `Emulator.adjust`. How warm the observed years were is settled first,
    so that a refusal need not wait for their values to be read.
    """
    check_keywords(options, AdjustOptions)
    header = store.header
    of_reading = {name: options[name] for name in options.keys() & ReadingOptions.__annotations__}
    reading = Reading.from_keywords(variables, threads, **of_reading)
    of_driver = {name: value for name, value in options.items() if name not in of_reading}
    wanted = None if years is None else year_range(years)
    with thread_limit(threads):
        plan, variables = plan_observations(sources, header, wanted, reading)
        call = Call(global_mean, years=plan.years, accepted=reading.accepted, **of_driver)
        call = with_observed_warming(header, plan, call, reading)
        period = observed_period(header, plan, call, reading)
        observations = read_observations(plan, variables, header, reading)
        observations = _within_reach(header.grid, observations, plan, reading)

        observed = list(observations.names)
        record = Adjustment(
            years=plan.years,
            observed=tuple(observed),
            inferred=tuple(inferred_anchors(header, observed)),
            global_mean=period.global_mean,
            terms=tuple(period.terms.values.mean(0).tolist()),
        )
        origin: dict[str, Any] = {"files": list(plan.files), "global_mean": period.source}
        origin |= {"origins": list(plan.origins)} if plan.origins else {}
        grid = observations.grid
        new_header = _with_record(header, grid, record, origin, reading.notes())
        adjusted = adjusted_store(store, new_header, observations, period.terms)
    summary.refuse_large_bias(adjusted, plan.described, reading.accepted)
    if accepted := {*header.provenance.get("accepted", []), *reading.accepted.used}:
        provenance = adjusted.header.provenance | {"accepted": sorted(accepted)}
        adjusted.header = replace(adjusted.header, provenance=provenance)
    for note in (*reading.notes(), *summary.not_observed(new_header)):
        log.warning("%s", note)
    return adjusted


def _with_record(
    header: Header, grid: Grid, record: Adjustment, origin: dict[str, Any], notes: tuple[str, ...]
) -> Header:
    provenance = header.provenance | {
        "adjusted_to": [*header.provenance.get("adjusted_to", []), origin],
        "notes": [*header.provenance["notes"], *(f"Adjusting: {note}" for note in notes)],
    }
    return replace(
        header,
        format=model_file.NEWEST,
        grid=grid,
        adjustments=(*header.adjustments, record),
        provenance=provenance,
    )


def _within_reach(
    model: Grid, observations: Observations, plan: Plan, reading: Reading
) -> Observations:
    """Refuse the places that the model lacks, or drop them."""
    grid = observations.grid
    inside = within_reach(model, grid.lat, grid.lon)
    if inside.all():
        return observations
    outside = np.flatnonzero(~inside)
    how_many = f"{len(outside):,} of its {counted(grid.size, 'cell')}"
    if inside.any() and reading.drop_incomplete:
        reading.note(plan.described, f"dropped {how_many}, which lie outside the emulator's.")
        return observations.only(inside)
    remedy = "Check their coordinates, or adjust an emulator that covers them."
    if inside.any():
        remedy = f"Cut them from the files, or leave them out with {option('drop_incomplete')}."
    raise EmulatorError(
        f"{plan.described}: the observations lie outside the emulator's cells in {how_many}, such "
        f"as {grid.place(grid.index[outside[0]])}. The emulator "
        f"has {counted(model.size, 'cell')}, at {model.extent()}. {remedy}"
    )


def with_observed_warming(header: Header, plan: Plan, call: Call, reading: Reading) -> Call:
    """Give a call a global mean if the runs lack the first or the last of the observed years.

    It is the runs' own where they have one, and goes on from there as the real world's did.
    """
    runs = [run for run in header.runs if _may_be_history(run.name)]
    has_own_terms = any(run.predictors for run in runs)
    speaks_of_driver = call.has_driver or call.stated(*OF_DRIVER)
    if speaks_of_driver or not runs or has_own_terms or not header.true_global_mean:
        return call
    all_years = np.concatenate([run.years for run in runs])
    held, year_of = np.unique(all_years, return_inverse=True)
    is_covered = np.isin(plan.years, held)
    joints = held[[0, -1]][[plan.years[0] < held[0], plan.years[-1] > held[-1]]]
    ends = [*joints, plan.years[0], plan.years[-1]]
    is_real = OBSERVED_YEARS[0] <= min(ends) and max(ends) <= OBSERVED_YEARS[-1]
    if is_covered.all() or not is_real or np.any(np.diff(held) > 1):
        return call
    if not is_covered.any():
        reading.accepted.refuse_unless("observed-warming", _not_covered(runs, plan))

    own = np.bincount(year_of, np.concatenate([run.global_mean for run in runs]))
    years = np.arange(min(held[0], OBSERVED_YEARS[0]), max(held[-1], plan.years[-1]) + 1)
    nearest = years.clip(held[0], held[-1])
    observed = partial(np.interp, xp=list(OBSERVED_WARMING), fp=list(OBSERVED_WARMING.values()))
    means = (own / np.bincount(year_of))[nearest - held[0]] + observed(years) - observed(nearest)
    reading.note(
        "The training runs",
        f"they lack {counted(int(np.sum(~is_covered)), 'year')} of {span_text(plan.years)}, in "
        "which the ESM was taken to warm as the real world did. To state it, use "
        f"{option('global_mean')}.",
    )
    source = "the runs' global mean, continued with the observed warming"
    driver = Series(range(years[0], years[-1] + 1), means, source, absolute=True)
    return replace(call, driver=driver, smoothing=0)


def observed_period(header: Header, plan: Plan, call: Call, reading: Reading) -> Period:
    """Find how warm the observed years were: by the call's driver, or else by the runs."""
    if call.has_driver:
        ((_, driver),) = labelled_drivers(header, call)
        return Period(header.terms(driver), float(driver.values.mean()), driver.source)
    if unused := call.stated(*OF_DRIVER):
        raise EmulatorError(f"{listing(unused)} applies to {option('global_mean')}. Give that too.")
    return _period_of_runs(header, plan, reading)


def _period_of_runs(header: Header, plan: Plan, reading: Reading) -> Period:
    """Take each observed year to be the mean of the training years with its number."""
    runs = [run for run in header.runs if _may_be_history(run.name)]
    if not runs:
        raise EmulatorError(
            f"The training runs ({listing(run.name for run in header.runs)}) are idealised, so "
            "their years are not those of the real world. Give the global mean temperature of "
            f"{span_text(plan.years)} with {option('global_mean')}."
        )
    samples = [
        np.unique(np.concatenate([run.samples[run.years == year] for run in runs]))
        for year in plan.years
    ]
    if not all(map(len, samples)):
        raise EmulatorError(_not_covered(runs, plan))

    def by_year(series: Array) -> Array:
        return np.array([series[found].mean(0) for found in samples])

    means = sample_means(header.runs)
    apart = np.mean([np.ptp(means[found]) for found in samples])
    if apart > RUNS_APART:
        reading.note(
            "The training runs",
            f"they are {apart:.2f} K apart in {span_text(plan.years)}, and their mean was taken "
            f"for the observed world. To choose a pathway, use {option('global_mean')}.",
        )
    trained = header.design().terms
    terms = trained._replace(
        values=by_year(trained.values),
        warming=by_year(trained.warming),
        beyond=by_year(trained.beyond),
    )
    return Period(terms, float(by_year(means).mean()), "the training runs")


def _may_be_history(run: str) -> bool:
    """A control run or one without greenhouse gases has a year 2000, but not its warming."""
    found = re.search(IDEALISED, run.lower())
    return found is None or found[0] == "amip"


def _not_covered(runs: list[Run], plan: Plan) -> str:
    spans = dict.fromkeys(span_text(run.years.tolist()) for run in runs)
    remedy = "Train with the historical run too"
    if np.isin(plan.years, np.concatenate([run.years for run in runs])).sum() >= FEWEST_YEARS:
        remedy = f"Choose years that they cover with {option('years')}"
    return (
        f"The training runs ({listing(spans)}) do not cover {span_text(plan.years)}, the years of "
        f"the observations ({plan.described}), so the ESM's climate then is unknown. {remedy}, or "
        f"give the global mean temperature of those years with {option('global_mean')}."
    )
