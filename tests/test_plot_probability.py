"""The chance of an event is counted rightly, and its band is as sure as it says."""

import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot
from pictures import close_figures, collisions  # noqa: F401
from scipy.stats import binomtest

from emulator import EmulatorError, plot
from emulator.plot.risk import chance_of

LEVELS = [3.0, 1.5, 2.0]


def events(**labels):
    coords = {"warming": LEVELS, "member": range(20), "time": range(10)} | labels
    shape = [len(values) for values in coords.values()]
    return xr.DataArray(np.random.default_rng(0).random(shape) < 0.3, coords)


def names(count, stem="Region"):
    return [f"{stem} {number}" for number in range(count)]


def test_each_line_is_the_share_of_steps_in_order_of_warming():
    found = events(region=["Sahel", "_$north^$"])
    found = found.where(found.time > found.member % 3)
    found.warming.attrs["long_name"] = "$warming^$"
    figure = plot.probability(found.T)
    ax = figure.axes[0]
    for line, region in zip(ax.lines, found.region.values, strict=True):
        shares = [100 * np.nanmean(found.sel(region=region, warming=w)) for w in sorted(LEVELS)]
        np.testing.assert_allclose(line.get_xydata().T, [sorted(LEVELS), shares])
    assert [text.get_text() for text in ax.get_legend().texts] == ["Sahel", r"_\$north^\$"]
    assert collisions(figure) == []


def test_the_band_that_is_drawn_is_the_one_computed():
    chance = chance_of(events(), 0.8)
    ax = plot.probability(events(), confidence=0.8).axes[0]
    x, y = ax.collections[0].get_paths()[0].vertices.T
    expected = [100 * float(end.sel(warming=2)) for end in (chance.low, chance.high)]
    assert sorted(y[x == 2]) == pytest.approx(expected)
    assert "80%" in ax.get_ylabel()


@pytest.mark.parametrize("lasting", [1, 5, 30])
@pytest.mark.parametrize("truth", [0.05, 0.4])
def test_the_band_holds_the_truth_nine_times_in_ten_however_long_events_last(truth, lasting):
    spells = np.random.default_rng(1).random((1500, 100, 30 // lasting)) < truth
    found = xr.DataArray(spells.repeat(lasting, axis=2), dims=("warming", "member", "time"))
    chance = chance_of(found, 0.9)
    held = (chance.low <= truth) & (truth <= chance.high)
    assert 0.88 < held.mean() < 0.95


@pytest.mark.parametrize("hits", [0, 37, 1000])
def test_with_one_step_a_member_the_band_is_wilsons(hits):
    chance = chance_of(xr.DataArray(np.arange(1000) < hits, dims="member"), 0.9)
    expected = binomtest(hits, 1000).proportion_ci(0.9, "wilson")
    assert (chance.low, chance.high) == pytest.approx(expected, abs=1e-4)


def test_without_members_there_is_no_band():
    shares = events().mean(["member", "time"])
    ax = plot.probability(shares).axes[0]
    np.testing.assert_allclose(ax.lines[0].get_ydata(), 100 * shares.sortby("warming"))
    assert ax.get_ylabel() == "Probability (%)"


def test_regions_get_panels_where_models_get_the_lines():
    found = events(esm=names(3, "Model"), region=names(5, "West and Central Europe"))
    figure = plot.probability(found)
    assert figure.axes[4].get_title().replace("\n", " ") == "West and Central Europe 4"
    shares = 100 * found.isel(esm=2, region=4).mean(["member", "time"]).sortby("warming")
    np.testing.assert_allclose(figure.axes[4].lines[2].get_ydata(), shares)
    assert [text.get_text() for text in figure.legends[0].texts] == names(3, "Model")
    assert collisions(figure) == []


def test_twelve_regions_stay_legible():
    assert collisions(plot.probability(events(region=names(12, "South-East Asia")))) == []


@pytest.mark.parametrize(
    ("given", "options", "advice"),
    [
        (events().to_dataset(name="dry"), {}, "one DataArray"),
        (events().rename(warming="level"), {}, "at_warming"),
        (events() * 100, {}, "Compare the values first"),
        (events().where(False), {}, "all missing"),
        (events(), {"confidence": 90}, "between 0 and 1"),
        (events(lat=range(20), lon=range(20)), {}, "20 lat, 20 lon. Select"),
    ],
)
def test_what_is_no_probability_is_refused(given, options, advice):
    with pytest.raises(EmulatorError, match=advice):
        plot.probability(given, **options)


def test_panels_do_not_go_into_one_ax():
    with pytest.raises(EmulatorError, match=r"sel\(region="):
        plot.probability(events(region=names(2), esm=names(2)), pyplot.gca())
