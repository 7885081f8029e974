"""From the keywords about a driver to aligned drivers: one, one for each pathway, or none."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, NamedTuple

import xarray as xr

from emulator.core.messages import EmulatorError, choice, listing, option, summarising_repeats
from emulator.core.samples import Run
from emulator.drivers import alignment
from emulator.drivers.alignment import prepare_driver
from emulator.drivers.driver import Driver
from emulator.drivers.reading import read_each
from emulator.generate.call import Call
from emulator.generate.request import Labels
from emulator.io.files import user_path
from emulator.model.header import Header
from emulator.model.own_predictors import warn_if_overshoot, with_driver_predictors

READING = ("select", "smoothing", "first_year", "each")  # the keywords that need a series


class LabelledDriver(NamedTuple):
    labels: Labels  # what tells it from the call's other drivers
    driver: Driver | None  # None for residuals


def labelled_drivers(header: Header, call: Call) -> list[LabelledDriver]:
    """Read what drives one call, and put it on this model's temperature scale."""
    if not call.has_driver:
        _refuse(call.stated(*READING, "baseline", "reference", "predictors"), "residuals have none")
        return [LabelledDriver({}, None)]
    drivers = _temperatures(header, call)
    selected = [str(value) for value in (call.select or {}).values()]
    complete = []
    with summarising_repeats("pathways"):
        for labels, driver in drivers:
            assert driver is not None
            warn_if_overshoot(header, driver)
            names = [*map(str, labels.values()), *selected]
            with_own = with_driver_predictors(header, driver, call.predictors, names)
            complete.append(LabelledDriver(labels, with_own))
    return complete


def _temperatures(header: Header, call: Call) -> list[LabelledDriver]:
    if sum(choice is not None for choice in (call.driver, call.run, call.warming)) > 1:
        raise EmulatorError(f"Give only one of a driver, {option('run')} and {option('warming')}.")
    if call.warming is not None:
        return _levels(header, call)
    source = call.driver if call.run is None else _training_run(header, call.run)
    _refuse_several_files(source)
    if not call.each:
        return [LabelledDriver({}, _aligned(header, source, call, call.select))]
    pathways = read_each(source, call.each, select=call.select)
    with summarising_repeats("pathways"):
        return [
            LabelledDriver({call.each: label}, _aligned(header, series, call, select=None))
            for label, series in pathways.items()
        ]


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


def _aligned(header: Header, source: Any, call: Call, select: Mapping[str, Any] | None) -> Driver:
    return prepare_driver(
        source,
        header.runs,
        true_global_mean=header.true_global_mean,
        years=call.years,
        preindustrial=header.preindustrial,
        baseline=call.baseline,
        reference=call.reference,
        select=select,
        smoothing=0 if call.smoothing is None else call.smoothing,
        first_year=call.first_year,
    )


def _levels(header: Header, call: Call) -> list[LabelledDriver]:
    _refuse(call.stated(*READING), "warming levels have none")
    drivers = alignment.steady_drivers(
        call.warming,
        header.runs,
        true_global_mean=header.true_global_mean,
        years=call.years,
        baseline=call.baseline,
        reference=call.reference,
        preindustrial=header.preindustrial,
    )
    return [LabelledDriver({"warming": level}, driver) for level, driver in drivers.items()]


def _refuse(keywords: list[str], reason: str) -> None:
    """Refuse these keywords, since without a driver they would do nothing."""
    if keywords:
        raise EmulatorError(f"{listing(keywords)} applies to a driver, and {reason}.")
