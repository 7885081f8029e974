"""Output of every record format is made again. `python test_records.py N` stores that of format N.

`data/records_1.zip` was written by release 0.2.1. Never store a released format again.
"""

import json
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from old_models import BOX, DATA, DUST, pathway

import emulator

BOXES = {"south": (-90, 0, 0, 360), "north-east": (0, 90, 0, 180)}
DRIVEN = {"driver": pathway(287, 290.5), "years": (2016, 2018)}
WITH_DUST = {"predictors": {"dust": DUST}}
# The name of each output, its model, and the keywords of `write`.
CASES = {
    "annual": ("format_1_annual", DRIVEN),
    "monthly": ("format_1_monthly", DRIVEN | {"region": BOX, "units": {"pr": "mm/month"}}),
    "regions.nc": ("format_1_monthly", DRIVEN | {"regions": BOXES}),
    "places": ("format_1_annual", DRIVEN | {"cells": [(10, 20), (-40, 5)], "nearest": True}),
    "predictors.nc": ("format_2_annual", DRIVEN | WITH_DUST | {"layout": "mean"}),
    "levels.nc": (
        "format_1_annual",
        {"warming": [1.0, 2.5], "reference": 287.0, "years": 3, "layout": "mean"},
    ),
    "residuals": ("format_2_annual", DRIVEN | WITH_DUST | {"residuals": True, "keep_bits": 9}),
    "adjusted": ("format_2_adjusted", DRIVEN),
}


@pytest.fixture(scope="module", params=[1, 2])
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("records")
    shutil.unpack_archive(DATA / f"records_{request.param}.zip", folder)
    return request.param, folder


def datasets(output):
    files = [output] if output.is_file() else sorted(output.rglob("*.nc"))
    return [xr.load_dataset(file) for file in files]


@pytest.mark.parametrize("name", CASES)
def test_stored_output_is_made_again(stored, name, tmp_path):
    version, folder = stored
    made = name.removesuffix(".nc") if name == "levels.nc" else name  # a folder, of its parts
    emulator.remake(folder / made, emulator.load(DATA / f"{CASES[name][0]}.h5"), tmp_path / name)
    originals = datasets(folder / made)
    assert originals
    for original, again in zip(originals, datasets(tmp_path / made), strict=True):
        assert json.loads(original.attrs["record"])["format"] == version
        xr.testing.assert_equal(again, original)
        for key in original.attrs.keys() - {"record", "source", "emulator_version"}:
            np.testing.assert_array_equal(again.attrs[key], original.attrs[key], key)


def test_stored_days_are_made_again(tmp_path):
    """If the method of days changes, this must become a refusal, and never give other days."""
    shutil.unpack_archive(DATA / "records_2.zip", tmp_path)
    weather = emulator.load_weather(tmp_path / "weather.h5")
    emu = emulator.load(tmp_path / "site.h5")
    for name, file in (("days", "member_0003.nc"), ("crop", "*.txt")):
        emulator.remake(tmp_path / name, emu, tmp_path / f"{name} again", weather=weather)
        (original,), (again,) = ((tmp_path / each).glob(file) for each in (name, f"{name} again"))
        if name == "crop":
            assert again.read_text() == original.read_text()
        else:
            xr.testing.assert_allclose(xr.load_dataset(again), xr.load_dataset(original), 1e-5)


def store_days(folder):
    daily = DATA.parents[1] / "data_sample" / "daily"
    station = daily / "station.csv"
    esm = emulator.train(daily / "esm.nc", global_mean=daily / "global_mean.csv", knots=16)
    emu = esm.adjust(station, place=(49, 3))
    weather = emulator.train_weather(station, place=(49, 3))
    emu.save(folder / "site.h5")
    weather.save(folder / "weather.h5")
    call = {"run": "esm", "years": (2080, 2080), "members": [3], "seed": 5, "weather": weather}
    variables = ["pr", "tasmax", "evspsblpot"]
    emu.write(folder / "days", variables=variables, intensification=0.07, **call)
    emu.write(folder / "crop", format="aquacrop", **call)


def store(version):
    warnings.simplefilter("ignore", emulator.EmulatorWarning)
    with tempfile.TemporaryDirectory() as folder:
        for name, (model, keywords) in CASES.items():
            emu = emulator.load(DATA / f"{model}.h5")
            emu.write(Path(folder, name), members=[3], seed=5, **keywords)
        store_days(Path(folder))
        shutil.make_archive(str(DATA / f"records_{version}"), "zip", folder)


if __name__ == "__main__":
    store(int(sys.argv[1]))
