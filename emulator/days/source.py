"""Days as a source: an emulator's monthly members, filled in with a weather.

The smooth curve through a year's first and last month leans on the months beside them. So the
monthly members are made for a year more on either side, wherever the driver has it, and a window's
days are those of a longer run.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, product
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.core.calendars import step_days
from emulator.core.messages import warn
from emulator.core.threads import Pool
from emulator.core.units import conversion, is_difference
from emulator.core.variables import MAXIMUM, MEAN, MINIMUM, TEMPERATURES, Kind
from emulator.days import matching, method
from emulator.days.method import SPAN, Months, Record
from emulator.days.sequence import Route, real_days
from emulator.days.weather import WeatherHeader, WeatherStore
from emulator.generate.monthly import source_for
from emulator.generate.request import OutputField, Request, Stage
from emulator.generate.source import ALL_YEARS, BLOCK_BYTES, TASKS_PER_THREAD, Source
from emulator.model.header import Header
from emulator.model.store import Store

# --- The days of one tile of cells, in a few years of one member.
#
# Temperatures are fitted as they are stored: the mean, and the distances of the minimum and the
# maximum from it. A variable whose monthly means are not given keeps those of the record.

SIDES = {MINIMUM: -1, MAXIMUM: 1}  # of the mean temperature


class Tile:
    """Some cells in one tile of a weather. Each part of it is read when first needed, and once."""

    def __init__(self, store: WeatherStore, tile: int, rows: Array) -> None:
        self.store = store
        self.tile = tile
        self.rows = rows
        self._records: dict[str, Record] = {}
        self._spans: dict[str, set[int]] = {}

    def record(self, role: str, kind: Kind, spans: set[int]) -> Record:
        """Return a variable, with at least these spans of its days read."""
        header = self.store.header
        variable = header.roles.index(role)
        if role not in self._records:
            scores = np.empty((header.spans, header.tile_width, SPAN), "u1")
            tables = self.store.tables(variable, self.tile)
            limits = float(kind.lowest), float(kind.highest)
            self._records[role] = Record(scores, tables, header.month, self.rows, *limits)
            self._spans[role] = set()
        unread = sorted(spans - self._spans[role])
        self.store.read_scores(variable, self.tile, unread, self._records[role].scores)
        self._spans[role] |= spans
        return self._records[role]


@dataclass(frozen=True, eq=False)
class Stretch:
    """A few years of one member, with a month on either side."""

    months: slice  # among all the months that are being filled, and their margins
    days: slice  # among all the days that are being filled, without margins
    shifted: Months  # the real days that the member reads
    unshifted: Months  # the real days of the same dates
    spans: set[int]  # of the record, that hold both


class Piece:
    """The days of one tile in one stretch. Each variable is worked out once, when first needed."""

    def __init__(
        self,
        kinds: Mapping[str, Kind],
        tile: Tile,
        stretch: Stretch,
        given: Mapping[str, Array],
        pool: Pool,
    ) -> None:
        self.kinds = kinds
        self.tile = tile
        self.header = tile.store.header
        self.stretch = stretch
        self.given = given  # monthly means (cells, months)
        self.pool = pool
        self._fitted: dict[str, Array] = {}

    def days(self, role: str) -> Array:
        """Return a variable's days (cells, days), without the margins."""
        if self.header.is_distance(role):
            return np.asarray(self._stored(MEAN) + SIDES[role] * self._stored(role))
        return self._stored(role)

    def _stored(self, role: str) -> Array:
        """Return the days of a variable as it is stored, which may be as a distance."""
        if role not in self._fitted:
            months = self.stretch.shifted
            record = self._record(role)
            wanted = np.clip(self._wanted(role), record.lowest, record.highest)
            days = self.pool.scratch(f"days of {role}", (len(wanted), len(months.real)), "f8")
            if np.isinf(record.lowest):
                method.add_curve(record, months, wanted, days)
            else:
                shifting = not self.header.is_distance(role)
                method.shift_and_scale(record, months, wanted, shifting, days)
            self._fitted[role] = days[:, months.edges[1] : months.edges[-2]]
        return self._fitted[role]

    def _record(self, role: str) -> Record:
        return self.tile.record(role, self.kinds[role], self.stretch.spans)

    def _wanted(self, role: str) -> Array:
        """Return the monthly means (cells, months) of a variable as it is stored."""
        if role == MEAN:
            return self._wanted_mean_temperature()
        if role not in self.given:
            return self._real_means(role)
        if self.header.is_distance(role):
            return np.asarray(SIDES[role] * (self.given[role] - self._wanted_mean_temperature()))
        return self.given[role]

    def _wanted_mean_temperature(self) -> Array:
        """Where it is not given, place it relative to the other two as the record does."""
        given = self.given
        if MEAN in given:
            return given[MEAN]
        if MINIMUM in given and MAXIMUM in given:
            below = self._real_means(MINIMUM)
            whole = below + self._real_means(MAXIMUM)
            share = np.divide(below, whole, out=np.full_like(whole, 0.5), where=whole > 0)
            return np.asarray(given[MINIMUM] + share * (given[MAXIMUM] - given[MINIMUM]))
        for role, side in SIDES.items():
            if role in given:
                return np.asarray(given[role] - side * self._real_means(role))
        return self._real_means(MEAN)

    def _real_means(self, role: str) -> Array:
        """Return the means of the record's own months, so that the shift moves no season."""
        months = self.stretch.unshifted
        means = np.empty((len(self.tile.rows), len(months.edges) - 1))
        method.real_means(self._record(role), months, means)
        return means


