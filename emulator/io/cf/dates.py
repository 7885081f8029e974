"""From the numbers or dates of a time coordinate to days on a calendar."""

import re
import warnings
from dataclasses import dataclass, replace

import cftime
import numpy as np

from emulator.core.arrays import Array
from emulator.io.cf.view import NO_VALUE

CALENDAR_SPELLINGS = {
    "standard": "standard|gregorian|mixed",
    "proleptic_gregorian": "proleptic(gregorian)?",
    "julian": "julian",
    "noleap": "non?leap(years?)?|365(d|days?)?",
    "all_leap": "allleap|leap|366(d|days?)?",
    "360_day": "(uniform30day|360(d|days?)?)",
}
MINUTE = 1 / 1440  # days
# Months and years have no fixed length, so they are counted in a 360-day calendar.
MONTH = 30.0
YEAR = 360.0
UNIT_DAYS = {
    "nanoseconds?|ns": 1e-9 / 86_400,
    "microseconds?|us": 1e-6 / 86_400,
    "milliseconds?|ms": 1e-3 / 86_400,
    "seconds?|secs?|s": 1 / 86_400,
    "minutes?|mins?": MINUTE,
    "hours?|hrs?|h": 1 / 24,
    "days?|d": 1.0,
    "(calendar_)?months?|mons?": MONTH,
    "(calendar_|common_)?years?|yrs?|a": YEAR,
}
SINCE = re.compile(r"(?P<unit>\w+)\s+(?:since|after|from)\s+(?P<origin>-?\d{1,5}(?!\d).*)")
ORIGIN = re.compile(
    r"(?P<year>-?\d{1,5})(?:[-/](?P<month>\d\d?)(?:[-/](?P<day>\d\d?))?)?(?!\d)"
    r"(?:[ t_]+(?P<hour>\d\d?)(?::(?P<minute>\d\d?)(?::[\d.]+)?)?)?"
    r"(?: *(?:utc|gmt)? *(?P<zone_hours>[-+]\d\d?):?(?P<zone_minutes>\d\d)?(?!\d))?"
)
# Other ways in which people write the origin.
YEAR_FIRST = re.compile(r"(\d{4})[-/. ](\d\d?|[a-z]{3,9})[-/. ](\d\d?)(?![\d:])")
YEAR_LAST = re.compile(r"(\d\d?)[-/. ](\d\d?|[a-z]{3,9})[-/. ](\d{4})(?!\d)")
MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
YEAR_NUMBERS = re.compile(r"a|yrs?|(calendar.)?years?( a\.?d\.?| ce| as %y.*)?")
ROUNDING = 0.25  # days, added so that a fractional year just short of a month's start reaches it
FARTHEST = 100_000 * 366  # days from the origin; anything beyond is a fill value, not a date
UNIX_EPOCH = "1970-01-01"


@dataclass(frozen=True, eq=False)
class Days:
    """Times as days since a date."""

    values: Array  # float64, NaN where missing
    origin: str  # such as 1850-01-01
    calendar: str  # the one that they are counted in, which need not be the data's
    counts_periods: bool = False  # the file counts months or years, and so names no instant

    def since(self, origin: str) -> "Days":
        """Count the same times from another date."""
        if origin == self.origin:
            return self
        own_zero = cftime.num2date(0, f"days since {self.origin}", self.calendar)
        shift = cftime.date2num(own_zero, f"days since {origin}", self.calendar)
        return replace(self, values=self.values + shift, origin=origin)

    def month_and_day(self, days: Array) -> tuple[Array, Array]:
        """Date `days` that are counted like these: year * 12 + month from 0, and days into it."""
        # CF's standard and Julian calendars have no year 0, but files that count from it mean one.
        # So do those that count from -4712, the start of Julian days.
        has_year_zero = True if self.origin.startswith(("0000", "-4712")) else None
        units = f"days since {self.origin}"
        with warnings.catch_warnings(action="ignore", category=cftime.CFWarning):
            dates = cftime.num2date(
                days + MINUTE, units, self.calendar, has_year_zero=has_year_zero
            )
        month = np.array([date.year * 12 + date.month - 1 for date in dates])
        day = np.array([date.day - 1 + (date.hour * 60 + date.minute) * MINUTE for date in dates])
        return month, day


def canonical_calendar(spelling: str) -> str | None:
    """Return CF's name for a calendar, or None if it is not one that can be read."""
    bare = re.sub(r"[\W_]", "", spelling.lower())
    names = (name for name, pattern in CALENDAR_SPELLINGS.items() if re.fullmatch(pattern, bare))
    return next(names, None)


def holds_cftime(values: Array) -> bool:
    if values.dtype.kind != "O" or not values.size:
        return False
    return isinstance(values.flat[0], cftime.datetime)


def to_days(values: Array, units: str, calendar: str) -> Days:
    """Decode dates, or numbers in lower-case `units`. Raise ValueError if they are no times.

    An empty `calendar` is guessed from the steps.
    """
    if values.dtype.kind in "OSUT" and all(isinstance(one, str | bytes) for one in values.flat):
        values = np.array(values.tolist()).astype("M8[s]")
    if values.dtype.kind == "M":
        elapsed = values.astype("M8[s]") - np.datetime64(UNIX_EPOCH)
        return Days(elapsed / np.timedelta64(1, "D"), UNIX_EPOCH, "proleptic_gregorian")
    if holds_cftime(values):
        own = values.flat[0].calendar
        days = cftime.date2num(values, f"days since {UNIX_EPOCH}", own)
        return Days(np.asarray(days, "f8"), UNIX_EPOCH, own)
    if values.dtype.kind not in "iuf":
        raise ValueError("they are not numbers")
    numbers = _within(values.astype("f8"), NO_VALUE)
    if units == "yyyymm":
        return _from_digits(100 * numbers + 15, calendar or "standard")
    if units.startswith(("day as %y%m%d", "yyyymmdd")):
        return _from_digits(numbers, calendar or "standard")
    if YEAR_NUMBERS.fullmatch(units):
        return _from_year_numbers(numbers)
    since = SINCE.match(units)
    if not since:
        raise ValueError("the units name no date to count from")
    return _from_elapsed(numbers, since, calendar)


