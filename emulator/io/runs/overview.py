"""One pass over a model's distinct years, for the little that is needed of all of them at once.

A `Survey` sees each step's extremes over all cells, and so misses an error that lies within the
range of other cells. Here each column, a cell in one calendar month, is compared with itself.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array, tiles
from emulator.core.doubts import Accepted
from emulator.core.grid import Grid
from emulator.core.messages import counted, option
from emulator.core.samples import Run
from emulator.core.scratch import ScratchArray
from emulator.core.units import converts, degrees_per_kelvin, in_units
from emulator.core.variables import MEAN, RAIN
from emulator.io.runs.checks import (
    CROSSED,
    TYPING_ERROR,
    Fault,
    is_air_temperature,
    ordered_pairs,
    reach_before_gap,
)
from emulator.io.runs.fields import described
from emulator.io.runs.plan import Plan
from emulator.io.runs.timeline import ANNUAL, date_text

GROUP_BYTES = 2**24  # of the years that are handled together
PROBED_CELLS = 256
VANISHING = 5.0  # standard errors, by which the share of zeros must rise with warming
SUSPECTS = 64  # the most lopsided cells, which are looked at again
# The globe gets 3 mm a day: from 2 in an ice age to 4 in a hothouse. Few cells may all be dry.
GLOBAL_RAIN = (0.3, 15.0)
FEWEST_FOR_DRYNESS = 200
# Over a year, the northern and southern middle latitudes of CESM2 and IPSL are within 3 K of each
# other. From June to August the northern are 12 K warmer, and from December to February 9 K colder.
MIDDLE_LATITUDES = (30.0, 65.0)
ONE_SEASON = 7.0  # K


class Overview(NamedTuple):
    least: Array  # (variables, months, cells)
    greatest: Array  # the same shape
    mean: Array  # the same shape
    area_means: Array  # (samples, months) of the first variable, which may be the temperature
    annual: Array  # (samples, variables, probed cells): the mean of the months
    zeros: Array  # the same shape: the share of the months that are 0


def look_over(values: ScratchArray, grid: Grid) -> Overview:
    """values: (samples, variables, months, cells)."""
    samples, variables, months, _ = values.shape
    # Drawn, because every n-th cell of a regular grid may lie on one meridian.
    probes = np.random.default_rng(0).choice(grid.size, min(grid.size, PROBED_CELLS), replace=False)
    weights = grid.area / grid.area.sum()
    found = Overview(
        least=np.full(values.shape[1:], np.inf, "f4"),
        greatest=np.full(values.shape[1:], -np.inf, "f4"),
        mean=np.zeros(values.shape[1:], "f4"),
        area_means=np.empty((samples, months)),
        annual=np.empty((samples, variables, len(probes)), "f4"),
        zeros=np.empty((samples, variables, len(probes)), "f4"),
    )
    group = max(1, GROUP_BYTES // (4 * months * grid.size))
    for variable, some in product(range(variables), tiles(samples, group)):
        years = values.take(variable, slice(None), some)
        np.minimum(found.least[variable], years.min(0), out=found.least[variable])
        np.maximum(found.greatest[variable], years.max(0), out=found.greatest[variable])
        found.mean[variable] += years.sum(0) / samples
        if variable == 0:
            found.area_means[some] = [(year * weights).sum(-1) for year in years]
        found.annual[some, variable] = years[..., probes].mean(1)
        found.zeros[some, variable] = (years[..., probes] <= 0).mean(1)
    return found


def vanishes(zeros: Array, global_mean: Array) -> bool:
    """Say whether zeros (years, cells) grow more common with warming (years,) in some cell."""
    zeros = zeros[:, np.ptp(zeros, axis=0) > 0]
    if not zeros.size or not np.ptp(global_mean) > 0:
        return False
    warming = (global_mean - global_mean.mean()) / global_mean.std()
    correlation = warming @ (zeros - zeros.mean(0)) / zeros.std(0) / len(zeros)
    return bool(correlation.max() * np.sqrt(len(zeros)) > VANISHING)


def faults_in(
    overview: Overview,
    values: ScratchArray,
    grid: Grid,
    plan: Plan,
    runs: Sequence[Run],
    is_global: bool,
) -> Iterator[Fault]:
    """Yield the faults that show only in a cell's own climate, or in that of the whole globe."""
    temperatures = []
    for variable, line in enumerate(plan.lines):
        if is_air_temperature(line.fields[0]):
            temperatures.append(variable)
            yield from _strays(overview, values, variable, grid, plan, runs)
        elif line.fields[0].role == RAIN and is_global:
            yield from _global_rain(overview, variable, grid, plan)
    for lower, upper in ordered_pairs(temperatures, lambda n: plan.lines[n].fields[0].role):
        yield from _crossed_climates(overview, lower, upper, grid, plan)


