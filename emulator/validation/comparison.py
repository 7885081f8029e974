"""Compare an emulator with runs that it has not seen, or its days with a daily record."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Unpack

import numpy as np
import xarray as xr

from emulator.adjust.adjusting import AdjustOptions
from emulator.api.emulator import Emulator
from emulator.api.weather import store_of
from emulator.core.messages import EmulatorError, listing, option
from emulator.core.samples import Variable
from emulator.core.threads import thread_limit
from emulator.core.variables import Bounded, Kind, physical_bounds
from emulator.core.years import Years, is_whole, year_range
from emulator.days.record import open_record
from emulator.generate.call import Call, Sampling, check_seed
from emulator.generate.selection import choose_region, choose_variables
from emulator.io.runs.reading import Reading, ReadingOptions, check_keywords
from emulator.model.header import Header
from emulator.model.own_predictors import with_run_predictors
from emulator.model.reading import read_held_out
from emulator.model.reducer import Cropped
from emulator.model.store import Store
from emulator.validation.days import compare_days
from emulator.validation.held_out import HeldOut, match
from emulator.validation.result import in_order, label_lines, label_maps, with_facts
from emulator.validation.scores import SCORES, Key, bounds_of
from emulator.validation.survey import Survey, Totals
from emulator.validation.verdicts import judge, training_variance

FEWEST_MEMBERS = 20
MOST_MEMBERS = 200


def validate(
    emu: Emulator,
    held_out: Any,
    *,
    weather: Any = None,
    members: int = 40,
    seed: int = 0,
    variables: str | Sequence[str] | None = None,
    region: Any = None,
    global_mean: Any = None,
    years: Years | None = None,
    threads: int | None = None,
    **options: Unpack[AdjustOptions],
) -> xr.Dataset:
    """Drive `emu` with the smoothed global mean of held-out runs, and compare the two.

    held_out: runs in any form that `train` takes. Years that were in training are left out.
    members: how many make the curves and maps. Scores and verdicts always rest on the first 40.
    seed: of the ensemble.
    variables, region: validate only these, as in `generate`.
    predictors: the held-out runs' own series of those that the emulator was trained with.
    global_mean, temperature, drop_incomplete, axes, units, columns, calendar, stamps: how to read
        the runs, as in `train`.

    With a `weather`, or the path of its file, the days are scored: return levels, spells and
    correlations. `held_out` is then a daily record, which `variables`, `years` and the other
    keywords read as in `train_weather`. `global_mean` and its keywords are those of `adjust`.

    Returns scores and verdicts over `line`, maps of the `difference`, and curves.
    `as_text`, `as_json` and `as_html` in `emulator.validation` present it.
    """
    check_keywords(options, AdjustOptions)
    if not isinstance(emu, Emulator):
        raise EmulatorError("validate takes an Emulator first. Read a file with emulator.load.")
    sampling = check_ensemble(members, seed)
    given: dict[str, Any] = dict(options)
    reading = {name: given.pop(name) for name in given.keys() & ReadingOptions.__annotations__}
    call = Call.from_keywords(
        driver=global_mean,
        years=years,
        region=region,
        weather=weather,
        sampling=sampling,
        accept=reading.get("accept"),
        **given,
    )
    with thread_limit(threads):
        if weather is None:
            store = emu._store
            chosen = choose_variables(store.header, variables)
            part = Cropped(store, chosen, *choose_region(store.header.grid, region))
            return _of_runs(part, held_out, call, reading, sampling)
        days = store_of(weather)
        span = None if years is None else year_range(years)
        of_record = Reading.from_keywords(variables, threads, **reading)
        with open_record(held_out, span, of_record) as (record, header):
            return compare_days(emu, days, record, header, call)


def check_ensemble(members: int, seed: int) -> Sampling:
    """Refuse these before any file is read."""
    if not (is_whole(members) and FEWEST_MEMBERS <= members <= MOST_MEMBERS):
        raise EmulatorError(
            f"{option('members')} takes a count from {FEWEST_MEMBERS} to {MOST_MEMBERS}, "
            f"not {members!r}."
        )
    return Sampling.checked(members, check_seed(seed))


def _of_runs(
    store: Store, sources: Any, call: Call, reading: dict[str, Any], sampling: Sampling
) -> xr.Dataset:
    model = store.header
    if unused := call.stated("years", "baseline", "reference", "select", "smoothing", "first_year"):
        raise EmulatorError(
            f"{listing(map(option, unused))} applies to a daily record, so it needs "
            f"{option('weather')}. Held-out runs are read as in training."
        )
    _check_predictors(model, call.predictors)
    with ExitStack() as scratch:
        data = read_held_out(
            sources,
            scratch,
            model.variables,
            call.driver,
            kinds={variable.name: _kind_to_read(variable) for variable in model.variables},
            frequency="annual" if model.months == 1 else "monthly",
            **reading,
        )
        data = with_run_predictors(data, call.predictors)
        runs = match(store, data, own_global_mean=call.driver is None)
        return compare(store, runs, sampling)


def _check_predictors(model: Header, predictors: object) -> None:
    given = list(predictors) if isinstance(predictors, Mapping) else []
    if set(given) != set(model.predictors.given):
        raise EmulatorError(
            "The emulator was trained with the predictors: "
            f"{listing(model.predictors.given) or 'none'}. "
            f"The held-out runs need the same, but have: {listing(given) or 'none'}. Give them "
            f"with {option('predictors', 'NAME=FILE', '{name: series}')}."
        )


def _kind_to_read(variable: Variable) -> Kind | str:
    """Known bounds are found again, because the held-out files may have other units."""
    known = physical_bounds(variable.name, variable.standard_name, variable.units)
    return Bounded.name if variable.kind == known else variable.kind


def compare(store: Store, runs: HeldOut, sampling: Sampling) -> xr.Dataset:
    """Return the result of `validate` for runs that are ready to compare with all of `store`."""
    model = store.header
    survey = Survey(store, runs, sampling)
    curves = survey.run()
    measured = survey.measured

    def training(key: Key) -> float:
        own = runs.run_of_year == key.run if key.run else slice(None)
        return training_variance(model, SCORES[key.score].family, runs.global_mean[own])

    tallies = {key: tally for key, tally in measured.tallies.items() if tally.weight > 0}
    varying = {key.subject for key in tallies if key.score in ("spread", "correlation")}
    # What never varies in the members is not scored, unless it does in the held-out runs.
    held_out = {name: totals.series[0] for name, totals in survey.totals.items()}
    varying |= {name for name, own in held_out.items() if not np.allclose(own, own[0], atol=0)}
    keys = in_order(key for key in tallies if key.subject in varying)
    if not keys:
        raise EmulatorError("The emulator varies in none of these cells. Choose another region.")
    lines = {
        key: judge(tallies[key], SCORES[key.score], training(key), model.samples, len(keys))
        for key in keys
    }
    maps = {key: measured.map(key, training(key)) for key in measured.maps}

    result = xr.merge([label_lines(lines, model.variables), label_maps(maps, model.grid), curves])
    warnings = [*runs.warnings, *_oversteps(model, survey.totals)]
    return with_facts(result, store, sampling, warnings).assign_attrs(
        independent=int(runs.independent),
        training_years_found=runs.training_years,
        held_out_years=len(runs.global_mean),
        held_out=", ".join(map(str, runs.stretches)),
        held_out_files=listing(runs.data.files),
        frequency="annual" if model.months == 1 else "monthly",
        cells=model.grid.size,
    )


def _oversteps(model: Header, totals: dict[str, Totals]) -> Iterator[str]:
    """Say how far the members go beyond each variable's bounds."""
    for variable in model.variables:
        own = totals[variable.name]
        lowest, highest = bounds_of(variable)
        if own.lowest < lowest or own.highest > highest:
            yield (
                f"Members of {variable.name} reach from {own.lowest:.4g} to {own.highest:.4g} "
                f"{variable.units}, but its bounds are {lowest:g} and {highest:g}. Train again, "
                f"with {option('kinds')} if it is not recognised."
            )
