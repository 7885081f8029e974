import numpy as np
import pandas as pd
import pytest
import xarray as xr
from netcdf_fixtures import (
    CALENDARS,
    area_mean,
    make_run,
    matrix,
    month_days,
    restamped,
    write,
)
from numpy.testing import assert_allclose, assert_array_equal
from understood import read

import emulator
from emulator import EmulatorError

YEARS = range(2015, 2027)
ANNUAL, MONTHLY = make_run(), make_run(step="month")
DAYS = {"units": "days since 2015-01-01"}


def assert_reads_as(found, run, months=1, years=YEARS):
    assert_array_equal(found.global_mean.year, years)
    assert_array_equal(found.values, matrix(run, months))


@pytest.mark.parametrize("calendar", CALENDARS)
@pytest.mark.parametrize("first", [850, 2290])
def test_every_calendar_in_any_century_decoded_or_not(calendar, first):
    years = range(first, first + 12)
    run = make_run(years=years, step="month", calendar=calendar, bounds=True)
    decoded = xr.decode_cf(run, decode_times=xr.coders.CFDatetimeCoder(use_cftime=True))
    days = month_days(years, calendar)
    for found in map(read, (run, decoded)):
        assert_reads_as(found, run, 12, years)
        assert (found.calendar, found.notes) == (calendar, [])
        expected = np.average(area_mean(run).reshape(12, 12), 1, days)
        assert_allclose(found.global_mean, expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("spelling", "calendar"),
    [("365_day", "noleap"), ("NO_LEAP", "noleap"), ("360", "360_day"), ("Gregorian", "standard")],
)
def test_loose_calendar_spellings(spelling, calendar):
    run = make_run(step="month", calendar=calendar)
    run.time.attrs["calendar"] = spelling
    assert read(run).calendar == calendar


def test_an_unknown_calendar_is_settled_by_the_option():
    run = restamped(MONTHLY, MONTHLY.time.values, **DAYS, calendar="martian")
    with pytest.raises(EmulatorError, match=r"'martian'.*--calendar"):
        read(run)
    assert_reads_as(read(run, calendar="noleap"), MONTHLY, 12)


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
def test_a_missing_calendar_is_told_from_the_steps(calendar):
    years = range(1850, 1950)  # long enough for a wrong calendar to shift the months
    run = make_run(years=years, step="month", calendar=calendar)
    del run.time.attrs["calendar"]
    found = read(run)
    assert_reads_as(found, run, 12, years)
    assert found.calendar == calendar and found.noted("no calendar", calendar)


@pytest.mark.parametrize(
    ("values", "units"),
    [
        (np.arange(12) + 354, "years since 1661-1-1 00:00:00"),
        (np.arange(12) + 0.5, "Years since 2015-01-01"),
        (np.arange(12) * 12 + 6, "months since 2015-01"),
        (np.array(YEARS), ""),
        (np.array(YEARS) * 365 + 182, "days since 0000-01-01"),
        (np.array(YEARS) + 0.5, "year"),
        (np.array(YEARS) * 10_000 + 701.5, "day as %Y%m%d.%f"),
        (np.arange(12) * 365 + 364.9, "days since 2015-01-01T00:00:00Z"),
    ],
)
def test_annual_axes(values, units):
    run = restamped(ANNUAL, values, units=units, calendar="noleap")
    assert_reads_as(read(run), ANNUAL)


@pytest.mark.parametrize(
    ("values", "units"),
    [
        (np.arange(144), "months since 2015-01-15"),
        (np.arange(144), "months since 2015-01-31"),
        (np.arange(144) + 12.5, "months since 2014-01-01"),
        ((2015 + np.arange(144) / 12).astype("f4"), "years"),
        (MONTHLY.time.values * 86_400, "seconds since 2015-01-01"),
        (xr.date_range("2015", periods=144, freq="MS").values, None),
        (xr.date_range("2015", periods=144, freq="ME").values, None),
    ],
)
def test_monthly_axes(values, units):
    attrs = {"units": units, "calendar": "noleap"} if units else {}
    assert_reads_as(read(restamped(MONTHLY, values, **attrs)), MONTHLY, 12)


