"""The climate of a weather: what is normal in each cell and month, and what goes with what.

None of this is in a weather's file. It is worked out from the days when first needed, for the
cells that are needed, and kept for as long as the weather is.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property, wraps
from math import ceil
from typing import Any, NamedTuple, Self, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np

from emulator.core.arrays import Array, divide, log
from emulator.core.units import in_units
from emulator.core.variables import MAXIMUM, MEAN, MINIMUM, RAIN, SUNLIGHT, Kind
from emulator.days import kernels, nature
from emulator.days.kernels import CELLS_AT_A_TIME, ROW, Series, Stretches
from emulator.days.scores import KNOTS, SPAN
from emulator.days.weather import WeatherStore

Stored = Callable[[str], Array]  # from a role to some values of that variable as it is stored

SIDES = {MINIMUM: -1, MAXIMUM: 1}  # of the mean temperature
NEAREST_YEARS = 31  # that tell a year's climate
# In years². A trend is halved where the years' squared distances from their middle sum to this,
# as those of 13 years do. Without it, the noise of a short series would pass for a trend.
TREND_CAUTION = 180.0
DRIEST_NORMAL = 0.02  # of the annual mean: a drier month's rain is compared with this instead
WETTEST_RATIO = 27.0  # of a month's rain to its normal, as far as analogues are concerned
USUAL_STORM_GROWTH = 0.8
STORM_CAUTION = 1.5  # the weight of that usual value: about that of three years
RIDGE = 0.02  # steadies a regression on temperature and rain where the two go closely together


class Leaders(NamedTuple):
    """The given monthly means by which analogues are chosen, and which other variables follow."""

    temperatures: tuple[str, ...]  # roles; "the temperature" is their mean
    rain: bool

    @classmethod
    def among(cls, given: Collection[str]) -> Self:
        extremes = tuple(role for role in SIDES if role in given)
        return cls((MEAN,) if MEAN in given else extremes, RAIN in given)

    @property
    def roles(self) -> tuple[str, ...]:
        return (*self.temperatures, RAIN) if self.rain else self.temperatures

    def temperature(self, means: Mapping[str, Array]) -> Array:
        return np.asarray(sum(means[role] for role in self.temperatures) / len(self.temperatures))

    def anomalies(
        self, means: Mapping[str, Array], forced: Mapping[str, Array], driest: Array
    ) -> list[Array]:
        """Return how far the temperature and the rain are from their forced climate."""
        warmth = [self.temperature(means) - self.temperature(forced)] if self.temperatures else []
        return warmth + ([wetness(means[RAIN], forced[RAIN], driest)] if self.rain else [])


_KEPT: WeakKeyDictionary[WeatherStore, dict[Any, Any]] = WeakKeyDictionary()
F = TypeVar("F", bound=Callable[..., Any])


def kept_for(store: WeatherStore) -> dict[Any, Any]:
    """Return what has been worked out from a weather's days."""
    return _KEPT.setdefault(store, {})


def _kept(method: F) -> F:
    """Keep what a method gives (cells, ...). No cell's may depend on which others there are."""

    @wraps(method)
    def recall(tile: "Tile", *arguments: Any) -> Any:
        kept = kept_for(tile.store)
        key = method.__name__, tile.index, arguments
        if key not in kept or not kept[key][1][tile.in_store].all():
            found = method(tile, *arguments)
            width = tile.header.tile_width
            blank = np.empty((width, *found.shape[1:]), "f4"), np.zeros(width, bool)
            values, known = kept.setdefault(key, blank)
            values[tile.in_store] = found
            known[tile.in_store] = True  # last, as other threads may be looking
        return kept[key][0][tile.in_store].astype("f8")

    return cast(F, recall)


