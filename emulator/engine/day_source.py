"""Days as a source: an emulator's monthly members, filled in with a weather.

The smooth curve through a year's first and last month leans on the months beside them. So the
monthly members are made for a year more on either side, wherever the driver has it, and a window's
days are those of a longer run.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from emulator.base.arrays import Array
from emulator.base.resources import Pool
from emulator.domain.request import OutputField, Request
from emulator.domain.roles import TEMPERATURES
from emulator.domain.units import conversion, is_difference
from emulator.engine import day_matching as matching
from emulator.engine.days import DayMaker, Output, month_lengths
from emulator.engine.walks import ALL_YEARS, BLOCK_BYTES, Source
from emulator.method.day_sequence import Route
from emulator.model.header import Header
from emulator.model.weather import WeatherStore

AHEAD_BYTES = BLOCK_BYTES / 2  # of one variable's monthly means, made at once on a walk by years


def monthly_request(model: Header, request: Request) -> Request:
    """Return the request for the means behind daily `request`, in the model's units and calendar.

    A mean temperature that was reduced away still shapes the days of the extremes.
    """
    assert request.days is not None
    assert request.driver is not None
    header = request.days.weather.header
    variables = model.stored_variables
    names = [variable.name for variable in variables]
    given = matching.match_roles(header, names)
    needed = {
        names.index(given[role])
        for output in request.fields
        for role in matching.roles_behind(header, header.roles[output.index], list(given))
    }
    fields = tuple(OutputField(i, variables[i], variables[i].units) for i in sorted(needed))
    # The phase methods give one fixed number of years.
    driver = request.driver.widened() if request.variability == "multipliers" else request.driver
    return replace(
        request,
        fields=fields,
        years=driver.years,
        calendar=model.calendar,
        driver=driver,
        days=None,
    )


@dataclass
class Ahead:
    """Monthly means that a walk by years has made before it needs them."""

    years: range = range(0)
    means: dict[str, Array] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Draw:
    route: Route
    monthly: Any  # the monthly source's own draw
    ahead: Ahead | None = None


class DaySource(Source):
    def __init__(self, request: Request, monthly: Source | None) -> None:
        """`monthly` serves the `monthly_request`. It is None if that asks for no variable."""
        assert request.days is not None
        self.request = request
        self.monthly = monthly
        self.weather: WeatherStore = request.days.weather
        cells = request.days.cells
        self.weather_cells = cells if request.cells is None else cells[request.cells]
        self.cells = len(self.weather_cells)
        self.noise_bytes = 4 * request.steps + (monthly.noise_bytes if monthly else 0)
        variables = [output.variable for output in monthly.request.fields] if monthly else []
        self.monthly_variables = variables
        names = [variable.name for variable in variables]
        header = self.weather.header
        matched = matching.match_roles(header, names)
        self.given = {role: names.index(name) for role, name in matched.items()}
        kinds = {
            role: matching.common_limits(header.variable(role), variables[position])
            for role, position in self.given.items()
            if role not in TEMPERATURES
        }
        self.maker = DayMaker(self.weather, request.calendar, kinds)

    def noise(self, member: int) -> Draw:
        return self.draw(member, self.monthly.noise(member) if self.monthly else None)

    def draw(self, member: int, monthly: Any) -> Draw:
        return Draw(self.maker.route(self.request.seed, member), monthly)

    def fill(
        self,
        pool: Pool,
        draws: Sequence[Draw],
        outs: Mapping[int, Array],
        places: Array,
        years: slice = ALL_YEARS,
        first_cell: int = 0,
    ) -> None:
        header = self.weather.header
        outputs = []
        for position, values in outs.items():
            wanted = self.request.fields[position]
            change = matching.daily_change(header.variables[wanted.index], wanted.units)
            outputs.append(Output(header.roles[wanted.index], *change, values))
        roles = {
            role
            for output in outputs
            for role in matching.roles_behind(header, output.role, list(self.given))
        }
        span = self.request.years[years]
        cells = slice(first_cell, first_cell + len(places))
        means = self._means_around(pool, draws, sorted(roles), span, cells)
        routes = [draw.route for draw in draws]
        self.maker.fill(pool, routes, means, outputs, self.weather_cells[cells], places, span)

    def by_years(
        self, pool: Pool, draw: Draw, field: int, multiple: int = 1
    ) -> Iterator[tuple[slice, Array]]:
        # A block may hold a single year of days, and unpacking the model for each would be slow.
        return super().by_years(pool, replace(draw, ahead=Ahead()), field, multiple)

    def _means_around(
        self, pool: Pool, draws: Sequence[Draw], roles: list[str], years: range, cells: slice
    ) -> dict[str, Array]:
        """Return the means that DayMaker takes, from those made ahead if there are any."""
        ahead = draws[0].ahead
        if ahead is None:
            return self._means(pool, draws, roles, years, cells)
        if years[-1] not in ahead.years:
            count = max(len(years), int(AHEAD_BYTES / (8 * 12 * self.cells)))
            ahead.years = range(years.start, min(years.start + count, self.request.years.stop))
            ahead.means = self._means(pool, draws, roles, ahead.years, cells)
        first = 12 * ahead.years.index(years.start)
        months = slice(first, first + 12 * len(years) + 2)
        return {role: values[:, months] for role, values in ahead.means.items()}

    def _means(
        self, pool: Pool, draws: Sequence[Draw], roles: list[str], years: range, cells: slice
    ) -> dict[str, Array]:
        """Make means (members, months, cells) from December before `years` to January after."""
        if self.monthly is None or not roles:
            return {}
        held = self.monthly.request.years
        made = range(max(years.start - 1, held.start), min(years.stop + 1, held.stop))
        count = cells.stop - cells.start
        outs = {
            self.given[role]: np.empty((len(draws), 12 * len(made), count), "f4") for role in roles
        }
        positions = slice(made.start - held.start, made.stop - held.start)
        monthly_draws = [draw.monthly for draw in draws]
        self.monthly.fill(pool, monthly_draws, outs, np.arange(count), positions, cells.start)

        # A total such as mm/month is over the months of the model's own calendar.
        lengths = month_lengths(years, self.monthly.request.calendar)
        first = 12 * (made.start - years.start + 1)
        means = {}
        for role in roles:
            old = self.monthly_variables[self.given[role]].units
            own = self.weather.header.variable(role)
            scale, offset = conversion(old, own.units, lengths, is_difference(own))
            values = np.full((len(draws), lengths.size, count), np.nan)
            values[:, first : first + 12 * len(made)] = outs.pop(self.given[role])
            values *= scale.reshape(-1, 1)
            values += offset
            means[role] = values[:, 11:-11]  # of the two outer years, the December and the January
        return means
