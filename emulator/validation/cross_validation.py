"""Validate with no runs to spare: leave out one part of the training data at a time.

Each *fold* leaves out a scenario, a run or a block of years, trains on the rest, and is validated
on what it left out.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any, Literal, Unpack

import numpy as np
import xarray as xr

from emulator.core.arrays import Array
from emulator.core.cluster import ThreadWorkers
from emulator.core.grid import Grid
from emulator.core.messages import EmulatorError, choice, listing, log, option, speaking_of
from emulator.core.samples import FEWEST_SAMPLES, Matrix, Run, Samples
from emulator.core.scratch import ScratchArray, ScratchSpace, cell_blocks, scratch_space
from emulator.core.threads import Pool, thread_limit
from emulator.core.years import span_text
from emulator.generate.selection import choose_region
from emulator.io.runs.matrix import BYTES_PER_COLUMN, BYTES_PER_VALUE
from emulator.io.runs.reading import TrainingReadingOptions, check_keywords
from emulator.model import file as model_file
from emulator.model import fitting
from emulator.model.own_predictors import with_run_predictors
from emulator.model.reading import describe, read_for_training
from emulator.model.reducer import Cropped
from emulator.model.settings import Settings, checked
from emulator.model.store import Store
from emulator.validation.comparison import check_ensemble, compare
from emulator.validation.held_out import part_of, sample_years, true_spans
from emulator.validation.report import stack
from emulator.validation.result import MAPS

WAYS = ("scenario", "run", "years")  # what a fold can leave out
LIKELY_MAPS = 100  # of one fold
MOST_BLOCKS = 5
SHORTEST_BLOCK = 20  # years, so that each block has a 20-year mean
Folds = dict[str, Array]  # by name, (samples,) bool: left out


def cross_validate(
    sources: Any,
    leave_out: Literal["scenario", "run", "years"] = "scenario",
    members: int = 40,
    *,
    seed: int = 0,
    region: Any = None,
    variables: str | Sequence[str] | None = None,
    global_mean: Any = None,
    predictors: Mapping[str, Any] | None = None,
    knots: int = Settings.knots,
    tolerance: float = Settings.tolerance,
    response: str = Settings.response,
    spread: str = Settings.spread,
    smoothing: int = Settings.smoothing,
    threads: int | None = None,
    **reading: Unpack[TrainingReadingOptions],
) -> xr.Dataset:
    """Train on all but one part of `sources` and validate on that part, for each part in turn.

    leave_out: each "scenario" with all its members, each "run", or each of up to five blocks of
        "years". A history that the remaining runs share stays in training.
    members, seed, region: as in `validate`.
    All other arguments are those of `train`. The files are read once.

    Returns what `validate` does, along `fold`. An attribute in which the folds differ is a
    coordinate, such as `fold_verdict`, and `attrs["verdict"]` is the worst of all.
    """
    check_keywords(reading, TrainingReadingOptions)
    sampling = check_ensemble(members, seed)
    if leave_out not in WAYS:
        raise EmulatorError(f"{option('leave_out')} is one of {listing(WAYS)}, not {leave_out!r}.")
    settings = checked(
        Settings(
            knots=knots, tolerance=tolerance, response=response, smoothing=smoothing, spread=spread
        )
    )
    with thread_limit(threads), ExitStack() as scratch:
        data = read_for_training(
            sources, scratch, variables=variables, global_mean=global_mean, **reading
        )
        log.info(describe(data))
        data = with_run_predictors(data, predictors)
        cells, grid = choose_region(data.grid, region)  # refuses a wrong one before any training

        folds = split(data, leave_out)
        size = 4 * len(MAPS) * LIKELY_MAPS * len(folds) * prod(grid.shape)
        maps = scratch.enter_context(closing(scratch_space(size, "Cross-validating")))
        results = {}
        for name, left_out in folds.items():
            log.info(f"Leaving out {name}.")
            with speaking_of(f"Without {name}"), _trained(without(data, left_out), settings) as fit:
                store = Cropped(fit, None, cells, grid)
                runs = part_of(store.header, data, left_out)
                results[name] = _put_maps_aside(compare(store, runs, sampling), name, maps)
        return _with_maps(stack(results, leave_out), results, maps, grid)


def _put_maps_aside(result: xr.Dataset, fold: str, maps: ScratchSpace) -> xr.Dataset:
    """On a fine grid, the maps of all folds are too large to hold twice while they are joined."""
    for name in MAPS:
        maps.put((fold, name), result[name].values)
    return result.drop_vars(list(MAPS))


def _with_maps(
    stacked: xr.Dataset, results: dict[str, xr.Dataset], maps: ScratchSpace, grid: Grid
) -> xr.Dataset:
    for name, meaning in MAPS.items():
        joined = np.full((len(results), stacked.sizes["map"], *grid.shape), np.nan, "f4")
        for own, (fold, result) in zip(joined, results.items(), strict=True):
            positions = stacked.get_index("map").get_indexer(result.get_index("map"))
            own[positions] = maps.get((fold, name))
        stacked[name] = ("fold", "map", *grid.dims), joined, {"long_name": meaning}
    return stacked


@contextmanager
def _trained(data: Samples, settings: Settings) -> Iterator[Store]:
    """Hold a fold's emulator where its data lies, and then give that space back."""
    with Pool() as pool:
        store = fitting.fit_blocks(data, settings, model_file.NEWEST, False, ThreadWorkers(pool))
    del data
    with closing(store.space):
        yield store


