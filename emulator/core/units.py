"""Temperatures, shares and water fluxes in the spellings that files use.

A small table, because no units library turns kg m-2 s-1 into mm/day.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from emulator.core.arrays import Array
from emulator.core.messages import EmulatorError
from emulator.core.samples import Variable
from emulator.core.variables import whole_in

_TEMPERATURES = {"K": "k|kelvins?", "degC": "c|cel[sc]ius|centigrade", "degF": "f|fahrenheit"}
_TO_KELVIN = {"K": (1.0, 0.0), "degC": (1.0, 273.15), "degF": (5 / 9, 273.15 - 32 * 5 / 9)}
_MILLIMETRES = {"kg m-2": 1.0, "mm": 1.0, "cm": 10.0, "m": 1000.0, "inch": 25.4}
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
}
_UDUNITS_WORDS = {*_PERIODS, "kg", "mm", "cm", "m", "inch", "sec", "h", "hr", "d", "yr"}

# A flux of water has one standard name as a mass and another as a depth.
_FLUX_NAMES = {
    "pr|precip|precipitation|prcp|pcp|pre|prate|prect|tp": (
        "precipitation_flux",
        "lwe_precipitation_rate",
    ),
    "prc|precc": ("convective_precipitation_flux", "lwe_convective_precipitation_rate"),
    "precl": ("stratiform_precipitation_flux", "lwe_stratiform_precipitation_rate"),
    "prsn": ("snowfall_flux", "lwe_snowfall_rate"),
    "prra": ("rainfall_flux", "rainfall_rate"),
    "evspsbl": ("water_evapotranspiration_flux", ""),
    "mrro": ("runoff_flux", ""),
}
# Standard name: the variables that have it, and the units that agree with it.
_OTHER_NAMES = {
    "air_temperature": ("tas|tasmin|tasmax|trefht|t2m|t_2m", ("K", "degC", "degF")),
    "surface_temperature": ("ts", ("K", "degC", "degF")),
    "sea_surface_temperature": ("tos|sst", ("K", "degC", "degF")),
    "air_pressure_at_mean_sea_level": ("psl", ("Pa", "hPa")),
    "surface_air_pressure": ("ps", ("Pa", "hPa")),
    "relative_humidity": ("hurs", ("%", "1")),
    "cloud_area_fraction": ("clt", ("%", "1")),
    "sea_ice_area_fraction": ("siconc|siconca|sic", ("%", "1")),
    "surface_snow_area_fraction": ("snc", ("%", "1")),
    "surface_snow_amount": ("snw", ("kg m-2",)),
    "surface_snow_thickness": ("snd", ("m",)),
    "specific_humidity": ("huss", ("1", "kg kg-1")),
    "wind_speed": ("sfcwind", ("m s-1",)),
    "eastward_wind": ("uas", ("m s-1",)),
    "northward_wind": ("vas", ("m s-1",)),
    "surface_downwelling_shortwave_flux_in_air": ("rsds", ("W m-2",)),
    "surface_downwelling_longwave_flux_in_air": ("rlds", ("W m-2",)),
}

# A difference of temperatures has the units of a temperature, but converts without their offset.
DIFFERENCE = "(a temperature difference)"  # ends the long name of one that nothing else gives away
_DIFFERENCE_NAMES = r"dtr(_?adjust)?|etr|.*range|.*_(anom|anomaly|diff|delta|change|std|sd)"
_DIFFERENCE_WORDS = (
    r"(temperature|diurnal) (range|difference|anomal|change)"
    r"|(range|difference|anomaly|change|deviation) (of|in|between) .*temperature"
)
_ABSOLUTE_NAMES = r"tas(min|max)?|ts|tos|sst|t2m|trefht"  # whatever their long name still says


@cache
def _temperature(units: str) -> str | None:
    bare = re.sub(r"deg(rees?)?|[\s_.°º]", "", units.lower().replace("℃", "c"))
    return next((name for name, words in _TEMPERATURES.items() if re.fullmatch(words, bare)), None)


@cache
def _product(units: str) -> str:
    """Write units as a product of powers: 'kg/m^2/sec' becomes 'kg m-2 s-1'."""
    text = units.translate(str.maketrans("⁻−¹²³", "--123", "^{}")).replace("**", "")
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


@cache
def _flux(units: str) -> tuple[str, str] | None:
    """Split a water flux into its amount and its period."""
    factors = sorted(_product(units).lower().split())
    for amount in _MILLIMETRES:
        for period in _PERIODS:
            if sorted([*amount.split(), f"{period}-1"]) == factors:
                return amount, period
    return None


def is_temperature(units: str) -> bool:
    return _temperature(units) is not None


def names_a_difference(name: str, long_name: str) -> bool:
    """Say whether a variable with the units of a temperature is a difference of two."""
    if long_name.endswith(DIFFERENCE) or re.fullmatch(_DIFFERENCE_NAMES, name, re.I):
        return True
    is_absolute = re.fullmatch(_ABSOLUTE_NAMES, name, re.I)
    return not is_absolute and bool(re.search(_DIFFERENCE_WORDS, long_name, re.I))


def is_difference(variable: Variable) -> bool:
    """Say whether this is a difference of temperatures, such as the daily range."""
    return is_temperature(variable.units) and names_a_difference(variable.name, variable.long_name)


def degrees_per_kelvin(units: str) -> float:
    """Return how many of these degrees make one kelvin, or 0 for what is no temperature."""
    name = _temperature(units)
    return 1 / _TO_KELVIN[name][0] if name else 0.0


def is_water_flux(units: str) -> bool:
    """Say whether these are a depth, or a mass per area, per time."""
    return _flux(units) is not None


def is_speed(units: str) -> bool:
    """Say whether these are m/s, which some models give their rain in, and all their wind."""
    return _flux(units) == ("m", "s")


def cf_units(units: str) -> str:
    """Return a spelling that UDUNITS reads rightly. Unknown units stay as they are."""
    flux = _flux(units)
    if flux and not (units.isascii() and set(re.findall("[A-Za-z]+", units)) <= _UDUNITS_WORDS):
        return "{} {}-1".format(*flux)
    return _temperature(units) or units.strip()


def _millimetres_a_day(amount: str, period: str, days: Array) -> Array:
    lengths = {
        "s": 1 / 86_400,
        "hour": 1 / 24,
        "day": 1.0,
        "month": days if days.shape[-1] == 12 else days / 12,
        "year": days.sum(-1, keepdims=True),
    }
    return np.asarray(np.full(days.shape, _MILLIMETRES[amount]) / lengths[period])


def conversion(
    source: str, target: str, days: Array, difference: bool = False
) -> tuple[Array, float]:
    """Return the scale, shaped like `days`, and offset: target = source * scale + offset.

    `days` is each time step's true length, as (years, 12) for months or (years, 1) for years.
    `difference` says that the values are differences of temperatures, which take no offset.
    """
    if _product(source) == _product(target):
        return np.ones(days.shape), 0.0
    given = _temperature(source)
    wanted = _temperature(target)
    if given and wanted:
        scale, zero = _TO_KELVIN[given]
        new_scale, new_zero = _TO_KELVIN[wanted]
        offset = 0.0 if difference else (zero - new_zero) / new_scale
        return np.full(days.shape, scale / new_scale), offset
    whole = whole_in(source)
    new_whole = whole_in(target)
    if whole and new_whole:
        return np.full(days.shape, new_whole / whole), 0.0
    old = _flux(source)
    new = _flux(target)
    if old and new:
        return _millimetres_a_day(*old, days) / _millimetres_a_day(*new, days), 0.0
    raise EmulatorError(
        f"Cannot convert {source!r} to {target!r}. Temperatures convert among K, degC and degF, "
        "shares between % and 1, and water fluxes among kg m-2 s-1, mm/day, mm/month, "
        "mm/year, m/s and the like."
    )


def is_total(units: str) -> bool:
    """Say whether these are a water flux per month or year, whose length the calendar decides."""
    flux = _flux(units)
    return flux is not None and flux[1] in ("month", "year")


def stretch(units: str, old_days: Array, new_days: Array) -> Array:
    """Return the factor that keeps a total's rate when its steps get other lengths.

    Both lengths are shaped as in `conversion`. For anything but a total the factor is 1.
    """
    flux = _flux(units)
    if flux is None:
        return np.ones(new_days.shape)
    return np.asarray(_millimetres_a_day(*flux, old_days) / _millimetres_a_day(*flux, new_days))


class _Quantity(NamedTuple):
    variables: str  # a pattern for the names that files give it
    standard_names: tuple[str, ...]
    fitting: str  # the one of those that suits the units in question, or ''


def _quantities(units: str) -> Iterator[_Quantity]:
    spelling = _temperature(units) or _product(units)
    for standard, (variables, allowed) in _OTHER_NAMES.items():
        yield _Quantity(variables, (standard,), standard if spelling in allowed else "")
    flux = _flux(units)
    for variables, (as_mass, as_depth) in _FLUX_NAMES.items():
        fitting = "" if not flux else as_mass if flux[0] == "kg m-2" else as_depth
        yield _Quantity(variables, (as_mass, as_depth), fitting)


def standard_name(variable: Variable, units: str) -> str:
    """Return a valid CF standard name for the variable in these units, or ''."""
    if is_difference(variable):
        return ""
    quantities = list(_quantities(units))
    for quantity in quantities:
        if variable.standard_name and variable.standard_name in quantity.standard_names:
            return quantity.fitting
    name = variable.name.lower().removesuffix("adjust")
    return next((q.fitting for q in quantities if re.fullmatch(q.variables, name)), "")
