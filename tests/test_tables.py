"""Quantile tables on arrays: packing, tails and the dry rule."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtr, ndtri

from emulator.interp import tables
from emulator.model.marginals import LEVELS_PER_SD, Differences, Factors, SometimesDry

SAMPLES, COLUMNS = 200, 40
EVERY_P = tables.plotting_positions(20_000)[:, None]


def draw(kind, seed=0):
    """Return sorted residuals (columns, samples)."""
    random, shape = np.random.default_rng(seed), (COLUMNS, SAMPLES)
    values = {
        "normal": random.normal(0, np.geomspace(1e-6, 1e6, COLUMNS)[:, None], shape),
        "heavy": random.standard_t(2, shape),
        "rounded": random.normal(0, 2, shape).round(),
        "wet": random.gamma(4, 1 / 4, shape),
        "desert": random.gamma(0.1, 10, shape) + 1e-12,
        "dry": random.gamma(1, 1, shape)
        * (np.arange(SAMPLES) >= np.linspace(1, SAMPLES - 1, COLUMNS)[:, None]),
    }
    return np.sort(values[kind]).astype("f4")


def marginal(ratio):
    return Factors(SAMPLES) if ratio else Differences(SAMPLES, coefficients=2, expected_slope=0)


def unpack(packed, ratio):
    return marginal(ratio).distribution(packed, tables.knot_scores(SAMPLES, packed.levels.shape[1]))


def fitted(kind, knots=64):
    ratio = kind in ("wet", "desert", "dry")
    return unpack(marginal(ratio).tabulate(draw(kind), knots), ratio)


def knots_of(table):
    return getattr(table, "wet", table).x


def everywhere(table, p=EVERY_P):
    return table.quantile(np.broadcast_to(p, (len(p), len(knots_of(table)))))


def test_knots_are_even_in_score_and_end_one_step_beyond_the_record():
    y = tables.knot_scores(SAMPLES, 32)
    assert_allclose(np.diff(y), y[1] - y[0], rtol=1e-5)
    assert_allclose(ndtr(y[[1, -2]]), [0.5 / SAMPLES, 1 - 0.5 / SAMPLES], rtol=1e-5)


def test_additive_knots_are_sample_quantiles_at_any_scale():
    ordered, table = draw("normal"), fitted("normal")
    scores = ndtri(tables.plotting_positions(SAMPLES))
    expected = [np.interp(table.y[1:-1], scores, column) for column in ordered]
    error = np.abs(table.x[:, 1:-1] - expected) / ordered.std(1, keepdims=True)
    assert error.max() < 0.55 / LEVELS_PER_SD


def test_extremes_beyond_the_record_occur():
    ordered, values = draw("heavy"), everywhere(fitted("heavy"))
    assert (values[0] < ordered[:, 0]).all()
    assert (values[-1] > ordered[:, -1]).all()


@pytest.mark.parametrize("knots", [16, 64, 256])
@pytest.mark.parametrize("kind", ["normal", "heavy", "rounded", "wet", "desert", "dry"])
def test_quantile_undoes_cdf_wherever_the_table_rises_and_is_wet(kind, knots):
    table, random = fitted(kind, knots), np.random.default_rng(1)
    low, high = knots_of(table)[:, :-1].T.astype("f8"), knots_of(table)[:, 1:].T.astype("f8")
    values = low + random.uniform(0.01, 0.99, low.shape) * (high - low)
    p = table.cdf(values)
    usable = high > low
    if isinstance(table, SometimesDry):
        usable &= (values > table.least_wet) & (p > table.dry_share)
    assert usable.mean() > 0.1
    error = np.abs(table.quantile(p) - values) / np.ptp(knots_of(table), axis=1)
    assert error[usable].max() < 1e-9
    assert (np.diff(p, axis=0) >= 0).all()
    assert (np.diff(everywhere(table, EVERY_P[::20]), axis=0) >= 0).all()


def test_cdf_at_a_tie_is_its_upper_edge():
    table = fitted("rounded", 256)
    tie = np.median(table.x, 1)
    last = (table.x <= tie[:, None]).sum(1) - 1
    assert ((table.x == tie[:, None]).sum(1) > 5).mean() > 0.9
    on_it = table.x[np.arange(COLUMNS), last] == tie
    assert_allclose(table.cdf(tie[None])[0, on_it], ndtr(table.y[last[on_it]]), rtol=1e-6)


@pytest.mark.parametrize("kind", ["wet", "desert", "dry"])
def test_factors_average_one_before_and_after_thinning(kind):
    packed = Factors(SAMPLES).tabulate(draw(kind), 64)
    thinned = Factors(SAMPLES).thin(packed, tables.knot_scores(SAMPLES, 64), 16)
    for each in (packed, thinned):
        values = everywhere(unpack(each, ratio=True))
        assert values.min() >= 0
        assert_allclose(values.mean(0), 1, atol=0.01)


@pytest.mark.parametrize("knots", [16, 64])
def test_the_dry_share_is_exact(knots):
    table, share = fitted("dry", knots), (draw("dry") == 0).mean(1)
    assert_array_equal((everywhere(table) == 0).mean(0), share)
    assert_array_equal(table.cdf(np.zeros((1, COLUMNS)))[0], share)
    assert_array_equal(table.cdf(np.full((1, COLUMNS), -1e-9)), 0)


def test_packing_makes_no_desert_falsely_dry():
    within_the_record = tables.plotting_positions(SAMPLES)[1:, None]
    assert everywhere(fitted("desert"), within_the_record).min() > 0


@pytest.mark.parametrize(("value", "ratio"), [(0, False), (0, True), (1, True)])
def test_a_constant_column_gets_a_flat_table(value, ratio):
    table = unpack(marginal(ratio).tabulate(np.full((1, SAMPLES), value, "f4"), 64), ratio)
    assert_allclose(everywhere(table), value, rtol=1e-6)
    assert_array_equal(table.cdf(np.array([[value - 0.1], [value + 0.1]])), [[0], [1]])


@pytest.mark.parametrize("kind", ["normal", "dry"])
def test_nan_stays_nan_and_infinities_are_certain(kind):
    table = fitted(kind)
    p = table.cdf(np.tile([[np.nan], [-np.inf], [np.inf]], COLUMNS))
    assert_array_equal(p, np.tile([[np.nan], [0], [1]], COLUMNS))
    values = table.quantile(p)
    assert np.isnan(values[0]).all()
    assert not np.isnan(values[1:]).any()
