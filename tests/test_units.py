import cf_units as udunits
import numpy as np
import pytest

from emulator import EmulatorError
from emulator.core.calendars import step_days
from emulator.core.samples import Variable
from emulator.core.units import cf_units, conversion, is_temperature, standard_name
from emulator.core.variables import RATIO

MONTHS, YEARS = (step_days(range(2003, 2005), steps, "standard") for steps in (12, 1))


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [
        *[(text, "degC") for text in ("degrees Celcius", "°C", "deg_C", "C", "Celsius")],
        *[(text, "K") for text in ("K", "Kelvin", "degK", "degrees_K")],
        ("Fahrenheit", "degF"),
        ("mm/day", "mm/day"),
        ("kg/m^2/s", "kg/m^2/s"),
        ("mm/mon", "mm month-1"),
        ("mm/a", "mm year-1"),
        ("Kg/m2/s", "kg m-2 s-1"),
        ("kg m⁻² s⁻¹", "kg m-2 s-1"),
        ("t ha-1 yr-1", "t ha-1 yr-1"),
    ],
)
def test_spellings_become_valid(spelling, expected):
    assert cf_units(spelling) == expected
    assert not udunits.Unit(expected).is_unknown()
    assert is_temperature(spelling) == (expected in ("K", "degC", "degF"))


@pytest.mark.parametrize(
    ("source", "target", "value", "expected"),
    [
        ("K", "degC", 300, 26.85),
        ("degF", "K", 212, 373.15),
        ("degC", "degF", -40, -40),
        ("kg m**-2 s**-1", "mm/day", 1, 86_400),
        ("kg/(m2 s)", "mm per hour", 1, 3600),
        ("m/s", "kg.m-2.s-1", 1, 1000),
        ("percent", "1", 40, 0.4),
        ("W/m2", "W m-2", 7, 7),
        ("MJ/m^2/day", "W m**-2", 8.64, 100),
        ("kW-hr/m^2/day", "W m-2", 2.4, 100),
        ("J/cm2/day", "kJ m-2 d-1", 1, 10),
        ("0.1 degC", "K", 150, 288.15),
        ("tenths of degrees C", "oC", 150, 15),
        ("tenths of mm/day", "mm/day", 25, 2.5),
        ("m of water equivalent day-1", "mm/day", 0.002, 2),
        ("km/d", "m/s", 86.4, 1),
        *[(tenths, "mm", 25, 2.5) for tenths in ("mm/10", "1/10 mm", "mm*10", "0.1 l/m2")],
        ("degrees C x 10", "K", 150, 288.15),
        ("cal/cm2/day", "MJ/m2/day", 100, 4.184),
        ("knots", "km/h", 1, 1.852),
        ("mph", "m s-1", 1, 0.44704),
        ("kPa", "mb", 1.2, 12),
        ("g/kg", "1", 8, 0.008),
        ("oktas", "%", 4, 50),
    ],
)
def test_conversions(source, target, value, expected):
    scale, offset = conversion(source, target, MONTHS)
    assert scale.shape == MONTHS.shape
    np.testing.assert_allclose(value * scale + offset, expected)


def test_months_and_years_have_their_true_lengths():
    assert conversion("mm/day", "mm/month", MONTHS)[0][:, 1] == pytest.approx([28, 29])
    assert conversion("mm/day", "mm/month", YEARS)[0][:, 0] == pytest.approx([365 / 12, 30.5])
    assert conversion("mm/day", "mm/year", MONTHS)[0][:, 5] == pytest.approx([365, 366])


@pytest.mark.parametrize(("source", "target"), [("K", "mm/day"), ("m", "mm/day"), ("Pa", "K")])
def test_other_conversions_are_refused(source, target):
    with pytest.raises(EmulatorError, match=r"Cannot convert.*degC.*mm/month"):
        conversion(source, target, YEARS)


@pytest.mark.parametrize(
    ("name", "stated", "units", "expected"),
    [
        ("pr", "", "mm/day", "lwe_precipitation_rate"),
        ("prAdjust", "", "kg m-2 s-1", "precipitation_flux"),
        ("wet", "precipitation_flux", "mm/month", "lwe_precipitation_rate"),
        ("tas", "", "degC", "air_temperature"),
        ("sfcWind", "", "m/s", "wind_speed"),
        ("tp", "", "m", ""),
        ("yield", "yield", "t ha-1 yr-1", ""),
    ],
)
def test_standard_names_agree_with_the_units(name, stated, units, expected):
    assert standard_name(Variable(name, "", RATIO, stated), units) == expected
