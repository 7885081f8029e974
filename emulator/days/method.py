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
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product
from math import ceil
from typing import NamedTuple, Self

import numpy as np

from emulator.core.arrays import Array, divide, exp, log
from emulator.core.calendars import step_days
from emulator.core.messages import EmulatorError, option, warn
from emulator.core.threads import Pool
from emulator.core.units import in_units
from emulator.core.variables import (
    DEW_POINT,
    MAXIMUM,
    MEAN,
    MINIMUM,
    RAIN,
    RATIO,
    SNOWFALL,
    TEMPERATURES,
    Kind,
)
from emulator.days import analogues, kernels, nature
from emulator.days.analogues import Analogues
from emulator.days.climate import SIDES, Leaders, Tile, by_tile
from emulator.days.kernels import ROW, Course, Stretches
from emulator.days.weather import WeatherHeader, WeatherStore
from emulator.model.day_change import OF_FORCED_CHANGE, DayChange

# The shift's share of the way to a month's mean, in logarithms. Scaling does the rest. For the
# forced change of rain, and for any change in wind or sunlight, it is OF_FORCED_CHANGE.
OF_DRY_MISFIT = 0.75  # of rain. From a dry month to a fairly wet one, it is wet days that count.
FAIRLY_WET = 1.1  # times the `rainy_month`: about 1.5 normals, and in a desert several
# Beyond that, the share is what gives the record's own `storm_growth`. Scaling alone gives 1.
SHIFT_GROWTH = 0.65  # and a shift alone about this
FIT_DISCOUNT = 0.8  # off that share if analogues fit, as a misfit then means a month past them all
WET_SHARES = -0.3, 0.9  # the least and the most
SMALLEST_SHARE = 0.05  # a stretch drier than this share of the wanted mean counts as that share
MOST_OF_ROOM = 0.75  # of the way to its nearer limit, that a variable follows the leaders
BLOCK_VALUES = 2**19  # days of all its cells and members
BLOCK_YEARS = 20
ROUNDING = 1e-4  # of a mean's size: what float32 and a change of units may leave
# A mean that passes a limit by no more than these is set to it, as in training. Others are refused.
A_LITTLE = 0.1  # of its size
TRACE = 0.1  # mm/day of snow
FEW_TENTHS = 0.5  # degrees, by which a temperature passes the next