def test_a_time_axis_of_step_numbers_is_refused():
    run = restamped(ANNUAL, np.arange(12))
    with pytest.raises(EmulatorError, match=r"no dates.*--units time="):
        read(run)
    assert_reads_as(read(run, units={"time": "years since 2015-01-01"}), ANNUAL)


def end_stamped(step, calendar="noleap"):
    run = make_run(step=step, bounds=True, calendar=calendar)
    return restamped(run, run.time_bnds.values[:, 1].copy(), **run.time.attrs)


@pytest.mark.parametrize(("step", "months"), [("month", 12), ("year", 1)])
def test_bounds_come_before_stamps(step, months):
    run = end_stamped(step, "standard")
    unlinked = restamped(run, run.time.values, **DAYS, calendar="standard")
    for source in (run, xr.decode_cf(run), xr.decode_cf(unlinked)):
        found = read(source)
        assert_reads_as(found, run, months)
        assert found.notes == []


def test_end_stamps_without_bounds(tmp_path):
    monthly, annual = (end_stamped(step).drop_vars("time_bnds") for step in ("month", "year"))
    found = read(monthly)
    assert_reads_as(found, monthly, 12)
    assert found.noted("end of its step", "--stamps start")
    assert read(monthly, stamps="start").global_mean.year[0] == 2016
    assert_reads_as(read(annual, stamps="end"), annual)
    assert_reads_as(read(write(annual, tmp_path / "run_2015-2026.nc")), annual)


def test_partial_years_are_dropped():
    found = read(MONTHLY.isel(time=slice(11, -1)))
    assert_reads_as(found, MONTHLY.isel(time=slice(12, -12)), 12, YEARS[1:-1])
    assert found.noted("partial years 2015, 2026")


def test_an_annual_mean_of_part_of_a_year_is_dropped():
    run = make_run(bounds=True)
    run.time_bnds[0, 0] = 334
    assert_reads_as(read(run), run.isel(time=slice(1, None)), 1, YEARS[1:])


def test_pieces_join_by_date_and_the_earlier_wins_a_seam():
    later = MONTHLY.isel(time=slice(70, None)).copy(deep=True)
    later.tas[0] += 5
    found = read([later.isel(time=slice(None, None, -1)), MONTHLY.isel(time=slice(71))])
    assert_reads_as(found, MONTHLY, 12)
    assert found.noted("2020-11", "earlier")


def test_one_step_in_each_piece():
    assert_reads_as(read([ANNUAL.isel(time=[step]) for step in range(12)]), ANNUAL)


def test_a_long_overlap_must_be_a_copy():
    later = ANNUAL.isel(time=slice(4, None)).copy(deep=True)
    assert_reads_as(read([ANNUAL.isel(time=slice(9)), later]), ANNUAL)
    later.tas[4] += 1
    with pytest.raises(EmulatorError, match=r"2019 to 2023, with different values.*--run"):
        read([ANNUAL.isel(time=slice(9)), later])


@pytest.mark.parametrize(
    ("step", "missing", "date"),
    [("year", [5, 6], "2020 to 2021"), ("month", [62], "2020-03"), ("day", [400], "2016-02")],
)
def test_gaps_are_refused(step, missing, date, tmp_path):
    path = write(make_run(step=step).drop_isel(time=missing), tmp_path / "holed.nc")
    with pytest.raises(EmulatorError, match=rf"gap.*ssp585_r1i1p1f1.*{date} is missing.*holed.nc"):
        read(path)


@pytest.mark.parametrize(("frequency", "rule"), [(None, "MS"), ("annual", "YS")])
def test_days_are_averaged(frequency, rule, monkeypatch):
    monkeypatch.setattr("emulator.io.runs.fields.BLOCK_VALUES", 24 * 100)  # splits months
    run = make_run(step="day", calendar="standard")
    expected = xr.decode_cf(run).astype("f8").resample(time=rule).mean()
    found = read(run, frequency=frequency)
    assert_allclose(found.values, matrix(expected, 1 if frequency else 12), rtol=1e-7)
    assert found.noted("daily values were averaged")


