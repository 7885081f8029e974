"""Read observations as an emulator's monthly or annual means, in its names and units.

Each variable may come from a source of its own.
"""

from contextlib import closing
from dataclasses import dataclass, replace
from itertools import combinations
from math import prod

import numpy as np

from emulator.core.arrays import Array, divide
from emulator.core.calendars import season_text, step_days
from emulator.core.grid import Grid
from emulator.core.messages import EmulatorError, option
from emulator.core.samples import Variable
from emulator.core.scratch import ScratchArray, cell_blocks, scratch_space
from emulator.core.units import ONE_YEAR, conversion, daily_units, is_difference
from emulator.io.runs.checks import MOST_DISORDER
from emulator.io.runs.fields import described
from emulator.io.runs.matching import match_observed
from emulator.io.runs.plan import Plan, gather, plan_record, record_line
from emulator.io.runs.reading import Reading
from emulator.io.runs.record import HALF, Record
from emulator.io.runs.sources import list_groups
from emulator.io.runs.timeline import ANNUAL, Timeline
from emulator.io.runs.variables import Extent, needs_clipping
from emulator.model.fitting import OUT_OF_ORDER
from emulator.model.header import Header
from emulator.model.ordering import Ordering
from emulator.model.parts import MOST_EXCESS, Part, excess

MONTHS = range(1, 13)
MOST_FILLED_MONTHS = 3  # in a year that still gives an annual mean


@dataclass(frozen=True, eq=False)
class Observations:
    """Observed means, in scratch space, from which some cells are taken at a time."""

    names: tuple[str, ...]  # the emulator's
    years: range
    grid: Grid
    _values: ScratchArray

    def take(self, name: str, cells: slice | Array) -> Array:
        """Return float32 means (years, months, cells) at ascending cells, NaN where missing."""
        return self._values.take(self.names.index(name), cells)

    def whole_of(self, part: Part, cells: slice) -> Array:
        """Return the precipitation in the same way, but in the units of a part of it."""
        whole = self.take(part.header.stored_variables[part.whole].name, cells)
        return np.asarray(whole * part.scale(self.years)[..., None])

    def only(self, cells: Array) -> "Observations":
        """Keep some cells. The others remain as points without data."""
        return replace(self, grid=self.grid.only(cells), _values=self._values.only(cells))


def plan_observations(
    sources: object, header: Header, years: range | None, reading: Reading
) -> tuple[Plan, list[Variable]]:
    """Find the observations. Return too the emulator's variable that each timeline observes."""
    gathered = gather(list_groups(sources), reading)
    names, runs = match_observed(header.stored_variables, gathered.runs, reading)
    gathered = gathered._replace(runs=runs)
    observed = [variable for variable in header.stored_variables if variable.name in names]
    lines = [record_line(names[variable.name], gathered, reading) for variable in observed]
    for variable, line in zip(observed, lines, strict=True):
        _check_usable(variable, line, header)
    # Rates carry over between calendars, so totals such as mm/month are made last.
    units = {names[variable.name]: daily_units(variable.units) for variable in observed}
    plan = plan_record(lines, units, years, "An adjustment", gathered, reading)
    differences = frozenset(names[v.name] for v in observed if is_difference(v))
    return replace(plan, differences=differences), observed


def read_observations(
    plan: Plan, observed: list[Variable], header: Header, reading: Reading
) -> Observations:
    """Read means (years, months, cells) in the steps and units of the emulator's variables."""
    pairs = zip(observed, plan.lines, strict=True)
    reading = replace(reading, kinds={line.name: variable.kind for variable, line in pairs})
    with closing(Record(plan, reading, as_days=False)) as record:
        grid = record.grid
        shape = (len(plan.years), len(observed), header.months, grid.size)
        space = scratch_space(4 * prod(shape), f"Holding {plan.described}")
        values = ScratchArray(space, shape, cell_blocks(grid.size, header.months)[0].stop)
        for column, (variable, line) in enumerate(zip(observed, plan.lines, strict=True)):
            _put_means(record, line, variable, header, values, column)
        kept = record.complete(grid.index)
        for name, missing in record.missing.items():
            if (share := missing[kept].mean()) > 1e-6:
                reading.note(name, f"{100 * share:.2g}% of its values are missing.")
    names = tuple(variable.name for variable in observed)
    observations = Observations(names, plan.years, grid, values).only(kept)
    _check_order(header, observations, plan.described, reading)
    _check_parts(header, observations, plan.described)
    return observations


