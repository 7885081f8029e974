"""Variables are known by all that a file says of them."""

from itertools import pairwise

import numpy as np
import pytest
import xarray as xr
from observed_climates import DRIVER, trained, world

import emulator
from emulator import EmulatorError
from emulator.core.units import possible_values
from emulator.core.variables import QUANTITIES, quantity_of, role_of, wind_height

NAMES = {
    "tas": "t2m T2M TAVG tg tasAdjust temperature_2m_mean Tair TEMP Temperature_Air_2m_Mean_24h",
    "tasmin": "TMIN tn tmmn T2M_MIN mint MinTemp mn2t temperature_2m_min min_temp",
    "tasmax": "Tmax tx tmmx T2M_MAX maxt MaxTemp mx2t tasmaxAdjust air_temperature_max",
    "pr": "tp rr PRCP Prec precip PRECTOTCORR precipitation_amount RAIN daily_rain mtpr",
    "prsn": "sf Snowf snowfall_sum snow",
    "hurs": "RH2M hu RHUM relative_humidity",
    "hursmax": "rmax RHmax",
    "tdps": "d2m T2MDEW DEWP dewpoint_temperature",
    "vp": "VAP vapour_pressure",
    "rsds": "ssrd qq srad radn IRRAD ALLSKY_SFC_SW_DWN shortwave_radiation_sum",
    "sfcwind": "sfcWind si10 fg WS2M WS10M AWND wind_speed",
    "evspsblpot": "Et0 ETo ReferenceET pet potential_evapotranspiration",
}


@pytest.mark.parametrize("role", NAMES)
def test_the_usual_names_are_known(role):
    assert {name: role_of(name) for name in NAMES[role].split()} == dict.fromkeys(
        NAMES[role].split(), role
    )


@pytest.mark.parametrize(
    ("name", "standard_name", "long_name", "role"),
    [
        ("totprec", "lwe_precipitation_rate", "", "pr"),
        ("var228", "", "Total precipitation", "pr"),
        ("air_temperature", "tmmx", "tmmx", "tasmax"),
        ("hot", "air_temperature", "Daily Maximum Near-Surface Air Temperature", "tasmax"),
        ("temp", "", "Minimum temperature", "tasmin"),
        ("tasmin", "air_temperature", "Near-Surface Air Temperature", "tasmin"),
        ("prsn", "precipitation_flux", "Precipitation", "prsn"),
        ("temp", "sea_water_temperature", "", "temp"),
        ("txx", "air_temperature", "", "txx"),
        ("ta850", "air_temperature", "", "ta850"),
        ("pr_max", "precipitation_flux", "", "pr_max"),
        ("wettest", "precipitation_flux", "Maximum 1-day precipitation", "wettest"),
        ("days", "", "Number of days with precipitation", "days"),
    ],
)
def test_attributes_speak_where_the_name_does_not(name, standard_name, long_name, role):
    assert role_of(name, standard_name, long_name) == role


def test_each_role_is_a_name_of_its_own_row():
    assert all(quantity_of(q.role) is q for q in QUANTITIES if q.role)


@pytest.mark.parametrize("name", ["tasmax", "tmax", "TX", "T2M_MAX", "maxt", "txx"])
def test_113_degrees_are_impossible_under_every_name(name):
    assert 60 < possible_values(quantity_of(name), "degC")[1] < 113


def test_the_height_of_a_wind_is_known_where_its_names_tell():
    heights = [wind_height(name) for name in ("WS2M", "WS10M", "si10", "sfcWind", "wind")]
    assert heights == [2, 10, 10, 10, None]
    assert wind_height("wind", "Wind speed at 2 metres") == 2


# Observations: each test gives a station's days under other labels, and wants the same climate.