def test_half_days_are_averaged_and_leap_days_may_be_cut():
    run = xr.decode_cf(make_run(step="day", calendar="standard"))
    run = run.sel(time=run.time.dt.strftime("%m%d") != "0229")
    night = run.assign_coords(time=run.time - np.timedelta64(12, "h"))
    expected = matrix(run.astype("f8").resample(time="MS").mean(), 12)
    assert_allclose(read(xr.concat([run, night], "time")).values, expected, rtol=1e-7)


def test_months_are_averaged_by_their_days():
    days = month_days(YEARS, "noleap")[0]
    expected = np.average(matrix(MONTHLY, 12), 2, days, keepdims=True)
    assert_allclose(read(MONTHLY, frequency="annual").values, expected, rtol=1e-7)


def test_annual_beside_monthly_needs_the_frequency():
    runs = [MONTHLY, make_run("ssp126")]
    with pytest.raises(EmulatorError, match="--frequency annual"):
        read(runs)
    assert read(runs, frequency="annual").values.shape == (24, 2, 1, 24)
    with pytest.raises(EmulatorError, match="is annual"):
        read(ANNUAL, frequency="monthly")


def test_seasons_and_short_records_are_refused():
    with pytest.raises(EmulatorError, match="days apart"):
        read(MONTHLY.isel(time=slice(None, None, 3)))
    with pytest.raises(EmulatorError, match=r"9 distinct whole years.*at least 10"):
        read(ANNUAL.isel(time=slice(9)))
    with pytest.raises(EmulatorError, match="6 distinct"):
        read(dict.fromkeys("ab", ANNUAL.isel(time=slice(6))))


@pytest.mark.parametrize(("step", "months"), [("month", 12), ("year", 1)])
@pytest.mark.parametrize("row", [1, 5, -1])
@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda bounds, row: [np.nan, 1e20], "missing"),
        (lambda bounds, row: bounds[row, ::-1].copy(), "reversed"),
        (lambda bounds, row: bounds[row - 1], "repeated"),
        (lambda bounds, row: bounds[row, [1, 1]], "no width"),
        (lambda bounds, row: bounds[row] + [-900, 0], "wider"),
        (lambda bounds, row: bounds[row] + 9000, "far from their stamps"),
    ],
)
def test_unsound_bounds_of_one_step_shift_nothing(step, months, row, spoil, fault):
    run = end_stamped(step)
    run.time_bnds[row] = spoil(run.time_bnds.values, row)
    found = read(run)
    assert_reads_as(found, run, months)
    assert found.noted("time bounds", fault)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda b: b * 30_000,
        lambda b: b * 1e12,
        lambda b: b * 0,
        lambda b: b * 24,
        lambda b: b - 9e3,
    ],
)
def test_bounds_that_are_mostly_unsound_give_way_to_the_stamps(spoil):
    run = make_run(step="month", bounds=True)
    run.time_bnds[:] = spoil(run.time_bnds.values)
    found = read(run)
    assert_reads_as(found, run, 12)
    assert found.noted("only the stamps were used")


@pytest.mark.parametrize("wrong", [0, np.nan])
def test_sound_bounds_stand_in_for_unsound_stamps(wrong):
    run = make_run(bounds=True)
    found = read(restamped(run, np.full(12, wrong), **run.time.attrs))
    assert_reads_as(found, run)
    assert found.noted("stamps are missing or repeated")


@pytest.mark.parametrize("units", ["days since 2015-01-01", "day as %Y%m%d.%f", "years"])
@pytest.mark.parametrize("wrong", [1e9, 1e20, np.nan, 20159999])
def test_absurd_stamps_are_refused_by_name(units, wrong, tmp_path):
    values = np.r_[20150701 + np.arange(11.0), wrong] if "%" in units else np.r_[2015:2026, wrong]
    run = restamped(ANNUAL, values * (9 if wrong == 20159999 else 1), units=units)
    with pytest.raises(EmulatorError, match=r"odd.nc: time .*no dates"):
        read(write(run, tmp_path / "odd.nc"))


def test_an_initial_state_is_no_step():
    run = end_stamped("year")
    run.time_bnds[0, 0] = run.time_bnds[0, 1]
    found = read(run)
    assert_reads_as(found, run.isel(time=slice(1, None)), 1, YEARS[1:])
    assert found.noted("2016-01", "an instant")


