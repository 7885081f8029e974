"""Unlike runs are neither pooled nor joined: by what the files say, and by what they hold."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from netcdf_fixtures import anonymous, changed, make_run, matrix, write
from numpy.testing import assert_array_equal
from understood import read

import emulator
from emulator import EmulatorError

PAST = make_run("historical", years=range(1985, 2015))
HIGH = make_run("ssp585", years=range(2015, 2050))
LOW = make_run("ssp126", years=range(2015, 2050))
OVERSHOOT = make_run("ssp534-over", years=range(2040, 2050))
BIAS = 5 * np.random.default_rng(0).standard_normal((4, 6)).astype("f4")


def values_by_run(found):
    return {name: found.values[rows] for name, rows in found.samples.items()}


def one_after_another(*runs):
    return np.concatenate([matrix(run) for run in runs])


def along(dim, labels, **coords):
    members = xr.concat([anonymous(HIGH), anonymous(LOW)], dim)
    return members.assign_coords({dim: labels} | {key: (dim, v) for key, v in coords.items()})


@pytest.mark.parametrize(
    ("key", "what"),
    [
        ("driving_model_id", "driving"),
        ("driving_source_id", "driving"),
        ("source_id", "climate"),
        ("impact_model", "impact"),
    ],
)
def test_any_part_of_a_model_that_differs_is_refused(key, what):
    with pytest.raises(EmulatorError, match=f"different {what} models: A-1 .*B-2"):
        read([PAST.assign_attrs({key: "A-1"}), HIGH.assign_attrs({key: "B-2"})])
    read([PAST.assign_attrs({key: "A-1"}), HIGH.assign_attrs({key: "a_1"})])


@pytest.mark.parametrize("tail", ["{}_v1_mon", "Institute_{}_v1-r1_mon"])
def test_regional_models_are_told_by_cordex_file_names(tail, tmp_path):
    def path(run, regional):
        name = f"tas_EUR-11_GCM-A_{run.experiment_id}_r1i1p1_{tail.format(regional)}.nc"
        return write(anonymous(run), tmp_path / name)

    found = read([path(PAST, "RCA4"), path(HIGH, "RCA4")])
    assert found.summary["Climate model"] == ["RCA4 driven by GCM-A"]
    with pytest.raises(EmulatorError, match=r"climate models: RCA4 .*REMO"):
        read([path(PAST, "RCA4"), path(HIGH, "REMO")])


@pytest.mark.parametrize(
    "members",
    [
        along("member", ["a", "b"], gcm_model=["GCM-A", "GCM-B"]),
        along("member", ["a", "b"], source_id=["GCM-A", "GCM-B"]).assign_attrs(source_id="GCM-A"),
        along("member", ["Inst_GCM-A_r1i1p1", "Inst_GCM-B_r1i1p1"]),
        along("model", ["GCM-A", "GCM-B"]),
    ],
)
def test_models_along_a_dimension_are_refused(members, tmp_path):
    as_characters = write(members, tmp_path / "old.nc", format="NETCDF3_CLASSIC")
    for source in (members, as_characters):
        with pytest.raises(EmulatorError, match=r"different \w+ models: .*GCM-A.*GCM-B"):
            read(source)


@pytest.mark.parametrize(
    "labels",
    [
        ["GCM-A_ssp585_r1i1p1f1", "GCM-A_ssp126_r2i1p1f1"],
        ["s1960-r1i1p1f1", "s1961-r1i1p1f1"],
        ["high_r1i1p1f1", "low_r1i1p1f1"],
    ],
)
def test_members_of_one_model_are_not_taken_for_several(labels):
    assert len(read(along("member", labels)).runs) == 2


def test_physics_versions_are_refused():
    with pytest.raises(EmulatorError, match=r"physics versions.*p1 .*p3 "):
        read([HIGH, make_run(member="r1i1p3f1")])
    with pytest.raises(EmulatorError, match="physics versions"):
        read(along("member_id", ["r1i1p1f1", "r1i1p2f1"]))


@pytest.mark.parametrize("parent", [None, "ssp585", "historical"])
def test_an_overshoot_branches_from_its_scenario(parent):
    overshoot = OVERSHOOT.assign_attrs({"parent_experiment_id": parent} if parent else {})
    found = read([overshoot, PAST, HIGH])
    runs = values_by_run(found)
    assert list(runs) == ["ssp534-over_r1i1p1f1", "ssp585_r1i1p1f1"]
    before = HIGH.isel(time=slice(25))
    assert_array_equal(runs["ssp534-over_r1i1p1f1"], one_after_another(PAST, before, OVERSHOOT))
    assert_array_equal(runs["ssp585_r1i1p1f1"], one_after_another(PAST, HIGH))
    assert (len(found.values), found.notes) == (30 + 35 + 10, [])


def test_a_branching_run_takes_the_global_mean_of_each_of_its_parents(tmp_path):
    for level, run in enumerate([PAST, HIGH, OVERSHOOT]):
        years = int(run.time.units[11:15]) + np.arange(run.time.size)
        series = pd.Series(287.0 + level, years)
        series.to_csv(tmp_path / f"{run.experiment_id}.csv", index_label="year", header=["tas"])
    found = read([PAST, HIGH, OVERSHOOT], global_mean=f"{tmp_path}/*.csv")
    assert_array_equal(found.global_mean, np.repeat([287, 288, 289], [30, 25, 10]))


def test_a_scenario_continues_the_parent_that_it_names():
    other = make_run("hist-bgc", "r2i1p1f1", range(1985, 2015))
    child = HIGH.assign_attrs(parent_experiment_id="hist-bgc", parent_variant_label="r2i1p1f1")
    runs = values_by_run(read([PAST, other, child]))
    assert list(runs) == ["historical_r1i1p1f1", "ssp585_r1i1p1f1"]
    assert_array_equal(runs["ssp585_r1i1p1f1"], one_after_another(other, HIGH))


@pytest.mark.parametrize(
    ("child", "absent"),
    [
        (OVERSHOOT, "ssp585_r1i1p1f1"),
        (HIGH.assign_attrs(parent_variant_label="r9i1p1f1"), "historical_r9i1p1f1"),
        (HIGH.assign_attrs(parent_experiment_id="esm-hist"), "esm-hist_r1i1p1f1"),
    ],
)
def test_a_scenario_without_its_parent_stands_alone(child, absent):
    found = read([PAST, child])
    assert list(map(len, found.runs.values())) == [30, child.time.size]
    assert found.noted("stands alone", absent)


def test_a_control_run_is_never_joined_to_its_children():
    control = make_run("piControl", years=range(1970, 1995))
    abrupt = make_run("abrupt-4xCO2", years=range(1980, 1995))
    children = [run.assign_attrs(parent_experiment_id="piControl") for run in (PAST, abrupt)]
    assert list(map(len, read([control, *children]).runs.values())) == [15, 30, 25]


@pytest.mark.parametrize(("bias", "start"), [(BIAS, 2015), (4, 2015), (BIAS, 1)])
def test_runs_with_unlike_climates_are_refused(bias, start):
    warming = np.linspace(0, 5, 35, dtype="f4")[:, None, None]
    first, second = (make_run(name, years=range(start, start + 35)) for name in "ac")
    first = changed(first, "tas", first.tas + warming)
    read([first, changed(second, "tas", second.tas + warming)])
    with pytest.raises(EmulatorError, match="a_r1i1p1f1 and c_r1i1p1f1 have different climates"):
        read([first, changed(second, "tas", second.tas + warming + bias)])


def test_scenarios_that_only_warm_differently_pass():
    pattern = np.linspace(0.5, 3, 24).reshape(4, 6)
    warming = np.linspace(0, 1, 35)[:, None, None] * pattern
    read([LOW, changed(HIGH, "tas", HIGH.tas + 10 * warming)])


@pytest.mark.parametrize("bias", [BIAS, 5])
def test_a_jump_where_files_were_joined_is_refused(bias, tmp_path):
    write(PAST, tmp_path / "past.nc")
    write(changed(HIGH, "tas", HIGH.tas + np.float32(bias)), tmp_path / "future.nc")
    with pytest.raises(EmulatorError, match=r"ssp585_r1i1p1f1, tas jumps in 2015.*future.nc fol"):
        read(tmp_path)
    assert "Accepted       unlike-runs" in repr(emulator.train(tmp_path, accept="unlike-runs"))


def test_our_own_output_is_skipped_unless_it_is_named(tmp_path):
    write(HIGH, tmp_path / "esm.nc")
    emu = emulator.train(HIGH)
    emu.write(tmp_path / "out", emu.runs["ssp585_r1i1p1f1"], members=1, seed=1)
    for search in (tmp_path, f"{tmp_path}/**/*.nc"):
        found = read(search)
        assert found.summary["Files"] == ["esm.nc"]
        assert found.noted("member_0000.nc", "skipped")
    assert read(tmp_path / "out").summary["Files"] == ["member_0000.nc"]
    assert len(read([tmp_path, tmp_path / "out" / "member_0000.nc"]).runs) == 2


def test_messages_tell_files_and_datasets_apart(tmp_path):
    other = LOW.assign_attrs(HIGH.attrs)
    write(HIGH, tmp_path / "v1" / "gn" / "tas.nc")
    write(other, tmp_path / "v2" / "gn" / "tas.nc")
    with pytest.raises(EmulatorError, match=r"^v1/gn/tas.nc and v2/gn/tas.nc both hold"):
        read(tmp_path)
    with pytest.raises(EmulatorError, match=r"\(number 1\) and .* \(number 2\) both hold"):
        read([HIGH, other])
