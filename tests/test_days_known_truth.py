"""Days against a known truth: made-up climates, of which any number of years can be drawn."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from daily_records import assert_average_to, means_of
from scipy.signal import lfilter
from scipy.special import ndtr

import emulator
from emulator import EmulatorError, EmulatorWarning

UNITS = {"pr": "mm/day", "prsn": "mm/day", "rsds": "W m-2", "vp": "hPa", "huss": "kg kg-1"}
GLOBE = pd.Series(
    287 + np.r_[np.zeros(30), np.linspace(0, 4, 40), np.full(20, 4)], range(1981, 2071)
)
TODAY = (1981, 2010)
WARMER = (2051, 2070)


class Climate(NamedTuple):
    lat: float
    mean: float  # °C
    summer: float  # K above the mean in mid July
    spread: float  # K
    dry: tuple[float, float]  # the normal score above which it rains, in January and in July


CLIMATES = {
    "temperate": Climate(50, 8, 9, 3, (0.2, 0.2)),
    "tropics": Climate(2, 27, 0.5, 0.7, (-0.3, -0.1)),
    "southern": Climate(-38, 13, -8, 3, (0.8, 0.0)),
    "monsoon": Climate(18, 26, 4, 1.5, (4.0, -0.8)),
    "desert": Climate(24, 23, 9, 2, (1.7, 2.4)),
    "polar": Climate(79, -12, 15, 4, (0.5, 0.3)),
}


def top_of_atmosphere(lat, day):
    """Average the sun's height over the hours, where the package has a closed form."""
    tilt = 0.409 * np.sin(2 * np.pi * np.arange(1, 367) / 365 - 1.39)
    hour = np.linspace(0, 2 * np.pi, 1000, endpoint=False)[:, None]
    north = np.radians(lat)
    height = np.sin(north) * np.sin(tilt) + np.cos(north) * np.cos(tilt) * np.cos(hour)
    distance = 1 + 0.033 * np.cos(2 * np.pi * np.arange(1, 367) / 365)
    return (1361 * distance * np.maximum(height, 0).mean(0))[day - 1]


def saturation(celsius):
    return 6.108 * np.exp(17.27 * celsius / (237.3 + celsius))


def world(name, years, seed, warming=0.0, places=1):
    """Return days at unrelated places. Heat has a ceiling, and cold a long tail."""
    climate = CLIMATES[name]
    time = pd.date_range(f"{years[0]}-01-01", f"{years[1]}-12-31")
    random = np.random.default_rng(seed)

    def red(memory):
        noise = random.standard_normal((len(time), places))
        return lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise, axis=0)

    day = time.day_of_year.values
    july = -np.cos(2 * np.pi * (day[:, None] - 15) / 365)
    storm = red(0.55)
    heat = 0.9 * red(0.8) - 0.44 * storm
    warmer = np.broadcast_to(warming, years[1] - years[0] + 1)[time.year - years[0], None]
    tas = climate.mean + climate.summer * july + climate.spread * (1 - np.exp(-0.3 * heat)) / 0.3
    tas += warmer
    pr = 7 * np.maximum(storm - np.interp(july, (-1, 1), climate.dry), 0) ** 1.5
    cloud = ndtr(0.75 * storm + 0.66 * red(0.5))
    vapour = saturation(tas) * (0.4 + 0.55 * cloud)
    magnus = np.log(vapour / 6.108)
    values = {
        "tas": tas,
        "pr": pr,
        "prsn": pr * np.clip((2 - tas) / 3, 0, 1),
        "rsds": top_of_atmosphere(climate.lat, day)[:, None] * (0.78 - 0.6 * cloud),
        "vp": vapour,
        "huss": 0.622 * vapour / 850,
        "tdps": 237.3 * magnus / (17.27 - magnus),
    }
    fields = {
        name: (("time", "site"), days.astype("f4"), {"units": UNITS.get(name, "degC")})
        for name, days in values.items()
    }
    coords = {
        "lat": ("site", np.full(places, climate.lat * 1.0)),
        "lon": ("site", 4.0 * np.arange(places)),
    }
    return xr.Dataset(fields, {"time": time} | coords)


def months_of(days):
    firsts = days.isel(time=days.time.dt.day == 1)
    return firsts.copy(data={name: means_of(field) for name, field in days.items()})


def statistics(days):
    """Pool the years, places and members."""
    years = np.flatnonzero(days.time.dt.dayofyear == 1)
    found = {}
    if "pr" in days:
        rain = days.pr.values
        wettest = np.maximum.reduceat(rain, years, -2)
        found = {"wet days": (rain >= 1).mean(), "wettest": wettest.mean()}
        found["rare wettest"] = np.quantile(wettest, 0.95)
    if "tas" in days:
        hottest, coldest = (
            pick.reduceat(days.tas.values, years, -2) for pick in (np.maximum, np.minimum)
        )
        found |= {"hottest": hottest.mean(), "coldest": coldest.mean()}
        found |= {"rare hottest": np.quantile(hottest, 0.95), "spread of hottest": hottest.std()}
    return found


