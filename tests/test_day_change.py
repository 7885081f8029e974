"""The change of days with warming is learnt from daily runs whose truth is known."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from climates import BASE, series
from internals import store_of
from scipy.signal import lfilter
from scipy.special import ndtr

import emulator
from emulator.model.day_change import MEASURES, learnt_rates

WARMING = 5.0  # K, of the globe
LOCAL = 1.5  # K for each of those
EARLY, LATE = (2001, 2030), (2071, 2100)


def made_up(
    years=100, cells=4, lat=50.0, wet=0.45, above=0.0, below=0.0, intensity=0.0, wetter=0.0, seed=0
):
    """Return a daily run and its global mean. The rates are per K of local warming."""
    random = np.random.default_rng(seed)
    time = pd.date_range("2001", f"{2000 + years}-12-31")
    globe = np.linspace(0, WARMING, years)
    local = LOCAL * globe[time.year - 2001, None]

    def noise(memory):
        fresh = random.standard_normal((len(time), cells))
        return lfilter([np.sqrt(1 - memory**2)], [1, -memory], fresh, axis=0)

    season = -lat / 4 * np.cos(2 * np.pi * (time.day_of_year.values - 15) / 365)[:, None]
    z = noise(0.6)
    tas = 280 + local + season + 3 * z * np.exp(np.where(z > 0, above, below) * local)

    # The same mean falls on fewer days, each of which is heavier by exp(intensity × warming).
    share = wet * np.exp(-intensity * local)
    rain = -np.log(np.minimum(ndtr(noise(0.3)) / share, 1)) / share * np.exp(wetter * local)
    fields = {"tas": (tas, "K"), "pr": (3 * rain, "mm/day")}
    places = {
        "lat": ("cell", np.full(cells, lat), {"units": "degrees_north"}),
        "lon": ("cell", np.arange(cells) * 2.0, {"units": "degrees_east"}),
    }
    run = xr.Dataset(
        {k: (("time", "cell"), v.astype("f4"), {"units": u}) for k, (v, u) in fields.items()},
        {"time": time} | places,
    )
    return run, series(BASE + globe, 2001)


def train(run, globe, **options):
    return emulator.train({"run": run}, global_mean=globe, **options)


def rates(emu, name):
    """Return (2, 12, cells): a temperature's above and below, or rain's per local and global K."""
    store = store_of(emu)
    return learnt_rates(store, {name: store.header.index_of(name)}, None)[name]


def during(run, years):
    return run.sel(time=slice(*map(str, years)))


def statistics(days):
    """Return the logarithms of the spread within months, and of the size of rain's days."""
    starts = np.flatnonzero(np.diff(days.time.dt.month.values, prepend=0))
    found = {}
    for name, field in days.data_vars.items():
        months = np.split(field.transpose("time", ...).values.astype("f8"), starts[1:])
        if name == "pr":
            found[name] = np.log(sum((m**2).sum() for m in months) / sum(m.sum() for m in months))
        else:
            found[name] = np.log(np.mean([np.diff(m, axis=0).std() for m in months]))
    return found


def change(early, late):
    before, after = statistics(early), statistics(late)
    return {name: after[name] - before[name] for name in before}


def generated_change(emu, weather, **options):
    wanted = {"run": "run", "members": 6, "seed": 1, "weather": weather} | options
    return change(*(emu.generate(years=years, **wanted) for years in (EARLY, LATE)))


CLIMATES = {
    "no change": ({}, None),
    "the opposite sign": ({"above": 0.03, "below": 0.03, "intensity": -0.04}, None),
    "more than the defaults": ({"above": -0.06, "below": -0.06, "intensity": 0.07}, None),
    "the tropics": ({"lat": 2.0, "wet": 0.8, "above": 0.03, "below": 0.03}, None),
    "the southern hemisphere": ({"lat": -50.0}, None),
    "a desert": ({"wet": 0.03, "cells": 12}, None),
    "only wetter": ({"wetter": 0.04}, None),
    "rain without temperature": ({"intensity": 0.04}, {"pr": "pr"}),
    "tasmax alone": ({"above": 0.03, "below": 0.03}, {"tas": "tasmax"}),
}


@pytest.mark.parametrize("name", CLIMATES)
def test_generated_days_change_as_those_of_the_esm(name):
    truth, kept = CLIMATES[name]
    run, globe = made_up(**truth)
    run = run[list(kept)].rename(kept) if kept else run
    real = change(during(run, EARLY), during(run, LATE))
    made = generated_change(train(run, globe), emulator.train_weather(during(run, EARLY)))
    # The defaults would give about +0.15 for rain, and -0.07 for the spread.
    for variable in real:
        assert made[variable] == pytest.approx(
            real[variable], abs=0.07 if variable == "pr" else 0.02
        )


@pytest.mark.filterwarnings("ignore:There are only 15")
@pytest.mark.parametrize(("years", "cells", "slack"), [(100, 1, 0.01), (15, 60, 0.005)])
def test_no_change_is_invented_from_one_cell_or_a_short_run(years, cells, slack):
    emu = train(*made_up(years, cells))
    assert np.abs(rates(emu, "tas").mean(2)).max() < slack
    assert abs(rates(emu, "pr")[0].mean()) < 2 * slack


