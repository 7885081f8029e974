"""Whole years and months in the calendars that climate models use."""

from calendar import month_name

import numpy as np

from emulator.core.arrays import Array

CALENDARS = ("standard", "proleptic_gregorian", "julian", "noleap", "all_leap", "360_day")
GREGORIAN = frozenset({"standard", "proleptic_gregorian"})  # the same days, from October 1582 on
MONTH_DAYS = np.array([31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
REFORM = 1582  # when the standard calendar leaves the Julian, and drops ten days of October

# The months, from 1, that each annual value covers, such as (12, 1, 2). Empty for a whole year.
Season = tuple[int, ...]


def step_edges(years: range, months: int, calendar: str) -> tuple[Array, str]:
    """Return the len(years) * months + 1 edges of the time steps, and their CF units."""
    days = np.concatenate([[0], np.cumsum(step_days(years, months, calendar))])
    return days, f"days since {years.start:04d}-01-01 00:00:00"


def step_days(years: range, months: int, calendar: str) -> Array:
    """Return the length of each time step in days, as (years, months). `months` is 1 or 12."""
    calendar = calendar_for(years, calendar)
    year = np.arange(years.start, years.stop)
    days = np.full((len(year), 12), 30 if calendar == "360_day" else MONTH_DAYS, "f8")
    days[:, 1] += _is_leap(year, calendar)
    if calendar == "standard":
        days[year == REFORM, 9] -= 10
    return days if months == 12 else days.sum(1, keepdims=True)


def season_bounds(years: range, season: Season, calendar: str) -> Array:
    """Return each year's season (years, 2), in days from the start of `years`.

    A season that crosses the new year belongs to the year that holds its middle.
    """
    days = step_days(range(years.start - 1, years.stop + 1), 12, calendar)
    edges = np.concatenate([[0], np.cumsum(days)]) - days[0].sum()
    first = 12 * np.arange(1, len(years) + 1) + season[0] - 1
    if edges[first[0]] + edges[first[0] + len(season)] >= 2 * edges[24]:
        first -= 12
    return np.asarray(edges[np.column_stack([first, first + len(season)])])


def season_text(season: Season) -> str:
    if not season:
        return "the whole year"
    return " to ".join(month_name[month] for month in dict.fromkeys([season[0], season[-1]]))


def calendar_for(years: range, calendar: str) -> str:
    """Return the calendar in which to count `years`. The standard and Julian have no year 0."""
    lacks_a_year = years.start < 1 and calendar in ("standard", "julian")
    return "proleptic_gregorian" if lacks_a_year else calendar


def _is_leap(year: Array, calendar: str) -> Array | bool:
    julian = year % 4 == 0
    gregorian = julian & ((year % 100 != 0) | (year % 400 == 0))
    rules: dict[str, Array | bool] = {
        "standard": np.where(year > REFORM, gregorian, julian),
        "proleptic_gregorian": gregorian,
        "julian": julian,
        "noleap": False,
        "all_leap": True,
        "360_day": False,
    }
    return rules[calendar]
