"""Learning a weather from files as people have them, and its own file."""

import json
import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from commands import refused, run
from daily_records import assert_average_to, assert_possible, months_of, record, weather

import emulator
from emulator import EmulatorError
from emulator.days import weather as weather_model

DATA = Path(__file__).with_name("data")
pytestmark = pytest.mark.usefixtures("in_empty_folder")


@pytest.fixture(scope="module")
def monthly():
    return months_of(record(2, seed=5))


@pytest.fixture
def small_tiles(monkeypatch):
    """Cut the six cells into several tiles, and the record into many slabs."""
    monkeypatch.setattr(weather_model, "WIDEST_TILE", 4)
    monkeypatch.setattr("emulator.io.runs.fields.BLOCK_VALUES", 6 * 700)


def stations(source):
    listed = source.stack(station=["lat", "lon"]).reset_index("station")
    return listed.assign_coords(station=list("abcdef"))


def test_files_however_cut_and_ordered_give_the_same_weather():
    source = record()
    for name in source:
        for first, last in (("1991", "1995-06"), ("1995-07", "2000")):
            piece = source[[name]].sel(time=slice(first, last))
            if name == "pr":
                piece = piece.isel(lat=[1, 0], time=slice(None, None, -1)).transpose("lon", ...)
            piece.to_netcdf(f"{name}_day_obs_{first[:4]}-{last[:4]}.nc")
    assert emulator.train_weather(".", threads=1).hash == weather().hash


def test_tiles_slabs_threads_and_a_temporary_file_change_no_day(monthly, request, monkeypatch):
    expected = weather().daily(monthly, seed=1)
    request.getfixturevalue("small_tiles")
    monkeypatch.setattr("emulator.core.scratch.SMALL_BYTES", 0)
    monkeypatch.setenv("EMULATOR_SCRATCH", ".")
    spilled = emulator.train_weather(record(), threads=2)
    assert spilled.daily(monthly, seed=1, threads=2).equals(expected)
    part = spilled.reduce(["tasmax", "pr"], region=(-90, 90, 15, 355))
    given = monthly[["tas", "tasmax", "pr"]].isel(lon=[1, 2])
    assert part.daily(given, seed=1).equals(spilled.daily(given, seed=1)[list(given)])
    assert not list(Path.cwd().iterdir())  # so even a kill would leave nothing
    assert pickle.loads(pickle.dumps(spilled)).daily(monthly, seed=1).equals(expected)
    monkeypatch.setenv("EMULATOR_SCRATCH", "absent")
    with pytest.raises(EmulatorError, match="EMULATOR_SCRATCH names absent"):
        emulator.train_weather(record())


def test_other_names_and_units_are_understood(monthly):
    source = record()
    other = xr.Dataset(
        {
            "tg": (source.tas - 273.15).assign_attrs(units="Celsius"),
            "tx": (source.tasmax * 1.8 - 459.67).assign_attrs(units="degF"),
            "rr": (source.pr * 86_400).assign_attrs(units="mm"),
            "hu": (source.hurs / 100).assign_attrs(units="1", standard_name="relative_humidity"),
        }
    )
    given = monthly[["tas", "tasmax", "pr", "hurs"]]
    days = emulator.train_weather(stations(other)).daily(given, seed=1)
    assert_average_to(days, given)
    expected = weather().daily(given, seed=1)
    for name in given:
        assert np.abs(days[name] - expected[name]).mean() < 0.005 * expected[name].std()


def test_years_and_variables_are_chosen_and_partial_years_dropped(caplog):
    long = record(13).isel(time=slice(200, -3))
    assert emulator.train_weather(long, "pr").facts()["years"] == [1992, 2003]
    assert "kept 1992-2003" in caplog.text
    chosen = emulator.train_weather(long, ["pr", "tas"], (1993, 2002)).facts()
    assert (chosen["years"], list(chosen["variables"])) == ([1993, 2002], ["tas", "pr"])


