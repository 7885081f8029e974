"""Turn the arguments of a call into requests, checked once, before anything is generated."""

from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from emulator.adjust import summary
from emulator.core.arrays import checksum
from emulator.core.messages import EmulatorError, option, switch, warn
from emulator.core.version import __version__
from emulator.core.years import Years, span_text, year_range
from emulator.days.requests import plan_days
from emulator.drivers.alignment import PREINDUSTRIAL
from emulator.drivers.driver import Driver
from emulator.generate.drivers import labelled_drivers
from emulator.generate.options import Places, Sampling, given
from emulator.generate.parts import Part
from emulator.generate.request import Request
from emulator.generate.selection import (
    Content,
    Where,
    choose_fields,
    choose_places,
    describe_places,
)
from emulator.model.header import Header
from emulator.model.store import Store


def plan_parts(
    store: Store,
    driver: Any,
    years: Years | None,
    options: Mapping[str, Any],
    calendar: str | None = None,
    residuals: bool = False,
) -> list[Part]:
    """Resolve all but the random part. `calendar` takes the place of the model's own.

    Without a driver, or with `residuals`, the parts are of the variability alone.
    """
    store.check_open()
    header = store.header
    calendar = calendar or header.calendar
    drivers = labelled_drivers(header, driver, years, options)
    residuals = residuals or drivers[0].driver is None
    uncertainty = not residuals and _draws_fit_error(header, options)
    where = choose_places(header.grid, **given(options, Places))
    plan_content = _plan_months if options.get("weather") is None else plan_days
    content = plan_content(header, where, options, calendar, residuals)
    shared_attrs = _model_attrs(store) | {"selection": describe_places(where, options)}
    shared_attrs |= content.attrs
    parts = []
    for labels, aligned in drivers:
        span = _years_of(aligned, years)
        request = Request(
            fields=content.fields_over(span),
            days=content.days,
            cells=where.cells,
            grid=where.grid,
            layout=where.layout,
            regions=where.regions,
            years=span,
            months=header.months,
            calendar=calendar,
            driver=None if residuals else aligned,
            spread_driver=aligned if residuals else None,
            uncertainty=uncertainty,
            attrs=shared_attrs | _driver_attrs(aligned, options) | _terms_attrs(header, aligned),
        )
        parts.append(Part(labels, store, request))
    return parts


def _plan_months(
    header: Header, where: Where, options: Mapping[str, Any], calendar: str, residuals: bool
) -> Content:
    """Plan output in the model's own steps, which are months or years."""
    fields_over = partial(
        choose_fields,
        header,
        calendar=calendar,
        residuals=residuals,
        variables=options.get("variables"),
        units=options.get("units"),
    )
    return Content(cache(fields_over), days=None, attrs={})  # pathways mostly share their years


def add_members(parts: list[Part], sampling: Sampling, options: Mapping[str, Any]) -> list[Part]:
    """Give the parts their members. Each ESM has its own weather; a pathway or level may."""
    pathway_key = options.get("each") or "warming"
    sharing = [] if _is_independent(parts, options) else [pathway_key]
    sampled = []
    for labels, store, request in parts:
        own = [label for key, label in labels.items() if key not in sharing]
        sampled.append(Part(labels, store, sampling.applied_to(request, store.header, own)))
    return sampled


def _is_independent(parts: list[Part], options: Mapping[str, Any]) -> bool:
    """Say whether each pathway or level has its own weather. By default only levels do."""
    stated = options.get("independent")
    each = options.get("each")
    if stated not in (True, False, None):
        raise EmulatorError(f"independent is True or False, not {stated!r}.")
    if options.get("warming") is not None:
        return True if stated is None else bool(stated)
    if not each:
        is_true_anyway = stated and "esm" in parts[0].labels  # ESMs never share their weather
        if stated is not None and not is_true_anyway:
            raise EmulatorError(
                f"{option('independent')} says whether pathways or warming levels share their "
                f"weather, so it needs {option('each')} or {option('warming')}."
            )
        return False
    pathways = {part.labels[each] for part in parts}
    if stated is None and len(pathways) > 1:
        warn(
            f"All {len(pathways)} pathways get the same weather, so the spread across them leaves "
            f"it out. Give each its own with {switch('independent')}, or confirm with "
            "--no-independent (independent=False)."
        )
    return bool(stated)


def _draws_fit_error(header: Header, options: Mapping[str, Any]) -> bool:
    """Say whether members draw an error of the fit. A model of format 1 has none to draw."""
    wanted = options.get("uncertainty", True)
    if wanted not in (True, False):
        raise EmulatorError(f"uncertainty is True or False, not {wanted!r}.")
    return bool(wanted) and header.fit_error is not None


def _terms_attrs(header: Header, driver: Driver | None) -> dict[str, Any]:
    """Record what else shapes the response: the user's predictors and, for the lag, the past."""
    if driver is None or not header.predictors.further:
        return {}
    own = {f"predictor_{name}": values.copy() for name, values in driver.predictors.items()}
    return own | {"terms_checksum": checksum(header.terms(driver).values)}


def _years_of(driver: Driver | None, years: Years | None) -> range:
    if driver is not None:
        return year_range(driver.years)
    if years is None:
        raise EmulatorError(f"Residuals need {option('years', '2015-2100', 'range(2015, 2101)')}.")
    return year_range(years)


def _model_attrs(store: Store) -> dict[str, Any]:
    attrs = {"model_hash": store.hash, "emulator_version": __version__}
    esm = store.header.provenance["esm"]
    if esm:
        attrs["emulated_model"] = esm
    if store.header.adjustments:
        attrs["bias_adjustment"] = "; ".join(summary.origins(store.header))
    return attrs


def _driver_attrs(driver: Driver | None, options: Mapping[str, Any]) -> dict[str, Any]:
    if driver is None:
        return {}
    attrs = {
        "driver": driver.source,
        "driver_alignment": " ".join([driver.alignment, *driver.notes]),
        "driver_first_year": np.int32(driver.years.start),
        "driver_values": driver.values.copy(),
        "baseline": "none" if options.get("warming") is None else span_text(PREINDUSTRIAL),
    }
    if options.get("baseline") is not None:
        attrs["baseline"] = span_text(year_range(options["baseline"]))
    if options.get("reference") is not None:
        attrs["reference"] = float(options["reference"])
    return attrs
