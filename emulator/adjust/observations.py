"""Plan the reading of observations: which variable is which, in what years, and at which cells.

Each variable may come from a source of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array, divide
from emulator.core.calendars import step_days
from emulator.core.grid import Grid
from emulator.core.messages import EmulatorError, counted, listing, option, track
from emulator.core.samples import Observations, Variable
from emulator.core.threads import Pool, check_memory
from emulator.core.units import conversion, is_difference
from emulator.core.variables import MEAN, role_of
from emulator.core.years import span_text
from emulator.generate.request import daily_units
from emulator.io.runs.cells import point_orders
from emulator.io.runs.checks import Survey
from emulator.io.runs.fields import Order, described, file_names
from emulator.io.runs.gaps import (
    ANY_MONTHS,
    MOST_MISSING,
    choose_years,
    grid_with_data,
    read_surveyed,
    sample_steps,
)
from emulator.io.runs.reader import Gathered, gather
from emulator.io.runs.reading import Reading
from emulator.io.runs.slabs import reading_pool, split_steps
from emulator.io.runs.sources import list_groups
from emulator.io.runs.timeline import ANNUAL, MONTHLY, Timeline, join_steps
from emulator.io.runs.variables import Extent, needs_clipping


class ObservedSeries(NamedTuple):
    variable: Variable  # the emulator's
    line: Timeline  # the steps that observe it


@dataclass(frozen=True, eq=False)
class ObservationPlan:
    series: tuple[ObservedSeries, ...]
    years: range
    grid: Grid  # its cells are the points at which every variable has data
    order: dict[Grid, Order]  # where those of `grid` lie among the points of each file
    files: tuple[str, ...]

    @property
    def described(self) -> str:
        """Name the observations in a message."""
        return described(field for series in self.series for field in series.line.fields)


def plan_observations(
    sources: object,
    variables: Sequence[Variable],
    months: int,
    years: range | None,
    reading: Reading,
) -> ObservationPlan:
    """Find the observations of an emulator's `variables`, which has so many `months` in a year."""
    gathered = gather(list_groups(sources), reading)
    names = _match_names(variables, gathered, reading)
    observed = [variable for variable in variables if variable.name in names]
    lines = [_timeline(names[variable.name], gathered, reading) for variable in observed]
    for variable, line in zip(observed, lines, strict=True):
        _check_usable(variable, line, months)
    years = choose_years(lines, years, "An adjustment", reading)
    series = [
        ObservedSeries(v, line.during(years)) for v, line in zip(observed, lines, strict=True)
    ]
    for _, line in series:
        if not len(line.month):
            raise EmulatorError(
                f"{described(line.fields)}: {line.name} has no time steps in {span_text(years)}. "
                f"Add their file, or choose other {option('years')}."
            )

    fields = [field for line in lines for field in line.fields]
    order = point_orders(fields)
    samples = {line.name: sample_steps(line, order, daily_units(v.units)) for v, line in series}
    grid = grid_with_data(fields[0], samples, gathered.sources, reading)
    return ObservationPlan(tuple(series), years, grid, order, file_names(fields))


def _match_names(
    variables: Sequence[Variable], found: Gathered, reading: Reading
) -> dict[str, str]:
    """Return {the emulator's name: the observations'}, by name or else by role."""
    offered = sorted({field.name for field in found.fields})
    own = [variable.name for variable in variables]
    files = listing((source.name for source in found.sources), 3)
    names = {}
    for name in own:
        alike = [other for other in offered if role_of(other) == role_of(name) and other not in own]
        if reading.temperature in offered and role_of(name) == MEAN:
            alike = [str(reading.temperature)]
        elif name in offered:
            alike = [name]
        if len(alike) > 1:
            raise EmulatorError(
                f"{files}: {listing(alike)} all seem to be {name}. Name the variables to use with "
                f"{option('variables')}."
            )
        if alike:
            names[name] = alike[0]
        if alike and alike[0] != name:
            reading.note(alike[0], f"taken as the observations of {name}.")
    if not names:
        raise EmulatorError(
            f"The observations ({files}) hold {listing(offered)}, and the emulator has "
            f"{listing(own)}. Rename the observed variables to the emulator's names, or name the "
            f"mean temperature with {option('temperature')}."
        )
    return names


