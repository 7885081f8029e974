"""Bounded variables stay within their bounds, and ordered ones in their order."""

import numpy as np
import pytest
import xarray as xr
from climates import BASE, climate, series
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import truncnorm

import emulator
from emulator import EmulatorWarning
from emulator.core.samples import Variable
from emulator.core.variables import ADDITIVE
from emulator.model.bounded import _within
from emulator.model.ordering import find_orderings

YEARS = 120
DRIVER = series(BASE + np.linspace(0, 4, YEARS))
WARMING = DRIVER.values - BASE
# name, units, and the value as a function of global warming and a standard normal
WORLDS = {
    "ice that melts": ("siconc", "%", lambda g, z: np.clip(85 - 25 * g + 12 * z, 0, 100)),
    "ice that fades": ("siconc", "%", lambda g, z: 100 / (1 + np.exp(2.2 * g - 3.5 - 0.6 * z))),
    "snow": ("snw", "kg m-2", lambda g, z: 20 * np.clip(3 - 0.9 * g + z, 0, None) ** 2),
    "cloud": ("clt", "1", lambda g, z: np.clip(0.8 + 0.15 * z + 0 * g, 0, 1)),
}


def trained(name, units, value):
    data, random = climate(YEARS, (4, 8), warming={"a": 4, "b": 4}), np.random.default_rng(0)
    for run in data.runs.values():
        values = value(WARMING[:, None, None], random.standard_normal(run.tas.shape))
        values[:, 0, 0] = 0  # a cell that never has any
        run[name] = run.tas.dims, values.astype("f4"), {"units": units}
    return data.train(variables=["tas", name])


@pytest.fixture(scope="module", params=WORLDS)
def bounded(request):
    name, units, value = WORLDS[request.param]
    truth = value(WARMING[:, None], np.random.default_rng(1).standard_normal((YEARS, 5000)))
    return trained(name, units, value), name, truth


def test_the_spread_and_mean_follow_the_truth_early_midway_and_late(bounded):
    emu, name, truth = bounded
    members = emu.generate(DRIVER, 40, seed=1)[name].values[:, :, 1:]
    forced = emu.forced(DRIVER)[name].values[:, 1:]
    for years in (slice(0, 20), slice(50, 70), slice(100, 120)):
        spread = np.sqrt(truth[years].var(1).mean())
        assert np.sqrt(members[:, years].var(0).mean()) == pytest.approx(spread, rel=0.2)
        assert members[:, years].mean() == pytest.approx(truth[years].mean(), abs=0.1 * spread)
        assert forced[years].mean() == pytest.approx(truth[years].mean(), abs=0.1 * spread)
    assert (members == 0).mean() == pytest.approx((truth == 0).mean(), abs=0.015)


def test_no_value_leaves_the_bounds_however_far_the_driver_goes(bounded):
    emu, name, _ = bounded
    highest = {"siconc": 100, "clt": 1, "snw": np.inf}[name]
    for each in (emu, emu.reduce(knots=16, tolerance=0.2)):
        with pytest.warns(EmulatorWarning, match="trained range"):
            members = each.generate(series(BASE + np.linspace(-20, 30, 50)), 20, seed=1)[name]
        assert 0 <= members.min() <= members.max() <= highest
        assert_array_equal(members[..., 0, 0], 0)


def test_bounded_residuals_are_scores_and_survive_saving(bounded, tmp_path):
    emu, name, _ = bounded
    emu.save(tmp_path / "model.h5")
    again = emulator.load(tmp_path / "model.h5")
    assert again.generate(DRIVER, seed=1).identical(emu.generate(DRIVER, seed=1))
    scores = again.residuals((2001, 2200), seed=1)[name][..., 1:, :]
    assert (scores.units, float(scores.std())) == ("1", pytest.approx(1, abs=0.05))
    assert_allclose(again.quantile(again.cdf(scores))[name], scores, atol=1e-6)
    assert np.isfinite(emu.training_residuals()[name]).all()


def test_a_tie_takes_the_mean_and_variance_of_its_interval():
    lower = np.array([-np.inf, -np.inf, 2, -1, 30, -0.5])
    upper = np.array([-8, 3, np.inf, 1, np.inf, -0.4])
    assert_allclose(_within(lower, upper), truncnorm.stats(lower, upper), atol=1e-6)


def with_extremes(units="K", **options):
    """The gaps are often nearly 0, so that variables emulated apart would cross."""
    data, random = climate(40, (3, 4), **options), np.random.default_rng(2)
    shift = {"K": 0, "degC": -273.15}[units]
    for run in data.runs.values():
        for name, sign in (("tasmin", -1), ("tasmax", 1)):
            gap = random.gamma(1, 2, run.tas.shape).astype("f4")
            run[name] = (run.tas + sign * gap + shift).assign_attrs(units=units)
    return data


