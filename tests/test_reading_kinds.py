"""Which variables are bounded, and what happens to values past their bounds."""

import numpy as np
import pytest
from commands import run as command
from netcdf_fixtures import changed, make_run, write
from numpy.testing import assert_array_equal
from understood import read

from emulator import EmulatorError

RUN = make_run(years=range(2000, 2060))[["tas"]]
SHARE = np.random.default_rng(0).uniform(0, 1, RUN.tas.shape).astype("f4")


def beside_tas(name, values, units, run=RUN, **attrs):
    return run.assign({name: (run.tas.dims, values, {"units": units, **attrs})})


def kind_of(run, **options):
    return list(read(run, **options).kinds.values())[1]


@pytest.mark.parametrize(
    ("name", "standard_name", "units", "size", "expected"),
    [
        ("hurs", "", "%", 100, "bounded, 0 to 100"),
        ("hursAdjust", "", "percent", 60, "bounded, 0 to 100"),
        ("tcc", "", "(0 - 1)", 1, "bounded, 0 to 1"),
        ("x", "sea_ice_area_fraction", "1", 1, "bounded, 0 to 1"),
        ("siconc", "", "", 90, "bounded, 0 to 100"),
        ("burntFractionAll", "", "%", 5, "bounded, 0 to 100"),
        ("evap_fraction", "", "1", 3, "ratio"),
        ("snw", "", "kg m-2", 300, "bounded, 0 to inf"),
        ("x", "sea_ice_thickness", "m", 4, "bounded, 0 to inf"),
        ("rh", "", "kg m-2 s-1", 1e-8, "ratio"),  # heterotrophic respiration
        ("huss", "", "1", 0.02, "ratio"),
    ],
)
def test_kinds_are_known_by_name_and_units(name, standard_name, units, size, expected):
    assert kind_of(beside_tas(name, size * SHARE, units, standard_name=standard_name)) == expected


def test_an_unknown_variable_is_bounded_if_it_vanishes_with_warming():
    warming = np.linspace(0, 4, 60)[:, None, None]
    run = changed(RUN, "tas", RUN.tas + warming)
    vanishing = np.maximum(2 + SHARE - warming, 0)
    assert kind_of(beside_tas("frost", vanishing, "days", run)) == "bounded, 0 to inf"
    assert kind_of(beside_tas("storms", np.maximum(SHARE - 0.5, 0), "days", run)) == "ratio"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("bounded", "bounded, 0 to inf"),
        ((-1, 9), "bounded, -1 to 9"),
        ([0, None], "bounded, 0 to inf"),
        ("0:inf", "bounded, 0 to inf"),
        (":7.5", "bounded, -inf to 7.5"),
        ("additive", "additive"),
    ],
)
def test_kinds_by_hand(given, expected):
    assert kind_of(beside_tas("lai", 7 * SHARE, "m2/m2"), kinds={"lai": given}) == expected


@pytest.mark.parametrize("given", [(1, 0), "0-100", (0, 1, 2), 5, ":", (np.nan, 1)])
def test_senseless_bounds_are_refused(given):
    with pytest.raises(EmulatorError, match="--kinds"):
        kind_of(beside_tas("lai", SHARE, "1"), kinds={"lai": given})


def test_bounds_as_a_flag(tmp_path):
    path = write(beside_tas("lai", 7 * SHARE, "1"), tmp_path / "lai.nc")
    assert "bounded, -1 to 8" in command("train --dry-run --kinds lai=-1:8", path)


@pytest.mark.parametrize(("name", "top"), [("siconc", 103), ("hurs", 140)])
def test_values_a_little_past_a_bound_are_clipped(name, top):
    values = (top + 1) * SHARE - 1
    found = read(beside_tas(name, values, "%"))
    assert_array_equal(found.values[:, 1].ravel(), np.clip(values, 0, 100).ravel())
    assert found.noted(name, "above 100")
    assert found.noted(name, "below 0")


def test_values_far_past_a_bound_are_refused_with_remedies_that_work(tmp_path):
    path = write(beside_tas("clt", 100 * SHARE, "1"), tmp_path / "cloud.nc")
    with pytest.raises(EmulatorError, match=r"cloud.nc: clt runs from .* units .1.*--units"):
        read(path)
    assert kind_of(path, units={"clt": "%"}) == "bounded, 0 to 100"
    assert kind_of(path, kinds={"clt": "0:100"}) == "bounded, 0 to 100"


def test_a_variable_negative_only_by_round_off_is_not_additive():
    runoff = np.where(SHARE < 0.2, -1e-9, SHARE)
    found = read(beside_tas("runoff", runoff, "mm/day"))
    assert (found.kinds["runoff"], found.values.min()) == ("ratio", 0)
    assert kind_of(beside_tas("runoff", SHARE - 0.1, "mm/day")) == "additive"
