"""Held-out runs on the emulator's cells and in its units, without the years it was trained on.

Those years are recognised whatever their files are now called. An emulator keeps a fingerprint of
each: its values at a few probe cells. A year that agrees with a fingerprint may be that year, or
may agree by chance: any two snowless years do. So each fingerprint counts for as much as its
values are rare, and the evidence is added up along a stretch of consecutive years that all agree
with consecutive training years.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from emulator.core.arrays import Array
from emulator.core.calendars import season_text, step_days
from emulator.core.geometry import same_cells
from emulator.core.grid import Grid
from emulator.core.messages import EmulatorError, listing, option
from emulator.core.samples import FEWEST_SAMPLES, Run, Samples, cells_of
from emulator.core.smoothing import smooth
from emulator.core.units import conversion, is_difference
from emulator.core.years import span_text
from emulator.drivers.global_mean import GLOBAL_MEAN
from emulator.model.header import Header
from emulator.model.store import Store

SAME_VALUE = 0.01  # of a probe's standard deviation: above what packing or rounding a file does
# Evidence is -log(the chance of agreeing by accident). About six ordinary values give this much.
CONVINCING = 25.0
SHORT_HISTORY = 50  # years
NEXT_YEAR_OF_BOTH = np.eye(3)  # which entries of a (held-out, training) table are neighbours
RANGE_SLACK = 0.2  # K beyond the trained global means that deserve no warning


class Stretch(NamedTuple):
    """Consecutive years of one run."""

    run: Run  # with its global mean smoothed as in training
    part: slice  # of its years

    @property
    def years(self) -> range:
        years = self.run.years[self.part]
        return range(years[0], years[-1] + 1)

    @property
    def samples(self) -> Array:
        return self.run.samples[self.part]

    @property
    def global_mean(self) -> Array:
        return self.run.global_mean[self.part]

    def __str__(self) -> str:
        return f"{self.run.name} ({span_text(self.years)})"


class Column(NamedTuple):
    """Where one of the emulator's variables lies in the data, and what gives it its units."""

    position: int
    scale: Array  # (samples, months)
    offset: float

    def take(self, data: Samples, cells: Array) -> Array:
        """Return (samples, months, cells), for cells in any order."""
        ascending, order = np.unique(cells, return_inverse=True)
        values = cells_of(data.values, self.position, ascending).take(order, -1)
        if self.offset or (self.scale != 1).any():
            for sample, by_month in zip(values, self.scale, strict=True):
                sample[...] = sample * by_month[:, None] + self.offset
        return values


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The years to compare the emulator with: those of all stretches, one after another."""

    data: Samples
    columns: list[Column]  # one for each of the emulator's variables
    cells: Array  # where each of its cells lies in `data`
    stretches: list[Stretch]
    training_years: int = 0  # found among the held-out ones
    independent: bool = True  # False if those had to stay in
    warnings: tuple[str, ...] = ()

    @property
    def global_mean(self) -> Array:
        return np.concatenate([stretch.global_mean for stretch in self.stretches])

    @property
    def run_of_year(self) -> Array:
        return np.array([stretch.run.name for stretch in self.stretches for _ in stretch.years])

    def values(self, variable: int, cells: slice) -> Array:
        """Return (years, months, cells) in the emulator's units."""
        samples = np.concatenate([stretch.samples for stretch in self.stretches])
        return np.asarray(self.columns[variable].take(self.data, self.cells[cells])[samples])


def match(store: Store, data: Samples, own_global_mean: bool) -> HeldOut:
    """Find the emulator's cells in `data`, and leave out training years.

    own_global_mean: the global mean was taken from the data's fields, not given by the user.
    """
    name = listing(data.files or (run.name for run in data.runs), 3)
    model = store.header
    if data.season != model.season:
        raise EmulatorError(
            f"{name} covers {season_text(data.season)}, but the emulator "
            f"{season_text(model.season)}. Give held-out runs of the same months."
        )
    cells = _match_cells(data.grid, model.grid, name)
    probes = same_cells(data.grid, *np.array(model.probes).T)
    if own_global_mean:
        _check_predictor(model, data, probes, name)
    columns = _columns(model, data, name)

    seen, reliable = _recognise(store, data, columns, probes)
    independent = bool(np.sum(~seen) >= FEWEST_SAMPLES)
    wanted = ~seen if independent else np.ones_like(seen)
    stretches = _cut_stretches(data, wanted, model.settings.smoothing)

    said = []
    if not reliable:
        said.append(_why_unrecognisable(model, probes))
    if seen.any():
        said.append(_overlap(data, seen, independent))
    said += _cautions(model, data, stretches)
    return HeldOut(data, columns, cells, stretches, int(seen.sum()), independent, tuple(said))


