import numpy as np
import pytest
import xarray as xr
from netcdf_fixtures import area_mean, changed, make_run, matrix, noted, write
from numpy.testing import assert_allclose, assert_array_equal

from emulator.core.calendars import step_days
from emulator.core.messages import EmulatorError, EmulatorWarning
from emulator.core.samples import Variable
from emulator.core.variables import ADDITIVE, RATIO
from emulator.model.reading import read_samples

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
    assert read_samples(RUN).variables == (
        Variable("tas", "K", ADDITIVE, "air_temperature"),
        Variable("pr", "kg m-2 s-1", RATIO, "precipitation_flux"),
    )


def test_packed_values_keep_their_zeros_and_their_shared_years(tmp_path):
    path = write(RUN, tmp_path / "packed.nc", encoding=packing(RUN))
    other = write(RUN, tmp_path / "other.nc", encoding=packing(RUN, 50_000))
    with xr.open_dataset(path) as decoded:
        for source in (path, decoded):
            samples = read_samples({"a": source, "b": other})
            assert_allclose(samples.values[:, 0], matrix(RUN)[:, 0], atol=3e-4)
            assert_allclose(samples.values[:, 1], matrix(RUN)[:, 1], atol=1e-9)
            assert_array_equal(samples.values == 0, matrix(RUN) == 0)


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
        samples = read_samples(run)
    assert_array_equal(samples.grid.index, np.flatnonzero(LAND))
    assert_array_equal(samples.values, matrix(RUN)[:, :1, :, LAND.ravel()])


def test_a_global_temperature_beside_a_land_variable_gives_the_true_mean():
    samples = read_samples(changed(RUN, "pr", np.where(LAND, RUN.pr, np.nan)))
    assert_array_equal(samples.values, matrix(RUN)[..., LAND.ravel()])
    assert_allclose(samples.runs[0].global_mean, area_mean(RUN))
    assert samples.true_global_mean and noted(samples, "tas: dropped 16 cells")


@pytest.mark.parametrize("step", [0, 30])
def test_cells_that_are_missing_only_sometimes(step, tmp_path):
    clean = make_run(step="month")
    run = clean.copy(deep=True)
    run.tas[step, 0, 2] = np.nan
    path = write(run, tmp_path / "holes.nc")
    with pytest.raises(EmulatorError, match=r"holes.nc: tas.*-67.5, longitude 120.*--drop-inc"):
        read_samples(path)
    samples = read_samples(path, drop_incomplete=True)
    assert_array_equal(samples.values, np.delete(matrix(clean, 12), 2, -1))
    assert_array_equal(samples.grid.index, np.delete(np.arange(24), 2))
    assert noted(samples, "dropped 1 cell ")


def test_units_follow_the_first_run_and_a_shared_history_survives_them():
    other = changed(RUN, "tas", RUN.tas - np.float32(273.15), units="deg C")
    other = changed(other, "pr", RUN.pr * 86_400, units="mm/day")
    samples = read_samples({"a": other, "b": RUN})
    assert [variable.units for variable in samples.variables] == ["degC", "mm/day"]
    assert_array_equal(samples.values, matrix(other))
    assert_allclose(samples.runs[1].global_mean, area_mean(RUN), atol=1e-4)


@pytest.mark.parametrize("frequency", [None, "annual"])
def test_monthly_totals_convert_with_true_month_lengths(frequency):
    first, second = (make_run(name, step="month") for name in ("ssp126", "ssp585"))
    days = step_days(range(2015, 2027), 12, "noleap").reshape(-1, 1, 1)
    totals = changed(second, "pr", second.pr.values * 86_400 * days, units="mm/month")
    expected = read_samples([first, second], frequency=frequency).values
    assert_allclose(read_samples([first, totals], frequency=frequency).values, expected, 1e-6)
    if frequency:
        twelfths = totals.pr.values.reshape(12, 12, -1).mean(1)
        assert_allclose(read_samples(totals, frequency="annual").values[:, 1, 0], twelfths, 1e-6)


