"""Pictures show the right numbers in the right places, with units."""

from io import BytesIO

import matplotlib
import numpy as np
import pytest
import xarray as xr
from climates import RAIN_SLOPE, climate, pattern
from commands import run
from matplotlib import pyplot

from emulator import EmulatorError, plot

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def shown_at(figure, lat, lon):
    """Read a regional map's pixel."""
    image = figure.axes[0].images[0]
    west, east, south, north = image.get_extent()
    rows, columns = image.get_array().shape
    column = (lon - west) % 360 / (east - west) * columns
    return image.get_array()[int((lat - south) / (north - south) * rows), int(column)]


def grids():
    """The same points across the date line, on each kind of grid. Values are their numbers."""
    lat, lon, values = np.arange(40.0, 10, -5), np.arange(170.0, 210, 5), np.arange(48.0)
    regular = xr.DataArray(values.reshape(6, 8), {"lat": lat, "lon": lon}, attrs={"units": "K"})
    north, east = np.meshgrid(lat, (lon + 180) % 360 - 180, indexing="ij")
    curved = {"latitude": (("y", "x"), north), "longitude": (("y", "x"), east)}
    listed = {"lat": ("cell", north.ravel()), "lon": ("cell", east.ravel())}
    return {
        "regular": regular,
        "transposed": regular.T,
        "curvilinear": xr.DataArray(regular.values, curved, ("y", "x"), attrs=regular.attrs),
        "unstructured": xr.DataArray(values, listed, "cell", attrs=regular.attrs),
    }


@pytest.mark.parametrize("kind", grids())
def test_a_map_puts_each_value_in_its_place(kind):
    figure = plot.field(grids()[kind])
    places = [(40, 170), (35, -175), (15, 205)]
    assert [shown_at(figure, *place) for place in places] == [0, 11, 47]
    assert figure.axes[1].get_xlabel() == "K"


def test_a_world_map_has_north_up_and_east_to_the_right():
    lat, lon = np.arange(85.0, -90, -10), np.arange(5.0, 360, 10)
    values = 2 * (lat[:, None] > 0) + (lon < 180)
    image = plot.field(xr.DataArray(values, {"lat": lat, "lon": lon})).axes[0].images[0]
    assert image.origin == "lower"
    assert image.get_array()[np.ix_([90, 270], [270, 450])].tolist() == [[0, 1], [2, 3]]
    assert image.get_array().mask[0, 0]


def test_the_warming_pattern_is_the_known_one():
    emu = climate(1500, (6, 8)).train().reduce(region=(0, 80, 0, 120))
    assert shown_at(plot.warming_pattern(emu), 75, 22.5) == pytest.approx(pattern(75), abs=0.15)
    figure = plot.warming_pattern(emu, "pr")
    assert figure.axes[0].images[0].get_array().mean() == pytest.approx(100 * RAIN_SLOPE, abs=1)
    assert figure.axes[1].get_xlabel() == "% per K"


def test_a_fan_shows_the_ensemble_and_the_run_in_one_unit(annual):
    esm, driver = climate(40, (20, 40), land=True, history=10).runs["low"], annual.runs["low"]
    ax = plot.fan(annual, driver, esm, place=(5, 5), members=21, units={"tas": "degC"}).axes[0]
    cell = {"lat": 4.5, "lon": 4.5}
    median = annual.generate(driver, 21, 0).tas.sel(cell).median("member")
    np.testing.assert_allclose(ax.lines[0].get_ydata(), median - 273.15, atol=1e-4)
    np.testing.assert_allclose(ax.lines[1].get_ydata(), esm.tas.sel(cell) - 273.15, atol=1e-4)
    assert (ax.get_ylabel(), ax.get_title()) == ("tas (degC)", "Cell at 4.5°N, 4.5°E")


def test_a_fan_of_months_in_a_region_shows_annual_means(monthly):
    driver, region = monthly.runs["low"], (0, 90, 0, 180)
    ax = plot.fan(monthly, driver, variable="pr", region=region, members=1).axes[0]
    months = monthly.generate(driver, 1, 0, region=region, layout="mean").pr[0]
    first = np.average(months[:12], weights=months.time.dt.days_in_month[:12])
    assert ax.lines[0].get_xydata()[0] == pytest.approx([2015, first], rel=1e-5, abs=0)


def test_a_table_is_drawn_over_its_samples(monthly):
    ax = plot.table(monthly, (45, 22.5), variable="pr", month=7).axes[0]
    samples = monthly.training_residuals().pr.sel(lat=45, lon=22.5, month=7)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), np.sort(samples))
    assert len(ax.lines[1].get_ydata()) == 64
    assert len(plot.table(monthly.reduce(), (15, 22.5)).axes[0].lines) == 1


def test_sizes(annual):
    widths = [bar.get_width() * 1e6 for bar in plot.sizes(annual).axes[0].patches]
    assert widths == pytest.approx(sorted(annual.sizes().values()))


def test_names_are_not_read_as_mathematics():
    figure = plot.field(grids()["regular"].assign_attrs(long_name=r"$\bad{$", units="$^$"))
    figure.savefig(png := BytesIO())
    assert png.getvalue().startswith(b"\x89PNG")


def test_what_cannot_be_drawn_is_refused(annual):
    with pytest.raises(EmulatorError, match=r"several fields, along time.*isel"):
        plot.field(annual.residuals((2015, 2016), seed=1).tas)
    with pytest.raises(EmulatorError, match="latitude, longitude"):
        plot.table(annual, (120, 10))


def test_the_demo_ends_with_a_report_and_a_figure(tmp_path):
    said = run("demo -o", tmp_path / "demo")
    for name in ("full.h5", "model.h5", "members", "report.html", "figure.png"):
        assert (tmp_path / "demo" / name).exists()
        assert f"B  {tmp_path / 'demo' / name}" in said
    assert " 0 fail" in said
