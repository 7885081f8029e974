"""Plan the reading of a daily record: its variables, years and cells, and where each day lies."""

import threading
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.core.calendars import GREGORIAN, step_edges
from emulator.core.grid import Grid
from emulator.core.messages import EmulatorError, listing, option, track
from emulator.core.samples import Variable
from emulator.core.scratch import ScratchArray, scratch_space
from emulator.core.threads import Pool
from emulator.core.units import is_temperature
from emulator.core.variables import MAXIMUM, MEAN, MINIMUM, RAIN, TEMPERATURES, role_of
from emulator.core.version import __version__
from emulator.days.scores import encode, fade_seam, fill_gaps
from emulator.days.weather import Block, WeatherHeader, as_block
from emulator.generate.request import daily_units
from emulator.io.runs.cells import point_orders
from emulator.io.runs.checks import Survey
from emulator.io.runs.fields import Field, Order, file_names
from emulator.io.runs.gaps import (
    MOST_MISSING,
    choose_years,
    grid_with_data,
    in_units,
    read_surveyed,
    sample_steps,
)
from emulator.io.runs.reader import gather
from emulator.io.runs.reading import Reading
from emulator.io.runs.runs import one_esm
from emulator.io.runs.slabs import reading_pool, split_steps
from emulator.io.runs.sources import list_groups
from emulator.io.runs.timeline import Timeline, join_steps
from emulator.io.runs.variables import (
    Extent,
    common_units,
    describe_variable,
    find_kind,
    is_like_rain,
    needs_clipping,
)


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


# --- Read a daily record's values, and turn them into the blocks of a weather.
#
# Files hold one day after another, but a table needs all of a cell's days. So each variable is read
# once into a scratch file that is ordered by tile, and memory does not grow with the record.

TURNED_DAYS = 32  # transposed at a time, so that they stay in the processor's cache
MOST_DISORDER = 0.2  # the share of days on which the temperatures may be out of order


def header_of(plan: RecordPlan) -> WeatherHeader:
    """Describe the weather of a record. Where it has no mean temperature, the midpoint serves."""
    variables = [series.variable for series in plan.series]
    roles = [series.role for series in plan.series]
    hidden_mean = MEAN not in roles and MINIMUM in roles and MAXIMUM in roles
    if hidden_mean:
        variables.insert(0, replace(variables[0], name=MEAN, long_name=""))
        roles.insert(0, MEAN)
    provenance = {"files": list(plan.files), "notes": [], "package_version": __version__}
    return WeatherHeader(
        tuple(variables),
        tuple(roles),
        hidden_mean,
        plan.grid,
        plan.years,
        plan.calendar,
        provenance,
    )


def _by_cell(values: Array) -> Array:
    """Turn (days, cells) into (cells, days)."""
    turned = np.empty(values.shape[::-1], "f4")
    for first in range(0, len(values), TURNED_DAYS):
        turned[:, first : first + TURNED_DAYS] = values[first : first + TURNED_DAYS].T
    return turned


