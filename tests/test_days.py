"""`weather.daily`: days that keep the monthly means, and look like the record's."""

import numpy as np
import pytest
import xarray as xr
from daily_records import (
    assert_average_to,
    assert_possible,
    means_of,
    months_of,
    record,
    weather,
)

import emulator
from emulator import EmulatorError, EmulatorWarning
from emulator.core.calendars import CALENDARS, step_days
from emulator.days.sequence import Route, real_days


@pytest.fixture(scope="module")
def real():
    """Other years of the same climate."""
    return record(12, seed=5)


@pytest.fixture(scope="module")
def monthly(real):
    return months_of(real)


def scaled(monthly, **factors):
    return monthly.assign(
        {k: monthly[k].copy(data=f * monthly[k].values) for k, f in factors.items()}
    )


def test_days_average_to_the_months_and_keep_their_limits(monthly):
    days = weather().daily(monthly, seed=1)
    assert days.sizes["time"] == 12 * 365 + 3
    assert_average_to(days, monthly)
    assert_possible(days)


@pytest.mark.parametrize("factor", [0, 1e-6, 0.2, 30])
def test_means_far_from_the_record_s_are_met_too(monthly, factor):
    wanted = scaled(monthly, pr=factor, rsds=factor, hurs=factor).isel(time=slice(24))
    wanted["hurs"] = wanted.hurs.clip(max=100)
    days = weather().daily(wanted, seed=1)
    assert_average_to(days, wanted)
    assert_possible(days)


def test_the_record_s_own_months_give_its_own_days_back():
    source = record()
    days = weather().daily(months_of(source), seed=-1991 % 10)
    inner = {"time": slice(31, -31)}  # away from the seam
    for name, values in source.isel(inner).data_vars.items():
        error = days[name].isel(inner).values - values.values
        assert np.sqrt(np.mean(error**2)) < 0.03 * values.std(), name
    assert (days.pr.values[source.pr.values == 0] > 0).mean() < 0.005


def test_a_wetter_month_has_more_wet_days_and_a_drier_one_fewer(monthly):
    shares = [
        float((weather().daily(scaled(monthly, pr=factor), seed=1).pr > 0).mean())
        for factor in (0.5, 1, 2)
    ]
    assert shares[0] < 0.85 * shares[1] < 0.85**2 * shares[2]


def test_the_days_that_turn_wet_are_those_next_to_rain():
    source = record()
    wetter = weather().daily(scaled(months_of(source), pr=1.5), seed=-1991 % 10).pr.values
    was_wet = source.pr.values > 0
    beside_rain = np.roll(was_wet, 1, 0) | np.roll(was_wet, -1, 0)
    turned = (wetter > 0) & ~was_wet
    assert beside_rain[turned].mean() > 0.9 > 0.6 > beside_rain[~was_wet].mean()


def test_temperature_takes_no_step_into_a_month_or_over_the_seam(real, monthly):
    source = record()[["tas"]]
    source.tas.values[-4:] += np.array([2, 4, 6, 8], "f4")[:, None, None]  # it ends in a warm spell
    members = monthly[["tas"]].expand_dims(member=range(10))
    tas = emulator.train_weather(source).daily(members, seed=0).tas
    step = np.abs(np.diff(tas.values, axis=1))
    typical = np.abs(np.diff(real.tas.values, axis=0)).mean()
    assert step[:, np.diff(tas.time.dt.month) != 0].mean() == pytest.approx(typical, rel=0.1)
    # Over ten members, every New Year meets the seam once.
    into_year = step[:, np.diff(tas.time.dt.year) != 0].mean((2, 3))
    assert into_year.max() < 3 * typical < 6


def test_cells_and_variables_stay_correlated_within_months(real, monthly):
    def correlations(days):
        columns = []
        for name in ("tas", "pr", "rsds"):
            counts = days.time.dt.days_in_month.values[days.time.dt.day.values == 1]
            within = days[name].values - np.repeat(means_of(days[name]), counts, 0)
            columns.append(within.reshape(len(within), -1))
        return np.corrcoef(np.hstack(columns).T)

    truth = correlations(real)
    assert truth[0, 1] > 0.6 and truth[6, 7] > 0.5 and truth[6, 12] < -0.3
    error = correlations(weather().daily(monthly, seed=3)) - truth
    assert np.abs(error.reshape(3, 6, 3, 6).mean((1, 3))).max() < 0.05  # by pair of variables


