"""Faulty values never reach a model or a weather: they count as missing, or are refused."""

from functools import cache

import numpy as np
import pytest
import xarray as xr
from netcdf_fixtures import changed, make_run

import emulator
from emulator import EmulatorError

DAYS = xr.date_range("1991-01-01", "2002-12-31")
RNG = np.random.default_rng(0)
SEASON = -np.cos(np.arange(len(DAYS)) * 2 * np.pi / 365.25)
WARMTH = (8 + 9 * SEASON + RNG.normal(0, 3, len(DAYS))).round(1)
RAIN = ((RNG.random(len(DAYS)) < 0.35) * RNG.gamma(0.7, 8, len(DAYS))).round(1)
NOW_AND_THEN = RNG.random(len(DAYS)) < 0.02
CLEAN = {
    "tg": (WARMTH, "degC"),
    "tn": (WARMTH - 4, "degC"),
    "tx": (WARMTH + 5, "degC"),
    "rr": (RAIN, "mm/day"),
    "hurs": (70 + 8 * RNG.standard_normal(len(DAYS)).clip(-3, 3), "%"),
    "rsds": ((150 + 100 * SEASON) * RNG.uniform(0.6, 1.2, len(DAYS)), "W m-2"),
    "sfcWind": (RNG.gamma(4, 1, len(DAYS)), "m s-1"),
    "soil": (RNG.normal(30, 3, len(DAYS)), "kg m-2"),
}


def station(variables, time=DAYS, lat=45.0):
    fields = {
        name: (("time", "lat", "lon"), np.reshape(values, (-1, 1, 1)), {"units": units})
        for name, (values, units) in variables.items()
    }
    return xr.Dataset(fields, {"time": time, "lat": [lat], "lon": [60.0]})


def spoilt(name, days, value):
    values, units = CLEAN[name]
    values = values.copy()
    values[days] = value
    return station({name: (values, units)})


def notes(learnt):
    return " ".join(learnt.facts()["provenance"]["notes"])


@cache
def esm():
    return emulator.train(make_run(step="month", years=range(1981, 2011)))


@pytest.mark.parametrize(
    ("name", "days", "value"),
    [
        ("tg", NOW_AND_THEN, -99),
        ("tg", NOW_AND_THEN, -9.9),  # a possible temperature, but far too common
        ("tg", slice(180, 200), 0),
        ("tg", slice(380, 420), 1.3),  # a sensor that is stuck
        ("tx", 2000, 113),
        ("tn", NOW_AND_THEN, 999.9),
        ("rr", NOW_AND_THEN, -99.9),
        ("rr", NOW_AND_THEN, 999.9),
        ("rr", 7, 9999),
        ("hurs", NOW_AND_THEN, 999),
        ("rsds", NOW_AND_THEN, -999),
        ("sfcWind", NOW_AND_THEN, 99.9),
        ("soil", NOW_AND_THEN, -9999),
    ],
)
def test_a_weather_takes_what_cannot_be_data_as_missing(name, days, value):
    weather = emulator.train_weather(spoilt(name, days, value))
    assert weather.hash == emulator.train_weather(spoilt(name, days, np.nan)).hash
    assert f" {value:g} " in notes(weather)


@pytest.mark.parametrize(("name", "value"), [("tg", -99), ("tg", -9.9), ("rr", 999.9)])
def test_so_does_an_adjustment(name, value):
    adjusted = esm().adjust(spoilt(name, NOW_AND_THEN, value))
    assert adjusted.hash == esm().adjust(spoilt(name, NOW_AND_THEN, np.nan)).hash


def test_impossible_values_count_against_the_limit_on_missing_ones():
    with pytest.raises(EmulatorError, match=r"lacks too many.*tg is -99 degC.*impossible"):
        emulator.train_weather(spoilt("tg", slice(None, None, 5), -99))


def test_days_with_swapped_extremes_are_missing_and_a_swapped_record_is_refused():
    def record(days, gap=False):
        low, high = CLEAN["tn"][0].copy(), CLEAN["tx"][0].copy()
        low[days], high[days] = (np.nan, np.nan) if gap else (high[days], low[days].copy())
        return station({"tmin": (low, "degC"), "tmax": (high, "degC")})

    mended = emulator.train_weather(record(NOW_AND_THEN))
    assert mended.hash == emulator.train_weather(record(NOW_AND_THEN, gap=True)).hash
    with pytest.raises(EmulatorError, match=r"tmin lies above tmax in 16.*swapped"):
        emulator.train_weather(record(slice(0, 730)))
    run = make_run()
    extremes = {"tasmin": run.tas.copy(data=run.tas + 3), "tasmax": run.tas.copy(data=run.tas - 3)}
    with pytest.raises(EmulatorError, match="swapped"):
        emulator.train(run.assign(extremes))


def test_rain_a_little_below_zero_is_none():
    dry = np.flatnonzero(RAIN == 0)[::50]
    weather = emulator.train_weather(spoilt("rr", dry, -np.linspace(0.01, 2, len(dry))))
    assert weather.hash == emulator.train_weather(spoilt("rr", dry, 0)).hash


