"""Several emulators as one: the same call goes to each, and the results share their axes.

ESMs differ in their calendar, their units and the order of their points, and by a degree or two in
their absolute temperature. Left alone, each of these would pass for a difference in climate.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from emulator.core.calendars import season_text
from emulator.core.doubts import Accepted
from emulator.core.grid import Grid
from emulator.core.messages import EmulatorError, listing, log, option, speaking_of, switch
from emulator.core.units import daily_units
from emulator.core.years import span_text
from emulator.drivers.alignment import shared_baseline
from emulator.drivers.reading import read_each, read_series
from emulator.generate.call import Call
from emulator.generate.planning import ContentPlanner, plan_parts
from emulator.generate.request import Part, Request
from emulator.generate.selection import as_names, as_units
from emulator.io.runs.fields import describe_grid, line_up
from emulator.model.store import Store
from emulator.places.regions import one_warning_of_empty_regions

COMMON_CALENDAR = "proleptic_gregorian"

Stores = Mapping[str, Store]  # by the name of their ESM


def plan_combined(stores: Stores, call: Call, plan_content: ContentPlanner) -> list[Part]:
    """Return the parts of all the models, labelled with `esm`."""
    if call.each == "esm":
        raise EmulatorError("The models lie along 'esm'. Rename that label of the driver.")
    if len(seasons := {season_text(store.header.season) for store in stores.values()}) > 1:
        raise EmulatorError(f"The models cover {listing(sorted(seasons))}. Use them one by one.")
    has_days = call.weather is not None
    variables = _variables(stores, call.variables, has_days)
    units = _units(stores, variables, has_days, call.is_of_residuals) | as_units(call.units)
    calendar = call.calendar or _calendar(stores)
    shared = replace(call, variables=variables, units=units, calendar=calendar)
    if call.baseline is None and call.driver is not None:
        shared = replace(shared, baseline=_baseline(stores, call))
    references = _references(stores, call.reference)

    parts: list[Part] = []
    with one_warning_of_empty_regions():
        for name, store in stores.items():
            predictors = _predictors(stores, store, call.predictors)
            accepted = Accepted(call.accepted.keys)  # each output records those that it needed
            own = replace(
                shared, reference=references.get(name), predictors=predictors, accepted=accepted
            )
            with speaking_of(name):
                parts += plan_parts(store, own, plan_content, esm=name)

    parts = [_with_fields_of(parts[0], part) for part in parts]
    if parts[0].request.averaged or call.cells is not None:
        return parts
    return _on_one_grid(parts)


def _calendar(stores: Stores) -> str:
    calendars = {store.header.calendar for store in stores.values()}
    return calendars.pop() if len(calendars) == 1 else COMMON_CALENDAR


def _variables(stores: Stores, wanted: Any, has_days: bool) -> list[str] | None:
    """By default, take the variables that all models have. A weather gives each the rest."""
    if wanted is not None:
        return as_names(wanted)
    held = [{v.name for v in store.header.variables} for store in stores.values()]
    common = set.intersection(*held)
    others = sorted(set.union(*held) - common)
    if has_days or not others:
        return None
    if not common:
        raise EmulatorError(
            f"No variable is in all the models, which have {listing(others)}. Give the "
            "variables the same names in the training data."
        )
    log.warning(f"Left out {listing(others)}, which not all the models have.")
    return sorted(common)


def _units(
    stores: Stores, wanted: list[str] | None, has_days: bool, residuals: bool
) -> dict[str, str]:
    """Where the models' units differ, choose the first model's."""
    units: dict[str, list[str]] = {}
    for store in stores.values():
        for variable in store.header.variables:
            has_units = variable.kind.residuals_have_units or not residuals
            if has_units and (wanted is None or variable.name in wanted):
                units.setdefault(variable.name, []).append(variable.units)
    if has_days:  # a model that lacks a variable would take the weather's units for it
        return {name: daily_units(found[0]) for name, found in units.items()}
    return {name: found[0] for name, found in units.items() if len(set(found)) > 1}


def _baseline(stores: Stores, call: Call) -> range | None:
    """Choose the years in which to align a driver of absolute temperatures with each ESM.

    One emulator takes such a driver as it is, but it cannot be on the scale of several.
    """
    if call.each:
        pathways = list(read_each(call.driver, call.each, select=call.select).values())
    else:
        pathways = [read_series(call.driver, select=call.select)]
    is_absolute = any(series.absolute for series in pathways)
    if len(stores) == 1 or not is_absolute or call.reference is not None:
        return None
    runs = [store.header.runs for store in stores.values()]
    baseline = shared_baseline(pathways, runs, call.years, call.first_year)
    log.warning(
        "The driver holds absolute temperatures, in which ESMs differ. It was aligned to each "
        f"over {span_text(baseline)}. {option('baseline')} chooses other years."
    )
    return baseline


def _predictors(stores: Stores, store: Store, given: Any) -> Any:
    """Spare a model the predictors that only other models were trained with."""
    if not isinstance(given, Mapping):
        return given
    used = {name for other in stores.values() for name in other.header.predictors.given}
    of_others = used - set(store.header.predictors.given)
    return {name: series for name, series in given.items() if name not in of_others}


def _references(stores: Stores, reference: Any) -> Mapping[str, float]:
    if reference is None:
        return {}
    if not isinstance(reference, Mapping):
        if len(stores) == 1:
            return dict.fromkeys(stores, reference)
        raise EmulatorError(
            "Each ESM has its own temperature at zero anomaly, so one reference cannot serve "
            f"them all. Give one for each: {option('reference', 'NAME=K', '{NAME: K}')}."
        )
    unknown = set(reference) - set(stores)
    if unknown:
        raise EmulatorError(
            f"A reference was given for {listing(sorted(unknown))}, but the models are named "
            f"{listing(stores)}."
        )
    return reference


def _with_fields_of(first: Part, part: Part) -> Part:
    """Put a part's fields in the order of the first part's."""
    wanted = [(field.variable.name, field.units) for field in first.request.fields]
    own = {(field.variable.name, field.units): field for field in part.request.fields}
    if set(own) != set(wanted):
        differing = sorted({name for name, _ in set(own) ^ set(wanted)})
        raise EmulatorError(
            f"{first.labels['esm']} and {part.labels['esm']} do not give {listing(differing)} in "
            f"the same units. Choose other {option('variables')}."
        )
    fields = tuple(own[key] for key in wanted)
    return part._replace(request=replace(part.request, fields=fields))


def _on_one_grid(parts: list[Part]) -> list[Part]:
    """Lay all fields out on the first model's points. Which of those have data may differ."""
    grid = parts[0].request.grid
    one_of_each = {part.labels["esm"]: part.request for part in parts}
    moved = {}
    for name, request in one_of_each.items():
        positions = line_up(grid, request.grid)
        if positions is None:
            raise EmulatorError(
                f"Fields need a common grid, but {parts[0].labels['esm']} has "
                f"{describe_grid(grid)}, and {name} has {describe_grid(request.grid)}. `adjust` "
                "gives one: adjust each model to the same observations. Or ask for "
                f"{option('regions')}, or for {option('cells')} with {switch('nearest')}."
            )
        moved[name] = _moved_onto(grid, request, positions)
    return [
        part._replace(request=replace(part.request, **moved[part.labels["esm"]])) for part in parts
    ]


def _moved_onto(grid: Grid, request: Request, positions: Any) -> dict[str, Any]:
    """Return a request's `cells` and `grid`, given where each point of `grid` is among its own."""
    cell_at = request.grid.cell_at()[positions]
    index = np.flatnonzero(cell_at >= 0)
    order = cell_at[index]
    cells = request.cells
    if not isinstance(positions, slice):
        cells = order if cells is None else cells[order]
    return {"cells": cells, "grid": replace(grid, index=index, area=request.grid.area[order])}
