"""The global mean that a model follows, and the drivers that it takes, through the public names."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from climates import BASE, climate, pattern, series
from internals import altered
from understood import summary

import emulator
from emulator import EmulatorError, EmulatorWarning

SCENARIOS = climate(years=60)
MEMBERS = climate(years=60, warming={"first": 4.0, "second": 4.0})
NORTH = {name: run.isel(lat=[4, 5]) for name, run in SCENARIOS.runs.items()}


def warming_per_kelvin(emu, **options):
    levels = emu.forced(warming=[1, 3], baseline=(2015, 2024), **options)
    return levels.tas.diff("warming").mean().item() / 2


@pytest.mark.parametrize("names", [("high", "low"), ("ssp585", "ssp126")])
@pytest.mark.parametrize("variables", [["tas"], ["pr"]])
@pytest.mark.parametrize("by_run", [False, True])
def test_one_global_mean_does_not_serve_unlike_scenarios(names, variables, by_run):
    runs = {name: run[variables] for name, run in zip(names, SCENARIOS.runs.values(), strict=True)}
    if variables == ["pr"]:  # whose own trend is too slight to tell
        with xr.set_options(keep_attrs=True):
            runs[names[0]] = runs[names[0]] * xr.DataArray(np.linspace(1, 2, 60), dims="time")
    mean = SCENARIOS.global_mean["high"]
    given = dict.fromkeys(runs, mean) if by_run else mean
    with pytest.raises(EmulatorError, match=r"unlike scenarios.*--accept shared-mean"):
        emulator.train(runs, global_mean=given)
    emulator.train(runs, global_mean=given, accept="shared-mean")


def test_members_share_the_global_mean_of_their_scenario():
    emu = MEMBERS.train(global_mean=MEMBERS.global_mean["first"])
    truth = pattern(MEMBERS.runs["first"].lat).mean().item()
    assert warming_per_kelvin(emu) == pytest.approx(truth, rel=0.1)


def test_one_table_may_hold_the_global_mean_of_each_run(tmp_path):
    table = xr.Dataset(SCENARIOS.global_mean).to_dataframe()
    table.to_csv(tmp_path / "means.csv")
    table.melt(var_name="scenario", ignore_index=False).to_csv(tmp_path / "long.csv")
    expected = SCENARIOS.train().runs
    for given in (table, tmp_path / "means.csv", tmp_path / "long.csv"):
        for name, mean in SCENARIOS.train(global_mean=given).runs.items():
            np.testing.assert_allclose(mean, expected[name])


def test_a_series_that_is_labelled_as_something_else_is_no_global_mean():
    mean = MEMBERS.global_mean["first"]
    others = [mean.to_dataset(name="tasmax"), mean.to_dataframe("tos"), mean.to_dataframe("Tocean")]
    others += [mean.assign_coords(plev=85_000), mean.to_dataframe("tas").assign(area="Europe")]
    for other in others:
        with pytest.raises(EmulatorError, match=r"no global-mean air temperature.*relabel it"):
            MEMBERS.train(global_mean=other)


def test_a_file_that_is_named_after_another_scenario_is_refused(tmp_path):
    path = tmp_path / "gmt_ssp126.csv"
    SCENARIOS.global_mean["low"].to_series().rename("tas").to_csv(path)
    run = SCENARIOS.runs["high"].assign_attrs(experiment_id="ssp585")
    with pytest.raises(EmulatorError, match="is the global mean of ssp126, and not of run"):
        emulator.train(run, global_mean=path)


def test_a_saved_model_of_a_region_takes_only_its_own_runs(tmp_path):
    with pytest.warns(EmulatorWarning, match="no global pathway or warming level"):
        emulator.train(NORTH).save(tmp_path / "north.h5")
    emu = emulator.load(tmp_path / "north.h5")
    own = emu.forced(run="low")
    assert own.tas.equals(emu.forced(emu.runs["low"].to_series().to_dict()).tas)
    assert "accepted" not in own.attrs
    for call in ({"warming": 2}, {"driver": SCENARIOS.global_mean["low"]}):
        with pytest.raises(EmulatorError, match=r"--global-mean.*--accept regional-mean"):
            emu.forced(**call, baseline=(2015, 2024))
        meant = emu.forced(**call, baseline=(2015, 2024), accept="regional-mean")
        assert meant.attrs["accepted"] == "regional-mean"


@pytest.mark.parametrize("name", ["format_1_annual", "format_2_annual"])
def test_the_released_formats_tell_a_regional_mean_too(name, tmp_path):
    emu = emulator.load(Path(__file__).parent / "data" / f"{name}.h5").reduce()
    altered(emu, true_global_mean=False).save(tmp_path / "regional.h5")
    loaded = emulator.load(tmp_path / "regional.h5")
    assert summary(loaded)["Made by"] == summary(emu)["Made by"]  # which names the format
    with pytest.raises(EmulatorError, match="--accept regional-mean"):
        loaded.forced(warming=2, reference=BASE)


def test_the_true_global_mean_gives_a_region_its_own_warming():
    emu = emulator.train(NORTH, global_mean=SCENARIOS.global_mean)
    truth = pattern(NORTH["high"].lat).mean().item()
    assert warming_per_kelvin(emu) == pytest.approx(truth, rel=0.1)


def test_a_regional_mean_may_be_accepted_once_in_training(tmp_path):
    emulator.train(NORTH, accept="regional-mean").save(tmp_path / "north.h5")
    assert warming_per_kelvin(emulator.load(tmp_path / "north.h5")) == pytest.approx(1, rel=0.15)


def test_a_rough_driver_gives_the_variability_of_a_smooth_one():
    emu = SCENARIOS.train()
    trend = BASE + np.linspace(0.3, 3, 60)
    rough = trend + np.random.default_rng(1).normal(0, 0.3, 60)

    def swings(values):
        made = emu.generate(series(values), 5, seed=1, baseline=(2020, 2039), years=(2030, 2074))
        return made.tas.mean(["lat", "lon"]).diff("time").std().item()

    assert swings(rough) == pytest.approx(swings(trend), rel=0.02)


def test_a_predictor_in_other_units_is_refused():
    dust = series(2 + np.sin(np.arange(60) / 3))
    emu = SCENARIOS.train(predictors={"dust": dust})
    for factor in (1000, 0.001):
        with pytest.raises(EmulatorError, match=r"Give it in the same units.*--accept other-scale"):
            emu.forced(run="low", predictors={"dust": factor * dust})


def test_the_predictor_of_one_run_does_not_serve_another():
    table = series(2 + np.sin(np.arange(60) / 3)).to_dataframe("high")
    with pytest.raises(EmulatorError, match=r"no series for dust, low.*column high"):
        SCENARIOS.train(predictors={"dust": table})
    emu = SCENARIOS.train(predictors={"dust": {"high": table, "low": table}})
    np.testing.assert_allclose(emu.forced(run="low").attrs["predictor_dust"], table["high"])