def _timeline(name: str, gathered: Gathered, reading: Reading) -> Timeline:
    runs = {
        run: pieces
        for run, pieces in gathered.runs.items()
        if any(field.name == name for field in pieces.fields)
    }
    if len(runs) > 1:
        raise EmulatorError(
            f"The observations hold {len(runs)} records of {name} ({listing(runs, 4)}). Give the "
            "files of one, or select one member."
        )
    ((run, pieces),) = runs.items()
    return join_steps(pieces.of_variable(name), run, reading)


def _check_usable(variable: Variable, line: Timeline, months: int) -> None:
    if line.step == ANNUAL and months > 1:
        raise EmulatorError(
            f"{described(line.fields)}: {line.name} is annual, but the emulator is monthly. Give "
            "monthly or daily observations."
        )
    for field in line.fields:
        try:
            conversion(field.units, variable.units, ANY_MONTHS)
        except EmulatorError as error:
            raise EmulatorError(
                f"{field.source.name}: {field.name} is not in units that fit the emulator's "
                f"{variable.name}. {error} Give its true units with "
                f"{option('units', f'{field.name}=UNITS')}, or leave it out with "
                f"{option('variables')}."
            ) from None


# --- Read observations with gaps as monthly or annual means, in the emulator's units.

HALF = 0.5  # of a month's days must be there, and of one calendar month's years
MOST_FILLED_MONTHS = 3  # in a year that still gives an annual mean


class _Sums(NamedTuple):
    """What some time steps add to their months, or to their years if they are annual."""

    periods: Array  # (periods,)
    totals: Array  # (periods, cells)
    counts: Array


def read_observations(
    plan: ObservationPlan, months: int, calendar: str, reading: Reading
) -> Observations:
    """Read the means, for an emulator with this calendar and so many `months` in a year."""
    # Beside the results, one variable needs its totals, counts and shares.
    size = 4 * 12 * len(plan.years) * plan.grid.size * (len(plan.series) + 4)
    check_memory(size, f"Reading {plan.described}", "Use fewer years, variables or cells.")
    reader = _Reader(plan, reading)
    with reading_pool(reading) as pool:
        values = {
            one.variable.name: reader.read(pool, one, months, calendar) for one in plan.series
        }
    reader.survey.warn_of_oddities()
    observations = Observations(values, plan.years, plan.grid)
    if not reader.incomplete.any():
        return observations
    if reader.incomplete.all():
        raise EmulatorError(
            f"{plan.described}: every cell lacks over {MOST_MISSING:.0%} of its values, or half of "
            f"one calendar month's. Choose other {option('years')} or {option('variables')}."
        )
    dropped = counted(int(reader.incomplete.sum()), "cell")
    reading.note("The observations", f"dropped {dropped} with too many missing values.")
    return observations.only(~reader.incomplete)


