"""The ways in which a user can give a span of years."""

import cftime
import numpy as np
import pytest
import xarray as xr

from emulator.core.calendars import CALENDARS, step_edges
from emulator.core.messages import EmulatorError
from emulator.core.years import parse_span, year_range

SPAN = range(2005, 2011)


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
def test_every_spelling_gives_the_same_years(years):
    assert year_range(years) == SPAN


def test_one_year():
    assert year_range(2005) == year_range([2005, 2005]) == parse_span("2005") == range(2005, 2006)
    assert parse_span(" 2005 – 2010") == SPAN


@pytest.mark.parametrize(
    "years",
    [(2010, 2005), [2005, 2007, 2010], [], (-5, 5), (2005.5, 2010), "2005", True, range(0, 9, 2)],
)
def test_refusals_name_the_keyword(years):
    with pytest.raises(EmulatorError, match=r"--baseline \(baseline=\) takes consecutive years"):
        year_range(years, "baseline")


@pytest.mark.parametrize("months", [1, 12])
@pytest.mark.parametrize("calendar", CALENDARS)
@pytest.mark.parametrize("years", [range(1, 6), range(1499, 1702), range(1999, 2102)])
def test_steps_are_as_long_as_cftime_has_them(years, calendar, months):
    starts = [(year, month + 1) for year in years for month in range(months)] + [(years.stop, 1)]
    dates = [cftime.datetime(*start, 1, calendar=calendar) for start in starts]
    edges, units = step_edges(years, months, calendar)
    np.testing.assert_array_equal(edges, cftime.date2num(dates, units, calendar))
