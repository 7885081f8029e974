import logging

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import run as command
from netcdf_fixtures import anonymous, area_mean, make_run, matrix, write
from numpy.testing import assert_allclose, assert_array_equal
from understood import read, read_regional

import emulator
from emulator import EmulatorError, EmulatorWarning

HISTORY = make_run("historical", years=range(2000, 2015))
LOW, HIGH = make_run("ssp126"), make_run("ssp585", years=range(2015, 2031))
ALL = np.concatenate([matrix(run) for run in (HISTORY, LOW, HIGH)])
NAMES = ["ssp126_r1i1p1f1", "ssp585_r1i1p1f1"]


def names(found):
    return list(found.runs)


def joined(*runs):
    """One run of consecutive pieces, under the last one's name."""
    return xr.concat([xr.decode_cf(run) for run in runs], "time").assign_attrs(runs[-1].attrs)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "set [1]"
    for run in (HISTORY, LOW, HIGH):
        for name in ("tas", "pr"):
            path = folder / name / f"{name}_Ayr_Toy-ESM_{run.experiment_id}_r1i1p1f1_gn.nc"
            write(anonymous(run[[name]]), path)
    (folder / "README.txt").write_text("not data")
    return folder


@pytest.mark.parametrize("threads", [1, 3])
def test_a_history_leads_into_each_scenario_and_counts_once(folder, threads, monkeypatch):
    monkeypatch.setattr("emulator.io.runs.fields.BLOCK_VALUES", 24 * 4)
    found = read(folder, threads=threads)
    assert (names(found), found.summary["Climate model"], found.notes) == (NAMES, ["Toy-ESM"], [])
    assert_array_equal(found.values, ALL)
    assert_array_equal(found.runs[NAMES[1]].year, range(2000, 2031))
    assert_array_equal(found.samples[NAMES[1]], [*range(15), *range(27, 43)])
    assert_allclose(found.runs[NAMES[1]], area_mean(joined(HISTORY, HIGH)))
    files = sorted(path.name for path in folder.rglob("*.nc"))
    assert found.summary["Files"] == [", ".join(files[:4]) + " and 2 more"]


def test_the_description(folder):
    assert command("train --dry-run", folder).splitlines() == [
        "Model      Toy-ESM",
        "Runs       ssp126_r1i1p1f1  2000-2026  27 years, 15 shared",
        "           ssp585_r1i1p1f1  2000-2030  31 years, 15 shared",
        "Samples    43 distinct years, 15 of them shared by runs",
        "Time       annual, noleap calendar",
        "Variables  tas (K, additive)",
        "           pr (kg m-2 s-1, ratio)",
        "Cells      24 of 4 lat x 6 lon",
        "Predictor  global mean",
    ]


def test_order_and_repeats_do_not_matter(folder):
    paths = sorted(folder.rglob("*.nc"), reverse=True)
    found = read([*paths, str(paths[0]), folder / "tas" / ".." / "pr"])
    assert_array_equal(found.values, ALL)
    assert found.notes == []


def test_a_history_repeated_in_each_file_counts_once_unless_a_variable_differs():
    low, high = joined(HISTORY, LOW), joined(HISTORY, HIGH)
    assert_array_equal(read([high, low]).values, ALL)
    high.pr[3, 2, 1] += 1e-9
    assert_array_equal(read([high, low]).samples[NAMES[1]][2:5], [2, 27, 4])


def test_a_history_leads_only_into_its_own_members_scenarios():
    runs = [HISTORY, make_run(member="r2i1p1f1"), make_run("piControl", years=range(1, 13))]
    expected = ["historical_r1i1p1f1", "piControl_r1i1p1f1", "ssp585_r2i1p1f1"]
    assert names(read(runs)) == expected


