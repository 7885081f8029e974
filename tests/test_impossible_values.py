"""Faulty values never reach a model or a weather: they count as missing, or are refused."""

from functools import cache

import numpy as np
import pytest
import xarray as xr
from netcdf_fixtures import anonymous, changed, make_run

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
        ("tx", NOW_AND_THEN, -88.8),  # no usual code, but often the same and far from all else
        ("hurs", NOW_AND_THEN, -9),
        ("sfcWind", NOW_AND_THEN, 88),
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
    "sfcWind is 74 m s-1.*typing": lambda: spoilt("sfcWind", 200, 74),
    "rr seems to be a running total.*every few days": lambda: station(
        {"rr": (np.resize(np.resize(RAIN, (627, 7)).cumsum(1), len(DAYS)), "mm/day")}
    ),
    "tdew lies above tg": lambda: station({"tg": CLEAN["tg"], "tdew": CLEAN["tx"]}),
    "rmin lies above rmax": lambda: station(
        {"rmin": CLEAN["hurs"], "rmax": (CLEAN["hurs"][0] - 20, "%")}
    ),
    "huss .*does not fit": lambda: station({"huss": (CLEAN["hurs"][0] / 1e4, "g/kg")}),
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


def network(name=None, days=slice(0), value=0):
    """Three stations whose climates lie 14 K apart. The coldest may have some values changed."""
    columns = {}
    for one in ("tn", "tx", "rr"):
        values, units = CLEAN[one]
        shifts = [(365 * k, 0 if one == "rr" else 14 * k - 9) for k in range(3)]
        values = np.stack([np.roll(values, later) + warmer for later, warmer in shifts], 1)
        if one == name:
            values[days, 0] = value
        columns[one] = ("time", "site"), values, {"units": units}
    places = {"lat": ("site", [50.0, 45, 40]), "lon": ("site", [60.0, 61, 62])}
    return xr.Dataset(columns, {"time": DAYS} | places)


@pytest.mark.parametrize("learn", [emulator.train_weather, lambda record: esm().adjust(record)])
def test_each_station_is_judged_as_if_it_were_alone(learn):
    assert "missing" not in repr(learn(network()))
    doubtful = {
        "tx is 33 degC in 1992-01-10.*typing": network("tx", 374, 33),
        "rr stays at 0 from 1992": network("rr", slice(400, 765), 0),
        "rr averages .* in 1991, 1992, but": network("rr", slice(731), 10 * RAIN[:731]),
        "tn lies above tx in 2": network("tn", slice(1000), WARMTH[:1000]),
    }
    for message, record in doubtful.items():
        with pytest.raises(EmulatorError, match=f"at latitude 50, longitude 60: {message}"):
            learn(record)
    for days, value in [(slice(500, 560), 20.5), (NOW_AND_THEN, -9.99)]:
        assert learn(network("tx", days, value)).hash == learn(network("tx", days, np.nan)).hash


def test_a_gap_at_a_mountain_station_is_no_fault_of_the_others():
    record = network()
    record.tn[100:105, 0] = record.tx[100:105, 1:] = np.nan  # so the mean minimum is the higher
    assert "taken as missing" not in notes(emulator.train_weather(record))
    record = network().isel(site=[0, 2])
    record.tx[365:731, 0] = np.nan  # and their mean jumps by 14 K
    assert "taken as missing" not in notes(emulator.train_weather(record))


def test_a_typing_error_is_found_at_a_station_with_gaps():
    record = network("tx", 374, 33)
    record.tx[NOW_AND_THEN & (DAYS.year != 1992), 0] = np.nan
    with pytest.raises(EmulatorError, match="tx is 33 degC"):
        emulator.train_weather(record)


def test_no_station_of_a_desert_is_taken_for_faulty():
    rng = np.random.default_rng(0)
    days, sites = DAYS[:3653], 300
    chance = np.geomspace(1, 30, sites) / 365 * rng.gamma(4, 1 / 4, (10, sites))[days.year - 1991]
    rain = ((rng.random(chance.shape) < chance) * rng.gamma(0.6, 10, chance.shape)).round(1)
    places = {name: ("site", rng.uniform(20, 30, sites)) for name in ("lat", "lon")}
    record = xr.Dataset({"pr": (("time", "site"), rain, {"units": "mm/day"})}, places)
    assert not notes(emulator.train_weather(record.assign_coords(time=days)))


