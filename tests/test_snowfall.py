"""Snowfall is a part of precipitation, in months and years too."""

import numpy as np
import pytest
import xarray as xr
from climates import climate

import emulator

PER_DAY = {"pr": "mm/day", "prsn": "mm/day"}


def snowy(monthly, snow_units="kg m-2 s-1", colder=0.0, **options):
    """Return runs from the tropics, without snow, to the poles, where nearly all is snow."""
    runs = {}
    for name, run in climate(40, (6, 4), monthly=monthly, **options).runs.items():
        snow = run.pr * ((284 + colder - run.tas) / 8).clip(0, 1)
        if snow_units == "mm/month":
            snow = snow * 86_400 * run.time.dt.days_in_month
        runs[name] = run.assign(prsn=snow.astype("f4").drop_attrs().assign_attrs(units=snow_units))
    return runs


def assert_mean(members, expected):
    """At each latitude, within four standard errors of the members' mean, and rounding."""
    means = members.mean(["time", "lon"])
    expected = expected.mean(["time", "lon"]).values
    error = means.std("member").values / np.sqrt(means.sizes["member"])
    assert (np.abs(means.mean("member") - expected) <= 4 * error + 1e-3 * expected.max()).all()


@pytest.mark.parametrize(
    ("monthly", "units", "options"),
    [
        (False, "kg m-2 s-1", {}),
        (False, "kg m-2 s-1", {"colder": 6.0}),
        (True, "kg m-2 s-1", {"dry": 0.4}),
        (True, "mm/month", {"colder": 6.0}),
    ],
)
def test_snowfall_keeps_its_mean_within_precipitation(monthly, units, options):
    run = snowy(monthly, units, **options)["high"]
    emu = emulator.train({"high": run})
    members = emu.generate(run="high", members=200, seed=1, units=PER_DAY)
    for found in (members, emu.forced(run="high", units=PER_DAY)):
        assert (found.prsn <= found.pr * (1 + 1e-6)).all()
    own = emu.generate(run="high", members=200, seed=1, uncertainty=False).prsn
    forced = emu.forced(run="high").prsn.mean("time")
    np.testing.assert_allclose(forced, run.prsn.mean("time"), atol=2e-3 * run.prsn.mean().item())
    assert_mean(own, run.prsn)


def test_rainfall_and_snowfall_add_up():
    runs = {
        name: run.assign(prra=(run.pr - run.prsn).assign_attrs(run.prsn.attrs))
        for name, run in snowy(monthly=False).items()
    }
    members = emulator.train(runs).generate(run="high", members=5, seed=1)
    np.testing.assert_allclose(members.prra + members.prsn, members.pr, rtol=0.02)


def test_snowfall_beside_mere_rain_is_no_part_of_it(caplog):
    run = snowy(monthly=False, colder=6.0)["high"]
    liquid = (run.pr - 0.9 * run.prsn).assign_attrs(run.pr.attrs)
    emu = emulator.train(run.assign(pr=liquid))
    assert "emulated on its own" in caplog.text
    members = emu.generate(run=next(iter(emu.runs)), members=30, seed=1)
    np.testing.assert_allclose(members.prsn.mean(), run.prsn.mean(), rtol=0.02)


def test_residuals_are_the_scores_of_the_share():
    run = snowy(monthly=False)["high"]
    share = xr.DataArray(np.random.default_rng(0).uniform(0.5, 1, run.pr.shape), run.pr.coords)
    run["prsn"] = (run.pr * share).assign_attrs(run.prsn.attrs)
    emu = emulator.train(run, keep_training_data=True)
    found = emu.training_residuals().prsn.values
    assert np.corrcoef(found.ravel(), share.values.ravel())[0, 1] > 0.9
    assert emu.residuals(range(2015, 2055), members=20, seed=1).prsn.std() == pytest.approx(
        1, abs=0.05
    )


@pytest.fixture(scope="module")
def esm_and_world():
    world = snowy(monthly=True, snow_units="mm/month", colder=3.0, dry=0.1, seed=5)["low"]
    for name in ("pr", "prsn"):
        world[name] *= 0.6
    return emulator.train(snowy(monthly=True)), world


def test_adjusted_snowfall_has_the_observed_mean(esm_and_world):
    emu, world = esm_and_world
    adjusted = emu.adjust(world, global_mean=emu.runs["low"])
    wanted = {"run": "low", "units": {"prsn": "mm/month"}}
    forced = adjusted.forced(**wanted).prsn
    np.testing.assert_allclose(forced.mean("time"), world.prsn.mean("time"), rtol=2e-3, atol=0.01)
    assert_mean(adjusted.generate(members=100, seed=1, **wanted).prsn, world.prsn)


def test_snowfall_follows_adjusted_precipitation(esm_and_world):
    emu, world = esm_and_world
    adjusted = emu.adjust(world[["pr"]])
    before, after = (one.forced(run="low").mean() for one in (emu, adjusted))
    assert float(after.prsn / before.prsn) == pytest.approx(float(after.pr / before.pr), rel=0.03)
    assert "prsn: not observed, and so only moved with the precipitation" in repr(adjusted)


def test_observed_snowfall_needs_its_precipitation(esm_and_world):
    emu, world = esm_and_world
    with pytest.raises(emulator.EmulatorError, match="Give the observed pr too"):
        emu.adjust(world[["prsn"]])
    with pytest.raises(emulator.EmulatorError, match="of the observed prsn exceeds"):
        emu.adjust(world.assign(prsn=(3 * world.prsn).assign_attrs(world.prsn.attrs)))


def test_snowfall_alone_is_that_of_the_whole_model(tmp_path):
    emu = emulator.train(snowy(monthly=True))
    wanted = {"run": "low", "members": 3, "seed": 2, "years": (2030, 2034)}
    expected = emu.generate(**wanted).prsn
    emu.reduce(variables="prsn").save(tmp_path / "snow.h5")
    alone = emulator.load(tmp_path / "snow.h5").generate(**wanted)
    assert list(alone) == ["prsn"]
    xr.testing.assert_equal(alone.prsn, expected)
    xr.testing.assert_equal(emu.generate(variables="prsn", **wanted).prsn, expected)
    emu.reduce(variables="tas").save(tmp_path / "tas.h5")
    assert list(emulator.load(tmp_path / "tas.h5").generate(**wanted)) == ["tas"]
