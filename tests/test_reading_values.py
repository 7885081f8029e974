import numpy as np
import pytest
import xarray as xr
from netcdf_fixtures import area_mean, changed, make_run, matrix, month_days, write
from numpy.testing import assert_allclose, assert_array_equal
from understood import read

from emulator import EmulatorError, EmulatorWarning

RUN = make_run()
LAND = np.arange(24).reshape(4, 6) % 3 == 0


def packing(run, levels=60_000):
    def encoding(values):
        low, high = float(values.min()), float(values.max())
        scale = (high - low) / levels
        offset = (high + low) / 2 + scale / 3  # so that 0 is not one of the levels
        return {"dtype": "i2", "scale_factor": scale, "add_offset": offset, "_FillValue": -32_767}

    return {name: encoding(run[name]) for name in ("tas", "pr")}


def test_variables_are_described():
    found = read(RUN)
    assert found.summary["Variables"] == ["tas (K, additive)", "pr (kg m-2 s-1, ratio)"]
    assert found.data.tas.standard_name == "air_temperature"
    assert found.data.pr.standard_name == "precipitation_flux"


def test_packed_values_keep_their_zeros_and_their_shared_years(tmp_path):
    path = write(RUN, tmp_path / "packed.nc", encoding=packing(RUN))
    other = write(RUN, tmp_path / "other.nc", encoding=packing(RUN, 50_000))
    with xr.open_dataset(path) as decoded:
        for source in (path, decoded):
            found = read({"a": source, "b": other})
            assert_allclose(found.values[:, 0], matrix(RUN)[:, 0], atol=3e-4)
            assert_allclose(found.values[:, 1], matrix(RUN)[:, 1], atol=1e-9)
            assert_array_equal(found.values == 0, matrix(RUN) == 0)


@pytest.mark.parametrize(
    ("fill", "attrs"),
    [
        (np.nan, {}),
        (1e20, {}),
        (9.96921e36, {}),
        (-999.9, {"missing_value": -999.9}),
        (-9999, {"missing_value": "-9999"}),
        (0, {"_FillValue": np.float32(0)}),
    ],
)
def test_land_masks(fill, attrs):
    run = changed(RUN[["tas"]], "tas", np.where(LAND, RUN.tas, np.float32(fill)), **attrs)
    with pytest.warns(EmulatorWarning, match="land or a region"):
        found = read(run)
    assert_array_equal(found.data.tas[0].notnull(), LAND)
    assert_array_equal(found.values, matrix(RUN)[:, :1, :, LAND.ravel()])


def test_a_global_temperature_beside_a_land_variable_gives_the_true_mean():
    found = read(changed(RUN, "pr", np.where(LAND, RUN.pr, np.nan)))
    assert_array_equal(found.values, matrix(RUN)[..., LAND.ravel()])
    assert_allclose(found.global_mean, area_mean(RUN))
    assert found.true_global_mean and found.noted("tas: dropped 16 cells")


@pytest.mark.parametrize("step", [0, 30])
def test_cells_that_are_missing_only_sometimes(step, tmp_path):
    clean = make_run(step="month")
    run = clean.copy(deep=True)
    run.tas[step, 0, 2] = np.nan
    path = write(run, tmp_path / "holes.nc")
    with pytest.raises(EmulatorError, match=r"holes.nc: tas.*-67.5, longitude 120.*--drop-inc"):
        read(path)
    found = read(path, drop_incomplete=True)
    assert_array_equal(found.values, np.delete(matrix(clean, 12), 2, -1))
    assert_array_equal(np.flatnonzero(found.data.pr[0, 0].isnull()), [2])
    assert found.noted("dropped 1 cell ")


def test_units_follow_the_first_run_and_a_shared_history_survives_them():
    other = changed(RUN, "tas", RUN.tas - np.float32(273.15), units="deg C")
    other = changed(other, "pr", RUN.pr * 86_400, units="mm/day")
    found = read({"a": other, "b": RUN})
    assert found.units == {"tas": "degC", "pr": "mm/day"}
    assert_array_equal(found.values, matrix(other))
    assert_allclose(found.runs["b"], area_mean(RUN), atol=1e-4)


@pytest.mark.parametrize("frequency", [None, "annual"])
def test_monthly_totals_convert_with_true_month_lengths(frequency):
    first, second = (make_run(name, step="month") for name in ("ssp126", "ssp585"))
    days = month_days(range(2015, 2027), "noleap").reshape(-1, 1, 1)
    totals = changed(second, "pr", second.pr.values * 86_400 * days, units="mm/month")
    expected = read([first, second], frequency=frequency).values
    assert_allclose(read([first, totals], frequency=frequency).values, expected, 1e-6)
    if frequency:
        twelfths = totals.pr.values.reshape(12, 12, -1).mean(1)
        assert_allclose(read(totals, frequency="annual").values[:, 1, 0], twelfths, 1e-6)


