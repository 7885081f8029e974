"""Weights, places and regions are right on odd grids, and doubtful ones are refused."""

import itertools
import json
from functools import cache

import geopandas
import numpy as np
import pytest
import shapely
import xarray as xr
from netcdf_fixtures import make_run
from numpy.testing import assert_allclose, assert_array_equal
from test_region_shares import irregular, regular, spiral
from understood import emulator_on, read_regional

import emulator
from emulator import EmulatorError, EmulatorWarning
from emulator.adjust.surroundings import within_reach
from emulator.core import geometry
from emulator.core.doubts import Accepted
from emulator.places.regions import read_regions

EUROPE = regular(np.arange(40.5, 50), np.arange(0.5, 10))
GLOBE = regular()
POLAR_ROWS = np.r_[-90, -84.8, -80.7, -77.9, -75.5, -73.4, np.arange(-71.4, 0, 2.03)]


@cache
def globe():
    return emulator_on(np.arange(-82.5, 90, 15), np.arange(0.0, 360, 20))


def means(regions, names=None):
    return globe().forced(run="run", years=2015, regions=regions, region_names=names).tas[0]


def box_area(south, north, width):
    return (np.sin(np.radians(north)) - np.sin(np.radians(south))) * np.radians(width)


@pytest.mark.parametrize("is_curvilinear", [False, True])
@pytest.mark.parametrize(
    ("lat", "lon"),
    [
        ([-40, -38, -36, 30, 32, 34], [0, 2, 4, 6]),
        ([60, 58, 20, 18, -20, -22], [0, 2, 100, 102, 356, 358]),
        ([0, 2, 4, 20, 40, 60, 62], [0, 2, 4, 50]),
    ],
)
def test_cells_beside_a_gap_weigh_no_more_than_others(lat, lon, is_curvilinear):
    lat, lon = np.array(lat, "f8"), np.array(lon, "f8")
    if is_curvilinear:
        grid = irregular(*np.meshgrid(lat, np.sort((lon + 180) % 360 - 180), indexing="ij"))
        area = geometry.areas_from_spacing(grid)
    else:
        area = read_regional(make_run(lat=lat, lon=lon)).grid.area
    expected = np.repeat(box_area(lat - 1, lat + 1, 2), len(lon))
    assert_allclose(area, expected, rtol=0.06 if is_curvilinear else 1e-3)


@pytest.mark.parametrize(
    ("lat", "lon"),
    [
        (np.r_[POLAR_ROWS, -POLAR_ROWS[::-1]], np.arange(0.0, 360, 30)),
        (np.arange(-90, 90, 12.5), np.arange(0, 360, 18.75)),  # its last step is short
    ],
)
def test_uneven_steps_are_no_gaps(lat, lon):
    ground = geometry.footprints(regular(lat, lon))
    for strips in (ground.rows, ground.columns):
        ascending = np.sort(strips, axis=0)
        assert (ascending[1:, 0] <= ascending[:-1, 1] + 1e-9).all()


@pytest.mark.parametrize("reach", [7, 5, 3.75, 1.25])
def test_a_global_grid_is_global_though_its_bounds_do_not_meet(reach):
    run = make_run(lat=np.arange(-82.5, 90, 15), lon=np.arange(0.0, 360, 15))
    for name in ("lat", "lon"):
        run[f"{name}_bnds"] = (name, "bnds"), run[name].values[:, None] + [-reach, reach]
    found = read_regional(run)
    assert found.true_global_mean
    assert within_reach(found.grid, *spiral(300)).all()


@pytest.mark.parametrize("shape", [(6, 4), (20, 20), (24, 36)])
def test_every_place_lies_in_a_cell_of_a_global_grid(shape):
    height, width = 180 / shape[0], 360 / shape[1]
    grid = regular(np.arange(height / 2 - 90, 90, height), np.arange(0, 360, width))
    lat, lon = spiral(5000)
    expected = (lat + 90) // height * shape[1] + (lon + width / 2) % 360 // width
    for cells in (grid, irregular(grid.lat, grid.lon)):
        found = geometry.cells_holding(cells, geometry.footprints(cells), lat, lon)
        assert_array_equal(found, expected)
        assert within_reach(cells, lat, lon).all()
    assert within_reach(irregular(*(x.reshape(shape) for x in grid.points())), lat, lon).all()