def test_missing_values_and_absent_dates_are_filled(monthly, caplog):
    source = stations(record())
    random = np.random.default_rng(0)
    for values in source.data_vars.values():
        values.values[random.random(values.shape) < 0.01] = np.nan
        values.values[:20, 0] = np.nan
        values.values[400:550, 1] = np.nan
    is_leap_day = (source.time.dt.month == 2) & (source.time.dt.day == 29)
    source = source.isel(time=~is_leap_day).drop_isel(time=range(1000, 1040))
    filled = emulator.train_weather(source)
    days = filled.daily(monthly, seed=1)
    assert "were missing, and were filled in" in caplog.text
    assert_average_to(days, monthly)
    assert_possible(days)
    whole = weather().daily(monthly, seed=1)
    steps = [float(np.abs(one.tas.diff("time")).mean()) for one in (days, whole)]
    assert steps[0] == pytest.approx(steps[1], rel=0.05)
    members = monthly.expand_dims(member=10)
    ours, theirs = (float((one.daily(members, 1).pr > 0).mean()) for one in (filled, weather()))
    assert ours == pytest.approx(theirs, rel=0.03)


@pytest.mark.parametrize("lacking", ["two years", "most Januaries"])
def test_a_cell_that_lacks_too_much_is_refused_or_dropped(monthly, lacking, small_tiles):
    source = record()[["tas", "pr"]]
    time = source.time.dt
    gap = time.year > 1998 if lacking == "two years" else (time.month == 1) & (time.year > 1993)
    source.pr.values[gap, 0, 1] = np.nan
    with pytest.raises(EmulatorError, match=r"pr lacks .* latitude -30, longitude 20.*drop-inc"):
        emulator.train_weather(source)
    kept = emulator.train_weather(source, drop_incomplete=True)
    assert kept.facts()["grid"]["cells"] == 5
    given = monthly[["tas", "pr"]]
    whole = emulator.train_weather(record()[["tas", "pr"]]).daily(given.sel(lat=45.0), seed=1)
    assert kept.daily(given.sel(lat=45.0), seed=1).equals(whole)
    with pytest.raises(EmulatorError, match="lacks 1 of the 6 cells"):
        kept.daily(given, seed=1)


def with_value(name, value):
    source = record()
    source[name].values[100, 0, 0] = value
    return source


def test_values_a_little_past_a_limit_are_clipped_with_a_note(monthly, caplog):
    source = with_value("hurs", 104)
    source.tasmin.values[7] = source.tas.values[7] + 0.5
    assert_possible(emulator.train_weather(source).daily(monthly[["tas"]], seed=9))
    assert "values above 100 (up to 104)" in caplog.text
    assert "tasmin: 6 of its values (0.027%) lay on the wrong side of the mean" in caplog.text


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: record(9), {}, "at least 10 years.* gives 9"),
        (record, {"years": (1995, 2000)}, "gives 6.*--years"),
        (record, {"years": (1985, 2000)}, "whole years 1991-2000"),
        (lambda: months_of(record()[["tas"]]), {}, "Give daily files"),
        (lambda: record().expand_dims(member=2), {}, "2 runs"),
        (lambda: record().assign(pr=lambda days: days.pr.copy(data=-days.pr)), {}, "negative"),
        (lambda: record().rename(tasmin="tasmax", tasmax="tasmin"), {}, "swapped"),
        (lambda: record().assign(t2m=record().tas), {}, "both seem to be tas"),
        (record, {"units": {"pr": "mm/month"}}, "cannot be right for days"),
        (record, {"units": {"tasmin": "m"}}, "not K, degC or degF"),
    ],
)
def test_unfit_records_are_refused(make, options, message):
    with pytest.raises(EmulatorError, match=message):
        emulator.train_weather(make(), **options)


