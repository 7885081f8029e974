"""A damaged or foreign model file gives a clear error or the same results, never others."""

import json
from contextlib import contextmanager

import h5py
import numpy as np
import pytest
from climates import climate
from internals import altered, arrays_of, store_of

import emulator
from emulator import EmulatorError
from emulator.core.arrays import checksum
from emulator.io.hdf5 import grid_arrays

ORPHAN = {"variable": "tas", "anchor": "gone", "sign": 1, "offset": 0}
FUTURE_TERM = {"name": "ocean", "is_given": False, "slopes": [0, 0]}
FUTURE_TERM |= {"mean": 0, "rms": 1, "lowest": -1, "highest": 1}


@pytest.fixture(scope="module")
def small():
    """So small that much of its file is HDF5's own structure, where damage is least expected."""
    return climate(15, (2, 3)).train(knots=16).reduce()


@pytest.fixture
def path(small, tmp_path):
    small.save(tmp_path / "model.h5")
    return tmp_path / "model.h5"


def content(emu):
    store = store_of(emu)
    arrays = grid_arrays(store.header.grid) | store.arrays
    header = store.header.format.to_json(store.header)
    return header, {name: (a.shape, a.tobytes()) for name, a in arrays.items()}


def refused(path, cause):
    with pytest.raises(EmulatorError, match=rf"model\.h5.*{cause}"):
        emulator.load(path)


@contextmanager
def editing_header(path):
    """Change the header, and give it a checksum that fits."""
    with h5py.File(path, "r+") as file:
        header = json.loads(file["header"][...].tobytes())
        yield header
        text = json.dumps(header).encode()
        del file["header"]
        file["header"] = np.frombuffer(text, "S1")
        file.attrs["header_checksum"] = np.bytes_(checksum(text))


def test_flipped_bits(path, small):
    whole, expected, errors = path.read_bytes(), content(small), 0
    for bit in np.random.default_rng(1).choice(8 * len(whole), 600, replace=False).tolist():
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        path.write_bytes(damaged)
        try:
            assert content(emulator.load(path)) == expected, bit
        except EmulatorError as error:
            assert "model.h5" in str(error)
            errors += 1
    assert errors > 100


def test_truncation(path):
    whole = path.read_bytes()
    for size in np.linspace(0, len(whole) - 1, 60).astype(int):
        path.write_bytes(whole[:size])
        refused(path, "damaged")


def test_an_opened_file_is_checked_when_a_tile_is_read(annual, tmp_path):
    annual.save(path := tmp_path / "model.h5")
    with h5py.File(path, "r+") as file:
        file["loadings"][0, 0, 550, 3] += 2
    with emulator.open(path) as emu:
        south = {"years": (2015, 2020), "seed": 1, "region": (-90, 0, 0, 360)}
        assert emu.residuals(**south).identical(annual.residuals(**south))
        with pytest.raises(EmulatorError, match="loadings fails its checksum"):
            emu.residuals((2015, 2020), seed=1)


def test_files_that_are_no_models(path):
    path.write_text("year,tas\n")
    refused(path, "not an emulator's model file")
    climate().runs["low"].to_netcdf(path)
    refused(path, "not an emulator's model file")
    path.unlink()
    refused(path, "Check the name")


def test_a_newer_format(path):
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 4
    refused(path, "format version 4.*Upgrade")


@pytest.mark.parametrize("part", ["packing", "algorithm"])
def test_a_newer_packing_or_algorithm(path, part):
    with editing_header(path) as header:
        header[f"{part}_version"] = 3
    refused(path, f"{part} version 3.*Upgrade")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda h: h.update(modes=h["modes"] - 1), "modes has the shape"),
        (lambda h: h.update(samples=10**12), "impossible value"),
        (lambda h: h.update(months=12), "response has the shape"),
        (lambda h: h.update(weight_step=0), "impossible value"),
        (lambda h: h.update(weight_step=0.5), "does not match its hash"),
        (lambda h: h.update(runs=None), "damaged"),
        (lambda h: h.update(fit_error=[1.0]), "does not match the terms"),
        (lambda h: h.update(ratio_widening=-1), "error is impossible"),
        (lambda h: h["orderings"].append(ORPHAN), "has no anchor"),
        (lambda h: h["terms"].append(FUTURE_TERM), "does not know.*Upgrade"),
        (lambda h: h.pop("basis"), "damaged"),
        (lambda h: h["settings"].update(knots=1), "impossible value"),
        (lambda h: h["runs"][0]["samples"].__setitem__(3, 10**6), "does not fit the samples"),
        (lambda h: h["grid"].update(shape=[2, 2]), "does not fit the grid"),
        (lambda h: h["checksums"].pop("modes"), "modes is missing"),
    ],
)
def test_a_header_that_disagrees(path, change, cause):
    with editing_header(path) as header:
        change(header)
    refused(path, cause)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("table_scores", 0, "not evenly spaced"),
        ("table_dry", 1e9, "dry count"),
        ("table_scale", -1, "a table falls"),
        ("response", np.nan, "not finite"),
    ],
)
def test_impossible_values_under_a_valid_checksum(path, small, name, value, cause):
    altered(small, {name: np.full_like(arrays_of(small)[name], value)}).save(path, overwrite=True)
    refused(path, cause)


def test_a_declared_size_is_checked_before_it_is_allocated(path):
    with h5py.File(path, "r+") as file:
        del file["grid_index"]
        file.create_dataset("grid_index", (10**13,), "i8", chunks=(1024,))
    refused(path, "larger than the file can hold")


@pytest.mark.parametrize("kind", ["link", "external", "virtual"])
def test_no_other_file_is_read(path, small, tmp_path, kind):
    """The other file holds the right values, so only a refusal can make this fail."""
    small.save(other := tmp_path / "other.h5")
    with h5py.File(path, "r+") as file:
        values = file.pop("modes")[...]
        if kind == "link":
            file["modes"] = h5py.ExternalLink(other, "modes")
        elif kind == "external":
            values.tofile(other)
            file.create_dataset("modes", values.shape, "i2", external=[(other, 0, values.nbytes)])
        else:
            layout = h5py.VirtualLayout(values.shape, "i2")
            layout[...] = h5py.VirtualSource(other, "modes", values.shape)
            file.create_virtual_dataset("modes", layout)
    refused(path, "only a link" if kind == "link" else "another file")