SOUND = {
    "wind by Beaufort": ("sfcWind", np.array([0, 0.9, 2.4, 4.4, 6.7])[(RAIN % 4.2).astype(int)]),
    "an atoll in whole degrees": ("tg", (27.5 + (WARMTH - 8 - 9 * SEASON) / 7).round()),
    "one year, repeated": ("rr", np.resize(np.r_[RAIN[:364], 90], len(DAYS))),
    "drizzle": ("rr", np.where(RAIN > 12, 1 + RAIN % 0.7, 0).round(1)),
    "evaporation that rises for 8 months": (
        "pet",
        np.interp(DAYS.day_of_year, [0, 250, 366], [2, 7, 2]),
    ),
}


@pytest.mark.parametrize("case", SOUND)
def test_rounded_repeated_or_smooth_values_are_sound(case):
    name, values = SOUND[case]
    units = CLEAN.get(name, CLEAN["rr"])[1]
    assert not notes(emulator.train_weather(station({name: (values, units)})))


def test_a_typing_error_is_found_in_one_cell_of_a_grid():
    def grid(record):
        return record.drop_vars("lon").swap_dims(site="lat").expand_dims(lon=[60.0])

    assert not notes(emulator.train_weather(grid(network())))
    with pytest.raises(EmulatorError, match="at latitude 50, longitude 60: tx is 33 degC"):
        emulator.train_weather(grid(network("tx", 374, 33)))


def test_the_parts_of_a_made_variable_are_screened():
    def extremes(days, value, both=False):
        return spoilt("tn", days, value).merge(spoilt("tx", days if both else slice(0), value))

    for fault in [(NOW_AND_THEN, -9.99), (slice(380, 420), -7.35), (slice(365, 375), 0, True)]:
        days, _, *both = fault
        assert (
            esm().adjust(extremes(*fault)).hash == esm().adjust(extremes(days, np.nan, *both)).hash
        )
    with pytest.raises(EmulatorError, match=r"tn is -19 degC.*typing"):
        esm().adjust(extremes(200, -19))
    bare = station({name: (CLEAN[name][0], "") for name in ("tn", "tx")})
    with pytest.raises(EmulatorError, match="--units tn=UNITS"):
        esm().adjust(bare)


def test_the_earths_real_extremes_pass():
    rng = np.random.default_rng(2)
    noise = rng.standard_normal(len(DAYS))
    plateau = -58 - 14 * SEASON + 5 * noise
    plateau[2260:2265] += [12, 25, 38, 27, 14]  # as at Dome C in March 2022
    showers = (rng.random(len(DAYS)) < 0.002) * rng.gamma(0.5, 10, len(DAYS))
    places = {
        -75: {"tas": (plateau, "degC"), "rsds": ((-400 * SEASON + 9 * noise).clip(0), "W m-2")},
        25: {"pr": ((SEASON > 0.3) * rng.gamma(0.7, 110, len(DAYS)), "mm/day")},
        30: {"tasmax": (38 + 10 * SEASON + 2 * noise, "degC"), "pr": (showers, "mm/day")},
        67: {"rsds": ((0.5 + 35 * (1 + SEASON) ** 3 + noise / 8).round(), "W m-2")},
        -3: {"tas": (1 + noise, "degC")},  # a summit near the equator
    }
    for lat, variables in places.items():
        assert not notes(emulator.train_weather(station(variables, lat=lat)))


def test_sunlight_of_the_other_hemisphere_is_refused():
    sunlight = (170 + 120 * SEASON) * np.random.default_rng(0).uniform(0.5, 1.2, len(DAYS))
    assert not notes(emulator.train_weather(station({"rsds": (sunlight, "W m-2")}, lat=45)))
    misplaced = station({"rsds": (sunlight, "W m-2")}, lat=-45)
    with pytest.raises(EmulatorError, match=r"top of the atmosphere.*latitude.*odd-values"):
        emulator.train_weather(misplaced)
    assert "odd-values" in repr(emulator.train_weather(misplaced, accept="odd-values"))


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


@pytest.mark.parametrize(("step", "steps"), [("year", 17), ("year", slice(8, 12)), ("month", 200)])
def test_a_temperature_that_would_fit_another_cell_is_refused(step, steps):
    run = make_run(years=range(2000, 2040), step=step)
    warmest = run.tas.mean(["time", "lon"]).values.argmax()
    run.tas.values[steps, warmest, 2] = 273.15
    with pytest.raises(EmulatorError, match=r"tas averages 273.1 K at .* in 20.*odd-values"):
        emulator.train(run)
    run.tas.values[steps, warmest, 2] = np.nan
    emulator.train(run, drop_incomplete=True, accept="regional-mean")  # the cell is that large


def test_extremes_that_are_swapped_in_a_few_cells_are_refused():
    run = make_run(years=range(2000, 2040))
    run["tasmax"] = (run.tas + 5).assign_attrs(units="K")
    run.tasmax.values[:, 1, :2] -= 10
    with pytest.raises(EmulatorError, match="tas lies above tasmax year after year in 2 cells"):
        emulator.train(run)