def part_of(model: Header, data: Samples, left_out: Array) -> HeldOut:
    """Take the samples that `left_out` marks, of the data on whose rest the model was trained."""
    name = "The training data"
    cells = _match_cells(data.grid, model.grid, name)
    stretches = _cut_stretches(data, left_out, model.settings.smoothing)
    said = tuple(_cautions(model, data, stretches))
    return HeldOut(data, _columns(model, data, name), cells, stretches, warnings=said)


def _match_cells(theirs: Grid, ours: Grid, name: str) -> Array:
    """Return where each of our cells lies among theirs."""
    cells = same_cells(theirs, ours.lat, ours.lon)
    lost = np.flatnonzero(cells < 0)
    if lost.size:
        raise EmulatorError(
            f"{name} has no data for {len(lost):,} of the emulator's {ours.size:,} cells, such as "
            f"({ours.lat[lost[0]]:g}, {ours.lon[lost[0]]:g}). Regrid it to the training grid, or "
            f"validate the part that it covers with {option('region')}."
        )
    return cells


def _cut_stretches(data: Samples, wanted: Array, smoothing: int) -> list[Stretch]:
    """Cut the samples that `wanted` marks out of the runs. A shared history counts once."""
    remaining = wanted.copy()
    stretches = []
    for run in data.runs:
        smoothed = replace(run, global_mean=smooth(run.global_mean, smoothing))
        stretches += [Stretch(smoothed, part) for part in true_spans(remaining[run.samples])]
        remaining[run.samples] = False
    return stretches


def true_spans(marks: Array) -> Iterator[slice]:
    """Yield each span of consecutive true values."""
    edges = np.flatnonzero(np.diff(marks, prepend=False, append=False))
    for start, stop in edges.reshape(-1, 2).tolist():
        yield slice(start, stop)


def _cautions(model: Header, data: Samples, stretches: list[Stretch]) -> list[str]:
    """Say what makes the comparison unfair to the emulator."""
    said = []
    lowest, highest = model.trained_range
    held_out = np.concatenate([stretch.global_mean for stretch in stretches])
    outside = (held_out < lowest - RANGE_SLACK) | (held_out > highest + RANGE_SLACK)
    if outside.any():
        said.append(
            f"In {outside.sum()} held-out years the global mean ({held_out.min():.2f} to "
            f"{held_out.max():.2f} K) lies outside the trained range, {lowest:.2f} to "
            f"{highest:.2f} K: the response is extrapolated."
        )
    if model.adjustments:
        said.append(
            "The emulator was adjusted to observations, so against the climate model's own runs "
            "that shows as a bias. To test what it has learnt, validate it unadjusted."
        )
    learnt = model.provenance["esm"]
    if data.esm and learnt not in ("", data.esm):
        said.append(f"The emulator learnt {learnt}, but this is {data.esm}.")
    return said


def sample_years(data: Samples) -> Array:
    """Return the calendar year of each sample."""
    years = np.empty(len(data.values), int)
    for run in data.runs:
        years[run.samples] = run.years
    return years


def _check_predictor(model: Header, data: Samples, probes: Array, name: str) -> None:
    """A mean over other cells than in training would drive the emulator to another climate."""
    if model.true_global_mean and not data.true_global_mean:
        raise EmulatorError(
            f"{name} covers only land or a region, but the emulator was trained on a true global "
            f"mean. Give the held-out runs' own with {GLOBAL_MEAN}. To score days against "
            f"observations, give {option('weather')}."
        )
    if not model.true_global_mean and (data.true_global_mean or (probes < 0).any()):
        raise EmulatorError(
            f"The emulator was trained on a land or regional mean, and {name} covers other cells. "
            f"Cut it to the training cells, or give its mean over those with {GLOBAL_MEAN}."
        )


