"""Read a daily record, and turn its days into the blocks of a weather."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from emulator.core.arrays import Array
from emulator.core.calendars import GREGORIAN
from emulator.core.messages import EmulatorError, listing, option, track
from emulator.core.units import daily_units, is_temperature
from emulator.core.variables import MAXIMUM, MEAN, MINIMUM, SUNLIGHT, TEMPERATURES
from emulator.core.version import __version__
from emulator.days import nature
from emulator.days.scores import encode, fill_gaps
from emulator.days.weather import Block, WeatherHeader, WeatherInScratch, WeatherStore, as_block
from emulator.io.runs.checks import MOST_DISORDER
from emulator.io.runs.fields import Field
from emulator.io.runs.matching import record_roles
from emulator.io.runs.plan import Plan, gather, plan_record, record_line
from emulator.io.runs.reading import Reading
from emulator.io.runs.record import Record, day_numbers
from emulator.io.runs.runs import one_esm
from emulator.io.runs.sources import list_groups
from emulator.io.runs.survey import ODD_VALUES
from emulator.io.runs.timeline import Timeline
from emulator.io.runs.variables import (
    common_units,
    describe_variable,
    find_kind,
    needs_clipping,
)

TURNED_DAYS = 32  # transposed at a time, so that they stay in the processor's cache


def learn_weather(sources: object, years: range | None, reading: Reading) -> WeatherStore:
    with open_record(sources, years, reading) as (record, header):
        return WeatherInScratch(header, _Coder(record, header, reading).blocks())


@contextmanager
def open_record(
    sources: object, years: range | None, reading: Reading
) -> Iterator[tuple[Record, WeatherHeader]]:
    """Read a daily record into scratch space, and describe it as a weather."""
    plan, roles = _plan(sources, years, reading)
    with closing(Record(plan, reading, as_days=True)) as record:
        yield record, _header(record, roles, reading)


def _plan(sources: object, years: range | None, reading: Reading) -> tuple[Plan, dict[str, str]]:
    """Return the plan, and the role of each of its variables. The temperatures come first."""
    gathered = gather(list_groups(sources), reading)
    runs = gathered.runs
    if len(runs) > 1:
        raise EmulatorError(
            f"The files hold {len(runs)} runs ({listing(runs, 4)}), but a weather is learnt from "
            "one record. Give the files of one run, or select one member."
        )
    fields = gathered.fields
    one_esm(fields)
    for field in fields:
        _check_daily(field)
    roles, runs = record_roles(runs, reading)
    gathered = gathered._replace(runs=runs)
    lines = {name: record_line(name, gathered, reading) for name in roles}
    calendar = _one_calendar(fields)
    units = _units(lines, roles)
    plan = plan_record(list(lines.values()), units, years, "A weather", gathered, reading)
    if calendar == "proleptic_gregorian" and plan.years.start > 1582:
        calendar = "standard"  # the same days, so the same weather
    for line in plan.lines:
        _refuse_absent_file(line, day_numbers(line, plan.years, calendar))
    return replace(plan, calendar=calendar), roles


def _check_daily(field: Field) -> None:
    spacing = field.time.spacing or 1
    if abs(spacing - 1) > 0.01:
        remedy = "Give daily files." if spacing > 1 else "Make daily values of them first."
        raise EmulatorError(
            f"{field.source.name}: the steps of {field.name} are {spacing:.3g} days apart, but a "
            f"weather is learnt from days. {remedy}"
        )


def _one_calendar(fields: list[Field]) -> str:
    by_calendar = {field.time.calendar: field.source.name for field in fields}
    if len(by_calendar) > 1 and set(by_calendar) != GREGORIAN:
        examples = (f"{file} ({calendar})" for calendar, file in by_calendar.items())
        raise EmulatorError(
            f"A weather's days must share one calendar, and these do not: {listing(examples)}. "
            f"If a label is wrong, use {option('calendar')}."
        )
    return "standard" if len(by_calendar) > 1 else fields[0].time.calendar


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


def _header(record: Record, named_roles: dict[str, str], reading: Reading) -> WeatherHeader:
    """Describe the weather of a record. Where it has no mean temperature, the midpoint serves."""
    plan = record.plan
    variables = []
    for line in plan.lines:
        units, extent = plan.units[line.name], record.extents[line.name]
        kind = find_kind(line.fields[0], units, extent, reading)
        lowest, highest = record.reader.survey.holders_of_extremes(line.name)
        needs_clipping(kind, extent, units, lowest, highest, reading)
        variables.append(describe_variable(line.fields[0], units, kind, extent.greatest))
    roles = list(named_roles.values())
    hidden_mean = MEAN not in roles and MINIMUM in roles and MAXIMUM in roles
    if hidden_mean:
        variables.insert(0, replace(variables[0], name=MEAN, long_name=""))
        roles.insert(0, MEAN)
    provenance: dict[str, object] = {
        "files": list(plan.files),
        "notes": [],
        "package_version": __version__,
    }
    provenance |= {"origins": list(plan.origins)} if plan.origins else {}
    return WeatherHeader(
        tuple(variables),
        tuple(roles),
        hidden_mean,
        record.grid,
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


class _Coder:
    """Yields a weather's blocks, and counts the values that it mends on the way."""

    def __init__(self, record: Record, header: WeatherHeader, reading: Reading) -> None:
        self.record = record
        self.header = header
        self.reading = reading
        # The timeline of each role. A hidden mean has none.
        self._lines = dict(zip(header.offered, record.plan.lines, strict=True))
        self._counts: dict[tuple[str, str], int] = {}  # of mended values, by variable and cause
        self._lock = threading.Lock()

    def blocks(self) -> Iterator[Block]:
        temperatures = [role for role in self._lines if role in TEMPERATURES]
        others = [[role] for role in self._lines if role not in TEMPERATURES]
        tiles = range(len(self.header.tiles))
        with self.record.reader.pool() as pool:
            for group in [temperatures, *others] if temperatures else others:
                coded = pool.map(partial(self._encode, group), tiles)
                for blocks in track(coded, "Learning", len(tiles)):
                    yield from blocks
        self._note_mended_values()
        self.header.provenance["notes"] = list(self.reading.notes())
        if used := self.reading.accepted.used:
            self.header.provenance["accepted"] = sorted(used)

    def _encode(self, roles: list[str], tile: int) -> list[Block]:
        """Code one tile of variables that belong together."""
        header = self.header
        cells = header.tiles[tile]
        values = {role: _by_cell(self.record.take(self._lines[role].name, cells)) for role in roles}
        if header.hidden_mean and MINIMUM in values:
            values[MEAN] = (values[MINIMUM] + values[MAXIMUM]) / 2
        # The extremes are kept as their distances from the mean, so that they stay in order.
        if MEAN in values and MINIMUM in values:
            values[MINIMUM] = values[MEAN] - values[MINIMUM]
        if MEAN in values and MAXIMUM in values:
            values[MAXIMUM] -= values[MEAN]
        blocks = []
        for role, days in values.items():
            self._mend(role, days)
            if nature.is_sunlight(header, role):
                self._check_sunlight(days, cells)
            coded = encode(days, header.month, header.stored_kind(role))
            blocks.append(as_block(header, header.roles.index(role), tile, coded))
        return blocks

    def _mend(self, role: str, days: Array) -> None:
        """Make days (cells, days) whole, and keep them within their limits."""
        header = self.header
        kind = header.stored_kind(role)
        missing = np.isnan(days)
        if missing.any():
            self._count(role, "missing", missing)
            fill_gaps(days, header.month, len(header.years), bridge=role == MEAN)
        if header.is_distance(role):
            self._count(role, "disorder", days < 0)
        np.clip(days, kind.lowest, kind.highest, out=days)

    def _check_sunlight(self, days: Array, cells: slice) -> None:
        """Refuse days (cells, days) whose seasons cannot be those of their latitude."""
        header = self.header
        grid = header.grid
        normal = np.stack([days[:, header.month == month].mean(1) for month in range(12)], 1)
        too_bright = np.flatnonzero(nature.outshines_the_sun(header, grid.lat[cells], normal))
        if len(too_bright):
            name = self._lines[SUNLIGHT].name
            self.reading.accepted.refuse_unless(
                ODD_VALUES,
                f"{self._describe(SUNLIGHT)} is on average more than reaches the top of the "
                f"atmosphere, in some season at {grid.place(grid.index[cells][too_bright[0]])}. "
                "Check the latitude and its sign, and that the values are means over 24 hours in "
                f"{header.variable(SUNLIGHT).units}: {option('units', f'{name}=UNITS')}.",
            )

    def _describe(self, role: str) -> str:
        line = self._lines[role]
        return f"{line.fields[0].source.name}: {line.name}"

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
