"""Real days, changed as little as it takes to give them a member's monthly means.

Each month reads the stretch of the record that is most like it (see `analogues`). What is left to
do has two parts. The *forced change* is how the member's climate differs from the record's. The
*misfit* is how its month's anomaly differs from the stretch's.

Temperature: the misfit shifts the days' normal scores, so a hot month gets more hot days, but keeps
the real ceiling of heat. The forced change is added, and moves that ceiling. Both follow smooth
curves, so that there is no step from one month to the next.

Rain cannot be added to, and scaling it would only make the same wet days heavier. So a shift of the
scores, which makes more days wet or fewer, goes part of the way, and scaling does the rest. With
warming the shift aims lower, which leaves the same total to fewer and heavier days.

A variable without monthly means of its own keeps those of the stretch, moved with the misfits of
temperature and rain as the record's own months move with them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from math import ceil
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array, divide
from emulator.core.calendars import step_days
from emulator.core.messages import warn
from emulator.core.threads import Pool
from emulator.core.variables import DEW_POINT, MAXIMUM, MEAN, MINIMUM, RAIN, SNOWFALL, Kind
from emulator.days import analogues, climate, kernels, nature
from emulator.days.analogues import Analogues
from emulator.days.climate import SIDES, Leaders, Tile
from emulator.days.kernels import FADED, ROW, Course, Series
from emulator.days.scores import SPAN
from emulator.days.weather import WeatherStore
from emulator.model.day_change import DayChange

# How much of a change in the logarithm of a month's mean is left to the shift.
OF_FORCED_CHANGE = 5 / 8
# Of rain's misfit, by its size. An analogue that is far too dry lacks wet days above all.
OF_MISFIT = (0.0, 2.0), (0.15, 0.75)
SMALLEST_SHARE = 0.05  # a stretch drier than this share of the wanted mean counts as that share
BLOCK_VALUES = 2**19  # days of all its cells and members
BLOCK_YEARS = 10
ROUNDING = 1e-4  # of a mean's size: what float32 and a change of units may leave


@dataclass(frozen=True, eq=False)
class Months:
    """What is to be filled in, from the December before some years to the January after them.

    Values are in the weather's units, and NaN is unknown. Where all members share them, the first
    axis has a length of 1.
    """

    years: range
    means: Mapping[str, Array]  # by role: (members, months, cells)
    forced: Mapping[str, Array]  # the same, for the leaders among them
    warming: Array  # (members, years, cells): of the forced annual mean since the record, in K
    change: DayChange

    def during(self, years: range) -> "Months":
        first = years.start - self.years.start
        months = slice(12 * first, 12 * (first + len(years)) + 2)
        means, forced = (
            {role: values[:, months] for role, values in group.items()}
            for group in (self.means, self.forced)
        )
        return Months(
            years, means, forced, self.warming[:, first : first + len(years)], self.change
        )


class Output(NamedTuple):
    """Where one variable's days go: value = weather's value × scale + offset."""

    role: str
    scale: float
    offset: float
    values: Array  # (members, days, points)


class DayMaker:
    """Fills in monthly means with the days of a weather."""

    def __init__(
        self, store: WeatherStore, calendar: str, leaders: Leaders, kinds: Mapping[str, Kind]
    ) -> None:
        """`kinds` replaces the weather's own kind for some variables, by role."""
        self.store = store
        self.header = store.header
        self.calendar = calendar
        self.leaders = leaders
        self.kinds = {role: self.header.stored_kind(role) for role in self.header.roles} | dict(
            kinds
        )

    def choose(self, months: Months, columns: Array, anchors: Array, keys: Array) -> Analogues:
        """Choose the members' real days. The weather's cells `anchors` are these of `months`."""
        candidates = analogues.candidates_of(self.store, anchors, self.leaders)
        lengths = self.month_lengths(months.years)
        means, forced = (
            {role: group[role][..., columns] for role in self.leaders.roles}
            for group in (months.means, months.forced)
        )
        anomalies = self.leaders.anomalies(means, forced, candidates.driest)
        together = np.concatenate([np.empty((len(keys), len(lengths), 0)), *anomalies], 2)
        return analogues.choose(candidates, together, keys, months.years.start, lengths)

    def fill(
        self,
        pool: Pool,
        months: Months,
        chosen: Analogues,
        outputs: Sequence[Output],
        cells: Array,
        places: Array,
    ) -> None:
        """Write the days of the weather's `cells`, which are those of `months`, to `places`."""
        tiles, rows = np.divmod(cells, self.header.tile_width)
        order = np.argsort(tiles, kind="stable")
        by_tile = np.split(order, np.flatnonzero(np.diff(tiles[order])) + 1)
        lengths = self.month_lengths(months.years)
        # A tile is read once for all members, unless that would leave threads idle.
        count = len(chosen.starts)
        pieces = ceil((2 * pool.threads - 1) / len(by_tile))
        groups = _cut(range(count), ceil(count / pieces))
        impossible = set(self._impossible(months.means))

        def fill_tile(task: tuple[range, Array]) -> None:
            group, columns = task
            tile = Tile(self.store, int(tiles[columns[0]]))
            for members, years, some in _blocks(group, months.years, columns):
                first = 12 * (years.start - months.years.start)
                steps = slice(first, first + 12 * len(years) + 2)
                block = Block(
                    self, pool, tile, rows[some], months.during(years), members, some,
                    chosen.part(members, steps), lengths[steps],
                )  # fmt: skip
                first_day = int(lengths[1 : first + 1].sum())
                for role, scale, offset, values in outputs:
                    days = block.days(role)
                    where = places[some], first_day, values[members]
                    kernels.spread_out(days, block.lengths, (scale, offset), *where)
                impossible.update(block.impossible)

        pool.each(fill_tile, product(groups, by_tile))
        for message in sorted(impossible):
            warn(message)

    def month_lengths(self, years: range) -> Array:
        """Return the days (months,) of each month of `years`, and of one on either side."""
        edge = [30 if self.calendar == "360_day" else 31]
        return np.concatenate([edge, step_days(years, 12, self.calendar).ravel(), edge]).astype(
            "i8"
        )

    def _impossible(self, means: Mapping[str, Array]) -> Iterator[str]:
        """No days can both keep their limits and have such means. They keep the limits."""
        for role, values in means.items():
            kind = self.kinds[role]
            if self.header.is_distance(role) or np.isinf(kind.lowest):
                continue
            low, high = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
            slack = ROUNDING * max(-low, high)
            if low < kind.lowest - slack or high > kind.highest + slack:
                yield (
                    self.beyond(role, f"lie outside {kind.lowest:g} to {kind.highest:g}")
                    + " If the limit is wrong, learn the weather with --kinds (kinds=)."
                )
        ordered = [role for role in (MINIMUM, MEAN, MAXIMUM) if role in means]
        for lower, upper in pairwise(ordered if MEAN in self.header.roles else []):
            if (means[lower] > means[upper] + 1e-3).any():
                yield self.beyond(lower, f"exceed those of {self.header.variable(upper).name}")

    def beyond(self, role: str, fault: str) -> str:
        return (
            f"Some monthly means of {self.header.variable(role).name} {fault}. Their days stop at "
            "that limit, and so do not average to them. If the means come from an old emulator, "
            "train it again."
        )


