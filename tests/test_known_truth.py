"""Ensembles have the statistics of the process that made the training data."""

import climates
import numpy as np
import pytest
import xarray as xr
from climates import BASE, climate, series
from numpy.testing import assert_allclose, assert_array_equal

from emulator import EmulatorError, EmulatorWarning

DRIVER = series(BASE + np.linspace(0, 3.5, 60))


def correlation(a, b):
    """Pool all cells, which follow the same process."""
    both = np.isfinite(a + b)
    return np.corrcoef(a[both], b[both])[0, 1]


@pytest.fixture(scope="module", params=[(8, 40), (9, 20)], ids=["more cells", "more samples"])
def noise(request):
    """The Gaussian parts of tas and pr, (member, time, lat, lon), after training on 400 years."""
    found = climate(200, request.param).train().residuals(range(2001, 2101), members=20, seed=1)
    return found.tas.values, np.log(found.pr.values.clip(1e-3))


def test_variance(noise):
    tas, log_pr = noise
    assert abs(tas.mean()) < 0.03
    assert tas.std() == pytest.approx(climates.SD, rel=0.03)
    assert log_pr.std() == pytest.approx(climates.RAIN_SPREAD, rel=0.03)
    assert np.exp(log_pr).mean() == pytest.approx(1, abs=0.01)


def test_memory(noise):
    for values in noise:
        for lag in (1, 2):
            found = correlation(values[:, lag:], values[:, :-lag])
            assert found == pytest.approx(climates.LAG_1**lag, abs=0.04)


def test_correlation_in_space(noise):
    for values in noise:
        for step in (1, 3):
            found = correlation(values[..., step:], values[..., :-step])
            assert found == pytest.approx(climates.NEIGHBOURS**step, abs=0.04)
        assert abs(correlation(values[:, :, 1:], values[:, :, :-1])) < 0.05


def test_correlation_between_variables_and_none_between_members(noise):
    tas, log_pr = noise
    assert correlation(tas, log_pr) == pytest.approx(climates.COUPLING, abs=0.03)
    assert abs(correlation(tas[1:], tas[:-1])) < 0.03


def test_december_stays_tied_to_january():
    emu = climate(100, (2, 20), monthly=True).train()
    tas = emu.residuals(range(2001, 2051), members=20, seed=1).tas.values
    for month in (5, 11):
        found = correlation(tas[:, month:-1:12], tas[:, month + 1 :: 12])
        assert found == pytest.approx(climates.LAG_1, abs=0.05)


def test_three_dry_months_in_ten_come_back(monthly):
    trained, made = monthly.training_data().pr, monthly.generate(DRIVER, members=40, seed=1).pr
    land = trained.isel(sample=0, month=0).notnull().values
    trained, made = trained.values[..., land], made.values[..., land].reshape(-1, 12, land.sum())
    assert made.min() == 0  # neither negative nor NaN
    assert (made == 0).mean() == pytest.approx(0.3, abs=0.015)
    assert (made == 0).mean() == pytest.approx((trained == 0).mean(), abs=0.004)
    assert_allclose((made == 0).mean(0), (trained == 0).mean(0), atol=0.06)


def test_rain_is_never_negative_even_far_outside_the_trained_range(monthly):
    with pytest.warns(EmulatorWarning, match="extrapolated"):
        found = monthly.generate(series(np.linspace(250, 330, 100)), 5, 1, layout="cells")
    assert found.pr.values.min() == 0
    assert np.isfinite(found.to_dataarray()).all()


def test_500_years_from_85():
    emu = climate(85, (4, 20), warming={"only": 4}).train()
    tas = emu.residuals(range(2001, 2501), members=10, seed=1).tas.values
    assert_allclose(tas.reshape(10, 5, -1).std((0, 2)), climates.SD, rtol=0.08)
    for lag in (85, 170):  # the record does not come round again
        assert abs(correlation(tas[:, lag:], tas[:, :-lag])) < 0.02


