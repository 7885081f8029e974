"""The model file is plain, documented, written safely, and readable for good."""

import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
import reference
import xarray as xr
from climates import BASE, climate, series
from commands import disk_full_after, run
from old_models import DATA
from understood import summary

import emulator
from emulator import EmulatorError
from emulator.io import hdf5
from emulator.model import file as model_file

TESTS = Path(__file__).parent
DRIVER = series(BASE + np.linspace(-1, 6, 30), 1955)  # leaves the trained range at both ends
DUST = series(np.sin(np.arange(200) / 7), 1955).drop_attrs()
pytestmark = pytest.mark.filterwarnings("ignore:.*trained range:emulator.EmulatorWarning")


@pytest.fixture
def saved(annual, tmp_path):
    annual.save(tmp_path / "model.h5")
    return tmp_path / "model.h5"


@pytest.mark.parametrize("program", ["h5dump", "ncdump"])
def test_standard_tools_read_all_of_it(saved, program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    done = subprocess.run([program, saved], capture_output=True, text=True, check=True)
    assert not done.stderr
    assert all(word in done.stdout for word in ("format_version", "loadings", "table_levels"))


def test_it_holds_only_what_the_page_describes(monthly, tmp_path):
    monthly.save(tmp_path / "full.h5", keep_training_data=True)
    page = (TESTS.parent / "docs/file-format.md").read_text("utf-8")
    with h5py.File(tmp_path / "full.h5") as file:
        names = {re.sub(r"\d+$", "0", name) for name in (*file, *file.attrs)}
        names |= set(json.loads(file["header"][...].tobytes()))
        assert {dataset.compression for dataset in file.values()} == {"gzip"}
    assert not [name for name in names if f"`{name}`" not in page]


def with_all_that_a_model_can_hold():
    """A lag, a predictor, a changing spread, bounds, a hidden anchor, and adjusted rain."""
    data = climate(120, (3, 4), history=60, dry=0.1)
    random = np.random.default_rng(0)
    for name, fields in data.runs.items():
        warming = (data.global_mean[name].values - BASE)[:, None, None]
        noise = random.normal(size=fields.tas.shape)
        fields["tas"] += 0.5 * warming * noise + DUST.values[:180, None, None]
        fields["tasmax"] = (fields.tas + random.gamma(4, 1, noise.shape)).assign_attrs(units="K")
        ice = np.clip(90 - 30 * warming + 20 * noise, 0, 100)
        fields["siconc"] = fields.tas.dims, ice, {"units": "%"}
        fields["prsn"] = fields.tas.dims, fields.pr.values * ice / 100, fields.pr.attrs
    emu = data.train(predictors={"dust": DUST}).reduce(variables=["pr", "prsn", "siconc", "tasmax"])
    assert summary(emu)["Terms"][0].endswith(", lag, dust")
    run = next(iter(emu.runs.values()))
    return emu.adjust(emu.generate(run, seed=1, variables="pr").isel(member=0))


@pytest.mark.parametrize("name", ["annual", "monthly", "everything"])
def test_the_reader_in_the_docs_generates_the_same(request, name, tmp_path):
    is_rich = name == "everything"
    emu = with_all_that_a_model_can_hold() if is_rich else request.getfixturevalue(name)
    page = (TESTS.parent / "docs/file-format.md").read_text("utf-8")
    source = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    assert "emulator" not in source
    reader = {}
    exec(source, reader)
    emu.save(tmp_path / "model.h5")
    model = reader["read_model"](tmp_path / "model.h5")
    header = model["header"]
    links = reference.links([run["samples"] for run in header["runs"]])
    xi = reference.multipliers(links, header["samples"], 5, 3, DRIVER.year.values.tolist())
    eta = reference.smooth_multipliers(links, header["samples"], 5, 3, len(header["fit_error"]))
    given = {"dust": DUST} if is_rich else {}
    fields = emu.generate(DRIVER, [3], seed=5, layout="cells", predictors=given)
    shape = len(header["variables"]), *model["loadings"].shape[1:3]
    for column in np.ndindex(shape):
        variable, month, cell = column
        values = fields[header["variables"][variable]["name"]].values
        found = reader["one_column"](
            model, column, DRIVER.values, xi, eta, {"dust": DUST.values[:30]}
        )
        expected = values[0, month :: header["months"], cell]
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=2e-5 * expected.std())


def test_the_hash_is_what_the_page_says(saved, annual):
    with h5py.File(saved) as file:
        header = json.loads(file["header"][...].tobytes())
        block = file["response"][1, :, 512:].tobytes()
    assert header["checksums"]["response"][3] == hashlib.sha256(block).hexdigest()[:16]
    text = json.dumps(header | {"provenance": None}, sort_keys=True)
    assert annual.hash == hashlib.sha256(text.encode()).hexdigest()[:32]


