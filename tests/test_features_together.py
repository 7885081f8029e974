"""Where two features meet, neither may change what the other gives."""

from functools import cache

import numpy as np
import pytest
from climates import BASE, climate, series
from daily_records import DRIVER, daily_record, means_of, model, weather
from internals import altered
from numpy.testing import assert_allclose, assert_array_equal

import emulator
from emulator import EmulatorError
from emulator.model.formats.v1 import FORMAT_1

YEARS = (2015, 2016)  # the second is a leap year
GREGORIAN_DAYS = np.array(
    [[31, 28 + leap, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31] for leap in (0, 1)]
)
AS_GIVEN = {"baseline": (2015, 2024), "years": YEARS}


@cache
def of_totals():
    """A model of 30-day months whose rain is in mm/month, on the weather's cells."""
    cells = model().forced(DRIVER, years=YEARS)
    days = daily_record(cells.lat.values, cells.lon.values, range(2015, 2045), calendar="360_day")
    run = days[["tas", "pr"]].coarsen(time=30).mean(keep_attrs=True)
    run["pr"] = (run.pr * 86400 * 30).assign_attrs(units="mm/month")
    return emulator.train({"run": run}, global_mean=DRIVER, smoothing=0, knots=16)


@pytest.mark.parametrize("units", [None, "mm/day", "mm/month"])
def test_totals_keep_their_rate_in_the_calendar_of_a_combination(units):
    both = emulator.combine({"totals": of_totals(), "rates": model()})
    found = both.forced(DRIVER, units=units and {"pr": units}, **AS_GIVEN).pr.sel(esm="totals")
    rate = of_totals().forced(DRIVER, **AS_GIVEN).pr.values / 30
    days = 1 if units == "mm/day" else GREGORIAN_DAYS.reshape(-1, 1, 1)
    assert_allclose(found, rate * days, rtol=1e-6)


def test_totals_are_stretched_though_all_models_have_the_same_units():
    run = model().generate(DRIVER, seed=1, units={"pr": "mm/month"}).isel(member=0, drop=True)
    other = emulator.train({"run": run.drop_attrs(deep=False)}, global_mean=DRIVER, smoothing=0)
    found = emulator.combine({"a": of_totals(), "b": other}).forced(DRIVER, **AS_GIVEN).pr
    rate = of_totals().forced(DRIVER, **AS_GIVEN).pr.values / 30
    assert_allclose(found.sel(esm="a"), rate * GREGORIAN_DAYS.reshape(-1, 1, 1), rtol=1e-6)
    assert_array_equal(found.sel(esm="b"), other.forced(DRIVER, **AS_GIVEN).pr)


def test_days_of_totals_keep_their_rate_in_the_calendar_of_a_combination():
    options = {"seed": 1, "variables": "pr", "units": {"pr": "mm/day"}, **AS_GIVEN}
    both = emulator.combine({"totals": of_totals(), "rates": model()})
    days = both.generate(DRIVER, weather=weather(), **options).pr.sel(esm="totals")
    alone = emulator.combine({"totals": of_totals()}).generate(DRIVER, **options).pr
    assert_allclose(means_of(days), alone.sel(esm="totals"), rtol=1e-5, atol=1e-9)


def test_models_with_unlike_units_of_rain_give_residuals_together():
    both = emulator.combine({"totals": of_totals(), "rates": model()})
    with both.stream(years=YEARS, seed=1) as members:
        assert [member.pr.units for member in members] == ["1", "1"]


def test_lazy_ensembles_in_two_calendars_are_not_mistaken_for_each_other():
    dask = pytest.importorskip("dask")
    options = {"seed": 1, "units": {"pr": "mm/month"}, **AS_GIVEN}
    alone = emulator.combine({"a": of_totals()})
    both = emulator.combine({"a": of_totals(), "b": model()})
    found = dask.compute(*(one.generate(DRIVER, lazy=True, **options) for one in (alone, both)))
    assert_array_equal(found[0].pr, alone.generate(DRIVER, **options).pr)
    assert_array_equal(found[1].pr, both.generate(DRIVER, **options).pr)


def check_reduced_days(whole, name, path):
    options = {"seed": 1, "years": YEARS, "weather": weather(), "variables": name}
    whole.reduce(variables=name).save(path)
    small = emulator.load(path)
    assert small.reduce().hash == small.hash
    assert list(small.generate(DRIVER, seed=1, years=YEARS).data_vars) == [name]
    assert_array_equal(*(emu.generate(DRIVER, **options)[name] for emu in (small, whole)))


@pytest.mark.parametrize("variables", [("tas", "tasmin", "tasmax"), ("tasmin", "tasmax")])
@pytest.mark.parametrize("name", ["tasmin", "tasmax"])
def test_reducing_to_the_extremes_keeps_their_days(variables, name, tmp_path):
    check_reduced_days(model(variables), name, tmp_path / "small.h5")


def test_reducing_a_model_of_format_1_to_an_extreme_keeps_its_days(tmp_path, monkeypatch):
    monkeypatch.setattr("emulator.model.fitting.find_orderings", lambda _: ())  # it has none
    months = model(("tas", "tasmin", "tasmax")).generate(DRIVER, seed=1).isel(member=0, drop=True)
    run = months[["tas", "tasmin"]].drop_attrs(deep=False)
    emu = emulator.train(
        {"run": run}, global_mean=DRIVER, smoothing=0, response="quadratic", spread="fixed"
    )
    check_reduced_days(
        altered(emu, format=FORMAT_1, fit_error=None), "tasmin", tmp_path / "small.h5"
    )


def test_days_are_not_resumed_with_a_driver_that_goes_on_at_the_other_end(tmp_path):
    options = {"seed": 1, "years": YEARS, "weather": weather(), "variables": "tas"}
    steady = np.full(3, BASE + 1)
    model().write(tmp_path / "out", series(steady, 2014), **options)
    with pytest.raises(EmulatorError, match=r"another ensemble .*neighbouring years"):
        model().write(tmp_path / "out", series(steady, 2015), 2, resume=True, **options)


def test_a_warming_level_takes_no_predictor_that_changes_with_the_date():
    dust = series(np.sin(np.arange(60) / 3), 2000).drop_attrs()
    emu = climate(30, (2, 3), history=10).train(predictors={"dust": dust}, smoothing=0)
    options = {"seed": 1, "baseline": (2005, 2014)}
    assert (emu.at_warming(2, predictors={"dust": 0.5}, **options).predictor_dust == 0.5).all()
    with pytest.raises(EmulatorError, match=r"dust changes .* one number"):
        emu.at_warming(2, predictors={"dust": dust}, **options)


@pytest.mark.parametrize("independent", [True, False])
def test_filled_in_levels_share_their_days_only_if_they_share_their_months(independent):
    options = {"seed": 1, "baseline": (2015, 2024), "variables": "tas", "independent": independent}
    monthly = model().at_warming([1, 2], years=20, **options)
    days = weather().daily(monthly, seed=1)
    first, second = (level.values.ravel() for level in days.tas.diff("time"))
    assert (np.corrcoef(first, second)[0, 1] < 0.5) == independent
    alone = weather().daily(monthly.sel(warming=2), seed=1)
    assert_array_equal(alone.tas, days.tas.sel(warming=2))
