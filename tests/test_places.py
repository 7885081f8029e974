"""Lists and masks find the cells that they name, in any order and convention."""

import random

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from test_region_shares import regular
from understood import emulator_on

from emulator import EmulatorError
from emulator.places.cells import locate

LAT, LON = np.arange(-74.875, 90, 30), np.arange(10.125, 360, 30)
SHAPE = (len(LAT), len(LON))
EMU = emulator_on(LAT, LON, missing=[0])
ALL_PLACES = [(lat, lon) for lat in LAT for lon in LON]
PLACES = [(45.125, 280.125), (-14.875, 10.125), (45.125, 280.125), (-74.875, 40.125)]
MASK = xr.DataArray(np.random.default_rng(0).random(SHAPE) < 0.5, {"lat": LAT, "lon": LON})


def listed(cells, emu=EMU, **options):
    return emu.forced(run="run", years=2015, cells=cells, **options)


def places(cells, emu=EMU, **options):
    """Return the (lat, lon) of the cells that are generated for a list."""
    found = listed(cells, emu, **options)
    return list(zip(found.lat.values, found.lon.values, strict=True))


def marked(mask, emu=EMU):
    """Return where fields are generated for a mask, on the emulator's whole grid."""
    whole, part = (emu.forced(run="run", years=2015, region=one).tas for one in (None, mask))
    return whole.isin(part.values)[0].values  # each cell has a value of its own


def indices(lat, lon):
    """Those of Xanthos, which count half degrees from 1."""
    return f"{int(2 * ((lon + 180) % 360)) + 1},{int(2 * (lat + 90)) + 1}"


def table(header, template):
    rows = (
        template.format(
            n=n,
            lat=lat,
            lon=lon,
            west=lon - 360 * (lon > 180),
            south=-lat,
            indices=indices(lat, lon),
        )
        for n, (lat, lon) in enumerate(PLACES, 1)
    )
    return "\n".join([header, *rows])


@pytest.fixture
def save(tmp_path):
    def save(content, encoding="utf-8"):
        (tmp_path / "cells.csv").write_text(content, encoding)
        return tmp_path / "cells.csv"

    return save


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        (table("lat,lon", "{lat},{lon}"), None),
        (table("Longitude (°E),Latitude (°N),lat_index", "{west},{lat},{n}"), None),
        (table("x\ty", "{west}\t{lat}"), None),
        (table("lat (°S),lon", "{south},{lon}"), None),
        (table("lat（°Ｓ）,lon", "{south},{lon}"), None),
        (table("lat_degS,lon", "{south},{lon}"), None),
        (table("lat (south positive),lon (-180 to 180 E)", "{south},{west}"), None),
        (table("lat (N/S),lon (east-west)", "{lat},{west}"), None),
        (table("lat (+N/-S),lon (negative west)", "{lat},{west}"), None),
        (table("lat (-N +S),lon (E/-W)", "{south},{west}"), None),
        (
            "lat,NS,lon,EW\n45.125,N,79.875,W\n14.875,S,10.125,E\n"
            "45.125,N,-79.875,W\n74.875,S,40.125,E",
            None,
        ),
        (table("id;lat;lon;", "{n};{lat};{lon};120"), [1, 2, 3, 4]),
        (table("name,lat,lon", '"Ås\nnorth",{lat},{lon}'), ["Ås\nnorth"] * 4),
        (table("lat,lon,aspect", "{lat},{lon},W"), None),
        (table("lat,lon", "{lat:.2f},{lon:.1f}"), None),
        (table("", "{lon},{lat}"), None),
        (table("", "{lat} {lon}"), None),
        (table("", "{n},{lon},{lat}"), [1, 2, 3, 4]),
        (table("", "{n},{west},{lat},{indices}"), [1, 2, 3, 4]),
        (table("", "{n:e},{west:e},{lat:e},{indices}"), [1, 2, 3, 4]),
        (table("Gauges\n\nname;lon;lat;ID", "a;{lon};{lat};00{n}"), ["001", "002", "003", "004"]),
        (table("station,lat,lng", '"Ås, {n}",{lat},{lon}'), ["Ås, 1", "Ås, 2", "Ås, 3", "Ås, 4"]),
        (table("id,lat,lon", "№{n}–km²,{lat},{lon}"), [f"№{n}–km²" for n in (1, 2, 3, 4)]),
        ("lat,lon\n45.125N,79.875W\n14.875°S,10.125°E\n45.125 n,79.875 w\n74.875S,40.125E", None),
    ],
)
def test_lists_keep_their_order_and_ids(save, content, ids):
    found = listed(save(content))
    assert list(zip(found.lat.values, found.lon.values, strict=True)) == PLACES
    np.testing.assert_array_equal(found.tas, listed(PLACES).tas)
    if ids is None:
        assert "id" not in found.coords
    else:
        assert found.coords["id"].values.tolist() == ids
        assert found.coords["id"].values.dtype.kind == np.array(ids).dtype.kind