@pytest.mark.parametrize(("name", "full"), [("annual", False), ("monthly", True)])
def test_a_file_of_format_1_still_gives_its_members(name, full):
    """Never write these files again: they stand for what users have archived."""
    emu = emulator.load(TESTS / f"data/format_1_{name}.h5")
    expected = xr.load_dataset(TESTS / f"data/format_1_{name}_members.nc", decode_times=False)
    assert emu.hash == expected.attrs["model_hash"]
    driver = series(expected.attrs["driver_values"], expected.attrs["driver_first_year"])
    found = emu.generate(driver, expected.member.values, expected.attrs["seed"])
    for variable in ("tas", "pr"):
        np.testing.assert_array_equal(found[variable], expected[variable])
    assert ("training_data" in emu.sizes()) == full


def test_saving_again_gives_the_same_bytes(saved, tmp_path):
    emulator.load(saved).save(tmp_path / "again.h5")
    assert (tmp_path / "again.h5").read_bytes() == saved.read_bytes()


def test_a_file_is_replaced_only_on_request(saved, annual, monthly):
    with pytest.raises(EmulatorError, match=r"model\.h5 exists.*overwrite"):
        monthly.save(saved)
    assert emulator.load(saved).hash == annual.hash
    monthly.save(saved, overwrite=True)
    assert emulator.load(saved).hash == monthly.hash


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("chunks_written", [0, 9])
def test_a_kill_while_reducing_in_place_leaves_the_old_file(saved, chunks_written):
    before = saved.read_bytes()
    if not (child := os.fork()):
        calls, deflate = iter(range(10**6)), hdf5.deflate

        def die(chunk):
            if next(calls) >= chunks_written:
                os.kill(os.getpid(), signal.SIGKILL)
            return deflate(chunk)

        try:
            hdf5.deflate = die
            run("reduce --tolerance 0.1 --overwrite", saved, "-o", saved)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert saved.read_bytes() == before
    assert [path.name for path in saved.parent.glob("[!.]*")] == ["model.h5"]


@pytest.mark.parametrize("share", [0.001, 0.5, 0.999])
def test_a_full_disk_leaves_the_old_file_and_nothing_else(saved, annual, share):
    before, message = saved.read_bytes(), r"Cannot write .*model\.h5.*free space"
    with pytest.raises(EmulatorError, match=message), disk_full_after(share * len(before)):
        annual.save(saved, overwrite=True)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_all_of_a_file_is_flushed_before_it_takes_its_name(annual, tmp_path, monkeypatch):
    path, flushed = tmp_path / "model.h5", []
    monkeypatch.setattr(os, "fsync", lambda file: flushed.append((os.fstat(file), path.exists())))
    annual.save(path)
    final = path.stat()
    assert [(s.st_ino, s.st_size, named) for s, named in flushed] == [
        (final.st_ino, final.st_size, False)
    ]


def test_encoding_is_undone_for_every_16_bit_value():
    values = np.random.default_rng(0).integers(-(2**15), 2**15, (2, 512, 200)).astype("i2")
    values[0, :4, 0] = -32768, 32767, -32768, 0
    stored = model_file.encode("loadings", values).view("u2")
    np.testing.assert_array_equal(model_file.decode("loadings", stored), values)


def test_info_and_repr_describe_it(saved, annual):
    facts = json.loads(run("info --json", saved))
    assert facts["variables"]["pr"] == {"units": "kg m-2 s-1", "kind": "ratio"}
    assert facts["runs"] == {"high": [2005, 2054], "low": [2005, 2054]}
    assert (facts["grid"]["cells"], facts["samples"]) == (560, 90)
    assert facts["sizes"] == annual.reduce().sizes()
    assert facts["file_size"] == saved.stat().st_size
    low, high = facts["trained_range"]
    words = ["tas (K", "20 lat x 40 lon", "high (2005-2054)", f"{low:.2f} to {high:.2f} K"]
    words += ["knots 64", emulator.__version__, annual.hash, "loadings"]
    for text in (run("info", saved), repr(annual), annual._repr_html_()):
        assert not [word for word in words if word not in text]


def test_names_stay_text_in_a_notebook():
    html = climate(warming={"<script>": 2}).train()._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html


def test_a_weather_and_a_model_are_each_named_when_taken_for_the_other():
    with pytest.raises(EmulatorError, match=r"but a weather file \(emulator.load_weather opens"):
        emulator.load(DATA / "weather_1.h5")
    with pytest.raises(EmulatorError, match=r"but a model file \(emulator.load opens"):
        emulator.load_weather(DATA / "format_2_annual.h5")