DAYS = xr.date_range("1991-01-01", "2002-12-31")
_random = np.random.default_rng(4)
WARM = 8 - 9 * np.cos(np.arange(len(DAYS)) * 2 * np.pi / 365.25) + _random.normal(0, 2, len(DAYS))
WET = (_random.random(len(DAYS)) < 0.4) * _random.gamma(0.8, 8, len(DAYS))
SUN = _random.gamma(20, 5.5, len(DAYS))
BREEZE = _random.gamma(9, 0.4, len(DAYS))
RAIN = {"rain": (WET * (WARM >= 3), "mm"), "snow": (WET * (WARM < 3), "mm")}
EXTREMES = {"tmin": (WARM - 4, "degC"), "tmax": (WARM + 277.15, "K")}


def station(time=DAYS, **fields):
    """Each field is (values, units), with other attributes as a third item if it has any."""
    variables = {
        name: (("time", "lat", "lon"), values[:, None, None], {"units": units, **dict(*attrs)})
        for name, (values, units, *attrs) in fields.items()
    }
    return xr.Dataset(variables, {"time": time, "lat": [44.0], "lon": [0.0]})


@pytest.fixture(scope="module")
def run():
    data = world(range(1971, 2021), seed=1, biased=True).drop_vars("hurs")
    data["rsds"] = (90 * data.pr**0.3).assign_attrs(units="W m-2")
    data["sfcWind"] = (2 * data.pr**0.3).assign_attrs(units="m s-1")
    return data


@pytest.fixture(scope="module")
def emu(run):
    return trained(run[["tas", "pr", "rsds", "sfcWind"]])


def climate(adjusted, name):
    return adjusted.forced(DRIVER, years=(1991, 2002))[name].values


SAME_AS = {
    "tas": (WARM, "degC"),
    "pr": (WET, "mm/day"),
    "rsds": (SUN, "W m-2"),
    "sfcWind": (BREEZE, "m/s"),
}
LENGTH = 43_200 - 14_000 * np.cos(np.arange(len(DAYS)) * 2 * np.pi / 365.25)
DAYMET = {"srad": (SUN * 86_400 / LENGTH, "W/m2"), "dayl": (LENGTH, "s")}


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("tas", EXTREMES),
        ("tas", {"TAVG": (10 * WARM, "tenths of degrees C")}),
        ("tas", {"TMIN": (10 * WARM - 40, "0.1 degC"), "TMAX": (1.8 * WARM + 39.2, "degF")}),
        ("tas", {"var1": (WARM, "oC", {"long_name": "Daily mean air temperature"})}),
        ("pr", {"PRECTOTCORR": (WET, "mm/day")}),
        ("pr", {"PRCP": (10 * WET, "0.1 mm"), "SNOW": (10 * RAIN["snow"][0], "mm")}),
        ("pr", {"fall": (WET, "mm", {"standard_name": "precipitation_amount"})}),
        ("pr", {"rain": (WET, "mm")}),
        ("pr", RAIN),
        ("pr", {"Rainf": RAIN["rain"], "Snowf": (RAIN["snow"][0] / 86_400, "kg m-2 s-1")}),
        ("pr", {"cp": (WET / 4000, "m"), "lsp": (0.75 * WET / 1000, "m")}),
        ("rsds", {"surface_solar_radiation_downwards_sum": (SUN * 86_400, "J/m^2")}),
        ("rsds", {"Solar_Radiation_Flux": (SUN * 86_400, "J m-2 day-1")}),
        ("rsds", {"ssrd": (SUN * 86_400, "J m**-2")}),
        ("rsds", {"radn": (SUN * 0.0864, "MJ/m^2")}),
        ("rsds", DAYMET),
        ("sfcWind", {"WS2M": (BREEZE * 0.748, "m/s")}),  # FAO-56, table 2.9
        ("sfcWind", {"WS2M": (BREEZE / 2, "m/s"), "WS10M": (BREEZE * 3.6, "km/h")}),
    ],
)
def test_observations_in_any_form_adjust_alike(emu, name, fields):
    expected = climate(emu.adjust(station(**{name: SAME_AS[name]})), name)
    found = climate(emu.adjust(station(**fields)), name)
    np.testing.assert_allclose(found, expected, rtol=1e-5 if name == "tas" else 1e-3)


