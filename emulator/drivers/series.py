"""From time stamps and values to one value for each of consecutive years."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.core.messages import EmulatorError
from emulator.io.cf.dates import MONTH_NAMES, snap_to_months
from emulator.io.cf.view import NO_VALUE
from emulator.io.tables import number

MONTH_DAYS = np.array([31, 28.25, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
SLACK = 1e-6  # years: more than the rounding of a time, and less than a minute
ONE_DAY = 1 / 365  # years
HALF_AN_HOUR = ONE_DAY / 48
# What data centres write for a missing value: -99, -99.9, -999, -9999 and the like.
MISSING_CODES = [
    -float(f"{'9' * digits}.{'9' * decimals}") for digits in range(2, 7) for decimals in range(4)
]


@dataclass(frozen=True, eq=False)
class Record:
    """A series as its source has it."""

    times: Array | None  # (steps,) years with their fraction
    values: Array  # (steps,) NaN where missing
    place: Callable[[int], str]  # names a step in a message
    on_edges: bool = False  # the values belong to the instants between steps
    month_days: Array = field(default_factory=MONTH_DAYS.copy)
    notes: tuple[str, ...] = ()
    index_start: int | None = None  # of a pandas index that may count model years


@dataclass(frozen=True, eq=False)
class AnnualValues:
    """One value for each of consecutive years, in the source's own units."""

    years: Array | None  # (years,) int64; None if the source gives none
    values: Array  # (years,) float64
    source: str
    notes: tuple[str, ...]
    index_start: int | None = None  # the first year, if there are none and the user gives none


class _Points(NamedTuple):
    times: Array
    values: Array


def annual_values(record: Record, source: str) -> AnnualValues:
    """Check a record, and average or interpolate it to consecutive years."""
    missing = np.isnan(record.values)
    if missing.all():
        raise EmulatorError(f"{source} holds no values.")
    refuse_values(record, np.abs(record.values) >= NO_VALUE, "is a fill value")
    refuse_values(record, _missing_codes(record.values), "looks like a code for a missing value")
    if record.times is None:
        if missing.any():
            place = record.place(int(missing.argmax()))
            raise EmulatorError(f"{place}: the value is missing. Fill it in, or add the years.")
        return AnnualValues(None, record.values, source, record.notes, record.index_start)

    notes = list(record.notes)
    points = _in_order(record, record.times)
    if np.any(np.diff(_year_of(points.times)) == 0):
        annual = _average_within_years(points, record, source, notes)
    else:
        if missing.any():
            notes.append(f"{source}: {missing.sum()} missing values were skipped.")
        annual = _fill_years(points, source, notes)
        on_new_year = np.all(points.times - _year_of(points.times) < ONE_DAY)
        if record.on_edges and on_new_year and len(annual.times) > 1:
            annual = _Points(annual.times[:-1], _between(annual.values))
            notes.append(
                f"{source}: values lie on the edges of years, so neighbours were averaged."
            )
    return AnnualValues(annual.times, annual.values, source, tuple(notes))


def refuse_values(record: Record, wrong: Array, fault: str) -> None:
    """Refuse the first of the values marked as `wrong`, if there is one."""
    if wrong.any():
        step = int(wrong.argmax())
        raise EmulatorError(
            f"{record.place(step)}: {record.values[step]:g} {fault}. Correct it, or leave it "
            "empty if it is missing."
        )


def _missing_codes(values: Array) -> Array:
    """Mark values such as -999, if they lie further below all others than those lie apart."""
    is_code = np.isin(values.round(3), MISSING_CODES)  # rounded, as they may have been float32
    others = values[~is_code & ~np.isnan(values)]
    if len(others) < 2:
        return np.full(len(values), False)
    return np.asarray(is_code & (others.min() - values > np.ptp(others)))


def stamped_at_end(record: Record) -> Record:
    """Move dates that mark the end of their step, such as 1 January 1951 for 1950, into it."""
    if record.times is None:
        return record
    return replace(record, times=record.times - HALF_AN_HOUR)