def test_a_scenario_takes_over_from_an_extended_history(caplog):
    history = make_run("historical", years=range(2000, 2020))
    with caplog.at_level(logging.WARNING, "emulator"):
        found = read([history, LOW])
    assert_array_equal(found.values, np.concatenate([matrix(history)[:15], matrix(LOW)]))
    assert found.noted("used from 2015") and caplog.messages == found.summary["Notes"]


def test_a_gap_after_the_history_is_refused_unless_runs_are_grouped_by_hand():
    late = LOW.isel(time=slice(2, None))
    with pytest.raises(EmulatorError, match=r"2015 to 2016 is missing.*--run"):
        read([HISTORY, late])
    assert names(read({"past": HISTORY, "late": late})) == ["late", "past"]
    assert_array_equal(read({"b": [HIGH, HISTORY], "a": [HISTORY, LOW]}).values, ALL)


def test_member_and_scenario_dimensions():
    labels = xr.DataArray(["ssp585", "ssp126"], dims="scenario")
    run = xr.concat([HIGH.isel(time=slice(12)), LOW], labels).expand_dims(member_id=["r7i1p1f1"])
    found = read(anonymous(run))
    assert names(found) == ["ssp126_r7i1p1f1", "ssp585_r7i1p1f1"]
    assert_array_equal(found.values, ALL[15:39])
    assert names(read({"mine": run})) == ["mine_ssp126", "mine_ssp585"]


@pytest.mark.parametrize(
    ("name", "attrs", "expected"),
    [
        ("tas_Amon_CanESM2_rcp45_r1i1p1_200601-210012.nc", {}, ("CanESM2", "rcp45", "r1i1p1")),
        ("tas_A_M_ssp534-over_r1i1p1f2_gn.nc", {}, ("M", "ssp534-over", "r1i1p1f2")),
        (
            "gfdl-esm4_r1i1p1f1_w5e5_ssp370_tas_global_daily_2015_2020.nc",
            {},
            ("gfdl-esm4", "ssp370", "r1i1p1f1"),
        ),
        ("pr_annual_ipsl-cm5a-lr_rcp8p5_186101-209912.nc", {}, ("ipsl-cm5a-lr", "rcp85", "")),
        ("tas_1850-2014_hist_mean.nc", {}, ("", "historical", "")),
        ("tas_hist-nat.nc", {}, ("", "hist-nat", "")),
        ("joined_ssp585.nc", {"experiment_id": "historical"}, ("", "ssp585", "")),
        (
            "x.nc",
            {"model_id": "M", "experiment": "RCP8.5", "realization": 2}
            | {"initialization_method": 1, "physics_version": 3},
            ("M", "rcp85", "r2i1p3"),
        ),
    ],
)
def test_identities(name, attrs, expected, tmp_path):
    esm, experiment, member = expected
    found = read(write(anonymous(LOW).assign_attrs(attrs), tmp_path / name))
    assert found.summary["Climate model"] == [esm or "not named"]
    assert names(found) == [f"{experiment}_{member}" if member else experiment]


@pytest.mark.parametrize("pattern", ["{name}_{run}_2015-2030.nc", "{run}/{name}.nc"])
def test_files_without_labels_are_grouped_by_name_or_folder(pattern, tmp_path):
    for label, run in (("cool", LOW), ("warm", HIGH)):
        for name in ("tas", "pr"):
            write(anonymous(run[[name]]), tmp_path / pattern.format(name=name, run=label))
    found = read(f"{tmp_path}/**/*.nc")
    assert names(found) == ["cool", "warm"]
    assert_array_equal(found.values, ALL[15:])


def test_datasets_without_labels_give_the_same_in_any_order():
    runs = [anonymous(LOW), anonymous(HIGH)]
    forward, backward = read(runs), read(runs[::-1])
    assert names(forward) == names(backward) and len(forward.values) == 28
    assert_array_equal(forward.values, backward.values)


