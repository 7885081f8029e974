"""Means over many regions: from every kind of source, in every kind of output."""

import json
import sys
import tracemalloc
import zipfile
from dataclasses import replace
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from climates import climate
from commands import refused, run
from internals import header_of

import emulator
from emulator.core.grid import Coordinate, continuous
from emulator.generate import source as means
from emulator.places.regions import read_regions
from emulator.places.shapes import read_shapes

BOXES = {"Côte": (-20, 13, -31, 40), "=Pacific": (10, 60, 150, -130), "Arctic": (66, 90, 0, 360)}
YEARS = (2015, 2019)
pytestmark = pytest.mark.usefixtures("in_empty_folder")


@pytest.fixture(scope="module")
def frame():
    names, outlines = read_shapes(BOXES)
    columns = {"zone": ["a", "a", "b"], "area": [0.5, 1.5, 2.5], "NAME": names}
    return geopandas.GeoDataFrame(columns, geometry=outlines, crs=4326)


def made(emu, members=2, **options):
    return emu.generate(emu.runs["high"], members, 1, years=YEARS, **options)


def slow_means(fields, shares):
    """Average fields with shares (region, lat, lon), as a user of xarray would."""
    weights = shares * np.cos(np.radians(fields.lat))
    return fields.astype("f8").weighted(weights).mean(["lat", "lon"])


def box_shares(fields):
    """Return the shares of BOXES, from the overlap of intervals."""
    height, width = 180 / fields.lat.size, 360 / fields.lon.size
    shares = []
    for south, north, west, east in BOXES.values():
        edges = [fields.lat - height / 2, fields.lat + height / 2]
        whole = np.sin(np.radians(edges[1])) - np.sin(np.radians(edges[0]))
        low, high = (np.sin(np.radians(edge.clip(south, north))) for edge in edges)
        east = east if east > west else east + 360
        across = sum(
            (lon + width / 2).clip(west, east) - (lon - width / 2).clip(west, east)
            for lon in (fields.lon - 360, fields.lon)
        )
        shares.append((high - low) / whole * across / width)
    return xr.concat(shares, pd.Index(list(BOXES), name="region", dtype=object)).drop_attrs()


@pytest.mark.parametrize("model", ["annual", "monthly"])
def test_means_are_weighted_by_each_cells_share_of_area(model, request):
    emu = request.getfixturevalue(model)
    units = {"pr": "mm/day"}
    fields = made(emu, 10, units=units)
    found = made(emu, 10, units=units, regions=BOXES)
    assert found.pr.dims == ("member", "time", "region")
    assert found.region.values.tolist() == list(BOXES)
    xr.testing.assert_allclose(found, slow_means(fields, box_shares(fields)), rtol=2e-7, atol=0)
    forced = emu.forced(emu.runs["high"], years=YEARS)
    xr.testing.assert_allclose(
        emu.forced(emu.runs["high"], years=YEARS, regions=BOXES),
        slow_means(forced, box_shares(fields)),
        rtol=2e-7,
        atol=0,
    )


def test_the_bits_depend_on_no_threads_window_or_way_of_asking(annual, monkeypatch):
    regions = BOXES | {"globe": (-90, 90, 0, 360)}  # over both tiles
    expected = made(annual, 10, regions=regions, threads=1)
    xr.testing.assert_identical(made(annual, 10, regions=regions, threads=3), expected)
    xr.testing.assert_identical(made(annual, 10, regions=regions, lazy=True).compute(), expected)
    with annual.stream(annual.runs["high"], [9], 1, years=(2017, 2018), regions=regions) as stream:
        xr.testing.assert_equal(next(stream), expected.isel(member=9, time=slice(2, 4)))
    monkeypatch.setattr(means, "TILE_BYTES", 70_000)
    xr.testing.assert_identical(made(annual, 10, regions=regions), expected)


def test_memory_does_not_grow_with_the_cells():
    def peak(shape):
        emu = climate(15, shape).train(knots=16)
        options = {"years": (2001, 2150), "regions": {"globe": (-90, 90, 0, 360)}, "threads": 1}
        emu.residuals(members=1, seed=1, **options)  # loads the kernels
        tracemalloc.start()
        emu.residuals(members=8, seed=1, **options)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak((48, 64)) < 1.2 * peak((16, 32))


