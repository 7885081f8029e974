import json

import numpy as np
import pytest
import xarray as xr
from netcdf_fixtures import LAT, LON, area_mean, make_run, matrix, time_axis, write
from numpy.testing import assert_allclose, assert_array_equal
from understood import read, read_regional

from emulator import EmulatorError, EmulatorWarning

RUN = make_run()
COSINE = np.repeat(np.cos(np.radians(LAT)), len(LON))


def assert_weights(found, expected, rtol=1e-9):
    area = found.grid.area
    assert_allclose(area / area.sum(), np.ravel(expected) / np.sum(expected), rtol, 1e-15)


def on_points(dims, lat, lon):
    """A run of tas on points given by their latitudes and longitudes."""
    run = time_axis(range(2000, 2012))
    tas = np.random.default_rng(0).normal(285, 1, (12, *np.shape(lat))).astype("f4")
    run["tas"] = ("time", *dims), tas, {"units": "K"}
    return run.assign_coords(lat=(dims, lat), lon=(dims, lon))


def test_dimension_order_names_and_length_one_dimensions(tmp_path):
    run = RUN.expand_dims(height=[2.0]).transpose("lon", "height", "lat", "time")
    run = run.rename(lat="lat_2", lon="Longitude", time="t")
    run.lat_2.attrs, run.Longitude.attrs = {}, {"valid_max": np.float32(360)}
    found = read(write(run, tmp_path / "run.nc"))
    assert_array_equal(found.values, matrix(RUN))
    assert found.data.tas.dims[1:] == ("lat_2", "Longitude")
    assert json.loads(json.dumps(found.grid.coords["Longitude"].attrs)) == {
        "valid_max": 360,
        "standard_name": "longitude",
        "units": "degrees_east",
    }


def test_unusual_axes_are_named_by_the_option():
    run = RUN.rename(lat="a", lon="b")
    run.a.attrs, run.b.attrs = {}, {}
    with pytest.raises(EmulatorError, match=r"no latitude and longitude for tas.*--axes"):
        read(run)
    assert_array_equal(read(run, axes={"lat": "a", "lon": "b"}).values, matrix(RUN))


def test_levels_are_refused_unless_they_are_members():
    run = xr.concat([RUN, make_run(member="r2")], "draw")
    with pytest.raises(EmulatorError, match=r"draw of length 2.*--axes member=draw"):
        read(run)
    found = read(run, axes={"member": "draw"})
    assert list(found.runs) == ["ssp585_member0", "ssp585_member1"]
    assert_array_equal(found.values[12:], matrix(make_run(member="r2")))


@pytest.mark.parametrize(
    "resave",
    [
        lambda run: run.isel(lat=slice(None, None, -1)),
        lambda run: run.assign_coords(lon=(run.lon + 180) % 360 - 180).sortby("lon"),
        lambda run: run.assign_coords(lat=run.lat + 0.004, lon=run.lon - 0.004),
        lambda run: run.stack(cell=("lon", "lat")),
    ],
)
def test_files_are_lined_up_with_the_first(resave):
    poles = {"lat": np.linspace(-90, 90, 5)}
    first, second = make_run("ssp126", **poles), make_run(**poles)
    found = read([resave(second), first])
    assert_array_equal(found.values, np.concatenate([matrix(first), matrix(second)]))
    assert_array_equal(found.data.lon, LON)


@pytest.mark.parametrize("lon", [LON + 0.5, LON[:5]])
def test_different_grids_are_refused(lon, tmp_path):
    write(RUN, tmp_path / "a.nc"), write(make_run("ssp126", lon=lon), tmp_path / "b.nc")
    with pytest.raises(EmulatorError, match=r"a.nc \(4 x 6.*different grid from b.nc"):
        read(tmp_path)


