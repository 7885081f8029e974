"""The lag, the user's predictors and shrinkage, each against a world where the truth is known."""

import json

import numpy as np
import pytest
import xarray as xr
from climates import BASE, SD, climate, pattern, series
from commands import run
from internals import arrays_of, header_of
from numpy.testing import assert_allclose, assert_array_equal

import emulator
from emulator import EmulatorError, EmulatorWarning
from emulator.model import predictors
from emulator.model.response import Mixture

YEARS = np.arange(150)
PATHS = {
    "rising": 5 * (YEARS / 149) ** 1.3,
    "levelling": 2.5 * np.tanh(YEARS / 30),
    "overshoot": 3.5 * np.tanh(YEARS / 40) - 1.5 * np.clip((YEARS - 70) / 79, 0, 1),
}
DUST = {
    "rising": np.sin(YEARS / 9),
    "levelling": np.cos(YEARS / 13),
    "overshoot": 0.8 * np.sin(YEARS / 17 + 1),
}
FIRST_YEAR = 1900  # before any warming is assumed


def slow_lag(warming):
    average, found = warming[0], []
    for value in warming:
        average = 0.99 * average + 0.01 * value
        found.append(value - average)
    return np.array(found)


def driver(name):
    return series(BASE + PATHS[name], FIRST_YEAR)


def dust(name):
    return series(DUST[name], FIRST_YEAR).drop_attrs()


def world(extra=lambda name: 0 * YEARS, names=("rising", "levelling"), shape=(6, 10)):
    """Noise around the usual pattern, plus `extra(run name)` in the northern half."""
    data = climate(len(YEARS), shape, warming=dict.fromkeys(names, 0))
    for name, fields in data.runs.items():
        north = (fields.lat.values > 0)[:, None]
        fields.tas.values[:] += PATHS[name][:, None, None] * pattern(fields.lat.values)[:, None]
        fields.tas.values[:] += extra(name)[:, None, None] * north
        time = xr.date_range(f"{FIRST_YEAR}-07-01", periods=len(YEARS), freq="YS-JUL")
        data.runs[name] = fields[["tas"]].assign_coords(time=time)
        data.global_mean[name] = driver(name)
    return data


def beyond_the_pattern(emu, name="overshoot", **options):
    """Return (years, lat): the forced response minus the usual pattern, with its mean removed."""
    forced = emu.forced(driver(name), **options).tas.mean("lon")
    rest = forced.values - PATHS[name][:, None] * pattern(forced.lat.values)
    return rest - rest.mean(0)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_the_lag_is_the_distance_from_a_moving_average():
    assert_allclose(
        predictors.lag(BASE + PATHS["overshoot"]), slow_lag(PATHS["overshoot"]), atol=1e-9
    )


@pytest.fixture(scope="module")
def lagging():
    return world(lambda name: slow_lag(PATHS[name]))


def test_a_true_lag_carries_over_to_an_overshoot(lagging):
    truth = slow_lag(PATHS["overshoot"])
    truth -= truth.mean()
    with_lag = beyond_the_pattern(lagging.train())[:, 3:].mean(1)
    with pytest.warns(EmulatorWarning, match="overshoot is not represented"):
        without = beyond_the_pattern(lagging.train(response="quadratic"))[:, 3:].mean(1)
    assert rms(with_lag - truth) < 0.5 * rms(without - truth)


def test_no_lag_and_no_curve_are_invented():
    emu = world(shape=(10, 30)).train()
    assert "lag: used" in repr(emu)
    terms = header_of(emu).design().terms.values
    invented = arrays_of(emu)["response"][0, 0, :, 2:] @ terms[:, 1:].T
    standard_error = SD * np.sqrt(3 * 2 / len(terms))  # of two terms, with a lag-1 of 0.5
    assert rms(invented) < 0.1 * standard_error


def test_one_scenario_gets_no_lag_and_says_why(tmp_path):
    emu = world(names=["rising"]).train()
    emu.save(tmp_path / "model.h5")
    facts = json.loads(run("info --json", tmp_path / "model.h5"))
    assert facts["terms"] == ["warming", "warming squared"]
    assert "lag: left out" in facts["reasons"][0]
    emu.forced(driver("levelling"), accept="other-scale")  # no warning: it does not fall
    with pytest.warns(EmulatorWarning, match=r"falls 1\.\d+ K below its peak"):
        emu.generate(driver("overshoot"), seed=1, accept="other-scale")


def test_a_window_and_a_late_start_remember_the_past(lagging):
    emu = lagging.train()
    whole = emu.generate(driver("levelling"), seed=1).tas.values[:, 100:]
    window = emu.generate(driver("levelling"), seed=1, years=(2000, 2049))
    assert_array_equal(window.tas, whole)
    late = emu.generate(driver("levelling")[100:], seed=1)
    assert rms(late.tas - whole) < 0.04  # it borrows the past of the run that leads into it


def test_a_term_is_added_in_one_place(monkeypatch, tmp_path):
    def wobble(global_mean):
        return np.sin(6 * global_mean)

    monkeypatch.setitem(predictors.DERIVED, "wobble", wobble)
    data = world(lambda name: wobble(BASE + PATHS[name]))
    data.train(smoothing=0).save(tmp_path / "model.h5")
    emu = emulator.load(tmp_path / "model.h5")
    truth = wobble(BASE + PATHS["overshoot"])
    assert rms(beyond_the_pattern(emu)[:, 3:].mean(1) - truth + truth.mean()) < 0.15
    members = emu.generate(driver("overshoot"), 100, seed=1).tas.mean("member", dtype="f8")
    assert rms(members - emu.forced(driver("overshoot")).tas) < 0.15 * SD


