"""The equations of FAO Irrigation and Drainage Paper 56 (Allen et al. 1998), for days.

Reference evapotranspiration (ET0) is what well-watered short grass would give off. Crop models
take it as the air's demand for water. Numbers in brackets are those of the paper's equations.

Temperatures are in °C, pressures in kPa, radiation in MJ m-2 day-1, wind in m/s, heights in m and
ET0 in mm/day. All of it is arithmetic that every processor rounds alike.
"""

import numpy as np

from emulator.core import units
from emulator.core.arrays import Array, exp, log
from emulator.core.units import MAGNUS, SATURATION_AT_ZERO
from emulator.days import nature

SOLAR_CONSTANT = 0.082 * 24 * 60  # MJ m-2 day-1, a little above today's measurements
STEFAN_BOLTZMANN = 4.903e-9  # MJ m-2 day-1 K-4
ALBEDO = 0.23  # of the grass
SEA_LEVEL_PRESSURE = 101.3
DARK = 0.1  # A clear sky that gives less is the polar night's, where sunlight tells of no cloud.
DARK_CLEARNESS = 0.7  # stands in there: between overcast (0.3) and clear (1)


def penman_monteith(
    tmin: Array,
    tmax: Array,
    sunlight: Array,
    vapour: Array,
    wind: Array,
    top: Array,
    elevation: Array,
) -> Array:
    """Return ET0 [6] for a `wind` at 2 m, and the sunlight `top` above the air. Dew counts as 0."""
    mean = (tmin + tmax) / 2
    slope = 4098 * saturation(mean) / np.square(mean + MAGNUS[1])  # [13]
    psychrometric = 0.000665 * pressure_at(elevation)  # [8]
    deficit = np.maximum((saturation(tmin) + saturation(tmax)) / 2 - vapour, 0)  # [12]
    net = (1 - ALBEDO) * sunlight - _longwave_loss(tmin, tmax, sunlight, vapour, top, elevation)
    demand = 0.408 * slope * net + psychrometric * 900 / (mean + 273) * wind * deficit
    return np.asarray(np.maximum(demand / (slope + psychrometric * (1 + 0.34 * wind)), 0))


def _longwave_loss(
    tmin: Array, tmax: Array, sunlight: Array, vapour: Array, top: Array, elevation: Array
) -> Array:
    """[39], with the lower limit of clearness that ASCE's standard adds."""
    clear = (0.75 + 2e-5 * elevation) * top  # [37]
    clearness = np.where(clear > DARK, sunlight / np.maximum(clear, DARK), DARK_CLEARNESS)
    cloud = 1.35 * np.clip(clearness, 0.3, 1) - 0.35
    coldest, warmest = (np.square(np.square(days + 273.16)) for days in (tmin, tmax))
    emitted = STEFAN_BOLTZMANN / 2 * (coldest + warmest)
    return np.asarray(emitted * (0.34 - 0.14 * np.sqrt(vapour)) * cloud)


def hargreaves(mean: Array, daily_range: Array | float, top: Array) -> Array:
    """Return ET0 from temperatures alone [52]. The daily range stands for sunshine and dry air."""
    warmth = np.maximum(mean + 17.8, 0)
    return np.asarray(0.0023 * 0.408 * top * warmth * np.sqrt(np.maximum(daily_range, 0)))


def top_of_atmosphere(lat: Array) -> Array:
    """Return the sunlight (366, cells) on each day of the year [21]."""
    share = nature.top_of_atmosphere(lat).T / nature.SOLAR_CONSTANT
    return np.ascontiguousarray(share * SOLAR_CONSTANT, "f4")


def saturation(temperature: Array) -> Array:
    """Return the vapour pressure of saturated air [11]."""
    return SATURATION_AT_ZERO * units.saturation(temperature)


def dew_point(vapour: Array) -> Array:
    return units.dew_point(vapour / SATURATION_AT_ZERO)


def vapour_from_specific_humidity(humidity: Array, elevation: Array) -> Array:
    """Convert kg of water in a kg of air. A mole of it weighs 0.622 of one of dry air."""
    return np.asarray(humidity * pressure_at(elevation) / (0.622 + 0.378 * humidity))


def pressure_at(elevation: Array) -> Array:
    """[7]"""
    cooled = np.asarray(1 - 0.0065 / 293 * elevation)
    return SEA_LEVEL_PRESSURE * exp(5.26 * log(cooled))


def elevation_at(pressure: Array) -> Array:
    """Undo `pressure_at`."""
    cooled = exp(log(pressure / SEA_LEVEL_PRESSURE) / 5.26)
    return np.asarray(293 / 0.0065 * (1 - cooled))
