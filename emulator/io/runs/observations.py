"""Plan the reading of observations: which variable is which, in what years, and at which cells.

Each variable may come from a source of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from emulator.base.messages import EmulatorError, listing
from emulator.domain.days import daily_units
from emulator.domain.grid import Grid
from emulator.domain.roles import MEAN, role_of
from emulator.domain.samples import Variable
from emulator.domain.units import conversion
from emulator.domain.years import span_text
from emulator.io.flags import option
from emulator.io.runs.cells import point_orders
from emulator.io.runs.fields import described, file_names
from emulator.io.runs.gaps import ANY_MONTHS, choose_years, grid_with_data, sample_steps
from emulator.io.runs.opening import list_groups
from emulator.io.runs.reader import Gathered, gather
from emulator.io.runs.reading import Reading
from emulator.io.runs.space import Order
from emulator.io.runs.timeline import ANNUAL, Timeline, join_steps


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