@pytest.fixture(scope="module")
def dusty():
    data = world(lambda name: 0.7 * DUST[name])
    return data.train(predictors={"dust": {name: dust(name) for name in data.runs}})


def test_a_predictor_is_learnt_where_it_acts(dusty):
    found = beyond_the_pattern(dusty, predictors={"dust": dust("overshoot")})
    truth = 0.7 * (DUST["overshoot"] - DUST["overshoot"].mean())
    assert rms(found[:, 3:].mean(1) - truth) < 0.2 * rms(truth)
    assert rms(found[:, :3].mean(1)) < 0.15 * rms(truth)


def test_a_training_run_brings_its_own_predictor(dusty):
    given = dusty.forced(dusty.runs["rising"], predictors={"dust": dust("rising")})
    assert dusty.forced(run="rising").tas.equals(given.tas)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (None, "trained with the predictor dust.*--predictors"),
        ({"dust": dust("rising")[:100]}, "covers 1900-1999, but .* needs 1900-2049"),
        ({"dust": 0, "soot": 0}, "not trained with the predictor soot"),
        ({"dust": np.nan}, "finite"),
        ({"dust": {"other": 0}}, "is given for other, but not for"),
        ("dust.csv", "a name for each series"),
    ],
)
def test_a_missing_or_short_predictor_is_refused(dusty, given, message):
    with pytest.raises(EmulatorError, match=message):
        dusty.generate(driver("overshoot"), seed=1, predictors=given)


def test_a_predictor_unlike_those_in_training_draws_a_warning(dusty):
    with pytest.warns(EmulatorWarning, match="dust is unlike anything.*units"):
        dusty.forced(driver("rising"), predictors={"dust": 10 * dust("rising")})


@pytest.mark.parametrize("useless", [lambda name: 3.0, lambda name: -2 * driver(name).drop_attrs()])
def test_a_predictor_that_says_nothing_new_is_refused(useless):
    data = world()
    with pytest.raises(EmulatorError, match="constant, or moves in step"):
        data.train(predictors={"x": {name: useless(name) for name in data.runs}}, smoothing=0)


def test_predictors_on_the_command_line(dusty, tmp_path):
    table = tmp_path / "dust.csv"
    rows = (f"{FIRST_YEAR + i},{DUST['rising'][i]},{DUST['levelling'][i]}\n" for i in YEARS)
    table.write_text("year,rising,levelling\n" + "".join(rows))
    data = world(lambda name: 0.7 * DUST[name])
    flags = []
    for name, fields in data.runs.items():
        fields.to_netcdf(tmp_path / f"{name}.nc")
        driver(name).to_series().to_csv(tmp_path / f"{name}.csv", header=["tas"])
        flags += ["--run", f"{name}={tmp_path / name}.nc"]
        flags += ["--global-mean", f"{name}={tmp_path / name}.csv"]
    model = tmp_path / "model.h5"
    run("train", *flags, "--predictors", f"dust={table}", "-o", model)
    asked = "--predictors", "dust=0.25", "--driver", tmp_path / "rising.csv"
    run("generate --seed 1 --no-uncertainty", model, *asked, "-o", tmp_path / "out")
    expected = dusty.generate(driver("rising"), 1, 1, predictors={"dust": 0.25}, uncertainty=False)
    written = xr.load_dataset(tmp_path / "out/member_0000.nc")
    assert_allclose(written.tas, expected.tas[0], atol=0.02)
    run("remake", tmp_path / "out", model, "-o", tmp_path / "again")
    assert_array_equal(xr.load_dataset(tmp_path / "again/member_0000.nc").tas, written.tas)


@pytest.mark.parametrize("effect", [0.0, 1.0, 4.0, 100.0])
def test_the_mixture_finds_the_best_share(effect):
    random = np.random.default_rng(0)
    estimates = random.normal(0, np.sqrt(1 + effect), 20_000)
    ones = np.ones_like(estimates)
    share = Mixture.fit(estimates, ones).share(estimates, ones)
    overall = np.average(share, weights=estimates**2)
    assert overall == pytest.approx(effect / (1 + effect), abs=0.03)


def test_members_of_one_experiment_share_their_predictor():
    data = climate(80, warming={"ssp_r1i1p1f1": 3, "ssp_r2i1p1f1": 3, "other_r1i1p1f1": 3})
    swing = 0.05 * np.sin(np.arange(80) / 15)
    data.global_mean["ssp_r1i1p1f1"].values += swing
    data.global_mean["ssp_r2i1p1f1"].values -= swing
    runs = data.train().runs
    assert_allclose(runs["ssp_r1i1p1f1"], runs["other_r1i1p1f1"], atol=1e-9)
    apart = data.train(response="quadratic").runs
    assert abs(apart["ssp_r1i1p1f1"] - apart["ssp_r2i1p1f1"]).max() > 0.05
    data.global_mean["ssp_r1i1p1f1"].values += np.linspace(0, 1, 80)  # no longer only weather
    runs = data.train().runs
    assert (runs["ssp_r1i1p1f1"] - runs["ssp_r2i1p1f1"])[-1] > 0.8
