"""The forced response: its shape, its rules for dry columns, and what it does beyond the data."""

import numpy as np
import pandas as pd
import pytest
import reference
import xarray as xr
from climates import BASE, RAIN, RAIN_SLOPE, RAIN_SPREAD, climate, pattern, series
from numpy.testing import assert_allclose, assert_array_equal
from shared_data import SHARED, needs_shared

import emulator
from emulator.core.smoothing import smooth
from emulator.core.variables import ADDITIVE, RATIO
from emulator.model.header import marginal_for
from emulator.model.predictors import Warming
from emulator.model.response import Design
from emulator.model.settings import Settings

G = BASE + np.linspace(0, 3, 100)
WARMING = G - BASE


def fit(columns, ratio=False, quadratic=True, g=G):
    """Return the stored coefficients, and the response as a function of the global mean."""
    values = np.atleast_2d(columns).T.astype("f4")
    warming = Warming.fit(g, curved=quadratic)
    design = Design(warming.terms(g), np.arange(len(g)) - 1)
    settings = Settings(response="quadratic" if quadratic else "linear", spread="fixed")

    def marginal(prior):
        return marginal_for(RATIO if ratio else ADDITIVE, len(g), 2, prior)

    rules = marginal(0).rules(values[:, None], design, settings)
    found = marginal(0).fit(values, rules).columns
    return (
        found.response.stored(),
        lambda at, prior=0: marginal(prior).forced(found, None, warming.terms(at)),
    )


@pytest.mark.parametrize(("years", "span"), [(120, 50), (120, 31), (20, 50), (12, 5)])
def test_smoothing_is_a_local_line_with_tricube_weights(years, span):
    values = np.random.default_rng(0).normal(BASE, 1, years)
    assert_allclose(smooth(values, span), reference.smooth(values, span), rtol=0, atol=1e-9)
    assert_array_equal(smooth(values, 0), values)


def test_a_clear_curve_is_kept_unless_a_line_is_asked_for():
    values = 5 + 2 * WARMING - 0.5 * WARMING**2
    assert_allclose(fit(values)[1](G)[:, 0], values, atol=1e-5)
    line = np.polyval(np.polyfit(WARMING, values, 1), WARMING)
    assert_allclose(fit(values, quadratic=False)[1](G)[:, 0], line, atol=1e-5)


def test_a_curve_that_is_only_noise_is_mostly_dropped():
    found, _ = fit(np.random.default_rng(1).normal(size=(2000, len(G))))
    assert (found[:, 1] != 0).all()
    assert (found[:, 2] == 0).mean() == pytest.approx(0.69, abs=0.04)  # P(|t| < 1)


def test_a_drying_response_stays_positive():
    _, at = fit(1 - 0.33 * WARMING, ratio=True)
    values = at(BASE + np.linspace(0, 50, 5001))[:, 0]
    assert values.min() > 0
    assert -0.0034 < np.diff(values).min() <= np.diff(values).max() < 0  # and does not jump


@pytest.mark.parametrize(
    ("wet_years", "has_trend"), [(0, False), (1, False), (19, False), (21, True)]
)
def test_a_sparse_column_gets_a_constant_response(wet_years, has_trend):
    values = (np.arange(len(G)) >= len(G) - wet_years) * RAIN
    found = fit(values, ratio=True)[1](BASE + np.linspace(-2, 8, 11))
    assert (np.ptp(found) > 0) == has_trend
    assert has_trend or found[0, 0] == pytest.approx(values.mean(), rel=1e-6, abs=0)


@pytest.mark.parametrize("prior", [0, 1])
def test_beyond_the_trained_range_the_slope_leans_on_its_prior(prior):
    values = 2 * WARMING + WARMING**2
    found = fit(values)[1](BASE + np.array([-2.0, 0, 3, 5]), prior)[:, 0]
    trust = 3**2 / (3**2 + 1.5**2)
    slope = trust * np.polyfit(WARMING, values, 1)[0] + (1 - trust) * prior
    assert_allclose(found, [-2 * slope, 0, 15, 15 + 2 * slope], atol=1e-5)


