"""Compare an emulator with runs that it has not seen."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from numbers import Integral
from typing import Any, Unpack

import numpy as np
import xarray as xr

from emulator.api.emulator import Emulator, stripped
from emulator.core.arrays import Array
from emulator.core.messages import EmulatorError, listing, warn
from emulator.core.samples import Variable
from emulator.core.threads import Pool, thread_limit
from emulator.core.variables import Bounded, Kind, physical_bounds
from emulator.core.version import __version__
from emulator.core.years import span_text
from emulator.io.cf import labels
from emulator.model.header import Header
from emulator.model.own_predictors import with_run_predictors
from emulator.model.predictors import sample_means
from emulator.model.reading import ReadingOptions, check_keywords, read_samples
from emulator.model.store import Store
from emulator.validation import statistics, verdicts
from emulator.validation.held_out import HeldOut, match
from emulator.validation.members import TiledEnsemble, request_for
from emulator.validation.survey import Findings, Survey
from emulator.validation.verdicts import (
    JURY,
    OWN,
    SCORES,
    Family,
    Key,
    Line,
    Training,
    bounds_of,
    units_of,
    worst,
)

# --- Judge what a survey found, and label it: scores over `line`, maps over `map`, and curves.

CURVES = {"5%": 0.05, "50%": 0.5, "95%": 0.95}  # quantiles of the members


class Judgement:
    def __init__(self, model: Header, held_out: HeldOut, findings: Findings) -> None:
        self.model = model
        self.held_out = held_out
        self.findings = findings
        self.ledger = findings.ledger
        self.training = Training(sample_means(model.runs), model.fit_error is not None)
        self.keys = self._keys()
        if not self.keys:
            raise EmulatorError(
                "The emulator varies in none of these cells. Choose another region."
            )

    def dataset(self) -> xr.Dataset:
        return xr.merge([self._scores(), self._maps(), self._curves()])

    def oversteps(self) -> list[str]:
        """Say how far the members go beyond each variable's bounds."""
        said = []
        for variable in self.model.variables:
            totals = self.ledger.totals[variable.name]
            lowest, highest = bounds_of(variable)
            if totals.lowest < lowest or totals.highest > highest:
                said.append(
                    f"Members of {variable.name} reach from {totals.lowest:.4g} to "
                    f"{totals.highest:.4g} {variable.units}, but its bounds are {lowest:g} and "
                    f"{highest:g}. Train again, with --kinds (kinds=) if it is not recognised."
                )
        return said

    def _keys(self) -> list[Key]:
        """List the lines: for each subject the pooled scores, and then those of each run."""
        measured = [key for key, tally in self.ledger.tallies.items() if tally.weight > 0]
        varying = {key.subject for key in measured if key.score in ("spread", "correlation")}
        subjects = dict.fromkeys(key.subject for key in measured if key.subject in varying)
        runs = dict.fromkeys(["", *(key.run for key in measured)])
        every = (Key(name, score, run) for name in subjects for run in runs for score in SCORES)
        return [key for key in every if key in measured]

    def _training_variance(self, key: Key) -> float:
        global_mean = self.held_out.global_mean
        if key.run:
            global_mean = global_mean[self.held_out.run_of_year == key.run]
        return self.training.variance(SCORES[key.score].family, global_mean)

    def _line(self, key: Key) -> Line:
        score = SCORES[key.score]
        line = verdicts.judge(
            self.ledger.tallies[key],
            score,
            training=self._training_variance(key),
            samples=self.model.samples,
            lines=len(self.keys),
        )
        if score.family in (Family.MEAN, Family.SLOPE):
            return line.from_held_out()
        return line.without_logarithm() if score.units == OWN else line

    def _units(self, key: Key) -> str:
        score = SCORES[key.score]
        for variable in self.model.variables:
            if variable.name == key.subject:
                return units_of(score, variable)
        return score.units

    def _scores(self) -> xr.Dataset:
        lines = [self._line(key) for key in self.keys]
        columns: dict[str, Any] = dict(zip(Line._fields, np.array(lines).T, strict=True))
        columns["verdict"] = [verdicts.verdict(line.excess) for line in lines]
        coords = {
            "line": [str(key) for key in self.keys],
            "subject": [key.subject for key in self.keys],
            "score": [key.score for key in self.keys],
            "of_run": [key.run for key in self.keys],
            "units": [self._units(key) for key in self.keys],
            "meaning": [SCORES[key.score].meaning for key in self.keys],
        }
        return xr.Dataset(
            {name: ("line", values) for name, values in columns.items()},
            {name: ("line", values) for name, values in coords.items()},
        )

    def _maps(self) -> xr.Dataset:
        grid = deepcopy(self.model.grid)  # as its arrays end up in the user's hands
        keys = list(self.ledger.patches)
        differences = []
        ranges = []
        for key in keys:
            difference, scatter = self.ledger.map(key)
            differences.append(difference)
            training = self._training_variance(key)
            ranges.append(verdicts.sampling_range(scatter, self.ledger.members, training))
        dims = ("map", *grid.dims)
        return xr.Dataset(
            {
                "difference": (
                    dims,
                    grid.scatter(np.stack(differences)),
                    {"long_name": "emulated minus held-out"},
                ),
                "sampling": (
                    dims,
                    grid.scatter(np.stack(ranges)),
                    {"long_name": "size of difference that sampling exceeds in 5% of the cells"},
                ),
            },
            {"map": [str(key) for key in keys], **labels.grid_coords(grid)},
        )

    def _curves(self) -> xr.Dataset:
        """Give each curve for the held-out runs, and for three quantiles of the members."""
        variables = self.model.variables
        totals = [self.ledger.totals[variable.name] for variable in variables]
        spectra = [self.findings.spectra[variable.name] for variable in variables]
        correlations = [self.findings.correlations[variable.name] for variable in variables]

        def curve(dim: str, by_variable: list[Array]) -> tuple[tuple[str, ...], Array]:
            values = np.stack(by_variable, 1).astype("f8")
            members = values[1 : self.ledger.members + 1]
            quantiles = np.quantile(members, list(CURVES.values()), axis=0)
            return ("curve", "field", dim), np.concatenate([values[:1], quantiles])

        years = [year for stretch in self.held_out.stretches for year in stretch.years]
        shortest = {"long_name": "shortest period", "units": "year"}
        return xr.Dataset(
            {
                "area_mean": curve("sample", [each.series for each in totals]),
                "rank_histogram": curve("tenth", [each.ranks / each.area for each in totals]),
                "spectrum": curve("period", spectra),
                "correlation": curve("distance", correlations),
            },
            {
                "curve": ["held-out", *CURVES],
                "field": [variable.name for variable in variables],
                "field_units": ("field", [variable.units for variable in variables]),
                "run": ("sample", self.held_out.run_of_year),
                "year": ("sample", years),
                "tenth": np.arange(1, statistics.RANK_BINS + 1),
                "period": ("period", statistics.BAND_EDGES[:-1], shortest),
                "distance": ("distance", self.findings.distances, {"units": "km"}),
            },
        )