def zipped(frame):
    frame.to_file("shapes.shp")
    with zipfile.ZipFile("my shapes.zip", "w") as archive:
        for path in Path().glob("shapes.*"):
            archive.write(path, f"folder/{path}")
        archive.writestr("__MACOSX/folder/._shapes.shp", "")
    return "my shapes.zip"


def in_a_windows_code_page(frame):
    Path("old!.GeoJSON").write_bytes(frame.to_json(ensure_ascii=False).encode("cp1252"))
    return "old!.GeoJSON"


def saved(name, crs=4326):
    def save(frame):
        frame.to_crs(crs).to_file(name)
        return name

    return save


@pytest.mark.parametrize(
    "source",
    [
        lambda frame: frame,
        lambda frame: frame.set_index("NAME").geometry,
        lambda frame: frame.explode(),
        lambda frame: frame.set_crs(None, allow_override=True),
        lambda frame: json.loads(frame.to_json()),
        saved("r.geojson"),
        saved("r.shp"),
        saved("r.gpkg"),
        saved("nad83.gpkg", 4269),
        zipped,
        in_a_windows_code_page,
    ],
)
def test_every_source_of_shapes_gives_the_same(source, frame, annual):
    xr.testing.assert_allclose(made(annual, regions=source(frame)), made(annual, regions=BOXES))


@pytest.mark.parametrize(
    ("crs", "half_side"),
    [
        ("EPSG:6931", 2e6),  # equal-area, around the north pole
        ("EPSG:6932", 3e6),  # and the south pole
        ("+proj=laea +lat_0=20 +lon_0=175", 2e6),  # across the date line
        ("EPSG:3035", 1e6),
    ],
)
def test_a_projected_square_keeps_its_area(crs, half_side):
    square = shapely.box(-half_side, -half_side, half_side, half_side)
    with_hole = square.difference(shapely.Point(1e5, 0).buffer(half_side / 2))
    geopandas.GeoDataFrame(geometry=[square, with_hole], crs=crs).to_file("squares.shp")
    grid = header_of(climate(15, (18, 36)).train(knots=16)).grid
    earth = 5.10066e14  # m²
    found = read_regions(grid, "squares.shp").shares(grid.size) @ grid.area / grid.area.sum()
    np.testing.assert_allclose(found * earth, [square.area, with_hole.area], rtol=0.012)


def test_names_come_from_a_column_of_choice_and_equal_names_are_joined(frame, annual):
    zones = made(annual, regions=frame, region_names="ZONE")
    joined = {"a": shapely.union_all(frame.geometry[:2]), "b": frame.geometry[2]}
    xr.testing.assert_allclose(zones, made(annual, regions=joined))
    twins = frame.assign(NAME="Washington", id=[7, 8, 9])
    assert made(annual, regions=twins).region.values.tolist() == [7, 8, 9]
    assert made(annual, regions=frame[["area", "geometry"]]).region.values.tolist() == [0, 1, 2]


def test_a_region_without_data_is_named_and_missing(annual):
    ocean = made(annual).tas[0, 0].isnull().stack(point=["lat", "lon"]).idxmax().item()
    sea = (ocean[0] - 1, ocean[0] + 1, ocean[1] - 1, ocean[1] + 1)
    with pytest.warns(emulator.EmulatorWarning, match="1 of the 4 regions.*: Atlantis"):
        found = made(annual, regions={"Atlantis": sea, **BOXES})
    assert found.tas.isnull().all(["member", "time"]).values.tolist() == [True] + [False] * 3
    with pytest.raises(emulator.EmulatorError, match=r"no data in any of the regions \(Atlantis"):
        made(annual, regions={"Atlantis": sea})


def test_many_empty_regions_of_many_models_draw_one_short_warning(annual):
    lat, lon = made(annual).tas[0, 0].isnull().stack(point=["lat", "lon"]).idxmax().item()
    isles = {f"isle {k}": (lat - 1, lat + 1, lon - 1, lon + 1) for k in range(30)}
    both = emulator.combine({"a": annual, "b": annual})
    with pytest.warns(emulator.EmulatorWarning) as caught:
        both.forced(warming=1, reference=dict.fromkeys("ab", 287.5), regions=isles | BOXES)
    (said,) = [str(one.message) for one in caught if "no data" in str(one.message)]
    assert said.startswith("Of 2 models, 2 have no data in up to 30 of the 33 regions")
    assert said.endswith("isle 7 and 22 more.")


