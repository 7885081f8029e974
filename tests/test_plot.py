"""Charts of an emulator show the right numbers, with units and with room for every label."""

import numpy as np
import pytest
import xarray as xr
from climates import RAIN_SLOPE, climate, pattern
from commands import run
from netcdf_fixtures import make_run
from pictures import close_figures, collisions, shown_at  # noqa: F401

from emulator import EmulatorError, plot, train


def test_the_warming_pattern_is_the_known_one():
    emu = climate(1500, (6, 8)).train().reduce(region=(0, 80, 0, 120))
    assert shown_at(plot.warming_pattern(emu), 75, 22.5) == pytest.approx(pattern(75), abs=0.15)
    figure = plot.warming_pattern(emu, "pr")
    assert figure.axes[0].images[0].get_array().mean() == pytest.approx(100 * RAIN_SLOPE, abs=1)
    assert figure.axes[1].get_xlabel() == "% per K"


@pytest.mark.parametrize("limit", [{"vmin": -20}, {"vmax": 20}])
def test_no_change_is_white_whichever_limit_is_given(annual, limit):
    assert plot.warming_pattern(annual, "pr", **limit).axes[0].images[0].get_clim() == (-20, 20)


def test_a_fan_shows_the_ensemble_and_the_run_in_one_unit(annual):
    esm, driver = climate(40, (20, 40), land=True, history=10).runs["low"], annual.runs["low"]
    ax = plot.fan(annual, driver, esm, place=(5, 5), members=21, units={"tas": "degC"}).axes[0]
    cell = {"lat": 4.5, "lon": 4.5}
    median = annual.generate(driver, 21, 0).tas.sel(cell).median("member")
    np.testing.assert_allclose(ax.lines[0].get_ydata(), median - 273.15, atol=1e-4)
    np.testing.assert_allclose(ax.lines[1].get_ydata(), esm.tas.sel(cell) - 273.15, atol=1e-4)
    title = "Annual mean of tas\nin the cell at 4.5°N, 4.5°E"
    assert (ax.get_ylabel(), ax.get_title()) == ("tas (degC)", title)


def test_a_fan_of_a_range_of_temperature_takes_no_offset():
    esm = climate().runs["low"][["tas"]]
    esm["dtr"] = (esm.tas / 30).assign_attrs(units="K")
    emu = train({"low": esm})
    (driver,) = emu.runs.values()
    figure = plot.fan(emu, driver, esm, variable="dtr", place=(15, 22.5), units={"dtr": "degC"})
    drawn = figure.axes[0].lines[1].get_ydata()
    np.testing.assert_allclose(drawn, esm.dtr.sel(lat=15, lon=22.5), rtol=1e-6)


def test_a_fan_of_months_in_a_region_shows_annual_means(monthly):
    driver, region = monthly.runs["low"], (0, 90, 0, 180)
    ax = plot.fan(monthly, driver, variable="pr", region=region, members=1).axes[0]
    months = monthly.generate(driver, 1, 0, region=region, layout="mean").pr[0]
    first = np.average(months[:12], weights=months.time.dt.days_in_month[:12])
    assert ax.lines[0].get_xydata()[0] == pytest.approx([2015, first], rel=1e-5, abs=0)


def test_a_fan_of_summers_says_so_and_is_not_set_beside_whole_years():
    months = make_run(years=range(2001, 2041), step="month", bounds=True, calendar="noleap")
    summers = months.isel(time=slice(6, None, 12)).copy(deep=True)
    summers["time_bnds"] = summers.time_bnds + np.array([-30, 31])
    emu = train(summers, accept="partial-steps")
    (driver,) = emu.runs.values()
    figure = plot.fan(emu, driver, xr.decode_cf(summers), members=2)
    assert figure.axes[0].get_title().startswith("Mean of tas, June to August")
    with pytest.raises(EmulatorError, match="one mean of June to August a year"):
        plot.fan(emu, driver, xr.decode_cf(months), members=2)


def test_a_table_is_drawn_over_its_samples(monthly):
    ax = plot.table(monthly, (45, 22.5), variable="pr", month=7).axes[0]
    samples = monthly.training_residuals().pr.sel(lat=45, lon=22.5, month=7)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), np.sort(samples))
    assert len(ax.lines[1].get_ydata()) == 64
    assert len(plot.table(monthly.reduce(), (15, 22.5)).axes[0].lines) == 1


def test_the_warming_pattern_spans_the_coolest_and_the_warmest_training_year(annual):
    run = annual.runs["high"]
    forced = annual.forced(run).tas.sel(lat=4.5, lon=4.5).values.astype("f8")
    ends = [int(run.argmin("year")), int(run.argmax("year"))]
    slope = np.diff(forced[ends]) / np.diff(run.values[ends])
    figure = plot.warming_pattern(annual.reduce(region=(0, 40, 0, 40)))
    assert shown_at(figure, 4.5, 4.5) == pytest.approx(slope[0], rel=0.01)


def test_a_fan_of_listed_cells_averages_the_run_over_the_same_cells(annual):
    esm = climate(40, (20, 40), land=True, history=10).runs["low"]
    ax = plot.fan(annual, annual.runs["low"], esm, cells=[(4.5, 4.5)], members=2).axes[0]
    np.testing.assert_allclose(ax.lines[1].get_ydata(), esm.tas.sel(lat=4.5, lon=4.5), atol=1e-4)


def test_a_fan_says_where_a_box_across_greenwich_lies(monthly):
    ax = plot.fan(monthly, monthly.runs["low"], region=(0, 60, -30, 30), members=1).axes[0]
    assert "over 2 cells, 15°N to 45°N, 22.5°W to 22.5°E" in ax.get_title().replace("\n", " ")


def test_no_labels_collide(annual):
    esm = climate(40, (20, 40), land=True, history=10).runs["low"]
    overview = plot.overview(annual, annual.runs["low"], esm, region=(-40, 40, -30, 60), members=5)
    for figure in (overview, plot.table(annual, (5, 5)), plot.sizes(annual)):
        assert collisions(figure) == []


def test_sizes(annual):
    widths = [bar.get_width() * 1e6 for bar in plot.sizes(annual).axes[0].patches]
    assert widths == pytest.approx(sorted(annual.sizes().values()))


def test_what_cannot_be_drawn_is_refused(annual):
    with pytest.raises(EmulatorError, match=r"several fields, along time.*isel"):
        plot.field(annual.residuals((2015, 2016), seed=1).tas)
    with pytest.raises(EmulatorError, match="latitude, longitude"):
        plot.table(annual, (120, 10))
    with pytest.raises(EmulatorError, match=r"no month 7\. It is annual"):
        plot.table(annual, (5, 5), month=7)
    with pytest.raises(EmulatorError, match="Dataset that holds tas"):
        plot.fan(annual, annual.runs["low"], xr.Dataset(), members=1)


def test_the_demo_ends_with_reports_a_figure_and_a_crop_models_files(tmp_path):
    said = run("demo -o", tmp_path / "demo")
    for name in ("model.h5", "members", "report.html", "figure.png", "days.html", "crops"):
        assert (tmp_path / "demo" / name).exists()
        assert f"B  {tmp_path / 'demo' / name}" in said
    assert said.count(" 0 fail") == 2
    days = (tmp_path / "demo/crops/warming=3.0/member_0002_48.500N_2.500E.txt").read_text()
    assert len(days.splitlines()) == 1 + 30 * 365 + 7  # a heading, and the leap days
