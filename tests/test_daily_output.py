"""`weather=`: an emulator's days, the same bits by whichever way they are asked for."""

import gc
import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from climates import series
from commands import refused, run
from daily_records import (
    DRIVER,
    LAT,
    LON,
    WARMING,
    assert_average_to,
    assert_possible,
    daily_record,
    model,
    record,
    weather,
)
from outputs import limit_blocks

import emulator
from emulator import EmulatorError
from emulator.days import method
from emulator.days import source as day_source

MEMBERS = [0, 13]
WINDOW = (2019, 2021)
IN_WINDOW = {"time": slice("2019", "2021")}
LINE = "generate model.h5 --run run --years 2019-2021 --members 0,13 --seed 1 --weather weather.h5"


@cache
def whole():
    return model().generate(DRIVER, MEMBERS, 1, weather=weather())


def generate(**options):
    return model().generate(DRIVER, MEMBERS, 1, weather=weather(), **options)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model().save("model.h5")
    weather().save("weather.h5")


@pytest.fixture
def small_blocks(monkeypatch):
    """Walk a year at a time, as on a large grid, with two years of months made ahead."""
    limit_blocks(monkeypatch, 4 * 366 * 6)
    monkeypatch.setattr(day_source, "AHEAD_BYTES", 2 * 32 * 12 * 6)
    monkeypatch.setattr(method, "BLOCK_VALUES", 1)


def test_days_average_to_the_monthly_members():
    monthly = model().generate(DRIVER, MEMBERS, 1)
    assert list(whole()) == ["tas", "pr", "tasmin", "tasmax", "hurs", "rsds", "sfcWind"]
    assert_average_to(whole(), monthly)
    assert_possible(whole())
    assert whole().attrs["weather_hash"] == weather().hash
    assert "no change of climate" in whole().attrs["weather_note"]


def test_an_emulator_of_all_seven_variables_gives_its_own_means():
    emu = model(tuple(record()))
    monthly = emu.generate(DRIVER, 2, 1, years=WINDOW)
    made = emu.generate(DRIVER, 2, 1, years=WINDOW, weather=weather())
    assert_average_to(made, monthly)
    assert_possible(made)
    for name in ("tasmin", "hurs"):
        alone = emu.generate(DRIVER, 2, 1, years=WINDOW, weather=weather(), variables=name)
        assert alone[name].equals(made[name])


@pytest.mark.parametrize("years", [(2015, 2015), WINDOW, (2043, 2044)])
def test_a_window_has_the_days_of_a_longer_run(years):
    assert generate(years=years).equals(whole().sel(time=slice(*map(str, years))))


def assert_lazy_years_equal(lazy, expected):
    """Compute days of the first year, of the last, and across a new year, each on its own."""
    for days in (slice(0, 40), slice(-40, None), slice(400, 800)):
        part = lazy.isel(time=days).compute()
        for name, field in part.data_vars.items():
            np.testing.assert_array_equal(field, expected[name].sel(time=part.time))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"years": WINDOW},
        {"layout": "mean"},
        {"uncertainty": True},
        {"variables": "evspsblpot"},
        {"variability": "phases"},
    ],
    ids=str,
)
def test_some_years_of_lazy_days_are_those_of_the_whole_run(options):
    options = {"variables": ["tasmax", "pr"]} | options
    assert_lazy_years_equal(generate(lazy=True, **options), generate(**options))


def test_a_window_has_them_with_own_predictors_and_at_warming_levels_too():
    aerosol = series(np.cos(np.arange(30)), 2015).drop_attrs()
    runs = {"run": daily_record(LAT, LON, range(2015, 2045), warming=WARMING)[["tas"]]}
    emu = emulator.train(runs, global_mean=DRIVER, smoothing=0, predictors={"aerosol": aerosol})
    options = {"seed": 1, "weather": weather(), "variables": "tas"}
    long, short = (
        emu.generate(DRIVER, years=years, predictors={"aerosol": aerosol}, **options)
        for years in (None, WINDOW)
    )
    assert short.equals(long.sel(IN_WINDOW))
    for years in (None, WINDOW):
        lazy = emu.generate(
            DRIVER, years=years, predictors={"aerosol": aerosol}, lazy=True, **options
        )
        assert_lazy_years_equal(lazy, long)
    long, short = (
        model().at_warming([1, 2], years=years, baseline=(2015, 2016), **options)
        for years in ((2015, 2025), WINDOW)
    )
    assert short.tas.equals(long.tas.sel(IN_WINDOW))
    assert 1 < long.tas.mean(["member", "time", "lat", "lon"]).diff("warming").item() < 1.6
    lazy = model().at_warming([1, 2], years=WINDOW, baseline=(2015, 2016), lazy=True, **options)
    assert_lazy_years_equal(lazy, long)


