"""From any time axis to the month, and the moment in it, that each step stands for.

Training files and pathways are both read here. They differ only in what the user can do about a
fault, which `Remedies` holds.
"""

import re
from calendar import month_name
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np

from emulator.core.arrays import Array
from emulator.core.calendars import CALENDARS, GREGORIAN, Season, season_text
from emulator.core.doubts import Accepted
from emulator.core.messages import EmulatorError, listing
from emulator.io.cf.dates import (
    SINCE,
    YEAR_NUMBERS,
    Days,
    canonical_calendar,
    holds_cftime,
    to_days,
)
from emulator.io.cf.view import CFView, label_text

TIME_NAME = re.compile(r"(valid_)?time(_counter|_?\d)?|t|years?", re.I)
# The dates in a file's name, such as 185001-201412.
NAMED_SPAN = re.compile(r"(?<!\d)(\d{4})(\d\d)?\d*[-_](\d{4})(\d\d)?\d*")
SHORTEST_YEAR = 300  # days between steps
SHORTEST_MONTH = 27
HOUR = 1 / 24  # days
# Son and Mam are words too, so they count only in capitals or at the end of a name.
NAMED_SEASON = re.compile(
    r"(?<![a-z])(n?djfm?|jjas?|amjjas|ondjfm|(?-i:MAM|SON|(?:mam|son)(?=\.|$)))(?![a-z\d])", re.I
)
BY_BOUNDS = "by its time bounds, each step covers only"


@dataclass(frozen=True, eq=False)
class Steps:
    """The steps of a file that are worth reading."""

    position: Array  # (steps,) where each is in the file, in order of time
    middle: Array  # (steps,) days
    spacing: float | None  # days; unknown for a lone step without bounds
    partial: str = ""  # says how a step shows that it covers only part of its year, month or day
    season: Season = ()


@dataclass(frozen=True)
class Remedies:
    """How the user can set each thing, to complete a sentence. The defaults need no option."""

    calendar: str = "in the calendar attribute of the time coordinate"
    units: str = "in its units attribute"
    stamps_at_start: str = "add time bounds"
    stamps_at_end: str = "add time bounds"


@dataclass(frozen=True)
class TimeOptions:
    """What the user said of a time axis. It overrides the file."""

    units: str | None = None
    calendar: str | None = None
    stamps: str | None = None  # "start" or "end" of the step, where there are no sound bounds
    remedies: Remedies = Remedies()
    accepted: Accepted | None = None  # None where nothing can be accepted


@dataclass(frozen=True, eq=False)
class TimeAxis:
    position: Array  # (steps,) where each step is in the file; they are listed in order of time
    month: Array  # (steps,) year * 12 + the month from 0
    day: Array  # (steps,) days since the month began
    spacing: float | None  # days; unknown for a lone step without bounds
    calendar: str
    notes: tuple[str, ...] = ()  # what was guessed, dropped or mended
    season: Season = ()

    def only(self, steps: Array | slice) -> "TimeAxis":
        return replace(
            self, position=self.position[steps], month=self.month[steps], day=self.day[steps]
        )


def time_signs(view: CFView, name: str) -> tuple[bool, ...]:
    """Say which signs of a time coordinate a variable has, the strongest first."""
    kind = view.data.variables[name].dtype.kind
    holds_dates = kind == "M" or (kind == "O" and holds_cftime(view.values(name)))
    return (
        view.text(name, "standard_name") == "time" or view.text(name, "axis") == "T",
        bool(TIME_NAME.fullmatch(name)),
        holds_dates or bool(SINCE.match(view.text(name, "units").lower())),
    )