def _cut(span: range, size: int) -> list[range]:
    return [span[first : first + size] for first in range(0, len(span), size)]


def _blocks(members: range, years: range, columns: Array) -> Iterator[tuple[slice, range, Array]]:
    """Cut work into blocks that stay in the processor's cache, yet need little Python."""
    span = ceil(len(years) / ceil(len(years) / BLOCK_YEARS))
    series = max(1, BLOCK_VALUES // (12 * ROW * span))
    width = ceil(len(columns) / ceil(len(columns) / series))
    for some, group, part in product(
        _cut(range(len(columns)), width), _cut(members, series // width), _cut(years, span)
    ):
        yield slice(group.start, group.stop), part, columns[some.start : some.stop]


class Block:
    """Some cells of one tile, in some years of some members. Each thing is worked out once.

    Days are (cells, members, months, ROW), and monthly numbers (cells, members, months + 2). The
    temperatures are fitted as they are stored: the mean, and the distances of the extremes from it.
    """

    def __init__(
        self,
        maker: DayMaker,
        pool: Pool,
        tile: Tile,
        rows: Array,
        months: Months,
        members: slice,
        columns: Array,
        chosen: Analogues,
        lengths: Array,
    ) -> None:
        self.maker = maker
        self.header = maker.header
        self.leaders = maker.leaders
        self.pool = pool
        self.tile = tile
        self.rows = rows
        self.months = months
        self.members = members
        self.columns = columns
        self.chosen = chosen
        self.lengths = lengths
        self.stretches = chosen.stretches(lengths)
        self.shape = (len(rows), *chosen.starts.shape)
        self.month = (np.arange(len(lengths)) - 1) % 12
        self.given = {role: self._own(values) for role, values in months.means.items()}
        self.forced = {role: self._own(values) for role, values in months.forced.items()}
        self.impossible: set[str] = set()
        self._fitted: dict[str, Array] = {}
        self._real: dict[str, Array] = {}

    def days(self, role: str) -> Array:
        """Return a variable's days."""
        if not self.header.is_distance(role):
            return self._fit(role)
        join = np.add if SIDES[role] > 0 else np.subtract
        return np.asarray(join(self._fit(MEAN), self._fit(role), out=self._room("an extreme")))

    def _fit(self, role: str) -> Array:
        """Return the days of a variable as it is stored."""
        if role not in self._fitted:
            if role == self.header.temperature:
                fit = self._temperature
            elif nature.is_humidity(self.header, role):
                fit = self._humidity
            elif nature.is_snowfall(self.header, role):
                fit = self._snowfall
            elif np.isinf(self.maker.kinds[role].lowest):
                fit = self._unlimited
            else:
                fit = self._limited
            self._fitted[role] = fit(role)
        return self._fitted[role]

    # The days of each kind of variable.

    def _temperature(self, role: str) -> Array:
        wanted = self._wanted_temperature
        anomaly = self.real(role) - self.usual(role)
        if not self.leaders.temperatures:
            return self._follow(role, wanted, wanted - self.normal(role) - anomaly)
        change = self.leaders.temperature(self.forced) - self._leading(self.normal)
        misfit = wanted - self.normal(role) - change - anomaly
        rates = self.months.change
        return self._follow(role, wanted, misfit, *map(self._factor, (rates.above, rates.below)))

    def _unlimited(self, role: str) -> Array:
        """Such as pressure: all of its change is added."""
        return self._follow(role, self._wanted(role), misfit=0.0)

    def _follow(
        self,
        role: str,
        wanted: Array,
        misfit: Array | float,
        above: Array | float = 1.0,
        below: Array | float = 1.0,
    ) -> Array:
        normal = self.normal(role)
        parts = self.real(role), self.usual(role) - normal, normal, misfit, wanted, above, below
        days = self._room(role)
        kernels.follow(self._series(role), self.stretches, Course(*map(self._whole, parts)), days)
        return days

    def _limited(self, role: str) -> Array:
        series = self._series(role)
        wanted = self._whole(np.clip(self._wanted(role), series.lowest, series.highest))
        real = self.real(role)
        days = self._room(role)  # `real` has left them there
        if not self.header.is_distance(role):
            goal = wanted
            if np.isinf(series.highest):
                goal = series.lowest + self._goal(role, real - series.lowest, wanted - series.lowest)
            kernels.shift(series, self.stretches, real, self._whole(goal), days)
        ceilings = np.full((1, 1, 1, ROW), series.highest)
        if nature.is_sunlight(self.header, role):
            ceilings = self._clear_sky(role, wanted)
        kernels.scale(days, self.lengths, wanted, series.lowest, ceilings)
        return days

    def _goal(self, role: str, real: Array, wanted: Array) -> Array:
        """Return the mean that a shift aims for, on the way from `real` to `wanted`."""
        own = np.maximum(real, SMALLEST_SHARE * wanted)
        whole_way = nature.log(divide(wanted, own))
        if role != RAIN or role not in self.forced:
            return np.asarray(own * nature.exp(OF_FORCED_CHANGE * whole_way))
        normals = (
            np.maximum(normal, self._driest) for normal in (self.forced[role], self.normal(role))
        )
        change = nature.log(np.clip(np.divide(*normals), SMALLEST_SHARE, 1 / SMALLEST_SHARE))
        share = np.interp(whole_way - change, *OF_MISFIT)
        way = OF_FORCED_CHANGE * change + share * (whole_way - change)
        return np.asarray(own * nature.exp(way) / self._factor(self.months.change.intensity))

    def _clear_sky(self, role: str, wanted: Array) -> Array:
        """Return the most sunlight of each day: the record's clearest, or what the month needs."""
        day = nature.days_of_year(self.months.years, self.maker.calendar)
        firsts = np.cumsum(self.lengths[1:-1]) - self.lengths[1:-1]
        top = self.tile.top[self.rows][:, day.take(firsts[:, None] + np.arange(ROW), mode="clip")]
        top = np.ascontiguousarray(top[:, None])
        unlimited = self.tile.outshines_the_sun()[self.rows] > 0
        mean_top = self._means_of(top)
        clearest = self.tile.greatest_share(role)[self.rows][:, None, self.month]
        needed = np.nan_to_num(1.05 * divide(wanted, mean_top))
        if (needed > clearest).any():
            clearest = np.maximum(clearest, needed)
        ceilings = top * np.minimum(clearest, 1)[..., 1:-1, None].astype("f4")
        ceilings[unlimited] = np.inf
        excess = np.fmax(wanted - mean_top, 0)[..., 1:-1, None]
        excess[unlimited] = 0
        if role in self.given and excess.any():
            twilight = nature.in_units(nature.TWILIGHT, "W m-2", self.header.variable(role).units)
            ceilings = ceilings + np.where(excess > twilight, 0, excess).astype("f4")
            if (excess > twilight).any():
                self.impossible.add(self.maker.beyond(role, "exceed the top of the atmosphere's"))
        return np.asarray(ceilings)

    def _humidity(self, role: str) -> Array:
        header = self.header
        assert header.temperature is not None
        air = self._fit(header.temperature)
        real = self._real_days(role), self._real_days(header.temperature)
        relative = nature.relative_humidity(header, role, *real).astype("f4")
        most = self.tile.greatest_share(role)[self.rows][:, None, self.month[1:-1], None]
        most = np.maximum(relative, most, dtype="f4")
        if role not in self.given:
            self._real[role] = self._means_of(relative)
            wanted = self._whole(self._following(role))
            kernels.scale(relative, self.lengths, wanted, np.float32(0), most)
            return nature.humidity(header, role, relative, air)
        days, ceilings = (nature.humidity(header, role, share, air) for share in (relative, most))
        wanted = self.given[role]
        ceilings += np.fmax(wanted - self._means_of(ceilings), 0)[..., 1:-1, None]  # the mean holds
        lowest = nature.in_units(0.0, "K", header.variable(role).units) if role == DEW_POINT else 0
        kernels.scale(days, self.lengths, wanted, np.float32(lowest), ceilings)
        return days

    def _snowfall(self, role: str) -> Array:
        real_rain, rain = map(self._as_snow, (self._real_days(RAIN), self._fit(RAIN)))
        air = (self._real_days(MEAN), self._fit(MEAN)) if MEAN in self.header.roles else None
        shares = nature.snowiness(self.header, self._real_days(role), real_rain, air).astype("f4")
        if role not in self.given:
            return np.asarray(np.clip(shares, 0, 1) * rain)
        wanted = self.given[role]
        if (wanted > (1 + ROUNDING) * self._means_of(rain)).any():
            self.impossible.add(self.maker.beyond(role, "exceed those of all precipitation"))
        kernels.snow_from(shares, self.lengths, wanted, rain)
        kernels.scale(shares, self.lengths, wanted, np.float32(0), rain)
        return shares

    # The monthly means that the days are to have.

    def _wanted(self, role: str) -> Array:
        """Return those of a variable as it is stored."""
        if role == RAIN and role not in self.given and SNOWFALL in self.given:
            return np.asarray(
                np.fmax(self._following(role), self.given[SNOWFALL] / self._as_snow(1))
            )
        if role not in self.given:
            return self._following(role)
        if self.header.is_distance(role):
            return np.asarray(SIDES[role] * (self.given[role] - self._wanted_temperature))
        return self.given[role]

    @cached_property
    def _wanted_temperature(self) -> Array:
        """Where the mean is not given, place it relative to the extremes as the record does."""
        role = self.header.temperature
        assert role is not None
        given = self.given
        if role in given:
            return given[role]
        if len(self.leaders.temperatures) == 2:
            below = self._following(MINIMUM)
            whole = below + self._following(MAXIMUM)
            share = np.where(whole > 0, divide(below, whole), 0.5)
            return np.asarray(given[MINIMUM] + share * (given[MAXIMUM] - given[MINIMUM]))
        for extreme in self.leaders.temperatures:
            return np.asarray(given[extreme] - SIDES[extreme] * self._following(extreme))
        return self._following(role)

    def _following(self, role: str) -> Array:
        """Return the stretches' own means, in season, and moved with the leaders' misfits."""
        kind = self.maker.kinds[role]
        lowest, highest = (
            (0, np.inf) if nature.is_humidity(self.header, role) else (kind.lowest, kind.highest)
        )
        real = self.real(role)
        own = np.where(real > lowest, real - self.usual(role) + self.normal(role), real)
        own = np.clip(own, lowest, highest)
        if not self._misfits:
            return own
        slopes = self.tile.slopes(role, self.leaders)[:, self.rows][:, :, None, self.month]
        move = sum(slope * misfit for slope, misfit in zip(slopes, self._misfits, strict=True))
        # Near a limit a straight line would cross it. The room is the same either way, or the
        # mean of all months would move.
        room = 0.75 * np.minimum(own - lowest, highest - own)
        return np.asarray(own + np.clip(move, -room, room))

    @cached_property
    def _misfits(self) -> list[Array]:
        """Each leader's anomaly, less that of the stretch."""
        own = self.leaders.anomalies(self.given, self.forced, self._driest)
        real = []
        if self.leaders.temperatures:
            real.append(self._leading(self.real) - self._leading(self.usual))
        if self.leaders.rain:
            real.append(climate.wetness(self.real(RAIN), self.normal(RAIN), self._driest))
        return [np.nan_to_num(ours - theirs) for ours, theirs in zip(own, real, strict=True)]

    # What the record says.

    def real(self, role: str) -> Array:
        """Return the means of the stretches, and leave their days in the variable's room."""
        if role not in self._real:
            self._real[role] = np.empty(self.shape)
            kernels.read(self._series(role), self.stretches, self._room(role), self._real[role])
        return self._real[role]

    def normal(self, role: str) -> Array:
        """Return the record's mean of each calendar month."""
        return np.asarray(self.tile.normal(role)[self.rows][:, None, self.month])

    def usual(self, role: str) -> Array:
        """Return the record's climate in each stretch's own year, and at its own dates."""
        normal = self.tile.normal(role)[self.rows]
        before, after = (np.roll(normal, step, 1) for step in (1, -1))
        slope, bend = (after - before) / 2, (after + before) / 2 - normal
        normal, slope, bend = (part[:, None, self.month] for part in (normal, slope, bend))
        year, lag = self._dates
        usual = normal + lag * (slope + lag * bend)
        if role == self.header.temperature:
            usual += self.tile.trend()[self.rows][:, year]
        return np.asarray(usual)

    @cached_property
    def _dates(self) -> tuple[Array, Array]:
        """Each stretch's year in the record, and by what part of a month it begins late."""
        starts = self.chosen.starts
        edges = self.header.month_edges
        month = np.searchsorted(edges, starts + ROW // 2) - 1
        return month // 12, (starts - edges[month]) / self.lengths

    @cached_property
    def _driest(self) -> Array:
        if not self.leaders.rain:
            return np.zeros(1)
        return climate.driest_normal(self.tile.normal(RAIN)[self.rows])[:, None]

    def _leading(self, stored: climate.Stored) -> Array:
        return self.tile.temperature(self.leaders, stored)

    def _real_days(self, role: str) -> Array:
        """Return the stretches' days, as they are before any change."""
        days = np.empty_like(self._room(role))
        kernels.read(self._series(role), self.stretches, days, np.empty(self.shape))
        return days

    def _series(self, role: str) -> Series:
        return self.tile.series(role, self.rows, self.maker.kinds[role], self._spans)

    @cached_property
    def _spans(self) -> list[int]:
        """The parts of the record that hold the stretches, and the days that their seams read."""
        ends = self.chosen.starts[..., None] + np.array([-len(FADED), ROW + len(FADED) - 1])
        return np.flatnonzero(np.bincount((ends // SPAN).ravel())).tolist()

    # Shapes and units.

    def _own(self, values: Array) -> Array:
        """Cut the block's (cells, members, steps) out of (members, steps, cells)."""
        own = values if len(values) == 1 else values[self.members]
        return np.ascontiguousarray(own[..., self.columns].transpose(2, 0, 1), "f8")

    def _factor(self, rates: Array) -> Array:
        """Return exp(rate × warming), for rates (12, cells)."""
        warming = self._own(self.months.warming)
        year = np.clip((np.arange(len(self.lengths)) - 1) // 12, 0, warming.shape[2] - 1)
        return nature.exp(rates[:, self.columns].T[:, None, self.month] * warming[..., year])

    def _as_snow(self, rain: Array | float) -> Array:
        units = (self.header.variable(role).units for role in (RAIN, SNOWFALL))
        return nature.in_units(rain, *units)

    def _whole(self, monthly: Array | float) -> Array:
        """Give monthly numbers the one type and layout that the kernels are compiled for."""
        if isinstance(monthly, np.ndarray) and monthly.shape == self.shape:
            return np.ascontiguousarray(monthly, "f8")
        return np.full(self.shape, monthly, "f8")

    def _means_of(self, days: Array) -> Array:
        means = np.full((*days.shape[:2], len(self.lengths)), np.nan)
        kernels.means_of(days, self.lengths, means)
        return means

    def _room(self, name: str) -> Array:
        cells, members, months = self.shape
        return self.pool.scratch(f"days of {name}", (cells, members, months - 2, ROW))
