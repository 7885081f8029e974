"""What is to be made, with nothing left to resolve: which members, years, variables and cells.

A `Request` is complete when it is built. With its model, it decides every bit of the output, so it
is all that a `Source`, a writer or an output's record needs.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from emulator.core.arrays import Array, checksum
from emulator.core.calendars import Season, step_edges
from emulator.core.grid import Grid, Regions
from emulator.core.messages import EmulatorError
from emulator.core.samples import Variable
from emulator.core.variables import daily_extreme
from emulator.drivers.driver import Driver
from emulator.model.store import Store

Labels = dict[str, str | float]


@dataclass(frozen=True, eq=False)
class OutputField:
    """One variable of the output: value = model's value * scale + offset."""

    index: int  # among the model's variables, or among those that the last stage offers
    variable: Variable
    units: str
    scale: Array | None = None  # (years, months), or None where nothing is converted
    offset: float = 0.0


class Stage(ABC):
    """A step after the model, which makes a request's fields from other fields.

    Days are a stage: they are made from monthly means. Its source wraps those of inner requests,
    which it chooses itself, so their fields, cells and years need not be the output's.
    """

    name: ClassVar[str]  # in an output's record, so it never changes
    makes_days: ClassVar[bool] = False

    @abstractmethod
    def source(self, store: Store, request: "Request") -> Any:
        """Return the `Source` of a request whose last stage this is."""

    @abstractmethod
    def recipe(self, request: "Request") -> dict[str, str]:
        """Return what else must agree between the members of one ensemble."""

    @abstractmethod
    def recorded(self) -> dict[str, Any]:
        """Return what an output's record keeps of it: numbers, text and arrays, by frozen names."""


@dataclass(frozen=True, eq=False)
class Request:
    """One ensemble of one model. Each field has the shape (members, steps, *space_shape)."""

    fields: tuple[OutputField, ...]
    cells: Array | None  # the model's cells in the order of `grid`'s, or None for all
    grid: Grid
    layout: str
    years: range
    months: int  # of the model in a year: 1 or 12
    calendar: str
    driver: Driver | None  # None for residuals
    attrs: dict[str, Any]  # how the output came about
    members: Sequence[int] = ()  # none for the forced response
    seed: int = 0
    variability: str = "multipliers"
    regions: Regions | None = None  # of `grid`'s cells, for the layout "regions"
    uncertainty: bool = False  # whether each member draws its own error of the response
    spread_driver: Driver | None = None  # for residuals: the pathway that sets their spread
    stages: tuple[Stage, ...] = ()  # that follow the model, in order

    def inner(self, **changes: Any) -> "Request":
        """Return a request for what the last stage is made from."""
        return replace(self, stages=self.stages[:-1], **changes)

    @property
    def daily(self) -> bool:
        """Whether the steps are days, and not the model's months or years."""
        return any(stage.makes_days for stage in self.stages)

    @property
    def season(self) -> Season:
        return tuple(map(int, self.attrs.get("season", "").split()))

    @property
    def steps(self) -> int:
        return int(self._first_steps[-1])

    @property
    def steps_in_each_year(self) -> Array:
        return np.diff(self._first_steps)

    def steps_of(self, years: slice, since: int = 0) -> slice:
        """Turn a span of positions in `years` into that of its steps, counted from year `since`."""
        first, stop, _ = years.indices(len(self.years))
        return slice(*(self._first_steps[[first, stop]] - self._first_steps[since]).tolist())

    def steps_in(self, years: slice) -> int:
        return int(self.steps_in_each_year[years].sum())

    def years_of(self, steps: slice) -> slice:
        """Return the span of positions in `years` that holds a span of steps."""
        first, last = np.searchsorted(self._first_steps, [steps.start, steps.stop - 1], "right")
        return slice(int(first) - 1, int(last))

    @cached_property
    def _first_steps(self) -> Array:
        """The first step of each year, and of the year after them."""
        if not self.daily:
            return self.months * np.arange(len(self.years) + 1)
        return step_edges(self.years, 1, self.calendar)[0].astype(np.int64)

    def time_edges(self) -> tuple[Array, str]:
        """Return the `steps` + 1 edges of the time steps, in days, and their CF units."""
        if not self.daily:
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


class Part(NamedTuple):
    """One of the ensembles that a call asks for, such as that of one pathway."""

    labels: Labels  # such as {"esm": "CESM2", "warming": 1.5}; empty for a call with one part
    store: Store
    request: Request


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
    for stage in request.stages:
        entries |= stage.recipe(request)
    return entries


# What sets days apart: their units, their edges and the meaning of a day's value.


def day_edges(years: range, calendar: str) -> tuple[Array, str]:
    """Return the edges of the days of `years`, and their CF units."""
    edges, units = step_edges(years, 1, calendar)
    return np.arange(edges[-1] + 1), units


def day_method(variable: Variable) -> str:
    """Return the CF cell method of a variable's days."""
    which = daily_extreme(variable.role)
    return f"time: {which}imum" if which else "time: mean"


def check_has_days(years: range, calendar: str) -> None:
    if years.start < 1 and calendar in ("standard", "julian"):
        raise EmulatorError(f"The {calendar} calendar has no year 0. Ask for days from the year 1.")