def split(data: Samples, leave_out: str) -> Folds:
    """Return the folds that have enough years on both sides, and name the others in a note."""
    folds = _folds(data, leave_out)
    usable = _usable(folds)
    if not usable:
        others = [way for way in WAYS if _usable(_folds(data, way))]
        remedy = f"Use {choice('leave_out', others[0])}." if others else ""
        raise EmulatorError(
            f"Leaving out {listing(folds)} in turn never gives {FEWEST_SAMPLES} distinct years to "
            f"test and as many to train on. {remedy or 'Add runs or years.'}"
        )
    if len(usable) < len(folds):
        log.warning(
            f"{listing(name for name in folds if name not in usable)} cannot be left out: fewer "
            f"than {FEWEST_SAMPLES} distinct years would remain to test, or to train on."
        )
    return usable


def without(data: Samples, left_out: Array) -> Samples:
    """Return a copy of the other samples, as if only their files had been read.

    A run with a gap becomes two. One that keeps only a history which others share is dropped.
    """
    pieces = [
        (_cut(run, part), scenario)
        for run, scenario in zip(data.runs, data.scenarios, strict=True)
        for part in true_spans(~left_out[run.samples])
    ]
    runs = [run for run, _ in pieces]
    needed = [piece for number, piece in enumerate(pieces) if not _is_repeat(runs, number)]

    in_runs = np.concatenate([run.samples for run, _ in needed])
    kept = np.array(list(dict.fromkeys(in_runs.tolist())))  # in order of first appearance
    number = np.empty(len(data.values), np.int64)
    number[kept] = np.arange(len(kept))
    return replace(
        data,
        values=_copy_of(data.values, kept),
        runs=tuple(replace(run, samples=number[run.samples]) for run, _ in needed),
        scenarios=tuple(scenario for _, scenario in needed),
    )


def _copy_of(values: Matrix, samples: Array) -> Matrix:
    """Copy some samples. Values on disk go to a new scratch space, which has room for their fit."""
    if not isinstance(values, ScratchArray):
        return np.asarray(values[samples])
    _, variables, months, cells = values.shape
    size = prod(values.shape[1:]) * (BYTES_PER_VALUE * len(samples) + BYTES_PER_COLUMN)
    blocks = cell_blocks(cells, months)
    shape = (len(samples), variables, months, cells)
    copy = ScratchArray(scratch_space(size, "Training"), shape, blocks[0].stop)
    for variable, block in product(range(variables), blocks):
        copy.put(variable, 0, np.arange(cells)[block], values.take(variable, block)[samples])
    return copy


def _folds(data: Samples, leave_out: str) -> Folds:
    """Leave out a block of calendar years from all runs, or what only one group of runs has."""
    if leave_out == "years":
        years = sample_years(data)
        distinct = np.unique(years)
        blocks = np.array_split(distinct, np.clip(len(distinct) // SHORTEST_BLOCK, 2, MOST_BLOCKS))
        return {span_text(block): np.isin(years, block) for block in blocks if block.size}

    groups = data.scenarios if leave_out == "scenario" else [run.name for run in data.runs]
    folds = {group: np.ones(len(data.values), bool) for group in groups}
    for group, left_out in folds.items():
        for run, own_group in zip(data.runs, groups, strict=True):
            if own_group != group:
                left_out[run.samples] = False  # so a shared history stays in training
    return folds


def _usable(folds: Folds) -> Folds:
    return {
        name: left_out
        for name, left_out in folds.items()
        if min(left_out.sum(), (~left_out).sum()) >= FEWEST_SAMPLES
    }


def _cut(run: Run, part: slice) -> Run:
    years = run.years[part]
    is_whole = len(years) == len(run.years)
    return Run(
        name=run.name if is_whole else f"{run.name}_{span_text(years)}",
        years=years,
        samples=run.samples[part],
        global_mean=run.global_mean[part],
        predictors={name: values[part] for name, values in run.predictors.items()},
    )


def _is_repeat(runs: list[Run], number: int) -> bool:
    """Tell whether a longer run, or an earlier one as long, has all the samples of this one."""
    own = set(runs[number].samples.tolist())
    for position, run in enumerate(runs):
        other = set(run.samples.tolist())
        if own < other or (own == other and position < number):
            return True
    return False
