"""Each region's share of each cell, against counting random points, and against known areas."""

import numpy as np
import pytest
import shapely
import xarray as xr
from scipy.spatial import KDTree
from shared_data import SHARED, needs_shared

from emulator.core.doubts import Accepted
from emulator.core.geometry import footprints
from emulator.core.grid import Coordinate, Grid, unit_vectors
from emulator.places.overlaps import box_polygons, shares_of_boxes, shares_of_polygons
from emulator.places.regions import read_regions

LAT = np.arange(-82.5, 90, 15)
LON = np.arange(0.0, 360, 20)


def regular(lat=LAT, lon=LON):
    coords = {"lat": Coordinate(("lat",), lat), "lon": Coordinate(("lon",), lon)}
    area = np.repeat(np.cos(np.radians(lat)), len(lon))
    return Grid(("lat", "lon"), (len(lat), len(lon)), coords, "lat", "lon", *cells(area))


def cells(area):
    return np.arange(area.size), area.ravel()


def irregular(lat, lon, lat_bounds=None, lon_bounds=None):
    dims = ("y", "x") if lat.ndim == 2 else ("cell",)
    coords = {"lat": Coordinate(dims, lat), "lon": Coordinate(dims, lon)}
    for name, bounds in (("lat", lat_bounds), ("lon", lon_bounds)):
        if bounds is not None:
            coords[name].attrs["bounds"] = f"{name}_bnds"
            coords[f"{name}_bnds"] = Coordinate((*dims, "corner"), bounds)
    return Grid(dims, lat.shape, coords, "lat", "lon", *cells(np.ones(lat.shape)))


def degrees(vectors):
    x, y, z = np.moveaxis(vectors, -1, 0)
    return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))


def spiral(count):
    """Return the latitude and longitude of points that cover the globe evenly."""
    turn = np.arange(count) + 0.5
    return np.degrees(np.arcsin(2 * turn / count - 1)), turn * 137.50776405 % 360 - 180


def ring(*points):
    return shapely.Polygon(points)


def east_of(lon, west):
    return (lon - west) % 360


# Each is a shape as a user might draw it, and the plain rule that says which places it holds.
SHAPES = {
    "triangle": (
        ring((3, -40), (83, -40), (3, 40)),
        lambda lat, lon: (lon > 3) & (lat > -40) & (lon + lat < 43),
    ),
    "with a hole": (
        shapely.box(-65, -20, 15, 50).difference(shapely.box(-44, 3, -12, 31)),
        lambda lat, lon: (
            (abs(lon + 25) < 40)
            & (abs(lat - 15) < 35)
            & ((abs(lon + 28) > 16) | (abs(lat - 17) > 14))
        ),
    ),
    "jumping the date line": (
        ring((155, -20), (-145, -20), (-145, 65), (155, 65)),
        lambda lat, lon: (east_of(lon, 155) < 60) & (lat > -20) & (lat < 65),
    ),
    "past 180": (
        shapely.box(155, 40, 275, 88),
        lambda lat, lon: (east_of(lon, 155) < 120) & (lat > 40) & (lat < 88),
    ),
    "a hole on the date line": (
        shapely.Polygon(
            shapely.box(140, -50, -140, 50).exterior, [shapely.box(165, -25, -165, 25).exterior]
        ),
        lambda lat, lon: (abs(lon) > 140) & (abs(lat) < 50) & ((abs(lon) < 165) | (abs(lat) > 25)),
    ),
    "round the north pole": (
        ring((-135, 68), (-45, 68), (45, 68), (135, 68)),
        lambda lat, lon: lat > 68,
    ),
    "round the south pole": (
        ring(*((lon, -62 + 8 * np.sin(np.radians(lon))) for lon in range(180, -180, -2))),
        lambda lat, lon: lat < -62 + 8 * np.sin(np.radians(lon)),
    ),
    "a cap as a box": (shapely.box(-180, 72, 180, 90), lambda lat, lon: lat > 72),
    "the tropics": (shapely.box(-180, -23, 180, 23), lambda lat, lon: abs(lat) < 23),
    "wider than half": (
        shapely.box(-110, 35, 110, 80),
        lambda lat, lon: (abs(lon) < 110) & (lat > 35) & (lat < 80),
    ),
    "a box across Greenwich": (
        (35, 61, 348, 33),
        lambda lat, lon: (east_of(lon, 348) < 45) & (lat > 35) & (lat < 61),
    ),
    "a bow tie": (
        ring((0, 0), (60, 60), (60, 0), (0, 60)),
        lambda lat, lon: (abs(lon - 30) < 30) & (abs(lat - 30) < abs(lon - 30)),
    ),
}


