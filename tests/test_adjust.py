"""An adjusted emulator has the observed climate and the ESM's change, against a known truth."""

from functools import cache

import numpy as np
import pytest
import xarray as xr
from internals import store_of
from observed_climates import (
    DRIVER,
    LAT,
    LON,
    OBSERVED,
    assert_same_climate,
    by_month,
    esm_run,
    forced_climate,
    in_months,
    local_warming,
    stations,
    trained,
    world,
)

import emulator

LATE = range(2071, 2101)
FINE_LAT = np.arange(39.0, 50)
FINE_LON = np.arange(-5.0, 10, 2)


@pytest.fixture(scope="module")
def esm():
    return trained(esm_run())


@pytest.fixture(scope="module")
def observed():
    return world(OBSERVED, seed=2, sd=1.6, rain_sd=0.5, calendar="standard")


@pytest.fixture(scope="module")
def adjusted(esm, observed):
    return esm.adjust(observed)


@pytest.fixture(scope="module")
def members(adjusted):
    return adjusted.generate(DRIVER, 1000, seed=1, years=OBSERVED)


@cache
def change(emu):
    early = forced_climate(emu)
    late = forced_climate(emu, LATE)
    return (late - early).assign(pr=late.pr / early.pr - 1)


def spread(data):
    """Return the standard deviation of each variable around its monthly climate."""
    return in_months(data).var("year", ddof=1).mean() ** 0.5


def test_the_ensemble_has_the_observed_climate(esm, adjusted, members, observed):
    assert abs(forced_climate(esm).tas - by_month(observed).tas).max() > 2
    assert_same_climate(forced_climate(adjusted), by_month(observed), kelvin=1e-3, share=1e-3)
    assert_same_climate(by_month(members), by_month(observed))


def test_the_ensemble_has_the_observed_spread(members, observed):
    ratio = spread(members.isel(member=slice(50))) / spread(observed)
    for name in ratio.data_vars:
        assert float(ratio[name]) == pytest.approx(1, abs=0.06), name


def test_a_spread_that_differs_by_chance_is_mostly_left_alone(esm):
    sizes = esm.adjust(world(OBSERVED, seed=3)).adjustment()
    # Unshrunk and unpooled, they would be 0.15 and 0.18. Rain takes the observed table, pooled.
    assert np.sqrt((np.log(sizes.tas_spread) ** 2).mean()) < 0.07
    assert np.sqrt((np.log(sizes.pr_spread) ** 2).mean()) < 0.13


def test_the_change_with_warming_is_kept(esm, adjusted):
    for name in ("tas", "tasmin", "tasmax", "pr"):
        np.testing.assert_allclose(change(adjusted)[name], change(esm)[name], 2e-3, 1e-4)
    assert float(change(adjusted).hurs.mean() / change(esm).hurs.mean()) == pytest.approx(
        1, abs=0.2
    )


def test_order_and_limits_hold(adjusted):
    made = adjusted.generate(DRIVER, 20, seed=1)
    assert (made.tasmin <= made.tas).all() and (made.tas <= made.tasmax).all()
    assert made.pr.min() >= 0
    assert 0 <= made.hurs.min() <= made.hurs.max() <= 100


def test_the_fits_error_vanishes_in_the_observed_years_and_grows_from_there(adjusted):
    drawn = adjusted.generate(DRIVER, 30, seed=1, variables="tas").tas
    shared = adjusted.generate(DRIVER, 30, seed=1, variables="tas", uncertainty=False).tas
    error = drawn - shared
    assert abs(in_months(error.sel(time=slice("1981", "2010"))).mean("year")).max() < 1e-3
    assert in_months(error.sel(time=slice("2071", "2100"))).mean("year").std() > 0.1


def test_members_still_differ_by_their_weather(members):
    means = in_months(members.tas).mean("year")
    assert float(means.std("member").mean()) == pytest.approx(1.6 / np.sqrt(30), rel=0.15)


def test_a_finer_grid_takes_the_change_and_patterns_of_the_cells_around(esm):
    fine = world(OBSERVED, FINE_LAT, FINE_LON % 360, seed=4)[["tas", "pr"]]
    result = esm.adjust(fine)
    assert_same_climate(forced_climate(result), by_month(fine), 1e-3, 1e-3)
    between = change(esm).tas.interp(lat=FINE_LAT.clip(40, 48), lon=FINE_LON.clip(-4, 8))
    np.testing.assert_allclose(change(result).tas, between, atol=0.01)

    noise = result.residuals(range(200), seed=1).tas
    assert float(noise.std()) == pytest.approx(1, abs=0.07)  # blending has not narrowed it
    corner = noise.isel(lat=1, lon=0)
    assert float(xr.corr(corner, noise.isel(lat=2, lon=0))) == pytest.approx(0.64, abs=0.08)


