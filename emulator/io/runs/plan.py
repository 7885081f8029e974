"""From sources to a plan of what to read: files, fields, runs, timelines and cells.

A model's runs must be whole, so their years and cells are settled here. A *record*, from which a
weather is learnt or to which an emulator is adjusted, may have gaps, as any station's does. Its
years are those that it mostly has, and its cells show only when it is read.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.core.calendars import GREGORIAN
from emulator.core.messages import EmulatorError, counted, listing, option, track
from emulator.core.samples import FEWEST_SAMPLES, Variable
from emulator.core.units import is_temperature
from emulator.core.variables import daily_extreme
from emulator.core.years import covers, span_text
from emulator.io.runs.cells import Cells, find_cells, point_orders
from emulator.io.runs.fields import Field, described, file_names
from emulator.io.runs.formulas import stored_lines
from emulator.io.runs.matching import held_out_names, named_as
from emulator.io.runs.observed import open_observed
from emulator.io.runs.reading import Reading
from emulator.io.runs.renaming import with_true_names
from emulator.io.runs.runs import Pieces, check_complete, find_runs, one_esm, runs_by_hand
from emulator.io.runs.scanning import scan
from emulator.io.runs.sources import Groups, Source, open_groups
from emulator.io.runs.timeline import Timeline, common_years, join, join_steps, months_per_year
from emulator.io.runs.variables import (
    check_can_be_averaged,
    common_units,
    find_temperature,
)

FEWEST_YEARS = 10  # of a record
MOST_MISSING = 0.1  # the share of a cell's values, or of a year's steps, that a record may lack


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
    units: dict[str, str]  # by variable, the temperature first: those that values are brought to
    calendar: str
    cells: Cells
    sources: list[Source]  # with those that hold only areas
    # Of a model's runs:
    months: int = 12
    scenarios: tuple[str, ...] = ()  # of each run
    temperature: str | None = None
    others: frozenset[str] = frozenset()  # variables in the files that were not asked for
    esm: str = ""
    # Of a record:
    years: range = range(0)
    differences: frozenset[str] = frozenset()  # of temperatures, though their files may not say so

    @property
    def lines(self) -> list[Timeline]:
        """The timelines of the first run, which is a record's only one."""
        return next(iter(self.runs.values()))

    @property
    def files(self) -> tuple[str, ...]:
        return file_names(self.fields)

    @property
    def origins(self) -> tuple[dict[str, str], ...]:
        """Where the files and stores came from that were fetched, as a model records it."""
        return tuple(source.origin._asdict() for source in self.sources if source.origin)

    @property
    def fields(self) -> list[Field]:
        return _fields_of(self.runs)

    @property
    def described(self) -> str:
        """Name the data in a message."""
        return described(self.fields) if self.years else listing(self.files or self.runs, 3)


def _fields_of(runs: dict[str, list[Timeline]]) -> list[Field]:
    """List each field once, those of the first run first."""
    lines = [line for run in runs.values() for line in run]
    return list(dict.fromkeys(field for line in lines for field in line.fields))


def gather(
    groups: Groups, reading: Reading, emulated: Sequence[Variable] = (), with_tables: bool = True
) -> Gathered:
    """Open the files, and sort their fields into runs.

    emulated: an emulator's variables, if the runs are to have just those, under its names.
    with_tables: whether the files may be station tables, as those of observations may.
    """
    if with_tables:
        opened, reading = open_observed(groups, reading)
    else:
        opened = open_groups(groups, reading)
    opened = with_true_names(opened, reading)
    sources = list(dict.fromkeys(source for group in opened.values() for source in group))
    if emulated:
        reading = replace(reading, variables=held_out_names(emulated, sources), kinds={})
    scanned = {source: scan(source, reading) for source in track(sources, "Looking")}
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
    if emulated:
        runs = named_as(emulated, runs, reading)
    return Gathered(dict(sorted(runs.items())), sources, offered)


def _check_names(reading: Reading, offered: set[str], sources: list[Source]) -> None:
    """Refuse an option that would have no effect, as it is probably misspelt."""
    variables = {name for source in sources for name in source.names}
    variables |= {name for source in sources for name in source.old_names.values()}
    dimensions = {dim for source in sources for dim in source.data.sizes}
    unknown_by_option = {
        "variables": set() if reading.held_out else set(reading.variables) - offered,
        "temperature": {reading.temperature} - offered if reading.temperature else set(),
        "kinds": set(reading.kinds) - offered,
        "units": set(reading.units) - variables,
        "axes": set(reading.axes.values()) - variables - dimensions,
    }
    for name, unknown in unknown_by_option.items():
        if unknown:
            raise EmulatorError(
                f"{option(name)} names {listing(sorted(unknown))}, which no file has. "
                f"The variables are {listing(sorted(offered), 20)}."
            )


def check_enough(count: int, place: str) -> None:
    if count < FEWEST_SAMPLES:
        raise EmulatorError(
            f"The training data ({place}) is too short: it has "
            f"{counted(count, 'distinct whole year')}, and at least {FEWEST_SAMPLES} years are "
            "needed."
        )


