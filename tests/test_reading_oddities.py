"""Impossible values never train, and ordinary untidiness is no reason to refuse."""

import os

import netCDF4
import numpy as np
import pytest
import xarray as xr
from netcdf_fixtures import changed, make_run, matrix, write
from numpy.testing import assert_allclose, assert_array_equal
from understood import read

import emulator
from emulator import EmulatorError

YEARS = make_run()
MONTHS = make_run(step="month")
NOISE = np.random.default_rng(1).standard_normal(MONTHS.tas.shape).astype("f4")


def with_variable(name, values, units, run=MONTHS, **attrs):
    return run.assign({name: (run.tas.dims, values, {"units": units, **attrs})})


@pytest.mark.parametrize(
    ("name", "units", "usual", "fill"),
    [
        ("uas", "m s-1", 0, 9999),
        ("uas", "m s-1", 0, -99.9),
        ("uas", "m s-1", 0, -32768),
        ("uas", "m s-1", 0, 1.7e7),
        ("psl", "Pa", 1e5, 1e10),
        ("psl", "hPa", 1000, 0),
        ("tas", "degC", 14, -99),
        ("tas", "K", 280, 100),
        ("pr", "mm/day", 6, 999.9),
    ],
)
def test_a_stray_fill_value_is_named_with_its_place_and_date(name, units, usual, fill):
    values = usual + NOISE
    read(with_variable(name, values, units))
    values[16, 2, 3] = fill
    with pytest.raises(EmulatorError, match=r"latitude 22.5, longitude 180 in 2016-05") as caught:
        read(with_variable(name, values, units))
    assert f"{name} is {fill:g}" in str(caught.value)


@pytest.mark.parametrize(
    ("name", "units", "spread", "fill"), [("tas", "degC", 1, 0), ("zg", "m", 900, -999)]
)
def test_a_cell_stuck_at_a_fill_value_even_within_the_range(name, units, spread, fill, monkeypatch):
    monkeypatch.setattr("emulator.io.runs.fields.BLOCK_VALUES", 24 * 12)
    values = 14 + spread * NOISE
    values[:, 1, 2] = fill
    with pytest.raises(EmulatorError, match=f"{name} is {fill} .* all times.*-22.5, .* 120"):
        read(with_variable(name, values, units))


@pytest.mark.parametrize(
    ("name", "units", "usual"), [("tas", "degC", 5), ("tas", "K", 280), ("pr", "mm/day", 6)]
)
def test_a_step_of_zeros(name, units, usual):
    values = usual + NOISE
    values[100] = 0
    with pytest.raises(
        EmulatorError,
        match=f"everywhere in 2023-05.*{name} is 0 |{name} is 0 everywhere in 2023-05",
    ):
        read(with_variable(name, values, units))


def test_deserts_and_polar_nights_are_not_odd():
    rng = np.random.default_rng(2)
    showers = np.maximum(rng.normal(-1, 1, (144, 1, 1)), 0) ** 3 * rng.gamma(1, 0.2, NOISE.shape)
    sunlight = np.where(np.arange(144)[:, None, None] % 12 < 3, 0, 100 + NOISE)
    read(with_variable("rsds", sunlight, "W m-2", with_variable("pr", showers, "mm/day")))


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_rain_a_thousand_times_off(factor):
    rain = MONTHS.pr.values.copy()
    rain[6::12, 2, 0] += 25 / 86_400  # a monsoon
    with pytest.raises(EmulatorError, match=r"pr runs from .* does not fit its units"):
        read(changed(MONTHS, "pr", rain * factor))


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"])
@pytest.mark.parametrize("records", [[], ["i2"], ["i2", "f4"]])
def test_a_netcdf3_file_is_missed_to_the_byte(form, records, tmp_path):
    path = tmp_path / "cut.nc"
    with netCDF4.Dataset(path, "w", format=form) as file:
        file.setncatts({"history": "x" * 3001, "numbers": np.arange(3, dtype="i2")})
        file.createDimension("time", None)
        file.createDimension("x", 3)
        file.createVariable("fixed", "f8", "x")[:] = 1
        for dtype in records:
            file.createVariable(dtype, dtype, ("time", "x"))[:] = np.ones((6, 3))
    with pytest.raises(EmulatorError) as whole:  # it holds no fields, but it is not cut
        read(path)
    assert "shorter" not in str(whole.value)
    os.truncate(path, path.stat().st_size - 1)
    with pytest.raises(EmulatorError, match=r"cut\.nc .*1 byte shorter.*fetch it again"):
        read(path)


