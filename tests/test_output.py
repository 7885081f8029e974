"""What `emulator generate` writes: the Python interface's values, in files that others open."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from climates import climate
from commands import refused, run
from outputs import limit_blocks

import emulator
from emulator.generate.writers.frame import Chunking

ANNUAL = "generate annual.h5 --run high --seed 1"
MONTHLY = "generate monthly.h5 --run high --seed 1 --years 2019-2022"
DAYS = np.array([31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])


@pytest.fixture(autouse=True)
def folder(annual, monthly, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    annual.save("annual.h5")
    monthly.save("monthly.h5")


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def assert_same(found, expected):
    for name, field in expected.data_vars.items():
        assert (found[name].dims, found[name].units) == (field.dims, field.units)
        np.testing.assert_array_equal(found[name], field)
    for name in set(expected.coords) - {"member"}:
        np.testing.assert_array_equal(found[name], expected[name])


def on_other_grid(kind):
    """Return an emulator on a rotated grid or on named stations, with the standard calendar."""
    made = climate(16, (4, 5))
    for name, data in made.runs.items():
        data = data.convert_calendar("standard", use_cftime=False)
        lat, lon = xr.broadcast(data.lat, data.lon)
        if kind == "stations":
            data = data.stack(station=["lat", "lon"], create_index=False)
            data = data.assign_coords(name=("station", [f"Saint-Étienne {i}" for i in range(20)]))
        else:
            axes = {"lat": "grid_latitude", "lon": "grid_longitude"}
            data = (
                data.rename(lat="rlat", lon="rlon")
                .assign_coords(
                    {
                        f"r{a}": (
                            f"r{a}",
                            data[a].values / 9,
                            {"standard_name": n, "units": "degrees"},
                        )
                        for a, n in axes.items()
                    },
                )
                .assign_coords(
                    lat=(("rlat", "rlon"), lat.values + lon.values / 100, data.lat.attrs),
                    lon=(("rlat", "rlon"), lon.values + lat.values / 100, data.lon.attrs),
                )
            )
            pole = {"grid_north_pole_latitude": 39.25, "grid_north_pole_longitude": -162.0}
            data["pole"] = (
                (),
                np.int32(0),
                pole | {"grid_mapping_name": "rotated_latitude_longitude"},
            )
            for field in ("tas", "pr"):
                data[field].attrs["grid_mapping"] = "pole"
        made.runs[name] = data
    return made.train()


@pytest.mark.parametrize("layout", ["grid", "cells"])
@pytest.mark.parametrize("flags", ["", "--compression 0", "--compression 6 --threads 1"])
def test_netcdf_holds_the_members_of_the_python_interface(annual, layout, flags):
    run(f"{ANNUAL} --members 7,3 --layout {layout} {flags} -o out")
    expected = annual.generate(annual.runs["high"], [3, 7], 1, layout=layout)
    assert sorted(p.name for p in Path("out").iterdir()) == ["member_0003.nc", "member_0007.nc"]
    for member in (3, 7):
        found = xr.load_dataset(f"out/member_{member:04d}.nc")
        assert_same(found, expected.sel(member=member))
        assert found.attrs["member"] == member


@pytest.mark.parametrize("name", ["out", "out.zarr"])
def test_ragged_chunks_and_small_blocks_change_no_value(name, monkeypatch):
    made = climate(19, (11, 23), monthly=True)
    for data in made.runs.values():
        for field in data.data_vars.values():
            field.values[:, :5, :10] = np.nan  # whole chunks of ocean
    emu = made.train()
    emu.save("ragged.h5")
    chunking = Chunking.__init__
    monkeypatch.setattr(Chunking, "__init__", lambda s, r, **_: chunking(s, r, 5, 800))
    limit_blocks(monkeypatch, 50_000)
    run("generate ragged.h5 --run low --seed 2 --variables pr -o", name)
    expected = emu.generate(emu.runs["low"], 1, 2, variables="pr")
    if name == "out":
        assert_same(xr.load_dataset("out/member_0000.nc"), expected.isel(member=0))
        with h5py.File("out/member_0000.nc") as file:
            assert file["pr"].chunks == (36, 4, 5)
            assert file["pr"].id.get_num_chunks() == 7 * (3 * 5 - 2)
    else:
        assert_same(xr.load_dataset(name, engine="zarr"), expected)


def test_residuals_are_written_without_a_driver(annual):
    run("generate annual.h5 --residuals --years 1500-1509 --seed 4 -o out")
    expected = annual.residuals(range(1500, 1510), seed=4).isel(member=0)
    assert_same(xr.load_dataset("out/member_0000.nc"), expected)


@pytest.mark.parametrize(("units", "per_kelvin"), [("degC", 1), ("degF", 1.8)])
def test_residuals_are_differences_and_take_no_offset(annual, units, per_kelvin):
    kelvin = annual.residuals((2000, 2009), seed=1).tas
    converted = annual.residuals((2000, 2009), seed=1, units={"tas": units}).tas
    np.testing.assert_allclose(converted, per_kelvin * kelvin, rtol=1e-6)


def test_a_file_records_enough_to_make_it_again(annual, tmp_path):
    rows = "".join(f"{year},{(year - 2005) / 30:.3f}\n" for year in range(2005, 2050))
    Path("path.csv").write_text("year,tas\n" + rows)
    words = ["--baseline", "2005-2014", "--members", "5-5", "-o", tmp_path / "out"]
    run("generate", tmp_path / "annual.h5", "--driver", tmp_path / "path.csv", *words)
    found = xr.load_dataset("out/member_0005.nc")
    attrs = found.attrs
    assert (attrs["model_hash"], attrs["emulator_version"]) == (annual.hash, emulator.__version__)
    assert (attrs["driver"], attrs["baseline"]) == ("path.csv", "2005-2014")
    assert str(tmp_path).encode() not in Path("out/member_0005.nc").read_bytes()
    years = attrs["driver_first_year"] + np.arange(len(attrs["driver_values"]))
    driver = xr.DataArray(attrs["driver_values"], {"year": years})
    assert_same(found, annual.generate(driver, [attrs["member"]], attrs["seed"]).isel(member=0))


def test_time_has_the_training_calendar_and_bounds():
    run(f"{MONTHLY} -o out")
    with netCDF4.Dataset("out/member_0000.nc") as file:
        time, bounds = file["time"], file["time_bnds"][:]
        assert (time.calendar, time.units) == ("noleap", "days since 2019-01-01 00:00:00")
        np.testing.assert_array_equal(bounds[:, 1] - bounds[:, 0], np.tile(DAYS, 4))
        np.testing.assert_array_equal(time[:], bounds.mean(1))
        assert file["tas"].standard_name == "air_temperature"


@pytest.mark.parametrize(("calendar", "february_2020"), [("standard", 29), ("360_day", 30)])
def test_units_follow_true_month_lengths(calendar, february_2020):
    made = climate(16, (2, 2), monthly=True)
    for data in made.runs.values():
        data["time"] = xr.date_range("2015", periods=192, freq="MS", calendar=calendar)
    emu = made.train()
    emu.save("model.h5")
    run("generate model.h5 --run high --seed 1 --units pr=mm/month --units tas=degC -o out")
    found, plain = xr.load_dataset("out/member_0000.nc"), emu.generate(emu.runs["high"], seed=1)
    days = found.pr.values / plain.pr.values[0] / 86_400
    np.testing.assert_allclose(days[5 * 12 + 1], february_2020, 1e-6)
    np.testing.assert_allclose(days[:12, 0, 0], DAYS if calendar == "standard" else 30, 1e-6)
    np.testing.assert_allclose(found.tas, plain.tas[0] - 273.15, atol=3e-5)
    assert found.tas.units == "degC"


@pytest.mark.parametrize(
    "line",
    [
        ANNUAL,
        f"{MONTHLY} --units pr=mm/month --units tas=degC --region -50,50,300,100 --keep-bits 9",
        f"{ANNUAL} --layout cells",
        "generate monthly.h5 --residuals --years 2000-2001",
        "generate rotated.h5 --run high",
        "generate stations.h5 --run high",
    ],
)
def test_files_pass_the_cf_checker(line):
    model = line.split()[1]
    if not Path(model).exists():
        on_other_grid(Path(model).stem).save(model)
    run(f"{line} -o out")
    checker = Path(sys.executable).with_name("compliance-checker")
    command = [checker, "--test=cf:1.8", "--criteria=strict", "out/member_0000.nc"]
    if "cells" in line or "stations" in line:  # CF would put time last, where cdo cannot read it
        command.insert(1, "--skip-checks=check_dimension_order")
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "All tests passed" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("kind", ["rotated", "stations"])
@pytest.mark.parametrize("name", ["out", "out.zarr"])
def test_other_grids_keep_their_coordinates(kind, name):
    emu = on_other_grid(kind)
    emu.save("model.h5")
    run("generate model.h5 --run high --seed 1 -o", name)
    expected = emu.generate(emu.runs["high"], seed=1)
    assert {"lat", "lon", "pole" if kind == "rotated" else "name"} <= set(expected.coords)
    if name == "out":
        assert_same(xr.load_dataset("out/member_0000.nc"), expected.isel(member=0))
    else:
        assert_same(xr.load_dataset(name, engine="zarr"), expected)


@needs("cdo")
@pytest.mark.parametrize("layout", ["grid", "cells"])
def test_cdo_reads_dates_values_and_the_ocean(monthly, layout):
    run(f"{MONTHLY} --layout {layout} -o out")
    file = "out/member_0000.nc"
    assert output_of("cdo", "-s", "showdate", file).split()[:2] == ["2019-01-16", "2019-02-15"]
    means = output_of("cdo", "-s", "outputf,%.5f", "-fldmax", "-selname,tas", file).split()
    expected = monthly.generate(monthly.runs["high"], seed=1, years=(2019, 2022)).tas[0]
    np.testing.assert_allclose(np.array(means, float), expected.max(["lat", "lon"]), atol=1e-4)


@needs("ncdump")
def test_ncdump_reads_every_value(monthly):
    run(f"{MONTHLY} -o out")
    text = output_of("ncdump", "-p", "9", "-v", "tas", "out/member_0000.nc")
    values = text.split("tas =")[-1].strip("};\n ").replace("_", "nan").split(",")
    expected = monthly.generate(monthly.runs["high"], seed=1, years=(2019, 2022)).tas
    np.testing.assert_array_equal(np.array(values, "f4"), expected.values.ravel())


@pytest.mark.parametrize("bits", [1, 12, 22, 23])
def test_keep_bits_rounds_to_nearest_and_is_recorded(annual, bits):
    run(f"{ANNUAL} --keep-bits {bits} -o out")
    found, exact = xr.load_dataset("out/member_0000.nc"), annual.generate(annual.runs["high"], 1, 1)
    mantissa, exponent = np.frexp(exact.pr.values[0].astype("f8"))
    rounded = np.ldexp(np.rint(mantissa * 2 ** (bits + 1)), exponent - bits - 1)
    np.testing.assert_array_equal(found.pr, rounded)
    assert found.attrs["keep_bits"] == bits


def test_npy_follows_the_order_of_a_xanthos_cell_list(monthly, monkeypatch):
    limit_blocks(monkeypatch, 5_000)
    fields = monthly.generate(monthly.runs["high"], 1, 1, years=(2019, 2022)).isel(member=0)
    land = np.random.default_rng(0).permutation(np.argwhere(fields.tas[0].notnull().values))[:20]
    with Path("coordinates.csv").open("w") as file:
        for number, (row, column) in enumerate(land, 1):
            lat, lon = fields.lat.values[row], (fields.lon.values[column] + 180) % 360 - 180
            print(number, lon, lat, column + 1, row + 1, sep=",", file=file)
    run(f"{MONTHLY} --cells coordinates.csv --format npy -o out")
    for name in ("tas", "pr"):
        found = np.load(f"out/member_0000_{name}.npy")
        assert found.dtype == "f4"
        np.testing.assert_array_equal(found, fields[name].values[:, *land.T].T)
    described = json.loads(Path("out/member_0000.json").read_text())
    assert (described["first_year"], described["steps_per_year"], described["seed"]) == (
        2019,
        12,
        1,
    )


def test_a_listed_cell_without_data_is_refused_unless_nearest_is_asked_for(monthly):
    Path("cells.csv").write_text("lat,lon\n-75,22.5\n-75,337.5\n")
    assert "337.5" in refused(f"{MONTHLY} --cells cells.csv -o out")
    assert not Path("out").exists()
    run(f"{MONTHLY} --cells cells.csv --nearest -o out")
    assert xr.load_dataset("out/member_0000.nc").tas.notnull().sum() == 2 * 48


def test_regional_means_are_weighted_by_area(monthly, monkeypatch):
    limit_blocks(monkeypatch, 2_000)
    box = {"region": (-20, 80, 300, 120), "years": (2019, 2022), "units": {"pr": "mm/month"}}
    fields = monthly.generate(monthly.runs["high"], [4, 2], 1, **box)
    means = monthly.generate(monthly.runs["high"], [4, 2], 1, layout="mean", **box)
    expected = fields.weighted(np.cos(np.radians(fields.lat))).mean(["lat", "lon"])
    xr.testing.assert_allclose(means, expected, rtol=1e-6)

    line = f"{MONTHLY} --members 4,2 --region -20,80,300,120 --units pr=mm/month --layout mean -o"
    run(line, "means.nc")
    assert_same(xr.load_dataset("means.nc"), means)
    run(line, "means.csv")
    heading, *rows = csv.reader(Path("means.csv").read_text().splitlines())
    assert heading == ["member", "year", "month", "tas (K)", f"pr ({means.pr.units})"]
    assert [rows[0][:3], rows[-1][:3]] == [["4", "2019", "1"], ["2", "2022", "12"]]
    np.testing.assert_array_equal(np.array(rows, "f4")[:, 4], means.pr.values.ravel())


def test_a_mask_file_chooses_the_region(annual):
    whole = annual.generate(annual.runs["high"], seed=1).isel(member=0)
    mask = (whole.lat > 30) & (whole.lon < whole.lat * 2)
    mask.astype("i1").to_dataset(name="basin").to_netcdf("basin.nc")
    run(f"{ANNUAL} --region basin.nc -o out")
    assert_same(xr.load_dataset("out/member_0000.nc"), whole.where(mask, drop=True))


def test_a_variable_name_stays_text_in_paths_and_csv():
    made, name = climate(16, (2, 2)), "=1+1,..\\x"
    made.runs = {key: data.rename(pr=name) for key, data in made.runs.items()}
    made.train().save("odd.h5")
    run("generate odd.h5 --run high --seed 1 --layout mean -o means.csv")
    assert next(csv.reader(Path("means.csv").read_text().splitlines()))[-1].startswith(f"'{name} (")
    run("generate odd.h5 --run high --seed 1 --format npy -o out")
    assert Path("out/member_0000_=1+1,..%5Cx.npy").exists()
    for output in ("folder", "store.zarr", "means.nc --layout mean"):
        assert repr(name) in refused(f"generate odd.h5 --run high --seed 1 -o {output}")


def test_each_series_of_a_file_gets_its_own_folder(annual):
    keys = {"0": 0.01, "../b": 0.03}
    rows = [
        f"{y},{key},{287.1 + rise * (y - 2015)}"
        for key, rise in keys.items()
        for y in range(2015, 2045)
    ]
    Path("many.csv").write_text("\n".join(["year,run_id,tas", *rows]))
    assert "run_id" in refused("generate annual.h5 --driver many.csv -o out")
    run("generate annual.h5 --driver many.csv --each run_id -o out")
    assert sorted(p.name for p in Path("out").iterdir()) == ["run_id=..%2Fb", "run_id=0"]
    low, high = (xr.load_dataset(f"out/run_id={key}/member_0000.nc") for key in ("0", "..%2Fb"))
    assert low.attrs["seed"] == high.attrs["seed"]
    own_seed = int(high.attrs["own_seed"])
    expected = annual.generate("many.csv", seed=own_seed, select={"run_id": "../b"})
    assert_same(high, expected.isel(member=0))