@pytest.mark.parametrize("dry", ["in July", "always", "but for three days"])
def test_rain_where_the_record_has_none_falls_on_a_few_days_in_all_cells_together(monthly, dry):
    source = record()[["pr"]]
    is_dry = {
        "in July": source.time.dt.month.values == 7,
        "always": np.ones(source.sizes["time"], bool),
        "but for three days": ~np.isin(np.arange(source.sizes["time"]), [40, 1500, 3000]),
    }[dry]
    source.pr.values[is_dry] = 0
    wanted = monthly[["pr"]].copy(deep=True)
    wanted.pr.values[:] = 10 / 30 / 86_400  # 10 mm a month
    days = emulator.train_weather(source).daily(wanted, seed=2)
    assert_average_to(days, wanted)
    wet = days.pr.values[days.time.dt.month == 7] > 0
    assert 0.5 < 31 * wet.mean() < 12
    rarer, other = sorted([wet[:, 0, 0], wet[:, 0, 1]], key=np.sum)
    assert other[rarer].mean() > 2 * other.mean()


def test_variables_that_only_the_weather_has_come_along(monthly, caplog):
    given = monthly[["tas", "pr"]]
    days = weather().daily(given, seed=1)
    assert "hurs, rsds, sfcWind: taken from the weather alone, with no change" in caplog.text
    assert_possible(days)
    warmer = weather().daily(given.assign(tas=given.tas.copy(data=given.tas.values + 3)), seed=1)
    for name in ("tasmin", "tasmax"):
        np.testing.assert_allclose(warmer[name] - days[name], 3, atol=1e-3)
    assert warmer.rsds.equals(days.rsds)


def test_a_shifted_member_keeps_the_record_s_seasons(monthly):
    assert Route.of_member(0, 10, 10).shift == 8
    given = monthly[["pr"]].isel(time=slice(120)).assign_coords(member=10)
    rsds = weather().daily(given, seed=0).rsds
    seasons = [means_of(days).reshape(10, 12, -1).mean(0) for days in (rsds, record().rsds)]
    np.testing.assert_allclose(*seasons, rtol=0.02)


@pytest.mark.parametrize("names", [["tasmin"], ["tasmax"], ["tasmin", "tasmax"], ["tas", "tasmax"]])
def test_any_of_the_three_temperatures_may_be_given(monthly, names):
    days = weather().daily(monthly[names], seed=1)
    assert_average_to(days, monthly[names])
    assert_possible(days)


def test_a_record_without_a_mean_temperature_uses_the_midpoint(monthly):
    extremes = emulator.train_weather(record()[["tasmin", "tasmax"]])
    assert set(extremes.daily(monthly[["tasmin", "tasmax"]], seed=1)) == {"tasmin", "tasmax"}
    days = extremes.daily(monthly[["tas"]], seed=1)
    assert_average_to(days, monthly[["tas"]])
    np.testing.assert_allclose((days.tasmin + days.tasmax) / 2, days.tas, atol=0.1)


@pytest.mark.parametrize("calendar", CALENDARS)
@pytest.mark.parametrize("own", ["standard", "360_day", "all_leap"])
def test_any_calendar_reads_any_other_in_order_and_in_season(own, calendar):
    record_edges = np.r_[0, step_days(range(1991, 2002), 1, own).cumsum()]
    years = range(1890, 1925)
    lengths = step_days(years, 1, calendar).ravel().astype(int)
    real = real_days(3, years, lengths, calendar, 11, int(record_edges[-1]))
    steps = np.diff(real) % record_edges[-1]
    assert set(steps) <= {0, 1, 2}
    assert (steps != 1).sum() / len(years) < abs(lengths.mean() - record_edges[-1] / 11) + 0.15
    new_years = real[np.cumsum(lengths) - lengths]
    assert np.abs(new_years - record_edges[(np.array(years) + 3) % 11]).max() <= 2


@pytest.mark.parametrize(("own", "calendar"), [("360_day", "standard"), ("standard", "360_day")])
def test_days_are_in_the_calendar_of_the_months(own, calendar):
    wanted = months_of(record(2, calendar)[["tas", "pr"]])
    days = emulator.train_weather(record(10, own)[["tas", "pr"]]).daily(wanted, seed=1)
    assert days.sizes["time"] == {"standard": 731, "360_day": 720}[calendar]
    assert_average_to(days, wanted)


