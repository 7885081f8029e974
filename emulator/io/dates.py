"""Years and dates as people and spreadsheets type them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.io.cf.dates import MONTH_NAMES, snap_to_months
from emulator.io.rows import number

YEAR_NAME = re.compile(r"(years?|yr|jahr|ann[ée]e|a[ñn]o|anno|jaar|år|rok|год|年)(_ce|_ad)?")
TIME_NAME = re.compile(rf"{YEAR_NAME.pattern}|(date|datum|time(bound|point)?s?)(_ce|_ad)?")

MONTH_NUMBERS = {name: number for number, name in enumerate(MONTH_NAMES, 1)}
FIRST_SURE_YEAR = 1000  # a smaller number could as well be a value, or the number of a row
SAMPLE_SIZE = 20  # cells by which a column is judged

_THOUSANDS_MARK = re.compile(r"^([12])[.,](?=\d{3}$)")  # as in 1.850
_SMALL_DECIMAL = re.compile(r"([04-9]|\d\d)[.,]\d{3}")  # 0.500 or 12.000, which have no such mark
_SPACED_YEAR = re.compile(r"[12][ ']\d{3}")  # 2 050
_YEAR_PREFIX = re.compile(r"^(x|y|yr|year)[ _]?")  # R and GAMS put one before the years in a header
_YEAR_FIRST = re.compile(  # 2050-07-01, 2050-07, 205007
    r"(?P<year>\d{4})(?P<mark>[-/.]?)(?P<month>\d\d?)(?:(?P=mark)(?P<day>\d\d?)(?:[ t].*)?)?"
)
_YEAR_LAST = re.compile(  # 1.7.2050, 7/1/2050, 7/2050
    r"(?:(?P<first>\d\d?)[-/.])?(?P<second>\d\d?)[-/.](?P<year>\d{4})(?: .*)?"
)
_MONTH_IN_WORDS = re.compile(  # 1 July 2050, July 1, 2050
    rf"(?P<day_before>\d\d?)?[- ]?(?P<month>{'|'.join(MONTH_NAMES)})[a-z]*[- ]"
    r"(?:(?P<day_after>\d\d?), )?(?P<year>\d{4})(?: .*)?"
)


class Date(NamedTuple):
    year: int
    month: int  # from 1
    day: int  # from 1


def fractional_years(month: Array, day: Array) -> Array:
    """Turn year * 12 + month from 0, and days into it, into years. Each month is a twelfth."""
    return np.asarray((month + day / 31) / 12)


def read_times(stamps: Sequence[str]) -> Array:
    """Turn years or dates into years with their fraction, and anything else into NaN."""
    distinct = list(dict.fromkeys(stamps))
    years = np.array([_year(stamp.lower()) for stamp in distinct], "f8")
    times = dict(zip(distinct, snap_to_months(years), strict=True))
    day_first = _is_day_first(distinct)
    for stamp in distinct:
        if np.isnan(times[stamp]):
            times[stamp] = _date_as_year(stamp.lower(), day_first)
    return np.array([times[stamp] for stamp in stamps], "f8")


def are_dates(stamps: Sequence[str]) -> bool:
    """Tell dates, which may mark the end of a step, from years, which name it."""
    return bool(stamps) and bool(np.isnan(_year(stamps[0].lower())))


def count_years(cells: Sequence[str]) -> int:
    """Count the cells that are surely years or dates."""
    return int(np.count_nonzero(read_times(cells) >= FIRST_SURE_YEAR))


def holds_years(cells: Sequence[str]) -> bool:
    sample = cells[:SAMPLE_SIZE]
    return 2 * count_years(sample) > len(sample)


def without_thousands_marks(stamps: list[str]) -> list[str]:
    """Turn 1.850 into 1850, unless the stamps are model years written with three decimals."""
    if any(map(_SMALL_DECIMAL.fullmatch, stamps)):
        return stamps
    return [_THOUSANDS_MARK.sub(r"\1", stamp) for stamp in stamps]


def _year(stamp: str) -> float:
    if _SPACED_YEAR.fullmatch(stamp):
        return float(stamp[0] + stamp[2:])
    year = number(_YEAR_PREFIX.sub("", stamp))
    return year if year is not None and 0 <= year < 10_000 else np.nan


def _is_day_first(stamps: list[str]) -> bool:
    """Tell 1/7 for 1 July from 1/7 for January 7. In monthly data, the month varies more."""
    dates = [match for match in map(_YEAR_LAST.match, stamps) if match and match["first"]]
    if not dates:
        return False
    first = {int(date["first"]) for date in dates}
    second = {int(date["second"]) for date in dates}
    second_could_be_month = max(second) <= 12
    return max(first) > 12 or (second_could_be_month and len(second) > len(first))


def _date_as_year(stamp: str, day_first: bool) -> float:
    date = read_date(stamp, day_first)
    if date is None or not (1 <= date.month <= 12 and 1 <= date.day <= 31):
        return np.nan
    return float(
        fractional_years(np.array(date.year * 12 + date.month - 1), np.array(date.day - 1))
    )


def read_date(stamp: str, day_first: bool) -> Date | None:
    """Split a date in lower case into its numbers, which may yet be no day of any calendar."""
    if len(stamp) <= 5:  # five digits are a spreadsheet's count of days
        return None
    if match := _YEAR_FIRST.fullmatch(stamp):
        return Date(int(match["year"]), int(match["month"]), int(match["day"] or 1))
    if match := _YEAR_LAST.fullmatch(stamp):
        if day_first or not match["first"]:
            return Date(int(match["year"]), int(match["second"]), int(match["first"] or 1))
        return Date(int(match["year"]), int(match["first"]), int(match["second"]))
    if match := _MONTH_IN_WORDS.fullmatch(stamp):
        day = match["day_before"] or match["day_after"] or 1
        return Date(int(match["year"]), MONTH_NUMBERS[match["month"]], int(day))
    return None
