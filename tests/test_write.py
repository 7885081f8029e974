"""`Emulator.write` does what the command does, and no output takes the place of an input."""

import json
from pathlib import Path
from types import SimpleNamespace

import daily_records
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from climates import climate
from commands import refused, run
from internals import header_of
from outputs import contents, limit_blocks

import emulator
from emulator import EmulatorError
from emulator.generate.writers.frame import Chunking

PATHWAY = "year,tas\n2015,287.1\n2016,287.3\n"


@pytest.fixture(scope="module")
def saved(annual, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.h5"
    annual.save(path)
    return path.read_bytes()


@pytest.fixture(autouse=True)
def folder(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.h5").write_bytes(saved)
    Path("pathway.csv").write_text(PATHWAY)


@pytest.mark.parametrize(
    ("name", "flags", "options"),
    [
        ("out", "--keep-bits 9", {"keep_bits": np.int64(9)}),
        ("out", "--format npy", {"format": "npy"}),
        ("out.zarr", "--compression 3", {"compression": 3}),
        ("out.csv", "--layout mean", {"layout": "mean"}),
    ],
)
def test_python_writes_the_bytes_of_the_command(annual, name, flags, options):
    run(f"generate model.h5 --driver pathway.csv --members 2 --seed 1 {flags} -o command/{name}")
    written = annual.write(f"python/{name}", "pathway.csv", 2, 1, **options)
    assert written == [(Path("python", name), 2, 1)]
    assert contents("python") == contents("command")


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"format": "grib"}, "netcdf, npy, zarr"),
        ({"compression": 10}, "0 to 9"),
        ({"keep_bits": 0}, "1 to 23"),
        ({"resume": True}, r"seed="),
        ({"resume": True, "overwrite": True, "seed": 1}, "not both"),
        ({"layout": "mean"}, r"NAME\.csv"),
        ({"format": "npy", "layout": "grid"}, "'cells'"),
    ],
)
def test_bad_keywords_are_refused_before_anything_is_written(annual, options, named):
    with pytest.raises(EmulatorError, match=named):
        annual.write("out", "pathway.csv", **options)
    assert not Path("out").exists()


def test_residuals_are_written_at_a_drivers_spread(annual):
    run("generate model.h5 --residuals --driver pathway.csv --seed 1 -o out")
    expected = annual.residuals((2015, 2016), seed=1, driver="pathway.csv")
    np.testing.assert_array_equal(xr.load_dataset("out/member_0000.nc").tas, expected.tas[0])
    emulator.remake("out", annual, "again")
    assert contents("again") == contents("out")


def test_an_esm_on_a_shared_calendar_is_another_ensemble():
    noleap, standard = (daily_records.model(calendar=name) for name in ("noleap", "standard"))
    asked = {"run": "run", "years": (2016, 2016), "seed": 1}
    emulator.combine({"a": noleap}).write("out", members=[0], **asked)
    with pytest.raises(EmulatorError, match=r"another ensemble \(calendar"):
        emulator.combine({"a": noleap, "b": standard}).write("out", members=[1], **asked)


def test_all_parts_are_checked_before_any_is_written(annual):
    levels = {"baseline": (2005, 2014), "years": 2, "seed": 1}
    annual.write("out", warming=[2], **levels)
    before = contents("out")
    with pytest.raises(EmulatorError, match="exists"):
        annual.write("out", warming=[1, 2], **levels)
    assert contents("out") == before


@pytest.mark.parametrize(
    "line",
    [
        "train esm/high.nc -o esm/high.nc",
        "train esm -o esm/high.nc",
        "train esm/*.nc -o link.nc",
        "train --run a=esm/high.nc -o hard.nc",
        "train esm/low.nc --global-mean pathway.csv -o pathway.csv",
        "train esm/low.nc --global-mean low=pathway.csv -o esm/../pathway.csv",
        "reduce model.h5 --region esm/high.nc -o esm/high.nc",
        "generate model.h5 --driver pathway.csv --layout mean -o pathway.csv",
        "generate model.h5 --run high --region link.nc --layout mean -o esm/high.nc",
        "generate model.h5 --run high --cells pathway.csv --layout mean -o pathway.csv",
        "generate model.h5 --run high --regions esm/high.nc -o esm/high.nc",
        "generate model.h5 --run high --predictors veil=pathway.csv --layout mean -o pathway.csv",
        "generate model.h5 b=esm/low.nc --warming 2 --layout mean -o esm/low.nc",
        "adjust model.h5 esm -o model.h5",
        "weather esm -o esm/low.nc",
        "cross-validate esm --predictors veil:low=mean.json -o mean.json",
        "validate model.h5 esm --global-mean mean.json -o mean.json",
    ],
)
def test_no_command_writes_over_its_input(line):
    Path("esm").mkdir()
    for name in ("esm/high.nc", "esm/low.nc", "mean.json"):
        Path(name).write_text("precious")
    Path("link.nc").symlink_to("esm/high.nc")
    Path("hard.nc").hardlink_to("esm/high.nc")
    before = contents(".")
    assert "is an input" in refused(f"{line} --overwrite")
    assert contents(".") == before