def test_two_levels_of_warming_give_a_line():
    g = np.repeat([BASE, BASE + 2.3], [40, 60])
    found, _ = fit(1.5 * g + np.random.default_rng(2).normal(0, 0.01, 100), g=g)
    assert_allclose(found[0, 1:], [1.5, 0], rtol=0.01)


def test_a_control_run_warms_with_the_globe_and_keeps_its_rain():
    emu = climate(40, (2, 3), warming={"control": 0}).train()
    with pytest.warns(emulator.EmulatorWarning, match="extrapolated"):
        forced = emu.forced(series([BASE, BASE + 2]))
    assert_allclose(forced.tas.diff("time"), 2, atol=1e-4)
    assert_array_equal(forced.pr.diff("time"), 0)


def test_the_known_pattern_is_recovered(annual):
    forced = annual.forced(series([BASE + 0.5, BASE + 3.5]))
    per_kelvin = forced.diff("time").squeeze() / 3
    assert_allclose(per_kelvin.tas.mean("lon"), pattern(forced.lat), atol=0.2)
    rain_slope = RAIN * np.exp(RAIN_SPREAD**2 / 2) * RAIN_SLOPE
    assert float(per_kelvin.pr.mean()) == pytest.approx(rain_slope, rel=0.15)


def monthly_rain(mean, per_kelvin, shape):
    """Train on noisy rain, given by calendar month. Return the forced change per K, by month."""
    data = climate(150, (8, 10), monthly=True, warming={"run": 4})
    run = data.runs["run"]
    warming = (data.global_mean["run"].values - BASE)[:, None]
    expected = mean * (1 + per_kelvin * warming)
    noise = np.random.default_rng(0).gamma(shape, 1 / shape, (8, 10, 150, 12))
    run.pr.values[:] = RAIN * (expected * noise).reshape(80, -1).T.reshape(run.pr.shape)
    rain = data.train().forced(series([BASE, BASE + 4])).pr.mean(["lat", "lon"]).values
    return (rain[12:] - rain[:12]) / 4 / (RAIN * mean)


@pytest.mark.parametrize("per_kelvin", [-0.04, 0.02])
def test_a_change_of_rain_that_no_month_can_prove_is_kept(per_kelvin):
    found = monthly_rain(np.ones(12), per_kelvin, shape=2)
    assert found.mean() == pytest.approx(per_kelvin, abs=0.003)


def test_a_dry_season_follows_its_year_and_a_clear_departure_is_kept():
    is_wet = np.arange(12) >= 4
    per_kelvin = np.where(np.arange(12) < 10, -0.05, 0.15)
    found = monthly_rain(np.where(is_wet, 1, 0.01), per_kelvin, np.where(is_wet, 20, 0.05))
    assert found[is_wet].mean() == pytest.approx(0, abs=0.003)
    assert_allclose(found[is_wet], per_kelvin[is_wet], atol=0.012)
    assert_allclose(found[~is_wet], 0, atol=0.012)


@needs_shared
def test_a_line_in_the_unsmoothed_mean_is_fldgens_pattern():
    files = (SHARED / "data" / "cesm2-annual").glob("tas_*_r1i1p1f1_*.nc")
    emu = emulator.train(list(files), response="linear", smoothing=0)
    trained = xr.concat(emu.runs.values(), "year")
    g = np.linspace(float(trained.min()), float(trained.max()), 20)
    fldgen = pd.read_csv(SHARED / "skill" / "fldgen_pattern.csv")
    found = emu.forced(series(g)).tas.sel(
        lat=xr.DataArray(fldgen.lat), lon=xr.DataArray(fldgen.lon), method="nearest"
    )
    expected = g[:, None] * fldgen.slope.values + fldgen.intercept.values
    assert np.abs(found.values - expected).max() < 0.001