def test_one_short_step_amid_whole_ones_is_kept_and_named():
    run = make_run(bounds=True)
    run.time_bnds[5, 1] -= 100
    found = read(run)
    assert_reads_as(found, run)
    assert found.noted("leave a gap at the step at 2020")


def test_part_of_each_year_is_not_called_an_annual_mean():
    months = make_run(step="month", bounds=True)
    july = months.isel(time=slice(6, None, 12))
    with pytest.raises(EmulatorError, match=r"covers only July,.*--accept partial-steps"):
        read(july)
    summer = july.assign(time_bnds=july.time_bnds + np.array([-30, 31]))
    with pytest.raises(EmulatorError, match="covers only June to August"):
        read(summer)
    assert len(read(summer, accept="partial-steps").values) == summer.sizes["time"]
    assert read(MONTHLY.isel(time=slice(0, None, 12))).noted("mid-January")
    assert read(MONTHLY.isel(time=slice(8, None, 12))).noted("mid-September")  # or water years


def test_a_season_without_bounds_is_known_by_its_name(tmp_path):
    labelled = [ANNUAL.assign_coords(season="JJA"), write(ANNUAL, tmp_path / "tas_jja.nc")]
    labelled.append(ANNUAL.tas.assign_attrs(long_name="Air temperature (JJA mean)"))
    for summers in labelled:
        with pytest.raises(EmulatorError, match=r"says JJA.*June to August.*partial-steps"):
            read(summers)
    emu = read(labelled[0], accept="partial-steps").emu
    assert set(emu.residuals((2020, 2021), seed=1).time.dt.strftime("%m-%d").values) == {"07-17"}
    assert read(ANNUAL.assign(tas_jja=ANNUAL.tas), variables="tas").notes == []
    for name in ("tas_son.nc", "tas_MAM_ssp585.nc"):
        with pytest.raises(EmulatorError, match=r"says (SON|MAM)"):
            read(write(ANNUAL, tmp_path / name))


def test_a_folder_or_a_place_is_no_season(tmp_path):
    runs = {}
    for folder in ("jja", "SON"):
        (tmp_path / folder).mkdir()
        run = ANNUAL.assign(tas=ANNUAL.tas.roll(lon=len(runs)))
        runs[folder] = write(run, tmp_path / folder / "tas_son_la.nc")
    assert read(runs).notes == []
    assert read(ANNUAL.tas.assign_attrs(long_name="Temperature at Mam Tor")).notes == []


def test_a_sector_or_a_maximum_may_be_warmer_in_the_north_all_year():
    run = make_run(lat=np.arange(-75.0, 90, 10))
    tas = run.tas.copy(data=run.tas + 6 * np.sin(np.radians(run.tas.lat)))
    mean = run.tas.mean(["lat", "lon"]).to_pandas().set_axis(range(2015, 2015 + len(tas)))
    run = run.assign(tas=tas)
    with pytest.raises(EmulatorError, match="one season"):
        read(run, global_mean=mean)
    for clean in run.isel(lon=[0, 1]), run.rename(tas="tasmax"):
        assert not read(clean, global_mean=mean).noted("season")


@pytest.mark.parametrize("months", [(6, 7, 8), (12, 1, 2), range(1, 13)])
def test_a_season_without_a_name_shows_in_the_hemispheres(months):
    run = xr.decode_cf(make_run(step="month", lat=np.arange(-75.0, 90, 30)))[["tas"]]
    swing = np.cos((run.time.dt.month - 1) * np.pi / 6) * np.sin(np.radians(run.lat))
    tas = (run.tas - 10 * swing).sel(time=run.time.dt.month.isin(months))
    means = tas.groupby("time.year").mean().assign_attrs(units="K").rename("tas")
    if len(months) == 12:
        assert read(means).true_global_mean
    else:
        with pytest.raises(EmulatorError, match=r"13 K (warmer|colder) in the north.*one season"):
            read(means)


STARTS = pd.date_range("2015-01-01", periods=144, freq="MS")