def _year_of(times: Array) -> Array:
    return np.asarray(np.floor(times + SLACK), "i8")


def _between(values: Array) -> Array:
    return np.asarray((values[:-1] + values[1:]) / 2)


def _in_order(record: Record, times: Array) -> _Points:
    """Sort the values that are present by time, and drop exact repeats."""
    present = np.flatnonzero(~np.isnan(record.values))
    steps = present[np.argsort(times[present], kind="stable")]
    repeated = np.diff(times[steps]) == 0
    clashes = steps[1:][repeated & (np.diff(record.values[steps]) != 0)]
    if clashes.size:
        step = int(clashes[0])
        raise EmulatorError(
            f"{record.place(step)}: a second, different value for {int(times[step])}. "
            "Remove one, or add a column such as run_id that tells the series apart."
        )
    steps = steps[np.r_[True, ~repeated]]
    return _Points(times[steps], record.values[steps])


def _fill_years(points: _Points, source: str, notes: list[str]) -> _Points:
    years = _year_of(points.times)
    every = np.arange(years[0], years[-1] + 1)
    if len(every) == len(years):
        return _Points(every, points.values)
    notes.append(
        f"{source}: {len(every) - len(years)} of {len(every)} years were interpolated "
        f"linearly, between values up to {np.diff(years).max()} years apart."
    )
    return _Points(every, np.interp(every, years, points.values))


