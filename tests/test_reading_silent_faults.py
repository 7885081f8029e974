"""Files that could give a wrong date, place or global mean without a word."""

import cftime
import numpy as np
import pytest
import xarray as xr
from netcdf_fixtures import (
    LAT,
    LON,
    anonymous,
    area_mean,
    changed,
    make_run,
    matrix,
    restamped,
    write,
)
from numpy.testing import assert_allclose, assert_array_equal
from understood import read, read_regional

from emulator import EmulatorError

RUN = make_run()
REGION = RUN.isel(lat=[2, 3])
DAILY = make_run(step="day", calendar="standard", years=range(2015, 2025))
FINE = make_run(lat=np.arange(-87.5, 90, 5))


def assert_mean_of(found, run):
    assert found.true_global_mean
    assert_allclose(found.global_mean, area_mean(run), rtol=1e-7)


@pytest.mark.parametrize(
    ("written", "origin"),
    [
        ("1582-10-15", "1582-10-15"),
        ("1950-01-31 12:00", "1950-01-31 12:00"),
        ("1950.07.15", "1950-07-15"),
        ("1950 07 15 12:00", "1950-07-15 12:00"),
        ("1950-Jul-15", "1950-07-15"),
        ("15-JUL-1950 12:00", "1950-07-15 12:00"),
        ("1/1/1950", "1950-01-01"),
    ],
)
def test_days_count_from_their_origin_however_it_is_written(written, origin):
    dates = cftime.num2date(DAILY.time.values, DAILY.time.units)
    days = cftime.date2num(dates, f"days since {origin}")
    moved = restamped(DAILY, days, units=f"days since {written}", calendar="standard")
    assert_array_equal(read(moved).values, read(DAILY).values)


def test_an_origin_whose_day_and_month_could_be_swapped_is_refused():
    with pytest.raises(EmulatorError, match=r"does not begin with its year.*--units"):
        read(restamped(RUN, RUN.time.values, units="days since 01/07/1950"))


def test_year_numbers_are_not_the_ends_of_the_years_before():
    longer = make_run(years=range(2015, 2029))
    by_year = restamped(longer, np.arange(2015, 2029), units="year")
    found = read(REGION, global_mean=by_year, stamps="end")
    assert_mean_of(found, longer.isel(time=slice(12)))


def test_the_calendar_reaches_fields_that_give_the_global_mean():
    run = make_run(step="month", calendar="360_day")
    unlabelled = restamped(run, run.time.values + 165 * 360, units="days since 1850-01-01")
    mislabelled = unlabelled.assign_coords(time=unlabelled.time.assign_attrs(calendar="noleap"))
    found = read(mislabelled.isel(lat=[2]), global_mean=mislabelled, calendar="360_day")
    assert_allclose(found.global_mean, area_mean(run).reshape(-1, 12).mean(1), rtol=1e-7)


def test_a_calendar_that_comes_too_late_is_refused():
    decoded = xr.decode_cf(make_run(calendar="standard"))
    with pytest.raises(EmulatorError, match=r"already turned.*decode_times=False"):
        read(decoded, calendar="noleap")
    assert not read(decoded, calendar="gregorian").notes


def without_polar_rain(steps):
    rain = FINE.pr.values.copy()
    rain[steps, :3] = np.nan
    return changed(FINE, "pr", rain)


def test_other_variables_take_no_cells_from_a_given_global_mean():
    assert_mean_of(read(REGION, global_mean=without_polar_rain(slice(None))), FINE)


def test_cells_dropped_for_another_variable_still_count_in_the_global_mean():
    found = read(without_polar_rain(5), drop_incomplete=True)
    assert found.grid.size == 33 * 6
    assert_mean_of(found, FINE)


