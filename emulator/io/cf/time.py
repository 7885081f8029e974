"""From any time axis to the month, and the moment in it, that each step stands for.

Training files and pathways are both read here. They differ only in what the user can do about a
fault, which `Remedies` holds.
"""

import re
from calendar import month_name
from dataclasses import dataclass, replace

import numpy as np

from emulator.base.arrays import Array
from emulator.base.messages import EmulatorError, listing
from emulator.domain.calendars import CALENDARS, GREGORIAN
from emulator.io.cf.dates import (
    SINCE,
    YEAR_NUMBERS,
    Days,
    canonical_calendar,
    holds_cftime,
    to_days,
)
from emulator.io.cf.time_bounds import (
    SHORTEST_MONTH,
    SHORTEST_YEAR,
    Steps,
    steps_from_bounds,
    typical_gap,
)
from emulator.io.cf.view import CFView

TIME_NAME = re.compile(r"(valid_)?time(_counter|_?\d)?|t|years?", re.I)
# The dates in a file's name, such as 185001-201412.
NAMED_SPAN = re.compile(r"(?<!\d)(\d{4})(\d\d)?\d*[-_](\d{4})(\d\d)?\d*")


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


@dataclass(frozen=True, eq=False)
class TimeAxis:
    position: Array  # (steps,) where each step is in the file; they are listed in order of time
    month: Array  # (steps,) year * 12 + the month from 0
    day: Array  # (steps,) days since the month began
    spacing: float | None  # days; unknown for a lone step without bounds
    calendar: str
    notes: tuple[str, ...] = ()  # what was guessed, dropped or mended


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
        steps = None if bounds is None else steps_from_bounds(days, bounds, notes)
        steps = steps or _steps_from_stamps(view, name, days, options, notes)
        month, day = days.month_and_day(steps.middle)
    except (ValueError, OverflowError) as error:
        raise EmulatorError(
            f"{view.name}: {name} (units {units!r}) holds no dates ({error}). Give units such as "
            f"'days since 1850-01-01' {options.remedies.units}."
        ) from error
    calendar = _data_calendar(view.values(name), stated, days)
    if calendar is None:
        calendar = "standard" if days.counts_periods else days.calendar
        notes.append(
            f"no calendar is stated; took {calendar}. Give another {options.remedies.calendar}."
        )
    if options.calendar and _was_decoded_otherwise(view, name, stated, days):
        notes.append(
            f"xarray has already turned its times into dates, which the calendar {stated} does not "
            "change. To count them anew, give the file's path or open it with decode_times=False."
        )
    return TimeAxis(steps.position, month, day, steps.spacing, calendar, tuple(notes))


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
    """Bare numbers are years, unless they are small enough to be counting the steps."""
    values = view.values(name)
    if values.dtype.kind in "iuf" and ("year" in name.lower() or values.min() > 99):
        return "years"
    return ""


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
    steps = Steps(position, days.values[position], typical_gap(days.values))
    side = options.stamps
    if side is None and (steps.spacing or SHORTEST_MONTH) >= SHORTEST_MONTH:
        side = _guess_side(view.name, days, steps, options.remedies, notes)
    if side == "end":
        half_a_step = min(steps.spacing or 1, 28) / 2
        return replace(steps, middle=steps.middle - half_a_step)
    return steps


def _guess_side(file: str, days: Days, steps: Steps, remedies: Remedies, notes: list[str]) -> str:
    """Tell whether stamps on the 1st start their step or, as in CESM, end it.

    The choice is noted, unless the file's name or its whole years of months bear it out.
    """
    month, day = days.month_and_day(steps.middle)
    annual = (steps.spacing or 0) > SHORTEST_YEAR
    if np.any(day > 0.5):
        if annual and not days.counts_periods:
            _note_if_one_month(month, day, notes)
        return "start"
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


def _note_if_one_month(month: Array, day: Array, notes: list[str]) -> None:
    """Annual means are stamped at an end of the year or its middle, not amid some other month."""
    of_year = np.unique(month % 12 + 1).tolist()
    if len(of_year) == 1 and of_year[0] not in (6, 7, 12) and np.all((day > 13) & (day < 16)):
        notes.append(
            f"each step is stamped in mid-{month_name[of_year[0]]} and has no usable "
            "bounds. If it is the mean of that month or its season, it is not an annual mean."
        )
