"""Observations as users have them, bad ones, and the adjusted emulator as a file."""

import json

import numpy as np
import pytest
import skill_adjustment
import xarray as xr
from commands import refused, run
from daily_records import daily_record
from observed_climates import (
    DRIVER,
    LAT,
    LON,
    OBSERVED,
    assert_same_climate,
    by_month,
    esm_run,
    forced_climate,
    stations,
    trained,
    world,
)
from old_models import DATA

import emulator
from emulator import EmulatorError, EmulatorWarning

NAMES = ["tas", "tasmax", "pr"]


@pytest.fixture(scope="module")
def esm():
    return trained(esm_run()[NAMES])


@pytest.fixture(scope="module")
def observed():
    return world(OBSERVED, seed=2, calendar="standard")[NAMES]


@pytest.fixture(scope="module")
def adjusted(esm, observed):
    return esm.adjust(observed)


def test_other_names_units_and_order(esm, observed):
    totals = observed.pr * observed.time.dt.days_in_month
    theirs = xr.Dataset(
        {
            "tg": (observed.tas - 273.15).assign_attrs(units="Celsius"),
            "tx": (1.8 * observed.tasmax - 459.67).assign_attrs(units="degF"),
            "rr": totals.assign_attrs(units="mm/month"),
            "unrelated": observed.pr.assign_attrs(units="furlongs"),
        }
    )
    result = esm.adjust(theirs.isel(lat=slice(None, None, -1)).transpose("lon", "time", "lat"))
    assert_same_climate(forced_climate(result).sortby("lat"), by_month(observed), 1e-3, 1e-4)


def test_totals_follow_the_emulators_calendar(observed):
    run = esm_run(calendar="360_day")[["pr"]]
    result = trained((30 * run.pr).assign_attrs(units="mm/month").to_dataset()).adjust(observed)
    assert_same_climate(forced_climate(result) / 30, by_month(observed[["pr"]]), share=1e-4)


def test_days_with_gaps_at_stations(esm, caplog):
    years = range(1991, 2003)
    days = stations(daily_record(LAT + 0.5, LON[:3] + 1, years)[NAMES])
    holed = days.where(np.random.default_rng(0).random((days.sizes["time"], 3)) > 0.03)
    holed.tas[40:100, 0] = np.nan
    holed = holed.drop_isel(time=[500, 501, 502])
    result = esm.adjust(holed)
    assert "% of its values are missing" in caplog.text

    monthly = holed.resample(time="MS")
    truth = by_month(monthly.mean().where(monthly.count() >= 14))
    truth["pr"] = 86_400 * truth.pr
    assert_same_climate(forced_climate(result, years), truth)


def test_years_that_a_station_lacks_do_not_bias_its_climate(esm):
    """The record warms, so its plain mean without the first years would be too warm."""
    warm = esm.forced(DRIVER, years=(2071, 2100))[["tas"]]
    holed = warm.where(warm.time.dt.year > 2073)
    holed["tas"][:, 0, 0] = warm.tas[:, 0, 0]
    assert (by_month(holed).tas - by_month(warm).tas).max() > 0.07
    assert_same_climate(forced_climate(esm.adjust(holed), range(2071, 2101)), by_month(warm), 1e-3)


@pytest.mark.filterwarnings("ignore:.*leaves the trained range")
@pytest.mark.parametrize(("first", "last"), [(2006, 2100), (2015, 2100), (1951, 1995)])
def test_the_real_warming_stands_in_for_years_that_the_runs_lack(observed, first, last, caplog):
    """Here the ESM warms as the world did, so the runs that are cut short have lost nothing."""
    years = np.arange(1951, 2101)
    rise = {1951: 0.25, 1975: 0.36, 1995: 0.68, 2015: 1.08, 2100: 3}
    real = DRIVER.copy(data=287 + np.interp(years, list(rise), list(rise.values())))
    run = esm_run()[NAMES].sel(time=slice(str(first), str(last)))
    model = emulator.train(run, global_mean=real, smoothing=0)
    accept = "observed-warming" if first > 2010 else None
    found, truth = (
        model.adjust(observed, **options).forced(real, years=(2071, 2100)).tas.mean()
        for options in ({"accept": accept}, {"global_mean": real, "smoothing": 0})
    )
    assert abs(found - truth) < 0.05
    assert "warm as the real world did" in caplog.text


def test_a_global_mean_stands_in_for_years_that_the_runs_lack(observed):
    late = esm_run()[NAMES].sel(time=slice("2015", None))
    model = emulator.train(late, global_mean=DRIVER, smoothing=0)
    with pytest.raises(EmulatorError, match=r"\(2015-2100\) do not cover 1981-2010.*--global-mean"):
        model.adjust(observed)
    with pytest.warns(EmulatorWarning, match="leaves the trained range"):
        result = model.adjust(observed, global_mean=DRIVER - 287, reference=287)
        assert_same_climate(forced_climate(result), by_month(observed), 1e-3, 1e-4)