def test_a_coarse_regional_mesh_reaches_between_its_points():
    lat, lon = spiral(2000)
    mesh = irregular(lat[lat > 30], lon[lat > 30])
    lat, lon = spiral(777)
    assert within_reach(mesh, lat[lat > 35], lon[lat > 35]).all()
    assert not within_reach(mesh, lat[lat < 20], lon[lat < 20]).any()


def test_a_rounded_place_is_the_same_but_its_neighbour_is_not():
    coarse = regular(40 + np.arange(4) / 16, np.arange(4) / 16 - 100)
    rounded = geometry.same_cells(coarse, coarse.lat.round(2), coarse.lon.round(2) + 360)
    assert_array_equal(rounded, np.arange(16))
    fine = regular(40 + np.arange(4) / 120, np.arange(4) / 120).only(np.arange(8))
    assert (geometry.same_cells(fine, fine.lat + 1 / 240, fine.lon) == -1).all()
    assert (geometry.same_cells(fine, fine.lat + 2 / 120, fine.lon) == -1).all()


def test_degrees_west_and_south_are_turned_round():
    run = make_run(lat=np.array([10.0, 20]), lon=np.array([80.0, 90, 100]))
    run["lon_bnds"] = ("lon", "bnds"), run.lon.values[:, None] + [-4, 6]
    run.lon.attrs["units"], run.lat.attrs["units"] = "degrees_west", "degrees_S"
    found = read_regional(run)
    grid = found.grid
    assert_array_equal([grid.lat[::3], grid.lon[:2]], [[-10, -20], [-80, -90]])
    assert_array_equal(grid.bounds("lon")[0], [-76, -86])
    assert grid.coords["lon"].attrs["units"] == "degrees_east"
    mask = xr.DataArray([[1, 0, 0], [0, 0, 0]], {"lat": run.lat, "lon": run.lon})
    marked = found.emu.residuals(2015, seed=1, region=mask, layout="cells")
    assert_array_equal([marked.lat, marked.lon], [[-10], [-80]])
    labelled = run.drop_vars("lon_bnds").assign_coords(lon=run.lon.copy(data=-run.lon.values))
    assert_array_equal(read_regional(labelled).grid.lon, grid.lon)
    with pytest.raises(EmulatorError, match=r"lon is in degrees_west.*either way"):
        read_regional(run.assign_coords(lon=run.lon.copy(data=[250.0, 260, 270])))


@pytest.mark.parametrize("dims", [("station", "station"), ("lat", "lon")])
def test_a_lone_series_takes_the_one_place_of_its_file(dims):
    clean = make_run().isel(lat=1, lon=2)
    run = clean.drop_vars(["lat", "lon"]).assign(lat=(dims[0], [-22.5]), lon=(dims[1], [120.0]))
    found = read_regional(run)
    assert_array_equal(found.values, read_regional(clean).values)
    assert (found.grid.lat[0], found.grid.lon[0]) == (-22.5, 120)


@pytest.mark.parametrize("side", [1e-3, 1e-5])
@pytest.mark.parametrize("grid", [GLOBE, irregular(*spiral(150))])
def test_a_tiny_region_takes_the_cell_that_holds_it(grid, side):
    cell = read_regions(grid, {"county": (50, 50.1, 5, 5.1)}).cell
    assert len(cell) == 1
    assert_array_equal(read_regions(grid, {"field": (50, 50 + side, 5, 5 + side)}).cell, cell)


def test_a_mask_of_tiny_pixels_takes_the_cell_that_holds_it():
    steps = np.arange(3) * 3e-4
    mask = xr.DataArray(np.eye(3), {"lat": 50 + steps, "lon": 5 + steps})
    assert read_regions(GLOBE, mask).cell.tolist() == [9 * 18]


