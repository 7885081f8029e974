"""The global mean temperature of each run, where the training cells cannot give it.

The response is a regression on this series, so a wrong one spoils every result. It comes from the
user, as series or as global fields, or from a temperature that the files hold but is not emulated.
"""

import os
import re
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import combinations
from math import prod
from numbers import Real
from pathlib import Path
from typing import TypeGuard, cast

import numpy as np

from emulator.core.arrays import Array
from emulator.core.doubts import Accepted
from emulator.core.messages import EmulatorError, listing, option
from emulator.core.samples import Run, Samples, cells_of
from emulator.core.variables import MEAN, role_of
from emulator.core.years import year_range
from emulator.drivers.reading import read_all
from emulator.drivers.series import Series
from emulator.io.runs.fields import Field, file_names
from emulator.io.runs.matrix import read_values
from emulator.io.runs.names import Identity, from_name, is_history
from emulator.io.runs.plan import Plan, gather, only_temperature, plan_variables
from emulator.io.runs.reading import Reading
from emulator.io.runs.runs import may_be_one_model
from emulator.io.runs.scanning import gridded
from emulator.io.runs.sources import NETCDF_SUFFIXES, Groups, Item, expand, open_source
from emulator.io.runs.timeline import Timeline
from emulator.io.runs.variables import find_temperature

GLOBAL_MEAN = option("global_mean")
BY_RUN = "--global-mean RUN=FILE (global_mean={run: series})"

# Two runs that were given one global mean are compared in some cells, over the years that they do
# not share. Those of one scenario drift apart by no more than a few standard errors.
COMPARED_CELLS = 64
FEWEST_YEARS = 10
MOST_DRIFT = 6.0


@dataclass(frozen=True, eq=False)
class Mean:
    """One series of annual global means."""

    name: str  # of its file or run
    years: range | None  # fldgen's side files have none
    values: Array  # K
    is_global: bool = True
    esm: str = ""  # the model whose fields were averaged, if they say

    @cached_property
    def identity(self) -> Identity:
        """What its name says of its run."""
        return from_name(self.name)


def _area_means(groups: Groups, reading: Reading) -> list[Mean]:
    """Average the temperature of each run over all its cells, whatever else its files hold."""
    reading = replace(reading, frequency="annual", kinds={})
    gathered = gather(groups, reading)
    temperature = find_temperature(gathered.fields, reading)
    if temperature is None:
        raise EmulatorError(
            f"{listing(file_names(gathered.fields), 3) or 'The field'} cannot give the global "
            f"mean: it has no one air temperature among {listing(sorted(gathered.offered))}."
        )
    return _means_of(plan_variables(gathered, [temperature], temperature, reading), reading)


def _means_of(plan: Plan, reading: Reading) -> list[Mean]:
    with ExitStack() as scratch:
        values = read_values(plan, reading, scratch)
    return [
        Mean(run.name, year_range(run.years), run.global_mean, values.true_global_mean, plan.esm)
        for run in values.runs
    ]


def _is_field(item: object) -> bool:
    """Say whether this holds maps, whose mean must be taken, and not a series."""
    if not isinstance(item, Item):
        return False
    if isinstance(item, Path) and not (item.is_dir() or item.suffix.lower() in NETCDF_SUFFIXES):
        return False
    source = open_source(item)
    with source.in_use():
        return any(prod(found.grid.shape) > 1 for found in gridded(source, Reading()))


def _as_mean(series: Series, reading: Reading) -> Mean:
    name = series.source
    if not series.absolute:
        raise EmulatorError(
            f"{name} holds anomalies, but {GLOBAL_MEAN} needs absolute temperatures. Add the "
            "model's own global mean over the anomalies' reference period to them."
        )
    for note in series.notes:
        reading.note(name, note.removeprefix(f"{series.source}: "))
    return Mean(name, series.years, series.values)


def _read(given: object, reading: Reading) -> list[Mean]:
    """Read series one by one, and fields together, as they may be the pieces of a run."""
    items: list[object] = []
    several = isinstance(given, list | tuple) and not all(isinstance(p, Real) for p in given)
    for part in cast(list[object], given) if several else [given]:
        items += expand(part) if isinstance(part, str | os.PathLike) else [part]
    fields = [item for item in items if _is_field(item)]
    tables = [item for item in items if all(item is not field for field in fields)]
    means = [_as_mean(one, reading) for item in tables for one in read_all(item, reading.stamps)]
    if fields:
        # The other options speak of the training files' own variables and coordinates.
        own = Reading(
            calendar=reading.calendar,
            stamps=reading.stamps,
            accepted=reading.accepted,
            threads=reading.threads,
            remarks=reading.remarks,
        )
        means += _area_means({None: expand(fields)}, own)
    return means