@pytest.mark.parametrize("lat", [LAT, np.linspace(90, -90, 7)])
def test_an_even_grid_has_cosine_weights(lat):
    run = make_run(lat=lat)
    found = read(run)
    assert_weights(found, np.repeat(np.cos(np.radians(lat)), 6))
    assert_allclose(found.global_mean, area_mean(run), rtol=1e-13)
    assert found.true_global_mean


def test_a_region_across_the_meridian_is_regional_and_evenly_weighted():
    with pytest.warns(EmulatorWarning, match="not the global mean.*--global-mean"):
        found = read(make_run(lon=np.array([0.0, 10, 20, 330, 340, 350])))
    assert_weights(found, COSINE)
    assert not found.true_global_mean


@pytest.mark.parametrize("along_time", [False, True])
def test_bounds_give_the_areas(along_time):
    edges = np.array([-90.0, -60, 0, 30, 90])
    run = RUN.assign(lat_bnds=(("lat", "bnds"), np.column_stack([edges[:-1], edges[1:]])))
    run["lon_bnds"] = ("lon", "bnds"), np.column_stack([LON - 30, LON + 30]) % 360
    if along_time:
        run["lat_bnds"] = run.lat_bnds.expand_dims(time=run.time)
    found = read(run.assign_coords(time=RUN.time))
    assert_weights(found, np.repeat(np.diff(np.sin(np.radians(edges))), 6))
    assert found.grid.coords["lat"].attrs["bounds"] == "lat_bnds"
    assert found.grid.coords["lat_bnds"].values.shape == (4, 2)


def test_stated_areas_come_first(tmp_path):
    area = xr.DataArray(np.arange(1.0, 25).reshape(4, 6), RUN.tas[0].drop_vars("time").coords)
    run = RUN.assign(size=area, tas=RUN.tas.assign_attrs(cell_measures="area: size"))
    assert_weights(read(run), area.values)
    write(RUN, tmp_path / "run.nc")
    write(area[::-1].T.to_dataset(name="areacella"), tmp_path / "areacella_fx.nc")
    found = read(tmp_path)
    assert_weights(found, area.values)
    assert found.true_global_mean and found.notes == []


def test_curvilinear_grids_in_either_order():
    lat, lon = np.meshgrid(LAT, LON, indexing="ij")
    run = on_points(("y", "x"), lat, lon + lat / 50)
    for source in (run, run.transpose("x", "time", "y")):
        found = read(source)
        assert found.data.tas.dims[1:] == ("y", "x")
        assert_array_equal(found.values, matrix(run, names=["tas"]))
        assert_weights(found, COSINE, 0.05)


def test_a_rotated_grid_gains_true_coordinates_and_keeps_its_mapping():
    run = make_run(lat=np.array([-1.0, 0, 1]), lon=np.array([-1.0, 0, 1]))[["tas"]]
    run = run.rename(lat="rlat", lon="rlon")
    run.rlat.attrs = {"standard_name": "grid_latitude"}
    run.rlon.attrs = {"standard_name": "grid_longitude"}
    pole = {"grid_north_pole_latitude": 39.25, "grid_north_pole_longitude": -162.0}
    run["pole"] = (), b"", pole | {"grid_mapping_name": "rotated_latitude_longitude"}
    run.tas.attrs["grid_mapping"] = "pole"
    grid = read_regional(run).grid
    assert_allclose([grid.lat[4], grid.lon[4], grid.lat[7]], [50.75, 18, 51.75])
    assert grid.lon[5] == pytest.approx(18 + 1 / np.cos(np.radians(50.75)), abs=0.01)
    assert set(grid.coords) == {"lat", "lon", "rlat", "rlon", "pole"}
    assert grid.coords["pole"].attrs == run.pole.attrs