def test_blended_loadings_keep_their_products_exact(esm):
    store = store_of(esm.adjust(world(OBSERVED, FINE_LAT, FINE_LON, seed=4)))
    lengths = np.linalg.norm(store.take("loadings", None, None).astype("f8"), axis=-1)
    longest_weights = (np.sqrt(store.header.modes) + 8) / store.header.weight_step
    assert lengths.max() * longest_weights <= 2**24
    np.testing.assert_allclose(lengths * store.take("loading_scale", None, None)[..., 0], 1, 1e-6)


@pytest.mark.parametrize("as_list", [False, True])
def test_stations_get_the_true_local_warming(as_list):
    run = esm_run(sd=0.01)[["tas"]]
    if as_list:
        run = run.stack(cell=["lat", "lon"]).reset_index("cell")
    at = stations(world(OBSERVED, [41.0, 44.0, 46.5], [-3.0, 0.0, 6.0], seed=5)[["tas"]])
    result = trained(run).adjust(at)
    assert list(result.forced(DRIVER).station.values) == ["S0", "S1", "S2"]
    assert_same_climate(forced_climate(result), by_month(at), 1e-3)
    warming = float(DRIVER.sel(year=list(LATE)).mean() - DRIVER.sel(year=list(OBSERVED)).mean())
    found = (forced_climate(result, LATE) - forced_climate(result)).tas.mean("month") / warming
    np.testing.assert_allclose(found, local_warming(at.lat, at.lon), rtol=0.07 if as_list else 2e-3)


def test_unobserved_variables_are_named_and_keep_their_bits(esm, observed, caplog):
    result = esm.adjust(observed[["tas"]])
    for text in (caplog.text, repr(result)):
        assert "hurs, pr: not observed, and so left unadjusted" in text
        assert "tasmax, tasmin: not observed, and so only moved" in text
    before = esm.generate(DRIVER, 2, seed=1)
    after = result.generate(DRIVER, 2, seed=1)
    for name in ("pr", "hurs"):
        np.testing.assert_array_equal(after[name], before[name])
    np.testing.assert_allclose(after.tasmax - after.tas, before.tasmax - before.tas, atol=1e-4)


@pytest.mark.parametrize("names", [["tasmin", "tasmax"], ["tasmax"]])
@pytest.mark.parametrize("hidden", [False, True])
def test_extremes_without_their_mean(esm, observed, names, hidden):
    model = esm.reduce(variables=names) if hidden else esm
    result = model.adjust(observed[names])
    assert_same_climate(forced_climate(result), by_month(observed[names]), 1e-3)
    for name in names:
        early, late = (forced_climate(result, years)[name] for years in (OBSERVED, LATE))
        np.testing.assert_allclose(late - early, change(esm)[name], 2e-3)
    ratio = spread(result.generate(DRIVER, 20, seed=1, years=OBSERVED)) / spread(observed)
    assert float(ratio.tasmax) == pytest.approx(1, abs=0.08)


def test_reducing_before_or_after_is_the_same(esm, observed, adjusted):
    first = esm.reduce(variables=["tasmin", "pr"]).adjust(observed)
    last = adjusted.reduce(variables=["tasmin", "pr"])
    xr.testing.assert_equal(first.generate(DRIVER, seed=1), last.generate(DRIVER, seed=1))
    cropped = adjusted.reduce(variables="pr", region=(43, 50, -1, 5)).adjustment()
    whole = adjusted.adjustment()[list(cropped.data_vars)]
    xr.testing.assert_equal(cropped, whole.sel(lat=[44, 48], lon=[0, 4]))


def test_adjusting_again(esm, observed, adjusted):
    assert_same_climate(forced_climate(adjusted.adjust(observed)), by_month(observed), 1e-3, 1e-3)
    later = range(1991, 2021)
    rain = world(later, FINE_LAT, FINE_LON, seed=6)[["pr"]]
    twice = adjusted.adjust(rain)
    assert_same_climate(forced_climate(twice, later), by_month(rain), share=1e-3)
    assert "1981-2010" in repr(twice) and "1991-2020" in repr(twice)
    assert_same_climate(
        forced_climate(twice)[["tas"]],
        twice.adjustment()[["tas_after"]].rename(tas_after="tas"),
        1e-3,
    )


