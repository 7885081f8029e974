"""What `weather=` adds to a request: days for steps, and the weather's variables for fields."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from emulator.core.arrays import Array
from emulator.core.grid import Grid
from emulator.core.messages import EmulatorError, choice, listing, option
from emulator.core.samples import Variable
from emulator.core.units import cf_units, daily_units
from emulator.days import matching
from emulator.days.climate import Leaders
from emulator.days.daily import weather_attrs
from emulator.days.source import METHOD, Days
from emulator.days.weather import WeatherHeader, WeatherStore
from emulator.generate.call import Call
from emulator.generate.request import OutputField, Stage, check_has_days
from emulator.generate.selection import Content, Where, as_names, units_for
from emulator.model.day_change import check_intensification
from emulator.model.header import Header


def plan_days(store: WeatherStore, header: Header, where: Where, call: Call) -> Content:
    """Check that the weather can serve this model at these places."""
    if call.is_of_residuals:
        raise EmulatorError("Residuals have no days. Give a driver, or leave out the weather.")
    weather = store.header
    if header.months != 12:
        raise EmulatorError(
            "This emulator is annual, and a weather fills in monthly means. Train it on monthly "
            f"or daily files, without {choice('frequency', 'annual')}."
        )
    own = {variable.name: variable for variable in header.variables}
    given = {
        role: own[name] for role, name in matching.match_roles(weather, header.variables).items()
    }
    chosen = _choose(weather, given, list(own), call.variables)
    fields = _fields(weather, chosen, call.units)
    needed = {behind for role in chosen for behind in matching.roles_behind(weather, role, given)}
    for role in sorted(
        needed.union(Leaders.among(given).roles)
    ):  # refuse now what would not convert
        matching.daily_change(weather.variable(role), daily_units(given[role].units))

    intensification = check_intensification(call.intensification)
    days = Days(store, _weather_cells(weather, header.grid, where), intensification)

    with_means = matching.match_roles(weather, header.stored_variables)
    attrs = weather_attrs(store, list(chosen), list(with_means))

    if intensification is not None:
        attrs["intensification"] = intensification

    def fields_over(years: range) -> tuple[OutputField, ...]:
        check_has_days(years, call.calendar or header.calendar)
        return fields

    return Content(fields_over, (days,), attrs)


def restore_stage(store: WeatherStore | None, name: str, recorded: Mapping[str, Any]) -> Stage:
    """Rebuild a stage from an output's record, with the weather that the user has given."""
    restore = {Days.name: _restore_days}[name]
    return restore(store, **recorded)


def _restore_days(
    store: WeatherStore | None,
    *,
    weather: str,
    cells: Array,
    method: str | None = None,
    intensification: float | None = None,
) -> Days:
    if method != METHOD:
        version = "version 0.2.1" if method is None else "the version that `emulator info` shows"
        raise EmulatorError(
            "These days were made by another method than this version has, so it would give other "
            f"days. Remake them with {version} of climate-field-emulator, or generate new ones."
        )
    if store is None or store.hash != weather:
        other = f", and not with {store.hash}" if store else ""
        raise EmulatorError(
            f"This output was made with the weather that has the hash {weather}{other}. Give that "
            f"one with {option('weather')}. `emulator info` shows a weather's hash."
        )
    return Days(store, cells, intensification)


def _weather_cells(weather: WeatherHeader, grid: Grid, where: Where) -> Array:
    """Return the weather's cell at each of the model's. It must have those that are asked for."""
    cells = matching.match_cells(weather, grid.lat, grid.lon)
    asked = np.arange(grid.size) if where.cells is None else where.cells
    remedy = (
        f"put the emulator on the weather's cells with `adjust`, or keep to a {option('region')}"
    )
    matching.refuse_lacking_cells(weather, cells[asked], grid.lat[asked], grid.lon[asked], remedy)
    return cells


def _choose(
    weather: WeatherHeader,
    given: dict[str, Variable],
    own_names: list[str],
    wanted: str | Sequence[str] | None,
) -> dict[str, Variable]:
    """Return the output's variables by role: the emulator's first, then the weather's others."""
    offered = matching.with_companions(weather, given)
    known = [variable.name for variable in offered.values()]
    names = [*own_names, *known] if wanted is None else as_names(wanted)
    if lacking := [name for name in names if name in own_names and name not in known]:
        raise matching.lacks_variables(
            weather, lacking, f"choose others with {option('variables')}"
        )
    if not names or set(names) - set(known):
        raise EmulatorError(
            f"The emulator and the weather have the variables {listing(known)}, but were asked "
            f"for {listing(names) or 'none'}. Name some of theirs."
        )
    return {role: variable for role, variable in offered.items() if variable.name in names}


def _fields(
    weather: WeatherHeader, chosen: dict[str, Variable], asked_for: object
) -> tuple[OutputField, ...]:
    units = units_for([variable.name for variable in chosen.values()], asked_for)
    fields = []
    for role, variable in chosen.items():
        wanted = cf_units(units.get(variable.name, variable.units))
        if daily_units(wanted) != wanted:
            if variable.name in units:
                raise EmulatorError(
                    f"Days cannot be in {wanted!r}. Ask for {variable.name} in mm/day, or in "
                    "another rate."
                )
            wanted = matching.noting_daily_units(variable)
        matching.daily_change(weather.variable(role), wanted)
        fields.append(OutputField(weather.roles.index(role), variable, wanted))
    return tuple(fields)