def test_constant_zero_and_nearly_dry_cells():
    data = climate(40, (2, 4))
    for run in data.runs.values():
        tas, pr = run.tas.values, run.pr.values
        tas[:, 0, 0], pr[:, 0, 0], pr[:, 0, 1], pr[:, 0, 2] = 271.35, 0, 2e-5, 0
        tas[:, 0, 1] = np.where(np.arange(40) % 3, 300, np.nextafter(np.float32(300), 301))
    data.runs["high"].pr.values[-1, 0, 2] = 8e-4
    found = data.train().generate(DRIVER, 300, seed=1, uncertainty=False).isel(lat=0)
    assert_array_equal(found.tas[..., 0], np.float32(271.35))
    assert_array_equal(found.tas[..., 1].std("member", dtype="f8"), 0)
    assert_array_equal(found.pr[..., 0], 0)
    assert_allclose(found.pr[..., 1], 2e-5, rtol=1e-6)
    one_shower = found.pr.values[..., 2]
    assert (one_shower > 0).mean() == pytest.approx(1 / 80, rel=0.2)
    assert one_shower.mean() == pytest.approx(8e-4 / 80, rel=0.2)
    assert one_shower.max() < 3 * 8e-4


@pytest.mark.parametrize("shape", [(2, 2), (6, 8)], ids=["more samples", "more cells"])
def test_nothing_varies_at_all(shape):
    data = climate(40, shape, warming={"only": 4})
    run = data.runs["only"]
    run.tas.values[:] = data.global_mean["only"].values[:, None, None]
    run.pr.values[:] = 0
    emu = data.train().reduce(knots=16, tolerance=0.1)
    found = emu.generate(DRIVER, members=2, seed=1)
    assert abs(found.tas - DRIVER.values[:, None, None]).max() < 1e-4
    assert_array_equal(found.pr, 0)


def test_fields_are_the_forced_response_and_the_residuals(monthly):
    fields, forced = monthly.generate(DRIVER, 2, 1, uncertainty=False), monthly.forced(DRIVER)
    residuals = monthly.residuals(DRIVER.year.values, 2, seed=1, driver=DRIVER)
    xr.testing.assert_allclose(fields.tas, residuals.tas + forced.tas, rtol=3e-7, atol=0)
    xr.testing.assert_allclose(fields.pr, residuals.pr * forced.pr, rtol=1e-6, atol=0)


def test_short_records_are_warned_about_or_refused():
    with pytest.warns(EmulatorWarning, match="only 10 distinct years"):
        emu = climate(10, warming={"only": 1}).train()
    assert np.isfinite(emu.residuals(range(2001, 2051), seed=1).to_dataarray()).all()
    with pytest.raises(EmulatorError, match="10"):
        climate(9, warming={"only": 1}).train()


@pytest.mark.parametrize(
    "setting",
    [
        {"knots": 8},
        {"knots": 64.5},
        {"tolerance": 0},
        {"tolerance": np.nan},
        {"tolerance": 1e-5},
        {"tolerance": 0.6},
        {"response": "cubic"},
        {"smoothing": 2},
        {"spread": "wide"},
        {"threads": 0},
    ],
    ids=str,
)
def test_settings_that_cannot_work_are_refused(setting):
    with pytest.raises(EmulatorError, match=next(iter(setting))):
        climate().train(**setting)


@pytest.mark.filterwarnings("ignore:.*trained range:emulator.EmulatorWarning")
def test_fahrenheit_extrapolates_as_kelvin_does():
    data, driver = climate(), series([BASE + 9])
    expected = data.train().forced(driver).tas
    for run in data.runs.values():
        run["tas"] = (1.8 * run.tas - 459.67).assign_attrs(units="degrees Fahrenheit")
    found = data.train().forced(driver, units={"tas": "K"}).tas
    np.testing.assert_allclose(found, expected, atol=1e-3)
