"""A member depends only on the emulator, the seed and its id."""

import re
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from climates import BASE, climate, series
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_limits

import emulator
from emulator.model import eofs

DRIVER = series(BASE + np.linspace(0, 3.5, 70))
SAMPLE = Path(__file__).parents[1] / "data_sample" / "training"


@pytest.fixture(scope="module", params=["annual", "monthly"])
def emu(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def expected(emu):
    return generate(emu, threads=1)


def generate(emu, members=(5,), driver=DRIVER, **options):
    return emu.generate(driver, members, seed=42, **options)


@pytest.mark.parametrize("threads", [2, 7])
def test_threads(emu, expected, threads):
    with threadpool_limits(threads):
        assert generate(emu, threads=threads).identical(expected)


@pytest.mark.parametrize("members", [6, 66, [900, 5, 2]], ids=str)
def test_batches(emu, expected, members):
    found = generate(emu, members)
    assert found.sel(member=[5]).identical(expected)
    assert not found.isel(member=0, drop=True).equals(expected.isel(member=0, drop=True))


@pytest.mark.parametrize("layout", ["cells", "mean"])
def test_many_short_members_are_made_together_as_they_are_alone(emu, layout, monkeypatch):
    short = {"years": (2047, 2049), "region": (0, 60, 100, 200), "layout": layout}
    together = generate(emu, 150, **short)
    monkeypatch.setattr("emulator.generate.source.BLOCK_BYTES", 1)
    for member in (0, 77, 149):
        assert generate(emu, [member], **short).identical(together.sel(member=[member]))


@pytest.mark.parametrize("region", [(-20, 90, 100, 250), (-90, 90, 300, 30), (40, 50, 110, 115)])
def test_regions(emu, expected, region):
    found = generate(emu, region=region)
    assert found.tas.size < expected.tas.size
    assert found.equals(expected.sel(lat=found.lat, lon=found.lon))


@pytest.mark.parametrize("name", ["tas", "pr"])
def test_variables(emu, expected, name):
    assert generate(emu, variables=name).equals(expected[[name]])


def test_layouts(emu, expected):
    cells = generate(emu, layout="cells")
    assert cells.tas.dims == ("member", "time", "cell")
    assert cells.tas.size == expected.tas.count()
    assert_array_equal(
        cells.to_dataarray(), expected.sel(lat=cells.lat, lon=cells.lon).to_dataarray()
    )


def test_streams(emu, expected):
    with emu.stream(DRIVER, members=[1, 5], seed=42) as run:
        assert list(run)[1].identical(expected.sel(member=5))


def test_save_load_open_and_reduce(emu, expected, tmp_path):
    emu.save(tmp_path / "full.h5", keep_training_data=True)
    emulator.load(tmp_path / "full.h5").save(tmp_path / "small.h5")
    with emulator.open(tmp_path / "full.h5") as opened:
        for each in (opened, opened.reduce(), emu.reduce(), emulator.load(tmp_path / "small.h5")):
            assert each.hash == emu.hash
            assert generate(each).identical(expected)


@pytest.mark.parametrize("width", [7, 80, 512])
def test_the_width_of_the_tiles_changes_no_bit(emu, expected, width, monkeypatch):
    monkeypatch.setattr("emulator.generate.monthly.TILE_WIDTH", width)
    assert generate(emu).identical(expected)


@pytest.mark.parametrize("years", [(2015, 2015), (2016, 2047), (2048, 2084), (2083, 2084)])
def test_a_window_is_a_slice(emu, expected, years):
    part = expected.sel(time=slice(*map(str, years)))
    assert generate(emu, years=years).equals(part)
    longer = emu.residuals(range(1700, 2200), [5], seed=42).sel(time=part.time)
    assert emu.residuals(years, [5], seed=42).equals(longer)


def test_without_a_lag_a_shorter_driver_is_a_slice_too():
    emu = climate().train(response="quadratic")
    years = slice("2048", "2084")
    assert generate(emu, driver=DRIVER[33:]).equals(generate(emu).sel(time=years))


@pytest.mark.filterwarnings("ignore:.*overshoot:emulator.EmulatorWarning")
def test_drivers_share_their_weather():
    emu = climate().train(response="quadratic", spread="fixed")
    expected = generate(emu, uncertainty=False)
    other = series(np.linspace(BASE + 3.9, DRIVER.values[-1], 200), first_year=1885)
    found = generate(emu, driver=other, uncertainty=False, accept="other-scale")
    assert found.sel(time="2084").equals(expected.sel(time="2084"))  # where the two meet
    weather = [
        (fields.tas - emu.forced(driver, accept="other-scale").tas).sel(time=expected.time)
        for fields, driver in ((found, other), (expected, DRIVER))
    ]
    xr.testing.assert_allclose(*weather, rtol=0, atol=1e-4)


def test_a_drawn_seed_is_reported_and_recorded(annual, caplog):
    first, second = (annual.residuals((2015, 2020)) for _ in range(2))
    assert not first.equals(second)
    assert int(re.search(r"seed (\d+)", caplog.text)[1]) == first.attrs["seed"]
    assert annual.residuals((2015, 2020), seed=first.attrs["seed"]).identical(first)


def test_the_order_of_the_files_does_not_change_the_model():
    files, random = sorted(SAMPLE.glob("*.nc")), np.random.default_rng(0)
    orders = [files, files[::-1], list(random.permutation(files))]
    assert len({emulator.train(order).hash for order in orders}) == 1


def test_nor_do_threads_or_the_order_of_runs_and_variables():
    data = climate(40, (30, 80))
    expected = data.train(threads=1).hash
    assert data.train(threads=3, keep_training_data=False).hash == expected
    data.runs = {name: run[["pr", "tas"]] for name, run in reversed(data.runs.items())}
    assert data.train().hash == expected
    data.runs["low"].tas.values[3, 4, 5] += 0.5
    assert data.train().hash != expected


def test_the_number_of_knots_moves_fields_only_by_the_tables_error():
    data, years = climate(100, (6, 8)), range(2001, 2301)
    models = {knots: data.train(knots=knots) for knots in (32, 64, 256)}
    fields = {knots: emu.residuals(years, seed=1).to_dataarray() for knots, emu in models.items()}
    error = {knots: emu.table_error().mean_quantile_error.mean() for knots, emu in models.items()}
    size = abs(fields[256] - fields[256].mean("time")).mean("time")
    for knots in (32, 64):
        moved = (abs(fields[knots] - fields[256]) / size).mean()
        assert 0 < moved < error[knots] + error[256] < 0.04


@pytest.mark.parametrize("modes", [1, 10, 520, 5000])
@pytest.mark.parametrize("tolerance", [0.005, 0.02, 0.5])
def test_no_partial_sum_of_the_product_can_be_rounded(modes, tolerance):
    """The worst case: unlikely large weights that line up with a column's loadings."""
    unit = np.random.default_rng(0).normal(size=(200, modes))
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    loadings, _ = eofs.pack_loadings(unit.astype("f4"), tolerance)
    weights = np.rint(unit * (np.sqrt(modes) + 7) / eofs.weight_step(tolerance, modes))
    assert np.abs(weights * loadings).sum(1).max() < 2**24
