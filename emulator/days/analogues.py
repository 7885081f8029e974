"""Which real days stand behind each month of a member.

Real wet, hot or dull months are not ordinary months rescaled. So each month gets a stretch of the
record that is already like it: its *analogue*. The candidates are the same month in each year of
the record, begun up to eight days early or late. A good one has the member's anomalies of
temperature and rain, and begins with weather that could have followed the month before.

All cells read the same days, so that storms and heat waves keep their extent. They are compared at
a few *anchor* cells, which are the same whichever region is asked for.

Each December is chosen freely, and the November before it must lead into it. So a year depends on
no more than a month of those beside it, and a window has the days of a longer run.
"""

import threading
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array, divide
from emulator.core.threads import Pool
from emulator.core.variables import RAIN, Kind
from emulator.days import kernels
from emulator.days.climate import Leaders, Tile, by_tile, driest_normal, kept_for, wetness
from emulator.days.kernels import FADED, ROW, Series, Stretches
from emulator.days.scores import SPAN
from emulator.days.weather import WeatherHeader, WeatherStore
from emulator.kernels.compiling import kernel, lean_kernel

METHOD = "analogue months"  # in records and recipes. Days that differ must get another name.
MOST_ANCHORS = 64
LAGS = np.array(sorted(range(-8, 9), key=abs))  # days; more would bring in another season
SEAM_WEIGHT = 0.6
SEAM_RAIN = 0.6  # of a step in temperature: what one in rain counts for, each in its spread
BEST_YEARS = 6  # among which one is drawn, with weights 1 / rank
LOTS = 2**14  # ways in which one month's draw can fall
# In spreads. A larger anomaly counts as this, or the record's rarest months would hardly be drawn.
FARTHEST = 2.0
NOVEMBER, DECEMBER = 10, 11


class Candidates(NamedTuple):
    """The stretches of a record, as its anchors saw them. A candidate is lag * years + year."""

    anchors: int
    distance: float  # see Stretches
    starts: Array  # (12, candidates) the first day in the record
    anomalies: Array  # (12, leaders * anchors, candidates) float32, in spreads
    spreads: Array  # (12, leaders * anchors) of those anomalies; 0 where they never vary
    driest: Array  # (anchors,) see `driest_normal`
    days: Array  # (record's days, signs) float32: what seams compare, in spreads; temperature first
    first_days: Array  # (12, signs, candidates) of `days`
    after_november: Array  # (signs, candidates) of `days`


def anchors_among(cells: Array) -> Array:
    """Return the positions of the anchors among some cells of a weather, in the weather's order."""
    order = np.argsort(cells, kind="stable")
    if len(cells) <= MOST_ANCHORS:
        return order
    # One in each equal part, at uneven places, or a grid's might all lie in one column.
    edges = np.arange(MOST_ANCHORS + 1) * len(cells) // MOST_ANCHORS
    golden_share = np.arange(MOST_ANCHORS) * 0.618034 % 1
    return np.asarray(order[edges[:-1] + (golden_share * np.diff(edges)).astype(int)])


def keys_of(seeds: Sequence[int], members: Sequence[int]) -> Array:
    """Return the number (members,) from which all of each member's draws follow."""
    mixed = {seed: np.random.SeedSequence(seed).generate_state(1, "u8")[0] for seed in set(seeds)}
    of_seeds = np.array([mixed[seed] for seed in seeds], "u8")
    return np.asarray(_scrambled(of_seeds + np.array([member % 2**64 for member in members], "u8")))


def choose(
    candidates: Candidates, anomalies: Array, keys: Array, first_year: int, lengths: Array
) -> Stretches:
    """Choose the months from the December before `first_year` to the January after the last year.

    anomalies: (members, months, leaders * anchors), NaN if unknown.
    keys: (members,) see `keys_of`.
    lengths: (months,) in days.
    """
    month = 12 * first_year - 1 + np.arange(len(lengths))
    spreads = candidates.spreads[month % 12]
    targets = anomalies / np.where(spreads > 0, spreads, np.nan)
    targets = np.clip(targets, -FARTHEST, FARTHEST)
    # A hash of the member and the date, so that no draw depends on which others are made.
    bits = _scrambled(keys[:, None] ^ _scrambled(month.astype("u8")))
    turns = (bits % np.uint64(LOTS)).astype("i8")
    chosen = Stretches(
        lengths, np.empty(bits.shape, "i8"), np.zeros(bits.shape), candidates.distance
    )
    order = np.argsort(month % 12 != DECEMBER, kind="stable")  # the Decembers first
    _choose(candidates, np.ascontiguousarray(targets, "f4"), waits(), turns, order, chosen)
    return chosen