DOUBTFUL = {
    "tx is 51 degC .* 1992-01-10.*typing": lambda: spoilt("tx", 374, 51),
    "tn is -19 degC .* 1991-07-20.*typing": lambda: spoilt("tn", 200, -19),
    "rr is 812 mm.*typing": lambda: spoilt("rr", 200, 812),
    "rr stays at 0 from 1992": lambda: spoilt("rr", slice(400, 765), 0),
    "rr averages .* in 1991, 1992, but": lambda: spoilt("rr", slice(731), 10 * RAIN[:731]),
    "tn averages .* in 2002, but": lambda: spoilt(
        "tn", slice(-365, None), 1.8 * WARMTH[-365:] + 25
    ),
    "no seasons.*anomalies": lambda: station({"tg": (WARMTH - 8 - 9 * SEASON, "degC")}),
    "tx .*does not fit": lambda: station({"tx": (WARMTH.clip(max=28) * 1.8 + 32, "degC")}),
    "hurs .*does not fit": lambda: station({"hurs": (CLEAN["hurs"][0] / 100, "%")}),
    "rsds .*does not fit": lambda: station({"rsds": (CLEAN["rsds"][0] * 0.0864, "W m-2")}),
}


@pytest.mark.parametrize("message", DOUBTFUL)
def test_what_may_be_real_is_refused_until_it_is_accepted(message):
    with pytest.raises(EmulatorError, match=f"{message}.*--accept odd-values"):
        emulator.train_weather(DOUBTFUL[message]())
    weather = emulator.train_weather(DOUBTFUL[message](), accept="odd-values")
    assert weather.facts()["provenance"]["accepted"] == ["odd-values"]
    assert "odd-values" in repr(weather)


def test_accepting_lets_no_impossible_value_in_and_is_recorded_only_if_it_mattered():
    weather = emulator.train_weather(spoilt("tg", 9, -999), accept="odd-values")
    assert weather.hash == emulator.train_weather(spoilt("tg", 9, np.nan)).hash
    assert "accepted" not in weather.facts()["provenance"]


@pytest.mark.parametrize(("hours", "period"), [(1, "day"), (6, "day"), (24, "month")])
def test_running_totals_are_refused_and_each_steps_own_amount_is_not(hours, period):
    time = xr.date_range("1991-01-01", "2001-01-01", freq=f"{hours}h", inclusive="left")
    rng = np.random.default_rng(1)
    fallen = (rng.random(len(time)) < 0.4) * rng.gamma(1, 0.06, len(time))
    esm().adjust(station({"tp": (4 * fallen, "mm/hour")}, time))
    starts = time.floor("D") if period == "day" else time.to_period("M")
    totals = xr.DataArray(fallen, {"time": time}).to_series().groupby(starts).cumsum().to_numpy()
    with pytest.raises(EmulatorError, match=f"running total, which starts again each {period}"):
        esm().adjust(station({"tp": (totals, "mm/hour")}, time))


def test_hourly_extremes_are_not_averaged_as_if_they_were_the_days():
    time = xr.date_range("1991-01-01", periods=8 * len(DAYS), freq="3h")
    hours = station({"mx2t": (np.repeat(WARMTH, 8), "degC")}, time)
    with pytest.raises(EmulatorError, match=r"mx2t holds the extremes of every 3 hours.*daymax"):
        emulator.train(hours, global_mean=dict.fromkeys(range(1991, 2003), 287.0))


def test_the_earths_real_extremes_pass():
    rng = np.random.default_rng(2)
    noise = rng.standard_normal(len(DAYS))
    plateau = -58 - 14 * SEASON + 5 * noise
    plateau[2260:2265] += [12, 25, 38, 27, 14]  # as at Dome C in March 2022
    showers = (rng.random(len(DAYS)) < 0.002) * rng.gamma(0.5, 10, len(DAYS))
    places = {
        -75: {"tas": (plateau, "degC"), "rsds": ((-450 * SEASON + 9 * noise).clip(0), "W m-2")},
        25: {"pr": ((SEASON > 0.3) * rng.gamma(0.7, 110, len(DAYS)), "mm/day")},
        30: {"tasmax": (38 + 10 * SEASON + 2 * noise, "degC"), "pr": (showers, "mm/day")},
        -3: {"tas": (1 + noise, "degC")},  # a summit near the equator
    }
    for lat, variables in places.items():
        assert not notes(emulator.train_weather(station(variables, lat=lat)))


def test_training_drops_cells_that_always_hold_a_fill_and_refuses_a_stray_one():
    run = make_run(years=range(2000, 2040))

    def with_rain(steps, value):
        rain = run.pr.values.copy()
        rain[steps, 1, 2] = value
        return changed(run, "pr", rain)

    expected = emulator.train(with_rain(slice(None), np.nan)).hash
    assert emulator.train(with_rain(slice(None), -999)).hash == expected
    for step in (0, 17):
        with pytest.raises(EmulatorError, match=r"--drop-incomplete.*pr is -999 .*impossible"):
            emulator.train(with_rain(step, -999))
        assert emulator.train(with_rain(step, -999), drop_incomplete=True).hash == expected


def test_held_out_runs_are_screened_too():
    run = make_run("other", step="month", years=range(1981, 2011))
    run.tas.values[40, 1, 1] = -999
    with pytest.raises(EmulatorError, match="tas is -999 K"):
        emulator.validate(esm(), run)