@pytest.mark.parametrize("name", ["tasmax", "pr", "rsds"])
def test_one_variable_in_a_region_has_the_same_bits(name, small_blocks):
    part = generate(variables=name, region=(0, 90, 15, 360), threads=3)
    assert part[name].equals(whole()[name].isel(lat=[1], lon=[1, 2]))


def test_listed_cells_streams_and_lazy_arrays_have_the_same_bits():
    listed = generate(cells=[(45, 350), (-30, 20)], years=WINDOW)
    expected = whole().sel(IN_WINDOW)
    np.testing.assert_array_equal(listed.tasmin, expected.tasmin.values[..., [1, 0], [2, 1]])
    with model().stream(DRIVER, MEMBERS, 1, years=WINDOW, weather=weather()) as members:
        assert xr.concat(list(members), "member").equals(expected)
    assert generate(years=WINDOW, lazy=True).compute().equals(expected)


def test_a_cluster_gives_the_same_bits(files):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "processes": False, "n_workers": 2}
    with distributed.LocalCluster(protocol="tcp", **options) as cluster:
        run(f"{LINE} -o there --scheduler {cluster.scheduler_address}")
    run(f"{LINE} -o here")
    assert Path("there/member_0013.nc").read_bytes() == Path("here/member_0013.nc").read_bytes()


def test_regional_means_are_those_of_the_fields(small_blocks):
    fields = whole().sel(IN_WINDOW)
    north = generate(years=WINDOW, regions=(fields.lat > 0) * xr.ones_like(fields.lon, int))
    cells = generate(years=WINDOW, layout="mean", region=(0, 90, 0, 360))
    assert north.pr.dims == ("member", "time", "region")
    np.testing.assert_allclose(north.pr.isel(region=-1), cells.pr, rtol=1e-6)
    assert (cells.pr <= fields.pr.sel(lat=45).max("lon") * 1.000001).all()
    one = generate(years=WINDOW, layout="mean", cells=[(45, 20)])
    np.testing.assert_array_equal(one.tasmax, fields.tasmax.sel(lat=45, lon=20))


def test_units_and_calendars_of_the_emulator_hold():
    emu = model(calendar="360_day")
    units = {"pr": "mm/day", "tas": "degC"}
    made = emu.generate(DRIVER, 1, 1, years=WINDOW, weather=weather(), units=units | {"hurs": "1"})
    assert made.sizes["time"] == 3 * 360
    assert 0.9 < made.hurs.max() <= 1
    monthly = emu.generate(DRIVER, 1, 1, years=WINDOW, units=units)
    assert_average_to(made, monthly[["pr"]])
    np.testing.assert_allclose(made.tas.mean("time"), monthly.tas.mean("time"), atol=1e-4)


def test_pathways_and_several_models_get_days():
    pathways = xr.concat([DRIVER, DRIVER - 0.2], "scenario").assign_coords(scenario=["a", "b"])
    options = {"years": WINDOW, "weather": weather()}
    each = model().generate(pathways, MEMBERS, 1, each="scenario", independent=False, **options)
    np.testing.assert_array_equal(each.pr.sel(scenario="a"), whole().pr.sel(IN_WINDOW))
    both = emulator.combine({"A": model(), "B": model(("tas", "pr", "rsds"), "360_day")})
    made = both.generate(DRIVER, 1, 1, **options)
    assert (set(made), made.sizes["time"]) == (set(whole()), 1096)
    assert_average_to(made, both.generate(DRIVER, 1, 1, years=WINDOW))


def from_run():
    return model().generate(run="run", members=MEMBERS, seed=1, years=WINDOW, weather=weather())


