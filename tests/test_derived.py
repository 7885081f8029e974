"""Evapotranspiration and vapour pressure: against FAO-56, and in every kind of output."""

import math
from functools import cache

import numpy as np
import pytest
import xarray as xr
from daily_records import DRIVER, LAT, model, months_of, record, weather

import emulator
from emulator import EmulatorError
from emulator.core.variables import wind_profile
from emulator.days import derived, fao56

YEARS = (2020, 2023)
BOTH = ["evspsblpot", "vp"]
PLAIN = {"tasmin": "degC", "tasmax": "degC", "rsds": "MJ m-2 day-1", "hurs": "%", "sfcWind": "m/s"}


def days(source=None, variables=BOTH, members=2, **options):
    options = {"years": YEARS, "weather": source or weather(), "variables": variables} | options
    return model().generate(DRIVER, members, 1, **options)


def top(lat, day):
    return fao56.top_of_atmosphere(np.array([lat]))[day - 1]


def saturation(celsius):
    return 0.6108 * np.exp(17.27 * celsius / (celsius + 237.3))


def sun(data):
    """FAO-56's equation 21, written out."""
    lat, season = np.radians(data.lat), 2 * np.pi * data.time.dt.dayofyear / 365
    tilt = 0.409 * np.sin(season - 1.39)
    sunset = np.arccos((-np.tan(lat) * np.tan(tilt)).clip(-1, 1))
    height = sunset * np.sin(lat) * np.sin(tilt) + np.cos(lat) * np.cos(tilt) * np.sin(sunset)
    return 24 * 60 / np.pi * 0.082 * (1 + 0.033 * np.cos(season)) * height


def hargreaves(data):
    warmth = ((data.tasmin + data.tasmax) / 2 + 17.8).clip(0)
    return warmth * np.sqrt(data.tasmax - data.tasmin) * 0.0023 * 0.408 * sun(data)


def penman_monteith(data, height=10, elevation=0):
    mean = (data.tasmin + data.tasmax) / 2
    full = (saturation(data.tasmin) + saturation(data.tasmax)) / 2
    vapour = full * data.hurs / 100
    wind = data.sfcWind * 4.87 / math.log(67.8 * height - 5.42)
    slope = 4098 * saturation(mean) / (mean + 237.3) ** 2
    gamma = 0.000665 * 101.3 * ((293 - 0.0065 * elevation) / 293) ** 5.26
    clear = (data.rsds / ((0.75 + 2e-5 * elevation) * sun(data))).clip(0.3, 1)
    glow = 4.903e-9 * ((data.tasmin + 273.16) ** 4 + (data.tasmax + 273.16) ** 4) / 2
    net = 0.77 * data.rsds - glow * (0.34 - 0.14 * np.sqrt(vapour)) * (1.35 * clear - 0.35)
    demand = 0.408 * slope * net + gamma * 900 / (mean + 273) * wind * (full - vapour)
    return (demand / (slope + gamma * (1 + 0.34 * wind))).clip(0)


def in_celsius(data):
    return data.assign({name: data[name] - 273.15 for name in ("tasmin", "tasmax")})


@cache
def with_own_demand(*variables):
    """A record whose ET0 is 1.6 times Hargreaves' in January and 1.2 times otherwise, and noisy."""
    data = record()
    factor = xr.where(data.time.dt.month == 1, 1.6, 1.2)
    own = hargreaves(in_celsius(data)) * factor
    own = own * np.random.default_rng(0).uniform(0.8, 1.2, own.shape)
    own = own.transpose(*data.tas.dims).drop_attrs(deep=False).assign_attrs(units="mm/day")
    data = data[list(variables)].assign(ET0=own)
    return data, emulator.train_weather(data)


# The paper's worked examples.


def test_sunlight_above_the_air_pressure_wind_and_vapour_are_the_papers():
    assert top(-20, 246) == pytest.approx(32.2, abs=0.05)  # example 8
    assert fao56.pressure_at(np.array([1800.0])) == pytest.approx(81.8, abs=0.05)  # example 2
    assert fao56.elevation_at(np.array([81.76])) == pytest.approx(1800, abs=1)
    assert fao56.saturation(np.array([24.5, 15])) == pytest.approx([3.075, 1.705], abs=5e-4)
    assert fao56.dew_point(np.array([3.075, 1.705])) == pytest.approx([24.5, 15], abs=0.01)
    assert wind_profile(10, 2) == pytest.approx(0.748, abs=5e-4)  # example 14


def test_a_day_in_brussels_is_example_18():
    tmin, tmax, sunlight, vapour, wind, elevation = np.c_[[12.3, 21.5, 22.07, 1.409, 2.078, 100]]
    found = fao56.penman_monteith(tmin, tmax, sunlight, vapour, wind, top(50.8, 187), elevation)
    assert top(50.8, 187) == pytest.approx(41.09, abs=0.01)
    assert found == pytest.approx(3.88, abs=0.005)


def test_hargreaves_near_lyon_is_example_20():
    found = fao56.hargreaves(np.array([20.7]), 26.6 - 14.8, top(45.72, 196))
    assert found == pytest.approx(5.0, abs=0.05)