def test_lists_in_memory():
    frame = pd.DataFrame(PLACES, pd.Index([9, 8, 7, 6], name="id"), ["lat", "lon"])
    for source in (PLACES, np.array(PLACES, "f4"), iter(PLACES), frame):
        assert places(source) == PLACES
    ids = listed(frame).coords["id"].values
    assert (ids.tolist(), ids.dtype) == ([9, 8, 7, 6], "int32")


def test_any_way_of_saving_gives_the_same_cells(save):
    rng = random.Random(0)
    for _ in range(100):
        cells = rng.choices(ALL_PLACES[1:], k=rng.randrange(1, 9))
        delimiter, mark = rng.choice([",.", ";.", ";,", "\t,", " .", " ,"])
        rows = [["id", "LAT", "Lon"]]
        for lat, lon in cells:
            written = lon - rng.choice([0, 360])
            rows.append([rng.choice(["7", "A7"]), str(lat), str(written)])
        order = rng.sample(range(3), 3)
        lines = [delimiter.join(row[k] for k in order).replace(".", mark) for row in rows]
        path = save(rng.choice(["\n", "\r\n"]).join(lines), rng.choice(["utf-8-sig", "utf-16"]))
        assert places(path) == cells


def test_a_whole_xanthos_list(save):
    """An emulator of so many cells would take long to train."""
    grid = regular(np.arange(89.75, -90, -0.5), np.arange(0.25, 360, 0.5))
    cells = np.random.default_rng(0).choice(grid.size, 67_420, replace=False)
    pairs = zip(((grid.lon + 180) % 360 - 180)[cells], grid.lat[cells], strict=True)
    lines = (f"{n},{lon},{lat},1,1" for n, (lon, lat) in enumerate(pairs, 1))
    np.testing.assert_array_equal(locate(grid, save("\n".join(lines)))[0], cells)


def test_five_columns_are_read_only_if_they_show_their_order(save, caplog):
    assert places(save("1,280.125,45.125,7,3")) == [(45.125, 280.125)]
    assert places(save("1,45.125,280.125,7,3")) == [(45.125, 280.125)]
    assert places(save("1,10.125,45.125,381,271")) == [(45.125, 10.125)]  # as in Xanthos
    assert not caplog.messages
    with pytest.raises(EmulatorError, match="do not show which column is latitude"):
        listed(save("1,10.125,45.125,7,3"))


def test_places_without_data_are_listed_or_moved(caplog):
    pairs = [(45.125, 10.125), (-74.875, 10.125), (46.125, 10.125)]
    listing = r"2 of 3.*\(-74.875, 10.125\) in pair 2, \(46.125.*--nearest \(nearest=True\)"
    with pytest.raises(EmulatorError, match=listing):
        listed(pairs)
    assert places(pairs[::2], nearest=True) == [pairs[0]] * 2
    assert "1 of 2 places" in caplog.text and "111 km" in caplog.text


def test_rounding_must_be_unambiguous_even_among_points_without_data():
    emu = emulator_on([10.06, 10.14, 10.33], [20.0], missing=[0])
    assert places([(10.3, 20)], emu) == [(10.33, 20)]
    for lat in (10.1, 10.31):
        with pytest.raises(EmulatorError, match="no cell with data"):
            listed([(lat, 20)], emu)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("45.125,10.125\n15.125,40.125", "line 1.*names them"),
        ("1,45.125,280.125,3", "line 1.*names them"),
        ("45.125,280.125,15.125", "line 1.*names them"),
        ("lat,lon (°W)\n45.125,-10.125", "both the heading.*and the minus signs"),
        ('lat,lon,name\n45.125,10.125,"Ås\n15.125,10.125,Abuja', "line 2 opens a quote"),
        ("a,b\n45.125,10.125", "one column named lat"),
        ("lat,lon\n280.125,45.125", "line 2: '280.125' is not a latitude"),
        ("lat,lon\n45.125,\n45.125,10.125", "line 2: '' is not a longitude"),
        ("name,lat,lon\nRome,,\nOslo,45.125,280.125", "line 2: '' is not a latitude"),
        ("lat,lon\n45,125,10,125", "line 2 has too many values"),
    ],
)
def test_ambiguous_lists_are_refused(save, content, message):
    with pytest.raises(EmulatorError, match=f"^cells.csv.*{message}"):
        listed(save(content))