def collection(*features):
    plain = {"type": "Feature", "geometry": shapely.box(0, 0, 9, 9).__geo_interface__}
    return {"type": "FeatureCollection", "features": [plain | each for each in features]}


def drawn(polygon):
    return collection({"geometry": polygon.__geo_interface__})


def test_ids_name_regions_that_have_no_names(tmp_path):
    features = collection({"id": 7, "type": "feature"}, {"id": 1}, {"id": 2})
    (tmp_path / "r.json").write_text(json.dumps(features))
    frame = geopandas.GeoDataFrame(
        geometry=[shapely.box(0, 0, 9, 9)] * 3, index=[7, 1, 2], crs=4326
    )
    frame.assign(fid=frame.index).to_file(tmp_path / "r.gpkg", index=False)
    assert means(tmp_path / "r.gpkg").region.values.tolist() == [1, 2, 7]
    for source in (features, tmp_path / "r.json", frame):
        assert means(source).region.values.tolist() == [7, 1, 2]
    named = collection({"id": 5, "properties": {"country": "Chad"}})
    assert means(named).region.values.tolist() == ["Chad"]
    assert means(named, "id").region.values.tolist() == [5]


@pytest.mark.parametrize(
    ("source", "area"),
    [
        (drawn(shapely.box(-170, -60, 180, 60)), box_area(-60, 60, 350)),
        ({"x": shapely.box(-180, -60, 150, 60)}, box_area(-60, 60, 330)),
        (drawn(shapely.box(-110, 0, 110, 60)), box_area(0, 60, 220)),
        (drawn(shapely.box(170, 0, 190, 60)), box_area(0, 60, 20)),
        ({"x": shapely.box(170, 0, -170, 60)}, box_area(0, 60, 20)),
    ],
)
def test_wide_shapes_keep_their_area(source, area):
    shares = read_regions(GLOBE, source).shares(GLOBE.size)
    assert_allclose(shares @ geometry.footprints(GLOBE).areas, area)


def test_a_detailed_island_may_jump_the_date_line():
    island = shapely.Point(180, -17).buffer(3)
    lon, lat = shapely.get_coordinates(island).T
    jumping = shapely.Polygon(np.c_[(lon + 180) % 360 - 180, lat])
    found, expected = (read_regions(GLOBE, drawn(shape)).share for shape in (jumping, island))
    assert_allclose(found, expected)


WASHINGTONS = collection(*({"properties": {"name": "Washington", "pop": n}} for n in (1, 2)))
TWO_SHAPES = xr.DataArray([[0, 1], [np.nan, np.nan]], {"lat": [0, 15], "lon": [0, 20]})
FLAT = {"type": "MultiPolygon", "coordinates": [[[0, 0], [1, 0], [1, 1], [0, 0]]]}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (drawn(shapely.box(-170, -60, 170, 60)), "either way.*write 190 for -170"),
        (drawn(shapely.box(170, -60, -170, 60)), "either way"),
        ({"Pacific": shapely.box(120, -5, -80, 5)}, "either way.*write 280 for -80"),
        (collection({}, {"geometry": FLAT}), "cannot be read as shapes"),
        (collection({}, {"geometry": {"type": "Polygon"}}), "cannot be read as shapes"),
        (collection({"id": 1}, {}), "shape 2 has no id"),
        (WASHINGTONS, "Washington, but differ.*--region-names name"),
        ({"A": (0, 9, 0, 9), "A ": (20, 29, 0, 9)}, "'A', 'A ' would get one name"),
        (TWO_SHAPES, "0 could be a region"),
        (TWO_SHAPES * 0, "0 could be a region"),
    ],
)
def test_regions_that_can_be_read_two_ways_are_refused(source, message):
    with pytest.raises(EmulatorError, match=message):
        means(source)


def test_points_in_no_order_are_refused_but_a_few_crossings_are_mended():
    scattered = shapely.Polygon(np.random.default_rng(0).uniform(0, 50, (3000, 2)))
    with pytest.raises(EmulatorError, match="crosses itself more than 1,000 times"):
        means({"a": scattered})
    bow_tie = shapely.Polygon([(0, 0), (40, 40), (40, 0), (0, 40)])
    assert means({"a": bow_tie}).notnull().all()


