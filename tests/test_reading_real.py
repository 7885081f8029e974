"""Files as users have them, each against a direct reading with netCDF4."""

from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from netcdf_fixtures import noted, time_axis
from numpy.testing import assert_allclose, assert_array_equal
from shared_data import SHARED, needs_shared

from emulator.core.messages import EmulatorError, EmulatorWarning
from emulator.model.reading import read_samples

ORDINARY = SHARED / "data" / "ordinary"
WARMING = pd.Series(np.linspace(286.5, 288, 200), range(1850, 2050))


def stored(pattern, name):
    with netCDF4.Dataset(next(ORDINARY.glob(pattern))) as file:
        return np.ma.filled(file[name][:], np.nan)


def regional(pattern):
    with pytest.warns(EmulatorWarning, match="not the global mean"):
        return read_samples(ORDINARY / pattern)


def spans(samples):
    return [(run.years[0], run.years[-1]) for run in samples.runs]


def test_two_met_office_runs_share_140_years():
    folder = Path(pytest.importorskip("iris_sample_data").path)
    samples = read_samples(folder / "*_north_america.nc", held_out=True)
    assert [run.name for run in samples.runs] == ["A1B", "E1"]
    assert (spans(samples), samples.calendar) == ([(1860, 2099)] * 2, "360_day")
    assert samples.values.shape == (340, 1, 1, 37 * 49)


@needs_shared
def test_ipsl():
    samples = read_samples(SHARED / "data" / "ipsl")
    assert (samples.values.shape, spans(samples)) == ((588, 1, 1, 400), [(1850, 2100)] * 3)
    assert samples.true_global_mean and samples.notes == ()


@needs_shared
@pytest.mark.parametrize(
    ("folder", "shape"), [("cesm2-annual", (340, 2, 1, 3456)), ("cesm2-monthly", (340, 2, 12, 864))]
)
def test_cesm2(folder, shape):
    samples = read_samples(SHARED / "data" / folder)
    assert (samples.values.shape, spans(samples)) == (shape, [(2015, 2099)] * 4)
    assert samples.true_global_mean and samples.notes == ()


@needs_shared
def test_the_global_mean_gives_fldgens_pattern():
    samples = read_samples(SHARED / "data" / "cesm2-annual" / "tas_*_r1i1p1f1_*")
    mean = np.concatenate([run.global_mean for run in samples.runs])
    slope = np.polyfit(mean, samples.values[:, 0, 0].astype("f8"), 1)[0]
    pattern = pd.read_csv(SHARED / "skill" / "fldgen_pattern.csv").sort_values(["lat", "lon"])
    assert_allclose(slope, pattern.slope, atol=1e-6)


@needs_shared
def test_hadgem_pieces():
    samples = regional("tas_Amon_HadGEM2-ES_*")
    assert (spans(samples), samples.calendar) == ([(2006, 2123)], "360_day")
    assert_array_equal(samples.values[93, 0, 11], stored("*208012-209912.nc", "tas")[-1].ravel())
    assert_array_equal(samples.values[94, 0, 0], stored("*209912-212411.nc", "tas")[1].ravel())
    assert noted(samples, "partial years 2005, 2124") and noted(samples, "2099-12", "earlier")


@needs_shared
def test_cesm_stamped_at_the_end():
    samples = regional("cesm.*")
    assert spans(samples) == [(1600, 2005)]
    assert [(v.name, v.kind.name) for v in samples.variables][1] == ("PRECL", "ratio")
    seasons = samples.values[:, 0].mean((0, 2), "f8")
    assert seasons.argmin() == 0 and seasons[0] == pytest.approx(274.5, abs=0.05)


@needs_shared
def test_histalp_months_since():
    samples = regional("HISTALP_*")
    assert spans(samples) == [(1780, 2014)]
    assert [(v.name, v.units) for v in samples.variables] == [("T_2M", "degC")]
    assert_array_equal(samples.values.ravel(), stored("HISTALP_*", "T_2M").ravel())


@needs_shared
def test_cera_members():
    samples = regional("sel_cera-20c_*")
    assert spans(samples) == [(1901, 2010)] * 10
    for column, (pattern, name) in enumerate([("*_t2m_*", "t2m"), ("*_pcp_*", "tp")]):
        member = samples.values[samples.runs[7].samples, column]
        assert_allclose(member.ravel(), stored(pattern, name)[:, 7].ravel(), 1e-6, 1e-9)


@needs_shared
def test_lpjml_yields():
    with pytest.raises(EmulatorError, match="global_mean"):
        read_samples(ORDINARY / "lpjml_*")
    samples = read_samples(ORDINARY / "lpjml_*", global_mean=WARMING)
    assert (samples.values.shape, spans(samples)) == ((145, 1, 1, 902), [(1861, 2005)])
    assert (samples.variables[0].kind.name, samples.variables[0].standard_name) == ("ratio", "")
    assert_array_equal(samples.grid.scatter(samples.values[:, 0, 0]), stored("lpjml_*", "yield"))


@needs_shared
def test_daily_rain_with_time_last():
    with pytest.raises(EmulatorError, match="global_mean"):
        read_samples(ORDINARY / "pr_sim-hist_*")
    samples = read_samples(ORDINARY / "pr_sim-hist_*", global_mean=WARMING)
    assert spans(samples) == [(1979, 2014)] and noted(samples, "averaged to months")
    february = stored("pr_sim-hist_*", "pr")[..., 396:425].mean(-1, "f8")  # of 1980, a leap year
    assert_allclose(samples.values[1, 0, 1], february.T.ravel(), 1e-6)


@needs_shared
@pytest.mark.parametrize(
    ("pattern", "name", "shape"),
    [("tas_Amon_ICON-*", "tas", (20_480,)), ("small_rotPole_*", "pr", (190, 174))],
)
def test_other_grids_are_refused_only_for_their_length(pattern, name, shape):
    with pytest.raises(EmulatorError, match=r"too short.*10 years"):
        read_samples(ORDINARY / pattern)
    with xr.open_dataset(next(ORDINARY.glob(pattern)), decode_cf=False) as short:
        longer = short.drop_vars("time_bnds").isel(time=[0] * 10).load()
    longer = longer.assign_coords(time=time_axis(range(2000, 2010)).time)
    longer[name].values = np.abs(longer[name].values)
    samples = read_samples(longer, global_mean=WARMING if name == "pr" else None)
    assert samples.grid.shape == shape
    assert samples.grid.area.sum() == pytest.approx(4 * np.pi if name == "tas" else 0.477, 0.01)
