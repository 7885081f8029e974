"""An adjusted emulator has the observed shape of rain, and places differ as they really do."""

from functools import cache

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from observed_climates import DRIVER, OBSERVED, RUN, trained
from scipy.spatial.distance import cdist

import emulator
from emulator.adjust import local
from emulator.adjust.surroundings import Blend
from emulator.model import eofs

TEN_YEARS = range(2001, 2011)
IS_MONSOON = (np.arange(12) >= 5) & (np.arange(12) < 9)
UNITS = {"tas": "K", "pr": "mm/day"}


def dataset(years, coords, **values):
    """Label values (years, 12, ...). `coords` are a grid's axes, or the places of stations."""
    time = xr.date_range(f"{years.start}", periods=12 * len(years), freq="MS", calendar="noleap")
    if isinstance(coords, dict):
        dims, shape = ("lat", "lon"), (len(coords["lat"]), len(coords["lon"]))
    else:
        dims, shape = ("site",), (len(coords),)
        coords = {"lat": ("site", coords[:, 0]), "lon": ("site", coords[:, 1])}
    fields = {
        name: (("time", *dims), array.reshape(-1, *shape).astype("f4"), {"units": UNITS[name]})
        for name, array in values.items()
    }
    return xr.Dataset(fields, {"time": time, **coords})


# The shape of each column. Every cell of this grid is another draw of the same climate.

GRID = {"lat": np.arange(5.0), "lon": np.arange(6.0)}


def gamma(shape, mean=2.0, dry=0.0):
    shape, mean, dry = (np.broadcast_to(given, 12)[:, None] for given in (shape, mean, dry))

    def draw(years, seed):
        random = np.random.default_rng(seed)
        size = (len(years), 12, 30)
        return mean * random.gamma(shape, 1 / shape, size) * (random.random(size) >= dry)

    return draw


def lognormal(years, seed):
    return 1.5 * np.exp(0.7 * np.random.default_rng(seed).standard_normal((len(years), 12, 30)))


def monsoon(early=0):
    is_wet = np.roll(IS_MONSOON, -early)
    return gamma(np.where(is_wet, 10, 0.4), np.where(is_wet, 8, 0.3))


NEARLY_DRY_JULY = gamma(np.where(np.arange(12) == 6, 0.1, 8), np.where(np.arange(12) == 6, 0.1, 2))
RAINS = {
    "a skewed ESM": (lognormal, gamma(1.5)),
    "a desert": (gamma(6), gamma(0.6, dry=0.1)),
    "a monsoon that the ESM lacks": (gamma(3), monsoon()),
    "a monsoon that comes early in the ESM": (monsoon(early=1), monsoon()),
    "a month that is nearly dry in the ESM": (NEARLY_DRY_JULY, gamma(8)),
}


@pytest.mark.parametrize("case", RAINS)
@pytest.mark.parametrize(("years", "slack"), [(OBSERVED, 0.15), (TEN_YEARS, 0.22)])
def test_rain_gets_the_true_distribution_in_each_month(case, years, slack):
    simulated, real = RAINS[case]
    esm = trained(dataset(RUN, GRID, pr=simulated(RUN, 1)))
    adjusted = esm.adjust(dataset(years, GRID, pr=real(years, 2)))
    made = adjusted.residuals(range(300), seed=1).pr.values.reshape(300, 12, -1)
    truth = real(range(300), 3)
    truth /= truth.mean((0, 2), keepdims=True)
    made, truth = (np.sort(x.transpose(0, 2, 1).reshape(-1, 12), 0) for x in (made, truth))
    assert_allclose(made.std(0), truth.std(0), slack)
    assert_allclose(made[-180:].mean(0), truth[-180:].mean(0), slack)  # the wettest 2%
    driest = [x[:1800].mean(0) for x in (made, truth)]  # the driest fifth
    assert_allclose(*driest, rtol=slack, atol=0.02)
    assert np.mean(made == 0) == pytest.approx(np.mean(truth == 0), abs=0.015)


def test_rain_that_fell_only_once_or_twice_stays_that_rare_and_that_size():
    esm = trained(dataset(RUN, GRID, pr=gamma(6)(RUN, 1)))
    real = gamma(1, dry=0.95)(OBSERVED, 2)
    real[:, 0] += 20  # so that the annual mean is no large bias
    made = esm.adjust(dataset(OBSERVED, GRID, pr=real)).generate(DRIVER, 20, 1, years=OBSERVED)
    made = made.pr.values.reshape(-1, 12, 30)[:, 1:]
    assert np.mean(made == 0) == pytest.approx(np.mean(real[:, 1:] == 0), abs=0.005)
    assert np.quantile(made[made > 0], 0.9) == pytest.approx(2 * np.log(10), rel=0.2)


