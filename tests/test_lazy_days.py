"""Some days of a lazy run cost little more than themselves: their dates, and their many tasks."""

import copy
import pickle
from functools import cache

import cftime
import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from daily_records import DRIVER, model, weather

from emulator import EmulatorError
from emulator.days.source import DaySource
from emulator.generate import ahead, lazy

YEARS = (2019, 2024)
A_YEAR = slice(365, 730)


def generate(members=3, **options):
    options = {"years": YEARS, "calendar": "noleap", "weather": weather()} | options
    return model().generate(DRIVER, members, 1, **options)


@cache
def eager(**options):
    return generate(**options)


@pytest.fixture
def cell_chunks(monkeypatch):
    """Each chunk has one cell and two members, as those of a long run have."""
    monkeypatch.setattr(lazy, "ALL_MEMBERS_BYTES", 2 * 4 * 365 * 6)


@pytest.fixture
def blocks(monkeypatch):
    """The number of values in each block of days that is made."""
    sizes, fill = [], DaySource.fill

    def counting(source, pool, draws, outs, *others):
        sizes.append(sum(out.size for out in outs.values()))
        fill(source, pool, draws, outs, *others)

    monkeypatch.setattr(DaySource, "fill", counting)
    return sizes


@pytest.mark.usefixtures("cell_chunks")
@pytest.mark.parametrize(
    "selection",
    [
        {"time": A_YEAR},
        {"time": slice(700, 760, 7), "member": 2},
        {"time": 400, "lon": slice(1, None)},
        {"time": A_YEAR, "lon": slice(None, None, -2), "lat": 1},
        {"lon": 2},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("series", "room", "scheduler"), [(99, 1e9, "threads"), (4, 1e9, "sync"), (4, 9000, "threads")]
)
def test_days_made_ahead_have_the_same_bits(selection, series, room, scheduler, monkeypatch):
    monkeypatch.setattr(ahead, "WORTH_A_TASK", 365 * series)
    monkeypatch.setattr(ahead, "MOST_KEPT", room)
    variables = ("tasmin", "pr", "evspsblpot")
    found = generate(lazy=True, variables=variables).isel(selection)
    found = found.compute(scheduler=scheduler, num_workers=4)
    xr.testing.assert_identical(found, eager(variables=variables).isel(selection))


@pytest.mark.usefixtures("cell_chunks")
@pytest.mark.parametrize("places", [{"layout": "mean"}, {"layout": "cells"}], ids=str)
def test_so_have_those_of_other_layouts_and_of_several_levels(places):
    options = {"years": 6, "baseline": (2015, 2016), "weather": weather(), **places}
    found, whole = (model().at_warming([1, 2], 3, 1, lazy=one, **options) for one in (True, False))
    xr.testing.assert_identical(found.isel(time=A_YEAR).compute(), whole.isel(time=A_YEAR))


@pytest.mark.usefixtures("cell_chunks")
def test_many_small_tasks_are_made_in_a_few_blocks(blocks):
    year = generate(2, lazy=True).sel(time="2020")
    assert sum(field.data.npartitions for field in year.values()) == 42
    year.compute(scheduler="sync")
    assert len(blocks) <= 4
    assert sum(blocks) < 1.2 * sum(field.size for field in year.values())


@pytest.mark.usefixtures("cell_chunks")
def test_nothing_is_made_ahead_that_no_task_asks_for(blocks):
    fields = generate(2, lazy=True)
    fields[["tas", "pr"]].isel(time=A_YEAR, lat=0, lon=slice(2)).compute(scheduler="sync")
    assert sum(blocks) <= (4 + 1) * 2 * 365  # the first may be made twice
    fields.isel(time=A_YEAR).compute()
    blocks.clear()
    fields.pr.isel(time=A_YEAR, lat=0, lon=0).compute()
    assert blocks == [2 * 365]


@pytest.mark.usefixtures("cell_chunks")
def test_without_room_each_task_makes_its_own(blocks, monkeypatch):
    monkeypatch.setattr(ahead, "MOST_KEPT", 0)
    generate(2, lazy=True, variables=["tas", "pr"]).sel(time="2020").compute()
    assert blocks == [2 * 365] * 12


@pytest.mark.usefixtures("cell_chunks")
def test_tasks_that_wait_for_a_block_get_its_error(monkeypatch):
    fill = DaySource.fill

    def fail_if_wide(source, pool, draws, outs, places, years):
        if len(places) > 1:
            raise EmulatorError("The weather is damaged.")
        fill(source, pool, draws, outs, places, years)

    monkeypatch.setattr(DaySource, "fill", fail_if_wide)
    with pytest.raises(EmulatorError, match="damaged"), dask.config.set(num_workers=4):
        generate(lazy=True).sel(time="2020").compute()


@pytest.mark.usefixtures("cell_chunks")
def test_a_cluster_reads_ahead_to_the_same_bits():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "processes": False, "n_workers": 2}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    year = pickle.loads(pickle.dumps(generate(lazy=True, variables=["tas", "pr"]).sel(time="2020")))
    with (
        distributed.LocalCluster(protocol="tcp", **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        found = year.compute(scheduler=client)
    xr.testing.assert_identical(found, eager(variables=("tas", "pr")).sel(time="2020"))


# The dates.


def test_only_the_dates_that_are_selected_are_made(monkeypatch):
    counts, make = [], cftime.num2date

    def counting(numbers, *others, **keywords):
        counts.append(np.size(numbers))
        return make(numbers, *others, **keywords)

    monkeypatch.setattr(cftime, "num2date", counting)
    fields = generate(lazy=True, years=None)
    repr(fields)
    extremes = (fields.tasmax - fields.tasmin).sel(time=slice("2020-03", "2020-04"))
    year = fields.sel(time="2031").compute()
    assert set(year.time.dt.year.values) == {2031} and extremes.sizes["time"] == 61
    assert 365 <= sum(counts) < 1000


def with_both_axes(calendar, first_year):
    """Return six years of days as they are generated, and with xarray's own time axis."""
    options = {"baseline": (2015, 2016), "weather": weather(), "cells": [(45, 350)]}
    years = (first_year, first_year + 5)
    ours = model().at_warming([1], 1, 1, years, calendar=calendar, lazy=True, **options)
    end = f"{first_year + 6:04}"
    dates = xr.date_range(f"{first_year:04}-01-01T12", end, calendar=calendar, use_cftime=True)
    ours = ours.time.copy(deep=False, data=np.arange(len(dates))).rename("day")
    return ours, ours.assign_coords(time=("time", dates, ours.time.attrs))


def selected(days, label):
    try:
        return days.sel(time=label)
    except (KeyError, TypeError, ValueError) as error:
        return type(error)


def assert_alike(found, expected):
    if isinstance(expected, xr.DataArray):
        xr.testing.assert_identical(found, expected)
    else:
        assert found == expected


@pytest.mark.parametrize(
    ("calendar", "year"), [("noleap", 2019), ("360_day", 7), ("standard", 2260), ("standard", 1580)]
)
def test_a_selection_of_dates_is_that_of_xarrays_own_axis(calendar, year):
    ours, plain = with_both_axes(calendar, year)
    ends = ["", "-02", "-10", "-02-29", "-12-30", "-01-01T11", "-01-01T12", "-03-01T12:00:01"]
    labels = [f"{year + later:04}{end}" for later in (-1, 0, 2, 5, 6) for end in ends]
    labels += ["soon", None, *plain.time.values[[0, 400, -1]], cftime.DatetimeJulian(year, 5, 5)]
    random = np.random.default_rng(0)
    pairs = random.integers(len(labels), size=(30, 2))
    spans = [slice(labels[a], labels[b], random.choice([None, 3, -1])) for a, b in pairs]
    for label in [*labels, *spans]:
        for days in (slice(None), slice(40, -9, 5)):
            fresh = ours.isel(time=days)  # which has no dates yet
            assert_alike(selected(fresh, label), selected(plain.isel(time=days), label))


@pytest.mark.parametrize(
    "action",
    [
        lambda days: days.isel(time=-1),
        lambda days: days.isel(time=slice(5, 5)),
        lambda days: days.isel(time=slice(None, 9, -3)).sel(time="2020"),
        lambda days: days.isel(time=[7, 3]),
        lambda days: days.sel(time=days.time.dt.month == 2),
        lambda days: days.sel(time=cftime.DatetimeNoLeap(2020, 5, 1, 3), method="nearest"),
        lambda days: days.resample(time="YS").sum(),
        lambda days: days.groupby("time.month").max(),
        lambda days: days.rename(time="date").sel(date="2021"),
        lambda days: days[:400] + days[100:],
        lambda days: days[:400].reindex_like(days[300:500]),
        lambda days: xr.concat([days[9:20], days[:9]], "time").sortby("time"),
        lambda days: days.drop_sel(time=days.time[:5]),
        lambda days: days.convert_calendar("standard"),
        lambda days: days.to_series().to_xarray(),
        lambda days: copy.deepcopy(days),
        lambda days: xr.infer_freq(days.time),
        lambda days: days.indexes["time"].shift(1, "D")[-1],
        lambda days: "2020-02" in days.indexes["time"],
        lambda days: pd.Series(days.values, days.indexes["time"]).loc["2020"].sum(),
    ],
)
def test_all_else_is_as_with_xarrays_own_axis(action):
    ours, plain = with_both_axes("noleap", 2019)
    assert_alike(action(ours), action(plain))


def test_pickled_days_open_without_this_package():
    ours, plain = with_both_axes("noleap", 2019)
    pickled = pickle.dumps(ours)
    assert b"emulator" not in pickled
    xr.testing.assert_identical(pickle.loads(pickled), plain)
