"""From files to a fitted model: where its data lies meanwhile, and who does the work."""

from contextlib import ExitStack
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from emulator.core.cluster import ClusterWorkers, ThreadWorkers, Workers, connect
from emulator.core.messages import byte_size, log, warn
from emulator.core.scratch import fits_in_memory
from emulator.core.threads import Pool, thread_limit
from emulator.drivers.alignment import PREINDUSTRIAL, Scale, check_kelvin
from emulator.model import file as model_file
from emulator.model.file import in_newest_format
from emulator.model.fitting import fit_blocks
from emulator.model.header import Header
from emulator.model.own_predictors import with_run_predictors
from emulator.model.reading import describe, read_for_training
from emulator.model.settings import Settings, checked
from emulator.model.store import InMemory, InScratch, Store

# --- Tell a model the pre-industrial temperature of its ESM, from which warming is counted.

SLACK = 0.3  # K, by which early decades of one ESM may differ from each other
MOST_WARMING = 2.5  # K, in any ESM by the time its scenarios begin
SCENARIOS_BEGIN = 2025  # at the latest


def told(store: Store, kelvin: float) -> InMemory:
    """Return the same model with that temperature, in the newest format, which can hold it."""
    newest = in_newest_format(store)
    return InMemory(told_header(newest.header, kelvin), newest.arrays)


def check_preindustrial(kelvin: object) -> float:
    return check_kelvin(kelvin, "the ESM's pre-industrial global mean temperature in K")


def told_header(header: Header, kelvin: float) -> Header:
    kelvin = check_preindustrial(kelvin)
    _warn_if_unlike_the_runs(header, kelvin)
    return replace(header, preindustrial=kelvin)


def _warn_if_unlike_the_runs(header: Header, kelvin: float) -> None:
    """An observed temperature, or another ESM's, would shift every warming level."""
    means = Scale(header.runs).means
    first = min(means)
    warming = means[first] - kelvin
    most = SLACK if first in PREINDUSTRIAL else MOST_WARMING
    if first <= SCENARIOS_BEGIN and not -SLACK <= warming <= most:
        warn(
            f"The training runs start at {means[first]:.2f} K in {first}, so a pre-industrial "
            f"{kelvin:.2f} K makes that year's warming {warming:.2f} K. Check that it is this "
            "ESM's own global mean, and not an observed one."
        )


# --- From files to a fitted model: where its data lies meanwhile, and who does the work.


def _fit(
    sources: Any,
    settings: Settings,
    scratch: ExitStack,
    *,
    predictors: Any,
    preindustrial: float | None = None,
    keep_training_data: bool,
    scheduler: Any,
    threads: int | None,
    **reading: Any,
) -> InScratch:
    """Read and fit. The result can be read until `scratch` closes."""
    settings = checked(settings)
    if preindustrial is not None:  # before reading, so that a wrong unit wastes no time
        check_preindustrial(preindustrial)
    with Pool(threads) as pool, ExitStack() as connection:
        workers: Workers = ThreadWorkers(pool)
        if scheduler is not None:  # before reading, so that a wrong address wastes no time
            workers = ClusterWorkers(connection.enter_context(connect(scheduler)))
        samples = read_for_training(sources, scratch, threads=threads, **reading)
        log.info(describe(samples))
        samples = with_run_predictors(samples, predictors)
        fitted = fit_blocks(samples, settings, model_file.NEWEST, keep_training_data, workers)
    if preindustrial is not None:
        fitted.header = told_header(fitted.header, preindustrial)
    return fitted


def train_store(sources: Any, settings: Settings, **options: Any) -> Store:
    """Train, with the keywords of `train`. The result is in memory, unless it is too large."""
    with ExitStack() as scratch, thread_limit(options["threads"]):
        fitted = _fit(sources, settings, scratch, **options)
        size = sum(fitted.sizes().values())
        if fits_in_memory(size) or not fitted.space.folder:
            return fitted.in_memory()
        log.info(
            f"The emulator takes {byte_size(size)}, so it stays in its scratch space in "
            f"{fitted.space.folder} for as long as you hold it. Save it to keep it."
        )
        scratch.pop_all()  # the scratch file now closes when nothing refers to it
        return fitted


def train_to_file(sources: Any, path: Path, overwrite: bool, **options: Any) -> None:
    """Train, with all keywords of `train`, and write the model without ever holding it whole."""
    settings = Settings(**{field.name: options.pop(field.name) for field in fields(Settings)})
    with ExitStack() as scratch, thread_limit(options["threads"]):
        fitted = _fit(sources, settings, scratch, **options)
        model_file.write(fitted, path, overwrite)
