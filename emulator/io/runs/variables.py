"""What each variable is: whether it is the temperature or rain, and in which units."""

import re
import shlex
from dataclasses import replace
from math import isfinite
from typing import NamedTuple

import numpy as np

from emulator.core.messages import EmulatorError, option
from emulator.core.samples import Variable
from emulator.core.units import (
    ONE_YEAR,
    cf_units,
    conversion,
    converts,
    is_rate,
    is_speed,
    is_temperature,
    is_water_flux,
    standard_name,
    whole_units,
)
from emulator.core.variables import (
    ADDITIVE,
    AIR,
    DIFFERENCE,
    EVAPORATIVE_DEMAND,
    FROM_ZERO,
    MEAN,
    PER_CENT,
    RATIO,
    SUPERSATURATED,
    Bounded,
    Kind,
    daily_extreme,
    limits_of,
    may_be_surface_air,
    names_a_difference,
    quantity_of,
    role_of,
    time_methods,
    whole_in,
)
from emulator.io.runs.fields import NEVER_ABSOLUTE, Field
from emulator.io.runs.reading import Reading


def as_stated(field: Field) -> Variable:
    """Return what a file says of a variable, before its values tell its kind."""
    if field.quantity:
        return Variable(field.name, field.units, ADDITIVE, *field.description)
    is_difference = is_temperature(field.units) and field.holds_differences
    return Variable(field.name, field.units, ADDITIVE, long_name=DIFFERENCE * is_difference)


def is_like_rain(variable: Variable) -> bool:
    """Say whether this is precipitation or another flow of water. In m/s, it could be wind."""
    found = quantity_of(variable.name, variable.standard_name, variable.long_name)
    if found and found.is_precipitation:
        return True
    is_demand = found and found.role == EVAPORATIVE_DEMAND  # which has no dry days
    return is_water_flux(variable.units) and not (is_speed(variable.units) or is_demand)


def find_temperature(fields: list[Field], reading: Reading) -> str | None:
    """Name the variable whose area mean is the global mean temperature, if that is clear."""
    if reading.temperature:
        return reading.temperature
    warm = [f for f in fields if is_temperature(f.units) and not f.holds_differences]
    named = {field.name for field in warm if role_of(field.name) == MEAN}
    known = {field.name for field in warm if field.role == MEAN}
    air = {field.name for field in warm if field.text("standard_name") == "air_temperature"} & known
    # The temperature of the surface will do, but no extreme, dew point or level aloft.
    others = {
        field.name
        for field in warm
        if (field.quantity is None or field.role == "ts")
        and may_be_surface_air(" ".join([field.name, *field.description]))
    }
    # From the surest sign to the weakest, take the first that points at just one variable.
    for names in (air & named, known & named, air, known, known | others):
        if len(names) == 1:
            if not names <= known:
                reading.note(min(names), f"taken as the temperature. See {option('temperature')}.")
            return min(names)
    return None


def with_units(field: Field, reading: Reading) -> Field:
    """Supply the units that a file leaves out or leaves half said."""
    if not field.units and (field.name == reading.temperature or field.role == MEAN):
        return replace(field, units=_temperature_units(field, reading))
    if not lacks_period(field):
        return field
    if period := _period(field):
        return replace(field, units=cf_units(f"{field.units}{period}"))
    reading.note(field.name, f"its units {field.units!r} name no period. {_period_remedy(field)}")
    return field