def assert_like_the_truth(name, variables, record_years=30, places=1, records=6, slack=1.0):
    """Each record has its own chance extremes, so several are pooled."""
    made, truths = [], []
    for seed in range(records):
        record = world(name, (2011 - record_years, 2010), seed, places=places)[variables]
        truths.append(world(name, (2011, 2060), 100 + seed, places=places)[variables])
        monthly = months_of(truths[-1])
        made.append(emulator.train_weather(record).daily(monthly, seed=seed))
        np.testing.assert_allclose(means_of(made[-1].pr), monthly.pr, rtol=1e-6)
    found, truth = (statistics(xr.concat(days, "member")) for days in (made, truths))
    kelvins = CLIMATES[name].spread * slack
    slack *= 1.5 if name == "desert" else 1  # for rain, of which it has a few days a year
    tolerances = {
        "wet days": {"rel": 0.05 * slack},
        "wettest": {"rel": 0.08 * slack},
        "rare wettest": {"rel": 0.12 * slack},
        "hottest": {"abs": 0.08 * kelvins},
        "rare hottest": {"abs": 0.12 * kelvins},
        "spread of hottest": {"rel": 0.2},
        "coldest": {"abs": 0.25 * kelvins},
    }
    assert found == {key: pytest.approx(value, **tolerances[key]) for key, value in truth.items()}


@pytest.mark.parametrize("name", CLIMATES)
def test_ordinary_and_rare_days_are_those_of_the_climate(name):
    assert_like_the_truth(name, ["tas", "pr"])


def test_ten_years_of_record_will_do():
    assert_like_the_truth("temperate", ["tas", "pr"], record_years=10, records=10, slack=1.3)


@pytest.mark.parametrize("name", ["temperate", "desert"])
def test_rain_needs_no_temperature(name):
    assert_like_the_truth(name, ["pr"])


@pytest.mark.parametrize("name", ["temperate", "desert"])
def test_unrelated_places_are_right_though_no_analogue_fits_them_all(name):
    assert_like_the_truth(name, ["tas", "pr"], places=12, records=1, slack=1.3)


def anomalies(days):
    means = means_of(days).reshape(-1, 12, days.sizes["site"])
    return (means - means.mean(0))[:, 4:8].ravel()


@pytest.mark.parametrize("places", [1, 12])
def test_other_variables_go_with_the_month_s_rain_and_temperature(places):
    names = ["tas", "pr", "rsds", "vp"]
    weather = emulator.train_weather(world("temperate", TODAY, 0, places=places)[names])
    truth = world("temperate", (2011, 2110), 1, places=places)[names]
    days = weather.daily(months_of(truth[["tas", "pr"]]), seed=1)
    found, expected = (
        np.corrcoef([anomalies(one[name]) for name in names]) for one in (days, truth)
    )
    assert expected[1, 2] < -0.6
    np.testing.assert_allclose(found, expected, atol=0.15)


@cache
def study(name, variables=("tas", "pr")):
    """Return an emulator that only warms, by 1.25 K for each K of the globe, and a weather."""
    run = world(name, (1981, 2070), 1, 1.25 * (GLOBE.values - 287))[list(variables)]
    if "tas" in run:
        run["tas"] += 3  # a bias, which is no warming
    emu = emulator.train({"run": months_of(run)}, global_mean=GLOBE, smoothing=0)
    return emu, emulator.train_weather(world(name, TODAY, 0))


def generate(name, years, variables=("tas", "pr"), **options):
    emu, weather = study(name, variables)
    return emu.generate(run="run", members=20, seed=1, years=years, weather=weather, **options)


def wet_day(days):
    return float(days.pr.where(days.pr > 0).mean())


@pytest.mark.parametrize(("variables", "warming"), [(("tas", "pr"), 5), (("pr",), 4)])
def test_rain_intensifies_with_the_warming_since_the_record_and_not_with_a_bias(variables, warming):
    def heavier(years, rate):
        own, plain = (generate("temperate", years, variables, intensification=x) for x in (rate, 0))
        np.testing.assert_allclose(means_of(own.pr), means_of(plain.pr), rtol=1e-6)
        return float(own.pr.quantile(0.99) / plain.pr.quantile(0.99))

    assert heavier(TODAY, None) == pytest.approx(1, abs=0.01)
    assert 1.02**warming < heavier(WARMER, None) < heavier(WARMER, 0.1) < np.exp(0.1 * warming)
    assert heavier(WARMER, 0.055) == heavier(WARMER, None)


def within_months(days, month):
    values = days.tas.sel(time=days.time.dt.month == month).values.reshape(-1, 31)
    return values.std(1).mean()


@pytest.mark.parametrize(
    ("name", "january", "july"), [("temperate", 1, 0), ("southern", 0, 1), ("tropics", 0.1, 0)]
)
def test_only_the_cold_season_gets_steadier(name, january, july):
    today, warmer = (generate(name, years) for years in (TODAY, WARMER))
    for month, coldness in ((1, january), (7, july)):
        ratio = within_months(warmer, month) / within_months(today, month)
        assert ratio == pytest.approx(np.exp(-0.035 * coldness * 5), rel=0.06)


