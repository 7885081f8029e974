"""From the keywords about a driver to aligned drivers: one, one for each pathway, or none."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import xarray as xr

from emulator.core.messages import EmulatorError, choice, listing, option, summarising_repeats
from emulator.core.samples import Run
from emulator.drivers.alignment import Scale
from emulator.drivers.driver import Driver
from emulator.drivers.preparing import prepare_driver, steady_drivers
from emulator.drivers.reading import read_each
from emulator.generate.call import Call
from emulator.generate.request import Labels
from emulator.io.files import user_path
from emulator.model.header import Header
from emulator.model.own_predictors import warn_if_overshoot, with_driver_predictors

READING = ("select", "smoothing", "first_year", "each")  # the keywords that need a series


def labelled_drivers(header: Header, call: Call) -> list[tuple[Labels, Driver]]:
    """Return a call's drivers on this model's scale, each with the labels that tell it apart."""
    if not call.has_driver:
        _refuse(call.stated(*READING, "baseline", "reference", "predictors"), "residuals have none")
        return []
    selected = call.select.values() if isinstance(call.select, Mapping) else []
    complete = []
    with summarising_repeats("pathways"):
        for labels, driver in _temperatures(header, call):
            warn_if_overshoot(header, driver)
            names = [str(label) for label in (*labels.values(), *selected)]
            with_own = with_driver_predictors(header, driver, call.predictors, names, call.accepted)
            complete.append((labels, with_own))
    return complete


def _temperatures(header: Header, call: Call) -> list[tuple[Labels, Driver]]:
    if sum(choice is not None for choice in (call.driver, call.run, call.warming)) > 1:
        raise EmulatorError(f"Give only one of a driver, {option('run')} and {option('warming')}.")
    scale = _scale_of(header)
    aligning: dict[str, Any] = {
        "years": call.years,
        "baseline": call.baseline,
        "reference": call.reference,
    }
    if call.warming is not None:
        _refuse(call.stated(*READING), "warming levels have none")
        levels = steady_drivers(call.warming, scale, call.accepted, **aligning)
        return [({"warming": level}, driver) for level, driver in levels.items()]

    source = call.driver if call.run is None else _training_run(header, call.run)
    _refuse_several_files(source)
    aligning |= {"smoothing": call.smoothing, "first_year": call.first_year}
    if not call.each:
        return [({}, prepare_driver(source, scale, call.accepted, select=call.select, **aligning))]
    return [
        ({call.each: label}, prepare_driver(series, scale, call.accepted, **aligning))
        for label, series in read_each(source, call.each, select=call.select).items()
    ]


def _scale_of(header: Header) -> Scale:
    """A regional mean that was accepted in training stands for the global one from then on."""
    is_global = header.true_global_mean or "regional-mean" in header.provenance.get("accepted", ())
    return Scale(header.runs, header.preindustrial, is_global, header.settings.smoothing)


def as_driver(run: Run) -> xr.DataArray:
    """Return a training run's smoothed global mean over `year`, in K."""
    years = {"year": run.years.copy()}
    return xr.DataArray(run.global_mean.copy(), years, "year", run.name, {"units": "K"})


def _refuse_several_files(source: Any) -> None:
    entries = list(source.values()) if isinstance(source, dict) else source
    if not isinstance(entries, list | tuple):
        return
    names = [entry for entry in entries if isinstance(entry, str | PathLike)]
    if names and all(user_path(name).is_file() for name in names):
        raise EmulatorError(
            "A driver is one file, not several. Call once for each, or put the pathways side by "
            f"side in one table, and give {choice('each', 'column')}."
        )


def _training_run(header: Header, name: str) -> xr.DataArray:
    runs = {run.name: run for run in header.runs}
    if not isinstance(name, str):
        raise EmulatorError("run= takes the name of one training run. Give a series as the driver.")
    if name not in runs:
        raise EmulatorError(
            f"There is no run {name!r}. Give {option('run')} one of: {listing(runs, 40)}."
        )
    return as_driver(runs[name])


def _refuse(keywords: list[str], reason: str) -> None:
    """Refuse these keywords, since without a driver they would do nothing."""
    if keywords:
        raise EmulatorError(f"{listing(keywords)} applies to a driver, and {reason}.")
