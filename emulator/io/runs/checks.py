"""The signs by which faulty values give themselves away, though each of them is possible alone.

Each check looks at a few numbers for every time step of one variable of one run, and yields the
faults that it finds. It compares the values with each other, not with a climate that we expect, so
that deserts, ice sheets, monsoons and the polar night pass.
"""

from collections.abc import Iterator
from math import sqrt
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.core.messages import listing, option
from emulator.core.units import (
    ONE_YEAR,
    conversion,
    converts,
    degrees_per_kelvin,
    in_units,
    is_water_flux,
)
from emulator.core.variables import (
    BY_ROLE,
    DEW_POINT,
    EVAPORATIVE_DEMAND,
    HUMIDITY,
    PER_CENT,
    RAIN,
    SUNLIGHT,
    TEMPERATURES,
    WIND,
)
from emulator.io.codes import CODES_IN_FIELDS, codes_beyond
from emulator.io.runs.fields import Field, described
from emulator.io.runs.timeline import ANNUAL, MONTHLY, Timeline, date_text
from emulator.io.runs.variables import is_precipitation, quantity, role

ENOUGH_STEPS = 10
MANY_CELLS = 20
TYPING_ERROR = 15.0  # K between a month's extreme and its next; real heat waves stay under 10
DELUGE = 300.0  # mm between the wettest day and the next, if that is far less too
YEARS_APART = 10.0  # K between the mean temperatures of some years and those of all others
YEARS_UNLIKE = 5.0  # the same as a factor, for amounts such as rain
# The least and the greatest mean of any climate, in the units of the table of variables.
CLIMATES = {
    RAIN: (0.0, 50.0),
    EVAPORATIVE_DEMAND: (-1.0, 25.0),
    HUMIDITY: (2.0, 200.0),
    SUNLIGHT: (35.0, 450.0),
    WIND: (0.05, 30.0),
}
HOTTEST_SPELL = 333.0  # K, which the air may pass in a twentieth of the steps at most
DRIEST_CLIMATE = 0.015  # mm/day: a thousandth of a rain forest's
DRIEST_WET_STEP = 0.02  # mm/day: even a desert has a step above this
CROSSED = 0.5  # K, by which rounding may lift a temperature above one that is higher
MOST_DISORDER = 0.2  # the share of steps in which a mean temperature may pass an extreme
DECLARE = "If it marks missing data, declare it as the variable's _FillValue."


class Steps(NamedTuple):
    """The steps of one variable of one run that have data. The arrays are (steps,)."""

    line: Timeline  # whose fields are all in one unit, which is that of the values
    day: Array  # since the month began
    least: Array
    greatest: Array
    mean: Array

    @property
    def field(self) -> Field:
        return self.line.field_at(0)

    def files(self, steps: Array | slice = slice(None)) -> str:
        return described(self.line.fields[piece] for piece in np.unique(self.line.piece[steps]))

    def date(self, step: int) -> str:
        month = date_text(self.line.month[step], self.line.step)
        return month if self.line.step >= MONTHLY else f"{month}-{int(self.day[step]) + 1:02d}"

    def per(self, units: str) -> float:
        """Return the factor that turns the values into these units, or 0 if none does."""
        if not converts(self.field.units, units):
            return 0.0
        return float(conversion(self.field.units, units, ONE_YEAR)[0].item())

    def in_kelvin(self, values: Array) -> Array:
        return in_units(values, self.field.units, "K")


class Fault(NamedTuple):
    """Something that is wrong with values, unless the user vouches for them."""

    fact: str  # names the file, the variable and what was found
    remedy: str
    # If it can only mean that data is missing: where, and the value that marks it (None: any).
    missing: tuple[Timeline, ...] = ()
    fill: float | None = None


def faults_of(steps: Steps, lat: Array) -> Iterator[Fault]:
    """Yield the faults of one variable, the most telling first. `lat` is that of its cells."""
    if len(steps.mean) < ENOUGH_STEPS:
        return
    yield from _running_totals(steps)
    yield from _steps_of_zeros(steps, len(lat))
    for sign in (-1, 1):
        yield from _fill_values(steps, sign)
    for sign in (-1, 1):
        yield from _typing_errors(steps, sign)
    yield from _stuck_values(steps)
    yield from _changed_units(steps)
    yield from _wrong_units(steps)
    yield from _anomalies(steps, lat)


def is_air_temperature(field: Field) -> bool:
    return role(field) in TEMPERATURES and degrees_per_kelvin(field.units) > 0


