"""Inflating chunks ourselves gives what the netCDF library gives."""

import threading

import h5py
import netCDF4
import numpy as np
import pytest
from netcdf_fixtures import make_run, matrix, write
from numpy.testing import assert_array_equal

from emulator.core.messages import EmulatorError
from emulator.io.netcdf import read_steps
from emulator.model.reading import read_samples

SHAPE = (11, 4, 6)


def quickly(path, steps):
    return read_steps(path, "x", SHAPE, np.arange(SHAPE[0])[steps], threading.Lock())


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


@pytest.mark.parametrize(
    "unusual",
    [
        {"chunksizes": (1, 2, 6)},
        {"fletcher32": True},
        {"dtype": ">f4", "endian": "big"},
        {"written": 5},
    ],
)
def test_what_is_unusual_is_left_to_the_library(unusual, tmp_path):
    stored(tmp_path / "x.nc", **{"chunksizes": (1, 4, 6)} | unusual)
    assert quickly(tmp_path / "x.nc", slice(0, 11)) is None


def test_a_damaged_chunk_is_refused(tmp_path):
    run = make_run()
    storage = {"zlib": True, "chunksizes": (1, 4, 6)}
    path = write(run, tmp_path / "run.nc", encoding={"tas": storage, "pr": storage})
    assert_array_equal(read_samples(path).values, matrix(run))
    with h5py.File(path) as file:
        place = file["tas"].id.get_chunk_info(5).byte_offset + 20
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)
    with pytest.raises(EmulatorError, match=r"run\.nc cannot be read"):
        read_samples(path)
