"""Any output can be made again from its own record, byte for byte."""

import json
import shutil
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from climates import BASE, climate, series
from commands import refused, run
from internals import header_of, store_of
from old_models import DATA
from outputs import contents

import emulator
from emulator.generate import record
from emulator.generate.call import Call
from emulator.generate.planning import plan_parts
from emulator.generate.writing import Storage

SHAPES = Path(__file__).parents[1] / "data_sample/regions.geojson"
YEARS = "--years 2016-2019"
DRIVEN = f"--driver inputs/pathways.csv --select run_id=1 --baseline 2015-2024 {YEARS}"


@pytest.fixture(scope="module")
def inputs(annual, monthly, tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("inputs")):
        annual.save("annual.h5")
        monthly.save("monthly.h5")
        Path("inputs").mkdir()
        rows = [f"{2005 + i},{run},{i * run / 37}" for run in (1, 2) for i in range(30)]
        Path("inputs/pathways.csv").write_text("\n".join(["year,run_id,tas", *rows]))
        Path("inputs/places.csv").write_text(
            "name,lat,lon\nÉvora,38.6,-7.9\nLima,-12,-77\n", "utf-8"
        )
        shutil.copy(SHAPES, "inputs/regions.geojson")
        lat = annual.quantile(0.5).tas
        ((lat.lat > 30) & (lat.lon < 2 * lat.lat)).rename("mask").to_netcdf("inputs/mask.nc")
        return Path.cwd()


@pytest.fixture(autouse=True)
def folder(inputs, tmp_path, monkeypatch):
    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def generate(line, output):
    """Write into the folder `first`, then remove every input but the models."""
    run(f"generate {line} -o first/{output}")
    shutil.rmtree("inputs")


@pytest.mark.parametrize(
    ("line", "output"),
    [
        (f"annual.h5 {DRIVEN} --members 3,11 --smoothing 5 --compression 4", "out"),
        (f"annual.h5 {DRIVEN} --region inputs/mask.nc --keep-bits 7 --variables pr", "out"),
        (f"monthly.h5 {DRIVEN} --region -50,50,300,100 --units pr=mm/month", "out.zarr"),
        (f"monthly.h5 {DRIVEN} --cells inputs/places.csv --nearest --format npy", "out"),
        (f"annual.h5 {DRIVEN} --cells inputs/places.csv --nearest --members 9,2", "out.zarr"),
        (
            f"annual.h5 {DRIVEN} --region 0,60,-40,40 --longitudes continuous --no-uncertainty",
            "out",
        ),
        (f"annual.h5 {DRIVEN} --regions inputs/regions.geojson --members 2", "out.csv"),
        (f"annual.h5 twin=annual.h5 {DRIVEN} --regions inputs/regions.geojson", "out.nc"),
        ("annual.h5 --run low --variability phases --layout cells", "out"),
        (f"monthly.h5 --residuals {YEARS} --units tas=degF", "out"),
        (f"annual.h5 {DRIVEN} --region inputs/mask.nc --layout mean --members 9,2", "out.nc"),
        (f"monthly.h5 {DRIVEN} --region 0,90,0,90 --layout mean --members 4", "out.csv"),
        (f"annual.h5 {DRIVEN.replace('select run_id=1', 'each run_id')} --independent", "out"),
        ("annual.h5 --warming 1,2 --baseline 2005-2014 --years 3 --layout mean", "out.csv"),
        ("a=annual.h5 b=annual.h5 --warming 2 --baseline 2005-2014 --years 3", "out.zarr"),
    ],
)
def test_output_is_made_again_without_its_inputs(line, output):
    generate(line, output)
    run(f"remake first/{output} monthly.h5 annual.h5 -o second/{output}")
    assert contents("second") == contents("first") != {}