def _running_totals(steps: Steps) -> Iterator[Fault]:
    """Look for amounts that only ever fall when a day, month or year begins."""
    field, line = steps.field, steps.line
    is_water = is_precipitation(field) or is_water_flux(field.units)
    # Sunlight has a rhythm of its own, in which it falls just once a day if the steps are long.
    if not (is_water or (role(field) == SUNLIGHT and line.step <= 1 / 8)) or line.step == ANNUAL:
        return
    change = np.diff(steps.mean)
    noise = 1e-6 * np.abs(steps.mean).max() + 2 * field.precision
    falls = 1 + np.flatnonzero(change < -noise)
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
    rises = np.count_nonzero(change > noise)
    # A desert with a single wet month also has all its falls in one, but it has no more rises.
    if rises > max(2 * ENOUGH_STEPS, 1.1 * len(falls)) and (periods or not len(falls)):
        if periods[:1] == ["year"] and rises < 3 * len(falls):
            return
        restart = f"starts again each {periods[-1]}" if periods else "never falls"
        yield Fault(
            f"{steps.files()}: {field.name} seems to be a running total, which {restart}.",
            "Turn the accumulation into each step's own amount first, by subtracting the step "
            "before. For a day's total, its last value will do.",
        )


def _steps_of_zeros(steps: Steps, cells: int) -> Iterator[Fault]:
    """Look for steps that are 0 everywhere, in a calendar month that is otherwise far from 0.

    A dry region may have no rain at all, but then it also has steps with very little. Rounding
    turns a faint sun or wind into 0, and leaves only a few other values.
    """
    field, month = steps.field, steps.line.month % 12
    if cells < MANY_CELLS and role(field) not in BY_ROLE:  # a harvest may fail in a whole district
        return
    is_zero = (steps.least == 0) & (steps.greatest == 0)
    suspect = np.zeros_like(is_zero)
    for one in np.unique(month[is_zero]):
        own = (month == one) & ~is_zero
        sizes = _size(steps)[own]
        if len(sizes) >= ENOUGH_STEPS - 1:
            is_steady = sizes.mean() > 4 * sizes.std() and sizes.min() > 0.3 * sizes.mean()
            is_steady &= len(np.unique(sizes)) >= ENOUGH_STEPS / 2
            if is_steady or (is_air_temperature(field) and cells >= MANY_CELLS):
                suspect |= (month == one) & is_zero
    # At a lone station, a day or two at 0 may be a late frost or a calm.
    if suspect.sum() > (2 if cells == 1 and steps.line.step < MONTHLY else 0):
        found = np.flatnonzero(suspect)
        dates = listing(map(steps.date, found.tolist()), 3)
        yield Fault(
            f"{steps.files(found)}: {field.name} is 0 everywhere in {dates}, unlike at "
            "other times.",
            "The file may be damaged or unfinished: fetch or write it again.",
            missing=(steps.line.only(found),),
        )


def _size(steps: Steps) -> Array:
    """Return how far the values of each step lie from 0. Those of both signs must not cancel."""
    return np.asarray(np.where(steps.least < 0, steps.greatest - steps.least, 0) + abs(steps.mean))


def _where(steps: Steps, step: int, value: float) -> tuple[str, Array]:
    """Say where and when a step has a value. Return all its values too."""
    field = steps.line.field_at(step)
    snapshot = field.snapshot(steps.line.position[step])
    place = field.grid.place(int(np.nanargmin(np.abs(snapshot - value))))
    files = steps.files(np.flatnonzero((steps.least == value) | (steps.greatest == value)))
    return (
        f"{files}: {field.name} is {value:g} {field.units} at {place} in {steps.date(step)}",
        snapshot,
    )


def _fill_values(steps: Steps, sign: int) -> Iterator[Fault]:
    """Look among the least (sign -1) or the greatest values, where a fill value would show."""
    ends = steps.greatest if sign > 0 else steps.least
    step = int(np.argmax(sign * ends))
    value = ends[step]
    is_fill = np.float32(value) in CODES_IN_FIELDS

    def lies_apart(others: Array) -> bool:
        others = others[sign * others < sign * value]
        if len(others) < ENOUGH_STEPS or not np.ptp(others) > 0:
            return False
        # A true maximum of 99.9 may well stand out from a skewed variable's other values.
        ranges = 1000 if not is_fill else 0.25 if value < 0 or np.sum(ends == value) > 2 else 1
        return bool(np.abs(others - value).min() > ranges * np.ptp(others))

    extremes = np.r_[steps.least, steps.greatest]
    # A fill that every step has leaves no other ends, so only a map can show it to lie apart.
    if lies_apart(extremes) or (is_fill and np.all(ends == value) and abs(value) > 100):
        text, snapshot = _where(steps, step, value)
        if lies_apart(np.r_[extremes, snapshot]):
            missing = (steps.line,) if is_fill else ()
            yield Fault(f"{text}, far from all its other values.", DECLARE, missing, value)
            return
    yield from _too_common(steps, ends)


