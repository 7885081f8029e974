"""Requests at and past the limits are done, or refused at once with a way out."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from climates import BASE, climate

import emulator
from emulator import EmulatorError

LONGEST = (0, 99_999)


@pytest.fixture(scope="module")
def gregorian():
    runs = climate(30, (2, 3), monthly=True).runs
    return emulator.train({name: run.convert_calendar("standard") for name, run in runs.items()})


@pytest.mark.parametrize(
    ("levels", "years"),
    [(np.linspace(1, 3, 10**5), 30), (range(10**15), 1), (np.linspace(1, 3, 100), 90_000)],
    ids=["many", "vast", "long"],
)
@pytest.mark.parametrize("method", ["generate", "forced"])
def test_too_many_levels_are_refused(annual, method, levels, years):
    with pytest.raises(EmulatorError, match="fewer levels at a time"):
        getattr(annual, method)(warming=levels, years=years, reference=BASE)


@pytest.mark.parametrize("members", [10**30, range(10**15), itertools.count()])
def test_too_many_members_are_refused(annual, members):
    with pytest.raises(EmulatorError, match="at most 1,000,000 members"):
        annual.generate(run="high", members=members, seed=1)


def test_a_graph_beyond_dask_is_refused(monthly):
    with pytest.raises(EmulatorError, match="chunks"):
        monthly.at_warming(np.linspace(1, 2, 20), 10**6, 1, 90_000, reference=BASE, lazy=True)


def test_dates_count_towards_the_memory(monthly, monkeypatch):
    monkeypatch.setattr("emulator.core.threads.available_memory", lambda: 100e6)
    with pytest.raises(EmulatorError, match="of memory"):
        monthly.residuals(LONGEST, seed=1, layout="mean")


def test_memory_that_runs_out_is_a_refusal(annual, monkeypatch):
    monkeypatch.setattr("emulator.core.threads.available_memory", lambda: np.inf)
    with pytest.raises(EmulatorError, match=r"ran out of memory.*stream"):
        annual.residuals(LONGEST, 10**6, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this limit")
def test_a_limit_on_the_address_space_is_the_jobs_memory():
    code = (
        "import resource; from emulator.core.threads import available_memory;"
        "resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31)); print(available_memory())"
    )
    assert 0 < float(subprocess.check_output([sys.executable, "-c", code])) < 2**31


def test_a_million_threads_give_the_same_members(annual):
    found = annual.residuals((2000, 2003), 3, 1, threads=10**6)
    xr.testing.assert_identical(found, annual.residuals((2000, 2003), 3, 1, threads=1))


def test_the_forced_mean_is_the_same_in_blocks_of_years(monthly, monkeypatch):
    expected = monthly.forced(run="high", layout="mean", units={"pr": "mm/month"})
    monkeypatch.setattr("emulator.generate.monthly.BLOCK_BYTES", 5000)
    found = monthly.forced(run="high", layout="mean", units={"pr": "mm/month"})
    xr.testing.assert_identical(found, expected)


def test_a_very_long_member_joins_up(gregorian):
    one = {"seed": 1, "layout": "mean", "variables": "tas"}
    whole = gregorian.residuals((2001, 12_000), **one)
    assert whole.time.dtype == "datetime64[s]"
    window = gregorian.residuals((6090, 6110), **one)
    found = whole.isel(time=whole.time.dt.year.isin(range(6090, 6111)))
    np.testing.assert_array_equal(found.tas, window.tas)
    np.testing.assert_array_equal(found.time.dt.day, window.time.dt.day)
    assert window.sel(time="6100").sizes["time"] == 12


@pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")
def test_the_year_0_has_dates_on_any_calendar(gregorian, tmp_path):
    found = gregorian.residuals((0, 5), seed=1)
    assert found.time.dt.year.values.tolist() == np.repeat(range(6), 12).tolist()
    gregorian.write(tmp_path / "out", years=(0, 5), seed=1)
    written = xr.load_dataset(tmp_path / "out/member_0000.nc")
    np.testing.assert_array_equal(written.time, found.time)
