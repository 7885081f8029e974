"""Validate with no runs to spare: leave out one part of the training data at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Unpack

import numpy as np
import xarray as xr

from emulator.api.emulator import stripped
from emulator.core.arrays import Array
from emulator.core.messages import EmulatorError, listing, log, speaking_of
from emulator.core.samples import FEWEST_SAMPLES, Run, Samples
from emulator.core.threads import Pool, thread_limit
from emulator.core.years import span_text
from emulator.generate.selection import choose_region
from emulator.model import file as model_file
from emulator.model import fitting
from emulator.model.own_predictors import with_run_predictors
from emulator.model.reading import TrainingReadingOptions, check_keywords, describe, read_samples
from emulator.model.settings import Settings, checked
from emulator.model.store import Store
from emulator.validation.comparison import check_ensemble, compare
from emulator.validation.held_out import part_of, sample_years, true_spans
from emulator.validation.report import stack

# --- Split training data into folds: each leaves out one scenario, run or block of years.

MOST_BLOCKS = 5
SHORTEST_BLOCK = 20  # years, so that each block has a 20-year mean
Folds = dict[str, Array]  # by name, (samples,) bool: left out


def by_scenario(data: Samples) -> Folds:
    return _by_group(data, data.scenarios)


def by_run(data: Samples) -> Folds:
    return _by_group(data, tuple(run.name for run in data.runs))


def by_years(data: Samples) -> Folds:
    """Cut the calendar years into blocks. A block is left out of all runs at once."""
    years = sample_years(data)
    distinct = np.unique(years)
    count = np.clip(len(distinct) // SHORTEST_BLOCK, 2, MOST_BLOCKS)
    blocks = np.array_split(distinct, count)
    return {span_text(block): np.isin(years, block) for block in blocks if block.size}


WAYS: dict[str, Callable[[Samples], Folds]] = {
    "scenario": by_scenario,
    "run": by_run,
    "years": by_years,
}


def split(data: Samples, leave_out: str) -> Folds:
    """Return the folds that have enough years on both sides, and name the others in a note."""
    folds = WAYS[leave_out](data)
    usable = _usable(folds)
    if not usable:
        others = [way for way in WAYS if _usable(WAYS[way](data))]
        remedy = f"Use --leave-out {others[0]} (leave_out={others[0]!r})." if others else ""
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
        values=data.values[kept],
        runs=tuple(replace(run, samples=number[run.samples]) for run, _ in needed),
        scenarios=tuple(scenario for _, scenario in needed),
    )


def _by_group(data: Samples, groups: tuple[str, ...]) -> Folds:
    """Leave out the years that only one group of runs has. A shared history stays in training."""
    folds = {group: np.ones(len(data.values), bool) for group in groups}
    for group, left_out in folds.items():
        for run, own_group in zip(data.runs, groups, strict=True):
            if own_group != group:
                left_out[run.samples] = False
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


# --- Validate with no runs to spare: leave out one part of the training data at a time.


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
    check_ensemble(members, seed)
    if leave_out not in tuple(WAYS):
        raise EmulatorError(
            f"--leave-out (leave_out=) is one of {listing(WAYS)}, not {leave_out!r}."
        )
    settings = checked(
        Settings(
            knots=knots, tolerance=tolerance, response=response, smoothing=smoothing, spread=spread
        )
    )
    with thread_limit(threads):
        data = read_samples(sources, variables=variables, global_mean=global_mean, **reading)
        log.info(describe(data))
        data = with_run_predictors(data, predictors)
        choose_region(data.grid, region)  # refuses a wrong one before any training

        results = {}
        for name, left_out in split(data, leave_out).items():
            log.info(f"Leaving out {name}.")
            with speaking_of(f"Without {name}"):
                whole = _train_without(data, left_out, settings)
                store = stripped(whole, region=region)
                runs = part_of(store.header, data, left_out)
                results[name] = compare(store, whole.hash, runs, int(members), int(seed))
    return stack(results, leave_out)


def _train_without(data: Samples, left_out: Array, settings: Settings) -> Store:
    with Pool() as pool:
        return fitting.fit(
            without(data, left_out),
            settings,
            model_file.NEWEST,
            keep_training_data=False,
            pool=pool,
        )