def with_hole(data, name, steps):
    data = data.copy(deep=True)
    data[name][steps, 1, 1] = np.nan
    return data


BAD = {
    "at least 10 years.*gives 9": lambda data: data.isel(time=slice(108)),
    "outside the emulator's cells in 12 of.*Check their": lambda data: data.assign_coords(
        lat=data.lat.copy(data=LAT - 30)
    ),
    "outside the emulator's cells in 4 of.*--drop-incomplete": lambda data: data.assign_coords(
        lat=data.lat.copy(data=LAT + 5)
    ),
    "pr is not in units.*Cannot convert.*--units": lambda data: data.assign(
        pr=data.pr.assign_attrs(units="W m-2")
    ),
    "hold snow, and the emulator has": lambda data: data[["pr"]].rename(pr="snow"),
    "t2m, tg all seem to be tas": lambda data: data.rename(tas="tg").assign(t2m=data.tas),
    "annual, but the emulator is monthly": lambda data: data.isel(time=slice(6, None, 12)),
    "2 records of": lambda data: xr.concat([data, data + 1], "member"),
    "lacks 11% of all.*--drop-incomplete": lambda data: with_hole(data, "tas", slice(50, 90)),
    "67% of one calendar month": lambda data: with_hole(data, "pr", slice(12, 252, 12)),
    "tas lies above tasmax.*swapped": lambda data: data.rename(tas="tasmax", tasmax="tas"),
    "pr is -99 .*impossible": lambda data: data.assign(pr=data.pr.where(data.pr < 3, -99)),
}


@pytest.mark.filterwarnings("ignore::emulator.EmulatorWarning")
@pytest.mark.parametrize("message", BAD)
def test_bad_observations(esm, observed, message):
    with pytest.raises(EmulatorError, match=message):
        esm.adjust(BAD[message](observed))


def test_bad_keywords(esm, observed):
    with pytest.raises(EmulatorError, match="whole years 1981-2010, which do not cover 1971-2000"):
        esm.adjust(observed, (1971, 2000))
    with pytest.raises(EmulatorError, match="baseline applies to --global-mean"):
        esm.adjust(observed, baseline=(1951, 1980))
    with pytest.raises(TypeError, match="kinds"):
        esm.adjust(observed, kinds={})
    with pytest.raises(EmulatorError, match="no adjusted variable"):
        esm.adjustment()


@pytest.mark.parametrize(
    ("name", "factor", "shift"), [("pr", 10, 0), ("pr", 1 / 25, 0), ("tas", 1, -20)]
)
def test_a_bias_that_no_esm_has_is_refused_unless_it_is_meant(esm, observed, name, factor, shift):
    far = observed[[name]].copy(data={name: observed[name].values * factor + shift})
    with pytest.raises(
        EmulatorError, match=f"{name} averages.*--units {name}=.*--accept large-bias"
    ):
        esm.adjust(far)
    adjusted = esm.adjust(far, accept="large-bias")
    assert_same_climate(forced_climate(adjusted), by_month(far), 1e-3, 1e-3)
    assert "large-bias" in repr(adjusted.adjust(far))
    assert "large-bias" not in repr(esm.adjust(observed, accept="large-bias"))


def test_one_mislabelled_station_among_many_is_refused(esm, observed):
    stations = observed[["pr"]].stack(station=["lat", "lon"]).reset_index("station").copy(deep=True)
    off_the_grid = np.random.default_rng(0).uniform(-0.4, 0.4, (2, stations.sizes["station"]))
    stations = stations.assign_coords(
        lat=stations.lat + off_the_grid[0], lon=stations.lon + off_the_grid[1]
    )
    esm.adjust(stations)
    stations["pr"][{"station": 3}] *= 20
    with pytest.raises(EmulatorError, match=r"pr averages.* at .*--accept large-bias"):
        esm.adjust(stations)


@pytest.mark.parametrize("name", ["piControl", "hist-nat"])
def test_an_idealised_run_does_not_say_how_warm_the_observed_years_were(observed, name):
    history = esm_run()[["tas"]]
    warming = (DRIVER.values - DRIVER.values[0]).repeat(12)[:, None, None]
    control = history.copy(data={"tas": history.tas.values - 1.2 * warming})
    steady = DRIVER.copy(data=np.full(len(DRIVER), DRIVER[0]))
    both = emulator.train(
        {"ssp585": history, name: control},
        global_mean={"ssp585": DRIVER, name: steady},
        smoothing=0,
    )
    found = forced_climate(both.adjust(observed))
    assert_same_climate(found, by_month(observed[["tas"]]), 1e-3)
    with pytest.raises(EmulatorError, match=r"idealised.*--global-mean"):
        emulator.train({name: control}, global_mean=steady).adjust(observed)


