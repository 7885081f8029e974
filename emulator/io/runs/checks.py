"""The signs by which faulty values give themselves away, though each of them is possible alone.

Each check looks at a few numbers for every time step of one variable of one run, and yields the
faults that it finds. It compares the values with each other, not with a climate that we expect, so
that deserts, ice sheets, monsoons and the polar night pass. A fault at one station may hide among
the others, so each station of a record also goes through the checks as if it were alone.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from math import sqrt
from typing import NamedTuple, TypeVar

import numpy as np

from emulator.core.arrays import Array, divide
from emulator.core.grid import Grid
from emulator.core.messages import listing, option
from emulator.core.units import (
    converts,
    degrees_per_kelvin,
    in_units,
    is_water_flux,
    plain_conversion,
)
from emulator.core.variables import (
    BY_ROLE,
    DEW_POINT,
    EVAPORATIVE_DEMAND,
    HUMIDITY,
    MAXIMUM,
    MEAN,
    MINIMUM,
    PER_CENT,
    RAIN,
    SNOWFALL,
    SPECIFIC_HUMIDITY,
    SUNLIGHT,
    TEMPERATURES,
    VAPOUR_PRESSURE,
    WIND,
    Bounded,
    daily_extreme,
)
from emulator.io.codes import CODES_IN_FIELDS, codes_beyond
from emulator.io.runs.fields import Field, described, grouped
from emulator.io.runs.timeline import ANNUAL, MONTHLY, Timeline, date_text

T = TypeVar("T")

ENOUGH_STEPS = 10
MANY_CELLS = 20
TYPING_ERROR = 15.0  # K between a month's extreme and its next; real heat waves stay under 10
# The same between the greatest day of all and the next, in the units of the table of variables.
DELUGE = 300.0
GALE = 25.0
YEARS_APART = 10.0  # K between the mean temperatures of some years and those of all others
YEARS_UNLIKE = 5.0  # the same as a factor, for amounts such as rain
# The least and the greatest mean of any climate, in the units of the table of variables.
CLIMATES = {
    RAIN: (0.0, 50.0),
    EVAPORATIVE_DEMAND: (-1.0, 25.0),
    HUMIDITY: (2.0, 200.0),
    SPECIFIC_HUMIDITY: (2e-5, 0.04),
    VAPOUR_PRESSURE: (0.3, 60.0),  # the heart of Antarctica alone is drier
    SUNLIGHT: (35.0, 450.0),
    WIND: (0.05, 30.0),
}
HOTTEST_SPELL = 333.0  # K, which the air may pass in a twentieth of the steps at most
ARID = 1.0  # mm/day, below which the rain may all but fail for a year or two
DRIEST_CLIMATE = 0.015  # mm/day: a thousandth of a rain forest's
DRIEST_WET_STEP = 0.02  # mm/day: even a desert has a step above this
# The pairs of roles of which the first should never lie above the second, the surest first.
ORDERED = (
    *((MINIMUM, MAXIMUM), ("hursmin", "hursmax")),
    *((MINIMUM, MEAN), (MEAN, MAXIMUM), (DEW_POINT, MEAN), (DEW_POINT, MAXIMUM)),
)
CROSSED = 0.5  # K or %, by which rounding may lift a value above one that is higher
MOST_DISORDER = 0.2  # the share of steps in which a mean temperature may pass an extreme
STATION_DISORDER = 0.02  # the same for the extremes, which are often interpolated apart
DECLARE = "If it marks missing data, declare it as the variable's _FillValue."


class Fault(NamedTuple):
    """Something that is wrong with values, unless the user vouches for them."""

    place: str  # the files, and the station if it is one of several
    fact: str
    remedy: str
    # If it can only mean that data is missing: where, and the value that marks it (None: any).
    missing: tuple[Timeline, ...] = ()
    fill: float | None = None
    names: tuple[str, ...] = ()  # of the variables that it concerns
    point: int | None = None  # if it concerns just one

    def __str__(self) -> str:
        return f"{self.place}: {self.fact} {self.remedy}"


class Steps(NamedTuple):
    """The steps of one variable of one run that have data. The arrays are (steps,)."""

    line: Timeline  # whose fields are all in one unit, which is that of the values
    day: Array  # since the month began
    least: Array
    greatest: Array
    mean: Array
    # If these are the values of just one station among several, their grid and its point.
    station: tuple[Grid, int] | None = None

    @property
    def field(self) -> Field:
        return self.line.field_at(0)

    def at_station(self, grid: Grid, point: int, values: Array) -> "Steps":
        """Return the steps of one station, whose values (steps,) may have gaps."""
        gaps = np.isnan(values)
        kept = np.flatnonzero(~gaps) if gaps.any() else slice(None)
        own = values[kept].astype("f8")
        return Steps(self.line.only(kept), self.day[kept], own, own, own, (grid, point))

    def fault(self, fact: str, remedy: str, steps: Array | slice = slice(None)) -> Fault:
        """Say what the variable does in some steps, and in which files."""
        place = described(self.line.fields[piece] for piece in np.unique(self.line.piece[steps]))
        name, point = self.field.name, None
        if self.station:
            grid, point = self.station
            place += f", at {grid.place(point)}"
        return Fault(place, f"{name} {fact}", remedy, names=(name,), point=point)

    def date(self, step: int) -> str:
        month = date_text(self.line.month[step], self.line.step)
        return month if self.line.step >= MONTHLY else f"{month}-{int(self.day[step]) + 1:02d}"

    def per(self, units: str) -> float:
        """Return the factor that turns the values into these units, or 0 if none does."""
        own = self.field.units
        return plain_conversion(own, units)[0] if converts(own, units) else 0.0

    def in_kelvin(self, values: Array) -> Array:
        return in_units(values, self.field.units, "K")


def faults_of(steps: Steps, lat: Array, is_network: bool = False) -> Iterator[Fault]:
    """Yield the faults of one variable, the most telling first. `lat` is that of its cells.

    The mean of a network, whose stations are also judged alone, jumps whenever one has a gap.
    """
    if len(steps.mean) < ENOUGH_STEPS:
        return
    yield from _running_totals(steps)
    yield from _steps_of_zeros(steps, len(lat))
    for sign in (-1, 1):
        yield from _fill_values(steps, sign)
    if not steps.station:  # it is quicker to look at all stations at once
        yield from typing_errors(steps)
    yield from _stuck_values(steps)
    if not is_network:
        yield from _changed_units(steps)
    yield from _wrong_units(steps)
    if not steps.station:  # one island among others may well have no seasons
        yield from _anomalies(steps, lat)


def is_air_temperature(field: Field) -> bool:
    return field.role in TEMPERATURES and degrees_per_kelvin(field.units) > 0


def _running_totals(steps: Steps) -> Iterator[Fault]:
    """Look for amounts that only ever fall when a day, month or year begins."""
    field, line = steps.field, steps.line
    is_water = field.is_precipitation or is_water_flux(field.units)
    # Sunlight has a rhythm of its own, in which it falls just once a day if the steps are long.
    if not (is_water or (field.role == SUNLIGHT and line.step <= 1 / 8)) or line.step == ANNUAL:
        return
    change = np.diff(steps.mean)
    noise = 1e-6 * np.abs(steps.mean).max() + 2 * field.precision
    rises = np.count_nonzero(change > noise)
    falls = 1 + np.flatnonzero(change < -noise)
    # A desert with a single wet month also has all its falls in one, but it has no more rises.
    if rises <= max(2 * ENOUGH_STEPS, 1.1 * len(falls)):
        return
    phases = {"year": line.month % 12}
    if line.step < MONTHLY:
        phases["month"] = steps.day.astype(int)
    if line.step <= 1 / 4:
        phases["day"] = np.rint(steps.day / line.step).astype(int) % round(1 / line.step)
    periods = [
        period
        for period, phase in phases.items()
        if len(falls) >= ENOUGH_STEPS - 1 and np.bincount(phase[falls]).max() >= 0.98 * len(falls)
    ]
    if periods[:1] == ["year"] and rises < 3 * len(falls):
        return
    if periods or not len(falls):
        restart = f"starts again each {periods[0]}" if periods else "never falls"
    elif field.is_precipitation and line.step == 1 and rises > 1.5 * len(falls) + 5 * sqrt(rises):
        restart = "starts again every few days"  # unlike evaporation, rain has no rhythm
    else:
        return
    yield steps.fault(
        f"seems to be a running total, which {restart}.",
        "Turn the accumulation into each step's own amount first, by subtracting the step before. "
        "For a day's total, its last value will do.",
    )


def _steps_of_zeros(steps: Steps, cells: int) -> Iterator[Fault]:
    """Look for steps that are 0 everywhere, in a calendar month that is otherwise far from 0.

    A dry region may have no rain at all, but then it also has steps with very little. Rounding
    turns a faint sun or wind into 0, and leaves only a few other values.
    """
    field = steps.field
    if cells < MANY_CELLS and field.role not in BY_ROLE:  # a harvest may fail in a whole district
        return
    is_zero = (steps.least == 0) & (steps.greatest == 0)
    is_local_rain = field.is_precipitation and cells < MANY_CELLS
    # Where most steps are dry, a drizzle may well be of much the same size whenever it comes.
    if not is_zero.any() or (is_local_rain and is_zero.mean() > 0.5):
        return
    month, all_sizes = steps.line.month % 12, _size(steps)
    suspect = np.zeros_like(is_zero)
    counts, sums, squares = (np.bincount(month, w, 12) for w in (~is_zero, all_sizes, all_sizes**2))
    is_even = 17 * sums**2 > 16 * counts * squares  # the mean is over 4 standard deviations
    is_plain = is_air_temperature(field) and cells >= MANY_CELLS
    fewest = ENOUGH_STEPS * (2 if is_local_rain else 1) - 1
    has_both = (counts >= fewest) & (np.bincount(month[is_zero], minlength=12) > 0)
    for one in np.flatnonzero(has_both & (is_even | is_plain)):
        sizes = all_sizes[(month == one) & ~is_zero]
        is_steady = sizes.min() > 0.3 * sizes.mean() and len(np.unique(sizes)) >= ENOUGH_STEPS / 2
        if is_steady or is_plain:
            suspect |= (month == one) & is_zero
    # At a lone station, a day or two at 0 may be a late frost or a calm.
    if suspect.sum() > (2 if cells == 1 and steps.line.step < MONTHLY else 0):
        yield _unwritten(steps, np.flatnonzero(suspect), "unlike at other times")


def _unwritten(steps: Steps, found: Array, sign: str) -> Fault:
    dates = listing(map(steps.date, found.tolist()), 3)
    return steps.fault(
        f"is 0{'' if steps.station else ' everywhere'} in {dates}, {sign}.",
        "The file may be damaged or unfinished: fetch or write it again.",
        found,
    )._replace(missing=(steps.line.only(found),))


def _size(steps: Steps) -> Array:
    """Return how far the values of each step lie from 0. Those of both signs must not cancel."""
    return np.asarray(np.where(steps.least < 0, steps.greatest - steps.least, 0) + abs(steps.mean))


def _map_of(steps: Steps, step: int) -> Array:
    if steps.station:
        return steps.mean[step : step + 1]
    return steps.line.field_at(step).snapshot(steps.line.position[step])


def _odd_value(steps: Steps, step: int, value: float, sign: str, remedy: str) -> Fault:
    """Say where and when a step has a value, and by what sign that is odd."""
    field = steps.line.field_at(step)
    point = int(np.nanargmin(np.abs(_map_of(steps, step) - value)))
    place = "" if steps.station else f" at {field.grid.place(point)}"
    fact = f"is {value:g} {field.units}{place} in {steps.date(step)}, {sign}."
    return steps.fault(fact, remedy, (steps.least == value) | (steps.greatest == value))


def _fill_values(steps: Steps, sign: int) -> Iterator[Fault]:
    """Look among the least (sign -1) or the greatest values, where a fill value would show."""
    ends = steps.greatest if sign > 0 else steps.least
    step = int(ends.argmax() if sign > 0 else ends.argmin())
    value = ends[step]
    repeats = np.count_nonzero(ends == value)
    is_fill = bool(np.float32(value) in CODES_IN_FIELDS)
    known = steps.field.quantity
    # Any number may serve, but not a limit, where values rest.
    is_a_limit = value == 0 or not known or (isinstance(known.kind, Bounded) and value > 0)
    if ENOUGH_STEPS <= repeats < len(ends) / 2 and not is_a_limit:
        # Values that are rounded or resampled repeat too, but then so does the next one.
        next_one = sign * np.max(sign * ends[ends != value])
        is_fill |= bool(repeats > 3 * np.count_nonzero(ends == next_one))

    def lies_apart(*values: Array) -> bool:
        others = sign * np.concatenate(values)
        others = others[others < sign * value]
        if len(others) < ENOUGH_STEPS:
            return False
        nearest, farthest = others.max(), others.min()
        # A true maximum of 99.9 may well stand out from a skewed variable's other values.
        ranges = 1000 if not is_fill else 0.25 if value < 0 or repeats > 2 else 1
        return bool(sign * value - nearest > ranges * (nearest - farthest) > 0)

    extremes = [steps.mean] if steps.station else [steps.least, steps.greatest]
    # A fill that every step has leaves no other ends, so only a map can show it to lie apart.
    is_suspect = lies_apart(*extremes) or (is_fill and repeats == len(ends) and abs(value) > 100)
    if is_suspect and lies_apart(*extremes, _map_of(steps, step)):
        fault = _odd_value(steps, step, value, "far from all its other values", DECLARE)
        yield fault._replace(missing=(steps.line,) if is_fill else (), fill=value)
    elif sign > 0 or not steps.station:  # whose least and greatest values are the same
        yield from _too_common(steps, ends)


def _too_common(steps: Steps, ends: Array) -> Iterator[Fault]:
    """Look for a usual fill value that lies among the sound ones, but is far more common."""
    known = steps.field.quantity
    is_share = known is None or known.kind == PER_CENT  # which may well rest at 99%
    fills = codes_beyond(100 if is_share else 0)
    fills = fills[(fills >= np.float32(ends.min())) & (fills <= np.float32(ends.max()))]
    if not len(fills) or np.isin(ends.astype("f4"), fills).sum() < ENOUGH_STEPS:
        return
    values, counts = np.unique(ends.astype("f4"), return_counts=True)
    for place in np.flatnonzero(np.isin(values, fills) & (counts >= ENOUGH_STEPS)):
        around = np.r_[counts[max(0, place - 12) : place], counts[place + 1 : place + 13]]
        if len(around) >= ENOUGH_STEPS and counts[place] > 5 * max(around.max(), 2):
            step = int(np.argmax(ends.astype("f4") == values[place]))
            value = ends[step]
            sign = (
                f"and in {counts[place] - 1:,} other steps, far more often than any value near it"
            )
            fault = _odd_value(steps, step, value, sign, DECLARE)
            yield fault._replace(missing=(steps.line,), fill=value)


def reach_before_gap(ordered: Array, strays: int, least_gap: float, times: float) -> Array:
    """Return how far each row (..., values) of ascending values reaches before a wide gap, or NaN.

    The gap must have at most so many `strays` beyond it, and be so many `times` as wide as the way
    from the median to it.
    """
    top = ordered[..., -1 - strays :]
    way = top[..., :-1] - ordered[..., ordered.shape[-1] // 2, None]
    is_gap = np.diff(top) > np.maximum(least_gap, times * way)
    return np.asarray(np.fmin.reduce(np.where(is_gap, top[..., :-1], np.nan), -1))


def _typing_rule(steps: Steps) -> tuple[Array, float, float] | None:
    """Return the group of each step, and the `least_gap` and `times` of `reach_before_gap`.

    A temperature is compared within its calendar month, and rain or wind with all other steps.
    """
    field, line = steps.field, steps.line
    if field.role in (*TEMPERATURES, DEW_POINT) and (degrees := degrees_per_kelvin(field.units)):
        return line.month % 12, TYPING_ERROR * degrees, 1.5
    if field.is_precipitation and line.step < ANNUAL and (factor := steps.per("mm/day")):
        return np.zeros_like(line.month), DELUGE / sqrt(line.step) / factor, 3.0
    if field.role == WIND and (factor := steps.per("m s-1")):
        return np.zeros_like(line.month), GALE / factor, 3.0
    return None


def _typing_gaps(steps: Steps, least: Array, greatest: Array) -> Iterator[tuple[int, Array, Array]]:
    """Take (..., steps). For each group and side, yield the sign, its steps and their reach."""
    if not (rule := _typing_rule(steps)):
        return
    groups, least_gap, times = rule
    for group in np.flatnonzero(np.bincount(groups) >= ENOUGH_STEPS):
        own = np.flatnonzero(groups == group)
        lowest = _in_order(least.take(own, -1))
        highest = lowest if greatest is least else _in_order(greatest.take(own, -1))
        for sign, ordered in (-1, -lowest[..., ::-1]), (1, highest):
            yield sign, own, sign * reach_before_gap(ordered, 1 + len(own) // 50, least_gap, times)


def _in_order(values: Array) -> Array:
    """Sort each row in place, with its mean in its gaps."""
    if (gaps := np.isnan(values)).any():
        values[gaps] = 0
        means = divide(values.sum(-1, keepdims=True), (~gaps).sum(-1, keepdims=True))
        np.copyto(values, means, where=gaps)
    values.sort()
    return values


def typing_errors(steps: Steps) -> Iterator[Fault]:
    """Look for a few values beyond a wide gap."""
    for sign, own, reach in _typing_gaps(steps, steps.least, steps.greatest):
        if not np.isnan(reach):
            ends = steps.greatest if sign > 0 else steps.least
            step = own[np.argmax(sign * ends[own])]
            beyond = f"far beyond the {reach:.4g} that it otherwise reaches"
            remedy = "If that is a typing error, correct it or mark it as missing."
            yield _odd_value(steps, step, ends[step], beyond, remedy)


def may_have_typing_errors(steps: Steps, values: Array) -> Array:
    """Return the cells of values (cells, steps) that are worth a look by themselves."""
    found = [~np.isnan(reach) for *_, reach in _typing_gaps(steps, values, values)]
    return np.flatnonzero(np.any(found, 0))


def _stuck_values(steps: Steps) -> Iterator[Fault]:
    """Look for a spell in which nothing changes, far longer than dry seasons or polar nights."""
    field = steps.field
    if field.role not in (*TEMPERATURES, *CLIMATES):
        return
    least, greatest = steps.least, steps.greatest
    changes = (least[1:] != least[:-1]) | (greatest[1:] != greatest[:-1])
    # A desert's few dry spells do not show how long one may last.
    fewest_days, fewest_changes = (300, 100) if field.role == RAIN else (28, 2 * ENOUGH_STEPS)
    count = np.count_nonzero(changes)
    if count < fewest_changes or (len(least) - count) * steps.line.step < fewest_days:
        return
    starts = np.flatnonzero(np.concatenate([[True], changes, [True]]))
    lengths = np.diff(starts)
    longest = lengths.argmax()
    if lengths[longest] * steps.line.step < fewest_days:
        return
    if lengths[longest] >= 6 * np.partition(lengths, -5)[-5]:
        spell = starts[longest] + np.arange(lengths[longest])
        value = steps.greatest[spell[0]]
        state = f"stays at {value:g}" if value == steps.least[spell[0]] else "does not change"
        yield steps.fault(
            f"{state} from {steps.date(spell[0])} to {steps.date(spell[-1])}, unlike at other "
            "times.",
            "If no data was taken then, mark it as missing.",
            spell,
        )._replace(missing=() if field.role == RAIN else (steps.line.only(spell),))  # a drought


def _changed_units(steps: Steps) -> Iterator[Fault]:
    """Look for years that lie far from all the others, where those are alike among themselves."""
    field, line = steps.field, steps.line
    years = np.arange(line.years.start, line.years.stop + 1)
    edges = np.searchsorted(line.month, 12 * years)
    counts = np.diff(edges)
    is_whole = counts * line.step > 0.9 * ANNUAL
    sums = np.add.reduceat(steps.mean, edges[:-1])
    years, means = years[:-1][is_whole], sums[is_whole] / counts[is_whole]
    if len(years) < ENOUGH_STEPS - 1:
        return
    if is_air_temperature(field):
        sizes = steps.in_kelvin(means) / YEARS_APART
    elif field.role in CLIMATES and means.min() > 0:
        sizes = np.log(means) / np.log(YEARS_UNLIKE)
    else:
        return
    if sizes.max() - sizes.min() <= 1:
        return
    gaps = np.diff(np.sort(sizes))
    is_high = sizes > np.sort(sizes)[gaps.argmax()]
    is_odd = is_high if is_high.mean() < 0.5 else ~is_high
    # A desert's years are far apart too, but so are its ordinary ones, and El Niño comes and goes.
    is_one_spell = np.all(np.diff(np.flatnonzero(is_odd)) == 1)
    is_arid = field.role == RAIN and means[~is_odd].mean() * steps.per("mm/day") < ARID
    if is_arid and is_odd.sum() <= 2:
        return
    if is_one_spell and gaps.max() > max(1, 1.5 * np.ptp(sizes[~is_odd])):
        yield steps.fault(
            f"averages {means[is_odd].mean():.3g} {field.units} in {listing(years[is_odd], 3)}, "
            f"but {means[~is_odd].mean():.3g} in its other years.",
            "If its units change, bring all years to the same ones.",
            np.isin(line.month // 12, years[is_odd]),
        )


def _wrong_units(steps: Steps) -> Iterator[Fault]:
    """Look for values that are possible one by one, but make a climate that the Earth lacks."""
    field = steps.field
    mean = steps.mean.mean()
    fits = True
    if is_air_temperature(field):
        too_hot = steps.mean >= in_units(HOTTEST_SPELL, "K", field.units)
        fits = bool(np.count_nonzero(too_hot) <= len(too_hot) / 20)
    elif field.is_precipitation and (factor := steps.per("mm/day")):
        wettest = steps.greatest.max() * factor
        # Deserts are as dry as this too, but not all the time. A part of the rain may be rare.
        is_a_thousandth = (
            field.role == RAIN
            and steps.line.step < ANNUAL
            and mean * factor < DRIEST_CLIMATE
            and wettest < BY_ROLE[RAIN].possible[1] / sqrt(steps.line.step) / 1000
        )
        is_too_dry = bool(wettest > 0 and (wettest < DRIEST_WET_STEP or is_a_thousandth))
        is_too_dry &= field.role != SNOWFALL and not steps.station
        fits = bool(mean * factor < CLIMATES[RAIN][1]) and not is_too_dry
    elif field.role in CLIMATES and (factor := steps.per(BY_ROLE[field.role].units)):
        least, greatest = CLIMATES[field.role]
        fits = bool(least < mean * factor < greatest)
    if not fits:
        yield steps.fault(
            f"runs from {steps.least.min():.4g} to {steps.greatest.max():.4g} and averages about "
            f"{mean:.3g}, which does not fit its units {field.units!r}.",
            f"Give the true ones with {option('units', f'{field.name}=UNITS')}.",
        )


def _anomalies(steps: Steps, lat: Array) -> Iterator[Fault]:
    """Look for temperatures near 0 degrees that lack the tropics' warmth, or else any seasons."""
    field, line = steps.field, steps.line
    degrees = degrees_per_kelvin(field.units)
    early = line.month < line.month[0] + 12 * ENOUGH_STEPS  # before a scenario has warmed them
    if not is_air_temperature(field) or abs(steps.mean[early].mean()) > 4 * degrees:
        return
    has_one_summer = lat.min() * lat.max() > 0 and np.abs(lat).max() > 20
    if has_one_summer and line.step < ANNUAL:
        cycle = np.mean((steps.mean - steps.mean.mean()) * np.exp(line.month * np.pi / 6 * 1j))
        is_odd, sign = 2 * abs(cycle) < degrees, "has no seasons"
    else:
        has_tropics = np.ptp(lat) > 20 and np.abs(lat).min() < 25
        is_odd = has_tropics and steps.greatest[early].mean() < 15 * degrees
        sign = "is cold even in the tropics"
    if is_odd:
        yield steps.fault(
            f"averages {steps.mean[early].mean():.2f} {field.units} and {sign}, so it seems to "
            "hold anomalies.",
            "Add the climatology back first.",
        )