def snap_to_months(years: Array) -> Array:
    """Undo the rounding of monthly decimal years: 1850.08 is February, not the end of January."""
    gaps = np.diff(np.unique(years[np.isfinite(years)]))
    if not len(gaps) or np.median(gaps) < 0.9 / 12 or np.median(gaps) > 0.9:
        return years
    nearest = np.round(years * 12) / 12
    return np.where(np.abs(years - nearest) < 0.1 / 12, nearest, years)


def _within(numbers: Array, limit: float) -> Array:
    return np.where(np.abs(numbers) < limit, numbers, np.nan)


def _from_digits(numbers: Array, calendar: str) -> Days:
    """Read cdo's absolute axis, on which 18500116.5 is noon of 16 January 1850."""
    days = np.full(numbers.shape, np.nan)
    known = np.abs(numbers) < 1e9
    dates = [
        cftime.datetime(digits // 10_000, digits // 100 % 100, digits % 100, calendar=calendar)
        for digits in numbers[known].astype("i8").tolist()
    ]
    days[known] = cftime.date2num(dates, f"days since {UNIX_EPOCH}", calendar)
    return Days(days + numbers % 1, UNIX_EPOCH, calendar)


def _from_year_numbers(years: Array) -> Days:
    if np.any(years >= 10_000):
        raise ValueError("they are too large to be years")
    days = _within(snap_to_months(years) * YEAR + ROUNDING, FARTHEST)
    return Days(days, "0000-01-01", "360_day", counts_periods=True)


def _as_cf_date(origin: str) -> str:
    """Rewrite an origin such as '1950.07.15' or '15-jul-1950' as '1950-7-15'."""
    if written := YEAR_FIRST.match(origin):
        year, month, day = written.groups()
    elif written := YEAR_LAST.match(origin):
        day, month, year = written.groups()
        if month.isdigit() and int(month) != int(day):
            raise ValueError("the date to count from does not begin with its year")
    else:
        return origin
    if month[:3] in MONTH_NAMES:
        month = MONTH_NAMES.index(month[:3]) + 1
    elif not month.isdigit():
        raise ValueError("the month to count from is not understood")
    return f"{year}-{month}-{day}{origin[written.end() :]}"


def _from_elapsed(numbers: Array, since: re.Match[str], calendar: str) -> Days:
    lengths = (days for unit, days in UNIT_DAYS.items() if re.fullmatch(unit, since["unit"]))
    length = next(lengths, None)
    date = ORIGIN.match(_as_cf_date(since["origin"]))
    if length is None or date is None or int(date["month"] or 1) > 12:
        raise ValueError("the units are not understood")
    month = f"{int(date['year']):04d}-{max(int(date['month'] or 1), 1):02d}"
    day = max(int(date["day"] or 1), 1)
    elapsed = _within(numbers * length, FARTHEST)
    if length >= MONTH:
        into_month = (day - 1) * 29 / 31  # so that the 31st stays within a month of 30 days
        return Days(elapsed + into_month + ROUNDING, f"{month}-01", "360_day", counts_periods=True)
    # Not every calendar has a 31st. Nor can all count from the 1st: October 1582 lacks ten days.
    origin_day = min(day, 28)
    time_of_day = int(date["hour"] or 0) / 24 + int(date["minute"] or 0) * MINUTE
    days = _in_universal_time(elapsed + (day - origin_day) + time_of_day, date)
    calendar = calendar or _guess_calendar(days, int(date["year"]))
    return Days(days, f"{month}-{origin_day:02d}", calendar)


def _in_universal_time(days: Array, origin: re.Match[str]) -> Array:
    """Apply the origin's time zone. Stamps at local midnight or noon name their dates, and stay."""
    hours = origin["zone_hours"]
    if not hours or not np.any(np.abs(days - np.round(2 * days) / 2) > MINUTE / 2):
        return days
    ahead = (60 * abs(int(hours)) + int(origin["zone_minutes"] or 0)) * MINUTE
    return days + ahead if hours.startswith("-") else days - ahead


def _guess_calendar(days: Array, first_year: int) -> str:
    """Monthly and annual steps betray a calendar whose years are all equally long."""
    distinct = np.unique(days[np.isfinite(days)])
    gaps = np.diff(distinct)
    if len(gaps) > 1 and (np.allclose(gaps, MONTH) or np.allclose(gaps, YEAR)):
        return "360_day"
    for steps_a_year in (1, 12):
        lengths = np.diff(distinct[::steps_a_year])
        if len(lengths) < 8:  # leap years can be 8 apart
            continue
        if np.allclose(lengths, 365):
            return "noleap"
        if np.allclose(lengths, 366):
            return "all_leap"
    return "proleptic_gregorian" if first_year == 0 else "standard"  # MATLAB counts from year 0
