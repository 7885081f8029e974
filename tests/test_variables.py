"""Variables are known by all that a file says of them."""

import pytest

from emulator.core.units import possible_values
from emulator.core.variables import QUANTITIES, quantity_of, role_of, wind_height

NAMES = {
    "tas": "t2m T2M TAVG tg tasAdjust temperature_2m_mean Tair TEMP Temperature_Air_2m_Mean_24h",
    "tasmin": "TMIN tn tmmn T2M_MIN mint MinTemp mn2t temperature_2m_min min_temp",
    "tasmax": "Tmax tx tmmx T2M_MAX maxt MaxTemp mx2t tasmaxAdjust air_temperature_max",
    "pr": "tp rr PRCP Prec precip PRECTOTCORR precipitation_amount RAIN daily_rain mtpr",
    "prsn": "sf Snowf snowfall_sum snow",
    "hurs": "RH2M hu RHUM relative_humidity",
    "hursmax": "rmax RHmax",
    "tdps": "d2m T2MDEW DEWP dewpoint_temperature",
    "vp": "VAP vapour_pressure",
    "rsds": "ssrd qq srad radn IRRAD ALLSKY_SFC_SW_DWN shortwave_radiation_sum",
    "sfcwind": "sfcWind si10 fg WS2M WS10M AWND wind_speed",
    "evspsblpot": "Et0 ETo ReferenceET pet potential_evapotranspiration",
}


@pytest.mark.parametrize("role", NAMES)
def test_the_usual_names_are_known(role):
    assert {name: role_of(name) for name in NAMES[role].split()} == dict.fromkeys(
        NAMES[role].split(), role
    )


@pytest.mark.parametrize(
    ("name", "standard_name", "long_name", "role"),
    [
        ("totprec", "lwe_precipitation_rate", "", "pr"),
        ("var228", "", "Total precipitation", "pr"),
        ("air_temperature", "tmmx", "tmmx", "tasmax"),
        ("hot", "air_temperature", "Daily Maximum Near-Surface Air Temperature", "tasmax"),
        ("temp", "", "Minimum temperature", "tasmin"),
        ("tasmin", "air_temperature", "Near-Surface Air Temperature", "tasmin"),
        ("prsn", "precipitation_flux", "Precipitation", "prsn"),
        ("temp", "sea_water_temperature", "", "temp"),
        ("txx", "air_temperature", "", "txx"),
        ("ta850", "air_temperature", "", "ta850"),
        ("pr_max", "precipitation_flux", "", "pr_max"),
        ("wettest", "precipitation_flux", "Maximum 1-day precipitation", "wettest"),
        ("days", "", "Number of days with precipitation", "days"),
    ],
)
def test_attributes_speak_where_the_name_does_not(name, standard_name, long_name, role):
    assert role_of(name, standard_name, long_name) == role


def test_each_role_is_a_name_of_its_own_row():
    assert all(quantity_of(q.role) is q for q in QUANTITIES if q.role)


@pytest.mark.parametrize("name", ["tasmax", "tmax", "TX", "T2M_MAX", "maxt", "txx"])
def test_113_degrees_are_impossible_under_every_name(name):
    assert 60 < possible_values(quantity_of(name), "degC")[1] < 113


def test_the_height_of_a_wind_is_known_where_its_names_tell():
    heights = [wind_height(name) for name in ("WS2M", "WS10M", "si10", "sfcWind", "wind")]
    assert heights == [2, 10, 10, 10, None]
    assert wind_height("wind", "Wind speed at 2 metres") == 2