def _of_experiment(means: list[Mean], identity: Identity) -> list[Mean]:
    """Return the series whose names give this experiment, and this member or none."""
    return [
        mean
        for mean in means
        if mean.identity.experiment == identity.experiment != ""
        and mean.identity.member in ("", identity.member)
    ]


def _matching(means: list[Mean], run: str, line: Timeline) -> list[Mean]:
    """Return the series named after a run, and before it those of the runs that it continues."""
    own = line.field_at(-1).identity
    pattern = re.compile(rf"(?<![a-z\d]){re.escape(run)}(?![a-z\d])", re.I)
    found = (
        [mean for mean in means if mean.name == run]
        or [mean for mean in means if pattern.search(mean.name)]
        or _of_experiment(means, own)
    )
    if len(found) != 1:
        raise EmulatorError(
            f"{len(found) or 'None'} of the global means ({listing(m.name for m in means)}) are "
            f"named after run {run}, and one must be. Pair them by hand with {BY_RUN}."
        )
    # A file of the history and a scenario together may still have their means apart.
    ancestors = [own._replace(experiment="historical"), *(field.identity for field in line.fields)]
    earlier: list[Mean] = []
    for identity in dict.fromkeys(ancestors):
        series = _of_experiment(means, identity)
        if len(series) == 1 and identity != own and series[0] not in earlier + found:
            earlier += series
    return earlier + found


def _during(means: list[Mean], run: str, years: range) -> Mean:
    """Join series, of which the later wins, and cut them to a run's years."""
    names = listing(mean.name for mean in means)
    if means[-1].years is None and len(means[-1].values) == len(years):
        return means[-1]
    if any(mean.years is None for mean in means):
        values = np.concatenate([mean.values for mean in means])
        if len(values) != len(years):
            raise EmulatorError(
                f"{names} has {len(values)} values and no years, but run {run} has {len(years)} "
                f"years ({years[0]}-{years[-1]}). Add a column of years."
            )
    else:
        by_year: dict[int, float] = {}
        for mean in means:
            by_year.update(zip(mean.years or (), mean.values, strict=True))
        if missing := [year for year in years if year not in by_year]:
            raise EmulatorError(
                f"{names} lacks {listing(missing, 3)}, and {GLOBAL_MEAN} must cover all of run "
                f"{run} ({years[0]}-{years[-1]})."
            )
        values = np.array([by_year[year] for year in years], "f8")
    return Mean(names, years, values, all(mean.is_global for mean in means))


def _offers(given: object, plan: Plan, reading: Reading) -> dict[str, list[Mean]]:
    """Return the series among which each run has to choose."""
    if not _is_by_run(given):
        offered = _read(given, reading)
        if len(offered) == 1 and len(plan.runs) > 1:
            reading.note(offered[0].name, "serves as the global mean of every run.")
        return dict.fromkeys(plan.runs, offered)
    if set(given) != set(plan.runs):
        raise EmulatorError(
            f"{GLOBAL_MEAN} names {listing(sorted(given))}, but the runs are "
            f"{listing(plan.runs, 20)}. Give one series for each."
        )
    return {run: _read(given[run], reading) for run in plan.runs}


def _is_by_run(given: object) -> TypeGuard[dict[str, object]]:
    """Tell {run: series} from {year: value}."""
    return isinstance(given, dict) and all(isinstance(key, str) for key in given)


def given_means(given: object, plan: Plan, reading: Reading) -> list[Mean]:
    """Return the user's series for each run."""
    means = []
    for run, offered in _offers(given, plan, reading).items():
        line = plan.runs[run][0]
        chosen = offered if len(offered) == 1 else _matching(offered, run, line)
        own = chosen[-1]
        named = own.identity.experiment
        if _are_unlike(named, line.field_at(-1).identity.experiment):
            reading.accepted.refuse_unless(
                "shared-mean",
                f"By its name, {own.name} is the global mean of {named}, and not of run {run}. "
                f"Give each run its own with {BY_RUN}.",
            )
        if not may_be_one_model(own.esm, plan.esm):
            _doubt_other_model(own.esm, plan.esm, line.field_at(-1), reading)
        means.append(_during(chosen, run, line.years))
    return means