def test_parts_may_lie_in_files_that_are_cut_at_other_dates(emu, tmp_path):
    data = station(**EXTREMES)
    for name, cuts in {"tmin": [0, 900, len(DAYS)], "tmax": [0, 365, 3000, len(DAYS)]}.items():
        for start, stop in pairwise(cuts):
            data[[name]].isel(time=slice(start, stop)).to_netcdf(tmp_path / f"{name}_{start}.nc")
    expected = climate(emu.adjust(station(tas=SAME_AS["tas"])), "tas")
    np.testing.assert_allclose(climate(emu.adjust(tmp_path), "tas"), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tmax": EXTREMES["tmax"]}, "tmax is the daily maximum.*Add tasmin"),
        (
            {"t2m": (WARM, "degC", {"cell_methods": "time: minimum"})},
            "the daily minimum.*--columns t2m=tas",
        ),
        ({"Rainf": RAIN["rain"]}, "only a part of all precipitation"),
        ({"rain": RAIN["rain"], "snow": (RAIN["snow"][0], "cm")}, "snow a depth of snow"),
        ({"srad": (SUN, "W/m2", {"long_name": "daylight average radiation"})}, "Add dayl"),
        ({"lluvia": (WET, "mm")}, "--columns lluvia=pr"),
        ({"lluvia": (WET, "")}, "lluvia may be the emulator's"),
        ({"tas_anomaly": (WARM - 8, "K")}, "holds anomalies"),
        ({"temperature": (WARM - 8, "degC", {"long_name": "Temperature Anomaly"})}, "anomalies"),
        (
            {"tp": (WET / 24e3, "m", {"GRIB_stepType": "accum", "cell_methods": "time: mean"})},
            "m/hour",
        ),
    ],
)
def test_what_was_meant_for_a_variable_is_never_left_out(emu, fields, message):
    record = station(wind=SAME_AS["sfcWind"], **fields)
    with pytest.raises(EmulatorError, match=message):
        emu.adjust(record)
    emu.adjust(record, variables="wind")  # the remedy works


def test_a_wind_is_not_left_unadjusted_beside_its_components(emu):
    record = station(pr=SAME_AS["pr"], u10=(BREEZE, "m/s"), v10=(-BREEZE, "m/s"))
    with pytest.raises(EmulatorError, match=r"u10 is only one component.*Add sfcWind"):
        emu.adjust(record)


def test_a_mean_and_a_range_give_the_extremes(run):
    emu = trained(run[["tas", "tasmin", "tasmax"]])
    found = emu.adjust(station(tmp=(WARM + 273.15, "K"), dtr=(np.full(len(DAYS), 14.4), "degF")))
    expected = emu.adjust(station(**EXTREMES))
    for name in ("tasmin", "tasmax"):
        np.testing.assert_allclose(climate(found, name), climate(expected, name), atol=2e-3)


def test_the_extremes_give_a_range(run):
    emu = trained(run[["tas"]].assign(tasrange=(run.tasmax - run.tasmin).assign_attrs(units="K")))
    record = station(tmin=EXTREMES["tmin"], tmax=(WARM + BREEZE + 273.15, "K"))
    found = climate(emu.adjust(record), "tasrange").mean()
    assert found == pytest.approx(4 + BREEZE.mean(), abs=0.1)


def test_a_lone_station_loses_no_variable_for_lack_of_units(emu):
    record = station(pr=SAME_AS["pr"], tmin=(WARM - 4, ""), tmax=(WARM + 4, "")).squeeze()
    with pytest.raises(EmulatorError, match="--units"):
        emu.adjust(record)
    adjusted = emu.adjust(record, units={"tmin": "degC", "tmax": "degC"})
    assert climate(adjusted, "tas").mean() == pytest.approx(WARM.mean() + 273.15, abs=0.1)


