"""Generated days against a daily record: the statistics, the verdicts, and the ways to ask."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
import validation_power
import xarray as xr
from climates import BASE, series
from commands import refused, run
from daily_records import daily_record, months_of
from scipy.stats.mstats import hdquantiles

import emulator
from emulator import EmulatorError, EmulatorWarning
from emulator.validation import as_html, as_json, as_text, days

LAT = [-30.0, 45.0]
LON = [10.0, 20.0]
YEARS = range(1991, 2011)
NAMES = ["tas", "tasmin", "tasmax", "pr", "rsds"]
DRIVER = series(BASE + np.linspace(-0.5, 2.5, 90), 1961)
WARMING = DRIVER.sel(year=list(YEARS)).values - BASE


@cache
def _record(seed):
    return daily_record(LAT, LON, YEARS, warming=WARMING, seed=seed)[NAMES]


def record(seed=1):
    return _record(seed).copy(deep=True)


@pytest.fixture(scope="module")
def emu():
    """An unbiased emulator of temperature and rain, with another calendar than the record."""
    warming = DRIVER.values - BASE
    esm = daily_record(LAT, LON, range(1961, 2051), warming=warming, calendar="noleap", seed=0)
    return emulator.train(months_of(esm[["tas", "pr"]]), global_mean=DRIVER, smoothing=0)


@pytest.fixture(scope="module")
def weather():
    return emulator.train_weather(record())


@pytest.fixture(scope="module")
def result(emu, weather):
    return emulator.validate(emu, record(), weather=weather)


def doubts(result):
    return set(result["line"].values[result["verdict"].values != "pass"].tolist())


def longest(marked):
    """Return how long the spell has lasted on each day."""
    return marked.groupby((~marked).cumsum()).cumsum()


def slow_statistics(cell, from_july):
    """Measure one site's days (time,) in the obvious way."""
    table = cell.to_dataframe()[NAMES].astype("f8")
    year, month = table.index.year, table.index.month
    rain = (cell["pr"].values * np.float32(86_400)).astype("f8")
    rain = pd.Series(rain, table.index)
    winter = np.where(month >= 7, year, year - 1)
    winter = np.where(winter < YEARS.start, YEARS[-1], winter)
    hot_year, cold_year = (winter, year) if from_july == "hot" else (year, winter)
    within = table - table.groupby([year, month]).transform("mean")
    monthly = table.groupby([year, month]).mean()
    anomaly = monthly - monthly.groupby(level=1).transform("mean")
    seasons = anomaly.index.get_level_values(1) % 12 // 3

    def level(maxima, period):
        return hdquantiles(maxima.values, [1 - 1 / period])[0]

    def correlation(by_month, first, second, season):
        own = by_month[seasons == season].mean()
        return own["both"] / np.sqrt(own[first] * own[second])

    def by_season(values, first, second):
        products = (values**2).assign(both=values[first] * values[second])
        by_month = products.groupby([year, month]).mean() if values is within else products
        return np.mean([correlation(by_month, first, second, season) for season in range(4)])

    return {
        "pr 10-year wettest day": level(rain.groupby(year).max(), 10),
        "pr 2-year wettest 5 days": level(rain.rolling(5).sum().groupby(year).max(), 2),
        "pr longest dry spell": longest(rain < 1).groupby(year).max().mean(),
        "pr longest wet spell": longest(rain >= 1).groupby(year).max().mean(),
        "pr wet days": (rain >= 1)
        .groupby([year, month])
        .sum()
        .div(rain.groupby([year, month]).count())
        .mean(),
        "tasmax 10-year hottest day": level(table["tasmax"].groupby(hot_year).max(), 10),
        "tasmin 10-year coldest day": -level(-table["tasmin"].groupby(cold_year).min(), 10),
        "tasmax spread of the hottest day": table["tasmax"].groupby(hot_year).max().std(ddof=0),
        "rsds-pr daily correlation": by_season(within, "rsds", "pr"),
        "rsds-tas monthly correlation": by_season(anomaly, "rsds", "tas"),
        "tas-pr monthly correlation in JJA": anomaly[seasons == 2].corr().loc["tas", "pr"],
    }


