"""Carry out a plan: read the values, and settle what each variable is."""

from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from emulator.base.arrays import Array
from emulator.base.messages import warn
from emulator.domain.calendars import step_days
from emulator.domain.grid import Grid
from emulator.domain.kinds import Kind
from emulator.domain.samples import Matrix, Run, Samples, Variable
from emulator.domain.shelved_years import ShelvedYears
from emulator.domain.units import conversion
from emulator.io.runs.areas import SPHERE
from emulator.io.runs.kinds import Extent, find_kind, needs_clipping
from emulator.io.runs.likeness import warn_of_jumps, warn_of_unlike_runs
from emulator.io.runs.matrix import check_enough, read_matrix
from emulator.io.runs.oddities import Survey
from emulator.io.runs.overview import Overview, look_over, vanishes
from emulator.io.runs.reader import Plan
from emulator.io.runs.reading import Reading
from emulator.io.runs.slabs import SlabReader
from emulator.io.runs.variables import ONE_YEAR, describe_variable

WHOLE_GLOBE = 0.97  # of its area; leaving out Antarctica and its seas is already too little
ANOMALY = 4.0  # degC: no global mean is this near to 0


class Values(NamedTuple):
    """A plan's values, as they were read."""

    matrix: Matrix  # (samples, variables, months, cells)
    grid: Grid
    runs: tuple[Run, ...]  # whose mean is over the cells, or NaN if there is no temperature
    true_global_mean: bool
    temperature_lost_cells: bool  # to the holes in other variables, so that the mean lacks them
    overview: Overview
    survey: Survey


def _annual_means(means: Array, years: range, units: str, calendar: str) -> Array:
    """Turn a run's (years, months) area means into annual ones in K."""
    annual = np.average(means, 1, step_days(years, means.shape[1], calendar))
    return np.asarray(annual + conversion(units, "K", ONE_YEAR)[1])


def read_values(plan: Plan, reading: Reading, scratch: ExitStack | None) -> Values:
    """With `scratch`, a large matrix lies on disk until that closes."""
    reader = SlabReader(plan.cells, plan.units, plan.months, reading)
    matrix = read_matrix(list(plan.runs.values()), reader, scratch)
    check_enough(len(matrix.values), plan.described)
    reader.survey.warn_of_oddities()
    overview = look_over(matrix.values, matrix.grid)

    units = plan.units.get(plan.temperature or "")
    means = overview.area_means if units else np.full_like(overview.area_means, np.nan)
    calendar = plan.fields[0].time.calendar
    runs = []
    for (name, (line, *_)), samples in zip(plan.runs.items(), matrix.samples, strict=True):
        mean = _annual_means(means[samples], line.years, units or "K", calendar)
        runs.append(Run(name, np.array(line.years, "i8"), samples, mean))
    is_global = bool(matrix.grid.area.sum() > WHOLE_GLOBE * SPHERE)
    if is_global and units == "degC" and abs(means.mean()) < ANOMALY:
        warn(
            f"{plan.temperature} has a global mean of {means.mean():.2f} degC, so it seems to hold "
            "anomalies. Training takes it as absolute: add the climatology back first."
        )
    own_holes = reader.incomplete.get(plan.temperature or "")
    lost_cells = own_holes is not None and (
        np.count_nonzero(~own_holes[plan.cells.grid.index]) > matrix.grid.size
    )
    return Values(
        matrix=matrix.values,
        grid=matrix.grid,
        runs=tuple(runs),
        true_global_mean=is_global,
        temperature_lost_cells=bool(lost_cells),
        overview=overview,
        survey=reader.survey,
    )


def _clip(matrix: Matrix, column: int, kind: Kind) -> None:
    if isinstance(matrix, ShelvedYears):
        matrix.clip(column, kind.lowest, kind.highest)
    else:
        np.clip(matrix[:, column], kind.lowest, kind.highest, out=matrix[:, column])


def _settle_variable(column: int, plan: Plan, values: Values, reading: Reading) -> Variable:
    """Describe one variable, and clip its values in place to the limits of its kind."""
    field = next(iter(plan.runs.values()))[column].fields[0]
    units = plan.units[field.name]
    overview = values.overview
    samples = np.concatenate([run.samples for run in values.runs])
    global_mean = np.concatenate([run.global_mean for run in values.runs])
    extent = Extent(
        least=float(overview.least[column]),
        greatest=float(overview.greatest[column]),
        vanishes=vanishes(overview.zeros[samples, column], global_mean),
    )
    kind = find_kind(field, units, extent, reading)
    lowest, highest = values.survey.holders_of_extremes(field.name)
    if needs_clipping(kind, extent, units, lowest, highest, reading):
        _clip(values.matrix, column, kind)
    return describe_variable(field, units, kind, extent.greatest)


def as_samples(plan: Plan, values: Values, reading: Reading) -> Samples[Matrix]:
    """Finish values whose runs have their global means."""
    variables = [_settle_variable(n, plan, values, reading) for n in range(len(plan.units))]
    annual = {name: values.overview.annual[:, n] for n, name in enumerate(plan.units)}
    warn_of_unlike_runs(values.runs, annual)
    warn_of_jumps(values.runs, list(plan.runs.values()), annual)
    return Samples(
        values=values.matrix,
        variables=tuple(variables),
        runs=values.runs,
        grid=values.grid,
        calendar=plan.fields[0].time.calendar,
        true_global_mean=values.true_global_mean,
        esm=plan.esm,
        files=plan.files,
        notes=reading.notes(),
        scenarios=plan.scenarios,
    )
