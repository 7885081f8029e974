"""From files to a fitted model: where its data lies meanwhile, and who does the work."""

from contextlib import ExitStack
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from emulator.core.cluster import ClusterWorkers, ThreadWorkers, Workers, connect
from emulator.core.messages import byte_size, log
from emulator.core.scratch import fits_in_memory
from emulator.core.threads import Pool, thread_limit
from emulator.drivers.alignment import Scale, check_kelvin
from emulator.model import day_change
from emulator.model import file as model_file
from emulator.model.file import in_format_2_or_later
from emulator.model.fitting import fit_blocks
from emulator.model.header import Header
from emulator.model.own_predictors import with_run_predictors
from emulator.model.reading import describe, read_for_training
from emulator.model.settings import Settings, checked
from emulator.model.store import InMemory, InScratch, Store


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
        _check_unit(preindustrial)
    with Pool(threads) as pool, ExitStack() as connection:
        workers: Workers = ThreadWorkers(pool)
        if scheduler is not None:  # before reading, so that a wrong address wastes no time
            workers = ClusterWorkers(connection.enter_context(connect(scheduler)))
        samples = read_for_training(
            sources, scratch, threads=threads, measures=day_change.MEASURES, **reading
        )
        log.info(describe(samples))
        samples = with_run_predictors(samples, predictors)
        fitted = fit_blocks(samples, settings, model_file.NEWEST, keep_training_data, workers)
        fitted = day_change.learn(samples, fitted, workers)
    if preindustrial is not None:
        fitted.header = _header_with_preindustrial(fitted.header, preindustrial)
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


def with_preindustrial(store: Store, kelvin: float) -> InMemory:
    """Return the same model with the temperature from which its warming is counted."""
    upgraded = in_format_2_or_later(store)  # format 1 cannot hold it
    return InMemory(_header_with_preindustrial(upgraded.header, kelvin), upgraded.arrays)


def _header_with_preindustrial(header: Header, kelvin: float) -> Header:
    kelvin = _check_unit(kelvin)
    Scale(header.runs).check_preindustrial(kelvin)
    return replace(header, preindustrial=kelvin)


def _check_unit(kelvin: object) -> float:
    return check_kelvin(kelvin, "the ESM's pre-industrial global mean temperature in K")
