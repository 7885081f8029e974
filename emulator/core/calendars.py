"""Whole years and months in the calendars that climate models use."""

from functools import lru_cache

import cftime
import numpy as np

from emulator.core.arrays import Array

CALENDARS = ("standard", "proleptic_gregorian", "julian", "noleap", "all_leap", "360_day")
GREGORIAN = frozenset({"standard", "proleptic_gregorian"})  # the same days, from October 1582 on


def step_edges(years: range, months: int, calendar: str) -> tuple[Array, str]:
    """Return the len(years) * months + 1 edges of the time steps, and their CF units."""
    if years.start < 1 and calendar in ("standard", "julian"):
        calendar = "proleptic_gregorian"  # the others have no year 0
    starts = [(year, month) for year in years for month in range(1, months + 1)]
    starts.append((years.stop, 1))
    dates = [cftime.datetime(year, month, 1, calendar=calendar) for year, month in starts]
    days = np.array([(date - dates[0]).days for date in dates], "f8")
    return days, f"days since {years.start:04d}-01-01 00:00:00"


def step_days(years: range, months: int, calendar: str) -> Array:
    """Return the length of each time step in days, as (years, months)."""
    return _step_days(years, months, calendar).copy()


@lru_cache(maxsize=64)  # every file of an ensemble asks for the same years
def _step_days(years: range, months: int, calendar: str) -> Array:
    return np.diff(step_edges(years, months, calendar)[0]).reshape(len(years), months)