class RecordReader:
    """Yields a weather's blocks, and keeps what it learns about the values on the way."""

    def __init__(self, plan: RecordPlan, header: WeatherHeader, reading: Reading) -> None:
        self.plan = plan
        self.header = header
        self.reading = reading
        self.incomplete = np.zeros(header.grid.size, bool)  # cells that are to be dropped
        self.survey = Survey(header.grid)
        self._counts: dict[tuple[str, str], int] = {}  # of mended values, by variable and cause
        self._lock = threading.Lock()

    def blocks(self) -> Iterator[Block]:
        temperatures = [series for series in self.plan.series if series.role in TEMPERATURES]
        others = [[series] for series in self.plan.series if series.role not in TEMPERATURES]
        groups = [temperatures, *others] if temperatures else others
        with reading_pool(self.reading) as pool:
            for group in groups:
                yield from self._blocks_of(group, pool)
        self.survey.warn_of_oddities()
        self._note_mended_values()
        self._note_dropped_cells()
        self.header.provenance["notes"] = list(self.reading.notes())

    def _blocks_of(self, group: list[Series], pool: Pool) -> Iterator[Block]:
        """Read variables that are coded together, and yield their blocks tile by tile."""
        shape = (self.header.days, len(group), 1, self.header.grid.size)
        with closing(scratch_space(4 * prod(shape), "Learning this weather")) as space:
            days = ScratchArray(space, shape, self.header.tile_width)
            for column, series in enumerate(group):
                self._read(pool, series, days, column)
            tiles = range(len(self.header.tiles))
            coded = pool.map(partial(self._encode, group, days), tiles)
            for blocks in track(coded, "Learning", len(tiles)):
                yield from blocks

    def _read(self, pool: Pool, series: Series, days: ScratchArray, column: int) -> None:
        line = series.line
        slabs = split_steps(line)

        def read_slab(steps: Array) -> Array:
            values = read_surveyed(line.only(steps), self.plan.order, self.survey)
            values = in_units(values, line.field_at(steps[0]), series.variable.units)
            day = series.day[steps]
            whole = np.full((day[-1] - day[0] + 1, 1, values.shape[1]), np.nan, "f4")
            whole[day - day[0], 0] = values
            days.put(column, day[0], np.arange(values.shape[1]), whole)
            return np.array([np.fmin.reduce(values, None), np.fmax.reduce(values, None)])

        extents = track(pool.map(read_slab, slabs), f"Reading {line.name}", len(slabs))
        self._check_limits(series.variable, list(extents))

    def _check_limits(self, variable: Variable, extents: list[Array]) -> None:
        """Refuse values far past the limits, given the least and greatest of each slab."""
        extent = Extent(float(np.nanmin(extents)), float(np.nanmax(extents)))
        lowest, highest = self.survey.holders_of_extremes(variable.name)
        needs_clipping(variable.kind, extent, variable.units, lowest, highest, self.reading)

    def _encode(self, group: list[Series], read: ScratchArray, tile: int) -> list[Block]:
        header = self.header
        cells = header.tiles[tile]
        values = {one.role: _by_cell(read.take(n, cells)[:, 0]) for n, one in enumerate(group)}
        if header.hidden_mean and MINIMUM in values:
            values[MEAN] = (values[MINIMUM] + values[MAXIMUM]) / 2
        # The extremes are kept as their distances from the mean, so that they stay in order.
        if MEAN in values and MINIMUM in values:
            values[MINIMUM] = values[MEAN] - values[MINIMUM]
        if MEAN in values and MAXIMUM in values:
            values[MAXIMUM] -= values[MEAN]
        blocks = []
        for role, days in values.items():
            self._mend(role, days, cells)
            coded = encode(days, header.month, header.stored_kind(role))
            blocks.append(as_block(header, header.roles.index(role), tile, coded))
        return blocks

    def _mend(self, role: str, days: Array, cells: slice) -> None:
        """Make days (cells, days) whole, within their limits, and smooth across the seam."""
        header = self.header
        kind = header.stored_kind(role)
        missing = np.isnan(days)
        if missing.any():
            hopeless = self._too_incomplete(role, missing, cells)
            days[hopeless] = np.clip(0, kind.lowest, kind.highest)
            self._count(role, "missing", missing[~hopeless])
            fill_gaps(days, header.month, len(header.years), bridge=role == MEAN)
        if header.is_distance(role):
            self._count(role, "disorder", days < 0)
        np.clip(days, kind.lowest, kind.highest, out=days)
        # Rain hardly follows from the day before, and blending would turn dry days into drizzle.
        if not (role == RAIN or is_like_rain(header.variable(role))):
            fade_seam(days)

    def _too_incomplete(self, role: str, missing: Array, cells: slice) -> Array:
        """Mark the cells that lack too many days, in all or in one calendar month."""
        header = self.header
        share = missing.mean(1)
        by_month = np.array([missing[:, header.month == month].mean(1) for month in range(12)])
        hopeless = (share > MOST_MISSING) | (by_month.max(0) > 0.5)
        if hopeless.any() and not self.reading.drop_incomplete:
            row = hopeless.argmax()
            place = header.grid.place(header.grid.index[cells][row])
            raise EmulatorError(
                f"{self._describe(role)} lacks {share[row]:.0%} of its days at {place}, and "
                f"{by_month[:, row].max():.0%} of one calendar month's. The limits are "
                f"{MOST_MISSING:.0%} and 50%. Choose other {option('years')}, or drop such cells "
                f"with {option('drop_incomplete')}."
            )
        self.incomplete[cells] |= hopeless
        return np.asarray(hopeless)

    def _describe(self, role: str) -> str:
        """Name a variable with its first file. A midpoint has the gaps of the other two."""
        series = next((s for s in self.plan.series if s.role == role), self.plan.series[0])
        return f"{series.line.fields[0].source.name}: {series.variable.name}"

    def _count(self, role: str, cause: str, marked: Array) -> None:
        count = np.count_nonzero(marked)
        with self._lock:
            self._counts[role, cause] = self._counts.get((role, cause), 0) + int(count)

    def _note_mended_values(self) -> None:
        header = self.header
        for (role, cause), count in self._counts.items():
            if not count or role not in header.offered:
                continue
            share = count / (header.days * header.grid.size)
            values = f"{count:,} of its values ({100 * share:.2g}%)"
            if cause == "missing":
                text = f"{values} were missing, and were filled in from other days."
            elif share <= MOST_DISORDER:
                text = f"{values} lay on the wrong side of the mean, and were set to it."
            else:
                raise EmulatorError(
                    f"{self._describe(role)} lies on the wrong side of the mean temperature on "
                    f"{share:.0%} of days. Check that the minimum, mean and maximum are not "
                    f"swapped, and their {option('units')}."
                )
            self.reading.note(header.variable(role).name, text)

    def _note_dropped_cells(self) -> None:
        if self.incomplete.all():
            raise EmulatorError(
                f"Every cell lacks over {MOST_MISSING:.0%} of its days, or half of one calendar "
                f"month's. Choose other {option('years')} or {option('variables')}."
            )
        if self.incomplete.any():
            dropped = self.incomplete.sum()
            self.reading.note("The grid", f"dropped {dropped:,} cells that lack too many days.")