# --- Compare an emulator with runs that it has not seen.

FEWEST_MEMBERS = 20
MOST_MEMBERS = 200


def validate(
    emu: Emulator,
    held_out: Any,
    *,
    members: int = 40,
    seed: int = 0,
    variables: str | Sequence[str] | None = None,
    region: Any = None,
    global_mean: Any = None,
    predictors: Mapping[str, Any] | None = None,
    threads: int | None = None,
    **reading: Unpack[ReadingOptions],
) -> xr.Dataset:
    """Drive `emu` with the smoothed global mean of held-out runs, and compare the two.

    held_out: runs in any form that `train` takes. Years that were in training are left out.
    members: how many make the curves and maps. Scores and verdicts always rest on the first 40.
    seed: of the ensemble.
    variables, region: validate only these, as in `generate`.
    predictors: the held-out runs' own series of those that the emulator was trained with.
    global_mean, temperature, drop_incomplete, axes, units, calendar, stamps: how to read the
        runs, as in `train`.

    Returns scores and verdicts over `line`, maps of the `difference`, and curves.
    `as_text`, `as_json` and `as_html` in `emulator.validation` present it.
    """
    check_keywords(reading, ReadingOptions)
    if not isinstance(emu, Emulator):
        raise EmulatorError("validate takes an Emulator first. Read a file with emulator.load.")
    check_ensemble(members, seed)
    with thread_limit(threads):
        store = stripped(emu._store, variables, region)
        model = store.header
        _check_predictors(model, predictors)
        data = read_samples(
            held_out,
            kinds={variable.name: _kind_to_read(variable) for variable in model.variables},
            frequency="annual" if model.months == 1 else "monthly",
            global_mean=global_mean,
            held_out=True,
            emulated=model.variables,
            **reading,
        )
        data = with_run_predictors(data, predictors)
        runs = match(store, data, own_global_mean=global_mean is None)
        return compare(store, emu.hash, runs, int(members), int(seed))


