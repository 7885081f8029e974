"""Measure the held-out runs and all members, one tile of cells at a time.

A member has the same bits in any region, so no member is ever whole in memory. Nor are the model
and the held-out runs, which are read in blocks of some tiles.
"""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, groupby
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array, tiles
from emulator.core.messages import track
from emulator.core.samples import FEWEST_SAMPLES, Variable
from emulator.core.scratch import scratch_space
from emulator.core.threads import Pool, serial_blas
from emulator.core.units import is_temperature
from emulator.core.variables import ADDITIVE, RATIO
from emulator.generate.call import Sampling
from emulator.io.runs.variables import is_like_rain
from emulator.model import reducer
from emulator.model.ordering import find_orderings
from emulator.model.store import Store
from emulator.validation import statistics
from emulator.validation.held_out import HeldOut, Stretch
from emulator.validation.members import Ensemble, TiledEnsemble
from emulator.validation.result import Measurements
from emulator.validation.scores import Key, bounds_of, is_relative
from emulator.validation.statistics import JURORS, Runs, Timeline, annual_means, by_step
from emulator.validation.verdicts import JURY, Tally

BLOCK_COLUMNS = 12_288  # cells times months, of which the model and the runs are read at a time
TILE_VALUES = 2**17  # of one variable in one run
NARROWEST_TILE = 64  # cells. Fewer would not fill the processor's vectors.
WIDEST_TILE = 512
MANY_STEPS = 4096  # above which a tile is halved all the same, or a thread would hold 0.3 GB


@dataclass(frozen=True)
class Totals:
    """Sums over the cells of one variable, weighted by their shares of the whole area."""

    series: Array  # (runs, years): annual values
    ranks: Array  # (runs, bins)
    regions: Array  # (runs, steps, regions): anomalies
    region_areas: Array  # (regions,): of the cells that vary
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
            lowest=min(self.lowest, other.lowest),
            highest=max(self.highest, other.highest),
        )


class Single(NamedTuple):
    """One of several held-out runs, which is also scored alone."""

    name: str
    years: slice  # among those of all runs
    timeline: Timeline


class Findings(NamedTuple):
    measured: Measurements
    totals: dict[str, Totals]  # by variable
    spectra: dict[str, Array]  # by variable: (runs, bands)
    correlations: dict[str, Array]  # by variable: (runs, distances)
    distances: Array  # km


class Block(NamedTuple):
    """Consecutive cells of the held-out runs and of the members."""

    first_cell: int
    held_out: list[Array]  # for each variable, (years, months, cells)
    ensembles: list[TiledEnsemble]  # one for each stretch


def is_rain(variable: Variable) -> bool:
    return variable.kind == RATIO and is_like_rain(variable)