def test_the_users_objects_are_not_changed():
    run = LOW.copy(deep=True)
    run.pr[0, 0, 0] = -1e-13
    before = run.copy(deep=True)
    read(run).grid.coords["lat"].values[:] = 0
    xr.testing.assert_identical(run, before)
    assert_array_equal(read([run.tas, LOW.pr]).values, matrix(LOW))


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_stores(version, tmp_path):
    pytest.importorskip("zarr")
    run = LOW.where(LOW.lon > 0)
    encoding = {"tas": {"_FillValue": -999.0}}
    run.to_zarr(tmp_path / "run.zarr", zarr_format=version, consolidated=False, encoding=encoding)
    found = read_regional(tmp_path)
    assert_array_equal(found.values, matrix(LOW.isel(lon=slice(1, None))))


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ([LOW, HIGH.assign_attrs(source_id="Other")], "different climate models: Other.*Toy-ESM"),
        ([LOW, HIGH[["tas"]]], "Run ssp585_r1i1p1f1 .* has no pr.*--variables"),
        ([LOW, HISTORY[["tas"]]], "history of run ssp126_r1i1p1f1 .* has no pr"),
        ([LOW, HIGH.assign_attrs(LOW.attrs)], "different values.*--run"),
        ("no/such/*.nc", "No file or folder matches"),
        ([], "empty list"),
        (7, "not int"),
    ],
)
def test_refusals(sources, message):
    with pytest.raises(EmulatorError, match=message):
        read(sources)


def test_variables_are_cut_to_their_common_years():
    found = read([HIGH[["tas"]], HIGH[["pr"]].isel(time=slice(2, 14))])
    assert_array_equal(found.values, matrix(HIGH)[2:14])
    assert found.noted("kept only 2017-2028")


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF4"])
@pytest.mark.parametrize("share", [0, 0.6])
def test_files_that_were_cut_short_are_refused(form, share, tmp_path):
    path = write(make_run(step="month"), tmp_path / "cut.nc", format=form)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(EmulatorError, match=r"cut\.nc cannot be read"):
        read(path)


def test_too_much_is_refused(monkeypatch):
    monkeypatch.setattr("emulator.io.runs.matrix.MOST_SAMPLES", 40)
    with pytest.raises(EmulatorError, match="41 or more distinct years, and the limit is 40"):
        read([HISTORY, LOW, HIGH])
    monkeypatch.setattr("emulator.core.threads.available_memory", lambda: 4000)
    monkeypatch.setattr("emulator.io.runs.reader.Reader.block", None)  # nothing is read
    with pytest.raises(EmulatorError, match=r"needs 5.2 kB.*--frequency annual"):
        read(HIGH)


REGION = [run.isel(lat=[2, 3], lon=[0, 1]) for run in (HISTORY, LOW, HIGH)]
TRUE = {
    name: pd.Series(area_mean(joined(HISTORY, run)), range(2000, 2015 + run.time.size))
    for name, run in zip(NAMES, (LOW, HIGH), strict=True)
}


def assert_true_means(found):
    assert found.true_global_mean
    for name, mean in found.runs.items():
        assert_allclose(mean, TRUE[name], rtol=1e-9)


def test_global_means_by_run():
    celsius = {name: series - 273.15 for name, series in TRUE.items()}
    assert_true_means(read(REGION, global_mean=celsius))


def test_global_means_as_files_named_after_the_runs(tmp_path):
    np.savetxt(tmp_path / "tas_annual_Toy_ssp126_r1i1p1f1.txt", TRUE[NAMES[0]])
    TRUE[NAMES[1]].to_csv(tmp_path / "gmt_ssp585.csv", index_label="year", header=["tas"])
    assert_true_means(read(REGION, global_mean=sorted(tmp_path.iterdir())))


def test_global_means_with_the_history_apart(tmp_path):
    for run in (HISTORY, LOW, HIGH):
        mean = run.tas.isel(lat=[0], lon=[0]).copy(data=area_mean(run)[:, None, None])
        write(mean.to_dataset(), tmp_path / f"mean_{run.experiment_id}.nc")
    assert_true_means(read(REGION, global_mean=f"{tmp_path}/mean_*.nc"))


