"""Let places that share a cell of the model differ from each other as they really do.

Blended from the same few cells, nearby gauges would move as one. The observations say how far they
should. Each place's anomalies are regressed on the mean of those around it, at the model's scale.
That gives a slope, and a remainder that is the place's own. A member's score is then the slope
times the ESM's score, plus the remainders of the observed years, each with a random weight.

The model has such weights already: those of its EOFs. Its weakest EOFs hold little but noise, so
each of them takes on one observed year's remainders. The model neither grows nor slows down.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from emulator.adjust.method import Scatter
from emulator.adjust.surroundings import Blend
from emulator.core.arrays import Array, divide, dot_columns
from emulator.core.grid import Grid, unit_vectors
from emulator.core.scratch import ScratchArray, scratch_space
from emulator.core.threads import serial_blas
from emulator.kernels.compiling import kernel
from emulator.model import eofs
from emulator.model.multipliers import random_stream

MOST_PATTERNS = 32  # of remainders. The years of a longer record share them.
SLOW = 0.5  # the lag-1 correlation of an EOF that holds what is left of the forced change
# How often means are passed from the cells to the places and back. Those of the observations must
# be smoother than the ESM's, or places a cell apart would stay too much alike. These counts keep
# the correlations of fields with many kinds of covariance best.
SMOOTHINGS = 5  # where the ESM's scores are passed once
SMOOTHINGS_ON_LATTICE = 1  # where they are not, since the model no longer has its cells
PARTIAL_SUMS = 32
CELLS_AT_A_TIME = 64  # that a block of places reads of the means


@dataclass(frozen=True, eq=False)
class Neighbourhood:
    """Which places lie around which: those that are blended from the same cells."""

    cells: Array  # (cells,): those of the model that are in use
    blend: Blend  # from these to the places
    is_lattice: bool = False  # the cells are not the model's, but stand for the ESM's

    @classmethod
    def on_lattice(cls, places: Grid, degrees: float) -> "Neighbourhood":
        """Let cubes of this width stand for cells that an earlier adjustment has replaced."""
        position = unit_vectors(places.lat, places.lon)[:, None] / np.radians(degrees)
        corners = np.floor(position) + list(product((0, 1), repeat=3))
        weights = (1 - np.abs(position - corners)).prod(-1)
        cubes, sources = np.unique(corners.reshape(-1, 3), axis=0, return_inverse=True)
        blend = Blend(sources.reshape(weights.shape), weights)
        return cls(np.arange(len(cubes)), blend, is_lattice=True)

    @cached_property
    def has_neighbour(self) -> Array:
        """(places,): which share a cell with another. The rest have no remainder."""
        sources, weights = self.blend
        users = np.bincount(sources[weights > 0], minlength=len(self.cells))
        return np.asarray(((weights > 0) & (users[sources] > 1)).any(1))

    @cached_property
    def _smoothing(self) -> Any:
        """The sparse (cells, cells) that passes values to the places, and averages them back."""
        weights = self.blend.matrix()
        to_cells = weights.T.multiply(divide(1, weights.sum(0))[:, None])
        return (to_cells @ weights).tocsr()

    def smoothed(self, cells: Array) -> tuple[Array, Any]:
        """Return the model's cells around some of these, and sparse weights (cells, around).

        They leave out what the ESM says of differences between places so near each other, which
        the remainders would count again.
        """
        rows = self._smoothing[np.searchsorted(self.cells, cells)]
        around = np.unique(rows.indices)
        return self.cells[around], rows[:, around]

    def cell_size(self, model: Grid, places: Grid) -> float:
        """Return the width in degrees of cells that would be blended over such distances."""
        sources = unit_vectors(model.lat, model.lon)[self.cells[self.blend.sources]]
        squares = ((sources - unit_vectors(places.lat, places.lon)[:, None]) ** 2).sum(-1)
        return float(np.degrees(np.sqrt(3 * (self.blend.weights * squares).sum(1).mean())))

    def means(self, blocks: Iterable[tuple[slice, Array]], years: int, months: int) -> "Means":
        """Average anomalies over the cells. Each block has some places' (years, columns)."""
        # The weighted sums of the anomalies, and of the weights of those that are not missing.
        sums = np.zeros((2, months, len(self.cells), years), "f4")
        for places, scores in blocks:
            sources, blend = self.blend.at(places)
            _gather(scores.reshape(years, months, -1), sources[blend.sources], blend.weights, sums)
        totals = self.blend.matrix().sum(0)[:, None]
        for of_month in sums.reshape(-1, len(self.cells), years):
            of_month[...] = divide(of_month, totals)
            for _ in range(SMOOTHINGS_ON_LATTICE if self.is_lattice else SMOOTHINGS):
                of_month[...] = self._smoothing @ of_month
        np.divide(sums[0], sums[1], out=sums[0], where=sums[1] > 0)

        shape = (years, 1, months, len(self.cells))
        kept = ScratchArray(scratch_space(4 * prod(shape), "Adjusting"), shape, CELLS_AT_A_TIME)
        kept.put(0, 0, np.arange(len(self.cells)), sums[0].transpose(2, 0, 1))
        return Means(self, kept)


@kernel
def _gather(scores: Array, sources: Array, weights: Array, sums: Array) -> None:
    """Add scores (years, months, places) and their presence to sums (2, months, cells, years)."""
    years, months, places = scores.shape
    own = np.empty((2, years), np.float32)
    for month in range(months):
        for place in range(places):
            for year in range(years):
                is_there = not np.isnan(scores[year, month, place])
                own[0, year] = scores[year, month, place] if is_there else 0
                own[1, year] = is_there
            for corner in range(sources.shape[1]):
                weight = np.float32(weights[place, corner])
                for part in range(2):
                    total = sums[part, month, sources[place, corner]]
                    for year in range(years):
                        total[year] += weight * own[part, year]