class Survey:
    """Measures the held-out runs and every member in the same way."""

    def __init__(self, store: Store, held_out: HeldOut, members: int, seed: int) -> None:
        self.store = store
        self.model = model = store.header
        self.held_out = held_out
        self.members = members
        self.sampling = Sampling.checked(max(members, JURY), seed)
        self.timeline = _timeline(held_out.stretches, model.months, seed)
        self.singles = _singles(held_out.stretches, model.months, seed)
        self.area = model.grid.area / model.grid.area.sum()
        self.region = statistics.regions(model.grid)
        self.probes = statistics.Probes(model.grid)
        self.runs = 1 + len(self.sampling.members)
        steps = self.timeline.years * model.months
        width = TILE_VALUES // steps // NARROWEST_TILE * NARROWEST_TILE
        narrowest = NARROWEST_TILE // 2 if steps > MANY_STEPS else NARROWEST_TILE
        self.tile_width = min(max(width, narrowest), WIDEST_TILE)
        # By variable and tile, anomalies (runs, years, months, probes) of unit variance.
        size = 4 * len(model.variables) * self.runs * steps * len(self.probes.cells)
        self.at_probes = scratch_space(size, "Validating")

    def run(self) -> Findings:
        measured = Measurements(self.members)
        totals: dict[str, Totals] = {}
        spectra = {}
        correlations = {}
        starts = range(0, self.model.grid.size, self.tile_width)
        with Pool() as pool, serial_blas(), closing(self.at_probes):
            for more, sums in track(self._measure_tiles(pool), "Validating", len(starts)):
                measured.extend(more)
                totals = {name: totals[name] + sums[name] for name in totals} or sums
            for name in totals:
                spectra[name], between = self._of_probes(name)
                correlations[name] = self.probes.by_distance(between)
                measured.tallies |= self._of_neighbours(name, between, measured)
                measured.tallies |= _of_regions(name, totals[name])
        return Findings(measured, totals, spectra, correlations, self.probes.distances)

    def _measure_tiles(self, pool: Pool) -> Iterator[tuple[Measurements, dict[str, Totals]]]:
        ensembles = [
            Ensemble(self.store, stretch.run, stretch.years, self.sampling, number, pool)
            for number, stretch in enumerate(self.held_out.stretches)
        ]
        tiles_in_block = max(1, BLOCK_COLUMNS // self.model.months // self.tile_width)
        for cells in tiles(self.model.grid.size, tiles_in_block * self.tile_width):
            spans = tiles(cells.stop - cells.start, self.tile_width)
            yield from pool.map(partial(self._measure, self._block(cells, ensembles)), spans)

    def _block(self, cells: slice, ensembles: list[Ensemble]) -> Block:
        numbers = np.arange(cells.start, cells.stop)
        part = reducer.strip(self.store, None, numbers, self.model.grid.only(numbers))
        held_out = [
            self.held_out.values(index, cells) for index in range(len(self.model.variables))
        ]
        return Block(cells.start, held_out, [TiledEnsemble(part, one) for one in ensembles])

    def _measure(self, block: Block, within: slice) -> tuple[Measurements, dict[str, Totals]]:
        tile = slice(block.first_cell + within.start, block.first_cell + within.stop)
        area = self.area[tile]
        measured = Measurements(self.members)
        totals = {}
        by_variable = {}
        for index, variable in enumerate(self.model.variables):
            runs = by_variable[variable] = self._side_by_side(block, index, within)
            _of_variable(variable, runs, area, measured)
            for single in self.singles:
                years = single.years
                alone = Runs(runs.values[:, years], runs.forced[years], single.timeline)
                _of_single_run(variable, single.name, alone, area, measured)
                del alone  # before the next is made
            totals[variable.name] = self._totals(runs, tile)
            self._keep_probes(variable.name, runs, tile)
        for pair in combinations(by_variable.items(), 2):
            _of_pair(dict(pair), area, measured)
        return measured, totals

    def _side_by_side(self, block: Block, index: int, tile: slice) -> Runs:
        held_out = block.held_out[index][..., tile]
        values = np.empty((self.runs, *held_out.shape), "f4")
        values[0] = held_out
        members = [ensemble.members(index, tile) for ensemble in block.ensembles]
        np.concatenate(members, axis=1, out=by_step(values)[1:])
        del members
        forced = np.concatenate([ensemble.forced(index, tile) for ensemble in block.ensembles])
        return Runs(values, forced, self.timeline)

    def _totals(self, runs: Runs, tile: slice) -> Totals:
        area = self.area[tile]
        weights = (area * runs.varies).astype("f4")
        in_region = np.eye(self.region.max() + 1, dtype="f4")[self.region[tile]] * weights[:, None]
        return Totals(
            series=(annual_means(runs.values) @ area.astype("f4")).astype("f8"),
            ranks=statistics.rank_histogram(runs) @ weights,
            regions=by_step(runs.anomaly) @ in_region,
            region_areas=in_region.sum(0),
            lowest=float(runs.lowest[JURORS].min()),
            highest=float(runs.highest[JURORS].max()),
        )

    def _keep_probes(self, name: str, runs: Runs, tile: slice) -> None:
        probed = np.isin(np.arange(tile.start, tile.stop), self.probes.cells)
        if probed.any():
            standard = runs.anomaly.compress(probed, -1) / runs.unit[:, None, :, probed]
            self.at_probes.put((name, tile.start // self.tile_width), standard)

    def _of_probes(self, name: str) -> tuple[Array, Array]:
        """Return the mean spectrum (runs, bands), and the correlations (runs, probes, probes)."""
        probed_tiles = np.unique(self.probes.cells // self.tile_width).tolist()
        pieces = [self.at_probes.get((name, tile)) for tile in probed_tiles]
        spectra = []
        between = []
        for run in range(self.runs):
            anomaly = np.concatenate([piece[run : run + 1] for piece in pieces], -1)
            spectra.append(statistics.spectrum(annual_means(anomaly)) @ self.probes.weights)
            between.append(statistics.correlations(by_step(anomaly)))
        bands = np.concatenate(spectra)  # in which constant probes have no share
        return bands / np.maximum(bands.sum(1, keepdims=True), 1e-30), np.concatenate(between)

    def _of_neighbours(self, name: str, between: Array, measured: Measurements) -> dict[Key, Tally]:
        """`between` holds the correlations (runs, probes, probes)."""
        if len(self.probes.cells) == 1:
            return {}
        varies = np.isfinite(measured.map(Key(name, "spread")).difference[self.probes.cells])
        nearby = self.probes.with_neighbours(between)
        return {Key(name, "spatial correlation"): Tally.of(nearby, varies)}


def _of_variable(variable: Variable, runs: Runs, area: Array, measured: Measurements) -> None:
    _of_single_run(variable, "", runs, area, measured)
    found = statistics.of_distribution(runs) | statistics.of_memory(runs)
    if is_rain(variable):
        found |= statistics.of_drought(runs)
    for score, statistic in found.items():
        measured.add(Key(variable.name, score), statistic, area * runs.varies)
    if np.isfinite(bounds_of(variable)).any():
        beyond = statistics.beyond(runs, *bounds_of(variable))
        measured.add(Key(variable.name, "bounds"), beyond, area)


def _of_single_run(
    variable: Variable, run: str, runs: Runs, area: Array, measured: Measurements
) -> None:
    for score, statistic in statistics.of_single_run(runs).items():
        measured.add(Key(variable.name, score, run), statistic, area * runs.varies)

    key = Key(variable.name, "bias", run)
    if is_relative(variable):
        # Weighted by the normal, percentages average to that of the total, and deserts stay quiet.
        normal = runs.forced.mean(0)
        percent = 100 * runs.offset / np.where(normal > 0, normal, np.inf)
        measured.add(key, percent, area * normal)
    else:
        measured.add(key, runs.offset, area)


def _of_pair(pair: dict[Variable, Runs], area: Array, measured: Measurements) -> None:
    first, second = pair
    subject = f"{first.name}-{second.name}"
    weights = area * (pair[first].varies & pair[second].varies)
    measured.add(Key(subject, "correlation"), statistics.correlation(*pair.values()), weights)
    for one, other in ((first, second), (second, first)):
        if is_temperature(one.units) and is_rain(other):
            together = statistics.hot_and_dry(pair[one], pair[other])
            measured.add(Key(subject, "hot and dry"), together, weights)
    for ordering in find_orderings([replace(variable, kind=ADDITIVE) for variable in pair]):
        values = {variable.name: runs.values for variable, runs in pair.items()}
        crossed = ordering.gap(values[ordering.variable], values[ordering.anchor]) < 0
        measured.add(Key(subject, "order"), statistics.share_of_steps(crossed), area)


def _of_regions(name: str, totals: Totals) -> dict[Key, Tally]:
    has_cells = totals.region_areas > 0
    areas = totals.region_areas[has_cells]
    means = totals.regions[..., has_cells] / areas
    spread = np.log(np.maximum(statistics.rms(means), 1e-30))
    first, second = np.triu_indices(len(areas), 1)
    linked = statistics.correlations(means)[:, first, second]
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
