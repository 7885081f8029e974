"""Maps put each value, coast and dot in its place, on every kind of grid."""

from io import BytesIO

import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot
from matplotlib.colors import LogNorm
from pictures import close_figures, collisions, drawn, shown_at  # noqa: F401

from emulator import EmulatorError, plot
from emulator.plot import coasts
from emulator.plot.frames import Globe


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


def test_names_are_not_read_as_mathematics():
    figure = plot.field(grids()["regular"].assign_attrs(long_name=r"$\bad{$", units="$^$"))
    figure.savefig(png := BytesIO())
    assert png.getvalue().startswith(b"\x89PNG")


def numbered(lat, lon):
    values = np.arange(len(lat) * len(lon), dtype="f8").reshape(len(lat), len(lon))
    return xr.DataArray(values, {"lat": lat, "lon": lon})


def stations(lat, lon, **coords):
    coords |= {"lat": ("station", lat), "lon": ("station", lon)}
    return xr.DataArray(np.arange(len(lat), dtype="f8"), coords, "station")


@pytest.mark.parametrize(
    ("lon", "ends"),
    [
        ([0, 5, 10, 350, 355], (-12.5, 12.5)),
        ([-10, -5, 0, 5, 10], (-12.5, 12.5)),
        ([-180, -175, -170, 170, 175], (167.5, 192.5)),
    ],
)
def test_a_box_with_split_longitudes_is_drawn_whole(lon, ends):
    figure = plot.field(numbered([40, 45], lon))
    assert figure.axes[0].get_xlim() == ends
    assert [shown_at(figure, 40, east + 2.4) for east in lon] == [0, 1, 2, 3, 4]
    assert not figure.axes[0].images[0].get_array().mask.any()


def test_uneven_rows_meet_and_missing_columns_stay_blank():
    figure = plot.field(numbered([0, 2, 5, 9, 14], [0, 2, 4, 20, 22]))
    assert [shown_at(figure, north, 0) for north in (0.9, 1.1, 11.4, 11.6)] == [0, 5, 15, 20]
    assert shown_at(figure, 0, 4.9) == 2
    assert shown_at(figure, 0, 5.1) is np.ma.masked


def test_a_grid_that_is_regular_only_in_part_has_no_holes():
    lat, lon = np.meshgrid(np.arange(30.0), np.arange(30.0), indexing="ij")
    lon[-2:] += np.random.default_rng(0).uniform(-0.2, 0.2, (2, 30))
    coords = {"lat": (("y", "x"), lat), "lon": (("y", "x"), lon)}
    image = plot.field(xr.DataArray(lat, coords, ("y", "x"))).axes[0].images[0].get_array()
    assert not image.mask[20:-20, 20:-20].any()