def test_an_unstructured_grid_in_radians_with_corners():
    corners_lon = np.array([[0, 30, 0], [30, 180, 0], [180, 270, 0], [270, 360, 0]] * 2)
    corners_lat = np.repeat([[0, 0, 90], [0, 0, -90]], 4, axis=0)
    lat, lon = corners_lat.mean(1), corners_lon[:, :2].mean(1)
    run = on_points(("cell",), np.radians(lat), np.radians(lon)).rename(lat="clat", lon="clon")
    for name, corners in (("clat", corners_lat), ("clon", corners_lon)):
        run[name].attrs = {"units": "radian", "bounds": f"{name}_vertices"}
        run[f"{name}_vertices"] = ("cell", "nv"), np.radians(corners)
    found = read(run)
    assert_weights(found, [30, 150, 90, 90] * 2)
    assert_allclose(found.grid.lat, lat)


def test_points_that_cover_the_globe_are_global_without_bounds():
    lat, lon = np.degrees(np.arcsin(np.linspace(-0.995, 0.995, 200))), np.arange(200) * 137.5 % 360
    assert read(on_points(("i",), lat, lon)).true_global_mean
    assert not read_regional(on_points(("i",), lat[50:], lon[50:])).true_global_mean


def test_a_list_of_grid_cells_has_their_areas():
    cells = RUN.stack(cell=("lat", "lon")).isel(cell=slice(3, 17))
    assert_weights(read_regional(cells), COSINE[3:17])


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_stations_keep_their_names_and_weigh_the_same(form, tmp_path):
    names = ["Oslo", "Quito", "Perth"]
    run = on_points(("station",), [59.9, -0.2, -31.9], [10.7, -78.5, 115.9])
    path = write(run.assign_coords(name=("station", names)), tmp_path / "s.nc", format=form)
    found = read_regional(path)
    assert found.data["name"].values.tolist() == names
    assert found.data["name"].values.dtype.kind == "U"
    assert_weights(found, [1, 1, 1])
    assert found.noted("weigh the same")


def test_a_single_place():
    found = read_regional(RUN.isel(lat=1, lon=2))
    assert_array_equal(found.values, matrix(RUN)[..., [8]])
    assert (found.grid.lat[0], found.grid.lon[0]) == (-22.5, 120)


EDGES = np.array([-90.0, -70, -40, -10, 10, 45, 70, 90])
ROWS = np.column_stack([EDGES[:-1], EDGES[1:]])


def with_lat_bounds(bounds):
    return make_run(lat=ROWS.mean(1)).assign(lat_bnds=(("lat", "bnds"), bounds))


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("row", "wrong", "fault"),
    [
        (6, [70, -90], "do not hold their centres"),
        (2, [1e20, 1e20], "missing or impossible"),
        (2, [-999, -10], "missing or impossible"),
        (3, [0, 0], "no width"),
        (4, [-10, 10], "do not hold their centres"),
        (3, [-60, 10], "wider than their cells"),
    ],
)
def test_unsound_bounds_are_rebuilt_from_the_sound_ones(row, wrong, fault, step):
    bounds = ROWS.copy()
    bounds[row] = wrong
    found = read(with_lat_bounds(bounds).isel(lat=slice(None, None, step)))
    mended = found.grid.coords["lat_bnds"].values[::step]
    assert_array_equal(mended, ROWS)
    assert_weights(found, np.repeat(np.diff(np.sin(np.radians(EDGES)))[::step], 6))
    assert found.noted("1 of the 7 bounds of lat", fault)


@pytest.mark.parametrize(("edge", "fault"), [(3, "leave gaps"), (20, "overlap")])
def test_edges_that_do_not_meet_are_made_to(edge, fault):
    bounds = ROWS.copy()
    bounds[3, 1] = edge
    found = read(with_lat_bounds(bounds))
    assert found.grid.area.sum() == pytest.approx(4 * np.pi)
    assert found.noted(fault)