def anomalies(values: Array) -> Array:
    """Standardise observations (years, columns). NaN where they are missing, or never vary."""
    scatter = Scatter.of(values)
    return np.asarray(scatter.anomalies / np.where(scatter.sd > 0, scatter.sd, np.nan).astype("f4"))


class Local(NamedTuple):
    """How some places relate to their surroundings. The squares of each column's add up to 1."""

    slope: Array  # (months, places): on the mean around them, both standardised
    remainders: Array  # (months, places, patterns)


class Means(NamedTuple):
    """One variable's observed anomalies, averaged at the model's scale."""

    neighbourhood: Neighbourhood
    values: ScratchArray  # (years, 1, months, cells)

    def regress(self, places: slice, scores: Array, years: range, patterns: int) -> Local:
        """Regress some places' anomalies (years, columns) on the means around them."""
        sources, blend = self.neighbourhood.blend.at(places)
        means = self.values.take(0, sources)
        around = (means.reshape(-1, len(sources)) @ blend.matrix().T).reshape(scores.shape)
        months = means.shape[1]
        counts = ~np.isnan(scores) & np.tile(self.neighbourhood.has_neighbour[places], months)
        own = _of_unit_length(np.where(counts, scores, 0))
        around = _of_unit_length(around * counts)
        slope = dot_columns(own, around)
        own -= slope * around

        remainders = np.zeros((patterns, len(slope)), "f4")
        # By calendar year, so that two records of the same years vary together as they did.
        for year, of_year in zip(years, own, strict=True):
            remainders[year % patterns] += of_year
        if len(years) > patterns:
            remainders = _of_unit_length(remainders) * _lengths(own)
        slope[~counts.any(0)] = 1
        return Local(slope.reshape(months, -1), remainders.T.reshape(months, -1, patterns))


def _lengths(columns: Array) -> Array:
    return np.asarray(np.sqrt(dot_columns(columns, columns)))


def _of_unit_length(columns: Array) -> Array:
    return np.asarray(columns * divide(1, _lengths(columns)))


def mix(
    patterns: Array, blend: Blend, found: Local, carriers: Array, step: float, out: eofs.Loadings
) -> None:
    """Blend the ESM's patterns (months, sources, modes), add the remainders, and round to `step`.

    They get unit length again, so that scores are standard normal and their products stay exact.
    """
    weights = blend.weights.astype("f4")
    remainders = np.ascontiguousarray(found.remainders)
    _mix(patterns, blend.sources, weights, found.slope, remainders, carriers, step, *out)


@kernel
def _mix(
    patterns: Array,
    sources: Array,
    weights: Array,
    slopes: Array,
    remainders: Array,
    carriers: Array,
    step: float,
    steps: Array,
    scale: Array,
) -> None:
    """Fill `steps` and `scale`, as `eofs.pack_loadings` would from the mixed loadings."""
    months, places, modes = steps.shape
    mixed = np.zeros(modes + -modes % PARTIAL_SUMS, np.float32)
    partial = np.empty(PARTIAL_SUMS, np.float32)
    for month in range(months):
        for place in range(places):
            mixed[:] = 0
            for corner in range(sources.shape[1]):
                pattern, weight = patterns[month, sources[place, corner]], weights[place, corner]
                for mode in range(modes):
                    mixed[mode] += weight * pattern[mode]
            factor = slopes[month, place] * _to_unit_length(mixed, partial)
            for mode in range(modes):
                mixed[mode] *= factor
            for k in range(remainders.shape[2]):
                mixed[carriers[k]] += remainders[month, place, k]
            factor = np.float32(_to_unit_length(mixed, partial) / step)
            rounded = steps[month, place]
            for mode in range(modes):
                mixed[mode] = np.rint(mixed[mode] * factor)
                rounded[mode] = np.int16(np.int32(mixed[mode]))
            scale[month, place, 0] = _to_unit_length(mixed, partial)


@kernel
def _to_unit_length(vector: Array, partial: Array) -> np.float32:
    """Return 1 / its length, or 0. Sums side by side are vectorised, where one is not."""
    partial[:] = 0
    rows = vector.reshape(-1, len(partial))
    for row in range(len(rows)):
        for lane in range(len(partial)):
            partial[lane] += rows[row, lane] * rows[row, lane]
    squares = partial.sum()
    return np.float32(1 / np.sqrt(squares) if squares > 0 else 0)


def with_spare_modes(modes: Array, wanted: int) -> Array:
    """Return the stored modes (samples, modes), and up to `wanted` more that no column uses.

    A model of few columns has few modes, all of them strong. Others have no room for more.
    """
    samples, count = modes.shape
    spare = min(wanted, samples - 1 - count)
    if spare <= 0:
        return modes
    drawn = random_stream(0, count).standard_normal((samples, spare))
    with serial_blas():
        basis, _ = np.linalg.qr(np.column_stack([np.ones(samples), modes, drawn]))
    return np.hstack([modes, np.rint(basis[:, -spare:] * eofs.MODE_UNIT).astype("i2")])


def weakest_modes(modes: Array, predecessor: Array, wanted: int) -> Array:
    """Choose the modes that are to carry remainders: the last, but for those with long memory."""
    later = np.flatnonzero(predecessor >= 0)
    series = modes / eofs.MODE_UNIT
    memory = (series[later] * series[predecessor[later]]).sum(0)
    return np.argsort(memory < SLOW, kind="stable")[-wanted:]