def test_fahrenheit_months_average_to_celsius_years():
    run = make_run(step="month")
    other = changed(run, "tas", (run.tas.astype("f8") - 273.15) * 1.8 + 32, units="degF")
    clean, samples = (read_samples(source, frequency="annual") for source in (run, other))
    assert_allclose(samples.values[:, 0], clean.values[:, 0] - 273.15, atol=1e-4)


def test_daily_amounts_are_rates():
    run = make_run(step="day")
    samples = read_samples(changed(run, "pr", run.pr * 86_400, units="mm"))
    assert samples.variables[1].units == "mm day-1"


def test_units_that_do_not_convert_are_refused():
    with pytest.raises(EmulatorError, match=r"pr is in 'kg m-2 s-1'.*but in 'Pa'.*--units"):
        read_samples([make_run("ssp126"), changed(RUN, "pr", RUN.pr, units="Pa")])


def test_a_temperature_without_units():
    samples = read_samples(changed(RUN, "tas", RUN.tas - 273.15, units=""))
    assert samples.variables[0].units == "degC" and noted(samples, "no units")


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
        read_samples(path)
    samples = read_samples(path, units={name: true})
    assert {variable.name: variable.units for variable in samples.variables}[name] == true


def test_negative_rain(tmp_path):
    samples = read_samples(changed(RUN, "pr", np.where(RUN.pr == 0, -1e-12, RUN.pr)))
    assert_array_equal(samples.values, matrix(RUN))
    assert noted(samples, "slightly negative")
    path = write(changed(RUN, "pr", RUN.pr - 1e-5), tmp_path / "net.nc")
    with pytest.raises(EmulatorError, match=r"net.nc: pr .*--kinds pr=additive"):
        read_samples(path)
    assert read_samples(path, kinds={"pr": "additive"}).values.min() == np.float32(-1e-5)


def test_the_kind_of_an_unknown_variable_follows_its_values():
    dims = RUN.tas.dims
    run = RUN.assign(
        harvest=(dims, RUN.pr.values), psl=(dims, RUN.tas.values * 350), u=(dims, -RUN.pr.values)
    )
    kinds = [(variable.name, variable.kind.name) for variable in read_samples(run).variables]
    assert kinds == [
        ("tas", "additive"),
        ("harvest", "ratio"),
        ("pr", "ratio"),
        ("psl", "additive"),
        ("u", "additive"),
    ]


@pytest.mark.parametrize("name", ["tasAdjust", "TREFHT", "t2m", "warmth"])
def test_the_temperature_is_found_and_comes_first(name):
    run = RUN.rename(tas=name).assign(tasmax=(RUN.tas + 5).assign_attrs(units="K"))
    samples = read_samples(run)
    assert [variable.name for variable in samples.variables] == [name, "pr", "tasmax"]
    assert_allclose(samples.runs[0].global_mean, area_mean(RUN))


def test_an_unclear_temperature_is_settled_by_the_option():
    run = RUN.rename(tas="a").assign(b=(RUN.tas + 5).assign_attrs(units="K"))
    with pytest.raises(EmulatorError, match="--temperature"):
        read_samples(run)
    assert_allclose(read_samples(run, temperature="b").runs[0].global_mean, area_mean(RUN) + 5)
    with pytest.raises(EmulatorError, match="not K, degC or degF"):
        read_samples(run, temperature="pr")


def test_a_temperature_that_is_not_emulated_still_gives_the_mean():
    samples = read_samples(RUN, variables=["pr"])
    assert_array_equal(samples.values, matrix(RUN, names=["pr"]))
    assert_allclose(samples.runs[0].global_mean, area_mean(RUN))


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
        read_samples(RUN, **options)


def test_anomalies_in_celsius_are_refused():
    with pytest.raises(EmulatorError, match="seems to hold anomalies"):
        read_samples(changed(RUN, "tas", RUN.tas - RUN.tas.mean("time"), units="degC"))