class _Reader:
    def __init__(self, plan: ObservationPlan, reading: Reading) -> None:
        self.plan = plan
        self.reading = reading
        self.survey = Survey(plan.grid)
        self.incomplete = np.zeros(plan.grid.size, bool)  # cells that are to be dropped

    def read(self, pool: Pool, series: ObservedSeries, months: int, calendar: str) -> Array:
        """Return one variable's means (years, months, cells), NaN where too much is missing."""
        variable, line = series
        years = self.plan.years
        means, present = self._means(pool, series)
        self._check_complete(line, present)
        means[present < HALF] = np.nan
        if means.shape[1] > months:
            means = _annual(means, step_days(years, 12, line.fields[0].time.calendar))
            self._refuse_or_drop(line, np.isnan(means).mean((0, 1)) >= HALF, present)
        # Rates carry over between calendars. Totals, such as mm/month, follow the emulator's.
        days = step_days(years, months, calendar)
        means *= conversion(daily_units(variable.units), variable.units, days)[0][..., None]
        return self._within_limits(means, variable, line)

    def _means(self, pool: Pool, series: ObservedSeries) -> tuple[Array, Array]:
        """Return the mean of each month or year, and the share of its steps that had a value."""
        line = series.line
        days = step_days(self.plan.years, line.months, line.fields[0].time.calendar)
        totals = np.zeros((days.size, self.plan.grid.size), "f4")
        counts = np.zeros_like(totals)
        slabs = split_steps(line)
        sums = pool.map(lambda steps: self._sum(line.only(steps), series.variable), slabs)
        for part in track(sums, f"Reading {line.name}", len(slabs)):
            totals[part.periods] += part.totals
            counts[part.periods] += part.counts
        totals /= np.maximum(counts, 1)
        if line.step < MONTHLY:
            counts *= line.step / days.reshape(-1, 1)
        return totals.reshape(*days.shape, -1), counts.reshape(*days.shape, -1)

    def _sum(self, steps: Timeline, variable: Variable) -> _Sums:
        """Read some steps of one file, and add them up in units that hold for any month."""
        years = self.plan.years
        field = steps.field_at(0)
        values = read_surveyed(steps, self.plan.order, self.survey)
        period = steps.periods(years, steps.months)
        periods, starts = np.unique(period, return_index=True)
        present = ~np.isnan(values)
        counts = np.add.reduceat(present, starts, dtype="i4")
        totals = np.add.reduceat(np.where(present, values, 0), starts, dtype="f8")
        days = step_days(years, steps.months, field.time.calendar)
        units = daily_units(variable.units)
        scale, offset = conversion(field.units, units, days, is_difference(variable))
        return _Sums(periods, totals * scale.ravel()[periods, None] + offset * counts, counts)

    def _check_complete(self, line: Timeline, present: Array) -> None:
        """`present` (years, months, cells) is the share of each period's steps that had a value."""
        missing = 1 - present.mean((0, 1), dtype="f8").clip(max=1)
        # Each must have over half of the years, so that any two variables have some in common.
        lacks_a_season = (present < HALF).mean(0).max(0) >= HALF
        hopeless = (missing > MOST_MISSING + 1e-6) | lacks_a_season
        self._refuse_or_drop(line, hopeless, present)
        share = float(missing[~hopeless].mean()) if not hopeless.all() else 0.0
        if share > 1e-6:
            self.reading.note(line.name, f"{100 * share:.2g}% of its values are missing.")

    def _refuse_or_drop(self, line: Timeline, hopeless: Array, present: Array) -> None:
        if hopeless.any() and not self.reading.drop_incomplete:
            grid = self.plan.grid
            cell = hopeless.argmax()
            own = present[..., cell]
            raise EmulatorError(
                f"{line.fields[0].source.name}: {line.name} lacks too many values in "
                f"{counted(int(hopeless.sum()), 'cell')}. At {grid.place(grid.index[cell])} "
                f"it lacks {1 - own.mean():.0%} of all, and one "
                f"calendar month in {(own < HALF).mean(0).max():.0%} of the years. The limits are "
                f"{MOST_MISSING:.0%} and under {HALF:.0%}. Choose other {option('years')}, or drop "
                f"such cells with {option('drop_incomplete')}."
            )
        self.incomplete |= hopeless

    def _within_limits(self, means: Array, variable: Variable, line: Timeline) -> Array:
        if np.isnan(means).all():
            return means  # all cells are dropped, which is refused later
        extent = Extent(float(np.nanmin(means)), float(np.nanmax(means)))
        lowest, highest = self.survey.holders_of_extremes(line.name)
        reading = replace(self.reading, held_out=True)  # the emulator has decided the kind
        needs_clipping(variable.kind, extent, variable.units, lowest, highest, reading)
        return np.clip(means, variable.kind.lowest, variable.kind.highest, out=means)


def _annual(monthly: Array, days: Array) -> Array:
    """Average (years, 12, cells) to (years, 1, cells). A missing month takes its usual value."""
    missing = np.isnan(monthly)
    usual = divide(np.nansum(monthly, 0), np.count_nonzero(~missing, 0))
    weights = days / days.sum(1, keepdims=True)
    annual = np.einsum("ymc,ym->yc", np.where(missing, usual.astype("f4"), monthly), weights)
    annual[missing.sum(1) > MOST_FILLED_MONTHS] = np.nan
    return np.asarray(annual[:, None], "f4")