def _put_means(
    record: Record,
    line: Timeline,
    variable: Variable,
    header: Header,
    values: ScratchArray,
    column: int,
) -> None:
    """Bring one variable to the emulator's steps, units and limits."""
    years, grid = record.plan.years, record.grid
    days = step_days(years, header.months, header.calendar)
    to_totals = conversion(daily_units(variable.units), variable.units, days)[0][..., None]
    lacking = np.zeros(grid.size)  # the share of the years that have no mean
    ends = []
    for cells in cell_blocks(grid.size, line.months):
        means = record.take(line.name, cells).reshape(len(years), line.months, -1)
        if line.months > header.months:
            lengths = step_days(years, 12, line.fields[0].time.calendar)
            means = _annual(means, lengths * np.isin(MONTHS, header.season or MONTHS))
            lacking[cells] = np.isnan(means).mean((0, 1))
        means *= to_totals
        ends += [np.fmin.reduce(means, None), np.fmax.reduce(means, None)]
        values.put(column, 0, np.arange(grid.size)[cells], means)
    if (lacking >= HALF).any():
        first = np.argmax(lacking >= HALF)
        lacks = (
            f"{record.missing[line.name][first]:.0%} of all, and {lacking[first]:.0%} of the years"
        )
        record.drop(line, grid.index[lacking >= HALF], lacks)
    if not np.isnan(ends).all():  # else all cells are dropped, which is refused later
        extent = Extent(float(np.nanmin(ends)), float(np.nanmax(ends)))
        lowest, highest = record.reader.survey.holders_of_extremes(line.name)
        reading = replace(record.reader.reading, held_out=True)  # the emulator has decided the kind
        needs_clipping(variable.kind, extent, variable.units, lowest, highest, reading)
        values.clip(column, variable.kind.lowest, variable.kind.highest)


def _annual(monthly: Array, days: Array) -> Array:
    """Average (years, 12, cells) to (years, 1, cells). A missing month takes its usual value."""
    missing = np.isnan(monthly)
    usual = divide(np.nansum(monthly, 0), np.count_nonzero(~missing, 0))
    weights = days / days.sum(1, keepdims=True)
    annual = np.einsum("ymc,ym->yc", np.where(missing, usual.astype("f4"), monthly), weights)
    annual[missing.sum(1) > MOST_FILLED_MONTHS] = np.nan
    return np.asarray(annual[:, None], "f4")


def _check_usable(variable: Variable, line: Timeline, header: Header) -> None:
    if line.step == ANNUAL and header.months > 1:
        raise EmulatorError(
            f"{described(line.fields)}: {line.name} is annual, but the emulator is monthly. Give "
            "monthly or daily observations."
        )
    for field in line.fields:
        if line.step == ANNUAL and field.time.season != header.season:
            raise EmulatorError(
                f"{field.source.name}: {field.name} covers {season_text(field.time.season)}, but "
                f"the emulator {season_text(header.season)}. Give monthly or daily observations."
            )
        try:
            conversion(field.units, variable.units, ONE_YEAR)
        except EmulatorError as error:
            raise EmulatorError(
                f"{field.source.name}: {field.name} is not in units that fit the emulator's "
                f"{variable.name}. {error} Give its true units with "
                f"{option('units', f'{field.name}=UNITS')}, or leave it out with "
                f"{option('variables')}."
            ) from None


def _check_order(header: Header, observations: Observations, files: str, reading: Reading) -> None:
    """Refuse temperatures that are often out of order, and note those that seldom are."""
    orderings = list(header.orderings)
    for one, other in combinations(header.orderings, 2):
        if one.anchor == other.anchor and one.anchor not in observations.names:
            offset = one.offset - other.offset
            orderings.append(Ordering(one.variable, other.variable, one.sign, offset))
    for ordering in orderings:
        if not {ordering.variable, ordering.anchor} <= set(observations.names):
            continue
        gaps = (
            ordering.gap(
                *(observations.take(n, cells) for n in (ordering.variable, ordering.anchor))
            )
            for cells in cell_blocks(observations.grid.size, header.months)
        )
        crossed = np.hstack([np.nanmean(gap, 0) < -OUT_OF_ORDER for gap in gaps])
        side = "below" if ordering.sign > 0 else "above"
        how_many = f"{crossed.sum():,} of {crossed.size:,} columns (a cell in one month)"
        fact = f"its mean lies {side} that of {ordering.anchor} in {how_many}"
        if crossed.mean() > MOST_DISORDER:
            raise EmulatorError(
                f"{files}, {ordering.variable}: {fact}. Check that the minimum, mean and maximum "
                f"are not swapped, and their {option('units')}."
            )
        if crossed.any():
            reading.note(ordering.variable, f"{fact}, and was taken as equal to it there.")


def _check_parts(header: Header, observations: Observations, files: str) -> None:
    """Refuse snowfall or rainfall that cannot be made a share of the observed precipitation."""
    for name in observations.names:
        if (part := Part.of(header, header.index_of(name))) is None:
            continue
        whole = header.precipitation[0]
        fact = f"{files}: the emulator makes {name} as a share of {whole}"
        others = f"leave {name} out with {option('variables')}, or train on it without {whole}."
        if whole not in observations.names:
            raise EmulatorError(f"{fact}, which they lack. Give the observed {whole} too, {others}")
        above, total = np.sum(
            [
                excess(observations.take(name, cells), observations.whole_of(part, cells))
                for cells in cell_blocks(observations.grid.size, header.months)
            ],
            0,
        )
        if above > MOST_EXCESS * total:
            raise EmulatorError(
                f"{fact}, but {above / total:.0%} of the observed {name} exceeds that. Check their "
                f"{option('units')}, {others}"
            )