def _columns(model: Header, data: Samples, name: str) -> list[Column]:
    years = sample_years(data)
    span = range(years.min(), years.max() + 1)
    days = step_days(span, model.months, data.calendar)[years - span.start]
    names = [variable.name for variable in data.variables]
    columns = []
    for variable in model.variables:
        position = names.index(variable.name)
        units = data.variables[position].units
        try:
            change = conversion(units, variable.units, days, is_difference(variable))
        except EmulatorError as error:
            raise EmulatorError(
                f"{name}: {variable.name} is not in the emulator's units. {error} "
                f"If a label is wrong, use {option('units')}."
            ) from None
        columns.append(Column(position, *change))
    return columns


def recognise(
    values: Array, runs: Sequence[Run], fingerprints: Array, training_runs: Sequence[Run]
) -> tuple[Array, bool]:
    """Compare some runs' `values` with `fingerprints`, both (samples, variables, probes).

    Mark the samples that were in training, and tell whether that is reliable: it is not if the
    fingerprints are so alike that a shared history could go unnoticed.
    """
    known = fingerprints.reshape(len(fingerprints), -1).astype("f8")
    slack = SAME_VALUE * known.std(0) + 1e-6 * np.abs(known).max(0)
    evidence = _evidence(known, slack)
    agrees = np.array([(np.abs(known - year.ravel()) <= slack).all(1) for year in values])

    seen = np.zeros(len(values), bool)
    for run, training_run in product(runs, training_runs):
        table = agrees[np.ix_(run.samples, training_run.samples)]
        stretches, _ = ndimage.label(table, NEXT_YEAR_OF_BOTH)
        weights = table * evidence[training_run.samples]
        convincing = np.bincount(stretches.ravel(), weights.ravel()) >= CONVINCING
        seen[run.samples] |= convincing[stretches].any(1)
    return seen, bool(evidence.mean() * SHORT_HISTORY >= CONVINCING)


def _evidence(known: Array, slack: Array) -> Array:
    """Return how much it says to agree with each row of `known` (samples, values)."""
    evidence = np.zeros(len(known))
    _, distinct = np.unique(known, axis=1, return_index=True)  # a small grid repeats its probes
    for probe in distinct:
        values = known[:, probe]
        lower = values - slack[probe]
        upper = values + slack[probe]
        ordered = np.sort(values)
        alike = np.searchsorted(ordered, upper, "right") - np.searchsorted(ordered, lower)
        # An extreme may be a bound, such as no ice, at which any run can stay for decades.
        is_extreme = (lower <= ordered[0]) | (upper >= ordered[-1])
        evidence += np.where(is_extreme, 0, np.log(len(known) / alike))
    return evidence


def _recognise(
    store: Store, data: Samples, columns: list[Column], probes: Array
) -> tuple[Array, bool]:
    """Look at those probes that the data has. The others are -1."""
    held = probes >= 0
    if not held.any():
        return np.zeros(len(data.values), bool), False
    first_month = np.stack([column.take(data, probes[held])[:, 0] for column in columns], 1)
    stored = store.read("recognise_training_years")["fingerprints"]  # (variables, samples, probes)
    fingerprints = stored[: len(columns), :, held].transpose(1, 0, 2)
    return recognise(first_month, data.runs, fingerprints, store.header.runs)


def _why_unrecognisable(model: Header, probes: Array) -> str:
    if (probes < 0).any():
        return (
            "The held-out data lacks cells by which training years are recognised, so some may "
            "have gone unnoticed. Give it on the whole training grid, or make sure that it holds "
            "none."
        )
    return (
        "The cells by which training years are recognised hardly vary in "
        f"{listing(variable.name for variable in model.variables)}, so some may have gone "
        "unnoticed. Make sure that the held-out data holds none."
    )


def _overlap(data: Samples, seen: Array, independent: bool) -> str:
    stretches = _cut_stretches(data, seen, smoothing=0)
    found = listing(f"{stretch.run.name} {span_text(stretch.years)}" for stretch in stretches)
    fact = f"{seen.sum()} of the {len(seen)} held-out years were in training ({found})."
    if independent:
        return f"{fact} They were left out."
    return (
        f"{fact} So this is no independent test. With no runs to spare, give the training files "
        "to `emulator cross-validate` (emulator.cross_validate), which leaves out one part of them "
        "at a time."
    )