def test_a_model_may_lie_beside_its_training_files_and_be_reduced_in_place():
    Path("esm").mkdir()
    climate(16, (2, 2)).runs["high"].to_netcdf("esm/high.nc")
    for _ in range(2):
        run("train esm -o esm/model.h5 --overwrite")
    run("reduce esm/model.h5 -o esm/model.h5 --variables pr --overwrite")
    assert list(emulator.load("esm/model.h5").quantile(0.5)) == ["pr"]


def test_nothing_is_saved_over_the_data_that_it_was_learnt_from():
    climate(30, (2, 2)).runs["high"].to_netcdf("run.nc")
    daily_records.record()[["tas"]].to_netcdf("days.nc")
    before = contents(".")
    for learn, file in ((emulator.train, "run.nc"), (emulator.train_weather, "days.nc")):
        with pytest.raises(EmulatorError, match="an input of the training"):
            learn(file).save(file, overwrite=True)
    assert contents(".") == before


def test_python_does_not_write_over_its_input_either(annual):
    annual.write("out.zarr", "pathway.csv", seed=1)
    Path("out.zarr/pathway.csv").write_text(PATHWAY)
    annual.save("model.nc")
    Path("out").mkdir()
    annual.save("out/member_0000.nc")
    before = contents(".")
    with pytest.raises(EmulatorError, match="is an input"):
        annual.write("pathway.csv", "pathway.csv", layout="mean", overwrite=True)
    with pytest.raises(EmulatorError, match="lies in the output"):
        annual.write("out.zarr", "out.zarr/pathway.csv", overwrite=True)
    with emulator.open("model.nc") as opened, pytest.raises(EmulatorError, match="is an input"):
        opened.write("model.nc", "pathway.csv", layout="mean", overwrite=True)
    with emulator.open("out/member_0000.nc") as opened, pytest.raises(EmulatorError, match="input"):
        opened.write("out", "pathway.csv", overwrite=True)
    assert contents(".") == before


def test_a_csv_file_has_its_attributes_beside_it(annual):
    annual.write("means.csv", "pathway.csv", [4, 2], 7, layout="mean", units={"tas": "degC"})
    described = json.loads(Path("means.csv.json").read_text())
    assert (described["seed"], described["members"]) == (7, [4, 2])
    assert (described["model_hash"], described["units"]["tas"]) == (annual.hash, "degC")
    Path("means.csv").unlink()
    with pytest.raises(EmulatorError, match=r"means\.csv\.json exists"):
        annual.write("means.csv", "pathway.csv", layout="mean")


def test_means_are_the_same_in_batches_of_members(annual, monkeypatch):
    expected = annual.generate("pathway.csv", 5, 1, layout="mean")
    limit_blocks(monkeypatch, 40)  # two members
    for name in ("means.nc", "means.csv"):
        annual.write(name, "pathway.csv", 5, 1, layout="mean")
    xr.testing.assert_equal(xr.load_dataset("means.nc").pr, expected.pr)
    table = pd.read_csv("means.csv")
    np.testing.assert_array_equal(table["member"], np.repeat(range(5), 2))
    np.testing.assert_array_equal(table["tas (K)"].astype("f4"), expected.tas.values.ravel())


def test_regions_get_a_column_or_a_dimension(monthly):
    def box(name, west):
        ring = [[west, 0], [west + 50, 0], [west + 50, 60], [west, 60], [west, 0]]
        geometry = {"type": "Polygon", "coordinates": [ring]}
        return {"type": "Feature", "properties": {"name": name}, "geometry": geometry}

    names = ["=1+1", "-3", 'Île, "de" France']
    features = [box(name, 50 * position) for position, name in enumerate(names)]
    shapes = {"type": "FeatureCollection", "features": features}
    Path("regions.json").write_text(json.dumps(shapes))
    asked = {"driver": "pathway.csv", "members": 2, "seed": 1, "regions": "regions.json"}
    expected = monthly.generate(**asked)
    monthly.write("regions.nc", **asked)
    xr.testing.assert_equal(xr.load_dataset("regions.nc").pr, expected.pr)
    monthly.write("regions.csv", **asked)
    table = pd.read_csv("regions.csv")
    assert list(table)[:4] == ["member", "year", "month", "region"]
    assert list(table["region"][:4]) == ["'=1+1", "-3", names[2], "'=1+1"]
    np.testing.assert_array_equal(table["tas (K)"].astype("f4"), expected.tas.values.ravel())


@pytest.mark.parametrize("values", [6, 42, 300, 2400, 10**6])
def test_chunks_tile_years_of_unequal_length(annual, values):
    edges = np.cumsum([0, 365, 366, 365, 365])
    field = np.arange(edges[-1] * 6, dtype="f4").reshape(-1, 6)
    grid = header_of(annual).grid.listed(np.arange(6))
    request = SimpleNamespace(grid=grid, years=range(4), months=12, steps=edges[-1])

    def by_years(*_):
        buffer = np.empty((366, 6), "f4")
        for year in range(4):
            block = buffer[: edges[year + 1] - edges[year]]
            block[:] = field[edges[year] : edges[year + 1]]
            yield slice(year, year + 1), block

    source = SimpleNamespace(request=request, cells=6, by_years=by_years)
    chunking = Chunking(request, values=values)
    found = {
        chunk.corner: chunk.values()
        for chunks in chunking.chunks(source, None, None, 0)
        for chunk in chunks
    }
    assert list(found) == chunking.corners()
    for (step, _), chunk in found.items():
        np.testing.assert_array_equal(chunk, field[step : step + chunking.shape[0]])