def decode_time(view: CFView, name: str, options: TimeOptions) -> TimeAxis:
    """Read the time coordinate `name`, by its bounds where they are sound and else by stamps."""
    if not view.data.variables[name].size:
        raise EmulatorError(f"{view.name} holds no time steps. Leave it out.")
    stated = _stated_calendar(view, name, options)
    units = (options.units or view.text(name, "units") or _implied_units(view, name)).lower()
    notes: list[str] = []
    try:
        if _names_years(view.values(name), units):
            options = replace(options, stamps="start")
        days = to_days(view.values(name), units, stated)
        bounds = _bounds(view, name, units, days, notes)
        steps = None if bounds is None else _steps_from_bounds(days, bounds, notes)
        steps = steps or _steps_from_stamps(view, name, days, options, notes)
        month, day = days.month_and_day(steps.middle)
    except (ValueError, OverflowError) as error:
        raise EmulatorError(
            f"{view.name}: {name} (units {units!r}) holds no dates ({error}). Give units such as "
            f"'days since 1850-01-01' {options.remedies.units}."
        ) from error
    if (steps.spacing or 0) > SHORTEST_YEAR and not steps.partial:
        steps = _with_named_season(view, steps)
    if steps.partial:
        _refuse_partial(view.name, steps.partial, options.accepted)
    calendar = _data_calendar(view.values(name), stated, days)
    if calendar is None:
        calendar = "standard" if days.counts_periods else days.calendar
        notes.append(
            f"no calendar is stated; took {calendar}. Give another {options.remedies.calendar}."
        )
    if options.calendar and _was_decoded_otherwise(view, name, stated, days):
        raise EmulatorError(
            f"{view.name}: xarray has already turned its times into dates, in another calendar "
            f"than {stated}. To count them anew, give the file's path or open it with "
            "decode_times=False."
        )
    return TimeAxis(steps.position, month, day, steps.spacing, calendar, tuple(notes), steps.season)


def _refuse_partial(file: str, partial: str, accepted: Accepted | None) -> None:
    """A season's means would be taken for a year's: by the global mean, and by a reader."""
    message = (
        f"{file}: {partial}, but stands for a whole one. Give whole steps, such as all months, and "
        "take the season from the output. If they are whole already, correct what says otherwise."
    )
    if accepted is None:
        raise EmulatorError(message)
    accepted.refuse_unless("partial-steps", message)


def _with_named_season(view: CFView, steps: Steps) -> Steps:
    """Look for JJA or the like in what a file of years says of itself, or of all its variables."""

    def seasons(*texts: object) -> set[str]:
        return {one.lower() for text in texts for one in NAMED_SEASON.findall(label_text(text))}

    labels = view.values("season").flat if "season" in view.names else ()
    initials = seasons(PurePath(view.name).name, view.data.attrs.get("season"), *labels)
    names = set(map(str, view.data.data_vars)) - set(map(view.bounds, view.names))
    own = [seasons(name, view.text(name, "season"), *view.description(name)) for name in names]
    initials |= set.intersection(*own or [set()])
    if len(initials) != 1:
        return steps
    (named,) = initials
    first = ("jfmamjjasond" * 2).index(named)
    season = tuple(month % 12 + 1 for month in range(first, first + len(named)))
    partial = f"it says {named.upper()}, so each step covers only {season_text(season)}"
    return replace(steps, partial=partial, season=season)


def _names_years(values: Array, units: str) -> bool:
    """The number 1850 stands for that year, and is never the instant at which 1849 ends."""
    is_year_number = bool(YEAR_NUMBERS.fullmatch(units)) and values.dtype.kind in "iuf"
    return is_year_number and bool(np.all(values == np.round(values)))


def _was_decoded_otherwise(view: CFView, name: str, calendar: str, days: Days) -> bool:
    """Tell whether xarray counted a file's times in another calendar than this one."""
    variable = view.data.variables[name]
    was_decoded = variable.dtype.kind in "MO" and "units" in variable.encoding
    used = canonical_calendar(days.calendar)
    return was_decoded and calendar != used and {calendar, used} != GREGORIAN


def _stated_calendar(view: CFView, name: str, options: TimeOptions) -> str:
    spelling = options.calendar or view.text(name, "calendar") or view.text(name, "calendar_type")
    if not spelling:
        return ""
    calendar = canonical_calendar(spelling)
    if calendar is None:
        raise EmulatorError(
            f"{view.name}: the calendar {spelling!r} cannot be read. Give one of "
            f"{listing(CALENDARS)} {options.remedies.calendar}."
        )
    return calendar


def _data_calendar(values: Array, stated: str, days: Days) -> str | None:
    """Return the data's calendar, if the file shows it."""
    if holds_cftime(values):
        return canonical_calendar(days.calendar) or "standard"
    if values.dtype.kind == "M":
        return stated or "standard"
    return stated or None


