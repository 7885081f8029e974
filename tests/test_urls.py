"""A file or store at a URL gives what it would on a disk. A region is cut after the global mean."""

import json
import shutil

import numpy as np
import pytest
import xarray as xr
from archives import run, write_store
from climates import climate
from commands import run as command
from internals import header_of
from numpy.testing import assert_allclose, assert_array_equal
from understood import read

import emulator
from emulator import EmulatorError

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")
DATA = run("tas", "ssp585", years=(2015, 2034))
WRITERS = {
    "a.nc": lambda data, path: data.to_netcdf(path, encoding={"tas": {"zlib": True}}),
    "download": lambda data, path: data.to_netcdf(path),
    "a.zarr": lambda data, path: write_store(data, path, 100),
    "version3": lambda data, path: data.to_zarr(path, zarr_format=3),
    "by place.zarr": lambda data, path: data.to_zarr(
        path, zarr_format=2, encoding={"tas": {"chunks": (240, 3, 2)}}
    ),
    "shards.zarr": lambda data, path: data.to_zarr(
        path, zarr_format=3, encoding={"tas": {"chunks": (12, 3, 8), "shards": (120, 6, 8)}}
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_url_gives_the_current_values_and_the_last_ones_without_a_network(server, name, caplog):
    server.folder.mkdir()
    path, url = server.folder / name, f"{server.url}/{name}"
    for data in (DATA, DATA.copy(data={"tas": DATA.tas + 1})):
        shutil.rmtree(path, ignore_errors=True)
        WRITERS[name](data, path)
        found = read(f"{url}?token=secret")
        assert_array_equal(found.values, read(data).values)
    assert [line.split(" (version")[0] for line in found.summary["From"]] == [url]
    assert "secret" not in str(header_of(found.emu).provenance)

    server.fail("", *[503] * 99)
    assert_array_equal(read(f"{url}?token=secret").values, found.values)
    assert "the cached copy is used" in caplog.text


def test_other_protocols_are_fsspecs(server, tmp_path):
    write_store(DATA, tmp_path / "a b.zarr", 100)
    shutil.make_archive(tmp_path / "all", "zip", tmp_path, "a b.zarr")
    for url in ((tmp_path / "a b.zarr").as_uri(), f"zip://a b.zarr::{tmp_path}/all.zip"):
        assert_array_equal(read(url).values, read(DATA).values)


def test_urls_are_grouped_by_their_names_as_files_are(server):
    server.folder.mkdir()
    for experiment in ("ssp126", "ssp585"):
        data = run("tas", experiment, years=(2015, 2034)).drop_attrs(deep=False)
        data.to_netcdf(server.folder / f"tas_{experiment}.nc")
    urls = [f"{server.url}/{path.name}" for path in server.folder.iterdir()]
    assert list(read(urls * 2).runs) == ["ssp126", "ssp585"]


def test_a_record_at_a_url_serves_a_weather_and_an_adjustment_which_name_it(server):
    days = xr.date_range("2015", "2026-12-31")
    season = 10 * np.cos(2 * np.pi * days.day_of_year.values / 365.25)
    values = 285 - season + 3 * np.random.default_rng(0).standard_normal(len(days))
    record = xr.Dataset(
        {"tas": (("time", "site"), values[:, None], {"units": "K"})},
        {"time": days, "lat": ("site", [45.0]), "lon": ("site", [0.0])},
    )
    server.folder.mkdir()
    record.to_netcdf(server.folder / "days.nc")
    url = f"{server.url}/days.nc"
    weather, emu = emulator.train_weather(url), emulator.train(run("tas", "ssp585"))
    assert weather.hash == emulator.train_weather(record).hash
    assert url in repr(weather)
    adjusted = emu.adjust(url)
    assert adjusted.hash == emu.adjust(record).hash
    adjusted.save(server.folder / "adjusted.h5")
    assert url in command("info --json", server.folder / "adjusted.h5")


def test_what_is_not_there_or_not_safe_is_refused(server):
    write_store(DATA, server.folder / "holed.zarr", 100)
    (server.folder / "holed.zarr/tas/0.0.0").unlink()
    metadata = json.loads((server.folder / "holed.zarr/.zmetadata").read_text())
    metadata["metadata"]["tas/.zarray"]["compressor"] = {"id": "pickle"}
    server.files["pickled.zarr/.zmetadata"] = json.dumps(metadata).encode()
    server.files["login.nc"] = b"<html>Please log in</html>"
    for name, words in {
        "none.nc": "does not exist",
        "none.zarr": "no Zarr store with consolidated metadata",
        "login.nc": "no netCDF file",
        "holed.zarr": "lacks its chunk tas/0.0.0",
        "pickled.zarr": "pickles",
    }.items():
        with pytest.raises(EmulatorError, match=f"{name}.*{words}"):
            emulator.train(f"{server.url}/{name}")


@pytest.mark.parametrize("variables", [None, ["pr"]])
@pytest.mark.parametrize(
    "region", [(0, 60, -50, 50), np.eye(6, 8, dtype=bool)], ids=["box", "mask"]
)
def test_a_region_keeps_the_true_global_mean(region, variables):
    runs = climate(30, monthly=True).runs
    whole = emulator.train(runs, variables=variables)
    part = emulator.train(runs, variables=variables, region=region)
    assert_allclose(part.runs["high"], whole.runs["high"], rtol=0, atol=1e-4)
    expected, found = whole.forced(run="high", region=region), part.forced(run="high")
    assert_array_equal(found.lon, expected.lon)
    assert_allclose(found.pr, expected.pr, rtol=1e-3)


@pytest.mark.parametrize("region", [(40, 50, -100, -80), (40, 50, -140, -80), (10, 50, -100, -80)])
def test_a_region_one_cell_wide_keeps_the_size_of_its_cells(region):
    """The cell at 45 N, 90 W reaches 15 degrees to the south, and 22.5 to the west."""
    emu = emulator.train(run("tas", "ssp585", years=(2015, 2054)), region=region)
    observed = DATA.sel(lat=[45], lon=[270]).assign_coords(lat=[31.0], lon=[-112.0])
    assert emu.adjust(observed).forced(warming=1, reference=287.0).lat == 31
    corner = {"corner": (30, 35, -112, -105)}
    request = {"warming": 1, "reference": 287.0}
    inside, cell = emu.forced(regions=corner, **request), emu.forced(cells=[(45, 270)], **request)
    assert_allclose(inside.tas.squeeze(), cell.tas.squeeze(), 1e-6)


def test_a_region_without_cells_is_refused():
    with pytest.raises(EmulatorError, match="holds no cell"):
        emulator.train(DATA, region=(1, 2, 1, 2))
