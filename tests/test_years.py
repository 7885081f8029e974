"""The ways in which a user can give a span of years."""

import cftime
import numpy as np
import pytest
import xarray as xr
from commands import run
from netcdf_fixtures import CALENDARS

from emulator import EmulatorError
from emulator.core.calendars import step_edges

SPAN = range(2005, 2011)


def years_made(emu, years):
    return emu.forced(run="high", years=years, layout="mean").time.dt.year.values.tolist()


@pytest.mark.parametrize(
    "years",
    [
        SPAN,
        (2005, 2010),
        [2005, 2010],
        np.array([2005, 2010]),
        [np.int32(2005), np.int64(2010)],
        list(SPAN),
        xr.DataArray(np.array(SPAN)),
    ],
)
def test_every_spelling_gives_the_same_years(annual, years):
    assert years_made(annual, years) == list(SPAN)


def test_one_year(annual):
    assert years_made(annual, 2005) == years_made(annual, [2005, 2005]) == [2005]


@pytest.mark.parametrize(("text", "years"), [("2005", [2005]), (" 2005 – 2010", list(SPAN))])
def test_years_as_a_flag(few_cells, in_empty_folder, text, years):
    few_cells.save("model.h5")
    run("generate model.h5 --run high --seed 1 --layout mean -o means.nc --years", text)
    assert xr.load_dataset("means.nc").time.dt.year.values.tolist() == years


@pytest.mark.parametrize(
    "years",
    [(2010, 2005), [2005, 2007, 2010], [], (-5, 5), (2005.5, 2010), "2005", True, range(0, 9, 2)],
)
def test_refusals_name_the_keyword(annual, years):
    with pytest.raises(EmulatorError, match=r"--baseline \(baseline=\) takes consecutive years"):
        annual.forced(run="high", baseline=years)


@pytest.mark.parametrize("months", [1, 12])
@pytest.mark.parametrize("calendar", CALENDARS)
@pytest.mark.parametrize("years", [range(1, 6), range(1499, 1702), range(1999, 2102)])
def test_steps_are_as_long_as_cftime_has_them(years, calendar, months):
    starts = [(year, month + 1) for year in years for month in range(months)] + [(years.stop, 1)]
    dates = [cftime.datetime(*start, 1, calendar=calendar) for start in starts]
    edges, units = step_edges(years, months, calendar)
    np.testing.assert_array_equal(edges, cftime.date2num(dates, units, calendar))
