"""What each variable is: whether it is the temperature or rain, and in which units."""

import re
from dataclasses import replace

import numpy as np

from emulator.base.messages import EmulatorError
from emulator.domain.kinds import Kind
from emulator.domain.roles import MEAN, SPELLINGS
from emulator.domain.samples import Variable
from emulator.domain.units import (
    DIFFERENCE,
    conversion,
    is_speed,
    is_temperature,
    is_water_flux,
    names_a_difference,
    standard_name,
)
from emulator.io.flags import option
from emulator.io.runs.fields import Field
from emulator.io.runs.reading import Reading

TEMPERATURE = rf"tas_?adjust|{SPELLINGS[MEAN]}"
SURFACE_TEMPERATURES = rf"({TEMPERATURE})(min|max)?|ts"
PRECIPITATION = (
    r"pr(c|sn|ra)?(_?adjust)?|prec[tlc]?|precip(itation)?|pr?cp|pre|ppt|prate|tp|rr|tot_prec"
    r"|rain(f|fall)?|snowf(all)?"
)
NOT_A_MEAN = r"max|min|^t[xn]$"
AMOUNTS = ("mm", "cm", "m", "kg m-2")
ONE_YEAR = np.full((1, 1), 365.0)  # the days of one step, where their number does not matter
NEVER_ABSOLUTE = 100.0  # K: nothing on the Earth is this cold


def is_precipitation(field: Field) -> bool:
    stated = field.source.text(field.name, "standard_name")
    return bool(
        re.fullmatch(PRECIPITATION, field.name, re.I)
        or re.search("(precipitation|rainfall|snowfall)_(flux|rate|amount)$", stated)
    )


def is_like_rain(variable: Variable) -> bool:
    """Say whether this is precipitation or another flow of water. In m/s, it could be wind."""
    is_named = bool(re.fullmatch(PRECIPITATION, variable.name, re.I))
    return is_named or (is_water_flux(variable.units) and not is_speed(variable.units))


def holds_differences(field: Field) -> bool:
    """Say whether a variable is known to be a difference of temperatures, as a daily range is."""
    stated = field.source.text(field.name, "units_metadata")
    long_name = field.source.text(field.name, "long_name")
    return "difference" in stated or names_a_difference(field.name, long_name)


def find_temperature(fields: list[Field], reading: Reading) -> str | None:
    """Name the variable whose area mean is the global mean temperature, if that is clear."""
    if reading.temperature:
        return reading.temperature
    means = [
        field
        for field in fields
        if not re.search(NOT_A_MEAN, field.name, re.I) and not holds_differences(field)
    ]
    warm = {field.name: field for field in means if is_temperature(field.units)}
    air = {n for n, f in warm.items() if f.source.text(n, "standard_name") == "air_temperature"}
    common = {field.name for field in means if re.fullmatch(TEMPERATURE, field.name, re.I)}
    # From the surest sign to the weakest, take the first that points at just one variable.
    for names in (air, air & common, common & set(warm), set(warm)):
        if len(names) == 1:
            if not names <= air | common:
                reading.note(min(names), f"taken as the temperature. See {option('temperature')}.")
            return min(names)
    return None


def _note_missing_period(field: Field, reading: Reading) -> None:
    spacing = field.time.spacing or 365
    period = "year" if spacing > 300 else "month" if spacing > 27 else "hour"
    totals = option("units", f"{field.name}={field.units}/{period}")
    advice = f"If each is the total of its {period}, use {totals}."
    if field.units == "m" and spacing > 27:
        advice += " The monthly means of ECMWF's reanalyses are m/day."
    elif spacing < 1 and round(24 * spacing) != 1:
        advice = f"Divide them by the hours of their step, and use {totals}."
    reading.note(
        field.name,
        f"the units {field.units!r} name no period, so values are averaged, never summed, and "
        f"cannot be converted. {advice}",
    )


def with_units(field: Field, reading: Reading) -> Field:
    """Supply the units that a file leaves out or leaves half said."""
    is_named_temperature = re.fullmatch(TEMPERATURE, field.name, re.I)
    if not field.units and (field.name == reading.temperature or is_named_temperature):
        values = field.snapshot(field.time.position[0])
        units = "K" if np.any(values > 150) else "degC"
        reading.note(
            field.source.name, f"{field.name} has no units; took {units}. See {option('units')}."
        )
        return replace(field, units=units)
    if field.units in AMOUNTS and is_precipitation(field):
        if abs((field.time.spacing or np.inf) - 1) < 0.01:
            return replace(field, units=f"{field.units} day-1")
        _note_missing_period(field, reading)
    return field


def common_units(fields: list[Field]) -> str:
    """Return the first field's units, to which the others must convert."""
    first = fields[0]
    for field in {field.units: field for field in fields}.values():
        try:
            conversion(field.units, first.units, ONE_YEAR)
        except EmulatorError as error:
            raise EmulatorError(
                f"{first.name} is in {first.units!r} in {first.source.name} but in {field.units!r} "
                f"in {field.source.name}. {error} If a label is wrong, use {option('units')}."
            ) from None
    return "degC" if first.units == "degF" else first.units


def describe_variable(field: Field, units: str, kind: Kind, greatest: float) -> Variable:
    """Return what the emulator keeps of a variable whose greatest value is known."""
    long_name = field.source.text(field.name, "long_name")
    is_too_small = (
        units == "K"
        and greatest < NEVER_ABSOLUTE
        and not re.fullmatch(SURFACE_TEMPERATURES, field.name, re.I)
    )
    is_difference = is_temperature(units) and (holds_differences(field) or is_too_small)
    if is_difference and not names_a_difference(field.name, long_name):
        long_name = f"{long_name or field.name} {DIFFERENCE}"
    stated = field.source.text(field.name, "standard_name")
    variable = Variable(field.name, units, kind, stated, long_name)
    return replace(variable, standard_name=standard_name(variable, units))
