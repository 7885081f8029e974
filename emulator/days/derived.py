"""Variables that follow from a member's days: evaporative demand, and the vapour pressure.

They are worked out cell by cell, from the member's own temperature, sunlight, humidity and wind,
so they follow its weather and its warming. `Derived` is the stage that wraps the days to do so.

A record may have an ET0 of its own. Copied, it would stay as it was in a warmer world. So it gives
only the level: a factor for each real month, by which the formula has the record's mean there. A
member's month takes that of its analogue, and with it what the formula cannot see, such as wind.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np

from emulator.core.arrays import Array, checksum, divide, slice_if_possible, tiles
from emulator.core.grid import Grid
from emulator.core.messages import listing, log, option
from emulator.core.samples import Variable
from emulator.core.threads import Pool
from emulator.core.units import ONE_YEAR, conversion, converts, in_units
from emulator.core.variables import (
    ADDITIVE,
    DEW_POINT,
    EVAPORATIVE_DEMAND,
    HUMIDITY,
    MAXIMUM,
    MEAN,
    MINIMUM,
    PRESSURE,
    SPECIFIC_HUMIDITY,
    SUNLIGHT,
    TEMPERATURES,
    VAPOUR_PRESSURE,
    WIND,
    WIND_AT_2_M,
    wind_height,
    wind_profile,
)
from emulator.days import fao56, matching, nature
from emulator.days.climate import Tile, at_cells, by_tile, kept_for
from emulator.days.kernels import Stretches
from emulator.days.method import Output
from emulator.days.source import Days, DaySource, Draw
from emulator.days.weather import WeatherStore
from emulator.generate.request import OutputField, Request, Stage
from emulator.generate.source import ALL_YEARS, BLOCK_BYTES, Source
from emulator.model.store import Store


class Derivable(NamedTuple):
    long_name: str
    units: str  # in the output, unless the user asks for others
    source: str  # what a weather must have for it, in a user's words


FORMULAS = "FAO-56"  # in records and recipes. Values that differ must get another name.
OUTPUTS = {  # Records hold this order.
    EVAPORATIVE_DEMAND: Derivable(
        "FAO-56 reference evapotranspiration", "mm day-1", "tasmin and tasmax"
    ),
    VAPOUR_PRESSURE: Derivable("Vapour pressure", "hPa", "hurs, huss or a dew point"),
    DEW_POINT: Derivable("Dew point", "degC", "hurs, huss or vp"),
    WIND_AT_2_M: Derivable("Wind speed at 2 m", "m s-1", "sfcWind"),
}
# The units in which the formulas take and give each variable.
UNITS = {
    **dict.fromkeys((*TEMPERATURES, DEW_POINT), "degC"),
    **dict.fromkeys((HUMIDITY, "hursmin", "hursmax", SPECIFIC_HUMIDITY), "1"),
    **dict.fromkeys((VAPOUR_PRESSURE, PRESSURE), "kPa"),
    **dict.fromkeys((WIND, WIND_AT_2_M), "m s-1"),
    SUNLIGHT: "MJ m-2 day-1",
    EVAPORATIVE_DEMAND: "mm day-1",
}
# The ways to a vapour pressure, the surest first.
HUMIDITIES = (
    (VAPOUR_PRESSURE,),
    (DEW_POINT,),
    ("hursmin", "hursmax"),
    (HUMIDITY,),
    (SPECIFIC_HUMIDITY,),
)
USUAL_WIND_HEIGHT = 10.0  # m, of weather stations and climate models
USUAL_RANGE = 10.0  # K, for a record with its own ET0 but one temperature. The level undoes it.
LARGEST_FACTOR = 3.0  # on the formula. Where that is nearly 0, the rest of the level is added.
CACHED_VALUES = 2**16  # that go through a formula at a time


@dataclass(frozen=True, eq=False)
class Derived(Stage):
    """The formulas that suit a weather, and the stage that applies them to its days."""

    weather: WeatherStore
    humidity: tuple[str, ...]  # one of HUMIDITIES, or none
    wind_height: float  # m
    elevation: Array  # (weather's cells,) in m; NaN where it is unknown, and then taken as 0

    name = "derived"

    @classmethod
    def suiting(cls, weather: WeatherStore, given: Mapping[str, Variable]) -> Self:
        """Choose for a weather. `given` has the variables with monthly means, by role."""
        header = weather.header
        usable = _usable(weather)
        has_temperature = MEAN in usable
        ways = [
            roles
            for roles in HUMIDITIES
            if usable.issuperset(roles) and (has_temperature or UNITS[roles[0]] != "1")
        ]
        # One with monthly means has its own change of climate.
        humidity = max(ways, key=lambda roles: roles[0] in given, default=())
        winds = [one[WIND] for one in (given, header.offered) if WIND in one]
        heights = filter(None, (wind_height(wind.name, wind.long_name) for wind in winds))
        return cls(weather, humidity, next(heights, USUAL_WIND_HEIGHT), elevation_of(header.grid))

    def at(self, cells: Array, elsewhere: Array | float = np.nan) -> Self:
        """Find the elevations that the weather's `cells` lack: `elsewhere`, or by the pressure."""
        elevation = self.elevation.copy()
        elevation[cells] = np.where(np.isnan(elevation[cells]), elsewhere, elevation[cells])
        unknown = cells[np.isnan(elevation[cells])]
        if len(unknown) and PRESSURE in self._usable:
            monthly = at_cells(self.weather, unknown, lambda tile: tile.normal(PRESSURE))
            pressure = self._converted(PRESSURE, reduce(np.add, monthly) / 12)
            elevation[unknown] = np.round(fao56.elevation_at(pressure))
        return replace(self, elevation=elevation)

    def source(self, store: Store, request: Request) -> "DerivedSource":
        return DerivedSource(store, request)

    def recipe(self, request: Request) -> dict[str, str]:
        assumed = f"wind at {self.wind_height:g} m, elevations {checksum(self.elevation)}"
        return {"derived": ", ".join([FORMULAS, *self.humidity, assumed])}

    def recorded(self) -> dict[str, Any]:
        return {
            "method": FORMULAS,
            "humidity": self.humidity,
            "wind_height": self.wind_height,
            "elevation": self.elevation,
        }

    # What can be derived, and from what.

    def offered(self, given: Collection[str]) -> dict[str, Variable]:
        """Return the variables by role. Monthly means of its own outrank any formula."""
        own = self.weather.header.offered
        found = {}
        for role, (long_name, units, _) in OUTPUTS.items():
            if role in given or not self.inputs(role):
                continue
            if role == EVAPORATIVE_DEMAND:
                long_name += f", by {self._formula}"
                if role in own:
                    found[role] = replace(own[role], long_name=long_name)
            if role not in own:
                found[role] = Variable(role, units, ADDITIVE, long_name=long_name)
        return found

    def inputs(self, *roles: str) -> list[str]:
        """Name the weather's variables that these are made from, or none if it lacks some."""
        vapour = [*self.humidity]
        if vapour and vapour[0].startswith(HUMIDITY):
            vapour += self._extremes
        demand = []
        if self._is_complete:
            demand = [*self._extremes, SUNLIGHT, *vapour, WIND]
        elif len(set(self._extremes)) == 2 or self._has_level:
            demand = self._extremes
        needed = {
            EVAPORATIVE_DEMAND: demand,
            VAPOUR_PRESSURE: vapour,
            DEW_POINT: vapour,
            WIND_AT_2_M: [WIND] if WIND in self._usable else [],
        }
        return list(dict.fromkeys(one for role in roles for one in needed[role]))

    def attrs(self, roles: Collection[str], cells: Array) -> dict[str, str]:
        """Say how these are made at the weather's `cells`, in notes and as attributes."""
        attrs = {}
        for role in roles:
            inputs = self.inputs(role)
            text = f"from {listing(self.weather.header.variable(one).name for one in inputs)}"
            if WIND in inputs:
                text += f", with the wind taken to be at {self.wind_height:g} m"
            is_demand = role == EVAPORATIVE_DEMAND
            if is_demand:
                text = f"by {self._formula} (FAO-56), {text}"
            if is_demand and self._has_level:
                text += ", at the level of the record's own"
            elif is_demand and not self._is_complete:
                text += ". Penman-Monteith would need sunlight, humidity and wind"
            elif {SUNLIGHT, SPECIFIC_HUMIDITY} & {*inputs} and np.isnan(
                self.elevation[cells]
            ).any():
                text += (
                    ", at sea level where the elevation is unknown. Learn the weather with "
                    f"{option('elevation')} to give it"
                )
            attrs[f"{role}_method"] = f"{text}."
            log.warning("%s", f"{role}: {text}.")
        return attrs

    @cached_property
    def _usable(self) -> set[str]:
        return _usable(self.weather)

    @property
    def _extremes(self) -> list[str]:
        """The roles of a day's lowest and highest temperature. A lone one stands for both."""
        if self._usable.issuperset(TEMPERATURES):
            return [MINIMUM, MAXIMUM]
        return [role for role in TEMPERATURES if role in self._usable][:1] * 2

    @property
    def _is_complete(self) -> bool:
        return bool(self.humidity) and self._usable.issuperset((MEAN, SUNLIGHT, WIND))

    @property
    def _formula(self) -> str:
        return "Penman-Monteith" if self._is_complete else "Hargreaves"

    @property
    def _has_level(self) -> bool:
        return EVAPORATIVE_DEMAND in self._usable

    # The values.

    def fill(
        self,
        pool: Pool,
        days: Mapping[str, Array],
        chosen: Stretches,
        years: range,
        calendar: str,
        cells: Array,
        outputs: Sequence[Output],
        places: Array,
    ) -> None:
        """Derive from `days` (members, days, cells) in UNITS, at the weather's `cells`."""
        members, steps, _ = next(iter(days.values())).shape
        top, elevation = self._sites(cells)
        day_of_year = nature.days_of_year(years, calendar)
        month = np.repeat(np.arange(len(chosen.lengths) - 2), chosen.lengths[1:-1])
        analogue = chosen.months_among(self.weather.header.month_edges)[:, 1:-1]
        has_demand = any(output.role == EVAPORATIVE_DEMAND for output in outputs)
        level = self._level(cells) if has_demand and self._has_level else None

        def fill_block(block: tuple[slice, slice]) -> None:
            group, span = block
            some = {role: values[block] for role, values in days.items()}
            air = _Air(self, some, top[day_of_year[span]], elevation)
            for role, scale, offset, out in outputs:
                values = air.derived(role)
                if role == EVAPORATIVE_DEMAND and level is not None:
                    factor, rest = level[:, analogue[group, month[span]]]
                    values = values * factor + rest
                out[block][..., slice_if_possible(places)] = values * scale + offset

        span = max(1, min(steps, CACHED_VALUES // len(cells)))
        group = max(1, CACHED_VALUES // (span * len(cells)))
        pool.each(fill_block, product(tiles(members, group), tiles(steps, span)))

    def _sites(self, cells: Array) -> tuple[Array, Array]:
        """Return the sunlight (366, cells) above the air, and the elevation (cells,)."""
        top = fao56.top_of_atmosphere(self.weather.header.grid.lat[cells])
        return top, np.nan_to_num(self.elevation[cells]).astype("f4")

    def _level(self, cells: Array) -> Array:
        """Return a factor and a rest (2, record's months, cells), for the formula's means."""
        header = self.weather.header
        key = self.name, self.humidity, self.wind_height, checksum(self.elevation)
        levels = kept_for(self.weather).setdefault(key, {})
        new = np.array([cell for cell in cells.tolist() if cell not in levels], int)
        for own in by_tile(self.weather, new):
            tile = Tile(self.weather, new[own])
            for some in tiles(len(own), max(1, 16 * CACHED_VALUES // header.days)):
                found = self._level_in(tile, tile.rows[some], new[own[some]])
                levels.update(zip(new[own[some]].tolist(), found, strict=True))
        return np.stack([levels[cell] for cell in cells.tolist()], -1)

    def _level_in(self, tile: Tile, rows: Array, cells: Array) -> Array:
        header = tile.header
        days = {
            role: self._converted(role, tile.whole(role, partial(tile.days, rows=rows)).T)
            for role in self.inputs(EVAPORATIVE_DEMAND)
        }
        top, elevation = self._sites(cells)
        top = top[nature.days_of_year(header.years, header.calendar)]
        formula = np.ascontiguousarray(_Air(self, days, top, elevation).demand.T, "f8")
        means = np.add.reduceat(formula, header.month_edges[:-1], 1) / np.diff(header.month_edges)
        own = tile.monthly(EVAPORATIVE_DEMAND)[rows].reshape(means.shape)
        own = self._converted(EVAPORATIVE_DEMAND, own)
        factor = np.clip(divide(own, means), 0, LARGEST_FACTOR)
        return np.stack([factor, np.maximum(own - factor * means, 0)], 1).astype("f4")

    def _converted(self, role: str, values: Array) -> Array:
        return in_units(values, self.weather.header.variable(role).units, UNITS[role])


@dataclass(frozen=True, eq=False)
class _Air:
    """Some days (..., days, cells) in UNITS, and what follows from them, each worked out once."""

    formulas: Derived
    days: Mapping[str, Array]
    top: Array  # (days, cells)
    elevation: Array  # (cells,)

    def derived(self, role: str) -> Array:
        if role == DEW_POINT:
            return fao56.dew_point(self.vapour)
        if role == VAPOUR_PRESSURE:
            return self.vapour
        return self.wind if role == WIND_AT_2_M else self.demand

    @property
    def extremes(self) -> list[Array]:
        return [self.days[role] for role in self.formulas._extremes]

    @property
    def demand(self) -> Array:
        tmin, tmax = self.extremes
        if self.formulas._is_complete:
            return fao56.penman_monteith(
                tmin, tmax, self.days[SUNLIGHT], self.vapour, self.wind, self.top, self.elevation
            )
        daily_range = USUAL_RANGE if tmin is tmax else tmax - tmin
        return fao56.hargreaves((tmin + tmax) / 2, daily_range, self.top)

    @cached_property
    def vapour(self) -> Array:
        roles = self.formulas.humidity
        first, last = self.days[roles[0]], self.days[roles[-1]]
        if roles == (VAPOUR_PRESSURE,):
            return first
        if roles == (DEW_POINT,):
            return fao56.saturation(first)
        if roles == (SPECIFIC_HUMIDITY,):
            return fao56.vapour_from_specific_humidity(first, self.elevation)
        # The air is driest when it is warmest: FAO-56's equation 17, or 19 for a mean humidity.
        coldest, warmest = map(fao56.saturation, self.extremes)
        return np.asarray((coldest * last + warmest * first) / 2)

    @cached_property
    def wind(self) -> Array:
        return self.days[WIND] * wind_profile(self.formulas.wind_height, 2.0)


class DerivedSource(Source):
    """Hands on the weather's own fields, and derives those whose index lies beyond them."""

    def __init__(self, store: Store, request: Request) -> None:
        super().__init__(store, request)
        *_, days, formulas = request.stages
        assert isinstance(days, Days) and isinstance(formulas, Derived)
        self.formulas = formulas
        header = formulas.weather.header
        count = len(header.roles)
        fields = dict(enumerate(request.fields))
        self.derived = {
            at: list(OUTPUTS)[field.index - count]
            for at, field in fields.items()
            if field.index >= count
        }
        # The days' fields, by a position among the request's or by the role of an input.
        inner: dict[int | str, OutputField] = {
            at: field for at, field in fields.items() if at not in self.derived
        }
        for role in formulas.inputs(*self.derived.values()):
            inner[role] = OutputField(header.roles.index(role), header.variable(role), UNITS[role])
        self.position = {key: position for position, key in enumerate(inner)}
        self.days = DaySource(store, request.inner(fields=tuple(inner.values())))
        self.weather_cells = days.cells[self.days.model_cells]
        self.cells = self.days.cells
        self.noise_bytes = self.days.noise_bytes

    def noise(self, member: int) -> Draw:
        return self.days.noise(member)

    def draws(self, members: Sequence[int]) -> list[Draw]:
        return self.days.draws(members)

    def fill(
        self,
        pool: Pool,
        draws: Sequence[Draw],
        outs: Mapping[int, Array],
        places: Array,
        years: slice = ALL_YEARS,
        first_cell: int = 0,
    ) -> None:
        request = self.request
        derived = {at: self.derived[at] for at in outs if at in self.derived}
        plain = [at for at in outs if at not in derived]
        if not derived:
            inner = {self.position[at]: outs[at] for at in plain}
            return self.days.fill(pool, draws, inner, places, years, first_cell)

        inputs = self.formulas.inputs(*derived.values())
        keys: list[int | str] = [*plain, *inputs]
        steps = request.steps_in(years)
        series = max(1, int(BLOCK_BYTES / (4 * steps * len(keys))))
        width = min(len(places), series)
        for some, members in product(tiles(len(places), width), tiles(len(draws), series // width)):
            own = places[some]
            first = first_cell + some.start
            shape = (len(keys), len(draws[members]), steps, len(own))
            made = dict(zip(keys, pool.scratch("days to derive from", shape), strict=True))
            inner = {self.position[key]: values for key, values in made.items()}
            points = np.arange(len(own))
            chosen = self.days.fill_from_record(pool, draws[members], inner, points, years, first)
            for at in plain:
                outs[at][members][..., slice_if_possible(own)] = made[at]
            outputs = [
                Output(role, *change_to(role, request.fields[at].units), outs[at][members])
                for at, role in derived.items()
            ]
            days = {role: made[role] for role in inputs}
            cells = self.weather_cells[first : first + len(own)]
            span = request.years[years]
            self.formulas.fill(pool, days, chosen, span, request.calendar, cells, outputs, own)
        return None

    def by_years(
        self, pool: Pool, draw: Draw, field: int, multiple: int = 1
    ) -> Iterator[tuple[slice, Array]]:
        if field in self.derived:
            return super().by_years(pool, draw, field, multiple)
        return self.days.by_years(pool, draw, self.position[field], multiple)


def change_to(role: str, units: str) -> matching.Change:
    """Convert a derived variable from the formulas' units."""
    scale, offset = conversion(UNITS[role], units, ONE_YEAR)
    return matching.Change(scale.item(), offset)


def _usable(weather: WeatherStore) -> set[str]:
    """Name the weather's variables that are in units which the formulas know."""
    header = weather.header
    known = (role for role in header.roles if role in UNITS)
    return {role for role in known if converts(header.variable(role).units, UNITS[role])}


def elevation_of(grid: Grid) -> Array:
    if "elevation" not in grid.coords:
        return np.full(grid.size, np.nan)
    return grid.at_cells("elevation").astype("f8")