def test_deserts():
    run = esm_run()[["pr"]]
    observed = world(OBSERVED, seed=2)[["pr"]]
    random = np.random.default_rng(0)
    run.pr[:, 0, 0] = 0  # never any rain
    run.pr[:, 0, 1] *= 1e-4 * np.linspace(1, 9, run.sizes["time"])  # traces, that grow ninefold
    run.pr[:, 0, 2] *= random.random(run.sizes["time"]) < 0.03  # rare storms
    run.pr[:, 0, 3] *= random.random(run.sizes["time"]) < 0.5  # dry too often
    observed.pr[:, 1, 0] = 0
    observed.pr[:, 1, 1] *= random.random(360) < 0.5
    result = trained(run).adjust(observed)
    assert_same_climate(forced_climate(result), by_month(observed), share=1e-4)

    made = result.generate(DRIVER, 100, seed=1, years=OBSERVED).pr
    np.testing.assert_allclose(made.mean(["member", "time"]), observed.pr.mean("time"), 0.025)
    dry = (made == 0).mean(["member", "time"])
    np.testing.assert_allclose(dry, (observed.pr == 0).mean("time"), atol=0.05)
    ratio = spread(made[:50, :, 0].to_dataset()).pr / spread(observed.isel(lat=0)).pr
    assert float(ratio) == pytest.approx(1, abs=0.2)
    late = result.generate(DRIVER, 20, seed=1, years=LATE).pr
    assert late.min() >= 0 and late.max() < 3 * observed.pr.max()
    assert "is capped at 10" in repr(result)


def test_ice_melts_as_it_truly_would():
    def ice(data, edge):
        return (
            (20 * (edge - data.tas)).clip(0, 100).assign_attrs(units="%").to_dataset(name="siconc")
        )

    run = ice(esm_run(), 276)
    observed = ice(world(OBSERVED, seed=2), 279)
    result = trained(run).adjust(observed)
    made = result.generate(DRIVER, 300, seed=1, years=OBSERVED)
    np.testing.assert_allclose(by_month(made).siconc, by_month(observed).siconc, 0.02, 0.5)
    assert made.siconc.min() >= 0 and made.siconc.max() <= 100
    # Here the ESM has lost its ice in some years in which the world still has it.
    truth = np.mean([by_month(ice(world(LATE, seed=seed), 279)).siconc for seed in range(5)], 0)
    late = forced_climate(result, LATE).siconc.values
    assert (by_month(observed).siconc - truth).max() > 50
    assert np.abs(late - truth).mean() < 4


def test_a_repeated_climatology_leaves_the_spread_alone(esm, observed):
    climate = by_month(observed)[["tas", "pr"]]
    repeated = climate.sel(month=observed.time.dt.month).drop_vars("month")
    for name in climate.data_vars:
        repeated[name].attrs = observed[name].attrs
    sizes = esm.adjust(repeated).adjustment()
    np.testing.assert_allclose(sizes[["tas_spread", "pr_spread"]].to_dataarray(), 1, atol=0.02)


def test_an_annual_model(observed):
    result = trained(esm_run(), frequency="annual").adjust(observed)
    days = observed.time.dt.days_in_month
    truth = observed.astype("f8").weighted(days).mean("time")
    assert_same_climate(result.forced(DRIVER, years=OBSERVED).mean("time"), truth, 5e-3, 1e-3)


def test_models_with_unlike_grids_and_land_masks_combine(observed):
    land = esm_run()[["tas", "pr"]]
    land = land.where((land.lat != 44) | (land.lon != 0))
    other = esm_run(lat=LAT + 1, lon=np.append(LON, 12) - 1.5, calendar="360_day")[["tas", "pr"]]
    other = other.where(other.lon > -5)
    both = emulator.combine(
        {"a": trained(land).adjust(observed), "b": trained(other).adjust(observed)}
    )
    made = both.generate(DRIVER, 200, seed=1, years=OBSERVED)
    for name in ("a", "b"):
        assert_same_climate(by_month(made.sel(esm=name)), by_month(observed[["tas"]]), 0.1)