@pytest.mark.parametrize("bounds", [ROWS[::-1], ROWS * 0, np.radians(ROWS), ROWS[[3] * 7]])
def test_bounds_that_are_mostly_unsound_give_way_to_the_spacing(bounds):
    run = with_lat_bounds(bounds)
    found = read(run)
    assert_array_equal(found.grid.area, read(run.drop_vars("lat_bnds")).grid.area)
    assert "lat_bnds" not in found.grid.coords and found.noted("bounds of lat", "spacing")


@pytest.mark.parametrize("rows", [[0, 2, 4, 6], [0, 1, 5, 6], [3]])
def test_the_bounds_of_chosen_rows_are_sound_in_either_order(rows):
    found = read_regional(with_lat_bounds(ROWS[:, ::-1]).isel(lat=rows))
    assert_weights(found, np.repeat(np.diff(np.sin(np.radians(EDGES)))[rows], 6))
    assert found.notes == []


def test_unsound_corners_spoil_no_area():
    lat, lon = np.meshgrid(np.arange(40.0, 46), np.arange(10.0, 17), indexing="ij")
    run = on_points(("y", "x"), lat, lon)
    run["lat_bnds"] = ("y", "x", "nv"), lat[..., None] + [-0.5, -0.5, 0.5, 0.5]
    run["lon_bnds"] = ("y", "x", "nv"), lon[..., None] + [-0.5, 0.5, 0.5, -0.5]
    run.lat_bnds[1, 1, 0] = 0
    run.lat_bnds[2, 2] = 1e20
    run.lon_bnds[3, 3] += 20
    found = read_regional(run)
    assert_weights(found, np.cos(np.radians(lat)), 1e-3)
    assert found.noted("bounds of 3 cells") and "lat_bnds" not in found.grid.coords


@pytest.mark.parametrize("fill", [np.nan, 1e30, -999])
def test_coordinates_may_be_missing_where_there_is_no_data(fill):
    lat, lon = np.meshgrid(np.arange(40.0, 46), np.arange(-3.0, 4), indexing="ij")
    land = np.zeros(lat.shape, bool)
    land[0] = land[2:4, 2:5] = land[4, -1] = True
    run = on_points(("y", "x"), np.where(land, fill, lat), np.where(land, fill, lon))
    with pytest.raises(EmulatorError, match="not missing where there is data"):
        read_regional(run)
    run["tas"] = run.tas.where(~land)
    found = read_regional(run.transpose("x", "y", "time"))
    assert_array_equal(found.values[:, 0, 0], run.tas.values[:, ~land])
    assert_array_equal(found.grid.lat, lat[~land])
    assert_allclose(found.grid.points(), [lat.ravel(), lon.ravel()], atol=0.05)
    assert_weights(found, np.cos(np.radians(lat[~land])), 0.02)


@pytest.mark.parametrize(
    ("points", "first"), [(range(17), 0), (range(3, 17), 0), (range(5, 24), 1)]
)
def test_gathered_land_points(points, first, tmp_path):
    edges = np.array([-90.0, -60, 0, 30, 90])
    run = RUN.drop_vars(["tas", "pr"])
    run["lat_bnds"] = ("lat", "bnds"), np.column_stack([edges[:-1], edges[1:]])
    run["lon_bnds"] = ("lon", "bnds"), np.column_stack([LON - 30, LON + 30])
    run["tas"] = ("time", "land"), RUN.tas.values.reshape(12, -1)[:, points], RUN.tas.attrs
    run.coords["land"] = "land", np.array(points) + first, {"compress": "lat lon"}
    found = read_regional(write(run, tmp_path / "land.nc"))
    assert_array_equal(found.values, matrix(RUN, names=["tas"])[..., points])
    assert_array_equal(found.grid.lat, np.repeat(LAT, 6)[points])
    assert_array_equal(found.grid.lon, np.tile(LON, 4)[points])
    assert_weights(found, np.repeat(np.diff(np.sin(np.radians(edges))), 6)[points])
    assert found.noted(f"points from {first}") == (points[0] > 0)
