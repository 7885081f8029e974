"""Units in the spellings that files use, and how they convert.

A small table, because no units library turns kg m-2 s-1 into mm/day, or gives each month its own
length.
"""

import re
from functools import cache
from math import inf
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array, exp, log
from emulator.core.messages import EmulatorError
from emulator.core.samples import Variable
from emulator.core.variables import (
    RATIO,
    Quantity,
    names_a_difference,
    quantity_of,
    whole_in,
    with_standard_name,
)

ONE_YEAR = np.full((1, 1), 365.0)  # the days of one step, where their number does not matter
MAGNUS = 17.27, 237.3  # saturation grows as exp(a T / (b + T)), with T in °C: FAO-56, equation 11
SATURATION_AT_ZERO = 0.6108  # kPa

_TEMPERATURES = {"K": "k|kelvins?", "degC": "c|cel[sc]ius|centigrade", "degF": "f|fahrenheit"}
_TO_KELVIN = {"K": (1.0, 0.0), "degC": (1.0, 273.15), "degF": (5 / 9, 273.15 - 32 * 5 / 9)}
# The amounts of each dimension, in its first. A kilogram of water on a square metre is 1 mm deep.
_AMOUNTS = {
    "length": {
        **{"mm": 1.0, "kg m-2": 1.0, "l m-2": 1.0, "cm": 10.0, "m": 1000.0, "inch": 25.4},
        **{"km": 1e6, "mile": 1_609_344.0, "nmile": 1_852_000.0},
    },
    "energy": {
        **{"J m-2": 1.0, "kJ m-2": 1e3, "MJ m-2": 1e6, "J cm-2": 1e4},
        **{"Wh m-2": 3600.0, "kWh m-2": 3.6e6, "langley": 41_840.0, "cal cm-2": 41_840.0},
    },
    "pressure": {"Pa": 1.0, "hPa": 100.0, "mbar": 100.0, "kPa": 1000.0},
    "share": {"%": 1.0, "1": 100.0, "kg kg-1": 100.0, "g g-1": 100.0, "g kg-1": 0.1, "okta": 12.5},
}
_PERIODS = ("s", "hour", "day", "month", "year")
_SYMBOLS = {
    "s": "s|secs?|seconds?",
    "hour": "h|hrs?|hours?",
    "day": "d|days?",
    "month": "mo|mon|mth|months?",
    "year": "a|y|yrs?|years?|annum",
    "mm": "mm|millimet(er|re)s?",
    "m": "m|met(er|re)s?",
    "inch": "in|inch|inches",
    "mile": "mi|miles?",
    "mbar": "mb|mbar|millibars?",
    "langley": "ly|langleys?",
    "okta": "o[ck]tas?",
}
# Rates that have a name of their own.
_RATES = {
    "w ?m-2|watts? m-2": "J m-2 s-1",
    "ms-1": "m s-1",
    "mph": "mile hour-1",
    "kph|kmh": "km hour-1",
    "kts|knots?": "nmile hour-1",
}
_UDUNITS_WORDS = {*_PERIODS, "kg", "mm", "cm", "m", "inch", "sec", "h", "hr", "d", "yr", "km"}
_UDUNITS_WORDS |= {"W", "J", "kJ", "MJ", "mph", "knot", "knots"}
_FRACTIONS = {"tenths?|1/10": 0.1, "hundredths?|1/100": 0.01}


class _Unit(NamedTuple):
    """value in the dimension's first unit = value × size + zero, each `period`"""

    dimension: str
    amount: str
    size: float
    period: str = ""
    zero: float = 0.0


def conversion(
    source: str, target: str, days: Array, difference: bool = False
) -> tuple[Array, float]:
    """Return the scale, shaped like `days`, and offset: target = source * scale + offset.

    `days` is each time step's true length, as (years, 12) for months or (years, 1) for years.
    `difference` says that the values are differences of temperatures, which take no offset.
    """
    if _product(source) == _product(target):
        return np.ones(days.shape), 0.0
    old = _parse(source)
    new = _parse(target)
    if not (old and new and converts(source, target)):
        raise EmulatorError(
            f"Cannot convert {source!r} to {target!r}. Temperatures convert among K, degC and "
            "degF, shares between % and 1, water fluxes among kg m-2 s-1, mm/day, mm/month and the "
            "like, radiation among W m-2 and MJ m-2 day-1, and so do speeds and pressures."
        )
    offset = 0.0 if difference else (old.zero - new.zero) / new.size
    return _per_day(old, days) / _per_day(new, days), offset