def test_every_format_holds_the_days(files, small_blocks):
    expected = from_run()
    for flags in ("-o nc", "-o all.zarr", "-o npy --format npy", "-o mean.csv --layout mean"):
        run(f"{LINE} {flags}")
    netcdf = xr.load_dataset("nc/member_0013.nc")
    zarr = xr.load_dataset("all.zarr", engine="zarr", consolidated=False)
    np.testing.assert_array_equal(netcdf.time, expected.time)
    assert netcdf.tasmin.cell_methods == "time: minimum"
    for name, values in expected.data_vars.items():
        np.testing.assert_array_equal(netcdf[name], values[1])
        np.testing.assert_array_equal(zarr[name].sel(member=MEMBERS), values)
    (array,) = Path("npy").glob("*13*rsds*.npy")
    np.testing.assert_array_equal(np.load(array), expected.rsds[1].values.reshape(-1, 6).T)
    table = pd.read_csv("mean.csv")
    assert len(table) == 2 * 1096
    assert table.iloc[365 + 59, :4].tolist() == [0, 2020, 2, 29]


def test_files_pass_the_cf_checker(files):
    run(f"{LINE} -o out")
    checker = Path(sys.executable).with_name("compliance-checker")
    command = [checker, "--test=cf:1.8", "--criteria=strict", "out/member_0000.nc"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "All tests passed" in done.stdout, done.stdout + done.stderr


def test_resuming_and_remaking_need_the_same_weather(files):
    run(f"{LINE} -o out")
    original = Path("out/member_0013.nc").read_bytes()
    Path("out/member_0013.nc").unlink()
    emulator.train_weather(record(seed=2)).save("other.h5")
    assert "another ensemble" in refused(
        f"{LINE.replace('weather.h5', 'other.h5')} -o out --resume"
    )
    assert "Wrote 1 member" in run(f"{LINE} -o out --resume")
    assert Path("out/member_0013.nc").read_bytes() == original
    remake = "remake out/member_0013.nc model.h5 -o again.nc"
    assert weather().hash in refused(remake)
    assert weather().hash in refused(f"{remake} --weather other.h5")
    run(f"{remake} --weather weather.h5")
    assert Path("again.nc").read_bytes() == original
    assert json.loads(run("info out --json"))["recipe"]["weather"] == weather().hash


def test_days_of_version_0_2_are_neither_remade_nor_resumed(files, monkeypatch):
    recipe = day_source.Days.recipe

    def old_recipe(days, request):
        return {key: value for key, value in recipe(days, request).items() if key != "days"}

    with monkeypatch.context() as as_then:
        as_then.setattr(day_source.Days, "recipe", old_recipe)
        as_then.setattr(
            day_source.Days,
            "recorded",
            lambda days: {"weather": days.weather.hash, "cells": days.cells},
        )
        run(f"{LINE} -o out")
    Path("out/member_0013.nc").unlink()
    assert "version 0.2.1" in refused("remake out model.h5 --weather weather.h5 -o again")
    assert "those of version 0.2" in refused(f"{LINE} -o out --resume")


def test_resuming_levels_says_where_their_seeds_come_from(tmp_path):
    request = {"warming": [1, 2], "reference": DRIVER[0].item(), "years": 1, "seed": 1}
    model().write(tmp_path, independent=False, **request)
    with pytest.raises(EmulatorError, match=r"own seed follows from .*--independent"):
        model().write(tmp_path, resume=True, **request)


@pytest.mark.parametrize("kept", ["tas", "pr"])
def test_an_emulator_of_one_variable_gets_the_others_from_the_weather(kept):
    emu = model().reduce(variables=kept)
    days = emu.generate(DRIVER, years=WINDOW, seed=1, weather=weather())
    assert set(days) >= set(record())
    assert_possible(days)
    assert_average_to(days, emu.generate(DRIVER, years=WINDOW, seed=1)[[kept]])


def test_real_dates_and_an_own_intensification_are_written_remade_and_never_mixed(files):
    emu = model(calendar="360_day")
    emu.save("model.h5", overwrite=True)
    own = "--calendar standard --intensification 0.1"
    run(f"{LINE} {own} -o out")
    days = xr.load_dataset("out/member_0013.nc")
    assert days.indexes["time"].equals(pd.date_range("2019-01-01 12:00", "2021-12-31 12:00"))
    assert days.intensification == 0.1
    assert_average_to(days, emu.generate(run="run", members=[13], seed=1, years=WINDOW).squeeze())
    run("remake out/member_0013.nc model.h5 --weather weather.h5 -o again.nc")
    assert Path("again.nc").read_bytes() == Path("out/member_0013.nc").read_bytes()
    for other in ("--calendar standard", "--intensification 0.1"):
        assert "another ensemble" in refused(f"{LINE} {other} -o out --resume")
    assert "needs --weather" in refused("generate model.h5 --run run --intensification 0 -o no")
    assert "one of standard" in refused(f"{LINE} --calendar real -o no")


def test_a_region_without_anchors_has_the_bits_of_a_grid_of_many_cells(monkeypatch):
    lat, lon = np.arange(40.0, 49), np.arange(9.0)
    years = range(2015, 2045)
    run = daily_record(lat, lon, years, warming=WARMING, seed=1)[["tas", "pr"]]
    emu = emulator.train({"run": run}, global_mean=DRIVER)
    monkeypatch.setattr("emulator.days.weather.WIDEST_TILE", 32)
    observed = daily_record(lat[::-1], lon, range(1991, 2001))
    request = {"members": 2, "seed": 1, "years": WINDOW}
    expected = emu.generate(DRIVER, threads=2, weather=emulator.train_weather(observed), **request)
    request["weather"] = emulator.train_weather(observed)  # whose climate is not yet known
    lone = emu.generate(DRIVER, cells=[(44, 3)], **request).squeeze("cell")
    assert all(np.array_equal(lone[name], expected[name].sel(lat=44, lon=3)) for name in lone)
    for name in ("pr", "tasmax", "rsds"):
        part = emu.generate(DRIVER, variables=name, region=(43.5, 45.5, 2.5, 3.5), **request)
        assert part[name].equals(expected[name].sel(lat=[44, 45], lon=[3]))


@pytest.mark.parametrize("calendar", ["noleap", "360_day"])
def test_calls_share_the_dates_of_model_calendars_only_where_they_are_the_same(calendar):
    first, again, later = (
        generate(calendar=calendar, years=years).time for years in (WINDOW, WINDOW, (2020, 2022))
    )
    assert first.values[0] is again.values[0]
    for time, year in ((again, 2019), (later, 2020)):
        noons = xr.date_range(f"{year}-01-01 12:00", periods=time.size, calendar=calendar)
        assert time.to_index().equals(noons)
    assert gc.isenabled()


def test_the_weather_is_never_written_over(files):
    Path("weather.h5").rename("weather.nc")
    loaded = emulator.load_weather("weather.nc")
    with pytest.raises(EmulatorError, match=r"weather\.nc"):
        model().write("weather.nc", DRIVER, weather=loaded, layout="mean", overwrite=True)
    assert emulator.load_weather("weather.nc").hash == weather().hash


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"weather": weather().reduce(region=(0, 90, 0, 360))}, "lacks 3 of the 6.*adjust"),
        (lambda: {"weather": weather().reduce("tas")}, "no days of pr.*--variables"),
        (lambda: {"variables": "psl"}, "asked for psl"),
        (lambda: {"units": {"pr": "mm/month"}}, "Days cannot be in"),
        (lambda: {"units": {"rsds": "K"}}, "rsds is in 'W m-2' in the weather"),
        (lambda: {"weather": record()}, "train_weather"),
        (lambda: {"weather": "absent.h5"}, "no weather file absent.h5"),
    ],
)
def test_a_weather_that_does_not_fit_is_refused(options, message):
    with pytest.raises(EmulatorError, match=message):
        model().generate(DRIVER, seed=1, **({"weather": weather()} | options()))


def test_annual_emulators_and_residuals_have_no_days(annual, tmp_path):
    with pytest.raises(EmulatorError, match="emulator is annual"):
        annual.generate(run="high", seed=1, weather=weather())
    with pytest.raises(EmulatorError, match="Residuals have no days"):
        model().write(tmp_path / "out", years=WINDOW, seed=1, weather=weather())


@pytest.mark.parametrize("ahead", [0, 2.5])
def test_days_that_are_made_ahead_go_to_their_own_members(ahead, tmp_path, monkeypatch):
    asked = {"members": [4, 0, 7, 2, 9], "seed": 1, "years": WINDOW, "weather": weather()}
    expected = model().generate(DRIVER, layout="cells", **asked)
    size = ahead * sum(field[0].nbytes for field in expected.values())
    monkeypatch.setattr("emulator.generate.writers.target.AHEAD_BYTES", size)
    model().write(tmp_path, DRIVER, format="npy", **asked)
    for member in asked["members"]:
        found = np.load(tmp_path / f"member_{member:04d}_pr.npy")
        np.testing.assert_array_equal(found.T, expected.pr.sel(member=member))