def test_columns_say_which_is_which(emu):
    odd = station(lluvia=(WET, ""), MxT=(WARM + 4, "degC"), MnT=(WARM - 4, "degC"))
    columns = {"lluvia": "pr", "MxT": "tasmax", "MnT": "tasmin"}
    found = emu.adjust(odd, columns=columns, units={"lluvia": "mm"})
    expected = emu.adjust(station(tas=SAME_AS["tas"], pr=SAME_AS["pr"]))
    for name in ("tas", "pr"):
        np.testing.assert_allclose(climate(found, name), climate(expected, name), rtol=1e-5)
    with pytest.raises(EmulatorError, match="names nieve, which no file has"):
        emu.adjust(odd, columns={"nieve": "prsn"})


def test_columns_may_swap_two_names(run):
    emu = trained(run[["tasmin", "tasmax"]])
    swapped = station(tmin=EXTREMES["tmax"], tmax=EXTREMES["tmin"])
    found = emu.adjust(swapped, columns={"tmin": "tmax", "tmax": "tmin"})
    expected = emu.adjust(station(**EXTREMES))
    np.testing.assert_array_equal(climate(found, "tasmin"), climate(expected, "tasmin"))


def test_gridmet_has_two_extremes_under_one_name(run, tmp_path):
    for short, word, shift in (("tmmn", "Minimum", -4), ("tmmx", "Maximum", 6)):
        about = {"standard_name": short, "description": f"Daily {word} Temperature"}
        data = station(air_temperature=(WARM + 273.15 + shift, "K", about))
        data.to_netcdf(tmp_path / f"{short}_1991.nc")
    adjusted = trained(run[["tas", "tasmin", "tasmax"]]).adjust(tmp_path)
    means = [climate(adjusted, name).mean() - 273.15 for name in ("tasmin", "tas", "tasmax")]
    np.testing.assert_allclose(means, WARM.mean() + np.array([-4, 1, 6]), atol=0.1)
    assert "tasmax" in repr(emulator.train_weather(tmp_path))


def test_the_mean_of_hourly_maxima_is_no_daily_maximum(run):
    hours = xr.date_range("1991-01-01", "2002-12-31 18:00", freq="6h")
    record = station(hours, mx2t=(np.repeat(WARM, 4), "degC"))
    with pytest.raises(EmulatorError, match="Take each day's extreme first"):
        trained(run[["tas", "tasmax"]]).adjust(record)


def test_a_weather_has_the_whole_of_its_parts(emu):
    whole = station(pr=SAME_AS["pr"], snow=RAIN["snow"], rsds=SAME_AS["rsds"], **EXTREMES)
    adjusted = emu.adjust(whole)
    found, expected = (
        adjusted.generate(
            DRIVER,
            years=(2000, 2001),
            seed=1,
            weather=emulator.train_weather(one),
            variables=["pr", "rsds"],
        )
        for one in (station(**RAIN, **DAYMET, **EXTREMES), whole)
    )
    xr.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


def test_days_find_an_emulator_s_variable_by_its_standard_name(run):
    odd = run[["tas", "pr"]].rename(pr="fall")
    odd["fall"] = odd.fall.assign_attrs(standard_name="lwe_precipitation_rate")
    record = station(pr=SAME_AS["pr"], **EXTREMES)
    adjusted = trained(odd).adjust(record)
    days = adjusted.generate(
        DRIVER, years=(1991, 2002), seed=1, weather=emulator.train_weather(record)
    )
    assert (days.fall == 0).mean() == pytest.approx((WET == 0).mean(), abs=0.05)