def test_a_box_or_mask_limits_the_regions(annual):
    fields = made(annual)
    expected = slow_means(fields, box_shares(fields) * (fields.lon < 180))
    found = made(annual, regions=BOXES, region=(-90, 90, 0, 180))
    xr.testing.assert_allclose(found, expected, rtol=2e-7, atol=0)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda shares: shares,
        lambda shares: shares.where(shares > 0).transpose("lon", "region", "lat").astype("f4"),
        lambda shares: shares.sortby("lat", False).assign_coords(
            lon=(shares.lon + 180) % 360 - 180
        ),
        lambda shares: shares.to_dataset("region"),
        lambda shares: shares.assign_coords(region=[4, 5, 6], names=shares.region.variable),
        lambda shares: shares.drop_vars(["lat", "lon"]),
    ],
)
def test_a_fractional_mask_equals_its_shapes(arrange, annual):
    expected = made(annual, regions=BOXES)
    mask = arrange(box_shares(made(annual)))
    xr.testing.assert_allclose(made(annual, regions=mask), expected, rtol=2e-7, atol=0)


def labels_of_boxes():
    """Return a finer mask than any model's, on other longitudes, with BOXES as 1 to 3."""
    lat = xr.DataArray(np.arange(89.5, -90, -1), dims="lat")
    lon = xr.DataArray(np.arange(-179.5, 180), dims="lon")
    labels = sum(
        code * ((lat > south) & (lat < north) & ((lon - west) % 360 < ((east - west) % 360 or 360)))
        for code, (south, north, west, east) in enumerate(BOXES.values(), 1)
    )
    return labels.assign_coords(lat=lat, lon=lon).rename("basin")


@pytest.mark.parametrize(
    ("arrange", "names"),
    [
        (lambda mask: mask, [1, 2, 3]),
        (lambda mask: mask - 1, [0, 1, 2]),
        (lambda mask: mask.where(mask > 0) - 1, [0, 1, 2]),
        (lambda mask: mask.expand_dims(time=1), [1, 2, 3]),
        (lambda mask: mask.assign_attrs(flag_values=[1, 2, 3], flag_meanings="c b a"), list("cba")),
        (lambda mask: mask.copy(data=np.array(["", "x", "y", "z"])[mask]), list("xyz")),
    ],
)
def test_a_labelled_mask_on_a_finer_grid_equals_its_shapes(arrange, names, annual):
    arrange(labels_of_boxes()).to_netcdf("mask.nc")
    expected = made(annual, regions=BOXES).assign_coords(region=names)
    xr.testing.assert_allclose(made(annual, regions="mask.nc"), expected, rtol=2e-7, atol=0)


def test_files_hold_the_regions_and_can_be_made_again(frame, monthly):
    monthly.save("model.h5")
    frame.to_file("regions.geojson")
    line = "generate model.h5 --run high --years 2015-2019 --members 2 --seed 1"
    run(line, "--regions", "regions.geojson", "-o", "means.nc")
    run(line, "--regions", "regions.geojson", "-o", "means.csv")
    expected = made(monthly, regions="regions.geojson")
    Path("regions.geojson").unlink()
    run("remake means.nc model.h5 -o again.nc")
    for name in ("means.nc", "again.nc"):
        found = xr.load_dataset(name)
        np.testing.assert_array_equal(found.pr, expected.pr)
        assert found.region.values.tolist() == list(BOXES)
    table = pd.read_csv("means.csv")
    assert table.region[:3].tolist() == ["Côte", "'=Pacific", "Arctic"]
    np.testing.assert_array_equal(table["tas (K)"].astype("f4"), expected.tas.values.ravel())