def _strays(
    overview: Overview,
    values: ScratchArray,
    variable: int,
    grid: Grid,
    plan: Plan,
    runs: Sequence[Run],
) -> Iterator[Fault]:
    """Look for a few temperatures that lie farther from a column's others than those range.

    The edge of the sea ice makes a column lopsided too, but fills the gap with years in between.
    """
    name = plan.lines[variable].name
    units = plan.units[name]
    least_gap = TYPING_ERROR * degrees_per_kelvin(units) / (2 if plan.months == 1 else 1)
    midrange = (overview.least[variable] + overview.greatest[variable]) / 2
    lopsided = np.abs(midrange - overview.mean[variable]).max(0)
    cells = np.flatnonzero(lopsided > least_gap / 4)
    if not len(cells):
        return
    cells = np.sort(cells[np.argsort(-lopsided[cells])[:SUSPECTS]])
    columns = np.moveaxis(values.take(variable, cells), 0, -1)
    for sign in (-1, 1):
        reach = reach_before_gap(np.sort(sign * columns), 1 + len(values) // 8, least_gap, times=4)
        for month, cell in np.argwhere(~np.isnan(reach))[:1]:
            sample = np.argmax(sign * columns[month, cell])
            run = next(run for run in runs if sample in run.samples)
            year = int(run.years[run.samples == sample][0])
            line = plan.runs[run.name][variable].during(range(year, year + 1))
            yield Fault(
                line.field_at(0).source.name,
                f"{name} averages {columns[month, cell, sample]:.4g} {units} at "
                f"{grid.place(grid.index[cells[cell]])} in "
                f"{date_text(12 * year + month, 365 / plan.months)}, far beyond the "
                f"{sign * reach[month, cell]:.4g} that it otherwise reaches there.",
                "If that is an error, correct it, or mark it as missing and drop its cell with "
                f"{option('drop_incomplete')}.",
            )


def refuse_one_season(
    overview: Overview, grid: Grid, plan: Plan, is_global: bool, accepted: Accepted
) -> None:
    """Means of summers or winters that nothing labels still show in the two hemispheres."""
    line = plan.lines[0]
    field = line.fields[0]
    if (
        line.step != ANNUAL
        or field.time.season
        or field.role != MEAN
        or not is_air_temperature(field)
    ):
        return
    low, high = MIDDLE_LATITUDES
    high = min(high, grid.lat.max(), -grid.lat.min())
    middle = (np.abs(grid.lat) >= low) & (np.abs(grid.lat) <= high)
    bands = middle & (grid.lat > 0), np.abs(grid.lat) < low, middle & (grid.lat < 0)
    # The Atlantic alone is far warmer in the north, all year round.
    goes_round = len(np.unique(grid.lon[bands[0]] % 360 // 90)) == 4
    if high < 45 or not goes_round or min(band.sum() for band in bands) < 4:
        return
    climate = _climate(overview, 0, plan, "K")[0]
    north, tropics, south = (np.average(climate[band], weights=grid.area[band]) for band in bands)
    is_the_earth = tropics > (north + south) / 2 + 5
    # The north's land alone is far colder than the south's, and no winter is dated in mid-year.
    may_be_winter = is_global and line.month[0] % 12 + 1 not in (6, 7)
    if is_the_earth and (abs(north - south) if may_be_winter else north - south) > ONE_SEASON:
        accepted.refuse_unless(
            "partial-steps",
            f"{described(line.fields)}: {line.name} is {abs(north - south):.0f} K "
            f"{'warmer' if north > south else 'colder'} in the northern middle latitudes than in "
            "the southern, so each step seems to hold one season and not a year. Give all months, "
            "and take the season from the output.",
        )


def _climate(overview: Overview, variable: int, plan: Plan, units: str) -> Array:
    """Return a variable's climate (months, cells)."""
    return in_units(overview.mean[variable], plan.units[plan.lines[variable].name], units)


def _global_rain(overview: Overview, variable: int, grid: Grid, plan: Plan) -> Iterator[Fault]:
    line = plan.lines[variable]
    if not converts(plan.units[line.name], "mm/day"):
        return
    mean = np.average(_climate(overview, variable, plan, "mm/day").mean(0), weights=grid.area)
    least, greatest = GLOBAL_RAIN
    if mean > greatest or (mean < least and grid.size >= FEWEST_FOR_DRYNESS):
        yield Fault(
            described(line.fields),
            f"by its units {plan.units[line.name]!r}, {line.name} averages {mean:.2g} mm/day over "
            "the globe, which gets about 3.",
            f"Give the true ones with {option('units', f'{line.name}=UNITS')}.",
        )


def _crossed_climates(
    overview: Overview, lower: int, upper: int, grid: Grid, plan: Plan
) -> Iterator[Fault]:
    """A single value that passes its mean is taken as equal to it, but a whole climate is not."""
    excess = _climate(overview, lower, plan, "K") - _climate(overview, upper, plan, "K")
    cells = np.flatnonzero(excess.max(0) > CROSSED)
    if len(cells):
        low, high = plan.lines[lower], plan.lines[upper]
        yield Fault(
            described([*low.fields, *high.fields]),
            f"{low.name} lies above {high.name} year after year in {counted(len(cells), 'cell')}, "
            f"such as that at {grid.place(grid.index[cells[0]])}, by up to {excess.max():.2g} K.",
            "Check that they are of one run, with the same dates, and are not swapped. Or train "
            f"on them apart, with {option('variables')}.",
        )