def test_fahrenheit_months_average_to_celsius_years():
    run = make_run(step="month")
    other = changed(run, "tas", (run.tas.astype("f8") - 273.15) * 1.8 + 32, units="degF")
    clean, found = (read(source, frequency="annual") for source in (run, other))
    assert_allclose(found.values[:, 0], clean.values[:, 0] - 273.15, atol=1e-4)


def test_daily_amounts_are_rates():
    run = make_run(step="day")
    found = read(changed(run, "pr", run.pr * 86_400, units="mm"))
    assert found.units["pr"] == "mm day-1"


def test_units_that_do_not_convert_are_refused():
    with pytest.raises(EmulatorError, match=r"pr is in 'kg m-2 s-1'.*but in 'Pa'.*--units"):
        read([make_run("ssp126"), changed(RUN, "pr", RUN.pr, units="Pa")])


def test_a_temperature_without_units():
    found = read(changed(RUN, "tas", RUN.tas - 273.15, units=""))
    assert found.units["tas"] == "degC" and found.noted("no units")


@pytest.mark.parametrize(
    ("name", "values", "stated", "true"),
    [
        ("tas", RUN.tas - 273.15, "K", "degC"),
        ("tas", RUN.tas, "degC", "K"),
        ("pr", RUN.pr * 86_400, "kg m-2 s-1", "mm/day"),
        ("pr", RUN.pr, "mm/day", "kg m-2 s-1"),
    ],
)
def test_magnitudes_that_do_not_fit_the_units(name, values, stated, true, tmp_path):
    path = write(changed(RUN, name, values, units=stated), tmp_path / "odd.nc")
    with pytest.raises(EmulatorError, match=rf"odd.nc: {name} .*--units {name}="):
        read(path)
    found = read(path, units={name: true})
    assert found.units[name] == true


def test_negative_rain(tmp_path):
    found = read(changed(RUN, "pr", np.where(RUN.pr == 0, -1e-12, RUN.pr)))
    assert_array_equal(found.values, matrix(RUN))
    assert found.noted("slightly negative")
    path = write(changed(RUN, "pr", RUN.pr - 1e-5), tmp_path / "net.nc")
    with pytest.raises(EmulatorError, match=r"net.nc: pr .*--kinds pr=additive"):
        read(path)
    assert read(path, kinds={"pr": "additive"}).values.min() == np.float32(-1e-5)


def test_the_kind_of_an_unknown_variable_follows_its_values():
    dims = RUN.tas.dims
    run = RUN.assign(
        harvest=(dims, RUN.pr.values), psl=(dims, RUN.tas.values * 350), u=(dims, -RUN.pr.values)
    )
    assert list(read(run).kinds.items()) == [
        ("tas", "additive"),
        ("harvest", "ratio"),
        ("pr", "ratio"),
        ("psl", "additive"),
        ("u", "additive"),
    ]


@pytest.mark.parametrize("name", ["tasAdjust", "TREFHT", "t2m", "warmth"])
def test_the_temperature_is_found_and_comes_first(name):
    run = RUN.rename(tas=name).assign(tasmax=(RUN.tas + 5).assign_attrs(units="K"))
    found = read(run)
    assert list(found.data) == [name, "pr", "tasmax"]
    assert_allclose(found.global_mean, area_mean(RUN))


def test_an_unclear_temperature_is_settled_by_the_option():
    run = RUN.rename(tas="a").assign(b=(RUN.tas + 5).assign_attrs(units="K"))
    with pytest.raises(EmulatorError, match="--temperature"):
        read(run)
    assert_allclose(read(run, temperature="b").global_mean, area_mean(RUN) + 5)
    with pytest.raises(EmulatorError, match="not K, degC or degF"):
        read(run, temperature="pr")


def test_a_temperature_that_is_not_emulated_still_gives_the_mean():
    found = read(RUN, variables=["pr"])
    assert_array_equal(found.values, matrix(RUN, names=["pr"]))
    assert_allclose(found.global_mean, area_mean(RUN))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variables": ["tas", "prr"]}, "--variables .* prr, which no file has.*pr, tas"),
        ({"temperature": "t"}, "--temperature"),
        ({"kinds": {"rain": "ratio"}}, "--kinds .* rain"),
        ({"kinds": {"pr": "log"}}, "additive, ratio, bounded.* not 'log'"),
        ({"frequency": "daily"}, "annual, monthly, not 'daily'"),
        ({"axes": {"lat": "y"}}, "--axes .* y"),
        ({"threads": 0}, "threads"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(EmulatorError, match=message):
        read(RUN, **options)


def test_anomalies_in_celsius_are_refused():
    with pytest.raises(EmulatorError, match="seems to hold anomalies"):
        read(changed(RUN, "tas", RUN.tas - RUN.tas.mean("time"), units="degC"))