def test_the_remedies_for_those_work():
    assert means(WASHINGTONS, "name").region.values.tolist() == ["Washington"]
    assert means(TWO_SHAPES + 1).region.values.tolist() == [1, 2]
    assert read_regions(GLOBE, TWO_SHAPES.fillna(0)).cell.tolist() == [91, 109]


def as_masks(boxes):
    lat = xr.DataArray(np.arange(20.25, 80, 0.5), dims="lat")
    lon = xr.DataArray(np.arange(-29.75, 60, 0.5), dims="lon")
    inside = {
        name: (lat > south) & (lat < north) & (lon > west) & (lon < east)
        for name, (south, north, west, east) in boxes.items()
    }
    return xr.Dataset(inside, {"lat": lat, "lon": lon})


@pytest.mark.parametrize(
    ("grid", "given"),
    [
        (EUROPE, dict),
        (EUROPE, as_masks),
        (irregular(EUROPE.lat, EUROPE.lon), dict),
        (irregular(EUROPE.lat, EUROPE.lon), as_masks),
        (irregular(EUROPE.lat.reshape(10, 10), EUROPE.lon.reshape(10, 10)), dict),
    ],
)
def test_a_region_mostly_outside_the_domain_is_not_passed_off_as_whole(grid, given):
    boxes = given({"Europe": (35, 70, -10, 40), "edge": (42, 44, 7, 12)})
    with pytest.warns(EmulatorWarning, match=r"less than half of Europe \([67].*outside-domain"):
        assert read_regions(grid, boxes).without_data().tolist() == [True, False]
    with pytest.raises(EmulatorError, match=r"less than half of Europe.*--accept outside-domain"):
        read_regions(grid, given({"Europe": (35, 70, -10, 40)}))
    accepted = Accepted.from_keyword("outside-domain")
    assert_allclose(read_regions(grid, boxes, accepted=accepted).shares(100)[0], 1)
    assert accepted.used == {"outside-domain"}


@pytest.mark.parametrize("given", [dict, as_masks])
def test_a_region_that_is_mostly_sea_is_the_mean_of_its_land(given):
    land = EUROPE.only(np.r_[0:15, 90:100])
    for grid in (land, irregular(land.lat, land.lon)):
        assert len(read_regions(grid, given({"coast": (41, 49, 0, 10)})).cell) == 5


def test_generating_takes_the_part_inside_only_if_that_is_accepted(annual):
    part = annual.reduce(region=(0, 40, 0, 60))
    options = {"years": (2015, 2016), "seed": 1}
    wide = {"regions": {"north": (0, 90, 0, 360)}}
    with pytest.raises(EmulatorError, match="less than half of north"):
        part.residuals(**options, **wide)
    found = part.residuals(**options, **wide, accept="outside-domain")
    assert_allclose(found.tas[..., 0], part.residuals(**options, layout="mean").tas, atol=1e-6)
    assert "outside-domain" in found.attrs["accepted"]


def test_the_nearest_cell_stands_in_for_no_place_far_outside_the_domain():
    def moved(emu, cells, **options):
        found = emu.forced(run="run", years=2015, cells=cells, nearest=True, **options)
        return np.column_stack([found.lat, found.lon]).tolist()

    axes = np.arange(40.5, 50), np.arange(0.5, 10)
    corner, europe = emulator_on(*axes, missing=range(1, 100)), emulator_on(*axes)
    assert moved(corner, [(49, 9), (39.8, 0)]) == [[40.5, 0.5]] * 2
    with pytest.raises(EmulatorError, match=r"\(5, 45\) would be up to.*outside-domain"):
        moved(europe, [(5, 45)])
    assert moved(europe, [(5, 45)], accept="outside-domain") == [[40.5, 9.5]]


def test_a_lone_station_stands_in_for_no_other_continent():
    options = {"run": "run", "years": 2015, "nearest": True}
    paris = emulator_on([48.0], [2.0])
    assert paris.forced(cells=[(48.4, 2.3)], **options).lat.item() == 48
    with pytest.raises(EmulatorError, match=r"15,9\d\d km.*outside-domain"):
        paris.forced(cells=[(-30, 140)], **options)