def _implied_units(view: CFView, name: str) -> str:
    """Bare numbers are years or dates, unless they are small enough to be counting the steps."""
    values = view.values(name)
    if values.dtype.kind not in "iuf" or not ("year" in name.lower() or values.min() > 99):
        return ""
    return {6: "yyyymm", 8: "yyyymmdd"}.get(len(f"{values.min():.0f}"), "years")


def _bounds(view: CFView, name: str, units: str, days: Days, notes: list[str]) -> Array | None:
    """Return the bounds as (steps, 2), counted like `days`, if there are any that can be read."""
    bounds = view.bounds(name)
    if not bounds:
        return None
    own_units = view.text(bounds, "units").lower()
    values = view.values(bounds)
    if view.dims(bounds)[0] != view.dims(name)[0]:
        values = values.T
    try:
        pairs = values.reshape(len(days.values), 2)
        decoded = to_days(pairs, own_units if "since" in own_units else units, days.calendar)
        return decoded.since(days.origin).values
    except (ValueError, OverflowError):
        notes.append("the time bounds cannot be read, so only the stamps were used.")
        return None


def _steps_from_stamps(
    view: CFView, name: str, days: Days, options: TimeOptions, notes: list[str]
) -> Steps:
    if not np.isfinite(days.values).all():
        raise EmulatorError(
            f"{view.name}: {name} has values that are missing or no dates. Repair or replace it."
        )
    position = np.argsort(days.values, kind="stable")
    steps = Steps(position, days.values[position], _typical_gap(days.values))
    if abs((steps.spacing or 0) - 1) < 1.5 * HOUR:
        steps = _without_summer_time(steps)
    side = options.stamps
    if side is None and (steps.spacing or SHORTEST_MONTH) >= SHORTEST_MONTH:
        month, day = days.month_and_day(steps.middle)
        if np.any(day > 0.5):
            return _amid_months(days, steps, options.remedies, notes)
        side = _guess_side(view.name, days, month, steps, options.remedies, notes)
    if side == "end":
        half_a_step = min(steps.spacing or 1, 28) / 2
        return replace(steps, middle=steps.middle - half_a_step)
    return steps


def _without_summer_time(steps: Steps) -> Steps:
    """Days that were stamped by a local clock, and are given in UTC, move by an hour in summer."""
    even = steps.middle[0] + np.round(steps.middle - steps.middle[0])
    is_local = np.abs(even - steps.middle).max() < 1.5 * HOUR
    return replace(steps, middle=even, spacing=1.0) if is_local else steps


def _amid_months(days: Days, steps: Steps, remedies: Remedies, notes: list[str]) -> Steps:
    """Read months or years that are not stamped on the 1st. Each mostly lies in its own step."""
    month, day = days.month_and_day(steps.middle)
    if (steps.spacing or 0) < SHORTEST_YEAR:
        # East of Greenwich, a month begins up to 14 hours before it does in UTC.
        later = steps.middle + 14 * HOUR
        is_early = np.all(days.month_and_day(later)[0] > month)
        if is_early and days.calendar in GREGORIAN and (month[0] % 12, month[-1] % 12) == (11, 10):
            notes.append(
                "the stamps were taken as the local start of each month, in UTC. If they end their "
                f"months, {remedies.stamps_at_end}."
            )
            return replace(steps, middle=later)
    elif np.ptp(month % 12) == 0 and np.all((day > 13) & (day < 16)) and not days.counts_periods:
        # This may be the middle of a season, but also the first or last month of a water year.
        name = month_name[month[0] % 12 + 1]
        stamped = f"each step is stamped in mid-{name} and has no usable bounds"
        if name not in ("June", "July", "December"):
            notes.append(f"{stamped}. If it is the mean of a season, it is not an annual mean.")
    return steps


def _guess_side(
    file: str, days: Days, month: Array, steps: Steps, remedies: Remedies, notes: list[str]
) -> str:
    """Tell whether stamps on the 1st start their step or, as in CESM, end it.

    The choice is noted, unless the file's name or its whole years of months bear it out.
    """
    annual = (steps.spacing or 0) > SHORTEST_YEAR
    from_february_to_january = not annual and month[0] % 12 == 1 and month[-1] % 12 == 0
    from_january_to_december = not annual and month[0] % 12 == 0 and month[-1] % 12 == 11
    named_start = _is_named(file, month, annual)
    if not named_start and (from_february_to_january or _is_named(file, month - 1, annual)):
        side = "end"
        remedy = remedies.stamps_at_start
    elif named_start or from_january_to_december or days.counts_periods:
        return "start"
    else:
        side = "start"
        remedy = remedies.stamps_at_end
    notes.append(
        f"there are no usable time bounds, so each stamp is taken as the {side} of its step. "
        f"If that is wrong, {remedy}."
    )
    return side


