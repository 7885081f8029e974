"""Resolve a call on one model into requests, all checked before anything is generated."""

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from itertools import islice
from typing import Any

import numpy as np

from emulator.core.arrays import checksum
from emulator.core.calendars import calendar_for
from emulator.core.doubts import CROP_LIMITS
from emulator.core.messages import EmulatorError, listing, option
from emulator.core.version import __version__
from emulator.core.years import LAST_YEAR, is_whole, span_text, year_range
from emulator.drivers.alignment import PREINDUSTRIAL
from emulator.drivers.driver import Driver
from emulator.generate.call import Call, Sampling, own_seed
from emulator.generate.drivers import labelled_drivers
from emulator.generate.request import Labels, Part, Request
from emulator.generate.selection import (
    Content,
    Where,
    choose_fields,
    choose_places,
    describe_places,
)
from emulator.model.header import Header
from emulator.model.store import Store

MOST_LEVELS = 5_000
MOST_LEVEL_YEARS = 2_000_000

# Chooses the output's variables, and the stages that make them. Days have their own.
ContentPlanner = Callable[[Header, Where, Call], Content]


def plan_months(header: Header, where: Where, call: Call) -> Content:
    """Plan output in the model's own steps, which are months or years."""
    fields_over = partial(
        choose_fields,
        header,
        calendar=call.calendar or header.calendar,
        residuals=call.is_of_residuals,
        variables=call.variables,
        units=call.units,
    )
    return Content(cache(fields_over), stages=(), attrs={})  # pathways mostly share their years


def plan_parts(
    store: Store, call: Call, plan_content: ContentPlanner = plan_months, esm: str | None = None
) -> list[Part]:
    """Return a part for each pathway or warming level. `esm` names the model among several."""
    store.check_open()
    _check_level_count(call)
    header = store.header
    residuals = call.is_of_residuals
    # A model of format 1 has no error of the fit to draw.
    uncertainty = bool(call.uncertainty) and not residuals and header.fit_error is not None
    drivers: Sequence[tuple[Labels, Driver | None]] = labelled_drivers(header, call) or [({}, None)]
    where = choose_places(header.grid, call)
    content = plan_content(header, where, call)
    is_independent = _is_independent(call, is_combined=esm is not None)
    of_model: Labels = {} if esm is None else {"esm": esm}
    shared_attrs = _model_attrs(store) | {"selection": describe_places(where, call)} | content.attrs
    if call.needs:  # whether its days pass the limits is seen only as they are written
        call.accepted.used.update(call.accepted.keys & {CROP_LIMITS})
    if call.accepted.used:
        shared_attrs["accepted"] = ", ".join(sorted(call.accepted.used))

    sampling = call.sampling or Sampling(members=(), seed=0)
    parts = []
    for labels, driver in drivers:
        years = _years_of(driver, call)
        _check_lengths(header, sampling.variability, years)
        own_labels = (of_model | labels if is_independent else of_model).values()
        seed = reduce(own_seed, own_labels, sampling.seed)
        attrs = shared_attrs | _driver_attrs(driver, call) | _terms_attrs(header, driver)
        if call.sampling:
            attrs |= {"seed": sampling.seed, "variability": sampling.variability}
            if header.fit_error and not residuals:
                attrs["uncertainty"] = int(uncertainty)
            if own_labels:
                attrs["own_seed"] = seed
        request = Request(
            fields=content.fields_over(years),
            stages=content.stages,
            cells=where.cells,
            grid=where.grid,
            layout=where.layout,
            regions=where.regions,
            years=years,
            months=header.months,
            calendar=calendar_for(years, call.calendar or header.calendar),
            driver=None if residuals else driver,
            spread_driver=driver if residuals else None,
            members=sampling.members,
            seed=seed,
            variability=sampling.variability,
            uncertainty=uncertainty,
            attrs=attrs,
        )
        parts.append(Part(of_model | labels, store, request))
    return parts


def _check_level_count(call: Call) -> None:
    """Each level has a request and a driver of its own, which take time and memory to plan."""
    if not np.iterable(call.warming):
        return
    is_count = call.years is None or is_whole(call.years)
    years = (call.years or 1) if is_count else len(year_range(call.years))
    most = min(MOST_LEVELS, MOST_LEVEL_YEARS // min(max(years, 1), LAST_YEAR))
    if len(list(islice(call.warming, most + 1))) > most:
        raise EmulatorError(
            f"One call takes at most {MOST_LEVELS:,} warming levels, with {MOST_LEVEL_YEARS:,} "
            f"years among them. Give {option('warming')} fewer levels at a time."
        )


def _is_independent(call: Call, is_combined: bool) -> bool:
    """Say whether each pathway or level has its own variability, as each ESM always has."""
    if call.warming is not None or call.each:
        return call.independent is None or bool(call.independent)
    if call.independent is not None and not (call.independent and is_combined):
        raise EmulatorError(
            f"{option('independent')} says whether pathways or warming levels share their "
            f"variability, so it needs {option('each')} or {option('warming')}."
        )
    return False


def _years_of(driver: Driver | None, call: Call) -> range:
    if driver is not None:
        return year_range(driver.years)
    if call.years is None:
        raise EmulatorError(f"Residuals need {option('years', '2015-2100', 'range(2015, 2101)')}.")
    return year_range(call.years)


def _check_lengths(header: Header, variability: str, years: range) -> None:
    """The phase methods reshuffle a whole training run, so they give that many years."""
    lengths = {len(run.years) for run in header.runs}
    if variability != "multipliers" and lengths != {len(years)}:
        remedy = f"Ask for as many with {option('years')}"
        if len(lengths) > 1:
            remedy = "Train on runs of one length"
        raise EmulatorError(
            f"Variability '{variability}' needs training runs of one length, and gives that "
            f"length. The runs have {listing(sorted(lengths))} years, and {len(years)} "
            f"were asked for. {remedy}, or use 'multipliers'."
        )


def _model_attrs(store: Store) -> dict[str, Any]:
    attrs = {"model_hash": store.hash, "emulator_version": __version__}
    esm = store.header.provenance["esm"]
    if esm:
        attrs["emulated_model"] = esm
    if store.header.season:
        attrs["season"] = " ".join(map(str, store.header.season))
    if store.header.adjustments:
        attrs["bias_adjustment"] = "; ".join(store.header.adjustment_origins())
    return attrs


def _driver_attrs(driver: Driver | None, call: Call) -> dict[str, Any]:
    if driver is None:
        return {}
    attrs = {
        "driver": driver.source,
        "driver_alignment": " ".join([driver.alignment, *driver.notes]),
        "driver_first_year": np.int32(driver.years.start),
        "driver_values": driver.values.copy(),
        "baseline": "none" if call.warming is None else span_text(PREINDUSTRIAL),
    }
    if call.baseline is not None:
        attrs["baseline"] = span_text(year_range(call.baseline))
    if call.reference is not None:
        attrs["reference"] = float(call.reference)
    return attrs


def _terms_attrs(header: Header, driver: Driver | None) -> dict[str, Any]:
    """Record what else shapes the response: the user's predictors and, for the lag, the past."""
    if driver is None or not header.predictors.further:
        return {}
    own = {f"predictor_{name}": values.copy() for name, values in driver.predictors.items()}
    return own | {"terms_checksum": checksum(header.terms(driver).values)}
