"""`weather.daily`: days that keep the monthly means, and look like the record's."""

from itertools import product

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
from netcdf_fixtures import CALENDARS

import emulator
from emulator import EmulatorError, EmulatorWarning
from emulator.days import analogues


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
    wanted = scaled(monthly, pr=factor, rsds=min(factor, 1.1), hurs=factor).isel(time=slice(24))
    wanted["hurs"] = wanted.hurs.clip(max=100)
    days = weather().daily(wanted, seed=1)
    assert_average_to(days, wanted)
    assert_possible(days)


@pytest.fixture
def best_analogue(monkeypatch):
    """Always take the stretch that fits best, however it begins."""
    monkeypatch.setattr(analogues, "waits", lambda: np.ones(analogues.LOTS, "f4"))


def test_the_record_s_own_months_give_its_own_days_back(best_analogue):
    source = record().drop_vars("rsds")
    days = weather().daily(months_of(source), seed=1)
    for name, values in source.data_vars.items():
        assert np.median(np.abs(days[name].values - values.values)) < 0.03 * values.std(), name
    assert (days.pr.values[source.pr.values == 0] > 0).mean() < 0.05


def test_a_wetter_month_has_more_wet_days_and_a_drier_one_fewer(monthly):
    shares = [
        float((weather().daily(scaled(monthly, pr=factor), seed=1).pr > 0).mean())
        for factor in (0.5, 1, 2)
    ]
    assert shares[0] < 0.85 * shares[1] < 0.85**2 * shares[2]


def test_the_days_that_turn_wet_are_those_next_to_rain(best_analogue):
    source = record()[["tas", "pr"]]
    wetter = weather().daily(scaled(months_of(source), pr=1.5), seed=1)
    is_own_day = np.abs(wetter.tas.values - source.tas.values).max((1, 2), keepdims=True) < 0.2
    was_wet = source.pr.values > 0
    beside_rain = np.roll(was_wet, 1, 0) | np.roll(was_wet, -1, 0)
    turned = (wetter.pr.values > 0) & ~was_wet & is_own_day
    assert beside_rain[turned].mean() > 0.85 > 0.6 > beside_rain[~was_wet].mean()


def test_temperature_steps_into_each_month_as_into_any_day(real, monthly):
    tas = weather().daily(monthly[["tas"]].expand_dims(member=range(20)), seed=0).tas
    step = np.abs(np.diff(tas.values, axis=1))
    typical = np.abs(np.diff(real.tas.values, axis=0)).mean()
    date = tas.time.dt.month.values[1:], tas.time.dt.day.values[1:]
    for month, day in product(range(1, 13), (1, 2, 3)):
        into = step[:, (date[0] == month) & (date[1] == day)]
        assert into.mean() == pytest.approx(typical, rel=0.35), (month, day)
    assert step[:, date[1] == 1].mean() == pytest.approx(typical, rel=0.1)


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
    assert "hurs, rsds, sfcWind: following each month's weather as in the record" in caplog.text
    assert_possible(days)
    warmer = weather().daily(given.assign(tas=given.tas.copy(data=given.tas.values + 3)), seed=1)
    for name in ("tasmin", "tasmax"):
        np.testing.assert_allclose(warmer[name] - warmer.tas, days[name] - days.tas, atol=1e-3)
    np.testing.assert_allclose(warmer.rsds, days.rsds, atol=0.01)


def test_stretches_that_begin_early_or_late_keep_the_record_s_seasons(monthly):
    """A spring that is warm by chance reads late stretches, but gets no more of the sun for it."""
    given = monthly[["tas"]].copy(deep=True)
    given.tas.values[3::24] += 3
    given.tas.values[15::24] -= 3
    rsds = means_of(weather().daily(given.expand_dims(member=10), seed=0).rsds)
    truth = means_of(record().rsds).reshape(10, 12, -1).mean(0)
    np.testing.assert_allclose(rsds.reshape(120, 12, -1).mean(0), truth, rtol=0.08)
    assert rsds[:, 3::24, 1].mean() == pytest.approx(rsds[:, 15::24, 1].mean(), rel=0.06)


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


@pytest.mark.parametrize("own", ["standard", "360_day", "all_leap"])
def test_any_calendar_reads_any_other_in_season(own):
    source = record(10, own)[["pr"]]
    in_summer = source.time.dt.month.isin([5, 6, 7, 8, 9]).values[:, None, None]
    pressure = (0 * source.pr + 1000 + in_summer).drop_attrs().assign_attrs(units="hPa")
    summers = emulator.train_weather(source.assign(psl=pressure))
    for calendar in CALENDARS:
        wanted = months_of(record(2, calendar)[["pr"]])
        days = summers.daily(wanted, seed=1)
        assert days.sizes["time"] == record(2, calendar).sizes["time"]
        assert_average_to(days, wanted)
        by_month = days.psl.groupby("time.month").mean(...).values
        assert (by_month[[0, 1, 2, 10, 11]] < 1000.2).all() and (by_month[5:8] > 1000.8).all()


def test_no_two_members_share_a_sequence_of_days_even_if_they_share_their_months(monthly):
    given = monthly[["tas"]].isel(time=slice(24), lat=[0], lon=[0]).expand_dims(member=500)
    tas = weather().reduce("tas").daily(given, seed=7).tas.values.reshape(500, -1)
    assert len(np.unique(tas, axis=0)) == 500
    others = weather().reduce("tas").daily(given.isel(member=slice(50)), seed=17).tas.values
    assert len(np.unique(np.vstack([tas, others.reshape(50, -1)]), axis=0)) == 550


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
    alone = weather().daily(members.sel(pathway="b", member=17), seed=1, threads=1)
    assert alone.equals(days.sel(pathway="b", member=17))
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


def test_means_a_little_past_a_limit_are_set_to_it(monthly):
    given = monthly.isel(time=slice(12)).copy(deep=True)
    given.hurs.values[0] = 103
    given.tasmin.values[1] = given.tas.values[1] + 0.1
    with pytest.warns(EmulatorWarning) as caught:
        assert_possible(weather().daily(given, seed=1))
    assert "of tasmin exceed those of tas" in str(caught[0].message)
    assert "hurs lie outside 0 to 100" in str(caught[1].message)


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("hurs", lambda means: 118),
        ("tasmin", lambda means: means.tasmax.values[0]),
        ("rsds", lambda means: 600),
        ("pr", lambda means: -0.15 * means.pr.values.max()),
    ],
)
def test_means_that_no_days_can_have_are_refused(monthly, name, spoil):
    given = monthly.isel(time=slice(12)).copy(deep=True)
    given[name].values[0] = spoil(given)
    with pytest.raises(EmulatorError, match=f"means of {name} .* no days can average to them"):
        weather().daily(given, seed=1)
    assert_possible(weather().daily(given.drop_vars(name), seed=1))