def _doubt_other_model(theirs: str, ours: str, field: Field, reading: Reading) -> None:
    """A crop or river model often does not name the ESM that drove it, but an ESM's run does."""
    fact = (
        f"comes from {theirs}, but the fields from {ours}. It should be that of the model which "
        "made or drove them."
    )
    if field.identity.member and not field.pedigree.impact_model:
        reading.accepted.refuse_unless("shared-mean", f"The global mean {fact}")
    else:
        reading.note("The global mean", fact)


def refuse_shared_means(samples: Samples, accepted: Accepted) -> None:
    """Members may share the global mean of their scenario, but unlike scenarios may not."""
    typical = cache(partial(_typical_values, samples))
    runs = zip(samples.runs, samples.scenarios, strict=True)
    for (first, one), (second, other) in combinations(runs, 2):
        if one == other != "":
            continue
        pairs = _samples_with_one_mean(first, second)
        if pairs.shape[1] < FEWEST_YEARS:
            continue
        named_apart = _are_unlike(from_name(one).experiment, from_name(other).experiment)
        if named_apart or any(_drifts(series[pairs]) for series in typical()):
            accepted.refuse_unless(
                "shared-mean",
                f"The runs {first.name} and {second.name} follow unlike scenarios, but were given "
                f"the same global mean. Give each its own with {BY_RUN}.",
            )


def _are_unlike(*experiments: str) -> bool:
    """An experiment that is unknown, or a history, may lead into any scenario."""
    return len({name for name in experiments if name and not is_history(name)}) > 1


def _samples_with_one_mean(first: Run, second: Run) -> Array:
    """Return the samples (2, years) in which two runs differ, if their global means do not."""
    _, here, there = np.intersect1d(first.years, second.years, return_indices=True)
    pairs = np.array([first.samples[here], second.samples[there]])
    is_same = np.allclose(first.global_mean[here], second.global_mean[there], rtol=0, atol=1e-3)
    return np.asarray(pairs[:, is_same & (pairs[0] != pairs[1])])


def _typical_values(samples: Samples) -> list[Array]:
    """Return each variable's annual mean (samples,) over some evenly spaced cells."""
    cells = np.arange(0, samples.grid.size, samples.grid.size // COMPARED_CELLS + 1)
    variables = range(len(samples.variables))
    return [cells_of(samples.values, k, cells).mean((1, 2), dtype="f8") for k in variables]


def _drifts(series: Array) -> bool:
    """Tell whether two series (2, years) part, by more than their variability explains."""
    gap = series[0] - series[1]
    time = np.arange(len(gap)) - (len(gap) - 1) / 2
    slope = gap @ time / (time @ time)
    rest = gap - gap.mean() - slope * time
    variance = rest.var() + 1e-30
    memory = np.clip(np.mean(rest[1:] * rest[:-1]) / variance, 0, 0.9)
    error = np.sqrt(variance / (time @ time) * (1 + memory) / (1 - memory))
    return bool(abs(slope) > MOST_DRIFT * error)


def own_means(groups: Groups, plan: Plan, reading: Reading) -> list[Mean] | None:
    """Average the files' temperature apart, if it is not emulated or has more cells than are."""
    spare = [name for name in plan.others if role_of(name) == MEAN]
    name = plan.temperature or (spare[0] if len(spare) == 1 else None)
    if name is None:
        raise EmulatorError(
            f"Found no one air temperature among {listing(plan.units)} in "
            f"{listing(plan.files or plan.runs, 3)}, so the global mean temperature is unknown. "
            f"Give it with {GLOBAL_MEAN}, or name the variable with {option('temperature')}."
        )
    if name in plan.units:
        has_more_cells = plan.cells.masks[name].sum() > plan.cells.grid.size
        return means_of_all_cells(plan, reading) if has_more_cells else None
    means = _area_means(groups, replace(reading, variables=(name,)))
    # A lone run may be named after its files, and those of the temperature have other names.
    is_lone = len(means) == len(plan.runs) == 1
    return [
        _during(means if is_lone else _matching(means, run, line), run, line.years)
        for run, (line, *_) in plan.runs.items()
    ]


def means_of_all_cells(plan: Plan, reading: Reading) -> list[Mean]:
    """Average a plan's temperature over its own cells, of which other variables may lack some."""
    return _means_of(only_temperature(plan, reading), reading)
