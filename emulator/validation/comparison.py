"""Compare an emulator with runs that it has not seen, or its days with a daily record."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from numbers import Integral
from typing import Any, Unpack

import numpy as np
import xarray as xr

from emulator.adjust.adjusting import AdjustOptions
from emulator.api.emulator import Emulator
from emulator.api.weather import store_of
from emulator.core.messages import EmulatorError, listing, option, warn
from emulator.core.samples import Variable
from emulator.core.threads import thread_limit
from emulator.core.variables import Bounded, Kind, physical_bounds
from emulator.core.years import Years, year_range
from emulator.days.record import open_record
from emulator.generate.call import Call, Sampling
from emulator.generate.selection import choose_region, choose_variables
from emulator.io.runs.reading import Reading, ReadingOptions, check_keywords
from emulator.model.header import Header
from emulator.model.own_predictors import with_run_predictors
from emulator.model.predictors import sample_means
from emulator.model.reading import read_held_out
from emulator.model.reducer import Cropped
from emulator.model.store import Store
from emulator.validation import statistics
from emulator.validation.days import compare_days
from emulator.validation.held_out import HeldOut, match
from emulator.validation.result import (
    CURVES,
    Map,
    as_curves,
    in_order,
    label_lines,
    label_maps,
    with_facts,
)
from emulator.validation.scores import SCORES, Key, bounds_of
from emulator.validation.survey import Findings, Survey
from emulator.validation.verdicts import Line, Training, judge, sampling_range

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
    check_ensemble(members, seed)
    given: dict[str, Any] = dict(options)
    reading = {name: given.pop(name) for name in given.keys() & ReadingOptions.__annotations__}
    call = Call.from_keywords(
        driver=global_mean,
        years=years,
        region=region,
        weather=weather,
        sampling=Sampling.checked(members, seed),
        accept=reading.get("accept"),
        **given,
    )
    with thread_limit(threads):
        if weather is None:
            store = emu._store
            chosen = choose_variables(store.header, variables)
            part = Cropped(store, chosen, *choose_region(store.header.grid, region))
            return _of_runs(part, held_out, call, reading, int(members), int(seed))
        days = store_of(weather)
        span = None if years is None else year_range(years)
        of_record = Reading.from_keywords(variables, threads, **reading)
        with open_record(held_out, span, of_record) as (record, header):
            result = compare_days(emu, days, record, header, call)
        return result.assign_attrs(members=int(members), seed=int(seed), model_hash=emu.hash)


def check_ensemble(members: object, seed: object) -> None:
    """Refuse these before any file is read."""
    if not (isinstance(members, Integral) and FEWEST_MEMBERS <= int(members) <= MOST_MEMBERS):
        raise EmulatorError(
            f"{option('members')} takes a count from {FEWEST_MEMBERS} to {MOST_MEMBERS}, "
            f"not {members!r}."
        )
    if not (isinstance(seed, Integral) and 0 <= int(seed) < 2**63):
        raise EmulatorError(f"The seed must be a whole number from 0 to 2**63 - 1, not {seed!r}.")


def _of_runs(
    store: Store, sources: Any, call: Call, reading: dict[str, Any], members: int, seed: int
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
        return compare(store, runs, members, seed)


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


def compare(store: Store, runs: HeldOut, members: int, seed: int) -> xr.Dataset:
    """Return the result of `validate` for runs that are ready to compare with all of `store`."""
    model = store.header
    for message in runs.warnings:
        warn(message)
    judgement = Judgement(model, runs, Survey(store, runs, members, seed).run())
    result = xr.merge(
        [
            label_lines(judgement.lines(), model.variables),
            label_maps(judgement.maps(), model.grid),
            judgement.curves(),
        ]
    )
    oversteps = judgement.oversteps()
    for message in oversteps:
        warn(message)
    return with_facts(result, model, [*runs.warnings, *oversteps]).assign_attrs(
        independent=int(runs.independent),
        training_years_found=runs.training_years,
        held_out_years=len(runs.global_mean),
        held_out=", ".join(map(str, runs.stretches)),
        held_out_files=listing(runs.data.files),
        frequency="annual" if model.months == 1 else "monthly",
        cells=model.grid.size,
        members=members,
        seed=seed,
        model_hash=store.hash,
    )


class Judgement:
    """Sets what a survey of held-out runs found against what sampling allows."""

    def __init__(self, model: Header, held_out: HeldOut, findings: Findings) -> None:
        self.model = model
        self.held_out = held_out
        self.findings = findings
        self.measured = findings.measured
        self.training = Training(sample_means(model.runs), model.fit_error is not None)

    def lines(self) -> dict[Key, Line]:
        tallies = {key: tally for key, tally in self.measured.tallies.items() if tally.weight > 0}
        varying = {key.subject for key in tallies if key.score in ("spread", "correlation")}
        keys = in_order(key for key in tallies if key.subject in varying)
        if not keys:
            raise EmulatorError(
                "The emulator varies in none of these cells. Choose another region."
            )
        return {
            key: judge(
                tallies[key],
                SCORES[key.score],
                training=self._training_variance(key),
                samples=self.model.samples,
                lines=len(keys),
            )
            for key in keys
        }

    def maps(self) -> dict[Key, Map]:
        maps = {}
        for key in self.measured.maps:
            difference, scatter = self.measured.map(key)
            allowed = sampling_range(scatter, self.measured.members, self._training_variance(key))
            maps[key] = Map(difference, allowed)
        return maps

    def curves(self) -> xr.Dataset:
        """Give each curve for the held-out runs, and for three quantiles of the members."""
        variables = self.model.variables
        totals = self.findings.totals.values()
        by_variable = {
            ("area_mean", "sample"): [each.series for each in totals],
            ("rank_histogram", "tenth"): [each.ranks / each.area for each in totals],
            ("spectrum", "period"): list(self.findings.spectra.values()),
            ("correlation", "distance"): list(self.findings.correlations.values()),
        }
        years = [year for stretch in self.held_out.stretches for year in stretch.years]
        shortest = {"long_name": "shortest period", "units": "year"}
        return xr.Dataset(
            {
                name: (("curve", "field", dim), as_curves(series, self.measured.members))
                for (name, dim), series in by_variable.items()
            },
            {
                "curve": list(CURVES),
                "field": [variable.name for variable in variables],
                "field_units": ("field", [variable.units for variable in variables]),
                "run": ("sample", self.held_out.run_of_year),
                "year": ("sample", years),
                "tenth": np.arange(1, statistics.RANK_BINS + 1),
                "period": ("period", statistics.BAND_EDGES[:-1], shortest),
                "distance": ("distance", self.findings.distances, {"units": "km"}),
            },
        )

    def oversteps(self) -> list[str]:
        """Say how far the members go beyond each variable's bounds."""
        said = []
        for variable in self.model.variables:
            totals = self.findings.totals[variable.name]
            lowest, highest = bounds_of(variable)
            if totals.lowest < lowest or totals.highest > highest:
                said.append(
                    f"Members of {variable.name} reach from {totals.lowest:.4g} to "
                    f"{totals.highest:.4g} {variable.units}, but its bounds are {lowest:g} and "
                    f"{highest:g}. Train again, with {option('kinds')} if it is not recognised."
                )
        return said

    def _training_variance(self, key: Key) -> float:
        global_mean = self.held_out.global_mean
        if key.run:
            global_mean = global_mean[self.held_out.run_of_year == key.run]
        return self.training.variance(SCORES[key.score].family, global_mean)
