"""Read observations with gaps as monthly or annual means, in the emulator's units."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emulator.base.arrays import Array, divide
from emulator.base.messages import EmulatorError, counted, track
from emulator.base.resources import Pool, check_memory
from emulator.domain.calendars import step_days
from emulator.domain.days import daily_units
from emulator.domain.observations import Observations
from emulator.domain.samples import Variable
from emulator.domain.units import conversion, is_difference
from emulator.io.flags import option
from emulator.io.runs.gaps import MOST_MISSING, read_surveyed
from emulator.io.runs.kinds import Extent, needs_clipping
from emulator.io.runs.observations import ObservationPlan, ObservedSeries
from emulator.io.runs.oddities import Survey
from emulator.io.runs.reading import Reading
from emulator.io.runs.slabs import reading_pool, split_steps
from emulator.io.runs.timeline import MONTHLY, Timeline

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