class Tile:
    """Some cells of a weather that lie in one tile of it. Its `rows` count them from 0.

    Each part of the tile is read when first needed, and once.
    """

    def __init__(self, store: WeatherStore, cells: Array) -> None:
        self.store = store
        self.header = store.header
        self.index = int(cells[0]) // self.header.tile_width
        self.in_store = cells % self.header.tile_width
        self.lat = self.header.grid.lat[cells]
        self.rows = np.arange(len(self.lat))
        self._read: dict[str, tuple[Array, Array, set[int]]] = {}
        self._monthly: dict[str, Array] = {}
        lengths = np.pad(np.diff(self.header.month_edges), 1, constant_values=1)
        starts = np.pad(self.header.month_edges[:-1], 1)[None]
        self._own_months = Stretches(lengths, starts, np.zeros(starts.shape), 0.0)
        self._first_knots = np.pad(self.header.month.astype("f4") * KNOTS, (0, ROW))

    def series(
        self, role: str, rows: Array, kind: Kind | None = None, spans: Iterable[int] | None = None
    ) -> Series:
        """Return a variable as it is stored, with at least these spans of its days read."""
        header = self.header
        variable = header.roles.index(role)
        if role not in self._read:
            scores = np.empty((header.spans, header.tile_width, SPAN), "u1")
            tables = self.store.tables(variable, self.index)
            self._read[role] = scores, tables.reshape(len(tables), -1), set()
        scores, tables, done = self._read[role]
        unread = sorted(set(range(header.spans) if spans is None else spans) - done)
        self.store.read_scores(variable, self.index, unread, scores)
        done.update(unread)
        kind = kind or header.stored_kind(role)
        limits = np.float32(kind.lowest), np.float32(kind.highest)
        return Series(scores, tables, self._first_knots, self.in_store[rows], *limits)

    def days(self, role: str, rows: Array) -> Array:
        """Return a variable's days (cells, record's days) as it is stored."""
        rowed = self._in_months(role, rows)[0]
        return np.asarray(rowed[:, np.arange(ROW) < self._own_months.lengths[1:-1, None]])

    def _pieces(self) -> list[Array]:
        return np.array_split(self.rows, ceil(len(self.rows) / CELLS_AT_A_TIME))

    def _in_months(self, role: str, rows: Array) -> tuple[Array, Array]:
        """Return the record's own days (cells, months, ROW), and their means (cells, months)."""
        months = len(self._own_months.lengths)
        days = np.empty((len(rows), 1, months - 2, ROW), "f4")
        means = np.empty((len(rows), 1, months))
        kernels.read(self.series(role, rows), self._own_months, days, means)
        return days[:, 0], means[:, 0, 1:-1]

    def monthly(self, role: str) -> Array:
        """Return monthly means (cells, years, 12). A humidity's are relative to saturation."""
        if role not in self._monthly:
            if nature.is_humidity(self.header, role):
                edges = self.header.month_edges
                sums = np.add.reduceat(self._shares(role), edges[:-1], 1, "f8")
                means = sums / np.diff(edges)
            else:
                means = np.concatenate([self._in_months(role, rows)[1] for rows in self._pieces()])
            self._monthly[role] = means.reshape(len(means), -1, 12)
        return self._monthly[role]

    @_kept
    def normal(self, role: str) -> Array:
        """Return the mean of each calendar month (cells, 12)."""
        return np.asarray(self.monthly(role).mean(1))

    @_kept
    def trend(self) -> Array:
        """Return how much warmer the climate of each year (cells, years) is than the record's."""
        role = self.header.temperature
        assert role is not None
        annual = (self.monthly(role) - self.normal(role)[:, None]).mean(2)
        smooth = np.ascontiguousarray(local_line(annual.T).T)
        return np.asarray(smooth - smooth.mean(1, keepdims=True))

    def whole(self, role: str, stored: Stored) -> Array:
        """Return some values of a variable itself, even if it is stored as a distance."""
        if self.header.is_distance(role):
            return np.asarray(stored(MEAN) + SIDES[role] * stored(role))
        return stored(role)

    def leading(self, leaders: Leaders, stored: Stored) -> Array:
        """Return the leaders' temperature or, if they have none, the weather's own."""
        if not leaders.temperatures:
            return stored(self.header.roles[0])
        return leaders.temperature(
            {role: self.whole(role, stored) for role in leaders.temperatures}
        )

    def anomalies(self, leaders: Leaders) -> list[Array]:
        """Return the anomalies (cells, years, 12) of the leaders that there are."""
        found = []
        if leaders.temperatures:
            usual = self.leading(leaders, self.normal)[:, None] + self.trend()[..., None]
            found.append(self.leading(leaders, self.monthly) - usual)
        if leaders.rain:
            normal = self.normal(RAIN)[:, None]
            found.append(wetness(self.monthly(RAIN), normal, driest_normal(normal)))
        return found

    @_kept
    def slopes(self, role: str, leaders: Leaders) -> Array:
        """Regress a variable's monthly anomalies on the leaders'. Return (cells, leaders, 12)."""
        values = self.monthly(role)
        if role == self.header.temperature:
            values = values - self.trend()[..., None]
        own, own_spread = _standardised(values)
        others, spreads = zip(*map(_standardised, self.anomalies(leaders)), strict=True)
        slopes = [_seasonal_mean(own * other) for other in others]
        if len(others) == 2:
            first, second = (_seasonal_mean(other * other) + RIDGE for other in others)
            shared = _seasonal_mean(others[0] * others[1])
            slopes = [
                second * slopes[0] - shared * slopes[1],
                first * slopes[1] - shared * slopes[0],
            ]
            slopes = [slope / (first * second - shared * shared) for slope in slopes]
        return np.asarray(np.stack(slopes, 1) * divide(own_spread[:, None], np.stack(spreads, 1)))

    @_kept
    def rainy_month(self) -> Array:
        """Return the mean rain (cells, 12) of the months in which a season's rain falls.

        Each month counts by its rain. In a dry season it is no less than the annual mean, or a rare
        wet month there would have all its rain on one day.
        """
        means = self.monthly(RAIN)
        weighted = divide(_seasonal_mean(means * means), _seasonal_mean(means))
        return np.asarray(np.maximum(weighted, self.normal(RAIN).mean(1, keepdims=True)))

    @_kept
    def storm_growth(self) -> Array:
        """Say what makes each cell's wet months wet: the slope of log(rms day) on log(mean day).

        It is 1 where their wet days are only heavier, and less where there are more of them.
        """
        means = self.monthly(RAIN)
        squares = np.empty((len(means), 1, len(self._own_months.lengths)))
        for rows in self._pieces():
            days = self._in_months(RAIN, rows)[0][:, None]
            kernels.means_of(days * days, self._own_months.lengths, squares[rows[0] : rows[-1] + 1])
        x, y = (
            log(divide(values, values.mean(1, keepdims=True))).reshape(len(means), -1)
            for values in (means, squares[..., 1:-1].reshape(means.shape))
        )
        wet = x > 0
        x = wet * (x - divide((wet * x).sum(1), wet.sum(1))[:, None])
        prior = STORM_CAUTION * USUAL_STORM_GROWTH
        return np.asarray(((x * y).sum(1) / 2 + prior) / ((x * x).sum(1) + STORM_CAUTION))

    @_kept
    def greatest_share(self, role: str) -> Array:
        """Return the most (cells, 12) that sunlight or a humidity has reached of nature's limit."""
        most = np.maximum.reduceat(self._shares(role), self.header.month_edges[:-1], 1)
        return np.asarray(most.reshape(len(most), -1, 12).max(1))

    @_kept
    def outshines_the_sun(self) -> Array:
        """Mark the cells whose normal sunlight no sky allows, and which so have no limit."""
        return nature.outshines_the_sun(self.header, self.lat, self.normal(SUNLIGHT))

    def _shares(self, role: str) -> Array:
        header = self.header
        days = self.days(role, self.rows)
        if role == SUNLIGHT:
            return divide(days, self.top[:, nature.days_of_year(header.years, header.calendar)])
        return nature.relative_humidity(header, role, days, self.days(header.roles[0], self.rows))

    @cached_property
    def top(self) -> Array:
        """The sunlight (cells, 366) at the top of the atmosphere, in the weather's units."""
        units = self.header.variable(SUNLIGHT).units
        return in_units(nature.top_of_atmosphere(self.lat), "W m-2", units).astype("f4")