def test_held_out_runs_are_matched_as_observations_are(run):
    emu = trained(run[["tas", "pr"]])
    same = world(range(1971, 2001), seed=2, biased=True)[["tas", "pr"]]
    parts = {
        "tmin": same.tas - 3,
        "tmax": same.tas + 3,
        "rain": same.pr / 4,
        "snow": 0.75 * same.pr,
    }
    other = xr.Dataset(parts)
    for name, like in zip(parts, ("tas", "tas", "pr", "pr"), strict=True):
        other[name].attrs = same[like].attrs
    found, expected = (emulator.validate(emu, one, global_mean=DRIVER) for one in (other, same))
    np.testing.assert_allclose(found.difference, expected.difference, atol=1e-3)


# Training.


def globe(years=30, shift=0.0, **attrs):
    time = xr.date_range("1950-01-01", periods=12 * years, freq="MS", calendar="noleap")
    values = 287 + shift + np.random.default_rng(1).normal(0, 0.5, (len(time), 6, 4))
    values += shift * np.random.default_rng(2).normal(0, 0.05, values.shape)
    coords = {"time": time, "lat": np.arange(-75.0, 90, 30), "lon": np.arange(45.0, 360, 90)}
    return xr.Dataset({"tas": (("time", "lat", "lon"), values, {"units": "K", **attrs})}, coords)


def cmip7(folder, label, data, model="Toy1", experiment="historical", member="r1i1p1f1"):
    path = folder / f"tas_{label}-h2m-hxy-u_mon_glb_g100_{model}_{experiment}_{member}.nc"
    data.to_netcdf(path, encoding={"tas": {"zlib": True}})
    return path


def test_cmip7_brands_tell_three_variables_called_tas_apart(tmp_path):
    for label, shift in (("tavg", 0), ("tminavg", -5), ("tmaxavg", 6)):
        cmip7(tmp_path, label, globe(shift=shift))
    emu = emulator.train(tmp_path)
    (global_mean,) = emu.runs.values()
    made = emu.generate(global_mean, members=2, seed=1)
    means = [made[name].mean() for name in ("tasmin", "tas", "tasmax")]
    np.testing.assert_allclose([*means, global_mean.mean()], [282, 287, 293, 287], atol=0.1)
    assert made.tasmax.cell_methods == "time: maximum within days time: mean over days"


def test_cmip7_names_give_the_model_and_join_a_scenario_to_its_history(tmp_path):
    data = globe(30)
    history = cmip7(tmp_path, "tavg", data.isel(time=slice(144)))
    future = cmip7(tmp_path, "tavg", data.isel(time=slice(144, None)), experiment="scen7-h")
    runs = emulator.train([history, future]).runs
    assert {name: len(run) for name, run in runs.items()} == {"scen7-h_r1i1p1f1": 30}
    other = cmip7(tmp_path, "tavg", data, model="Toy2", member="r2i1p1f1")
    with pytest.raises(EmulatorError, match=r"different climate models: Toy1.*Toy2"):
        emulator.train([history, other])


@pytest.mark.parametrize(
    ("name", "attrs"),
    [
        ("tas", {"cell_methods": "area: mean time: maximum within days time: mean over days"}),
        ("tas", {"cell_methods": "time: maximum"}),
        ("t2m", {"long_name": "Daily maximum 2 metre temperature"}),
        ("txx", {"standard_name": "air_temperature"}),
        ("hot", {"standard_name": "air_temperature", "cell_methods": "time: maximum"}),
        ("heat", {"long_name": "Annual maximum"}),
        ("d2m", {}),
        ("tw", {"long_name": "Wet-bulb temperature"}),
        ("tos", {}),
        *[(name, {}) for name in ("wbgt", "TSOI", "tas_p95", "hottest")],
        ("TEMP", {"long_name": "Potential Temperature"}),
    ],
)
def test_only_a_mean_gives_the_global_mean(name, attrs):
    other = globe(shift=-9 if name == "d2m" else 9, **attrs).rename(tas=name)
    with pytest.raises(EmulatorError, match="no one air temperature"):
        emulator.train(other)
    emu = emulator.train([other, globe().rename(tas="TREFHT")])
    assert next(iter(emu.runs.values())).mean() == pytest.approx(287, abs=0.1)