def test_predictors_and_the_drivers_past_are_in_the_record():
    made = climate(60, (2, 3), warming={"high": 4.0, "low": 1.5})
    for name, run_data in made.runs.items():  # the low run levels off, which trains a lag
        level = 3 * np.minimum(np.arange(60) / (60 if name == "high" else 15), 1)
        made.global_mean[name] = series(BASE + level)
        run_data["tas"] = run_data.tas + np.sin(np.arange(60) / 3)[:, None, None].astype("f4")
    veil = series(np.sin(np.arange(60) / 3)).drop_attrs()
    emu = made.train(predictors={"veil": veil}, smoothing=0)

    def write(path, past=0.0, veil=veil, **more):
        driver = series(BASE + np.r_[np.full(30, past), np.full(30, 2.5)])
        emu.write(path, driver, 1, 1, years=(2050, 2054), predictors={"veil": veil}, **more)
        return xr.load_dataset(Path(path, "member_0000.nc")).tas

    first = write("first")
    emulator.remake("first", emu, "second")
    assert contents("second") == contents("first")
    for name, change in {
        "a": {"past": 2.5},
        "b": {"veil": -veil},
        "c": {"uncertainty": False},
    }.items():
        assert not write(name, **change).equals(first)
        with pytest.raises(emulator.EmulatorError, match="another ensemble"):
            write("first", resume=True, **change)


def test_one_member_is_made_again_as_a_file_or_into_a_folder(annual):
    generate(f"annual.h5 {DRIVEN} --members 3", "out")
    original = Path("first/out/member_0002.nc").rename("renamed.nc").read_bytes()
    run("remake renamed.nc annual.h5 -o again.nc")
    assert Path("again.nc").read_bytes() == original
    (written,) = emulator.remake("renamed.nc", annual, "again")
    assert (written.path, written.members) == (Path("again"), 1)
    assert contents("again") == {"member_0002.nc": original}
    assert "--overwrite" in refused("remake renamed.nc annual.h5 -o again.nc")


@pytest.mark.parametrize("name", ["member_0001_pr.npy", "member_0001.json"])
def test_any_file_of_an_npy_member_stands_for_it(name):
    generate(f"annual.h5 {DRIVEN} --members 2 --format npy", "out")
    run(f"remake first/out/{name} annual.h5 -o again")
    assert contents("again") == {k: v for k, v in contents("first/out").items() if "0001" in k}


def test_other_members_and_damaged_ones_come_from_the_same_record():
    generate(f"annual.h5 {DRIVEN} --members 3", "out")
    whole = contents("first/out")
    Path("first/out/member_0000.nc").write_text("damaged")
    Path("first/out/member_0002.nc").unlink()
    run("remake first/out annual.h5 -o again")
    run("remake first/out annual.h5 --members 2-2 -o again")
    assert contents("again") == whole


def test_what_combined_emulators_wrote_is_made_again_by_them(annual):
    both = emulator.combine({"whole": annual, "thin": annual.reduce(knots=32)})
    both.write("first", warming=1, baseline=(2015, 2024), years=2, seed=1)
    emulator.remake("first", both, "again")
    assert contents("again") == contents("first")
    with pytest.raises(emulator.EmulatorError, match=r"Use emulator\.load"):
        emulator.remake("first", Path("annual.h5"), "other")


def test_the_wrong_model_is_refused(annual):
    generate(f"annual.h5 {DRIVEN}", "out")
    annual.reduce(knots=32).save("thin.h5")
    message = refused("remake first/out thin.h5 -o again")
    assert annual.hash in message
    assert not Path("again").exists()


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("absent annual.h5 -o again", "no output absent"),
        ("annual.h5 annual.h5 -o again", "no record"),
        ("first/out.csv annual.h5 -o again", "NAME.csv"),
        ("first/out.csv annual.h5 -o first/out.csv --overwrite", "is an input"),
        ("first/out.csv.json annual.h5 -o first/out.csv --overwrite", "is an input"),
        ("alone.csv annual.h5 -o again.csv", "alone.csv.json"),
    ],
)
def test_bad_input_changes_nothing(line, named):
    generate(f"annual.h5 {DRIVEN} --layout mean", "out.csv")
    shutil.copy("first/out.csv", "alone.csv")
    before = contents(".")
    assert named in refused(f"remake {line}")
    assert contents(".") == before


def test_a_record_of_format_1_is_still_read():
    emulator.remake(DATA / "record_1.csv", emulator.load(DATA / "format_1_annual.h5"), "again.csv")
    assert Path("again.csv").read_text() == (DATA / "record_1.csv").read_text()


