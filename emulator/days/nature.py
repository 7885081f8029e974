"""The limits that nature sets to a day: the sun's height, saturation, and the cold that snow needs.

A variable that has such a limit is carried as its share of it. So sunlight keeps to the member's
own date, vapour follows its temperature, and snow is part of its precipitation.
"""

import numpy as np

from emulator.core.arrays import Array, divide
from emulator.core.calendars import step_days
from emulator.core.units import converts, dew_point, in_units, saturation
from emulator.core.variables import (
    DEW_POINT,
    MEAN,
    RAIN,
    SNOWFALL,
    SPECIFIC_HUMIDITY,
    SUNLIGHT,
    VAPOUR_PRESSURE,
)
from emulator.days.weather import WeatherHeader

SOLAR_CONSTANT = 1361.0  # W m-2
TWILIGHT = 5.0  # W m-2 that a month may have beyond the limit, which is for a cell's very centre
HALF_SNOW = 1.0  # °C at which half of the precipitation is snow, where the record does not say
SLEET_RANGE = 4.0  # K from all snow to none


def is_sunlight(header: WeatherHeader, role: str) -> bool:
    return role == SUNLIGHT and converts(header.variable(role).units, "W m-2")


def is_humidity(header: WeatherHeader, role: str) -> bool:
    """Say whether this is an amount of vapour that can be carried as relative humidity."""
    if role not in (VAPOUR_PRESSURE, SPECIFIC_HUMIDITY, DEW_POINT) or header.temperature is None:
        return False
    return role != DEW_POINT or converts(header.variable(role).units, "degC")


def is_snowfall(header: WeatherHeader, role: str) -> bool:
    """Say whether this is snowfall that can be carried as a share of precipitation."""
    if role != SNOWFALL or RAIN not in header.roles:
        return False
    return converts(header.variable(RAIN).units, header.variable(role).units)


def top_of_atmosphere(lat: Array) -> Array:
    """Return a day's mean sunlight (cells, 366) in W m-2, by equations 21 to 25 of FAO-56."""
    distinct, own = np.unique(lat, return_inverse=True)
    north = np.radians(distinct.astype("f8"))[:, None]
    season = 2 * np.pi * np.arange(1, 367) / 365
    declination = 0.409 * np.sin(season - 1.39)
    sunset = np.arccos(np.clip(-np.tan(north) * np.tan(declination), -1, 1))
    height = sunset * np.sin(north) * np.sin(declination)
    height += np.cos(north) * np.cos(declination) * np.sin(sunset)
    top = SOLAR_CONSTANT / np.pi * (1 + 0.033 * np.cos(season)) * height
    # Rounded down, and coarsely, since processors differ in the last digit of a sine.
    return np.asarray(np.floor(np.maximum(top, 0) * 64) / 64)[own]


def outshines_the_sun(header: WeatherHeader, lat: Array, normal: Array) -> Array:
    """Mark the cells whose mean sunlight (cells, 12) exceeds the top of the atmosphere's.

    Their latitude is then not the true one, or their values are not those of a whole day.
    """
    firsts = np.arange(12) * 365 // 12
    top = np.add.reduceat(top_of_atmosphere(lat), firsts, 1) / np.diff(firsts, append=366)
    watts = in_units(normal, header.variable(SUNLIGHT).units, "W m-2")
    return np.asarray((watts > top + TWILIGHT).any(1))


def days_of_year(years: range, calendar: str) -> Array:
    """Return each day's place (days,) in the sun's year, from 0 to 365."""
    lengths = step_days(years, 1, calendar).astype(int).ravel()
    day = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    return np.asarray((2 * day + 1) * 365 // 720 if calendar == "360_day" else day)


def relative_humidity(header: WeatherHeader, role: str, days: Array, air: Array) -> Array:
    """Divide vapour by that of saturated air. But for a dew point, a constant factor is left in."""
    vapour = _saturation(days, header.variable(role).units) if role == DEW_POINT else days
    return np.asarray(vapour / _saturation(air, header.variables[0].units))


def humidity(header: WeatherHeader, role: str, relative: Array, air: Array) -> Array:
    """Undo `relative_humidity`, at the temperatures `air`."""
    vapour = relative * _saturation(air, header.variables[0].units)
    if role != DEW_POINT:
        return np.asarray(vapour, "f4")
    return in_units(dew_point(vapour), "degC", header.variable(role).units).astype("f4")


def _saturation(temperature: Array, units: str) -> Array:
    return saturation(np.maximum(in_units(temperature.astype("f8"), units, "degC"), -120))


def snowiness(
    header: WeatherHeader, snow: Array, rain: Array, air: tuple[Array, Array] | None
) -> Array:
    """Return the share of snow on real days (..., days), continued below 0 and above 1.

    air: the real days' mean temperature and the member's. The continuation says how much warmer a
        day must get before its snow turns to rain, and the share moves with that difference.
    """
    share = np.minimum(divide(snow, rain), 1)
    if air is None:
        return np.where(rain > 0, share, 0.5 * (snow > 0).any(-1, keepdims=True))
    real, own = (in_units(days, header.variable(MEAN).units, "degC") for days in air)
    cold = 0.5 + (HALF_SNOW - real) / SLEET_RANGE
    share = np.select(
        [rain <= 0, share > 0.9, share < 0.1],  # the tables blur a share by a few hundredths
        [cold, np.maximum(cold, share), np.minimum(cold, share)],
        share,
    )
    return np.asarray(share - (own - real) / SLEET_RANGE)
