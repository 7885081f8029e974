"""Which real day stands behind each day of a member.

A member reads the record's days in order, for all cells and variables together, so its storms
and heat waves are real ones. At the record's end it goes round again.

A record of 30 years can be entered in 30 places. These are dealt out to the members in turn, so
that an ensemble uses the record evenly. Once all are taken, the next 30 members read the record
some days ahead of its dates, the next some days behind, and so on.

The day that is read depends only on the member and the date, never on the years asked for. Where
the two calendars differ, days are skipped or repeated at even intervals, to keep the seasons.
"""

from dataclasses import dataclass
from itertools import count
from math import gcd
from typing import Self

import numpy as np

from emulator.core.arrays import Array

LARGEST_SHIFT = 10  # days; more would bring in the weather of another season
FIXED_YEARS = {"360_day": 360, "noleap": 365, "all_leap": 366}


@dataclass(frozen=True)
class Route:
    """One member's way through a record."""

    start: int  # the record's year, counted from 0, that stands behind the year 0
    shift: int  # days

    @classmethod
    def of_member(cls, seed: int, member: int, record_years: int) -> Self:
        shifts = 2 * LARGEST_SHIFT + 1
        turn = member // record_years
        shift = (turn * _stride(shifts) + LARGEST_SHIFT) % shifts - LARGEST_SHIFT
        return cls((seed + member * _stride(record_years)) % record_years, shift)


def _stride(places: int) -> int:
    """Return a step that visits all places on a circle, and keeps its first few far apart."""
    golden_share = round(0.382 * places)
    return next(step for step in count(golden_share) if gcd(step, places) == 1)


def days_before(year: Array, calendar: str) -> Array:
    """Count the days from a fixed origin to 1 January. The reform of 1582 is left out."""
    if calendar in FIXED_YEARS:
        return year * FIXED_YEARS[calendar]
    past = year - 1
    leap_days = past // 4
    if calendar != "julian":
        leap_days = leap_days - past // 100 + past // 400
    return np.asarray(365 * year + leap_days)


def real_days(
    start: int, years: range, lengths: Array, calendar: str, record_years: int, record_days: int
) -> Array:
    """Return the record's day (days,) behind each day of `years`, before any shift.

    lengths: (years,) the number of days in each year.
    """
    year = np.arange(years.start, years.stop)
    # A round is one pass through the record. Its days are spread evenly over the record's.
    round_start = year - (year + start) % record_years
    origin = days_before(round_start, calendar)
    round_days = days_before(round_start + record_years, calendar) - origin
    day_of_year = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    day = np.repeat(days_before(year, calendar) - origin, lengths) + day_of_year
    nearest = (2 * day + 1) * record_days // np.repeat(2 * round_days, lengths)
    return np.asarray(nearest % record_days)