def test_dropping_cells_keeps_the_grid(esm, observed):
    moved = with_hole(observed, "tas", slice(50, 90)).assign_coords(
        lat=observed.lat.copy(data=LAT + 5)
    )
    result = esm.adjust(moved, drop_incomplete=True)
    has_data = forced_climate(result).tas.notnull().all("month")
    np.testing.assert_array_equal(has_data, [[1, 1, 1, 1], [1, 0, 1, 1], [0, 0, 0, 0]])
    assert "dropped 4 of its 11 cells" in repr(result)


def test_the_command_and_the_file(esm, observed, adjusted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    esm.save("model.h5")
    (tmp_path / "observed").mkdir()
    for name in NAMES:
        observed[[name]].to_netcdf(f"observed/{name}.nc")
    line = "adjust model.h5 observed --years 1981-2010 -o adjusted.h5"
    assert "to pr.nc, tas.nc, tasmax.nc, 1981-2010" in run(line)
    assert "--overwrite" in refused(line)
    loaded = emulator.load("adjusted.h5")
    assert loaded.hash == adjusted.hash != esm.hash
    made = loaded.generate(DRIVER, seed=1)
    xr.testing.assert_equal(made, adjusted.generate(DRIVER, seed=1))
    assert "tas.nc" in made.attrs["bias_adjustment"]

    offset = (by_month(observed) - forced_climate(esm)).tas.weighted(
        np.cos(np.radians(observed.lat))
    )
    size = json.loads(run("info adjusted.h5 --json"))["adjustment"]["sizes"]["tas"]
    assert size["mean"] == pytest.approx(float(offset.mean()), abs=1e-3)
    assert f"tas (K): mean {size['mean']:+.3g}" in run("info adjusted.h5")
    with emulator.open("adjusted.h5") as closed:
        pass
    assert "1981-2010" in repr(closed)


def test_a_reduced_model_of_format_1(tmp_path):
    old = emulator.load(DATA / "format_1_monthly.h5").reduce(region=(-90, 90, 0, 140))
    driver = next(iter(old.runs.values()))
    member = old.generate(driver, seed=3).isel(member=0, drop=True)
    member["tas"] += 2
    member["pr"] *= 0.7
    old.adjust(member, global_mean=driver).save(tmp_path / "adjusted.h5")
    found = by_month(emulator.load(tmp_path / "adjusted.h5").forced(driver))
    assert_same_climate(found, by_month(member), 1e-3, 1e-4)


def test_on_unseen_years_it_beats_a_plain_offset_and_factor():
    run = esm_run()[["tas", "pr"]]
    wilder = world(OBSERVED, seed=2, sd=2.5, rain_sd=0.1)[["tas", "pr"]]
    for ours, on_members, _ in skill_adjustment.errors(trained(run), run, wilder).values():
        assert ours[0] == pytest.approx(on_members[0], rel=1e-3)
        assert ours[1] < 0.9 * on_members[1]


def test_a_large_result_lies_on_disk_and_is_the_same(esm, monkeypatch, tmp_path):
    fine = world(range(1981, 1991), np.linspace(39, 49, 24), np.linspace(-5, 9, 24), seed=1)[NAMES]
    model = esm.reduce(variables="tasmax")
    in_memory = model.adjust(fine, threads=1)
    monkeypatch.setattr("emulator.core.scratch.SMALL_BYTES", 0)
    monkeypatch.setenv("EMULATOR_SCRATCH", str(tmp_path))
    model.adjust(fine, threads=2).save(tmp_path / "large.h5")
    assert emulator.load(tmp_path / "large.h5").hash == in_memory.hash


def test_the_map(esm, observed, adjusted):
    pytest.importorskip("matplotlib")
    ratio = by_month(observed).pr / forced_climate(esm).pr
    image = emulator.plot.adjustment(adjusted, "pr", month=7).axes[0].images[0].get_array()
    expected = 100 * (ratio.sel(month=7).values.ravel() - 1)
    np.testing.assert_allclose(np.unique(image.compressed()), np.sort(expected), atol=0.01)
    with pytest.raises(EmulatorError, match="pr was not adjusted"):
        emulator.plot.adjustment(esm.adjust(observed[["tas"]]), "pr")


def test_an_adjusted_model_is_not_saved_over_its_observations(esm, observed, tmp_path):
    observed.to_netcdf(tmp_path / "observed.nc")
    before = (tmp_path / "observed.nc").read_bytes()
    with pytest.raises(EmulatorError, match="name of an input"):
        esm.adjust(tmp_path / "observed.nc").save(tmp_path / "observed.nc", overwrite=True)
    assert (tmp_path / "observed.nc").read_bytes() == before
