"""The tuned path against the slow, obvious one in reference.py."""

from types import SimpleNamespace

import numpy as np
import pytest
import reference
from climates import BASE, climate, series
from numpy.testing import assert_allclose

from emulator import EmulatorWarning

YEARS, HISTORY, TOLERANCE = 35, 10, 0.002
CASES = {
    "more columns than samples": {"shape": (8, 12), "land": True},
    "more samples than columns": {"shape": (2, 3)},
    "monthly and often dry": {"shape": (2, 3), "monthly": True, "dry": 0.3},
}


def matrix(data, years):
    """Return (years, columns), without the ocean."""
    values = np.hstack([data[name].values.reshape(years, -1) for name in ("tas", "pr")])
    return values[:, ~np.isnan(values[0])].astype("f8")


@pytest.fixture(scope="module", params=CASES)
def pair(request):
    """Both versions, trained on two runs with a shared history, a curve and a rough mean."""
    data, length = climate(YEARS, history=HISTORY, **CASES[request.param]), HISTORY + YEARS
    weather = np.random.default_rng(0).normal(0, 0.1, length)
    for name, run in data.runs.items():
        warming = np.repeat(data.global_mean[name].values - BASE, run.sizes["time"] // length)
        run["tas"].values[:, 0] += 0.4 * warming[:, None] ** 2
        data.global_mean[name].values += weather
    high, low = (matrix(run, length) for run in data.runs.values())
    runs = [list(range(length)), [*range(HISTORY), *range(length, length + YEARS)]]
    months = run.sizes["time"] // length
    values = np.vstack([high, low[HISTORY:]]).reshape(length + YEARS, 2, months, -1)
    means = [mean.values for mean in data.global_mean.values()]
    slow = reference.Model(values, [False, True], runs, means, smoothing=30)
    fast = data.train(tolerance=TOLERANCE, smoothing=30, response="quadratic", spread="fixed")
    return SimpleNamespace(fast=fast, slow=slow, runs=runs)


def test_predictor(pair):
    for found, samples in zip(pair.fast.runs.values(), pair.runs, strict=True):
        assert_allclose(found, pair.slow.g[samples], rtol=0, atol=1e-9)


def test_forced_response_inside_and_outside_the_trained_range(pair):
    driver = BASE + np.linspace(-3, 9, 50)
    with pytest.warns(EmulatorWarning, match="leaves the trained range"):
        found = matrix(pair.fast.forced(series(driver)), 50)
    assert_allclose(found, pair.slow.forced(driver), rtol=1e-6)


def test_training_residuals(pair):
    found = matrix(pair.fast.training_residuals(), pair.slow.samples)
    assert_allclose(found.T, [column.residuals for column in pair.slow.columns], atol=5e-5)


def assert_within_packing(found, expected, spread):
    """A score that rounding carries across the dry edge jumps, so leave those few out."""
    jumped = (found == 0) != (expected == 0)
    error = np.where(jumped, 0, found - expected) / spread
    assert jumped.mean() < 0.002
    assert np.sqrt(np.mean(error**2)) < 3 * TOLERANCE
    assert np.abs(error).max() < 0.1


def test_residuals(pair):
    years = range(1990, 2110)
    expected = pair.slow.residuals(7, 3, years)
    found = matrix(pair.fast.residuals(years, members=[3], seed=7), len(years))
    assert_within_packing(found, expected, expected.std(0))


def test_fields(pair):
    years, driver = range(2015, 2101), BASE + np.linspace(0.2, 3.5, 86)
    expected = pair.slow.generate(driver, 7, 3, years)
    found = matrix(pair.fast.generate(series(driver), [3], 7, uncertainty=False), len(years))
    assert_within_packing(found, expected, (expected - pair.slow.forced(driver)).std(0))
