"""Small daily records, and the emulators and weathers that the tests of days share."""

from functools import cache

import numpy as np
import xarray as xr
from climates import BASE, series

import emulator
from emulator.cli.synthetic import daily_record

LAT = [-30.0, 45.0]
LON = [10.0, 20.0, 350.0]
WARMING = np.linspace(0, 3, 30)
DRIVER = series(BASE + WARMING, 2015)


@cache
def _record(years, calendar, seed):
    return daily_record(LAT, LON, range(1991, 1991 + years), calendar=calendar, seed=seed)


def record(years=10, calendar="standard", seed=0):
    """Seven variables from 1991, free to be changed."""
    return _record(years, calendar, seed).copy(deep=True)


@cache
def weather():
    return emulator.train_weather(record())


def months_of(days):
    return days.resample(time="MS").mean(keep_attrs=True)


def means_of(days):
    """Return monthly means in float64, far sooner than `resample` does."""
    month = (12 * days.time.dt.year + days.time.dt.month).values
    _, starts, counts = np.unique(month, return_index=True, return_counts=True)
    by_time = days.transpose(..., "time")
    sums = np.add.reduceat(by_time.values.astype("f8"), starts, -1)
    return xr.DataArray(sums / counts, dims=by_time.dims).transpose(*days.dims).values


def assert_average_to(days, monthly):
    for name, wanted in monthly.data_vars.items():
        np.testing.assert_allclose(means_of(days[name]), wanted.values, rtol=3e-7, err_msg=name)


def assert_possible(days):
    assert not (days.tasmin > days.tas).any()
    assert not (days.tas > days.tasmax).any()
    for name in {"pr", "hurs", "rsds", "sfcWind"} & set(days):
        assert days[name].min() >= 0
    assert "hurs" not in days or days.hurs.max() <= 100


@cache
def model(variables=("tas", "pr"), calendar="standard"):
    """A monthly emulator on the record's cells, which DRIVER drives over 2015-2044."""
    run = daily_record(LAT, LON, range(2015, 2045), warming=WARMING, calendar=calendar, seed=1)
    return emulator.train({"run": run[list(variables)]}, global_mean=DRIVER, smoothing=0)