# --- From monthly means to days: one tile of the weather, one member and a few years at a time.

BATCH_VALUES = 2**18  # days times cells that a thread works on at a time
ROUNDING = 1e-4  # of a mean's size: what float32 and a change of units may leave


class Output(NamedTuple):
    """Where one variable's days go: value = weather's value × scale + offset."""

    role: str
    scale: float
    offset: float
    values: Array  # (members, days, points)


def month_lengths(years: range, calendar: str) -> Array:
    """Return the days (years + 2, 12) of each month, with a year on either side of `years`."""
    # Asked for apart, since a span that holds the year 0 is counted in another calendar.
    spans = range(years.start - 1, years.start), years, range(years.stop, years.stop + 1)
    return np.concatenate([step_days(span, 12, calendar) for span in spans])


def _by_cell(
    means: Mapping[str, Array], member: int, months: slice, cells: Array
) -> dict[str, Array]:
    """Cut a block (cells, months) out of each variable's means (members, months, cells)."""
    return {
        role: np.ascontiguousarray(values[member, months][:, cells].T, "f8")
        for role, values in means.items()
    }


class DayMaker:
    """Fills in monthly means with the days of a weather, in the weather's units."""

    def __init__(self, store: WeatherStore, calendar: str, kinds: Mapping[str, Kind]) -> None:
        """`kinds` replaces the weather's own kind for some variables, by role."""
        self.store = store
        self.calendar = calendar
        header = store.header
        self.kinds = {role: header.stored_kind(role) for role in header.roles}
        for role, kind in kinds.items():
            if not header.is_distance(role):
                self.kinds[role] = kind

    def route(self, seed: int, member: int) -> Route:
        return Route.of_member(seed, member, len(self.store.header.years))

    def fill(
        self,
        pool: Pool,
        routes: Sequence[Route],
        means: Mapping[str, Array],
        outputs: Sequence[Output],
        cells: Array,
        places: Array,
        years: range,
    ) -> None:
        """Write one member's days for each of `routes`, from the weather's `cells` to `places`.

        means: by role, (members, months, cells), from the December before `years` to the January
            after them. NaN is unknown. A variable that is absent keeps the record's own means.
        """
        self._warn_of_impossible(means)
        tiles, rows = np.divmod(cells, self.store.header.tile_width)
        order = np.argsort(tiles, kind="stable")
        columns = np.split(order, np.flatnonzero(np.diff(tiles[order])) + 1)
        lengths = month_lengths(years, self.calendar).astype(int)
        span = max(1, BATCH_VALUES // (366 * max(map(len, columns))))
        stretches = [list(self._stretches(route, years, lengths, span)) for route in routes]
        # A tile is read once for all members, unless that would leave threads idle.
        members = np.arange(len(routes))
        pieces = min(len(routes), ceil(TASKS_PER_THREAD * pool.threads / len(columns)))
        groups = np.array_split(members, pieces if pool.threads > 1 else 1)

        def fill_tile(task: tuple[Array, Array]) -> None:
            group, chosen = task
            tile = Tile(self.store, int(tiles[chosen[0]]), rows[chosen])
            for member in group:
                for stretch in stretches[member]:
                    given = _by_cell(means, member, stretch.months, chosen)
                    piece = Piece(self.kinds, tile, stretch, given, pool)
                    for output in outputs:
                        days = piece.days(output.role)
                        out = output.values[member, stretch.days]
                        method.spread_out(days, output.scale, output.offset, places[chosen], out)

        pool.each(fill_tile, product(groups, columns))

    def _stretches(
        self, route: Route, years: range, lengths: Array, span: int
    ) -> Iterator[Stretch]:
        """Cut `years` into `span` at a time. `lengths` (years, 12) has a year on either side."""
        header = self.store.header
        wider = range(years.start - 1, years.stop + 1)
        real = real_days(
            route.start, wider, lengths.sum(1), self.calendar, len(header.years), header.days
        )
        # Of the two outer years, only the December before and the January after are needed.
        edges = np.concatenate([[0], np.cumsum(lengths)])[11:-11]
        for first in range(0, len(years), span):
            stop = min(first + span, len(years))
            months = slice(12 * first, 12 * stop + 2)  # with one on either side
            own_edges = edges[months.start : months.stop + 1]
            days = real[own_edges[0] : own_edges[-1]]
            shifted = (days + route.shift) % header.days
            yield Stretch(
                months=months,
                days=slice(own_edges[1] - edges[1], own_edges[-2] - edges[1]),
                shifted=Months(own_edges - own_edges[0], shifted.astype("u4")),
                unshifted=Months(own_edges - own_edges[0], days.astype("u4")),
                spans=set(np.union1d(days // SPAN, shifted // SPAN).tolist()),
            )

    def _warn_of_impossible(self, means: Mapping[str, Array]) -> None:
        """No days can both keep their limits and have such means. They keep the limits."""
        header = self.store.header
        for role, values in means.items():
            if role in TEMPERATURES:
                continue
            kind = self.kinds[role]
            slack = ROUNDING * np.fmax.reduce(np.abs(values), None)
            if (values < kind.lowest - slack).any() or (values > kind.highest + slack).any():
                warn(
                    f"Some monthly means of {header.variable(role).name} lie outside "
                    f"{kind.lowest:g} to {kind.highest:g}. Their days stop at that limit, and so "
                    "do not average to them. If the limit is wrong, learn the weather with "
                    "--kinds (kinds=). If the means come from an old emulator, train it again."
                )
        ordered = [role for role in (MINIMUM, MEAN, MAXIMUM) if role in means]
        for lower, upper in pairwise(ordered if MEAN in header.roles else []):
            if (means[lower] > means[upper] + 1e-3).any():
                warn(
                    f"In some months {lower} exceeds {upper}. Their days are kept in order, and so "
                    "do not average to them. If the means come from an old emulator, train it "
                    "again."
                )


# --- Days as a source: an emulator's monthly members, filled in with a weather.

AHEAD_BYTES = BLOCK_BYTES / 2  # of one variable's monthly means, made at once on a walk by years


@dataclass(frozen=True, eq=False)
class Days(Stage):
    """The stage that turns a request's months into days."""

    weather: WeatherStore
    cells: Array  # (model's cells,) the weather's cell at each, or -1 where it has none

    name = "days"
    makes_days = True

    def source(self, store: Store, request: Request) -> "DaySource":
        return DaySource(store, request)

    def recipe(self, request: Request) -> dict[str, str]:
        assert request.driver is not None
        return {
            "weather": self.weather.hash,
            "driver with its neighbouring years": request.driver.widened().checksum(),
        }

    def recorded(self) -> dict[str, Any]:
        return {"weather": self.weather.hash, "cells": self.cells}


def monthly_request(model: Header, header: WeatherHeader, request: Request) -> Request:
    """Return the request for the means behind daily `request`, in the model's units and calendar.

    A mean temperature that was reduced away still shapes the days of the extremes.
    """
    assert request.driver is not None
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
    return request.inner(fields=fields, years=driver.years, calendar=model.calendar, driver=driver)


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
    def __init__(self, store: Store, request: Request) -> None:
        super().__init__(store, request)
        days = request.stages[-1]
        assert isinstance(days, Days)
        self.weather = days.weather
        self.monthly = source_for(
            store, monthly_request(store.header, days.weather.header, request)
        )
        self.weather_cells = days.cells if request.cells is None else days.cells[request.cells]
        self.cells = len(self.weather_cells)
        self.noise_bytes = 4 * request.steps + self.monthly.noise_bytes
        variables = [output.variable for output in self.monthly.request.fields]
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
        return Draw(self.maker.route(self.request.seed, member), self.monthly.noise(member))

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
        if not roles:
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