def _average_within_years(
    points: _Points, record: Record, source: str, notes: list[str]
) -> _Points:
    """Average months, or the equal parts of a year that FaIR can step in, over whole years."""
    if record.on_edges:
        points = _Points(_between(points.times), _between(points.values))
        notes.append(f"{source}: values lie on the edges of steps, so neighbours were averaged.")
    parts = _parts_of_a_year(points.times)
    weights = record.month_days if parts == 12 else np.ones(parts)
    name = "months" if parts == 12 else "steps"

    first = int(_year_of(points.times[0]))
    part = np.floor((points.times - first + SLACK) * parts).astype("i8")
    size = (part[-1] // parts + 1) * parts
    counts = np.bincount(part, minlength=size).reshape(-1, parts)
    sums = np.bincount(part, points.values, size).reshape(-1, parts)
    whole = np.asarray(counts.all(axis=1))
    broken = np.flatnonzero(~whole[1:-1]) + 1  # the first and last year may be partial
    if broken.size or not whole.any():
        raise EmulatorError(
            f"{source} has several values a year, but not all {parts} {name} of "
            f"{first + min(broken, default=0)}. Give them all, or one value a year."
        )
    dropped = "" if whole.all() else "; partial years were dropped"
    notes.append(f"{source}: {name} were averaged to years{dropped}.")
    means = sums[whole] / counts[whole]
    return _Points(first + np.flatnonzero(whole), means @ weights / weights.sum())


def _parts_of_a_year(times: Array) -> int:
    """Return 2 for half-years, 4 for quarters and so on, and 12 for anything finer or uneven."""
    gaps = np.diff(times)
    if not len(gaps):
        return 12
    parts = round(1 / float(np.median(gaps)))
    is_even = np.all(np.abs(gaps * parts - 1) < 0.1)
    return parts if is_even and parts < 12 else 12


# --- Years and dates as people and spreadsheets type them, read as years with their fraction.

YEAR_NAME = re.compile(r"(years?|yr|jahr|ann[ée]e|a[ñn]o|anno|jaar|år|rok|год|年)(_ce|_ad)?")
TIME_NAME = re.compile(rf"{YEAR_NAME.pattern}|(date|datum|time(bound|point)?s?)(_ce|_ad)?")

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


class _Date(NamedTuple):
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
    date = _date(stamp, day_first)
    if date is None or not (1 <= date.month <= 12 and 1 <= date.day <= 31):
        return np.nan
    return float(
        fractional_years(np.array(date.year * 12 + date.month - 1), np.array(date.day - 1))
    )


def _date(stamp: str, day_first: bool) -> _Date | None:
    if len(stamp) <= 5:  # five digits are a spreadsheet's count of days
        return None
    if match := _YEAR_FIRST.fullmatch(stamp):
        return _Date(int(match["year"]), int(match["month"]), int(match["day"] or 1))
    if match := _YEAR_LAST.fullmatch(stamp):
        if day_first or not match["first"]:
            return _Date(int(match["year"]), int(match["second"]), int(match["first"] or 1))
        return _Date(int(match["year"]), int(match["first"]), int(match["second"]))
    if match := _MONTH_IN_WORDS.fullmatch(stamp):
        day = match["day_before"] or match["day_after"] or 1
        return _Date(int(match["year"]), MONTH_NAMES.index(match["month"]) + 1, int(day))
    return None


# --- Tell by their size whether global-mean temperatures are anomalies, °C or K.

ZERO_CELSIUS = 273.15
KELVIN_RANGE = (180, 350)
CELSIUS_RANGE = (-20, 40)  # of anomalies too
# Warming starts near zero, however far it goes, and no ESM's global mean is below 11 °C.
HIGHEST_START_OF_ANOMALIES = 8
LOWEST_CELSIUS = 11
LARGEST_STEP = 8  # K. No global mean falls or rises so far within a year.


@dataclass(frozen=True, eq=False)
class Series:
    """One temperature for each of consecutive years."""

    years: Array | None  # int64; None if the source gives none
    values: Array  # float64: absolute K if `absolute`, else anomalies in K
    absolute: bool
    source: str
    notes: tuple[str, ...]
    index_start: int | None = None  # the first year, if there are none and the user gives none


def temperature_series(record: Record, source: str) -> Series:
    """Check that a record holds global-mean temperatures, and make it annual and in K."""
    present = np.sort(record.values[~np.isnan(record.values)])
    if not len(present):
        raise EmulatorError(f"{source} holds no values.")
    in_kelvin = present[len(present) // 2] > 150  # the median, which a few wrong values leave alone
    low, high = KELVIN_RANGE if in_kelvin else CELSIUS_RANGE
    outside = (record.values < low) | (record.values > high)
    fault = "does not fit a series of global-mean temperatures in K or °C"
    refuse_values(record, outside, fault)
    refuse_values(record, _sudden_drops(record), fault)
    lowest = present[0]
    if HIGHEST_START_OF_ANOMALIES <= lowest < LOWEST_CELSIUS:
        raise EmulatorError(
            f"{source}: its lowest value, {lowest:.1f}, could be an anomaly or absolute °C. "
            "Give absolute values in K, or anomalies that include the earlier years."
        )

    annual = annual_values(record, source)
    absolute = bool(lowest >= LOWEST_CELSIUS)
    values = annual.values
    notes = annual.notes
    if absolute and not in_kelvin:
        values = values + ZERO_CELSIUS
        notes += (f"{source}: by their size, the values were taken as absolute °C.",)
    return Series(annual.years, values, absolute, source, notes, annual.index_start)


def _sudden_drops(record: Record) -> Array:
    """Mark a lowest value that stands for a missing one: -9.99 among anomalies, or 0 among °C."""
    lowest = np.nanmin(record.values)
    is_lowest: Array = record.values == lowest
    others = record.values[record.values > lowest]
    is_apart = len(others) > 1 and others.min() - lowest > LARGEST_STEP
    if is_apart and _has_neighbour_within_a_year(record, is_lowest):
        return is_lowest
    return np.zeros_like(is_lowest)


def _has_neighbour_within_a_year(record: Record, marked: Array) -> bool:
    """A table of a few far-apart years may really jump from a marked value to the others."""
    if record.times is None:
        return True
    present = np.flatnonzero(~np.isnan(record.values))
    steps = present[np.argsort(record.times[present])]
    gaps = np.diff(record.times[steps])[np.diff(marked[steps])]
    return bool(gaps.min().round() <= 1)