@dataclass(frozen=True, eq=False)
class Months:
    """What is to be filled in, from the December before some years to the January after them.

    Values are in the weather's units, and NaN is unknown. Where all members share them, the first
    axis has a length of 1.
    """

    years: range
    calendar: str
    leaders: Leaders
    kinds: Mapping[str, Kind]  # by role, where the limits are narrower than the weather's own
    means: Mapping[str, Array]  # by role: (members, months, cells)
    forced: Mapping[str, Array]  # the same, for the leaders among them
    warming: Array  # (members, years, cells): of the forced annual mean since the record, in K
    change: DayChange

    def steps_of(self, years: range) -> slice:
        """Return the place of some years' months, with one on either side."""
        first = 12 * (years.start - self.years.start)
        return slice(first, first + 12 * len(years) + 2)

    def part(
        self, years: range, members: slice = slice(None), cells: Array | slice = slice(None)
    ) -> Self:
        def cut(values: Array, steps: slice) -> Array:
            return (values if len(values) == 1 else values[members])[:, steps][..., cells]

        steps = self.steps_of(years)
        return replace(
            self,
            years=years,
            means={role: cut(values, steps) for role, values in self.means.items()},
            forced={role: cut(values, steps) for role, values in self.forced.items()},
            warming=cut(self.warming, slice(steps.start // 12, steps.stop // 12)),
            change=DayChange(*(rates[:, cells] for rates in self.change)),
        )


class Output(NamedTuple):
    """Where one variable's days go: value = weather's value × scale + offset."""

    role: str
    scale: float
    offset: float
    values: Array  # (members, days, points)


def choose(store: WeatherStore, months: Months, anchors: Array, keys: Array) -> Stretches:
    """Choose the real days of the members with these `keys`, by their months at the `anchors`."""
    candidates = analogues.candidates_of(store, anchors, months.leaders)
    outer = [30 if months.calendar == "360_day" else 31]
    lengths = np.concatenate([outer, step_days(months.years, 12, months.calendar).ravel(), outer])
    anomalies = months.leaders.anomalies(months.means, months.forced, candidates.driest)
    together = np.concatenate([np.empty((len(keys), len(lengths), 0)), *anomalies], 2)
    return analogues.choose(candidates, together, keys, months.years.start, lengths.astype("i8"))


def fill(
    pool: Pool,
    store: WeatherStore,
    months: Months,
    chosen: Stretches,
    cells: Array,
    outputs: Sequence[Output],
    places: Array,
) -> None:
    """Write the days of the weather's `cells`, which are those of `months`, to `places`."""
    tiles = by_tile(store, cells)
    # A tile is read once for all members, unless that would leave threads idle.
    pieces = ceil((2 * pool.threads - 1) / len(tiles))
    groups = _cut(range(len(chosen.starts)), ceil(len(chosen.starts) / pieces))
    impossible = set(_impossible(store.header, months))

    def fill_tile(task: tuple[range, Array]) -> None:
        group, columns = task
        tile = Tile(store, cells[columns])
        for years, members, rows in _blocks(months.years, group, tile.rows):
            some = columns[rows]
            steps = months.steps_of(years)
            real = Analogues(pool, tile, rows, chosen.part(members, steps), months.kinds)
            block = Block(months.part(years, members, some), real)
            first_day = int(chosen.lengths[1 : steps.start + 1].sum())
            for role, scale, offset, values in outputs:
                where = places[some], first_day, values[members]
                kernels.spread_out(block.days(role), block.lengths, (scale, offset), *where)
            impossible.update(block.impossible)

    pool.each(fill_tile, product(groups, tiles))
    for is_far, role, fault in sorted(impossible, reverse=True):
        name = store.header.variable(role).name
        if is_far:
            raise EmulatorError(
                f"Some monthly means of {name} {fault}, so no days can average to them. Correct "
                f"them, or leave {name} out. If they come from an old emulator, train it again."
            )
        warn(f"Some monthly means of {name} {fault} by a little, and were set to that limit.")


class Impossible(NamedTuple):
    """Monthly means that no days within their limits can have."""

    is_far: bool  # further than regridding or supersaturated air would take them
    role: str
    fault: str


class Block:
    """The days of some cells, members and years. Each thing is worked out once.

    Days are (cells, members, months, ROW), and monthly numbers (cells, members, months + 2). The
    temperatures are fitted as they are stored: the mean, and the distances of the extremes from it.
    """

    def __init__(self, months: Months, real: Analogues) -> None:
        self.months = months
        self.real = real
        self.header = real.tile.header
        self.leaders = months.leaders
        self.lengths = real.stretches.lengths
        self.given = {role: _by_cell(values) for role, values in months.means.items()}
        self.forced = {role: _by_cell(values) for role, values in months.forced.items()}
        self.impossible: set[Impossible] = set()
        self._fitted: dict[str, Array] = {}

    def days(self, role: str) -> Array:
        if not self.header.is_distance(role):
            return self._fit(role)
        join = np.add if SIDES[role] > 0 else np.subtract
        return np.asarray(join(self._fit(MEAN), self._fit(role), out=self.real.room("an extreme")))

    def _fit(self, role: str) -> Array:
        """Return the days of a variable as it is stored."""
        if role not in self._fitted:
            if role == self.header.temperature:
                fit = self._temperature
            elif nature.is_humidity(self.header, role):
                fit = self._humidity
            elif nature.is_snowfall(self.header, role):
                fit = self._snowfall
            elif np.isinf(self.real.kind(role).lowest):
                fit = self._unlimited
            else:
                fit = self._limited
            self._fitted[role] = fit(role)
        return self._fitted[role]

    # The days of each kind of variable.

    def _temperature(self, role: str) -> Array:
        real = self.real
        wanted = self._wanted_temperature
        misfit = (wanted - real.normal(role)) - (real.means(role) - real.usual(role))
        if not self.leaders.temperatures:
            return self._follow(role, wanted, misfit)
        change = self.leaders.temperature(self.forced) - real.tile.leading(
            self.leaders, real.normal
        )
        above, below = map(self._factor, (self.months.change.above, self.months.change.below))
        return self._follow(role, wanted, misfit - change, above, below)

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
        real = self.real
        normal = real.normal(role)
        parts = real.means(role), real.usual(role) - normal, normal, misfit, wanted, above, below
        days = real.take(role)
        kernels.follow(real.series(role), real.stretches, Course(*map(self._whole, parts)), days)
        return days

    def _limited(self, role: str) -> Array:
        """Such as rain. A bounded variable is shifted all the way, and a distance only scaled."""
        series = self.real.series(role)
        lowest, highest = series.lowest, series.highest
        wanted = self._whole(np.clip(self._wanted(role), lowest, highest))
        means = self.real.means(role)
        days = self.real.take(role)
        if not self.header.is_distance(role):
            goal = wanted
            if np.isinf(highest):
                goal = lowest + self._goal(role, means - lowest, wanted - lowest)
            kernels.shift(series, self.real.stretches, means, self._whole(goal), days)
        is_sunlight = nature.is_sunlight(self.header, role)
        ceilings = (
            self._clear_sky(role, wanted) if is_sunlight else np.full((1, 1, 1, ROW), highest)
        )
        kernels.scale(days, self.lengths, wanted, lowest, ceilings)
        return days

    def _goal(self, role: str, real: Array, wanted: Array) -> Array:
        """Return the mean that a shift aims for, on the way from `real` to `wanted`."""
        own = np.maximum(real, SMALLEST_SHARE * wanted)
        whole_way = log(divide(wanted, own))
        if role != RAIN or not self.leaders.rain:
            return np.asarray(own * exp(OF_FORCED_CHANGE * whole_way))
        now = np.maximum(self.forced[role], self.real.driest)
        then = np.maximum(self.real.normal(role), self.real.driest)
        change = log(np.clip(now / then, SMALLEST_SHARE, 1 / SMALLEST_SHARE))
        misfit = whole_way - change
        fairly_wet = FAIRLY_WET * self.real.by_month(self.real.tile.rainy_month())
        start = log(own / np.maximum(fairly_wet, then))
        dry = np.minimum(start + misfit, 0) - np.minimum(start, 0)
        of_misfit = OF_DRY_MISFIT * dry + self._wet_share() * (misfit - dry)
        way = exp(OF_FORCED_CHANGE * change + of_misfit)
        return np.asarray(own * way / self._factor(self.months.change.intensity))

    def _wet_share(self) -> Array:
        growth = self.real.tile.storm_growth()[self.real.rows, None, None]
        fit = max(1 - self.real.stretches.distance, 0)
        share = (1 - growth) / (1 - SHIFT_GROWTH) - FIT_DISCOUNT * fit
        return np.asarray(np.clip(share, *WET_SHARES))

    def _clear_sky(self, role: str, wanted: Array) -> Array:
        """Return the most sunlight of each day: the record's clearest, or what the month needs."""
        tile, rows = self.real.tile, self.real.rows
        day = nature.days_of_year(self.months.years, self.months.calendar)
        firsts = np.cumsum(self.lengths[1:-1]) - self.lengths[1:-1]
        top = tile.top[rows, None].take(day.take(firsts[:, None] + np.arange(ROW), mode="clip"), 2)
        mean_top = self._means_of(top)
        share = self.real.by_month(tile.greatest_share(role))
        needed = np.nan_to_num(1.05 * divide(wanted, mean_top))  # with room for the days to differ
        if (needed > share).any():
            share = np.maximum(share, needed)
        ceilings = top * _for_days(np.minimum(share, 1))
        excess = np.fmax(wanted - mean_top, 0)
        unlimited = tile.outshines_the_sun()[rows] > 0
        ceilings[unlimited], excess[unlimited] = np.inf, 0
        if role not in self.given or not excess.any():
            return np.asarray(ceilings)
        twilight = in_units(nature.TWILIGHT, "W m-2", self.header.variable(role).units)
        if (excess > twilight).any():
            is_far = bool((excess > 2 * twilight + A_LITTLE * mean_top).any())
            self.impossible.add(Impossible(is_far, role, "exceed the top of the atmosphere's"))
        return np.asarray(ceilings + _for_days(np.where(excess > twilight, 0, excess)))

    def _humidity(self, role: str) -> Array:
        """Keep the real days' relative humidity, and no more of it than the record ever had."""
        header = self.header
        air = self._fit(header.roles[0])
        real = self.real.days(role), self.real.days(header.roles[0])
        relative = nature.relative_humidity(header, role, *real).astype("f4")
        most = np.maximum(
            relative, _for_days(self.real.by_month(self.real.tile.greatest_share(role)))
        )
        if role not in self.given:
            wanted = self._whole(self._following(role, self._means_of(relative), RATIO))
            kernels.scale(relative, self.lengths, wanted, np.float32(0), most)
            return nature.humidity(header, role, relative, air)
        days, ceilings = (nature.humidity(header, role, share, air) for share in (relative, most))
        wanted = self.given[role]
        ceilings += _for_days(np.fmax(wanted - self._means_of(ceilings), 0))  # so the mean holds
        lowest = in_units(0.0, "K", header.variable(role).units) if role == DEW_POINT else 0
        kernels.scale(days, self.lengths, wanted, np.float32(lowest), ceilings)
        return days

    def _snowfall(self, role: str) -> Array:
        real = self.real
        real_rain, rain = map(self._as_snow, (real.days(RAIN), self._fit(RAIN)))
        air = (real.days(MEAN), self._fit(MEAN)) if MEAN in self.header.roles else None
        shares = nature.snowiness(self.header, real.days(role), real_rain, air).astype("f4")
        if role not in self.given:
            return np.asarray(np.clip(shares, 0, 1) * rain)
        wanted = self.given[role]
        excess = wanted - (1 + ROUNDING) * self._means_of(rain)
        if (excess > 0).any():
            trace = in_units(TRACE, "mm/day", self.header.variable(role).units)
            is_far = bool((excess > trace + A_LITTLE * wanted).any())
            self.impossible.add(Impossible(is_far, role, "exceed those of all precipitation"))
        kernels.snow_from(shares, self.lengths, wanted, rain)
        kernels.scale(shares, self.lengths, wanted, np.float32(0), rain)
        return shares

    # The monthly means that the days are to have.

    def _wanted(self, role: str) -> Array:
        """Return those of a variable as it is stored."""
        if role in self.given and self.header.is_distance(role):
            return np.asarray(SIDES[role] * (self.given[role] - self._wanted_temperature))
        if role in self.given:
            return self.given[role]
        wanted = self._following(role, self.real.means(role), self.real.kind(role))
        if role == RAIN and SNOWFALL in self.given and nature.is_snowfall(self.header, SNOWFALL):
            return np.asarray(np.fmax(wanted, self.given[SNOWFALL] / self._as_snow(1)))
        return wanted

    @cached_property
    def _wanted_temperature(self) -> Array:
        """Where the mean is not given, place it relative to the extremes as the record does."""
        role = self.header.roles[0]
        if role in self.given or not self.leaders.temperatures:
            return self._wanted(role)
        distances = {
            extreme: self._following(extreme, self.real.means(extreme), RATIO)
            for extreme in self.leaders.temperatures
        }
        if len(distances) == 1:
            ((extreme, distance),) = distances.items()
            return np.asarray(self.given[extreme] - SIDES[extreme] * distance)
        whole = distances[MINIMUM] + distances[MAXIMUM]
        share = np.where(whole > 0, divide(distances[MINIMUM], whole), 0.5)
        return np.asarray(self.given[MINIMUM] + share * (self.given[MAXIMUM] - self.given[MINIMUM]))

    def _following(self, role: str, means: Array, kind: Kind) -> Array:
        """Put the stretches' own `means` in season, and move them with the leaders' misfits."""
        real = self.real
        own = np.where(means > kind.lowest, means - real.usual(role) + real.normal(role), means)
        np.clip(own, kind.lowest, kind.highest, out=own)
        if not self._misfits:
            return own
        slopes = map(real.by_month, real.tile.slopes(role, self.leaders).swapaxes(0, 1))
        move = sum(slope * misfit for slope, misfit in zip(slopes, self._misfits, strict=True))
        # The room is the same either way, or the mean of all months would move.
        room = MOST_OF_ROOM * np.minimum(own - kind.lowest, kind.highest - own)
        return np.asarray(own + np.clip(move, -room, room))

    @cached_property
    def _misfits(self) -> list[Array]:
        """Each leader's anomaly, less that of the stretch."""
        real = self.real
        means, usual = {}, {}
        for role in self.leaders.temperatures:
            means[role], usual[role] = (
                real.tile.whole(role, part) for part in (real.means, real.usual)
            )
        if self.leaders.rain:
            means[RAIN], usual[RAIN] = real.means(RAIN), real.normal(RAIN)
        ours = self.leaders.anomalies(self.given, self.forced, real.driest)
        theirs = self.leaders.anomalies(means, usual, real.driest)
        return [np.nan_to_num(own - other) for own, other in zip(ours, theirs, strict=True)]

    def _factor(self, rates: Array) -> Array:
        """Return exp(rate × warming), for rates (12, cells)."""
        year = (np.arange(len(self.lengths)) - 1) // 12
        warming = _by_cell(self.months.warming).take(year, 2, mode="clip")
        return exp(rates.T[:, None].take(self.real.month, 2) * warming)

    # Shapes and units.

    def _as_snow(self, rain: Array | float) -> Array:
        units = (self.header.variable(role).units for role in (RAIN, SNOWFALL))
        return in_units(rain, *units)

    def _whole(self, monthly: Array | float) -> Array:
        """Give monthly numbers the one type and layout that the kernels are compiled for."""
        if isinstance(monthly, np.ndarray) and monthly.shape == self.real.shape:
            return np.ascontiguousarray(monthly, "f8")
        return np.full(self.real.shape, monthly, "f8")

    def _means_of(self, days: Array) -> Array:
        means = np.full((*days.shape[:2], len(self.lengths)), np.nan)
        kernels.means_of(days, self.lengths, means)
        return means


def _by_cell(values: Array) -> Array:
    """Turn (members, steps, cells) into (cells, members, steps)."""
    return np.ascontiguousarray(values.transpose(2, 0, 1), "f8")


def _for_days(monthly: Array) -> Array:
    return monthly[..., 1:-1, None].astype("f4")


def _blocks(years: range, members: range, columns: Array) -> Iterator[tuple[range, slice, Array]]:
    """Cut work into blocks that stay in the processor's cache, yet need little Python."""
    span = ceil(len(years) / ceil(len(years) / BLOCK_YEARS))
    series = max(1, BLOCK_VALUES // (12 * ROW * span))
    width = ceil(len(columns) / ceil(len(columns) / series))
    cuts = _cut(range(len(columns)), width), _cut(members, series // width), _cut(years, span)
    for some, group, part in product(*cuts):
        yield part, slice(group.start, group.stop), columns[some.start : some.stop]


def _cut(span: range, size: int) -> list[range]:
    return [span[first : first + size] for first in range(0, len(span), size)]


def _impossible(header: WeatherHeader, months: Months) -> Iterator[Impossible]:
    means = months.means
    for role, values in means.items():
        kind = months.kinds.get(role, header.variable(role).kind)
        if role not in TEMPERATURES and np.isfinite(kind.lowest):
            low, high = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
            size = max(-low, high)
            excess = max(kind.lowest - low, high - kind.highest)
            if excess > ROUNDING * size:
                remedy = f"if that is wrong, learn the weather with {option('kinds')}"
                fault = f"lie outside {kind.lowest:g} to {kind.highest:g} ({remedy})"
                yield Impossible(excess > A_LITTLE * size, role, fault)
    ordered = [role for role in (MINIMUM, MEAN, MAXIMUM) if role in means]
    for lower, upper in pairwise(ordered if MEAN in header.roles else []):
        excess = np.fmax.reduce(means[lower] - means[upper], None)
        if excess > 1e-3:
            fault = f"exceed those of {header.variable(upper).name}"
            yield Impossible(excess > FEW_TENTHS, lower, fault)