def test_each_place_keeps_its_own_change():
    steadier = np.repeat([0.0, -0.035], 10)
    emu = train(*made_up(cells=20, above=steadier, below=steadier, intensity=-2 * steadier))
    np.testing.assert_allclose(rates(emu, "tas").mean((0, 1)), steadier, atol=0.008)
    unchanged, heavier = rates(emu, "pr")[0].reshape(12, 2, 10).mean((0, 2))
    assert abs(unchanged) < 0.01 and heavier > 0.07


def test_the_cold_side_can_change_alone():
    above, below = rates(train(*made_up(cells=8, below=-0.06)), "tas").mean((1, 2))
    assert (above, below) == pytest.approx((0, -0.06), abs=0.012)


@pytest.mark.filterwarnings("ignore")
def test_days_that_show_nothing_leave_the_defaults():
    run, globe = made_up(30, 2)
    run["pr"][:, 0] = 0
    run["tas"][:] = 280 - 12 * np.cos(2 * np.pi * (run.time.dt.month.values[:, None] - 1) / 12)
    emu = train(run, globe)
    np.testing.assert_allclose(rates(emu, "pr")[0], 0.055, atol=2e-4)
    np.testing.assert_allclose(rates(emu, "tas")[:, [0, 6], 0], [[-0.035, 0]] * 2, atol=2e-4)


def test_the_measures_are_the_obvious_ones():
    days = np.random.default_rng(0).gamma(1, 1, (31, 5)).astype("f4")
    time = np.arange(31)
    departures = days - np.polynomial.polynomial.polyval(time, np.polyfit(time, days, 1)[::-1]).T
    expected = {
        "tas": [(departures.clip(0) ** 2).mean(0), (departures.clip(max=0) ** 2).mean(0)],
        "pr": [(days**2).mean(0) / days.mean(0) ** 2],
    }
    for role, values in expected.items():
        found = np.empty((MEASURES[role].size, 5), "f4")
        MEASURES[role].write(days, found)
        np.testing.assert_allclose(found, values, 1e-5)


@pytest.fixture(scope="module")
def steadier():
    run, globe = made_up(above=-0.04, below=-0.04, intensity=np.linspace(0, 0.1, 4))
    return run, globe, train(run, globe), emulator.train_weather(during(run, EARLY))


def test_the_rates_are_the_same_however_the_days_are_stored(steadier, tmp_path, monkeypatch):
    run, globe, emu, _ = steadier
    cut = 14_610 + 45  # in the middle of February
    later = run.isel(time=slice(cut, None))
    later["tas"] = ((later.tas - 273.15) * 1.8 + 32).assign_attrs(units="degF")
    later["pr"] = (later.pr / 86_400).assign_attrs(units="kg m-2 s-1")
    run.isel(time=slice(cut)).to_netcdf(tmp_path / "a.nc")
    later.to_netcdf(tmp_path / "b.nc")
    monkeypatch.setattr("emulator.io.runs.fields.BLOCK_VALUES", 4 * 1000)
    monkeypatch.setattr("emulator.core.scratch.SMALL_BYTES", 0)
    other = emulator.train({"run": tmp_path / "*.nc", "again": run}, global_mean=globe, threads=3)
    for name in ("tas", "pr"):
        np.testing.assert_allclose(rates(other, name), rates(emu, name), atol=5e-4)
    assert train(run, globe, threads=1).hash == train(run, globe, threads=3).hash


def test_hours_are_averaged_to_days_first():
    run, globe = made_up(30, 2, above=-0.05, below=-0.05)
    halves = run[["tas"]].isel(time=np.arange(2 * run.sizes["time"]) // 2)
    halves["time"] = pd.date_range("2001", periods=halves.sizes["time"], freq="12h")
    halves["tas"][::2] -= 4
    halves["tas"][1::2] += 4
    found, expected = (rates(train(days, globe), "tas") for days in (halves, run))
    np.testing.assert_allclose(found, expected, atol=5e-4)


def test_the_rates_are_saved_reduced_and_adjusted(steadier, tmp_path):
    run, _, emu, weather = steadier
    wanted = {"run": "run", "members": 2, "seed": 1, "years": (2090, 2091), "weather": weather}
    days = emu.generate(**wanted)
    emu.save(tmp_path / "model.h5")
    with emulator.open(tmp_path / "model.h5") as opened:
        xr.testing.assert_equal(opened.generate(**wanted), days)
        region = opened.generate(region=(40, 60, 3, 7), **wanted)
    np.testing.assert_array_equal(region.pr, days.pr.isel(cell=[2, 3]))
    adjusted = emu.adjust(during(run, EARLY).isel(cell=[1, 3]))
    np.testing.assert_array_equal(rates(adjusted, "pr"), rates(emu, "pr")[..., [1, 3]])
    # Without its temperature the model knows only the globe's warming, which is less.
    alone, whole = (
        generated_change(one, weather, variables="pr") for one in (emu.reduce(variables="pr"), emu)
    )
    assert alone == pytest.approx(whole, abs=0.03)


def test_the_users_rate_overrides_the_learnt_one(steadier):
    _, _, emu, weather = steadier
    assert generated_change(emu, weather)["pr"] > 0.15
    assert abs(generated_change(emu, weather, intensification=0)["pr"]) < 0.06


def test_the_summary_says_what_was_learnt(steadier):
    run, globe, emu, _ = steadier
    months = run.resample(time="MS").mean()
    assert "learnt from the daily tas, pr" in repr(emu)
    assert "learnt from the daily pr;" in repr(train([months[["tas"]], run[["pr"]]], globe))
    assert "the defaults" in repr(train(months, globe))
    assert "the defaults" not in repr(train(run, globe, frequency="annual"))
