"""What the user asked for, once it is checked: which members, years, variables and cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from emulator.core.arrays import Array, checksum
from emulator.core.calendars import step_edges
from emulator.core.grid import Grid, Regions
from emulator.core.messages import EmulatorError
from emulator.core.samples import Variable
from emulator.core.units import is_total
from emulator.core.variables import MAXIMUM, MINIMUM, role_of
from emulator.drivers.driver import Driver

# --- What sets daily output apart: its weather, its units and the meaning of a day's value.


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


# --- What the user asked for, once it is checked: which members, years, variables and cells.


@dataclass(frozen=True, eq=False)
class OutputField:
    """One variable of the output: value = model's value * scale + offset."""

    index: int  # among the model's variables or, for days, among the weather's
    variable: Variable
    units: str
    scale: Array | None = None  # (years, months), or None where nothing is converted
    offset: float = 0.0


@dataclass(frozen=True, eq=False)
class Request:
    fields: tuple[OutputField, ...]
    cells: Array | None  # the model's cells in the order of `grid`'s, or None for all
    grid: Grid
    layout: str
    years: range
    months: int
    calendar: str
    driver: Driver | None  # None for residuals
    attrs: dict[str, Any]  # how the output came about
    members: Sequence[int] = ()
    seed: int = 0
    variability: str = "multipliers"
    regions: Regions | None = None  # of `grid`'s cells, for the layout "regions"
    uncertainty: bool = False  # whether each member draws its own error of the response
    spread_driver: Driver | None = None  # for residuals: the pathway that sets their spread
    days: Days | None = None  # if the steps are days; `months` is then 12

    @property
    def steps(self) -> int:
        return int(self._first_steps[-1])

    @property
    def steps_in_each_year(self) -> Array:
        return np.diff(self._first_steps)

    def steps_of(self, years: slice) -> slice:
        """Turn a span of positions in `years` into the span of its steps."""
        first, stop, _ = years.indices(len(self.years))
        return slice(int(self._first_steps[first]), int(self._first_steps[stop]))

    @cached_property
    def _first_steps(self) -> Array:
        """The first step of each year, and of the year after them."""
        if self.days is None:
            return self.months * np.arange(len(self.years) + 1)
        return step_edges(self.years, 1, self.calendar)[0].astype(np.int64)

    def time_edges(self) -> tuple[Array, str]:
        """Return the `steps` + 1 edges of the time steps, in days, and their CF units."""
        if self.days is None:
            return step_edges(self.years, self.months, self.calendar)
        return day_edges(self.years, self.calendar)

    @property
    def averaged(self) -> bool:
        """Whether the output holds means over areas, and not the cells themselves."""
        return self.layout in ("mean", "regions")

    @property
    def space_shape(self) -> tuple[int, ...]:
        """The shape of the output at one time step."""
        if self.regions is not None:
            return (len(self.regions.names),)
        return () if self.averaged else self.grid.shape

    @property
    def variables(self) -> list[int]:
        return [field.index for field in self.fields]


def recipe(request: Request) -> dict[str, str]:
    """Return what must agree between members that belong to one ensemble."""
    places = np.concatenate([request.grid.lat, request.grid.lon, request.grid.shape])
    entries = {
        "model": request.attrs["model_hash"],
        "seed": str(request.seed),
        "driver": checksum(request.driver.values) if request.driver else "none",
        "years": f"{request.years[0]}-{request.years[-1]}",
        "variables": ", ".join(f"{f.variable.name} ({f.units})" for f in request.fields),
        "cells": checksum(places),
        "variability": request.variability,
    }
    if request.regions is not None:
        entries["regions"] = request.regions.checksum()
    # Only where they apply, so that ensembles of a model without them keep their recipe.
    if request.uncertainty:
        entries["uncertainty"] = "drawn"
    if request.spread_driver:
        entries["spread"] = checksum(request.spread_driver.values)
    if request.attrs.get("terms_checksum"):
        entries["terms"] = request.attrs["terms_checksum"]
    if request.days is not None and request.driver is not None:
        entries["weather"] = request.attrs["weather_hash"]
        entries["driver with its neighbouring years"] = request.driver.widened().checksum()
    return entries
