"""Plan the reading of a daily record: its variables, years and cells, and where each day lies."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emulator.base.arrays import Array
from emulator.base.messages import EmulatorError, listing
from emulator.domain.calendars import GREGORIAN, step_edges
from emulator.domain.days import daily_units
from emulator.domain.grid import Grid
from emulator.domain.roles import MEAN, TEMPERATURES, role_of
from emulator.domain.samples import Variable
from emulator.domain.units import is_temperature
from emulator.io.flags import option
from emulator.io.runs.cells import point_orders
from emulator.io.runs.fields import Field, file_names
from emulator.io.runs.gaps import choose_years, grid_with_data, sample_steps
from emulator.io.runs.kinds import Extent, find_kind
from emulator.io.runs.models import one_esm
from emulator.io.runs.opening import list_groups
from emulator.io.runs.reader import gather
from emulator.io.runs.reading import Reading
from emulator.io.runs.space import Order
from emulator.io.runs.timeline import Timeline, join_steps
from emulator.io.runs.variables import common_units, describe_variable


class Series(NamedTuple):
    """One variable of a record, and where its days are stored."""

    variable: Variable
    role: str
    line: Timeline
    day: Array  # (steps,) each step's place among the record's days


@dataclass(frozen=True, eq=False)
class RecordPlan:
    series: tuple[Series, ...]  # the temperatures first
    years: range
    calendar: str
    grid: Grid  # its cells are the points at which every variable has data
    order: dict[Grid, Order]  # where those of `grid` lie among the points of each file
    files: tuple[str, ...]


def plan_record(sources: object, years: range | None, reading: Reading) -> RecordPlan:
    gathered = gather(list_groups(sources), reading)
    runs = gathered.runs
    if len(runs) > 1:
        raise EmulatorError(
            f"The files hold {len(runs)} runs ({listing(runs, 4)}), but a weather is learnt from "
            "one record. Give the files of one run, or select one member."
        )
    ((run, pieces),) = runs.items()
    fields = pieces.fields
    one_esm(fields)
    for field in fields:
        _check_daily(field)
    roles = _roles(fields, reading)
    lines = {name: join_steps(pieces.of_variable(name), run, reading) for name in roles}
    calendar = _one_calendar(fields)
    years = choose_years(list(lines.values()), years, "A weather", reading)
    if calendar == "proleptic_gregorian" and years.start > 1582:
        calendar = "standard"  # the same days, so the same weather
    lines = {name: line.during(years) for name, line in lines.items()}
    days = {name: _days(line, years, calendar) for name, line in lines.items()}
    for name, line in lines.items():
        _refuse_absent_file(line, days[name])

    order = point_orders(fields)
    units = _units(lines, roles)
    samples = {name: sample_steps(line, order, units[name]) for name, line in lines.items()}
    grid = grid_with_data(fields[0], samples, gathered.sources, reading)
    series = []
    for name, line in lines.items():
        extent = Extent(float(np.nanmin(samples[name])), float(np.nanmax(samples[name])))
        kind = find_kind(line.fields[0], units[name], extent, reading)
        variable = describe_variable(line.fields[0], units[name], kind, extent.greatest)
        series.append(Series(variable, roles[name], line, days[name]))
    return RecordPlan(tuple(series), years, calendar, grid, order, file_names(fields))


def _check_daily(field: Field) -> None:
    spacing = field.time.spacing or 1
    if abs(spacing - 1) > 0.01:
        remedy = "Give daily files." if spacing > 1 else "Make daily values of them first."
        raise EmulatorError(
            f"{field.source.name}: the steps of {field.name} are {spacing:.3g} days apart, but a "
            f"weather is learnt from days. {remedy}"
        )


def _roles(fields: list[Field], reading: Reading) -> dict[str, str]:
    """Return each variable's role, with the temperatures first."""
    roles: dict[str, str] = {}
    for name in sorted({field.name for field in fields}):
        role = MEAN if name == reading.temperature else role_of(name)
        if role == MEAN and reading.temperature not in (None, name):
            role = f"other {name}"
        if other := next((other for other in roles if roles[other] == role), None):
            raise EmulatorError(
                f"{other} and {name} both seem to be {role}. Choose one with {option('variables')}."
            )
        roles[name] = role
    rank = {role: place for place, role in enumerate(TEMPERATURES)}
    return dict(sorted(roles.items(), key=lambda item: rank.get(item[1], len(rank))))


def _one_calendar(fields: list[Field]) -> str:
    by_calendar = {field.time.calendar: field.source.name for field in fields}
    if len(by_calendar) > 1 and set(by_calendar) != GREGORIAN:
        examples = (f"{file} ({calendar})" for calendar, file in by_calendar.items())
        raise EmulatorError(
            f"A weather's days must share one calendar, and these do not: {listing(examples)}. "
            f"If a label is wrong, use {option('calendar')}."
        )
    return "standard" if len(by_calendar) > 1 else fields[0].time.calendar


def _days(line: Timeline, years: range, calendar: str) -> Array:
    """Number a timeline's steps from the first day of `years`."""
    day_of_month = np.empty(len(line.month), int)
    for piece, field in enumerate(line.fields):
        by_position = np.zeros(field.time.position.max() + 1, int)
        by_position[field.time.position] = np.floor(field.time.day)
        own = line.piece == piece
        day_of_month[own] = by_position[line.position[own]]
    month = line.periods(years, 12)
    edges = step_edges(years, 12, calendar)[0].astype(int)
    return np.asarray(np.minimum(edges[month] + day_of_month, edges[month + 1] - 1))


def _refuse_absent_file(line: Timeline, day: Array) -> None:
    """A long gap inside a file is a station's own, but one between two files is a lost file."""
    gaps = np.flatnonzero((np.diff(day) > 28) & (np.diff(line.piece) != 0))
    if len(gaps):
        step = gaps[0]
        raise EmulatorError(
            f"{day[step + 1] - day[step] - 1} days of {line.name} are missing between "
            f"{line.field_at(step).source.name} and {line.field_at(step + 1).source.name}. Add "
            f"their file, or keep to one side with {option('years')}."
        )


def _units(lines: dict[str, Timeline], roles: dict[str, str]) -> dict[str, str]:
    """Choose each variable's units. The temperatures share theirs, as they are subtracted."""
    units = {name: common_units(line.fields) for name, line in lines.items()}
    temperatures = [name for name in lines if roles[name] in TEMPERATURES]
    for name, line in lines.items():
        file = line.fields[0].source.name
        if name in temperatures and not is_temperature(units[name]):
            raise EmulatorError(
                f"{file}: {name} is in {units[name]!r}, not K, degC or degF. Give its units with "
                f"{option('units', f'{name}=UNITS')}."
            )
        if any(daily_units(field.units) != field.units for field in line.fields):
            raise EmulatorError(
                f"{file}: {name} is in {units[name]!r}, which cannot be right for days. Give its "
                f"units with {option('units', f'{name}=mm/day')}."
            )
    return {name: units[temperatures[0] if name in temperatures else name] for name in units}
