"""Files as users have them, each against a direct reading with netCDF4."""

from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from netcdf_fixtures import time_axis
from numpy.testing import assert_allclose, assert_array_equal
from shared_data import SHARED, needs_shared
from understood import read, read_regional

from emulator import EmulatorError, EmulatorWarning

ORDINARY = SHARED / "data" / "ordinary"
WARMING = pd.Series(np.linspace(286.5, 288, 200), range(1850, 2050))


def stored(pattern, name):
    with netCDF4.Dataset(next(ORDINARY.glob(pattern))) as file:
        return np.ma.filled(file[name][:], np.nan)


def regional(pattern):
    with pytest.warns(EmulatorWarning, match="not the global mean"):
        return read(ORDINARY / pattern)


def test_two_met_office_runs_share_140_years():
    folder = Path(pytest.importorskip("iris_sample_data").path)
    found = read_regional(folder / "*_north_america.nc")
    assert list(found.runs) == ["A1B", "E1"]
    assert (found.spans, found.calendar) == ([(1860, 2099)] * 2, "360_day")
    assert found.values.shape == (340, 1, 1, 37 * 49)


@needs_shared
def test_ipsl():
    found = read(SHARED / "data" / "ipsl")
    assert (found.values.shape, found.spans) == ((588, 1, 1, 400), [(1850, 2100)] * 3)
    assert found.true_global_mean and found.notes == []


@needs_shared
@pytest.mark.parametrize(
    ("folder", "shape"), [("cesm2-annual", (340, 2, 1, 3456)), ("cesm2-monthly", (340, 2, 12, 864))]
)
def test_cesm2(folder, shape):
    found = read(SHARED / "data" / folder)
    assert (found.values.shape, found.spans) == (shape, [(2015, 2099)] * 4)
    assert found.true_global_mean and found.notes == []


@needs_shared
def test_the_global_mean_gives_fldgens_pattern():
    found = read(SHARED / "data" / "cesm2-annual" / "tas_*_r1i1p1f1_*")
    mean = np.concatenate(list(found.runs.values()))
    slope = np.polyfit(mean, found.values[:, 0, 0].astype("f8"), 1)[0]
    pattern = pd.read_csv(SHARED / "skill" / "fldgen_pattern.csv").sort_values(["lat", "lon"])
    assert_allclose(slope, pattern.slope, atol=1e-6)


@needs_shared
def test_hadgem_pieces():
    found = regional("tas_Amon_HadGEM2-ES_*")
    assert (found.spans, found.calendar) == ([(2006, 2123)], "360_day")
    assert_array_equal(found.values[93, 0, 11], stored("*208012-209912.nc", "tas")[-1].ravel())
    assert_array_equal(found.values[94, 0, 0], stored("*209912-212411.nc", "tas")[1].ravel())
    assert found.noted("partial years 2005, 2124") and found.noted("2099-12", "earlier")


@needs_shared
def test_cesm_stamped_at_the_end():
    found = regional("cesm.*")
    assert found.spans == [(1600, 2005)]
    assert list(found.kinds.items())[1] == ("PRECL", "ratio")
    seasons = found.values[:, 0].mean((0, 2), "f8")
    assert seasons.argmin() == 0 and seasons[0] == pytest.approx(274.5, abs=0.05)


@needs_shared
def test_histalp_months_since():
    found = regional("HISTALP_*")
    assert found.spans == [(1780, 2014)]
    assert found.units == {"T_2M": "degC"}
    assert_array_equal(found.values.ravel(), stored("HISTALP_*", "T_2M").ravel())


@needs_shared
def test_cera_members():
    found = regional("sel_cera-20c_*")
    assert found.spans == [(1901, 2010)] * 10
    for column, (pattern, name) in enumerate([("*_t2m_*", "t2m"), ("*_pcp_*", "tp")]):
        member = found.values[list(found.samples.values())[7], column]
        assert_allclose(member.ravel(), stored(pattern, name)[:, 7].ravel(), 1e-6, 1e-9)


@needs_shared
def test_lpjml_yields():
    with pytest.raises(EmulatorError, match="global_mean"):
        read(ORDINARY / "lpjml_*")
    found = read(ORDINARY / "lpjml_*", global_mean=WARMING)
    assert (found.values.shape, found.spans) == ((145, 1, 1, 902), [(1861, 2005)])
    assert found.kinds == {"yield": "ratio"} and "standard_name" not in found.data["yield"].attrs
    assert_array_equal(found.data["yield"], stored("lpjml_*", "yield"))


@needs_shared
def test_daily_rain_with_time_last():
    with pytest.raises(EmulatorError, match="global_mean"):
        read(ORDINARY / "pr_sim-hist_*")
    found = read(ORDINARY / "pr_sim-hist_*", global_mean=WARMING)
    assert found.spans == [(1979, 2014)] and found.noted("averaged to months")
    february = stored("pr_sim-hist_*", "pr")[..., 396:425].mean(-1, "f8")  # of 1980, a leap year
    assert_allclose(found.values[1, 0, 1], february.T.ravel(), 1e-6)


@needs_shared
@pytest.mark.parametrize(
    ("pattern", "name", "shape"),
    [("tas_Amon_ICON-*", "tas", (20_480,)), ("small_rotPole_*", "pr", (190, 174))],
)
def test_other_grids_are_refused_only_for_their_length(pattern, name, shape):
    with pytest.raises(EmulatorError, match=r"too short.*10 years"):
        read(ORDINARY / pattern)
    with xr.open_dataset(next(ORDINARY.glob(pattern)), decode_cf=False) as short:
        longer = short.drop_vars("time_bnds").isel(time=[0] * 10).load()
    longer = longer.assign_coords(time=time_axis(range(2000, 2010)).time)
    longer[name].values = np.abs(longer[name].values)
    found = read(longer, global_mean=WARMING if name == "pr" else None)
    assert found.data[name].shape[1:] == shape
    assert found.grid.area.sum() == pytest.approx(4 * np.pi if name == "tas" else 0.477, 0.01)
