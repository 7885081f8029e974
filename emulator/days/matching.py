"""Match monthly means with a weather: which variable is which, in what units, and at which cell."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.core.messages import EmulatorError, counted, listing, log
from emulator.core.samples import Variable, claimants
from emulator.core.units import conversion, daily_units, is_difference
from emulator.core.variables import MEAN, RAIN, SNOWFALL, TEMPERATURES, Bounded, Kind
from emulator.days import nature
from emulator.days.climate import Leaders
from emulator.days.weather import WeatherHeader


class Change(NamedTuple):
    """A change of units: new = old × scale + offset."""

    scale: float
    offset: float


def daily_change(own: Variable, new: str) -> Change:
    """Convert a weather's variable to units that do not depend on the length of a month."""
    name = own.name
    old = own.units
    try:
        scale, offset = conversion(old, new, np.full((1, 12), 30.0), is_difference(own))
    except EmulatorError as error:
        raise EmulatorError(
            f"{name} is in {old!r} in the weather, and is wanted in {new!r}. {error} If the "
            f"weather's label is wrong, learn it again with --units {name}=UNITS (units=)."
        ) from None
    return Change(float(scale[0, 0]), float(offset))


def noting_daily_units(variable: Variable) -> str:
    """Return the units for a monthly variable's days, and say so if they are not its own."""
    units = daily_units(variable.units)
    if units != variable.units:
        log.warning("%s", f"{variable.name}: its days are in {units}, not {variable.units}.")
    return units


def match_roles(weather: WeatherHeader, variables: Sequence[Variable]) -> dict[str, str]:
    """Return {role: name} for the variables that the weather has, by name or else by role."""
    names = [variable.name for variable in variables]
    by_name = {variable.name: role for role, variable in weather.offered.items()}
    found = {by_name[name]: name for name in names if name in by_name}
    for role, (name, *_) in claimants(variables).items():
        if name not in by_name and role in weather.roles:
            found.setdefault(role, name)
    return dict(sorted(found.items(), key=lambda item: names.index(item[1])))


def lacks_variables(weather: WeatherHeader, names: Sequence[str], remedy: str) -> EmulatorError:
    held = listing(variable.name for variable in weather.offered.values())
    return EmulatorError(
        f"The weather has no days of {listing(names)}, only of {held}. Learn it from a record "
        f"that has them, or {remedy}."
    )


def with_companions(weather: WeatherHeader, given: Mapping[str, Variable]) -> dict[str, Variable]:
    """Add the weather's other variables. Its temperatures take the units of the one given."""
    variables = dict(given)
    leader = next((given[role] for role in TEMPERATURES if role in given), None)
    for role, variable in weather.offered.items():
        if role not in given:
            units = leader.units if leader and role in TEMPERATURES else variable.units
            variables[role] = replace(variable, units=units)
    return variables


def roles_behind(weather: WeatherHeader, role: str, given: Collection[str]) -> list[str]:
    """Name those of the `given` monthly means that a variable's days need in their own cell.

    The choice of analogues needs the leaders too, but only at the anchors.
    """
    is_carried = nature.is_humidity(weather, role) or nature.is_snowfall(weather, role)
    if (
        role not in given
        or is_carried
        or (role in TEMPERATURES and weather.temperature not in given)
    ):
        needed = [role, *Leaders.among(given).roles]
    else:
        needed = [role, MEAN] if weather.is_distance(role) else [role]
    has_only_snow = SNOWFALL in given and RAIN not in given
    if role == RAIN and has_only_snow and nature.is_snowfall(weather, SNOWFALL):
        needed.append(SNOWFALL)
    return [other for other in given if other in needed]


def note_on_companions(weather: WeatherHeader, made: Sequence[str], given: Sequence[str]) -> str:
    """Say what becomes of the roles `made` that have no monthly means of their own."""
    leaders = Leaders.among(given)
    names: dict[str, list[str]] = {}
    for role in (role for role in made if role not in given):
        if not leaders.roles:
            fate = "taken from the weather alone, with no change of climate"
        elif role in TEMPERATURES and leaders.temperatures:
            fate = (
                "moved with the temperature that is given. The daily range follows each month's "
                "weather, with no change of climate"
            )
        elif nature.is_humidity(weather, role) and leaders.temperatures:
            fate = "carried as relative humidity, and so rising with the warming"
        elif nature.is_snowfall(weather, role):
            fate = "a share of precipitation, by each day's temperature"
        else:
            fate = "following each month's weather as in the record, with no change of climate"
        names.setdefault(fate, []).append(weather.variable(role).name)
    return " ".join(f"{listing(some)}: {fate}." for fate, some in names.items())


def common_limits(own: Variable, other: Variable) -> Kind:
    """Return the limits that both keep, in the units of the weather's `own` variable."""
    change = daily_change(own, daily_units(other.units))
    lowest = max(own.kind.lowest, (other.kind.lowest - change.offset) / change.scale)
    highest = min(own.kind.highest, (other.kind.highest - change.offset) / change.scale)
    return Bounded(lowest, highest)


def refuse_lacking_cells(
    weather: WeatherHeader, cells: Array, lat: Array, lon: Array, remedy: str
) -> None:
    lacking = np.flatnonzero(cells < 0)
    if len(lacking):
        first = lacking[0]
        raise EmulatorError(
            f"The weather lacks {len(lacking):,} of the {counted(len(cells), 'cell')} asked for, "
            f"such as latitude {lat[first]:g}, longitude {lon[first]:g}. It has "
            f"{counted(weather.grid.size, 'cell')}, at {weather.grid.extent()}. Learn it from a "
            f"record on these cells, or {remedy}."
        )