@pytest.mark.parametrize(
    "stamps",
    [
        STARTS.tz_localize("Asia/Tokyo"),
        STARTS.tz_localize("Europe/Berlin").tz_convert(None),
        STARTS.to_period("M"),
        STARTS.strftime("%Y-%m-15").tolist(),
        np.array(100 * STARTS.year + STARTS.month),
    ],
    ids=["time zone", "local midnight in UTC", "periods", "text", "YYYYMM"],
)
def test_months_as_pandas_and_people_stamp_them(stamps):
    assert_reads_as(read(MONTHLY.assign_coords(time=stamps)), MONTHLY, 12)


def test_summer_time_repeats_no_day():
    run = make_run(step="day", calendar="standard")
    days = pd.date_range("2015-01-01", "2026-12-31", tz="Europe/London")
    assert_array_equal(read(run.assign_coords(time=days.tz_convert(None))).values, read(run).values)


@pytest.mark.parametrize(
    ("month", "widened", "bounds", "middle"),
    [(6, [-30, 31], [151, 243], "07-17"), (0, [-31, 28], [-31, 59], "01-15")],
)
def test_a_season_keeps_its_bounds(month, widened, bounds, middle, tmp_path):
    months = make_run(years=range(2001, 2041), step="month", bounds=True, calendar="noleap")
    season = months.isel(time=slice(month, None, 12)).copy(deep=True)
    season["time_bnds"] = season.time_bnds + np.array(widened)
    emulator.train(season, accept="partial-steps").save(tmp_path / "model.h5")
    emu = emulator.load(tmp_path / "model.h5")
    options = {"run": next(iter(emu.runs)), "seed": 1, "years": (2003, 2004)}
    emu.write(tmp_path / "out", **options)
    path = tmp_path / "out" / "member_0000.nc"
    written = xr.load_dataset(path, decode_times=False).time_bnds
    assert_array_equal(written, [bounds, np.add(bounds, 365)])
    dates = emu.generate(**options).time
    assert dates.dt.strftime("%Y-%m-%d").values.tolist() == [f"2003-{middle}", f"2004-{middle}"]
    assert_array_equal(dates, xr.load_dataset(path).time)

    is_in_season = np.abs((np.arange(480) - month + 6) % 12 - 6) <= 1
    months.tas.values[is_in_season] += 4
    adjusted = emu.adjust(months[["tas", "time_bnds"]]).forced(run=options["run"])
    assert float(adjusted.tas.mean() - season.tas.mean()) == pytest.approx(4, abs=0.2)


@pytest.mark.parametrize("edges", [[15.5, 349.5], [182.5, 349.5], [-31, 334]])
def test_whole_years_with_the_bounds_that_tools_write_draw_no_note(edges):
    run = make_run(bounds=True)
    run.time_bnds[:] = run.time_bnds.values[:, :1] + edges
    assert read(run).notes == []


def test_a_guess_about_stamps_is_noted_unless_the_file_bears_it_out(tmp_path):
    late = end_stamped("month").drop_vars("time_bnds").isel(time=slice(8, None))
    assert read(late).noted("start of its step", "--stamps end")
    named = read(write(late, tmp_path / "run_201509-202612.nc"))
    assert_reads_as(named, late.isel(time=slice(4, None)), 12, YEARS[1:])
    annual = restamped(ANNUAL, np.arange(12) * 365.0, **DAYS, calendar="noleap")
    assert read(annual).noted("start of its step")
    assert read(annual, stamps="start").notes == []
    assert read(write(annual, tmp_path / "run_2015-2026.nc")).notes == []


@pytest.mark.parametrize("as_field", [False, True])
def test_stamps_apply_to_the_global_mean_too(as_field):
    run = end_stamped("year").drop_vars("time_bnds")
    warmer = run[["tas"]] + xr.DataArray(np.arange(12.0), dims="time")
    warmer.tas.attrs = run.tas.attrs
    mean = warmer if as_field else xr.DataArray(area_mean(warmer), {"time": run.time})
    (found,) = read(run, global_mean=mean, stamps="end").runs.values()
    assert_array_equal(found.year, YEARS)
    assert_allclose(found, area_mean(warmer), rtol=1e-6)