def test_an_edited_record_is_refused():
    generate(f"annual.h5 {DRIVEN} --seed 12345", "out")
    with h5py.File("first/out/member_0000.nc", "r+") as file:
        file.attrs["record"] = np.bytes_(file.attrs["record"].replace(b"12345", b"12346"))
    assert "damaged, or was edited" in refused("remake first/out annual.h5 -o again")


def test_a_table_that_is_not_its_descriptions_is_not_remade():
    generate(f"annual.h5 {DRIVEN} --layout mean", "out.csv")
    Path("first/out.csv").write_text("another table")
    assert "Warning: first/out.csv is not the file" in run("info first/out.csv")
    assert "give first/out.csv.json" in refused("remake first/out.csv annual.h5 -o again.csv")
    run("remake first/out.csv.json annual.h5 -o again.csv")
    assert Path("again.csv.json").read_bytes() == Path("first/out.csv.json").read_bytes()


def test_a_record_keeps_every_bit_and_type(annual):
    values = {
        "integers": np.array([[2**63 - 1, -(2**63)], [5, 0]]),
        "small": np.array([127, -128], "i1"),
        "floats": np.array([0.1, np.nan, -0.0, np.inf], "f4"),
        "text": np.array(["é", '"']),
        "nothing": np.empty((0, 3), "i4"),
        "no dimension": np.array(7, "i4"),
        "scalar": np.float32(0.1),
        "nested": [(1, "is"), {"is": range(3, 9, 2)}, None, 2**62 + 1],
    }
    store = store_of(annual)
    request = plan_parts(store, Call(years=(2000, 2001)))[0].request
    text = record.write(
        replace(request, attrs=request.attrs | values), Storage(), store.header.grid
    )
    found = record.Record.read(Path(), text).request(store.header.grid, None).attrs
    for name, value in values.items():
        assert repr(found[name]) == repr(value)


@pytest.mark.parametrize("places", [{}, {"layout": "cells"}, {"region": (-80, 80, 0, 340)}])
def test_a_record_does_not_repeat_the_grid(annual, places):
    request = plan_parts(store_of(annual), Call(years=(2000, 2001), **places))[0].request
    assert len(record.write(request, Storage(), header_of(annual).grid)) < 3000


def test_results_in_memory_tell_their_selection(annual):
    def selection(**places):
        return annual.residuals((2000, 2001), seed=1, layout="mean", **places).attrs["selection"]

    assert selection() == "all 560 cells"
    assert selection(region=(0, 90, 0, 180.5)).endswith("in the region 0,90,0,180.5")
    assert "of mask.nc" in selection(region="inputs/mask.nc")
    rows, columns = np.indices((20, 40))
    assert selection(region=(rows + columns) % 2 == 0) != selection(region=(rows + columns) % 2 > 0)


@pytest.mark.parametrize(
    ("output", "flags", "asked", "members"),
    [
        ("out", "", "out", "4 (ids 0-2, 7)"),
        ("out", "", "out/member_0007.nc", "1 (ids 7)"),
        ("out", "--format npy", "out/member_0007_tas.npy", "1 (ids 7)"),
        ("out.zarr", "", "out.zarr", "4 (ids 0-2, 7)"),
        ("out.csv", "--layout mean", "out.csv", "4 (ids 0-2, 7)"),
        ("out.nc", "--layout mean", "out.nc", "4 (ids 0-2, 7)"),
    ],
)
def test_info_describes_output(annual, output, flags, asked, members):
    generate(f"annual.h5 {DRIVEN} --members 0-2,7 --seed 41 --region 0,90,0,90 {flags}", output)
    text = run(f"info first/{asked}")
    for fact in (members, annual.hash, "2016-2019", "pathways.csv", "41 (", "region 0.0,90.0"):
        assert fact in text
    facts = json.loads(run(f"info first/{asked} --json"))
    assert (facts["seed"], facts["model_hash"], facts["members"][-1]) == (41, annual.hash, 7)


def test_info_describes_each_part_and_names_unfinished_members():
    generate("annual.h5 --warming 1,2 --baseline 2005-2014 --years 3 --members 3", "out.zarr")
    Path("first/out/warming=2.0.zarr/finished/1").unlink()
    first, second = run("info first/out.zarr").split("\n\n")
    assert first.startswith("Output warming=1.0.zarr")
    assert "Unfinished" not in first
    assert "Unfinished     1\n" in second
