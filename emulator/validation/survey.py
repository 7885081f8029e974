"""Measure the held-out runs and all members, one tile of cells at a time.

A member has the same bits in any region, so no member is ever whole in memory. Nor are the model
and the held-out runs, which are read in blocks of some tiles.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, groupby
from typing import NamedTuple

import numpy as np
import xarray as xr

from emulator.core.arrays import Array, divide, tiles
from emulator.core.doubts import DOUBTS, Accepted
from emulator.core.messages import holding_messages, track
from emulator.core.samples import FEWEST_SAMPLES, Run, Variable
from emulator.core.scratch import scratch_space
from emulator.core.threads import Pool, serial_blas
from emulator.core.units import is_temperature
from emulator.core.variables import ADDITIVE, RATIO
from emulator.core.years import LAST_YEAR
from emulator.generate.call import Call, Sampling
from emulator.generate.drivers import as_driver
from emulator.generate.monthly import Draw, MonthlySource
from emulator.generate.planning import plan_parts
from emulator.generate.request import Request
from emulator.io.runs.variables import is_like_rain
from emulator.model import reducer
from emulator.model.ordering import find_orderings
from emulator.model.store import Store
from emulator.validation import statistics
from emulator.validation.held_out import HeldOut, Stretch
from emulator.validation.result import CURVES, Measurements, as_curves
from emulator.validation.scores import Key, bounds_of, is_relative
from emulator.validation.statistics import JURORS, Runs, Timeline, annual_means, by_step
from emulator.validation.verdicts import JURY, Tally

BLOCK_COLUMNS = 12_288  # cells times months, of which the model and the runs are read at a time
TILE_VALUES = 2**17  # of one variable in one run
NARROWEST_TILE = 64  # cells. Fewer would not fill the processor's vectors.
WIDEST_TILE = 512
MANY_STEPS = 4096  # above which a tile is halved all the same, or a thread would hold 0.3 GB
CURVE_AXES = {
    "area_mean": "sample",
    "rank_histogram": "tenth",
    "spectrum": "period",
    "correlation": "distance",
}


@dataclass(frozen=True)
class Totals:
    """Sums over the cells of one variable, weighted by their shares of the whole area."""

    series: Array  # (runs, years): annual values
    ranks: Array  # (runs, bins)
    regions: dict[int, Array]  # anomalies (runs, steps), of those regions that the cells lie in
    region_areas: Array  # (regions,): of the cells that vary
    lowest: float  # of all members' values
    highest: float

    def __add__(self, other: "Totals") -> "Totals":
        added = {region: self.regions.get(region, 0) + own for region, own in other.regions.items()}
        return Totals(
            series=self.series + other.series,
            ranks=self.ranks + other.ranks,
            regions=self.regions | added,
            region_areas=self.region_areas + other.region_areas,
            lowest=min(self.lowest, other.lowest),
            highest=max(self.highest, other.highest),
        )


class Block(NamedTuple):
    """Consecutive cells of the held-out runs and of the members."""

    first_cell: int
    held_out: list[Array]  # for each variable, (years, months, cells)
    ensembles: list[tuple[MonthlySource, list[Draw]]]  # one for each stretch


# An ensemble for one stretch of years: what is asked for, and its members, drawn for all cells.
Ensemble = tuple[Request, list[Draw]]


def driven_by(run: Run, call: Call) -> Call:
    """Give a call a run's smoothed global mean and its predictors, as they are.

    What planning says about a driver advises those who chose it, and nobody chose this one. So
    plan the call while holding messages.
    """
    predictors = {
        name: xr.DataArray(values, {"year": run.years}, name=name)
        for name, values in run.predictors.items()
    }
    accepted = Accepted.from_keyword(DOUBTS)
    return replace(
        call, driver=as_driver(run), smoothing=0, predictors=predictors, accepted=accepted
    )


def is_rain(variable: Variable) -> bool:
    return variable.kind == RATIO and is_like_rain(variable)


class Survey:
    """Measures the held-out runs and every member in the same way. `run` fills in the findings."""

    def __init__(self, store: Store, held_out: HeldOut, sampling: Sampling) -> None:
        self.store = store
        self.model = model = store.header
        self.held_out = held_out
        self.members = len(sampling.members)  # how many make the curves and maps
        self.sampling = replace(sampling, members=range(max(self.members, JURY)))
        self.timeline = _timeline(held_out.stretches, model.months, sampling.seed)
        self.singles = _singles(held_out.stretches, model.months, sampling.seed)
        self.area = model.grid.area / model.grid.area.sum()
        self.region = statistics.regions(model.grid)
        self.probes = statistics.Probes(model.grid)
        self.runs = 1 + len(self.sampling.members)
        steps = self.timeline.years * model.months
        width = TILE_VALUES // steps // NARROWEST_TILE * NARROWEST_TILE
        narrowest = NARROWEST_TILE // 2 if steps > MANY_STEPS else NARROWEST_TILE
        self.tile_width = min(max(width, narrowest), WIDEST_TILE)
        self.calling_thread = Pool(1)  # for making members, as the threads are spread over tiles
        # By variable and tile, anomalies (runs, years, months, probes) of unit variance.
        size = 4 * len(model.variables) * self.runs * steps * len(self.probes.cells)
        self.at_probes = scratch_space(size, "Validating")

        self.measured = Measurements(self.members)
        self.totals: dict[str, Totals] = {}  # by variable

    def run(self) -> xr.Dataset:
        """Fill `measured` and `totals`. Return the curves of the runs and of the members."""
        count = len(tiles(self.model.grid.size, self.tile_width))
        curves = []
        with Pool() as pool, self.calling_thread, serial_blas(), closing(self.at_probes):
            for measured, sums in track(self._measure_tiles(pool), "Validating", count):
                self.measured.extend(measured)
                self.totals = {name: own + sums[name] for name, own in self.totals.items()} or sums
            for name, totals in self.totals.items():
                spectrum, between = self._of_probes(name)
                self.measured.tallies |= self._of_neighbours(name, between)
                self.measured.tallies |= _of_regions(name, totals)
                ranks = divide(totals.ranks, totals.region_areas.sum())
                curves.append((totals.series, ranks, spectrum, self.probes.by_distance(between)))
        return self._labelled(curves)

    def _labelled(self, curves: Sequence[Sequence[Array]]) -> xr.Dataset:
        """Label each variable's curves, which are (runs, points), in the order of CURVE_AXES."""
        variables = self.model.variables
        shortest = {"long_name": "shortest period", "units": "year"}
        return xr.Dataset(
            {
                name: (("curve", "field", CURVE_AXES[name]), as_curves(series, self.members))
                for name, series in zip(CURVE_AXES, zip(*curves, strict=True), strict=True)
            },
            {
                "curve": list(CURVES),
                "field": [variable.name for variable in variables],
                "field_units": ("field", [variable.units for variable in variables]),
                "run": ("sample", self.held_out.run_of_year),
                "year": ("sample", [year for one in self.held_out.stretches for year in one.years]),
                "tenth": np.arange(1, statistics.RANK_BINS + 1),
                "period": ("period", statistics.BAND_EDGES[:-1], shortest),
                "distance": ("distance", self.probes.distances, {"units": "km"}),
            },
        )

    def _draw(self, number: int, pool: Pool) -> Ensemble:
        """Draw the members for one of the stretches. Those of the first are those of `generate`.

        Later ones have other variability, but the same error of the fit, which the real emulator
        too has in all held-out runs alike.
        """
        stretch = self.held_out.stretches[number]
        call = driven_by(stretch.run, Call(years=stretch.years, sampling=self.sampling))
        with holding_messages():
            (part,) = plan_parts(self.store, call)
        # Variability belongs to the calendar year, and the response to the driver alone. So other
        # years, beyond any that a user can ask for, give the same climate with other variability.
        first = stretch.years.start + number * (LAST_YEAR + 1)
        request = replace(part.request, years=range(first, first + len(stretch.years)))
        at_one_cell = MonthlySource(self.store, replace(request, cells=np.arange(1)))
        return request, list(pool.map(at_one_cell.noise, self.sampling.members))

    def _measure_tiles(self, pool: Pool) -> Iterator[tuple[Measurements, dict[str, Totals]]]:
        ensembles = [self._draw(number, pool) for number in range(len(self.held_out.stretches))]
        tiles_in_block = max(1, BLOCK_COLUMNS // self.model.months // self.tile_width)
        for cells in tiles(self.model.grid.size, tiles_in_block * self.tile_width):
            spans = tiles(cells.stop - cells.start, self.tile_width)
            yield from pool.map(partial(self._measure, self._block(cells, ensembles)), spans)

    def _block(self, cells: slice, ensembles: list[Ensemble]) -> Block:
        numbers = np.arange(cells.start, cells.stop)
        grid = self.model.grid.only(numbers)
        part = reducer.strip(self.store, None, numbers, grid)
        return Block(
            cells.start,
            [self.held_out.values(index, cells) for index in range(len(self.model.variables))],
            [(MonthlySource(part, replace(one, grid=grid)), draws) for one, draws in ensembles],
        )

    def _measure(self, block: Block, within: slice) -> tuple[Measurements, dict[str, Totals]]:
        tile = slice(block.first_cell + within.start, block.first_cell + within.stop)
        area = self.area[tile]
        measured = Measurements(self.members)
        totals = {}
        by_variable = {}
        for index, variable in enumerate(self.model.variables):
            runs = by_variable[variable] = self._side_by_side(block, index, within)
            _of_variable(variable, runs, area, measured)
            for name, (years, timeline) in self.singles.items():
                alone = Runs(runs.values[:, years], runs.forced[years], timeline)
                _of_single_run(variable, name, alone, area, measured)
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
        places = np.arange(tile.stop - tile.start)
        members = []
        forced = []
        for source, draws in block.ensembles:
            members.append(np.empty((len(draws), source.request.steps, len(places)), "f4"))
            outs = {index: members[-1]}
            source.fill(self.calling_thread, draws, outs, places, first_cell=tile.start)
            forced.append(source.forced(index, draws[0].terms, tile))
        np.concatenate(members, axis=1, out=by_step(values)[1:])
        del members, outs
        return Runs(values, np.concatenate(forced), self.timeline)

    def _totals(self, runs: Runs, tile: slice) -> Totals:
        area = self.area[tile]
        weights = (area * runs.varies).astype("f4")
        in_region = np.eye(self.region.max() + 1, dtype="f4")[self.region[tile]] * weights[:, None]
        regions = np.unique(self.region[tile]).tolist()
        anomalies = np.moveaxis(by_step(runs.anomaly) @ in_region[:, regions], -1, 0)
        return Totals(
            series=(runs.annual @ area.astype("f4")).astype("f8"),
            ranks=statistics.rank_histogram(runs) @ weights,
            regions=dict(zip(regions, anomalies, strict=True)),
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
        return divide(bands, bands.sum(1, keepdims=True)), np.concatenate(between)

    def _of_neighbours(self, name: str, between: Array) -> dict[Key, Tally]:
        """`between` holds the correlations (runs, probes, probes)."""
        if len(self.probes.cells) == 1:
            return {}
        difference, _ = self.measured.map(Key(name, "spread"))
        varies = np.isfinite(difference[self.probes.cells])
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
        # Where the emulator has no rain at all, the held-out runs' own is what it lacks.
        normal = runs.forced.mean(0)
        normal = np.where(normal > 0, normal, np.abs(runs.offset[0]))
        measured.add(key, divide(100 * runs.offset, normal), area * normal)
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
    regions = sorted(totals.regions)
    areas = totals.region_areas[regions]
    means = np.stack([totals.regions[region] for region in regions], -1)[..., areas > 0]
    areas = areas[areas > 0]
    means /= areas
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


def _singles(stretches: list[Stretch], months: int, seed: int) -> dict[str, tuple[slice, Timeline]]:
    """Find the runs that are long enough to score alone, and their years among those of all."""
    by_run = {name: list(own) for name, own in groupby(stretches, lambda s: s.run.name)}
    singles = {}
    first = 0
    for name, own in by_run.items():
        years = sum(len(stretch.years) for stretch in own)
        if years >= FEWEST_SAMPLES and len(by_run) > 1:
            singles[name] = slice(first, first + years), _timeline(own, months, seed)
        first += years
    return singles