@pytest.mark.parametrize("factor", [10, 1 / 24])
def test_the_globes_rain_shows_units_that_would_fit_some_places(factor):
    grid = {"lat": np.arange(-84.0, 90, 12), "lon": np.arange(0.0, 360, 24)}
    run = make_run(years=range(2000, 2040), **grid)
    with pytest.raises(EmulatorError, match=r"mm/day over the globe.*--units pr="):
        emulator.train(changed(run, "pr", factor * run.pr))
    assert emulator.train(changed(run, "pr", factor * run.pr), region=(0, 40, 0, 90))


def test_a_failed_harvest_and_a_deserts_years_train():
    run = make_run(years=range(2000, 2040))
    rng = np.random.default_rng(3)
    run["yield"] = run.tas.dims, rng.normal(8, 1, run.tas.shape), {"units": "t ha-1"}
    run["yield"].values[17] = 0
    run = changed(run, "pr", rng.gamma(1, 0.01, run.pr.shape), units="mm/day")
    district = run.isel(lat=[1, 2], lon=[0, 1])
    assert "yield" in emulator.train(district, global_mean=run).residuals((2000, 2001), seed=1)


@pytest.mark.parametrize("is_named", [True, False])
def test_an_abrupt_experiment_is_not_taken_for_another_model(is_named):
    years = range(1850, 1910)
    control, abrupt = (make_run(name, years=years) for name in ("piControl", "abrupt-4xCO2"))
    abrupt.tas.values[:] += 8 - 5 * np.exp(-np.arange(60) / 4)[:, None, None]
    runs = [control, abrupt] if is_named else {"a": anonymous(control), "b": anonymous(abrupt)}
    assert len(emulator.train(runs).runs) == 2
    if is_named:
        pieces = [abrupt.isel(time=slice(first, first + 5)) for first in range(0, 60, 5)]
        assert emulator.train(pieces).hash == emulator.train(abrupt).hash
    else:
        runs["a"] = changed(
            runs["b"], "tas", runs["b"].tas + 4 + control.tas - control.tas.mean("time")
        )
        with pytest.raises(EmulatorError, match="different climates"):
            emulator.train(runs)


def test_a_predictor_is_not_taken_from_a_column_of_another_forcing(tmp_path):
    run, path = make_run(years=range(2000, 2040)), tmp_path / "forcing.csv"
    rows = "".join(f"{year},{np.sin(year):.3f}\n" for year in range(2000, 2040))
    path.write_text("year,CH4 (ppb)\n" + rows)
    with pytest.raises(EmulatorError, match="no series for aerosol"):
        emulator.train(run, predictors={"aerosol": path})
    assert emulator.train(run, predictors={"methane": path})


@pytest.mark.parametrize("has_mean", [True, False])
@pytest.mark.parametrize("name", ["d2m", "vp", "Qair"])
def test_humidity_is_adjusted_to_a_dew_point_or_a_vapour_pressure(name, has_mean):
    run = make_run(step="month", years=range(1981, 2011))
    run["hurs"] = (
        run.tas.dims,
        np.random.default_rng(4).normal(55, 4, run.tas.shape),
        {"units": "%"},
    )
    relative = CLEAN["hurs"][0]
    pascals = relative * 6.112 * np.exp(17.62 * WARMTH / (243.12 + WARMTH))  # the WMO's formula
    exponent = np.log(pascals / 611.2)
    vapour = {"vp": (pascals, "Pa"), "d2m": (273.15 + 243.12 * exponent / (17.62 - exponent), "K")}
    vapour["Qair"] = 0.622 * pascals / (85_000 - 0.378 * pascals), "kg/kg"
    air = {"tn": (WARMTH - 4, "degC"), "tx": (WARMTH + 4, "degC")}
    air = {"t2m": (WARMTH + 273.15, "K")} if has_mean else air
    air["PSurf"] = 85_000 + WARMTH, "Pa"
    emu = emulator.train(run)
    adjusted = emu.adjust(station(air | {name: vapour[name]}))
    made = adjusted.generate(run=next(iter(emu.runs)), members=20, seed=1, years=(1991, 2002))
    assert float(made.hurs.mean()) == pytest.approx(relative.mean(), abs=0.5)
    with pytest.raises(EmulatorError, match=f"{name} says nothing of saturation.*Add (tas|ps)"):
        emu.adjust(station({name: vapour[name]}))


def test_held_out_runs_are_screened_too():
    run = make_run("other", step="month", years=range(1981, 2011))
    run.tas.values[40, 1, 1] = -999
    with pytest.raises(EmulatorError, match="tas is -999 K"):
        emulator.validate(esm(), run)