def _check_extremes(lines: list[Timeline]) -> None:
    """The mean of each hour's maximum is about the mean temperature, and not the day's maximum."""
    for line in stored_lines(lines):
        if line.step < 1 and daily_extreme(line.fields[0].role):
            raise EmulatorError(
                f"{described(line.fields)}: {line.name} holds the extremes of every "
                f"{counted(round(24 * line.step), 'hour')}, whose mean is not that of the days' "
                "extremes. Take each day's extreme first, as `cdo daymin` and `cdo daymax` do, or "
                f"leave it out with {option('variables')}."
            )


def _note_calendars(fields: list[Field], reading: Reading) -> None:
    kept = fields[0].time.calendar
    for field in fields:
        own = field.time.calendar
        if own != kept and {own, kept} != GREGORIAN:
            reading.note(field.source.name, f"its calendar is {own}; output uses {kept}.")


def make_plan(groups: Groups, reading: Reading, emulated: Sequence[Variable] = ()) -> Plan:
    """Decide what to read, and refuse early what cannot be trained on."""
    gathered = gather(groups, reading, emulated, with_tables=reading.held_out)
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
        _check_extremes(lines)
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
    months = months_per_year([line for lines in runs.values() for line in lines], reading)
    for field in fields:
        check_can_be_averaged(field, months)
    return Plan(
        runs=runs,
        scenarios=tuple(pieces.scenario for pieces in gathered.runs.values()),
        units=units,
        temperature=temperature,
        others=frozenset(gathered.offered - set(names)),
        months=months,
        cells=find_cells(fields, next(iter(runs.values())), gathered.sources, reading),
        esm=esm,
        calendar=fields[0].time.calendar,
        sources=gathered.sources,
    )


def only_points(plan: Plan, points: Array) -> Plan:
    """Narrow a plan to the cells among the marked points of its grid."""
    grid = plan.cells.grid
    kept = grid.only(np.flatnonzero(points.ravel()[grid.index]))
    return replace(plan, cells=replace(plan.cells, grid=kept))


def only_temperature(plan: Plan, reading: Reading) -> Plan:
    """Narrow a plan to annual means of its temperature, at all the cells where that has data."""
    runs = {run: lines[:1] for run, lines in plan.runs.items()}
    first_run = next(iter(runs.values()))
    name = first_run[0].name
    cells = find_cells(_fields_of(runs), first_run, plan.sources, reading)
    return replace(plan, runs=runs, units={name: plan.units[name]}, months=1, cells=cells)


def plan_record(
    lines: list[Timeline],
    units: dict[str, str],
    wanted: range | None,
    purpose: str,
    gathered: Gathered,
    reading: Reading,
) -> Plan:
    """Plan the reading of a record's timelines, in the years wanted or else all that they share.

    purpose: what needs the record, such as "A weather".
    """
    _check_extremes(lines)
    years = _choose_years(lines, wanted, purpose, reading)
    lines = [line.during(years) for line in lines]
    for line in lines:
        if not len(line.month):
            raise EmulatorError(
                f"{described(line.fields)}: {line.name} has no time steps in {span_text(years)}. "
                f"Add their file, or choose other {option('years')}."
            )
    runs = {"record": lines}
    fields = _fields_of(runs)
    cells = Cells(fields[0].grid, point_orders(fields), masks={})
    return Plan(runs, units, fields[0].time.calendar, cells, gathered.sources, years=years)


def record_line(name: str, gathered: Gathered, reading: Reading) -> Timeline:
    """Join the steps of one variable of a record, gaps and all. It may have a source of its own."""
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


def _mostly_whole_years(line: Timeline) -> range:
    """Return the years from the first to the last that lacks no more than a few steps."""
    years, counts = np.unique(line.month // 12, return_counts=True)
    whole = years[counts * line.step >= (1 - MOST_MISSING) * 365].tolist()
    return range(whole[0], whole[-1] + 1) if whole else range(0)


def _choose_years(
    lines: Sequence[Timeline], wanted: range | None, purpose: str, reading: Reading
) -> range:
    record = f"record ({described(field for line in lines for field in line.fields)})"
    spans = [_mostly_whole_years(line) for line in lines]
    held = range(max(span.start for span in spans), min(span.stop for span in spans))
    if held and wanted and not covers(held, wanted):
        raise EmulatorError(
            f"The {record} has the whole years {span_text(held)}, which do not cover "
            f"{span_text(wanted)}. Choose among them with {option('years')}."
        )
    years = wanted if held and wanted else held
    if len(years) < FEWEST_YEARS:
        has_enough = len(held) >= FEWEST_YEARS
        remedy = f"Choose more with {option('years')}." if has_enough else "Give a longer record."
        raise EmulatorError(
            f"{purpose} needs at least {FEWEST_YEARS} years, and the {record} gives {len(years)} "
            f"that are whole in all its variables. {remedy}"
        )
    for line in lines:
        if not wanted and line.years != years:
            reading.note(line.name, f"kept {span_text(years)}, which all variables have whole.")
    return years