@cache
def waits() -> Array:
    """Return a fixed list of random times, with an exponential distribution."""
    order = np.argsort(_scrambled(np.arange(LOTS, dtype="u8")))
    return np.asarray(-np.log((order + 0.5) / LOTS), "f4")


def _scrambled(numbers: Array) -> Array:
    """Mix the bits of uint64 numbers, by the last step of SplitMix64."""
    numbers = (numbers ^ (numbers >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ (numbers >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(numbers ^ (numbers >> np.uint64(31)))


@kernel
def _choose(
    candidates: Candidates,
    targets: Array,
    waits: Array,
    turns: Array,
    order: Array,
    chosen: Stretches,
) -> None:
    members, months, _ = targets.shape
    days = candidates.days
    lengths = chosen.lengths
    distances = np.empty(candidates.starts.shape[1], np.float32)
    best = np.empty(len(distances) // len(LAGS), np.float32)
    for member in range(members):
        starts = chosen.starts[member]
        for step in order:
            month = (step + DECEMBER) % 12
            distances[:] = 0
            _add_distances(candidates.anomalies[month], targets[member, step], 1.0, distances)
            if month != DECEMBER:
                following = days[starts[step - 1] + lengths[step - 1]]
                _add_distances(candidates.first_days[month], following, SEAM_WEIGHT, distances)
            if month == NOVEMBER:
                first = days[starts[step + 1]]
                _add_distances(candidates.after_november, first, SEAM_WEIGHT, distances)
            pick = _draw(distances, waits, turns[member, step], best)
            starts[step] = candidates.starts[month, pick]
        for step in range(1, months):
            squares = np.float64(0)
            for anchor in range(candidates.anchors):
                gap = (
                    days[starts[step], anchor] - days[starts[step - 1] + lengths[step - 1], anchor]
                )
                squares += gap * gap
            chosen.likeness[member, step] = max(1 - float(squares) / candidates.anchors / 2, 0.0)


@lean_kernel
def _add_distances(values: Array, target: Array, weight: float, distances: Array) -> None:
    """Add the weighted mean square of values (features, candidates) less a target (features,)."""
    known = 0
    for wanted in target:
        known += not np.isnan(wanted)
    share = np.float32(weight / max(known, 1))
    for feature, wanted in enumerate(target):
        if not np.isnan(wanted):
            row = values[feature]
            for candidate in range(len(distances)):
                gap = row[candidate] - wanted
                distances[candidate] += share * gap * gap


@lean_kernel
def _draw(distances: Array, waits: Array, turn: int, best: Array) -> int:
    """Draw one of the best years, and return its best candidate.

    The years run a race, in which each waits its own random time multiplied by its rank. That gives
    the weights 1 / rank, and pathways that share their variability mostly the same winner.
    """
    years = len(best)
    for year in range(years):
        best[year] = distances[year]
    for lag in range(1, len(LAGS)):
        lagged = distances[lag * years :]
        for year in range(years):
            best[year] = min(best[year], lagged[year])
    winner = 0
    soonest = winning_distance = np.inf
    for year in range(years):
        rank = 1
        for other in range(years):
            rank += best[other] < best[year]
        wait = rank * waits[(turn + year) % LOTS]
        if rank <= BEST_YEARS and wait < soonest:
            winner, soonest, winning_distance = year, wait, best[year]
    while distances[winner] > winning_distance:
        winner += years
    return winner


def candidates_of(store: WeatherStore, anchors: Array, leaders: Leaders) -> Candidates:
    """Describe the stretches of a weather at these of its cells. The last answer is kept."""
    kept = kept_for(store)
    key = anchors.tobytes(), leaders
    with kept.setdefault("lock", threading.Lock()):  # or each thread needs the memory to do it
        last_key, candidates = kept.get("candidates", (None, None))
        if last_key != key:
            candidates = _candidates(store, anchors, leaders)
            kept["candidates"] = key, candidates
    assert isinstance(candidates, Candidates)
    return candidates


def _candidates(store: WeatherStore, anchors: Array, leaders: Leaders) -> Candidates:
    header = store.header
    edges = header.month_edges
    lengths = np.diff(edges).reshape(-1, 12).T[:, None]  # (12, 1, years)
    starts = edges[:-1].reshape(-1, 12).T[:, None] + LAGS[:, None]
    starts = np.clip(starts, len(FADED), header.days - ROW - len(FADED))
    stops = (starts + lengths).reshape(12, -1)
    starts = starts.reshape(12, -1)

    def means(days: Array) -> Array:
        """Average days (cells, record's days) to (cells, 12, candidates)."""
        running = np.pad(np.cumsum(days, 1, "f8"), [(0, 0), (1, 0)])
        return np.asarray((running[:, stops] - running[:, starts]) / (stops - starts))

    warmths, wets, driest, heats, showers = [], [], [], [], []
    for own in by_tile(store, anchors):
        tile = Tile(store, anchors[own])
        if header.temperature:
            heats.append(_temperature_anomalies(tile, leaders))
        if leaders.temperatures:
            warmths.append(means(heats[-1]))
        if RAIN in header.roles:
            rain = tile.days(RAIN, tile.rows)
            normal = tile.normal(RAIN)
            driest.append(driest_normal(normal))
            showers.append(wetness(rain, normal[:, header.month], driest[-1]))
            if leaders.rain:
                wets.append(wetness(means(rain), normal[..., None], driest[-1][..., None]))

    anomalies = np.concatenate([*warmths, *wets, np.empty((0, *starts.shape))])
    del warmths, wets
    spreads = anomalies.std(2)
    spreads[spreads < 1e-6] = 0
    anomalies = np.ascontiguousarray(divide(anomalies, spreads[..., None]).swapaxes(0, 1), "f4")
    signs = [*heats, *showers] or [np.zeros((len(anchors), header.days))]
    days = np.empty((header.days, sum(map(len, signs))), "f4")
    for month in range(12):
        dates = np.flatnonzero(header.month == month)
        values = np.concatenate([sign.T[dates] for sign in signs], 1)
        daily_spreads = np.ascontiguousarray(values).std(0)
        if showers:
            daily_spreads[-len(anchors) :] /= SEAM_RAIN
        days[dates] = divide(values, daily_spreads)
    return Candidates(
        anchors=len(anchors),
        distance=_usual_distance(anomalies[..., : len(header.years)]),
        starts=starts,
        anomalies=anomalies.clip(-FARTHEST, FARTHEST),
        spreads=spreads.T.copy(),
        driest=np.concatenate([*driest, np.empty((0, 1))]).ravel(),
        days=days,
        first_days=np.ascontiguousarray(days[starts].swapaxes(1, 2)),
        after_november=np.ascontiguousarray(days[starts[NOVEMBER] + 30].T),
    )


def _usual_distance(anomalies: Array) -> float:
    """Return that from a real month to the nearest other, given anomalies (12, features, years)."""
    nearest = []
    for month in anomalies:
        squares = np.diag(np.full(month.shape[1], np.inf))
        for feature in month:
            squares += np.subtract.outer(feature, feature) ** 2
        nearest += squares.min(1).tolist()
    return fmean(nearest) / max(anomalies.shape[1], 1)


def _temperature_anomalies(tile: Tile, leaders: Leaders) -> Array:
    """Return (cells, record's days), less the trend and the seasons."""
    header = tile.header
    days = tile.leading(leaders, lambda role: tile.days(role, tile.rows).astype("f8"))
    normal = tile.leading(leaders, tile.normal)
    trend = np.repeat(tile.trend(), np.diff(header.month_edges[::12]), 1)
    return np.asarray(days - trend - _through_seasons(normal, header))


def _through_seasons(normal: Array, header: WeatherHeader) -> Array:
    """Return a smooth curve (cells, days) with the monthly means `normal` (cells, 12)."""
    edges = header.month_edges
    lengths = np.diff(edges)
    x = (np.arange(header.days) - np.repeat(edges[:-1], lengths) + 0.5) / np.repeat(
        lengths, lengths
    )
    before, own, after = (np.roll(normal, step, 1)[:, header.month] for step in (1, 0, -1))
    start = (before + own) / 2
    end = (own + after) / 2
    return np.asarray(start + (end - start) * x + (6 * own - 3 * (start + end)) * x * (1 - x))


class Analogues:
    """What the record says of some members' stretches, at some `rows` of a tile.

    Days are (cells, members, months, ROW), and monthly numbers (cells, members, months + 2). Both
    are of a variable as it is stored.
    """

    def __init__(
        self, pool: Pool, tile: Tile, rows: Array, stretches: Stretches, kinds: Mapping[str, Kind]
    ) -> None:
        self.pool = pool
        self.tile = tile
        self.rows = rows
        self.stretches = stretches
        self.kinds = kinds
        self.shape = (len(rows), *stretches.starts.shape)
        self.month = (np.arange(len(stretches.lengths)) + DECEMBER) % 12
        self._means: dict[str, Array] = {}
        self._usual: dict[str, Array] = {}

    def kind(self, role: str) -> Kind:
        return self.kinds.get(role) or self.tile.header.stored_kind(role)

    def series(self, role: str) -> Series:
        return self.tile.series(role, self.rows, self.kind(role), self._spans)

    def means(self, role: str) -> Array:
        if role not in self._means:
            self._means[role] = np.empty(self.shape)
            kernels.read(self.series(role), self.stretches, self.room(role), self._means[role])
        return self._means[role]

    def take(self, role: str) -> Array:
        """Hand over the days that were read for `means`, to be changed in place. Ask only once."""
        self.means(role)
        return self.room(role)

    def days(self, role: str) -> Array:
        days = np.empty_like(self.room(role))
        kernels.read(self.series(role), self.stretches, days, np.empty(self.shape))
        return days

    def normal(self, role: str) -> Array:
        return self.by_month(self.tile.normal(role))

    def usual(self, role: str) -> Array:
        """Return the record's climate in each stretch's own year, and at its own dates."""
        if role not in self._usual:
            normal = self.tile.normal(role)
            before, after = (np.roll(normal, step, 1) for step in (1, -1))
            slope, bend = map(self.by_month, ((after - before) / 2, (after + before) / 2 - normal))
            year, lag = self._dates
            self._usual[role] = self.by_month(normal) + lag * (slope + lag * bend)
            if role == self.tile.header.temperature:
                self._usual[role] += self.tile.trend()[self.rows].take(year, 1)
        return self._usual[role]

    @cached_property
    def driest(self) -> Array:
        """See `driest_normal`."""
        if RAIN not in self.tile.header.roles:
            return np.zeros(1)
        return driest_normal(self.tile.normal(RAIN)[self.rows])[:, None]

    def by_month(self, table: Array) -> Array:
        """Turn a table (tile's cells, 12) into monthly numbers that all members share."""
        return table[self.rows, None].take(self.month, 2)

    def room(self, name: str) -> Array:
        """Return this thread's array for one variable's days."""
        cells, members, months = self.shape
        return self.pool.scratch(f"days of {name}", (cells, members, months - 2, ROW))

    @cached_property
    def _dates(self) -> tuple[Array, Array]:
        """Each stretch's year in the record, and by what part of a month it begins late."""
        starts = self.stretches.starts
        edges = self.tile.header.month_edges
        month = self.stretches.months_among(edges)
        return month // 12, (starts - edges[month]) / self.stretches.lengths

    @cached_property
    def _spans(self) -> list[int]:
        """The parts of the record that hold the stretches, and the days that their seams read."""
        ends = self.stretches.starts[..., None] + np.array([-len(FADED), ROW + len(FADED) - 1])
        return np.flatnonzero(np.bincount((ends // SPAN).ravel())).tolist()