def test_a_place_takes_the_cell_that_holds_it():
    request = {"run": "run", "years": 2015}
    # The centre at 67.5°N is nearer to this place, which lies in the row below.
    place = globe().forced(cells=[(59.9, 9.9)], nearest=True, **request)
    assert (place.lat.item(), place.lon.item()) == (52.5, 0)
    assert place.tas.item() == means({"field": (59.8, 59.9, 9.8, 9.9)}).item()
    with pytest.raises(EmulatorError, match=r"by their centres.*--nearest"):
        globe().forced(region=(59.8, 59.9, 9.8, 9.9), **request)


@pytest.mark.parametrize("as_mask", [False, True])
def test_one_mean_is_not_passed_off_as_that_of_a_larger_region(as_mask):
    def mean(box, **options):
        region = as_masks({"mask": box}).isel(lat=slice(None, None, 2), lon=slice(None, None, 2))
        request = {"run": "run", "years": 2015, "layout": "mean"}
        return model.forced(region=region if as_mask else box, **request, **options).tas.item()

    model = emulator_on(np.arange(40.25, 50), np.arange(0.25, 10))
    with pytest.raises(EmulatorError, match=r"less than half of the region.*outside-domain"):
        mean((35, 70, -10, 40))
    assert mean((35, 70, -10, 40), accept="outside-domain") == mean((39, 51, -1, 11))


def test_a_global_grid_that_was_masked_to_a_basin_covers_no_continent():
    basin = GLOBE.only(np.flatnonzero(GLOBE.inside(0, 30, 0, 40)))
    assert read_regions(basin, {"basin": (0, 30, 0, 40)}).without_data().tolist() == [False]
    with pytest.raises(EmulatorError, match="less than half of Africa"):
        read_regions(basin, {"Africa": (-35, 37, -18, 52)})


def as_list(run):
    return run.stack(cell=["lat", "lon"]).reset_index("cell")


def as_curvilinear(run):
    lat, lon = (one.values for one in xr.broadcast(run.lat, run.lon))
    run = run.drop_vars(["lat", "lon"]).rename(lat="y", lon="x")
    return run.assign_coords(lat=(("y", "x"), lat), lon=(("y", "x"), lon))


