"""From an emulator and observations to the adjusted emulator."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from emulator.adjust import summary
from emulator.adjust.fitting import adjusted_store, inferred_anchors
from emulator.adjust.observations import Observations, plan_observations, read_observations
from emulator.adjust.surroundings import within_reach
from emulator.core.grid import Grid
from emulator.core.messages import EmulatorError, counted, listing, log, option
from emulator.core.samples import Run
from emulator.core.threads import thread_limit
from emulator.core.years import Years, span_text, year_range
from emulator.drivers.alignment import Scale
from emulator.drivers.driver import Driver
from emulator.drivers.series import Series
from emulator.generate.call import Call, DriverReading, OwnPredictors
from emulator.generate.drivers import labelled_drivers
from emulator.io.runs.plan import FEWEST_YEARS, Plan
from emulator.io.runs.reading import Reading, ReadingOptions, check_keywords
from emulator.model import file as model_file
from emulator.model.header import Adjustment, Header
from emulator.model.history import OBSERVED_YEARS, driver_during, history, real_runs
from emulator.model.store import Store

OF_DRIVER = ("baseline", "reference", "select", "smoothing", "first_year", "predictors")
RUNS_APART = 0.1  # K: runs that differ by more in the observed years are different pathways


class AdjustOptions(ReadingOptions, DriverReading, OwnPredictors, total=False):
    """The keywords of `adjust`: how the observations are read, and how their global mean is."""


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
        driver = _observed_driver(header, plan, call, reading)
        terms = header.terms(driver)
        observations = read_observations(plan, variables, header, reading)
        observations = _within_reach(header.grid, observations, plan, reading)

        observed = list(observations.names)
        record = Adjustment(
            years=plan.years,
            observed=tuple(observed),
            inferred=tuple(inferred_anchors(header, observed)),
            global_mean=float(driver.values.mean()),
            terms=tuple(terms.values.mean(0).tolist()),
        )
        origin: dict[str, Any] = {"files": list(plan.files), "global_mean": driver.source}
        origin |= {"origins": list(plan.origins)} if plan.origins else {}
        grid = observations.grid
        new_header = _with_record(header, grid, record, origin, reading.notes())
        adjusted = adjusted_store(store, new_header, observations, terms)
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


def _observed_driver(header: Header, plan: Plan, call: Call, reading: Reading) -> Driver:
    """Find how warm the observed years were: by the call's driver, or else by the runs."""
    if not call.has_driver:
        is_continued = check_history(header, plan, call, reading)
        run = history(header, plan.years)
        if not is_continued:
            return driver_during(run, plan.years)
        # It may leave the trained range, so it is checked as a user's pathway would be.
        source = "the runs' global mean, continued with the observed warming"
        pathway = Series(run.span, run.global_mean, source, absolute=True)
        call = replace(call, driver=pathway, smoothing=0)
    ((_, driver),) = labelled_drivers(header, call)
    return driver


def check_history(header: Header, plan: Plan, call: Call, reading: Reading) -> bool:
    """Refuse a call without a driver if the runs cannot say how warm the observed years were.

    Return whether they lack some of those years, so that the observed warming must continue them.
    """
    if unused := call.stated(*OF_DRIVER):
        raise EmulatorError(f"{listing(unused)} applies to {option('global_mean')}. Give that too.")
    runs = real_runs(header)
    if not runs:
        raise EmulatorError(
            f"The training runs ({listing(run.name for run in header.runs)}) are idealised, so "
            "their years are not those of the real world. Give the global mean temperature of "
            f"{span_text(plan.years)} with {option('global_mean')}."
        )
    held = np.unique(np.concatenate([run.years for run in runs]))
    lacking = np.setdiff1d(plan.years, held)
    if not len(lacking):
        lowest, highest = Scale(runs).extremes(list(plan.years))
        if highest - lowest > RUNS_APART:
            reading.note(
                "The training runs",
                f"they are {highest - lowest:.2f} K apart in {span_text(plan.years)}, and their "
                "mean was taken for the observed world. To choose a pathway, use "
                f"{option('global_mean')}.",
            )
        return False

    joints = lacking.clip(held[0], held[-1])  # the years from which the runs would go on
    is_real = np.isin([*plan.years, *joints], OBSERVED_YEARS).all()
    follows_globe = header.true_global_mean and not any(run.predictors for run in runs)
    if not (is_real and follows_globe) or np.any(np.diff(held) > 1):
        raise EmulatorError(_not_covered(runs, plan))
    if len(lacking) == len(plan.years):
        reading.accepted.refuse_unless("observed-warming", _not_covered(runs, plan))
    reading.note(
        "The training runs",
        f"they lack {counted(len(lacking), 'year')} of {span_text(plan.years)}, in which the ESM "
        f"was taken to warm as the real world did. To state it, use {option('global_mean')}.",
    )
    return True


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