def _temperature_units(field: Field, reading: Reading) -> str:
    """Tell K from °C by a year's values. Fahrenheit and tenths of a degree pass 60 in summer."""
    year = field.time.position[field.time.month < field.time.month[0] + 12]
    values = field.values(np.sort(year[:: max(1, len(year) // 12)]))
    values = values[np.isfinite(values)]
    low, high = np.percentile(values, [2, 98]) if values.size else (0, 0)
    if not (AIR[0] < low <= high < 330 or -100 < low <= high < 50):
        raise EmulatorError(
            f"{field.source.name}: {field.name} has no units, and its values, {low:.4g} to "
            f"{high:.4g}, are neither K nor degC. Give them with "
            f"{option('units', f'{field.name}=UNITS')}, such as degF or '0.1 degC'."
        )
    units = "K" if low > AIR[0] else "degC"
    reading.note(
        field.source.name, f"{field.name} has no units; took {units}. See {option('units')}."
    )
    return units


def lacks_period(field: Field) -> bool:
    """Say whether a flow of water or energy is given as a bare amount, such as mm or J m-2."""
    known = field.quantity
    is_flow = known and (known.role or known.is_precipitation)
    return bool(known and is_flow and converts(f"{field.units} day-1", known.units))


def _is_from_ecmwf(field: Field) -> bool:
    said = [*field.source.attrs(field.name), *map(str, field.source.data.attrs.values())]
    return bool(re.search("GRIB_|ecmf|ecmwf", " ".join(said), re.I))


def _period(field: Field) -> str:
    """Return the ending that gives an amount its period, or '' if the file leaves that open."""
    last_method = time_methods(field.text("cell_methods"))[-1:]
    step_type = field.text("GRIB_stepType")
    if field.step == "day":
        # ERA5's amounts are those of an hour, and so is their mean over a day.
        is_mean = last_method == ["mean"] or "daily-mean" in field.source.file_name
        return "" if is_mean and step_type == "accum" else " day-1"
    if last_method == ["sum"] and field.step in ("month", "year"):
        return f" {field.step}-1"
    if field.step == "1h" or (last_method == ["sum"] and re.fullmatch(r"\d\d?h", field.step)):
        return f"/{field.step}"
    # How ECMWF marks its monthly means of daily totals.
    return " day-1" if step_type == "avgad" else ""


def _period_remedy(field: Field) -> str:
    def per(period: str) -> str:
        return option("units", shlex.quote(f"{field.name}={field.units}/{period}"))

    remedy = f"If each value is the total of its step, use {per(field.step)}."
    if field.step in ("month", "year"):
        return f"{remedy} For means of daily totals, as ECMWF's are, use {per('day')}."
    return f"{remedy} ERA5's hold one hour, however far apart they are: use {per('hour')}."


def _is_averaged(field: Field, months: int) -> bool:
    """Say whether an emulator with so many `months` in a year has longer steps than the field."""
    return field.step != "year" and (months == 1 or field.step != "month")


def check_can_be_averaged(field: Field, months: int) -> None:
    """Refuse to average bare amounts to fewer steps: their mean would pass for their total."""
    is_monthly_mean = field.step == "month" and _is_from_ecmwf(field)
    if lacks_period(field) and _is_averaged(field, months) and not is_monthly_mean:
        raise no_period(field)


def no_period(field: Field) -> EmulatorError:
    return EmulatorError(
        f"{field.source.name}: {field.name} is in {field.units!r}, which names no period. "
        f"{_period_remedy(field)}"
    )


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
    units = whole_units(first.units)
    return "degC" if units == "degF" else units


def cell_methods(field: Field, months: int) -> str:
    """Return what a value is over time, in an emulator with so many `months` in a year.

    It is empty for a mean. An amount for each day or month is a mean too, that of a rate.
    """
    if which := daily_extreme(field.role):
        methods = [f"{which}imum within days", "mean over days"]
    else:
        methods = time_methods(field.text("cell_methods"))
    plain = ("mean", "point", "sum") if is_rate(field.units) else ("mean", "point")
    if all(method.split()[0] in plain for method in methods):
        return ""
    if _is_averaged(field, months) and not methods[-1].startswith("mean"):
        return f"time: mean (comment: of the {methods[-1].split()[0]} of each {field.step})"
    return " ".join(f"time: {method}" for method in methods)


def describe_variable(field: Field, units: str, kind: Kind, greatest: float) -> Variable:
    """Return what the emulator keeps of a variable whose greatest value is known."""
    long_name = field.text("long_name")
    is_too_small = units == "K" and greatest < NEVER_ABSOLUTE and field.quantity is None
    is_difference = is_temperature(units) and (field.holds_differences or is_too_small)
    if is_difference and not names_a_difference(field.name, long_name):
        long_name = f"{long_name or field.name} {DIFFERENCE}"
    stated = field.text("standard_name")
    variable = Variable(field.name, units, kind, stated, long_name)
    return replace(variable, standard_name=standard_name(variable, units))


# Which kind a variable is, and whether its values keep within that kind's limits.

MAYBE_A_SHARE = r".*frac(tion)?.*|.*albedo"  # some fractions, such as the evaporative, exceed 1

# How far past a limit values may go and be clipped, as a share of the width of their range.
ROUND_OFF = 1e-3
PAST_A_BOUND = 0.1


class Extent(NamedTuple):
    """What the values of one variable were found to do, in the units of the emulator."""

    least: float
    greatest: float
    vanishes: bool = False  # whether it is zero more and more often as the world warms

    @property
    def is_never_negative(self) -> bool:
        return self.least >= -ROUND_OFF * self.greatest

    def fits(self, whole: float) -> bool:
        return self.is_never_negative and self.greatest <= (1 + PAST_A_BOUND) * whole


def _share(units: str, extent: Extent) -> Bounded | None:
    """Return the limits of a share. If it has no units, its size must tell per cent from parts."""
    stated = whole_in(units)
    wholes = [stated] if stated else [1.0, 100.0] if not units else []
    return next((Bounded(0.0, whole) for whole in wholes if extent.fits(whole)), None)


def _find_bounds(field: Field, units: str, extent: Extent, reading: Reading) -> Bounded:
    """Return the limits of a variable that the user only called "bounded"."""
    if known := limits_of(field.quantity, units):
        return known
    remedy = option("kinds", f"{field.name}=LOWEST:HIGHEST")
    if not extent.is_never_negative:
        raise EmulatorError(f"The bounds of {field.name} are unknown. Give them with {remedy}.")
    kind = _share(units, extent) or FROM_ZERO
    reading.note(field.name, f"taken as {kind}. For other bounds, use {remedy}.")
    return kind


def _suggested(field: Field, units: str, extent: Extent) -> Kind:
    """Guess the kind of a variable that we do not know."""
    if not extent.is_never_negative:
        return ADDITIVE
    named = f"{field.name} {field.text('standard_name')}"
    known = field.quantity
    may_be_share = (
        (known and known.kind == PER_CENT)
        or re.fullmatch(MAYBE_A_SHARE, named.strip(), re.I)
        or whole_in(units) == 100
    )
    if may_be_share and (share := _share(units, extent)):
        return share
    if extent.vanishes:
        return FROM_ZERO
    # A variable that stays far above zero, such as pressure, gains nothing from being a ratio.
    return RATIO if extent.least <= 0.1 * extent.greatest else ADDITIVE


def find_kind(field: Field, units: str, extent: Extent, reading: Reading) -> Kind:
    """Return the kind that the user asked for, or that the variable is known or seems to be."""
    if field.name in reading.kinds:
        return reading.kinds[field.name] or _find_bounds(field, units, extent, reading)
    known = field.quantity
    if limits := limits_of(known, units):
        return limits
    if known and known.kind == RATIO:
        if known.possible[0] < 0 and not extent.is_never_negative:
            return ADDITIVE
        if known.is_precipitation or not extent.vanishes:
            return RATIO
    if known and known.kind == ADDITIVE and converts(units, known.units):
        return ADDITIVE
    if is_temperature(units):
        return ADDITIVE
    kind = _suggested(field, units, extent)
    reading.note(field.name, f"its values suggest the kind {kind}. See {option('kinds')}.")
    return kind


def _allowance(field: Field, kind: Kind, extent: Extent) -> tuple[float, float]:
    """Return how far values may lie below and above the kind's limits."""
    if kind == RATIO:
        return ROUND_OFF * extent.greatest, 0.0
    width = kind.highest - kind.lowest
    if not isfinite(width):
        width = extent.greatest - extent.least
    known = field.quantity
    is_humidity = known and known.possible == SUPERSATURATED
    return PAST_A_BOUND * width, (1.0 if is_humidity else PAST_A_BOUND) * width


def _too_far(field: Field, reach: str, kind: Kind, reading: Reading) -> EmulatorError:
    name = field.name
    if kind == RATIO:
        rule = "a ratio variable cannot be negative"
        other_kind = f"If this one can, use {option('kinds', f'{name}=additive')}."
    else:
        rule = f"it is bounded by {kind.lowest:g} and {kind.highest:g}"
        other_kind = f"For other bounds, use {option('kinds', f'{name}=LOWEST:HIGHEST')}."
    if reading.held_out:
        other_kind = "The emulator was trained so."
    return EmulatorError(
        f"{field.source.name}: {name} goes {reach}, but {rule}. {other_kind} If that is a fill "
        f"value, declare it in the file; if the units are wrong, use {option('units')}."
    )


def needs_clipping(
    kind: Kind, extent: Extent, units: str, lowest: Field, highest: Field, reading: Reading
) -> bool:
    """Refuse values far past the kind's limits, and note those that are only a little past.

    lowest, highest: the fields that hold the least and the greatest value.
    """
    below, above = _allowance(lowest, kind, extent)
    if extent.least < kind.lowest - below:
        raise _too_far(lowest, f"down to {extent.least:.4g} {units}".strip(), kind, reading)
    if extent.greatest > kind.highest + above:
        raise _too_far(highest, f"up to {extent.greatest:.4g} {units}".strip(), kind, reading)
    too_low = extent.least < kind.lowest
    too_high = extent.greatest > kind.highest
    if too_low:
        which = "tiny negative values" if kind == RATIO else f"values below {kind.lowest:g}"
        reading.note(
            lowest.name, f"{which} (down to {extent.least:.2g}) were set to {kind.lowest:g}."
        )
    if too_high:
        reading.note(
            highest.name,
            f"values above {kind.highest:g} (up to {extent.greatest:.4g}) were set to "
            f"{kind.highest:g}.",
        )
    return too_low or too_high