@pytest.mark.parametrize("cells", [[], (45.125, 10.125), [(1, 2, 3)], 5])
def test_other_objects_are_refused(cells):
    with pytest.raises(EmulatorError, match="pairs"):
        listed(cells)


def test_masks_match_by_coordinates(tmp_path):
    turned = MASK.assign_coords(lon=(LON + 180) % 360 - 180).sortby("lon").sortby("lat", False).T
    turned.rename(lat="latitude").astype("i1").to_dataset(name="x").to_netcdf(tmp_path / "m.nc")
    for mask in [
        MASK,
        turned,
        tmp_path / "m.nc",
        MASK.where(MASK).expand_dims(time=[0]),
        MASK.assign_coords(lat=LAT.round(2)),
        MASK.drop_vars(["lat", "lon"]).T,
        MASK.values,
        np.ma.masked_array(np.ones(SHAPE), ~MASK.values),
    ]:
        np.testing.assert_array_equal(marked(mask), MASK)


def test_a_mask_may_cover_less_or_more_than_the_grid():
    expected = np.zeros(SHAPE, bool)
    expected[1:4, [11, 0, 1]] = MASK.values[1:4, [11, 0, 1]]
    np.testing.assert_array_equal(marked(MASK[1:4, [11, 0, 1]]), expected)
    np.testing.assert_array_equal(marked(MASK, emulator_on(LAT[2:], LON[:5])), MASK[2:, :5])
    some = [57, 24, 1, 2]
    cells = emulator_on(
        LAT, LON, arrange=lambda run: run.stack(cell=["lat", "lon"]).isel(cell=some)
    )
    np.testing.assert_array_equal(marked(MASK, cells), MASK.values.ravel()[some])


def test_a_curvilinear_mask():
    lat, lon = LAT[:, None] + LON / 100, LON + LAT[:, None] / 100

    def curved(run):
        plain = run.drop_vars(["lat", "lon"]).rename_dims(lat="y", lon="x")
        return plain.assign_coords(lat=(("y", "x"), lat), lon=(("y", "x"), lon))

    coords = {"nav_lat": (("j", "i"), lat), "nav_lon": (("j", "i"), lon)}
    mask = xr.DataArray(MASK.values, coords, ["j", "i"])
    np.testing.assert_array_equal(marked(mask.T[::-1], emulator_on(LAT, LON, [0], curved)), MASK)


FINER = {"lat": np.arange(-74.875, 90, 15), "lon": np.arange(10.125, 360, 15)}


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (MASK.assign_coords(lon=LON + 1), "another grid"),
        (MASK[:, ::2], "another grid"),
        (MASK.reindex(FINER, method="nearest"), "another grid"),
        (MASK * 0.4, "fractions"),
        (MASK * np.arange(12), r"region codes \(2, 3"),
        (MASK * 0, "marks no cell"),
        (MASK[:0], "no points"),
        (MASK.expand_dims(region=2), "several masks, along region"),
        (xr.Dataset({"a": MASK, "b": MASK}), "holds a, b"),
        (MASK.rename(lat="y", lon="x"), "no latitude"),
        (MASK.values.T, r"shape \(12, 6\)"),
    ],
)
def test_unfit_masks_are_refused(mask, message):
    with pytest.raises(EmulatorError, match=message):
        marked(mask)


@pytest.mark.parametrize(
    ("region", "extent"),
    [
        ((-90, 90, 0, 360), "longitudes 4.5 to 355.5"),
        ((-90, 90, -20, 20), "longitudes 346.5 to 13.5"),
        ((-90, 90, 0, 5), "longitude 4.5"),
    ],
)
def test_the_extent_of_cells_runs_eastward(annual, region, extent):
    assert f"{extent}\n" in repr(annual.reduce(region=region))


def test_numbered_stations_keep_their_numbers_in_a_list():
    def numbered(run):
        stations = run.stack(station=["lat", "lon"]).reset_index("station")
        return stations.assign_coords(station=[10384, 10147])

    emu = emulator_on([52.5, 53.6], [13.4], arrange=numbered)
    found = emu.forced(run="run", years=2015, cells=[(53.6, 13.4)])
    assert found.station.values.tolist() == [10147]