def in_units(values: Array | float, source: str, target: str) -> Array:
    """Convert values whose units do not depend on the length of their step."""
    scale, offset = plain_conversion(source, target)
    return np.asarray(values * scale + offset)


@cache
def plain_conversion(source: str, target: str) -> tuple[float, float]:
    """Return the scale and the offset of `in_units`."""
    scale, offset = conversion(source, target, ONE_YEAR)
    return scale.item(), offset


def converts(source: str, target: str) -> bool:
    old = _parse(source)
    new = _parse(target)
    if old and new:
        return old.dimension == new.dimension and bool(old.period) == bool(new.period)
    return _product(source) == _product(target)


def cf_units(units: str) -> str:
    """Return a spelling that UDUNITS reads rightly. Unknown units stay as they are."""
    factor, rest = _factor(units)
    unit = _parse(rest)
    if unit and rest != units.strip():
        return f"{factor:.12g} {cf_units(rest)}".removeprefix("1 ")
    is_plain = units.isascii() and set(re.findall("[A-Za-z]+", units)) <= _UDUNITS_WORDS
    if unit and unit.period and not is_plain:
        return f"{unit.amount} {unit.period}-1".replace("J m-2 s-1", "W m-2")
    return unit.amount if unit and unit.dimension == "temperature" else units.strip()


def whole_units(units: str) -> str:
    """Turn '0.1 mm/day' into 'mm/day'."""
    return _factor(units)[1] if _parse(units) else units


def is_unit(text: str) -> bool:
    return _parse(text) is not None


def is_temperature(units: str) -> bool:
    return converts(units, "K")


def degrees_per_kelvin(units: str) -> float:
    """Return how many of these degrees make one kelvin, or 0 for what is no temperature."""
    unit = _parse(units)
    return 1 / unit.size if unit and is_temperature(units) else 0.0


def is_water_flux(units: str) -> bool:
    """Say whether these are a depth, or a mass per area, per time."""
    unit = _parse(units)
    return bool(unit and converts(units, "mm/day") and unit.size <= _AMOUNTS["length"]["m"])


def is_speed(units: str) -> bool:
    """Say whether these are m/s, which some models give their rain in, and all their wind."""
    unit = _parse(units)
    return bool(unit and (unit.amount, unit.period) == ("m", "s"))


def is_rate(units: str) -> bool:
    unit = _parse(units)
    return bool(unit and unit.period)


def is_total(units: str) -> bool:
    """Say whether these are an amount per month or year, whose length the calendar decides."""
    unit = _parse(units)
    return unit is not None and unit.period in ("month", "year")


def daily_units(units: str) -> str:
    """Return the units for the days of a monthly variable: its own, unless they are totals."""
    if not is_total(units):
        return units
    return "mm day-1" if is_water_flux(units) else "W m-2"


def stretch(units: str, old_days: Array, new_days: Array) -> Array:
    """Return the factor that keeps a total's rate when its steps get other lengths.

    Both lengths are shaped as in `conversion`. For anything but a total the factor is 1.
    """
    unit = _parse(units)
    if unit is None or not unit.period:
        return np.ones(new_days.shape)
    return np.asarray(_per_day(unit, old_days) / _per_day(unit, new_days))


def saturation(celsius: Array) -> Array:
    """Return the vapour pressure of saturated air, over that at 0 °C."""
    a, b = MAGNUS
    return exp(a * celsius / (b + celsius))


def dew_point(vapour: Array) -> Array:
    """Undo `saturation`."""
    a, b = MAGNUS
    exponent = log(vapour)
    return np.asarray(b * exponent / (a - exponent))


# What a variable's units and its quantity say together.


def possible_values(quantity: Quantity | None, units: str) -> tuple[float, float]:
    """Return the least and the greatest that a day's value can be, in these units."""
    if quantity is None or not converts(quantity.units, units):
        return -inf, inf
    is_range = quantity.kind == RATIO
    scale, offset = conversion(quantity.units, units, ONE_YEAR, difference=is_range)
    least, greatest = quantity.possible
    return least * scale.item() + offset, greatest * scale.item() + offset


def is_difference(variable: Variable) -> bool:
    """Say whether this is a difference of temperatures, such as the daily range."""
    return is_temperature(variable.units) and names_a_difference(variable.name, variable.long_name)


