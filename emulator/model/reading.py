"""Read climate-model output, however it was saved, into one matrix of distinct years."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Unpack

import numpy as np

from emulator.core.doubts import Accepted
from emulator.core.geometry import cropped
from emulator.core.messages import log, warn
from emulator.core.samples import Measure, Samples, Variable
from emulator.drivers.global_mean import (
    GLOBAL_MEAN,
    given_means,
    means_of_all_cells,
    own_means,
    refuse_shared_means,
)
from emulator.io.runs.archive import archive_variables, with_archives
from emulator.io.runs.matrix import as_samples, read_values
from emulator.io.runs.plan import make_plan, only_points
from emulator.io.runs.reading import Reading, TrainingReadingOptions, check_keywords
from emulator.io.runs.runs import check_one_version
from emulator.io.runs.sources import list_groups
from emulator.places.masks import region_points


def read_for_training(
    sources: object,
    scratch: ExitStack,
    *,
    variables: str | Iterable[str] | None = None,
    global_mean: object = None,
    region: object = None,
    threads: int | None = None,
    measures: Mapping[str, Measure] | None = None,
    **options: Unpack[TrainingReadingOptions],
) -> Samples:
    """Read training data. The result does not depend on the order of the inputs.

    sources: a path, glob, folder, Zarr store or xarray object; a list of them; or {run: those}.
    scratch: large data lies on disk until this closes.
    variables: those to read; by default all that vary in time and space.
    global_mean: absolute temperatures, as a series or a global field: one for all runs, a list
        of files named after the runs, or {run: series}.
    region: a box or a mask of the cells to keep. The global mean is still that of all.
    measures: by role, what to measure of each month's days, where the files are daily.
    """
    check_keywords(options, TrainingReadingOptions)
    reading = Reading.from_keywords(variables, threads, **options)
    return _read(sources, global_mean, reading, scratch, region=region, measures=measures)


def read_held_out(
    sources: object,
    scratch: ExitStack,
    emulated: Sequence[Variable],
    global_mean: object,
    **options: Unpack[TrainingReadingOptions],
) -> Samples:
    """Do as `read_for_training` does for an emulator's variables, whatever the files call them."""
    reading = Reading.from_keywords(held_out=True, **options)
    return _read(sources, global_mean, reading, scratch, emulated)


def _read(
    sources: object,
    global_mean: object,
    reading: Reading,
    scratch: ExitStack,
    emulated: Sequence[Variable] = (),
    region: object = None,
    measures: Mapping[str, Measure] | None = None,
) -> Samples:
    names = archive_variables(reading, global_mean is None, emulated)
    groups = with_archives(list_groups(sources), names, reading)
    plan = make_plan(groups, reading, emulated)
    check_one_version(plan.fields, reading)
    if region is not None:
        points = region_points(plan.cells.grid, region)
        plan = only_points(plan, points)
    if global_mean is None:
        means = own_means(groups, plan, reading)
    else:
        means = given_means(global_mean, plan, reading)
    values = read_values(plan, reading, scratch, measures)
    if not means and values.temperature_lost_cells:
        means = means_of_all_cells(plan, reading)
    if means:
        pairs = zip(values.runs, means, strict=True)
        values = values._replace(
            runs=tuple(replace(run, global_mean=mean.values) for run, mean in pairs),
            true_global_mean=all(mean.is_global for mean in means),
        )
    if region is not None:
        values = values._replace(grid=cropped(values.grid, points))
    samples = as_samples(plan, values, reading)
    if global_mean is not None:
        refuse_shared_means(samples, reading.accepted)
    for note in samples.notes:
        log.warning("%s", note)
    if not (samples.true_global_mean or reading.held_out):
        _warn_of_regional_mean(reading.accepted)
    return replace(samples, origins=plan.origins, accepted=tuple(sorted(reading.accepted.used)))


def _warn_of_regional_mean(accepted: Accepted) -> None:
    """Such a model is right for its own runs, so it is a global driver that is refused."""
    if "regional-mean" in accepted.keys:
        accepted.used.add("regional-mean")
        return
    warn(
        "The temperature covers only land or a region, so its mean is not the global mean. The "
        "model will take its own runs as drivers, but no global pathway or warming level. For "
        f"those, give each run's true global mean with {GLOBAL_MEAN}."
    )


def describe(samples: Samples) -> str:
    """Say what was understood: runs, years, variables, cells and shared years."""
    count, _, months, cells = samples.values.shape
    # How many runs hold each sample.
    holders = np.bincount(np.concatenate([run.samples for run in samples.runs]))
    width = max(len(run.name) for run in samples.runs)
    runs = []
    for run in samples.runs:
        line = f"{run.name:{width}}  {run.years[0]}-{run.years[-1]}  {len(run.years)} years"
        shared = np.sum(holders[run.samples] > 1)
        runs.append(f"{line}, {shared} shared" if shared else line)
    frequency = "monthly" if months == 12 else "annual"
    points = " x ".join(
        f"{n} {dim}" for n, dim in zip(samples.grid.shape, samples.grid.dims, strict=True)
    )
    sections = {
        "Model": [samples.esm] if samples.esm else [],
        "Runs": runs,
        "Samples": [f"{count:,} distinct years, {np.sum(holders > 1):,} of them shared by runs"],
        "Time": [f"{frequency}, {samples.calendar} calendar"],
        "Variables": [f"{v.name} ({v.units or 'no units'}, {v.kind})" for v in samples.variables],
        "Cells": [f"{cells:,} of {points}"],
        "Predictor": ["global mean" if samples.true_global_mean else "land or regional mean"],
    }
    return "\n".join(
        f"{'' if row else title:11}{line}"
        for title, lines in sections.items()
        for row, line in enumerate(lines)
    )