@pytest.mark.parametrize("in_esm", [0.02, 5])
def test_a_month_whose_spread_is_far_off_in_the_esm_does_not_spoil_its_neighbours(in_esm):
    random = np.random.default_rng(0)
    sd = np.where(np.arange(12) == 2, in_esm, 1)[:, None]
    esm = trained(dataset(RUN, GRID, tas=280 + sd * random.normal(size=(len(RUN), 12, 30))))
    adjusted = esm.adjust(dataset(OBSERVED, GRID, tas=random.normal(281, 1, (30, 12, 30))))
    made = adjusted.residuals(range(200), seed=1).tas.values.reshape(200, 12, -1)
    assert_allclose(made.std((0, 2)), 1, 0.08)


# How places vary together. The truth is one random field, of which the ESM has means over cells.

COARSE = {"lat": np.arange(0.0, 10, 2), "lon": np.arange(0.0, 10, 2)}
FINE = {"lat": np.arange(1.25, 7, 0.5), "lon": np.arange(1.25, 7, 0.5)}
GAUGES = 3.2 + 1.6 * np.random.default_rng(0).random((8, 2))  # all within one cell
COUPLING = -0.6  # of temperature and the logarithm of rain


def points(grid):
    return np.stack(np.meshgrid(grid["lat"], grid["lon"], indexing="ij"), -1).reshape(-1, 2)


def true_correlation(places):
    return 0.9 * np.exp(-cdist(places, places) / 6) + 0.1 * np.eye(len(places))


def two_fields(covariance, years, seed):
    normals = np.random.default_rng(seed).standard_normal((2, len(years), 12, len(covariance)))
    heat, other = normals @ np.linalg.cholesky(covariance).T
    wet = COUPLING * heat + np.sqrt(1 - COUPLING**2) * other
    return {"tas": 280 + heat, "pr": 2 * np.exp(0.3 * wet)}


@cache
def coarse_esm():
    parts = points({"lat": np.arange(-0.75, 9, 0.5), "lon": np.arange(-0.75, 9, 0.5)})
    means = (cdist(points(COARSE), parts, "chebyshev") < 1) / 16
    covariance = means @ true_correlation(parts) @ means.T
    return trained(dataset(RUN, COARSE, **two_fields(covariance, RUN, seed=1)))


def observations(coords, years=OBSERVED):
    places = points(coords) if isinstance(coords, dict) else coords
    return dataset(years, coords, **two_fields(true_correlation(places), years, seed=2))


def series(emu, name):
    """Return residuals (places, steps), as logarithms for rain."""
    values = emu.residuals(range(250), seed=1, variables=name)[name].values.reshape(3000, -1).T
    return np.log(values) if name == "pr" else values


def assert_true_correlations(emu, places, slack, names=("tas", "pr")):
    distance = cdist(places, places)
    for name in names:
        miss = np.corrcoef(series(emu, name)) - true_correlation(places)
        for near, far in [(0, 0.6), (0.6, 1.5), (1.5, 3), (3, 9)]:
            pairs = (distance > near) & (distance <= far)
            assert not pairs.any() or abs(miss[pairs].mean()) < slack, (name, near)


@pytest.mark.parametrize("years", [OBSERVED, TEN_YEARS, range(1951, 2021)])
def test_gauges_in_one_cell_are_as_alike_as_the_real_ones(years):
    assert_true_correlations(coarse_esm().adjust(observations(GAUGES, years)), GAUGES, 0.04)


def test_many_fine_cells_are_too_and_the_model_is_no_larger_for_it():
    adjusted = coarse_esm().adjust(observations(FINE))
    assert_true_correlations(adjusted, points(FINE), 0.04)
    assert adjusted.sizes()["modes"] == coarse_esm().sizes()["modes"]
    tas, pr = series(adjusted, "tas"), series(adjusted, "pr")
    assert_allclose(tas.std(1), 1, 0.15)
    assert np.corrcoef(tas.ravel(), pr.ravel())[0, 1] == pytest.approx(COUPLING, abs=0.04)
    # What sets a place apart couples the variables too, and has no long memory.
    own_tas, own_pr = np.diff(tas, axis=0), np.diff(pr, axis=0)
    assert np.corrcoef(own_tas.ravel(), own_pr.ravel())[0, 1] == pytest.approx(COUPLING, abs=0.06)
    assert abs(np.corrcoef(own_tas[:, 12:].ravel(), own_tas[:, :-12].ravel())[0, 1]) < 0.15