@pytest.fixture(scope="module")
def ordered():
    return with_extremes(monthly=True).train()


def test_the_extremes_keep_their_order_and_their_gaps(ordered):
    with pytest.warns(EmulatorWarning, match="trained range"):
        far = ordered.generate(series(BASE + np.linspace(-10, 20, 50)), 10, seed=1)
    for found in (far, ordered.generate(DRIVER, 10, seed=1), ordered.forced(DRIVER)):
        assert ((found.tasmin <= found.tas) & (found.tas <= found.tasmax)).all()
    plain = ordered.generate(DRIVER, 10, seed=1, uncertainty=False)
    gap = (plain.tasmax - plain.tas).values
    assert_allclose([gap.mean(), gap.std()], 2, rtol=0.08)


@pytest.mark.parametrize("names", [["tasmin"], ["tasmax", "pr"], ["tasmin", "tasmax"]])
def test_one_extreme_alone_has_the_same_bits(ordered, names, tmp_path):
    whole = ordered.generate(DRIVER, 2, seed=1)
    ordered.reduce(variables=names).save(tmp_path / "small.h5")
    small = emulator.load(tmp_path / "small.h5")
    alone = ordered.generate(DRIVER, 2, seed=1, variables=names)
    for found in (
        alone,
        small.generate(DRIVER, 2, seed=1),
        small.generate(DRIVER, 2, 1, lazy=True),
    ):
        assert set(found.data_vars) == set(names)
        for name in names:
            assert_array_equal(found[name], whole[name])
    assert small.reduce().hash == small.hash
    assert (
        small.reduce(variables=names[0])
        .forced(DRIVER)[names[0]]
        .equals(ordered.forced(DRIVER)[names[0]])
    )


def test_the_residuals_of_an_extreme_are_still_differences(ordered):
    residuals = ordered.residuals(DRIVER.year.values, 10, seed=1, driver=DRIVER)
    fields = ordered.generate(DRIVER, 10, seed=1, uncertainty=False)
    assert residuals.tasmin.units == "K"
    assert_allclose(fields.tasmin, residuals.tasmin + ordered.forced(DRIVER).tasmin, atol=1e-4)
    p = ordered.cdf(residuals[["tasmin"]])
    assert_allclose(np.quantile(p.tasmin, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.02)
    middle = ((p > 0.01) & (p < 0.99)).tasmin.values
    assert_allclose(
        ordered.quantile(p).tasmin.values[middle], residuals.tasmin.values[middle], atol=1e-5
    )
    assert ordered.table_error().mean_quantile_error.sel(variable="tasmin").mean() < 0.1


def test_without_a_mean_the_maximum_follows_the_minimum():
    found = with_extremes().train(variables=["tasmin", "tasmax"]).generate(DRIVER, 20, seed=1)
    assert (found.tasmin <= found.tasmax).all()


def test_extremes_in_other_units_than_the_mean():
    kelvin, celsius = (with_extremes(units).train() for units in ("K", "degC"))
    converted = celsius.forced(DRIVER, units={"tasmax": "K"})
    xr.testing.assert_allclose(converted.tasmax, kelvin.forced(DRIVER).tasmax, atol=2e-3, rtol=0)


def test_data_that_is_out_of_order_is_named():
    data = with_extremes()
    data.runs["low"].tasmax.values[3, 1, 1] = data.runs["low"].tas.values[3, 1, 1] - 2
    with pytest.warns(EmulatorWarning, match="tasmax: 1 values are below tas, by up to 2 K"):
        data.train()


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("T2M T2MMIN T2MMAX", "T2MMIN<T2M T2MMAX>T2M"),
        ("tas tmin tmax", "tmin<tas tmax>tas"),
        ("t2m_max t2m_min", "t2m_max>t2m_min"),
        ("tas temp tasmin", "tasmin<tas"),
        ("tas tasmax tg tx", "tasmax>tas tx>tg"),
        ("tas tasmaxAdjust", ""),
        ("tas tmean tasAdjust tmax_adjust", "tmax_adjust>tasAdjust"),
    ],
)
def test_temperatures_are_ordered_in_any_spelling_but_only_within_their_set(names, expected):
    found = find_orderings([Variable(name, "K", ADDITIVE) for name in names.split()])
    assert [
        f"{o.variable}{'>' if o.sign > 0 else '<'}{o.anchor}" for o in found
    ] == expected.split()