def check_ensemble(members: object, seed: object) -> None:
    """Refuse these before any file is read."""
    if not (isinstance(members, Integral) and FEWEST_MEMBERS <= int(members) <= MOST_MEMBERS):
        raise EmulatorError(
            f"--members (members=) takes a count from {FEWEST_MEMBERS} to {MOST_MEMBERS}, "
            f"not {members!r}."
        )
    if not (isinstance(seed, Integral) and 0 <= int(seed) < 2**63):
        raise EmulatorError(f"The seed must be a whole number from 0 to 2**63 - 1, not {seed!r}.")


def _check_predictors(model: Header, predictors: object) -> None:
    given = list(predictors) if isinstance(predictors, Mapping) else []
    if set(given) != set(model.predictors.given):
        raise EmulatorError(
            "The emulator was trained with the predictors: "
            f"{listing(model.predictors.given) or 'none'}. "
            f"The held-out runs need the same, but have: {listing(given) or 'none'}. Give them "
            "with --predictors NAME=FILE (predictors={name: series})."
        )


def _kind_to_read(variable: Variable) -> Kind | str:
    """Known bounds are found again, because the held-out files may have other units."""
    known = physical_bounds(variable.name, variable.standard_name, variable.units)
    return Bounded.name if variable.kind == known else variable.kind


def compare(store: Store, model_hash: str, runs: HeldOut, members: int, seed: int) -> xr.Dataset:
    """Return the result of `validate` for runs that are ready to compare.

    `store` holds the chosen variables and cells of the emulator that has `model_hash`.
    """
    model = store.header
    for message in runs.warnings:
        warn(message)
    with Pool() as pool:
        drawn = max(members, JURY)
        requests = [
            request_for(store, stretch.run, stretch.years, drawn, seed, draw=number)
            for number, stretch in enumerate(runs.stretches)
        ]
        ensembles = [TiledEnsemble(store, request, pool) for request in requests]
        findings = Survey(model, runs, ensembles, members, seed).run(pool)
    judgement = Judgement(model, runs, findings)
    result = judgement.dataset()
    oversteps = judgement.oversteps()
    for message in oversteps:
        warn(message)
    return result.assign_attrs(
        verdict=worst(result["verdict"].values.tolist()),
        warnings="\n".join([*runs.warnings, *oversteps]),
        independent=int(runs.independent),
        training_years_found=runs.training_years,
        held_out_years=len(runs.global_mean),
        held_out=", ".join(map(str, runs.stretches)),
        held_out_files=listing(runs.data.files),
        training_years=model.samples,
        training=listing(f"{run.name} ({span_text(run.years)})" for run in model.runs),
        emulated_model=model.provenance["esm"],
        frequency="annual" if model.months == 1 else "monthly",
        cells=model.grid.size,
        members=members,
        seed=seed,
        model_hash=model_hash,
        emulator_version=__version__,
    )