def by_tile(store: WeatherStore, cells: Array) -> list[Array]:
    """Return the positions among a weather's `cells` of those in each tile."""
    tiles = cells // store.header.tile_width
    order = np.argsort(tiles, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(tiles[order])) + 1) if len(cells) else []


def at_cells(store: WeatherStore, cells: Array, of_tile: Callable[[Tile], Array]) -> Array:
    """Gather what `of_tile` gives (cells, n) for cells in any tiles, as (n, cells)."""
    groups = by_tile(store, cells)
    parts = [of_tile(Tile(store, cells[own])) for own in groups]
    return np.concatenate(parts)[np.argsort(np.concatenate(groups))].T


def driest_normal(normal: Array) -> Array:
    """Return the least (..., 1) that counts as a month's normal rain, given all 12 (..., 12)."""
    return np.asarray(DRIEST_NORMAL * normal.mean(-1, keepdims=True) + 1e-30)


def wetness(rain: Array, normal: Array, driest: Array) -> Array:
    """Return about the cube root of rain over its normal, less 1, which is nearly Gaussian."""
    fourth = np.sqrt(np.sqrt(np.clip(rain / np.maximum(normal, driest), 0, WETTEST_RATIO)))
    sixteenth = np.sqrt(np.sqrt(fourth))
    return np.asarray(fourth * sixteenth * np.sqrt(np.sqrt(sixteenth)) - 1)  # np.cbrt's bits vary


def nearby_sums(values: Array) -> Array:
    """Sum values (years, ...) over the NEAREST_YEARS of each year."""
    span = min(NEAREST_YEARS, len(values))
    first = np.clip(np.arange(len(values)) - span // 2, 0, len(values) - span)
    running = np.concatenate([np.zeros_like(values[:1]), np.cumsum(values, 0)])
    return np.asarray(running[first + span] - running[first])


def local_line(values: Array) -> Array:
    """Return the climate behind annual values (years, ...), which may have gaps of NaN."""
    known = ~np.isnan(values)
    year = np.arange(len(values)).reshape(-1, *[1] * (values.ndim - 1))
    values = np.where(known, values, 0)
    count = nearby_sums(known.astype("f8"))
    middle = divide(nearby_sums(known * year), count)
    mean = divide(nearby_sums(values), count)
    squares = nearby_sums(known * year * year) - count * middle * middle
    slope = (nearby_sums(values * year) - count * middle * mean) / (squares + TREND_CAUTION)
    return np.asarray(mean + slope * (year - middle))


def _standardised(values: Array) -> tuple[Array, Array]:
    """Return anomalies (cells, years, 12) over their month's spread, and that (cells, 12)."""
    anomalies = values - values.mean(1, keepdims=True)
    spread = np.sqrt((anomalies * anomalies).mean(1))
    return divide(anomalies, spread[:, None]), spread


def _seasonal_mean(values: Array) -> Array:
    """Average (cells, years, 12) over the years, and 1-2-1 over neighbouring months."""
    mean = values.mean(1)
    return np.asarray((np.roll(mean, 1, 1) + 2 * mean + np.roll(mean, -1, 1)) / 4)
