"""The fit's own error and the change of spread, against a known truth."""

import numpy as np
import pytest
from climates import BASE, RAIN_SPREAD, SD, climate, pattern, series
from internals import arrays_of
from numpy.testing import assert_allclose, assert_array_equal

import emulator
from emulator import EmulatorWarning

YEARS = 86
DRIVER = series(BASE + np.linspace(0, 3.5, YEARS))
SHAPE = (12, 40)


def periods(values):
    """(..., years, lat, lon) to the means of four 20-year periods."""
    return values[..., -80:, :, :].reshape(*values.shape[:-3], 4, 20, -1).mean(-2, dtype="f8")


@pytest.fixture(scope="module")
def emu():
    return climate(YEARS, SHAPE).train()


@pytest.mark.parametrize(("name", "most"), [("tas", 0.16), ("pr", 0.105)])
def test_the_band_of_20_year_means_is_about_as_wide_as_the_truth(emu, name, most):
    fresh = climate(YEARS, SHAPE, warming=dict.fromkeys("abcdef", 3.5), seed=1).runs.values()
    truth = periods(np.array([run[name].values for run in fresh]))

    def outside(uncertainty):
        members = emu.generate(DRIVER, 100, seed=1, variables=name, uncertainty=uncertainty)
        low, high = np.quantile(periods(members[name].values), [0.05, 0.95], 0, method="weibull")
        return np.mean((truth < low) | (truth > high))

    assert outside(uncertainty=False) > 0.18
    assert 0.08 < outside(uncertainty=True) < most


def test_the_error_is_a_smooth_change_of_the_response_that_belongs_to_the_member(emu):
    own, shared = (emu.generate(DRIVER, 3, seed=1, uncertainty=u) for u in (True, False))
    error = (own.tas - shared.tas).values
    assert error.std() > 0.1 * SD
    assert np.abs(np.diff(error, axis=1)).mean() < 0.1 * error.std()
    assert abs(np.corrcoef(error[0].ravel(), error[1].ravel())[0, 1]) < 0.3
    window = emu.generate(DRIVER, [2], seed=1, years=(2050, 2060))
    assert_array_equal(window.tas[0], own.tas[2, 35:46])
    assert (own.attrs["uncertainty"], shared.attrs["uncertainty"]) == (1, 0)


def test_the_error_leaves_the_mean_rain_alone():
    emu = climate(30, (4, 6), dry=0.85).train()
    members = emu.generate(DRIVER, 400, seed=1).pr
    assert members.min() == 0
    assert float(members.mean() / emu.forced(DRIVER).pr.mean()) == pytest.approx(1, abs=0.02)


def test_a_model_of_format_1_has_no_such_error(request):
    old = emulator.load(request.path.parent / "data/format_1_annual.h5")
    driver = series(BASE + np.linspace(0, 3, 20))
    assert old.generate(driver, seed=1).identical(old.generate(driver, seed=1, uncertainty=False))


def changing(slope, **options):
    """Return a climate whose noise grows by `slope` per K in the south, and stays in the north."""
    data = climate(150, (8, 20), **options)
    still = climate(150, (8, 20), warming={"high": 0, "low": 0}, **options)
    for name, run in data.runs.items():
        steps = run.sizes["time"] // 150
        warming = np.repeat(data.global_mean[name].values - BASE, steps)[:, None, None]
        widening = slope * warming * (run.lat.values < 0)[:, None]
        calm = still.runs[name].tas
        noise = calm - calm.groupby("time.month").mean().sel(month=calm.time.dt.month)
        run.tas.values[:] += widening * noise.values
        factor = still.runs[name].pr / still.runs[name].pr.mean()
        run.pr.values[:] *= (1 + (1 + widening / 3) * (factor.values - 1)).clip(
            0.05
        ) / factor.values
    return data


def spread_at(emu, warming, name="tas"):
    """Return the residuals' standard deviation in the south and in the north."""
    driver = series(np.full(100, BASE + warming))
    values = emu.residuals(driver.year.values, 4, seed=1, driver=driver)[name].values
    return np.array([values[:, :, :4].std(), values[:, :, 4:].std()])


@pytest.mark.parametrize("slope", [-0.15, 0.3])
def test_a_true_change_of_spread_is_found_where_it_is(slope):
    emu = changing(slope).train()
    for warming in (0.3, 3.5):
        assert_allclose(spread_at(emu, warming), [SD * (1 + slope * warming), SD], rtol=0.14)
    fixed = changing(slope).train(spread="fixed")
    assert_array_equal(spread_at(fixed, 0.3), spread_at(fixed, 3.5))


def test_months_lend_each_other_strength():
    emu = changing(-0.15, monthly=True).train(variables=["tas"])
    assert_allclose(spread_at(emu, 3.5), [SD * (1 - 0.15 * 3.5), SD], rtol=0.08)


def test_factors_whose_spread_changes_still_average_one_and_stay_positive():
    emu = changing(-0.6).train()
    early, late = (spread_at(emu, warming, "pr")[0] for warming in (0.1, 3.9))
    assert late < 0.85 * early < 1.1 * RAIN_SPREAD
    for warming in (0.1, 3.9):
        driver = series(np.full(200, BASE + warming))
        factors = emu.residuals(driver.year.values, 10, seed=1, driver=driver).pr
        assert factors.min() >= 0
        assert float(factors.mean()) == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("monthly", [False, True])
def test_no_change_of_spread_is_invented(seed, monthly):
    emu = climate(80, (6, 8) if monthly else SHAPE, monthly=monthly, seed=seed).train()
    slopes = arrays_of(emu)["spread"][..., 1]
    assert np.sqrt(np.mean(slopes**2)) < 0.015  # per K; an unshrunk slope has an error of 0.06


def test_beyond_the_trained_range_the_spread_is_held():
    emu = changing(-0.15).train()
    with pytest.warns(EmulatorWarning, match="trained range"):
        assert_array_equal(spread_at(emu, 6), spread_at(emu, 60))


def test_the_known_pattern_is_still_the_mean_of_the_members(emu):
    members = emu.generate(DRIVER, 50, seed=1).tas
    change = members[:, -10:].mean(["member", "time", "lon"]) - members[:, :10].mean(
        ["member", "time", "lon"]
    )
    warming = float(DRIVER[-10:].mean() - DRIVER[:10].mean())
    assert_allclose(change, warming * pattern(members.lat), atol=0.35)