@pytest.mark.parametrize(
    "level",
    [{"lev": ((), 500.0, {"units": "hPa"})}, {"z": ((), 5.0, {"positive": "down"})}, {"depth": 5}],
)
def test_a_level_aloft_or_below_gives_no_global_mean(level):
    aloft = globe(shift=-30, standard_name="air_temperature").rename(tas="ta")
    with pytest.raises(EmulatorError, match="no one air temperature"):
        emulator.train(aloft.assign_coords(level))


def test_a_mean_may_keep_the_attributes_of_the_maximum_that_it_came_from():
    data = globe(cell_methods="time: maximum", long_name="Daily Maximum Air Temperature")
    for emu in (
        emulator.train(data.assign(tasmax=globe(shift=5).tas)),
        emulator.train(data, temperature="tas"),
    ):
        assert emu.forced(next(iter(emu.runs.values()))).tas.cell_methods == "time: mean"


def with_rain(name="pr", **attrs):
    data = globe()
    data[name] = (data.tas.dims, np.random.default_rng(3).gamma(30, 3, data.tas.shape), attrs)
    return data


@pytest.mark.parametrize(
    ("frequency", "expected"),
    [
        ("monthly", "time: maximum"),
        ("annual", "time: mean (comment: of the maximum of each month)"),
    ],
)
def test_cell_methods_reach_the_output_of_a_saved_model(frequency, expected, tmp_path):
    data = with_rain("rx1day", units="mm/day", cell_methods="area: mean time: maximum")
    emulator.train(data, frequency=frequency).save(tmp_path / "model.h5")
    emu = emulator.load(tmp_path / "model.h5")
    assert emu.generate(next(iter(emu.runs.values())), seed=1).rx1day.cell_methods == expected


def test_a_maximum_that_is_not_emulated_gives_no_global_mean_either():
    data = with_rain(units="mm/month")
    data.tas.attrs["cell_methods"] = "time: maximum"
    with pytest.raises(EmulatorError, match="no one air temperature"):
        emulator.train(data, variables="pr")


def test_monthly_totals_are_never_averaged_as_bare_amounts():
    data = with_rain(units="mm", cell_methods="time: sum")
    emu = emulator.train(data, frequency="annual")
    total = emu.forced(next(iter(emu.runs.values())), units={"pr": "mm/year"}).pr
    assert total.values.mean() == pytest.approx(12 * data.pr.values.mean(), rel=0.005)
    with pytest.raises(EmulatorError, match=r"names no period.*--units pr=mm/month"):
        emulator.train(with_rain(units="mm"), frequency="annual")


def test_amounts_of_some_hours_need_their_period(emu):
    hours = xr.date_range("1991-01-01", "2002-12-31 18:00", freq="6h")
    quarters = np.repeat(WET, 4) / 4
    expected = climate(emu.adjust(station(pr=SAME_AS["pr"])), "pr")
    summed = station(hours, pr=(quarters, "mm", {"cell_methods": "time: sum"}))
    bare = station(hours, pr=(quarters, "mm"))
    for adjusted in (emu.adjust(summed), emu.adjust(bare, units={"pr": "mm/6h"})):
        np.testing.assert_allclose(climate(adjusted, "pr"), expected, rtol=1e-4)
    with pytest.raises(EmulatorError, match=r"pr=mm/6h.*ERA5's hold one hour"):
        emu.adjust(bare)


@pytest.mark.parametrize("values", [1.8 * WARM + 32, 10 * WARM])
def test_a_temperature_without_units_is_not_guessed_wrongly(emu, values):
    with pytest.raises(EmulatorError, match="neither K nor degC"):
        emu.adjust(station(TAVG=(values, "")))
