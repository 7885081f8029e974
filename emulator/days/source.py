"""Days as a source: an emulator's monthly members, filled in with a weather.

A year's days lean on the months beside it. So the monthly members are made for a year more on
either side, wherever the driver has it, and a window's days are those of a longer run. They are
made at the anchors too, so that a region's days are those of the whole.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from emulator.core.arrays import Array
from emulator.core.calendars import step_days
from emulator.core.threads import Pool
from emulator.core.units import conversion, in_units, is_difference
from emulator.core.variables import TEMPERATURES
from emulator.days import matching, method
from emulator.days.analogues import METHOD, anchors_among, keys_of
from emulator.days.climate import Leaders
from emulator.days.kernels import Stretches
from emulator.days.method import Months, Output
from emulator.days.weather import WeatherStore
from emulator.generate.monthly import MonthlySource
from emulator.generate.request import OutputField, Request, Stage
from emulator.generate.source import ALL_YEARS, BLOCK_BYTES, Source
from emulator.model.day_change import DayChange, learnt_rates
from emulator.model.history import mean_terms
from emulator.model.predictors import Terms
from emulator.model.store import Store

AHEAD_BYTES = BLOCK_BYTES  # of monthly means and their climate, made at once on a walk by years


@dataclass(frozen=True, eq=False)
class Days(Stage):
    """The stage that turns a request's months into days."""

    weather: WeatherStore
    cells: Array  # (model's cells,) the weather's cell at each, or -1 where it has none
    intensification: float | None = None  # of rain, per K, if the user has chosen it

    name = "days"
    makes_days = True

    def source(self, store: Store, request: Request) -> "DaySource":
        return DaySource(store, request)

    def recipe(self, request: Request) -> dict[str, str]:
        assert request.driver is not None
        own_rate = (
            "" if self.intensification is None else f", intensified by {self.intensification}"
        )
        return {
            "weather": self.weather.hash,
            "days": f"{METHOD}, {request.calendar} calendar{own_rate}",
            "driver with its neighbouring years": request.driver.widened().checksum(),
        }

    def recorded(self) -> dict[str, Any]:
        return {
            "weather": self.weather.hash,
            "cells": self.cells,
            "method": METHOD,
            "intensification": self.intensification,
        }

    @cached_property
    def anchors(self) -> Array:
        """The model's cells at which analogues are chosen, whichever cells are asked for."""
        shared = np.flatnonzero(self.cells >= 0)
        return np.asarray(shared[anchors_among(self.cells[shared])])


@dataclass(frozen=True, eq=False)
class Draw:
    """One member, and what the blocks of it share."""

    key: int  # see `keys_of`
    monthly: Any  # the monthly source's own draw
    chosen: dict[range, Stretches] = field(default_factory=dict)  # for the years last filled
    ahead: list[Months] | None = None  # on a walk by years: months made before they are needed


