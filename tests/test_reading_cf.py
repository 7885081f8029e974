"""What CF says of missing values, packing and time holds, whether or not xarray decoded a file."""

import subprocess
import sys

import cftime
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from netcdf_fixtures import make_run, restamped, write

import emulator

YEARS = range(2015, 2045)
RUN = make_run(years=YEARS)
MONTHLY = make_run(years=YEARS, step="month", calendar="standard")
MONTHLY["tas"] -= 10 * (np.arange(MONTHLY.time.size) % 12 == 0)[:, None, None]  # a cold January
as_path_or_decoded = pytest.mark.parametrize("opened", [str, xr.load_dataset])


def own_climate(source):
    emu = emulator.train(source)
    return emu.forced(run=next(iter(emu.runs)))


@pytest.mark.parametrize(
    "attrs",
    [{"missing": 5}, {"percent_missing_value": 5.0}, {"nodata": "see table 5 of the paper"}],
)
def test_a_count_or_a_remark_is_no_fill_value(attrs):
    frosts = np.random.default_rng(0).integers(3, 9, RUN.tas.shape).astype("f4")
    plain, remarked = (
        RUN.assign(fd=(RUN.tas.dims, frosts, {"units": "1"} | a)) for a in ({}, attrs)
    )
    np.testing.assert_array_equal(own_climate(remarked).fd, own_climate(plain).fd)


@as_path_or_decoded
@pytest.mark.parametrize(
    ("kind", "odd", "attrs"),
    [
        ("u1", 254, {"scale_factor": 0.1, "valid_range": np.array([0, 100], "u1")}),
        ("i1", -2, {"scale_factor": 0.1, "valid_range": np.int8([0, -56]), "_Unsigned": "true"}),
        ("i2", -5, {"scale_factor": 0.1, "valid_min": np.int16(0)}),
        ("i2", 900, {"scale_factor": 0.1, "valid_range": np.float32([0, 6])}),  # stated unpacked
        ("f4", 900, {"valid_max": np.float32(60)}),
        ("i2", 900, {"scale_factor": 0.1, "valid_range": "0, 600"}),
        ("f4", 65, {"nodata": 65.0}),
        ("f4", 65, {"CodeMissingValue": "65"}),
        ("u2", 65_535, {"scale_factor": 0.1}),
        ("i2", -32_767, {"scale_factor": 0.1, "missing_value": np.int16(32_766)}),
    ],
)
def test_invalid_and_unwritten_values_are_missing(tmp_path, opened, kind, odd, attrs):
    stored = np.random.default_rng(0).integers(40, 61, RUN.tas.shape)
    stored[:, 3] = odd
    with netCDF4.Dataset(path := write(RUN, tmp_path / "run.nc"), "a") as file:
        lai = file.createVariable("lai", kind, RUN.tas.dims)
        lai.setncatts(attrs | {"units": "m2 m-2"})
        lai.set_auto_maskandscale(False)
        lai[:] = stored
    lai = own_climate(opened(path)).lai.mean("time")
    assert lai[3].isnull().all()
    expected = stored[:, :3].mean(0) * attrs.get("scale_factor", 1)
    np.testing.assert_allclose(lai[:3], expected, 0.02)


@as_path_or_decoded
def test_packed_time_is_unpacked(tmp_path, opened):
    run = restamped(RUN, RUN.time.values + 36_500, units="days since 1915-1-1", calendar="noleap")
    run.time.encoding = {"dtype": "i2", "add_offset": 36_500.0, "scale_factor": 0.5}
    run.time.encoding["_FillValue"] = -32_768
    assert own_climate(opened(write(run, tmp_path / "run.nc"))).time.dt.year[0] == 2015


STARTS = pd.date_range("2015-01-01", periods=MONTHLY.time.size, freq="MS")
HOURS = np.asarray((STARTS - STARTS[0]) / pd.Timedelta("1h"))
ENDS = np.asarray((STARTS + pd.offsets.MonthEnd() - STARTS[0]).days)
JULIAN_DAY = cftime.datetime(2015, 1, 1).toordinal()


@pytest.mark.parametrize(
    ("values", "units"),
    [
        (HOURS, "hours since 2014-12-31 18:00:00 -06:00"),
        (HOURS, "hours since 2014-12-31T20:30:00.0-0330"),
        (HOURS, "hours since 2015-01-01 00:00 +10:00"),  # local midnight names its date
        (ENDS + JULIAN_DAY - 1_721_058, "days since 0000-01-01"),
        (ENDS + JULIAN_DAY, "days since -4712-01-01"),
        (ENDS + JULIAN_DAY, "days since -4713-01-01"),
    ],
)
def test_months_keep_their_places(values, units):
    tas = own_climate(restamped(MONTHLY, values, units=units, calendar="standard")).tas
    assert (tas.time.dt.year[0], tas.time.size) == (2015, MONTHLY.time.size)
    assert tas.groupby("time.month").mean(...).idxmin() == 1


def test_a_file_of_named_stations_may_be_open_in_xarray(tmp_path):
    places = RUN.stack(station=["lat", "lon"]).reset_index("station")
    write(places.assign_coords(station=[f"s{n}" for n in range(24)]), tmp_path / "stations.nc")
    program = (
        "import emulator, xarray; held = xarray.open_dataset('stations.nc');"
        "print([emulator.train('stations.nc').hash for _ in range(3)], held.tas.values.size)"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