def _too_common(steps: Steps, ends: Array) -> Iterator[Fault]:
    """Look for a usual fill value that lies among the sound ones, but is far more common."""
    known = quantity(steps.field)
    is_share = known is None or known.kind == PER_CENT  # which may well rest at 99%
    fills = codes_beyond(100 if is_share else 0)
    fills = fills[(fills >= np.float32(ends.min())) & (fills <= np.float32(ends.max()))]
    if not len(fills) or np.isin(ends.astype("f4"), fills).sum() < ENOUGH_STEPS:
        return
    values, first, counts = np.unique(ends.astype("f4"), return_index=True, return_counts=True)
    for place in np.flatnonzero(np.isin(values, fills) & (counts >= ENOUGH_STEPS)):
        around = np.r_[counts[max(0, place - 12) : place], counts[place + 1 : place + 13]]
        if len(around) >= ENOUGH_STEPS and counts[place] > 5 * max(around.max(), 2):
            value = ends[first[place]]
            text, _ = _where(steps, first[place], value)
            often = (
                f"and in {counts[place] - 1:,} other steps, far more often than any value near it"
            )
            yield Fault(f"{text}, {often}.", DECLARE, (steps.line,), value)


def _typing_errors(steps: Steps, sign: int) -> Iterator[Fault]:
    """Look for a few values beyond a wide gap: in each calendar month, or for rain in all."""
    field, line = steps.field, steps.line
    if role(field) in (*TEMPERATURES, DEW_POINT) and degrees_per_kelvin(field.units):
        groups, least_gap, times = (
            line.month % 12,
            TYPING_ERROR * degrees_per_kelvin(field.units),
            1.5,
        )
    elif is_precipitation(field) and steps.per("mm/day") and sign > 0 and line.step < ANNUAL:
        groups, times = np.zeros_like(line.month), 3.0
        least_gap = DELUGE / sqrt(line.step) / steps.per("mm/day")
    else:
        return
    ends = steps.greatest if sign > 0 else steps.least
    for group in np.unique(groups):
        own = np.flatnonzero(groups == group)
        ordered = np.sort(sign * ends[own])
        top = ordered[-2 - len(own) // 50 :]
        usual = ordered[len(own) // 2]
        gaps = np.diff(top)
        if len(own) >= ENOUGH_STEPS and np.any(
            gaps > np.fmax(least_gap, times * (top[:-1] - usual))
        ):
            step = own[np.argmax(sign * ends[own])]
            text, _ = _where(steps, step, ends[step])
            yield Fault(
                f"{text}, far beyond the {sign * top[gaps.argmax()]:.4g} that it otherwise "
                "reaches.",
                "If that is a typing error, correct it or mark it as missing.",
            )


def _stuck_values(steps: Steps) -> Iterator[Fault]:
    """Look for a spell in which nothing changes, far longer than dry seasons or polar nights."""
    field = steps.field
    if role(field) not in (*TEMPERATURES, *CLIMATES):
        return
    changes = (np.diff(steps.least) != 0) | (np.diff(steps.greatest) != 0)
    starts = np.r_[0, 1 + np.flatnonzero(changes)]
    lengths = np.diff(starts, append=len(steps.mean))
    longest = lengths.argmax()
    fewest_days = 300 if role(field) == RAIN else 28
    if len(lengths) < 2 * ENOUGH_STEPS or lengths[longest] * steps.line.step < fewest_days:
        return
    if lengths[longest] >= 6 * np.partition(lengths, -5)[-5]:
        spell = starts[longest] + np.arange(lengths[longest])
        value = steps.greatest[spell[0]]
        state = f"stays at {value:g}" if value == steps.least[spell[0]] else "does not change"
        yield Fault(
            f"{steps.files(spell)}: {field.name} {state} from {steps.date(spell[0])} to "
            f"{steps.date(spell[-1])}, unlike at other times.",
            "If no data was taken then, mark it as missing.",
            missing=() if role(field) == RAIN else (steps.line.only(spell),),  # droughts are real
        )


def _changed_units(steps: Steps) -> Iterator[Fault]:
    """Look for years that lie far from all the others, where those are alike among themselves."""
    field, line = steps.field, steps.line
    years, year, counts = np.unique(line.month // 12, return_inverse=True, return_counts=True)
    is_whole = counts * line.step > 0.9 * ANNUAL
    years, means = years[is_whole], (np.bincount(year, steps.mean) / counts)[is_whole]
    if len(years) < ENOUGH_STEPS - 1:
        return
    if is_air_temperature(field):
        sizes = steps.in_kelvin(means) / YEARS_APART
    elif role(field) in CLIMATES and means.min() > 0:
        sizes = np.log(means) / np.log(YEARS_UNLIKE)
    else:
        return
    gaps = np.diff(np.sort(sizes))
    is_high = sizes > np.sort(sizes)[gaps.argmax()]
    is_odd = is_high if is_high.mean() < 0.5 else ~is_high
    # A desert's years are far apart too, but so are its ordinary ones, and El Niño comes and goes.
    is_one_spell = np.all(np.diff(np.flatnonzero(is_odd)) == 1)
    if gaps.max() > 1 and is_one_spell and np.ptp(sizes[~is_odd]) < gaps.max() / 1.5:
        yield Fault(
            f"{steps.files(np.isin(line.month // 12, years[is_odd]))}: {field.name} averages "
            f"{means[is_odd].mean():.3g} {field.units} in {listing(years[is_odd], 3)}, but "
            f"{means[~is_odd].mean():.3g} in its other years.",
            "If its units change, bring all years to the same ones.",
        )


def _wrong_units(steps: Steps) -> Iterator[Fault]:
    """Look for values that are possible one by one, but make a climate that the Earth lacks."""
    field = steps.field
    mean = steps.mean.mean()
    fits = True
    if is_air_temperature(field):
        fits = np.quantile(steps.in_kelvin(steps.mean), 0.95) < HOTTEST_SPELL
    elif is_precipitation(field) and (factor := steps.per("mm/day")):
        wettest = steps.greatest.max() * factor
        # Deserts are as dry as this too, but not all the time. A part of the rain may be rare.
        is_a_thousandth = (
            role(field) == RAIN
            and steps.line.step < ANNUAL
            and mean * factor < DRIEST_CLIMATE
            and wettest < BY_ROLE[RAIN].possible[1] / sqrt(steps.line.step) / 1000
        )
        is_too_dry = wettest > 0 and (wettest < DRIEST_WET_STEP or is_a_thousandth)
        fits = mean * factor < CLIMATES[RAIN][1] and not is_too_dry
    elif role(field) in CLIMATES and (factor := steps.per(BY_ROLE[role(field)].units)):
        least, greatest = CLIMATES[role(field)]
        fits = least < mean * factor < greatest
    if not fits:
        yield Fault(
            f"{steps.files()}: {field.name} runs from {steps.least.min():.4g} to "
            f"{steps.greatest.max():.4g} and averages about {mean:.3g}, which does not fit its "
            f"units {field.units!r}.",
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
        yield Fault(
            f"{steps.files()}: {field.name} averages {steps.mean[early].mean():.2f} {field.units} "
            f"and {sign}, so it seems to hold anomalies.",
            "Add the climatology back first.",
        )


def disorder(lower: Steps, upper: Steps, are_extremes: bool) -> Iterator[Fault]:
    """Compare two temperatures of one run, of which `lower` should never lie above `upper`.

    A mean may pass an extreme now and then, as their days often begin at different hours.
    """
    if lower.line.step != upper.line.step:
        return
    dates = [31 * one.line.month + one.day * (one.line.step < MONTHLY) for one in (lower, upper)]
    _, ours, theirs = np.intersect1d(
        *(np.floor(d / min(lower.line.step, 1)) for d in dates), return_indices=True
    )
    crossed = lower.in_kelvin(lower.mean[ours]) > upper.in_kelvin(upper.mean[theirs]) + CROSSED
    if crossed.any() and (are_extremes or crossed.mean() > MOST_DISORDER):
        ours, theirs, share = ours[crossed], theirs[crossed], crossed.mean()
        yield Fault(
            f"{lower.files(ours)}: {lower.field.name} lies above {upper.field.name} in "
            f"{100 * share:.3g}% of the steps, first in {lower.date(ours[0])}.",
            "Check that the minimum, mean and maximum are not swapped, and their "
            f"{option('units')}.",
            missing=(lower.line.only(ours), upper.line.only(theirs)) if share < 0.1 else (),
        )