# A member's days.


@pytest.mark.parametrize(("long_name", "height"), [("", 10), ("Wind speed at 2 m", 2)])
def test_complete_days_get_penman_monteith(long_name, height, caplog):
    data = record()
    data["sfcWind"].attrs["long_name"] = long_name
    found = days(emulator.train_weather(data), [*BOTH, *PLAIN], units=PLAIN)
    np.testing.assert_allclose(found.evspsblpot, penman_monteith(found, height), atol=0.004)
    full = (saturation(found.tasmin) + saturation(found.tasmax)) / 2
    np.testing.assert_allclose(found.vp, full * found.hurs / 10, rtol=1e-4)
    assert (found.evspsblpot.units, found.vp.units) == ("mm day-1", "hPa")
    for text in (caplog.text, found.attrs["evspsblpot_method"], found.evspsblpot.long_name):
        assert "Penman-Monteith" in text
    assert f"at {height} m, at sea level" in found.attrs["evspsblpot_method"]


def test_the_pressure_tells_an_elevation_that_is_not_given():
    data = record()
    pressure = 81_760 + (data.tas - data.tas.mean("time")) * 20
    source = emulator.train_weather(data.assign(ps=pressure.drop_attrs().assign_attrs(units="Pa")))
    found = days(source, [*BOTH, *PLAIN], units=PLAIN)
    np.testing.assert_allclose(found.evspsblpot, penman_monteith(found, 10, 1800), atol=0.004)
    assert "sea level" not in found.attrs["evspsblpot_method"]


def test_days_without_wind_get_hargreaves():
    source = weather().reduce(["tas", "tasmin", "tasmax", "pr", "rsds", "hurs"])
    units = {"tasmin": "degC", "tasmax": "degC", "evspsblpot": "kg m-2 s-1"}
    found = days(source, list(units), units=units)
    np.testing.assert_allclose(found.evspsblpot * 86_400, hargreaves(found), atol=0.002)
    assert "Hargreaves" in found.attrs["evspsblpot_method"]
    assert "Hargreaves" in found.evspsblpot.long_name


@pytest.mark.parametrize("kind", ["tdps", "huss", "VAP", "extremes"])
def test_each_kind_of_humidity_gives_the_vapour_pressure(kind):
    data = record()
    dew = data.tasmin - 275.15
    vapour = saturation(dew)
    own = {
        "tdps": {"tdps": (dew, "degC")},
        "huss": {"huss": (0.622 * vapour / (101.3 - 0.378 * vapour), "1")},
        "VAP": {"VAP": (vapour, "kPa")},
        "extremes": {"hursmin": (data.hurs * 0.6, "%"), "hursmax": (data.hurs, "%")},
    }[kind]
    data = data.drop_vars("hurs")
    for name, (values, units) in own.items():
        data[name] = values.drop_attrs(deep=False).assign_attrs(units=units)
    source = emulator.train_weather(data)
    made = in_celsius(days(source, None))
    if kind == "extremes":
        wanted = (
            saturation(made.tasmin) * made.hursmax + saturation(made.tasmax) * made.hursmin
        ) / 200
    elif kind == "huss":
        wanted = made.huss * 101.3 / (0.622 + 0.378 * made.huss)
    else:
        wanted = saturation(made.tdps) if kind == "tdps" else made.VAP
    np.testing.assert_allclose(days(source, "vp", units={"vp": "kPa"}).vp, wanted, rtol=2e-4)


@pytest.mark.parametrize("variables", [["tasmin", "tasmax"], list(PLAIN)])
def test_the_polar_night_has_a_small_demand(variables):
    data = record().assign_coords(lat=("lat", [-85.0, 80.0], record().lat.attrs))
    data["rsds"] = (data.rsds * 0 + sun(data) / 0.0864 * 0.5).assign_attrs(units="W m-2")
    data["ET0"] = (
        (data.hurs / 400 + sun(data) / 20).drop_attrs(deep=False).assign_attrs(units="mm/day")
    )
    source = emulator.train_weather(data, [*variables, "ET0"])
    found = source.daily(months_of(data[["tasmin", "tasmax"]]).expand_dims(member=10), 1).ET0
    assert found.values.min() >= 0
    by_month = [one.groupby("time.month").mean() for one in (found.mean("member"), data.ET0)]
    np.testing.assert_allclose(*by_month, rtol=0.08, atol=0.02)


@pytest.mark.parametrize(
    ("kept", "asked", "message"),
    [
        (["tas", "pr"], "evspsblpot", "tasmin and tasmax"),
        (["tas", "tasmin", "tasmax", "pr"], "vp", "hurs, huss or a dew point"),
    ],
)
def test_what_cannot_be_derived_is_refused(kept, asked, message):
    with pytest.raises(EmulatorError, match=message):
        days(weather().reduce(kept), asked)


def test_units_that_do_not_fit_are_refused_at_once():
    with pytest.raises(EmulatorError, match="Cannot convert"):
        days(units={"vp": "K"}, lazy=True)
    with pytest.raises(EmulatorError, match="Days cannot be in"):
        days(units={"evspsblpot": "mm/month"})