def ordered_pairs(variables: Iterable[T], role_of: Callable[[T], str]) -> Iterator[tuple[T, T]]:
    """Yield the variables of which the first should never lie above the second."""
    by_role = grouped(variables, role_of)
    for roles in ORDERED:
        lower, upper = (by_role.get(role, []) for role in roles)
        if len(lower) == len(upper) == 1:  # else it is unclear which belong together
            yield lower[0], upper[0]


def disorders(all_steps: Sequence[Steps]) -> Iterator[Fault]:
    """Compare those variables of one run that have an order."""
    present = (steps for steps in all_steps if len(steps.mean))
    for lower, upper in ordered_pairs(present, lambda steps: steps.field.role):
        for fault in _disorder(lower, upper):
            yield fault._replace(names=(lower.field.name, upper.field.name))


def _shared_steps(first: Steps, second: Steps) -> tuple[Array, Array]:
    """Return where the steps that both have lie among those of each."""
    step = first.line.step
    days = (31 * one.line.month + one.day * (step < MONTHLY) for one in (first, second))
    ours, theirs = (np.floor(day / min(step, 1)) for day in days)
    if np.array_equal(ours, theirs):
        return np.arange(len(ours)), np.arange(len(ours))
    return np.intersect1d(ours, theirs, assume_unique=True, return_indices=True)[1:]


