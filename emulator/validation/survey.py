"""Measure the held-out runs and all members, one tile of cells at a time.

A member has the same bits in any region, so no member is ever whole in memory.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import combinations, groupby
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.core.messages import track
from emulator.core.samples import FEWEST_SAMPLES, Variable
from emulator.core.threads import Pool, serial_blas
from emulator.core.units import is_temperature
from emulator.core.variables import ADDITIVE, RATIO
from emulator.io.runs.variables import is_like_rain
from emulator.model.header import Header
from emulator.model.ordering import find_orderings
from emulator.validation import statistics
from emulator.validation import statistics as space
from emulator.validation.held_out import HeldOut, Stretch
from emulator.validation.members import TiledEnsemble
from emulator.validation.statistics import JURORS, Runs, Timeline, annual_means, by_step
from emulator.validation.verdicts import JURY, Key, Tally, bounds_of, is_relative

# --- What is kept of each tile of cells, in a form that adds up over the tiles.


class Patch(NamedTuple):
    """One tile of a map. Both are (cells,), and NaN where the emulator does not vary."""

    difference: Array  # emulated minus held-out
    scatter: Array  # the members' standard deviation


@dataclass(frozen=True)
class Totals:
    """Sums over the cells of one variable, weighted by their shares of the whole area."""

    series: Array  # (runs, years): annual values
    ranks: Array  # (runs, bins)
    regions: Array  # (runs, steps, regions): anomalies
    region_areas: Array  # (regions,): of the cells that vary
    probes: list[Array]  # listed, not summed: (runs, years, months, probes), of unit variance
    lowest: float  # of all members' values
    highest: float

    @property
    def area(self) -> float:
        """The share of the whole area that varies, kept above zero so that it can divide."""
        return max(float(self.region_areas.sum()), 1e-30)

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(
            series=self.series + other.series,
            ranks=self.ranks + other.ranks,
            regions=self.regions + other.regions,
            region_areas=self.region_areas + other.region_areas,
            probes=self.probes + other.probes,
            lowest=min(self.lowest, other.lowest),
            highest=max(self.highest, other.highest),
        )


class Ledger:
    def __init__(self, members: int) -> None:
        self.members = members  # how many make the maps
        self.tallies: dict[Key, Tally] = {}
        self.patches: dict[Key, list[Patch]] = defaultdict(list)
        self.totals: dict[str, Totals] = {}  # by variable

    def record(self, key: Key, statistic: Array, weights: Array) -> None:
        """Enter a statistic (runs, [months,] cells) with its weights ([months,] cells)."""
        by_month = statistic.reshape(len(statistic), -1, statistic.shape[-1])
        weights = np.broadcast_to(weights, by_month.shape[1:])
        self.tallies[key] = Tally.of(by_month, weights)

        total = weights.sum(0)
        shares = (weights / np.where(total > 0, total, np.nan)).astype("f4")
        by_cell = np.einsum("rmc,mc->rc", by_month[: self.members + 1], shares)
        members = by_cell[1:]
        self.patches[key].append(Patch(members.mean(0) - by_cell[0], members.std(0, ddof=1)))

    def extend(self, later: "Ledger") -> None:
        """Add the ledger of the next tile."""
        for key, tally in later.tallies.items():
            self.tallies[key] = self.tallies[key] + tally if key in self.tallies else tally
            self.patches[key] += later.patches[key]
        for name, totals in later.totals.items():
            self.totals[name] = self.totals[name] + totals if name in self.totals else totals

    def map(self, key: Key) -> Patch:
        difference, scatter = np.concatenate(self.patches[key], axis=-1, dtype="f4")
        return Patch(difference, scatter)


# --- Measure the held-out runs and all members, one tile of cells at a time.

TILE_VALUES = 2**17  # of one variable in one run
NARROWEST_TILE = 64  # cells. Fewer would not fill the processor's vectors.
WIDEST_TILE = 512


class Single(NamedTuple):
    """One of several held-out runs, which is also scored alone."""

    name: str
    years: slice  # among those of all runs
    timeline: Timeline


class Findings(NamedTuple):
    ledger: Ledger
    spectra: dict[str, Array]  # by variable: (runs, bands)
    correlations: dict[str, Array]  # by variable: (runs, distances)
    distances: Array  # km


def is_rain(variable: Variable) -> bool:
    return variable.kind == RATIO and is_like_rain(variable)


class Survey:
    def __init__(
        self,
        model: Header,
        held_out: HeldOut,
        ensembles: list[TiledEnsemble],  # one for each stretch, with at least JURY members
        members: int,
        seed: int,
    ) -> None:
        self.model = model
        self.held_out = held_out
        self.ensembles = ensembles
        self.members = members
        self.timeline = _timeline(held_out.stretches, model.months, seed)
        self.singles = _singles(held_out.stretches, model.months, seed)
        self.area = model.grid.area / model.grid.area.sum()
        self.region = space.regions(model.grid)
        self.probes = space.Probes(model.grid)

    def run(self, pool: Pool) -> Findings:
        tiles = self._tiles()
        ledger = Ledger(self.members)
        spectra = {}
        correlations = {}
        with serial_blas():
            for part in track(pool.map(self._measure, tiles), "Validating", len(tiles)):
                ledger.extend(part)
            for name, totals in ledger.totals.items():
                at_probes = np.concatenate(totals.probes, -1)
                spectra[name] = self._spectrum(at_probes)
                between = space.correlations(by_step(at_probes))
                correlations[name] = self.probes.by_distance(between)
                ledger.tallies |= self._of_neighbours(name, between, ledger)
                ledger.tallies |= _of_regions(name, totals)
        return Findings(ledger, spectra, correlations, self.probes.distances)

    def _tiles(self) -> list[slice]:
        steps = self.timeline.years * self.model.months
        width = TILE_VALUES // steps // NARROWEST_TILE * NARROWEST_TILE
        width = min(max(width, NARROWEST_TILE), WIDEST_TILE)
        cells = self.model.grid.size
        return [slice(first, min(first + width, cells)) for first in range(0, cells, width)]

    def _measure(self, tile: slice) -> Ledger:
        ledger = Ledger(self.members)
        measured = {}
        for index, variable in enumerate(self.model.variables):
            runs = measured[variable] = self._side_by_side(index, tile)
            self._of_variable(variable, runs, tile, ledger)
            for single in self.singles:
                alone = Runs(
                    runs.values[:, single.years], runs.forced[single.years], single.timeline
                )
                _of_single_run(variable, single.name, alone, self.area[tile], ledger)
        for pair in combinations(measured.items(), 2):
            _of_pair(dict(pair), self.area[tile], ledger)
        return ledger

    def _side_by_side(self, index: int, tile: slice) -> Runs:
        held_out = self.held_out.values(index, tile)
        values = np.empty((1 + max(self.members, JURY), *held_out.shape), "f4")
        values[0] = held_out
        members = [ensemble.members(index, tile) for ensemble in self.ensembles]
        np.concatenate(members, axis=1, out=by_step(values)[1:])
        forced = np.concatenate([ensemble.forced(index, tile) for ensemble in self.ensembles])
        return Runs(values, forced.reshape(held_out.shape), self.timeline)

    def _of_variable(self, variable: Variable, runs: Runs, tile: slice, ledger: Ledger) -> None:
        area = self.area[tile]
        _of_single_run(variable, "", runs, area, ledger)
        measured = statistics.of_distribution(runs) | statistics.of_memory(runs)
        if is_rain(variable):
            measured |= statistics.of_drought(runs)
        for score, statistic in measured.items():
            ledger.record(Key(variable.name, score), statistic, area * runs.varies)

        if np.isfinite(bounds_of(variable)).any():
            beyond = statistics.beyond(runs, *bounds_of(variable))
            ledger.record(Key(variable.name, "bounds"), beyond, area)
        ledger.totals[variable.name] = self._totals(runs, tile)

    def _totals(self, runs: Runs, tile: slice) -> Totals:
        area = self.area[tile]
        weights = (area * runs.varies).astype("f4")
        in_region = np.eye(self.region.max() + 1, dtype="f4")[self.region[tile]] * weights[:, None]
        probed = np.isin(np.arange(tile.start, tile.stop), self.probes.cells)
        standard = runs.anomaly[..., probed] / runs.unit[:, None, :, probed]
        return Totals(
            series=(annual_means(runs.values) @ area.astype("f4")).astype("f8"),
            ranks=statistics.rank_histogram(runs) @ weights,
            regions=by_step(runs.anomaly) @ in_region,
            region_areas=in_region.sum(0),
            probes=[standard],
            lowest=float(runs.lowest[JURORS].min()),
            highest=float(runs.highest[JURORS].max()),
        )

    def _spectrum(self, at_probes: Array) -> Array:
        """Average the spectra of (runs, years, months, probes). Constant probes have none."""
        bands = statistics.spectrum(annual_means(at_probes)) @ self.probes.weights
        return np.asarray(bands / np.maximum(bands.sum(1, keepdims=True), 1e-30))

    def _of_neighbours(self, name: str, between: Array, ledger: Ledger) -> dict[Key, Tally]:
        """`between` holds the correlations (runs, probes, probes)."""
        if len(self.probes.cells) == 1:
            return {}
        varies = np.isfinite(ledger.map(Key(name, "spread")).difference[self.probes.cells])
        nearby = self.probes.with_neighbours(between)
        return {Key(name, "spatial correlation"): Tally.of(nearby, varies)}


def _of_single_run(variable: Variable, run: str, runs: Runs, area: Array, ledger: Ledger) -> None:
    for score, statistic in statistics.of_single_run(runs).items():
        ledger.record(Key(variable.name, score, run), statistic, area * runs.varies)

    key = Key(variable.name, "bias", run)
    if is_relative(variable):
        # Weighted by the normal, percentages average to that of the total, and deserts stay quiet.
        normal = runs.forced.mean(0)
        percent = 100 * runs.offset / np.where(normal > 0, normal, np.inf)
        ledger.record(key, percent, area * normal)
    else:
        ledger.record(key, runs.offset, area)


def _of_pair(pair: dict[Variable, Runs], area: Array, ledger: Ledger) -> None:
    first, second = pair
    subject = f"{first.name}-{second.name}"
    weights = area * (pair[first].varies & pair[second].varies)
    ledger.record(Key(subject, "correlation"), statistics.correlation(*pair.values()), weights)
    for one, other in ((first, second), (second, first)):
        if is_temperature(one.units) and is_rain(other):
            together = statistics.hot_and_dry(pair[one], pair[other])
            ledger.record(Key(subject, "hot and dry"), together, weights)
    for ordering in find_orderings([replace(variable, kind=ADDITIVE) for variable in pair]):
        values = {variable.name: runs.values for variable, runs in pair.items()}
        crossed = ordering.gap(values[ordering.variable], values[ordering.anchor]) < 0
        ledger.record(Key(subject, "order"), statistics.share_of_steps(crossed), area)


def _of_regions(name: str, totals: Totals) -> dict[Key, Tally]:
    has_cells = totals.region_areas > 0
    areas = totals.region_areas[has_cells]
    means = totals.regions[..., has_cells] / areas
    spread = np.log(np.maximum(statistics.rms(means), 1e-30))
    first, second = np.triu_indices(len(areas), 1)
    linked = space.correlations(means)[:, first, second]
    return {
        Key(name, "regional spread"): Tally.of(spread, areas),
        Key(name, "teleconnections"): Tally.of(linked, areas[first] * areas[second]),
    }


def _timeline(stretches: list[Stretch], months: int, seed: int) -> Timeline:
    global_mean = np.concatenate([stretch.global_mean for stretch in stretches])
    return Timeline(global_mean, [len(stretch.years) for stretch in stretches], months, seed)


def _singles(stretches: list[Stretch], months: int, seed: int) -> list[Single]:
    """Return the runs that are long enough to score, unless one is all there is."""
    by_run = {name: list(own) for name, own in groupby(stretches, lambda s: s.run.name)}
    if len(by_run) == 1:
        return []
    singles = []
    first = 0
    for name, own in by_run.items():
        years = sum(len(stretch.years) for stretch in own)
        if years >= FEWEST_SAMPLES:
            singles.append(Single(name, slice(first, first + years), _timeline(own, months, seed)))
        first += years
    return singles