@pytest.mark.parametrize(("lat", "from_july"), [(0, "hot"), (1, "cold")])
def test_one_site_with_gaps_gets_the_obvious_statistics(emu, weather, lat, from_july):
    site = record().isel(lat=[lat], lon=[1])
    missing = np.random.default_rng(0).random(site.sizes["time"]) < 0.03
    site = site.where(xr.DataArray(~missing, dims="time"))
    found = emulator.validate(emu, site, weather=weather, members=20)
    assert found.attrs["cells"] == 1
    assert not found["score"].str.contains("sites").any()
    for line, wanted in slow_statistics(site.isel(lat=0, lon=0), from_july).items():
        assert found["held_out"].sel(line=line).item() == pytest.approx(wanted, rel=1e-4), line


def test_the_members_are_those_that_generate_gives(emu, weather):
    site = record().isel(lat=[1], lon=[1])
    found = emulator.validate(emu, site, weather=weather, seed=3)
    made = emu.generate(
        DRIVER, 40, 3, years=YEARS, weather=weather, variables="pr", cells=[(45, 20)], smoothing=0
    )
    wettest = 86_400 * made["pr"].isel(cell=0).groupby("time.year").max().values
    level = np.exp(np.mean([np.log(hdquantiles(own, [0.9])[0]) for own in wettest]))
    # Only leap days differ, which the emulator's own calendar lacks.
    assert found["emulated"].sel(line="pr 10-year wettest day") == pytest.approx(level, rel=0.02)
    pooled = found["pooled_return_level"].sel(extreme="pr wettest day", return_period=50)
    assert pooled.item() == pytest.approx(np.quantile(wettest, 0.98, method="weibull"), rel=0.05)


def test_the_record_that_was_learnt_and_another_of_its_climate_pass(emu, weather, result):
    other = emulator.validate(emu, record(2), weather=weather)
    assert (result.attrs["verdict"], other.attrs["verdict"]) == ("pass", "pass")
    assert (result.attrs["independent"], other.attrs["independent"]) == (0, 1)
    assert "The weather was learnt from this record" in as_text(result)


def test_sampling_allows_as_much_as_records_of_one_climate_differ(result):
    """With one try, the range is 2.5 errors wide on each side, by the larger of two estimates."""
    rain = [daily_record(LAT, LON, YEARS, warming=WARMING, seed=seed)["pr"] for seed in range(30)]
    wettest = np.array([one.values[:7300].reshape(20, 365, 4).max(1) for one in rain])
    levels = np.log([hdquantiles(one, [0.5], axis=0)[0] for one in wettest]).mean(1)
    line = result.sel(line="pr 2-year wettest day")
    allowed = np.log(line["high"] / line["low"]).item() / 2
    assert 0.85 < allowed / 2.5 / levels.std(ddof=1) < 1.5


@pytest.mark.parametrize(
    ("fault", "line"),
    [
        ("Wet days heavier and rarer", "pr 2-year wettest day"),
        ("Days 30% further from their month's mean", "tasmax 2-year hottest day"),
        ("Days shuffled within their months", "tasmax longest hot spell"),
        ("Sunlight from other years", "rsds-pr monthly correlation"),
        ("Sites that move as one", "pr monthly correlation of sites"),
    ],
)
def test_a_fault_of_the_days_is_caught(emu, weather, fault, line):
    spoiled = validation_power.FAULTS_OF_DAYS[fault](record())
    assert line in doubts(emulator.validate(emu, spoiled, weather=weather, members=20))