def test_no_two_members_share_a_route_until_all_are_taken():
    routes = [Route.of_member(7, member, 12) for member in range(12 * 21)]
    assert len(set(routes)) == len(routes)
    assert {route.start for route in routes[:12]} == set(range(12))
    assert {route.shift for route in routes} == set(range(-10, 11))


def test_other_names_units_and_orders_give_the_same_days(monthly):
    given = monthly[["tas", "pr"]]
    plain = weather().daily(given, seed=1)
    totals = given.pr.astype("f8") * 86_400 * given.time.dt.days_in_month
    other = xr.Dataset(
        {
            "t2m": (given.tas.astype("f8") - 273.15).assign_attrs(units="degC"),
            "precip": totals.assign_attrs(units="mm/month"),
        }
    )
    other = other.assign_coords(lon=(other.lon + 180) % 360 - 180).isel(lat=[1, 0])
    days = weather().daily(other.transpose("lon", "time", "lat"), seed=1).isel(lat=[1, 0])
    assert (days.precip.units, days.tasmax.units) == ("mm day-1", "degC")
    np.testing.assert_allclose(days.precip.values / 86_400, plain.pr.values, rtol=1e-5, atol=1e-12)
    np.testing.assert_allclose(days.tasmax.values + 273.15, plain.tasmax.values, atol=1e-4)


def test_a_member_s_days_depend_on_its_id_and_not_on_its_company(monthly):
    given = monthly[["tas", "pr"]].isel(time=slice(24))
    members = given.expand_dims(pathway=["a", "b"], member=[4, 17])
    days = weather().daily(members, seed=1, threads=2)
    assert days.pr.dims == ("pathway", "member", "time", "lat", "lon")
    alone = weather().daily(members.sel(pathway="b", member=17, lat=45.0), seed=1, threads=1)
    assert alone.equals(days.sel(pathway="b", member=17, lat=45.0))
    as_in_a_file = weather().daily(given.assign_attrs(member=np.int32(17), record="{}"), seed=1)
    assert as_in_a_file.equals(days.sel(pathway="b", member=17, drop=True))
    assert "record" not in as_in_a_file.attrs
    assert not np.allclose(days.tas.sel(member=4), days.tas.sel(member=17))


def test_some_months_and_missing_cells_stay_as_they_are(monthly):
    given = monthly[["tas", "pr"]].isel(time=[3, 4, 5, 15, 16]).copy(deep=True)
    given.tas.values[1, 0, 0] = np.nan
    for name in given:
        given[name].values[:, 1, 1] = np.nan
    days = weather().daily(given, seed=1)
    assert days.sizes["time"] == 30 + 31 + 30 + 30 + 31
    assert_average_to(days, given)
    assert days.rsds.isnull().all("time").values.tolist() == [[0, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda m: m.resample(time="YS").mean(keep_attrs=True), "steps 12 months apart"),
        (lambda m: m.resample(time="QS").mean(keep_attrs=True), "steps 3 months apart"),
        (lambda m: record(), "several steps in a month"),
        (lambda m: m.assign_coords(lat=m.lat + 1), "lacks 6 of the 6 cells"),
        (lambda m: m.assign(psl=m.tas), "no days of psl"),
        (
            lambda m: m.assign(pr=m.pr.assign_attrs(units="K")),
            "pr is in 'kg m-2 s-1' in the weather",
        ),
        (lambda m: m.assign(pr=m.pr.drop_attrs()), "no units for pr"),
        (lambda m: m.assign(pr=m.pr.copy(data=m.pr - m.pr.mean())), "not anomalies"),
        (lambda m: m.isel(time=0), "no variable over time"),
        (lambda m: "monthly.nc", "xarray.open_dataset"),
    ],
)
def test_unfit_monthly_means_are_refused(monthly, spoil, message):
    with pytest.raises(EmulatorError, match=message):
        weather().daily(spoil(monthly[["tas", "pr"]]), seed=1)


def test_impossible_means_draw_a_warning_and_the_limits_hold(monthly):
    given = monthly.isel(time=slice(12)).copy(deep=True)
    given.hurs.values[0] = 103
    given.tasmin.values[1] = given.tas.values[1] + 1
    with pytest.warns(EmulatorWarning) as caught:
        assert_possible(weather().daily(given, seed=1))
    assert "hurs lie outside 0 to 100" in str(caught[0].message)
    assert "tasmin exceeds tas" in str(caught[1].message)