def standard_name(variable: Variable, units: str) -> str:
    """Return a valid CF standard name for the variable in these units, or ''."""
    stated = with_standard_name(variable.standard_name)
    quantity = stated if stated and stated.role else quantity_of(variable.name)
    if is_difference(variable) or not quantity or not quantity.role:
        return ""
    if not converts(units, quantity.units):
        return ""
    if _is_mass(quantity.units) != _is_mass(units):
        return quantity.by_depth
    return next(iter(quantity.standard_names.split()), "")


# Reading a spelling.


def _is_mass(units: str) -> bool:
    unit = _parse(units)
    return unit is not None and unit.amount == "kg m-2"


def _per_day(unit: _Unit, days: Array) -> Array:
    lengths = {
        "": 1.0,
        "s": 1 / 86_400,
        "hour": 1 / 24,
        "day": 1.0,
        "month": days if days.shape[-1] == 12 else days / 12,
        "year": days.sum(-1, keepdims=True),
    }
    return np.asarray(np.full(days.shape, unit.size) / lengths[unit.period])


@cache
def _parse(units: str) -> _Unit | None:
    factor, rest = _factor(units)
    degrees = re.sub(r"deg(rees?)?|[\s_.°º]|^o", "", rest.lower().replace("℃", "c"))
    for name, words in _TEMPERATURES.items():
        if re.fullmatch(words, degrees):
            size, zero = _TO_KELVIN[name]
            return _Unit("temperature", name, factor * size, zero=zero)
    whole = whole_in(rest)
    spelt = {100.0: "%", 1.0: "1"}[whole] if whole else _product(rest)
    spelt = next((new for old, new in _RATES.items() if re.fullmatch(old, spelt, re.I)), spelt)
    factors = sorted(spelt.lower().split())
    for dimension, amounts in _AMOUNTS.items():
        periods = _PERIODS if dimension in ("length", "energy") else ()
        for amount, size in amounts.items():
            for period in ("", *periods):
                candidate = f"{amount} {period}-1" if period else amount
                if sorted(candidate.lower().split()) == factors:
                    return _Unit(dimension, amount, factor * size, period)
    return None


def _factor(units: str) -> tuple[float, str]:
    """Split '0.1 mm', 'tenths of degrees C', 'mm/10' or 'mm/3h' into a number and the rest."""
    units = units.strip()
    for word, factor in _FRACTIONS.items():
        if found := re.fullmatch(rf"(?:{word})[\s_]+(?:of[\s_]+)?(?:an?[\s_]+)?(.+)", units, re.I):
            return factor, found[1]
    if found := re.fullmatch(
        r"(.+?)\s*(?:/|\sper\s)\s*\(?([1-9]\d?)[ -]?(?:h|hrs?|hours?)\)?", units
    ):
        factor, amount = _factor(found[1])
        return factor / int(found[2]), f"{amount}/hour"
    # Either sign is written for tenths, and no record counts in tens of degrees or millimetres.
    if found := re.fullmatch(r"(.+?)\s*[/*x×]\s*(100?)", units):
        return 1 / int(found[2]), found[1]
    found = re.fullmatch(r"(\d*\.?\d+(?:e-?\d+)?)(?:[\s*]*)([^\d\s*./-].*)", units)
    return (float(found[1]), found[2]) if found and float(found[1]) else (1.0, units)


@cache
def _product(units: str) -> str:
    """Write units as a product of powers: 'kg/m^2/sec' becomes 'kg m-2 s-1'."""
    text = units.translate(str.maketrans("⁻−¹²³", "--123", "^{}")).replace("**", "")
    text = re.sub(r"(?i)\bkW[- ]?hr?\b", "kWh", text)
    text = re.sub(r"\s+of water( equivalent)?", "", text)  # as ERA5 has it
    # 'kg/(m2 s)' becomes 'kg/m2/s'.
    text = re.sub(r"/\s*\((.*)\)", lambda m: "/" + "/".join(re.split(r"[\s*.]+", m[1])), text)
    factors = []
    for word in re.findall(r"/?\s*[^\s/*.·]+", re.sub(r"[\s_]per[\s_]", "/", text)):
        parts = re.fullmatch(r"(/?)\s*([A-Za-z]+)(-?\d+)?", word.strip())
        if not parts:
            return units.strip()
        slash, symbol, digits = parts.groups()
        known = (name for name, words in _SYMBOLS.items() if re.fullmatch(words, symbol, re.I))
        power = -int(digits or 1) if slash else int(digits or 1)
        factors.append(next(known, symbol) + (str(power) if power != 1 else ""))
    return " ".join(factors)