@pytest.mark.parametrize(
    ("regions", "options", "message"),
    [
        (BOXES, {"layout": "grid"}, "a mean for each region"),
        (BOXES, {"cells": [(4.5, 4.5)]}, "a mean for each region"),
        (BOXES, {"region_names": "colour"}, "no column 'colour'.*name"),
        (None, {"region_names": "name"}, "applies to --regions"),
        ({}, {}, "no shapes"),
        ({"x": (10, 0, 0, 10)}, {}, "south < north"),
        ({"x": shapely.Point(3, 4)}, {}, "x is a Point.*--cells"),
        ({"x": shapely.box(4e6, 3e6, 5e6, 4e6)}, {}, "x does not lie on the globe"),
        (["Europe"], {}, "takes a file of shapes"),
        ("absent.shp", {}, "no file absent.shp"),
        (labels_of_boxes() * 12.5, {}, "not a fraction"),
        (labels_of_boxes().assign_attrs(flag_values=[1], flag_meanings="a b"), {}, "flag_meanings"),
        (
            xr.DataArray([1, 2], {"lat": ("x", [1, 2]), "lon": ("x", [1, 2])}, "x"),
            {},
            "another grid",
        ),
    ],
)
def test_bad_regions_are_refused(regions, options, message, annual):
    with pytest.raises(emulator.EmulatorError, match=message):
        made(annual, regions=regions, **options)


def test_bad_files_are_refused(frame, annual, monkeypatch):
    annual.save("model.h5")
    line = "generate model.h5 --run high --seed 1 -o out.csv --regions"
    Path("cut.geojson").write_text(frame.to_json()[:200])
    assert "cut.geojson cannot be read as shapes" in refused(line, "cut.geojson")
    Path("cut.zip").write_text("PK")
    assert "cut short" in refused(line, "cut.zip")
    for layer in ("basins", "countries"):
        frame.to_file("two.gpkg", layer=layer)
    assert "basins, countries" in refused(line, "two.gpkg")
    monkeypatch.setitem(sys.modules, "shapely", None)
    assert "[regions]" in refused(line, "two.gpkg")


@pytest.mark.parametrize(
    ("region", "first", "last"),
    [
        ((30, 70, -20, 30), -13.5, 22.5),
        ((30, 70, 340, 30), -13.5, 22.5),
        ((30, 70, 170, -160), 175.5, 193.5),
        ((-90, 90, -180, 180), -175.5, 175.5),
        (None, 4.5, 355.5),
    ],
)
def test_longitudes_can_run_on_across_greenwich(region, first, last, annual):
    split = made(annual, region=region)
    joined = made(annual, region=region, longitudes="continuous")
    np.testing.assert_array_equal(joined.lon, np.arange(first, last + 1, 9))
    xr.testing.assert_equal(joined.assign_coords(lon=joined.lon % 360).sortby("lon"), split)
    lazy = made(annual, region=region, longitudes="continuous", lazy=True)
    xr.testing.assert_equal(lazy.compute(), joined)


def test_a_mask_across_greenwich_is_joined_in_files_too(annual):
    annual.save("model.h5")
    fields = made(annual).tas[0, 0]
    ((fields.lon < 20) | (fields.lon > 340)).broadcast_like(fields).drop_vars(
        ["time", "member"]
    ).drop_attrs(deep=False).astype("i1").rename("mask").to_netcdf("mask.nc")
    line = "generate model.h5 --run high --years 2015-2019 --seed 1 --region mask.nc -o out"
    run(line, "--longitudes", "continuous")
    found = xr.load_dataset("out/member_0000.nc").tas[0]
    assert found.lon.values.tolist() == [-13.5, -4.5, 4.5, 13.5]
    np.testing.assert_array_equal(found, fields.sel(lon=found.lon % 360))


def test_bounds_move_with_their_longitudes(monthly):
    grid = header_of(monthly).grid
    lon = grid.coords["lon"]
    bounds = Coordinate(("lon", "bnds"), (lon.values[:, None] + [-22.5, 22.5]) % 360)
    coords = {"lon": replace(lon, attrs={"bounds": "lon_bnds"}), "lon_bnds": bounds}
    _, moved = continuous(replace(grid, coords=grid.coords | coords), west=-90)
    west = np.arange(-90, 270, 45)
    np.testing.assert_array_equal(moved.coords["lon_bnds"].values.T, [west, west + 45])
