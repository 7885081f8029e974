"""From sources to a plan of what to read: files, fields, runs, timelines and cells."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.core.calendars import GREGORIAN, step_days
from emulator.core.geometry import SPHERE
from emulator.core.grid import Grid
from emulator.core.messages import EmulatorError, listing, option, track, warn
from emulator.core.samples import Matrix, Run, Samples, Variable
from emulator.core.scratch import ScratchArray
from emulator.core.units import conversion, is_temperature
from emulator.io.runs.cells import Cells, find_cells
from emulator.io.runs.checks import Survey, warn_of_jumps, warn_of_unlike_runs
from emulator.io.runs.fields import Field, file_names, scan
from emulator.io.runs.matrix import Overview, check_enough, look_over, read_matrix, vanishes
from emulator.io.runs.reading import Reading
from emulator.io.runs.runs import Pieces, check_complete, find_runs, one_esm, runs_by_hand
from emulator.io.runs.slabs import SlabReader, without_padding
from emulator.io.runs.sources import Groups, Source, open_groups
from emulator.io.runs.timeline import Timeline, common_years, join, months_per_year
from emulator.io.runs.variables import (
    ONE_YEAR,
    Extent,
    common_units,
    describe_variable,
    find_kind,
    find_temperature,
    needs_clipping,
    with_units,
)


class Gathered(NamedTuple):
    runs: dict[str, Pieces]  # sorted by name
    sources: list[Source]  # sorted by name, with those that hold only areas
    offered: set[str]  # all variables over time and space, wanted or not

    @property
    def fields(self) -> list[Field]:
        return [field for pieces in self.runs.values() for field in pieces.fields]


@dataclass(frozen=True, eq=False)
class Plan:
    """All that is known before the values are read."""

    runs: dict[str, list[Timeline]]  # sorted by name; one timeline for each variable
    scenarios: tuple[str, ...]  # of each run
    units: dict[str, str]  # by variable, the temperature first
    temperature: str | None
    others: set[str]  # variables in the files that were not asked for
    months: int
    cells: Cells
    esm: str
    files: tuple[str, ...]
    sources: list[Source]  # with those that hold only areas

    @property
    def fields(self) -> list[Field]:
        return _fields_of(self.runs)

    @property
    def described(self) -> str:
        """Name the data in a message."""
        return listing(self.files or self.runs, 3)


def _fields_of(runs: dict[str, list[Timeline]]) -> list[Field]:
    """List each field once, those of the first run first."""
    lines = [line for run in runs.values() for line in run]
    return list(dict.fromkeys(field for line in lines for field in line.fields))


def _scan(source: Source, reading: Reading) -> tuple[list[Field], set[str]]:
    with source.in_use():
        found, offered = scan(source, reading)
        trimmed = [without_padding(field, reading) for field in found]
        return [with_units(field, reading) for field in trimmed if field], offered


def gather(groups: Groups, reading: Reading) -> Gathered:
    """Open the files, and sort their fields into runs."""
    opened = open_groups(groups, reading)
    sources = list(dict.fromkeys(source for group in opened.values() for source in group))
    scanned = {source: _scan(source, reading) for source in track(sources, "Looking")}
    offered = {name for _, names in scanned.values() for name in names}
    sources.sort(key=lambda source: source.name)
    if not offered:
        files = listing((source.name for source in sources), 3) or "an empty list"
        raise EmulatorError(
            f"Found no variable over time, latitude and longitude in {files}. If the coordinates "
            f"have unusual names, give them with {option('axes', 'lat=NAME')}."
        )
    _check_names(reading, offered, sources)
    runs: dict[str, Pieces] = {}
    for run, group in opened.items():
        fields = [field for source in group for field in scanned[source][0]]
        if not fields:
            files = listing((source.name for source in group), 3) or "no files"
            whose = f" of run {run}" if run else ""
            raise EmulatorError(f"The files{whose} ({files}) have no data to train on.")
        runs |= find_runs(fields, reading) if run is None else runs_by_hand(run, fields)
    return Gathered(dict(sorted(runs.items())), sources, offered)


def _check_names(reading: Reading, offered: set[str], sources: list[Source]) -> None:
    """Refuse an option that would have no effect, as it is probably misspelt."""
    variables = {name for source in sources for name in source.names}
    dimensions = {dim for source in sources for dim in source.data.sizes}
    unknown_by_option = {
        "variables": set(reading.variables) - offered,
        "temperature": {reading.temperature} - offered if reading.temperature else set(),
        "kinds": set(reading.kinds) - offered,
        "units": set(reading.units) - variables,
        "axes": set(reading.axes.values()) - variables - dimensions,
    }
    for name, unknown in unknown_by_option.items():
        if unknown:
            asker = "The emulator" if reading.held_out and name == "variables" else option(name)
            raise EmulatorError(
                f"{asker} names {listing(sorted(unknown))}, which no file has. "
                f"The variables are {listing(sorted(offered), 20)}."
            )


def _note_calendars(fields: list[Field], reading: Reading) -> None:
    kept = fields[0].time.calendar
    for field in fields:
        own = field.time.calendar
        if own != kept and {own, kept} != GREGORIAN:
            reading.note(field.source.name, f"its calendar is {own}; output uses {kept}.")


def make_plan(groups: Groups, reading: Reading) -> Plan:
    """Decide what to read, and refuse early what cannot be trained on."""
    gathered = gather(groups, reading)
    temperature = find_temperature(gathered.fields, reading)
    names = sorted({f.name for f in gathered.fields}, key=lambda name: (name != temperature, name))
    return plan_variables(gathered, names, temperature, reading)


def plan_variables(
    gathered: Gathered, names: list[str], temperature: str | None, reading: Reading
) -> Plan:
    """Plan the reading of these variables. If the temperature is among them, it is the first."""
    esm = one_esm(gathered.fields)
    check_complete(gathered.runs, names)
    runs = {}
    for run, pieces in gathered.runs.items():
        lines = [join(pieces.of_variable(name), run, reading) for name in names]
        runs[run] = common_years(lines, run, reading)

    fields = _fields_of(runs)
    files = file_names(fields)
    check_enough(sum(len(lines[0].years) for lines in runs.values()), listing(files or runs, 3))
    _note_calendars(fields, reading)
    units = {name: common_units([f for f in fields if f.name == name]) for name in names}
    if temperature in units and not is_temperature(units[temperature]):
        raise EmulatorError(
            f"The temperature {temperature} is in {units[temperature]!r}, not K, degC or degF. "
            f"Give its units with {option('units')}, or name another with {option('temperature')}."
        )
    return Plan(
        runs=runs,
        scenarios=tuple(pieces.scenario for pieces in gathered.runs.values()),
        units=units,
        temperature=temperature,
        others=gathered.offered - set(names),
        months=months_per_year([line for lines in runs.values() for line in lines], reading),
        cells=find_cells(fields, next(iter(runs.values())), gathered.sources, reading),
        esm=esm,
        files=files,
        sources=gathered.sources,
    )


def only_temperature(plan: Plan, reading: Reading) -> Plan:
    """Narrow a plan to annual means of its temperature, at all the cells where that has data."""
    runs = {run: lines[:1] for run, lines in plan.runs.items()}
    first_run = next(iter(runs.values()))
    name = first_run[0].name
    cells = find_cells(_fields_of(runs), first_run, plan.sources, reading)
    return replace(plan, runs=runs, units={name: plan.units[name]}, months=1, cells=cells)


# --- Carry out a plan: read the values, and settle what each variable is.

WHOLE_GLOBE = 0.97  # of its area; leaving out Antarctica and its seas is already too little
ANOMALY = 4.0  # degC: no global mean is this near to 0


class Values(NamedTuple):
    """A plan's values, as they were read."""

    matrix: ScratchArray  # (samples, variables, months, cells)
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
        values.matrix.clip(column, kind.lowest, kind.highest)
    return describe_variable(field, units, kind, extent.greatest)


def as_samples(plan: Plan, values: Values, reading: Reading) -> Samples[Matrix]:
    """Finish values whose runs have their global means."""
    variables = [_settle_variable(n, plan, values, reading) for n in range(len(plan.units))]
    annual = {name: values.overview.annual[:, n] for n, name in enumerate(plan.units)}
    warn_of_unlike_runs(values.runs, annual)
    warn_of_jumps(values.runs, list(plan.runs.values()), annual)
    return Samples(
        values=values.matrix if values.matrix.space.folder else values.matrix.moved_to_memory(),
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