def on_a_regular_grid():
    lat, lon = spiral(400_000)
    cell = ((lat + 90) // 15).astype(int) * len(LON) + ((lon + 10) % 360 // 20).astype(int)
    return regular(), lat, lon, cell


def on_a_list_of_its_cells():
    grid, *points = on_a_regular_grid()
    return irregular(grid.lat, grid.lon), *points


def on_a_mesh():
    centres = spiral(150)
    lat, lon = spiral(200_000)
    return (
        irregular(*centres),
        lat,
        lon,
        KDTree(unit_vectors(*centres)).query(unit_vectors(lat, lon))[1],
    )


def on_a_polar_grid(with_bounds=True):
    """Squares on the plane that touches the north pole, whose edges are great circles."""

    def lifted(x, y):
        return degrees(np.stack(np.broadcast_arrays(x, y, 1.0), axis=-1))

    step = 0.2
    x, y = np.meshgrid(np.arange(-4, 5) * step, np.arange(-4, 5) * step)
    corners = lifted(
        x[..., None] + np.array([-1, 1, 1, -1]) * step / 2,
        y[..., None] + np.array([-1, -1, 1, 1]) * step / 2,
    )
    lat, lon = (values[-250_000:] for values in spiral(1_200_000))
    vectors = unit_vectors(lat, lon)
    column, row = np.rint(vectors[:, :2] / vectors[:, 2:] / step).astype(int).T + 4
    inside = (abs(row - 4) <= 4) & (abs(column - 4) <= 4)
    grid = irregular(*lifted(x, y), *(corners if with_bounds else ()))
    return grid, lat[inside], lon[inside], (row * 9 + column)[inside]


@pytest.mark.parametrize(
    ("case", "tolerance"),
    [
        (on_a_regular_grid, 0.02),
        (on_a_list_of_its_cells, 0.02),
        (on_a_mesh, 0.02),
        (on_a_polar_grid, 0.02),
        (lambda: on_a_polar_grid(with_bounds=False), 0.08),
    ],
)
def test_shares_agree_with_counting_points(case, tolerance):
    grid, lat, lon, cell = case()
    shapes = {name: shape for name, (shape, _) in SHAPES.items()}
    regions = read_regions(grid, shapes, accepted=Accepted.from_keyword("outside-domain"))
    assert regions.names == tuple(SHAPES)
    for (name, (_, holds)), found in zip(SHAPES.items(), regions.shares(grid.size), strict=True):
        counted = np.bincount(cell, holds(lat, lon)) / np.bincount(cell)
        np.testing.assert_allclose(found, counted, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("seed", range(4))
def test_the_lattice_method_equals_intersecting_each_box(seed):
    random = np.random.default_rng(seed)
    lat = (LAT + random.uniform(-2, 2, len(LAT)))[:: random.choice([1, -1])]
    boxes = footprints(regular(lat, LON + random.uniform(-2, 2, len(LON))))
    discs = shapely.buffer(shapely.points(random.uniform(-50, 50, (9, 2))), 35, quad_segs=200)
    outline = shapely.union_all(discs).difference(discs[0].buffer(-15))
    fast, slow = np.zeros((2, len(boxes.row)))
    np.put(fast, *shares_of_boxes(outline, boxes))
    np.put(slow, *shares_of_polygons(outline, shapely.STRtree(box_polygons(boxes))))
    assert ((slow > 0.01) & (slow < 0.99)).sum() > 5
    np.testing.assert_allclose(fast, slow, atol=1e-9)


def test_a_small_country_is_not_two_whole_cells():
    shares = read_regions(regular(), {"small": (1, 2, 9, 12)}).shares(216)[0].reshape(12, 18)
    height = (np.sin(np.radians(2)) - np.sin(np.radians(1))) / np.sin(np.radians(15))
    assert np.count_nonzero(shares) == 2
    np.testing.assert_allclose(shares[6, :2], [height / 20, 2 * height / 20])


def test_stations_are_inside_or_outside():
    lat, lon = np.random.default_rng(0).uniform([-90, 0], [90, 360], (60, 2)).T
    lat[:2] = 90, -90
    grid = irregular(lat, lon)
    regions = read_regions(grid, {name: shape for name, (shape, _) in SHAPES.items()})
    expected = [holds(lat, (lon + 180) % 360 - 180) for _, holds in SHAPES.values()]
    np.testing.assert_array_equal(regions.shares(60), expected)


def test_a_cropped_grid_does_not_stretch_over_what_was_cut():
    grid = regular(lon=np.array([0.0, 20, 40, 140, 160, 320, 340]))
    regions = read_regions(grid, {"cut": (0, 15, 51, 129), "Greenwich": (0, 15, -20, 0)})
    cut, greenwich = regions.shares(grid.size).reshape(2, 12, 7)
    assert not cut.any()
    np.testing.assert_allclose(greenwich[6], [0.5, 0, 0, 0, 0, 0, 0.5])


def test_a_mask_may_hold_the_date_line_twice():
    coords = {"lat": np.arange(-87.5, 90, 5), "lon": np.arange(-180.0, 181, 5)}
    mask = xr.DataArray(np.full((36, 73), 0.5), coords)
    grid = regular()
    np.testing.assert_allclose(read_regions(grid, mask).shares(grid.size), 0.5)


def test_a_mask_without_latitudes_follows_its_own_axes():
    grid = irregular(*np.meshgrid(LAT[:3], LON[:2], indexing="ij"))
    grid.coords["y"] = Coordinate(("y",), np.array([-1.0, 0, 1]))
    mask = xr.DataArray([[1, 0], [0, 0], [0, 0]], {"y": [-1.0, 0, 1]}, ["y", "x"])
    for either_way in (mask, mask[::-1]):
        assert read_regions(grid, either_way).cell.tolist() == [0]


def test_bounds_count_before_midpoints():
    grid = regular(np.array([0.0, 30]), np.array([0.0, 30]))
    for name, bounds in (("lat", [[5, -5], [40, 5]]), ("lon", [[355, 5], [5, 45]])):
        grid.coords[name].attrs["bounds"] = f"{name}_bnds"
        grid.coords[f"{name}_bnds"] = Coordinate((name, "bnds"), np.array(bounds))
    shares = read_regions(grid, {"band": (-5, 5, 0, 15)}).shares(4)
    np.testing.assert_allclose(shares, [[0.5, 0.25, 0, 0]])


@needs_shared
@pytest.mark.parametrize("name", ["ar6_regions_v4.geojson", "IPCC-WGI-reference-regions-v4.zip"])
def test_the_ipcc_regions_cover_the_globe_once(name):
    grid = regular()
    regions = read_regions(grid, SHARED / "data/shapes" / name, "Acronym")
    shares = dict(zip(regions.names, regions.shares(grid.size).reshape(-1, 12, 18), strict=True))
    assert len(shares) == 58
    np.testing.assert_allclose(sum(shares.values()), 1, atol=0.01)  # their borders are rounded
    np.testing.assert_allclose(shares["EAN"][0] + shares["WAN"][0], 1, atol=0.01)
    assert shares["EPO"][6, 9] > 0.4  # on the date line
