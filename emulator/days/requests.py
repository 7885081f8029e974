"""What `weather=` adds to a request: days for steps, and the weather's variables for fields."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from emulator.core.arrays import Array
from emulator.core.geometry import same_cells
from emulator.core.grid import Grid
from emulator.core.messages import EmulatorError, choice, listing, option
from emulator.core.samples import Variable
from emulator.core.units import cf_units, daily_units
from emulator.days import matching
from emulator.days.analogues import METHOD
from emulator.days.climate import Leaders
from emulator.days.daily import weather_attrs
from emulator.days.derived import FORMULAS, OUTPUTS, Derived, change_to, elevation_of
from emulator.days.source import Days
from emulator.days.weather import WeatherHeader, WeatherStore
from emulator.generate.call import Call, Needs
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
    formulas = Derived.suiting(store, given)
    derivable = formulas.offered([*given] if call.needs else [*given, *own])
    offered = matching.with_companions(weather, given) | derivable
    units: object
    if call.needs:
        chosen, units = _for_format(weather, offered, call.needs)
    else:
        chosen, units = _choose(weather, offered, list(own), call.variables), call.units
    derived = [role for role in chosen if role in derivable]
    fields = _fields(weather, chosen, derived, units)
    made = [role for role in chosen if role not in derived]
    made += [role for role in formulas.inputs(*derived) if role not in made]
    needed = {behind for role in made for behind in matching.roles_behind(weather, role, given)}
    needed.update(Leaders.among(given).roles)
    for role in sorted(needed):  # refuse now what would not convert
        matching.daily_change(weather.variable(role), daily_units(given[role].units))

    intensification = check_intensification(call.intensification)
    asked = np.arange(header.grid.size) if where.cells is None else where.cells
    days = Days(store, _weather_cells(weather, header.grid, asked), intensification)

    with_means = matching.match_roles(weather, header.stored_variables)
    attrs = weather_attrs(store, made, list(with_means))
    cells = days.cells[asked]
    if derived or call.needs:
        formulas = formulas.at(cells, elevation_of(header.grid)[asked])
        attrs |= formulas.attrs(derived, cells)
    if call.needs:
        names = zip(_names(where.grid), _names(weather.grid)[cells], strict=True)
        attrs["site_names"] = [str(ours or theirs) for ours, theirs in names]
        attrs["site_elevations"] = formulas.elevation[cells]
    if intensification is not None:
        attrs["intensification"] = intensification

    def fields_over(years: range) -> tuple[OutputField, ...]:
        check_has_days(years, call.calendar or header.calendar)
        return fields

    return Content(fields_over, (days, formulas) if derived else (days,), attrs)


def restore_stage(store: WeatherStore | None, name: str, recorded: Mapping[str, Any]) -> Stage:
    """Rebuild a stage from an output's record, with the weather that the user has given."""
    restore: dict[str, Callable[..., Stage]] = {
        Days.name: _restore_days,
        Derived.name: _restore_derived,
    }
    return restore[name](store, **recorded)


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


def _restore_derived(
    store: WeatherStore,
    *,
    method: str,
    humidity: tuple[str, ...],
    wind_height: float,
    elevation: Array,
) -> Derived:
    """The days come first, so the weather is known to be the right one."""
    if method != FORMULAS:
        raise KeyError(method)  # of a later version
    return Derived(store, humidity, wind_height, elevation)


def _names(grid: Grid) -> Array:
    """Return each cell's id in the user's list, or else its name or number as a station, or ''."""
    along = {name: one for name, one in grid.coords.items() if one.dims == grid.dims}
    texts = [name for name, one in along.items() if one.values.dtype.kind == "U"]
    names = [name for name in ("id", *texts, "station", "station_id") if name in along]
    return grid.at_cells(names[0]).astype(str) if names else np.full(grid.size, "")


def _weather_cells(weather: WeatherHeader, grid: Grid, asked: Array) -> Array:
    """Return the weather's cell at each of the model's. It must have those that are asked for."""
    cells = same_cells(weather.grid, grid.lat, grid.lon)
    remedy = (
        f"put the emulator on the weather's cells with `adjust`, or keep to a {option('region')}"
    )
    matching.refuse_lacking_cells(weather, cells[asked], grid.lat[asked], grid.lon[asked], remedy)
    return cells


def _choose(
    weather: WeatherHeader,
    offered: dict[str, Variable],
    own_names: list[str],
    wanted: str | Sequence[str] | None,
) -> dict[str, Variable]:
    """Return the output's variables by role: the emulator's first, then the weather's others."""
    if wanted is None:
        names = [*own_names, *(offered[role].name for role in offered if role in weather.roles)]
    else:
        names = as_names(wanted)
    # What can be derived answers to its own name too, whatever the record calls it.
    offered = {
        role: replace(variable, name=role) if role in names and role in OUTPUTS else variable
        for role, variable in offered.items()
    }
    known = [variable.name for variable in offered.values()]
    if lacking := [name for name in names if name in own_names and name not in known]:
        raise matching.lacks_variables(
            weather, lacking, f"choose others with {option('variables')}"
        )
    if lacking := [name for name in names if name in OUTPUTS and name not in known]:
        raise _lacks(weather, lacking, f"{option('variables')} asks for")
    if not names or set(names) - set(known):
        raise EmulatorError(
            f"The emulator and the weather have the variables {listing(known)}, but were asked "
            f"for {listing(names) or 'none'}. Name some of theirs."
        )
    return {role: variable for role, variable in offered.items() if variable.name in names}


def _for_format(
    weather: WeatherHeader, offered: dict[str, Variable], needs: Needs
) -> tuple[dict[str, Variable], dict[str, str]]:
    """Return a crop model's variables, each named after its role, and their units."""
    if lacking := [role for role in needs.required if role not in offered]:
        raise _lacks(weather, lacking, f"{choice('format', needs.format)} needs")
    units = {
        role: one for role, one in (needs.required | needs.optional).items() if role in offered
    }
    return {role: replace(offered[role], name=role) for role in units}, units


def _lacks(weather: WeatherHeader, roles: list[str], who: str) -> EmulatorError:
    named = (f"{role} (from {OUTPUTS[role].source})" if role in OUTPUTS else role for role in roles)
    held = listing(variable.name for variable in weather.offered.values())
    return EmulatorError(
        f"{who} {listing(named)}, but the weather has only {held}. Learn it from a record that has "
        "what is missing, such as NASA POWER's (power:LAT,LON)."
    )


def _fields(
    weather: WeatherHeader, chosen: dict[str, Variable], derived: list[str], asked_for: object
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
        if role in derived:
            change_to(role, wanted)
            index = len(weather.roles) + list(OUTPUTS).index(role)
        else:
            matching.daily_change(weather.variable(role), wanted)
            index = weather.roles.index(role)
        fields.append(OutputField(index, variable, wanted))
    return tuple(fields)