def test_the_global_mean_of_another_model_is_refused():
    other = RUN.assign_attrs(source_id="Other-ESM")
    with pytest.raises(EmulatorError, match=r"from Other-ESM.*from Toy-ESM.*shared-mean"):
        read(REGION, global_mean=other)
    crops = REGION.assign_attrs(impact_model="LPJmL")
    assert read(crops, global_mean=other).noted("from Other-ESM", "from Toy-ESM")
    regional = REGION.assign_attrs(source_id="RCA4", driving_model_id="Institute-Toy-ESM")
    assert not read(regional, global_mean=RUN).notes


AREAS = 1e6 * np.cos(np.radians(LAT))[:, None] * np.ones(6)


def test_packed_areas_are_unpacked():
    step = 10.0
    packed = np.round((AREAS - 7e5) / step).astype("i4") + 40_000
    attrs = {"scale_factor": step, "add_offset": 3e5}
    found = read(RUN.assign(areacella=(("lat", "lon"), packed, attrs)))
    assert_allclose(found.global_mean, area_mean(RUN), atol=1e-3)


def test_a_fill_value_is_no_area():
    areas = AREAS.copy()
    areas[0, 0] = 1e15
    found = read(RUN.assign(areacella=(("lat", "lon"), areas, {"_FillValue": 1e15})))
    assert found.noted("areacella is not used")
    assert_mean_of(found, RUN)


@pytest.mark.parametrize("edges", [(-30, 390), (0, 360)], ids=["whole", "halved"])
def test_a_column_repeated_at_360_degrees_counts_once(edges):
    lon = np.arange(7) * 60.0
    cyclic = RUN.isel(lon=[*range(6), 0]).assign_coords(lon=lon)
    bounds = np.clip(lon[:, None] + [-30, 30], *edges)
    assert_mean_of(read(cyclic.assign(lon_bnds=(("lon", "edge"), bounds))), RUN)


def test_a_variable_lies_at_the_coordinates_that_it_names(tmp_path):
    lat, lon = np.meshgrid(LAT, LON, indexing="ij")
    dims = ("nj", "ni")
    ice = xr.Dataset(coords={"time": RUN.time})
    for point, shift in (("E", 4), ("T", 0), ("U", 8)):
        ice[f"{point}LAT"] = dims, lat + shift, {"units": "degrees_north"}
        ice[f"{point}LON"] = dims, lon + shift, {"units": "degrees_east"}
    ice["tas"] = ("time", *dims), RUN.tas.values, {"units": "K", "coordinates": "TLON TLAT time"}
    ice["drift"] = ("time", *dims), RUN.pr.values, {"coordinates": "ULON ULAT time"}
    ice["cell_area"] = dims, AREAS
    found = read_regional(write(ice, tmp_path / "ice.nc"), variables="tas")
    assert_array_equal(found.grid.lat, lat.ravel())
    assert_allclose(found.global_mean, area_mean(RUN))


def test_longitudes_that_may_count_westward_are_refused():
    western = RUN.assign_coords(lon=RUN.lon.assign_attrs(units="degrees_west"))
    with pytest.raises(EmulatorError, match="is in degrees_west, but runs from 0 to 300"):
        read(western)
    assert not read(RUN.assign_coords(lon=RUN.lon.assign_attrs(units="degrees"))).notes


@pytest.mark.parametrize("fill", [65_535, -1])
def test_the_fill_of_an_unsigned_integer_is_missing_in_either_spelling(fill):
    packed = np.round(RUN.pr.values * 4e8).astype("u2")
    packed[:, 0, 0] = 65_535
    attrs = {"scale_factor": 2.5e-9, "_Unsigned": "true", "missing_value": fill}
    found = read(changed(RUN, "pr", packed.view("i2"), **attrs))
    assert_allclose(found.values, matrix(RUN)[..., 1:], atol=2.5e-9)


@pytest.mark.parametrize("variables", [None, "pr"])
def test_the_temperature_is_averaged_apart_whatever_its_file_is_called(variables, tmp_path):
    run = anonymous(without_polar_rain(slice(None)))
    write(run[["tas"]], tmp_path / "warmth.nc")
    write(run[["pr"]], tmp_path / "wetness.nc")
    assert_mean_of(read(tmp_path, variables=variables), FINE)