def _disorder(lower: Steps, upper: Steps) -> Iterator[Fault]:
    """A mean may pass an extreme now and then, as their days often begin at different hours."""
    units = BY_ROLE[lower.field.role].units
    step = lower.line.step
    if step != upper.line.step or not (lower.per(units) and upper.per(units)):
        return
    ours, theirs = _shared_steps(lower, upper)
    lows, highs = lower.mean[ours], upper.mean[theirs]
    low, high = in_units(lows, lower.field.units, units), in_units(highs, upper.field.units, units)

    def both(steps: Array) -> tuple[Timeline, Timeline]:
        return lower.line.only(ours[steps]), upper.line.only(theirs[steps])

    are_extremes = daily_extreme(lower.field.role) and daily_extreme(upper.field.role)
    are_zero = (lows == 0) & (highs == 0)
    # In whole degrees, the extremes of a dull day may well be equal, but not only at 0.
    if are_extremes and are_zero.sum() > np.count_nonzero((high - low < 1.5) & ~are_zero):
        fault = _unwritten(lower, ours[are_zero], f"and so is {upper.field.name}")
        yield fault._replace(missing=both(are_zero))
    crossed = low > high + CROSSED
    usual = MOST_DISORDER if not are_extremes else STATION_DISORDER if lower.station else 0
    if crossed.sum() > usual * len(crossed):
        yield lower.fault(
            f"lies above {upper.field.name} in {100 * crossed.mean():.3g}% of the steps, first in "
            f"{lower.date(ours[crossed][0])}.",
            f"Check that they are not swapped, and their {option('units')}.",
            ours[crossed],
        )._replace(missing=both(crossed) if crossed.mean() < 0.1 else ())