def test_global_means_from_global_fields(folder):
    rain = [run[["pr"]] for run in REGION]
    assert_true_means(read(rain, global_mean=folder / "tas"))
    with pytest.warns(EmulatorWarning, match="land or a region"):
        assert not read(rain, global_mean=REGION).true_global_mean


def test_one_global_mean_for_all_runs(tmp_path):
    series = TRUE[NAMES[1]]
    with pytest.raises(EmulatorError, match="unlike scenarios"):
        read(REGION, global_mean=series)
    found = read(REGION, global_mean=series, accept="shared-mean")
    assert_allclose(found.global_mean, series[:27])
    assert found.noted("every run")
    assert found.summary["Accepted"] == ["shared-mean"]
    series.to_csv(tmp_path / "ssp585.csv", index_label="year", header=["tas"])
    with pytest.raises(EmulatorError, match="of ssp585, and not of run ssp126_r1i1p1f1"):
        read(REGION, global_mean=tmp_path / "ssp585.csv")


def test_unusable_global_means(tmp_path):
    for name in "ab":
        np.savetxt(tmp_path / f"{name}.txt", TRUE[NAMES[0]])
    refusals = [
        (TRUE[NAMES[1]] - 287, "anomalies"),
        (TRUE[NAMES[0]], "lacks 2027"),
        ({NAMES[0]: TRUE[NAMES[0]]}, "one series for each"),
        (tmp_path / "a.txt", "27 values and no years.*31 years"),
        (sorted(tmp_path.iterdir()), "RUN=FILE"),
    ]
    for global_mean, message in refusals:
        with pytest.raises(EmulatorError, match=message):
            read(REGION, global_mean=global_mean)


def test_runs_need_a_temperature_even_if_it_may_be_regional():
    assert not read_regional(REGION).true_global_mean
    with pytest.raises(EmulatorError, match="--global-mean"):
        read_regional(LOW[["pr"]])


def test_a_global_mean_as_plain_numbers():
    series = TRUE[NAMES[0]]
    for global_mean in (series.to_dict(), series.to_list(), series.to_numpy()):
        assert_true_means(read(REGION[:2], global_mean=global_mean))


def pieces_of_one_run():
    past = make_run("historical", years=range(2000, 2015))
    return past, make_run("ssp585", years=range(2015, 2030))


def test_a_catalogues_dict_is_joined_and_one_of_named_runs_is_not():
    past, future = pieces_of_one_run()
    keyed = {
        "CMIP.Lab.Toy-ESM.historical.Amon.gn": past,
        "ScenarioMIP.Lab.Toy-ESM.ssp585.Amon.gn": future,
    }
    assert emulator.train(keyed).hash == emulator.train([past, future]).hash
    named = {"historical": past, "ssp585": future}
    assert list(emulator.train(named).runs) == ["historical", "ssp585"]


def test_a_tree_is_read_by_its_attributes_or_else_by_its_paths(tmp_path):
    past, future = pieces_of_one_run()
    expected = emulator.train([past, future]).hash
    assert emulator.train(xr.DataTree.from_dict({"a": past, "b": future})).hash == expected
    nodes = {
        f"{experiment}/r1i1p1f1/{name}": anonymous(run)[[name]]
        for experiment, run in (("historical", past), ("ssp585", future))
        for name in ("tas", "pr")
    }
    xr.DataTree.from_dict(nodes).to_netcdf(tmp_path / "tree.nc")
    with xr.open_datatree(tmp_path / "tree.nc") as tree:
        assert emulator.train(tree).hash == expected
    unknown = {name: anonymous(make_run(name, years=range(2015, 2030))) for name in ("low", "high")}
    assert list(emulator.train(xr.DataTree.from_dict(unknown)).runs) == ["high", "low"]
