"""What sets daily output apart: its weather, its units and the meaning of a day's value."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from emulator.base.arrays import Array
from emulator.base.messages import EmulatorError
from emulator.domain.calendars import step_edges
from emulator.domain.roles import MAXIMUM, MINIMUM, role_of
from emulator.domain.units import is_total


@dataclass(frozen=True, eq=False)
class Days:
    """The part of a request that turns its months into days."""

    weather: Any  # a WeatherStore, whose folder this one may not import
    cells: Array  # (model's cells,) the weather's cell at each, or -1 where it has none


def daily_units(units: str) -> str:
    """Return the units for the days of a monthly variable: its own, unless they are totals."""
    return "mm day-1" if is_total(units) else units


def day_edges(years: range, calendar: str) -> tuple[Array, str]:
    """Return the edges of the days of `years`, and their CF units."""
    edges, units = step_edges(years, 1, calendar)
    return np.arange(edges[-1] + 1), units


def day_method(name: str) -> str:
    """Return the CF cell method of a variable's days."""
    methods = {MINIMUM: "time: minimum", MAXIMUM: "time: maximum"}
    return methods.get(role_of(name), "time: mean")


def check_has_days(years: range, calendar: str) -> None:
    if years.start < 1 and calendar in ("standard", "julian"):
        raise EmulatorError(f"The {calendar} calendar has no year 0. Ask for days from the year 1.")
