"""Inflating chunks ourselves gives what the netCDF library gives."""

import zlib

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from daily_records import DRIVER, model, record
from netcdf_fixtures import make_run, matrix, write
from numpy.testing import assert_array_equal
from understood import read

import emulator
from emulator import EmulatorError
from emulator.io.netcdf import Deflated
from emulator.io.runs import fields

SHAPE = (11, 4, 6)


def quickly(path, steps, box=(slice(None), slice(None))):
    chunks = Deflated.find(path, "x", SHAPE)
    wanted = [np.arange(n)[some] for n, some in zip(SHAPE, (steps, *box), strict=True)]
    return chunks and chunks.read(wanted)


def stored(path, dtype="f4", written=11, **storage):
    with netCDF4.Dataset(path, "w") as file:
        for name, length in zip("tab", SHAPE, strict=True):
            file.createDimension(name, length)
        variable = file.createVariable("x", dtype, tuple("tab"), zlib=True, **storage)
        variable[:written] = 1000 * np.random.default_rng(0).normal(size=(written, *SHAPE[1:]))
        return variable[:].data


@pytest.mark.parametrize(
    ("dtype", "shuffle", "length"), [("f4", True, 1), ("f8", False, 4), ("i2", True, 3)]
)
def test_any_steps_equal_the_librarys(dtype, shuffle, length, tmp_path):
    expected = stored(tmp_path / "x.nc", dtype, shuffle=shuffle, chunksizes=(length, 4, 6))
    for steps in (slice(0, 11), slice(2, 7), slice(10, 11), [0, 10], [9, 1, 1, 2]):
        assert_array_equal(quickly(tmp_path / "x.nc", steps), expected[steps], strict=True)


@pytest.mark.parametrize("chunks", [(11, 1, 1), (4, 3, 4), (1, 2, 6)])
def test_so_does_any_box_of_chunks_by_place(chunks, tmp_path):
    expected = stored(tmp_path / "x.nc", chunksizes=chunks)
    for steps in (slice(0, 11), slice(2, 7), [9, 1, 1, 2]):
        for box in (np.s_[:, :], np.s_[1:4, 3:5], np.s_[3:, 5:]):
            assert_array_equal(quickly(tmp_path / "x.nc", steps, box), expected[steps][:, *box])


@pytest.mark.parametrize(
    "unusual",
    [
        {"fletcher32": True},
        {"dtype": ">f4", "endian": "big"},
        {"written": 5},
    ],
)
def test_what_is_unusual_is_left_to_the_library(unusual, tmp_path):
    stored(tmp_path / "x.nc", **{"chunksizes": (1, 4, 6)} | unusual)
    assert quickly(tmp_path / "x.nc", slice(0, 11)) is None


def test_so_is_a_chunk_that_skipped_a_filter(tmp_path):
    expected = stored(tmp_path / "x.nc", chunksizes=(1, 4, 6))
    expected[3] = 1
    with h5py.File(tmp_path / "x.nc", "r+") as file:
        file["x"].id.write_direct_chunk((3, 0, 0), zlib.compress(expected[3]), filter_mask=1)
        assert_array_equal(file["x"][:], expected)
    assert quickly(tmp_path / "x.nc", slice(0, 11)) is None
    assert_array_equal(quickly(tmp_path / "x.nc", slice(4, 11)), expected[4:])


@pytest.mark.parametrize("version", ["earliest", "latest"])
@pytest.mark.parametrize("most", [SHAPE, (None, 4, 6), (30, 4, 6), (11, None, 6), (11, 4, 9)])
def test_chunks_are_found_in_any_index_or_left_to_the_library(most, version, tmp_path):
    """How HDF5 indexes them depends on its version, and on which dimensions can grow."""
    expected = np.random.default_rng(0).normal(size=SHAPE)
    with h5py.File(tmp_path / "x.nc", "w", libver=version) as file:
        storage = {"maxshape": most, "chunks": (2, 2, 3), "compression": "gzip"}
        variable = file.create_dataset("x", SHAPE, "f8", **storage)
        for steps in (slice(6, 11), slice(0, 6)):
            variable[steps] = expected[steps]
    found = quickly(tmp_path / "x.nc", slice(0, 11))
    assert_array_equal(found, expected if most[1:] == SHAPE[1:] else None)


def test_a_damaged_chunk_is_refused(tmp_path):
    run = make_run()
    storage = {"zlib": True, "chunksizes": (1, 4, 6)}
    path = write(run, tmp_path / "run.nc", encoding={"tas": storage, "pr": storage})
    assert_array_equal(read(path).values, matrix(run))
    with h5py.File(path) as file:
        place = file["tas"].id.get_chunk_info(5).byte_offset + 20
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)
    with pytest.raises(EmulatorError, match=r"run\.nc cannot be read"):
        read(path)


@pytest.mark.parametrize(
    ("dims", "chunks"),
    [
        (("time", "lat", "lon"), (3653, 1, 2)),
        (("time", "lat", "lon"), (1000, 2, 1)),
        (("lon", "lat", "time"), (1, 1, 3653)),
        (("lon", "lat", "time"), None),
    ],
)
def test_a_record_ordered_by_place_is_read_once_and_is_the_same(
    dims, chunks, tmp_path, monkeypatch
):
    days = record()[["tasmin", "tasmax", "pr"]].transpose(*dims).copy(deep=True)
    days["pr"] = days.pr.where(days.time.dt.dayofyear != 77).where(days.lon != days.lon[0])
    warmth = dict.fromkeys(range(1991, 2001), float(np.mean(DRIVER)))
    weather, adjusted = emulator.train_weather(days), model().adjust(days, global_mean=warmth)
    storage = {"zlib": True, "chunksizes": chunks} if chunks else {}
    days[["tasmin", "tasmax"]].to_netcdf(
        tmp_path / "t.nc", encoding={"tasmin": storage, "tasmax": storage}
    )
    days[["pr"]].isel(lat=[1, 0]).to_netcdf(tmp_path / "pr.nc", encoding={"pr": storage})
    monkeypatch.setattr(fields, "BLOCK_VALUES", 4000)
    monkeypatch.setattr(fields, "LARGEST_BLOCK", 8000)
    inflate, inflated = Deflated._inflate, []
    monkeypatch.setattr(Deflated, "_inflate", lambda *a: inflated.append(a[-1].size) or inflate(*a))
    assert emulator.train_weather(tmp_path).hash == weather.hash
    # Chunks at the edges are padded, and a few are first searched for empty steps.
    assert bool(chunks) <= sum(inflated) / (3 * days.pr.size) < 2.2
    found, expected = (
        emu.forced(DRIVER) for emu in (model().adjust(tmp_path, global_mean=warmth), adjusted)
    )
    xr.testing.assert_allclose(found, expected, rtol=1e-6)