def _is_named(file: str, month: Array, annual: bool) -> bool:
    """Tell whether a file's name gives the first and the last of these months."""
    first = int(month[0])
    last = int(month[-1])
    for first_year, first_month, last_year, last_month in NAMED_SPAN.findall(file):
        if (int(first_year), int(last_year)) != (first // 12, last // 12):
            continue
        named_months = (int(first_month or 1), int(last_month or 12))
        if annual or named_months == (first % 12 + 1, last % 12 + 1):
            return True
    return False


# Check time bounds against their stamps, step by step, and use those that are sound.
#
# A stamp may lie at the start, middle or end of its step, and only the bounds tell which. But tools
# often copy, zero or rescale bounds. Where a step's bounds are unsound, its stamp is moved by as
# much as the sound steps show. All times here are days since one date.


def _typical_gap(days: Array) -> float | None:
    """Return the usual time from one step to the next, if there are two."""
    gaps = np.diff(np.unique(days))
    return float(np.quantile(gaps, 0.5, method="lower")) if len(gaps) else None


def _steps_from_bounds(days: Days, bounds: Array, notes: list[str]) -> Steps | None:
    """Place the steps by their (steps, 2) bounds, or return None if most of these are unsound."""
    lower = bounds.min(axis=1)
    upper = bounds.max(axis=1)
    stamps = _mended_stamps(days.values, (lower + upper) / 2, notes)
    if not np.isfinite(stamps).all():
        return None
    if stamps[-1] > stamps[0] and np.any(bounds[:, 0] > bounds[:, 1]):
        notes.append("some time bounds are reversed; they were put in order.")

    faults = _faults(stamps, lower, upper)
    sound = ~np.any(list(faults.values()), axis=0)
    if 2 * sound.sum() < len(sound):
        commonest = max(faults, key=lambda fault: faults[fault].sum())
        notes.append(f"the time bounds {commonest}, so only the stamps were used.")
        return None

    middle = (lower + upper) / 2
    width = upper - lower
    if np.any((np.abs(middle - stamps) > width + 1)[sound]):
        notes.append("the time stamps lie outside their bounds; used the bounds.")
    middle = np.where(sound, middle, stamps + np.median((middle - stamps)[sound]))
    spacing = _typical_gap(middle) or float(np.median(width[sound]))

    instants = _instants(stamps, lower, upper, sound)
    if instants.any():
        where = _when(days, stamps[instants])
        notes.append(f"dropped {where}, which the time bounds show as an instant, not a mean.")
    _note_faults(days, middle, faults, ~sound & ~instants, notes)

    width = np.where(sound, width, np.median(width[sound]))
    order = np.argsort(middle, kind="stable")
    position = order[~instants[order]]
    position = position[_whole(days, middle[position], width[position], spacing, notes)]
    partial, season = _partial_cover(days, stamps[sound], lower[sound], upper[sound], spacing)
    return Steps(position, middle[position], spacing, partial, season)


def _note_faults(
    days: Days, middle: Array, faults: dict[str, Array], unsound: Array, notes: list[str]
) -> None:
    """Note the steps that are marked `unsound`, each under the first fault that it has."""
    for fault, at_fault in faults.items():
        if np.any(at_fault & unsound):
            where = _when(days, middle[at_fault & unsound])
            notes.append(f"the time bounds of {where} {fault}; the stamps were used there.")
        unsound = unsound & ~at_fault


def _mended_stamps(stamps: Array, middle: Array, notes: list[str]) -> Array:
    """Put the middles of the bounds in place of stamps that are missing, or all alike."""
    lost = np.isnan(stamps)
    if 2 * len(np.unique(stamps[~lost])) <= len(np.unique(middle[np.isfinite(middle)])):
        lost[:] = True
    mended = np.where(lost, middle, stamps)
    if lost.any() and np.isfinite(mended).all():
        notes.append("some time stamps are missing or repeated; used their bounds.")
    return mended


def _faults(stamps: Array, lower: Array, upper: Array) -> dict[str, Array]:
    """Mark the steps that have each fault. The keys complete "the time bounds ..."."""
    width = upper - lower
    room = _room(stamps)
    distance = np.maximum(lower - stamps, stamps - upper)
    return {
        "are missing or no dates": ~np.isfinite(width),
        "have no width": width == 0,
        "are repeated": _repeated(stamps, lower, upper),
        "are wider than the steps": width > 1.5 * room,
        "lie far from their stamps": distance > np.minimum(room, 366),
    }


def _room(stamps: Array) -> Array:
    """Return the time from each stamp to the farther of its two neighbours."""
    distinct, place = np.unique(stamps, return_inverse=True)
    if len(distinct) == 1:
        return np.full(len(stamps), 366.0)
    gaps = np.pad(np.diff(distinct), 1, "edge")
    return np.asarray(np.maximum(gaps[:-1], gaps[1:])[place])


def _repeated(stamps: Array, lower: Array, upper: Array) -> Array:
    """Mark bounds that steps with different stamps share. Equal stamps are a copied step."""
    _, group = np.unique(np.column_stack([lower, upper]), axis=0, return_inverse=True)
    group = group.ravel()
    one_stamp = np.empty(group.max() + 1)
    one_stamp[group] = stamps
    return np.isin(group, group[stamps != one_stamp[group]])


def _instants(stamps: Array, lower: Array, upper: Array, sound: Array) -> Array:
    """Mark records of a state, such as a model's first: no width, at the edge of a real step."""
    no_width = lower == upper
    starts_a_step = np.isin(lower, lower[sound])
    ends_a_step = np.isin(lower, upper[sound])
    first = stamps == stamps.min()
    between_steps = starts_a_step & (ends_a_step | first)
    return np.asarray(no_width & (lower == stamps) & between_steps)


def _whole(days: Days, middle: Array, width: Array, spacing: float, notes: list[str]) -> Array:
    """Mark the months or years to keep, given in order of time.

    Averaging a run that starts in December leaves a first "year" of one month, and the same
    happens on both sides of a seam between files. One short step amid whole ones has bad bounds.
    """
    if not SHORTEST_MONTH < spacing < 400:
        return np.ones(len(width), bool)
    whole = width > np.median(width) - (20 if spacing > SHORTEST_YEAR else 3.5)
    padded = np.pad(whole, 1)
    lone = ~whole & padded[:-2] & padded[2:]
    if lone.any():
        where = _when(days, middle[lone])
        notes.append(f"the time bounds leave a gap at {where}; check that it is a whole step.")
    if not np.all(whole | lone):
        notes.append("dropped the time steps whose bounds show them as partial.")
    return np.asarray(whole | lone)


def _partial_cover(
    days: Days, stamps: Array, lower: Array, upper: Array, spacing: float
) -> tuple[str, Season]:
    """Say so if a typical step covers only part of its year, month or day, and which months."""
    step = np.argsort(upper - lower)[len(lower) // 2]
    width = upper[step] - lower[step]
    # Some tools write the first and last stamp that they averaged as bounds. That leaves out up
    # to a month of each year, a day of each month, or half of each day.
    if spacing <= SHORTEST_YEAR:
        is_partial = width < (spacing - 3.5 if spacing > SHORTEST_MONTH else spacing / 2)
        return f"{BY_BOUNDS} {width:g} of its {spacing:g} days" if is_partial else "", ()
    if width >= min(spacing, 366) - 35:
        return "", ()
    months, _ = days.month_and_day(np.array([lower[step], upper[step] - 0.01]))
    first, last = (months % 12 + 1).tolist()
    # Averaged a second time, such bounds run from the mid-year stamp of the whole year.
    if stamps[step] == lower[step] and first in (6, 7) and last == 12 and width < 175:
        return "", ()
    season = tuple(month % 12 + 1 for month in range(months[0], months[1] + 1))
    return f"{BY_BOUNDS} {season_text(season)}", season


def _when(days: Days, times: Array) -> str:
    """Name the first of some steps by its month, and count the others."""
    month = int(days.month_and_day(np.array([times.min()]))[0][0])
    others = f" and {len(times) - 1} more" if len(times) > 1 else ""
    return f"the step at {month // 12}-{month % 12 + 1:02d}{others}"