def test_gaps_in_the_record_do_not_set_gauges_apart():
    observed = observations(GAUGES[:3])
    is_missing = np.random.default_rng(0).random(observed.tas.shape) < 0.08
    records = observed, observed.where(~is_missing)
    whole, with_gaps = (np.corrcoef(series(coarse_esm().adjust(one), "tas")) for one in records)
    assert_allclose(with_gaps, whole, atol=0.03)


def test_each_variable_gets_its_local_variability_from_its_own_record(tmp_path):
    observed = observations(GAUGES)
    coarse_esm().adjust(observed[["tas"]]).save(tmp_path / "first.h5")
    first = emulator.load(tmp_path / "first.h5")
    assert np.corrcoef(series(first, "pr")).min() > 0.9
    second = first.adjust(observed[["pr"]])
    assert_true_correlations(second, GAUGES, 0.04)
    assert_true_correlations(second.adjust(observed), GAUGES, 0.04)  # and never twice


def test_a_model_of_one_cell_gets_the_modes_that_its_gauges_need(tmp_path):
    mean = two_fields(np.ones((1, 1)), RUN, seed=1)
    box = {"lat": [2.0, 6.0], "lon": [2.0, 6.0]}
    esm = trained(dataset(RUN, box, **{k: np.repeat(v, 4, -1) for k, v in mean.items()}))
    esm.adjust(observations(GAUGES)).save(tmp_path / "model.h5")
    adjusted = emulator.load(tmp_path / "model.h5")
    assert_true_correlations(adjusted, GAUGES, 0.03)
    assert_true_correlations(adjusted.reduce(tolerance=0.05), GAUGES, 0.03)


def test_an_annual_model_gets_local_variability_too():
    run = dataset(RUN, COARSE, **two_fields(np.eye(25), RUN, seed=1))[["tas"]]
    observed = observations(GAUGES, range(1951, 2021))[["tas"]]
    made = trained(run, frequency="annual").adjust(observed).residuals(range(1000), seed=1).tas
    real = observed.tas.coarsen(time=12).mean()
    assert_allclose(np.corrcoef(made.values[0].T), np.corrcoef(real.values.T), atol=0.1)


def test_mixed_loadings_are_the_plain_sum_packed():
    random = np.random.default_rng(0)
    patterns = random.standard_normal((2, 5, 45), "f4")
    blend = Blend(random.integers(0, 5, (7, 4)), random.dirichlet(np.ones(4), 7))
    found = local.Local(random.random((2, 7), "f4"), random.random((2, 7, 3), "f4") / 3)
    carriers = np.array([44, 40, 43])
    mixed = eofs.Loadings(np.empty((2, 7, 45), "i2"), np.empty((2, 7, 1), "f4"))
    local.mix(patterns, blend, found, carriers, eofs.loading_step(0.02, 45), mixed)

    def unit(rows):
        return rows / np.linalg.norm(rows, axis=-1, keepdims=True)

    plain = unit((patterns[:, blend.sources] * blend.weights[..., None]).sum(2))
    plain *= found.slope[..., None]
    plain[..., carriers] += found.remainders
    expected = eofs.pack_loadings(unit(plain).reshape(14, 45), 0.02)
    assert_array_equal(mixed.steps.reshape(14, 45), expected.steps)
    assert_allclose(mixed.scale.ravel(), expected.scale.ravel(), 1e-6)


def test_a_lone_site_and_far_ones_follow_the_esm_alone():
    esm = series(coarse_esm(), "tas")
    for places in ([[4.0, 4.0]], [[4.0, 4.0], [0.3, 8.0]]):
        site = series(coarse_esm().adjust(observations(np.array(places))), "tas")[0]
        by_month = [np.corrcoef(site[month::12], esm[12, month::12])[0, 1] for month in range(12)]
        assert min(by_month) > 0.99999


def test_the_bits_depend_on_neither_threads_nor_region_nor_window():
    wide = {"lat": np.linspace(1, 7, 20), "lon": np.linspace(1, 7, 30)}  # more than one block
    observed = observations(wide, TEN_YEARS)[["pr"]]
    esm = coarse_esm().reduce(variables="pr")
    adjusted = esm.adjust(observed, threads=1)
    assert esm.adjust(observed, threads=3).hash == adjusted.hash
    whole = adjusted.generate(DRIVER, [2], seed=1, years=(2040, 2060)).pr
    part = adjusted.generate(DRIVER, [2], seed=1, years=(2050, 2051), region=(2, 3, 4, 5)).pr
    assert_array_equal(part, whole.sel(part.drop_vars("member").indexes))