@pytest.mark.parametrize(
    ("name", "usual", "attrs"),
    [
        ("dtr", 10, {}),
        ("swing", 10, {}),
        ("swing", 200, {"units_metadata": "temperature: difference"}),
        ("swing", 200, {"long_name": "Annual temperature range"}),
    ],
)
def test_a_difference_of_temperatures_converts_without_an_offset(name, usual, attrs):
    run = make_run(years=range(2000, 2036))
    emu = emulator.train(with_variable(name, usual + NOISE[:36] / 4, "K", run, **attrs))
    driver = emu.runs["ssp585_r1i1p1f1"]
    forced = emu.forced(driver, units={name: "degF", "tas": "degC"})
    assert_allclose(forced[name], 1.8 * emu.forced(driver)[name], 1e-5)
    assert_allclose(forced.tas, emu.forced(driver).tas - 273.15, atol=1e-3)


def test_a_daily_range_in_two_units_is_read_as_one():
    runs = {units: with_variable("dtr", 10 + NOISE, units) for units in ("K", "degC")}
    assert len(read(runs).values) == 12


def test_members_padded_to_one_length(tmp_path):
    long, short = make_run(years=range(2015, 2030)), make_run("other", years=range(2015, 2030))
    padded = short.where((short.time > 365) & (short.time < 13 * 365))
    members = xr.concat([long, padded, short.where(short.time < 0)], "member_id")
    members["member_id"] = ["r1i1p1f1", "r2i1p1f1", "r3i1p1f1"]
    found = read(write(members, tmp_path / "members.nc"))
    assert found.spans == [(2015, 2029), (2016, 2027)]
    assert_array_equal(found.values, np.concatenate([matrix(long), matrix(short)[1:13]]))
    assert found.noted("r2i1p1f1", "2016-2027")
    assert found.noted("r3i1p1f1", "no data")


def test_a_history_and_a_scenario_padded_along_one_dimension():
    whole = make_run(years=range(2000, 2030))
    is_past = whole.time < 15 * 365
    both = xr.concat([whole.where(is_past), whole.where(~is_past)], "scenario")
    found = read(both.assign_coords(scenario=["historical", "ssp585"]))
    assert list(found.runs) == ["ssp585_r1i1p1f1"]
    assert_array_equal(found.values, matrix(whole))


def test_an_empty_step_is_not_blamed_on_cells():
    with pytest.raises(EmulatorError, match="missing everywhere in 2019") as error:
        read(YEARS.where(YEARS.time != YEARS.time[4]))
    assert "drop" not in str(error.value)


def test_station_counts_are_left_out_unless_they_are_asked_for():
    counts = np.random.default_rng(3).integers(0, 9, (2, *YEARS.tas.shape))
    files = [
        YEARS[[name]].assign(stn=(YEARS.tas.dims, count))
        for name, count in zip(["tas", "pr"], counts, strict=True)
    ]
    found = read(files)
    assert_array_equal(found.values, matrix(YEARS))
    assert found.noted("stn: left out")
    assert read(files[0], variables=["tas", "stn"]).values.shape[1] == 2
    with pytest.raises(EmulatorError, match=r"If unknown is not wanted.*--variables"):
        read([file.rename(stn="unknown") for file in files])


@pytest.mark.parametrize(("run", "period"), [(MONTHS, "month"), (YEARS, "year")])
def test_totals_get_the_advice_of_their_own_step(run, period):
    found = read(changed(run, "pr", run.pr * 1e6, units="mm"))
    assert found.noted(f"--units pr=mm/{period} ")