def test_nothing_is_derived_unless_it_is_asked_for():
    assert set(days(variables=None)) == set(record())


# A record with its own ET0.


@pytest.mark.parametrize("kept", [("tasmin", "tasmax", "pr"), ("tas", "pr"), ("pr", *PLAIN)])
def test_a_records_own_demand_keeps_its_level_and_follows_the_warming(kept):
    data, source = with_own_demand(*kept)
    monthly = months_of(record()[["tas", "pr"]]).expand_dims(member=10)
    now = source.daily(monthly, 1)
    by_month = [one.ET0.groupby("time.month").mean() for one in (now.mean("member"), data)]
    np.testing.assert_allclose(*by_month, rtol=0.05)
    assert "level of the record's own" in now.attrs["evspsblpot_method"]
    assert "ET0" not in now.attrs.get("weather_note", "")

    warmer = source.daily(monthly.assign(tas=(monthly.tas + 4).assign_attrs(units="K")), 1)
    assert 1.07 < warmer.ET0.mean() / now.ET0.mean() < 1.2


def test_a_records_own_demand_is_the_formula_scaled_whether_it_is_named_or_not():
    _, source = with_own_demand("tasmin", "tasmax", "pr")
    found = days(source, None)
    ratio = found.ET0 / hargreaves(in_celsius(found))
    is_january = found.time.dt.month == 1
    assert ratio.sel(time=is_january).mean() == pytest.approx(1.6, rel=0.01)
    assert ratio.sel(time=~is_january).mean() == pytest.approx(1.2, rel=0.01)
    # A month has one factor, and they vary as the record's do: by 0.2 / sqrt(3 * 30).
    by_month = ratio.sel(time=~is_january).resample(time="MS")
    assert by_month.std().max() < 0.002
    assert by_month.mean().std() / 1.2 == pytest.approx(0.021, rel=0.2)
    for name in ("ET0", "evspsblpot"):
        np.testing.assert_array_equal(days(source, name)[name], found.ET0)


def test_monthly_means_of_the_demand_outrank_the_formula():
    data, source = with_own_demand("tasmin", "tasmax", "pr")
    monthly = months_of(data[["tasmax", "ET0"]])
    np.testing.assert_allclose(months_of(source.daily(monthly, 1)).ET0, monthly.ET0, rtol=1e-5)


# Every way to get them gives the same bits.


@pytest.fixture(params=["formula", "level"])
def source(request):
    return weather() if request.param == "formula" else with_own_demand("pr", *PLAIN)[1]


def test_threads_regions_windows_and_blocks_change_no_bit(source, monkeypatch):
    names = ["pr", *BOTH]
    part = days(source.reduce(), names, [1], region=(40, 50, 5, 15), years=(2022, 2022), threads=1)
    whole = days(source, names, threads=2)
    xr.testing.assert_equal(part, whole.sel(member=[1], time="2022", lat=LAT[1:], lon=[10]))
    xr.testing.assert_equal(days(source, names, lazy=True).compute(), whole)
    xr.testing.assert_equal(days(source, "pr").pr, whole.pr)
    cells = days(source, names, cells=[(45, 350), (-30, 10)])
    np.testing.assert_array_equal(cells.evspsblpot[..., 0], whole.evspsblpot[..., 1, 2])
    monkeypatch.setattr(derived, "BLOCK_BYTES", 200_000)
    monkeypatch.setattr(derived, "CACHED_VALUES", 1000)
    xr.testing.assert_equal(days(source, names), whole)


def test_means_are_of_what_each_cell_derives():
    box = (-90, 90, 7, 13)
    cells = days(region=box).squeeze("lon")
    mean = days(region=box, layout="mean")
    regions = days(regions={"south": (-35, -25, 9, 11), "north": (40, 50, 9, 11)})
    for name in BOTH:
        np.testing.assert_allclose(regions[name], cells[name], rtol=1e-6)
        south, north = cells[name].values.reshape(-1, 2).T
        weights, *_ = np.linalg.lstsq(np.c_[south, north], mean[name].values.ravel())
        assert weights.sum() == pytest.approx(1)
        np.testing.assert_allclose(mean[name], cells[name].values @ weights, atol=1e-4)


def test_files_and_streams_hold_the_same_and_are_remade(source, tmp_path):
    request = {"years": YEARS, "weather": source, "variables": ["tasmax", *BOTH]}
    whole = model().generate(DRIVER, 2, 1, **request)
    with model().stream(DRIVER, 2, 1, **request) as members:
        xr.testing.assert_equal(xr.concat(list(members), "member"), whole)
    model().write(tmp_path / "out", DRIVER, 2, 1, **request)
    file = tmp_path / "out/member_0001.nc"
    with xr.open_dataset(file) as written:
        np.testing.assert_array_equal(written.evspsblpot, whole.evspsblpot[1])
        assert "Penman-Monteith" in written.attrs["evspsblpot_method"]
    emulator.remake(file, model(), tmp_path / "again.nc", weather=source)
    assert (tmp_path / "again.nc").read_bytes() == file.read_bytes()