def test_monthly_means_from_elsewhere_get_the_same_change_and_none_for_their_bias():
    emu, weather = study("temperate")
    monthly = emu.generate(run="run", members=20, seed=1)
    days = weather.daily(monthly, seed=1)
    for years in (TODAY, WARMER):
        found = days.sel(time=slice(*map(str, years)))
        expected = generate("temperate", years)
        assert within_months(found, 1) == pytest.approx(within_months(expected, 1), rel=0.04)
        assert wet_day(found) == pytest.approx(wet_day(expected), rel=0.04)


def test_a_trend_in_the_record_is_no_weather():
    steady, trended = (
        emulator.train_weather(world("tropics", TODAY, 0, np.linspace(-rise, rise, 30))[["tas"]])
        for rise in (0, 1.5)
    )
    monthly = months_of(world("tropics", (2011, 2060), 1)[["tas"]]).expand_dims(member=5)
    found, expected = (statistics(one.daily(monthly, seed=1)) for one in (trended, steady))
    assert found == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize("variables", [("tas", "pr"), ("tas", "pr", "rsds")])
@pytest.mark.parametrize("name", ["polar", "southern"])
def test_sunlight_stays_under_the_top_of_the_atmosphere(name, variables):
    days = generate(name, WARMER, variables)
    top = top_of_atmosphere(CLIMATES[name].lat, days.time.dt.dayofyear.values)[:, None]
    assert (days.rsds <= top + 0.01).all()
    assert np.quantile(days.rsds.values / np.maximum(top, 1), 0.99) < 0.82
    truth = world(name, TODAY, 5).rsds.groupby("time.month").mean(...)
    np.testing.assert_allclose(days.rsds.groupby("time.month").mean(...), truth, 0.08, 0.5)


def test_a_month_sunnier_than_any_sky_keeps_the_limit_and_twilight_keeps_its_mean():
    _, weather = study("polar")
    monthly = months_of(world("polar", (2011, 2012), 1)[["rsds"]])
    monthly.rsds.values[::12] = 0.5  # in the polar night
    assert_average_to(weather.daily(monthly, seed=1), monthly)
    monthly.rsds.values[5] = 550
    with pytest.warns(EmulatorWarning, match="rsds exceed the top of the atmosphere"):
        june = weather.daily(monthly, seed=1).rsds.sel(time="2011-06")
    np.testing.assert_allclose(june[:, 0], top_of_atmosphere(79, np.arange(152, 182)), rtol=1e-3)


def test_vapour_follows_the_warming_at_the_record_s_relative_humidity():
    days = generate("temperate", WARMER)
    saturated = saturation(days.tas)
    for vapour in (days.vp, days.huss * 850 / 0.622, saturation(days.tdps)):
        relative = (vapour / saturated).values
        assert relative.mean() == pytest.approx(0.4 + 0.55 / 2, abs=0.01)
        assert relative.std() == pytest.approx(0.55 / np.sqrt(12), rel=0.05)
        assert relative.max() < 1


@pytest.mark.parametrize("name", ["vp", "huss", "tdps", "prsn"])
def test_vapour_and_snow_meet_their_own_monthly_means_within_their_limits(name):
    truth = world("temperate", (2011, 2030), 1, warming=3.0)
    monthly = months_of(truth[["tas", "pr", name]])
    days = study("temperate")[1].daily(monthly, seed=1)
    np.testing.assert_allclose(
        means_of(days[name]), monthly[name], rtol=1e-6, atol=1e-4 * (name == "tdps")
    )
    assert (days.prsn <= days.pr).all() and (days.tdps < days.tas).all()
    assert (days.vp < saturation(days.tas)).all()
    assert days.prsn.where(days.tas > 5).sum() <= 0.05 * days.prsn.sum()


def test_snow_turns_to_rain_as_it_gets_warmer():
    _, weather = study("temperate")
    for warming in (0.0, 4.0):
        truth = world("temperate", (2011, 2110), 1, warming)
        days = weather.daily(months_of(truth[["tas", "pr"]]), seed=1)
        assert (days.prsn <= days.pr).all()
        assert float(days.prsn.mean()) == pytest.approx(float(truth.prsn.mean()), rel=0.2)


def test_snow_without_temperature_or_monthly_rain_stays_within_precipitation():
    weather = emulator.train_weather(world("temperate", TODAY, 0)[["pr", "prsn"]])
    monthly = months_of(world("temperate", (2011, 2030), 1)[["pr", "prsn"]])
    for names in (["pr"], ["prsn"], ["pr", "prsn"]):
        days = weather.daily(monthly[names], seed=1)
        assert (days.prsn <= days.pr).all()
        for name in names:
            np.testing.assert_allclose(means_of(days[name]), monthly[name], rtol=1e-6)
        assert float(days.prsn.mean()) == pytest.approx(float(monthly.prsn.mean()), rel=0.2)


@pytest.mark.parametrize("rate", [7, "much", np.nan, True])
def test_an_intensification_that_is_no_rate_is_refused(rate):
    with pytest.raises(EmulatorError, match=r"For 7% a kelvin, give 0\.07"):
        generate("temperate", WARMER, intensification=rate)