@pytest.mark.parametrize(("season", "months"), [("JJA", [6, 7, 8]), ("DJF", [12, 1, 2])])
def test_heat_and_drought_that_coincide_in_one_season_must_do_so_in_the_esm(emu, season, months):
    site = record().isel(lat=[1], lon=[1])[["tas", "pr"]]
    site = validation_power.hot_when_dry(site, months, -0.7)
    weather = emulator.train_weather(site)
    line = f"tas-pr monthly correlation in {season}"
    found = emulator.validate(emu.adjust(site), site, weather=weather)
    assert found["held_out"].sel(line=line) == pytest.approx(-0.7, abs=0.1)
    assert doubts(found) - {"tas-pr monthly correlation"} == {line}

    esm = daily_record([45], [20], range(1961, 2051), seed=0)[["tas", "pr"]]
    esm = months_of(validation_power.hot_when_dry(esm, months, -0.7))
    coupled = emulator.train(esm, global_mean=DRIVER, smoothing=0).adjust(site)
    assert not doubts(emulator.validate(coupled, site, weather=weather))


def test_a_day_of_exactly_one_millimetre_is_wet_in_any_units(emu, weather):
    millimetres = (86_400 * record()["pr"].isel(lat=[1], lon=[1])).round()
    flux = (millimetres * np.float32(1.157407e-5)).assign_attrs(units="kg m-2 s-1")
    found = emulator.validate(emu, flux.to_dataset(name="pr"), weather=weather)
    wet = (millimetres >= 1).mean().item()
    assert found["held_out"].sel(line="pr wet days") == pytest.approx(wet, abs=0.002)


def test_the_learnt_days_are_recognised_without_their_leap_days(emu, weather):
    site = record().isel(lat=[1], lon=[1])[["pr"]].convert_calendar("noleap")
    assert not emulator.validate(emu, site, weather=weather).attrs["independent"]


def test_a_bias_is_named_and_adjusting_removes_it(emu):
    warmer = record()
    for name in ("tas", "tasmin", "tasmax"):
        warmer[name].values += 3
    weather = emulator.train_weather(warmer)
    with pytest.warns(EmulatorWarning, match=r"The means of tas, .*`adjust`"):
        biased = emulator.validate(emu, warmer, weather=weather)
    assert "tasmax 10-year hottest day" in doubts(biased)
    assert not doubts(emulator.validate(emu.adjust(warmer), warmer, weather=weather))


def test_the_warming_of_the_record_is_found_as_adjust_finds_it(emu, weather, result):
    def mean(found):
        return found["emulated"].sel(line="tas mean").item()

    given = emulator.validate(emu, record(), weather=weather, global_mean=DRIVER, smoothing=0)
    np.testing.assert_allclose(given["emulated"], result["emulated"], rtol=1e-5)

    # An adjustment remembers how warm it was told that its years were.
    adjusted = emu.adjust(record(), global_mean=DRIVER + 0.2)
    truth = result["held_out"].sel(line="tas mean").item()
    assert mean(emulator.validate(adjusted, record(), weather=weather)) == pytest.approx(
        truth, abs=0.1
    )
    cooler = emulator.validate(adjusted, record(), weather=weather, global_mean=DRIVER - 0.2)
    assert mean(cooler) - truth == pytest.approx(-0.4 * 1.3, abs=0.15)

    early = daily_record(LAT, LON, range(1941, 1951))
    with pytest.raises(EmulatorError, match=r"do not cover 1941-1950.*--global-mean"):
        emulator.validate(emu, early, weather=weather)


def test_names_units_and_the_order_of_cells_do_not_matter(emu, weather, result):
    other = record().isel(lat=[1, 0]).rename(tasmax="MxT", pr="rain")
    other["rain"] = other["rain"].copy(data=86_400 * other["rain"].values).drop_attrs()
    found = emulator.validate(
        emu, other, weather=weather, columns={"MxT": "tasmax"}, units={"rain": "mm/day"}
    )
    np.testing.assert_allclose(
        found["excess"].sel(line=result["line"]), result["excess"], atol=0.02
    )