def test_a_mesh_has_no_holes_near_the_pole():
    turn = np.arange(1500, 2000)
    data = stations(np.degrees(np.arcsin(turn / 1000 - 0.9995)), turn * 137.50776405 % 360)
    image = plot.field(data, coastlines=False).axes[0].images[0].get_array()
    assert not image.mask[len(image) // 4 :].any()


def test_the_globe_draws_a_place_where_its_pixel_is():
    pixels = Globe().pixels(60)
    x, y = Globe().project(pixels.lat[pixels.on_map], pixels.lon[pixels.on_map])
    np.testing.assert_allclose(
        [x, y], [pixels.x[pixels.on_map], pixels.y[pixels.on_map]], atol=1e-4
    )


@pytest.mark.parametrize(
    ("lat", "lon", "cape"),
    [
        ([-40, -30], [15, 25], (-34.83, 20.0)),  # Cape Agulhas
        ([30, 45], [5, 350], (36.0, -5.6)),  # Tarifa
        ([55, 70], [165, -160], (66.08, 190.35)),  # Cape Dezhnev, beyond the date line
    ],
)
def test_coasts_pass_through_known_capes(lat, lon, cape):
    x, y = drawn(plot.field(numbered(lat, lon)), "coastlines")
    assert np.nanmin(np.hypot(y - cape[0], x - cape[1])) < 0.2


def test_coasts_have_no_strokes_where_their_polygons_were_cut():
    lon, lat = coasts.coastlines(360).T
    along_a_cut = (np.diff(lon) == 0) & np.isin(lon[1:], (-180, 0, 180))
    assert not (along_a_cut & (np.abs(np.diff(lat)) > 0.5)).any()
    assert np.nanmax(np.abs(np.diff(lon))) < 20


def test_a_map_is_still_drawn_without_the_shorelines(monkeypatch, caplog):
    monkeypatch.setattr(coasts, "SHORELINES", "mpl_toolkits.absent")
    monkeypatch.setattr(coasts, "_installed", coasts._installed.__wrapped__)
    assert not plot.field(grids()["regular"]).axes[0].lines
    assert "climate-field-emulator[plot]" in caplog.text


@pytest.mark.parametrize("kind", grids())
def test_dots_fill_the_stippled_cell_and_no_other(kind):
    data = grids()[kind]
    x, y = drawn(plot.field(data, stipple=(data == 11).T), "stipple")
    assert [x.min(), x.max(), y.min(), y.max()] == pytest.approx(
        [182.5, 187.5, 32.5, 37.5], abs=0.7
    )


def test_a_stipple_that_does_not_fit_is_refused():
    data = grids()["regular"]
    for stipple in (data.sortby("lat") > 3, data[:2] > 3, data.values > 3, data / 100):
        with pytest.raises(EmulatorError, match="True and False on the grid"):
            plot.field(data, stipple=stipple)


def test_stations_are_markers_at_their_places():
    ax = plot.field(stations([52.0, 48, 40], [359.0, 2, -4])).axes[0]
    assert not ax.images
    assert ax.collections[0].get_offsets().tolist() == [[-1, 52], [2, 48], [-4, 40]]
    assert ax.collections[0].get_array().tolist() == [0, 1, 2]


def test_stations_are_told_from_cells():
    def has_cells(data, **options):
        return bool(plot.field(data, coastlines=False, **options).axes[0].images)

    lat, lon = np.random.default_rng(0).uniform(0, 30, (2, 400))
    mesh = np.indices((20, 20)).reshape(2, -1) + np.array([lat, lon]) / 200
    assert not has_cells(stations(lat, lon))
    assert not has_cells(stations(lat, lon).isel(station=0))
    assert has_cells(stations(lat, lon), markers=False)
    assert has_cells(stations(*mesh))
    assert not has_cells(stations(*mesh, name=("station", lat.astype(str))))


def test_a_title_says_what_was_selected():
    data = grids()["regular"].assign_attrs(long_name="Rain")
    data = data.assign_coords(warming=1.5, member=3, time=np.datetime64("2050-07-16T12", "ns"))
    assert plot.field(data).axes[0].get_title() == "Rain\n1.5 K of warming, member 3, 2050-07-16"


def test_zero_is_white_on_a_diverging_scale():
    data = grids()["regular"] - 10
    assert plot.field(data, vmax=5).axes[0].images[0].get_clim() == (-5, 5)
    assert plot.field(data + 11, norm=LogNorm()).axes[0].images[0].get_clim() == (1, 48)


@pytest.mark.parametrize(("scale", "offset"), [(1.3e-6, 0), (1e-3, 288), (3e5, -7e6)])
def test_long_labels_do_not_collide_in_narrow_panels(scale, offset):
    figure, panels = pyplot.subplots(1, 3, figsize=(9, 3.6), layout="constrained")
    attrs = {
        "long_name": "Precipitation flux, minus its forced response",
        "units": "emulated minus held-out (log of the ratio), kg m-2 s-1",
    }
    tall = numbered(np.arange(-50, 10, 5), [-75.5, -70.5])
    world = numbered([-60, 0, 60], [0, 120, 240])
    for ax, data in zip(panels, [grids()["regular"], tall, world], strict=True):
        plot.field((data * scale + offset).assign_attrs(attrs), ax, coastlines=False)
    assert collisions(figure) == []
    panels[0].set_title(3 * attrs["long_name"])
    assert collisions(figure)
