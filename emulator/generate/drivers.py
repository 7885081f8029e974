"""From the keywords about a driver to aligned drivers: one, one for each pathway, or none."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, NamedTuple

import xarray as xr

from emulator.core.messages import EmulatorError, choice, listing, option, summarising_repeats
from emulator.core.samples import Run
from emulator.core.years import Years
from emulator.drivers import alignment
from emulator.drivers.alignment import prepare_driver
from emulator.drivers.driver import Driver
from emulator.drivers.reading import read_each
from emulator.generate.options import Reading, given, stated
from emulator.generate.parts import Labels
from emulator.io.files import user_path
from emulator.model.header import Header
from emulator.model.own_predictors import warn_if_overshoot, with_driver_predictors


class LabelledDriver(NamedTuple):
    labels: Labels  # what tells it from the call's other drivers
    driver: Driver | None  # None for residuals


def labelled_drivers(
    header: Header, source: Any, years: Years | None, options: Mapping[str, Any]
) -> list[LabelledDriver]:
    """Read what drives one call, and put it on this model's temperature scale."""
    drivers = _temperatures(header, source, years, options)
    predictors = options.get("predictors")
    if drivers[0].driver is None:
        _refuse({"predictors": predictors}, "residuals have none")
        return drivers
    selected = [str(value) for value in (options.get("select") or {}).values()]
    complete = []
    with summarising_repeats("pathways"):
        for labels, driver in drivers:
            assert driver is not None
            warn_if_overshoot(header, driver)
            names = [*map(str, labels.values()), *selected]
            with_own = with_driver_predictors(header, driver, predictors, names)
            complete.append(LabelledDriver(labels, with_own))
    return complete


def _temperatures(
    header: Header, source: Any, years: Years | None, options: Mapping[str, Any]
) -> list[LabelledDriver]:
    reading = given(options, Reading)
    each = options.get("each")
    run = options.get("run")
    warming = options.get("warming")
    if sum(choice is not None for choice in (source, run, warming)) > 1:
        raise EmulatorError(f"Give only one of a driver, {option('run')} and {option('warming')}.")
    if warming is not None:
        return _levels(header, warming, years, reading | {"each": each})
    if run is not None:
        source = _training_run(header, run)
    if source is None:
        _refuse(reading | {"each": each}, "residuals have none")
        return [LabelledDriver({}, None)]
    _refuse_several_files(source)
    if each:
        return _pathways(header, source, each, years, reading)
    return [LabelledDriver({}, _aligned(header, source, years, reading))]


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


def _aligned(
    header: Header, source: Any, years: Years | None, reading: Mapping[str, Any]
) -> Driver:
    return prepare_driver(
        source,
        header.runs,
        true_global_mean=header.true_global_mean,
        years=years,
        preindustrial=header.preindustrial,
        **reading,
    )


def _pathways(
    header: Header, source: Any, key: str, years: Years | None, reading: dict[str, Any]
) -> list[LabelledDriver]:
    pathways = read_each(source, key, select=reading.pop("select", None))
    with summarising_repeats("pathways"):
        return [
            LabelledDriver({key: label}, _aligned(header, series, years, reading))
            for label, series in pathways.items()
        ]


def _levels(
    header: Header, warming: Any, years: Years | None, reading: dict[str, Any]
) -> list[LabelledDriver]:
    baseline = reading.pop("baseline", None)
    reference = reading.pop("reference", None)
    _refuse(reading, "warming levels have none")
    drivers = alignment.steady_drivers(
        warming,
        header.runs,
        true_global_mean=header.true_global_mean,
        years=years,
        baseline=baseline,
        reference=reference,
        preindustrial=header.preindustrial,
    )
    return [LabelledDriver({"warming": level}, driver) for level, driver in drivers.items()]


def _refuse(options: Mapping[str, Any], reason: str) -> None:
    """Refuse the keywords that are set, since without a driver they would do nothing."""
    if unused := stated(options):
        raise EmulatorError(f"{listing(unused)} applies to a driver, and {reason}.")