def test_tiles_and_groups_change_nothing_but_the_neighbours(emu, weather, result, monkeypatch):
    monkeypatch.setattr(days, "TILE_CELLS", 2)
    monkeypatch.setattr(days, "GROUP_BYTES", 2**22)
    found = emulator.validate(emu, record(), weather=weather, threads=2)
    xr.testing.assert_allclose(found, result, rtol=1e-4, atol=1e-6)


def test_a_station_table_scores_as_its_dataset_does(emu, weather):
    site = record().isel(lat=[1], lon=[1])[["tasmax", "pr"]]
    table = pd.DataFrame(
        {
            "date": site["time"].values,
            "MxT (K)": site["tasmax"].values.ravel(),
            "rain (mm)": 86_400 * site["pr"].values.ravel(),
        }
    )
    found = emulator.validate(
        emu, table, weather=weather, place=(45, 20), columns={"MxT": "tasmax"}
    )
    wanted = emulator.validate(emu, site, weather=weather)
    np.testing.assert_allclose(
        found["excess"].sel(line=wanted["line"]), wanted["excess"], atol=0.02
    )


def test_a_part_of_the_record_can_be_scored(emu, weather):
    found = emulator.validate(
        emu, record(), weather=weather, variables="pr", years=(2001, 2010), region=(0, 90, 0, 90)
    )
    assert set(found["subject"].values) == {"pr"}
    assert (found.attrs["held_out"], found.attrs["cells"]) == ("2001-2010", 2)
    assert found["difference"].sizes["lat"] == 1


def test_what_cannot_be_scored_is_refused(emu, weather):
    elsewhere = record().assign_coords(lon=record()["lon"] + 100)
    with pytest.raises(EmulatorError, match=r"share no cell.*`adjust`"):
        emulator.validate(emu, elsewhere, weather=weather)
    with pytest.raises(EmulatorError, match="Give daily files"):
        emulator.validate(emu, months_of(record()), weather=weather)
    with pytest.raises(EmulatorError, match="holds rsds, and the weather has days of pr"):
        emulator.validate(emu, record()[["rsds"]], weather=weather.reduce("pr"))
    with pytest.raises(EmulatorError, match=r"--years .* needs --weather"):
        emulator.validate(emu, record(), years=(1991, 2000))
    with pytest.raises(EmulatorError, match="baseline applies to --global-mean"):
        emulator.validate(emu, record(), weather=weather, baseline=(1991, 2000))


def test_the_return_levels_are_drawn(result):
    figure = emulator.plot.validation(result)
    titles = [ax.get_title().removesuffix(", area mean") for ax in figure.axes]
    assert titles == ["Wettest day", "Wettest 5 days", "Hottest day", "Coldest day"]
    periods, observed = figure.axes[0].lines[1].get_data()
    wettest = 86_400 * record()["pr"].groupby("time.year").max().max("year")
    weights = np.cos(np.radians(wettest["lat"]))
    assert observed[periods == 21] == pytest.approx(wettest.weighted(weights).mean().item(), 0.02)
    assert len(emulator.plot.validation(result, "rsds-pr").axes) >= 4
    assert 'alt="Return levels"' in as_html(result)


def test_the_command_reports_the_same(emu, weather, result, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    emu.save("model.h5")
    weather.save("weather.h5")
    record().to_netcdf("observed.nc")
    DRIVER.to_pandas().rename("tas").to_csv("world.csv")
    line = "validate model.h5 observed.nc --weather weather.h5"
    printed = run(f"{line} --global-mean world.csv --smoothing 0 -o days.json")
    assert "pr 10-year wettest 5 days" in printed
    report = json.loads((tmp_path / "days.json").read_text())
    wanted = json.loads(as_json(result))
    assert (report["frequency"], report["weather_hash"]) == ("daily", weather.hash)
    for own, other in zip(report["lines"], wanted["lines"], strict=True):
        assert (own["line"], own["verdict"]) == (other["line"], other["verdict"])
        assert own["emulated"] == pytest.approx(other["emulated"], rel=1e-3, abs=1e-4)
    assert "ten" in refused(f"{line} --years 1991-1995").lower().replace("10", "ten")