class DaySource(Source):
    """Fills (members, days, points) in the request's units, from monthly members that it makes."""

    def __init__(self, store: Store, request: Request) -> None:
        super().__init__(store, request)
        days = request.stages[-1]
        assert isinstance(days, Days)
        self.days = days
        self.header = header = days.weather.header
        # A variable that was reduced away, but kept for the sake of others, still shapes the days.
        self.variables = store.header.stored_variables
        names = [variable.name for variable in self.variables]
        matched = matching.match_roles(header, self.variables)
        self.given = {role: names.index(name) for role, name in matched.items()}
        self.leaders = Leaders.among(self.given)
        self.kinds = {
            role: matching.common_limits(header.variable(role), self.variables[index])
            for role, index in self.given.items()
            if role not in TEMPERATURES
        }

        self.model_cells = np.arange(len(days.cells)) if request.cells is None else request.cells
        self.cells = len(self.model_cells)
        self.monthly = self._monthly_source(self._roles_behind(request.fields), request.cells)
        self._rates: dict[MonthlySource, dict[str, Array]] = {}
        self.noise_bytes = 400 * len(request.years) + self.monthly.noise_bytes

    def noise(self, member: int) -> Draw:
        return self.draws([member])[0]

    def draws(self, members: Sequence[int]) -> list[Draw]:
        keys = keys_of([self.request.seed] * len(members), members)
        return list(map(Draw, keys.tolist(), self.monthly.draws(members)))

    def fill(
        self,
        pool: Pool,
        draws: Sequence[Draw],
        outs: Mapping[int, Array],
        places: Array,
        years: slice = ALL_YEARS,
        first_cell: int = 0,
    ) -> None:
        self.fill_from_record(pool, draws, outs, places, years, first_cell)

    def fill_from_record(
        self,
        pool: Pool,
        draws: Sequence[Draw],
        outs: Mapping[int, Array],
        places: Array,
        years: slice,
        first_cell: int,
    ) -> Stretches:
        """Do as `fill`, and return the real days that were read."""
        outputs = []
        for position, values in outs.items():
            wanted = self.request.fields[position]
            change = matching.daily_change(self.header.variables[wanted.index], wanted.units)
            outputs.append(Output(self.header.roles[wanted.index], *change, values))
        roles = self._roles_behind([self.request.fields[position] for position in outs])
        span = self.request.years[years]
        cells = slice(first_cell, first_cell + len(places))
        months = self._months_ahead(pool, draws, roles, span, cells)
        chosen = self._chosen(pool, draws, months, self.model_cells[cells])
        weather_cells = self.days.cells[self.model_cells[cells]]
        method.fill(pool, self.days.weather, months, chosen, weather_cells, outputs, places)
        return chosen

    def by_years(
        self, pool: Pool, draw: Draw, field: int, multiple: int = 1
    ) -> Iterator[tuple[slice, Array]]:
        # A block may hold a single year of days, and unpacking the model for each would be slow.
        return super().by_years(pool, replace(draw, ahead=[]), field, multiple)

    def _roles_behind(self, fields: Sequence[OutputField]) -> list[str]:
        """Name the monthly means that some fields need. A few cells get the leaders in any case."""
        roles = {
            role
            for output in fields
            for role in matching.roles_behind(
                self.header, self.header.roles[output.index], self.given
            )
        }
        roles |= set(self.leaders.roles if self.cells <= len(self.days.anchors) else ())
        return sorted(roles, key=self.given.__getitem__)

    def _monthly_source(self, roles: Sequence[str], cells: Array | None) -> MonthlySource:
        """Return the source of monthly means, in the model's units and calendar."""
        request = self.request
        assert request.driver is not None
        indices = {self.given[role] for role in (*roles, *self.leaders.temperatures)}
        fields = tuple(
            OutputField(i, self.variables[i], self.variables[i].units) for i in sorted(indices)
        )
        # The phase methods give one fixed number of years.
        driver = (
            request.driver.widened() if request.variability == "multipliers" else request.driver
        )
        calendar = self.store.header.calendar
        inner = request.inner(
            fields=fields, cells=cells, years=driver.years, calendar=calendar, driver=driver
        )
        return MonthlySource(self.store, inner)

    @cached_property
    def _at_anchors(self) -> MonthlySource:
        return self._monthly_source(self.leaders.roles, self.days.anchors)

    def _chosen(self, pool: Pool, draws: Sequence[Draw], months: Months, cells: Array) -> Stretches:
        """Return the analogues in the years of `months`, which are at the model's `cells`."""
        years = months.years
        known = [own for draw in draws if (own := draw.chosen.get(years))]
        if len(known) == len(draws):
            return Stretches.together(known)
        anchors = self.days.anchors
        order = np.argsort(cells)
        columns = order[np.searchsorted(cells, anchors, sorter=order).clip(max=len(cells) - 1)]
        if (cells[columns] != anchors).any() or set(self.leaders.roles) - set(months.means):
            columns = np.arange(len(anchors))
            months = self._months(
                pool, self._at_anchors, draws, self.leaders.roles, years, slice(0, len(anchors))
            )
        keys = np.array([draw.key for draw in draws], "u8")
        chosen = method.choose(
            self.days.weather, months.part(years, cells=columns), self.days.cells[anchors], keys
        )
        for member, draw in enumerate(draws):
            draw.chosen.clear()
            draw.chosen[years] = chosen.part(slice(member, member + 1))
        return chosen

    def _months_ahead(
        self, pool: Pool, draws: Sequence[Draw], roles: list[str], years: range, cells: slice
    ) -> Months:
        ahead = draws[0].ahead
        if ahead is None:
            return self._months(pool, self.monthly, draws, roles, years, cells)
        if not ahead or years[-1] not in ahead[0].years:
            count = max(len(years), int(AHEAD_BYTES / (16 * 12 * self.cells * max(len(roles), 1))))
            span = range(years.start, min(years.start + count, self.request.years.stop))
            ahead.clear()
            ahead.append(self._months(pool, self.monthly, draws, roles, span, cells))
        return ahead[0].part(years)

    def _months(
        self,
        pool: Pool,
        source: MonthlySource,
        draws: Sequence[Draw],
        roles: Sequence[str],
        years: range,
        cells: slice,
    ) -> Months:
        """Make some variables' monthly means, and say what the model knows of their climate."""
        held = source.request.years
        made = range(max(years.start - 1, held.start), min(years.stop + 1, held.stop))
        positions = slice(made.start - held.start, made.stop - held.start)
        count = cells.stop - cells.start
        fields = {
            role: source.request.variables.index(self.given[role])
            for role in (*roles, *self.leaders.temperatures)
        }
        outs = {fields[role]: np.empty((len(draws), 12 * len(made), count), "f4") for role in roles}
        if outs:
            source.fill(
                pool,
                [draw.monthly for draw in draws],
                outs,
                np.arange(count),
                positions,
                cells.start,
            )
        means = {role: self._around(role, outs.pop(fields[role]), made, years) for role in roles}

        terms = self._terms.during(positions)
        forced = {}
        for role in self.leaders.roles:
            if role in fields:
                values = source.forced(fields[role], terms, cells).reshape(1, -1, count)
                forced[role] = self._around(role, values, made, years).astype("f4")
        if self.leaders.temperatures:
            then = {
                role: in_units(
                    source.forced(fields[role], self._record_terms, cells)[0].astype("f8"),
                    self.variables[self.given[role]].units,
                    "K",
                )
                for role in self.leaders.temperatures
            }
            normal = self.leaders.temperature(then)
            now = self.leaders.temperature(forced)[0, 1:-1].reshape(-1, 12, count).swapaxes(0, 1)
            annual = sum(month.astype("f8") for month in now) / 12
            warming = in_units(annual, self.header.variables[0].units, "K") - sum(normal) / 12
        else:  # the globe's stands in
            own = self._terms.during(slice(years.start - held.start, years.stop - held.start))
            globe = (
                own.warming + own.beyond - (self._record_terms.warming + self._record_terms.beyond)
            )
            warming = np.repeat(globe[:, None], count, 1)
            normal = np.zeros((12, count))
        learnt = {role: rates[..., cells] for role, rates in self._learnt(source).items()}
        change = DayChange.default(normal).with_learnt(learnt, self.leaders.temperatures)
        return Months(
            years,
            self.request.calendar,
            self.leaders,
            self.kinds,
            means,
            forced,
            warming[None],
            change.with_intensity(self.days.intensification),
        )

    def _learnt(self, source: MonthlySource) -> dict[str, Array]:
        """Return by role the leaders' learnt rates of change at a source's cells."""
        if source not in self._rates:
            leaders = {role: self.given[role] for role in self.leaders.roles}
            self._rates[source] = learnt_rates(self.store, leaders, source.request.cells)
        return self._rates[source]

    def _around(self, role: str, values: Array, made: range, years: range) -> Array:
        """Convert a model's values (members, months, cells) of the years `made` for Months."""
        own = self.header.variable(role)
        # A total such as mm/month is over the months of the model's own calendar.
        lengths = step_days(made, 12, self.store.header.calendar)
        units = self.variables[self.given[role]].units
        scale, offset = conversion(units, own.units, lengths, is_difference(own))
        before, after = made.start < years.start, made.stop > years.stop
        kept = slice(11 * before, values.shape[1] - 11 * after)
        months = np.full((len(values), 12 * len(years) + 2, values.shape[2]), np.nan)
        known = months[:, 1 - before : months.shape[1] - 1 + after]
        np.multiply(values[:, kept], scale.reshape(-1, 1)[kept], out=known)
        known += offset
        return months

    @cached_property
    def _terms(self) -> Terms:
        assert self.monthly.request.driver is not None
        return self.store.header.terms(self.monthly.request.driver)

    @cached_property
    def _record_terms(self) -> Terms:
        return mean_terms(self.store.header, self.header.years)