@pytest.mark.parametrize("kept", [[7], [6, 7, 8], [0, 28]], ids=["one", "row", "apart"])
@pytest.mark.parametrize("arrange", [xr.Dataset.copy, as_list, as_curvilinear])
def test_reduced_cells_keep_their_size(arrange, kept, tmp_path):
    whole = emulator_on(np.arange(41.0, 50, 2), np.arange(-5.0, 7, 2), [4], arrange)
    request = {"run": "run", "years": 2015}
    field = whole.forced(**request).tas[0]
    mask = np.isin(np.arange(30), kept).reshape(field.shape)
    whole.reduce(region=mask).save(tmp_path / "model.h5")
    part = emulator.load(tmp_path / "model.h5")
    south, west = 40 + 2 * (kept[0] // 6), -6 + 2 * (kept[0] % 6)
    inside = {"corner": (south + 0.1, south + 0.3, west + 0.1, west + 0.3)}
    assert part.forced(regions=inside, **request).tas.item() == field.values.flat[kept[0]]
    with pytest.raises(EmulatorError, match="no data in any"):
        part.forced(regions={"beside": (south + 2.5, south + 3, west, west + 1)}, **request)
    part.write(tmp_path / "out", seed=1, **request)
    assert xr.load_dataset(tmp_path / "out/member_0000.nc").tas.count() == len(kept)


def frame_of(**columns):
    boxes = [shapely.box(0, south, 9, south + 9) for south in (0, 20, 40)]
    return geopandas.GeoDataFrame(columns | {"area": [1.5, 2.5, 3.5]}, geometry=boxes, crs=4326)


@pytest.mark.parametrize("title", ["FIPS", "GEOID", "BasinID", "gridcode", "huc8", "basin"])
def test_numeric_ids_are_never_replaced_by_a_count(title, tmp_path):
    frame = frame_of(**{title: [2, 1, 3]}, population=[900, 700, 800])
    frame.to_file(tmp_path / "r.shp")
    for source in (frame, tmp_path / "r.shp", json.loads(frame.to_json())):
        assert means(source).region.values.tolist() == [2, 1, 3]


def test_shapes_are_neither_joined_nor_numbered_by_accident():
    joined = frame_of().set_axis([0, 1, 0])  # as `pandas.concat` leaves them
    with pytest.raises(EmulatorError, match="several shapes have the id 0"):
        means(joined)
    assert means(joined, "id").region.values.tolist() == [0, 1]
    with pytest.raises(EmulatorError, match="shape 2 has no name"):
        means(frame_of(name=["a", None, "c"]))


def test_the_advice_on_a_long_edge_stays_on_the_globe():
    with pytest.raises(EmulatorError, match="write -10 for 350"):
        means(drawn(shapely.box(10, 0, 350, 10)))


@pytest.mark.parametrize(("fill", "dtype"), [(255, "u1"), (9999, "i2"), (1e20, "f4")])
def test_region_0_is_kept_where_a_fill_marks_the_outside(fill, dtype):
    labels = np.full(GLOBE.shape, fill, dtype)
    labels[3], labels[4] = 0, 1
    assert read_regions(GLOBE, labels).names == ("0", "1")


@pytest.mark.parametrize(("outside", "dtype"), [(0, "u1"), (-1, "i2"), (0.0, object)])
def test_255_alone_marks_the_region(outside, dtype):
    labels = np.full(GLOBE.shape, outside, dtype)
    labels[3] = 255.0
    regions = read_regions(GLOBE, xr.DataArray(labels, dims=GLOBE.dims))
    assert_allclose(regions.shares(GLOBE.size)[regions.names.index("255")], labels.ravel() == 255)


def test_long_labels_keep_their_digits_and_percentages_are_no_labels():
    labels = np.zeros(GLOBE.shape, "f4")
    labels[3], labels[4] = 20_400_000, 20_401_000
    assert read_regions(GLOBE, labels).names == ("20400000", "20401000")
    land = xr.DataArray(np.full(GLOBE.shape, 25), dims=GLOBE.dims, attrs={"units": "%"})
    assert_allclose(read_regions(GLOBE, land).shares(GLOBE.size), [[0.25] * GLOBE.size])


def test_places_beyond_memory_are_refused(monkeypatch):
    monkeypatch.setattr("emulator.core.threads.available_memory", lambda: 4e9)
    axes = {"lat": np.linspace(-89, 89, 21_600), "lon": np.linspace(0, 359, 43_200)}
    fine = xr.DataArray(np.broadcast_to(np.int8(1), (21_600, 43_200)), axes)
    for mask in (fine, fine.values):
        with pytest.raises(EmulatorError, match=r"The mask needs .* of memory"):
            means(mask)
    with pytest.raises(EmulatorError, match="takes up to 2,000,000 pairs"):
        globe().forced(run="run", cells=itertools.repeat((7.5, 0)))
    with pytest.raises(EmulatorError, match="of memory"):
        globe().quantile(np.linspace(0.1, 0.9, 10**6))


def test_a_last_row_short_of_the_pole_keeps_the_share_that_it_had_in_0_2():
    grid = regular(np.arange(-85.0, 90, 8), np.arange(0.0, 360, 20))  # its last row is 79 to 87
    regions = read_regions(grid, {"a": (79, 85, -10, 10)})
    south, north, edge = np.sin(np.radians([79, 85, 87]))
    assert regions.share == pytest.approx([(north - south) / (edge - south)])


def test_a_global_curvilinear_grid_without_bounds_closes_at_its_seam():
    lat, lon = np.meshgrid(np.arange(-75.0, 90, 30), np.arange(15.0, 360, 30), indexing="ij")
    assert read_regions(irregular(lat, lon), {"field": (44, 44.1, 0.1, 0.2)}).cell.tolist() == [48]