def test_an_absent_file_is_not_taken_for_missing_days():
    source = record(12)[["pr"]]
    source.sel(time=slice("1991", "1995")).to_netcdf("pr_1991-1995.nc")
    source.sel(time=slice("1997", "2002")).to_netcdf("pr_1997-2002.nc")
    assert "366 days of pr are missing between pr_1991-1995.nc" in refused("weather . -o w.h5")


def test_a_saved_weather_gives_the_same_days_even_from_a_copy(monthly):
    weather().save("weather.h5")
    loaded = emulator.load_weather("weather.h5")
    assert (loaded.hash, repr(loaded)) == (weather().hash, repr(weather()))
    for reader in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert reader.daily(monthly, seed=1).identical(weather().daily(monthly, seed=1))
    with pytest.raises(EmulatorError, match="exists"):
        loaded.save("weather.h5")


def test_a_loaded_weather_outlasts_its_file_and_a_copy_notices_a_change(monthly):
    weather().save("weather.h5")
    loaded = emulator.load_weather("weather.h5")
    copy = pickle.loads(pickle.dumps(loaded))
    emulator.train_weather(record(seed=2)).save("weather.h5", overwrite=True)
    assert loaded.daily(monthly, seed=1).equals(weather().daily(monthly, seed=1))
    with pytest.raises(EmulatorError, match="changed since it was opened"):
        copy.daily(monthly, seed=1)


@pytest.mark.parametrize("name", ["scores", "tables", "checksums", "header", "grid_coord_0"])
def test_damage_to_any_part_is_noticed(name):
    weather().reduce("pr").save("weather.h5")
    with h5py.File("weather.h5", "r+") as file:
        values = file[name][...]
        values.reshape(-1).view("u1")[5] ^= 1
        file[name][...] = values
    with pytest.raises(EmulatorError, match=r"weather\.h5 is damaged"):
        emulator.load_weather("weather.h5").save("copy.h5")
    assert not Path("copy.h5").exists()


def test_newer_and_foreign_files_are_refused():
    weather().save("weather.h5")
    with pytest.raises(EmulatorError, match="not an emulator's model file"):
        emulator.load("weather.h5")
    with pytest.raises(EmulatorError, match="not an emulator's weather file"):
        emulator.load_weather(DATA / "format_1_annual.h5")
    with h5py.File("weather.h5", "r+") as file:
        file.attrs["format_version"] = np.int32(2)
    with pytest.raises(EmulatorError, match="Upgrade"):
        emulator.load_weather("weather.h5")


def test_the_commands_learn_describe_and_crop():
    record().to_netcdf("observed.nc")
    assert "Wrote weather.h5" in run("weather observed.nc -o weather.h5")
    assert "1991-2000, 3,653 days" in run("info weather.h5")
    assert json.loads(run("info weather.h5 --json"))["hash"] == weather().hash
    assert "no --knots" in refused("reduce weather.h5 --knots 8 -o small.h5")
    run("reduce weather.h5 --variables pr --region 0,90,0,360 -o weather.h5 --overwrite")
    facts = emulator.load_weather("weather.h5").facts()
    assert (list(facts["variables"]), facts["grid"]["cells"]) == (["pr"], 3)
    assert "observed.nc" in refused("weather observed.nc -o observed.nc --overwrite")


def test_a_weather_of_format_1_opens_whole():
    """The files in `data/` were written once. Never write them again."""
    stored = emulator.load_weather(DATA / "weather_1.h5")
    months = xr.load_dataset(DATA / "weather_1_months.nc")
    days = stored.daily(months, seed=1)
    assert_average_to(days, months)
    with np.load(DATA / "weather_1_days.npz") as released:  # by the method of version 0.2
        assert set(released) == {"hash", *days}
        assert stored.hash == released["hash"]
        for name, values in days.data_vars.items():
            assert float(values.std()) == pytest.approx(released[name].std(), rel=0.2)
    stored.save("again.h5")
    again = emulator.load_weather("again.h5")
    assert again.hash == stored.hash
    assert again.daily(months, seed=1).equals(days)
